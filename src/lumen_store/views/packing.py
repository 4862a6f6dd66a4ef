"""A view that joins the cells of some columns into rows of one length."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, Bounds, Column, cell_bytes, listing, whole_number
from lumen_store.core.spans import Array, Index, distinct
from lumen_store.engine.node import Identity, Leaf, Node
from lumen_store.engine.resolved import Held, Names
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import InMemory, RowSource
from lumen_store.views.column import column_named
from lumen_store.views.copying import Verified
from lumen_store.views.documents import PADDING_POSITION, Arrangement, EndToEnd, Filling, Whole
from lumen_store.views.elements import Elements, elements_of
from lumen_store.views.lengths import row_in_store


@dataclass(frozen=True)
class Packing:
    """The arguments of `Dataset.pack_sequences`, checked. `fillings` has an entry for each column."""

    fillings: Mapping[str, Filling]
    length: int
    separated: bool
    whole: bool
    positions: str | None


def pack(
    parent: Node,
    columns: str | Iterable[str],
    length: int,
    *,
    separator: object,
    whole: bool,
    pad: object,
    positions: str | None,
) -> PackedSequences:
    """See `Dataset.pack_sequences`."""
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"pack_sequences needs the names of one or more different columns, not {names!r:.80}."
        )
    if positions is not None and (not isinstance(positions, str) or positions in ("", *names)):
        raise InputError(
            f'positions={positions!r} must be a name for the column that it adds, such as "positions".'
        )
    packed = {name: _packable_column(parent, name) for name in names}
    separators = {} if separator is None else _by_column("separator", separator, packed, default=None)
    pads = _by_column("pad", pad, packed, default=0)
    fillings = {name: Filling(packed[name].dtype, separators.get(name), pads[name]) for name in names}
    packing = Packing(fillings, whole_number("length", length, 1), bool(separators), bool(whole), positions)
    return PackedSequences(parent, packing)


class PackedSequences(Leaf):
    """The packed rows. Where the documents go is worked out from their lengths, when that is first needed."""

    is_plain = True

    def __init__(self, parent: Node, packing: Packing) -> None:
        self._parent, self._packing = parent, packing
        self._names = tuple(packing.fillings)
        columns = {
            name: Column(filling.dtype, (packing.length,), classes=column_named(parent, name).classes)
            for name, filling in packing.fillings.items()
        }
        if packing.positions:
            columns[packing.positions] = Column(np.int64, (packing.length,))
        self.columns, self.attrs, self.links = columns, dict(parent.attrs), parent.links

    def __reduce__(self) -> tuple[object, ...]:
        return PackedSequences, (self._parent, self._packing)

    def verified(self) -> PackedSequences:
        """See `Verifiable`."""
        return PackedSequences(Verified(self._parent), self._packing)

    @cached_property
    def _elements(self) -> dict[str, Elements]:
        fillings = self._packing.fillings
        return {name: elements_of(self._parent, name, fillings[name].dtype) for name in self._names}

    @cached_property
    def _layout(self) -> Arrangement:
        packing, first = self._packing, self._elements[self._names[0]]
        if packing.whole:
            edges = self._agreed_edges()
            self._require_fit(edges)
            return Whole(edges, packing.length, separated=packing.separated)
        if len(self._names) > 1:
            self._agreed_edges()
        return EndToEnd(first, packing.length, separated=packing.separated)

    def _agreed_edges(self) -> Index:
        """Return where each document starts, which must be the same in all columns."""
        first, *others = self._names
        edges = self._elements[first].cell_edges()
        for name in others:
            own = self._elements[name].cell_edges()
            if not np.array_equal(own, edges):
                row = int((own != edges).argmax()) - 1
                found, expected = own[row + 1] - own[row], edges[row + 1] - edges[row]
                raise InputError(
                    f"Column {name!r}, row {row_in_store(self._parent, name, row):,}: it has {found:,} values, but "
                    f"column {first!r} has {expected:,}. Columns that are packed together need one length in each row."
                )
        return edges

    def _require_fit(self, edges: Index) -> None:
        packing, name = self._packing, self._names[0]
        lengths = np.diff(edges)
        lengths += int(packing.separated)
        too_long = np.flatnonzero(lengths > packing.length)
        if len(too_long):
            counted = " with its separator" if packing.separated else ""
            raise InputError(
                f"Column {name!r}, row {row_in_store(self._parent, name, int(too_long[0])):,}: its "
                f"{lengths[too_long[0]]:,} values{counted} don't fit a row of {packing.length:,}, and whole=True cuts "
                f"no document. {len(too_long):,} of {len(lengths):,} are too long. Pass a length of {lengths.max():,}, "
                "shorten them with map, or leave them out with select."
            )

    def __len__(self) -> int:
        return len(self._layout)

    def _stored(self, columns: Names) -> tuple[str, ...]:
        return tuple(name for name in self.named(columns) if name != self._packing.positions)

    def geometry(self, columns: Names) -> Geometry:
        cells = self._parent.geometry(self._stored(columns) or self._names)
        if not cells.row_bytes:
            return cells
        row_bytes = sum(cell_bytes(self.columns[name]) for name in self.named(columns) or self._names)
        rows_a_cell = len(self) / max(len(self._parent), 1)
        chunk_rows = max(self._layout.pool_rows, round(cells.chunk_rows * rows_a_cell))
        return Geometry(row_bytes, chunk_rows, cells.whole_chunks, round(cells.stored_rows * rows_a_cell))

    def identity(self, columns: Names) -> Identity:
        packing, cells = self._packing, self._parent.identity(self._names)
        fillings = [[one.separator, one.pad] for one in packing.fillings.values()]
        values = {**cells.values, packing.positions: "positions"} if packing.positions else cells.values
        return Identity(values, [cells.selection, packing.length, packing.whole, repr(fillings)])

    def bounds(self, column: str) -> Bounds:
        packing = self._packing
        added: list[Any]
        if column == packing.positions:
            longest = self._parent.bounds(self._names[0]).max_shape[0] + int(packing.separated)
            added = [0, max(longest - 1, 0), PADDING_POSITION if packing.whole else None]
        else:
            cells, filling = self._parent.bounds(column), packing.fillings[column]
            added = [cells.min, cells.max, filling.separator, filling.pad if packing.whole else None]
        values = [value for value in added if value is not None]
        return Bounds(min(values, default=None), max(values, default=None), (packing.length,), packing.length)

    def with_column(self, name: str) -> Node:
        if name in self._parent.marks:
            raise InputError(
                f"A packed row joins several rows, so it has no {name!r}. Select first, and then pack."
            )
        return super().with_column(name)

    def layout_key(self, columns: Names) -> Hashable:
        return tuple((name, self.columns[name]) for name in self.named(columns))

    def is_cached(self, rows: Index, columns: Names) -> bool:
        places = self._layout.first_elements(rows)
        wanted = [self._elements[name] for name in self._stored(columns)]
        return all(elements.is_cached(places[places < elements.count]) for elements in wanted)

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        return {name: self._held(name, rows, context, ahead) for name in self.named(columns)}

    def _held(self, name: str, rows: Index, context: ReadContext, ahead: bool) -> Held:
        if name == self._packing.positions:
            return Held(_Positions(self._layout, self._packing.length), rows)
        elements = self._elements[name]
        source = _Values(self._layout, self._packing.length, elements, self._packing.fillings[name])
        is_on_disk = ahead and len(rows) and self._parent.geometry((name,)).row_bytes
        if not is_on_disk or elements.is_scattered_cheaply(context):
            return Held(source, rows)
        rising, slots = distinct(rows)
        return Held(InMemory(source.take(rising, context)), slots)


@dataclass(frozen=True, eq=False)
class _Values(RowSource):
    layout: Arrangement
    length: int
    elements: Elements
    filling: Filling

    def take(self, rows: Index, context: ReadContext) -> Array:
        if not len(rows):
            return np.empty((0, self.length), self.filling.dtype)
        return self.layout.read(self.elements, self.filling, rows, context)


@dataclass(frozen=True, eq=False)
class _Positions(RowSource):
    layout: Arrangement
    length: int

    def take(self, rows: Index, context: ReadContext) -> Array:
        if not len(rows):
            return np.empty((0, self.length), np.int64)
        return self.layout.positions(rows, context)


def _packable_column(parent: Node, name: str) -> Column:
    column = column_named(parent, name)
    if len(column.shape) != 1 or column.sparse:
        advice = " Tokenise the text first." if column.dtype is str else ""
        raise InputError(
            f"pack_sequences needs dense cells of one axis, but column {name!r} is {column!r}.{advice}"
        )
    return column


def _by_column(
    argument: str, given: object, columns: Mapping[str, Column], *, default: object
) -> dict[str, object]:
    """Return each column's value, from one for all or a dict. Without a default, a dict must name them all."""
    values = given if isinstance(given, Mapping) else dict.fromkeys(columns, given)
    if values.keys() - columns.keys() or (default is None and columns.keys() - values.keys()):
        raise InputError(f"{argument}={given!r} must name the columns that are packed: {listing(columns)}.")
    checked = {
        name: _checked_value(argument, values.get(name, default), name, columns[name].dtype)
        for name in columns
    }
    for name, value in checked.items():
        _require_class(argument, value, name, columns[name])
    return checked


def _require_class(argument: str, value: object, name: str, column: Column) -> None:
    """Refuse a number that would become some class where the classes are renumbered, as in a join."""
    if column.classes is not None and value not in range(MISSING_CLASS, len(column.classes)):
        raise InputError(
            f"Column {name!r} has classes, so {argument} must be the number of one, or -1 for none, and not {value}. "
            f"Pass -1, and let an adapter replace it: Field({name!r}, fill={value})."
        )


def _checked_value(argument: str, value: Any, name: str, dtype: np.dtype[np.generic]) -> object:
    try:
        if value is not None and np.ndim(value) == 0:
            return cast_exactly(value, dtype).item()
    except Misfit:
        pass
    raise InputError(
        f"{argument}={value!r} must be one value that column {name!r} ({dtype}) can hold. "
        f"A dict gives each column its own, as in {argument}={{{name!r}: 0, ...}}."
    )
