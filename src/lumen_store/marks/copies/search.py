"""The search for copies: a signature of each row, its nearest neighbours, and a proper look at the nearest."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from lumen_store.core.chains import chained
from lumen_store.core.errors import InputError
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Cells, element_dtype, is_string
from lumen_store.core.spans import Array, Index
from lumen_store.core.threads import in_order
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.marks.copies.arrays import ArrayMeasure
from lumen_store.marks.copies.measure import Measure
from lumen_store.marks.copies.neighbours import NEIGHBOURS, Neighbours
from lumen_store.marks.copies.texts import TextMeasure
from lumen_store.storage.context import default_threads
from lumen_store.views.digests import DIGEST, are_missing, digests, first_equals, stored_form

FALSE_LINKS = 2e-4
"""The share of rows that a search may be expected to link wrongly."""

_BLOCK_BYTES = 1 << 20
_BLOCK_ROWS = 4096
_PAIRS_AT_ONCE = 256
# For points that are spread evenly in d dimensions, the median of log(8th distance / 4th distance) is this over d.
_LOG_RATIO = 0.69
# Real data has regions of fewer dimensions than most of it, where near rows are more common.
_SHARE_OF_DIMENSIONS = 0.8
# In a crowd of more copies than there are neighbours, a row is judged against the distances of all rows.
_CROWDED_SHARE = 0.2
_MOST_ROUGH_RATIO = 0.85  # Beyond it, most rows have a neighbour to look at, and few a copy.


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows that are copies of each other."""

    ones: Index
    others: Index

    def numbers(self, count: int) -> Index:
        """Return, for each of `count` rows, the first row of its set."""
        return chained(count, self.ones, self.others)


def measure_of(source: Node, name: str, similarity: float | None) -> Measure:
    """Return the measure that suits a column."""
    from lumen_store.marks.copies.pictures import PictureMeasure, holds_images  # Pillow is slow to import.
    from lumen_store.marks.copies.scans import ScanMeasure, holds_scans

    column = source.columns[name]
    if column.dtype is str and not column.shape:
        return TextMeasure(source, name, similarity)
    is_numbers = not is_string(column) and element_dtype(column).kind in "biufc"
    if column.dtype is bytes or (is_numbers and holds_images(source, name)):
        return PictureMeasure(source, name, similarity)
    if is_numbers and holds_scans(source, name):
        return ScanMeasure(source, name, similarity)
    if is_numbers and column.shape:
        return ArrayMeasure(source, name, similarity)
    raise InputError(
        f"Column {name!r} is {column!r}, but copies are found among images, texts, vectors and other arrays. "
        f"To keep its equal values together, mark with group={name!r}."
    )


def search(measure: Measure, *, false_links: float = FALSE_LINKS, progress: bool = False) -> Pairs:
    """Return enough pairs to link every set of copies in a column."""
    count, threads = len(measure.source), default_threads()
    with ThreadPoolExecutor(threads, "lumen-store-copies") as pool:
        with progress_bar(progress, f"Reading {measure.name}", count) as advance:
            signatures, firsts = _read(measure, pool, threads, advance)
        repeats = np.flatnonzero(firsts != np.arange(count))
        rows, signatures = _distinct(signatures, firsts)
        if len(rows) < 2 or measure.similarity == 1:
            return Pairs(repeats, firsts[repeats])
        with progress_bar(progress, "Finding neighbours", count) as advance:
            neighbours = measure.neighbours(signatures, lambda share: advance(int(share * count)))
        with progress_bar(progress, "Comparing", None):
            ones, others = _Judge(measure, rows, signatures, neighbours, pool).copies(false_links)
    return Pairs(np.append(repeats, rows[ones]), np.append(firsts[repeats], rows[others]))


def _read(
    measure: Measure, pool: Executor, threads: int, advance: Callable[[int], None]
) -> tuple[Array, Index]:
    """Return each row's signature, and the first row that is equal to it."""
    count, name = len(measure.source), measure.name
    signatures, found, is_missing = (
        np.empty(count, measure.signature),
        np.empty(count, DIGEST),
        np.empty(count, bool),
    )

    def sum_up(start: int, cells: Cells) -> int:
        for first in range(0, len(cells), _BLOCK_ROWS):
            some = cells[first : first + _BLOCK_ROWS]
            rows = slice(start + first, start + first + len(some))
            signatures[rows], found[rows], is_missing[rows] = (
                measure.signatures(some),
                digests([some]),
                are_missing(some),
            )
        return len(cells)

    blocks = scan(measure.source, [name], _BLOCK_BYTES)
    for done in in_order(
        (pool.submit(sum_up, start, stored_form(batch[name])) for start, batch in blocks), threads
    ):
        advance(done)
    return signatures, first_equals(found, is_missing)


