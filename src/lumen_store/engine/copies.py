"""Each row's number in its store, and what tells apart rows that have the same."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from lumen_store.core.spans import Index
from lumen_store.engine.reading import by_segment
from lumen_store.engine.resolved import Resolved, Segments
from lumen_store.engine.rowsets import RowList, RowSet
from lumen_store.plan.randomness import varied


def row_numbers_in_store(segments: Segments, rows: Index) -> Index:
    """Return what `row_key` gives for rows of some segments."""
    numbers = np.empty_like(rows)
    for number, places, own in by_segment(segments, rows):
        numbers[places] = segments[number].table.row_numbers(own)
    return numbers


class Copies:
    """Numbers a view's rows so that no two share both this and their row number.

    The first copy of a row in the first store has 0, so a view keeps its numbers when it is loaded.
    """

    def __init__(self, view: Resolved) -> None:
        self._view = view
        self._as_stored: RowSet = view.rows
        self._ranks: Index | None = None
        order = view.as_stored()
        if order is not None:
            self._as_stored = RowList(view.rows.lookup(order))
            self._ranks = np.argsort(order)
        stores: dict[Hashable, list[int]] = {}
        self._same_store = [stores.setdefault(segment.table.origin, []) for segment in view.segments]
        for number, segments in enumerate(self._same_store):
            segments.append(number)

    def numbers(self, positions: Index, rows: Index) -> Index:
        """Return the number at each of the view's positions, given their rows."""
        segments, count_below = self._view.segments, self._as_stored.count_below
        earlier = (positions if self._ranks is None else self._ranks[positions]) - count_below(rows)
        numbers = np.empty_like(rows)
        for number, places, own in by_segment(segments, rows):
            same_store, copies = self._same_store[number], earlier[places]
            for other in same_store[: same_store.index(number)]:
                first, stop = segments.edges[other : other + 2]  # It may be an older, shorter snapshot.
                there, after = np.minimum(own + first, stop), np.minimum(own + first + 1, stop)
                copies = copies + count_below(after) - count_below(there)
            inner = segments[number].table.copy_numbers(own)
            in_store = varied(
                np.zeros_like(own) if inner is None else inner, np.full_like(own, same_store[0])
            )
            numbers[places] = varied(in_store, copies, salt=1)
        return numbers
