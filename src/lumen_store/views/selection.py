"""One view under every subset: `select`, `where`, `random_split`, splits and folds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.classes import class_index, class_numbers
from lumen_store.core.errors import InputError
from lumen_store.core.origins import origin_of
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import (
    MISSING_CLASS,
    Bounds,
    Column,
    element_dtype,
    is_string,
    require_columns,
)
from lumen_store.core.spans import Array, Index, RowChoice, edges_of
from lumen_store.engine.batch import as_ragged, collate
from lumen_store.engine.node import Derived, Identity, Node
from lumen_store.engine.reading import scan
from lumen_store.engine.resolved import Names, Resolved, Step
from lumen_store.engine.rowsets import Picked, RowMask, RowRange, row_set, subset
from lumen_store.plan.budget import Geometry


@dataclass(frozen=True)
class Keep(Step):
    """Drops the columns that a user's code has returned unasked. Unless `required`, any batch will do."""

    names: tuple[str, ...]
    required: bool = True

    def apply(self, batch: Any, rows: Index) -> Any:
        if isinstance(batch, Mapping):
            names = require_columns(self.names, batch) if self.required else self.names
            return {name: batch[name] for name in names if name in batch}
        if not self.required and not (
            isinstance(batch, list) and all(isinstance(one, Mapping) for one in batch)
        ):
            return batch
        return [self.apply(item, rows) if isinstance(item, Mapping) else _no_columns(item) for item in batch]


class Selection(Derived):
    """Some rows of a node. Given a recipe for them, it runs on first use, and only the recipe is pickled."""

    def __init__(self, parent: Node, rows: Picked | Callable[[], Picked], names: Names = None) -> None:
        super().__init__(parent)
        self._names = names
        self._recipe: Callable[[], Picked] | None = rows if callable(rows) else None
        self._found: Picked | None = None if callable(rows) else rows
        self.columns = {
            name: parent.columns[name] for name in names or parent.columns if name in parent.columns
        }
        self.is_plain = parent.is_plain

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_found": None} if self._recipe else vars(self)

    def picked(self) -> Picked:
        """Return the parent's positions that are selected."""
        if self._found is None:
            assert self._recipe is not None
            self._found = self._recipe()
        return self._found

    def __len__(self) -> int:
        return len(self.picked())

    def resolve(self, columns: Names) -> Resolved:
        view = self.parent.resolve(columns or self._names)
        view = replace(view, rows=subset(view.rows, self.picked()))
        if self._names is None or self.is_plain:
            return view
        return view.then(Keep(columns if columns and set(columns) <= set(self._names) else self._names))

    def geometry(self, columns: Names) -> Geometry:
        names = columns or self._names
        geometry = self.parent.geometry(names)
        if not geometry.row_bytes or not len(self):
            return geometry
        # Gaps stay in the window while most of the chunks that are read are wanted, as in a training fold.
        all_rows, wanted = (
            np.diff(node.resolve(names).runs(geometry.chunk_rows)[0]) for node in (self.parent, self)
        )
        factor = geometry.gap_factor * float(all_rows[wanted > 0].sum()) / len(self)
        return replace(geometry, gap_factor=factor if 1 < factor <= 2 else 1)

    def identity(self, columns: Names) -> Identity:
        parent, digest = self.parent.identity(columns or self._names), self.picked().digest()
        return Identity(parent.values, [parent.selection, digest])

    def bounds(self, column: str) -> Bounds:
        return self.parent.bounds(column)

    def with_column(self, name: str) -> Node:
        return Selection(self.parent.with_column(name), self.picked)

    def mapped_slice(self, name: str, start: int, stop: int) -> Array | None:
        if not isinstance(rows := self.picked(), RowRange | RowMask):
            return None
        first, last = rows.lookup(np.array([start, stop - 1])).tolist()
        return self.parent.mapped_slice(name, first, last + 1) if last - first == stop - 1 - start else None


def _no_columns(item: object) -> NoReturn:
    raise InputError(
        f"Columns can be picked only from rows that are dicts, not from a {type(item).__name__}."
    )


