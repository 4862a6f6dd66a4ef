"""What a user asks of one model input."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lumen_store.adapter.times import TIME_PARTS
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, dtype_name, listing, whole_number


class Field:
    """One model input, made of one or more columns. Several are flattened and joined; sparse ones become dense.

    Args:
        columns: The names of the columns.
        dtype: By default the columns' own, or `float32` when values are scaled, standardized or one-hot. A cast to
            integers that would change a value is an error.
        one_hot: `True`, or some of the columns. The width is the count of `classes`, else max - min + 1 over
            the store, and is fixed at `fit`. A missing class is all zeros. A value outside the range is an error.
        scale: A factor.
        standardize: Subtract a mean and divide by a deviation, after `scale`. "global" takes one of each for a
            column, "element" for each element of the cell, and "channel" for each channel. `(mean, std)` gives
            them, as numbers, by channel or by element. One-hot columns are spared. A constant feature gives zeros.
            Classes can be scaled or standardized only if they are their own numbers, as a label of ages has them.
        fill: What replaces NaN before `scale`: a number, or "mean". The mean is taken as `standardize` takes it,
            or else by element. A whole number also replaces a missing class that is not one-hot.
        flatten: Make each cell one axis.
        layout: "channels_first" or "channels_last". It moves the channel axis, or adds one where there is none.
            In a cell of three or more axes that names none, it is the first or last axis with a length of 3, 1 or 4.
        channel_axis: The cell's axis of channels, where the column doesn't say, as in another tool's file.
        pad_value: Pad variable cells to the batch's largest with this value, and add their shapes as
            `<field>_shape`. Without it they come as a `Ragged`.
        max_length: Cut each variable axis to this length.
        pad_to: Cut or pad each variable axis to this length, so that all batches have one shape. `pad_value` is
            then 0 by default.
        unknown: With "missing", a class that the fitted store lacked counts as a missing one, and so does a value
            outside a one-hot range.
        parts: The numbers to take from each column of times: "year", "month", "day", "weekday" (Monday is 0),
            "hour", "minute" or "day_of_year". Each is standardized, or one-hot, by itself.

    Examples:
        >>> texts = ls.Dataset.from_arrays({"tokens": ls.Ragged.from_list([[5, 6, 7, 8], [9]])})
        >>> adapter = ls.Adapter(x=ls.Field("tokens", pad_value=0, max_length=3))
        >>> batch = next(iter(ls.DataLoader(texts, 2, batcher=adapter)))
        >>> batch["x"].tolist(), batch["x_shape"].tolist()
        ([[5, 6, 7], [9, 0, 0]], [[3], [1]])
    """

    def __init__(
        self,
        *columns: str,
        dtype: DTypeLike | None = None,
        one_hot: bool | Iterable[str] = False,
        scale: float | None = None,
        standardize: Literal["global", "element", "channel"] | tuple[ArrayLike, ArrayLike] | None = None,
        fill: float | Literal["mean"] | None = None,
        flatten: bool = False,
        layout: Literal["channels_first", "channels_last"] | None = None,
        channel_axis: int | None = None,
        pad_value: float | None = None,
        max_length: int | None = None,
        pad_to: int | None = None,
        unknown: Literal["error", "missing"] = "error",
        parts: Iterable[str] = (),
    ) -> None:
        if (
            not columns
            or not all(isinstance(name, str) for name in columns)
            or len(set(columns)) < len(columns)
        ):
            raise InputError(f"A Field takes the names of one or more different columns, not {columns!r}.")
        self.columns = columns
        self.one_hot = _chosen(one_hot, columns)
        if strays := [name for name in self.one_hot if name not in columns]:
            raise InputError(
                f"one_hot names {listing(strays)}, but the field's columns are {listing(columns)}."
            )
        if layout not in (None, "channels_first", "channels_last"):
            raise InputError(f'layout={layout!r} must be "channels_first" or "channels_last".')
        self.dtype = None if dtype is None else dtype_name(Column(dtype))
        self.scale = _number("scale", scale)
        self.standardize = _checked_standardize(standardize)
        self.fill = fill if fill == "mean" else _number("fill", fill)
        self.flatten, self.layout, self.channel_axis = bool(flatten), layout, channel_axis
        self.pad_value = _number("pad_value", pad_value, finite=False)
        self.max_length = None if max_length is None else whole_number("max_length", max_length, 1)
        self.pad_to = None if pad_to is None else whole_number("pad_to", pad_to, 1)
        if unknown not in ("error", "missing"):
            raise InputError(f'unknown={unknown!r} must be "error" or "missing".')
        self.unknown, self.parts = unknown, _checked_parts(parts)
        if (self.scale is not None or self.standardize) and self.dtype and np.dtype(self.dtype).kind != "f":
            raise InputError(
                f"dtype={self.dtype} can't hold scaled or standardized values. Use a float type."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        given = {name: value for name, value in options_of(self).items() if value is not False}
        options = [f"{name}={value!r}" for name, value in given.items() if value not in (None, (), "error")]
        return f"Field({', '.join([*map(repr, self.columns), *options])})"


def options_of(field: Field) -> dict[str, object]:
    """Return a field's keyword arguments."""
    return {name: value for name, value in vars(field).items() if name != "columns"}


def _number(name: str, value: float | None, *, finite: bool = True) -> float | None:
    if value is not None and not (
        isinstance(value, Real | np.bool_) and (not finite or np.isfinite(float(value)))
    ):
        kind = "a finite number" if finite else "a number"
        raise InputError(f"{name}={value!r} must be {kind}.")
    return value.item() if isinstance(value, np.generic) else value


def _chosen(one_hot: bool | Iterable[str], columns: tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(one_hot, str):
        return (one_hot,)
    if isinstance(one_hot, Iterable):
        return tuple(one_hot)
    return columns if one_hot else ()


def _checked_parts(parts: Iterable[str]) -> tuple[str, ...]:
    names = (parts,) if isinstance(parts, str) else tuple(dict.fromkeys(parts))
    if strays := [name for name in names if name not in TIME_PARTS]:
        raise InputError(f"A time has no part {listing(strays)}. Its parts are {listing(TIME_PARTS)}.")
    return names


def _checked_standardize(given: Any) -> Any:
    if given is None or (isinstance(given, str) and given in ("global", "element", "channel")):
        return given
    try:
        mean, std = (np.asarray(part, np.float64) for part in given)
        if isinstance(given, str) or not (
            np.isfinite(mean).all() and np.isfinite(std).all() and (std >= 0).all()
        ):
            raise ValueError
    except (TypeError, ValueError):
        raise InputError(
            f'standardize={given!r} must be "global", "element", "channel", or (mean, std) with no negative std.'
        ) from None
    return mean.tolist(), std.tolist()
