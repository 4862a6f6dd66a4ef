"""Augmented batches of real photos: by `ImageTransform`, and by torch's loader with Pillow."""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import lumen_store as ls
from benchmark import system
from benchmark.jobs.streams import consume
from benchmark.worker import Metrics

PHOTOS = Path("/usr/share/backgrounds/mate/nature")
SIDE, SHIFT = 224, 4


def write(folder: Path, size: tuple[int, int], count: int, *, encoded: bool) -> None:
    """Save `count` JPEG files of (width, height) `size`, each a different part of a photo, and convert them."""
    if folder.with_suffix(".zarr").exists():
        return
    photos = [Image.open(file).convert("RGB") for file in sorted(PHOTOS.glob("*.jpg"))]
    assert photos, f"There are no photos in {PHOTOS}. Install Debian's mate-backgrounds."
    # Shrunk once to a little more than the size, since a crop is then cheap.
    scales = (1.3 * max(size[0] / photo.width, size[1] / photo.height) for photo in photos)
    photos = [
        one.resize((round(one.width * scale), round(one.height * scale)))
        for one, scale in zip(photos, scales, strict=True)
    ]
    draw = random.Random(0)
    for number in range(count):
        photo, file = photos[number % len(photos)], folder / str(number % len(photos)) / f"{number}.jpg"
        left, top = draw.randrange(photo.width - size[0]), draw.randrange(photo.height - size[1])
        file.parent.mkdir(parents=True, exist_ok=True)
        photo.crop((left, top, left + size[0], top + size[1])).save(file, quality=90)
    ls.convert(folder, folder.with_suffix(".zarr"), encoded=encoded)


class _CroppedFiles:
    """What torchvision's `ImageFolder`, `RandomResizedCrop` and `RandomHorizontalFlip` do, short of floats."""

    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*/*"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> dict[str, Any]:
        with Image.open(self.files[number]) as image:
            width = height = math.inf
            while width > image.width or height > image.height:
                area, ratio = (
                    image.width * image.height * random.uniform(0.08, 1),
                    (4 / 3) ** random.uniform(-1, 1),
                )
                width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
            part = image.convert("RGB").crop((left, top, left + width, top + height))
        part = part.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        part = part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else part
        return {"image": np.array(part), "label": int(self.files[number].parent.name)}


class _MovedRows:
    """Decoded rows in memory, shifted and mirrored by Pillow as torchvision's CIFAR-10 recipe has it."""

    def __init__(self, store: Path) -> None:
        self.columns = ls.open(store)[:]

    def __len__(self) -> int:
        return len(self.columns["label"])

    def __getitem__(self, number: int) -> dict[str, Any]:
        image = Image.fromarray(self.columns["image"][number])
        left, top = random.randint(-SHIFT, SHIFT), random.randint(-SHIFT, SHIFT)
        image = image.crop((left, top, left + image.width, top + image.height))
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
        return {"image": np.array(image), "label": int(self.columns["label"][number])}


def augment(
    folder: Path, batch_size: int, seconds: float, *, encoded: bool, by_torch: bool
) -> Iterator[Metrics]:
    store = folder.with_suffix(".zarr")
    system.warm(folder if by_torch and encoded else store)
    if by_torch:
        from torch.utils.data import DataLoader

        rows = _CroppedFiles(folder) if encoded else _MovedRows(store)
        loader: Any = DataLoader(
            rows, batch_size, shuffle=True, num_workers=system.cores(), persistent_workers=True
        )
    else:
        options: Any = {"size": SIDE, "crop": "random"} if encoded else {"size": 32, "shift": SHIFT}
        transform = ls.ImageTransform("image", flip=True, **options)
        loader = ls.DataLoader(
            ls.open(store, columns=["image", "label"]), batch_size, shuffle=True, transform=transform
        )
    for batch in loader:
        assert (
            batch["image"].shape[1:] == ((SIDE, SIDE, 3) if encoded else (32, 32, 3)) and batch["image"].any()
        )
    while True:
        yield consume(lambda: ((None, batch["label"]) for batch in loader), math.inf, seconds)
