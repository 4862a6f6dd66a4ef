"""A view's cells of one column, joined in order into one long array that is read in parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged, interleave
from lumen_store.core.spans import Array, DType, Index, by_owner, edges_of, expand, gather_spans
from lumen_store.engine.batch import as_ragged, collate
from lumen_store.engine.node import Node
from lumen_store.engine.reading import by_segment, take
from lumen_store.storage.context import STREAMING, ReadContext
from lumen_store.storage.sources import TABLE_SHIFT, FlatCells
from lumen_store.views.lengths import CELLS_AT_ONCE, flat_cells, lengths_at

_BLOCK_CELLS = 1 << 19
_ELEMENT_MASK = (1 << TABLE_SHIFT) - 1


class Elements(ABC):
    """The long array. It is made of stretches, between `edges`, that can each be read as one."""

    def __init__(self, edges: Index) -> None:
        self.edges = edges
        self.count = int(edges[-1])

    @abstractmethod
    def cell_edges(self) -> Index:
        """Return a new array of where each cell starts in the long array, and its length."""

    @abstractmethod
    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        """Return spans, none of them empty, end to end."""

    def may_read_on(self, stops: Index, context: ReadContext) -> bool:
        """Say whether spans can be read up to `stops` at little cost, though they then overlap."""
        return self.is_scattered_cheaply(context) and int(stops.max()) <= self.count

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        """Say whether spans cost about as little in any order as in runs."""
        return False

    def is_cached(self, places: Index) -> bool:
        """Say whether some elements can be had with no wait for the disk."""
        return True

    def _parts(self, starts: Index, stops: Index) -> tuple[Index, Index, Index]:
        """Cut spans at the edges. Return each part's stretch, its start in that, and its length."""
        firsts = np.searchsorted(self.edges, starts, "right") - 1
        counts = np.searchsorted(self.edges, stops) - firsts
        stretches = expand(firsts, counts)
        lows = self.edges[stretches]
        begins = np.maximum(lows, np.repeat(starts, counts))
        return (
            stretches,
            begins - lows,
            np.minimum(self.edges[stretches + 1], np.repeat(stops, counts)) - begins,
        )


def elements_of(node: Node, name: str, dtype: DType) -> Elements:
    """Return a column's elements. This reads the offsets of all cells, or all cells where there are none."""
    flat = flat_cells(node, node.resolve((name,)), name)
    return _Stored(node, name, flat) if flat else _Made(node, name, dtype)


def _cell_edges(node: Node, name: str) -> Index:
    edges = np.zeros(len(node) + 1, np.int64)
    for positions in _blocks(len(node)):
        edges[positions + 1] = lengths_at(node, name, positions)
    return np.cumsum(edges, out=edges)


def _blocks(count: int) -> Iterator[Index]:
    return (np.arange(start, min(start + _BLOCK_CELLS, count)) for start in range(0, count, _BLOCK_CELLS))


def _stretches(starts: Index, lengths: Index) -> tuple[Index, Index]:
    """Join the spans that follow each other."""
    firsts = np.flatnonzero(starts != np.append(-1, starts + lengths)[:-1])
    return starts[firsts], np.add.reduceat(lengths, firsts)


class _Stored(Elements):
    """Cells that lie side by side in their table are one stretch, so a whole store needs no index."""

    def __init__(self, node: Node, name: str, columns: Sequence[FlatCells]) -> None:
        view, found = node.resolve((name,)), [np.empty((2, 0), np.int64)]
        for positions in _blocks(len(node)):
            starts, lengths = np.empty_like(positions), np.empty_like(positions)
            for number, places, own in by_segment(view.segments, view.rows.lookup(positions)):
                starts[places], lengths[places] = columns[number].spans(own, STREAMING)
                starts[places] += number << TABLE_SHIFT
            found.append(np.stack(_stretches(starts, lengths)))
        starts, lengths = np.concatenate(found, axis=1)
        self._starts, lengths = _stretches(starts[lengths > 0], lengths[lengths > 0])
        self._node, self._name, self._columns = node, name, columns
        super().__init__(edges_of(lengths))

    def cell_edges(self) -> Index:
        return _cell_edges(self._node, self._name)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        if len(self._starts) == 1:
            number, first = divmod(int(self._starts[0]), 1 << TABLE_SHIFT)
            return self._columns[number].elements(starts + first, stops + first, context)
        stretches, begins, lengths = self._parts(starts, stops)
        begins += self._starts[stretches]
        groups, parts = by_owner(begins >> TABLE_SHIFT), []
        for number, mine in groups:
            own = begins[mine] & _ELEMENT_MASK
            values = self._columns[number].elements(own, own + lengths[mine], context)
            if len(groups) == 1:
                return values
            parts.append(Ragged(values, edges_of(lengths[mine])))
        joined: Array = interleave(parts, [mine for _, mine in groups]).values  # type: ignore[union-attr]
        return joined

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return all(column.is_scattered_cheaply(context) for column in self._columns)

    def is_cached(self, places: Index) -> bool:
        stretches, begins, _ = self._parts(places, places + 1)
        begins += self._starts[stretches]
        groups = by_owner(begins >> TABLE_SHIFT)
        return all(self._columns[number].has_cached(begins[mine] & _ELEMENT_MASK) for number, mine in groups)


class _Made(Elements):
    """Each cell is a stretch, which is made whole whenever a part of it is read."""

    def __init__(self, node: Node, name: str, dtype: DType) -> None:
        super().__init__(_cell_edges(node, name))
        self._node, self._name, self._dtype = node, name, dtype

    def cell_edges(self) -> Index:
        return self.edges.copy()

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        positions, begins, lengths = self._parts(starts, stops)
        places = edges_of(lengths)
        out = context.empty((int(places[-1]),), self._dtype)
        for first in range(0, len(positions), CELLS_AT_ONCE):
            mine = slice(first, first + CELLS_AT_ONCE)
            distinct, slots = np.unique(positions[mine], return_inverse=True)
            cells = self._cells(distinct)
            values = gather_spans(cells.values, cells.offsets[slots] + begins[mine], lengths[mine])[0]
            np.copyto(out[places[first] :][: len(values)], values, "safe" if len(values) else "unsafe")
        return out

    def _cells(self, positions: Index) -> Ragged:
        cells = as_ragged(collate(take(self._node, positions, (self._name,), STREAMING))[self._name])
        if len(
            changed := positions[np.diff(cells.offsets) != self.edges[positions + 1] - self.edges[positions]]
        ):
            raise InputError(
                f"Row {changed[0]:,} of column {self._name!r} has another length than when it was first read. "
                "pack_sequences needs a map that gives the same result each time."
            )
        return cells
