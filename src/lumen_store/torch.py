"""A loader that yields tensors. It needs PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from lumen_store import loader
from lumen_store.dataset import Dataset
from lumen_store.errors import InputError
from lumen_store.extras import require
from lumen_store.loader.delivery import Delivery
from lumen_store.loader.recipe import Transform
from lumen_store.schema import Column

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "lumen_store.torch")

from lumen_store.device.deliveries import delivery_to

__all__ = ["DataLoader"]


class DataLoader(loader.DataLoader):
    """`lumen_store.DataLoader`, with each array of numbers as a tensor that shares its memory.

    A `Ragged` keeps its form and holds tensors. Text, bytes and times stay NumPy arrays.

    Args:
        rank: By default this process's in `torch.distributed`, or 0 outside it; likewise `world_size`.
        num_workers: torch's name for `workers`.
        device: Where the tensors go. An adapter's columns go there raw, and are converted there. Batches for a
            CUDA device are copied ahead through page-locked memory.
        pin_memory: Without a `device`, put the tensors in page-locked memory, so that your own copies to a CUDA
            device don't block. Without CUDA it does nothing.
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int = 1,
        *,
        batcher: Callable[[Any], Any] | None = None,
        transform: Transform | Sequence[Transform] | None = None,
        batch_transform: Transform | None = None,
        transform_columns: Mapping[str, Column] | None = None,
        shuffle: bool | Literal["exact"] = False,
        seed: int = 0,
        drop_last: bool = False,
        memory: int | str = "512MB",
        threads: int | None = None,
        workers: int = 0,
        num_workers: int = 0,
        row_key: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
    ) -> None:
        if workers and num_workers and workers != num_workers:
            raise InputError(f"workers={workers} and num_workers={num_workers} are one setting. Give one.")
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if world_size is None:
            world_size = torch.distributed.get_world_size() if distributed else 1
        if rank is None:
            if world_size > 1 and not distributed:
                raise InputError(
                    f"world_size={world_size} needs rank=, since torch.distributed is not initialized."
                )
            rank = torch.distributed.get_rank() if world_size > 1 else 0
        super().__init__(
            dataset,
            batch_size,
            batcher=batcher,
            transform=transform,
            batch_transform=batch_transform,
            transform_columns=transform_columns,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            memory=memory,
            threads=threads,
            workers=workers or num_workers,
            row_key=row_key,
            rank=rank,
            world_size=world_size,
        )
        self._device = None if device is None else torch.device(device)
        self._pin_memory = bool(pin_memory)

    def _delivery(self) -> Delivery:
        return delivery_to(self._device, pin_memory=self._pin_memory)
