"""A box of an image or a mask, at another size. Pixels here have the axes height, width and channels."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lumen_store.core.extras import require
from lumen_store.core.spans import Array
from lumen_store.images import pixels
from lumen_store.images.boxes import Box, Size
from lumen_store.images.jpeg import TURNS, Jpeg

_PIXEL_TYPES = {1: "U8", 2: "U8x2", 3: "U8x3", 4: "U8x4"}
_per_thread = threading.local()


def resizer_library() -> Any:
    """Return the library that resizes."""
    require("simplejpeg", "images", "ImageTransform")
    return require("cykooz_resizer", "images", "ImageTransform")


class Picture(ABC):
    """An image whose upright `size` is known, and which may not have been decoded yet."""

    size: Size

    @abstractmethod
    def resized(self, box: Box, output: Size) -> Array:
        """Return a box of it at the size `output`."""


def encoded_picture(data: bytes, mode: str) -> Picture:
    """Return a file's picture, in the mode "RGB" or "L"."""
    jpeg = Jpeg.of(data)
    return _Encoded(jpeg, mode) if jpeg else _by_pillow(data, mode)


def _by_pillow(data: bytes, mode: str) -> Picture:
    return Decoded(np.atleast_3d(pixels.eight_bit(data, mode)))


class Decoded(Picture):
    """`uint8` pixels."""

    def __init__(self, values: Array) -> None:
        self._values, self.size = values, (values.shape[0], values.shape[1])

    def resized(self, box: Box, output: Size) -> Array:
        return bilinear(self._values, box, output)


class _Encoded(Picture):
    def __init__(self, jpeg: Jpeg, mode: str) -> None:
        self._jpeg, self._mode = jpeg, mode
        self.size = jpeg.upright_size

    def resized(self, box: Box, output: Size) -> Array:
        jpeg, (swap, rows, columns) = self._jpeg, TURNS[self._jpeg.orientation]
        top = self.size[0] - box.top - box.height if rows else box.top
        left = self.size[1] - box.left - box.width if columns else box.left
        stored = Box(left, top, box.width, box.height) if swap else Box(top, left, box.height, box.width)
        shrinkage = jpeg.shrinkage(min(box.height / output[0], box.width / output[1]))
        values = jpeg.decoded(
            grey=self._mode == "L", shrinkage=shrinkage, rows=int(stored.top + stored.height)
        )
        if values is None:
            return _by_pillow(jpeg.data, self._mode).resized(box, output)
        stored = Box(*(side / shrinkage for side in stored))
        return jpeg.upright(bilinear(values, stored, (output[1], output[0]) if swap else output))


def bilinear(values: Array, box: Box, output: Size) -> Array:
    """Resize with a filter that widens as it shrinks, as Pillow's does, so that nothing aliases."""
    top, left = int(box.top), int(box.left)
    part = values[top : math.ceil(box.top + box.height), left : math.ceil(box.left + box.width)]
    if box == (top, left, *output):
        return part
    channels = part.shape[2]
    if channels not in _PIXEL_TYPES:
        return np.dstack([bilinear(values[..., i : i + 4], box, output) for i in range(0, channels, 4)])
    library = resizer_library()
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = library.Resizer()
        _per_thread.options = library.ResizeOptions(
            library.ResizeAlg.convolution(library.FilterType.bilinear), False
        )
    kind = library.PixelType[_PIXEL_TYPES[channels]]
    source = library.ImageData(part.shape[1], part.shape[0], kind, np.ascontiguousarray(part).tobytes())
    target = library.ImageData(output[1], output[0], kind)
    _per_thread.options.crop_box = library.CropBox(box.left - left, box.top - top, box.width, box.height)
    _per_thread.resizer.resize(source, target, _per_thread.options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(*output, channels)


def nearest(values: Array, box: Box, output: Size) -> Array:
    """Resize with no new values: each pixel takes the one that lies under its centre."""
    rows = (box.top + (np.arange(output[0]) + 0.5) * (box.height / output[0])).astype(np.intp)
    columns = (box.left + (np.arange(output[1]) + 0.5) * (box.width / output[1])).astype(np.intp)
    return values.take(rows, 0).take(columns, 1)
