"""Chooses an epoch's order, and a rank's share of it."""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from lumen_store.core.errors import InputError, LumenStoreWarning
from lumen_store.core.spans import Index
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Names
from lumen_store.loader.repeats import Repeats
from lumen_store.loader.sampling import Sampling
from lumen_store.loader.state import Cursor
from lumen_store.plan.buckets import BucketedOrder, Remainder
from lumen_store.plan.budget import FEWEST_RUNS, INDEX_BYTES, RUNS_A_WINDOW, Budget
from lumen_store.plan.order import AsStored, Batching, Grid, Order, PermutedOrder, SpreadOrder
from lumen_store.plan.population import Population
from lumen_store.plan.sample import SampledOrder
from lumen_store.plan.share import Share, ShareOfBatches, Spans, rows_left
from lumen_store.plan.tokens import TokenBuckets, TokenLimit, TokenOrder, steps_of
from lumen_store.views.lengths import check_has_lengths, lengths_at, token_counts

_PLANNING_BYTES = 160  # For each row of a window, while it is sampled or sorted.
_POOL_BATCHES = 256
_FEWEST_POOL_BATCHES = 32
_COMPARED_ROWS = 64  # Enough to tell one fold or selection from another of its size.


@dataclass(frozen=True)
class _Sample:
    population: Population
    checksum: int
    as_stored: Index | None


