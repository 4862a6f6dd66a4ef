"""Images, whose copies were resized, compressed again, brightened or slightly cropped."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Cells, fixed_shape
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.images import pixels
from lumen_store.marks.copies.measure import Measure
from lumen_store.marks.copies.neighbours import Neighbours, nearest_vectors

_SIDE = 24  # Of a thumbnail. With the rest that is kept of a row, it stays under 1 kB.
_FREQUENCIES = 7  # Along each axis. A slight crop changes the higher ones too much.
_BORDER = 2  # The pixels of a thumbnail that a slight crop may have cut off.
_MOST_SHIFT = 2.5
_MOST_ZOOM = 0.2
_FITS = 3
_BLOCK_ROWS = 1 << 14
_SMALLEST_SIDE = 8
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def holds_images(source: Node, name: str) -> bool:
    """Say whether a column of numbers has cells of two large axes, and perhaps a few channels."""
    sides = list(largest_shape(source, name))
    if len(sides) == 3 and sides.pop(_channel_axis(source, name)) not in (1, 2, 3, 4):
        return False
    return len(sides) == 2 and min(sides) >= _SMALLEST_SIDE


def largest_shape(source: Node, name: str) -> tuple[int, ...]:
    """Return the greatest length of each axis of a column's cells."""
    column = source.columns[name]
    return source.bounds(name).max_shape if None in column.shape else fixed_shape(column)


def _channel_axis(source: Node, name: str) -> int:
    declared = source.columns[name].channel_axis
    if declared is not None:
        return declared
    return 2 if largest_shape(source, name)[2] <= 4 else 0


class PictureMeasure(Measure):
    """The distance of two grey thumbnails, once one is shifted, zoomed and toned to fit the other."""

    signature = np.dtype((np.uint8, (_SIDE, _SIDE)))
    most_ratio, slack, unrelated = 0.4, 3, 0.55
    dimensions = 14.5  # What fitting leaves of MNIST's digits, which are as alike as different images get.

    def signatures(self, cells: Cells) -> Array:
        if self.column.dtype is bytes:
            small = np.concatenate([_shrunk(_decoded(file)[None]) for file in cells])
        elif isinstance(cells, Ragged):
            small = np.concatenate([_shrunk(self._grey(cell[None])) for cell in cells])
        else:
            small = _shrunk(self._grey(cells))
        low, high = small.min(axis=(1, 2), keepdims=True), small.max(axis=(1, 2), keepdims=True)
        has_contrast = high - low > 1e-4 * np.maximum(np.abs(low), np.abs(high))
        thumbnails: Array = np.rint(255 * (small - low) / np.where(has_contrast, high - low, np.inf)).astype(
            np.uint8
        )
        return thumbnails

    def _grey(self, images: Array) -> Array:
        if images.ndim == 3:
            return np.nan_to_num(np.abs(images) if images.dtype.kind == "c" else images, posinf=0, neginf=0)
        channels = np.moveaxis(images, _channel_axis(self.source, self.name) + 1, 0)
        weights = (0.299, 0.587, 0.114) if len(channels) > 2 else (1.0,)
        return self._grey(
            np.einsum(
                "c,c...->...", np.array(weights, np.float32), channels[: len(weights)], casting="unsafe"
            )
        )

    def neighbours(self, signatures: Array, advance: Callable[[float], None]) -> Neighbours:
        vectors = np.empty((len(signatures), _FREQUENCIES**2), np.float32)
        for start in range(0, len(signatures), _BLOCK_ROWS):
            vectors[start : start + _BLOCK_ROWS] = _spectra(signatures[start : start + _BLOCK_ROWS])
        return nearest_vectors(vectors, advance)

    def distances(self, ones: Index, others: Index, signatures: tuple[Array, Array]) -> Array:
        moved, fixed = (one.astype(np.float32) / 255 for one in signatures)
        found = _after_fitting(moved, fixed)
        # A sharp edge can be blurred to fit a soft one, but not the other way round.
        near = found < self.most_ratio * self.unrelated
        if near.any():
            found[near] = np.maximum(found[near], _after_fitting(fixed[near], moved[near]))
        return found


def _decoded(file: bytes) -> Array:
    """Return a file's first frame in grey, perhaps reduced. What is no image gives no pixels."""
    try:
        image = pixels.opened(io.BytesIO(file))
        image.draft("L", (2 * _SIDE, 2 * _SIDE))  # A JPEG then decodes in a fraction of the time.
        upright = pixels.in_usual_mode(image)
        return np.asarray(upright.convert("L") if len(upright.getbands()) > 1 else upright)
    except _UNREADABLE:
        return np.empty((0, 0))


def _shrunk(images: Array) -> Array:
    return np.asarray(
        shrinking_filter(images.shape[1]) @ images.astype(np.float32) @ shrinking_filter(images.shape[2]).T
    )


