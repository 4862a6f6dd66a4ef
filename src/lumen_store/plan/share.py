"""Which part of an epoch's order one rank serves, and in which steps."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from lumen_store.core.spans import Index, ceil_div
from lumen_store.plan.order import Batching, Order, Span


class Spans:
    """Spans of the order, counted as one sequence."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = [span for span in spans if span[0] < span[1]]
        self._edges = list(accumulate((stop - start for start, stop in self._spans), initial=0))
        self.rows = self._edges[-1]

    def between(self, start: int, stop: int) -> list[Span]:
        """Return the spans that hold the items from `start` to `stop`."""
        found, i = [], bisect_right(self._edges, start) - 1
        while start < stop:
            end = min(stop, self._edges[i + 1])
            shift = self._spans[i][0] - self._edges[i]
            found.append((start + shift, end + shift))
            start, i = end, i + 1
        return found


class Share:
    """One rank's rows of those that are left, cut into as many batches as every other rank's.

    Attributes:
        rows: How many it has.
        real_rows_in_last_step: Over all ranks, if rows are added to fill that step, and otherwise 0.
        has_empty_batches: Some rank has fewer rows than steps.
        even_steps: How many steps from the first are sure to give all ranks equally many rows.
    """

    def __init__(self, left: Spans, rank: int, world_size: int, batching: Batching) -> None:
        self._spans = Spans(
            left.between(*(batching.edge(left.rows, r, world_size) for r in (rank, rank + 1)))
        )
        self.rank, self.rows, self._batch_size, self._filled = (
            rank,
            self._spans.rows,
            batching.size,
            batching.filled,
        )
        fewest, most = left.rows // world_size, ceil_div(left.rows, world_size)
        self.steps = fewest // batching.size if batching.drop_last else ceil_div(most, batching.size)
        odd_rows = 0 if batching.drop_last else left.rows % (world_size * batching.size)
        self.real_rows_in_last_step = odd_rows if batching.filled else 0
        self.has_only_full_batches = batching.filled or not odd_rows
        self.has_empty_batches = not batching.filled and fewest < self.steps
        self.even_steps = self.steps if self.has_only_full_batches else max(self.steps - 2, 0)

    def served(self, steps: int) -> int:
        """Return how many rows the first `steps` batches hold, but for any that fill them up."""
        rows = min(steps * self._batch_size, self._spans.rows)
        if 0 < steps == self.steps - 1 and rows == self._spans.rows and not self._filled:
            return rows - self._batch_size // 2  # The last batch would be empty: the last two share the rows.
        return rows

    def row_edges(self, steps: range) -> Index:
        """Return where the batches of some steps start and end, counted from the first."""
        edges = np.arange(steps.start, steps.stop + 1) * self._batch_size
        if not self.has_only_full_batches:
            for step in range(max(steps.start, min(self.steps - 1, steps.stop)), steps.stop + 1):
                edges[step - steps.start] = self.served(step)
        edges -= edges[0]
        return edges

    def unserved(self, steps: int) -> list[Span]:
        """Return what is left after `steps` batches."""
        return self._spans.between(self.served(steps), self._spans.rows)

    def windows(self, order: Order, step: int) -> Iterator[tuple[range, list[Span]]]:
        """Yield the steps and the spans of each window from `step` on."""
        total = self.served(self.steps)
        while step < self.steps:
            start = end = self.served(step)
            if start < total:
                low, high = self._spans.between(start, total)[0]
                end += min(high, order.window_end(low)) - low
            stop = self.steps if end >= total else max(step + 1, end // self._batch_size)
            yield range(step, stop), self._spans.between(start, self.served(stop))
            step = stop


class ShareOfBatches(Share):
    """One rank's part of an order that counts whole batches, of any size, and has `steps` for each rank."""

    def __init__(self, steps: int, rank: int, world_size: int) -> None:
        super().__init__(Spans([(0, steps * world_size)]), rank, world_size, Batching(1))
        self.even_steps = 0


def rows_left(rows: int, history: Sequence[Sequence[int]], batching: Batching) -> Spans:
    """Return what is left of an epoch in which each (world size, steps) of `history` ran in turn."""
    left = Spans([(0, rows)])
    for world_size, steps in history:
        shares = (Share(left, rank, world_size, batching) for rank in range(world_size))
        left = Spans([span for share in shares for span in share.unserved(steps)])
    return left
