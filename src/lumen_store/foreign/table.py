"""Another tool's file as finished columns of one length."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lumen_store.core.errors import FormatError, NotFoundError, StoreChangedError
from lumen_store.core.schema import Column, column_to_json, listing
from lumen_store.core.spans import Array
from lumen_store.foreign import anndata, cf
from lumen_store.foreign.columns import (
    GROUPS_REMEDY,
    ForeignArray,
    ForeignColumn,
    as_json,
    choose,
    sample_groups,
)
from lumen_store.foreign.surveys import surveyor
from lumen_store.format.columns import StoredColumn
from lumen_store.format.protocol import Format
from lumen_store.storage.cache import digest
from lumen_store.storage.codecs import checksum
from lumen_store.storage.context import STREAMING
from lumen_store.storage.volume import LocalVolume, Volume


@dataclass(frozen=True)
class ForeignTable:
    """What a `Table` takes from another tool's file."""

    rows: int
    columns: dict[str, StoredColumn]
    shown: tuple[str, ...]
    attrs: dict[str, object]
    left_out: dict[str, str]
    undecoded: dict[str, StoredColumn]
    grid: Callable[[Column], str]
    unjoinable: str
    form: str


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
    file = _ForeignFile(volume, format)
    arrays = cf.as_xarray_sees(file.arrays) if decode_cf else file.arrays
    candidates = arrays
    if not names:
        arrays, candidates = _unnamed_choice(arrays, length, decode_cf)
    chosen = choose(volume.address, candidates, names)
    if not (names or bytes_only) and length is None and "encoding-type" not in file.attrs:
        _require_columns_not_samples(volume.address, chosen)
    rows = chosen[0].rows or 0
    shown = tuple(array.name for array in chosen)
    # Other arrays of this length stay within reach, for `where` and for marks.
    others = [array for array in arrays if array.name not in shown]
    columns: dict[str, StoredColumn] = {}
    undecoded: dict[str, StoredColumn] = {}
    unpacks = decode_cf is None and not bytes_only
    for array in (*chosen, *_usable(others, rows)):
        if array.name not in columns:
            columns[array.name] = stored = file.as_stored(array)
            if decode_cf or (unpacks and cf.is_packed(array.encoding or {})):
                undecoded[array.name] = stored
                columns[array.name] = cf.decoded(volume.address, array, stored)
    if decode_cf:
        unlisted = [one for one in _usable(file.arrays, rows) if one.as_text or one.name not in undecoded]
        undecoded |= {one.name: file.as_stored(one) for one in unlisted}
    unasked = [] if names else [array for array in others if not array.by_name_only]
    left_out = {array.name: _why_left_out(array, rows) for array in unasked}
    grid = _Grid(file, chosen).digest
    return ForeignTable(
        rows,
        columns,
        shown,
        as_json(file.attrs),
        left_out,
        undecoded,
        grid,
        _why_unjoinable(chosen, unasked),
        _form(file.arrays, rows) if format.NAME == "hdf5" and not decode_cf else "",
    )


def _form(arrays: Sequence[ForeignArray], rows: int) -> str:
    """Return a digest of all that decides a file's columns but its length, unless its values have a say too."""
    if any(one.is_axis or one.compose or cf.is_coded(one.encoding or {}) for one in arrays):
        return ""
    facts = [
        (
            one.name,
            one.rows == rows or str(one.rows),
            one.column and column_to_json(one.column),
            one.chunks,
            one.compression,
            one.encoding,
        )
        for one in arrays
    ]
    return digest(repr(facts))


