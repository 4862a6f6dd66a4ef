"""Mirroring and shifting, of one image or of a whole batch. Pixels have the axes height, width and channels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lumen_store.spans import Array, Index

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
        if (down := int(self.downs[number])) | (right := int(self.rights[number])):
            out[...] = 0
        rows, columns = (_overlap(size, step) for size, step in zip(image.shape, (down, right), strict=False))
        source = (image[:, ::-1] if self.flips[number] else image)[rows[0], columns[0]]
        _copy(source, out[rows[1], columns[1]])

    def of_batch(self, images: Array) -> Array:
        """Return all images moved, in a few calls."""
        (count, height, width, channels), flipped = images.shape, np.flatnonzero(self.flips)
        margin = int(max(np.abs(self.downs).max(initial=0), np.abs(self.rights).max(initial=0)))
        framed = np.zeros((count, height + 2 * margin, width + 2 * margin, channels), images.dtype)
        inside = framed[:, margin : margin + height, margin : margin + width]
        inside[...] = images
        mirror = np.arange(width * channels).reshape(width, channels)[::-1].reshape(-1)
        lines = images[flipped].reshape(-1, width * channels)
        inside[flipped] = lines.take(mirror, 1, mode="clip").reshape(-1, height, width, channels)
        if not margin:
            return framed
        windows = sliding_window_view(framed, (height, width, channels), (1, 2, 3))
        moved: Array = windows[np.arange(count), margin - self.downs, margin - self.rights, 0]
        return moved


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
