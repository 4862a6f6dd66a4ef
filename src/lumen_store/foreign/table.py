"""Another tool's file as columns of one length."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lumen_store.core.errors import FormatError, NotFoundError, StoreChangedError
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.foreign import anndata, cf
from lumen_store.foreign.columns import GROUPS_REMEDY, ForeignArray, ForeignColumn, choose, sample_groups
from lumen_store.foreign.surveys import surveyor
from lumen_store.format.columns import StoredColumn
from lumen_store.format.protocol import Format
from lumen_store.storage.context import STREAMING
from lumen_store.storage.volume import LocalVolume, Volume


@dataclass(frozen=True)
class ForeignTable:
    """What a `Table` takes from another tool's file."""

    rows: int
    columns: dict[str, StoredColumn]
    shown: tuple[str, ...]
    attrs: dict[str, Any]
    left_out: dict[str, str]
    undecoded: dict[str, StoredColumn]
    coordinates: Callable[[], dict[str, Array]]


def open_foreign(
    volume: Volume,
    format: Format,
    names: Sequence[str] | None,
    length: int | None,
    *,
    decode_cf: bool | None,
    bytes_only: bool,
) -> ForeignTable:
    """Return the named arrays, or else those of a sidecar's `length`, or else all. `open_table` has the options."""

    def state() -> object:
        if not isinstance(volume, LocalVolume):
            return None
        try:
            status = os.stat(volume.path)
        except FileNotFoundError:
            return None
        return volume.version(format.ROOT), status.st_ino, status.st_mtime_ns if volume.path.is_file() else 0

    def confirm() -> None:
        if state() != opened:
            raise StoreChangedError(
                f"{volume.address} was changed by another program while it was open. Open it again."
            )

    def as_stored(array: ForeignArray) -> StoredColumn:
        column = (array.compose or ForeignColumn)(volume.address, array, confirm)
        column.facts = cf.described(column.facts, array.encoding or {})
        return column

    opened = state()
    arrays, attrs = surveyor(format).foreign(volume)
    if not arrays and not isinstance(volume, LocalVolume):
        raise NotFoundError(
            f"There is no Zarr store at {volume.address}. Check the address and storage_options."
        )
    arrays = found = anndata.composed(volume, format, arrays, attrs)
    if decode_cf:
        arrays = cf.as_xarray_sees(arrays)
    fitting = _fitting(arrays, length) if length is not None and not names else []
    if not names and (decode_cf or (decode_cf is None and not fitting and _differ_in_length(arrays))):
        arrays = cf.along_one_axis(arrays, fitting or arrays)
        fitting = _fitting(arrays, length) if fitting else []
    chosen = choose(volume.address, fitting or arrays, names)
    rows = chosen[0].rows or 0
    if not (names or bytes_only) and length is None and "encoding-type" not in attrs:
        _require_columns_not_samples(volume.address, chosen)
    shown = tuple(array.name for array in chosen)
    # Other arrays of this length stay within reach, for `where` and for marks.
    others = [array for array in arrays if array.name not in shown]
    columns: dict[str, StoredColumn] = {}
    undecoded: dict[str, StoredColumn] = {}
    unpacks = decode_cf is None and not bytes_only
    for array in (*chosen, *_usable(others, rows)):
        if array.name not in columns:
            columns[array.name] = stored = as_stored(array)
            if decode_cf or (unpacks and cf.is_packed(array.encoding or {})):
                undecoded[array.name], columns[array.name] = stored, cf.decoded(volume.address, array, stored)
    for array in _usable(found, rows) if decode_cf else ():
        if array.as_text or array.name not in undecoded:
            undecoded[array.name] = as_stored(array)
    unasked = [] if names else [array for array in others if not array.by_name_only]
    left_out = {array.name: _why_left_out(array, rows) for array in unasked}
    coordinates = partial(_coordinates, chosen, [array for array in found if array.is_axis], as_stored)
    return ForeignTable(rows, columns, shown, attrs, left_out, undecoded, coordinates)


def _require_columns_not_samples(address: str, arrays: Sequence[ForeignArray]) -> None:
    if groups := sample_groups(arrays):
        raise FormatError(
            f"{address}: the {len(groups):,} groups {listing(groups, most=3)} hold the same arrays. {GROUPS_REMEDY} "
            f"If each array is a column of {arrays[0].rows:,} rows, name them in columns=[...] (--columns)."
        )


def _differ_in_length(arrays: Sequence[ForeignArray]) -> bool:
    return len({array.rows for array in arrays if not (array.is_axis or array.by_name_only)} - {None}) > 1


def _usable(arrays: Sequence[ForeignArray], rows: int) -> list[ForeignArray]:
    return [array for array in arrays if array.column and array.rows == rows and not array.is_oversized]


def _coordinates(
    chosen: Sequence[ForeignArray],
    axes: Sequence[ForeignArray],
    as_stored: Callable[[ForeignArray], StoredColumn],
) -> dict[str, Array]:
    """Return the values of the arrays that label an axis of the cells, as `lat` does."""
    cubes = [array for array in chosen if array.column and array.column.shape]
    sizes = {size for array in cubes if array.column for size in array.column.shape}
    return {
        axis.name: np.asarray(as_stored(axis).take(np.arange(axis.rows or 0), STREAMING))
        for axis in axes
        if axis.column
        and axis.rows in sizes
        and (axis.rows != cubes[0].rows or axis.first_axis() != cubes[0].first_axis())
    }


def _fitting(arrays: Sequence[ForeignArray], length: int | None) -> list[ForeignArray]:
    """Return the arrays that a sidecar of some length makes a table of."""
    fitting = [array for array in arrays if array.rows == length]
    return [array for array in fitting if array.column] or fitting


def _why_left_out(array: ForeignArray, rows: int) -> str:
    return array.refusal or (
        "it is shown only if columns= names it" if array.rows == rows else "it has another length"
    )