class _ForeignFile:
    """A file's arrays and attributes. Its columns refuse to be read once another program has changed it."""

    def __init__(self, volume: Volume, format: Format) -> None:
        self._volume, self._format = volume, format
        self._opened = self._state()
        arrays, self.attrs = surveyor(format).foreign(volume)
        if not arrays and not isinstance(volume, LocalVolume):
            raise NotFoundError(
                f"There is no store at {volume.address}. Check the address and storage_options."
            )
        self.arrays = anndata.composed(volume, format, arrays, self.attrs)

    def as_stored(self, array: ForeignArray) -> StoredColumn:
        column = (array.compose or ForeignColumn)(self._volume.address, array, self._confirm)
        column.facts = cf.described(column.facts, array.encoding or {})
        return column

    def _state(self) -> object:
        volume = self._volume
        if not isinstance(volume, LocalVolume):
            return None
        try:
            status = os.stat(volume.path)
        except FileNotFoundError:
            return None
        changed = status.st_mtime_ns if volume.path.is_file() else 0
        return volume.version(self._format.ROOT), status.st_ino, changed

    def _confirm(self) -> None:
        if self._state() != self._opened:
            raise StoreChangedError(
                f"{self._volume.address} was changed by another program while it was open. Open it again."
            )


@dataclass
class _Grid:
    """The arrays that label an axis of the cells, as `lat` does. They are read once a join asks."""

    file: _ForeignFile
    chosen: Sequence[ForeignArray]

    def digest(self, column: Column) -> str:
        return "-".join(sorted(one for size, one in self._axes if size in column.shape))

    @cached_property
    def _axes(self) -> list[tuple[int, str]]:
        cubes = [array for array in self.chosen if array.column and array.column.shape]
        sizes = {size for array in cubes if array.column for size in array.column.shape}
        found = []
        for axis in self.file.arrays:
            if not (axis.is_axis and axis.column and axis.rows is not None and axis.rows in sizes):
                continue
            if axis.rows != cubes[0].rows or axis.first_axis() != cubes[0].first_axis():
                values = self.file.as_stored(axis).take(np.arange(axis.rows), STREAMING)
                found.append((axis.rows, _digest(np.asarray(values))))
        return found


def _digest(values: Array) -> str:
    is_real = values.dtype.kind == "f" or (
        values.dtype.kind in "iu" and np.abs(values).max(initial=0) < 1 << 24
    )
    # One file may have float32 where another has float64, or whole numbers. Adding 0 turns -0.0 into 0.0.
    same = (values.astype(np.float32) + 0).tolist() if is_real else values.tolist()
    return f"{checksum(repr(same).encode()):08x}"


def _unnamed_choice(
    arrays: list[ForeignArray], length: int | None, decode_cf: bool | None
) -> tuple[list[ForeignArray], list[ForeignArray]]:
    """Return all arrays, and those among them that make the table where the caller names none."""
    fitting = [] if length is None else _fitting(arrays, length)
    if decode_cf or (decode_cf is None and not fitting and _differ_in_length(arrays)):
        arrays = cf.along_one_axis(arrays, fitting or arrays)
        fitting = _fitting(arrays, length) if fitting else []
    return arrays, fitting or arrays


def _why_unjoinable(chosen: Sequence[ForeignArray], left_out: Sequence[ForeignArray]) -> str:
    """Say why a file is one sample, if it is: it has a single time, and its first axis is another coordinate."""
    times = [one.name for one in left_out if one.rows is None and cf.has_times(one.encoding or {})]
    axes = [one.name for one in chosen if one.is_axis]
    if not times or not axes or any(cf.has_times(one.encoding or {}) for one in chosen):
        return ""
    return (
        f"it has one time, {times[0]!r}, so its rows would lie along {axes[0]!r}. For a row from each file, convert "
        f'`xarray.open_mfdataset(paths, combine="nested", concat_dim={times[0]!r})`. For rows along {axes[0]!r}, name '
        "the arrays with columns=[...] (--columns)."
    )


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


def _fitting(arrays: Sequence[ForeignArray], length: int | None) -> list[ForeignArray]:
    """Return the arrays that a sidecar of some length makes a table of."""
    fitting = [array for array in arrays if array.rows == length]
    return [array for array in fitting if array.column] or fitting


def _why_left_out(array: ForeignArray, rows: int) -> str:
    return array.refusal or (
        "it is shown only if columns= names it" if array.rows == rows else "it has another length"
    )
