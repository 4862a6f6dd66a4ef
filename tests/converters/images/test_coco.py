"""COCO files of instances."""

import json

import numpy as np
import pytest
from converters.makers import converted, picture, refused, write
from pycocotools.coco import COCO

import lumen_store as ls


def coco(folder, part="train2017", images=None, **changes):
    for number in (7, 3, 5):
        picture(folder / (images or part) / f"{number}.png", (20, 40), seed=number + len(part))
    entries = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 40, "height": 20} for n in (7, 3, 5)],
        "annotations": [
            {
                "id": n,
                "image_id": (3, 7)[n % 2],
                "category_id": (9, 2)[n // 2],
                "bbox": [n, 2.5, 20, 10],
                "iscrowd": n == 1,
            }
            for n in range(3)
        ],
        "categories": [{"id": 9, "name": "ant"}, {"id": 2, "name": "bee"}],
    }
    return write(folder / f"annotations/instances_{part}.json", json.dumps(entries | changes).encode())


def test_each_image_has_the_boxes_that_pycocotools_finds(tmp_path):
    reference = COCO(path := coco(tmp_path))
    _, columns, rows = converted(path, tmp_path / "out.zarr")
    assert rows["image_id"].tolist() == reference.getImgIds()
    for row, number in enumerate(reference.getImgIds()):
        expected = reference.loadAnns(reference.getAnnIds(number))
        assert [[*box[:2], *(box[2:] - box[:2])] for box in rows["boxes"][row]] == [
            one["bbox"] for one in expected
        ]
        names = [columns["box_classes"].classes[code] for code in rows["box_classes"][row]]
        assert names == [reference.cats[one["category_id"]]["name"] for one in expected]
        assert rows["box_crowd"][row].tolist() == [one["iscrowd"] for one in expected]


def test_each_split_of_a_folder_reads_its_own_images(tmp_path):
    for part in ("train2017", "val2017"):
        path = coco(tmp_path / "in", part)
        write(path.with_name(f"person_keypoints_{part}.json"), path.read_bytes())
    _, columns, rows = converted(tmp_path / "in", tmp_path / "out.zarr")
    assert [columns["split"].classes[code] for code in rows["split"]] == ["train"] * 3 + ["val"] * 3
    assert not np.array_equal(rows["image"][0], rows["image"][3])


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({"size": 10}, [0.25, 1.25, 5.25, 6.25]),
        ({"encoded": True, "shorter_side": 10}, [0.5, 1.25, 10.5, 6.25]),
    ],
)
def test_boxes_shrink_with_their_image(tmp_path, options, box):
    assert converted(coco(tmp_path), tmp_path / "out.zarr", **options)[2]["boxes"][0].tolist() == [box]


def test_images_elsewhere_are_named_by_a_template(tmp_path):
    refused(path := coco(tmp_path, images="photos"), tmp_path, "photos/{file_name}")
    assert ls.convert(path, tmp_path / "out.zarr", images={"image": "../photos/{file_name}"}).rows == 3


def test_boxes_that_would_land_on_the_wrong_pixels_are_refused(tmp_path):
    refused(coco(tmp_path, categories=[{"id": 9, "name": "ant"}]), tmp_path, "annotation 2 names")
    path = coco(tmp_path)
    picture(tmp_path / "train2017/7.png", (40, 20))
    refused(path, tmp_path, "7.png.*boxes were drawn on")
    assert converted(path, tmp_path / "out.zarr", on_error="skip")[2]["boxes"].shapes[:, 0].tolist() == [2, 0]


def test_the_record_of_boxes_follows_renames_and_copies(tmp_path, thumbnails):
    path = ls.convert(coco(tmp_path), tmp_path / "out.zarr").path
    assert [(tile == (255, 238, 0)).all(axis=2).sum() > 50 for tile in thumbnails(path)] == [
        True,
        True,
        False,
    ]
    ls.rename_column(path, "boxes", "corners")
    ls.drop_column(path, "box_crowd")
    ls.convert(ls.open(path).head(2), tmp_path / "copy.zarr")
    provenance = ls.open(tmp_path / "copy.zarr").describe()["provenance"]
    assert (provenance["boxes"], provenance["box_columns"]) == (["corners"], ["box_classes"])
