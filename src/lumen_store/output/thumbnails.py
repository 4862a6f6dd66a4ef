"""Cells as small square pictures."""

import base64
import io
from contextlib import suppress

import numpy as np
from PIL import Image

from lumen_store.core.spans import Array
from lumen_store.images import pixels
from lumen_store.output.markup import colour

TILE = 56
BLANK = "#dddddd"

_MASK_OPACITY = 170
_SMALLEST_SIDE = 8  # A smaller array is more likely a few numbers than a picture.
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def thumbnail_url(cell: Array | bytes, channel_axis: int | None) -> str | None:
    """Return a picture as a `data:` URL, or `None` if the cell looks like none."""
    if not (
        pixels.is_image(io.BytesIO(cell))
        if isinstance(cell, bytes)
        else _looks_like_pixels(cell, channel_axis)
    ):
        return None
    tile(cell, channel_axis).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _looks_like_pixels(cell: Array, channel_axis: int | None) -> bool:
    sides = list(cell.shape)
    if cell.ndim == 3 and sides.pop(_channel_axis(cell, channel_axis)) not in (1, 2, 3, 4):
        return False
    return len(sides) == 2 and min(sides) >= _SMALLEST_SIDE and cell.dtype.kind in "biuf"


def _channel_axis(cell: Array, declared: int | None) -> int:
    return (2 if cell.shape[2] <= 4 else 0) if declared is None else declared


def tile(cell: Array | bytes, channel_axis: int | None, mask: Array | bytes | None = None) -> Image.Image:
    """Return a cell as a small square picture, which is blank where the cell holds none. A mask goes over it."""
    square = Image.new("RGB", (TILE, TILE), BLANK)
    if isinstance(cell, bytes):
        try:
            cell = np.asarray(pixels.decode(io.BytesIO(cell), None, first_frame=True))
        except _UNREADABLE:
            return square
    if not cell.size:
        return square
    if cell.ndim == 3:
        cell = np.moveaxis(cell, _channel_axis(cell, channel_axis), 2)
        cell = cell[..., 0] if cell.shape[2] == 1 else cell
    if cell.dtype != np.uint8:
        values = np.nan_to_num(cell.astype(np.float64), posinf=0, neginf=0)
        cell = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    picture = Image.fromarray(np.ascontiguousarray(cell)).convert("RGBA")
    scale = TILE / max(picture.size)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    picture = picture.resize(
        (width, height), Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    )
    if mask is not None:
        with suppress(*_UNREADABLE):
            picture.alpha_composite(_coloured(mask).resize(picture.size, Image.Resampling.NEAREST))
    square.paste(picture, ((TILE - width) // 2, (TILE - height) // 2), picture)
    return square


def _coloured(mask: Array | bytes) -> Image.Image:
    """Return a mask with a half-clear colour for each number, and none for 0."""
    values = np.atleast_3d(pixels.mask_numbers(mask) if isinstance(mask, bytes) else mask)[..., :3]
    numbers = np.nan_to_num(values).astype(np.int64) @ (257 ** np.arange(values.shape[2]))
    found, places = np.unique(numbers, return_inverse=True)
    colours = [(*colour(number), _MASK_OPACITY if number else 0) for number in found.tolist()]
    return Image.fromarray(np.array(colours, np.uint8).reshape(-1, 4)[places.reshape(numbers.shape)])
