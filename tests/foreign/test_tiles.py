"""Tiled arrays, and parts of cells, read as NumPy would give them and touch only their own chunks."""

import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support.stores import write

import lumen_store as ls
from lumen_store.storage import codecs
from lumen_store.storage.volume import LocalVolume

SHAPE = (7, 9, 5, 1100)
CUBE = np.random.default_rng(0).integers(0, 1000, SHAPE).astype("i4")
CUBE[:3, :4, :2] = 9  # Tiles that equal the fill value.
TILE = (3, 4, 2, 500)
LAYOUTS = {
    "tiles.h5": {"chunks": TILE},
    "big-endian.h5": {"chunks": TILE, "dtype": ">i4"},
    "shuffled.h5": {"chunks": TILE, "compression": "gzip", "shuffle": True, "maxshape": (None, *SHAPE[1:])},
    "library.h5": {"chunks": TILE, "compression": "lzf"},
    "contiguous.h5": {},
    "rows.h5": {"chunks": (2, *SHAPE[1:]), "compression": "gzip"},
    "tiles.zarr": {"chunks": TILE},
    "shards.zarr": {"chunks": TILE, "shards": (6, 8, 2, 1000), "compressors": None},
    "shards-of-rows.zarr": {"chunks": (2, *SHAPE[1:]), "shards": (4, 18, 5, 1100)},
    "v2.zarr": {"chunks": (3, 16, 2, 500), "zarr_format": 2},
    "library.zarr": {"chunks": TILE, "zarr_format": 2, "order": "F"},
    "ours.zarr": {},
    "ours.h5": {},
    "ours-zstd.zarr": {"compression": "zstd"},
}


def make(folder, name, cube=CUBE, **options):
    path, options = folder / name, {**LAYOUTS[name], **options}
    if name.startswith("ours"):
        return write(path, {"x": cube}, chunk_rows=2, **options)
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=cube, **options)
    else:
        zarr.create_array(path, name="x", shape=cube.shape, dtype=cube.dtype, fill_value=9, **options)[:] = (
            cube
        )
    return path


@pytest.fixture(scope="module", params=LAYOUTS)
def cube(request, tmp_path_factory):
    return make(tmp_path_factory.mktemp("cube"), request.param)


@pytest.fixture
def decoded(monkeypatch):
    calls, real = [], codecs.decode
    monkeypatch.setattr(codecs, "decode", lambda *call: (calls.append(1), real(*call)))
    return calls


def on_axis(size):
    number = st.integers(-size, size - 1)
    return st.one_of(number, st.slices(size), st.lists(number, min_size=3, max_size=3))


indexes = st.one_of(
    st.tuples(*map(on_axis, SHAPE)),
    st.tuples(
        on_axis(SHAPE[0]), npst.basic_indices(SHAPE[1:], allow_newaxis=True).map(np.index_exp.__getitem__)
    ).map(lambda pair: (pair[0], *pair[1])),
)


@settings(max_examples=25)
@given(indexes, st.sampled_from(["auto", "read", "direct"]))
def test_any_index_gives_what_numpy_gives(cube, index, access):
    found = ls.open(cube, access=access)["x"][index]
    assert found.shape == CUBE[index].shape and found.dtype == CUBE.dtype
    assert np.array_equal(found, CUBE[index])


def test_masks_and_grids_of_numbers_give_what_numpy_gives(cube):
    store = ls.open(cube)
    assert store.describe()["columns"]["x"]["read_path"] == ("library" if "library" in cube.name else "fast")
    for index in (
        np.s_[:],
        np.s_[..., 7],
        np.s_[2, CUBE[2, :, :, 0] % 2 == 0],
        np.s_[CUBE[:, 8, 0, 0] > 300, :, ::-2, np.int8(-3)],
        np.ix_([6, 0, 6], [8, 1, 3], [4], [0, 1099, 501, 503]),
        np.s_[1, [], 2],
        np.s_[1, True],
    ):
        assert np.array_equal(store["x"][index], CUBE[index]), index
    for index in (np.s_[0, 9], np.s_[0, [-10]], np.s_[0, 0, 0, 0, 0], np.s_[0, 1.5], np.s_[0, [True]]):
        with pytest.raises(IndexError):
            store["x"][index]


def test_parts_come_through_views(tmp_path, decoded):
    store = ls.open(make(tmp_path, "shuffled.h5"))
    joined = ls.concat([store.select([5, 1]), store, ls.open(make(tmp_path, "ours.zarr"))])
    expected = np.concatenate([CUBE[[5, 1]], CUBE, CUBE])
    assert np.array_equal(joined["x"][[12, 0, 2, 1], 1:3, 0, :9], expected[[12, 0, 2, 1], 1:3, 0, :9])
    assert len(decoded) == 3
    doubled = store.map(lambda batch: {"x": batch["x"] * 2}, batched=True, columns=store.columns)
    assert np.array_equal(doubled["x"][4, 1:3], CUBE[4, 1:3] * 2)


