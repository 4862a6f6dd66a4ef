"""Data frames, lists and single rows, as the batch that an adapter was fitted to."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly, from_dictionary
from lumen_store.core.classes import class_index, truths_as_names
from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.joining import as_classes
from lumen_store.core.origins import with_origin
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import (
    MISSING_CLASS,
    Batch,
    Column,
    element_dtype,
    fixed_shape,
    is_string,
    listing,
    meaning_of,
)
from lumen_store.core.spans import Array
from lumen_store.engine.csr import is_sparse


def is_frame(data: object) -> bool:
    """Say whether something is a table of pandas, Polars or Arrow."""
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "shape")


def frame_columns(frame: Any, fitted: Mapping[str, Column]) -> Batch:
    """Return the columns of a frame that an adapter may read. Its whole numbers are names, where classes have such."""
    wanted = {*fitted, *(member for column in fitted.values() for member in meaning_of(column).members)}
    found: Batch = {}
    for name in frame.column_names if hasattr(type(frame), "column_names") else frame.columns:
        found[name] = _values(frame[name]) if name in wanted else None
        if (
            name in fitted
            and class_index(fitted[name]).numerals
            and not class_index(fitted[name]).are_own_numbers
        ):
            found[name] = with_origin(*as_classes(name, _cells(found[name])))
    return found


def _values(series: Any) -> Array:
    if hasattr(series, "iloc") and not isinstance(
        series.dtype, np.dtype
    ):  # It has a missing value of its own.
        return np.asarray(series.to_numpy(object, na_value=None))
    return np.asarray(from_dictionary(series))


def as_batch(data: Mapping[str, object], fitted: Mapping[str, Column]) -> Batch:
    """Return the fitted columns as arrays. A pack may come as its members, and one row without an axis of rows."""
    batch: Batch = {}
    for name, column in fitted.items():
        members = meaning_of(column).members
        if name in data:
            batch[name] = _conformed(name, data[name], column)
        elif members and all(member in data for member in members):
            batch[name] = _packed(name, data, column)
        else:
            raise _missing(name, members, data)
    _require_one_length(batch)
    return batch


def _missing(name: str, members: tuple[str, ...], data: Mapping[str, object]) -> ColumnNotFoundError:
    lacking = [member for member in members if member not in data]
    nor = f", nor its members {listing(lacking)}" if lacking else ""
    return ColumnNotFoundError(
        f"The adapter's batch: there is no column {name!r}{nor}. The columns are {listing(data)}. If it is the "
        'target, name the other fields, as in fields=["x"].'
    )


def _require_one_length(batch: Mapping[str, Any]) -> None:
    lengths = {name: cells.shape[0] if is_sparse(cells) else len(cells) for name, cells in batch.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The adapter's columns must have one length, but have {lengths}.")


def _packed(name: str, data: Mapping[str, object], column: Column) -> Array:
    meaning = meaning_of(column)
    if meaning.member_classes:
        raise InputError(
            f"Some members of {name!r} have classes, whose names a pack does not keep. Give {name!r} itself; or "
            "convert with those columns outside the pack, and name them in the field."
        )
    members = {member: _conformed(member, data[member], Column(column.dtype)) for member in meaning.members}
    _require_one_length(members)
    return np.stack(list(members.values()), axis=1).reshape(-1, *fixed_shape(column))


def _conformed(name: str, given: object, column: Column) -> Any:
    if isinstance(given, Ragged) or is_sparse(given):
        return given
    cells = _cells(given)
    if isinstance(cells, Ragged):
        return cells
    sizes = zip(column.shape, cells.shape, strict=False)
    if cells.ndim == len(column.shape) and cells.size and all(size in (None, found) for size, found in sizes):
        cells = cells[None]
    if cells.dtype == bool and class_index(column).truths:
        return truths_as_names(column, cells)
    if column.classes is not None and cells.dtype.kind == "f":
        return np.where(np.isnan(cells), MISSING_CLASS, cells)
    if is_string(column) or column.classes is not None:
        return cells
    if element_dtype(column).kind == "M":
        return _times(name, cells, column)
    return _numbers(name, cells, column, is_typed=hasattr(given, "dtype"))


def _cells(given: object) -> Array | Ragged:
    """Return values as an array, or as a `Ragged` if they are cells of several shapes. A masked value is missing."""
    given = from_dictionary(given)
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        given = given.filled(np.nan) if given.dtype.kind == "f" else np.array(given.tolist(), object)
    if isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1:
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return np.asarray(given)
    if any(
        cell is None or isinstance(cell, str | bytes) for cell in given
    ):  # NumPy would make text of a NaN.
        return np.fromiter(given, object, len(given))
    try:
        return np.asarray(given)
    except ValueError:
        return Ragged.from_list(given)


def _numbers(name: str, cells: Array, column: Column, *, is_typed: bool) -> Array:
    if cells.dtype.kind not in "biufc" and column.dtype.kind != "m":
        values = [np.nan if value is None else value for value in cells.reshape(-1).tolist()]
        for place, value in enumerate(values):
            if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
                raise InputError(
                    f"Column {name!r} needs numbers, but row {place * len(cells) // cells.size:,} has {value!r:.80}. "
                    "Give None or NaN for a missing one, and fill= in the field to replace it."
                )
        cells = np.array(values, np.float64).reshape(cells.shape)
    # Python's floats are rounded as the store rounded the training rows.
    return cells.astype(column.dtype) if column.dtype.kind == "f" and not is_typed else cells


def _times(name: str, cells: Array, column: Column) -> Array:
    if cells.dtype.kind == "M":
        return cells
    values = np.fromiter(map(_in_utc, cells.reshape(-1).tolist()), object, cells.size)
    with suppress(Misfit):
        return cast_exactly(values, column.dtype).reshape(cells.shape)
    try:
        return cast_exactly(values, np.dtype("M8[us]")).reshape(cells.shape)
    except Misfit as misfit:
        raise InputError(
            f"Column {name!r} needs times, but row {misfit.index:,} has {misfit.value!r:.80}. Give datetimes, or text "
            'such as "2026-01-31 14:30".'
        ) from None


def _in_utc(value: object) -> object:
    """Return a time as a store has it: with no zone, and in UTC if it had one."""
    if value != value:
        return None
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.datetime.fromisoformat(value.strip())
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value
