"""One column of many stores, end to end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store.core.joining import Recoding
from lumen_store.core.ragged import Ragged, interleave, join
from lumen_store.core.schema import Bounds, Cells, Column, joined_bounds
from lumen_store.core.spans import Array, Index, as_bytes, by_owner, edges_of, expand
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.storage.array import Part
from lumen_store.storage.codecs import checksum
from lumen_store.storage.context import ONE_THREAD, STREAMING, ReadContext
from lumen_store.storage.mapped import is_takeable
from lumen_store.storage.sources import TABLE_SHIFT, FlatCells, RowSource, join_sources

_MANY_PARTS = 8  # Threads then take a part each, and not a share of each part.


def join_columns(
    column: Column, parts: Sequence[StoredColumn], recodings: Sequence[Recoding | None], edges: Index
) -> StoredColumn:
    """Return parts as one column, given what turns each into that. `edges` are their first rows, and the end."""
    kind = JoinedCells if all(isinstance(part, FlatCells) for part in parts) else JoinedColumn
    return kind(column, parts, recodings, edges)


@dataclass(frozen=True, eq=False)
class _Recoded(RowSource):
    """A part whose cells are spelled in another way in the whole."""

    part: StoredColumn
    recoding: Recoding

    def take(self, rows: Index, context: ReadContext) -> Cells:
        cells: Cells = self.recoding.apply(self.part.take(rows, context))
        return cells


class JoinedColumn(StoredColumn):
    """A part is opened only once one of its rows is wanted."""

    def __init__(
        self,
        column: Column,
        parts: Sequence[StoredColumn],
        recodings: Sequence[Recoding | None],
        edges: Index,
    ) -> None:
        self._parts, self._recodings, self._edges = parts, recodings, edges
        self._sources = [
            part if recoding is None else _Recoded(part, recoding)
            for part, recoding in zip(parts, recodings, strict=True)
        ]
        self._lasting: dict[bool, RowSource] = {}
        super().__init__(self._joined_facts(column))

    def _joined_facts(self, column: Column) -> Facts:
        each, rows = [part.facts for part in self._parts], np.diff(self._edges)
        bounds: list[Bounds] = [one.bounds for one in each if one.bounds]
        digests = [one.digest for one in each if one.digest is not None]
        return replace(
            max(each, key=lambda one: (one.compression is not None, one.chunk_rows)),
            column=column,
            caution=next(filter(None, (one.caution for one in each)), ""),
            row_bytes=float(np.dot([one.row_bytes for one in each], rows) / max(rows.sum(), 1)),
            bounds=joined_bounds(bounds) if len(bounds) == len(each) and not any(self._recodings) else None,
            digest=checksum(as_bytes(np.array(digests, "<u8"))) if len(digests) == len(each) else None,
        )

    def configure(self, access: str) -> None:
        self._lasting = {}
        for part in self._parts:
            part.configure(access)

    def stored_bytes(self) -> int:
        return sum(part.stored_bytes() for part in self._parts)

    def slow_reason(self) -> str | None:
        return next(filter(None, (part.slow_reason() for part in self._parts)), None)

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        filled = np.flatnonzero(np.diff(self._edges)).tolist()
        return all(self._parts[place].is_scattered_cheaply(context) for place in filled)

    def is_cached(self, rows: Index) -> bool:
        owners, within = self._split(rows)
        return all(self._parts[owner].is_cached(within[mine]) for owner, mine in by_owner(owners))

    def take(self, rows: Index, context: ReadContext) -> Cells:
        if not len(rows):
            return self._sources[0].take(rows, context)
        return join_sources(self._sources, context, lasting=False).take(self._shifted(rows), context)

    def located(self, rows: Index, context: ReadContext) -> tuple[RowSource, Index]:
        if (source := self._lasting.get(context.streaming)) is None:
            source = self._lasting[context.streaming] = join_sources(self._sources, context, lasting=True)
        return source.located(self._shifted(rows), context)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        spans = self._spans_by_part(starts[stops > starts], stops[stops > starts])
        if len(spans) < 2:
            return self._read_from(*(spans or [(0, starts[:0], stops[:0])])[0], context)
        is_many = len(spans) >= _MANY_PARTS
        inner = replace(context, memory=None, pool=ONE_THREAD.pool if is_many else context.pool)
        empty = self._read_from(spans[0][0], starts[:0], stops[:0], inner)
        if not (isinstance(empty, np.ndarray) and is_takeable(empty)):
            pieces: list[Any] = [self._read_from(*one, inner) for one in spans]
            return join(pieces) if isinstance(empty, Ragged) else np.concatenate(pieces)
        # Each part's cells go to their place at once, so that a window is never held twice.
        places = edges_of(np.array([(stops - starts).sum() for _, starts, stops in spans])).tolist()
        out = context.empty((places[-1], *empty.shape[1:]), empty.dtype)

        def fill(number: int) -> None:
            out[places[number] : places[number + 1]] = self._read_from(*spans[number], inner)

        (context if is_many else ONE_THREAD).run(fill, range(len(spans)))
        return out

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        if any(one is not None and one.order is not None for one in self._recodings):
            cells: Array = np.asarray(self.take(rows, context))[
                np.ix_(np.arange(len(rows)), *map(np.asarray, part))
            ]
            return cells
        owners, within = self._split(rows)
        pieces: list[Any] = [
            self._in_common_numbers(owner, self._parts[owner].read_part(within[mine], part, context))
            for owner, mine in by_owner(owners)
        ]
        return np.concatenate(pieces)

    def _spans_by_part(self, starts: Index, stops: Index) -> list[tuple[int, Index, Index]]:
        edges, first = self._edges, self._split(starts)[0]
        counts = self._split(stops - 1)[0] - first + 1
        owners = expand(first, counts)
        starts = np.maximum(np.repeat(starts, counts), edges[owners]) - edges[owners]
        stops = np.minimum(np.repeat(stops, counts), edges[owners + 1]) - edges[owners]
        return [
            (owner, starts[mine], stops[mine])
            for owner, mine in by_owner(owners)
            if edges[owner + 1] > edges[owner]
        ]

    def _read_from(self, owner: int, starts: Index, stops: Index, context: ReadContext) -> Cells:
        return self._in_common_numbers(owner, self._parts[owner].read(starts, stops, context))

    def _in_common_numbers(self, owner: int, cells: Cells) -> Cells:
        recoding = self._recodings[owner]
        return cells if recoding is None else recoding.apply(cells)

    def _split(self, rows: Index) -> tuple[Index, Index]:
        """Return each row's part, and its number there."""
        owners = np.searchsorted(self._edges, rows, "right") - 1
        return owners, rows - self._edges[owners]

    def _shifted(self, rows: Index) -> Index:
        owners, within = self._split(rows)
        return owners << TABLE_SHIFT | within


