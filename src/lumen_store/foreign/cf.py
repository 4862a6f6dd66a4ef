"""The CF conventions of netCDF and xarray: packed values, fill values and times. xarray does the arithmetic."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lumen_store.core.errors import FormatError
from lumen_store.core.extras import require
from lumen_store.core.schema import (
    Column,
    Meaning,
    cell_bytes,
    fixed_shape,
    foreign_column,
    is_variable,
    with_meaning,
)
from lumen_store.core.spans import Array, DType, Index
from lumen_store.foreign.columns import PACKING_ATTRIBUTES, Encoding, ForeignArray
from lumen_store.format.columns import ConvertedColumn, Facts, StoredColumn
from lumen_store.storage.array import Part
from lumen_store.storage.context import DEFAULT, ReadContext

if TYPE_CHECKING:
    import xarray

_NEUTRAL = {"scale_factor": 1, "add_offset": 0}
_FILLS = ("_FillValue", "missing_value")
_TIME = ("units", "calendar")
_TIME_UNITS = ("ns", "us")  # Nanoseconds reach only from 1678 to 2262.


def is_packed(encoding: Encoding) -> bool:
    """Say whether an array's stored numbers are not the values that they stand for."""
    fills = [np.asarray(encoding[name]) for name in _FILLS if name in encoding]
    return (
        any(np.any(encoding.get(name, neutral) != neutral) for name, neutral in _NEUTRAL.items())
        or any(fill.dtype.kind in "iuf" and not np.isnan(fill).all() for fill in fills)
        or str(encoding.get("_Unsigned")) == "true"
    )


def has_times(encoding: Encoding) -> bool:
    """Say whether an array's numbers count from a date."""
    return "since" in str(encoding.get("units"))


def is_coded(encoding: Encoding) -> bool:
    """Say whether a copy of an array's numbers alone would mean something else."""
    return is_packed(encoding) or has_times(encoding)


def with_units(column: Column, encoding: Encoding) -> Column:
    """Return a column that knows what its values are measured in, unless they are times."""
    return with_meaning(column, Meaning(units="" if has_times(encoding) else str(encoding.get("units", ""))))


def decoded_cube(cube: xarray.Dataset, decode_cf: bool | None) -> xarray.Dataset:
    """Return an xarray Dataset with the conventions applied: by default, if it was opened without them."""
    import xarray

    if decode_cf is None:
        decode_cf = any(is_coded(one.attrs) for one in cube.variables.values())
    return xarray.decode_cf(cube) if decode_cf else cube


def described(facts: Facts, encoding: Encoding) -> Facts:
    """Return the facts of an array that is read as stored, with what its attributes say of its numbers."""
    names = (*(PACKING_ATTRIBUTES if is_packed(encoding) else ()), *(_TIME if has_times(encoding) else ()))
    coding = ", ".join(
        f"{name}={np.squeeze(encoding[name]).tolist()!r}" for name in names if name in encoding
    )
    return replace(facts, coding=coding, column=with_units(facts.column, encoding))


def applies(column: Column, encoding: Encoding) -> bool:
    """Say whether decoding could change an array."""
    if is_variable(column) or column.classes or column.dtype.kind not in "iuf":
        return False
    # xarray gives most floats a fill value of NaN, which changes nothing.
    inert = {*_TIME, "bounds", *(_FILLS if column.dtype.kind == "f" else ())}
    return is_coded(encoding) or bool(encoding.keys() - inert)


def as_xarray_sees(arrays: Sequence[ForeignArray]) -> list[ForeignArray]:
    """Join characters into text, and give the bounds of times the units of those times."""
    inherited = {}
    for array in arrays:
        encoding = array.encoding or {}
        bounds = encoding.get("bounds")
        if isinstance(bounds, str) and has_times(encoding):
            name = "/".join((*array.name.split("/")[:-1], bounds))
            inherited[name] = {key: encoding[key] for key in _TIME if key in encoding}
    return [
        replace(array, encoding={**inherited[array.name], **(array.encoding or {})})
        if array.name in inherited
        else array.as_text or array
        for array in arrays
    ]


