"""Boxes of cells, read without the rest of them."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Grain, Leaf, Node
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import FlatCells
from lumen_store.views.lengths import is_as_stored

_FEW_ELEMENTS = 1024

Box: TypeAlias = tuple[slice, ...]
"""For each axis of a cell, a stretch that lies inside it and is not empty."""


class CellParts:
    """One column of a view.

    Attributes:
        grain: The least that is worth a read of its own. With `Grain.ROWS`, `read` can't be used.
    """

    def __init__(self, node: Node, name: str) -> None:
        self._name, self._view = name, node.resolve((name,))
        tables = [segment.table for segment in self._view.segments]
        self._tables = [table for table in tables if isinstance(table, Leaf)]
        self.grain = Grain.ROWS
        if len(self._tables) == len(tables) and is_as_stored(node, self._view, name):
            self.grain = max(table.grain(name) for table in self._tables)

    def read(self, position: int, shape: Index, box: Box, context: ReadContext) -> list[Array]:
        """Return a box of the cell at a position, in pieces along its first axis. They may be views of the store."""
        segments = self._view.segments
        rows = self._view.rows.lookup(np.array([position]))
        number = int(segments.owners(rows)[0]) if len(segments) > 1 else 0
        table, rows = self._tables[number], rows - segments.edges[number]
        if flat := table.flat_cells(self._name):
            start = int(flat.spans(rows, context)[0][0])
            return _flat_box(flat, start, shape.tolist(), box, context)
        part = table.read_part(self._name, rows, tuple(range(one.start, one.stop) for one in box), context)
        assert part is not None
        return [part[0]]


def _flat_box(flat: FlatCells, start: int, shape: list[int], box: Box, context: ReadContext) -> list[Array]:
    """Return a box of the cell whose elements begin at `start`, as views of the store where there are any."""
    plane, pieces = math.prod(shape[1:]), []
    first, stop = start + box[0].start * plane, start + box[0].stop * plane
    while first < stop:
        view = flat.leading_view(first, stop, context)
        if view is None:
            return [_read_box(flat, start, shape, box, context)]
        if len(view) < plane:  # A gap in the file divides this plane.
            rest = flat.leading_view(first + len(view), first + plane, context)
            if rest is None or len(view) + len(rest) < plane:
                return [_read_box(flat, start, shape, box, context)]
            view = np.concatenate((view, rest))
        whole = len(view) // plane * plane
        pieces.append(view[:whole].reshape(-1, *shape[1:])[:, *box[1:]])
        first += whole
    return pieces


def _read_box(flat: FlatCells, start: int, shape: list[int], box: Box, context: ReadContext) -> Array:
    # The axes from `depth` on are read whole: all of them is wanted, or it is too little for a read of its own.
    depth = next(axis for axis in range(1, len(shape) + 1) if _is_read_whole(shape[axis:], box[axis:]))
    *outer, along = box[:depth]
    origins = np.zeros(1, np.int64)
    for stretch, next_size in zip(outer, shape[1:], strict=False):
        origins = (origins[:, None] + np.arange(stretch.start, stretch.stop)).ravel() * next_size
    piece = math.prod(shape[depth:])
    starts, stops = start + (origins + along.start) * piece, start + (origins + along.stop) * piece
    lengths = [stretch.stop - stretch.start for stretch in box[:depth]]
    pieces = flat.elements(starts, stops, context).reshape(*lengths, *shape[depth:])
    return pieces[(slice(None),) * depth + box[depth:]]


def _is_read_whole(shape: list[int], box: Box) -> bool:
    wanted = math.prod(stretch.stop - stretch.start for stretch in box)
    return math.prod(shape) <= max(wanted, _FEW_ELEMENTS)
