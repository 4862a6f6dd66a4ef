"""Other tools' Zarr and HDF5 open in place, and each known trap is read rightly or refused."""

import hashlib
import json
import pickle
import subprocess
import sys

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from support.stores import files_of, flat, served
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ShardingCodec, TransposeCodec

import lumen_store as ls

X = np.arange(1, 23 * 6 + 1, dtype="i4").reshape(23, 6)


def assert_reads(path, expected, way, name="x"):
    rows = [len(expected) - 1, 0, 5, 5, 6, 2]
    for access in ("auto", "read", "direct"):
        store = ls.open(path, columns=[name], access=access)
        assert np.array_equal(store[name][:], expected)
        assert np.array_equal(store[rows][name], expected[rows])
        assert store[rows][name].dtype.isnative
    assert store.describe()["columns"][name]["read_path"] == way


def test_every_array_of_the_real_samples_reads_or_is_refused_by_name(data_dir):
    pytest.importorskip("hdf5plugin")
    folder, read = data_dir / "foreign", 0
    for file, arrays in json.loads((folder / "MANIFEST.json").read_text()).items():
        for name, facts in arrays.items():
            column = "data" if name == "." else name
            if not facts["shape"] or facts["dtype"][0] in "[{":
                with pytest.raises(ls.FormatError, match=name):
                    ls.open(folder / file, columns=[column])
                continue
            cells, read = ls.open(folder / file, columns=[column])[column][:], read + 1
            if isinstance(cells, ls.Ragged) or cells.dtype.kind == "T":
                theirs = (
                    zarr.open_array(folder / file, mode="r")
                    if name == "."
                    else h5py.File(folder / file)[name]
                )
                theirs = theirs if name == "." or isinstance(cells, ls.Ragged) else theirs.asstr()
                assert [np.asarray(cell).tolist() for cell in cells] == [
                    np.asarray(cell).tolist() for cell in theirs[:]
                ]
            else:
                assert list(cells.shape) == facts["shape"]
                assert hashlib.sha256(cells.tobytes()).hexdigest()[:16] == facts["sha256_16"], (file, name)
    assert read > 170


def sharded(place, *codecs):
    codec = ShardingCodec(chunk_shape=(2, 6), codecs=codecs or [BytesCodec()], index_location=place)
    return {"chunks": (8, 6), "serializer": codec, "compressors": None}


ZARR_LAYOUTS = {
    "raw": ({"compressors": None}, "fast"),
    "zstd": ({}, "fast"),
    "blosc": ({"compressors": BloscCodec(cname="zstd", shuffle="bitshuffle")}, "fast"),
    "gzip": ({"compressors": GzipCodec()}, "fast"),
    "big-endian": ({"serializer": BytesCodec(endian="big"), "compressors": None}, "fast"),
    "index at the end": (sharded("end"), "fast"),
    "index at the start": (sharded("start", BytesCodec(), GzipCodec()), "fast"),
    "transposed in the shard": (sharded("end", TransposeCodec(order=(1, 0)), BytesCodec()), "library"),
    "transposed": ({"filters": TransposeCodec(order=(1, 0))}, "library"),
    "tiles": ({"chunks": (4, 4)}, "fast"),
    "v2": ({"zarr_format": 2, "compressors": numcodecs.Zlib()}, "fast"),
    "v2 big-endian": ({"zarr_format": 2, "dtype": ">i4"}, "fast"),
    "v2 Fortran": ({"zarr_format": 2, "order": "F"}, "library"),
    "v2 filtered": ({"zarr_format": 2, "filters": numcodecs.Delta("i4")}, "library"),
}


@pytest.mark.parametrize(("options", "way"), ZARR_LAYOUTS.values(), ids=ZARR_LAYOUTS)
def test_zarr_layouts_read_with_their_omitted_chunks(tmp_path, options, way):
    x = X.copy()
    x[2:4] = x[8:16] = 9  # A chunk, and a whole shard, that equal the fill value.
    options = {"chunks": (4, 6), "dtype": "i4", **options}
    zarr.create_array(tmp_path / "a.zarr", name="x", shape=x.shape, fill_value=9, **options)[:] = x
    assert_reads(tmp_path / "a.zarr", x, way)


