"""One column of a ready field: what was fitted for it, and its conversion."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.adapter.arithmetic import Arithmetic, ChannelMove, scaled
from lumen_store.adapter.times import TIME_PARTS
from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import (
    MISSING_CLASS,
    Cells,
    Column,
    Meaning,
    column_to_json,
    is_string,
    meaning_of,
    with_meaning,
)
from lumen_store.core.spans import Array, DType, Index, expand
from lumen_store.storage.context import ONE_THREAD, ReadContext

# Values this many deviations from zero would lose digits in float32 before the mean is taken off.
_FAR_FROM_ZERO = 16


@dataclass
class FieldPart:
    """Converts cells to `(fill(x) - shift) * factor`, or to one-hot codes.

    Attributes:
        shift: Like `factor` and `fill`: one number, or an array that broadcasts against a cell.
        codes: The first value and the width of a one-hot column.
        channel_axis: The cell's axis of channels, after one-hot coding has added its axis.
        time_part: What it takes from a time. `column` is then that number, and `times` the column that it reads.
        missing_class: What a missing class becomes.
        allows_unknown: A number that is no class, or has no one-hot code, is missing.
    """

    name: str
    column: Column
    channel_axis: int | None = None
    codes: tuple[int, int] | None = None
    shift: Array | None = None
    factor: Array | None = None
    fill: Array | None = None
    time_part: str | None = None
    times: Column | None = None
    missing_class: int | None = None
    allows_unknown: bool = False
    _known: dict[object, Arithmetic] = field(default_factory=dict, repr=False, compare=False)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of a converted cell, before any layout."""
        return (*self.column.shape, self.codes[1]) if self.codes else self.column.shape

    @property
    def key(self) -> str:
        """What tells it from the field's other parts."""
        return f"{self.name}_{self.time_part}" if self.time_part else self.name

    def laid_out_shape(self, layout: str | None) -> tuple[int | None, ...]:
        """Return the shape of a converted cell."""
        shape = list(self.shape)
        if layout:
            channels = 1 if self.channel_axis is None else shape.pop(self.channel_axis)
            shape.insert(0 if layout == "channels_first" else len(shape), channels)
        return tuple(shape)

    def to_json(self) -> dict[str, object]:
        """Return the part as JSON."""
        constants = {"shift": self.shift, "factor": self.factor, "fill": self.fill}
        arrays = {key: None if value is None else value.tolist() for key, value in constants.items()}
        codes = self.codes and list(self.codes)
        return {
            "name": self.name,
            "column": column_to_json(self.column),
            "meaning": meaning_of(self.column).to_json(),
            "channel_axis": self.channel_axis,
            "codes": codes,
            "time_part": self.time_part,
            "times": self.times and column_to_json(self.times),
            "missing_class": self.missing_class,
            "allows_unknown": self.allows_unknown,
            **arrays,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> FieldPart:
        """Return the part that `to_json` describes."""
        shift, factor, fill = (
            None if state[key] is None else np.array(state[key]) for key in ("shift", "factor", "fill")
        )
        codes = state["codes"] and (state["codes"][0], state["codes"][1])
        column = with_meaning(Column(**state["column"]), Meaning.from_json(state.get("meaning", {})))
        return cls(
            state["name"],
            column,
            state["channel_axis"],
            codes,
            shift,
            factor,
            fill,
            state.get("time_part"),
            Column(**state["times"]) if state.get("times") else None,
            state.get("missing_class"),
            state.get("allows_unknown", False),
        )

    def arithmetic(self, cells: Array, dtype: DType, layout: str | None) -> Arithmetic:
        """Return what makes fixed-size cells like these into `dtype`, in `layout`."""
        shape = cells.shape[1:]
        key = shape, cells.dtype, dtype, layout
        if key not in self._known:
            working = self._working_type(cells.dtype, dtype)
            constants = [
                None if one is None else self._by_cell(one, shape, layout).astype(working, order="C")
                for one in (self.fill if cells.dtype.kind == "f" else None, self.shift, self.factor)
            ]
            width = self.codes[1] if self.codes else None
            self._known[key] = Arithmetic(
                dtype, working, ChannelMove(self.channel_axis, layout), width, *constants
            )
        return self._known[key]

    def convert(self, cells: Cells, dtype: DType, layout: str | None, context: ReadContext) -> Cells:
        """Return new cells of `dtype`, in `layout`."""
        if is_string(self.column):
            return cells
        if isinstance(cells, Ragged):
            cells = Ragged(self.measured(cells.values), cells.offsets, cells.shapes)
            return self._variable(cells, dtype, layout)
        cells = self.measured(cells)
        if self.codes:
            return np.ascontiguousarray(self.laid_out(self._one_hot(cells, dtype), layout, 1))
        work = self.arithmetic(cells, dtype, layout)
        return self._numbers(
            work.layout.applied(cells, 1), dtype, context, work.fill, work.shift, work.factor
        )

    def checked(self, cells: Array, dtype: DType) -> Array:
        """Return fixed-size cells on which the arithmetic can't fail: raw, unless only a cast can tell."""
        values = self.measured(cells)
        if self.codes:
            return self._code_numbers(values)
        if self.factor is not None or _always_fits(values.dtype, dtype):
            return values
        return self.convert(cells, dtype, None, ONE_THREAD)  # type: ignore[return-value]

    def measured(self, values: Array) -> Array:
        """Return the numbers that the arithmetic starts from: a time's part, or classes with the missing replaced."""
        if self.time_part:
            return TIME_PARTS[self.time_part].of(values)
        if self.column.classes is None or self.codes:
            return values
        if self.factor is not None and class_index(self.column).are_own_numbers:
            return np.where(values == MISSING_CLASS, np.nan, values)
        if self.allows_unknown:
            values = np.where(values < len(self.column.classes), values.astype(np.int64), MISSING_CLASS)
        if self.missing_class is not None:
            values = np.where(values == MISSING_CLASS, self.missing_class, values.astype(np.int64))
        return values

    def _by_cell(self, constant: Array, shape: tuple[int, ...], layout: str | None) -> Array:
        """Return a constant as it broadcasts fastest against a cell of `shape` in `layout`."""
        if constant.size == 1:
            return constant.reshape(())
        try:
            spread = self.laid_out(np.broadcast_to(constant, shape), layout, 0)
        except ValueError:
            raise InputError(
                f"Column {self.name!r} was fitted with cells of shape {self.column.shape}, not {shape}. "
                "If it was fitted behind a transform, such as an ImageTransform, pass that as transform=."
            ) from None
        # NumPy is slow to repeat a short last axis, so such a constant is spread over the whole cell.
        return (
            spread if spread.strides[-1] else spread[tuple(slice(None if n else 1) for n in spread.strides)]
        )

    def laid_out(self, values: Array, layout: str | None, first: int) -> Array:
        """Return a view with the channel axis in place. A cell's axes start at `first`."""
        view: Array = ChannelMove(self.channel_axis, layout).applied(values, first)
        return view

    def _variable(self, cells: Ragged, dtype: DType, layout: str | None) -> Ragged:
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
            values = self._numbers(cells.values, dtype, ONE_THREAD, *constants)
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

    def _working_type(self, source: DType, dtype: DType) -> DType:
        if self.shift is None and self.factor is None:
            return np.result_type(source, dtype)
        far = (
            self.shift is not None
            and self.factor is not None
            and np.abs(self.shift * self.factor).max(initial=0) > _FAR_FROM_ZERO
        )
        short = np.can_cast(source, np.float32) and dtype.itemsize <= 4 and not far
        return np.dtype(np.float32 if short else np.float64)

    def _numbers(self, values: Array, dtype: DType, context: ReadContext, *constants: Array | None) -> Array:
        fill, shift, factor = constants
        if fill is not None:
            values = np.where(np.isnan(values), fill, values)
        if factor is None:
            return np.ascontiguousarray(self._cast(values, dtype))
        return scaled(values, shift, factor, context).astype(dtype, copy=False)

    def _cast(self, values: Array, dtype: DType) -> Array:
        if _always_fits(values.dtype, dtype):
            return values.astype(dtype, order="C", copy=False)
        try:
            return cast_exactly(values, dtype)
        except Misfit as misfit:
            raise InputError(
                f"Column {self.name!r} has the value {misfit.value!r}, which {dtype} can't hold. Give the field "
                "another dtype=, or fill= for missing values."
            ) from None

    def _code_numbers(self, values: Array) -> Index:
        """Return the place of the 1 in each value's code, or -1 for a missing class."""
        assert self.codes is not None
        low, width = self.codes
        is_missing = values == MISSING_CLASS if self.column.classes is not None else values != values
        numbers = self._cast(
            np.where(is_missing, low, values) if values.dtype.kind == "f" else values, np.dtype(np.int64)
        )
        is_outside = ~is_missing & ((numbers < low) | (numbers >= low + width))
        if not self.allows_unknown and is_outside.any():
            raise InputError(
                f"Column {self.name!r} has the value {numbers[is_outside][0]}, outside its one-hot range of {low} to "
                f'{low + width - 1}. To give it a row of zeros, pass unknown="missing" to the field.'
            )
        return np.where(is_missing | is_outside, MISSING_CLASS, numbers - low)

    def _one_hot(self, values: Array, dtype: DType) -> Array:
        assert self.codes is not None
        numbers, width = self._code_numbers(values).reshape(-1), self.codes[1]
        places = np.flatnonzero(numbers >= 0)
        out = np.zeros(len(numbers) * width, dtype)
        out[places * width + numbers[places]] = 1
        return out.reshape(*values.shape, width)


def _always_fits(source: DType, dtype: DType) -> bool:
    if dtype.kind == "f" and dtype.itemsize > 2:
        return source.kind in "biu" or np.can_cast(source, dtype)
    return source == dtype or (source.kind in "biu" and dtype.kind in "iu" and np.can_cast(source, dtype))
