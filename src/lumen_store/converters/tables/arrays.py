"""Take Arrow's many types apart into a few that NumPy has."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.options import CHOOSE_COLUMNS
from lumen_store.converters.tables.messages import CellPlace
from lumen_store.core.spans import Array, Bytes, Index

FLOAT_EXACT = 1 << 53  # Every whole number up to this has a float64.
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_FAMILIES = (bool | np.bool_, Number, str | bytes, datetime, date, list | tuple | set | np.ndarray, object)

# Text that stands for something else: lists of text or objects, values of several kinds, pandas' intervals.
JSON_TEXT = pa.opaque(pa.large_string(), "json", "lumen-store")
MIXED = pa.opaque(pa.large_string(), "mixed", "lumen-store")
INTERVALS = pa.opaque(pa.large_string(), "intervals", "lumen-store")


class TableBlock(NamedTuple):
    """Some rows of a table, and how many among them were left out, by reason."""

    columns: Mapping[str, pa.Array]
    place: CellPlace
    skipped: Mapping[str, int] = {}


def without(block: TableBlock, missing: Sequence[str]) -> TableBlock:
    """Return a block with nulls for the cells that are spelled as one of `missing`."""
    if not missing:
        return block
    columns = dict(block.columns)
    for name, array in block.columns.items():
        if dtype_of(_plain(array[:0]).type) not in (object, bytes):
            absent = pc.is_in(as_text(array, block.place), pa.array(missing)).to_numpy(zero_copy_only=False)
            columns[name] = array.take(pa.array(np.arange(len(array)), mask=absent))
    return block._replace(columns=columns)


def is_one_kind(values: Sequence[object]) -> bool:
    """Say whether Python values are alike. Arrow would take true for 1.0, and a time for its day."""
    kinds = set(map(type, values)) - {type(None)}
    return len({next(family for family in _FAMILIES if issubclass(kind, family)) for kind in kinds}) < 2


def from_values(values: list[Any]) -> pa.Array:
    """Return Python values as an array: of their own type if they share one, and otherwise as text."""
    inner = values
    kinds = set(map(type, values)) - {type(None)}
    while kinds == {list}:
        inner = [value for cell in inner if cell for value in cell]
        kinds = set(map(type, inner)) - {type(None)}
    if inner is not values and kinds & {str, dict}:
        return JSON_TEXT.wrap_array(as_cells(values))
    if is_one_kind(inner):
        for kind in (None, pa.uint64()) if kinds == {int} else (None,):
            with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
                return pa.array(values, kind)
    return MIXED.wrap_array(as_cells(values))


def as_cells(values: Sequence[object]) -> pa.Array:
    """Return Python values as text, in JSON's spelling where it has one."""

    def spell(value: object) -> str:
        is_json = isinstance(value, bool | float | list | dict)
        return json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)

    return pa.array([None if value is None else spell(value) for value in values], pa.large_string())


def _as_lists(tensors: pa.Array) -> pa.Array:
    """Return tensors as nested lists. Arrow's own conversion to NumPy scrambles some orders of axes."""
    shape, order = tensors.type.shape, tensors.type.permutation
    values = tensors.storage.flatten()  # Without those of the nulls.
    if order and order != sorted(order):
        places = np.arange(len(values)).reshape(-1, *shape).transpose(0, *(axis + 1 for axis in order))
        values, shape = values.take(places.ravel()), places.shape[1:]
    for size in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    if not tensors.null_count:
        return values
    is_null = tensors.is_null().to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType) and 0 not in kind.shape:
        return _as_lists(array)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        return _plain(pc.run_end_decode(array))
    if pa.types.is_string_view(kind) or pa.types.is_decimal(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return array.cast(pa.large_binary())
    if pa.types.is_time(kind):
        return array.view(f"int{kind.bit_width}").cast(pa.int64()).view(pa.duration(kind.unit))
    return array


def unnest(array: pa.Array) -> tuple[pa.Array, list[Index]]:
    """Return the innermost values, and the lengths of the lists at each depth. A null list is empty."""
    lengths = []
    array = _plain(array)
    while isinstance(array.type, _LISTS) and not pa.types.is_map(array.type):
        lengths.append(pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64))
        array = _plain(array.flatten())
    return array, lengths


def row_of(index: int, lengths: list[Index]) -> int:
    """Return the row that holds one of the values from `unnest`."""
    for level in reversed(lengths):
        index = int(np.searchsorted(np.cumsum(level), index, "right"))
    return index


def dtype_of(kind: pa.DataType) -> Any:
    """Return a NumPy type, `str` or `bytes` for the type of values from `unnest`, or else `object`."""
    if kind in (pa.string(), pa.large_string()):
        return str
    if kind in (pa.binary(), pa.large_binary()):
        return bytes
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return np.dtype(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if kind == pa.date32() else "M8[ms]")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return np.dtype(f"f{kind.byte_width}" if pa.types.is_floating(kind) else str(kind))
    return object


def buffers(cells: pa.Array) -> tuple[Array, Bytes]:
    """Return the offsets and the bytes of a string or binary array, without a copy."""
    _, offsets, data = cells.buffers()
    if not len(cells) or not data:
        return np.zeros(len(cells) + 1, np.int64), np.zeros(1, np.uint8)
    wide = cells.type in (pa.large_string(), pa.large_binary())
    edges = np.frombuffer(offsets, np.int64 if wide else np.int32, cells.offset + len(cells) + 1)
    return edges[cells.offset :], np.frombuffer(data, np.uint8)


def counted(values: pa.Array) -> dict[Any, int]:
    """Return the count of each distinct value, in the order met."""
    distinct, counts = pc.value_counts(values).flatten()
    return dict(zip(distinct.to_pylist(), counts.to_numpy().tolist(), strict=True))


def as_text(array: pa.Array, place: CellPlace) -> pa.Array:
    """Return any column as strings, with lists and maps as JSON."""
    array = _plain(array)
    try:
        if not pa.types.is_nested(array.type):
            return array if dtype_of(array.type) is str else array.cast(pa.large_string())
        cells = [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in array.to_pylist()]
    except (TypeError, pa.ArrowException) as error:
        problem = f"can't be stored ({error}). Leave the column out with {CHOOSE_COLUMNS}."
        raise place.error(0, array.type, problem) from error
    return pa.array(cells, pa.large_string())


def first_failure(function: Callable[[pa.Array], object], cells: pa.Array) -> int:
    """Return the length of the longest start of `cells` that `function` takes, given that it refuses all."""
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        try:
            function(cells[:middle])
            good = middle
        except (ValueError, TypeError, OverflowError):
            bad = middle
    return good
