"""The arrays anywhere in a batch, as tensors."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch

from lumen_store.core.ragged import Ragged
from lumen_store.core.spans import Array
from lumen_store.engine.batch import tuple_like
from lumen_store.engine.csr import canonical, from_sparse, is_sparse, to_csr

# Torch says once, on whichever thread makes the first, that these are in beta. A loader's user can't act on that.
with warnings.catch_warnings(action="ignore"):
    torch.zeros(1, 1, device="cpu").to_sparse_csr()


def as_tensor(leaf: object) -> object:
    """Return an array of numbers as a tensor that shares its memory where it can, and anything else as it is."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
        return shared_tensor(leaf)
    return leaf


def shared_tensor(array: Array) -> torch.Tensor:
    """Return a tensor of an array of numbers. It is a copy only where torch can't use the memory."""
    steps_whole_values = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    shareable = array.flags.writeable and array.dtype.isnative and steps_whole_values
    return torch.from_numpy(array if shareable else array.astype(array.dtype.newbyteorder("="), order="C"))


def each_leaf(function: Callable[[object], Any], batch: object) -> object:
    """Return a batch of the same form, with each array or other value passed through `function`."""
    if is_sparse(batch) and batch.ndim == 2:
        matrix = to_csr(canonical(from_sparse(batch)))  # Torch takes no other order.
        parts = function(matrix.indptr), function(matrix.indices), function(matrix.data)
        return torch.sparse_csr_tensor(
            *parts, size=matrix.shape, device=parts[2].device, check_invariants=False
        )
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {name: each_leaf(function, value) for name, value in batch.items()})
    if isinstance(batch, Ragged):
        values = function(batch.values)
        if isinstance(values, np.ndarray):
            return batch
        return Ragged(values, function(batch.offsets), function(batch.shapes))
    if isinstance(batch, list | tuple):
        members = [each_leaf(function, member) for member in batch]
        return tuple_like(batch, members) if isinstance(batch, tuple) else type(batch)(members)
    return function(batch)


def _mapping_like(original: Mapping[object, object], items: dict[object, object]) -> object:
    """Keep a collator's class, whose methods the loop may call."""
    if type(original) is dict or not isinstance(original, MutableMapping):
        return items
    same_class = copy.copy(original)
    for name, value in items.items():
        same_class[name] = value
    return same_class


def dense_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return the dense tensors that hold a tensor's memory."""
    if tensor.layout == torch.sparse_coo:
        # The public methods refuse a tensor that isn't coalesced.
        return tensor._indices(), tensor._values()  # noqa: SLF001
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    return (tensor,)
