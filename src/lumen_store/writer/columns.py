"""Adds a column to a store, or to its sidecar."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any

import numpy as np

from lumen_store.dataset.batch import join_batches
from lumen_store.dataset.conform import conform, infer_column, no_cells
from lumen_store.dataset.rowsets import row_numbers
from lumen_store.errors import ExistsError, InputError
from lumen_store.formats.address import Address, is_remote, local_path
from lumen_store.formats.table import Table, open_table
from lumen_store.ragged import Ragged, pick
from lumen_store.schema import MISSING_CLASS, Cells, Column, cell_bytes, fixed_shape, is_string, is_variable
from lumen_store.spans import Index
from lumen_store.writer.change import Change, check_column, check_compression
from lumen_store.writer.writer import Compression

_BLOCK_BYTES = 8 << 20
_SIDECAR_CHUNK_ROWS = 4096


@contextmanager
def editing(
    path: Address,
    sidecar: Address | None,
    columns: Iterable[str] | None,
    storage_options: Mapping[str, Any] | None,
) -> Iterator[tuple[Change, Table]]:
    """Yield a change of the store or its sidecar, and the data as of that change's lock; then commit."""
    new = sidecar is not None and not is_remote(sidecar) and not local_path(sidecar).exists()
    if sidecar is not None and not is_remote(path) and local_path(sidecar).is_relative_to(local_path(path)):
        raise InputError(f"The sidecar {sidecar} must be outside {path}.")
    with closing(Change(path if sidecar is None else sidecar, "create" if new else "append")) as change:
        table = open_table(
            path, columns=columns, storage_options=storage_options, sidecar=None if new else sidecar
        )
        table.configure("auto")
        if new:
            manifest = change.manifest
            manifest.rows, manifest.chunk_rows, manifest.sidecar_of = (
                table.rows,
                _SIDECAR_CHUNK_ROWS,
                table.fingerprint(),
            )
        yield change, table
        change.commit()


def write_column(
    change: Change, name: str, column: Column, blocks: Iterable[Cells], compression: Compression = None
) -> None:
    """Write a whole column, from blocks in the stored form."""
    with change.guard():
        writer = change.new_column(name, column, compression)
    for cells in blocks:
        with change.guard():
            writer.write(cells)


def add_column(
    path: Address,
    name: str,
    values: Any,
    *,
    column: Column | None = None,
    rows: Any = None,
    fill: Any = None,
    overwrite: bool = False,
    compression: Compression = None,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Add a column without rewriting the others.

    Args:
        values: An array or a `Ragged`, or an iterable of such batches.
        column: Its type and shape; by default those of the first batch.
        rows: The rows that the values belong to, in any order. The values are then held in memory.
        fill: The value of all other rows. By default NaN, NaT, no class or an empty cell.
        overwrite: Replace a column of that name.
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
    """
    check_column(name, column or Column(bool))
    check_compression({name: compression})
    if fill is not None and rows is None:
        raise InputError("fill= is for the rows that rows= leaves out, and there is no rows=.")
    with editing(path, sidecar, columns, storage_options) as (change, table):
        if name in table.columns and not overwrite:
            raise ExistsError(
                f"{table.address} has a column {name!r}. Choose another name, or pass overwrite=True."
            )
        numbers = None if rows is None else row_numbers(rows, table.rows)
        expected = table.rows if numbers is None else len(numbers)
        batches = _batches(values, column, expected)
        if column is None:
            first = next(batches, None)
            column, batches = (
                infer_column(name, [] if first is None else first),
                chain([] if first is None else [first], batches),
            )
        blocks = _counted(name, column, batches, expected, table.address)
        if numbers is not None:
            blocks = _scattered(
                name, column, join_batches([*blocks] or [no_cells(column)]), numbers, fill, table
            )
        write_column(change, name, column, blocks, compression)


def _batches(values: Any, column: Column | None, expected: int) -> Iterator[Any]:
    if (
        isinstance(values, Ragged | str | bytes)
        or hasattr(values, "__array__")
        or not isinstance(values, Iterable)
    ):
        return iter([values])
    if not isinstance(values, list | tuple | range):
        return iter(values)
    # A list holds batches if its items have one axis more than a cell or, undeclared, add up to the rows.
    items: list[Any] = list(values)
    if not items or not all(isinstance(item, Ragged | list) or np.ndim(item) for item in items):
        return iter([items])
    if column is None:
        arrays = not any(isinstance(item, list) for item in items)
        if (
            arrays
            and sum(map(len, items)) == len(items) == expected
            and any(len(item) != 1 for item in items)
        ):
            raise InputError(
                "These arrays could be cells or batches of cells. Say which shape a cell has, with column=."
            )
        return iter(
            items if sum(map(len, items)) == expected and (arrays or len(items) != expected) else [items]
        )
    first = next((item for item in items if len(item)), None)
    return iter(items if first is not None and np.ndim(first[0]) == len(column.shape) else [items])


def _counted(
    name: str, column: Column, batches: Iterator[Any], expected: int, address: str
) -> Iterator[Cells]:
    count = 0
    for batch in batches:
        cells = conform(name, column, batch, address, count)
        if (count := count + len(cells)) > expected:
            break
        yield cells
    if count != expected:
        more = " or more" if count > expected and next(batches, None) is not None else ""
        raise InputError(
            f"{address}: column {name!r} needs a value for each of {expected:,} rows, but got {count:,}{more}."
        )


def _default_fill(name: str, column: Column) -> Any:
    if is_variable(column):
        return (
            column.dtype()
            if is_string(column)
            else np.empty([size or 0 for size in column.shape], column.dtype)
        )
    if column.classes is None and column.dtype.kind not in "fcMm":
        raise InputError(
            f"{column.dtype} has no missing value for the other rows of column {name!r}. Pass fill=."
        )
    return (
        MISSING_CLASS
        if column.classes is not None
        else np.array("NaT" if column.dtype.kind in "Mm" else np.nan, column.dtype)
    )


def _scattered(
    name: str, column: Column, cells: Cells, rows: Index, fill: Any, table: Table
) -> Iterator[Cells]:
    order = np.argsort(rows, kind="stable")
    rows = rows[order]
    if len(twice := rows[1:][rows[1:] == rows[:-1]]):
        raise InputError(
            f"{table.address}: rows= names row {twice[0]:,} more than once, so its value is unclear."
        )
    filler = no_cells(column)
    if len(rows) < table.rows:
        fill = _default_fill(name, column) if fill is None else fill
        if not is_variable(column) and not np.ndim(fill):
            fill = np.broadcast_to(fill, fixed_shape(column))
        filler = conform(name, column, [fill], "fill")
    step = max(1, _BLOCK_BYTES // max(cell_bytes(column), 1024 if is_variable(column) else 8))
    for start in range(0, table.rows, step):
        stop = min(start + step, table.rows)
        low, high = np.searchsorted(rows, [start, stop])
        places = np.full(stop - start, high - low)
        places[rows[low:high] - start] = np.arange(high - low)
        yield pick(join_batches([pick(cells, order[low:high]), filler]), places)
