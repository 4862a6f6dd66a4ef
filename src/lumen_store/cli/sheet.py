"""Drawing the preview sheet."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lumen_store.output.markup import colour
from lumen_store.output.thumbnails import BLANK, TILE

_GAP = 4
_MARGIN = 20
_NAME = 150
_COUNT = 80
_LINE = 24
_INK, _FAINT = "#1c1c1c", "#666666"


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


def draw(title: str, strips: list[Strip], bars: list[Bar]) -> Image.Image:
    """Return the sheet: a strip for each class, then a bar of class shares for each part."""
    tiles = max((len(strip.tiles) for strip in strips), default=0)
    strip_width, strip_height = _NAME + tiles * (TILE + _GAP) + _MARGIN, (TILE if tiles else 40) + _GAP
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
        pen.rectangle((x, y, x + 9, y + strip_height - _GAP - 1), colour(number))
        middle = y + (strip_height - _GAP) // 2
        write(x + 18, middle - 17, strip.name, _NAME - 24)
        write(x + 18, middle + 1, f"{strip.rows:,} rows", _NAME - 24, size=12, fill=_FAINT)
        for place, picture in enumerate(strip.tiles):
            sheet.paste(picture, (x + _NAME + place * (TILE + _GAP), y))
    write(_MARGIN, bars_top - _LINE - _GAP, "Class balance", width, size=16)
    left, right = _MARGIN + _NAME, width - _MARGIN - _COUNT
    for number, bar in enumerate(bars):
        y = bars_top + number * _LINE
        write(_MARGIN, y, bar.name, _NAME - 6)
        write(right + 8, y + 2, f"{bar.rows:,}", _COUNT + _MARGIN - 8, size=12, fill=_FAINT)
        pen.rectangle((left, y, right - 1, y + _LINE - 6), BLANK)
        edges = (left + np.cumsum([0, *bar.counts]) * (right - left) // max(1, bar.rows)).tolist()
        for value, (start, stop) in enumerate(pairwise(edges)):
            if stop > start:
                pen.rectangle((start, y, stop - 1, y + _LINE - 6), colour(value))
    return sheet
