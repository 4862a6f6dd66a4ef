"""Which part of an image is taken."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

Size = tuple[int, int]  # Height and width.

_ATTEMPTS = 10
RANDOM_DRAWS = 2 * _ATTEMPTS + 2


class Box(NamedTuple):
    """A rectangle, in pixels."""

    top: float
    left: float
    height: float
    width: float


def centred(image: Size, height: float, width: float) -> Box:
    """Return the box of about this size in the middle of an image."""
    height, width = max(1, round(height)), max(1, round(width))
    return Box((image[0] - height) // 2, (image[1] - width) // 2, height, width)


def largest_centred(image: Size, output: Size, area: float) -> Box:
    """Return the share `area` of the largest centred box that has the output's proportions."""
    scale = min(image[0] / output[0], image[1] / output[1]) * math.sqrt(area)
    return centred(image, output[0] * scale, output[1] * scale)


def random_box(
    image: Size, area: tuple[float, float], ratio: tuple[float, float], draws: Sequence[float]
) -> Box:
    """Return a box with the distribution of torchvision's `RandomResizedCrop`, from numbers between 0 and 1."""
    rows, columns = image
    for attempt in range(_ATTEMPTS):
        pixels = rows * columns * (area[0] + (area[1] - area[0]) * draws[2 * attempt])
        proportion = ratio[0] * (ratio[1] / ratio[0]) ** draws[2 * attempt + 1]
        height, width = round(math.sqrt(pixels / proportion)), round(math.sqrt(pixels * proportion))
        if 0 < height <= rows and 0 < width <= columns:
            return Box(
                int(draws[-2] * (rows - height + 1)), int(draws[-1] * (columns - width + 1)), height, width
            )
    return centred(image, min(rows, columns / ratio[0]), min(columns, rows * ratio[1]))
