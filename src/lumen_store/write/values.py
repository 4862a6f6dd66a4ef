"""`update`: new values for some rows."""

from collections.abc import Mapping
from typing import Any

from lumen_store.core.errors import InputError
from lumen_store.core.joining import as_given
from lumen_store.core.schema import Cells, require_columns
from lumen_store.core.spans import RowChoice
from lumen_store.dataset import Reader
from lumen_store.dataset.absent import repeated
from lumen_store.dataset.table import Table
from lumen_store.engine.conform import conform
from lumen_store.engine.csr import is_sparse
from lumen_store.format.address import Address, Addresses
from lumen_store.write.adding import editing, present_blocks, write_blocks
from lumen_store.write.blocks import overlaid, sorted_once
from lumen_store.write.change import Change
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.guard import LeakGuard, check_folds
from lumen_store.write.target import Target, check_wait


def update(
    path: Addresses | Reader,
    rows: RowChoice,
    values: Mapping[str, object],
    *,
    wait: float = 60,
    sidecar: Address | None = None,
) -> None:
    """Change some rows' values. Only the columns in `values` are written, and only their readers are outdated.

    Args:
        path: The store, or the `Reader` in which the rows were found.
        rows: Row numbers in the store, as `row_key` gives them, each once; or a mask of its length.
        values: By column, a value for each of those rows, or one value for all. Classes may be given by name.
        wait: The seconds to wait for another writer.
        sidecar: Write the changed columns to this store, and leave `path` as it is. By default a reader's own.

    Raises:
        StoreChangedError: The rows were renumbered since the reader was opened, or during the wait.

    Examples:
        >>> ls.update("iris.zarr", [0, 2], {"label": ["virginica", "versicolor"]})
        >>> ls.open("iris.zarr")["label"][:4].tolist()
        [2, 0, 1, 0]
    """
    if not isinstance(values, Mapping) or not values:
        raise InputError(
            f"values must be a dict by column name, such as {{'label': [...]}}, not {values!r:.80}."
        )
    check_wait(wait)
    target = Target.of(path, sidecar)
    numbers, order = sorted_once(target.numbers(rows), target.table.address)
    options, address = target.options, target.table.location
    sidecar, columns, storage_options = options["sidecar"], options["columns"], options["storage_options"]
    edit = editing(
        address, sidecar, columns, storage_options, wait=wait, decode_cf=options["decode_cf"], corrects=True
    )
    with edit as (change, table):
        target.require_same_rows(table)
        require_columns(list(values), table.columns, table.address)
        guard = LeakGuard(change, table)
        for name, given in values.items():
            blocks = present_blocks(change, table, name)
            cells = _cells(table, name, given, len(numbers))
            check_folds(table.marks.get(name), name, cells, table.address)
            blocks = overlaid(blocks, numbers, order, cells)
            write_blocks(change, _writer(change, table, name), guard.watching(name, blocks))
        guard.check_replaced()


def _cells(table: Table, name: str, given: Any, count: int) -> Cells:
    column, where = table.columns[name].facts.column, f"The new values for {table.address}"
    given = as_given(name, given, column)
    is_one = isinstance(given, str | bytes) or not hasattr(given, "__len__") or getattr(given, "ndim", 1) == 0
    is_one = is_one or (is_sparse(given) and given.ndim == 1)
    cells = repeated(name, column, given, count, where) if is_one else conform(name, column, given, where)
    if len(cells) != count:
        raise InputError(
            f"{where}: column {name!r} needs a value for each of {count:,} rows, but got {len(cells):,}."
        )
    return cells


def _writer(change: Change, table: Table, name: str) -> ColumnWriter:
    with change.guard():
        if record := change.manifest.columns.get(name):
            return change.rewrite(record, same_values=False)
        # The sidecar's copy takes the place of the data's own column.
        writer = change.new_column(name, table.columns[name].facts.column, None)
        change.manifest.marks |= {name: table.marks[name]} if name in table.marks else {}
        return writer
