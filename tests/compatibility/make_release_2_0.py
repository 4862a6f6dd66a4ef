"""The generator of the committed stores, sidecar and adapter of release 2.0.

Run once, by that release: `python tests/compatibility/make_release_2_0.py`. Never run it over them.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("release-2.0.tar.xz")
PARTS = {"train": 0.8, "test": 0.2}


def visits(start=0, stop=120):
    rows = np.arange(start, stop)
    return {
        "x": np.stack([rows / 7, rows % 5], axis=1),
        "patient": rows // 3,
        "note": [
            f"visit {row // 2 * 2 - 1} was the same as the one before it, {row // 2 * 7919}" for row in rows
        ],
        "time": np.datetime64("2026-01-01T00", "s") + rows * 3600,
        "tags": ls.Ragged.from_list([np.arange(row % 3) for row in rows], dtype="int16"),
        "label": [("cat", "dog", "eel")[row % 3] for row in rows],
    }


def grouped(path):
    ls.mark_split(path, PARTS, group=["patient", "note"])
    ls.mark_folds(path, 3, stratify="tags")
    ls.tag(path, "marked")


def timed(path):
    ls.mark_split(path, PARTS, order_by="time", gap="2h")
    ls.mark_folds(path, 3)


def copied(path):
    ls.find_copies(path, "note")
    ls.mark_split(path, PARTS)
    ls.mark_folds(path, 3)


def contents(store):
    cells = {name: [np.asarray(cell).astype(str).tolist() for cell in one] for name, one in store[:].items()}
    folds = [[side.row_numbers().tolist() for side in pair] for pair in store.folds()]
    return {"cells": cells, "folds": folds, "links": store.describe()["links"]}


def make(folder):
    expected = {}
    for mark in (grouped, timed, copied):
        for suffix in (".zarr", ".h5"):
            path = folder / (mark.__name__ + suffix)
            ls.convert(visits(), path, label="label", compression="zstd" if mark is timed else None)
            mark(path)
            expected[path.name] = contents(ls.open(path))
    with h5py.File(folder / "lab.h5", "w") as file:
        file["x"], file["patient"] = visits()["x"], visits()["patient"]
    ls.mark_folds(folder / "lab.h5", 3, group="patient", sidecar=folder / "lab-marks.zarr")
    expected["lab-marks.zarr"] = contents(ls.open(folder / "lab.h5", sidecar=folder / "lab-marks.zarr"))
    train = ls.open(folder / "grouped.zarr").split("train")
    fitted = ls.Adapter(x=ls.Field("x", standardize="element"), y=ls.Field("label", one_hot=True)).fit(train)
    (folder / "adapter.json").write_text(json.dumps(fitted.state_dict()))
    expected["adapter"] = {name: cells.tolist() for name, cells in fitted(train[:]).items()}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    assert ls.__version__ == "2.0.0"
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        with tarfile.open(ARCHIVE, "x:xz") as archive:
            for made in sorted(Path(scratch).iterdir()):
                archive.add(made, made.name)