def _distinct(signatures: Array, firsts: Index) -> tuple[Index, Array]:
    """Return the rows that are neither blank nor a repeat, and their signatures, moved up in place."""
    has_content = signatures.any(axis=tuple(range(1, signatures.ndim)))
    rows = np.flatnonzero((firsts == np.arange(len(firsts))) & has_content)
    for start in range(0, len(rows), _BLOCK_ROWS):
        some = rows[start : start + _BLOCK_ROWS]
        signatures[start : start + len(some)] = signatures[some]
    return rows, signatures[: len(rows)]


@dataclass(frozen=True, eq=False)
class _Judge:
    """Decides which neighbours are copies. It counts among `rows`, the distinct rows of the column."""

    measure: Measure
    rows: Index
    signatures: Array
    neighbours: Neighbours
    pool: Executor

    def copies(self, false_links: float) -> tuple[Index, Index]:
        """Return the pairs that are copies."""
        measure = self.measure
        if measure.similarity is not None:
            limit = measure.distance_at(measure.similarity)
            ones, others = self._within(np.float32(limit * measure.slack + 0.05))
            is_copy = self._distances(ones, others) <= limit
            return ones[is_copy], others[is_copy]
        ratio, around = self._ratio(false_links), self._rough_surroundings()
        ones, others = self._within(min(ratio * measure.slack, _MOST_ROUGH_RATIO) * around[:, None])
        distances = self._distances(ones, others)
        is_near = distances <= ratio * (measure.unrelated or np.inf)
        ones, others, distances = ones[is_near], others[is_near], distances[is_near]
        is_copy = distances <= ratio * self._surroundings(ones, others)
        return ones[is_copy], others[is_copy]

    def _ratio(self, false_links: float) -> float:
        """Return the share of the distance to its last neighbour within which a row's nearest rarely lies.

        The more dimensions the data fills, the more alike those distances are.
        """
        dimensions = self.measure.dimensions or self._dimensions()
        ratio: float = (false_links / NEIGHBOURS) ** (1 / (_SHARE_OF_DIMENSIONS * dimensions))
        return min(ratio, self.measure.most_ratio)

    def _dimensions(self) -> float:
        middle, last = (self.neighbours.distances[:, place] for place in (NEIGHBOURS // 2 - 1, -1))
        is_known = (middle > 0) & (last < np.inf)
        if is_known.mean() < 0.5:
            return np.inf
        return _LOG_RATIO / max(float(np.median(np.log(last[is_known] / middle[is_known]))), 1e-3)

    def _rough_surroundings(self) -> Array:
        """Return how far, by the signatures, the rows around each row are."""
        distances = self.neighbours.distances
        farthest = np.max(distances, 1, initial=0, where=distances < np.inf)
        last = np.where(distances[:, -1] < np.inf, farthest, self.measure.unrelated or farthest)
        return np.asarray(np.maximum(last, _CROWDED_SHARE * np.median(last)))

    def _within(self, limits: Array | np.float32) -> tuple[Index, Index]:
        """Return each pair of neighbours that is within the limit of one of the two."""
        ones, places = np.nonzero(self.neighbours.distances <= limits)
        others = self.neighbours.rows[ones, places]
        pairs = np.unique(np.minimum(ones, others) * len(self.rows) + np.maximum(ones, others))
        return pairs // len(self.rows), pairs % len(self.rows)

    def _surroundings(self, ones: Index, others: Index) -> Array:
        """Return how far the rows around each pair are, by a proper comparison."""
        if not len(ones):
            return np.empty(0)
        rows, places = np.unique(np.append(ones, others), return_inverse=True)
        sample = np.linspace(0, len(self.rows) - 1, min(len(self.rows), 64)).astype(np.int64)
        around = np.maximum(self._around(rows), _CROWDED_SHARE * np.median(self._around(sample)))
        return np.asarray(around[places].reshape(2, -1).min(axis=0))

    def _around(self, rows: Index) -> Array:
        """Return the distance of some rows to the nearer of their last two neighbours."""
        found = np.full(len(rows), self.measure.unrelated or np.inf)
        count = NEIGHBOURS if self.measure.unrelated else min(NEIGHBOURS, len(self.rows) - 1)
        for others in self.neighbours.rows[rows, max(count - 2, count // 2) : count].T:
            known = others >= 0
            found[known] = np.minimum(found[known], self._distances(rows[known], others[known]))
        return np.where(found < np.inf, found, 0)

    def _distances(self, ones: Index, others: Index) -> Array:
        def compare(start: int) -> Array:
            these, those = ones[start : start + _PAIRS_AT_ONCE], others[start : start + _PAIRS_AT_ONCE]
            signatures = self.signatures[these], self.signatures[those]
            return self.measure.distances(self.rows[these], self.rows[those], signatures)

        return np.concatenate([np.empty(0), *self.pool.map(compare, range(0, len(ones), _PAIRS_AT_ONCE))])
