"""Streams a dataset as batches."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.dataset.copies import Copies
from lumen_store.dataset.node import Node
from lumen_store.dataset.reading import Steps
from lumen_store.errors import InputError, LumenStoreWarning
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.ordering import Ordering
from lumen_store.loader.prefetch import Prefetcher
from lumen_store.loader.recipe import Recipe, Transform
from lumen_store.loader.sampling import Sampling
from lumen_store.loader.stages import Sent, Stages
from lumen_store.loader.state import Cursor
from lumen_store.loader.timings import Timings
from lumen_store.loader.work import bound_work
from lumen_store.plan.budget import parse_bytes
from lumen_store.plan.order import Batching
from lumen_store.plan.share import Share
from lumen_store.schema import Column, whole_number
from lumen_store.storage.context import default_threads
from lumen_store.storage.memory import Recycler

if TYPE_CHECKING:
    from lumen_store.loader.workers import Workers


def checked_ranks(rank: int, world_size: int) -> tuple[int, int]:
    """Return a rank and a world size, having checked them."""
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise InputError(f"rank={rank} must be below world_size={world_size}.")
    return int(rank), int(world_size)


def _checked_node(dataset: Dataset[Any]) -> Node:
    if not isinstance(dataset, Dataset):
        raise InputError(
            f"DataLoader needs a Dataset, not a {type(dataset).__name__}. "
            "Make one with open, Dataset.from_arrays or Dataset.from_items; a fold is a pair, (train, valid)."
        )
    return node_of(dataset)


class DataLoader:
    """Batches of a dataset. Each `iter()` starts the next epoch.

    Every row comes exactly once in an epoch, unless `sampling`, `drop_last` or `real_key` says otherwise. The order
    follows from the rows, their size and chunking, and these arguments but `threads` and `workers`.

    A batch that you keep is never overwritten. Small batches are slices of a block of up to 4 MB, so keeping one
    keeps its block.

    Args:
        dataset: Any dataset or view. It is also an attribute, which may be set between epochs.
        batch_size: The rows in a batch. It too is an attribute that may be set between epochs.
        batcher: Any callable that makes what the loop gets from what `take` returns, such as an `Adapter`;
            `collate` by default. It runs on worker threads, on several batches at once.
        collate_fn: In place of a batcher, a function of a list of rows, such as a Hugging Face collator.
        transform: `transform(row, rng)` returns an augmented row; a list of them runs in order. `rng` is fixed
            by the seed, the epoch and the row.
        batch_transform: `batch_transform(batch, rng)` runs on whole batches, after those and before the batcher.
        transform_columns: Declares what the transforms return. An adapter is readied from it, and a variable
            column is then always a `Ragged`.
        shuffle: `True` is a full shuffle if the rows fit in `memory`. Otherwise it reads blocks from all over the
            store, and shuffles their rows together. "exact" is always a full shuffle.
        sampling: `Balanced(...)` or `Weighted(...)`. Each epoch is then a new shuffled sample of the rows.
        bucket_by: A column of variable cells, or of lengths. Each batch then holds rows of similar length.
        seed: Fixes each epoch's order, and what the transforms draw.
        drop_last: Leave out the short last batch.
        memory: The budget for windows, buffers and finished batches: bytes, or text such as "2GB".
        threads: How many read, and how many make batches: by default one for each core that the process may
            use. 0 does all work in the caller's thread, and prefetches nothing.
        workers: Runs maps, transforms and the batcher in this many processes, for code that holds Python's lock.
        row_key: Adds each row's number in its store to the batch, under this name.
        real_key: Adds rows until every batch is full, and a column of this name that is false on those.
        rank: Which of the parts to serve, from 0.
        world_size: How many disjoint parts the rows are divided into. All ranks take the same number of steps.

    Examples:
        >>> loader = ls.DataLoader(ls.open("iris.zarr"), 64, shuffle=True)
        >>> len(loader)
        3
        >>> [batch["features"].shape for batch in loader]
        [(64, 4), (64, 4), (22, 4)]
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int = 1,
        *,
        batcher: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        batch_transform: Transform | None = None,
        transform_columns: Mapping[str, Column] | None = None,
        shuffle: bool | Literal["exact"] = False,
        sampling: Sampling | None = None,
        bucket_by: str | None = None,
        seed: int = 0,
        drop_last: bool = False,
        memory: int | str = "512MB",
        threads: int | None = None,
        workers: int = 0,
        row_key: str | None = None,
        real_key: str | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        node = _checked_node(dataset)
        if shuffle not in (False, True, "exact"):
            raise InputError(f'shuffle={shuffle!r} must be False, True or "exact".')
        self.dataset = dataset
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self._threads = None if threads is None else whole_number("threads", threads, 0)
        self._given_ranks = checked_ranks(rank, world_size)
        self._worker_count = whole_number("workers", workers, 0)
        if real_key is not None and (not isinstance(real_key, str) or real_key in ("", row_key)):
            raise InputError(
                f"real_key={real_key!r} must be a name for the column that it adds, other than row_key."
            )
        self._row_key, self._real_key = row_key, real_key
        self._work_for = partial(
            bound_work, batcher, collate_fn, transform, batch_transform, transform_columns
        )
        self._work = self._work_for(node)
        self._ordering = Ordering(
            node,
            self._work.inputs,
            Batching(self.batch_size, bool(drop_last), filled=real_key is not None),
            shuffle if shuffle == "exact" else bool(shuffle) or sampling is not None,
            whole_number("seed", seed, 0),
            parse_bytes(memory),
            sampling,
            bucket_by,
        )
        self._next = Cursor()
        self._running: Cursor | None = None
        self._timings = Timings()
        self._workers: Workers | None = None
        self._raggedness: dict[str, set[bool]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # These two are no properties, since Lightning copies a loader from its `vars`.
        if name == "dataset" and "_ordering" in vars(self) and value is not self.dataset:
            self._replan(value, self.batch_size)
        elif name == "batch_size" and "_ordering" in vars(self) and value != self.batch_size:
            self._replan(self.dataset, value)
        super().__setattr__(name, value)

    def _replan(self, dataset: Dataset[Any], batch_size: int) -> None:
        """Take another dataset or batch size from the next epoch on."""
        if self._next.step or self._next.history:
            raise InputError(
                "The state that was loaded is a place among batches of the present dataset and batch_size. "
                "Change them after that epoch, or start another with set_epoch."
            )
        work = self._work_for(node := _checked_node(dataset))
        batching = replace(self._ordering.batching, size=whole_number("batch_size", batch_size, 1))
        self._ordering = replace(self._ordering, node=node, inputs=work.inputs, batching=batching)
        self._work = work
        vars(self).pop("_batch_memory", None)
        if self._running and (self._running.begun or self._running.step or self._running.history):
            self._running = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None}

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        rank, world_size = self._ranks()
        return self._ordering.share(Cursor(world_size=world_size), rank).steps

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._ranks()
        cursor = self._running = self._next
        cursor.go_on_under(world_size)
        self._next = Cursor(cursor.epoch + 1)
        self._timings = Timings()
        return self._epoch(cursor, rank, self._timings)

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch of the next `iter()`. A state of that epoch that was just loaded keeps its place.

        Examples:
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 150, shuffle=True, row_key="row")
            >>> (first,) = loader
            >>> (second,) = loader
            >>> loader.set_epoch(0)
            >>> (again,) = loader
            >>> np.array_equal(first["row"], second["row"]), np.array_equal(first["row"], again["row"])
            (False, True)
        """
        if whole_number("epoch", epoch, 0) != self._next.epoch:
            self._next = Cursor(int(epoch))
        self._running = None

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as small JSON that is the same on every rank.

        Examples:
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 64)
            >>> batches = list(loader)
            >>> loader.state_dict()["epoch"]  # The epoch to go on with.
            1
        """
        if (cursor := self._running) is None:
            cursor = replace(self._next)
            cursor.go_on_under(self._ranks()[1])
        return cursor.to_state(self._ordering.settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next `iter()` serve the rest of the state's epoch, under this or another world size.

        A state from other data or settings is refused.

        Examples:
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 64, shuffle=True)
            >>> first = next(iter(loader))
            >>> resumed = ls.DataLoader(ls.open("iris.zarr"), 64, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(batch["label"]) for batch in resumed]
            [64, 22]
        """
        self._next, self._running = Cursor.from_state(state, self._ordering.settings), None

    def timings(self) -> dict[str, float]:
        """Return the seconds of the latest epoch so far, as "read", "transform", "batch" and "wait".

        The first three are summed over threads and workers. "wait" is how long the loop waited for batches:
        while it is small, the loader is fast enough.

        Examples:
            >>> import time
            >>> def slow(batch, rng):
            ...     time.sleep(0.02)
            ...     return batch
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 50, batch_transform=slow)
            >>> batches = list(loader)
            >>> list(loader.timings()), loader.timings()["transform"] > 0.05
            (['read', 'transform', 'batch', 'wait'], True)
        """
        return asdict(self._timings)

    def __repr__(self) -> str:
        return f"<DataLoader: {len(self):,} batches of {self.batch_size:,} from {len(self.dataset):,} rows>"

    @cached_property
    def _batch_memory(self) -> Recycler:
        return Recycler(self._ordering.budget.finished_bytes)

    def _ranks(self) -> tuple[int, int]:
        """Return this rank, and the world size."""
        return self._given_ranks

    def _delivery(self) -> Delivery:
        return Delivery()

    def _epoch(self, cursor: Cursor, rank: int, timings: Timings) -> Generator[Any, None, None]:
        cursor.begun = True
        if self._next is cursor:
            self._next = Cursor(cursor.epoch + 1)
        share, asked = self._ordering.share(cursor, rank), perf_counter()
        if share.has_empty_batches and cursor.step < share.steps and self._work.recipe.needs_rows:
            raise InputError(
                f"Among {cursor.world_size} ranks, some would get an empty last batch, which can't go through a "
                "collate_fn or batch_transform. Pass drop_last=True to leave that step out, or real_key= to fill it."
            )
        while cursor.step < share.steps:
            process, delivery = os.getpid(), self._delivery()
            with closing(self._prefetched(cursor, share, delivery, timings)) as results:
                for sent in results:
                    made, received = sent.made, delivery.receive(sent.made.batch)
                    timings.add(made.timings)
                    if made.ragged:
                        self._warn_if_forms_vary(made.ragged)
                    timings.wait += perf_counter() - asked
                    for batch in delivery.batches_of(received, sent.edges) if sent.edges else (received,):
                        cursor.step += 1
                        yield batch
                    asked = perf_counter()
                    if os.getpid() != process:
                        break  # A forked child has no threads, and starts its own from here.
        if self._running is cursor:
            self._running = None

    def _prefetched(
        self, cursor: Cursor, share: Share, delivery: Delivery, timings: Timings
    ) -> Generator[Sent, None, None]:
        work, ordering, budget = self._work, self._ordering, self._ordering.budget
        view = ordering.node.resolve(work.inputs)
        recipe = work.recipe
        if isinstance(recipe.batcher, FieldBatcher):
            recipe = replace(recipe, batcher=delivery.batcher(recipe.batcher))
        recipe = replace(recipe, steps=Steps.of(view))
        threads = makers = default_threads() if self._threads is None else self._threads
        finish = recipe.make
        if self._worker_count and work.runs_users_code:
            finish, makers = self._in_workers(recipe), 2 * self._worker_count
        # A map suits rows that fit, unless the system's read-ahead would fetch mostly other rows.
        fits = budget.geometry.stored_rows / 2 <= len(view.rows) <= budget.window_rows
        stages = Stages(
            view,
            ordering.order(cursor),
            share,
            budget,
            ordering.seed,
            cursor.epoch,
            phase=len(cursor.history),
            always_mapped=ordering.shuffle == "exact" or fits,
            row_key=self._row_key,
            real_key=self._real_key,
            copies=Copies(view) if recipe.has_transforms else None,
            finish=finish,
            delivery=delivery,
        )
        pace = budget.pace(work.made_bytes(recipe.batcher), makers, in_blocks=work.is_row_by_row)
        memory = delivery.memory(self._batch_memory)
        return Prefetcher(stages, pace, threads, makers, memory, timings).run(cursor.step)

    def _in_workers(self, recipe: Recipe) -> Any:
        from lumen_store.loader.workers import RemoteRecipe, Workers  # loky is slow to import.

        if self._workers is None or self._workers.process != os.getpid():
            self._workers = Workers(self._worker_count)
        return RemoteRecipe(recipe, self._workers).make

    def _warn_if_forms_vary(self, ragged: Mapping[str, bool]) -> None:
        for name, is_ragged in ragged.items():
            seen = self._raggedness.setdefault(name, {is_ragged})
            if is_ragged not in seen:
                seen.add(is_ragged)
                warnings.warn(
                    f"After the transforms, column {name} is a Ragged in some batches and one array in others, "
                    "where its cells happen to have one shape. Declare it with transform_columns=, with None for "
                    "each axis that varies, and it is always a Ragged.",
                    LumenStoreWarning,
                    stacklevel=3,
                )
