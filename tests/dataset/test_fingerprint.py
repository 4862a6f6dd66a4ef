import shutil

import h5py
import numpy as np
from support.stores import files_of, numbered, write

import lumen_store as ls


def test_a_copy_has_the_same_fingerprint_and_any_change_gives_another(tmp_path):
    path = write(tmp_path / "s.zarr", numbered(50))
    seen = [ls.open(path).fingerprint]
    assert ls.open(shutil.copytree(path, tmp_path / "copy.zarr")).fingerprint == seen[0]
    for change in (
        lambda: ls.update(path, [33], {"text": ["other"]}),
        lambda: write(path, numbered(1), mode="append"),
        lambda: ls.mark_folds(path, 2),
        lambda: ls.mark_folds(path, 2, seed=1, overwrite=True),
        lambda: ls.rename_column(path, "x", "y"),
    ):
        change()
        seen.append(ls.open(path).fingerprint)
    store = ls.open(path)
    seen += [
        view.fingerprint
        for view in (*store.fold(0), store.select(slice(None, None, -1)), store.select(columns=["y"]))
    ]
    assert len(set(seen)) == len(seen)


def test_a_store_of_ours_reads_no_row_for_it(tmp_path):
    path = write(tmp_path / "s.zarr", {"x": np.arange(9)})
    before = ls.open(path).fingerprint
    for file in files_of(path / "x"):
        if file.name != "zarr.json":
            file.unlink()
    assert ls.open(path).fingerprint == before


def test_other_data_is_read_whole(tmp_path):
    def fingerprints(values):
        with h5py.File(tmp_path / "lab.h5", "w") as file:
            file["x"] = values
        arrays = ls.Dataset.from_arrays({"x": values})
        return [
            one.fingerprint
            for one in (ls.open(tmp_path / "lab.h5"), arrays, ls.Dataset.from_items(values.tolist()))
        ]

    values = np.arange(1000)
    before = fingerprints(values)
    assert fingerprints(values.copy()) == before
    values[501] = 0
    assert not set(fingerprints(values)) & set(before)
