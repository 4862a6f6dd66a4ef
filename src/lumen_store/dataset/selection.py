"""One view under every subset: `select`, `where`, `random_split`, splits and folds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from lumen_store.casting import Misfit, cast_exactly
from lumen_store.dataset.base import Dataset, Fetch, Names, T, View, schema_of
from lumen_store.dataset.batch import collate
from lumen_store.dataset.rowsets import RowMask, RowRange, RowSet, row_set
from lumen_store.errors import InputError
from lumen_store.plan.budget import Geometry
from lumen_store.plan.quotas import checked_fractions, quotas
from lumen_store.plan.randomness import Permutation, Use
from lumen_store.schema import (
    MISSING_CLASS,
    Bounds,
    Column,
    element_dtype,
    is_string,
    listing,
    require_columns,
    whole_number,
)
from lumen_store.spans import Array, Index, edges_of
from lumen_store.storage.context import ReadContext

_BLOCK = 1 << 20


class Selection(View[T]):
    """Some rows of a dataset. Given a recipe for them, it runs on first use, and only the recipe is pickled."""

    def __init__(self, parent: Dataset[T], rows: RowSet | Callable[[], RowSet], names: Names = None) -> None:
        self._parent, self._names = parent, names
        self._recipe: Callable[[], RowSet] | None = rows if callable(rows) else None
        self._found: RowSet | None = None if callable(rows) else rows
        schema = schema_of(parent)
        self.columns = {name: schema[name] for name in names or schema if name in schema}
        self.attrs, self._marks, self._plain = dict(parent.attrs), dict(parent._marks), parent._plain

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_found": None} if self._recipe else vars(self)

    @property
    def _rows(self) -> RowSet:
        if self._found is None:
            assert self._recipe is not None
            self._found = self._recipe()
        return self._found

    def __len__(self) -> int:
        return len(self._rows)

    def bounds(self, column: str) -> Bounds:
        return self._parent.bounds(column)

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any:
        return self._narrowed(self._parent._take(self._rows.lookup(rows), columns or self._names, context))

    def _stage(self, rows: Index, columns: Names, context: ReadContext) -> Fetch:
        fetch = self._parent._stage(self._rows.lookup(rows), columns or self._names, context)
        return fetch if self._plain else lambda places: self._narrowed(fetch(places))

    def _narrowed(self, batch: Any) -> Any:
        """Drop the columns that a user's code has returned unasked."""
        if self._names is None or self._plain:
            return batch
        if isinstance(batch, Mapping):
            return {name: batch[name] for name in require_columns(self._names, batch)}
        return [self._narrowed(item) if isinstance(item, Mapping) else _no_columns(item) for item in batch]

    def _geometry(self, columns: Names) -> Geometry:
        geometry = self._parent._geometry(columns or self._names)
        if not geometry.row_bytes or not len(self):
            return geometry
        # Gaps stay in the window while most of the chunks that are read are wanted, as in a training fold.
        all_rows, wanted = (np.diff(view._runs(geometry.chunk_rows)[0]) for view in (self._parent, self))
        room = geometry.room * float(all_rows[wanted > 0].sum()) / len(self)
        return replace(geometry, room=room if 1 < room <= 2 else 1)

    def _runs(self, run_rows: int) -> tuple[Index, Index | None]:
        cuts, stored = self._parent._runs(run_rows)
        if stored is None and self._rows.rising:
            return self._rows.count_below(cuts), None
        places = self._rows.lookup(np.arange(len(self)))
        if stored is not None:
            places = np.argsort(stored)[places]
        order = np.argsort(places, kind="stable")
        return np.searchsorted(places[order], cuts), order

    def _origin(self, rows: Index) -> Index:
        return self._parent._origin(self._rows.lookup(rows))

    def _identity(self, columns: Names) -> object:
        return [self._parent._identity(columns or self._names), self._rows.digest()]

    def _marked(self, name: str) -> Dataset[Any]:
        return Selection(self._parent._marked(name), partial(getattr, self, "_rows"))

    def _unmarked_rows(self, name: str) -> int:
        return self._parent._unmarked_rows(name)

    def _view(self, name: str, start: int, stop: int) -> Array | None:
        if not isinstance(self._rows, RowRange | RowMask):
            return None
        first, last = self._rows.lookup(np.array([start, stop - 1])).tolist()
        return self._parent._view(name, first, last + 1) if last - first == stop - 1 - start else None


