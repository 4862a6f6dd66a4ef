"""A column as a stream of blocks of cells in the stored form: read, filled in, or overlaid with new values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError, RowIndexError
from lumen_store.core.ragged import pick
from lumen_store.core.schema import (
    Cells,
    Column,
    element_bytes,
    is_variable,
)
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Index, edges_of, group_edges, merge
from lumen_store.core.threads import in_order
from lumen_store.dataset.absent import repeated
from lumen_store.engine.batch import bytes_of, join_batches
from lumen_store.engine.rowsets import row_numbers
from lumen_store.format.columns import StoredColumn
from lumen_store.storage.context import STREAMING
from lumen_store.storage.sources import FlatCells

_MOST_BLOCK_ROWS = 1 << 18
_NO_ROWS = np.empty(0, np.int64)


def stored_blocks(
    stored: StoredColumn, count: int, pool: Executor, without: Index = _NO_ROWS, *, first: int = 0
) -> Iterator[Cells]:
    """Yield a column's rows from `first` to `count`, but not the sorted rows `without`. It reads one block ahead."""
    spans = (merge(rows, rows + 1)[:2] for rows in _block_rows(stored, first, count, without))
    return in_order((pool.submit(stored.read, starts, stops, STREAMING) for starts, stops in spans), 1)


def _block_rows(stored: StoredColumn, first_row: int, count: int, without: Index) -> Iterator[Index]:
    facts = stored.facts
    chunks = (
        int(min(SIZES.rewritten_block_bytes / max(facts.row_bytes, 1), _MOST_BLOCK_ROWS)) // facts.chunk_rows
    )
    step = max(chunks, 1) * facts.chunk_rows
    for start in range(first_row, count, step):
        low, high = np.searchsorted(without, [start, start + step])
        if not len(rows := np.delete(np.arange(start, min(start + step, count)), without[low:high] - start)):
            continue
        if isinstance(stored, FlatCells):  # These cells may be far larger than the mean.
            places = edges_of(stored.spans(rows, STREAMING)[1])[:-1] * element_bytes(facts.column)
            edges = group_edges(np.diff(places // (2 * SIZES.rewritten_block_bytes)) != 0)
            yield from (rows[first:stop] for first, stop in pairwise(edges.tolist()))
        else:
            yield rows


def filled_blocks(name: str, column: Column, value: object, count: int) -> Iterator[Cells]:
    """Yield `count` cells that all have one value."""
    size = bytes_of(repeated(name, column, value, 1, "fill"))
    step = max(1, SIZES.rewritten_block_bytes // max(size, 1024 if is_variable(column) else 8))
    return (
        repeated(name, column, value, min(step, count - start), "fill") for start in range(0, count, step)
    )


def rows_to_change(rows: Any, count: int, address: str) -> Index:
    """Return the rows that a number, numbers or a mask name. Numbers that may mean something else are refused."""
    if isinstance(rows, slice):
        return row_numbers(rows, count)
    if not isinstance(rows, range):
        rows = np.atleast_1d(rows)
    numbers = row_numbers(rows, count)
    if not len(numbers):
        return numbers
    if np.min(rows) < 0:  # A failed look-up often gives -1.
        raise RowIndexError(f"{np.min(rows)} is no row's number in {address}. Nothing was changed.")
    are_flags = len(numbers) > 2 and numbers.max() < 2
    if are_flags or (len(numbers) == count and len(np.unique(numbers)) < count):
        raise not_a_column(address)
    return numbers


def not_a_column(address: str) -> InputError:
    """Return the error for a column's values that were given in place of rows."""
    return InputError(
        f"{address}: these whole numbers look like a column's values, and would be taken for row numbers. Nothing "
        "was changed. Pass a mask of booleans, such as `flags == 1`, or a list that names each row once."
    )


def sorted_once(rows: Index, address: str) -> tuple[Index, Index]:
    """Return rows in rising order, and where each was. A row that comes twice is refused."""
    order = np.argsort(rows, kind="stable")
    rows = rows[order]
    if len(twice := rows[1:][rows[1:] == rows[:-1]]):
        raise InputError(f"{address}: rows= names row {twice[0]:,} more than once, so its value is unclear.")
    return rows, order


def overlaid(blocks: Iterable[Cells], rows: Index, order: Index, cells: Cells) -> Iterator[Cells]:
    """Yield the blocks, with the cells `cells[order]` at the sorted `rows`."""
    start = 0
    for block in blocks:
        low, high = np.searchsorted(rows, [start, start + len(block)])
        if low < high:
            places = np.arange(len(block))
            places[rows[low:high] - start] = len(block) + np.arange(high - low)
            block = pick(join_batches([block, pick(cells, order[low:high])]), places)
        start += len(block)
        yield block
