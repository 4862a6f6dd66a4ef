import json
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from PIL import Image

import lumen_store as ls
from lumen_store.storage.array import StoredArray
from lumen_store.views.patches import drawn

SHAPE = (12, 10, 16)


def scans(count=6, sides=(8, 45), fixed=False):
    rng = np.random.default_rng(0)
    shapes = [(30, 33, 40) if fixed else rng.integers(*sides, 3) for _ in range(count)]
    cells = [rng.integers(1, 1000, shape).astype("int32") for shape in shapes]
    return cells, [(cell % 3).astype("uint8") for cell in cells]


def write(path, cells, masks, **options):
    shape = cells[0].shape if len({cell.shape for cell in cells}) == 1 else (None,) * cells[0].ndim
    columns = {"scan": ls.Column("int32", shape), "mask": ls.Column("uint8", shape), "name": ls.Column(str)}
    with ls.Writer(path, columns, **options) as writer:
        for number, (cell, mask) in enumerate(zip(cells, masks, strict=True)):
            writer.append({"scan": cell, "mask": mask, "name": f"case {number}"})
    return ls.open(path)


def cut(cell, corner, shape=SHAPE, pad=0):
    part = cell[
        tuple(slice(start, length and start + length) for start, length in zip(corner, shape, strict=True))
    ]
    ends = [(0, length - found if length else 0) for length, found in zip(shape, part.shape, strict=True)]
    return np.pad(part, ends + [(0, 0)] * (cell.ndim - len(shape)), constant_values=pad)


def drawn_from(dataset, batch_size=5, per_row=4, **options):
    patches = ls.RandomPatches(["scan", "mask"], SHAPE, per_row=per_row, pad={"mask": 9})
    return ls.DataLoader(dataset, batch_size, sampling=patches, row_key="row", **{"seed": 1, **options})


def places(batches):
    return [
        (row, *corner)
        for batch in batches
        for row, corner in zip(batch["row"], batch["corner"].tolist(), strict=True)
    ]


def require_right(batches, cells, masks):
    count = 0
    for batch in batches:
        for place, (row, corner) in enumerate(zip(batch["row"], batch["corner"], strict=True)):
            np.testing.assert_array_equal(batch["scan"][place], cut(cells[row], corner))
            np.testing.assert_array_equal(batch["mask"][place], cut(masks[row], corner, pad=9))
            assert batch["name"][place] == f"case {row}"
            assert (corner <= np.maximum(np.array(cells[row].shape) - SHAPE, 0)).all()
            count += 1
    return count


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize(
    ("sides", "fixed"), [((4, 18), False), ((8, 60), False), ((70, 80), False), (None, True)]
)
def test_patches_are_those_parts_of_their_cells(path, compression, sides, fixed):
    cells, masks = scans(sides=sides, fixed=fixed)
    store = write(path, cells, masks, compression=compression)
    for dataset in (store, ls.open(path, access="read"), ls.open(path, verify=True), store.load()):
        assert require_right(drawn_from(dataset, seed=None), cells, masks) == 24
    grid = store.select([3, 1]).patches(["scan", "mask"], SHAPE, pad={"mask": 9})
    assert require_right(ls.DataLoader(grid, 50, row_key="row"), cells, masks) == len(grid)


def test_patches_are_right_across_gaps_in_a_file(path):
    cells, masks = scans(2, (140, 150))
    assert require_right(drawn_from(write(path, cells, masks), per_row=100), cells, masks) == 200


def test_any_view_can_be_cut(tmp_path):
    cells, masks = scans()
    store = write(tmp_path / "a.zarr", cells, masks)
    other = write(tmp_path / "b.h5", cells, masks, compression="zstd")
    for view in (store.select([4, 0, 4]), ls.concat([store, other]), store.map(lambda row: row)):
        assert require_right(drawn_from(view), cells, masks) == 4 * len(view)
    many = ls.open([tmp_path / "a.zarr", tmp_path / "b.h5"])
    for row in many.patches("scan", SHAPE).select(slice(None, None, 7)):
        np.testing.assert_array_equal(row["scan"], cut(cells[int(row["name"][5:])], row["corner"]))


