"""An adapter's arithmetic in torch. Nothing here can fail on a value, so nothing waits for the device."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch

from lumen_store.adapter.arithmetic import Arithmetic
from lumen_store.adapter.ready import FieldBatcher, RawField
from lumen_store.core.spans import Array


class DeviceFields:
    """Finishes the fields that the host has left raw."""

    def __init__(self, batcher: FieldBatcher, device: torch.device) -> None:
        self._fields, self._device = batcher.fields, device
        self._constants: dict[Arithmetic, list[torch.Tensor | None]] = {}

    def finish(self, raw: RawField, move: Callable[[Array], torch.Tensor]) -> torch.Tensor:
        """Return a field, given the function that puts an array on the device."""
        field = self._fields[raw.name]
        parts = [
            self._converted(move(cells), arithmetic)
            for cells, arithmetic in zip(raw.cells, field.arithmetic(raw.cells), strict=True)
        ]
        if not field.is_flat:
            return parts[0]
        flat = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)

    def _converted(self, cells: torch.Tensor, arithmetic: Arithmetic) -> torch.Tensor:
        dtype = _torch_type(arithmetic.dtype)
        if arithmetic.width is not None:
            cells = cells[..., None] == torch.arange(arithmetic.width, device=self._device)
        cells = arithmetic.layout.applied(cells, 1, torch.movedim)
        fill, shift, factor = self._on_device(arithmetic)
        if fill is not None or factor is not None:
            working = _torch_type(arithmetic.working)
            cells = cells.to(working, memory_format=torch.contiguous_format, copy=True)
        if fill is not None:
            cells = torch.where(cells.isnan(), fill, cells)
        if shift is not None:
            cells -= shift
        if factor is not None:
            cells *= factor
        return cells.to(dtype, memory_format=torch.contiguous_format).contiguous()

    def _on_device(self, arithmetic: Arithmetic) -> list[torch.Tensor | None]:
        if arithmetic not in self._constants:
            self._constants[arithmetic] = [
                None if one is None else torch.tensor(one, device=self._device)
                for one in (arithmetic.fill, arithmetic.shift, arithmetic.factor)
            ]
        return self._constants[arithmetic]


def _torch_type(dtype: np.dtype[np.generic]) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found
