"""Copies patches out of cells, reading each cell as little and as seldom as its storage allows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Cells, fixed_shape
from lumen_store.core.spans import Array, Index, by_owner, group_edges
from lumen_store.engine.batch import collate, interleave_batches, take_rows
from lumen_store.engine.node import Grain, Node
from lumen_store.engine.reading import take
from lumen_store.storage.context import ONE_THREAD, ReadContext
from lumen_store.views.patches.cuts import Cuts
from lumen_store.views.patches.parts import Box, CellParts

_LEAST_BLOCK_BYTES = 1 << 20
_UNKNOWN_ROW_BYTES = 1 << 16
_users_turn = threading.RLock()  # A user's map may hold state, so it gets one block at a time.


@dataclass(frozen=True, eq=False)
class Places:
    """Where some patches are: each one's position in the dataset, and its corner along the axes that are cut."""

    rows: Index
    corners: Index

    def only(self, which: slice | Index) -> Places:
        """Return some of them."""
        return Places(self.rows[which], self.corners[which])


class Cutter:
    """Reads the patches of a dataset."""

    def __init__(self, cuts: Cuts) -> None:
        self._cuts, self._axes = cuts, cuts.spec.axes
        self._parts = {name: CellParts(cuts.parent, name) for name in cuts.spec.names}

    def grain(self, name: str) -> Grain:
        """Return how a column is read. One that is not cut is read in rows."""
        return self._parts[name].grain if name in self._parts else Grain.ROWS

    def from_parts(self, name: str, places: Places, context: ReadContext) -> Array:
        """Return the patches of a column whose cells can be read in part."""
        out, alone = self._empty(name, places, context), _alone(context)

        def cut_each(some: slice) -> None:
            for number in range(len(out))[some]:
                self._cut_together(name, places, np.array([number]), out, alone)

        if self.grain(name) == Grain.BOX:
            context.fill(out, cut_each)
        else:
            by_row = [np.arange(len(out))[mine] for _, mine in by_owner(places.rows)]
            context.run(lambda mine: self._cut_together(name, places, mine, out, alone), by_row)
        return out

    def _cut_together(self, name: str, places: Places, mine: Index, out: Array, context: ReadContext) -> None:
        """Fill some patches of one cell from one read of the box around them."""
        row, corners = int(places.rows[mine[0]]), places.corners[mine]
        shape = self._cuts.shapes[name][row]
        if not shape.all():
            out[mine] = self._cuts.pads[name]
            return
        low, high = corners.min(axis=0), corners.max(axis=0) + self._cuts.spec.lengths
        if self.grain(name) == Grain.SLAB:  # Whole chunks are read anyway.
            inner = slice(0 if self._axes[0] else 1, None)
            low[inner], high[inner] = 0, self._cuts.sizes[row, inner]
        box = self._box(shape.tolist(), low, high)
        pieces = self._parts[name].read(row, shape, box, context)
        if len(mine) == 1 and (high <= self._cuts.sizes[row]).all() and self.grain(name) == Grain.BOX:
            np.concatenate(pieces, out=out[mine[0]])
            return
        around = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        for number, corner in zip(mine.tolist(), corners - low, strict=True):
            self._place(name, around, corner, out[number])

    def from_rows(self, names: Sequence[str], places: Places, context: ReadContext) -> Mapping[str, Cells]:
        """Return the patches of some columns, and the repeated cells of others, from one read of each row."""
        cut = {name: self._empty(name, places, context) for name in names if name in self._parts}
        blocks = _blocks(self._cuts.parent, tuple(names), places.rows)
        repeated: list[dict[str, Cells]] = [{} for _ in blocks]

        def cut_block(number: int) -> None:
            mine = blocks[number]
            rows, slots = np.unique(places.rows[mine], return_inverse=True)
            batch = _read_block(self._cuts.parent, tuple(names), rows, context)
            for name, out in cut.items():
                cells = self._checked(name, batch[name], rows)
                for place, slot in zip(mine.tolist(), slots.tolist(), strict=True):
                    self._place(name, cells[slot], places.corners[place], out[place])
            repeated[number] = {name: take_rows(batch[name], slots) for name in names if name not in cut}

        context.run(cut_block, range(len(blocks)))
        others = interleave_batches(repeated, blocks)
        assert isinstance(others, Mapping)
        return {**cut, **others}

    def _checked(self, name: str, cells: Cells, rows: Index) -> list[Array]:
        each = [np.asarray(cell) for cell in cells]
        for cell, row, shape in zip(each, rows.tolist(), self._cuts.shapes[name][rows].tolist(), strict=True):
            if list(cell.shape) != shape or not np.can_cast(cell.dtype, self._cuts.cells[name].dtype):
                raise InputError(
                    f"Row {row:,} of column {name!r} is {cell.dtype} of shape {cell.shape}, and was expected to be "
                    f"{self._cuts.cells[name].dtype} of shape {tuple(shape)}. Patches need a map that gives one "
                    "type, and the same shape each time. Augment them afterwards, with transform=."
                )
        return each

    def _empty(self, name: str, places: Places, context: ReadContext) -> Array:
        column = self._cuts.patches[name]
        return context.empty((len(places.rows), *fixed_shape(column)), column.dtype)

    def _box(self, shape: Sequence[int], low: Index, high: Index) -> Box:
        box = [slice(0, size) for size in shape]
        for axis, start, stop in zip(self._axes, low.tolist(), high.tolist(), strict=True):
            box[axis] = slice(start, min(stop, shape[axis]))
        return tuple(box)

    def _place(self, name: str, cell: Array, corner: Index, out: Array) -> None:
        patch = cell[self._box(cell.shape, corner, corner + self._cuts.spec.lengths)]
        if patch.shape == out.shape:
            out[...] = patch
            return
        out[...] = self._cuts.pads[name]
        out[tuple(map(slice, patch.shape))] = patch


