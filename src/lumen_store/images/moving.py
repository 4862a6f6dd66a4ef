"""Mirroring and shifting, of one image or of a whole batch. Pixels have the axes height, width and channels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lumen_store.core.spans import Array, Index

MOVE_DRAWS = 3


@dataclass(frozen=True)
class Moves:
    """For each image: whether it is mirrored, and how far it then goes down and to the right."""

    flips: Array
    downs: Index
    rights: Index

    @classmethod
    def drawn(cls, draws: Array, shift: int, *, flip: bool) -> Moves:
        """Return moves from `MOVE_DRAWS` numbers between 0 and 1 for each image."""
        downs, rights = (draws[:, 1:MOVE_DRAWS].T * (2 * shift + 1)).astype(np.int64) - shift
        return cls((draws[:, 0] < 0.5) & flip, downs, rights)

    def place(self, number: int, image: Array, out: Array) -> None:
        """Write one image, moved, into `out`."""
        down, right = int(self.downs[number]), int(self.rights[number])
        if down or right:
            out[...] = 0
        rows, columns = (_overlap(size, step) for size, step in zip(image.shape, (down, right), strict=False))
        source = (mirrored(image) if self.flips[number] else image)[rows[0], columns[0]]
        _copy(source, out[rows[1], columns[1]])

    def of_batch(self, images: Array) -> Array:
        """Return all images moved, in a few calls."""
        (count, height, width, channels), flipped = images.shape, np.flatnonzero(self.flips)
        margin = int(max(np.abs(self.downs).max(initial=0), np.abs(self.rights).max(initial=0)))
        framed = np.zeros((count, height + 2 * margin, width + 2 * margin, channels), images.dtype)
        inside = framed[:, margin : margin + height, margin : margin + width]
        inside[...] = images
        inside[flipped] = mirrored(images[flipped])
        if not margin:
            return framed
        windows = sliding_window_view(framed, (height, width, channels), (1, 2, 3))
        moved: Array = windows[np.arange(count), margin - self.downs, margin - self.rights, 0]
        return moved


def mirrored(images: Array) -> Array:
    """Return one image or several, with left and right swapped. The result may be a view."""
    width, channels = images.shape[-2:]
    if (
        channels != 3
        or images.dtype != np.uint8
        or width % 8
        or not images.size
        or not images.flags.c_contiguous
    ):
        return images[..., ::-1, :]
    # NumPy copies pixels of three bytes slowly. Reversing all bytes is fast, and leaves red and blue to swap back.
    words = images.reshape(-1, 3 * width).view(np.uint64)
    framed = np.empty(images.size + 16, np.uint8)
    framed[8:-8].view(words.dtype.newbyteorder()).reshape(words.shape)[...] = words[:, ::-1]
    red, green, blue = (framed[8 + step : -8 + step].reshape(len(words), -1) for step in (2, 0, -2))
    is_red, is_green, is_blue = _channel_masks(width)
    out: Array = red & is_red
    out |= green & is_green
    out |= blue & is_blue
    return out.reshape(images.shape)


@lru_cache(maxsize=8)
def _channel_masks(width: int) -> Array:
    return np.tile(np.eye(3, dtype=np.uint8) * 255, width)


def _overlap(size: int, step: int) -> tuple[slice, slice]:
    """Return what stays in view of a moved axis, before the move and after it."""
    kept = max(size - abs(step), 0)
    return slice(max(-step, 0), max(-step, 0) + kept), slice(max(step, 0), max(step, 0) + kept)


def _copy(source: Array, out: Array) -> None:
    if source.strides[1:] == out.strides[1:]:
        out[...] = source
        return
    for channel in range(source.shape[2]):  # Or NumPy's inner loop would be one pixel long.
        out[..., channel] = source[..., channel]