def along_one_axis(arrays: Sequence[ForeignArray], leading: Sequence[ForeignArray]) -> list[ForeignArray]:
    """Make no column of the arrays whose first axis has another name than that of the widest of `leading`."""
    sized = [
        ((len(one.column.shape), cell_bytes(one.column) * (one.rows or 0)), one)
        for one in leading
        if one.column
    ]
    axis = max(sized, key=lambda pair: pair[0])[1].first_axis() if sized else ""
    if not axis:
        return list(arrays)
    kept = []
    for array in arrays:
        own = array.first_axis()
        refusal = f"its first axis is {own!r}, and the rows lie along {axis!r}"
        kept.append(array if own in ("", axis) else ForeignArray(array.name, None, refusal=refusal))
    return kept


@dataclass(frozen=True)
class Decoder:
    """Decodes any of one array's values, to the one type `dtype`.

    Attributes:
        time_unit: `None` where times are left as numbers.
        caution: Says so, if the array has times.
    """

    label: str
    encoding: Encoding
    time_unit: str | None
    dtype: DType
    caution: str = ""

    @classmethod
    def fitted(cls, label: str, encoding: Encoding, values: Array) -> Decoder:
        """Return the decoder that suits some of an array's values: for times, its first and last."""
        require("xarray", "cf", f"{label} is packed or holds times. Unless you pass decode_cf=False, it")
        with warnings.catch_warnings(action="ignore"):  # They are of the attempts that fail.
            for unit in _TIME_UNITS:
                try:
                    dtype = _decoded(values, encoding, unit).dtype
                except (ArithmeticError, ImportError, TypeError, ValueError):
                    continue
                if dtype.kind != "O":
                    return cls(label, encoding, unit, dtype)
            try:
                dtype = _decoded(values, encoding, None).dtype
            except (ArithmeticError, TypeError, ValueError) as error:
                raise FormatError(
                    f"{label} can't be decoded by its attributes {encoding}: {error}"
                ) from error
        units, calendar = encoding.get("units"), encoding.get("calendar", "standard")
        caution = (
            f"{label} stays numbers of {units!r}, as NumPy has no dates for them in the calendar {calendar!r}. "
            "`cftime.num2date` can read them."
        )
        return cls(label, encoding, None, dtype, caution)

    def __call__(self, values: Array) -> Array:
        problem = "some of its times lie outside the range that its first and last rows suggest"
        try:
            decoded = _decoded(values, self.encoding, self.time_unit)
            if decoded.dtype == self.dtype:
                return decoded
            if decoded.dtype.kind != "O":
                cast = decoded.astype(self.dtype)
                if np.array_equal(cast, decoded, equal_nan=True):
                    return cast
        except (ArithmeticError, ValueError) as error:
            problem = str(error).rstrip(".")
        raise FormatError(
            f"{self.label} can't be decoded: {problem}. Leave it out, or pass decode_cf=False (--no-decode-cf)."
        )


def _decoded(values: Array, encoding: Encoding, time_unit: str | None) -> Array:
    import xarray

    # Any coder, even the default one, would put durations in its unit too.
    times = xarray.coders.CFDatetimeCoder(time_unit="us") if time_unit == "us" else bool(time_unit)
    encoded = xarray.Dataset({"values": ("all", values.reshape(-1), dict(encoding))})
    decoded = xarray.decode_cf(encoded, decode_times=times, decode_coords=False)
    return decoded.variables["values"].values.reshape(values.shape)


class DecodedColumn(ConvertedColumn):
    """The values that a column's numbers stand for."""

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        return self._convert(self._source.read_part(rows, part, context))


def decoded(address: str, array: ForeignArray, stored: StoredColumn) -> StoredColumn:
    """Return a column with the conventions applied, if any apply."""
    column, encoding = stored.facts.column, array.encoding or {}
    if not applies(column, encoding):
        return stored
    values = np.zeros(1, column.dtype)
    if has_times(encoding) and array.rows and cell_bytes(column):
        corner = tuple(range(min(size, 2)) for size in fixed_shape(column))
        values = stored.read_part(np.unique([0, array.rows - 1]), corner, DEFAULT)
    decoder = Decoder.fitted(f"{address}: column {array.name!r}", encoding, values)
    column = foreign_column(decoder.dtype, fixed_shape(column))
    facts = replace(stored.facts, column=column, row_bytes=cell_bytes(column), caution=decoder.caution)
    unapplied = {name: one for name, one in encoding.items() if name in _TIME}
    is_dated = has_times(encoding) and decoder.time_unit is not None
    return DecodedColumn(described(facts, {} if is_dated else unapplied), stored, decoder)
