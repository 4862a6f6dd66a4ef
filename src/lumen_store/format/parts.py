"""Parts of cells, cut from cells in memory or read from uncompressed ones."""

import math
from collections.abc import Iterator

import numpy as np

from lumen_store.core.spans import Array, Index, merge
from lumen_store.storage.array import Part, StoredArray
from lumen_store.storage.context import ReadContext
from lumen_store.storage.mapped import MappedArray
from lumen_store.storage.system import PAGE

_INDEX_BYTES = 128  # What a read works with for each of its spans.


def as_selector(positions: range | Index) -> slice | Index:
    """Return what picks positions out of an axis, as a view where it can."""
    if isinstance(positions, range):
        return slice(positions.start, positions.stop, positions.step)
    return positions


def as_array(positions: range | Index) -> Index:
    """Return positions as an array."""
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def select(array: Array, selectors: tuple[slice | Index, ...]) -> Array:
    """Index each axis by itself. NumPy would pair up the positions of several arrays."""
    if np.ndarray not in map(type, selectors):
        return array[selectors]
    for axis, one in enumerate(selectors):
        if isinstance(one, slice):
            array = array[(slice(None),) * axis + (one,)]
    for axis, one in enumerate(selectors):
        if not isinstance(one, slice):
            array = array[(slice(None),) * axis + (one,)]
    return array


def row_views(mapped: MappedArray, rows: Index) -> Iterator[Array]:
    """Yield each row as a view of the map."""
    for row in rows.tolist():
        view = mapped.view(row, row + 1)
        assert view is not None
        yield view[0]


def cut_out(cells: Array, part: Part) -> Array:
    """Return the same part of each cell."""
    return select(cells, (slice(None), *map(as_selector, part)))


def read_inside_cells(data: StoredArray, rows: Index, part: Part, out: Array, context: ReadContext) -> None:
    """Fill `out` with part of some uncompressed cells, reading little more than the pages that hold it."""
    cell, item_bytes = data.spec.cell, data.spec.dtype.itemsize
    # A piece is what the axes from `depth` on hold. It is read whole, and a line is the pieces along one axis.
    depth = next(axis for axis in range(1, len(cell) + 1) if math.prod(cell[axis:]) * item_bytes <= PAGE)
    outer, along, inner = [rows, *map(as_array, part[: depth - 1])], part[depth - 1], part[depth:]
    if isinstance(along, range) and along.step == 1:
        starts, stops = np.array([along.start]), np.array([along.stop])
    else:
        starts, stops, _ = merge(as_array(along), as_array(along) + 1)
    lines = out.reshape(-1, *out.shape[depth:])
    line_bytes = len(along) * math.prod(cell[depth:]) * item_bytes + len(starts) * _INDEX_BYTES
    step = max(1, context.slab_bytes // line_bytes)
    for first in range(0, len(lines), step):
        some = lines[first : first + step]
        places = np.unravel_index(np.arange(first, first + len(some)), out.shape[:depth])
        origins = np.zeros((len(some), 1), np.int64)
        for positions, place, size in zip(outer, places, cell, strict=False):
            origins = (origins + positions[place, None]) * size
        pieces = data.read_inside(depth, (origins + starts).ravel(), (origins + stops).ravel(), context)
        some[:] = cut_out(pieces, inner).reshape(some.shape)
