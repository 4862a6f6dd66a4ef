"""An epoch that is a sample of a population.

Each stratum is an endless stream of passes over its members, and each pass has a new order. The streams are
merged in proportion to their shares, and the merged stream is cut into epochs. So no member repeats until its
stratum is used up, also from one epoch to the next, and any stretch can be had without those before it.
"""

from __future__ import annotations

import numpy as np

from lumen_store.core.spans import Array, Index, cut, edges_of, expand
from lumen_store.plan.order import Grid, GridOrder, Window
from lumen_store.plan.population import Population
from lumen_store.plan.randomness import Use, as_fractions, hashed, permuted, raw, sorting_order


class SampledOrder(GridOrder):
    """`grid.rows` draws.

    Args:
        run_members: How many neighbouring members a pass takes together.
    """

    def __init__(self, population: Population, run_members: int, grid: Grid, seed: int, epoch: int) -> None:
        super().__init__(grid)
        self._population, self._run_members, self._seed, self._epoch = population, run_members, seed, epoch
        self._keys = raw(len(population.sizes), seed, Use.STRATA)
        self._first_passes = self._drawn_before(0) // population.sizes

    def _drawn_before(self, place: int) -> Index:
        """Return how far each stream has come at a place in this epoch.

        A stream's n-th draw is due at (n + phase) / share, and draws are merged in the order of those times.
        """
        total, shares, phases = (
            self._epoch * self.grid.rows + place,
            self._population.shares,
            as_fractions(self._keys),
        )
        surely = np.maximum((total - len(shares)) * shares - 1, 0).astype(np.int64)
        counts = ((total + len(shares)) * shares).astype(np.int64) + 2 - surely
        strata = np.repeat(np.arange(len(shares)), counts)
        due = (expand(surely, counts) + phases[strata]) / shares[strata]
        first = strata[np.argsort(due, kind="stable")[: total - surely.sum()]]
        drawn: Index = surely + np.bincount(first, minlength=len(shares))
        return drawn

    def _whole_window(self, start: int, stop: int) -> Window:
        sizes, firsts, lasts = self._population.sizes, self._drawn_before(start), self._drawn_before(stop)
        counts = lasts - firsts
        # The window's draws, stratum by stratum, fall into stretches that each lie in one pass.
        pass_counts = np.where(counts > 0, (lasts - 1) // sizes - firsts // sizes + 1, 0)
        strata, passes = np.repeat(np.arange(len(sizes)), pass_counts), expand(firsts // sizes, pass_counts)
        begins = np.maximum(firsts[strata] - passes * sizes[strata], 0)
        lengths = np.minimum(lasts[strata] - passes * sizes[strata], sizes[strata]) - begins
        keys = hashed(self._keys[strata], passes)
        members = self._members(begins, lengths, sizes[strata], keys)
        positions, maybe_second = self._population.positions(
            np.repeat(strata, lengths), members, np.repeat(hashed(keys, strata), lengths)
        )
        repeats = np.repeat(2 * (passes - self._first_passes[strata]), lengths)
        repeats += maybe_second
        return Window(positions, self._serving_order(start, counts, lengths), repeats)

    def _members(self, begins: Index, lengths: Index, sizes: Index, keys: Array) -> Index:
        """Return the members in stretches of passes. A pass permutes the whole runs, and the short one follows."""
        run = self._run_members
        whole_runs = sizes // run
        # Starting at a random run keeps the short one from always being last.
        begins = (begins + (keys >> 1).view(np.int64) % (whole_runs + 1) * run) % sizes
        before_end = np.minimum(lengths, sizes - begins)
        starts = np.column_stack((begins, np.zeros_like(begins))).reshape(-1)
        stops = starts + np.column_stack((before_end, lengths - before_end)).reshape(-1)
        used = np.flatnonzero(stops > starts)
        starts, stops = cut(starts[used], stops[used], run)
        owners = np.searchsorted(edges_of(lengths), edges_of(stops - starts)[:-1], "right") - 1
        runs, within = np.divmod(starts, run)
        whole = np.flatnonzero(runs < whole_runs[owners])
        runs[whole] = permuted(runs[whole], whole_runs[owners[whole]], keys[owners[whole]])
        return expand(runs * run + within, stops - starts)

    def _serving_order(self, start: int, counts: Index, lengths: Index) -> Index:
        """Shuffle each stretch of a pass, and spread each stratum's draws evenly over the window."""
        words = raw(int(counts.sum()), self._seed, Use.WINDOW, self._epoch, start)
        stretches = np.repeat(np.arange(len(lengths)), lengths)
        shuffled = sorting_order((stretches + as_fractions(words)) / len(lengths))
        due = expand(np.zeros_like(counts), counts) + as_fractions(words << 44)
        return shuffled[sorting_order(due / np.repeat(counts, counts))]
