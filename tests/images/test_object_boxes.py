"""Boxes that follow their images."""

import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.stores import plain, write

import lumen_store as ls

pytest.importorskip("cykooz_resizer")

MOST_BOXES = 5


def scenes(sizes, seed=0):
    """Each box is painted into the plane of the mask that its number names."""
    rng = np.random.default_rng(seed)
    masks, boxes = [], []
    for number, (height, width) in enumerate(sizes):
        corners = np.zeros((number % (MOST_BOXES + 1), 4), np.int32)
        mask = np.zeros((height, width, MOST_BOXES), np.uint8)
        for plane, box in enumerate(corners):
            box[::2], box[1::2] = (
                np.sort(rng.choice(side + 1, 2, replace=False)) for side in (width, height)
            )
            mask[box[1] : box[3], box[0] : box[2], plane] = 1
        masks.append(mask)
        boxes.append(corners)
    columns = {
        "image": [255 * mask[..., :3] for mask in masks],
        "mask": masks,
        "boxes": boxes,
        "planes": [np.arange(len(one)) for one in boxes],
    }
    return {name: ls.collate(cells) for name, cells in columns.items()}


def dataset(columns):
    shapes = {"image": (None, None, 3), "mask": (None, None, MOST_BOXES)}
    declared = {
        name: ls.Column("uint8", shapes[name]) for name in shapes if isinstance(columns[name], ls.Ragged)
    }
    return ls.Dataset.from_arrays(columns, columns=declared)


def assert_boxes_frame_their_planes(batch):
    """A pixel of a plane is set just where its centre lies in the box."""
    for mask, boxes, planes in zip(batch["mask"], batch["boxes"], batch["planes"], strict=True):
        down, across = np.indices(mask.shape[:2]) + 0.5
        assert ((boxes >= 0) & (boxes <= mask.shape[1::-1] * 2)).all()
        assert set(np.flatnonzero(mask.any(axis=(0, 1)))) <= set(planes)
        for (left, top, right, bottom), plane in zip(boxes, planes, strict=True):
            depth = np.min([across - left, right - across, down - top, bottom - down], axis=0)
            assert mask[..., plane][depth > 1e-3].all()
            assert not mask[..., plane][depth < -1e-3].any()


@given(
    st.sampled_from([[(24, 32)] * 12, [(24, 32), (50, 21), (17, 90)] * 4]),
    st.sampled_from([(24, 32), (61, 40)]),
    st.sampled_from([{}, {"crop": "random"}, {"crop": "center", "area": 0.6}]),
    st.sampled_from([0, 9]),
    st.booleans(),
    st.integers(0, 9),
)
def test_boxes_move_with_the_pixels(sizes, size, crop, shift, flip, seed):
    named = {"masks": ["mask"], "boxes": "boxes", "box_columns": ["planes"], "min_visible": 0}
    transform = ls.ImageTransform("image", size, shift=shift, flip=flip, **crop, **named)
    (batch,) = ls.DataLoader(dataset(scenes(sizes, seed)), 12, transform=transform, seed=seed)
    assert_boxes_frame_their_planes(batch)


def test_boxes_are_in_the_pixels_of_the_upright_photo():
    upright = np.zeros((160, 240, 3), np.uint8)
    upright[32:96, 48:112] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(file := io.BytesIO(), "JPEG", exif=exif)
    row = {"image": file.getvalue(), "boxes": [[48, 32, 112, 96]]}
    row = ls.ImageTransform("image", 40, crop="center", boxes="boxes")(row)
    down, across = np.nonzero(row["image"][..., 0] > 127)
    assert row["boxes"].tolist() == [[across.min(), down.min(), across.max() + 1, down.max() + 1]]


@pytest.mark.parametrize(("min_visible", "kept"), [(0, [0, 1, 2]), (0.25, [0, 1]), (0.5, [0, 1]), (1, [0])])
def test_a_box_with_too_little_left_is_dropped_from_all_its_columns(min_visible, kept):
    row = {
        "image": np.zeros((10, 30), np.uint8),
        "boxes": [[11.1, 0.3, 12.7, 9.9], [8, 0, 12, 5], [19, 0, 29, 5], [0, 0, 10, 10], [15, 5, 15, 9]],
        "number": np.arange(5),
        "point": np.arange(10).reshape(5, 2),
    }
    options = {"boxes": "boxes", "box_columns": ["number", "point"], "min_visible": min_visible}
    made = ls.ImageTransform("image", 20, crop="center", **options)(row)
    assert made["number"].tolist() == kept
    assert np.array_equal(made["point"], row["point"][kept])
    assert np.allclose(made["boxes"], np.array([[2.2, 0.6, 5.4, 19.8], [0, 0, 4, 10], [18, 0, 20, 10]])[kept])


def test_boxes_are_ragged_floats_however_they_were_given():
    transform = ls.ImageTransform("image", 4, boxes="boxes")
    images = np.zeros((2, 8, 8), np.uint8)
    fixed = ls.Dataset.from_arrays({"image": images, "boxes": np.tile([1, 2, 3, 4], (2, 1, 1))})
    assert fixed.map(transform).columns["boxes"] == ls.Column("float32", (None, 4))
    assert fixed.map(transform)[1]["boxes"].tolist() == [[0.5, 1, 1.5, 2]]
    assert len(fixed.map(transform)[:0]["boxes"]) == 0
    assert transform({"image": images[0], "boxes": []})["boxes"].shape == (0, 4)
    items = ls.Dataset.from_items([{"image": images[0], "boxes": one} for one in ([], [[0, 0, 2, 2]])])
    (batch,) = ls.DataLoader(items, 2, transform=transform)
    assert batch["boxes"].shapes.tolist() == [[0, 4], [1, 4]]


