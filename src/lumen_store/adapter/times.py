"""Numbers from times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lumen_store.core.spans import Array


@dataclass(frozen=True)
class TimePart:
    """One number of a time. `values` are those that it can have, unless they have no end."""

    count: Callable[[Array], Array]
    values: range | None

    def of(self, times: Array) -> Array:
        """Return it as floats, which are NaN where the time is missing."""
        return np.where(np.isnat(times), np.nan, self.count(times))


def _since(unit: str, start: str) -> Callable[[Array], Array]:
    """Return what counts the whole units since a time's year, month, day or hour began."""
    return lambda times: (times.astype(f"M8[{unit}]") - times.astype(f"M8[{start}]")).astype(np.int64)


def _from_one(count: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda times: count(times) + 1


TIME_PARTS = {
    "year": TimePart(lambda times: times.astype("M8[Y]").astype(np.int64) + 1970, None),
    "month": TimePart(_from_one(_since("M", "Y")), range(1, 13)),
    "day": TimePart(_from_one(_since("D", "M")), range(1, 32)),
    # NumPy counts from 1 January 1970, which was a Thursday.
    "weekday": TimePart(lambda times: (times.astype("M8[D]").astype(np.int64) + 3) % 7, range(7)),
    "hour": TimePart(_since("h", "D"), range(24)),
    "minute": TimePart(_since("m", "h"), range(60)),
    "day_of_year": TimePart(_from_one(_since("D", "Y")), range(1, 367)),
}
