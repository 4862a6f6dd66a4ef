"""Streams a dataset as batches."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, whole_number
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.engine.copies import Copies
from lumen_store.engine.node import Node
from lumen_store.engine.reading import Steps
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.forms import Forms
from lumen_store.loader.ordering import Ordering
from lumen_store.loader.prefetch import Prefetcher
from lumen_store.loader.recipe import Recipe, Transform
from lumen_store.loader.sampling import Sampling
from lumen_store.loader.seeds import Equals, equals_of, refuse_repeat
from lumen_store.loader.stages import Sent, Stages
from lumen_store.loader.state import Cursor
from lumen_store.loader.timings import Timings
from lumen_store.loader.work import bound_work
from lumen_store.plan.budget import parse_bytes
from lumen_store.plan.order import Batching
from lumen_store.plan.share import Share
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
    follows from the rows, their size and chunking, and these arguments but `threads`, `thread_safe` and `workers`.

    A batch that you keep is never overwritten. Small batches are slices of a block of up to 4 MB, so keeping one
    keeps its block.

    Args:
        dataset: Any dataset or view. It is also an attribute, which may be set between epochs.
        batch_size: The rows in a batch. It too is an attribute that may be set between epochs.
        batcher: Any callable that makes what the loop gets from what `take` returns, such as an `Adapter`;
            `collate` by default.
        collate_fn: In place of a batcher, a function of a list of rows, such as a Hugging Face collator.
        transform: `transform(row, rng)` returns an augmented row; a list of them runs in order. `rng` is fixed
            by the seed, the epoch and the row.
        batch_transform: `batch_transform(batch, rng)` runs on whole batches, after those and before the batcher.
        transform_columns: Declares what the transforms return. An adapter is readied from it. Otherwise a column
            is a `Ragged` in all batches if it is one in the first.
        shuffle: `True` is a full shuffle if the rows fit in `memory`. Otherwise it reads blocks from all over the
            store, and shuffles their rows together. "exact" is always a full shuffle.
        sampling: `Balanced(...)` or `Weighted(...)`. Each epoch is then a new shuffled sample of the rows.
        bucket_by: A column of variable cells, or of lengths. Each batch then holds rows of similar length.
        seed: Fixes each epoch's order, and what the transforms draw. By default it is the number of equal loaders
            that have started in this process, so a loader that is made anew for each epoch shuffles anew. It is 0
            with several ranks, and if `set_epoch` is called before the first batch.
        drop_last: Leave out the short last batch.
        memory: The budget for windows, buffers and finished batches: bytes, or text such as "2GB".
        threads: How many read, and how many make batches: by default one for each core that the process may
            use. 0 does all work in the caller's thread, and prefetches nothing.
        thread_safe: Let those threads run your maps, transforms and batcher at once. By default these get one
            batch at a time, in order, since they may hold state. The library's own always run in parallel.
        workers: Runs maps, transforms and the batcher in this many processes, for code that holds Python's lock.
            The global random generators are seeded for each batch, and a function with its own is refused.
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
        seed: int | None = None,
        drop_last: bool = False,
        memory: int | str = "512MB",
        threads: int | None = None,
        thread_safe: bool = False,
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
        self._thread_safe = bool(thread_safe)
        self._given_seed = None if seed is None else whole_number("seed", seed, 0)
        self._seed = self._given_seed  # Otherwise fixed by the first batch, or by a state.
        self._epoch_was_set = False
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
            parse_bytes(memory),
            sampling,
            bucket_by,
        )
        self._next = Cursor()
        self._running: Cursor | None = None
        self._timings = Timings()
        self._workers: Workers | None = None
        self._forms: Forms | None = None
        self._first_epoch: tuple[Equals, Cursor] | None = None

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
        self._work, self._forms = work, None
        vars(self).pop("_batch_memory", None)
        if self._running and (self._running.begun or self._running.step or self._running.history):
            self._running = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None, "_first_epoch": None}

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
        self._running, self._epoch_was_set = None, True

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
        seed = self._default_seed(*self._ranks()) if self._seed is None else self._seed
        return cursor.to_state({**self._ordering.settings, "seed": seed})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next `iter()` serve the rest of the state's epoch, under this or another world size.

        A state from other data or settings is refused. A loader that was given no seed takes the state's.

        Examples:
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 64, shuffle=True)
            >>> first = next(iter(loader))
            >>> resumed = ls.DataLoader(ls.open("iris.zarr"), 64, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(batch["label"]) for batch in resumed]
            [64, 22]
        """
        given = {} if self._given_seed is None else {"seed": self._given_seed}
        cursor = Cursor.from_state(state, {**self._ordering.settings, **given})
        self._seed = whole_number("seed", state.get("seed"), 0)
        self._next, self._running = cursor, None
        if self._given_seed is None and self._is_random and cursor.world_size == 1:
            equals = self._equals(0, 1)  # So that the next new loader goes on as in an unbroken run.
            equals.started = max(equals.started, self._seed + 1)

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

    @property
    def _is_random(self) -> bool:
        """Whether the seed may change what the loop gets."""
        return bool(self._ordering.shuffle or self._work.recipe.has_transforms or self._worker_count)

    def _equals(self, rank: int, world_size: int) -> Equals:
        return equals_of(self._ordering.equality_key, rank, world_size)

    def _default_seed(self, rank: int, world_size: int) -> int:
        # Ranks must agree on the seed, and their counts of loaders may differ.
        if self._epoch_was_set or world_size > 1 or not self._is_random:
            return 0
        return self._equals(rank, world_size).started

    def _begin(self, cursor: Cursor, share: Share) -> tuple[int, bool]:
        """Return an epoch's seed, and whether an equal loader has unknowingly served that epoch."""
        if self._first_epoch is not None:
            equals, first = self._first_epoch
            if equals.only_epoch is first:
                equals.only_epoch = None
            self._first_epoch = None
        if self._seed is not None:
            return self._seed, False
        seed, would_repeat = self._default_seed(share.rank, cursor.world_size), False
        if self._is_random:
            equals = self._equals(share.rank, cursor.world_size)
            would_repeat = (
                cursor.world_size > 1 and not self._epoch_was_set and equals.would_repeat(share.steps)
            )
            if would_repeat and self._ordering.shuffle:
                refuse_repeat()
            equals.started += 1
            if cursor.epoch == 0 and not would_repeat:
                equals.only_epoch, self._first_epoch = cursor, (equals, cursor)
        self._seed = seed
        return seed, would_repeat

    def _epoch(self, cursor: Cursor, rank: int, timings: Timings) -> Generator[Any, None, None]:
        cursor.begun = True
        if self._next is cursor:
            self._next = Cursor(cursor.epoch + 1)
        share, asked = self._ordering.share(cursor, rank), perf_counter()
        if share.has_empty_batches and cursor.step < share.steps:
            _refuse_empty_batches(cursor)
        seed, would_repeat = self._begin(cursor, share)
        while cursor.step < share.steps:
            process, delivery = os.getpid(), self._delivery()
            with closing(self._prefetched(cursor, seed, would_repeat, share, delivery, timings)) as results:
                for sent in results:
                    made, received = sent.made, delivery.receive(sent.made.batch)
                    timings.add(made.timings)
                    self._forms = made.forms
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
        self,
        cursor: Cursor,
        seed: int,
        would_repeat: bool,
        share: Share,
        delivery: Delivery,
        timings: Timings,
    ) -> Generator[Sent, None, None]:
        work, ordering, budget = self._work, self._ordering, self._ordering.budget
        view = ordering.node.resolve(work.inputs)
        recipe = work.recipe
        if isinstance(recipe.batcher, FieldBatcher):
            recipe = replace(recipe, batcher=delivery.batcher(recipe.batcher))
        recipe = replace(recipe, steps=Steps.of(view))
        threads = makers = default_threads() if self._threads is None else self._threads
        finish, in_workers = recipe.make, bool(self._worker_count) and work.runs_functions
        if in_workers:
            finish, makers = self._in_workers(recipe), 2 * self._worker_count
        # A map suits rows that fit, unless the system's read-ahead would fetch mostly other rows.
        fits = budget.geometry.stored_rows / 2 <= len(view.rows) <= budget.window_rows
        stages = Stages(
            view,
            ordering.order(cursor, seed),
            share,
            budget,
            seed,
            cursor.epoch,
            phase=len(cursor.history),
            would_repeat=would_repeat,
            always_mapped=ordering.shuffle == "exact" or fits,
            row_key=self._row_key,
            real_key=self._real_key,
            copies=Copies(view) if recipe.has_transforms or in_workers else None,
            finish=finish,
            delivery=delivery,
        )
        pace = budget.pace(work.made_bytes(recipe.batcher), makers, in_blocks=work.is_row_by_row)
        memory = delivery.memory(self._batch_memory)
        in_turns = () if self._thread_safe or in_workers else recipe.users_functions
        forms = self._forms if recipe.users_functions else Forms()
        return Prefetcher(stages, pace, threads, makers, memory, timings, in_turns=in_turns).run(
            cursor.step, forms
        )

    def _in_workers(self, recipe: Recipe) -> Any:
        from lumen_store.loader.workers import RemoteRecipe, Workers  # loky is slow to import.

        if self._workers is None or self._workers.process != os.getpid():
            self._workers = Workers(self._worker_count)
        return RemoteRecipe(recipe, self._workers).make


def _refuse_empty_batches(cursor: Cursor) -> NoReturn:
    if cursor.history:
        raise InputError(
            f"The rest of this epoch has too few rows to give each of {cursor.world_size} ranks one in each step. "
            f"Resume with the earlier number of ranks, or go on to the next epoch with set_epoch({cursor.epoch + 1})."
        )
    raise InputError(
        f"Among {cursor.world_size} ranks, some would get a last batch of no rows, whose mean loss is NaN. Pass "
        'drop_last=True to leave that step out, or real_key="real" to fill it and mark the rows that are real.'
    )
