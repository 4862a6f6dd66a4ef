"""Puts whole items into bins of one size, and leaves little room in each. It sees only their lengths."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Index, ceil_div

# Items are packed among their neighbours, so that bins in a row can be read together. With this many, lengths
# that are spread evenly up to a bin's size fill 99%.
_POOL_ITEMS = 4096
_FEWEST_POOL_BINS = 128  # A pool's last bin is half empty.
_MOST_POOL_ITEMS = 1 << 20
_SLACK_SHARE = 512  # A bin with no more than 1 / this left is full.
_TRIES = 16  # More tries to end a bin with a pair fill no better.


def pool_items(items: int, total: int, size: int) -> int:
    """Return how many neighbours to pack together, out of `items` whose lengths add up to `total`."""
    wanted = min(max(_POOL_ITEMS, _FEWEST_POOL_BINS * size * items // max(total, 1)), _MOST_POOL_ITEMS)
    return max(
        1, ceil_div(items, max(1, items // wanted))
    )  # Equal pools, since a short one would fill badly.


def fill_bins(lengths: Index, size: int) -> tuple[Index, Array]:
    """Return the items bin after bin, and which of those places start a bin. Lengths are from 1 to `size`."""
    slack = size // _SLACK_SHARE
    if native.kernels:
        return native.kernels.fill_bins(lengths, size, slack, _TRIES)
    left = _Left(lengths)
    order, is_first = np.empty_like(lengths), np.zeros(len(lengths), bool)
    room = 0
    for place in range(len(lengths)):
        length = _next_length(left, room, slack)
        if not length:
            is_first[place] = True
            room = size
            length = left.longest(size)
        order[place] = left.take(length)
        room -= length
    return order, is_first


class _Left:
    """The items that have no bin yet."""

    def __init__(self, lengths: Index) -> None:
        self._items: dict[int, list[int]] = defaultdict(list)
        for item, length in reversed(list(enumerate(lengths.tolist()))):
            self._items[length].append(item)
        self._lengths = sorted(self._items)

    def shortest(self) -> int:
        return self._lengths[0]

    def longest(self, limit: int) -> int:
        """Return the greatest length up to `limit`, or 0."""
        count = bisect_right(self._lengths, limit)
        return self._lengths[count - 1] if count else 0

    def has_two(self, length: int) -> bool:
        return len(self._items[length]) > 1

    def take(self, length: int) -> int:
        """Remove the first item of a length, and return it."""
        if not self.has_two(length):
            del self._lengths[bisect_right(self._lengths, length) - 1]
        return self._items[length].pop()


def _next_length(left: _Left, room: int, slack: int) -> int:
    """Return the greatest length that fits, or the first of a pair that fills the room better; 0 if none fits."""
    best = left.longest(room)
    if room > 2 * best:
        return best
    waste = room - best
    first = left.longest(room - left.shortest())
    for _ in range(_TRIES):
        if waste <= slack or not first:
            break
        second = left.longest(min(room - first, first if left.has_two(first) else first - 1))
        if room - first - second < waste:
            best, waste = first, room - first - second
        first = left.longest(first - 1)
    return best