@pytest.mark.parametrize("place", ["start", "end"])
@pytest.mark.parametrize("codecs", [(), (TransposeCodec(order=(1, 0)), BytesCodec())])
def test_a_truncated_shard_is_an_error_and_not_fill_values(tmp_path, place, codecs):
    zarr.create_array(tmp_path / "a.zarr", shape=X.shape, dtype="i4", **sharded(place, *codecs))[:] = X
    shard = tmp_path / "a.zarr/c/1/0"
    shard.write_bytes(shard.read_bytes()[:-30])
    with pytest.raises(ls.CorruptStoreError, match="c/1/0"):
        ls.open(tmp_path / "a.zarr")[:]
    assert not ls.verify(tmp_path / "a.zarr").ok


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_stale_consolidated_metadata_is_ignored(tmp_path):
    array = zarr.open_group(tmp_path / "a.zarr").create_array("x", data=X[:10], chunks=(4, 6))
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    array.append(X[10:])
    assert_reads(tmp_path / "a.zarr", X, "fast")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("Data was unpickled",)


@pytest.mark.parametrize("where", ["filters", "compressor"])
def test_pickle_codecs_are_refused_unrun(tmp_path, where):
    zarr.create_array(tmp_path / "a.zarr", shape=(1,), dtype="i8", zarr_format=2)
    document = json.loads((tmp_path / "a.zarr/.zarray").read_text()) | {"compressor": None}
    document[where] = [{"id": "pickle"}] if where == "filters" else {"id": "pickle"}
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(document))
    (tmp_path / "a.zarr/0").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ls.FormatError, match="pickle"):
        ls.open(tmp_path / "a.zarr")[:]


HDF5_LAYOUTS = {
    "contiguous": ({}, "fast"),
    "big-endian": ({"dtype": ">i4"}, "fast"),
    "chunked": ({"chunks": (4, 6), "maxshape": (None, 6)}, "fast"),
    "gzip": ({"chunks": (4, 6), "compression": "gzip"}, "fast"),
    "shuffled": ({"chunks": (4, 6), "compression": "gzip", "shuffle": True}, "fast"),
    "lzf": ({"chunks": (4, 6), "compression": "lzf"}, "library"),
    "tiles": ({"chunks": (4, 4)}, "fast"),
    "shuffled alone": ({"chunks": (4, 6), "shuffle": True}, "library"),
    "tiles, second axis unlimited": ({"chunks": (4, 4), "maxshape": (23, None)}, "library"),
    "second axis unlimited": ({"chunks": (4, 6), "maxshape": (23, None)}, "library"),
}


@pytest.mark.parametrize("file_options", [{}, {"libver": "latest"}, {"userblock_size": 512}], ids=str)
@pytest.mark.parametrize(("options", "way"), HDF5_LAYOUTS.values(), ids=HDF5_LAYOUTS)
def test_hdf5_layouts_read_with_their_missing_chunks(tmp_path, options, way, file_options):
    with h5py.File(tmp_path / "a.h5", "w", **file_options) as file:
        file["odd"] = np.zeros(3, "u1")  # Leaves what follows unaligned.
        dataset = file.create_dataset("x", X.shape, fillvalue=9, **{"dtype": "i4", **options})
        dataset[12:], dataset[:8] = X[12:], X[:8]
        expected = dataset[:]
    assert (expected[8:12] == 9).all()
    assert_reads(tmp_path / "a.h5", expected, way)


def test_unallocated_data_behind_a_user_block_is_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("x", (9,), "i4", fillvalue=3)
    assert_reads(tmp_path / "a.h5", np.full(9, 3), "library")


