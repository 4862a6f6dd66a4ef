"""Parts that are stretches of a column's values, wherever their rows lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.spans import Array
from lumen_store.views.dividing.grouping import even_cuts


@dataclass(frozen=True)
class Timeline:
    """Where each part but the first starts, and the gap before each such start, in a column's ticks."""

    starts: Sequence[float]
    gap: float

    @classmethod
    def cut(cls, ticks: Array, shares: Array, gap: float) -> Timeline | None:
        """Divide ticks into shares, keeping equal ones together; `None` if too few differ."""
        values, counts = np.unique(ticks, return_counts=True)
        if len(values) < len(shares):
            return None
        return cls(values[even_cuts(counts, np.cumsum(shares)[:-1] * len(ticks))].tolist(), gap)

    def parts(self, ticks: Array) -> Array:
        """Return each tick's part, also within a gap."""
        return np.searchsorted(np.array(self.starts, ticks.dtype), ticks, "right")

    def in_gap(self, ticks: Array) -> Array:
        """Flag the ticks within the gap before a start."""
        flagged = np.zeros(len(ticks), bool)
        for start in self.starts if self.gap else ():
            flagged |= (ticks >= start - self.gap) & (ticks < start)
        return flagged


def main_parts(groups: Array, parts: Array, count: int) -> Array:
    """Return, for each row, the part in which most rows of its group lie."""
    members = np.unique(groups, return_inverse=True)[1]
    cells, rows = np.unique(members * count + parts, return_counts=True)
    main = np.zeros(int(members.max(initial=0)) + 1, parts.dtype)
    order = np.lexsort((rows, cells // count))
    is_most = np.append(np.diff(cells[order] // count) != 0, True)[: len(order)]
    main[cells[order][is_most] // count] = cells[order][is_most] % count
    found: Array = main[members]
    return found
