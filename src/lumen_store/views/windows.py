"""A view whose items are runs of consecutive rows."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import astuple, dataclass, replace

import numpy as np

from lumen_store.core.errors import InputError, warn
from lumen_store.core.links import Links
from lumen_store.core.schema import (
    Bounds,
    Cells,
    Column,
    cell_bytes,
    fixed_shape,
    listing,
    meaning_of,
    require_columns,
    text_grid,
    whole_number,
    with_meaning,
)
from lumen_store.core.spans import Array, Index, as_bytes, distinct, edges_of, expand, merge, sliding
from lumen_store.engine.batch import collate
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.node import Identity, Leaf, Node
from lumen_store.engine.reading import is_cached, take
from lumen_store.engine.resolved import Held, Names
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import InMemory, RowSource
from lumen_store.views.column import columns_of
from lumen_store.views.copying import Verified
from lumen_store.views.series import Series, WholeTables, window_starts

_RUN_SPANS = 8  # A run of windows is this many times as long as the rows that it shares with the next.
_READING_BYTES = 256  # For each row: the indexes that find it, and what the allocator keeps of them.


class Windows(Leaf):
    """See `Dataset.windows`."""

    is_plain = rows_overlap = True
    links = Links(overlap=True)

    def __init__(self, parent: Node, length: int, future: int, step: int, series: Series) -> None:
        parent.require_separate_rows()
        length, future, step = (
            whole_number("length", length, 1),
            whole_number("future", future, 0),
            whole_number("step", step, 1),
        )
        self._arguments = parent, length, future, step, series
        self._tables, self._span = WholeTables(parent), length + future
        self.attrs, cells = dict(parent.attrs), _fixed_columns(parent)
        self._parts = {name: (name, 0, length) for name in cells}
        for name in cells if future else ():
            if self._parts.setdefault(f"{name}_future", (name, length, future))[0] != name:
                raise InputError(
                    f"future= adds the column '{name}_future', which the view has. Leave it out with select."
                )
        self.columns = {
            output: _repeated(cells[name], count) for output, (name, _, count) in self._parts.items()
        }
        self._cells, self._starts = cells, window_starts(parent, self._span, step, series)
        if self._starts.covered_rows < len(parent) / 2 * min(1, self._span / step):
            self._say_that_few_rows_fit(parent)

    def _say_that_few_rows_fit(self, parent: Node) -> None:
        found = (
            f"Windows of {self._span:,} rows hold only {self._starts.covered_rows:,} of this view's "
            f"{len(parent):,} rows"
        )
        if parent.is_dealt:
            raise InputError(
                f"{found}, since rows were dealt to it at random and a window never skips one. Divide the rows with "
                "order_by= and the column of times, or with group= and that of the series."
            )
        warn(f"{found}, since a window never skips a row or leaves its series. Shorter ones would hold more.")

    def __reduce__(self) -> tuple[object, ...]:
        return Windows, self._arguments

    def verified(self) -> Windows:
        """See `Verifiable`."""
        other = object.__new__(Windows)  # The constructor would find the windows again.
        vars(other).update(vars(self), _tables=Verified(self._tables))
        return other

    def __len__(self) -> int:
        return len(self._starts.rows)

    def _sources(self, columns: Names) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._parts[name][0] for name in self.named(columns)))

    def geometry(self, columns: Names) -> Geometry:
        """A window counts for the rows that it adds to its neighbours', and runs are long enough for that to hold."""
        names, new_rows = self._sources(columns), self._starts.covered_rows / max(len(self), 1) or 1
        stored = self._tables.geometry(names)
        row_bytes = (
            max(stored.row_bytes, sum(cell_bytes(self._cells[name]) for name in names)) + _READING_BYTES
        )
        shared_rows = max(self._span - self._arguments[3], 1) * self._starts.listing.stride
        run = math.ceil(max(_RUN_SPANS * shared_rows, stored.chunk_rows * stored.whole_chunks) / new_rows)
        return Geometry(
            row_bytes * new_rows * (1 + 1 / _RUN_SPANS), run, True, round(len(self._tables) / new_rows)
        )

    def identity(self, columns: Names) -> Identity:
        rows, how = (
            self._arguments[0].identity(self._sources(columns)),
            [*self._arguments[1:4], *astuple(self._arguments[4]), len(self)],
        )
        return Identity(rows.values, [rows.selection, how])

    def bounds(self, column: str) -> Bounds:
        name, _, count = self._parts[require_columns(column, self.columns)[0]]
        cell = self._tables.bounds(name)
        return Bounds(cell.min, cell.max, (count, *cell.max_shape), count * cell.max_size)

    def layout_key(self, columns: Names) -> Hashable:
        return tuple((name, self.columns[name]) for name in self.named(columns))

    def row_numbers(self, rows: Index) -> Index:
        return row_numbers_in_store(self._tables.resolve(None).segments, self._starts.rows.lookup(rows))

    def copy_numbers(self, rows: Index) -> Index:
        return self._tables.resolve(None).segments.owners(self._starts.rows.lookup(rows))

    def is_cached(self, rows: Index, columns: Names) -> bool:
        return is_cached(
            self._tables.resolve(self._sources(columns)).segments, self._starts.rows.lookup(rows)
        )

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        if not (names := self._sources(columns)):
            return {}
        order = self._starts.listing
        firsts, slots = distinct(order.places_of(self._starts.rows.lookup(rows)))
        starts, stops, groups = (
            merge(firsts, firsts + self._span) if len(rows) else (rows, rows, np.zeros(1, np.int64))
        )
        edges = edges_of(stops - starts)
        if (
            ahead
            and edges[-1]
            > 2 * len(rows) * self._starts.covered_rows / max(len(self), 1)
            + _RUN_SPANS * self._span * order.stride
        ):
            # Scattered windows share no rows, so all of them at once would not fit the budget.
            return {name: Held(_ReadLater(self, name), rows) for name in self.named(columns)}
        # A user's map may keep what it gets, so that can't lie in memory that is used again.
        context = context if self._tables.is_plain else replace(context, memory=None)
        wanted, places = distinct(order.rows_at(expand(starts, stops - starts)))
        batch = collate(take(self._tables, wanted, names, context)) if len(rows) else {}
        firsts = firsts + np.repeat(edges[:-1] - starts, np.diff(groups))
        slots = firsts if slots is None else firsts[slots]
        cells = {name: self._checked(batch, name) for name in names}
        # Narrow cells are put in order once. A second copy of wide ones would not fit the budget.
        wide = {name for name in names if places is not None and cells[name][:1].nbytes > _READING_BYTES}
        for name in set(names) - wide:
            cells[name] = np.ascontiguousarray(cells[name] if places is None else cells[name][places])
        held = {}
        for output in self.named(columns):
            name, skip, count = self._parts[output]
            if places is not None and name in wide:
                held[output] = Held(_Scattered(cells[name], places[skip:], count), slots)
            else:
                held[output] = Held(_Sliding(cells[name][skip:], count), slots)
        return held

    def _checked(self, batch: Mapping[str, Cells], name: str) -> Array:
        column = self._cells[name]
        if not batch:
            dtype = np.dtypes.StringDType() if column.dtype is str else column.dtype
            return np.empty((0, *fixed_shape(column)), dtype)
        if not isinstance(cells := batch[name], np.ndarray) or cells.shape[1:] != column.shape:
            raise InputError(
                f"windows needs cells of one shape, but those of {name!r} are not all {column.shape}."
            )
        return cells


