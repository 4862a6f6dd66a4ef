"""Where documents lie in packed rows: end to end and cut, or each whole in one row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Index, as_bytes, copy_spans, edges_of, expand
from lumen_store.plan.bins import fill_bins, pool_items
from lumen_store.storage.context import ReadContext
from lumen_store.views.elements import Elements

PADDING_POSITION = -1
# Rows that take a second copy are made in parts, so that the first copy is small.
_PART_BYTES = 2 << 20
_LARGEST_PART_BYTES = 16 << 20


@dataclass(frozen=True)
class Filling:
    """What a column has between its documents and after them."""

    dtype: np.dtype[np.generic]
    separator: object
    pad: object


class Arrangement(ABC):
    """The same for all columns. `rows` are never empty.

    Attributes:
        pool_rows: About how many rows in a row have documents that lie among each other in the store.
    """

    pool_rows = 1

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def first_elements(self, rows: Index) -> Index:
        """Return where in the elements each row starts."""

    @abstractmethod
    def read(self, elements: Elements, filling: Filling, rows: Index, context: ReadContext) -> Array:
        """Return rows of a column."""

    @abstractmethod
    def positions(self, rows: Index, context: ReadContext) -> Array:
        """Return the place of each value of some rows in its document."""


class EndToEnd(Arrangement):
    """Documents lie end to end, and a row ends wherever it is full."""

    def __init__(self, elements: Elements, length: int, *, separated: bool) -> None:
        self._elements, self._length, self._separated = elements, length, separated

    @cached_property
    def _ends(self) -> Index:
        """The last place of each document, with any separator, in the rows laid end to end."""
        places = self._elements.cell_edges()[1:]
        places += np.arange(len(places)) if self._separated else -1
        return places

    def __len__(self) -> int:
        separators = len(self._ends) if self._separated else 0
        return (self._elements.count + separators) // self._length

    def first_elements(self, rows: Index) -> Index:
        starts = rows * self._length
        return starts - np.searchsorted(self._ends, starts) if self._separated else starts

    def read(self, elements: Elements, filling: Filling, rows: Index, context: ReadContext) -> Array:
        starts = rows * self._length
        if not self._separated:
            return elements.read(starts, starts + self._length, context).reshape(-1, self._length)
        before = self._separators_before(rows)
        firsts = starts - before
        if not (native.kernels and elements.may_read_on(firsts + self._length, context)):
            return self._read_in_parts(elements, filling, rows, context)
        # Each row is read as if it had no separators, which then push out its last elements.
        cells = elements.read(firsts, firsts + self._length, context).reshape(-1, self._length)
        native.kernels.separate(cells, starts, before, self._ends, filling.separator)
        return cells

    def positions(self, rows: Index, context: ReadContext) -> Array:
        starts, stops = rows * self._length, (rows + 1) * self._length
        firsts = np.searchsorted(self._ends, starts)
        counts = np.searchsorted(self._ends, stops - 1) + 1 - firsts
        documents = expand(firsts, counts)
        origins = np.where(documents > 0, self._ends[documents - 1] + 1, 0)
        lows = np.maximum(origins, np.repeat(starts, counts))
        highs = np.minimum(self._ends[documents] + 1, np.repeat(stops, counts))
        return expand(lows - origins, highs - lows).reshape(-1, self._length)

    def _separators_before(self, rows: Index) -> Index:
        if len(self) > len(self._ends):
            return np.searchsorted(self._ends, rows * self._length)
        return self._separators_before_each[rows]

    @cached_property
    def _separators_before_each(self) -> Index:
        return np.searchsorted(self._ends, np.arange(len(self)) * self._length)

    def _read_in_parts(
        self, elements: Elements, filling: Filling, rows: Index, context: ReadContext
    ) -> Array:
        out = context.empty((len(rows), self._length), filling.dtype)
        step = max(1, _PART_BYTES // out[0].nbytes)
        plain = replace(context, memory=None)

        def fill(start: int) -> None:
            part = slice(start, start + step)
            self._separate(elements, filling, rows[part], out[part].reshape(-1), plain)

        context.run(fill, range(0, len(rows), step))
        return out

    def _separate(
        self, elements: Elements, filling: Filling, rows: Index, out: Array, context: ReadContext
    ) -> None:
        starts = rows * self._length
        before, after = (np.searchsorted(self._ends, edge) for edge in (starts, starts + self._length))
        places = self._ends[expand(before, after - before)]
        places += np.repeat(np.arange(len(rows)) * self._length - starts, after - before)
        out[places] = filling.separator
        is_element = np.ones(len(out), bool)
        is_element[places] = False
        some = np.flatnonzero(after - before < self._length)
        if len(some):
            out[is_element] = elements.read(
                (starts - before)[some], (starts + self._length - after)[some], context
            )


@dataclass(frozen=True, eq=False)
class _Slots:
    """The documents of some rows, which are laid end to end.

    Attributes:
        starts: Where each is in the elements.
        sizes: The places that each takes, with any separator, and with the padding if it is the last of its row.
        counts: How many each row has.
        pads: How much padding each row has.
    """

    starts: Index
    sizes: Index
    counts: Index
    pads: Index

    def lengths(self) -> Index:
        """Return the sizes without the padding."""
        lengths = self.sizes.copy()
        lengths[self.counts.cumsum() - 1] -= self.pads
        return lengths

    def places(self) -> Index:
        """Return where each starts in the rows."""
        return edges_of(self.sizes)[:-1]

    def padding(self, length: int) -> Index:
        """Return all places in the rows that are padding."""
        padded = np.flatnonzero(self.pads)
        pads = self.pads[padded]
        return expand((padded + 1) * length - pads, pads)


class Whole(Arrangement):
    """Each document lies in one row, and padding fills the rest.

    Args:
        cell_edges: Where each document starts in the elements, and their end. Each must fit a row.
    """

    def __init__(self, cell_edges: Index, length: int, *, separated: bool) -> None:
        self._length, self._separated = length, separated
        count, total = len(cell_edges) - 1, int(cell_edges[-1])
        # Both are in the order of the rows, so that a row's documents share a line of the processor's cache.
        self._starts = np.empty(count, np.min_scalar_type(total))
        self._sizes = np.empty(count, np.min_scalar_type(length))
        pool = pool_items(count, total + count if separated else total, length)
        placed, row_starts, pads = 0, [], [self._sizes[:0]]
        for first in range(0, count, pool):
            edges = cell_edges[first : first + pool + 1]
            lengths = np.diff(edges) + int(separated)
            filled = np.flatnonzero(lengths)
            order, is_first = fill_bins(lengths[filled], length)
            sizes, firsts = lengths[filled[order]], np.flatnonzero(is_first)
            room = length - np.add.reduceat(sizes, firsts)
            sizes[np.roll(is_first, -1)] += room
            self._starts[placed : placed + len(order)] = edges[filled[order]]
            self._sizes[placed : placed + len(order)] = sizes
            row_starts.append((firsts + placed).astype(np.min_scalar_type(count)))
            pads.append(room.astype(self._sizes.dtype))
            placed += len(order)
        self._pads = np.concatenate(pads)
        self._row_edges = np.concatenate([*row_starts, [placed]], dtype=np.int64)
        self._pool_edges = edges_of(np.array([len(starts) for starts in row_starts], np.int64))
        self.pool_rows = max(1, len(self) // max(len(row_starts), 1))

    def __len__(self) -> int:
        return len(self._row_edges) - 1

    def first_elements(self, rows: Index) -> Index:
        return self._starts[self._row_edges[rows]].astype(np.int64)

    def read(self, elements: Elements, filling: Filling, rows: Index, context: ReadContext) -> Array:
        slots = self._slots(rows)
        stops = slots.starts + slots.sizes
        if elements.may_read_on(stops, context):
            # Each slot is read whole, so that one copy makes the rows. What follows its document is overwritten.
            values = elements.read(slots.starts, stops, context)
        else:
            values = self._read_in_parts(elements, filling, rows, context)
        values[slots.padding(self._length)] = filling.pad
        if self._separated:
            values[slots.places() + slots.lengths() - 1] = filling.separator
        return values.reshape(-1, self._length)

    def _read_in_parts(
        self, elements: Elements, filling: Filling, rows: Index, context: ReadContext
    ) -> Array:
        """Return rows end to end, with only their documents written."""
        out = context.empty((len(rows), self._length), filling.dtype)
        plain = replace(context, memory=None)

        def fill(part: slice) -> None:
            slots = self._slots(rows[part])
            lengths = slots.lengths() - int(self._separated)
            some = np.flatnonzero(lengths)
            if len(some):
                values = elements.read(slots.starts[some], (slots.starts + lengths)[some], plain)
                places, sizes = slots.places()[some] * out.itemsize, lengths[some] * out.itemsize
                copy_spans(as_bytes(values), edges_of(sizes)[:-1], as_bytes(out[part]), places, sizes)

        context.run(fill, self._parts(rows, out[0].nbytes))
        return out.reshape(-1)

    def _parts(self, rows: Index, row_bytes: int) -> list[slice]:
        """Cut rows between pools where that can be, since all parts of one pool would decode the same chunks."""
        pools = np.searchsorted(self._pool_edges, rows, "right")
        changes = np.flatnonzero(np.diff(pools, prepend=-1))
        _, chosen = np.unique(changes * row_bytes // _PART_BYTES, return_index=True)
        forced = np.arange(0, len(rows), max(1, _LARGEST_PART_BYTES // row_bytes))
        starts = np.union1d(changes[chosen], forced).tolist()
        return [slice(start, stop) for start, stop in pairwise([*starts, len(rows)])]

    def positions(self, rows: Index, context: ReadContext) -> Array:
        slots, counting = self._slots(rows), np.arange(self._length)
        out = context.empty((len(rows) * self._length,), counting.dtype)
        places, sizes = slots.places() * out.itemsize, slots.sizes * out.itemsize
        copy_spans(as_bytes(counting), np.zeros_like(places), as_bytes(out), places, sizes)
        out[slots.padding(self._length)] = PADDING_POSITION
        return out.reshape(-1, self._length)

    def _slots(self, rows: Index) -> _Slots:
        firsts = self._row_edges.take(rows)
        counts = self._row_edges.take(rows + 1) - firsts
        documents = expand(firsts, counts)
        starts, sizes = self._starts.take(documents), self._sizes.take(documents)
        return _Slots(
            starts.astype(np.int64), sizes.astype(np.int64), counts, self._pads.take(rows).astype(np.int64)
        )