class JoinedCells(JoinedColumn, FlatCells):
    """Variable cells, whose elements are numbered through all parts."""

    _parts: Sequence[Any]

    @cached_property
    def _bases(self) -> Index:
        """Each part's first element. A gap after each keeps any span from running into the next."""
        lasts = [np.arange(max(count - 1, 0), count) for count in np.diff(self._edges)]
        ends = [np.sum(part.spans(last, STREAMING)) for part, last in zip(self._parts, lasts, strict=True)]
        return edges_of(np.array(ends, np.int64) + 1)[:-1]

    def _by_part(self, places: Index) -> list[tuple[int, slice | Index]]:
        return by_owner(np.searchsorted(self._bases, places, "right") - 1)

    def spans(self, rows: Index, context: ReadContext) -> tuple[Index, Index]:
        (owners, within), found = self._split(rows), np.empty((2, len(rows)), np.int64)
        for owner, mine in by_owner(owners):
            found[:, mine] = self._parts[owner].spans(within[mine], context)
        return found[0] + self._bases[owners], found[1]

    def elements(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        groups, pieces = self._by_part(starts) or [(0, slice(0))], []
        for owner, mine in groups:
            first, end = starts[mine] - self._bases[owner], stops[mine] - self._bases[owner]
            values = self._parts[owner].elements(first, end, replace(context, memory=None))
            pieces.append(self._in_common_numbers(owner, Ragged(values, edges_of(end - first))))
        joined = interleave(pieces, [mine for _, mine in groups])
        assert isinstance(joined, Ragged)
        return np.asarray(joined.values)

    def shapes(self, rows: Index, context: ReadContext) -> Index | None:
        owners, within = self._split(rows)
        shapes = np.empty((len(rows), len(self.facts.column.shape)), np.int64)
        for owner, mine in by_owner(owners):
            if (found := self._parts[owner].shapes(within[mine], context)) is None:
                return None
            shapes[mine] = found
        return shapes

    def has_cached(self, places: Index) -> bool:
        groups = self._by_part(places)
        return all(self._parts[owner].has_cached(places[mine] - self._bases[owner]) for owner, mine in groups)
