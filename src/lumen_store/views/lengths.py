"""How long cells are: from their offsets where those are stored, and otherwise by reading them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Cells, Column, fixed_shape, is_variable
from lumen_store.core.spans import Array, Index
from lumen_store.engine.batch import as_ragged, collate
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.csr import from_sparse, is_sparse
from lumen_store.engine.node import Node
from lumen_store.engine.reading import by_segment, scan, take
from lumen_store.engine.resolved import Resolved
from lumen_store.storage.context import STREAMING
from lumen_store.storage.sources import FlatCells
from lumen_store.views.column import column_named

CELLS_AT_ONCE = 1024
_LENGTHS_AT_ONCE = 1 << 17


def check_has_lengths(node: Node, name: str) -> None:
    """Raise unless a column has variable cells, or one number a row that stands for a length."""
    if len(node) or node.columns:
        column = column_named(node, name)
        is_number = not column.shape and column.classes is None and np.dtype(column.dtype).kind in "iuf"
        # The first rows of an undeclared column may happen to have one shape.
        if not (is_variable(column) or is_number or (column.shape and not node.columns)):
            raise InputError(
                f"bucket_by={name!r} needs cells of varied length, or a number that is each row's length. "
                f"That column is {column!r}."
            )


def is_as_stored(node: Node, view: Resolved, name: str) -> bool:
    """Say whether a column's cells reach the user as they lie in the segments of a node's view."""
    if not node.is_plain or name in node.part_keys:
        return False
    # A join may have given its classes other numbers.
    return all(segment.table.columns.get(name) == node.columns.get(name) for segment in view.segments)


def flat_cells(node: Node, view: Resolved, name: str) -> list[FlatCells] | None:
    """Return a column in each segment of a node's view, if its cells reach the user as they lie there."""
    if not is_as_stored(node, view, name):
        return None
    found = [segment.table.flat_cells(name) for segment in view.segments]
    return None if None in found else [one for one in found if one is not None]


def lengths_at(node: Node, name: str, positions: Index) -> Array:
    """Return the elements in each of some cells, or the values of a column of one number a row."""
    view = node.resolve((name,))
    if flat := flat_cells(node, view, name):
        lengths = np.empty_like(positions)
        for number, places, own in by_segment(view.segments, view.rows.lookup(positions)):
            lengths[places] = flat[number].spans(own, STREAMING)[1]
        return lengths
    step = CELLS_AT_ONCE if not node.is_plain or is_variable(node.columns[name]) else max(len(positions), 1)
    parts = (take(node, positions[i : i + step], (name,), STREAMING) for i in range(0, len(positions), step))
    return np.concatenate([positions[:0], *(_lengths_of(collate(batch)[name]) for batch in parts)])


def token_counts(node: Node, name: str, most: int) -> Iterator[Array]:
    """Yield the lengths of all rows, block by block, and refuse any that is not from 0 to `most`."""
    if len(node) and column_named(node, name).shape.count(None) > 1:
        raise InputError(
            f"Column {name!r} varies on several axes, so max_tokens can't tell how much padding a batch needs. "
            "Pass batch_size in place of max_tokens."
        )
    for start in range(0, len(node), _LENGTHS_AT_ONCE):
        lengths = lengths_at(node, name, np.arange(start, min(start + _LENGTHS_AT_ONCE, len(node))))
        fits = (lengths >= 0) & (lengths <= most)
        if not fits.all():
            place = int(fits.argmin())
            raise InputError(
                f"Column {name!r}, row {row_in_store(node, name, start + place):,}: its length is {lengths[place]:,}, "
                f"but must be from 0 to max_tokens={most:,}. Raise max_tokens, shorten such rows with map, or leave "
                "them out with select."
            )
        yield lengths


def cell_shapes(node: Node, name: str, column: Column) -> Index:
    """Return the shape of each cell of a column. Only where no shapes are stored are the cells read."""
    if node.columns and not is_variable(column):
        return np.broadcast_to(np.array(fixed_shape(column), np.int64), (len(node), len(column.shape)))
    shapes = np.empty((len(node), len(column.shape)), np.int64)
    if not len(node) or _fill_with_stored_shapes(node, name, shapes):
        return shapes
    for start, batch in scan(node, (name,)):
        found = as_ragged(collate(batch)[name]).shapes
        shapes[start : start + len(found)] = found
    return shapes


def _fill_with_stored_shapes(node: Node, name: str, shapes: Index) -> bool:
    view = node.resolve((name,))
    if not (flat := flat_cells(node, view, name)):
        return False
    for number, places, own in by_segment(view.segments, view.rows.lookup(np.arange(len(node)))):
        if (found := flat[number].shapes(own, STREAMING)) is None:
            return False
        shapes[places] = found
    return True


def row_in_store(node: Node, name: str, position: int) -> int:
    """Return the number by which a message names one of a view's cells."""
    view = node.resolve((name,))
    return int(row_numbers_in_store(view.segments, view.rows.lookup(np.array([position])))[0])


def _lengths_of(cells: Cells) -> Array:
    cells = from_sparse(cells) if is_sparse(cells) else cells
    if isinstance(cells, Ragged):
        return np.diff(np.asarray(cells.offsets))
    if cells.dtype.kind in "OT":
        return np.array([len(cell.encode() if isinstance(cell, str) else cell) for cell in cells.tolist()])
    return np.asarray(cells) if cells.ndim == 1 else np.full(len(cells), cells[0].size)
