"""Folders of JPEG files, cut from the MATE desktop's nature photos."""

import random
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from benchmark import machine
from benchmark.race import Bench

PHOTOS = Path("/usr/share/backgrounds/mate/nature")


def jpegs(bench: Bench, size: tuple[int, int], count: int) -> Path:
    """Return a cached folder of files of one (width, height), with a folder for each class."""
    return machine.warm(
        bench.kept(f"jpeg-{size[0]}x{size[1]}-{count}", partial(_write, size=size, count=count))
    )


def _write(folder: Path, size: tuple[int, int], count: int) -> None:
    originals = sorted(PHOTOS.glob("*.jpg"))
    assert originals, f"There are no photos in {PHOTOS}. Install Debian's mate-backgrounds."
    width, height = size
    draw = random.Random(0)
    for label, original in enumerate(originals):
        with Image.open(original) as image:
            photo = ImageOps.cover(image.convert("RGB"), (width * 4 // 3, height * 4 // 3))
        (folder / str(label)).mkdir(parents=True)
        for number in range(label, count, len(originals)):
            left, top = draw.randrange(photo.width - width), draw.randrange(photo.height - height)
            photo.crop((left, top, left + width, top + height)).save(
                folder / f"{label}/{number}.jpg", quality=90
            )
