"""The ways in which the torch loader hands batches over."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import numpy as np
import torch

from lumen_store.adapter.ready import FieldBatcher, RawField
from lumen_store.core.spans import Bytes
from lumen_store.loader.delivery import Delivery
from lumen_store.storage.memory import Recycler
from lumen_store.storage.system import PAGE
from lumen_store.torch.fields import DeviceFields
from lumen_store.torch.tensors import as_tensor, dense_parts, each_leaf, shared_tensor

Copy = Callable[[torch.Tensor], torch.Tensor]

_PINNED_BYTES = 256 << 20  # Of blocks of any one size that are kept for use again.


def delivery_to(device: torch.device | None, *, pin_memory: bool) -> Delivery:
    """Return the delivery for one epoch. Call it on the loop's thread, whose current device counts."""
    if device is None:
        return Pinned(_current_cuda()) if pin_memory and torch.cuda.is_available() else Tensors()
    if device.type == "cuda":
        return ToCuda(_current_cuda() if device.index is None else device)
    return ToDevice(device)


def _current_cuda() -> torch.device:
    # A new thread would use device 0, and every rank would make a context there.
    return torch.device("cuda", torch.cuda.current_device())


class Tensors(Delivery):
    """Tensors that share the arrays' memory."""

    def send(self, batch: object) -> object:
        return each_leaf(as_tensor, batch)

    def slices(self, cells: object, edges: Sequence[int]) -> Iterable[object]:
        # Torch's views of one block could not be changed in place under autograd, and each would save all of it.
        if not isinstance(cells, torch.Tensor):
            return super().slices(cells, edges)
        if self._needs_torchs_storage(cells):
            return cells.unsafe_split_with_sizes(np.diff(edges).tolist())
        return map(torch.from_numpy, super().slices(cells.numpy(), edges))

    def _needs_torchs_storage(self, cells: torch.Tensor) -> bool:
        return not cells.is_cpu


class Pinned(Tensors):
    """Tensors in torch's own page-locked memory, which it keeps until the user's copies from it have ended."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def send(self, batch: object) -> object:
        with torch.cuda.device(self._device):
            return each_leaf(self._pinned, batch)

    def _needs_torchs_storage(self, cells: torch.Tensor) -> bool:
        return True

    @staticmethod
    def _pinned(leaf: object) -> object:
        leaf = as_tensor(leaf)
        return leaf.pin_memory() if isinstance(leaf, torch.Tensor) and leaf.is_cpu else leaf


class ToDevice(Tensors):
    """Raw columns go to a device, which does the adapter's arithmetic."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._fields: DeviceFields | None = None

    def batcher(self, fields: FieldBatcher) -> FieldBatcher:
        self._fields = DeviceFields(fields, self._device)
        return FieldBatcher(fields.fields, fields.matching, 4 if self._device.type == "mps" else 8)

    def send(self, batch: object) -> object:
        return self._moved(batch, self._copy) if self._device.type == "cpu" else batch

    def receive(self, sent: object) -> object:
        # Not every kind of device may be used from other threads.
        moved = sent if self._device.type == "cpu" else self._moved(sent, self._copy)
        return each_leaf(self._moved_by_itself, moved)

    def _moved_by_itself(self, leaf: object) -> object:
        """Move an object of the user's, such as a batch of graphs, on the loop's thread and stream."""
        move = None if isinstance(leaf, torch.Tensor) else getattr(leaf, "to", None)
        return move(self._device) if callable(move) else leaf

    def _moved(self, batch: object, copy: Copy) -> object:
        return each_leaf(partial(self._move, copy), batch)

    def _move(self, copy: Copy, leaf: object) -> object:
        if isinstance(leaf, RawField) and self._fields:
            return self._fields.finish(leaf, lambda cells: copy(shared_tensor(cells)))
        tensor = as_tensor(leaf)
        return copy(tensor) if isinstance(tensor, torch.Tensor) else leaf

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self._device)


class ToCuda(ToDevice):
    """Worker threads gather into pinned memory, and copy and convert on a side stream while the model runs."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = _side_stream(device)
        self._pinned = Recycler(_PINNED_BYTES, partial(_pinned_block, device), smallest=0)

    def memory(self, host: Recycler) -> Recycler:
        return self._pinned

    def send(self, batch: object) -> object:
        sources: list[torch.Tensor] = []
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                return self._moved(batch, partial(self._copy_ahead, sources))
            finally:
                # This thread waits, and not the loop. Only then may the pinned memory be used again.
                done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
                done.record(self._stream)
                done.synchronize()

    def receive(self, sent: object) -> object:
        stream = torch.cuda.current_stream(self._device)

        def claim(leaf: object) -> object:
            if isinstance(leaf, torch.Tensor):
                for part in dense_parts(leaf):
                    part.record_stream(stream)  # Or torch would reuse memory that the model still reads.
            return self._moved_by_itself(leaf)

        return each_leaf(claim, sent)

    def _copy_ahead(self, sources: list[torch.Tensor], tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:  # The user's code made it, on this thread's default stream.
            self._stream.wait_stream(torch.cuda.default_stream(tensor.device))
        elif tensor.layout == torch.strided and tensor.numel() and not tensor.is_pinned():
            block = torch.from_numpy(self._pinned.allocate(tensor.nbytes))
            tensor = block.view(tensor.dtype).view(tensor.shape).copy_(tensor)
        sources.append(tensor)
        return tensor.to(self._device, non_blocking=True)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all epochs, since torch gives the memory that a stream frees to that stream alone."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _pinned_block(device: torch.device, size: int) -> Bytes:
    # CUDA pins whole pages, so the block starts on one, as direct reads need.
    with torch.cuda.device(device):
        block: Bytes = torch.empty(max(size, PAGE), dtype=torch.uint8, pin_memory=True).numpy()
    return block
