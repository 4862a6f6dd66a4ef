"""The order of one epoch, over all ranks.

An order is a sequence of positions: all of them, or a sample. Rank r of a world starts with its r-th equal
part, so the sequence is laid out to make each such part cheap to read and well mixed by itself.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.spans import Index, ceil_div, edges_of, expand
from lumen_store.plan.randomness import GOLDEN, Permutation, Use, permutation, raw

VERSION = 2
"""Changes whenever any order or draw does, so that an old state is refused and not resumed at the wrong rows."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """Positions to read together.

    Attributes:
        serving_order: The order in which to serve them; `None` serves them as they are.
        repeats: What tells each from the other times that the epoch has its row, if it has any twice.
        row_edges: Where its batches start and end, if the order decides that.
    """

    positions: Index
    serving_order: Index | None = None
    repeats: Index | None = None
    row_edges: Index | None = None

    @classmethod
    def joined(cls, windows: Sequence[Window]) -> Window:
        """Return what some windows serve, one after another."""
        served = [window.part(0, None) for window in windows]
        repeats = [one.repeats for one in served if one.repeats is not None]
        positions = np.concatenate([np.empty(0, np.int64), *(one.positions for one in served)])
        return cls(positions, None, np.concatenate(repeats) if repeats else None)

    def served(self) -> Index:
        """Return the positions in the order of serving."""
        return self.part(0, None).positions

    def part(self, start: int, stop: int | None) -> Window:
        """Return a stretch of what is served."""
        places = slice(start, stop) if self.serving_order is None else self.serving_order[start:stop]
        return Window(self.positions[places], None, None if self.repeats is None else self.repeats[places])

    def filled_to(self, rows: int, batch_size: int) -> Window:
        """Return this with its last batch filled up: by that batch's own rows, or else by the dataset's first."""
        count = len(self.positions)
        last = self.part(count - count % batch_size, None).positions
        return Window.joined([self, Window(np.resize(last, rows - count))])  # Resizing nothing gives zeros.


@dataclass(frozen=True)
class Batching:
    """How rows are cut into batches. With `filled`, rows are added to make every batch full."""

    size: int
    drop_last: bool = False
    filled: bool = False

    def edge(self, rows: int, rank: int, world_size: int) -> int:
        """Return where a rank's part starts. The first ranks take the odd rows."""
        if not self.filled:
            return rank * (rows // world_size) + min(rank, rows % world_size)
        # They take whole batches, so that the added rows come last when all ranks' batches are gathered.
        full_steps, odd = divmod(rows, self.size * world_size)
        return rank * full_steps * self.size + min(rank * self.size, odd)


class Grid:
    """Cuts each rank's part of a sequence into windows of whole batches, each of `most_rows` at most."""

    def __init__(self, rows: int, most_rows: int, batching: Batching, world_size: int) -> None:
        self.rows, self.batch_size = rows, batching.size
        self._edges = [batching.edge(rows, rank, world_size) for rank in range(world_size + 1)]
        self.share_rows = ceil_div(rows, world_size)
        # Equal windows, since a short last one would hold few runs.
        batches = max(1, ceil_div(self.share_rows, batching.size))
        windows = ceil_div(batches * batching.size, most_rows)
        self.window_rows = ceil_div(batches, windows) * batching.size

    def around(self, place: int) -> Span:
        """Return the window that has a place."""
        rank = bisect_right(self._edges, place) - 1
        start = place - (place - self._edges[rank]) % self.window_rows
        return start, min(start + self.window_rows, self._edges[rank + 1])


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
        return Window.joined([self._stretch(*span) for span in spans])

    def _stretch(self, start: int, stop: int) -> Window:
        return Window(np.arange(start, stop))


class PermutedOrder(Order):
    """A full permutation."""

    def __init__(self, rows: int, window_rows: int, seed: int, epoch: int) -> None:
        super().__init__(window_rows)
        self._permutation = Permutation(rows, seed, Use.ROWS, epoch)

    def _stretch(self, start: int, stop: int) -> Window:
        return Window(self._permutation.stretch(start, stop))


class GridOrder(Order, ABC):
    """An order that is worked out one window of a grid at a time."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid

    def window_end(self, start: int) -> int:
        return self.grid.around(start)[1]

    def _stretch(self, start: int, stop: int) -> Window:
        low, high = self.grid.around(start)
        if stop > high:
            return self.window([(start, high), (high, stop)])
        window = self._whole_window(low, high)
        return window if (start, stop) == (low, high) else window.part(start - low, stop - low)

    @abstractmethod
    def _whole_window(self, start: int, stop: int) -> Window: ...


class SpreadOrder(GridOrder):
    """Windows of runs from all over the data, each window's rows permuted.

    Args:
        cuts: The boundaries of the runs, rising strictly from 0 to the number of rows.
    """

    def __init__(self, cuts: Index, grid: Grid, seed: int, epoch: int) -> None:
        super().__init__(grid)
        self._cuts, self._seed, self._epoch = cuts, seed, epoch
        count = len(cuts) - 1
        runs_a_window = count * min(grid.window_rows, grid.share_rows) // grid.rows
        self._runs = _spread(count, max(1, runs_a_window), seed, epoch)
        self._edges = edges_of(np.diff(cuts)[self._runs])

    def _whole_window(self, start: int, stop: int) -> Window:
        first, last = np.searchsorted(self._edges, [start, stop - 1], "right") - 1
        edges = self._edges[first : last + 2]
        inside = np.clip(edges, start, stop)
        run_starts = self._cuts[self._runs[first : last + 1]] + (inside - edges)[:-1]
        by_start = np.argsort(run_starts)
        positions = expand(run_starts[by_start], np.diff(inside)[by_start])
        return Window(positions, permutation(stop - start, self._seed, Use.WINDOW, self._epoch, start))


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
