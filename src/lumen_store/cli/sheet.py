"""Drawing the preview sheet."""

import colorsys
import io
import math
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lumen_store.images import pixels

_TILE = 56
_GAP = 4
_MARGIN = 20
_NAME = 150
_COUNT = 80
_LINE = 24
_INK, _FAINT, _BLANK = "#1c1c1c", "#666666", "#dddddd"
_MASK_OPACITY = 170
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class Strip(NamedTuple):
    """One class: its name, rows and samples."""

    name: str
    rows: int
    tiles: list[Image.Image]


class Bar(NamedTuple):
    """One part of a split or fold: its name, rows, and rows of each class."""

    name: str
    rows: int
    counts: list[int]


def tile(cell: Any, channel_axis: int | None, mask: Any = None) -> Image.Image:
    """Return a cell as a small square picture, which is blank where the cell holds none. A mask goes over it."""
    square = Image.new("RGB", (_TILE, _TILE), _BLANK)
    if isinstance(cell, bytes):
        try:
            cell = np.asarray(pixels.decode(io.BytesIO(cell), None, first_frame=True))
        except _UNREADABLE:
            return square
    if not cell.size:
        return square
    if cell.ndim == 3:
        last = 2 if cell.shape[2] <= 4 else 0
        cell = np.moveaxis(cell, last if channel_axis is None else channel_axis, 2)
        cell = cell[..., 0] if cell.shape[2] == 1 else cell
    if cell.dtype != np.uint8:
        values = np.nan_to_num(cell.astype(np.float64), posinf=0, neginf=0)
        cell = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    picture = Image.fromarray(np.ascontiguousarray(cell)).convert("RGBA")
    scale = _TILE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture = picture.resize(
        (width, height), Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    )
    if mask is not None:
        with suppress(*_UNREADABLE):
            picture.alpha_composite(_coloured(mask).resize(picture.size, Image.Resampling.NEAREST))
    square.paste(picture, ((_TILE - width) // 2, (_TILE - height) // 2), picture)
    return square


def _coloured(mask: Any) -> Image.Image:
    """Return a mask with a half-clear colour for each number, and none for 0."""
    values = np.atleast_3d(pixels.mask_numbers(mask) if isinstance(mask, bytes) else mask)[..., :3]
    numbers = np.nan_to_num(values).astype(np.int64) @ (257 ** np.arange(values.shape[2]))
    found, places = np.unique(numbers, return_inverse=True)
    colours = [(*_colour(number), _MASK_OPACITY if number else 0) for number in found.tolist()]
    return Image.fromarray(np.array(colours, np.uint8).reshape(-1, 4)[places.reshape(numbers.shape)])


def _colour(number: int) -> tuple[int, ...]:
    # Steps of the golden ratio keep neighbours far apart in hue, for any number of classes.
    channels = colorsys.hsv_to_rgb((0.58 + number * 0.618034) % 1, 0.55, (0.85, 0.7)[number % 2])
    return tuple(round(255 * channel) for channel in channels)


def draw(title: str, strips: list[Strip], bars: list[Bar]) -> Image.Image:
    """Return the sheet: a strip for each class, then a bar of class shares for each part."""
    tiles = max((len(strip.tiles) for strip in strips), default=0)
    strip_width, strip_height = _NAME + tiles * (_TILE + _GAP) + _MARGIN, (_TILE if tiles else 40) + _GAP
    across = max(1, min(3, math.ceil(len(strips) / 20)))
    down = math.ceil(len(strips) / across)
    top = _MARGIN + 2 * _LINE
    bars_top = top + down * strip_height + 2 * _LINE
    width = max(640, _MARGIN + across * strip_width)
    sheet = Image.new("RGB", (width, bars_top + len(bars) * _LINE + _MARGIN), "white")
    pen = ImageDraw.Draw(sheet)

    def write(x: int, y: int, text: str, room: int, *, size: int = 14, fill: str = _INK) -> None:
        font, shown = ImageFont.load_default(size), text[:200]
        while len(shown) > 4 and font.getlength(shown) > room:
            shown = shown[:-4] + "..."
        pen.text((x, y), shown, fill, font)

    write(_MARGIN, _MARGIN, title, width - 2 * _MARGIN, size=20)
    for number, strip in enumerate(strips):
        x, y = _MARGIN + number // down * strip_width, top + number % down * strip_height
        pen.rectangle((x, y, x + 9, y + strip_height - _GAP - 1), _colour(number))
        middle = y + (strip_height - _GAP) // 2
        write(x + 18, middle - 17, strip.name, _NAME - 24)
        write(x + 18, middle + 1, f"{strip.rows:,} rows", _NAME - 24, size=12, fill=_FAINT)
        for place, picture in enumerate(strip.tiles):
            sheet.paste(picture, (x + _NAME + place * (_TILE + _GAP), y))
    write(_MARGIN, bars_top - _LINE - _GAP, "Class balance", width, size=16)
    left, right = _MARGIN + _NAME, width - _MARGIN - _COUNT
    for number, bar in enumerate(bars):
        y = bars_top + number * _LINE
        write(_MARGIN, y, bar.name, _NAME - 6)
        write(right + 8, y + 2, f"{bar.rows:,}", _COUNT + _MARGIN - 8, size=12, fill=_FAINT)
        pen.rectangle((left, y, right - 1, y + _LINE - 6), _BLANK)
        edges = (left + np.cumsum([0, *bar.counts]) * (right - left) // max(1, bar.rows)).tolist()
        for value, (start, stop) in enumerate(pairwise(edges)):
            if stop > start:
                pen.rectangle((start, y, stop - 1, y + _LINE - 6), _colour(value))
    return sheet
