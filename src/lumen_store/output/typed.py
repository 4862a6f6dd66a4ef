"""Any view as batches of known columns, for the ways out of the library."""

from collections.abc import Iterable, Mapping

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Cells, Column
from lumen_store.core.spans import Array
from lumen_store.engine.batch import as_ragged, collate, size_of
from lumen_store.engine.conform import infer_column
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.storage.context import STREAMING
from lumen_store.views.mapping import Mapped

_DECLARE = "Declare the columns with map(fn, columns=...)."


def typed(node: Node) -> Node:
    """Return a view whose batches are just its `columns`. Where none are declared, a pass over it finds them."""
    return node if node.is_plain else Mapped(node, collate, True, node.columns or _found_columns(node))


def _found_columns(node: Node) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    passed: PassedClasses | None = None
    for start, block in scan(node):
        if not isinstance(batch := collate(block), Mapping) or not all(isinstance(key, str) for key in batch):
            raise InputError("A table needs rows that are dicts by column name. Make them with map.")
        passed = passed or PassedClasses(node, batch)
        passed.forget(passed.changed(start, batch))
        for name, cells in batch.items():
            column = infer_column(name, cells)
            columns[name] = _holding_both(name, columns.get(name, column), column)
    if passed is None or not columns:
        raise InputError(f"This dataset has no rows or values to tell its columns from. {_DECLARE}")
    return columns | passed.columns


class PassedClasses:
    """The stored columns of classes that a map returns under their names. Each keeps its classes while it is unchanged.

    Only the values can show that: a map that merges two classes, or swaps them, returns integers of that name too.
    """

    def __init__(self, node: Node, names: Iterable[str]) -> None:
        stored = {
            name: node.with_column(name) for name in names if isinstance(name, str) and node.reaches(name)
        }
        self._stored = {name: source for name, source in stored.items() if source.columns[name].classes}

    @property
    def columns(self) -> dict[str, Column]:
        """The columns that have not been found changed."""
        return {name: source.columns[name] for name, source in self._stored.items()}

    def changed(self, start: int, batch: Mapping[str, object]) -> list[str]:
        """Return the columns in which a batch, whose first row is `start`, differs from the stored rows."""
        rows = np.arange(start, start + size_of(batch))
        return [
            name
            for name, source in self._stored.items()
            if not _are_same(batch.get(name), collate(take(source, rows, (name,), STREAMING))[name])
        ]

    def forget(self, names: Iterable[str]) -> None:
        """Take these columns for plain numbers."""
        for name in names:
            self._stored.pop(name, None)


def _are_same(cells: object, stored: Cells) -> bool:
    if not isinstance(cells, np.ndarray | Ragged) or cells.dtype.kind not in "iu":
        return False
    ours, theirs = as_ragged(cells), as_ragged(stored)
    return np.array_equal(ours.shapes, theirs.shapes) and np.array_equal(ours.values, theirs.values)


def _holding_both(name: str, first: Column, second: Column) -> Column:
    if first == second:
        return first
    kinds = {np.dtype(one.dtype).kind for one in (first, second)}
    fits = len(first.shape) == len(second.shape) and (len(kinds) == 1 or kinds <= set("biufc"))
    if not fits or first.sparse or second.sparse:
        raise InputError(f"Column {name!r} is {first!r} in some rows and {second!r} in others. {_DECLARE}")
    shape = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
    return Column(np.result_type(first.dtype, second.dtype), shape)


def has_names(column: Column) -> bool:
    """Say whether a table shows a column's classes by name. Arrays of classes, such as masks, stay numbers."""
    return column.classes is not None and not column.shape


def kind_of(column: Column) -> str:
    """Return NumPy's letter for the kind of a column's values: "U" for text, and "S" for bytes."""
    return str(np.dtype(column.dtype).kind)


def in_common_units(name: str, values: Array) -> Array:
    """Return times in a unit that Arrow and pandas have, and other values as they are."""
    if (kind := values.dtype.kind) not in "Mm":
        return values
    unit = np.datetime_data(values.dtype)[0]
    common = {"ms": "ms", "us": "us"}.get(unit, "ns" if unit in ("ns", "ps", "fs", "as") else "s")
    dtype = np.dtype("M8[D]" if kind == "M" and unit in ("Y", "M", "W", "D") else f"{kind}8[{common}]")
    found: object = "months and years, which have no one length"
    try:
        if kind == "M" or unit not in ("Y", "M"):
            return cast_exactly(values, dtype)
    except Misfit as misfit:
        found = misfit.value
    raise InputError(
        f"Column {name!r} holds {found}, and can't become {dtype}. Export it to .npz, or leave it out."
    )
