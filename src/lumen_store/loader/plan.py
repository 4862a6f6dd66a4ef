"""All that is decided about an epoch before a row is read. It prints itself."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.engine.reading import Steps
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.epochs import Epoch
from lumen_store.loader.ordering import Ordering
from lumen_store.loader.work import Work
from lumen_store.storage.context import default_threads


@dataclass(frozen=True)
class LoaderOptions:
    """The arguments of `DataLoader` that change neither the order of the rows nor their values."""

    threads: int | None
    thread_safe: bool
    workers: int
    row_key: str | None
    real_key: str | None


class EpochPlan:
    """How one rank's epoch is read and made.

    Attributes:
        threads: How many read; `makers` make batches.
        in_workers: The recipe is carried out in other processes.
        in_turns: The user's functions that get one batch at a time.
        always_mapped: Rows come through maps even where they may not be cached.
    """

    def __init__(
        self, epoch: Epoch, ordering: Ordering, work: Work, options: LoaderOptions, delivery: Delivery
    ) -> None:
        self.epoch, self.options, self.delivery = epoch, options, delivery
        self.budget = budget = ordering.budget
        self.view = ordering.node.drawn(epoch.seed, epoch.cursor.epoch).resolve(work.inputs)
        self.repeats = ordering.repeats
        self.order = ordering.order(epoch.cursor, epoch.seed)

        batcher = work.recipe.batcher
        if isinstance(batcher, FieldBatcher):
            batcher = delivery.batcher(batcher)
        self.recipe = replace(work.recipe, batcher=batcher, steps=Steps.of(self.view))

        self.threads = default_threads() if options.threads is None else options.threads
        self.in_workers = bool(options.workers) and work.runs_functions
        self.makers = 2 * options.workers if self.in_workers else self.threads
        self.in_turns = [] if options.thread_safe or self.in_workers else self.recipe.users_functions
        self.pace = budget.pace(
            work.made_bytes(batcher), work.delivered_bytes(), self.makers, in_blocks=work.is_row_by_row
        )

        # A map suits rows that fit, unless the system's read-ahead would fetch mostly other rows.
        fits = budget.geometry.stored_rows / 2 <= len(self.view.rows) <= budget.window_rows
        self.always_mapped = ordering.shuffle == "exact" or fits

    def __str__(self) -> str:
        cursor, share = self.epoch.cursor, self.epoch.share
        columns = self.view.segments[0].columns
        source = "through maps" if self.always_mapped else "in runs, or through maps where cached"
        makers = f"{self.options.workers} workers" if self.in_workers else f"{self.makers} threads"
        lines = [
            f"Epoch {cursor.epoch} with seed {self.epoch.seed}, on rank {share.rank} of {cursor.world_size}, "
            f"from batch {cursor.step:,} of {share.steps:,}",
            f"order: {type(self.order).__name__}, in windows of up to {self.budget.window_rows:,} rows",
            f"read: {'all columns' if columns is None else ', '.join(columns)}; {source}; {self.threads} threads",
            f"make: {self.recipe}; {makers}; up to {self.pace.block_steps:,} batches at a time",
            f"deliver: {type(self.delivery).__name__}",
        ]
        return "\n  ".join(lines)
