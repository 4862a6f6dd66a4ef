"""The arrays anywhere in a batch, as tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from lumen_store.ragged import Ragged


def as_tensor(leaf: Any) -> Any:
    """Return an array of numbers as a tensor that shares its memory where it can, and anything else as it is."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
        shareable = leaf.flags.writeable and leaf.dtype.isnative and min(leaf.strides, default=0) >= 0
        return torch.from_numpy(leaf if shareable else leaf.astype(leaf.dtype.newbyteorder("="), order="C"))
    return leaf


def each_leaf(function: Callable[[Any], Any], batch: Any) -> Any:
    """Return a batch of the same form, with each array or other value passed through `function`."""
    if isinstance(batch, Mapping):
        return {name: each_leaf(function, value) for name, value in batch.items()}
    if isinstance(batch, Ragged):
        values = function(batch.values)
        if isinstance(values, np.ndarray):
            return batch
        return Ragged(values, function(batch.offsets), function(batch.shapes))
    if isinstance(batch, list | tuple):
        members = [each_leaf(function, member) for member in batch]
        return type(batch)(*members) if hasattr(batch, "_fields") else type(batch)(members)
    return function(batch)