@lru_cache(256)
def shrinking_filter(length: int, side: int = _SIDE) -> Array:
    """Return the matrix that brings an axis to a thumbnail's length, with a triangle filter."""
    scale = length / side
    offsets = (np.arange(length) + 0.5) - (np.arange(side)[:, None] + 0.5) * scale
    weights = np.maximum(1 - np.abs(offsets) / (1.5 * max(scale, 1)), 0)
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9), np.float32)


def _spectra(thumbnails: Array) -> Array:
    """Return the low frequencies of thumbnails, about the middle and the spread of their edges.

    A crop moves those along with the content, so it changes little.
    """
    images = thumbnails.astype(np.float32)
    images -= images.mean(axis=(1, 2), keepdims=True)
    edges = np.hypot(*np.gradient(images, axis=(1, 2)))
    down, across = _waves(edges.sum(axis=2)), _waves(edges.sum(axis=1))
    spectra = (down @ images @ across.transpose(0, 2, 1)).reshape(len(images), -1)
    return np.asarray(spectra / (np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-6))


def _waves(weights: Array) -> Array:
    """Return, for each image, waves along one axis that fade away from where its `weights` lie."""
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-6)
    offsets = _places(0) - (weights @ _places(0))[:, None]
    spread = np.sqrt((weights * offsets**2).sum(axis=1, keepdims=True)) + 1
    phases = (np.clip(offsets / (spread), -1, 1)[:, None] + 1) * np.float32(np.pi / 2)
    return np.asarray(np.sin(np.arange(1, _FREQUENCIES + 1, dtype=np.float32)[:, None] * phases))


def _after_fitting(moved: Array, fixed: Array) -> Array:
    """Return what is left of each fixed thumbnail, as a share of its contrast, once the other is fitted to it."""
    target = fixed[:, _BORDER:-_BORDER, _BORDER:-_BORDER].reshape(len(fixed), -1, 1)
    target = _detail(target.transpose(0, 2, 1)).transpose(0, 2, 1)
    contrast = np.linalg.norm(target, axis=(1, 2))
    warps = np.zeros((len(moved), 4), np.float32)  # A shift and a zoom for each axis.
    limits = np.array([_MOST_SHIFT, _MOST_ZOOM] * 2, np.float32)
    for _ in range(_FITS):
        terms = _terms(_warp(warps[:, :2]) @ moved @ _warp(warps[:, 2:]).transpose(0, 2, 1))
        products = (terms @ terms.transpose(0, 2, 1)).astype(np.float64) + 1e-4 * np.eye(terms.shape[1])
        weights = np.linalg.solve(products, terms @ target).astype(np.float32)
        gain = weights[:, 0]
        warps = np.clip(warps + weights[:, -4:, 0] / np.maximum(gain, 0.2), -limits, limits)
    left = np.linalg.norm(target - terms.transpose(0, 2, 1) @ weights, axis=(1, 2))
    # A negative is no copy, and nothing can be said of an image that is blank within its border.
    return np.where((gain[:, 0] > 0) & (contrast > 0.1), left / np.maximum(contrast, 0.1), 1)


def _warp(shifts_and_zooms: Array) -> Array:
    """Return the matrices that sample an axis at the inner pixels and one more, after a shift and a zoom."""
    shifts, zooms = shifts_and_zooms[:, :1], shifts_and_zooms[:, 1:]
    places = np.clip(_places(_BORDER - 1) * (1 + zooms) + shifts + (_SIDE - 1) / 2, 0, _SIDE - 1)
    return np.asarray(np.maximum(1 - np.abs(places[:, :, None] - np.arange(_SIDE, dtype=np.float32)), 0))


def _places(border: int) -> Array:
    """Return the pixels within a border, counted from the middle."""
    return np.arange(border, _SIDE - border, dtype=np.float32) - (_SIDE - 1) / 2


def _terms(images: Array) -> Array:
    """Return the images, and how each changes with its tone, its sharpness, and a shift or zoom of each axis."""
    inner, places = images[:, 1:-1, 1:-1], _places(_BORDER)
    above, below, left, right = (
        images[:, :-2, 1:-1],
        images[:, 2:, 1:-1],
        images[:, 1:-1, :-2],
        images[:, 1:-1, 2:],
    )
    down, across = (below - above) / 2, (right - left) / 2
    tone = np.square(inner - inner.mean(axis=(1, 2), keepdims=True))
    sharpness = above + below + left + right - 4 * inner
    terms = np.stack((inner, tone, sharpness, down, down * places[:, None], across, across * places), axis=1)
    terms = terms.reshape(len(images), terms.shape[1], -1)
    return _detail(terms)


def _detail(images: Array) -> Array:
    """Return flat images without their mean and their slope, in which pieces of sky are all alike."""
    return np.asarray(
        images - (images.reshape(-1, images.shape[2]) @ _planes() @ _planes().T).reshape(images.shape)
    )


@lru_cache(1)
def _planes() -> Array:
    down, across = np.meshgrid(_places(_BORDER), _places(_BORDER))
    return np.linalg.qr(np.stack((np.ones_like(down), down, across), axis=2).reshape(-1, 3))[0]