def test_a_none_keeps_an_axis_and_other_columns_are_repeated():
    cells = np.arange(3 * 2 * 9 * 4).reshape(3, 2, 9, 4)
    others = {"words": ls.Ragged.from_list([[1], [], [2, 3]]), "counts": scipy.sparse.csr_array(np.eye(3))}
    patches = ls.Dataset.from_arrays({"x": cells, **others}).patches("x", (None, 5))
    batch = patches[:]
    assert batch["corner"].tolist() == [[0, 0], [0, 4]] * 3
    np.testing.assert_array_equal(batch["x"][3], cells[1, :, 4:])
    assert [cell.tolist() for cell in batch["words"]] == [[1], [1], [], [], [2, 3], [2, 3]]
    np.testing.assert_array_equal(batch["counts"].toarray(), np.eye(3).repeat(2, axis=0))
    assert patches.row_numbers().tolist() == [0, 0, 1, 1, 2, 2]
    assert pickle.loads(pickle.dumps(patches))[3]["corner"].tolist() == [0, 4]
    assert patches[:0]["x"].shape == (0, 2, 5, 4)


def test_an_empty_cell_is_all_padding():
    clips = ls.Dataset.from_arrays({"x": ls.Ragged.from_list([[], [5]], dtype="int16")})
    patches = clips.patches("x", 2, pad=-1)
    assert patches[:]["x"].tolist() == [[-1, -1], [5, -1]]
    assert patches.bounds("x").min == -1


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_only_the_tiles_that_are_needed_are_read(tmp_path, monkeypatch, compression):
    cells = np.random.default_rng(0).integers(0, 99, (3, 96, 96, 96), "int16")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan", data=cells, chunks=(1, 16, 16, 16), compression=compression)
    zarr.open_group(tmp_path / "a.zarr", mode="w").create_array("scan", data=cells, chunks=(1, 16, 16, 16))
    read = count_reads(monkeypatch)
    for name in ("a.h5", "a.zarr"):
        dataset = ls.open(tmp_path / name, access="read")
        loader = ls.DataLoader(dataset, 3, sampling=ls.RandomPatches("scan", SHAPE), row_key="row", seed=0)
        loader.state_dict()
        read.clear()
        (batch,) = loader
        assert 0 < sum(read) <= 3 * 8 * 16**3 * 2
        for patch, row, corner in zip(batch["scan"], batch["row"], batch["corner"], strict=True):
            np.testing.assert_array_equal(patch, cut(cells[row], corner))


@pytest.mark.parametrize("tile", [(1, 16, 16, 16), (2, 5, 7, 20), (3, 50, 1, 50)])
def test_patches_of_mapped_tiles_are_right(tmp_path, tile):
    cells = np.random.default_rng(0).integers(0, 9999, (3, 50, 45, 50), "int16")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan", data=cells, chunks=tile)
    dataset, patches = ls.open(tmp_path / "a.h5"), ls.RandomPatches("scan", (9, 20, 33), per_row=20)
    (batch,) = ls.DataLoader(dataset, 60, sampling=patches, row_key="row")
    for patch, row, corner in zip(batch["scan"], batch["row"], batch["corner"], strict=True):
        np.testing.assert_array_equal(patch, cut(cells[row], corner, (9, 20, 33)))
    np.testing.assert_array_equal(dataset["scan"][[0, 2], ::7, [3, 40], 1:], cells[[0, 2], ::7, [3, 40], 1:])


def count_reads(monkeypatch):
    sizes, read = [], StoredArray.read

    def counted(self, *arguments):
        found = read(self, *arguments)
        sizes.append(found.nbytes)
        return found

    monkeypatch.setattr(StoredArray, "read", counted)
    return sizes


def test_a_raw_cell_is_read_in_part_and_a_compressed_one_once(tmp_path, monkeypatch):
    cells, masks = scans(40, (70, 80))
    write(tmp_path / "raw.zarr", cells[:4], masks[:4])
    write(tmp_path / "small.zarr", cells, masks, compression="zstd")
    read = count_reads(monkeypatch)
    list(drawn_from(ls.open(tmp_path / "raw.zarr", access="read"), per_row=1))
    assert sum(read) < sum(cell.nbytes for cell in cells[:4]) / 20
    read.clear()
    batches = list(drawn_from(ls.open(tmp_path / "small.zarr"), 16, per_row=8, memory="5MB"))
    assert sum(read) < 1.1 * sum(cell.size * 5 for cell in cells)
    assert np.mean([len(set(batch["row"])) for batch in batches]) > 9


