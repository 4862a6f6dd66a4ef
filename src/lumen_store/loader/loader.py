"""Streams a dataset as batches."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, whole_number
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.engine.node import Node
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.epochs import Epoch, Epochs
from lumen_store.loader.forms import Forms
from lumen_store.loader.ordering import Ordering
from lumen_store.loader.plan import EpochPlan, LoaderOptions
from lumen_store.loader.prefetch import Prefetcher
from lumen_store.loader.recipe import Augment, Batcher, Collator
from lumen_store.loader.sampling import Sampling
from lumen_store.loader.stages import Maker, Stages
from lumen_store.loader.state import Cursor
from lumen_store.loader.timings import Timings
from lumen_store.loader.work import Functions
from lumen_store.plan.budget import parse_bytes
from lumen_store.plan.order import Batching
from lumen_store.plan.tokens import TokenLimit
from lumen_store.storage.memory import Recycler
from lumen_store.views.patches.drawn import RandomPatches

if TYPE_CHECKING:
    from lumen_store.loader.workers import Workers

_log = logging.getLogger("lumen_store")


def checked_ranks(rank: int, world_size: int) -> tuple[int, int]:
    """Return a rank and a world size, having checked them."""
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise InputError(f"rank={rank} must be below world_size={world_size}.")
    return int(rank), int(world_size)


def _checked_sizes(batch_size: int | None, max_tokens: int | None) -> tuple[int, TokenLimit | None]:
    """Return the size of a `Batching`, and the limit that takes its place."""
    rows = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    if max_tokens is None:
        return rows or 1, None
    return 1, TokenLimit(whole_number("max_tokens", max_tokens, 1), rows)


def _checked_node(dataset: object) -> Node:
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

    A batch that you keep is never overwritten. Small batches are slices of a block of a few megabytes, so keeping
    one keeps its block.

    Args:
        dataset: Any dataset or view. It is also an attribute, which may be set between epochs.
        batch_size: The rows in a batch, by default 1. With `max_tokens` it is the most rows, and by default there
            is no such limit. It too is an attribute that may be set between epochs.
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
        sampling: `Balanced(...)`, `Weighted(...)` or `RandomPatches(...)`. Each epoch is then a new shuffled sample.
        bucket_by: A column of variable cells, or of lengths. Each batch then holds rows of similar length.
        max_tokens: With `bucket_by`, each batch has as many rows as fit this number, with their padding. A longer row
            is refused. All epochs have equally many batches.
        seed: Fixes each epoch's order, and what the transforms draw. By default it is the number of equal loaders
            that have started in this process, so a loader that is made anew for each epoch shuffles anew. It is 0
            with several ranks, and if `set_epoch` is called before the first batch.
        drop_last: Leave out the short last batch. With `max_tokens`, leave out a last step that not all ranks have.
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
        batch_size: int | None = None,
        *,
        batcher: Batcher | None = None,
        collate_fn: Collator | None = None,
        transform: Augment | Sequence[Augment] | None = None,
        batch_transform: Augment | None = None,
        transform_columns: Mapping[str, Column] | None = None,
        shuffle: bool | Literal["exact"] = False,
        sampling: Sampling | RandomPatches | None = None,
        bucket_by: str | None = None,
        max_tokens: int | None = None,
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
        self._patches = sampling if isinstance(sampling, RandomPatches) else None
        node = self._served_node(dataset)
        if shuffle not in (False, True, "exact"):
            raise InputError(f'shuffle={shuffle!r} must be False, True or "exact".')
        self.dataset = dataset
        size, limit = _checked_sizes(batch_size, max_tokens)
        self.batch_size = limit.rows if limit else size
        self._given_ranks = checked_ranks(rank, world_size)
        if real_key is not None and (not isinstance(real_key, str) or real_key in ("", row_key)):
            raise InputError(
                f"real_key={real_key!r} must be a name for the column that it adds, other than row_key."
            )
        self._options = LoaderOptions(
            None if threads is None else whole_number("threads", threads, 0),
            bool(thread_safe),
            whole_number("workers", workers, 0),
            row_key,
            real_key,
        )
        self._functions = Functions(batcher, collate_fn, transform, batch_transform, transform_columns)
        self._work = self._functions.bound_to(node)
        ordering = Ordering(
            node,
            self._work.inputs,
            Batching(size, bool(drop_last), filled=real_key is not None),
            shuffle if shuffle == "exact" else bool(shuffle) or sampling is not None,
            parse_bytes(memory),
            None if isinstance(sampling, RandomPatches) else sampling,
            bucket_by,
            limit,
        )
        seed = None if seed is None else whole_number("seed", seed, 0)
        self._epochs = Epochs(ordering, seed, has_draws=self._work.recipe.has_transforms or workers > 0)
        self._timings = Timings()
        self._workers: Workers | None = None
        self._forms: Forms | None = None

    def _served_node(self, dataset: object) -> Node:
        node = _checked_node(dataset)
        return self._patches.__patches__(node) if self._patches else node

    def __setattr__(self, name: str, value: Any) -> None:
        # These two are no properties, since Lightning copies a loader from its `vars`.
        if name == "dataset" and "_epochs" in vars(self) and value is not self.dataset:
            self._replan(value, self.batch_size)
        elif name == "batch_size" and "_epochs" in vars(self) and value != self.batch_size:
            self._replan(self.dataset, value)
        super().__setattr__(name, value)

    def _replan(self, dataset: object, batch_size: int | None) -> None:
        """Take another dataset or batch size from the next epoch on."""
        self._epochs.require_no_loaded_place()
        node = self._served_node(dataset)
        work = self._functions.bound_to(node)
        ordering = self._epochs.ordering
        size, limit = _checked_sizes(batch_size, ordering.limit.tokens if ordering.limit else None)
        batching = replace(ordering.batching, size=size)
        self._epochs.reorder(replace(ordering, node=node, inputs=work.inputs, batching=batching, limit=limit))
        self._work = work
        self._forms = None
        vars(self).pop("_batch_memory", None)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_workers": None, "_epochs": copy.copy(self._epochs)}

    def __len__(self) -> int:
        """The batches in a whole epoch."""
        rank, world_size = self._ranks()
        return self._epochs.ordering.share(Cursor(world_size=world_size), rank).steps

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._ranks()
        return self._served(self._epochs.start(world_size), rank)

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
        self._epochs.set(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as small JSON that is the same on every rank.

        Examples:
            >>> loader = ls.DataLoader(ls.open("iris.zarr"), 64)
            >>> batches = list(loader)
            >>> loader.state_dict()["epoch"]  # The epoch to go on with.
            1
        """
        return self._epochs.state(*self._ranks())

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
        self._epochs.load(state)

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
        ordering = self._epochs.ordering
        size = f"up to {ordering.limit.tokens:,} tokens" if ordering.limit else f"{ordering.batching.size:,}"
        return f"<DataLoader: {len(self):,} batches of {size} from {len(self.dataset):,} rows>"

    @cached_property
    def _batch_memory(self) -> Recycler:
        return Recycler(self._epochs.ordering.budget.finished_bytes)

    def _ranks(self) -> tuple[int, int]:
        """Return this rank, and the world size."""
        return self._given_ranks

    def _delivery(self) -> Delivery:
        return Delivery()

    def _served(self, cursor: Cursor, rank: int) -> Generator[object, None, None]:
        self._timings = Timings()
        return self._epochs.serve(cursor, rank, partial(self._blocks, self._timings))

    def _blocks(self, timings: Timings, epoch: Epoch) -> Generator[Iterable[object], None, None]:
        """Yield the batches of each task."""
        asked = perf_counter()
        while epoch.cursor.step < epoch.share.steps:
            process = os.getpid()
            delivery = self._delivery()
            plan = EpochPlan(epoch, self._epochs.ordering, self._work, self._options, delivery)
            _log.debug("%s", plan)
            stages = Stages(plan, self._maker(plan))
            prefetcher = Prefetcher(plan, stages, delivery.memory(self._batch_memory), timings)
            forms = self._forms if plan.recipe.users_functions else Forms()
            with closing(prefetcher.run(forms)) as results:
                for made in results:
                    received = delivery.receive(made.batch)
                    self._forms = made.forms
                    timings.add(made.timings)
                    timings.wait += perf_counter() - asked
                    yield delivery.batches_of(received, made.edges) if made.edges else (received,)
                    asked = perf_counter()
                    if os.getpid() != process:
                        break  # A forked child has no threads, and starts its own from here.

    def _maker(self, plan: EpochPlan) -> Maker:
        if not plan.in_workers:
            return plan.recipe.make
        from lumen_store.loader.workers import RemoteRecipe, Workers  # loky is slow to import.

        if self._workers is None or self._workers.process != os.getpid():
            self._workers = Workers(self._options.workers)
        return RemoteRecipe(plan.recipe, self._workers).make
