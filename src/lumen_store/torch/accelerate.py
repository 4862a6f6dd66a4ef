"""What Hugging Face's accelerate expects of a loader that it has not wrapped."""

from __future__ import annotations

import functools
import sys
from collections.abc import Generator
from contextlib import closing
from typing import Any

from lumen_store.core.errors import InputError
from lumen_store.loader.state import Cursor
from lumen_store.plan.share import Share


def is_active() -> bool:
    """Say whether this process has made an `Accelerator`."""
    return "accelerate.state" in sys.modules and bool(sys.modules["accelerate.state"].is_initialized())


def reported(
    batches: Generator[object, None, None], cursor: Cursor, share: Share
) -> Generator[object, None, None]:
    """Yield an epoch's batches, and keep accelerate told where it is."""
    states = sys.modules["accelerate.state"]
    on_all_ranks = cursor.world_size == states.PartialState().num_processes
    is_shared = on_all_ranks and cursor.world_size > 1
    can_differ = is_shared and share.even_steps < share.steps
    if is_shared:
        _step_schedules_once()
    if can_differ:
        _refuse_uneven_gathers()
    progress = sys.modules["accelerate.data_loader"].DataLoaderStateMixin()  # It stands for the loader.
    progress.gradient_state = states.GradientState()
    progress.is_shared = is_shared
    progress.begin()
    # How many of the last step's rows, over all ranks, `gather_for_metrics` keeps; 0 keeps all.
    progress.remainder = share.real_rows_in_last_step if on_all_ranks else 0
    try:
        with closing(batches):
            for batch in batches:
                progress.end_of_dataloader = cursor.step == share.steps
                progress.may_be_uneven = can_differ and cursor.step > share.even_steps
                yield batch
    finally:
        progress.end()


@functools.cache
def _step_schedules_once() -> None:
    """Wrap the `step` of accelerate's schedulers, which has no hook.

    It steps once for each process, since `len` of a torch loader counts all ranks' batches. Ours counts one rank's.
    """
    scheduler = sys.modules["accelerate.scheduler"].AcceleratedScheduler
    step = scheduler.step

    @functools.wraps(step)
    def once(self: Any, *arguments: object, **options: object) -> None:
        if getattr(self.gradient_state.active_dataloader, "is_shared", False):
            self.split_batches = True
        step(self, *arguments, **options)

    scheduler.step = once


@functools.cache
def _refuse_uneven_gathers() -> None:
    """Wrap `Accelerator.gather`, which has no hook, and gives garbage or aborts on tensors of unequal length."""
    accelerator = sys.modules["accelerate"].Accelerator
    operations = sys.modules["accelerate.utils.operations"]
    gather = accelerator.gather

    @functools.wraps(gather)
    def checked(self: Any, tensor: object) -> object:
        if getattr(self.gradient_state.active_dataloader, "may_be_uneven", False):
            shapes = operations.gather_object([operations.get_shape(tensor)])
            if any(shape != shapes[0] for shape in shapes):
                raise InputError(
                    f"The ranks have tensors of different shapes to gather, {shapes}, since their batches differ "
                    'in size. Make the loader with real_key="real" and no max_tokens: every batch is then full, and '
                    "gather_for_metrics drops the rows that were added."
                )
        return gather(self, tensor)

    accelerator.gather = checked
