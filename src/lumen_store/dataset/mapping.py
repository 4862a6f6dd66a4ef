"""A view that passes rows through a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from lumen_store.dataset.base import Dataset, Fetch, Names, View
from lumen_store.dataset.batch import collate, restack, rows_of, sizes_in
from lumen_store.dataset.conform import conform_batch, handed_out, no_cells
from lumen_store.errors import InputError
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Column
from lumen_store.spans import Index
from lumen_store.storage.context import ReadContext


def bind(function: Any, dataset: Dataset[Any]) -> tuple[Any, Names]:
    """Return a batcher ready for a dataset, and the columns that it reads. Only an adapter tells them."""
    bound: tuple[Any, Names] = function._bind(dataset) if hasattr(function, "_bind") else (function, None)
    return bound


class Mapped(View[Any]):
    """See `Dataset.map`."""

    def __init__(
        self,
        parent: Dataset[Any],
        fn: Callable[[Any], Any],
        batched: bool,
        columns: Mapping[str, Column] | None,
    ) -> None:
        if not callable(fn):
            raise InputError(f"map needs a function, not a {type(fn).__name__}.")
        if columns is not None and not (
            isinstance(columns, Mapping) and all(isinstance(c, Column) for c in columns.values())
        ):
            raise InputError("columns= of map declares what the function returns: a dict of name to Column.")
        self._parent, self._declared = parent, dict(columns or {})
        self._fn, self._inputs = bind(fn, parent)
        self._batched = batched or self._inputs is not None
        self.columns = self._declared or (dict(self._fn.columns) if self._inputs else {})
        self.attrs, self._marks = dict(parent.attrs), dict(parent._marks)

    def __len__(self) -> int:
        return len(self._parent)

    def _apply(self, batch: Any, count: int) -> Any:
        if not count and self._declared:
            return {name: handed_out(column, no_cells(column)) for name, column in self._declared.items()}
        if self._batched:
            result = self._fn(batch)
            if sizes_in(result) != {count}:
                raise InputError(
                    f"A batched map must return as many rows as it gets ({count}), in every column."
                )
        else:
            results = [self._fn(row) for row in rows_of(batch)]
            result = collate(results) if self._declared else restack(batch, results)
        if not self._declared:
            return result
        cells = conform_batch(collate(result), self._declared, "The result of map")
        return {name: handed_out(self._declared[name], cells[name]) for name in cells}

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any:
        return self._apply(self._parent._take(rows, self._inputs, context), len(rows))

    def _stage(self, rows: Index, columns: Names, context: ReadContext) -> Fetch:
        fetch = self._parent._stage(rows, self._inputs, context)
        return lambda places: self._apply(fetch(places), len(places))

    def _geometry(self, columns: Names) -> Geometry:
        return self._parent._geometry(self._inputs)

    def _runs(self, run_rows: int) -> tuple[Index, Index | None]:
        return self._parent._runs(run_rows)

    def _origin(self, rows: Index) -> Index:
        return self._parent._origin(rows)

    def _identity(self, columns: Names) -> object:
        return self._parent._identity(self._inputs)

    def _marked(self, name: str) -> Dataset[Any]:
        return self if name in self.columns and name not in self._marks else self._parent._marked(name)

    def _unmarked_rows(self, name: str) -> int:
        return self._parent._unmarked_rows(name)