def _alone(context: ReadContext) -> ReadContext:
    """Return a context for one of many jobs, whose reads are not kept."""
    return replace(context, pool=ONE_THREAD.pool, memory=None)


def each_row(
    node: Node, name: str, rows: Index, function: Callable[[int, Array], None], context: ReadContext
) -> None:
    """Call a function, on the context's threads, with each of some rising rows and its cell."""

    def run_block(mine: Index) -> None:
        cells = _read_block(node, (name,), rows[mine], context)[name]
        for row, cell in zip(rows[mine].tolist(), cells, strict=True):
            function(row, np.asarray(cell))

    context.run(run_block, _blocks(node, (name,), rows) if len(rows) else [])


def _blocks(node: Node, names: tuple[str, ...], rows: Index) -> list[Index]:
    """Return places in `rows`, in groups that are small but share no chunk."""
    geometry = node.geometry(names)
    stored = node.resolve(names).rows.lookup(rows)
    order = np.argsort(stored, kind="stable")
    stored = stored[order]
    chunks = group_edges(np.diff(stored // (geometry.chunk_rows if geometry.whole_chunks else 1)) != 0)
    rows_before = np.append(0, np.cumsum(np.diff(stored) != 0))[chunks[:-1]]
    bytes_before = rows_before * (geometry.row_bytes or _UNKNOWN_ROW_BYTES)
    edges = chunks[group_edges(np.diff(bytes_before // _LEAST_BLOCK_BYTES) != 0)]
    return [np.sort(order[start:stop]) for start, stop in pairwise(edges.tolist())]


def _read_block(node: Node, names: tuple[str, ...], rows: Index, context: ReadContext) -> Mapping[str, Cells]:
    with nullcontext() if node.is_plain else _users_turn:
        batch: Mapping[str, Cells] = collate(take(node, rows, names, _alone(context)))
    return batch