def test_epochs_differ_and_resume_exactly_on_any_ranks(path):
    store = write(path, *scans(7, (20, 40)), compression="zstd")
    loader = drawn_from(store, 3)
    first, second = places(loader), places(loader)
    assert len(loader) == 10
    assert np.bincount([place[0] for place in first]).tolist() == [4] * 7
    assert len(set(first) & set(second)) < 3
    loader.set_epoch(1)
    begun = places([next(iter(loader))])
    ranks = [drawn_from(store, 3, rank=rank, world_size=2, threads=0) for rank in range(2)]
    for one in ranks:
        one.load_state_dict(loader.state_dict())
    rests = [list(one) for one in ranks]
    assert len(rests[0]) == len(rests[1])
    assert sorted(begun + places(rests[0]) + places(rests[1])) == sorted(second)
    other = ls.DataLoader(store, 3, sampling=ls.RandomPatches(["scan", "mask"], SHAPE, per_row=4), seed=1)
    with pytest.raises(ls.InputError, match="data"):
        other.load_state_dict(loader.state_dict())


def test_every_corner_is_as_likely():
    clips = ls.Dataset.from_arrays({"x": np.zeros((50, 7))})
    (batch,) = ls.DataLoader(clips, 5000, sampling=ls.RandomPatches("x", (3,), per_row=100))
    np.testing.assert_allclose(np.bincount(batch["corner"][:, 0]), [1000] * 5, rtol=0.1)


def test_a_share_lies_over_the_foreground_which_is_found_once(monkeypatch):
    masks = np.zeros((3, 2, 200, 200), "uint8")
    masks[0, 1, 3, 190] = masks[1, 0, 100:180, 100:180] = 2
    searched, search = [], drawn._Foreground._search
    monkeypatch.setattr(
        drawn._Foreground, "_search", lambda *given: (searched.append(given[1]), search(*given))
    )
    patches = ls.RandomPatches("mask", (None, 4, 4), per_row=400, foreground="mask", share=0.75)
    loader = ls.DataLoader(ls.Dataset.from_arrays({"mask": masks}), 1200, sampling=patches, row_key="row")
    for (batch,) in (loader, loader):
        hits = np.bincount(batch["row"], batch["mask"].any(axis=(1, 2, 3)))
        assert 300 <= hits[0] <= 302 and 300 < hits[1] < 340 and hits[2] == 0
        assert len(np.unique(batch["corner"][batch["row"] == 2], axis=0)) > 380
        over = batch["corner"][(batch["row"] == 1) & batch["mask"].any(axis=(1, 2, 3))]
        np.testing.assert_allclose(over.mean(axis=0), [0, 138, 138], atol=5)
    assert sorted(searched) == [0, 1, 2]


def test_patches_pass_transforms_workers_adapters_and_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from lumen_store.torch import DataLoader

    cells, masks = scans()
    store = write(tmp_path / "a.zarr", cells, masks)

    def noise(row, rng):
        return {**row, "noise": rng.random()}

    batches = list(drawn_from(store, transform=noise, workers=1))
    assert require_right(batches, cells, masks) == 24
    assert len({value for batch in batches for value in batch["noise"]}) == 24
    adapter = ls.Adapter(x=ls.Field("scan", standardize="global"), y=ls.Field("mask", dtype="int64")).fit(
        store
    )
    patches = ls.RandomPatches(["scan", "mask"], SHAPE, per_row=2)
    batch = next(iter(DataLoader(store, 4, sampling=patches, batcher=adapter)))
    assert (batch["x"].shape, batch["y"].dtype) == ((4, *SHAPE), torch.int64)
    grid, weight = store.patches("mask", SHAPE), torch.ones((), requires_grad=True)
    outputs = ((batch["mask"] * weight).bfloat16() for batch in DataLoader(grid, 9))
    np.testing.assert_array_equal(next(grid.stitch(outputs)), masks[0])


@pytest.mark.parametrize("overlap", [0, 0.3, 0.75])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_stitching_the_patches_gives_the_cells(tmp_path, overlap, dtype):
    cells, masks = scans(4, (8, 25))
    patches = write(tmp_path / "a.zarr", cells, masks).patches("scan", SHAPE, overlap=overlap, pad=7)
    outputs = (batch["scan"].astype(dtype) for batch in ls.DataLoader(patches, 7))
    for found, cell in zip(patches.stitch(outputs), cells, strict=True):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, cell, rtol=1e-6)