@dataclass(frozen=True, eq=False)
class _Scattered(RowSource):
    """Its row i is the `count` cells that `places` lists from i on."""

    cells: Array
    places: Index
    count: int

    def take(self, rows: Index, context: ReadContext) -> Array:
        places = self.places[rows[:, None] + np.arange(self.count)]
        taken = np.asarray(InMemory(self.cells).take(places.reshape(-1), context))
        return taken.reshape(*places.shape, *self.cells.shape[1:])


@dataclass(frozen=True, eq=False)
class _Sliding(RowSource):
    """Its row i is the `count` cells from `cells[i]` on."""

    cells: Array
    count: int

    def take(self, rows: Index, context: ReadContext) -> Array:
        cells = self.cells
        if cells.dtype.kind in "OT" or not len(rows) or not cells.size:
            return cells.take(rows[:, None] + np.arange(self.count), axis=0)
        size = cells[:1].nbytes
        taken: Array = sliding(as_bytes(cells), self.count * size)[::size][rows]
        return taken.view(cells.dtype).reshape(len(rows), self.count, *cells.shape[1:])


@dataclass(frozen=True, eq=False)
class _ReadLater(RowSource):
    windows: Windows
    name: str

    def take(self, rows: Index, context: ReadContext) -> Cells:
        held = self.windows.hold(rows, (self.name,), context, ahead=False)[self.name]
        return held.source.take(rows if held.slots is None else held.slots, context)


def _fixed_columns(node: Node) -> dict[str, Column]:
    columns = columns_of(node)
    if not columns:
        raise InputError("windows needs rows that are dicts. Make dicts with map.")
    if sparse := [name for name, column in columns.items() if column.sparse]:
        raise InputError(
            f"windows can't stack the sparse rows of {listing(sparse)}. Make them dense first, with "
            "map(Adapter(...)), or leave them out with select(columns=...)."
        )
    if uneven := [name for name, column in columns.items() if None in column.shape or column.dtype is bytes]:
        raise InputError(
            f"windows needs cells of one shape. Leave out {listing(uneven)} with select(columns=...)."
        )
    return columns


def _repeated(column: Column, count: int) -> Column:
    shape = (count, *fixed_shape(column))
    if column.dtype is str:
        return text_grid(shape)
    # The features of a row are what `standardize="channel"` should keep apart.
    axis = 0 if len(column.shape) == 1 else column.channel_axis
    repeated = Column(
        column.dtype, shape, classes=column.classes, channel_axis=None if axis is None else axis + 1
    )
    return with_meaning(repeated, meaning_of(column))
