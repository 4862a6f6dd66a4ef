"""The rows that a sample is drawn from, grouped into strata that each have a share of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from lumen_store.core.spans import Array, Index, edges_of, expand
from lumen_store.plan.randomness import as_fractions, hashed

_BLOCK_ROWS = 1 << 20
_MANY_PASSES = 1.5  # Fewer do not pay for a copy of the rows.


class Population(Protocol):
    """Strata whose members are numbered as they lie. A pass takes each member of a stratum once.

    Attributes:
        sizes: The members of each stratum, one or more.
        shares: Each stratum's share of the sample. They add up to 1.
        nbytes: The memory that this takes.
    """

    sizes: Index
    shares: Array
    nbytes: int

    def positions(self, strata: Index, members: Index, keys: Array) -> tuple[Index, Array | bool]:
        """Return the rows of members, and whether the member before each may have the same row.

        `keys` are random words, one for each member's pass.
        """

    def repeating(self, draws: int) -> Index:
        """Return the rows of the strata that so many draws pass over more than once."""


class Classes:
    """Each class is a stratum, and its rows are its members. Row i has the class `codes[i]`, or none for -1.

    The rows are listed class by class. Only the low bits of each number are kept, which is one byte for few
    classes. The rest follows from where the row stands in the list.
    """

    def __init__(self, codes: Array, shares: Array) -> None:
        self._classes = np.flatnonzero(shares)
        self.shares = shares[self._classes] / shares.sum()
        self._low_bits = 8 if len(shares) <= 16 else 16 if len(shares) <= 4096 else 32
        self._pages = (len(codes) >> self._low_bits) + 1
        self._page_edges = edges_of(self._count_by_page(codes, len(shares)).reshape(-1))
        self.edges = self._page_edges[:: self._pages]
        """Where each class starts in the list."""
        self.sizes = np.diff(self.edges)[self._classes]
        self._lows = np.empty(self.edges[-1], f"u{self._low_bits // 8}")
        for places, rows in self.listing(codes):
            self._lows[places] = rows
        self.nbytes = self._lows.nbytes + self._page_edges.nbytes

    def _count_by_page(self, codes: Array, count: int) -> Index:
        counts = np.zeros((self._pages, count + 1), np.int64)
        for start in range(0, len(codes), _BLOCK_ROWS):
            block, first_page = codes[start : start + _BLOCK_ROWS], start >> self._low_bits
            cells = (np.arange(len(block)) >> self._low_bits) * (count + 1) + block + 1
            found = np.bincount(cells)
            counts.reshape(-1)[first_page * (count + 1) :][: len(found)] += found
        return counts[:, 1:].T

    def listing(self, codes: Array) -> Iterator[tuple[Index, Index]]:
        """Yield places in the list, and the rows that are there."""
        free = self.edges[:-1].copy()
        for start in range(0, len(codes), _BLOCK_ROWS):
            block = codes[start : start + _BLOCK_ROWS]
            counts = np.bincount(block.astype(np.int64) + 1, minlength=len(free) + 1)
            yield expand(free, counts[1:]), np.argsort(block, kind="stable")[counts[0] :] + start
            free += counts[1:]

    def listed(self, places: Index) -> Index:
        """Return the rows at places in the list."""
        pages = (np.searchsorted(self._page_edges, places, "right") - 1) % self._pages
        rows: Index = (pages << self._low_bits) + self._lows[places]
        return rows

    def positions(self, strata: Index, members: Index, keys: Array) -> tuple[Index, Array | bool]:
        return self.listed(self.edges[self._classes][strata] + members), False

    def repeating(self, draws: int) -> Index:
        repeats = self.shares * draws > _MANY_PASSES * self.sizes
        return self.listed(expand(self.edges[self._classes][repeats], self.sizes[repeats]))


class Weights:
    """The summed weights are cut into even steps. Each is a member, and draws the row at a random point in it.

    One point for all steps would lock on to any pattern in the rows. No row is longer than a step, so a pass hits it
    twice at most; more copies would come together. So each stratum has rows of similar weight, and heavier strata take
    more passes. All rows that an epoch expects less than once share the first.
    """

    def __init__(self, weights: Array, epoch_rows: int) -> None:
        tiers = np.empty(len(weights), np.int8)
        scale = epoch_rows / weights.sum(dtype=np.float64)
        for start in range(0, len(weights), _BLOCK_ROWS):
            expected = weights[start : start + _BLOCK_ROWS].astype(np.float64) * scale
            tiers[start : start + _BLOCK_ROWS] = np.where(expected > 0, np.frexp(expected)[1].clip(0), -1)
        self._rows = Classes(tiers, np.ones(int(tiers.max()) + 1))
        self._summed = np.zeros(self._rows.edges[-1] + 1)
        for places, rows in self._rows.listing(tiers):
            self._summed[places + 1] = weights[rows]
        self._edges = np.unique(self._rows.edges)
        heaviest = np.maximum.reduceat(self._summed[1:], self._edges[:-1])
        np.cumsum(self._summed, out=self._summed)
        totals = np.diff(self._summed[self._edges])
        self.sizes = np.maximum(totals / heaviest + 1e-6, 1).astype(np.int64)
        self.shares, self._steps = totals / totals.sum(), totals / self.sizes
        self.nbytes = self._rows.nbytes + self._summed.nbytes

    def positions(self, strata: Index, members: Index, keys: Array) -> tuple[Index, Array | bool]:
        steps = self._steps[strata]
        starts = self._summed[self._edges][strata] + members * steps
        points = starts + as_fractions(hashed(members, keys)) * steps
        places = np.searchsorted(self._summed, points, "right") - 1
        places = np.minimum(places, self._edges[1:][strata] - 1)
        return self._rows.listed(places), self._summed[places] < starts

    def repeating(self, draws: int) -> Index:
        counts = np.diff(self._edges)
        repeats = self.shares * draws > _MANY_PASSES * counts
        return self._rows.listed(expand(self._edges[:-1][repeats], counts[repeats]))
