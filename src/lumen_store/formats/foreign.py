"""Columns of another tool's file: through the engine where the layout is proven, else through its library."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lumen_store.errors import ColumnNotFoundError, FormatError, InputError, LumenStoreError, StorageError
from lumen_store.formats.chunking import NOMINAL_CELL_BYTES, rows_per_chunk
from lumen_store.formats.columns import Facts, FixedColumn, StoredColumn, native
from lumen_store.ragged import Ragged
from lumen_store.schema import (
    Cells,
    Column,
    cell_bytes,
    element_dtype,
    fixed_shape,
    is_string,
    is_variable,
    listing,
    text_grid,
)
from lumen_store.spans import Array, Index, cut, expand, group_edges
from lumen_store.storage.array import StoredArray
from lumen_store.storage.context import ReadContext
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.mapped import MappedArray


class Unproven(Exception):
    """The engine can't be sure of an array's bytes, for the reason given."""


@dataclass(frozen=True)
class ForeignArray:
    """An array that a format has found. One with no `column` can't be read, because of `refusal`.

    Attributes:
        rows: `None` for what is no column by its nature, such as a scalar.
        is_axis: It labels an axis of other arrays, as netCDF's coordinates do.
        by_name_only: It is no column unless it is asked for, as a part of another is not.
        measure: Returns its stored bytes.
        prove: Returns its layout, or raises `Unproven`.
        library: Opens it, and yields the library's function for slices of rows.
        compose: Takes the place of `ForeignColumn`, for a column that is made of several arrays.
    """

    name: str
    rows: int | None
    column: Column | None = None
    refusal: str = ""
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    is_axis: bool = False
    by_name_only: bool = False
    measure: Callable[[], int] = int
    prove: Callable[[], tuple[ArraySpec, Layout]] | None = None
    library: Callable[[], AbstractContextManager[Callable[[slice], Any]]] | None = None
    compose: Callable[[str, ForeignArray, Callable[[], None]], StoredColumn] | None = None


def column_for(dtype: np.dtype[Any], cell: tuple[int, ...]) -> Column:
    """Return the column for an array's type and the shape of its rows."""
    if dtype.kind in "VO":
        raise InputError(
            f"its type, {dtype}, is a compound or an object, and a column holds numbers, times or text"
        )
    return text_grid(cell) if dtype.kind in "UT" and cell else Column(dtype, cell)


def choose(address: str, arrays: Iterable[ForeignArray], names: Sequence[str] | None) -> list[ForeignArray]:
    """Return the named arrays, or all that have rows, having checked that they make one table."""
    found = {array.name: array for array in arrays}
    if names is None:
        chosen = [array for array in found.values() if array.rows is not None and not array.by_name_only]
        lengths = {array.rows for array in chosen if not array.is_axis}
        chosen = [array for array in chosen if not (array.is_axis and lengths) or array.rows in lengths]
    else:
        for name in names:
            if name.strip("/") not in found:
                raise ColumnNotFoundError(
                    f"{address}: there is no array {name!r}. The arrays are {listing(found)}."
                )
        chosen = [replace(found[name.strip("/")], name=name) for name in names]
    remedy = "Pick arrays with columns=[...] (--columns)."
    for array in chosen:
        if array.column is None:
            raise FormatError(
                f"{address}: {array.name!r} can't be a column: {array.refusal.rstrip('.')}. {remedy}"
            )
    if not chosen:
        raise FormatError(f"{address} holds no array with rows (found: {listing(found)}).")
    if len({array.rows for array in chosen}) > 1:
        lines = "".join(f"\n  {array.name!r}: {array.rows:,} rows" for array in chosen[:200])
        raise FormatError(
            f"{address}: the arrays differ in length, so they aren't one table. {remedy}{lines}"
        )
    return chosen


class ForeignColumn(StoredColumn):
    """Finds out on first use which way the array can be read."""

    def __init__(self, address: str, array: ForeignArray, confirm: Callable[[], None]) -> None:
        column, rows = array.column, array.rows
        assert column is not None and rows is not None
        self._label = f"{address}: column {array.name!r}"
        size = NOMINAL_CELL_BYTES if is_variable(column) else cell_bytes(column)
        chunks = array.chunks or (rows_per_chunk(size),)
        ArraySpec(element_dtype(column), rows, chunks[1:], chunks[0], None).check_limits(self._label)
        split_rows = bool(array.chunks) and chunks[1:] != column.shape and not is_variable(column)
        super().__init__(Facts(column, size, chunks[0], array.compression, split_rows=split_rows))
        self._array, self._confirm = array, confirm
        self._access = "read"
        self._way: FixedColumn | str | None = None

    def _fast(self) -> FixedColumn | None:
        if (way := self._way) is None:
            assert self._array.prove is not None
            self._confirm()
            try:
                spec, layout = self._array.prove()
            except Unproven as reason:
                way = str(reason)
            else:
                layout.moved = self._confirm
                way = FixedColumn(self.facts, StoredArray(spec, self._label, lambda: layout), 0)
                way.configure(self._access)
            self._way = way
        return way if isinstance(way, FixedColumn) else None

    def configure(self, access: str) -> None:
        self._access, self._way = access, None

    def stored_bytes(self) -> int:
        return self._array.measure()

    def slow_reason(self) -> str | None:
        return None if self._fast() else str(self._way)

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return (fast := self._fast()) is not None and fast.is_scattered_cheaply(context)

    def is_cached(self, rows: Index) -> bool:
        return (fast := self._fast()) is None or fast.is_cached(rows)

    def mapped(self, context: ReadContext) -> MappedArray | None:
        return fast.mapped(context) if (fast := self._fast()) else None

    def view(self, start: int, stop: int) -> Array | None:
        return fast.view(start, stop) if (fast := self._fast()) else None

    def take(self, rows: Index, context: ReadContext) -> Cells:
        return fast.take(rows, context) if (fast := self._fast()) else super().take(rows, context)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        if fast := self._fast():
            return fast.read(starts, stops, context)
        column, count = self.facts.column, int((stops - starts).sum())
        ragged = not is_string(column) and is_variable(column)
        dtype = (
            np.dtypes.StringDType()
            if column.dtype is str
            else object
            if is_variable(column)
            else column.dtype
        )
        out = np.empty((count, *(() if ragged else fixed_shape(column))), dtype)
        if count:
            self._confirm()
            self._through_library(starts, stops, out, context)
            self._confirm()
        return Ragged.from_list(out, dtype=column.dtype) if ragged else out

    def _through_library(self, starts: Index, stops: Index, out: Array, context: ReadContext) -> None:
        # Wanted rows in the same or neighbouring chunks come in one call, so that no chunk is decoded twice.
        unit = self.facts.chunk_rows
        step = unit * max(1, math.floor(context.slab_bytes / max(unit * self.facts.row_bytes, 1)))
        starts, stops = cut(starts, stops, step)
        apart = (starts[1:] // unit - (stops[:-1] - 1) // unit > 1) | (np.diff(starts // step) != 0)
        done = 0
        assert self._array.library is not None
        with self._array.library() as read:
            for a, b in pairwise(group_edges(apart).tolist()):
                low, high = int(starts[a]), int(stops[b - 1])
                wanted = expand(starts[a:b] - low, stops[a:b] - starts[a:b])
                try:
                    out[done : done + len(wanted)] = native(read(slice(low, high))[wanted])
                except LumenStoreError:
                    raise
                except Exception as error:  # Each codec has errors of its own.
                    raise StorageError(
                        f"{self._label}, rows {low:,}-{high - 1:,} could not be read: {error}"
                    ) from error
                done += len(wanted)
