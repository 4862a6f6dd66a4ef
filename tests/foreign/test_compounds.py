"""Each field of a compound type is a column."""

import tracemalloc

import h5py
import numpy as np
import pytest
import zarr

import lumen_store as ls

KIND = h5py.enum_dtype({"cat": 0, "dog": 1}, "u1")
FIELDS = [
    ("id", ">i8"),
    ("at", [("x", "f4"), ("y", "f4")]),
    ("spectrum", "i2", (2, 3)),
    ("name", "S5"),
    ("kind", KIND),
]


def records(*more, align=False):
    table = np.zeros(11, np.dtype([*FIELDS, *more], align))
    table["id"], table["at"]["y"], table["kind"] = np.arange(11), np.arange(11) / 2, np.arange(11) % 2
    table["spectrum"], table["name"] = np.arange(66).reshape(11, 2, 3), "é".encode()
    return table


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("options", [{}, {"chunks": (4,), "compression": "gzip", "shuffle": True}])
def test_the_fields_of_an_hdf5_table_are_columns(tmp_path, options, align):
    table = records(align=align)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("t", data=table, **options)
    store = ls.open(tmp_path / "a.h5")
    assert list(store.columns) == ["t.id", "t.at.x", "t.at.y", "t.spectrum", "t.name", "t.kind"]
    assert store.columns["t.kind"].classes == ("cat", "dog")
    assert store.describe()["columns"]["t.id"]["read_path"] == "fast"
    assert np.array_equal(store["t.spectrum"][[9, 2], 1, 1:], table["spectrum"][[9, 2], 1, 1:])
    ls.convert(store, tmp_path / "b.zarr")
    for batch in (*ls.DataLoader(store, 4, shuffle=True), ls.open(tmp_path / "b.zarr")[:]):
        assert np.array_equal(batch["t.at.y"], batch["t.id"] / 2)
        assert np.array_equal(batch["t.spectrum"], table["spectrum"][batch["t.id"]])
        assert set(batch["t.name"]) == {"é"}
    with pytest.raises(ls.FormatError, match="Name its fields: 't.id'"):
        ls.open(tmp_path / "a.h5", columns=["t"])


def test_a_field_that_cannot_be_a_column_leaves_the_others_readable(tmp_path):
    table = records(("note", h5py.string_dtype()), ("blob", "V3"))
    table["note"] = "naïve"
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t"] = table
    with pytest.raises(ls.FormatError, match="t.blob"):
        ls.open(tmp_path / "a.h5")
    assert ls.open(tmp_path / "a.h5", columns=["t.id", "t.note"])[3] == {"t.id": 3, "t.note": "naïve"}


def test_a_narrow_field_of_wide_records_is_read_in_little_memory(tmp_path):
    dtype = np.dtype([("image", "u1", (1 << 20,)), ("label", "u1"), ("name", "S1")])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("t", (200,), dtype)[199] = np.ones((), dtype)
    store = ls.open(tmp_path / "a.h5", access="read")
    tracemalloc.start()
    labels, names = store["t.label"][:], store["t.name"][:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels.sum(), names[199]) == (1, "1") and peak < 150e6


def test_the_fields_of_a_zarr_array_are_columns(tmp_path):
    table = np.array([[(1, 0.5), (2, 1.5)]] * 3, [("a", "i4"), ("b", "f8")])
    zarr.create_array(tmp_path / "a.zarr", name="t", data=table, zarr_format=2, chunks=(2, 1))
    store = ls.open(tmp_path / "a.zarr")
    assert store["t.a"][:].tolist() == [[1, 2]] * 3 and store["t.b"][2, 1] == 1.5


def test_a_field_never_silently_takes_the_name_of_an_array(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t"], file["t.id"] = records(), np.full(11, 7)
    with pytest.raises(ls.FormatError, match="same name"):
        ls.open(tmp_path / "a.h5")
    assert ls.open(tmp_path / "a.h5", columns=["t.id"])[0] == {"t.id": 7}


def test_a_sidecar_hides_no_field(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t"], file["x"] = records(), np.arange(11)
    ls.mark_folds(tmp_path / "a.h5", 2, stratify="t.kind", sidecar=tmp_path / "side.zarr")
    marked = ls.open(tmp_path / "a.h5", sidecar=tmp_path / "side.zarr")
    assert list(marked.columns) == [*ls.open(tmp_path / "a.h5").columns, "fold"] and "t.id" in marked.columns
    assert ls.open(tmp_path / "a.h5", columns=["t.id"], sidecar=tmp_path / "side.zarr")[5]["t.id"] == 5


def test_the_real_samples_read_as_h5py_reads_them(data_dir):
    path, read = data_dir / "foreign/jhdf_compound_datasets_latest.hdf5", 0
    with h5py.File(path) as file:
        for name, dataset in file.items():
            for field in dataset.dtype.names:
                if (theirs := dataset[:][field]).dtype.kind in "iuf":
                    column, read = f"{name}.{field}", read + 1
                    assert np.array_equal(ls.open(path, columns=[column])[column][:], theirs)
    assert read > 8
