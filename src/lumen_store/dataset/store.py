"""An open store as the table at the bottom of views."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError, StoreChangedError, warn
from lumen_store.core.schema import (
    Bounds,
    Cells,
    Meaning,
    element_bytes,
    is_variable,
    require_columns,
)
from lumen_store.core.spans import Array, Index, distinct, expand, merge
from lumen_store.dataset.meanings import meanings_of
from lumen_store.dataset.opening import open_table
from lumen_store.dataset.samples import sample_digest
from lumen_store.dataset.seals import seal_of
from lumen_store.dataset.table import Table
from lumen_store.engine.node import Grain, Identity, Leaf
from lumen_store.engine.resolved import Held, Names
from lumen_store.format.address import is_remote
from lumen_store.format.columns import StoredColumn
from lumen_store.format.manifest import Manifest
from lumen_store.plan.budget import Geometry
from lumen_store.plan.cover import cover, gaps_are_small
from lumen_store.storage.array import Part
from lumen_store.storage.context import ReadContext
from lumen_store.storage.mapped import WIDE_ROW_BYTES
from lumen_store.storage.sources import FlatCells, InMemory
from lumen_store.views.stats import scan_bounds

_COSTLY_CHUNK_BYTES = 32 << 10
_NARROW_SHARE = 1 / 32  # Of a row's bytes.
_OFFSET_BYTES = 8
_PROBED_COLUMNS = 4


class StoreNode(Leaf):
    """All rows of a snapshot. It pickles by reference, as the `options` that it was opened with.

    Only `open` gives those at the start, and so only its caller is warned of times that stay numbers.
    """

    is_plain = True

    def __init__(
        self, table: Table, access: str = "auto", options: Mapping[str, object] | None = None
    ) -> None:
        table.configure(access)
        self.table, self._access, self.options = table, access, dict(options or {})
        self._scanned: dict[str, Bounds] = {}
        self._closed = [False]  # Shared with the copies that `showing` makes.
        self._rows, self.marks, self.attrs = table.rows, table.marks, table.attrs
        self.links = table.links
        self.columns = {name: table.columns[name].facts.column for name in table.shown}
        if options is not None:
            for caution in dict.fromkeys(table.columns[name].facts.caution for name in table.shown):
                if caution:
                    warn(caution)

    def __len__(self) -> int:
        return self._rows

    def __reduce__(self) -> tuple[object, ...]:
        return _reopen, self._reference(self.options)

    def _reference(self, options: dict[str, Any]) -> tuple[Any, ...]:
        """Return the arguments with which `_reopen` gives this snapshot."""
        shown = None if tuple(self.columns) == self.table.shown else tuple(self.columns)
        states = [manifest.untagged() for manifest in self.table.manifests]
        return self.table.location, self._access, options, self._rows, states, shown

    def verified(self) -> StoreNode:
        """Return the same snapshot, each read of which is checked against the checksums, if it has any."""
        if self._closed[0] or self.options.get("verify") or not self.table.manifests:
            return self
        return _reopen(*self._reference(self.options | {"verify": True}))

    def close(self) -> None:
        """Release the maps, and refuse to read."""
        self._closed[0] = True
        self.table.configure("read")

    def showing(self, names: Iterable[str]) -> StoreNode:
        """Return the same snapshot with other columns."""
        other = object.__new__(StoreNode)
        vars(other).update(
            vars(self), columns={name: self.table.columns[name].facts.column for name in names}
        )
        return other

    def with_column(self, name: str) -> StoreNode:
        return self.showing(require_columns(name, self.table.columns, self.table.address))

    def meanings(self) -> Mapping[str, Meaning]:
        return meanings_of(self.table)

    def stored_with(self, image: str, role: str) -> tuple[str, ...]:
        return self.table.stored_with(image, role)

    def bounds(self, column: str) -> Bounds:
        stored = self.table.columns[require_columns(column, self.table.columns, self.table.address)[0]]
        if stored.facts.bounds is None and column not in self._scanned:
            self._scanned[column] = scan_bounds(self.with_column(column), column)
        return stored.facts.bounds or self._scanned[column]

    def geometry(self, columns: Names) -> Geometry:
        facts = [self.table.columns[name].facts for name in self.named(columns)]
        widest = max(facts, key=lambda one: one.row_bytes)
        costly = [
            one.chunk_rows
            for one in facts
            if (one.compression or one.split_rows)
            and (one is widest or one.row_bytes * one.chunk_rows > _COSTLY_CHUNK_BYTES)
        ]
        row_bytes = max(sum(one.row_bytes for one in facts), 1)
        return Geometry(row_bytes, max(costly, default=widest.chunk_rows), bool(costly), self._rows)

    def identity(self, columns: Names) -> Identity:
        digests = {name: one.facts.digest for name, one in self._stored(columns).items()}
        values = {name: sample_digest(self.table, name) if d is None else d for name, d in digests.items()}
        return Identity(values, self._rows)

    def unmarked_rows(self, name: str) -> int:
        return max(0, self._rows - self.marks[name].rows) if name in self.marks else 0

    def is_sealed(self, name: str) -> bool:
        seal = self.marks[name].seal if name in self.marks else None
        return seal is not None and seal == seal_of(name, self.marks, self.links, self.table.manifests)

    def mapped_slice(self, name: str, start: int, stop: int) -> Array | None:
        return self._stored((name,))[name].view(start, stop)

    def grain(self, name: str) -> Grain:
        facts = self.table.columns[name].facts
        if facts.split_rows:
            return Grain.BOX
        if facts.row_bytes < WIDE_ROW_BYTES:
            return Grain.ROWS
        if facts.compression:
            return Grain.SLAB if is_variable(facts.column) and facts.chunk_rows == 1 else Grain.ROWS
        location = self.table.location
        return (
            Grain.SLAB if is_remote(location[0] if isinstance(location, tuple) else location) else Grain.BOX
        )

    def read_part(self, name: str, rows: Index, part: Part, context: ReadContext) -> Array:
        return self._stored((name,))[name].read_part(rows, part, context)

    @property
    def origin(self) -> Hashable:
        return self.table.location

    def layout_key(self, columns: Names) -> Hashable:
        stored = ((name, self.table.columns[name]) for name in self.named(columns))
        return tuple((name, one.facts.column, type(one)) for name, one in stored)

    def is_cached(self, rows: Index, columns: Names) -> bool:
        by_width = sorted(self._stored(columns).values(), key=lambda one: -one.facts.row_bytes)
        return all(one.is_cached(rows) for one in by_width[:_PROBED_COLUMNS])

    def variable_bytes(self, rows: Index, columns: Names, context: ReadContext) -> tuple[Index, float] | None:
        sizes, mean = [], 0.0
        for one in self._stored(columns).values():
            if isinstance(one, FlatCells):
                sizes.append(one.spans(rows, context)[1] * element_bytes(one.facts.column) + _OFFSET_BYTES)
                mean += one.facts.row_bytes
        return (np.sum(sizes, axis=0), mean) if sizes else None

    def flat_cells(self, name: str) -> FlatCells | None:
        column = self._stored((name,))[name]
        return column if isinstance(column, FlatCells) else None

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        stored, address = self._stored(columns), self.table.address
        held = {name: Held(one, rows, one.facts.column, address) for name, one in stored.items()}
        if not ahead or not len(rows):
            return held
        if names := tuple(name for name, one in stored.items() if not one.is_scattered_cheaply(context)):
            starts, stops, slots = self._cover(rows, names, context)
            for name, cells in _read_columns(
                {name: stored[name] for name in names}, starts, stops, context
            ).items():
                held[name] = Held(InMemory(cells), slots, stored[name].facts.column, address)
        return held

    def _cover(
        self, rows: Index, names: tuple[str, ...], context: ReadContext
    ) -> tuple[Index, Index, Index | None]:
        """Return the spans to read, and each row's place in them unless it is its own."""
        (rising, order), geometry = distinct(rows), self.geometry(names)
        starts, stops, slots = cover(
            rising, self._rows, geometry.chunk_rows, geometry.row_bytes, context.gap_factor
        )
        if slots is not None and any(is_variable(self.table.columns[name].facts.column) for name in names):
            sizes = self.variable_bytes(expand(starts, stops - starts), names, context)
            if sizes and not gaps_are_small(sizes[0], slots, context.gap_factor):
                (starts, stops, _), slots = merge(rising, rising + 1), None
        return starts, stops, slots if order is None else order if slots is None else slots[order]

    def _stored(self, columns: Names) -> dict[str, StoredColumn]:
        if self._closed[0]:
            raise InputError(f"{self.table.address} has been closed. Open it again.")
        return {name: self.table.columns[name] for name in self.named(columns)}


