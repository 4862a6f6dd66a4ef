"""From a window's rows to the batches that the loop gets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from lumen_store.dataset.base import Dataset, Names
from lumen_store.dataset.batch import restack, rows_of
from lumen_store.errors import InputError
from lumen_store.loader.prefetch import Make
from lumen_store.plan.order import Order, Span
from lumen_store.plan.randomness import Use, generator
from lumen_store.plan.share import Share
from lumen_store.spans import Index
from lumen_store.storage.context import ReadContext


@dataclass(frozen=True)
class Recipe:
    """What is done to the rows of each batch.

    Attributes:
        batcher: `None` where the columns need none.
        key_last: The batcher is an adapter, which would drop the row key.
        deliver: A last step, for the torch loader.
    """

    dataset: Dataset[Any]
    columns: Names
    transform: Callable[[Any, np.random.Generator], Any] | None
    batcher: Callable[[Any], Any] | None
    row_key: str | None
    key_last: bool
    seed: int
    deliver: Callable[[Any], Any] | None = None

    def finish(self, batch: Any, origins: Any, epoch: int) -> Any:
        """Return what the loop gets for rows whose numbers in the store are `origins`."""
        if self.transform:
            generators = (
                np.random.Generator(generator(self.seed, Use.TRANSFORM, epoch, row))
                for row in origins.tolist()
            )
            # Not `map`, which would take a StopIteration from the transform for the end of the rows.
            rows = [self.transform(row, rng) for row, rng in zip(rows_of(batch), generators, strict=True)]
            if any(row is None for row in rows):
                raise InputError("The transform returned None. It must return the row.")
            batch = restack(batch, rows)
        if self.row_key and not self.key_last:
            batch = self._keyed(batch, origins)
        if self.batcher:
            batch = self.batcher(batch)
        if self.row_key and self.key_last:
            batch = self._keyed(batch, origins)
        return self.deliver(batch) if self.deliver else batch

    def _keyed(self, batch: Any, origins: Any) -> Any:
        if isinstance(batch, list) and np.ndim(origins):
            return list(map(self._keyed, batch, origins))
        if not isinstance(batch, Mapping):
            raise InputError(
                f"row_key needs rows that are dicts, not {type(batch).__name__}s. Make dicts with map."
            )
        if self.row_key in batch:
            raise InputError(f"row_key={self.row_key!r} is the name of a column or field. Choose another.")
        return {**batch, self.row_key: origins}


@dataclass(frozen=True)
class WindowJob:
    """Some of a rank's steps, whose rows are read together.

    Attributes:
        stored: The dataset's positions as stored, where the order counts in those.
        block_steps: The batches in one task.
    """

    recipe: Recipe
    order: Order
    stored: Index | None
    share: Share
    epoch: int
    steps: range
    spans: list[Span]
    block_steps: int

    def blocks(self) -> Iterable[range]:
        return (self.steps[i : i + self.block_steps] for i in range(0, len(self.steps), self.block_steps))

    def plan(self) -> Callable[[ReadContext], Make]:
        window = self.order.window(self.spans)
        rows = window.positions if self.stored is None else self.stored[window.positions]
        return lambda context: self._read(rows, window.turns, context)

    def _read(self, rows: Index, turns: Index | None, context: ReadContext) -> Make:
        recipe, dataset, first = self.recipe, self.recipe.dataset, self.share.served(self.steps.start)
        fetch = dataset._stage(rows, recipe.columns, context)
        origins = dataset._origin(rows) if recipe.row_key or recipe.transform else None
        bare = origins is None and not recipe.batcher and not recipe.deliver

        def make(steps: range) -> list[Any]:
            edges = [self.share.served(step) - first for step in range(steps.start, steps.stop + 1)]
            low, high = edges[0], edges[-1]
            places = np.arange(low, high) if turns is None else turns[low:high]
            if dataset._plain and len(steps) > 1:
                # One gather a column for the whole block. Its batches are disjoint slices of new arrays.
                columns = fetch(places).items()
                batches = [
                    {name: cells[a - low : b - low] for name, cells in columns} for a, b in pairwise(edges)
                ]
            else:
                batches = [fetch(places[a - low : b - low]) for a, b in pairwise(edges)]
            if bare:
                return batches
            return [
                recipe.finish(
                    batch, None if origins is None else origins[places[a - low : b - low]], self.epoch
                )
                for batch, (a, b) in zip(batches, pairwise(edges), strict=True)
            ]

        return make
