"""Batches of rows of similar length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.plan.order import Grid, GridOrder, Order, Span, Window
from lumen_store.plan.randomness import GOLDEN, Use, as_fractions, raw
from lumen_store.plan.share import Spans

_JITTER = 0.02  # Lengths count as up to this much more, so that a row's neighbours change between epochs.


class BucketedOrder(GridOrder):
    """Cuts another order into pools. Each pool is sorted by length, and its batches are then shuffled.

    Args:
        lengths_at: Returns the lengths of the rows at positions.
        key: What tells this order's random numbers from those of others.
        evenly: Any few batches in a row span the pool's lengths, so that a sample's shares hold among them also
            where its classes differ in length.
    """

    def __init__(
        self,
        order: Order,
        grid: Grid,
        pool_batches: int,
        lengths_at: Callable[[Index], Array],
        key: tuple[int, ...],
        *,
        evenly: bool,
    ) -> None:
        super().__init__(grid)
        self._order, self._pool_batches, self._lengths_at, self._key = order, pool_batches, lengths_at, key
        self._evenly = evenly

    def _whole_window(self, start: int, stop: int) -> Window:
        window, batch_size = self._order.window([(start, stop)]), self.grid.batch_size
        order = np.arange(stop - start) if window.serving_order is None else window.serving_order.copy()
        # A short last batch stays as it is: `drop_last` must not always drop the longest rows.
        batches = len(order) // batch_size
        in_batches, (seed, *key) = order[: batches * batch_size], self._key
        words = raw(len(in_batches), seed, Use.BUCKETS, *key, start)
        lengths = self._lengths_at(window.positions)[in_batches] * (1 + _JITTER * as_fractions(words))
        pools = np.arange(batches) * max(1, round(batches / self._pool_batches)) // max(batches, 1)
        by_length = in_batches[np.lexsort((lengths, np.repeat(pools, batch_size)))].reshape(-1, batch_size)
        if self._evenly:
            turns = (as_fractions(words[:1] << 32) + np.arange(batches) * GOLDEN) % 1
            serving_order = np.argsort(np.lexsort((turns, pools)))
        else:
            serving_order = np.lexsort((words[:batches] << 32, pools))
        in_batches[:] = by_length[serving_order].reshape(-1)
        return replace(window, serving_order=order)


class Remainder(Order):
    """What is left of an order, counted from 0."""

    def __init__(self, order: Order, left: Spans) -> None:
        self._order, self._left = order, left

    def window(self, spans: Sequence[Span]) -> Window:
        return self._order.window([part for span in spans for part in self._left.between(*span)])
