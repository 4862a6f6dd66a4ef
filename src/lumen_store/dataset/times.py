"""A column that orders rows, as plain numbers, and distances along it."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from lumen_store.dataset.column import column_named
from lumen_store.dataset.node import Node
from lumen_store.dataset.selection import scalars
from lumen_store.errors import InputError
from lumen_store.schema import element_dtype, is_string
from lumen_store.spans import Array

_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1} | {
    unit: Fraction(1, 1000**power) for power, unit in enumerate(("ms", "us", "ns", "ps", "fs", "as"), 1)
}
_SPELLINGS = {
    "W": "w|weeks?",
    "D": "d|days?",
    "h": "h|hrs?|hours?",
    "m": "m|mins?|minutes?",
    "s": "s|secs?|seconds?",
    "ms": "ms|milliseconds?",
    "us": "us|µs|microseconds?",
    "ns": "ns|nanoseconds?",
}
_AMOUNT = r"\s*(\d+\.?\d*|\.\d+)\s*([^\W\d]+)\s*"
_TIME_NAMES = re.compile(r"(.*[\s_.-])?(time|timestamp|date|datetime)", re.IGNORECASE)

Gap = float | str | datetime.timedelta | np.timedelta64


def checked_gap(gap: Any) -> float | str:
    """Return a gap as a mark records it: a number, or text with units."""
    if isinstance(gap := gap.to_timedelta64() if hasattr(gap, "to_timedelta64") else gap, datetime.timedelta):
        gap = np.timedelta64(gap)
    if isinstance(gap, np.timedelta64) and not np.isnat(gap) and np.datetime_data(gap.dtype)[0] in _SPELLINGS:
        unit, count = np.datetime_data(gap.dtype)
        seconds = int(gap.astype(np.int64)) * count * _SECONDS[unit]
        unit = next(unit for unit in _SPELLINGS if not seconds % _SECONDS[unit])
        gap = f"{seconds // _SECONDS[unit]}{'min' if unit == 'm' else unit.lower()}"
    if isinstance(gap, str) and re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*", gap):
        gap = float(gap) if "." in gap else int(gap)
    if isinstance(gap, str) and seconds_in(gap) is not None:
        return gap
    if isinstance(gap, Real) and not isinstance(gap, bool | np.timedelta64) and 0 <= float(gap) < math.inf:
        return int(gap) if isinstance(gap, int | np.integer) else float(gap)
    raise InputError(
        f'gap={gap!r} must be a number, 0 or more; a timedelta; or text such as "24h", "90min" or "7 days". '
        "Months and years vary in length, so give those in days."
    )


def seconds_in(text: str) -> Fraction | None:
    """Return the length of a gap that is given as text, if it can be read."""
    total = Fraction(0)
    for amount, word in re.findall(_AMOUNT, text):
        units = [
            unit
            for unit, spelling in _SPELLINGS.items()
            if re.fullmatch(spelling, word.lower()) and word != "M"
        ]
        if not units:
            return None
        total += Fraction(amount) * _SECONDS[units[0]]
    return total if re.fullmatch(f"(?:{_AMOUNT})+", text) else None


@dataclass(frozen=True)
class Times:
    """A column of times or numbers. Its ticks are whole numbers of its unit, or the numbers themselves."""

    source: Node
    name: str
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, source: Node, name: str) -> Times:
        """Check a column that a view shows."""
        column = column_named(source, name)
        if (
            is_string(column)
            or column.classes
            or column.dtype.kind not in "iufMm"
            or any(n != 1 for n in column.shape)
        ):
            raise InputError(
                f"order_by={name!r} needs a column with one time or number a row, but that is {column!r}. "
                "Convert text to times with dtypes= or date_format=."
            )
        in_months = column.dtype.kind == "M" and np.datetime_data(column.dtype)[0] in "YM"
        return cls(source, name, np.dtype("M8[D]") if in_months else column.dtype)

    def blocks(self) -> Iterator[tuple[Array, Array]]:
        """Yield ticks, and flags for those that are not missing."""
        for block in scalars(self.source, self.name):
            yield (
                block.astype(self.dtype).view(np.int64) if self.dtype.kind in "Mm" else block,
                block == block,
            )

    def read(self) -> tuple[Array, Array]:
        """Return what `blocks` yields, for all rows."""
        ticks, known = zip(
            (np.empty(0, np.int64 if self.dtype.kind in "Mm" else self.dtype), np.empty(0, bool)),
            *self.blocks(),
            strict=True,
        )
        return np.concatenate(ticks), np.concatenate(known)

    def ticks_in(self, gap: float | str | None) -> float:
        """Return a recorded gap in ticks. Between whole ticks, it is rounded down."""
        if not gap:
            return 0
        if isinstance(gap, str) != (self.dtype.kind in "Mm"):
            needs = "a plain number" if isinstance(gap, str) else f'a unit, as in "{gap}h" or "{gap} days"'
            raise InputError(f"Column {self.name!r} is {self.dtype}, so gap={gap!r} needs {needs}.")
        if not isinstance(gap, str):
            return gap if self.dtype.kind == "f" else math.floor(gap)
        unit, count = np.datetime_data(self.dtype)
        if unit not in _SECONDS:
            raise InputError(f"Column {self.name!r} counts months or years, so gap={gap!r} can't apply.")
        return math.floor((seconds_in(gap) or 0) / (count * _SECONDS[unit]))

    def shown(self, tick: Any) -> str:
        """Return a tick as the user knows it."""
        return str(np.int64(tick).astype(self.dtype) if self.dtype.kind in "Mm" else tick)


def time_columns(node: Node) -> list[str]:
    """Return the columns that hold dates, or numbers under a name such as `time`."""
    return [
        name
        for name, column in node.columns.items()
        if not (column.shape or column.classes or is_string(column))
        and (
            element_dtype(column).kind == "M"
            or (element_dtype(column).kind in "iufm" and _TIME_NAMES.fullmatch(name))
        )
    ]


def too_early(sides: Array, ticks: Array, known: Array, gap: float, *, strictly: bool) -> Array:
    """Flag the rows that lie after a later side's start, or within `gap` before it. `sides` count from 0.

    With `strictly`, a row at that very start counts too.
    """
    flagged, start = np.zeros(len(sides), bool), None
    for side in reversed(np.unique(sides[sides >= 0]).tolist()):
        mine = (sides == side) & known
        if start is not None:
            flagged |= mine & ((ticks >= start - gap) if strictly else (ticks > start))
        if mine.any():
            first = ticks[mine].min().item()
            start = first if start is None else min(start, first)
    return flagged


def overlap_in_time(node: Node, folds: Array, names: Iterable[str]) -> dict[str, int]:
    """Return, for some columns of times, how many rows lie after the start of a later fold."""
    found = {name: Times.of(node.holding(name), name).read() for name in names}
    return {name: int(too_early(folds, *times, 0, strictly=False).sum()) for name, times in found.items()}
