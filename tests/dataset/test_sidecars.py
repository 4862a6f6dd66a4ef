import pickle

import h5py
import numpy as np
import pytest

import lumen_store as ls
from lumen_store.foreign import hdf5_arrays


def rows(start, stop, classes=("cat", "dog")):
    numbers = np.arange(start, stop)
    return {
        "x": numbers * 1.0,
        "note": [f"note {n // 2}" for n in numbers],
        "pet": [classes[n % 2] for n in numbers],
    }


@pytest.fixture(params=["side.zarr", "side.h5"])
def shared(request, tmp_path):
    ls.convert(rows(0, 20), tmp_path / "data.zarr", classes={"pet": ["cat", "dog"]})
    return tmp_path / "data.zarr", tmp_path / request.param


def test_appended_rows_have_no_value_in_a_sidecar_before_and_after_its_next_change(shared):
    store, side = shared
    ls.mark_folds(store, 2, sidecar=side)
    for name, values in {"score": np.ones((20, 2)), "count": np.arange(20), "why": ["a"] * 20}.items():
        ls.add_column(store, name, values, sidecar=side)
    folds = ls.open(store, sidecar=side)["fold"][:].tolist()
    ls.convert(rows(20, 24), store, append=True)
    for change in ("first", "second"):
        data = pickle.loads(pickle.dumps(ls.open(store, sidecar=side)))
        (batch,) = ls.DataLoader(data, 24)
        assert batch["fold"].tolist() == folds + [-1] * 4
        assert list(batch["why"]) == ["a"] * 20 + [""] * 4
        np.testing.assert_array_equal(batch["count"], [*range(20), *[np.nan] * 4])
        np.testing.assert_array_equal(data["score"][[23, 0]], [[np.nan] * 2, [1, 1]])
        with pytest.warns(ls.LumenStoreWarning, match="extend"):
            data.fold(0)
        ls.add_column(store, change, np.arange(24), sidecar=side)
    ls.mark_folds(store, sidecar=side, extend=True)
    train, valid = ls.open(store, sidecar=side).fold(0)
    assert len(train) + len(valid) == 24
    assert ls.verify(side).ok


def test_a_new_copy_of_an_old_row_joins_its_fold(shared):
    store, side = shared
    ls.find_copies(store, "note", sidecar=side)
    ls.mark_folds(store, 2, sidecar=side)
    ls.convert(rows(0, 20), store, append=True)
    assert ls.open(store, sidecar=side)["copies"][20:].tolist() == [-1] * 20
    ls.mark_folds(store, sidecar=side, extend=True)
    folds = ls.open(store, sidecar=side)["fold"][:].tolist()
    assert folds[20:] == folds[:20]


def test_corrections_stay_and_appended_rows_keep_their_owners_values(shared):
    store, side = shared
    ls.update(store, [0], {"pet": "dog"}, sidecar=side)
    ls.add_column(store, "x", np.zeros(20), overwrite=True, sidecar=side)
    for stop in (22, 24):
        ls.convert(rows(stop - 2, stop, ("cat", "owl")), store, append=True)
        data = ls.open(store, sidecar=side)
        assert data.columns["pet"].classes == ("cat", "dog", "owl")
        assert data["pet"][[0, stop - 2, stop - 1]].tolist() == [1, 0, 2]
        assert np.isnan(data["x"][20:]).all()
        ls.update(store, [2], {"pet": "owl"}, sidecar=side)
    ls.update(store, [23], {"pet": "cat"})
    with pytest.raises(ls.StoreChangedError, match="would hide"):
        ls.open(store, sidecar=side)


def test_a_longer_store_in_the_same_place_is_not_taken_for_an_append(shared):
    store, side = shared
    ls.mark_folds(store, 2, sidecar=side)
    ls.convert(rows(0, 24), store, classes={"pet": ["cat", "dog"]}, overwrite=True)
    with pytest.raises(ls.InputError, match="other data"):
        ls.open(store, sidecar=side)


def test_a_column_that_cannot_show_a_gap_is_refused_until_it_is_dropped(shared):
    store, side = shared
    ls.mark_folds(store, 2, sidecar=side)
    ls.add_column(store, "hash", np.arange(20) + 2**60, sidecar=side)
    ls.convert(rows(20, 22), store, append=True)
    with pytest.raises(ls.InputError, match="drop_column"):
        ls.open(store, sidecar=side)
    ls.drop_column(side, "hash")
    assert len(ls.open(store, sidecar=side)) == 22


@pytest.mark.parametrize("address", ["1.h5", "*.h5"])
def test_another_tools_file_may_grow_at_its_end(tmp_path, address):
    for name in ("0.h5", "1.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("x", data=np.arange(10), maxshape=(None,))
    ls.mark_folds(tmp_path / address, 2, sidecar=tmp_path / "side.zarr")
    with h5py.File(tmp_path / "1.h5", "a") as file:
        file["x"].resize((12,))
    assert ls.open(tmp_path / address, sidecar=tmp_path / "side.zarr")["fold"][-2:].tolist() == [-1, -1]
    ls.mark_folds(tmp_path / address, sidecar=tmp_path / "side.zarr", extend=True)
    assert ls.open(tmp_path / address, sidecar=tmp_path / "side.zarr")["fold"][:].min() == 0


@pytest.mark.parametrize("how", ["sidecar", "cache"])
def test_alike_files_open_again_from_the_first_alone_until_one_changes(tmp_path, monkeypatch, how):
    def write(number, x):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"], file.attrs["lab"], file.attrs["run"] = x, "north", number

    for number in range(4):
        write(number, np.full(number + 1, number))
    pattern, options = tmp_path / "*.h5", {how: tmp_path / "kept.zarr"}
    ls.mark_folds(pattern, 2, **options) if how == "sidecar" else ls.open(pattern, **options)
    opened, survey = [], hdf5_arrays.foreign
    monkeypatch.setattr(hdf5_arrays, "foreign", lambda volume: opened.append(volume) or survey(volume))
    again = ls.open(pattern, **options)
    assert len(opened) == 1
    assert dict(again.attrs) == {"lab": "north"}
    assert pickle.loads(pickle.dumps(again))["x"][:].tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]
    write(2, np.full(3, 7))
    with pytest.raises(ls.StoreChangedError):
        again["x"][:]
    if how == "sidecar":
        with pytest.raises(ls.InputError, match="other data"):
            ls.open(pattern, **options)
    else:
        assert ls.open(pattern, **options)["x"][3] == 7
