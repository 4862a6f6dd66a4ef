"""A loader that yields tensors. It needs PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lumen_store import loader
from lumen_store.dataset import Dataset
from lumen_store.errors import InputError
from lumen_store.extras import require
from lumen_store.ragged import Ragged

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "lumen_store.torch")

__all__ = ["DataLoader"]


class DataLoader(loader.DataLoader):
    """`lumen_store.DataLoader`, with each array of numbers as a tensor that shares its memory.

    A `Ragged` keeps its form and holds tensors. Text, bytes and times stay NumPy arrays.

    Args:
        rank: By default this process's in `torch.distributed`, or 0 outside it; likewise `world_size`.
        device: Where the tensors go.
        pin_memory: Copy them to page-locked memory on the worker threads, so that transfers to a CUDA
            device don't block. Without CUDA it does nothing.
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
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
    ) -> None:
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
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            memory=memory,
            threads=threads,
            row_key=row_key,
            rank=rank,
            world_size=world_size,
        )
        self._device = None if device is None else torch.device(device)
        self._pinned = pin_memory and torch.cuda.is_available()
        pin_for = None
        if self._pinned:
            # A new thread would pin through device 0, and every rank would make a context there.
            named = (
                self._device is not None and self._device.type == "cuda" and self._device.index is not None
            )
            pin_for = self._device if named else torch.device("cuda", torch.cuda.current_device())
        self._recipe = replace(self._recipe, deliver=partial(_each_leaf, partial(_tensor, pin_for)))

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        # On the caller's thread, so that the copy is ordered on the caller's stream.
        return batches if self._device is None else (_each_leaf(self._moved, batch) for batch in batches)

    def _moved(self, leaf: Any) -> Any:
        return leaf.to(self._device, non_blocking=self._pinned) if isinstance(leaf, torch.Tensor) else leaf


def _tensor(pin_for: torch.device | None, leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
        shareable = leaf.flags.writeable and leaf.dtype.isnative and min(leaf.strides, default=0) >= 0
        leaf = torch.from_numpy(leaf if shareable else leaf.astype(leaf.dtype.newbyteorder("="), order="C"))
    if pin_for is not None and isinstance(leaf, torch.Tensor) and leaf.is_cpu:
        with torch.cuda.device(pin_for):
            return leaf.pin_memory()
    return leaf


def _each_leaf(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {name: _each_leaf(function, value) for name, value in batch.items()}
    if isinstance(batch, Ragged):
        values = function(batch.values)
        return (
            batch
            if isinstance(values, np.ndarray)
            else Ragged(values, function(batch.offsets), function(batch.shapes))
        )
    if isinstance(batch, list | tuple):
        members = [_each_leaf(function, member) for member in batch]
        return type(batch)(*members) if hasattr(batch, "_fields") else type(batch)(members)
    return function(batch)