@pytest.mark.parametrize("name", ["shuffled.h5", "tiles.zarr"])
def test_a_part_decodes_only_the_tiles_that_it_touches(tmp_path, name, decoded):
    column = ls.open(make(tmp_path, name))["x"]
    column[4, 3:5, 4, [0, 1099]]
    assert len(decoded) == 4


@pytest.mark.parametrize("name", ["contiguous.h5", "ours.zarr", "ours.h5"])
def test_part_of_an_uncompressed_cell_reads_little_more_than_itself(tmp_path, name, monkeypatch):
    column, sizes, real = (
        ls.open(make(tmp_path, name), access="read", verify=False)["x"],
        [],
        LocalVolume.read,
    )
    column[0, 0]
    monkeypatch.setattr(LocalVolume, "read", lambda *call: (sizes.append(call[4].sum()), real(*call))[1])
    assert np.array_equal(column[4, 3:5, 2, 10:20], CUBE[4, 3:5, 2, 10:20])
    assert sum(sizes) == 2 * 10 * 4


@pytest.mark.parametrize(
    "options", [{"chunks": (1, 32, 32, 32)}, {"chunks": (1, 32, 32, 32), "compression": "lzf"}, {}]
)
def test_cells_too_large_to_read_whole_are_read_in_part(tmp_path, options):
    patch = np.arange(8 * 8 * 8, dtype="f4").reshape(8, 8, 8)
    with h5py.File(tmp_path / "v.h5", "w") as file:
        file.create_dataset("v", (2, 700, 700, 700), "f4", **options)[1, 28:36, 60:68, 692:] = patch
        file["label"] = [3, 4]
    store = ls.open(tmp_path / "v.h5")
    tracemalloc.start()
    found = store["v"][1, 28:36, 60:68, 692:], store["v"][1, 28::100, 60::100, 692::100]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(found[0], patch) and found[1].shape == (7, 7, 1) and peak < 20e6
    for whole in (
        lambda: store[0],
        lambda: store["v"][0, 1:],
        lambda: ls.convert(store, tmp_path / "a.zarr"),
    ):
        with pytest.raises(ls.FormatError, match="'v'.*the limit is"):
            whole()
    ls.mark_folds(tmp_path / "v.h5", 2, columns=["label"], sidecar=tmp_path / "side.zarr")
    marked = ls.open(tmp_path / "v.h5", columns=["v"], sidecar=tmp_path / "side.zarr")
    assert sorted(valid["v"][0, 35, 67, 699] for _, valid in marked.folds()) == [0, 511]


@pytest.mark.filterwarnings("ignore:memory=")
@pytest.mark.parametrize("name", ["shuffled.h5", "tiles.zarr"])
def test_an_epoch_of_many_windows_decodes_each_tile_about_once(tmp_path, name, decoded):
    x = np.arange(600 * 8 * 8, dtype="f4").reshape(600, 8, 8)
    store = ls.open(
        make(tmp_path, name, x, chunks=(5, 4, 4), **({"maxshape": None} if ".h5" in name else {}))
    )
    served = np.concatenate([batch["x"] for batch in ls.DataLoader(store, 16, shuffle=True, memory="100kB")])
    assert not np.array_equal(served, x) and np.array_equal(served[np.argsort(served[:, 0, 0])], x)
    assert 480 <= len(decoded) < 1.1 * 480


def test_a_conversion_decodes_large_tiles_once(tmp_path, decoded, sizes):
    x = np.random.default_rng(0).integers(0, 2, (46, 1024, 1024), "u1")
    path = make(tmp_path, "tiles.zarr", x, chunks=(23, 512, 1024))
    ls.convert(path, tmp_path / "a.zarr")
    assert len(decoded) == 4
    sizes.most_block_bytes = 12 << 20
    ls.convert(path, tmp_path / "b.zarr")
    assert len(decoded) == 4 + 8
    assert all(np.array_equal(ls.open(tmp_path / name)["x"][:], x) for name in ("a.zarr", "b.zarr"))


def test_a_damaged_tile_is_reported_with_its_rows(tmp_path):
    path = make(tmp_path, "tiles.zarr")
    (path / "x/c/1/2/0/1").write_bytes(b"not zstd")
    with pytest.raises(ls.CorruptStoreError, match="rows 3-5.*c/1/2/0/1"):
        ls.open(path)[4]


def test_a_tile_at_a_side_edge_that_may_be_unfiltered_is_left_to_the_library(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=CUBE[:4, :6, 0, 0], chunks=(2, 4), compression="gzip")
        dataset.id.write_direct_chunk((0, 4), bytes(32))
    assert ls.open(tmp_path / "a.h5").describe()["columns"]["x"]["read_path"] == "library"
