"""Columns as the engine reads them. Text stays `uint8` cells until a batch is handed out."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lumen_store.core.errors import CorruptStoreError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Bounds, Cells, Column, fixed_shape
from lumen_store.core.spans import (
    Array,
    Index,
    distinct,
    edges_of,
    expand,
    gather_spans,
    group_edges,
    is_sorted,
    merge,
)
from lumen_store.format.parts import as_selector, cut_out, read_inside_cells, row_views, select
from lumen_store.storage.array import Part, StoredArray
from lumen_store.storage.context import ONE_THREAD, ReadContext
from lumen_store.storage.mapped import WIDE_ROW_BYTES, MappedArray
from lumen_store.storage.sources import FlatCells, InMemory, RowSource

_OFFSETS_GAP = 8  # Offsets that lie this close are read together.
_BLOCK_SLABS = 4  # Work for several threads.


@dataclass(frozen=True)
class Facts:
    """What metadata says of a column.

    Attributes:
        row_bytes: The mean size of a row in memory.
        chunk_rows: The rows that are stored, and decoded, together.
        split_rows: A chunk holds only part of each of its rows.
        caution: What to warn of when the column is opened.
        coding: Text that says how another tool's numbers are still to be read. Only equal ones may be joined.
        bounds: `None` where they were not recorded.
        digest: A checksum of all of its content, where one was recorded.
    """

    column: Column
    row_bytes: float
    chunk_rows: int
    compression: str | None
    bounds: Bounds | None = None
    digest: int | None = None
    split_rows: bool = False
    caution: str = ""
    coding: str = ""


class StoredColumn(RowSource):
    """The rows of one column of an open store."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    @abstractmethod
    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        """Return sorted, separate spans of rows, end to end."""

    @abstractmethod
    def configure(self, access: str) -> None:
        """Choose how the bytes are read, and let go of any maps."""

    @abstractmethod
    def stored_bytes(self) -> int:
        """Return the column's size in its files."""

    def slow_reason(self) -> str | None:
        """Return why zarr or h5py must read this column, if they must."""
        return None

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        """Say whether rows cost about as little in any order as in runs."""
        return False

    def is_cached(self, rows: Index) -> bool:
        """See `StoredArray.is_cached`."""
        return True

    def view(self, start: int, stop: int) -> Array | None:
        """Return rows as a read-only view of a map, if they lie in one piece."""
        return None

    def take(self, rows: Index, context: ReadContext) -> Cells:
        """Return rows in any order, reading each once."""
        if not len(rows):
            return self.read(rows, rows, context)
        rising, order = distinct(rows)
        spans = merge(rising, rising + 1)[:2]
        if order is None:
            return self.read(*spans, context)
        return InMemory(self.read(*spans, replace(context, memory=None))).take(order, context)

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        """Return the same part of some fixed cells. `rows` rise, and there is at least one."""
        out = np.empty((len(rows), *map(len, part)), self.facts.column.dtype)
        for block in blocks_of(rows, self.facts, _BLOCK_SLABS * context.slab_bytes):
            cells = self.take(rows[block], context)
            assert isinstance(cells, np.ndarray)
            out[block] = cut_out(cells, part)
        return out

    def sample(self, rows: Index, context: ReadContext) -> Cells:
        """Return what tells some rows from other data: their cells, or part of each if they are too large."""
        return self.take(rows, context)


