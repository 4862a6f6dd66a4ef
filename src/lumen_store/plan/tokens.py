"""Batches that each have as many rows as fit a number of tokens.

The batches' sizes follow from how many rows there are of each length, so all epochs have equally many. Only which
rows go into which batch, and the order of the batches, are drawn anew. Places in this order count batches.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.spans import Array, Index, ceil_div, edges_of, expand
from lumen_store.plan.order import Order, Span, Window
from lumen_store.plan.randomness import Use, as_fractions, raw

_SPREAD_SHARE = 50  # A bucket's lengths differ by up to 1 / this, which costs 1% in padding.


@dataclass(frozen=True)
class TokenLimit:
    """The most tokens in a batch, with their padding, and the most rows."""

    tokens: int
    rows: int | None

    def rows_of(self, length: int) -> int:
        """Return how many rows of a length a batch has."""
        return min(self.tokens // length, self.rows or self.tokens)

    def bucket_lengths(self) -> Index:
        """Return the greatest length in each bucket, rising. Of all lengths in one, equally many rows fit."""
        lengths, length = [], self.tokens
        while length:
            lengths.append(length)
            fits_one_more = self.tokens // (self.tokens // length + 1)
            length = max(fits_one_more, length - 1 - length // _SPREAD_SHARE)
        return np.array(lengths[::-1])


class TokenBuckets:
    """The bucket of each row, and how the rows are cut into batches once they are listed bucket by bucket.

    Args:
        lengths: Those of all rows, block by block. None is above the limit.

    Attributes:
        edges: Where each batch starts in that list, and its length. The longest rows come first.
    """

    def __init__(self, lengths: Iterable[Array], rows: int, limit: TokenLimit) -> None:
        longest = limit.bucket_lengths()
        self._buckets = np.empty(rows, np.min_scalar_type(len(longest)))
        counts, done = np.zeros(len(longest), np.int64), 0
        for block in lengths:
            buckets = len(longest) - 1 - np.searchsorted(longest, block)
            self._buckets[done : done + len(block)] = buckets
            counts += np.bincount(buckets, minlength=len(counts))
            done += len(block)
        self._bucket_edges = edges_of(counts)
        starts, place = [], 0
        for length, stop in zip(longest[::-1].tolist(), self._bucket_edges[1:].tolist(), strict=True):
            # A bucket's last batch is filled up from the next, whose rows are shorter.
            starts.append(np.arange(place, stop, limit.rows_of(length)))
            place += len(starts[-1]) * limit.rows_of(length)
        self.edges: Index = np.concatenate([*starts, [rows]])
        self.rows, self.batches = rows, len(self.edges) - 1
        self._position_type = np.min_scalar_type(rows)

    @property
    def nbytes(self) -> int:
        """What it and an epoch's order take together."""
        return self._buckets.nbytes + self.rows * (self._position_type.itemsize + 1) + 4 * self.edges.nbytes

    def listed(self, order: Order, seed: int, epoch: int) -> tuple[Array, Index]:
        """Return the positions bucket by bucket, each bucket's as `order` has them; and the batches as served.

        A batch is served when `order` comes to one of its rows, so its others lie close by and are read together.
        """
        positions = np.empty(self.rows, self._position_type)
        fractions = as_fractions(raw(self.batches, seed, Use.BUCKETS, epoch))
        is_leader = np.zeros(self.rows, bool)
        is_leader[self.edges[:-1] + (fractions * np.diff(self.edges)).astype(np.int64)] = True
        free = self._bucket_edges[:-1].copy()
        leaders, start = [np.empty(0, np.int64)], 0
        while start < self.rows:
            stop = min(order.window_end(start), self.rows)
            served = order.window([(start, stop)]).served()
            buckets = self._buckets[served]
            counts = np.bincount(buckets, minlength=len(free))
            places = np.empty(len(served), np.int64)
            places[np.argsort(buckets, kind="stable")] = expand(free, counts)
            positions[places] = served
            leaders.append(places[is_leader[places]])
            free += counts
            start = stop
        return positions, np.searchsorted(self.edges, np.concatenate(leaders), "right") - 1


def steps_of(batches: int, phases: Sequence[Sequence[int]], world_size: int, *, drop_last: bool) -> int:
    """Return each rank's steps, after each (world size, steps) of `phases` ran in turn."""
    for earlier_size, steps in phases:
        batches = earlier_size * max(0, steps_of(batches, (), earlier_size, drop_last=drop_last) - steps)
    return batches // world_size if drop_last else ceil_div(batches, world_size)


class TokenOrder(Order):
    """An epoch's batches, rank after rank and equally many for each.

    Args:
        order: The rows as they would come with no buckets.
        window_rows: The most rows to read at once.
    """

    def __init__(self, buckets: TokenBuckets, order: Order, window_rows: int, seed: int, epoch: int) -> None:
        super().__init__(window_rows)
        self._positions, served = buckets.listed(order, seed, epoch)
        self._starts, self._sizes = buckets.edges[served], np.diff(buckets.edges)[served]
        self._edges = edges_of(self._sizes)

    def deal(self, world_size: int, served: int, *, drop_last: bool) -> None:
        """Give ranks equally many batches, by halving some or leaving some out. Keep those after `served` steps."""
        count = world_size * steps_of(len(self._sizes), (), world_size, drop_last=drop_last)
        while len(self._sizes) < count:
            self._halve_largest(count - len(self._sizes), world_size)
        kept = np.arange(count).reshape(world_size, -1)[:, served:].reshape(-1)
        self._starts, self._sizes = self._starts[kept], self._sizes[kept]
        self._edges = edges_of(self._sizes)

    def _halve_largest(self, count: int, world_size: int) -> None:
        chosen = np.argsort(-self._sizes, kind="stable")[:count]
        chosen = chosen[self._sizes[chosen] > 1]
        if not len(chosen):
            raise InputError(
                f"The {len(self._sizes):,} rows left in this epoch can't give each of {world_size} ranks one in each "
                "step. Pass drop_last=True to leave the last step out, or use fewer ranks."
            )
        halves = self._sizes[chosen] // 2
        self._sizes[chosen] -= halves
        self._starts = np.insert(self._starts, chosen + 1, self._starts[chosen] + self._sizes[chosen])
        self._sizes = np.insert(self._sizes, chosen + 1, halves)

    def window_end(self, start: int) -> int:
        return int(np.searchsorted(self._edges, self._edges[start] + self._window_rows, "right")) - 1

    def window(self, spans: Sequence[Span]) -> Window:
        batches = np.concatenate([np.arange(*span) for span in spans])
        sizes = self._sizes[batches]
        positions = self._positions[expand(self._starts[batches], sizes)]
        return Window(positions.astype(np.int64), row_edges=edges_of(sizes))