def test_formats_workers_adapters_and_tensors_give_the_same_boxes(path):
    pytest.importorskip("torch")
    from lumen_store.torch import DataLoader

    store = ls.open(write(path, scenes([(24, 32)] * 12)))
    transform = ls.ImageTransform(
        "image", 16, crop="random", flip=True, boxes="boxes", box_columns=["planes"]
    )
    options = {"transform": pickle.loads(pickle.dumps(transform)), "seed": 0}
    (expected,) = ls.DataLoader(store, 12, threads=0, **options)
    assert [plain(batch) for batch in ls.DataLoader(store, 12, workers=1, **options)] == [plain(expected)]
    adapter = ls.Adapter(boxes=ls.Field("boxes", pad_value=0), planes=ls.Field("planes", pad_value=-1))
    (batch,) = DataLoader(store, 12, batcher=adapter, **options)
    assert np.array_equal(batch["boxes"].numpy(), expected["boxes"].pad(0))
    assert np.array_equal(batch["planes"].numpy(), expected["planes"].pad(-1))


@pytest.fixture
def coco(tmp_path, path):
    """A centre crop keeps the bee, and loses the ant."""
    Image.new("RGB", (60, 20)).save(tmp_path / "1.png")
    instances = {
        "images": [{"id": 1, "file_name": "1.png", "width": 60, "height": 20}],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": n, "bbox": [left, 2, 10, 10]}
            for n, left in enumerate([0, 24])
        ],
        "categories": [{"id": 0, "name": "ant"}, {"id": 1, "name": "bee"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    ls.convert(tmp_path / "instances.json", path, encoded=True)
    return ls.open(path)


@pytest.mark.parametrize("named", [{}, {"boxes": "boxes"}, {"box_columns": ["box_classes"]}])
def test_stored_boxes_follow_their_image_once_whether_named_or_not(coco, named):
    centre = ls.ImageTransform("image", 10, crop="center", **named)
    for view in (coco, coco.load(), ls.concat([coco, coco]), coco.map(dict)):
        for row in (
            view.map(centre)[0],
            next(iter(ls.DataLoader(view, transform=centre, collate_fn=list)))[0],
        ):
            assert row["boxes"].tolist() == [[2, 1, 7, 6]]
            assert (row["box_classes"].tolist(), row["box_crowd"].tolist()) == ([1], [False])
    assert coco.map(centre).columns["box_classes"] == coco.columns["box_classes"]
    assert coco.map(centre)["box_classes"][0].tolist() == [1]


def test_an_adapter_that_reads_no_boxes_gets_only_the_classes_that_are_left(coco):
    centre = ls.ImageTransform("image", 10, crop="center")
    adapter = ls.Adapter(y=ls.Field("box_classes", pad_value=-1))
    assert next(iter(ls.DataLoader(coco, transform=centre, batcher=adapter)))["y"].tolist() == [[1]]
    assert coco.select(columns=["image", "box_classes"]).map(centre)[0]["box_classes"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("boxes", "kinds", "message"),
    [
        (np.ones((4, 5)), 4, r"'boxes', row 2: boxes must be n x 4 .* shape \(4, 5\)"),
        (
            [[5, 5, 2, 2]],
            1,
            r"'boxes', row 2: the box \[5.0, 5.0, 2.0, 2.0\] is not left, top, right and bottom",
        ),
        ([[0, 0, np.inf, 2]], 1, "'boxes', row 2: the box"),
        (np.ones((3, 4)), 2, r"'kinds', row 2: it has the shape \(2,\), .* each of the 3 boxes"),
    ],
)
def test_wrong_boxes_are_refused_by_column_and_row(boxes, kinds, message):
    columns = {
        "image": np.zeros((3, 8, 8), np.uint8),
        "boxes": ls.Ragged.from_list([np.ones((1, 4)), np.ones((0, 4)), boxes]),
        "kinds": ls.Ragged.from_list([[0], [], [0] * kinds]),
    }
    view = ls.Dataset.from_arrays(columns).select([1, 2])
    with pytest.raises(ls.InputError, match=message):
        list(
            ls.DataLoader(
                view, 2, transform=ls.ImageTransform("image", 4, boxes="boxes", box_columns="kinds")
            )
        )


def test_wrong_arguments_are_explained():
    view = ls.Dataset.from_arrays(
        {"image": np.zeros((1, 8, 8), np.uint8), "box": [[0, 0, 1, 1]], "kind": [1]}
    )
    for options, message in [
        ({"boxes": "box"}, r"'box', row 0: .* shape \(4,\)"),
        ({"box_columns": ["kind"]}, "in boxes="),
        ({"boxes": "box", "box_columns": ["box"]}, "different columns"),
        ({"boxes": "box", "min_visible": 25}, "min_visible=25"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            view.map(ls.ImageTransform("image", 4, **options))[0]