def test_overlaps_are_averaged_but_classes_never():
    patches = ls.Dataset.from_arrays({"x": np.zeros((1, 1, 6))}).patches("x", (None, 4), overlap=0.5)
    outputs = np.array([0, 2]).reshape(2, 1, 1) * np.ones((2, 3, 4), int)
    (cell,) = patches.stitch([outputs.astype(float)])
    assert cell.tolist() == [[0, 0, 1, 1, 2, 2]] * 3
    with pytest.raises(ls.InputError, match="scores as floats"):
        list(patches.stitch([outputs]))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (np.ones((1, 4)), "2 patches.* 1 outputs"),
        (np.ones((3, 4)), "more outputs"),
        (np.ones((2, 3, 4)), "row 0"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(outputs, message):
    patches = ls.Dataset.from_arrays({"x": np.zeros((1, 6))}).patches("x", 4)
    with pytest.raises(ls.InputError, match=message):
        list(patches.stitch(one[None] for one in outputs))


@pytest.mark.parametrize("rows", [None, range(1, 40, 2)])
def test_stitched_cells_are_stored_one_at_a_time(path, rows):
    cells, masks = scans(40, (60, 70))
    view = write(path, cells, masks).select(rows, columns=["scan"])
    patches = view.patches("scan", (40, 40, 40))
    outputs = (patches[number : number + 1]["scan"] * 2.0 for number in range(len(patches)))
    tracemalloc.start()
    ls.add_column(path, "twice", patches.stitch(outputs), rows=rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    for row, cell in enumerate(ls.open(path)["twice"][:]):
        assert np.array_equal(cell, cells[row] * 2) if rows is None or row in rows else not cell.size


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("mask", (2, 2, 2)), {}, r"3 axes.*'mask'.*\(4, 5\) in row 0"),
        ((["image", "mask"], (2, 2)), {}, r"row 1.*'mask'.*\(6, 4\).*'image'.*\(6, 5, 3\)"),
        (("mask", (None, 2)), {}, "Axis 0 of column 'mask'.*row 1"),
        (("mask", (None,)), {}, "cuts no axis"),
        (("mask", (0, 2)), {}, "shape"),
        (("name", (2,)), {}, "'name'"),
        (("mask", (2, 2)), {"pad": -1}, "pad=.*'mask'"),
        (("mask", (2, 2)), {"pad": {"image": 1}}, "pad names 'image'"),
        (("mask", (2, 2)), {"overlap": 16}, "share of the patch"),
    ],
)
def test_mistakes_name_the_column_and_the_row(arguments, options, message):
    images = ls.Ragged.from_list([np.zeros((4, 5, 3)), np.zeros((6, 5, 3))])
    masks = ls.Ragged.from_list([np.zeros((4, 5)), np.zeros((6, 4))], dtype="uint8")
    dataset = ls.Dataset.from_arrays({"image": images, "mask": masks, "name": ["a", "b"]})
    with pytest.raises(ls.InputError, match=message):
        dataset.patches(*arguments, **options)


def test_patches_cannot_be_divided():
    patches = ls.Dataset.from_arrays({"x": np.zeros((4, 6))}).patches("x", 3)
    with pytest.raises(ls.InputError, match="fold first"):
        patches.random_split([0.5, 0.5])


def test_random_patches_do_not_leave_boxes_behind(tmp_path):
    Image.new("RGB", (20, 20)).save(tmp_path / "1.png")
    instances = {
        "images": [{"id": 1, "file_name": "1.png", "width": 20, "height": 20}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 5, 5]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    ls.convert(tmp_path / "instances.json", tmp_path / "a.zarr")
    store, patches = ls.open(tmp_path / "a.zarr"), ls.RandomPatches("image", (8, 8))
    with pytest.raises(ls.InputError, match="'boxes'.*ImageTransform.*select"):
        ls.DataLoader(store, sampling=patches)
    (batch,) = ls.DataLoader(store.select(columns=["image"]), sampling=patches)
    assert batch["image"].shape == (1, 8, 8, 3)
