"""A loader that yields tensors. It needs PyTorch."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from lumen_store import loader
from lumen_store.core.errors import InputError
from lumen_store.core.extras import require
from lumen_store.core.schema import Column, whole_number
from lumen_store.dataset import Dataset
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.loader import checked_ranks
from lumen_store.loader.recipe import Augment, Batcher, Collator
from lumen_store.loader.sampling import Sampling
from lumen_store.loader.state import Cursor
from lumen_store.views.patches.drawn import RandomPatches

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "lumen_store.torch")

from lumen_store.torch import accelerate
from lumen_store.torch.deliveries import delivery_to
from lumen_store.torch.sampler import StepCollator, StepSampler, TorchAttributes


class DataLoader(loader.DataLoader, TorchAttributes):  # type: ignore[misc]
    """`lumen_store.DataLoader`, with each array of numbers as a tensor that shares its memory.

    A `Ragged` keeps its form and holds tensors, and sparse rows become a sparse CSR tensor. Text, bytes and
    times stay NumPy arrays. It works as it is in Lightning, Fabric, accelerate and the Hugging Face Trainer.

    Args:
        rank: By default this process's in `torch.distributed`, or 0 outside it; likewise `world_size`.
            They are looked up in each `len` and `iter`, so the loader may be made before the processes start.
        num_workers: torch's name for `workers`.
        device: Where the tensors go. An adapter's columns go there raw, and are converted there. Batches for a
            CUDA device are copied ahead through page-locked memory. An object of your own is moved by its `to`.
        pin_memory: Without a `device`, put the tensors in page-locked memory, so that your own copies to a CUDA
            device don't block. Without CUDA it does nothing.
        sampler: Only for Lightning, which passes it and `batch_sampler` to copy a loader. Use `sampling`.

    Examples:
        >>> from lumen_store.torch import DataLoader
        >>> adapter = ls.Adapter(x=ls.Field("features"), y=ls.Field("label", dtype="int64"))
        >>> batch = next(iter(DataLoader(ls.open("iris.zarr"), 3, batcher=adapter, device="cpu")))
        >>> batch["x"].shape, batch["y"]
        (torch.Size([3, 4]), tensor([0, 0, 0]))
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
        num_workers: int = 0,
        row_key: str | None = None,
        real_key: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        sampler: None = None,
        batch_sampler: None = None,
    ) -> None:
        if self._copied_from(dataset, sampler, batch_sampler, collate_fn, may_be_in_order=not shuffle):
            return
        if sampler is not None and isinstance(sampling, Sampling):
            sampling = None  # Lightning's `overfit_batches` makes the loader again, to serve rows in order.
        if workers and num_workers and workers != num_workers:
            raise InputError(f"workers={workers} and num_workers={num_workers} are one setting. Give one.")
        super().__init__(
            dataset,
            batch_size,
            batcher=batcher,
            collate_fn=collate_fn,
            transform=transform,
            batch_transform=batch_transform,
            transform_columns=transform_columns,
            shuffle=shuffle,
            sampling=sampling,
            bucket_by=bucket_by,
            max_tokens=max_tokens,
            seed=seed,
            drop_last=drop_last,
            memory=memory,
            threads=threads,
            thread_safe=thread_safe,
            workers=workers or num_workers,
            row_key=row_key,
            real_key=real_key,
        )
        self._rank = None if rank is None else whole_number("rank", rank, 0)
        self._world_size = None if world_size is None else whole_number("world_size", world_size, 1)
        if rank is not None and world_size is not None:
            checked_ranks(rank, world_size)
        self._device = None if device is None else torch.device(device)
        self._pin_memory = bool(pin_memory)
        vars(self).setdefault("drop_last", bool(drop_last))  # For code that reads it, as of torch's loader.
        vars(self)["collate_fn"] = StepCollator(self)

    def _copied_from(
        self,
        dataset: Dataset[Any],
        sampler: object,
        batch_sampler: object,
        collate_fn: object,
        *,
        may_be_in_order: bool,
    ) -> bool:
        in_order = type(sampler) is torch.utils.data.SequentialSampler and may_be_in_order
        original: object = None
        if isinstance(sampler, StepSampler):
            original = sampler.loader
        elif in_order and isinstance(collate_fn, StepCollator):
            original = collate_fn.loader()
        if isinstance(original, DataLoader):
            self.__setstate__(original.__getstate__())
            self._epochs.leave()
            if in_order:
                self._epochs.reorder(replace(self._epochs.ordering, shuffle=False, sampling=None))
            return True
        is_whole = in_order and len(sampler) == len(dataset)  # type: ignore[arg-type]
        if batch_sampler is not None or (sampler is not None and not is_whole):
            raise InputError(
                "This loader plans its own order, and takes no sampler. It finds its rank by itself; for other "
                "samplers use sampling=Balanced(...) or Weighted(...), bucket_by=, or dataset.select(...)."
            )
        return False

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_skipping": None, "collate_fn": None}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        vars(self).update(state, collate_fn=StepCollator(self))

    def _shuffles(self) -> bool:
        return bool(self._epochs.ordering.shuffle)

    def _follow_epoch(self, count: int) -> None:
        self._epochs.follow(count)

    def _from_step(self, step: int) -> Iterator[object]:
        self._epochs.skip_to(step, len(self), self._ranks()[1])
        return iter(self)

    def _ranks(self) -> tuple[int, int]:
        rank, found_size = _process_group()
        world_size = self._world_size or found_size
        if self._rank is None and world_size > 1 and found_size == 1:
            raise InputError(
                f"world_size={world_size} needs rank=, since torch.distributed is not initialized."
            )
        return checked_ranks(
            (rank if world_size > 1 else 0) if self._rank is None else self._rank, world_size
        )

    def _served(self, cursor: Cursor, rank: int) -> Generator[object, None, None]:
        batches = super()._served(cursor, rank)
        if accelerate.is_active():
            return accelerate.reported(batches, cursor, self._epochs.ordering.share(cursor, rank))
        return batches

    def _delivery(self) -> Delivery:
        return delivery_to(self._device, pin_memory=self._pin_memory)


def _process_group() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