def _read_columns(
    stored: Mapping[str, StoredColumn], starts: Index, stops: Index, context: ReadContext
) -> dict[str, Cells]:
    """Read the same spans of each column. Narrow ones go beside the others, which so never wait for them."""
    names = sorted(stored, key=lambda name: stored[name].facts.row_bytes)
    sizes = np.cumsum([stored[name].facts.row_bytes for name in names])
    narrow = int(np.searchsorted(sizes, _NARROW_SHARE * sizes[-1]))
    cells: dict[str, Cells] = {}

    def read(job: tuple[list[str], ReadContext]) -> None:
        for name in job[0]:
            cells[name] = stored[name].read(starts, stops, job[1])

    context.run(
        read,
        [(names[narrow:], context), (names[:narrow], replace(context, memory=None))][: 2 if narrow else 1],
    )
    return cells


def _reopen(
    location: str, access: str, options: dict[str, Any], rows: int, states: list[Manifest], shown: Names
) -> StoreNode:
    """Open the snapshot that was pickled. As for any reader, a changed column fails only once it is read."""
    table = open_table(location, states=states, **options)
    if table.rows != rows or len(table.manifests) != len(states):
        raise StoreChangedError(f"{location} was replaced after this dataset was pickled.")
    node = StoreNode(table, access)
    node.options = options
    return node if shown is None else node.showing(shown)
