"""Adds a column to a store, or to its sidecar."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.joining import as_given
from lumen_store.core.ragged import Ragged, pick
from lumen_store.core.schema import Cells, Column, StorageOptions, is_string, type_name
from lumen_store.core.spans import Index, RowChoice
from lumen_store.dataset.absent import missing_value
from lumen_store.dataset.opening import open_table
from lumen_store.dataset.sidecars import Tie
from lumen_store.dataset.table import Table, table_of
from lumen_store.engine.batch import EachCell, join_batches
from lumen_store.engine.conform import conform, infer_column
from lumen_store.engine.csr import is_sparse
from lumen_store.format.address import Address, Addresses, is_new, is_remote, local_path, one_store
from lumen_store.write.blocks import (
    filled_blocks,
    overlaid,
    rows_to_change,
    sorted_once,
    stored_blocks,
)
from lumen_store.write.change import Change
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.destination import changeable_path, check_column, check_compression
from lumen_store.write.guard import LeakGuard
from lumen_store.write.writer import Compression

_SIDECAR_CHUNK_ROWS = 4096


@contextmanager
def editing(
    path: Addresses,
    sidecar: Address | None,
    columns: Iterable[str] | None,
    storage_options: StorageOptions | None,
    *,
    wait: float = 0,
    decode_cf: bool | None = None,
    corrects: bool = False,
) -> Iterator[tuple[Change, Table]]:
    """Yield a change of the store or its sidecar, and the data as of that change's lock; then commit.

    Reads of the data are checked, so that damage is never sealed under a new checksum. A change that
    `corrects` sets some rows of its columns, and copies the others.
    """
    one = one_store(path)
    if sidecar is None:
        with Change(changeable_path(path) if one is None else one, "append", wait=wait) as change:
            yield change, table_of(change.before, verify=True).showing(columns)
        return
    if one and not is_remote(one) and local_path(sidecar).is_relative_to(local_path(one)):
        raise InputError(f"The sidecar {sidecar} must be outside {path}.")
    data = partial(
        open_table, path, columns=columns, verify=True, storage_options=storage_options, decode_cf=decode_cf
    )
    while True:
        with _sidecar_change(sidecar, wait) as change:
            manifest = change.manifest
            table = data(sidecar=sidecar if manifest.commit > 1 else None)
            if manifest.commit == 1:
                manifest.rows, manifest.chunk_rows = table.rows, _SIDECAR_CHUNK_ROWS
                manifest.sidecar_of = Tie.to(table).to_json()
            if manifest.rows < table.rows:
                _catch_up(change, table)
                continue
            own = set(manifest.columns)
            yield change, table
            _note_covers(change, table, own, corrects=corrects)
            return


def _catch_up(change: Change, table: Table) -> None:
    """Store what a sidecar shows in the rows that were appended to its data."""
    manifest = change.manifest
    for name, record in list(manifest.columns.items()):
        stored, column = table.columns[name], table.columns[name].facts.column
        if column.dtype == record.column.dtype:
            record.column = column  # It may have more classes.
            with change.guard():
                writer = change.resume_column(name)
            write_blocks(change, writer, present_blocks(change, table, name, first=manifest.rows))
        else:
            write_column(
                change, name, column, stored_blocks(stored, table.rows, change.pool), record.compression
            )
    manifest.rows = table.rows
    assert table.beneath is not None
    manifest.sidecar_of = Tie.from_json(manifest.sidecar_of, change.address).grown_to(table.beneath).to_json()


def _note_covers(change: Change, table: Table, own: set[str], *, corrects: bool) -> None:
    """Record the columns of the data that a change has hidden. `own` are those that the sidecar had before."""
    manifest = change.manifest
    tie = Tie.from_json(manifest.sidecar_of, change.address)
    for name in (manifest.columns.keys() - manifest.marks.keys()) & table.columns.keys():
        if name not in own:
            tie = tie.covering(table, name, corrects=corrects)
        elif name in tie.covers and manifest.columns[name].since == manifest.commit and not corrects:
            tie = replace(tie, covers={**tie.covers, name: replace(tie.covers[name], corrects=False)})
    manifest.sidecar_of = tie.to_json()


def _sidecar_change(sidecar: Address, wait: float) -> Change:
    if is_new(sidecar):
        with suppress(ExistsError):  # Another writer may make it during the wait.
            return Change(sidecar, "create", wait=wait)
    return Change(sidecar, "append", wait=wait)


def write_blocks(change: Change, writer: ColumnWriter, blocks: Iterable[Cells]) -> None:
    """Write a whole column, from blocks in the stored form."""
    for cells in blocks:
        with change.guard():
            writer.write(cells)


def write_column(
    change: Change, name: str, column: Column, blocks: Iterable[Cells], compression: str | None = None
) -> None:
    """Write a new column, in the place of any of that name."""
    with change.guard():
        writer = change.new_column(name, column, compression)
    write_blocks(change, writer, blocks)


def present_blocks(change: Change, table: Table, name: str, first: int = 0) -> Iterator[Cells]:
    """Return a column as it is, in blocks of the stored form, for a change of some of its rows."""
    stored = table.columns[name]
    if stored.facts.coding and name not in table.undecoded:
        raise InputError(
            f"{table.address}: column {name!r} has {stored.facts.coding}, which its copy in a sidecar would lose. "
            "Pass `open(path, decode_cf=True)` to `update` in place of the path, and give the values that the "
            "numbers stand for."
        )
    blocks, column = stored_blocks(stored, table.rows, change.pool, first=first), stored.facts.column
    if is_string(column):  # Another tool's text comes as strings.
        return (conform(name, column, block, table.address) for block in blocks)
    return blocks


def add_column(
    path: Addresses,
    name: str,
    values: object,
    *,
    column: Column | None = None,
    rows: RowChoice | None = None,
    fill: object = None,
    overwrite: bool = False,
    compression: Compression = None,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Add a column without rewriting the others.

    Args:
        values: An array, a `Ragged` or a sparse matrix, an iterable of such batches, or what `stitch` returns.
        column: Its type and shape; by default those of the first batch. A column that is overwritten keeps its
            own if it has classes, or if some of its rows stay.
        rows: The rows that the values belong to, in any order. Unless they rise, the values are held in memory.
        fill: The value of all other rows. By default they stay as they are, and in a new column are NaN, NaT, no
            class or an empty cell.
        overwrite: Replace the values of a column of that name.
        compression: `None`, "lz4", "zstd" or "gzip".
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.

    Examples:
        >>> ls.add_column("iris.zarr", "score", [0.9, 0.4], rows=[2, 0])
        >>> ls.open("iris.zarr")["score"][:4]
        array([0.4, nan, 0.9, nan])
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
        numbers = None if rows is None else rows_to_change(rows, table.rows, table.address)
        expected = table.rows if numbers is None else len(numbers)
        old = table.columns[name].facts.column if name in table.columns else None
        keeps_rows = old is not None and fill is None and expected < table.rows
        if keeps_rows and column not in (None, old):
            raise InputError(
                f"{table.address}: the other rows of {name!r} stay, so it keeps its type, {old}. Leave out "
                "column=, or pass fill= to replace those rows too."
            )
        if old and column is None and (keeps_rows or old.classes):
            column, blocks = old, _in_present_type(name, old, values, expected, table.address)
        else:
            column, batches = _typed_batches(name, column, values, expected)
            blocks = _counted(name, column, batches, expected, table.address)
        if numbers is not None:
            others = present_blocks(change, table, name) if keeps_rows else None
            blocks = _scattered(name, column, blocks, numbers, others, fill, table)
        if keeps_rows and name in change.manifest.columns:
            compression = compression or change.manifest.columns[name].compression  # type: ignore[assignment]
        guard = LeakGuard(change, table)
        write_column(change, name, column, guard.watching(name, blocks), compression)
        guard.check_replaced()


def _typed_batches(
    name: str, column: Column | None, values: object, expected: int
) -> tuple[Column, Iterator[object]]:
    """Return the values as batches, and their column: the one that is given, or that of the first batch."""
    batches = _batches(values, column, expected)
    if column is not None:
        return column, batches
    first = next(batches, None)
    if first is None:
        return infer_column(name, []), batches
    return infer_column(name, first), chain([first], batches)


def _in_present_type(
    name: str, column: Column, values: object, expected: int, address: str
) -> Iterator[Cells]:
    batches = (as_given(name, batch, column) for batch in _batches(values, column, expected))
    try:
        yield from _counted(name, column, batches, expected, address)
    except InputError as error:
        raise InputError(
            f"{error} The column keeps its type and classes. For others, pass column=Column(...) with all rows."
        ) from error


def _batches(values: object, column: Column | None, expected: int) -> Iterator[object]:
    if isinstance(values, EachCell):
        return values.batches()
    if (
        isinstance(values, Ragged | str | bytes)
        or hasattr(values, "__array__")
        or is_sparse(values)
        or not isinstance(values, Iterable)
    ):
        return iter([values])
    if not isinstance(values, list | tuple | range):
        return iter(values)
    # A list holds batches if its items have one axis more than a cell or, undeclared, add up to the rows.
    items: list[Any] = list(values)
    if not items or not all(isinstance(item, Ragged | list) or np.ndim(item) for item in items):
        return iter([items])
    if any(map(is_sparse, items)):
        return iter(items if all(np.ndim(item) == 2 for item in items) else [items])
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
    name: str, column: Column, batches: Iterator[object], expected: int, address: str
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


def _scattered(
    name: str,
    column: Column,
    given: Iterator[Cells],
    rows: Index,
    others: Iterator[Cells] | None,
    fill: object,
    table: Table,
) -> Iterator[Cells]:
    """Return a whole column that has the cells at `rows`, and elsewhere those of `others` or else `fill`."""
    rising, order = sorted_once(rows, table.address)
    if others is None and len(rows) < table.rows:
        if (fill := missing_value(column) if fill is None else fill) is None:
            raise InputError(
                f"{type_name(column)} has no missing value for the other rows of column {name!r}. Pass fill=."
            )
        others = filled_blocks(name, column, fill, table.rows)
    if np.array_equal(rising, rows):
        return given if others is None else _spliced(others, rows, given)
    cells = join_batches(list(given))
    return iter([pick(cells, order)]) if others is None else overlaid(others, rising, order, cells)


def _spliced(others: Iterator[Cells], rows: Index, given: Iterator[Cells]) -> Iterator[Cells]:
    """Yield the blocks of `others`, with the `given` batches at the rising `rows`. One batch is held at a time."""
    start, rest = 0, next(others)
    for cells in filter(len, given):
        own, rows = rows[: len(cells)], rows[len(cells) :]
        done = 0
        while done < len(own):
            rest = rest if len(rest) else next(others)
            count = min(len(rest), int(own[-1]) + 1 - start)
            inside = np.arange(done, np.searchsorted(own, start + count))
            yield from overlaid([rest[:count]], own[inside] - start, inside, cells)
            start, done, rest = start + count, done + len(inside), rest[count:]
    if len(rest):
        yield rest
    yield from others
