"""The part of a cell that a NumPy index touches, so that no more is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lumen_store.core.errors import RowIndexError
from lumen_store.core.ragged import interleave
from lumen_store.core.spans import Array, Index, distinct
from lumen_store.engine.node import Leaf
from lumen_store.engine.reading import by_segment
from lumen_store.engine.resolved import Resolved
from lumen_store.storage.array import Part
from lumen_store.storage.context import DEFAULT


def split_index(index: Sequence[Any], shape: tuple[int, ...]) -> tuple[Part, list[Any]] | None:
    """Return the part of a cell that an index touches, and the index that gives the same from that part.

    Returns `None` for an index that NumPy will refuse, and for a lone boolean.
    """
    items: list[Any] = []
    for item in index:
        if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
            items.append(item)
        elif (array := np.asarray(item)).dtype == bool and array.ndim:
            items.append(array)
        elif array.dtype.kind in "iu" or not array.size:
            items.append(array.astype(np.int64))
        else:
            return None
    widths = [
        item.ndim
        if isinstance(item, np.ndarray) and item.dtype == bool
        else item is not None and item is not ...
        for item in items
    ]
    if (unnamed := len(shape) - sum(widths)) < 0 or sum(item is Ellipsis for item in items) > 1:
        return None
    part: list[range | Index] = []
    within: list[Any] = []
    for item, width in zip(items, widths, strict=True):
        sizes = shape[len(part) : len(part) + (unnamed if item is Ellipsis else width)]
        if not width:
            part += map(range, sizes)
            within.append(item)
            continue
        is_mask = isinstance(item, np.ndarray) and item.dtype == bool
        if is_mask and item.shape != sizes:
            raise RowIndexError(f"A mask of shape {item.shape} does not fit axes of the lengths {sizes}.")
        for one, size in zip(item.nonzero() if is_mask else [item], sizes, strict=True):
            positions, again = _split_axis(one, size, len(part) + 1)
            part.append(positions)
            within.append(again)
    return (*part, *map(range, shape[len(part) :])), within


def _split_axis(item: slice | int | Array, size: int, axis: int) -> tuple[range | Index, Any]:
    if isinstance(item, slice):
        positions = range(size)[item]
        return (positions, slice(None)) if positions.step > 0 else (positions[::-1], slice(None, None, -1))
    for end in (item,) if isinstance(item, int) else (item.min(), item.max()) if item.size else ():
        if not -size <= end < size:
            raise RowIndexError(f"Index {end:,} is out of range for axis {axis}, whose length is {size:,}.")
    if isinstance(item, int):
        return range(item % size, item % size + 1), 0
    rising, places = np.unique(np.where(item < 0, item + size, item), return_inverse=True)
    return rising, places.reshape(item.shape)


def take_part(view: Resolved, name: str, positions: Index, part: Part) -> Array | None:
    """Return the same part of some cells, if the view hands them on as a store has them."""
    if view.steps or any(view.segments.steps):
        return None
    found, segments = [], by_segment(view.segments, view.rows.lookup(positions))
    for number, _, rows in segments:
        table, (rising, order) = (
            view.segments[number].table,
            distinct(rows) if len(rows) > 1 else (rows, None),
        )
        if not isinstance(table, Leaf) or (cells := table.read_part(name, rising, part, DEFAULT)) is None:
            return None
        found.append(cells if order is None else cells[order])
    return np.asarray(interleave(found, [places for _, places, _ in segments]))
