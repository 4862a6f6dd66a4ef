"""A group for each sample becomes a row."""

from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import zarr

import lumen_store as ls
from lumen_store.foreign import hdf5_arrays


@contextmanager
def writing(path):
    """Yield a function that adds an array, and returns its group."""
    file = h5py.File(path, "w") if path.suffix == ".h5" else zarr.open_group(path)

    def add(name, data, **attributes):
        create = file.create_dataset if path.suffix == ".h5" else file.create_array
        create(name, data=np.asarray(data)).attrs.update(attributes)
        return file[name.rpartition("/")[0]] if "/" in name else file

    yield add
    if path.suffix == ".h5":
        file.close()


def converted(path, **options):
    report = ls.convert(path, path.with_name("out.zarr"), rows="groups", overwrite=True, **options)
    return ls.open(report.path), " ".join(report.notes)


def test_arrays_scalars_and_shared_attributes_become_columns_in_natural_order(path):
    with writing(path) as add:
        add("calibration", np.arange(3))
        for i in range(12):
            group = add(f"data/s{i}/img", np.full((4, 5), i, "u1"))
            add(f"data/s{i}/label", np.array(i, "i2" if i else "u1"))
            add(f"data/s{i}/more/points", np.ones((i, 2), "f4"))
            group.attrs.update({"site": f"é{i % 2}", "age": 30 + i, **({"odd": 1} if i == 3 else {})})
    store, notes = converted(path)
    assert store["group"][:].tolist() == [f"data/s{i}" for i in range(12)]
    assert store["img"][:, 0, 0].tolist() == store["label"][:].tolist() == list(range(12))
    assert store.columns["more/points"] == ls.Column("f4", (None, 2)) and store.columns["label"].dtype == "i2"
    assert (store[11]["more/points"].shape, store[11]["site"], store[11]["age"]) == ((11, 2), "é1", 41)
    assert "'calibration'" in notes and "'odd'" in notes


def test_groups_that_differ_are_named_and_columns_picks_what_they_share(path):
    with writing(path) as add:
        for i in range(3):
            add(f"p{i}/ct/img", [i, i])
            add(f"p{i}/mri/img", [-i])
        add("index/train", [0, 1])
    with pytest.raises(ls.FormatError, match="groups have no array.*columns="):
        converted(path)
    store, notes = converted(path, columns=["ct/img", "mri/img"])
    assert (store[2]["group"], store[2]["ct/img"].tolist(), store[2]["mri/img"].tolist()) == (
        "p2",
        [2, 2],
        [-2],
    )
    assert "index/train" in notes
    with pytest.raises(ls.ColumnNotFoundError, match="no group with 'pet'"):
        converted(path, columns=["pet"])


@pytest.mark.parametrize("other", [[[1]], [0.5], np.array([1], "u8")])
def test_arrays_that_one_column_would_change_are_refused(path, other):
    with writing(path) as add:
        add("a/x", [2**60 + 1])
        add("b/x", other)
    with pytest.raises(ls.FormatError, match="'a/x' is .* and 'b/x' is"):
        converted(path)


def test_each_group_is_decoded_by_its_own_attributes(path):
    with writing(path) as add:
        for i in (1, 2):
            add(f"s{i}/t", np.array([10, -1], "i2"), scale_factor=i / 2, missing_value=-1)
    np.testing.assert_array_equal(converted(path)[0]["t"][:], [[5, np.nan], [10, np.nan]])
    assert converted(path, decode_cf=False)[0]["t"][:].tolist() == [[10, -1]] * 2


def test_text_fields_and_more_groups_than_open_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_arrays, "MAX_COLUMNS", 10)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for i in range(5):
            file[f"s{i}/group"], file[f"s{i}/box"] = (
                f"né{i}",
                np.array((i, b"m"), [("x", "i4"), ("unit", "S1")]),
            )
    with pytest.raises(ls.FormatError, match='rows="groups"'):
        ls.open(tmp_path / "a.h5")
    assert converted(tmp_path / "a.h5")[0][4] == {"box.x": 4, "box.unit": "m", "group": "né4", "group_": "s4"}


@pytest.mark.parametrize("above", ["", "samples/"])
def test_opening_a_group_for_each_sample_is_refused_unless_columns_are_named(path, above):
    with writing(path) as add:
        for i in range(4):
            add(f"{above}s{i}/img", np.zeros((8, 8)))
    with pytest.raises(ls.FormatError, match='4 groups.*rows="groups".*columns='):
        ls.open(path)
    assert len(converted(path)[0]) == 4 and ls.verify(path).ok
    assert len(ls.open(path, columns=[f"{above}s{i}/img" for i in range(4)])) == 8
    with pytest.raises(ls.InputError, match='must be "groups"'):
        ls.convert(path, path.with_name("other.zarr"), rows="group")


def test_two_numbered_groups_are_not_taken_for_columns(path):
    with writing(path) as add:
        for name in ("p1/img", "p2/img"):
            add(name, np.zeros((8, 8)))
    with pytest.raises(ls.FormatError, match='rows="groups"'):
        ls.convert(path, path.with_name("out.zarr"))
    assert len(converted(path)[0]) == 2


def test_groups_of_other_kinds_are_columns(path):
    with writing(path) as add:
        for name in ("left/img", "right/img", "labels/kind", "meta/site"):
            add(name, np.zeros(8))
    assert len(ls.open(path).columns) == 4