def blocks_of(rows: Index, facts: Facts, size: float) -> list[slice]:
    """Cut rising rows into blocks of about `size` bytes, or more so that no chunk is in two."""
    chunks = group_edges(np.diff(rows // facts.chunk_rows) != 0)
    edges = chunks[group_edges(np.diff(chunks[:-1] * facts.row_bytes // size) != 0)]
    return [slice(*pair) for pair in pairwise(edges.tolist())]


def native(values: Array) -> Array:
    """Return values in this machine's byte order."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


class FixedColumn(StoredColumn):
    """One array, with a cell in each row."""

    def __init__(self, facts: Facts, data: StoredArray, stored_bytes: int) -> None:
        super().__init__(facts)
        self._data, self._stored_bytes = data, stored_bytes
        self._wide = data.spec.codec is None and data.spec.row_bytes >= WIDE_ROW_BYTES and not data.verify

    def configure(self, access: str) -> None:
        self._data.configure(access)

    def stored_bytes(self) -> int:
        return self._stored_bytes

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return self._wide or self._data.mapped(context) is not None

    def is_cached(self, rows: Index) -> bool:
        return self._data.is_cached(rows)

    def mapped(self, context: ReadContext) -> MappedArray | None:
        return self._data.mapped(context)

    def view(self, start: int, stop: int) -> Array | None:
        mapped = self._data.mapped(ReadContext())
        return mapped.view(start, stop) if mapped and self._data.spec.dtype.isnative else None

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        return native(self._data.read(starts, stops, context))

    def take(self, rows: Index, context: ReadContext) -> Cells:
        if len(rows) and (mapped := self._data.mapped(context)):
            return native(mapped.take(rows, context))
        return self.read(rows, rows + 1, context) if self._wide else super().take(rows, context)

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        if not self._wide:
            return super().read_part(rows, part, context)
        out = np.empty((len(rows), *map(len, part)), self.facts.column.dtype)
        if mapped := self._data.mapped(context):
            for place, cell in enumerate(row_views(mapped, rows)):
                out[place] = select(cell, tuple(map(as_selector, part)))
        else:
            read_inside_cells(self._data, rows, part, out, context)
        return out


class ConvertedColumn(StoredColumn):
    """A column of fixed cells, each of which `convert` makes from that of another column."""

    def __init__(self, facts: Facts, source: StoredColumn, convert: Callable[[Array], Array]) -> None:
        super().__init__(facts)
        self._source, self._convert = source, convert

    def configure(self, access: str) -> None:
        self._source.configure(access)

    def stored_bytes(self) -> int:
        return self._source.stored_bytes()

    def slow_reason(self) -> str | None:
        return self._source.slow_reason()

    def is_cached(self, rows: Index) -> bool:
        return self._source.is_cached(rows)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        column, rows = self.facts.column, expand(starts, stops - starts)
        out = context.empty((len(rows), *fixed_shape(column)), column.dtype)
        aside = replace(context, memory=None)

        def convert(block: slice) -> None:
            cells, target = self._source.take(rows[block], aside), out[block]
            assert isinstance(cells, np.ndarray)
            aside.fill(target, lambda some: np.copyto(target[some], self._convert(cells[some])))

        widest = max(self.facts, self._source.facts, key=lambda facts: facts.row_bytes)
        context.run(convert, blocks_of(rows, widest, context.slab_bytes) if out.size else [])
        return out


class VariableColumn(StoredColumn, FlatCells):
    """The arrays `values` and `offsets`, and `shapes` for cells of several axes."""

    def __init__(self, facts: Facts, label: str, arrays: dict[str, StoredArray], stored_bytes: int) -> None:
        super().__init__(facts)
        self._label, self._arrays, self._stored_bytes = label, arrays, stored_bytes

    def configure(self, access: str) -> None:
        for array in self._arrays.values():
            array.configure(access)

    def stored_bytes(self) -> int:
        return self._stored_bytes

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return all(array.mapped(context) for array in self._arrays.values())

    def is_cached(self, rows: Index) -> bool:
        offsets, values = self._arrays["offsets"], self._arrays["values"]
        # A read of the offset would cache it, so the rows' values are looked for where they would be on average.
        return offsets.is_cached(rows) and values.is_cached(
            (rows * (values.spec.rows / offsets.spec.rows)).astype(np.int64)
        )

    def has_cached(self, places: Index) -> bool:
        return self._arrays["values"].is_cached(places)

    def spans(self, rows: Index, context: ReadContext) -> tuple[Index, Index]:
        if not len(rows):
            return rows, rows
        if offsets := self._arrays["offsets"].mapped(context):
            starts, stops = offsets.take(rows, ONE_THREAD), offsets.take(rows + 1, ONE_THREAD)
        else:
            rising, order = distinct(rows)
            firsts, lasts, _ = merge(rising, rising + 2, _OFFSETS_GAP)
            edges = self._arrays["offsets"].read(firsts, lasts, replace(context, memory=None))
            spans = np.searchsorted(firsts, rising, "right") - 1
            places = rising + (edges_of(lasts - firsts)[:-1] - firsts)[spans]
            places = places if order is None else places[order]
            starts, stops = edges[places], edges[places + 1]
        self._require_sound(starts, stops, (stops >= starts).all())
        return starts, stops - starts

    def elements(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        values = self._arrays["values"]
        if values.mapped(context) or is_sorted(starts):
            return native(values.read(starts, stops, context))
        order, lengths = np.argsort(starts), stops - starts
        found = values.read(starts[order], stops[order], replace(context, memory=None))
        return native(gather_spans(found, edges_of(lengths[order])[np.argsort(order)], lengths)[0])

    def shapes(self, rows: Index, context: ReadContext) -> Index:
        starts, lengths = self.spans(rows, context)
        if "shapes" not in self._arrays:
            return lengths[:, None]
        rising, order = distinct(rows)
        shapes = native(self._arrays["shapes"].read(*merge(rising, rising + 1)[:2], context))
        shapes = shapes if order is None else shapes[order]
        self._require_sound(
            starts, starts + lengths, (shapes >= 0).all() and (shapes.prod(axis=1) == lengths).all()
        )
        return shapes

    def leading_view(self, start: int, stop: int, context: ReadContext) -> Array | None:
        mapped = self._arrays["values"].mapped(context)
        return mapped.view(start, mapped.end_of_piece(start, stop)) if mapped else None

    def _spans(self, starts: Index, stops: Index, context: ReadContext) -> tuple[Index, Index, Index]:
        """Return where the values of spans of rows start and stop, and the length of each cell."""
        edges = self._arrays["offsets"].read(starts, stops + 1, replace(context, memory=None))
        firsts = edges_of(stops - starts + 1)
        return edges[firsts[:-1]], edges[firsts[1:] - 1], np.delete(np.diff(edges), firsts[1:-1] - 1)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Ragged:
        shapes = self._arrays["shapes"].read(starts, stops, context) if "shapes" in self._arrays else None
        return self._cells(*self._spans(starts, stops, context), shapes, context)

    def take(self, rows: Index, context: ReadContext) -> Cells:
        maps = {part: array.mapped(context) for part, array in self._arrays.items()} if len(rows) else {}
        if not all(maps.values()) or not (offsets := maps.get("offsets")):
            return super().take(rows, context)
        starts, stops = offsets.take(rows, ONE_THREAD), offsets.take(rows + 1, ONE_THREAD)
        shapes = mapped.take(rows, ONE_THREAD) if (mapped := maps.get("shapes")) else None
        return self._cells(starts, stops, stops - starts, shapes, context)

    def _cells(
        self, starts: Index, stops: Index, lengths: Index, shapes: Array | None, context: ReadContext
    ) -> Ragged:
        values = self._arrays["values"]
        shapes = lengths[:, None] if shapes is None else native(shapes)
        assert self.facts.bounds is not None
        fits = ((shapes >= 0) & (shapes <= self.facts.bounds.max_shape)).all()
        self._require_sound(starts, stops, fits and (shapes.prod(axis=1) == lengths).all())
        return Ragged(native(values.read(starts, stops, context)), edges_of(lengths), shapes)

    def _require_sound(self, starts: Index, stops: Index, lengths_agree: object) -> None:
        """Unchecked offsets would lead outside the map."""
        if not (
            lengths_agree
            and starts.min(initial=0) >= 0
            and stops.max(initial=0) <= self._arrays["values"].spec.rows
        ):
            raise CorruptStoreError(
                f"{self._label}: the offsets or shapes of its cells are damaged. "
                "Run `lumen-store verify` to list all damage."
            )
