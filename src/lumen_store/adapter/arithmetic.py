"""What is done to a column's fixed-size cells, as plain data that NumPy and a device both carry out."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, DType
from lumen_store.storage.context import ReadContext

_BLOCK_BYTES = 1 << 20  # All passes over a block are made while it is in the processor's cache.
_BYTES_TO_FLOATS = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float32)
_FEWEST_PIXELS = 16  # A shorter plane fills no vectors.


@dataclass(frozen=True)
class ChannelMove:
    """Where a cell's channel axis is and where it goes: "channels_first", "channels_last", or `None` to stay."""

    channel_axis: int | None
    target: str | None

    def applied(self, values: Any, first: int, move_axis: Callable[..., Any] = np.moveaxis) -> Any:
        """Return a view with the channel axis in place. A cell's axes start at `first`."""
        if self.target is None:
            return values
        place = first if self.target == "channels_first" else -1
        if self.channel_axis is None:
            before = (...,) if place < 0 else (slice(None),) * place
            return values[(*before, None)]
        return move_axis(values, first + self.channel_axis, place)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """One-hot codes of `width`, or `(fill(x) - shift) * factor` in the type `working`; then a cast to `dtype`.

    The constants broadcast against a cell that is in `layout`.
    """

    dtype: DType
    working: DType
    layout: ChannelMove
    width: int | None = None
    fill: Array | None = None
    shift: Array | None = None
    factor: Array | None = None


@dataclass(frozen=True, eq=False)
class _Planes:
    """Bytes whose constants differ at most along the first axis of a cell, as the compiled core takes them."""

    cells: Array
    interleaved: bool
    shifts: Array
    factors: Array

    @classmethod
    def of(cls, values: Array, shift: Array | None, factor: Array) -> _Planes | None:
        shift = np.zeros((), np.float32) if shift is None else shift
        if (
            (values.dtype, shift.dtype, factor.dtype) != _BYTES_TO_FLOATS
            or values.ndim < 2
            or not values.size
        ):
            return None
        if values.flags.c_contiguous and shift.size == factor.size == 1:
            return cls(values, False, shift.reshape(1), factor.reshape(1))
        planes, *plane = values.shape[1:]
        by_plane = all(one.size == 1 or one.shape == (planes, *[1] * len(plane)) for one in (shift, factor))
        interleaved = not values.flags.c_contiguous
        cells = np.moveaxis(values, 1, -1) if interleaved else values
        if not (by_plane and cells.flags.c_contiguous and math.prod(plane) >= _FEWEST_PIXELS):
            return None
        return cls(cells, interleaved, np.resize(shift, planes), np.resize(factor, planes))


def scaled(values: Array, shift: Array | None, factor: Array, context: ReadContext) -> Array:
    """Return `(values - shift) * factor` as a contiguous array of the factor's type. `values` may have any strides."""
    out = context.empty(values.shape, factor.dtype)
    if native.kernels and (planes := _Planes.of(values, shift, factor)):
        kernels, planar = native.kernels, out.reshape(len(out), len(planes.factors), -1)

        def scale(rows: slice) -> None:
            constants = planes.shifts, planes.factors
            kernels.scale(planes.cells[rows], *constants, planar[rows], interleaved=planes.interleaved)

        context.fill(out, scale)
        return out
    # Flat values have constants of their length, and so are one block.
    step = max(1, len(out) if out.ndim == 1 else len(out) * _BLOCK_BYTES // max(out.nbytes, 1))

    def compute(rows: slice) -> None:
        source, target = values[rows], out[rows]
        for start in range(0, len(target), step):
            block = target[start : start + step]
            block[...] = source[start : start + step]
            if shift is not None:
                block -= shift
            block *= factor

    if step >= len(out):
        compute(slice(None))
    else:
        context.fill(out, compute)
    return out
