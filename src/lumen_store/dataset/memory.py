"""Datasets in memory."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lumen_store.dataset.base import Dataset, Names, T, View, schema_of
from lumen_store.dataset.batch import join_batches, rows_of
from lumen_store.dataset.conform import conform_batch, handed_out, infer_column
from lumen_store.errors import InputError
from lumen_store.ragged import Ragged, pick
from lumen_store.schema import Batch, Bounds, Cells, Column, require_columns
from lumen_store.spans import Index
from lumen_store.storage.context import DEFAULT, STREAMING, ReadContext


class Items(View[T]):
    """See `Dataset.from_items`."""

    def __init__(self, items: Sequence[T]) -> None:
        if isinstance(items, Mapping) or hasattr(items, "columns"):
            raise InputError(
                "from_items takes a sequence of items. For columns by name, use Dataset.from_arrays."
            )
        # A pandas Series would be indexed by label, and not by position.
        self._items = items if hasattr(items, "__getitem__") and not hasattr(items, "iloc") else list(items)

    def __len__(self) -> int:
        return len(self._items)

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any:
        return [self._items[i] for i in rows.tolist()]


class Arrays(View[Batch]):
    """See `Dataset.from_arrays`. `_cells` may hold marks that `columns` doesn't show."""

    _plain = True

    def __init__(self, cells: dict[str, Cells], schema: dict[str, Column], shown: Sequence[str]) -> None:
        self._cells, self._schema = cells, schema
        self.columns = {name: schema[name] for name in shown}
        self._bounded: Dataset[Any] | None = None
        """The view that was loaded, which knows the whole store's bounds."""
        self._bounds: dict[str, Bounds] = {}
        self._origins: Index | None = None

    @classmethod
    def of(cls, arrays: Mapping[str, Any], declared: Mapping[str, Column]) -> Arrays:
        """Check and wrap a user's arrays."""
        if not isinstance(arrays, Mapping) or not arrays:
            raise InputError("from_arrays needs a dict with at least one array.")
        require_columns(declared, arrays)
        schema = {name: declared.get(name) or infer_column(name, cells) for name, cells in arrays.items()}
        cells = conform_batch(arrays, schema, "from_arrays")
        return cls({name: handed_out(schema[name], cells[name]) for name in schema}, schema, list(schema))

    def __len__(self) -> int:
        return len(next(iter(self._cells.values())))

    def __getstate__(self) -> dict[str, Any]:
        known = self._bounds if self._bounded is None else {name: self.bounds(name) for name in self.columns}
        return {**vars(self), "_bounded": None, "_bounds": known}

    def bounds(self, column: str) -> Bounds:
        if self._bounded is not None:
            return self._bounded.bounds(column)
        return self._bounds.get(column) or super().bounds(column)

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Batch:
        return {name: pick(self._cells[name], rows) for name in columns or self.columns}

    def _origin(self, rows: Index) -> Index:
        return rows if self._origins is None else self._origins[rows]

    def _identity(self, columns: Names) -> object:
        rows = np.linspace(0, len(self) - 1, min(len(self), 16)).astype(np.int64)
        sample = (
            c.values if isinstance(c, Ragged) else c for c in self._take(rows, columns, DEFAULT).values()
        )
        return [
            len(self),
            *(zlib.crc32(repr(c.tolist()).encode() if c.dtype.kind in "OT" else c.tobytes()) for c in sample),
        ]

    def _marked(self, name: str) -> Dataset[Any]:
        require_columns(name, self._schema)
        return Arrays(self._cells, self._schema, [name])


def load(dataset: Dataset[T]) -> Dataset[Any]:
    """See `Dataset.load`."""
    rows = np.arange(len(dataset))
    whole = dataset._plain or not len(rows)
    batch = (
        dataset._take(rows, None, STREAMING)
        if whole
        else join_batches([block for _, block in dataset._scan()])
    )
    schema = dict(schema_of(dataset))
    if not isinstance(batch, Mapping):
        return Items(rows_of(batch))
    try:
        schema = schema or {name: infer_column(name, cells) for name, cells in batch.items()}
    except InputError:
        return Items(rows_of(batch))  # Some values are objects.
    cells, shown = {name: batch[name] for name in schema}, list(schema)
    for name in dataset._marks:
        source = dataset._marked(name)
        cells[name], schema[name] = source._take(rows, (name,), STREAMING)[name], source.columns[name]
    loaded = Arrays(cells, schema, shown)
    loaded.attrs, loaded._marks, loaded._origins = (
        dict(dataset.attrs),
        dict(dataset._marks),
        dataset._origin(rows),
    )
    if dataset._plain:
        loaded._bounded = dataset
    return loaded
