"""A sparse column: variable cells whose every element has an index. Ours and AnnData's are read alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.errors import CorruptStoreError
from lumen_store.core.ragged import SparseRows
from lumen_store.core.schema import Cells, sparse_width
from lumen_store.core.spans import Array, Index, edges_of, expand, gather_spans
from lumen_store.format.columns import Facts, StoredColumn, native
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import FlatCells


@dataclass(frozen=True)
class SparseParts:
    """The arrays of a matrix, each read as a column of numbers.

    Attributes:
        entries: The length of `values` and of `indices`.
        check: Raises if the arrays can't be trusted. It is called before each read.
    """

    values: StoredColumn
    indices: StoredColumn
    offsets: StoredColumn
    rows: int
    entries: int
    check: Callable[[], None] = lambda: None


def damaged(label: str, problem: str) -> CorruptStoreError:
    """Return the error for arrays that make no matrix."""
    return CorruptStoreError(
        f"{label}: {problem}, so the sparse matrix is damaged. Restore it from a copy, or write it again."
    )


def _entries(array: StoredColumn, starts: Index, stops: Index, context: ReadContext) -> Array:
    if mapped := array.mapped(context):
        return native(mapped.gather(starts, stops))
    return np.asarray(array.read(starts, stops, context))


class SparseColumn(StoredColumn, FlatCells):
    """Checks all offsets and indices that it reads, since SciPy would follow them outside its memory."""

    def __init__(self, facts: Facts, label: str, parts: SparseParts) -> None:
        super().__init__(facts)
        self._label, self._parts, self._width = label, parts, sparse_width(facts.column)
        self._arrays = parts.values, parts.indices, parts.offsets

    def configure(self, access: str) -> None:
        for array in self._arrays:
            array.configure(access)

    def stored_bytes(self) -> int:
        return sum(array.stored_bytes() for array in self._arrays)

    def slow_reason(self) -> str | None:
        return self._parts.values.slow_reason() or self._parts.indices.slow_reason()

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return all(array.mapped(context) for array in self._arrays)

    def is_cached(self, rows: Index) -> bool:
        # A read of the offset would cache it, so the entries are looked for where they would be on average.
        places = (rows * (self._parts.entries / max(self._parts.rows, 1))).astype(np.int64)
        return self._parts.offsets.is_cached(rows) and self.has_cached(places)

    def has_cached(self, places: Index) -> bool:
        return self._parts.values.is_cached(places) and self._parts.indices.is_cached(places)

    def spans(self, rows: Index, context: ReadContext) -> tuple[Index, Index]:
        self._parts.check()
        edges = self._parts.offsets.take(np.concatenate((rows, rows + 1)), replace(context, memory=None))
        starts, stops = np.asarray(edges, np.int64).reshape(2, -1)
        if (wrong := (starts < 0) | (stops < starts) | (stops > self._parts.entries)).any():
            raise damaged(self._label, f"row {rows[wrong.argmax()]:,} has an impossible `indptr`")
        return starts, stops - starts

    def elements(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        order, lengths = np.argsort(starts), stops - starts
        found = np.asarray(self._parts.values.read(starts[order], stops[order], context))
        return gather_spans(found, edges_of(lengths[order])[np.argsort(order)], lengths)[0]

    def read(self, starts: Index, stops: Index, context: ReadContext) -> SparseRows:
        rows, edges = expand(starts, stops - starts), np.unique(edges_of(stops - starts))
        firsts, lengths = self.spans(rows, context)
        starts, stops = firsts[edges[:-1]], (firsts + lengths)[edges[1:] - 1]
        if (wrong := starts[1:] < stops[:-1]).any():
            raise damaged(self._label, f"`indptr` falls before row {rows[edges[wrong.argmax() + 1]]:,}")
        return self._rows(rows, lengths, starts, stops, context)

    def take(self, rows: Index, context: ReadContext) -> Cells:
        if not self.is_scattered_cheaply(context):
            return super().take(rows, context)
        starts, lengths = self.spans(rows, context)
        return self._rows(rows, lengths, starts, starts + lengths, context)

    def _rows(
        self, rows: Index, lengths: Index, starts: Index, stops: Index, context: ReadContext
    ) -> SparseRows:
        """Return rows whose entries lie in the given spans."""
        filled, offsets = stops > starts, edges_of(lengths)
        indices = _entries(self._parts.indices, starts[filled], stops[filled], context)
        # Seen as unsigned, a negative index is too large, so one pass finds both faults.
        unsigned = indices.view(f"u{indices.itemsize}")
        limit = min(self._width, np.iinfo(indices.dtype).max + 1)
        if len(indices) and int(unsigned.max()) >= limit:
            place = unsigned.argmax()
            row = rows[np.searchsorted(offsets, place, "right") - 1]
            raise damaged(
                self._label,
                f"row {row:,} has the index {indices[place]:,}, and a row has {self._width:,} places",
            )
        values = _entries(self._parts.values, starts[filled], stops[filled], context)
        return SparseRows(values, offsets, indices, self._width)
