"""Columns of another tool's file: through the engine where the layout is proven, else through its library."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lumen_store.core.errors import (
    ColumnNotFoundError,
    FormatError,
    InputError,
    LumenStoreError,
    StorageError,
)
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import (
    Cells,
    Column,
    cell_bytes,
    element_dtype,
    fixed_shape,
    foreign_column,
    is_string,
    is_variable,
    listing,
    text_grid,
)
from lumen_store.core.spans import Array, DType, Index, cut, expand, group_edges, merge
from lumen_store.foreign.tiles import TiledColumn
from lumen_store.format.chunking import NOMINAL_CELL_BYTES, rows_per_chunk
from lumen_store.format.columns import ConvertedColumn, Facts, FixedColumn, StoredColumn, native
from lumen_store.format.parts import as_selector, select
from lumen_store.storage.array import Part, StoredArray
from lumen_store.storage.context import ReadContext
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.mapped import MappedArray

Encoding: TypeAlias = Mapping[str, ArrayLike]
"""An array's attributes that are among `CF_ATTRIBUTES`, as xarray would see them."""
Slices: TypeAlias = slice | tuple[slice | Index, ...]
Slicer: TypeAlias = Callable[[Slices], Array]
"""A library's function for a slice of an array's rows, or for a slice of each axis."""

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
CF_ATTRIBUTES = frozenset((*PACKING_ATTRIBUTES, "units", "calendar", "bounds", "dtype"))
GROUPS_REMEDY = 'If each group is a sample, convert the file with rows="groups" (--rows groups).'
MOST_CHUNKS = 1 << 22
"""An array of more chunks is left to its library, which needs no table of them all."""

_FEWEST_SAMPLES = 3  # Two groups may be `left` and `right`, unless only numbers tell them apart.
_SAMPLED_VALUES = 4096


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
        library: Opens it with its own library.
        compose: Takes the place of `ForeignColumn`, for a column that is made of several arrays.
        field: The names that lead to it, if it is a field of the compound type that `prove` describes.
        record_bytes: For a field, the size of a row of all fields, which are read together.
        first_axis: Returns the name of its first axis, if that has one.
        as_text: The same array with each row's characters joined, if it holds single characters.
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
    library: Callable[[], AbstractContextManager[Slicer]] | None = None
    compose: Callable[[str, ForeignArray, Callable[[], None]], StoredColumn] | None = None
    field: tuple[str, ...] = ()
    record_bytes: int = 0
    encoding: Encoding | None = None
    first_axis: Callable[[], str] = str
    as_text: ForeignArray | None = None

    @property
    def is_oversized(self) -> bool:
        """Whether its cells can be read only in part."""
        return self.column is not None and cell_bytes(self.column) > MAX_CELL_BYTES


def column_for(dtype: DType, cell: tuple[int, ...]) -> Column:
    """Return the column for an array's type and the shape of its rows."""
    if dtype.kind in "VO":
        raise InputError(
            f"its type, {dtype}, is opaque or an object, and a column holds numbers, times or text"
        )
    if dtype.kind in "UTS":
        return text_grid(cell) if dtype.kind != "S" and cell else Column(dtype, cell)
    return foreign_column(dtype, cell)


def fields_of(dtype: DType) -> Iterator[tuple[tuple[str, ...], DType, tuple[int, ...]]]:
    """Yield the names that lead to each innermost field, its type and its axes. Any other type is one field."""
    if not dtype.base.names:
        yield (), dtype.base, dtype.shape
    for name in dtype.base.names or ():
        for names, inner, shape in fields_of(dtype.base[name]):
            yield (name, *names), inner, (*dtype.shape, *shape)


def pick_field(names: tuple[str, ...], records: Array) -> Array:
    """Return the field that `names` lead to."""
    for name in names:
        records = records[name]
    return records


def index_field(read: Callable[..., ArrayLike], axes: int, names: tuple[str, ...], index: Slices) -> Array:
    """Index a library's array of `axes` axes, or one of its fields, and then the axes that belong to the type."""
    index = index if isinstance(index, tuple) else (index,)
    values = pick_field(names, np.asanyarray(read(index[:axes])))
    return values[(..., *index[axes:])] if index[axes:] else values


