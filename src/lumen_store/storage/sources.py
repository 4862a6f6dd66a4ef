"""What batches are gathered from: a column's rows in a window, in a map or on the disk, of one table or many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.ragged import Ragged, interleave, pick
from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index, by_owner, edges_of, gather_spans
from lumen_store.storage.context import ReadContext
from lumen_store.storage.mapped import ArrayRegion, MappedArray, Span, is_takeable, take_rows

TABLE_SHIFT = 44
"""A row of joined sources is its source's number, shifted by this many bits, plus its row there."""

_ROW_MASK = (1 << TABLE_SHIFT) - 1
_NOMINAL_CHUNK_ROWS = 1024


class RowSource(ABC):
    """One column's rows."""

    @abstractmethod
    def take(self, rows: Index, context: ReadContext) -> Cells:
        """Return a copy of rows, in any order."""

    def mapped(self, context: ReadContext) -> MappedArray | None:
        """Return the map that `take` would gather from, if there is just one."""
        return None

    def located(self, rows: Index, context: ReadContext) -> tuple[RowSource, Index]:
        """Return a source, and what to take from it for `rows`, with as much arithmetic as possible done."""
        array = self.mapped(context)
        if array is None or not array.gains_from_places:
            return self, rows
        array.check(rows)
        return _Places(array), array.places(rows)


@dataclass(frozen=True, eq=False)
class _Places(RowSource):
    """Its rows are places in a map."""

    array: MappedArray

    def take(self, rows: Index, context: ReadContext) -> Array:
        return self.array.take_at(rows, context)


@dataclass(frozen=True, eq=False)
class InMemory(RowSource):
    """Cells that have been read."""

    cells: Cells

    def take(self, rows: Index, context: ReadContext) -> Cells:
        if isinstance(self.cells, np.ndarray) and is_takeable(self.cells):
            return take_rows(self.cells, rows, context)
        return pick(self.cells, rows)


class FlatCells(ABC):
    """Variable cells whose elements lie end to end in one array."""

    @abstractmethod
    def spans(self, rows: Index, context: ReadContext) -> tuple[Index, Index]:
        """Return where each row's elements start, and how many it has."""

    @abstractmethod
    def elements(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        """Return spans of that array, in any order, end to end."""

    def shapes(self, rows: Index, context: ReadContext) -> Index | None:
        """Return the shapes of some cells, at least one, if they are stored apart from the elements."""
        return None

    def leading_view(self, start: int, stop: int, context: ReadContext) -> Array | None:
        """Return as much of the start of a span, which is not empty, as can be had with no copy."""
        return None

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        """Say whether spans cost about as little in any order as in runs."""
        return True

    def has_cached(self, places: Index) -> bool:
        """Say whether some elements can be had with no wait for the disk."""
        return True


@dataclass(frozen=True, eq=False)
class FlatInMemory(FlatCells):
    """A `Ragged`."""

    cells: Ragged

    def spans(self, rows: Index, context: ReadContext) -> tuple[Index, Index]:
        starts = self.cells.offsets[rows]
        return starts, self.cells.offsets[rows + 1] - starts

    def elements(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        return gather_spans(self.cells.values, starts, stops - starts)[0]

    def shapes(self, rows: Index, context: ReadContext) -> Index:
        shapes: Index = self.cells.shapes[rows]
        return shapes

    def leading_view(self, start: int, stop: int, context: ReadContext) -> Array:
        view: Array = self.cells.values[start:stop]
        return view


def join_sources(sources: Sequence[RowSource], context: ReadContext, *, lasting: bool) -> RowSource:
    """Return one column of several tables as one source.

    If it is `lasting` enough to pay for an index, a gather from it is one call wherever it can be.
    """
    if not lasting:
        return _JoinedSources(sources)
    held = [source.cells for source in sources if isinstance(source, InMemory)]
    if len(held) == len(sources) and all(_is_addressable(cells) for cells in held):
        return _JoinedCells(held)  # type: ignore[arg-type]
    maps = [source.mapped(context) for source in sources]
    chunk_rows = next((one.spec.chunk_rows for one in maps if one), _NOMINAL_CHUNK_ROWS)
    arrays = [one or _as_map(source, chunk_rows) for one, source in zip(maps, sources, strict=True)]
    usable = [one for one in arrays if one and one.spec.chunk_rows == chunk_rows and one.spec.dtype.isnative]
    if len(usable) == len(sources):
        return _JoinedArrays(*MappedArray.joined(usable))
    return _JoinedSources(sources)


def _renumbered(rows: Index, first_rows: Index) -> Index:
    numbers: Index = first_rows.take(rows >> TABLE_SHIFT) + (rows & _ROW_MASK)
    return numbers


def _is_addressable(cells: Cells) -> bool:
    return type(cells) is Ragged and is_takeable(cells.values)  # Sparse rows have indices too.


def _as_map(source: RowSource, chunk_rows: int) -> MappedArray | None:
    cells = source.cells if isinstance(source, InMemory) else None
    usable = isinstance(cells, np.ndarray) and is_takeable(cells) and cells.size
    return MappedArray.around(cells, chunk_rows) if usable else None  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class _JoinedArrays(RowSource):
    array: MappedArray
    first_rows: Index

    def take(self, rows: Index, context: ReadContext) -> Array:
        return self.array.take(_renumbered(rows, self.first_rows), context)

    def located(self, rows: Index, context: ReadContext) -> tuple[RowSource, Index]:
        return _Mapped(self.array).located(_renumbered(rows, self.first_rows), context)


@dataclass(frozen=True, eq=False)
class _Mapped(RowSource):
    array: MappedArray

    def take(self, rows: Index, context: ReadContext) -> Array:
        return self.array.take(rows, context)

    def mapped(self, context: ReadContext) -> MappedArray:
        return self.array


class _JoinedCells(RowSource):
    """Variable cells that lie in several arrays."""

    def __init__(self, parts: Sequence[Ragged]) -> None:
        span, self._dtype = Span([ArrayRegion(part.values) for part in parts]), parts[0].dtype
        counts = np.array([len(part) for part in parts])
        self._memory, self._first_rows = np.asarray(span), edges_of(counts)
        self._shapes = np.concatenate([part.shapes for part in parts])
        self._starts = np.concatenate([part.offsets[:-1] for part in parts]) * self._dtype.itemsize
        self._starts += np.repeat(span.starts, counts)

    def take(self, rows: Index, context: ReadContext) -> Ragged:
        rows = _renumbered(rows, self._first_rows)
        shapes, size = self._shapes[rows], self._dtype.itemsize
        data, edges = gather_spans(self._memory, self._starts[rows], shapes.prod(axis=1) * size)
        return Ragged(data.view(self._dtype), edges // size, shapes)


@dataclass(frozen=True, eq=False)
class _JoinedSources(RowSource):
    sources: Sequence[RowSource]

    def take(self, rows: Index, context: ReadContext) -> Cells:
        groups = by_owner(rows >> TABLE_SHIFT)
        parts = [self.sources[owner].take(rows[mine] & _ROW_MASK, context) for owner, mine in groups]
        return interleave(parts, [mine for _, mine in groups])
