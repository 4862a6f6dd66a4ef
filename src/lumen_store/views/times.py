"""A column that orders rows, as plain numbers, and distances along it."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import element_dtype, is_string
from lumen_store.core.spans import Array, DType
from lumen_store.engine.node import Node
from lumen_store.views.column import column_named
from lumen_store.views.selection import scalars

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
_BLOCK_ROWS = 1 << 20

Gap = float | str | datetime.timedelta | np.timedelta64


def checked_gap(gap: object, argument: str = "gap") -> float | str:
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
        f'{argument}={gap!r} must be a number, 0 or more; a timedelta; or text such as "24h", "90min" or "7 days". '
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
    dtype: DType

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

    def read(self) -> Ticks:
        """Return what `blocks` yields, for all rows."""
        values = np.empty(len(self.source), np.int64 if self.dtype.kind in "Mm" else self.dtype)
        known, start = np.empty(len(values), bool), 0
        for block, is_known in self.blocks():
            rows = slice(start, start + len(block))
            values[rows], known[rows], start = block, is_known, rows.stop
        return Ticks(self, values, known)

    def measures(self, distance: float | str) -> bool:
        """Say whether a distance is of the kind that this column has."""
        if self.dtype.kind not in "Mm":
            return not isinstance(distance, str)
        return isinstance(distance, str) and np.datetime_data(self.dtype.name)[0] in _SECONDS

    def length_of(self, distance: float | str, argument: str) -> float | Fraction:
        """Return a checked distance in ticks. `argument` is its name."""
        if isinstance(distance, str) != (self.dtype.kind in "Mm"):
            needs = (
                "a plain number"
                if isinstance(distance, str)
                else f'a unit, as in "{distance}h" or "{distance} days"'
            )
            raise InputError(
                f"Column {self.name!r} is {self.dtype}, so {argument}={distance!r} needs {needs}."
            )
        if not isinstance(distance, str):
            return distance
        unit, count = np.datetime_data(self.dtype.name)
        if unit not in _SECONDS:
            raise InputError(
                f"Column {self.name!r} counts months or years, so {argument}={distance!r} can't apply."
            )
        return (seconds_in(distance) or Fraction(0)) / (count * _SECONDS[unit])

    def ticks_in(self, gap: float | str | None) -> float:
        """Return a recorded gap in ticks. Between whole ticks, it is rounded down."""
        length = self.length_of(gap, "gap") if gap else 0
        return float(length) if self.dtype.kind == "f" else math.floor(length)

    def shown_distance(self, ticks: float) -> str:
        """Return a distance as the user would pass it."""
        if self.dtype.kind not in "Mm":
            return f"{ticks:g}"
        unit, count = np.datetime_data(self.dtype.name)
        distance = np.int64(int(ticks) * count).astype(f"m8[{unit}]")
        return repr(checked_gap(distance)) if unit in _SPELLINGS else str(distance)


@dataclass(frozen=True, eq=False)
class Ticks:
    """A column of times that has been read. `known` flags the `values` that are not missing."""

    times: Times
    values: Array
    known: Array


def time_columns(node: Node) -> list[str]:
    """Return the columns with one date or time a row that a view shows, or has hidden."""
    table = node.resolve(None).segments[0].table
    stored = table.columns if isinstance(table, Node) else {}
    return [
        name
        for name, column in {**stored, **node.columns}.items()
        if not column.shape and element_dtype(column).kind == "M" and node.reaches(name)
    ]


def too_early(sides: Array, ticks: Ticks, gap: float, *, strictly: bool) -> Array:
    """Flag the rows that lie after a later side's start, or within `gap` before it. `sides` count from 0.

    With `strictly`, a row at that very start counts too.
    """
    sides, values = np.where(ticks.known, sides, -1), ticks.values
    flags = np.zeros(len(sides), bool)
    count = int(sides.max(initial=-1)) + 1
    if not count:
        return flags
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(sides), _BLOCK_ROWS)]
    # The last place takes the rows that are on no side.
    firsts = np.full(count + 1, np.fmax.reduce(values))
    for block in blocks:
        with np.errstate(invalid="ignore"):  # A missing time is on no side.
            np.minimum.at(firsts, sides[block], values[block])
    starts = np.minimum.accumulate(firsts[:count][::-1])[::-1]
    limits = np.roll(starts, -1).astype(values.dtype if values.dtype.kind == "f" else np.int64)
    for block in blocks:
        own, limit = sides[block], limits.take(sides[block], mode="clip")
        is_late = values[block] >= limit - gap if strictly else values[block] > limit
        flags[block] = is_late & (own >= 0) & (own < count - 1)
    return flags