def select(node: Node, rows: RowChoice | None, columns: Iterable[str] | None) -> Node:
    """See `Dataset.select`."""
    names = (
        None if columns is None else (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    )
    if names == ():
        raise InputError("columns=[] selects nothing. Name at least one column.")
    if names and node.columns:
        require_columns(names, node.columns)
    return Selection(node, row_set(slice(None) if rows is None else rows, len(node)), names)


def where(node: Node, source: Node, name: str, values: Any) -> Node:
    """Return the rows of `node` for which the same row of `source` has one of `values` in a column."""
    column, origin = source.columns.get(name), origin_of(values)
    if column and column.classes and origin and origin.classes:  # Classes that a dataset gave go by name.
        known = class_index(column).numbers
        values = [one for one in origin.names(np.unique(values)) if one is None or one in known]
    wanted = [values] if isinstance(values, str | bytes) or not np.iterable(values) else list(values)
    if column:
        wanted = _stored_values(name, column, wanted)
    return where_stored(node, source, name, wanted)


def where_stored(node: Node, source: Node, name: str, values: Sequence[object]) -> Node:
    """Do what `where` does, given values as they are stored."""
    return Selection(node, partial(_matching, source, name, values))


def _stored_values(name: str, column: Column, values: list[Any]) -> list[Any]:
    if any(size != 1 for size in column.shape) and not holds_lists(column):
        raise InputError(
            f"Column {name!r} has cells of shape {column.shape}; `where` needs one value a row, or a list of classes."
        )
    if (
        element_dtype(column).kind != "b"
        and len(values) > 2
        and all(isinstance(v, bool | np.bool_) for v in values)
    ):
        raise InputError(f"where takes values of {name!r}, not a mask. Use select(mask).")
    if column.classes is not None:
        if class_index(column).are_own_numbers:  # As among plain numbers, one that no row has is no mistake.
            count = len(column.classes)
            values = [one for one in values if not (isinstance(one, int | np.integer) and one >= count)]
        return list(class_numbers(name, column, values).reshape(-1).tolist())
    stored = []
    for value in values:
        try:
            if is_string(column) and not isinstance(value, column.dtype):
                raise Misfit(0, value)
            stored.append(value if is_string(column) else cast_exactly(value, column.dtype)[()])
        except Misfit:
            # A number out of the type's range is in no row; a value of another kind is a mistake.
            if (
                is_string(column)
                or column.dtype.kind in "Mm"
                or not isinstance(value, int | float | np.number)
            ):
                raise InputError(f"Column {name!r} is {column!r}, so it can't equal {value!r}.") from None
    return stored


def scalars(source: Node, name: str) -> Iterator[Array]:
    """Yield a column of one value a row, block by block."""
    for _, batch in scan(source, [name], 4 << 20):
        columns = collate(batch)
        if not isinstance(columns, Mapping):
            _no_columns(batch[0])
        cells = columns[require_columns(name, columns)[0]]
        if not isinstance(cells, np.ndarray) or cells.size != len(cells):
            raise InputError(f"Column {name!r} must hold one value a row.")
        yield cells.reshape(-1)


def holds_lists(column: Column | None) -> bool:
    """Say whether each cell is a list of classes, or of whole numbers that may stand for some."""
    return column is not None and column.shape == (None,) and column.dtype.kind in "iu"


def lists(source: Node, name: str) -> Iterator[Ragged]:
    """Yield a column that `holds_lists`, block by block."""
    return (as_ragged(collate(batch)[name]) for _, batch in scan(source, [name], 4 << 20))


def _matching(source: Node, name: str, values: Sequence[object]) -> Picked:
    def flags(cells: Array) -> Array:
        if cells.dtype.kind in "OT":
            return np.fromiter(map(set(values).__contains__, cells.tolist()), bool, len(cells))
        if cells.dtype.kind not in "Mm" and any(isinstance(value, str | bytes) for value in values):
            raise InputError(
                f"Column {name!r} holds numbers, and has no class names here. Call where before map, or declare "
                "the classes with map(fn, columns=...)."
            )
        found = np.isin(cells, np.array(values), kind="sort" if len(values) < 12 else None)
        return found | (cells != cells) if any(value != value for value in values) else found

    def any_flags(cells: Ragged) -> Array:
        found_before = edges_of(flags(np.asarray(cells.values)))[cells.offsets]
        is_empty = np.diff(cells.offsets) == 0
        found: Array = (np.diff(found_before) > 0) | (is_empty & (MISSING_CLASS in values))
        return found

    if holds_lists(source.columns.get(name)):
        return RowMask(map(any_flags, lists(source, name)))
    return RowMask(map(flags, scalars(source, name)))
