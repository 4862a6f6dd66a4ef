"""The order of one epoch, over all ranks.

An order is a sequence of all positions. Rank r of a world starts with its r-th equal part, so the sequence
is laid out to make each such part cheap to read and well mixed by itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.plan.randomness import GOLDEN, Permutation, Use, permutation, raw
from lumen_store.spans import Index, ceil_div, edges_of, expand

VERSION = 1
"""Changes whenever any order does, so that an old state is refused and not resumed at the wrong rows."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """Positions to read together, and the order in which to serve them; `None` serves them as they are."""

    positions: Index
    serving_order: Index | None = None

    def served(self) -> Index:
        """Return the positions in the order of serving."""
        return self.positions if self.serving_order is None else self.positions[self.serving_order]

    def part(self, start: int, stop: int) -> Window:
        """Return a stretch of what is served."""
        if self.serving_order is None:
            return Window(self.positions[start:stop])
        return Window(self.positions[self.serving_order[start:stop]])


def share_edge(rows: int, rank: int, world_size: int) -> int:
    """Return where a rank's part starts. The first ranks take the odd rows."""
    return rank * (rows // world_size) + min(rank, rows % world_size)


class Order:
    """The rows as they are."""

    def __init__(self, window_rows: int) -> None:
        self._window_rows = window_rows

    def window_end(self, start: int) -> int:
        """Return how far from `start` the sequence is best read at once."""
        return start + self._window_rows

    def window(self, spans: Sequence[Span]) -> Window:
        """Return spans of the sequence as one window."""
        if len(spans) == 1:
            return self._stretch(*spans[0])
        return Window(
            np.concatenate([np.empty(0, np.int64), *(self._stretch(*span).served() for span in spans)])
        )

    def _stretch(self, start: int, stop: int) -> Window:
        return Window(np.arange(start, stop))


class PermutedOrder(Order):
    """A full permutation."""

    def __init__(self, rows: int, window_rows: int, seed: int, epoch: int) -> None:
        super().__init__(window_rows)
        self._permutation = Permutation(rows, seed, Use.ROWS, epoch)

    def _stretch(self, start: int, stop: int) -> Window:
        return Window(self._permutation.stretch(start, stop))


class SpreadOrder(Order):
    """Windows of runs from all over the data, each window's rows permuted.

    Args:
        cuts: The boundaries of the runs, rising strictly from 0 to the number of rows.
        world_size: How many parts the sequence has. No window lies in two.
    """

    def __init__(
        self, cuts: Index, window_rows: int, batch_size: int, world_size: int, seed: int, epoch: int
    ) -> None:
        self._rows = int(cuts[-1])
        self._cuts, self._world_size, self._seed, self._epoch = cuts, world_size, seed, epoch
        # Equal windows, since a short last one would hold few runs.
        share = ceil_div(self._rows, world_size)
        batches = ceil_div(share, batch_size)
        windows = ceil_div(batches * batch_size, window_rows)
        super().__init__(ceil_div(batches, windows) * batch_size)
        count = len(cuts) - 1
        self._runs = _spread(count, max(1, count * min(self._window_rows, share) // self._rows), seed, epoch)
        self._edges = edges_of(np.diff(cuts)[self._runs])

    def window_end(self, start: int) -> int:
        return self._around(start)[1]

    def _around(self, place: int) -> Span:
        size, odd = divmod(self._rows, self._world_size)
        rank = place // (size + 1) if place < odd * (size + 1) else (place - odd) // size
        low, high = (share_edge(self._rows, r, self._world_size) for r in (rank, rank + 1))
        start = place - (place - low) % self._window_rows
        return start, min(start + self._window_rows, high)

    def _stretch(self, start: int, stop: int) -> Window:
        low, high = self._around(start)
        if stop > high:
            return self.window([(start, high), (high, stop)])
        first, last = np.searchsorted(self._edges, [low, high - 1], "right") - 1
        edges = self._edges[first : last + 2]
        inside = np.clip(edges, low, high)
        starts = self._cuts[self._runs[first : last + 1]] + (inside - edges)[:-1]
        by_start = np.argsort(starts)
        positions = expand(starts[by_start], np.diff(inside)[by_start])
        window = Window(positions, permutation(high - low, self._seed, Use.WINDOW, self._epoch, low))
        return window if (start, stop) == (low, high) else window.part(start - low, stop - low)


class AsStored(Order):
    """An order of the rows as they are stored, for a view that has them in another.

    Args:
        positions: The view's positions, as stored.
    """

    def __init__(self, order: Order, positions: Index) -> None:
        self._order, self._positions = order, positions

    def window_end(self, start: int) -> int:
        return self._order.window_end(start)

    def window(self, spans: Sequence[Span]) -> Window:
        window = self._order.window(spans)
        return replace(window, positions=self._positions[window.positions])


def _spread(count: int, stretches: int, seed: int, epoch: int) -> Index:
    """Order runs so that any `stretches` in a row come one from each equal stretch, and fewer lie evenly."""
    bounds = np.arange(stretches + 1) * count // stretches
    rounds = ceil_div(count, stretches)
    # A row for each stretch: random words, with a run's number in the stretch in their low bits.
    words = raw(stretches * rounds + 1, seed, Use.RUNS, epoch)
    turn, words = int(words[0] >> 11) / (1 << 53), words[1:].reshape(stretches, rounds)
    low = np.uint64((1 << rounds.bit_length()) - 1)
    words &= ~low
    words |= np.arange(rounds, dtype=np.uint64)
    short = np.diff(bounds) < rounds
    words[short, -1] = np.iinfo(np.uint64).max
    words.sort(axis=1)
    words &= low
    runs = words.view(np.int64)
    runs += bounds[:-1, None]
    # Stretches take their turns in the order of the golden ratio's multiples, from a random one on.
    visits = np.argsort(np.argsort((turn + np.arange(stretches) * GOLDEN) % 1, kind="stable"), kind="stable")
    sequence: Index = runs.T[:, visits].reshape(-1)
    last = sequence[-stretches:][~short[visits]]
    sequence[count - len(last) : count] = last
    return sequence[:count]
