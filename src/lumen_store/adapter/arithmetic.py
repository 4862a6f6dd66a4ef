"""What is done to a column's fixed-size cells, as plain data that NumPy and a device both carry out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store.core.spans import Array


@dataclass(frozen=True)
class Layout:
    """Where a cell's channel axis is and where it goes: "channels_first", "channels_last", or `None` to stay."""

    channel_axis: int | None
    target: str | None

    def applied(self, values: Any, first: int, move_axis: Callable[..., Any] = np.moveaxis) -> Any:
        """Return a view with the channel axis in place. A cell's axes start at `first`."""
        if self.target is None:
            return values
        place = first if self.target == "channels_first" else -1
        if self.channel_axis is None:
            return values[..., None] if place < 0 else values[:, None] if place else values[None]
        return move_axis(values, first + self.channel_axis, place)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """One-hot codes of `width`, or `(fill(x) - shift) * factor` in the type `working`; then a cast to `dtype`.

    The constants broadcast against a cell that is in `layout`.
    """

    dtype: np.dtype[Any]
    working: np.dtype[Any]
    layout: Layout
    width: int | None = None
    fill: Array | None = None
    shift: Array | None = None
    factor: Array | None = None