@dataclass(frozen=True)
class Ordering:
    """All but the seed that decides the orders of a loader's epochs. `inputs` are the columns that it reads.

    A `limit` decides the batches' sizes, and `batching` then has the size 1.
    """

    node: Node
    inputs: Names
    batching: Batching
    shuffle: bool | Literal["exact"]
    memory: int
    sampling: Sampling | None
    bucket_by: str | None
    limit: TokenLimit | None

    def __post_init__(self) -> None:
        if self.bucket_by is not None:
            check_has_lengths(self.node.holding(self.bucket_by), self.bucket_by)
        if self.limit is not None:
            self._check_limit()
        if self.sampling is None:
            return
        if not isinstance(self.sampling, Sampling):
            raise InputError(
                f"sampling={self.sampling!r:.60} must be Balanced(...), Weighted(...) or RandomPatches(...)."
            )
        if self.batching.filled:
            raise InputError(
                "real_key counts each row exactly once, and sampling repeats some and skips others. Leave one out."
            )
        _ = self._sample  # So that bad shares or weights are refused now.

    def _check_limit(self) -> None:
        if self.bucket_by is None:
            raise InputError('max_tokens needs the column whose lengths it counts, as in bucket_by="tokens".')
        if self.sampling is not None:
            raise InputError(
                "With max_tokens, each sample would have another number of batches. Pass batch_size with bucket_by "
                "and sampling, or draw the rows once with dataset.select(rows)."
            )
        if self.batching.filled:
            raise InputError(
                "With max_tokens, each row comes exactly once and no batch is filled up, so leave real_key out. "
                "For batches of one size, pass batch_size in place of max_tokens."
            )
        _ = self._buckets  # So that a row that is too long is refused now.

    def __getstate__(self) -> dict[str, object]:
        cached = ("_sample", "_buckets", "repeats")
        return {name: value for name, value in vars(self).items() if name not in cached}

    @property
    def rows(self) -> int:
        """How many rows an epoch has."""
        return (self.sampling and self.sampling.epoch_rows) or len(self.node)

    @cached_property
    def _sample(self) -> _Sample | None:
        if self.sampling is None:
            return None
        as_stored = self.node.resolve(self.inputs).as_stored()
        found = self.sampling.__population__(self.node, slice(None) if as_stored is None else as_stored)
        return _Sample(*found, as_stored)

    @cached_property
    def _buckets(self) -> TokenBuckets | None:
        if self.limit is None or self.bucket_by is None:
            return None
        lengths = token_counts(self.node.holding(self.bucket_by), self.bucket_by, self.limit.tokens)
        return TokenBuckets(lengths, len(self.node), self.limit)

    @cached_property
    def repeats(self) -> Repeats:
        """The rows that every epoch draws many times, which are read only once."""
        return Repeats(
            self.node.resolve(self.inputs), partial(_repeating, self._sample, self.rows), self.budget
        )

    @cached_property
    def budget(self) -> Budget:
        """How the memory is spent. That of a population or of buckets comes off first, up to half of it."""
        held, batch_size = self._sample.population.nbytes if self._sample else 0, self.batching.size
        if self._buckets:
            held, batch_size = self._buckets.nbytes, max(1, self.rows // max(self._buckets.batches, 1))
        memory = self.memory - min(held, self.memory // 2)
        index_bytes = _PLANNING_BYTES if self.sampling or self.bucket_by else INDEX_BYTES
        return Budget(self.node.geometry(self.inputs), memory, batch_size, index_bytes)

    @cached_property
    def settings(self) -> dict[str, object]:
        """What a saved state must agree in."""
        identity = self.node.identity(self.inputs)
        layout = [float(number) for number in astuple(self.budget.geometry)]
        data = _fingerprint([sorted(identity.values.items()), identity.selection, layout])
        return {**self._arguments(), "data": data, "bucket_by": self._lengths_checksum()}

    @cached_property
    def equality_key(self) -> str:
        """What equal loaders share. A store counts by its place, since its values may be slow to read, or change."""
        view = self.node.resolve(self.inputs)
        places = [segment.table.origin for segment in view.segments]
        if not all(isinstance(place, str | tuple) for place in places):
            return json.dumps(self.settings)
        probes = np.linspace(0, len(view.rows) - 1, min(len(view.rows), _COMPARED_ROWS)).astype(np.int64)
        columns = self.inputs or tuple(self.node.columns)
        return json.dumps(
            [self._arguments(), self.bucket_by, places, columns, view.rows.lookup(probes).tolist()]
        )

    def _arguments(self) -> dict[str, object]:
        sampling = None
        if self._sample:
            sampling = f"{type(self.sampling).__name__} #{self._sample.checksum:08x} of {self.rows} rows"
        return {
            "rows": len(self.node),
            "batch_size": self.limit.rows if self.limit else self.batching.size,
            "max_tokens": self.limit.tokens if self.limit else None,
            "shuffle": self.shuffle,
            "drop_last": self.batching.drop_last,
            "memory": self.memory,
            "sampling": sampling,
            "real_key": self.batching.filled,
        }

    def _lengths_checksum(self) -> str | None:
        """Return what changes with the `bucket_by` column, which need not be among the inputs."""
        if self.bucket_by is None:
            return None
        values = self.node.holding(self.bucket_by).identity((self.bucket_by,)).values
        return f"{self.bucket_by} with the values #{_fingerprint(values)}"

    def share(self, cursor: Cursor, rank: int) -> Share:
        """Return a rank's part of `order(cursor)`."""
        if self._buckets:
            drop_last = self.batching.drop_last
            steps = steps_of(self._buckets.batches, cursor.history, cursor.world_size, drop_last=drop_last)
            return ShareOfBatches(steps, rank, cursor.world_size)
        left = rows_left(self.rows, cursor.history, self.batching)
        return Share(
            Spans([(0, left.rows)]) if self.bucket_by else left, rank, cursor.world_size, self.batching
        )

    def order(self, cursor: Cursor, seed: int) -> Order:
        """Return an epoch's order. It is laid out for the world size that began it."""
        first_size, *later_sizes = *(size for size, _ in cursor.history), cursor.world_size
        order = self._unsorted(seed, cursor.epoch, first_size)
        rows = self.rows
        if self.bucket_by is None:
            return order
        epoch = cursor.epoch if self.shuffle else 0
        if self._buckets:
            batches = TokenOrder(self._buckets, order, self._window_rows, seed, epoch)
            for world_size, served in (*cursor.history, (cursor.world_size, 0)):
                batches.deal(world_size, served, drop_last=self.batching.drop_last)
            return batches
        order = self._bucketed(order, rows, first_size, (seed, epoch, 0))
        # Under another world size batches start elsewhere, so what is left is sorted again.
        for phase, (ended, world_size) in enumerate(zip(cursor.history, later_sizes, strict=True), 1):
            left = rows_left(rows, [ended], self.batching)
            rows = left.rows
            if not rows:
                break
            order = self._bucketed(Remainder(order, left), rows, world_size, (seed, epoch, phase))
        return order

    @property
    def _window_rows(self) -> int:
        return self.budget.window_rows if self.shuffle else self.budget.sequential_rows

    def _grid(self, rows: int, world_size: int) -> Grid:
        return Grid(rows, self._window_rows, self.batching, world_size)

    def _unsorted(self, seed: int, epoch: int, world_size: int) -> Order:
        budget = self.budget
        order = Order(budget.sequential_rows)
        if sample := self._sample:
            grid = self._grid(self.rows, world_size)
            order = SampledOrder(sample.population, self._run_members(), grid, seed, epoch)
            return order if sample.as_stored is None else AsStored(order, sample.as_stored)
        if not self.shuffle:
            return order
        run_rows = 1 if self.shuffle == "exact" else budget.run_rows(self.rows, world_size)
        if run_rows == 1:
            return PermutedOrder(self.rows, budget.window_rows, seed, epoch)
        cuts, as_stored = self.node.resolve(self.inputs).runs(run_rows)
        cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
        self._warn_if_badly_mixed((len(cuts) - 1) / self.rows, run_rows)
        order = SpreadOrder(cuts, self._grid(self.rows, world_size), seed, epoch)
        return order if as_stored is None else AsStored(order, as_stored)

    def _run_members(self) -> int:
        """Return the length of a sample's runs. Passes go on across epochs, so the world size has no say."""
        run = 1 if self.shuffle == "exact" else self.budget.run_rows(len(self.node), 1)
        if not self.budget.geometry.whole_chunks:
            run = min(run, max(1, self.rows // RUNS_A_WINDOW))
        if run > 1:
            self._warn_if_badly_mixed(1 / run, run)
        return run

    def _bucketed(self, order: Order, rows: int, world_size: int, key: tuple[int, int, int]) -> Order:
        assert self.bucket_by is not None
        pool_batches = _POOL_BATCHES
        if self.sampling:  # A row's copies in one pool come together, so an epoch should have many pools.
            steps = rows // (world_size * self.batching.size)
            pool_batches = min(pool_batches, max(steps // 30, _FEWEST_POOL_BATCHES))
        lengths = partial(lengths_at, self.node.holding(self.bucket_by), self.bucket_by)
        grid = self._grid(rows, world_size)
        return BucketedOrder(order, grid, pool_batches, lengths, key, evenly=self.sampling is not None)

    def _warn_if_badly_mixed(self, runs_a_row: float, run_rows: int) -> None:
        budget = self.budget
        runs = runs_a_row * budget.window_rows
        if len(self.node) > budget.window_rows and runs < FEWEST_RUNS:
            enough = 5 * FEWEST_RUNS * run_rows * (budget.geometry.row_bytes + budget.index_bytes) / 1e6
            warnings.warn(
                f"memory={self.memory:,} is too small to mix these rows: a window holds {runs:.1f} runs of up to "
                f"{run_rows:,} neighbours. Give it {enough:.3g} MB or more, or convert the "
                "data with smaller or uncompressed chunks.",
                LumenStoreWarning,
                stacklevel=7,
            )


def _repeating(sample: _Sample | None, draws: int) -> Index:
    if sample is None:
        return np.empty(0, np.int64)
    positions = sample.population.repeating(draws)
    return positions if sample.as_stored is None else sample.as_stored[positions]


def _fingerprint(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
