"""Which column an array was read from, so that its class numbers can be understood wherever it is taken.

The record lies behind the `base` of a plain array. Handing out a subclass of dict or of ndarray, or metadata in the
dtype, would make JAX, torch and `np.save` treat batches differently.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column, meaning_of


class _Origin(np.ndarray[Any, np.dtype[Any]]):
    """The memory behind an array that was read from `column`, and so behind all views of that array."""

    column: Column


class Rows(list[Any]):
    """A list of rows, with the `columns` that they were read from, as their single numbers can't be recorded."""

    def __init__(self, rows: Iterable[Any] = (), columns: Mapping[str, Column] | None = None) -> None:
        super().__init__(rows)
        self.columns = coded_columns(columns or {})


def coded_columns(columns: Mapping[str, Column], names: Iterable[str] | None = None) -> dict[str, Column]:
    """Return those of some columns, or of all, whose cells another store may spell with other numbers."""
    wanted = columns if names is None else {name: columns[name] for name in names if name in columns}
    return {name: one for name, one in wanted.items() if one.classes is not None or meaning_of(one).members}


def with_origin(cells: Any, column: Column) -> Any:
    """Return a view of some cells that knows their column."""
    if isinstance(cells, Ragged):
        return Ragged(with_origin(cells.values, column), cells.offsets, cells.shapes)
    if type(cells) is not np.ndarray or cells.dtype.kind not in "biuf":
        return cells
    origin = cells.view(_Origin)
    origin.column = column
    return np.asarray(memoryview(origin))  # type: ignore[arg-type]  # A plain view would take an earlier base.


def with_origins(batch: Any, columns: Mapping[str, Column]) -> Any:
    """Return a dict of columns in which those that are named know their origin. Any other batch stays as it is."""
    if not columns or type(batch) is not dict:
        return batch
    return {
        name: with_origin(cells, columns[name]) if name in columns else cells for name, cells in batch.items()
    }


def keeping_origin(before: Any, after: Any) -> Any:
    """Return cells that a function has made of others, with their origin if it has only handed them on."""
    origin = origin_of(before)
    if origin is None or type(after) is not type(before):
        return after
    old, new = (before.values, after.values) if isinstance(before, Ragged) else (before, after)
    return with_origin(after, origin) if np.array_equal(old, new, equal_nan=old.dtype == new.dtype) else after


def origin_of(cells: Any) -> Column | None:
    """Return the column that some cells, or those that they are a view of, were read from."""
    array = base = cells.values if isinstance(cells, Ragged) else cells
    while type(base) is np.ndarray:
        base = base.base
    origin = base.obj if isinstance(base, memoryview) else None
    if not isinstance(origin, _Origin) or array.dtype != origin.dtype:
        return None
    has_whole_cells = (array.shape[1:], array.strides[1:]) == (origin.shape[1:], origin.strides[1:])
    return origin.column if has_whole_cells or origin.column.classes is not None else None
