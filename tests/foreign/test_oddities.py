"""Valid files with something unusual in or beside them are neither read as zeros nor called damaged."""

import ctypes
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import scipy.io
import zarr
from zarr.codecs import GzipCodec, TransposeCodec

import lumen_store as ls

X = np.arange(1.0, 41).reshape(10, 4)
WAYS = {"fast": {}, "library": {"filters": TransposeCodec(order=(1, 0))}}


def make(folder, **options):
    zarr.create_array(folder / "a.zarr", name="x", data=X, **{"chunks": (5, 4), **options})
    return folder / "a.zarr"


def read(path):
    return ls.open(path, columns=["x"])["x"][:]


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("name", ["x/c", "x/c/1", "x/c/1/0"])
def test_links_are_followed_and_a_broken_one_is_an_error(tmp_path, name, options):
    path = make(tmp_path, **options)
    (path / name).rename(tmp_path / "elsewhere")
    (path / name).symlink_to(tmp_path / "elsewhere")
    (path / "x/circle").symlink_to(path / "x")
    assert np.array_equal(read(path), X)
    (tmp_path / "elsewhere").rename(tmp_path / "gone")
    with pytest.raises(ls.StorageError, match=f"{name} can't be read"):
        read(path)


def test_an_unreadable_chunk_folder_is_an_error(tmp_path, monkeypatch):
    def scandir(folder, real=os.scandir):  # No mode keeps root out.
        if str(folder).endswith("c/1"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    path = make(tmp_path)
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(ls.StorageError, match="x/c/1/ can't be read .Permission denied"):
        read(path)


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ms]", "f4", "i2"])
def test_a_null_fill_value_reads_as_zarr_reads_it(tmp_path, dtype):
    options = {"shape": (10,), "dtype": dtype, "chunks": (5,), "fill_value": None, "zarr_format": 2}
    array = zarr.create_array(tmp_path / "a.zarr", name="x", **options)
    array[:5] = np.arange(5).astype(dtype)
    np.testing.assert_array_equal(read(tmp_path / "a.zarr"), array[:])


@pytest.mark.parametrize("options", WAYS.values(), ids=WAYS)
def test_stray_files_beside_shards_are_ignored(tmp_path, options):
    path = make(tmp_path, chunks=(5, 2), shards=(10, 4), **options)
    for name in (".DS_Store", "c/0/Thumbs.db", "c/0/0.partial", "c/0/0 (1)", "c_$folder$"):
        (path / "x" / name).write_bytes(bytes(100))
    assert np.array_equal(read(path), X)


SKIPPABLE = b"\x50\x2a\x4d\x18\x01\x00\x00\x00!"


@pytest.mark.parametrize(
    ("options", "encode"),
    [
        ({}, numcodecs.Zstd().encode),
        ({}, lambda data: SKIPPABLE + numcodecs.Zstd().encode(data)),
        ({"compressors": GzipCodec()}, gzip.compress),
    ],
)
def test_a_chunk_may_be_several_frames_that_add_up(tmp_path, options, encode):
    path, raw = make(tmp_path, **options), X[:5].tobytes()
    (path / "x/c/0/0").write_bytes(encode(raw[:40]) + encode(raw[40:]))
    assert np.array_equal(read(path), X)
    for rest in (raw[41:], raw[39:]):
        (path / "x/c/0/0").write_bytes(encode(raw[:40]) + encode(rest))
        with pytest.raises(ls.CorruptStoreError, match="rows 0-4"):
            read(path)


@pytest.mark.parametrize("document", ["rectilinear", "{"])
def test_an_array_with_unknown_metadata_is_refused_alone(tmp_path, document):
    path = make(tmp_path)
    if document == "rectilinear":
        grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[3, 7], [4]]}}
        document = json.dumps(json.loads((path / "x/zarr.json").read_text()) | {"chunk_grid": grid})
    (path / "odd").mkdir()
    (path / "odd/zarr.json").write_text(document)
    assert np.array_equal(read(path), X)
    with pytest.raises(
        ls.FormatError, match="'odd' can't be a column: its (chunk grid is 'rectilinear'|metadata)"
    ):
        ls.open(path)


