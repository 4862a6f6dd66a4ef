"""JPEG files, cropped at random, resized and mirrored, as for training on ImageNet."""

import math
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import lumen_store as ls
from benchmark import machine, pictures, stores, timing
from benchmark.peers import dali
from benchmark.race import MOST_MB, Bench, Case, Race, Rival, each

SIDE = 224
PHOTOS_A_BATCH = 64
MOST_LEVELS = 3  # By which our pixels may differ from Pillow's, on average.


class CroppedFiles:
    """What torchvision's `ImageFolder`, `RandomResizedCrop` and `RandomHorizontalFlip` do, short of floats."""

    def __init__(self, folder: Path) -> None:
        self.files = machine.files(folder)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> dict:
        with Image.open(self.files[number]) as image:
            width = height = math.inf
            while width > image.width or height > image.height:
                area = image.width * image.height * random.uniform(0.08, 1)
                ratio = (4 / 3) ** random.uniform(-1, 1)
                width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
            part = image.resize(
                (SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height)
            )
        if random.random() < 0.5:
            part = ImageOps.mirror(part)
        return {"image": np.array(part), "label": int(self.files[number].parent.name)}


def by_torch(folder: Path) -> Iterator[float]:
    from torch.utils.data import DataLoader

    files = CroppedFiles(folder)
    return timing.epochs(
        DataLoader(files, PHOTOS_A_BATCH, True, num_workers=machine.CORES, persistent_workers=True)
    )


def transformed(path: Path, folder: Path) -> Iterator[float]:
    dataset = ls.open(path)
    for row in next(iter(ls.DataLoader(dataset, 8, shuffle=True, collate_fn=list, transform=_centre()))):
        with Image.open(folder / str(row["path"])) as image:
            expected = np.asarray(ImageOps.fit(image, (SIDE, SIDE), Image.Resampling.BILINEAR), int)
        assert np.abs(row["image"] - expected).mean() <= MOST_LEVELS, "The pixels are far from Pillow's."
    augment = ls.ImageTransform("image", SIDE, crop="random", flip=True)
    dataset = dataset.select(columns=["image", "label"])
    return timing.epochs(ls.DataLoader(dataset, PHOTOS_A_BATCH, shuffle=True, transform=augment))


def _centre() -> ls.ImageTransform:
    return ls.ImageTransform("image", SIDE, crop="center")


def jpeg(bench: Bench) -> Race:
    folder = pictures.jpegs(bench, (500, 375), bench.size(1280, least=PHOTOS_A_BATCH))
    paths = stores.in_each_format(bench, folder.name, partial(ls.convert, folder, encoded=True))
    rivals = [
        Rival("torch's loader with Pillow", partial(by_torch, folder), 2.8, peer=True),
        Rival(
            "DALI on the CPU",
            partial(dali.cropped, folder, SIDE, PHOTOS_A_BATCH),
            peer=True,
            environment="dali",
        ),
    ]
    return Race(each(paths, transformed, folder), rivals, MOST_MB, rounds=3)


CASES = [Case("jpeg", "JPEG of 500 × 375, cropped at random to 224", jpeg, published=True)]
