"""One column of a ready field: what was fitted for it, and its conversion."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.casting import Misfit, cast_exactly
from lumen_store.errors import InputError
from lumen_store.ragged import Ragged
from lumen_store.schema import MISSING_CLASS, Cells, Column, column_to_json, is_string
from lumen_store.spans import Array, expand

# Values this many deviations from zero would lose digits in float32 before the mean is taken off.
_FAR_FROM_ZERO = 16
_BLOCK_BYTES = 1 << 20


@dataclass
class Part:
    """Converts cells to `(fill(x) - shift) * factor`, or to one-hot codes.

    Attributes:
        shift: Like `factor` and `fill`: one number, or an array that broadcasts against a cell.
        codes: The first value and the width of a one-hot column.
        channel_axis: The cell's axis of channels, after one-hot coding has added its axis.
    """

    name: str
    column: Column
    channel_axis: int | None = None
    codes: tuple[int, int] | None = None
    shift: Array | None = None
    factor: Array | None = None
    fill: Array | None = None
    _constants: dict[Any, list[Array | None]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of a converted cell, before any layout."""
        return (*self.column.shape, self.codes[1]) if self.codes else self.column.shape

    def to_json(self) -> dict[str, Any]:
        """Return the part as JSON."""
        arrays = {
            key: None if (value := getattr(self, key)) is None else value.tolist()
            for key in ("shift", "factor", "fill")
        }
        codes = self.codes and list(self.codes)
        return {
            "name": self.name,
            "column": column_to_json(self.column),
            "channel_axis": self.channel_axis,
            "codes": codes,
            **arrays,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Part:
        """Return the part that `to_json` describes."""
        shift, factor, fill = (
            None if state[key] is None else np.array(state[key]) for key in ("shift", "factor", "fill")
        )
        codes = state["codes"] and (state["codes"][0], state["codes"][1])
        return cls(
            state["name"], Column(**state["column"]), state["channel_axis"], codes, shift, factor, fill
        )

    def convert(self, cells: Cells, dtype: Any, layout: str | None) -> Cells:
        """Return new cells of `dtype`, in `layout`."""
        if is_string(self.column):
            return cells
        if isinstance(cells, Ragged):
            return self._variable(cells, dtype, layout)
        if self.codes:
            return np.ascontiguousarray(self.laid_out(self._one_hot(cells, dtype), layout, 1))
        if (key := (cells.shape[1:], cells.dtype, dtype, layout)) not in self._constants:
            working = self._working_type(cells.dtype, dtype)
            self._constants[key] = [
                None
                if one is None
                else self._by_cell(one, cells.shape[1:], layout).astype(working, order="C")
                for one in (self.fill, self.shift, self.factor)
            ]
        return self._numbers(self.laid_out(cells, layout, 1), dtype, *self._constants[key])

    def _by_cell(self, constant: Array, shape: tuple[int, ...], layout: str | None) -> Array:
        """Return a constant as it broadcasts fastest against a cell of `shape` in `layout`."""
        if constant.size == 1:
            return constant.reshape(())
        try:
            spread = self.laid_out(np.broadcast_to(constant, shape), layout, 0)
        except ValueError:
            raise InputError(
                f"Column {self.name!r} was fitted with cells of shape {self.column.shape}, not {shape}."
            ) from None
        # NumPy is slow to repeat a short last axis, so such a constant is spread over the whole cell.
        return (
            spread if spread.strides[-1] else spread[tuple(slice(None if n else 1) for n in spread.strides)]
        )

    def laid_out(self, values: Array, layout: str | None, first: int) -> Array:
        """Return a view with the channel axis in place. A cell's axes start at `first`."""
        if layout is None:
            return values
        place = first if layout == "channels_first" else -1
        if self.channel_axis is None:
            return values[..., None] if place < 0 else values[:, None] if place else values[None]
        return np.moveaxis(values, first + self.channel_axis, place)

    def _variable(self, cells: Ragged, dtype: Any, layout: str | None) -> Ragged:
        shapes = cells.shapes
        if self.codes:
            values = self._one_hot(cells.values, dtype).reshape(-1)
            shapes = np.column_stack((shapes, np.full(len(cells), self.codes[1])))
        else:
            working = self._working_type(cells.dtype, dtype)
            constants = [
                None if one is None else self._by_value(one, cells).astype(working)
                for one in (self.fill, self.shift, self.factor)
            ]
            values = self._numbers(cells.values, dtype, *constants)
        converted = Ragged(values, cells.offsets * (self.codes[1] if self.codes else 1), shapes)
        if layout is None:
            return converted
        place = 0 if layout == "channels_first" else shapes.shape[1] - (self.channel_axis is not None)
        if self.channel_axis is None or self.channel_axis == place or not len(cells):
            return Ragged(
                values,
                converted.offsets,
                shapes if self.channel_axis is not None else np.insert(shapes, place, 1, axis=1),
            )
        return Ragged.from_list(self.laid_out(cell, layout, 0) for cell in converted)

    @staticmethod
    def _by_value(constant: Array, cells: Ragged) -> Array:
        """Return a constant that broadcasts against each cell as one that does against the flat values."""
        if constant.size == 1:
            return constant.reshape(())
        sizes = np.diff(cells.offsets)
        rest, index, stride = expand(np.zeros_like(sizes), sizes), np.zeros(len(cells.values), np.int64), 1
        for axis in range(-1, -constant.ndim - 1, -1):
            rest, along = np.divmod(rest, np.repeat(cells.shapes[:, axis], sizes))
            if constant.shape[axis] > 1:
                index += along * stride
                stride *= constant.shape[axis]
        return constant.reshape(-1)[index]

    def _working_type(self, source: np.dtype[Any], dtype: np.dtype[Any]) -> np.dtype[Any]:
        if self.shift is None and self.factor is None:
            return np.result_type(source, dtype)
        far = (
            self.shift is not None
            and self.factor is not None
            and np.abs(self.shift * self.factor).max(initial=0) > _FAR_FROM_ZERO
        )
        short = np.can_cast(source, np.float32) and dtype.itemsize <= 4 and not far
        return np.dtype(np.float32 if short else np.float64)

    def _numbers(
        self, values: Array, dtype: Any, fill: Array | None, shift: Array | None, factor: Array | None
    ) -> Array:
        if fill is not None:
            values = np.where(np.isnan(values), fill, values)
        if factor is None:
            return np.ascontiguousarray(self._cast(values, dtype))
        out = np.empty(values.shape, factor.dtype)
        # All passes over a block are made while it is in the cache. Flat values have constants of their length.
        step = max(1, len(out) if out.ndim == 1 else len(out) * _BLOCK_BYTES // max(out.nbytes, 1))
        for start in range(0, len(out), step):
            block = out[start : start + step]
            block[...] = values[start : start + step]
            if shift is not None:
                block -= shift
            block *= factor
        return out.astype(dtype, copy=False)

    def _cast(self, values: Array, dtype: np.dtype[Any]) -> Array:
        if (
            dtype.kind == "f"
            and (values.dtype.kind in "biu" or np.can_cast(values.dtype, dtype))
            and dtype.itemsize > 2
        ):
            return values.astype(dtype, order="C", copy=False)
        try:
            return cast_exactly(values, dtype)
        except Misfit as misfit:
            raise InputError(
                f"Column {self.name!r} has the value {misfit.value!r}, which {dtype} can't hold."
            ) from None

    def _one_hot(self, values: Array, dtype: Any) -> Array:
        assert self.codes is not None
        low, width = self.codes
        numbers = self._cast(values, np.dtype(np.int64)).reshape(-1)
        places = np.arange(len(numbers))
        if self.column.classes is not None and (numbers == MISSING_CLASS).any():
            places = places[numbers != MISSING_CLASS]
            numbers = numbers[places]
        if len(outside := numbers[(numbers < low) | (numbers >= low + width)]):
            raise InputError(
                f"Column {self.name!r} has the value {outside[0]}, outside its one-hot range of {low} to "
                f"{low + width - 1}. Fit the adapter again on a store that has every value, or declare classes."
            )
        out = np.zeros(math.prod(values.shape) * width, dtype)
        out[places * width + (numbers - low)] = 1
        return out.reshape(*values.shape, width)
