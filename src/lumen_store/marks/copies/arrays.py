"""Vectors, sound and other arrays, whose copies differ by a little noise."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from lumen_store.core.ragged import Ragged, SparseRows
from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index
from lumen_store.marks.copies.measure import Measure
from lumen_store.marks.copies.neighbours import Neighbours, nearest_vectors
from lumen_store.plan.randomness import raw

_WIDTH = 64  # A sketch this wide keeps distances to within about a tenth.
_SIGNS = 1 << 16  # They repeat after this many elements.
_COMPARED_BYTES = 16 << 20


class ArrayMeasure(Measure):
    """The Euclidean distance; with a `similarity`, that of the directions. A missing value counts as 0."""

    signature = np.dtype((np.float32, (_WIDTH,)))
    most_ratio, slack, unrelated = 0.5, 1.4, 0.0

    def signatures(self, cells: Cells) -> Array:
        """Add up each cell's elements in a few places, with random signs."""
        if isinstance(cells, SparseRows):
            indices = cells.indices.astype(np.int64)
            places = np.repeat(np.arange(len(cells)) * _WIDTH, np.diff(cells.offsets)) + indices % _WIDTH
            signed = _real(cells.values) * _signs()[indices % _SIGNS]
            sums = np.bincount(places, signed, len(cells) * _WIDTH).reshape(-1, _WIDTH)
        elif isinstance(cells, Ragged):
            sums = np.concatenate([_folded(cell.reshape(1, -1)) for cell in cells])
        else:
            sums = _folded(cells.reshape(len(cells), -1))
        return np.clip(sums if self.similarity is None else _unit(sums), -1e15, 1e15).astype(np.float32)

    def neighbours(self, signatures: Array, advance: Callable[[float], None]) -> Neighbours:
        return nearest_vectors(signatures, advance)

    def distances(self, ones: Index, others: Index, signatures: tuple[Array, Array]) -> Array:
        step = max(1, int(_COMPARED_BYTES / max(self.source.geometry((self.name,)).row_bytes, 1)))
        blocks = (slice(start, start + step) for start in range(0, len(ones), step))
        return np.concatenate(
            [self._between(self.cells(ones[one]), self.cells(others[one])) for one in blocks]
        )

    def _between(self, ones: Cells, others: Cells) -> Array:
        if isinstance(ones, SparseRows) and isinstance(others, SparseRows):
            return np.concatenate([self._apart(*_dense(ones[i], others[i])) for i in range(len(ones))])
        if isinstance(ones, Ragged) or isinstance(others, Ragged):
            return np.concatenate([self._apart(*_padded(*pair)) for pair in zip(ones, others, strict=True)])
        return self._apart(ones, others)

    def _apart(self, ones: Array, others: Array) -> Array:
        ones, others = (_real(cells).reshape(len(cells), -1) for cells in (ones, others))
        difference = ones - others if self.similarity is None else _unit(ones) - _unit(others)
        return np.asarray(np.linalg.norm(difference, axis=1))


@lru_cache(1)
def _signs() -> Array:
    return np.where(raw(_SIGNS, 0) >> 63, 1.0, -1.0)


def _real(values: Array) -> Array:
    real = np.abs(values) if values.dtype.kind == "c" else values
    return np.nan_to_num(real.astype(np.float64), copy=False, posinf=0, neginf=0)


def _folded(values: Array) -> Array:
    sums = np.zeros((len(values), _WIDTH))
    for start in range(0, values.shape[1], _SIGNS):
        part = _real(values[:, start : start + _SIGNS])
        part = np.pad(part * _signs()[: part.shape[1]], ((0, 0), (0, -part.shape[1] % _WIDTH)))
        sums += np.roll(part.reshape(len(values), -1, _WIDTH).sum(axis=1), start // _SIGNS, axis=1)
    return sums


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300))


def _padded(one: Array, other: Array) -> tuple[Array, Array]:
    """Return two cells as rows of one length."""
    size = max(one.size, other.size)
    return np.pad(one.reshape(-1), (0, size - one.size))[None], np.pad(
        other.reshape(-1), (0, size - other.size)
    )[None]


def _dense(one: SparseRows, other: SparseRows) -> tuple[Array, Array]:
    """Return two sparse rows over the places that either has."""
    places = np.union1d(one.indices, other.indices)
    rows = np.zeros((2, 1, len(places)))
    for row, sparse in zip(rows, (one, other), strict=True):
        row[0, np.searchsorted(places, sparse.indices)] = _real(sparse.values)
    return rows[0], rows[1]