def readable(name: str | bytes) -> str:
    """Return a name as text, with escapes for the bytes that aren't UTF-8."""
    data = name.encode(errors="surrogateescape") if isinstance(name, str) else name
    return data.decode(errors="backslashreplace")


def as_json(attributes: Mapping[str, object]) -> dict[str, object]:
    """Return attributes that a store can hold. JSON has no NaN or infinity, so they are spelled, as Zarr does."""
    return dict(json.loads(json.dumps(attributes), parse_constant=str))


def choose(address: str, arrays: Iterable[ForeignArray], names: Sequence[str] | None) -> list[ForeignArray]:
    """Return the named arrays, or all that have rows, having checked that they make one table."""
    found: dict[str, ForeignArray] = {}
    for array in arrays:
        other = found.setdefault(array.name, array)
        if other is not array:
            # An array keeps its name against a field, so that it can still be picked.
            found[array.name] = min(other, array, key=lambda one: len(one.field))
            clash = f"{array.name} (another)"
            found[clash] = ForeignArray(clash, -1, refusal="an array and a field have the same name")
    if names is None:
        chosen = [array for array in found.values() if array.rows is not None and not array.by_name_only]
        lengths = {array.rows for array in chosen if not array.is_axis}
        chosen = [array for array in chosen if not (array.is_axis and lengths) or array.rows in lengths]
    else:
        chosen = [_named(address, found, name) for name in names]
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
        hint = f" {GROUPS_REMEDY}" if sample_groups(chosen) else ""
        raise FormatError(
            f"{address}: the arrays differ in length, so they aren't one table. {remedy}{hint}{lines}"
        )
    return chosen


def _named(address: str, found: Mapping[str, ForeignArray], name: str) -> ForeignArray:
    if array := found.get(name.strip("/")):
        return replace(array, name=name)
    if fields := [one for one in found.values() if one.field and one.name.startswith(f"{name.strip('/')}.")]:
        raise FormatError(
            f"{address}: {name!r} has a compound type. Name its fields: {listing(one.name for one in fields)}."
        )
    raise ColumnNotFoundError(f"{address}: there is no array {name!r}. The arrays are {listing(found)}.")


