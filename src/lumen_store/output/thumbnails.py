"""Cells as small square pictures."""

import base64
import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw

from lumen_store.core.spans import Array
from lumen_store.images import pixels
from lumen_store.output.markup import colour

TILE = 56
BLANK = "#dddddd"

_BOX = "#ffee00"
_MASK_OPACITY = 170
_SMALLEST_SIDE = 8  # A smaller array is more likely a few numbers than a picture.
_MOST_CHANNELS = 4
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def data_url(picture: Image.Image) -> str:
    """Return a picture as a `data:` URL."""
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def looks_like_picture(cell: Array | bytes, channel_axis: int | None) -> bool:
    """Say whether a cell is an image or a scan."""
    if isinstance(cell, bytes):
        return pixels.is_image(io.BytesIO(cell))
    if cell.ndim < 2 or not cell.size or cell.dtype.kind not in "biuf":
        return False
    return all(side >= _SMALLEST_SIDE for side in _plane(cell, channel_axis).shape[:2])


def _plane(cell: Array, channel_axis: int | None) -> Array:
    """Return an image with any channels last, or the middle slice of a scan's first volume."""
    while cell.ndim > 3:
        cell, channel_axis = cell[0] if len(cell) <= _MOST_CHANNELS else cell[..., 0], None
    if cell.ndim < 3:
        return cell
    if channel_axis is None:
        channel_axis = next((axis for axis in (2, 0) if cell.shape[axis] <= _MOST_CHANNELS), None)
    if (
        channel_axis is None
    ):  # A scan's slices lie along its last axis, and a stack's square pages along its first.
        is_stack = len(cell) < cell.shape[1] == cell.shape[2]
        return cell[len(cell) // 2] if is_stack else cell[..., cell.shape[2] // 2]
    cell = np.moveaxis(cell, channel_axis, 2)
    if cell.shape[2] == 1:
        return cell[..., 0]
    # Only 8-bit images have an alpha channel. Further ones are bands of data.
    return cell if cell.dtype == np.uint8 and cell.shape[2] <= _MOST_CHANNELS else cell[..., :3]


def wave(sound: Array) -> Image.Image:
    """Return a sound's lowest and highest sample over time, stretched to its peak."""
    square = Image.new("RGB", (TILE, TILE), BLANK)
    pen, middle = ImageDraw.Draw(square), (TILE - 1) / 2
    sound = np.nan_to_num(sound)
    scale = middle / (float(np.abs(sound).max(initial=0)) or 1)
    for x, part in enumerate(np.array_split(sound, TILE)):
        pen.line(
            (x, middle - scale * part.max(initial=0), x, middle - scale * part.min(initial=0)), colour(0)
        )
    return square


def tile(
    cell: Array | bytes,
    channel_axis: int | None,
    mask: Array | bytes | None = None,
    boxes: Array | None = None,
) -> Image.Image:
    """Return a cell as a small square picture, which is blank where it holds none. A mask and boxes go over it."""
    square = Image.new("RGB", (TILE, TILE), BLANK)
    if isinstance(cell, bytes):
        try:
            cell = np.asarray(pixels.decode(io.BytesIO(cell), None, first_frame=True))
        except _UNREADABLE:
            return square
    if not cell.size:
        return square
    cell = _plane(cell, channel_axis)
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
    for box in [] if boxes is None else np.nan_to_num(boxes * scale).clip(0, TILE - 1).tolist():
        left, top, right, bottom = box
        ImageDraw.Draw(picture).rectangle((left, top, max(left, right), max(top, bottom)), outline=_BOX)
    square.paste(picture, ((TILE - width) // 2, (TILE - height) // 2), picture)
    return square


def _coloured(mask: Array | bytes) -> Image.Image:
    """Return a mask with a half-clear colour for each number, and none for 0."""
    values = np.atleast_3d(pixels.mask_numbers(mask) if isinstance(mask, bytes) else _plane(mask, None))[
        ..., :3
    ]
    numbers = np.nan_to_num(values).astype(np.int64) @ (257 ** np.arange(values.shape[2]))
    found, places = np.unique(numbers, return_inverse=True)
    colours = [(*colour(number), _MASK_OPACITY if number else 0) for number in found.tolist()]
    return Image.fromarray(np.array(colours, np.uint8).reshape(-1, 4)[places.reshape(numbers.shape)])