def test_an_undefined_fill_value_is_no_damage(tmp_path):
    library = ctypes.CDLL(h5py.h5p.__file__)  # h5py has no call for this, and its modules link to HDF5.
    with h5py.File(tmp_path / "a.h5", "w") as file:
        settings, kind = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5t.IEEE_F64LE
        settings.set_chunk((5, 4))
        assert not library.H5Pset_fill_value(ctypes.c_int64(settings.id), ctypes.c_int64(kind.id), None)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(X.shape), settings))[:] = X
    assert np.array_equal(read(tmp_path / "a.h5"), X)


def test_names_that_are_not_utf_8_are_escaped(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[b"temp\xe9rature"] = file.create_group(b"\xe9t\xe9")["x"] = X
        file.attrs[b"cr\xe9\xe9"] = np.bytes_(b"ao\xfbt")
    Path(os.fsdecode(bytes(path := make(tmp_path)) + b"/x")).rename(os.fsdecode(bytes(path) + b"/\xe9"))
    assert np.array_equal(ls.open(path)[r"\xe9"][:], X)
    ls.convert(tmp_path / "a.h5", tmp_path / "b.zarr")
    store = ls.open(tmp_path / "b.zarr")
    assert list(store.columns) == [r"temp\xe9rature", r"\xe9t\xe9/x"]
    assert all(np.array_equal(cells, X) for cells in store[:].values())
    assert store.attrs == {r"cr\xe9\xe9": r"ao\xfbt"}


@pytest.mark.parametrize("first", ["netCDF4", "netCDF4, hdf5plugin"])
def test_the_plugins_of_netcdf4_do_not_stop_a_write(tmp_path, first):
    pytest.importorskip(first.split()[-1])
    rows = "{'x': [1, 2], 'y': [3, 4]}"
    program = f"import {first}, lumen_store as ls; ls.convert({rows}, 'a.h5', compression='lz4')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert ls.open(tmp_path / "a.h5")["x"][:].tolist() == [1, 2]


def test_blosc_with_snappy_is_left_to_the_plugin(tmp_path):
    hdf5plugin.register("blosc", force=True)  # Once imported, netCDF4 offers a filter of its own.
    values = np.tile(X, (20, 20))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(100, 80), **hdf5plugin.Blosc(cname="snappy"))
    assert np.array_equal(ls.open(tmp_path / "a.h5")["x"][:], values)


@pytest.mark.parametrize("options", [{}, {"rows": "groups"}])
def test_attributes_that_json_lacks_are_spelled(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["one/x"] = X
        file.attrs["range"] = [np.nan, 1, np.inf]
    ls.convert(tmp_path / "a.h5", tmp_path / "b.zarr", **options)
    assert ls.open(tmp_path / "b.zarr").attrs["range"] == ["NaN", 1, "Infinity"]


def test_a_hidden_folder_is_read_only_if_it_is_a_node(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group[".x"] = X
    zarr.create_array(tmp_path / "a.zarr/.snapshot/x", data=X)
    assert list(ls.open(tmp_path / "a.zarr").columns) == [".x"]


def test_an_empty_matlab_array_does_not_give_the_lengths_of_its_axes(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["a/t"], file["a/n"], file["b/n"] = np.ones((2, 1)), [1, 2], [3, 4]
        file["b/t"] = np.uint64([1, 0])
        file["b/t"].attrs.update(MATLAB_empty=np.uint8(1), MATLAB_class=np.bytes_("double"))
    ls.convert(tmp_path / "a.mat", tmp_path / "a.zarr", rows="groups")
    assert [cell.tolist() for cell in ls.open(tmp_path / "a.zarr")["t"][:]] == [[[1], [1]], []]
    with pytest.raises(ls.FormatError, match="'b/t' can't be a column"):
        ls.open(tmp_path / "a.mat", columns=["b/t"])


def test_an_old_matlab_file_is_refused_with_the_call_that_reads_it(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X})
    with pytest.raises(ls.FormatError, match="loadmat"):
        ls.convert(tmp_path / "a.mat", tmp_path / "a.zarr")
    assert ls.convert({"x": scipy.io.loadmat(tmp_path / "a.mat")["x"]}, tmp_path / "a.zarr").rows == len(X)