def test_a_chunk_that_skipped_its_filter_is_read_rightly(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", X.shape, "i4", chunks=(4, 6), compression="gzip")
        dataset[:4], dataset[8:] = X[:4], X[8:]
        dataset.id.write_direct_chunk((4, 0), X[4:8].tobytes(), filter_mask=1)
    assert_reads(tmp_path / "a.h5", X, "library")


def test_an_edge_chunk_of_raw_size_is_left_to_the_library(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", X.shape, "i4", chunks=(4, 6), compression="gzip")
        dataset[:20] = X[:20]
        dataset.id.write_direct_chunk((20, 0), X[19:].tobytes())
    assert ls.open(tmp_path / "a.h5").describe()["columns"]["x"]["read_path"] == "library"


def test_a_twelve_bit_integer_is_not_taken_for_its_dtype(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = h5py.h5t.STD_I32LE.copy()
        stored.set_precision(12)
        stored.set_offset(4)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", stored, h5py.h5s.create_simple(X.shape)))[:] = -X
    assert_reads(tmp_path / "a.h5", -X, "library")


@pytest.mark.parametrize("name", ["link", "soft", "external", "virtual"])
def test_references_to_other_files_are_refused(tmp_path, name):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = X
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["link"], file["soft"] = (
            X,
            h5py.ExternalLink(tmp_path / "other.h5", "x"),
            h5py.SoftLink("/link"),
        )
        file.create_dataset("external", (23,), "u1", external=[(tmp_path / "other.h5", 0, 23)])
        layout = h5py.VirtualLayout(X.shape, "i4")
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "x", X.shape)
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(ls.FormatError, match=name):
        ls.open(tmp_path / "a.h5", columns=[name])
    with pytest.raises(ls.FormatError, match="another file"):
        ls.open(tmp_path / "a.h5")
    assert_reads(tmp_path / "a.h5", X, "fast")


def test_a_reader_holds_no_lock_and_notices_another_tools_change(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = X
    store = ls.open(tmp_path / "a.h5", access="read")
    store[0]
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["y"] = X
    with pytest.raises(ls.StoreChangedError):
        store[0]


@pytest.fixture
def theirs(path):
    group = zarr.open_group(path) if path.suffix == ".zarr" else h5py.File(path, "w")
    create = group.create_array if path.suffix == ".zarr" else group.create_dataset
    for name, data in {
        "lab/x": X,
        "id": np.arange(23),
        "kind": np.arange(23) % 2,
        "notes": np.arange(4),
    }.items():
        create(name, data=data)
    group.attrs["by"] = "a lab"
    return path


def test_differing_lengths_are_listed(theirs):
    with pytest.raises(ls.FormatError, match=r"(?s)columns=.*'notes': 4 rows") as error:
        ls.open(theirs)
    assert "'lab/x': 23 rows" in str(error.value)
    assert ls.open(theirs, columns=["id"]).attrs == {"by": "a lab"}


def test_marks_and_columns_go_to_a_sidecar_and_the_file_never_changes(theirs, suffix):
    before, side = [file.read_bytes() for file in files_of(theirs)], theirs.with_stem("side")
    for change in (lambda: ls.mark_folds(theirs), lambda: ls.Writer(theirs, mode="append")):
        with pytest.raises(ls.FormatError, match="sidecar"):
            change()
    with pytest.raises(FileExistsError):
        ls.Writer(theirs, mode="overwrite")
    ls.mark_split(theirs, {"train": 0.8, "test": 0.2}, stratify="kind", sidecar=side)
    ls.mark_folds(theirs, 3, columns=["id"], sidecar=side)
    ls.add_column(theirs, "score", np.arange(23) / 2, columns=["id"], sidecar=side)
    store = pickle.loads(pickle.dumps(ls.open(theirs, columns=["lab/x", "id", "score"], sidecar=side)))
    held_out = [
        row for _, valid in store.folds() for row in flat(served(ls.DataLoader(valid, 4, shuffle=True)))
    ]
    assert sorted(held_out) == store.split("train")["id"][:].tolist()
    assert store[7]["score"] == ls.open(theirs, sidecar=side)[7]["id"] / 2 == 3.5
    assert ls.audit(theirs, columns=["lab/x"], sidecar=side).ok
    assert [file.read_bytes() for file in files_of(theirs)] == before


def test_a_sidecar_is_tied_to_its_data(tmp_path):
    for name, data in {"a.h5": X, "b.h5": X[::-1], "c.h5": X[:20]}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = data
    ls.mark_folds(tmp_path / "a.h5", sidecar=tmp_path / "side.zarr")
    for other in ("b.h5", "c.h5"):
        with pytest.raises(ls.InputError, match="other data"):
            ls.open(tmp_path / other, sidecar=tmp_path / "side.zarr")


def test_netcdf_axes_of_other_lengths_are_left_out(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["x"], file["time"], file["depth"], file["version"] = X, np.arange(23), np.arange(6), 3
        file["time"].make_scale("time")
        file["depth"].make_scale("depth")
    info = ls.open(tmp_path / "a.nc").describe()
    assert (list(info["columns"]), list(info["left_out"])) == (["time", "x"], ["depth", "version"])


def test_a_claim_past_the_limits_is_refused_in_little_memory(tmp_path):
    zarr.create_array(tmp_path / "cell.zarr", shape=(2, 1 << 40), chunks=(1, 1024), dtype="u1")
    zarr.create_array(tmp_path / "chunk.zarr", shape=(1 << 36,), chunks=(1 << 35,), dtype="u1")
    zarr.create_array(tmp_path / "chunks.zarr", shape=(1 << 40,), chunks=(1,), dtype="u1")
    with h5py.File(tmp_path / "cell.h5", "w") as file:
        file.create_dataset("x", (2, 1 << 40), "u1", chunks=(1, 1024))
    code = """
import resource, sys, lumen_store as ls
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
for path in sys.argv[1:]:
    try:
        ls.open(path)[0]
    except ls.FormatError as error:
        print("the limit is" in str(error))
"""
    result = subprocess.run([sys.executable, "-c", code, *tmp_path.iterdir()], capture_output=True, text=True)
    assert result.stdout.split() == ["True"] * 4, result.stderr
