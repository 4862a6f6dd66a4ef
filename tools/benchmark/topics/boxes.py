"""JPEG files with boxes, cropped at random, resized and mirrored, as for training a detector."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, pictures, stores, timing
from benchmark.race import MOST_MB, Bench, Case, Race, Rival, each

WIDTH, HEIGHT = 500, 375
SIDE = 224
PHOTOS_A_BATCH = 64
MOST_BOXES = 14  # So that the mean is that of COCO, about 7.


def write(path: Path, folder: Path) -> None:
    rng = np.random.default_rng(0)
    columns = {
        "image": ls.Column(bytes),
        "boxes": ls.Column("float32", (None, 4)),
        "box_classes": ls.Column("int64", (None,)),
    }
    with ls.Writer(path, columns) as writer:
        for file in machine.files(folder):
            count = rng.integers(MOST_BOXES + 1)
            corners = np.sort(rng.integers(0, (WIDTH, HEIGHT), (count, 2, 2)), axis=1)
            boxes, classes = corners.reshape(count, 4), rng.integers(80, size=count)
            writer.append({"image": file.read_bytes(), "boxes": boxes, "box_classes": classes})


def transformed(path: Path, *, with_boxes: bool) -> Iterator[float]:
    dataset = ls.open(path) if with_boxes else ls.open(path).select(columns=["image"])
    named = {"boxes": "boxes", "box_columns": ["box_classes"]} if with_boxes else {}
    augment = ls.ImageTransform("image", SIDE, crop="random", flip=True, **named)
    return timing.epochs(ls.DataLoader(dataset, PHOTOS_A_BATCH, shuffle=True, transform=augment), "image")


def boxes(bench: Bench) -> Race:
    folder = pictures.jpegs(bench, (WIDTH, HEIGHT), bench.size(1280, least=PHOTOS_A_BATCH))
    paths = stores.in_each_format(bench, f"boxes-{folder.name}", partial(write, folder=folder))
    rival = Rival("the same images without", each(paths, transformed, with_boxes=False), 0.95)
    return Race(each(paths, transformed, with_boxes=True), [rival], MOST_MB)


CASES = [Case("boxes", "JPEG of 500 × 375 with boxes, cropped at random to 224", boxes)]
