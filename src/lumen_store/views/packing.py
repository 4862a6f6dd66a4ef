"""A view that cuts a column's joined cells into rows of one length."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store import native
from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Bounds, Column, cell_bytes, whole_number
from lumen_store.core.spans import Array, Index, distinct, expand, merge
from lumen_store.engine.node import Identity, Leaf, Node
from lumen_store.engine.resolved import Held, Names
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import InMemory, RowSource
from lumen_store.views.column import column_named
from lumen_store.views.copying import Verified
from lumen_store.views.elements import Elements, cell_edges, elements_of

_SEPARATED_AT_ONCE_BYTES = 2 << 20


class PackedSequences(Leaf, RowSource):
    """See `Dataset.pack_sequences`."""

    is_plain = True

    def __init__(self, parent: Node, name: str, length: int, separator: object) -> None:
        column = column_named(parent, name)
        if len(column.shape) != 1 or column.sparse:
            advice = " Tokenise the text first." if column.dtype is str else ""
            raise InputError(
                f"pack_sequences needs dense cells of one axis, but column {name!r} is {column!r}.{advice}"
            )
        self._parent, self._name, self._length = parent, name, whole_number("length", length, 1)
        self._column = Column(column.dtype, (length,), classes=column.classes)
        self._separator = None if separator is None else _checked_separator(separator, name, column)
        self.columns, self.attrs, self.links = {name: self._column}, dict(parent.attrs), parent.links

    def __reduce__(self) -> tuple[object, ...]:
        return PackedSequences, (self._parent, self._name, self._length, self._separator)

    def verified(self) -> PackedSequences:
        """See `Verifiable`."""
        return PackedSequences(Verified(self._parent), self._name, self._length, self._separator)

    @cached_property
    def _elements(self) -> Elements:
        return elements_of(self._parent, self._name, self._column.dtype)

    @cached_property
    def _separators(self) -> Index:
        """Where the separators are, in the rows laid end to end."""
        if self._separator is None:
            return np.empty(0, np.int64)
        places = cell_edges(self._parent, self._name)[1:]
        places += np.arange(len(places))
        return places

    def __len__(self) -> int:
        return (int(self._elements.edges[-1]) + len(self._separators)) // self._length

    def geometry(self, columns: Names) -> Geometry:
        cells, row_bytes = self._parent.geometry((self._name,)), cell_bytes(self._column)
        if not cells.row_bytes:
            return cells
        rows_a_cell = len(self) / max(len(self._parent), 1)
        chunk_rows = max(1, round(cells.chunk_rows * rows_a_cell))
        return Geometry(row_bytes, chunk_rows, cells.whole_chunks, round(cells.stored_rows * rows_a_cell))

    def identity(self, columns: Names) -> Identity:
        cells, how = self._parent.identity((self._name,)), [self._length, self._separator]
        return Identity(cells.values, [cells.selection, how])

    def bounds(self, column: str) -> Bounds:
        cells = self._parent.bounds(column)
        values = [value for value in (cells.min, cells.max, self._separator) if value is not None]
        return Bounds(min(values, default=None), max(values, default=None), (self._length,), self._length)

    def with_column(self, name: str) -> Node:
        if name in self._parent.marks:
            raise InputError(
                f"A packed row joins several rows, so it has no {name!r}. Select first, and then pack."
            )
        return super().with_column(name)

    def layout_key(self, columns: Names) -> Hashable:
        return tuple((name, self._column) for name in self.named(columns))

    def is_cached(self, rows: Index, columns: Names) -> bool:
        places = rows * self._length - np.searchsorted(self._separators, rows * self._length)
        return self._elements.is_cached(places[places < self._elements.edges[-1]])

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        lazy = not (ahead and len(rows) and self._parent.geometry((self._name,)).row_bytes)
        if lazy or self._elements.is_scattered_cheaply(context):
            return dict.fromkeys(self.named(columns), Held(self, rows))
        rising, slots = distinct(rows)
        return dict.fromkeys(
            self.named(columns), Held(InMemory(self._read(*merge(rising, rising + 1)[:2], context)), slots)
        )

    def take(self, rows: Index, context: ReadContext) -> Array:
        if native.kernels and self._separator is not None and len(rows):
            starts, before = rows * self._length, self._separators_before(rows)
            firsts = starts - before
            # Each row is read as if it had no separators, which then push out its last elements.
            if firsts.max() + self._length <= self._elements.edges[-1]:
                cells = self._elements.read(firsts, firsts + self._length, context).reshape(-1, self._length)
                native.kernels.separate(cells, starts, before, self._separators, self._separator)
                return cells
        return self._read(rows, rows + 1, context)

    def _separators_before(self, rows: Index) -> Index:
        if len(self) > len(self._separators):
            return np.searchsorted(self._separators, rows * self._length)
        return self._separators_before_each[rows]

    @cached_property
    def _separators_before_each(self) -> Index:
        return np.searchsorted(self._separators, np.arange(len(self)) * self._length)

    def _read(self, first_rows: Index, stop_rows: Index, context: ReadContext) -> Array:
        starts, stops = first_rows * self._length, stop_rows * self._length
        if self._separator is None and len(starts):
            return self._elements.read(starts, stops, context).reshape(-1, self._length)
        out = context.empty((int((stop_rows - first_rows).sum()), self._length), self._column.dtype)
        if len(out):
            rows = expand(first_rows, stop_rows - first_rows)
            step = max(1, _SEPARATED_AT_ONCE_BYTES // out[0].nbytes)
            parts = [slice(start, start + step) for start in range(0, len(rows), step)]
            plain = replace(context, memory=None)
            context.run(lambda part: self._separated(rows[part], out[part].reshape(-1), plain), parts)
        return out

    def _separated(self, rows: Index, out: Array, context: ReadContext) -> None:
        starts = rows * self._length
        before, after = (np.searchsorted(self._separators, edge) for edge in (starts, starts + self._length))
        places = self._separators[expand(before, after - before)]
        places += np.repeat(np.arange(len(rows)) * self._length - starts, after - before)
        out[places] = self._separator
        is_element = np.ones(len(out), bool)
        is_element[places] = False
        if len(some := np.flatnonzero(after - before < self._length)):
            out[is_element] = self._elements.read(
                (starts - before)[some], (starts + self._length - after)[some], context
            )


def _checked_separator(separator: Any, name: str, column: Column) -> Any:
    try:
        if np.ndim(separator) == 0:
            return cast_exactly(separator, column.dtype).item()
    except Misfit:
        pass
    raise InputError(
        f"separator={separator!r} must be one value that column {name!r} ({column.dtype}) can hold."
    )
