"""One suite for both formats: what is written is read back, by us and by stock tools."""

import json
import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr
from support.stores import CODECS, files_of, numbered, write

import lumen_store as ls

TYPES = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "complex128", "datetime64[ms]"]


def stock(path):
    return zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")


def root_attribute(path, change=None):
    if path.is_dir():
        document = json.loads((path / "zarr.json").read_text())
        manifest = document["attributes"]["lumen_store"]
        if change:
            change(manifest)
            (path / "zarr.json").write_text(json.dumps(document))
        return manifest
    with h5py.File(path, "r+" if change else "r") as file:
        manifest = json.loads(file.attrs["lumen_store"])
        if change:
            change(manifest)
            file.attrs["lumen_store"] = json.dumps(manifest)
    return manifest


@pytest.mark.parametrize("codec", CODECS)
def test_stock_libraries_read_every_type_after_appends(path, codec):
    if path.suffix == ".h5" and codec in ("lz4", "zstd"):
        pytest.importorskip("hdf5plugin")
    columns = {name: (np.arange(2 * 2100).reshape(-1, 2) % 100).astype(name) for name in TYPES}
    write(path, {name: cells[:1023] for name, cells in columns.items()}, compression=codec, chunk_rows=2)
    write(path, {name: cells[1023:] for name, cells in columns.items()}, mode="append")
    group = stock(path)
    for entry in root_attribute(path)["columns"]:
        cells = columns[entry["name"]]
        assert np.array_equal(ls.open(path)[entry["name"]], cells)
        assert group[entry["node"]][2000:].tobytes() == cells[2000:].tobytes()
    assert np.array_equal(group["int64"][:], columns["int64"])


def test_a_variable_column_is_a_group_of_plain_arrays(path):
    group = stock(
        write(path, {"t": ["é", "", "ab"], "m": [np.ones((1, 2)), np.ones((0, 3)), np.ones((2, 1))]})
    )
    assert group["t/values"][:].tobytes().decode() == "éab"
    assert group["t/offsets"][:].tolist() == [0, 2, 2, 4]
    assert group["m/shapes"][:].tolist() == [[1, 2], [0, 3], [2, 1]]


@pytest.mark.parametrize("codec", CODECS)
def test_tensorstore_and_xarray_read_our_zarr(tmp_path, codec):
    path = write(tmp_path / "s.zarr", numbered(3000), compression=codec, chunk_rows=2)
    ls.add_column(path, "inf", np.full(3000, np.inf))
    # TensorStore aborts forked children once it has been used.
    code = """
import sys, tensorstore, xarray
array = tensorstore.open({"driver": "zarr3", "kvstore": "file://" + sys.argv[1] + "/x"}).result()
data = xarray.open_zarr(sys.argv[1], consolidated=False, chunks=None)
print(array.read().result().sum(), int(data["x"].sum()), data.sizes["row"])
"""
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert result.stdout.split() == [str(numbered(3000)["x"].sum())] * 2 + ["3000"], result.stderr


def test_any_name_is_a_column_and_stays_inside_the_store(path):
    names = [
        "m/s",
        "m_s",
        "Größe",
        "x",
        "X",
        "..",
        "../up",
        "zarr.json",
        "__a",
        "_lumen",
        "con",
        " ",
        "a\nb",
        "é" * 300,
    ]
    write(path, {name: [number] for number, name in enumerate(names)})
    assert ls.open(path)[0] == {name: number for number, name in enumerate(names)}
    assert os.listdir(path.parent) == [path.name]
    assert len({node.casefold() for node in stock(path)}) == len(names) + 1


def test_a_small_store_stays_small(path):
    write(path, {"features": np.ones((150, 4), "f4"), "label": np.arange(150)})
    assert sum(file.stat().st_size for file in files_of(path)) < 500_000


def test_chunks_are_powers_of_two_that_nest(path):
    write(path, {"image": np.ones((3, 28, 28), "u1"), "label": [1, 2, 3]})
    assert [column["chunk_rows"] for column in ls.open(path).describe()["columns"].values()] == [256, 1024]