def sample_groups(arrays: Sequence[ForeignArray]) -> list[str]:
    """Return the groups that look like a sample each: several that are alike, and hold most of the arrays."""
    paths = [array.name.split("/") for array in arrays]
    for depth in range(1, max(map(len, paths))):
        members: dict[str, set[str]] = {}
        for path in paths:
            if len(path) > depth:
                members.setdefault("/".join(path[:depth]), set()).add("/".join(path[depth:]))
        usual, count = Counter(map(frozenset, members.values())).most_common(1)[0]
        groups = [group for group, own in members.items() if own == usual]
        are_numbered = len({re.sub(r"\d+", "", group) for group in groups}) < count
        if (count >= _FEWEST_SAMPLES or are_numbered) and 2 * count * len(usual) > len(arrays):
            return groups
    return []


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
        self._array, self._confirm, self._is_oversized = array, confirm, array.is_oversized
        self._access = "read"
        self._way: StoredColumn | str | None = None

    @property
    def _decoded_rows(self) -> int:
        """How many rows are best read in one call. The chunks that a field without any is given may be huge."""
        return 1 if self._array.field and not self._array.chunks else self.facts.chunk_rows

    def _fast(self) -> StoredColumn | None:
        if (way := self._way) is None:
            assert self._array.prove is not None
            self._confirm()
            try:
                spec, layout = self._array.prove()
            except Unproven as reason:
                way = str(reason)
            else:
                layout.moved = self._confirm
                way = self._over(StoredArray(spec, self._label, lambda: layout))
                way.configure(self._access)
            self._way = way
        return None if isinstance(way, str) else way

    def _over(self, data: StoredArray) -> StoredColumn:
        facts, field = self.facts, self._array.field
        if field:
            facts = replace(facts, row_bytes=self._array.record_bytes, chunk_rows=self._decoded_rows)
        stored = TiledColumn(facts, data) if data.spec.tiles_of else FixedColumn(facts, data, 0)
        return ConvertedColumn(self.facts, stored, partial(pick_field, field)) if field else stored

    def _require_small(self, shape: tuple[int, ...]) -> None:
        if (size := math.prod(shape) * element_dtype(self.facts.column).itemsize) > MAX_CELL_BYTES:
            raise FormatError(
                f"{self._label}: {shape} values of a cell take {size:,} bytes; the limit is {MAX_CELL_BYTES:,}. "
                f"Index a smaller part, such as [{self._array.name!r}][0, :100]."
            )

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

    def sample(self, rows: Index, context: ReadContext) -> Cells:
        if not (self._is_oversized and len(rows)):
            return self.take(rows, context)
        shape = fixed_shape(self.facts.column)
        side = int(_SAMPLED_VALUES ** (1 / len(shape)))
        return self.read_part(rows, tuple(range(size // 2, size)[:side] for size in shape), context)

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        self._require_small(tuple(map(len, part)))
        if (fast := self._fast()) and not self._array.field:
            return fast.read_part(rows, part, context)
        out = np.empty((len(rows), *map(len, part)), self.facts.column.dtype)
        self._through_library(*merge(rows, rows + 1)[:2], out, context, part)
        return out

    def take(self, rows: Index, context: ReadContext) -> Cells:
        if self._is_oversized and len(rows):
            self._require_small(fixed_shape(self.facts.column))
        return fast.take(rows, context) if (fast := self._fast()) else super().take(rows, context)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        if self._is_oversized and len(starts):
            self._require_small(fixed_shape(self.facts.column))
        if fast := self._fast():
            return fast.read(starts, stops, context)
        column, count = self.facts.column, int((stops - starts).sum())
        ragged = not is_string(column) and is_variable(column)
        dtype = object if is_variable(column) else column.dtype
        if column.dtype is str:
            dtype = np.dtypes.StringDType()
        out = np.empty((count, *(() if ragged else fixed_shape(column))), dtype)
        if count:
            self._through_library(starts, stops, out, context)
        return Ragged.from_list(out, dtype=column.dtype) if ragged else out

    def _through_library(
        self, starts: Index, stops: Index, out: Array, context: ReadContext, part: Part = ()
    ) -> None:
        # The libraries take slices, so a list of positions is picked from the slice around it.
        box = [one if isinstance(one, range) else range(int(one[0]), int(one[-1]) + 1) for one in part]
        picks = [slice(None) if isinstance(one, range) else one - one[0] for one in part]
        row_bytes = out.itemsize * math.prod(map(len, box)) if part else self.facts.row_bytes
        if part:
            self._require_small(tuple(map(len, box)))
        # Wanted rows in the same or neighbouring chunks come in one call, so that no chunk is decoded twice.
        unit = self._decoded_rows
        row_bytes = max(row_bytes, self._array.record_bytes)
        step = unit * max(1, math.floor(context.slab_bytes / max(unit * row_bytes, 1)))
        starts, stops = cut(starts, stops, step)
        near = self.facts.chunk_rows
        apart = (starts[1:] // near - (stops[:-1] - 1) // near > 1) | (np.diff(starts // step) != 0)
        done = 0
        assert self._array.library is not None
        self._confirm()
        with self._array.library() as read:
            for a, b in pairwise(group_edges(apart).tolist()):
                low, high = int(starts[a]), int(stops[b - 1])
                wanted = expand(starts[a:b] - low, stops[a:b] - starts[a:b])
                try:
                    cells = read((slice(low, high), *map(as_selector, box)) if part else slice(low, high))
                    out[done : done + len(wanted)] = native(select(cells, (wanted, *picks)))
                except LumenStoreError:
                    raise
                except Exception as error:  # Each codec has errors of its own.
                    raise StorageError(
                        f"{self._label}, rows {low:,}-{high - 1:,} could not be read: {error}"
                    ) from error
                done += len(wanted)
        self._confirm()
