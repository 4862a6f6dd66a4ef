"""Which spans of a store to read for a window's rows."""

import numpy as np

from lumen_store.core.spans import Index, edges_of, merge

SLACK = 1.05
"""How far a window may pass its planned size, for whole chunks at the ends of its runs."""

_GAP_BYTES = 8 << 10


def cover(
    rows: Index, total: int, chunk_rows: int, row_bytes: float, gap_factor: float
) -> tuple[Index, Index, Index | None]:
    """Return spans that hold the rising `rows`, and each row's place in them if they hold others too.

    Whole chunks are read or decoded straight into the window. Closing the gaps between wanted rows costs a
    second copy, and is done only where the chunks would take more than `gap_factor` times the rows.
    """
    lows, highs, _ = merge(rows, rows + 1, int(_GAP_BYTES / max(row_bytes, 1)))
    for unit in dict.fromkeys(max(1, chunk_rows >> halvings) for halvings in (0, 1, 2, 3, 63)):
        starts, stops, _ = merge(lows - lows % unit, np.minimum(highs + -highs % unit, total))
        edges = edges_of(stops - starts)
        if edges[-1] == len(rows):
            return starts, stops, None
        if edges[-1] <= len(rows) * gap_factor * SLACK:
            places = np.repeat(edges[:-1] - starts, np.diff(np.searchsorted(rows, starts), append=len(rows)))
            places += rows
            return starts, stops, places
    return *merge(rows, rows + 1)[:2], None


def gaps_are_small(sizes: Index, wanted: Index, gap_factor: float) -> bool:
    """Say whether covered rows of `sizes` bytes take no more room than was planned for those `wanted`."""
    return bool(sizes.sum() <= sizes[wanted].sum() * gap_factor * SLACK)