@pytest.mark.parametrize("change", [{"format_version": 2}, {"required_features": ["encryption"]}])
def test_a_newer_store_asks_for_an_upgrade(path, change):
    root_attribute(write(path, numbered(3)), lambda manifest: manifest.update(change))
    for use in (ls.open, ls.verify, lambda path: ls.Writer(path, mode="append")):
        with pytest.raises(ls.FormatError, match="upgrade lumen-store"):
            use(path)


def test_unknown_keys_and_other_tools_attributes_are_kept(path):
    def change(manifest):
        manifest["later"] = manifest["columns"][0]["later"] = [1]

    root_attribute(write(path, numbered(3)), change)
    group = zarr.open_group(path) if path.is_dir() else h5py.File(path, "r+")
    group.attrs["theirs"] = group["x"].attrs["unit"] = "m"
    del group
    write(path, numbered(3), mode="append")
    assert root_attribute(path)["later"] == root_attribute(path)["columns"][0]["later"] == [1]
    assert stock(path).attrs["theirs"] == stock(path)["x"].attrs["unit"] == "m"


@pytest.mark.parametrize(
    "change", [{"rows": 2}, {"rows": 1 << 60}, {"columns": None}, {"attrs": {"a": 1}}, {"marks": 3}]
)
def test_edited_metadata_is_refused(path, change):
    root_attribute(write(path, numbered(3)), lambda manifest: manifest.update(change))
    with pytest.raises(ls.CorruptStoreError, match="metadata"):
        ls.open(path)


def test_a_shape_that_another_tool_changed_is_reported(path):
    write(path, numbered(10))
    group = zarr.open_group(path) if path.is_dir() else h5py.File(path, "r+")
    group["x"].resize((12, 6))
    del group
    with pytest.raises(ls.CorruptStoreError, match=r"shape of 'x' is \(12, 6\).*Another tool"):
        ls.open(path)[0]
    assert [damage.column for damage in ls.verify(path).damage] == ["x"]


def test_large_metadata_is_stored_and_too_large_refused(path):
    write(path, numbered(3), attrs={"vocabulary": "x" * 200_000})
    with pytest.raises(ls.InputError, match="the limit is"):
        write(path, numbered(3), mode="append", attrs={"more": "x" * (32 << 20)})
    assert (len(ls.open(path)), len(ls.open(path).attrs["vocabulary"])) == (3, 200_000)


def test_a_copy_or_a_move_of_a_store_is_a_store(path):
    moved = shutil.move(write(path, numbered(3)), path.with_name("no suffix"))
    ls.mark_folds(moved, 3)
    assert sorted(ls.open(moved)["fold"]) == [0, 1, 2]


def test_real_mnist_reads_the_same_everywhere(data_dir, path):
    ls.convert(data_dir / "mnist", path)
    store, group = ls.open(path), stock(path)
    train = store.split("train")
    stats = train.stats("image")
    assert (len(store), int(train["image"][:].sum(dtype=np.int64))) == (70_000, 1_567_298_545)
    assert (stats.mean / 255, stats.std / 255) == pytest.approx((0.13066048, 0.30810780), abs=1e-8)
    assert train.stats("label").counts.tolist() == [
        5923,
        6742,
        5958,
        6131,
        5842,
        5421,
        5918,
        6265,
        5851,
        5949,
    ]
    for name in store.columns:
        assert np.array_equal(group[name][:], store[name])

    del group
    ls.mark_folds(path, 5, stratify="label")
    marked = ls.open(path)
    counts = np.array([valid.stats("label").counts for _, valid in marked.folds()])
    assert np.ptp(counts, axis=0).max() == 1
    assert counts.sum(axis=1).tolist() == [12_000] * 5
    assert (marked.split("test")["fold"][:] == -1).all()
    fitted = ls.Adapter(x=ls.Field("image", scale=1 / 255, standardize="global")).fit(train)
    black, white = fitted({"image": np.array([0, 255], "u1").repeat(784).reshape(2, 28, 28)})["x"][:, 0, 0]
    assert (-black / (white - black), 1 / (white - black)) == pytest.approx((0.1307, 0.3081), abs=5e-5)
