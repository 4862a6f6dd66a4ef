"""Streams a dataset as batches."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import astuple
from typing import Any, Literal

import numpy as np

from lumen_store.dataset.base import Dataset, schema_of
from lumen_store.dataset.batch import collate
from lumen_store.dataset.mapping import bind
from lumen_store.errors import InputError, LumenStoreWarning
from lumen_store.loader.batches import Recipe, WindowJob
from lumen_store.loader.prefetch import in_this_thread, prefetched
from lumen_store.loader.state import Cursor
from lumen_store.plan.budget import FEWEST_RUNS, Budget, parse_bytes
from lumen_store.plan.order import VERSION, Order, PermutedOrder, SpreadOrder
from lumen_store.plan.share import Share, rows_left
from lumen_store.schema import cell_bytes, require_columns, whole_number
from lumen_store.spans import Index
from lumen_store.storage import system
from lumen_store.storage.context import ReadContext, Recycler, default_threads


class DataLoader:
    """Batches of a dataset. Each `iter()` starts the next epoch, in which every row comes exactly once.

    The order follows from the rows, their size and chunking, and these arguments but `threads`.

    Args:
        batcher: Makes what the loop gets from what `take` returns; `collate` by default. It runs on worker
            threads, several batches at once.
        transform: `transform(row, rng)` returns an augmented row. `rng` is fixed by seed, epoch and row.
        shuffle: `True` streams within `memory`, and is a full permutation where the rows fit. "exact" always is.
        drop_last: Leave out the short last batch.
        memory: The budget for windows, buffers and finished batches: bytes, or text such as "2GB".
        threads: How many read, and how many make batches. 0 does all work in the caller's thread.
        row_key: Adds each row's number in its store to the batch, under this name.
        rank: Which of `world_size` disjoint parts to serve. All ranks take the same number of steps.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int = 1,
        *,
        batcher: Callable[[Any], Any] | None = None,
        transform: Callable[[Any, np.random.Generator], Any] | None = None,
        shuffle: bool | Literal["exact"] = False,
        seed: int = 0,
        drop_last: bool = False,
        memory: int | str = "512MB",
        threads: int | None = None,
        row_key: str | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise InputError(
                f"DataLoader needs a Dataset, not a {type(dataset).__name__}. "
                "Make one with open, Dataset.from_arrays or Dataset.from_items; a fold is a pair, (train, valid)."
            )
        for name, function in {"batcher": batcher, "transform": transform}.items():
            if function is not None and not callable(function):
                raise InputError(f"{name}={function!r} must be a function, or for a batcher an Adapter.")
        if shuffle not in (False, True, "exact"):
            raise InputError(f'shuffle={shuffle!r} must be False, True or "exact".')
        self.dataset = dataset
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle, self._drop_last = shuffle if shuffle == "exact" else bool(shuffle), bool(drop_last)
        self._memory = parse_bytes(memory)
        self._threads = None if threads is None else whole_number("threads", threads, 0)
        self._rank, self._world_size = (
            whole_number("rank", rank, 0),
            whole_number("world_size", world_size, 1),
        )
        if rank >= world_size:
            raise InputError(f"rank={rank} must be below world_size={world_size}.")

        batcher, inputs = bind(batcher or (None if dataset._plain and not transform else collate), dataset)
        # A transform may read any column, and may make those that the adapter reads.
        columns = None if transform else inputs
        if columns and (schema := schema_of(dataset)):
            require_columns(columns, schema, "The adapter's dataset")
        seed = whole_number("seed", seed, 0)
        self._recipe = Recipe(dataset, columns, transform, batcher, row_key, inputs is not None, seed)
        self._made_bytes = sum(map(cell_bytes, (batcher.columns if inputs else schema_of(dataset)).values()))
        self._next = Cursor()
        self._running: Cursor | None = None
        self._budget: Budget | None = None
        self._fingerprint: str | None = None

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        return self._share([]).steps

    def __iter__(self) -> Iterator[Any]:
        cursor = self._running = self._next
        self._next = Cursor(cursor.epoch + 1)
        return self._epoch(cursor)

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch of the next `iter()`. A state of that epoch that was just loaded keeps its place."""
        if whole_number("epoch", epoch, 0) != self._next.epoch:
            self._next = Cursor(int(epoch))
        self._running = None

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as small JSON that is the same on every rank."""
        return (self._running or self._next).to_state(self._settings(), self._world_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next `iter()` serve the rest of the state's epoch, under this or another world size."""
        self._next, self._running = Cursor.from_state(state, self._settings(), self._world_size), None

    def __repr__(self) -> str:
        return f"<DataLoader: {len(self):,} batches of {self.batch_size:,} from {len(self.dataset):,} rows>"

    def _plan(self) -> Budget:
        if self._budget is None:
            self._budget = Budget(self.dataset._geometry(self._recipe.columns), self._memory, self.batch_size)
        return self._budget

    def _settings(self) -> dict[str, Any]:
        if self._fingerprint is None:
            facts = [
                self.dataset._identity(self._recipe.columns),
                list(map(float, astuple(self._plan().geometry))),
            ]
            self._fingerprint = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
        return {
            "order_version": VERSION,
            "rows": len(self.dataset),
            "data": self._fingerprint,
            "batch_size": self.batch_size,
            "shuffle": self._shuffle,
            "seed": self._recipe.seed,
            "drop_last": self._drop_last,
            "memory": self._memory,
        }

    def _share(self, history: list[list[int]]) -> Share:
        left = rows_left(len(self.dataset), history, self.batch_size, self._drop_last)
        return Share(left, self._rank, self._world_size, self.batch_size, self._drop_last)

    def _order(self, cursor: Cursor) -> tuple[Order, Index | None]:
        """Return the epoch's order, laid out for the world size that began it."""
        budget, rows, seed = self._plan(), len(self.dataset), self._recipe.seed
        world_size = cursor.history[0][0] if cursor.history else self._world_size
        if not self._shuffle:
            return Order(budget.sequential_rows), None
        if self._shuffle == "exact" or (run_rows := budget.run_rows(rows, world_size)) == 1:
            return PermutedOrder(rows, budget.window_rows, seed, cursor.epoch), None
        cuts, stored = self.dataset._runs(run_rows)
        cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
        if rows > budget.window_rows and (runs := (len(cuts) - 1) * budget.window_rows / rows) < FEWEST_RUNS:
            enough = 5 * FEWEST_RUNS * run_rows * (budget.geometry.row_bytes + 24) / 1e6
            warnings.warn(
                f"memory={self._memory:,} is too small to mix these rows: a window holds {runs:.1f} runs of up to "
                f"{run_rows:,} neighbours. Give it {enough:.3g} MB or more, or convert the "
                "data with smaller or uncompressed chunks.",
                LumenStoreWarning,
                stacklevel=4,
            )
        return SpreadOrder(cuts, budget.window_rows, self.batch_size, world_size, seed, cursor.epoch), stored

    def _blocks(self, cursor: Cursor, share: Share) -> Generator[list[Any], None, None]:
        recipe, budget, rows = self._recipe, self._plan(), len(self.dataset)
        threads = default_threads() if self._threads is None else self._threads
        order, stored = self._order(cursor)
        block_steps, ahead = budget.blocks(self._made_bytes, threads)
        # A user's code may be slow, and a long task would hold up the first batch and an early exit.
        if recipe.transform or not self.dataset._plain or (recipe.batcher and not recipe.key_last):
            block_steps, ahead = 1, min(block_steps * ahead, 4 * threads)
        jobs = (
            WindowJob(recipe, order, stored, share, cursor.epoch, steps, spans, block_steps)
            for steps, spans in share.windows(order, cursor.step)
        )
        # A map suits rows that fit, unless the system's read-ahead would fetch mostly other rows.
        fits = budget.geometry.stored_rows / 2 <= rows <= budget.window_rows
        streaming = self._shuffle != "exact" and not fits
        context = ReadContext(
            streaming, budget.slab_bytes(threads), batches=Recycler(), room=budget.geometry.room
        )
        system.keep_freed_memory()
        if not threads:
            return in_this_thread(jobs, context, budget.arena_bytes(rows))
        return prefetched(jobs, context, budget.arena_bytes(rows), threads, ahead)

    def _epoch(self, cursor: Cursor) -> Iterator[Any]:
        share = self._share(cursor.history)
        while cursor.step < share.steps:
            process = os.getpid()
            with closing(self._blocks(cursor, share)) as blocks:
                for block in blocks:
                    for batch in block:
                        cursor.step += 1
                        yield batch
                    if os.getpid() != process:
                        break  # A forked child has no threads, and starts its own from here.
        if self._running is cursor:
            self._running = None