def _no_columns(item: object) -> NoReturn:
    raise InputError(
        f"Columns can be picked only from rows that are dicts, not from a {type(item).__name__}."
    )


def select(dataset: Dataset[T], rows: Any, columns: Iterable[str] | None) -> Dataset[T]:
    """See `Dataset.select`."""
    names = (
        None if columns is None else (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    )
    if names == ():
        raise InputError("columns=[] selects nothing. Name at least one column.")
    if names and (schema := schema_of(dataset)):
        require_columns(names, schema)
    return Selection(dataset, row_set(slice(None) if rows is None else rows, len(dataset)), names)


def where(dataset: Dataset[T], source: Dataset[Any], name: str, values: Any) -> Dataset[T]:
    """Return the rows of `dataset` for which the same row of `source` has one of `values` in a column."""
    wanted = [values] if isinstance(values, str | bytes) or not np.iterable(values) else list(values)
    if column := schema_of(source).get(name):
        wanted = _stored_values(name, column, wanted)
    return Selection(dataset, partial(_matching, source, name, wanted))


def _stored_values(name: str, column: Column, values: list[Any]) -> list[Any]:
    if any(size != 1 for size in column.shape):
        raise InputError(f"Column {name!r} has cells of shape {column.shape}; `where` needs one value a row.")
    if (
        element_dtype(column).kind != "b"
        and len(values) > 2
        and all(isinstance(v, bool | np.bool_) for v in values)
    ):
        raise InputError(f"where takes values of {name!r}, not a mask. Use select(mask).")
    if column.classes is not None:
        codes = {label: code for code, label in enumerate(column.classes)}
        for value in values:
            if value not in (codes if isinstance(value, str) else range(MISSING_CLASS, len(codes))):
                raise InputError(f"Column {name!r} has no class {value!r}. Its classes are {listing(codes)}.")
        return [codes[value] if isinstance(value, str) else int(value) for value in values]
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


def scalars(source: Dataset[Any], name: str) -> Iterator[Array]:
    """Yield a column of one value a row, block by block."""
    for _, batch in source._scan([name], 4 << 20):
        columns = collate(batch)
        if not isinstance(columns, Mapping):
            _no_columns(batch[0])
        cells = columns[require_columns(name, columns)[0]]
        if not isinstance(cells, np.ndarray) or cells.size != len(cells):
            raise InputError(f"Column {name!r} must hold one value a row.")
        yield cells.reshape(-1)


def _matching(source: Dataset[Any], name: str, values: list[Any]) -> RowSet:
    def flags(cells: Array) -> Array:
        if cells.dtype.kind in "OT":
            return np.fromiter(map(set(values).__contains__, cells.tolist()), bool, len(cells))
        if cells.dtype.kind not in "Mm" and any(isinstance(value, str | bytes) for value in values):
            raise InputError(
                f"Column {name!r} holds numbers, and has no class names here. Call where before map, or declare "
                "the classes with map(fn, columns=...)."
            )
        found = np.isin(cells, values, kind="sort" if len(values) < 12 else None)
        return found | (cells != cells) if any(value != value for value in values) else found

    return RowMask(map(flags, scalars(source, name)))


def random_split(dataset: Dataset[T], fractions: Any, seed: int) -> Any:
    """See `Dataset.random_split`."""
    named, count = isinstance(fractions, Mapping), len(dataset)
    shares = checked_fractions(fractions.values() if named else fractions, fractions)
    edges = edges_of(quotas(np.array([count]), shares)[0]).tolist()
    seed = whole_number("seed", seed, 0)
    parts = [Selection(dataset, partial(_drawn, count, seed, *edges[i : i + 2])) for i in range(len(shares))]
    return dict(zip(fractions, parts, strict=True)) if named else parts


def _drawn(count: int, seed: int, low: int, high: int) -> RowSet:
    order = Permutation(count, seed, Use.RANDOM_SPLIT)
    tickets = (order.stretch(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK))
    return RowMask((block >= low) & (block < high) for block in tickets)
