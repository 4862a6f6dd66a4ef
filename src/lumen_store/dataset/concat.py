"""Datasets end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lumen_store.dataset.base import Dataset, Fetch, Names, T, View, schema_of
from lumen_store.dataset.batch import join_batches, take_rows
from lumen_store.errors import InputError
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Bounds
from lumen_store.spans import Index, edges_of, is_sorted
from lumen_store.storage.context import ReadContext


def concat(datasets: Iterable[Dataset[T]]) -> Dataset[T]:
    """Return a lazy view of several datasets, one after another. Their columns must be the same."""
    parts = [] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise InputError("concat needs a list of one or more datasets.")
    schemas = [(number, schema) for number, part in enumerate(parts) if (schema := schema_of(part))]
    for number, schema in schemas[1:]:
        for name in {**schemas[0][1], **schema}:
            if (first := schemas[0][1].get(name, "missing")) != (other := schema.get(name, "missing")):
                raise InputError(
                    f"Column {name!r} is {first} in dataset {schemas[0][0]} and {other} in dataset {number}. "
                    "Leave it out with select(columns=...), or make it agree with map."
                )
    return Concatenation(parts)


def _only(names: Names, batch: Any) -> Any:
    """Drop the columns that a mapped part has returned unasked, so that all parts agree."""
    return (
        {name: batch[name] for name in names if name in batch} if names and isinstance(batch, dict) else batch
    )


class Concatenation(View[T]):
    """See `concat`."""

    def __init__(self, parts: list[Dataset[T]]) -> None:
        self._parts = parts
        self._edges = edges_of(np.array([len(part) for part in parts]))
        self.columns = dict(schema_of(parts[0])) if all(map(schema_of, parts)) else {}
        self.attrs = dict(parts[0].attrs)
        self._marks = {
            name: max((part._marks[name] for part in parts), key=lambda mark: mark.get("k", 0))
            for name in parts[0]._marks
            if all(name in part._marks for part in parts)
        }
        self._plain = all(part._plain for part in parts)

    def __len__(self) -> int:
        return int(self._edges[-1])

    def bounds(self, column: str) -> Bounds:
        each = [part.bounds(column) for part in self._parts]
        return Bounds(
            min((one.min for one in each if one.min is not None), default=None),
            max((one.max for one in each if one.max is not None), default=None),
            tuple(map(max, zip(*(one.max_shape for one in each), strict=True))),
            max(one.max_size for one in each),
        )

    def _owners(self, rows: Index) -> Index:
        return np.searchsorted(self._edges, rows, "right") - 1

    def _gather(
        self, owners: Index, places: Index, read: Callable[[int, Index], Any], names: Names = None
    ) -> Any:
        """Read each part's places, and put the rows back in the order that they were asked for."""
        present = np.unique(owners).tolist() or [0]
        batch = join_batches([_only(names, read(number, places[owners == number])) for number in present])
        return batch if is_sorted(owners) else take_rows(batch, np.argsort(np.argsort(owners, kind="stable")))

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any:
        owners, names = self._owners(rows), columns or tuple(self.columns) or None
        return self._gather(
            owners,
            rows - self._edges[owners],
            lambda i, own: self._parts[i]._take(own, names, context),
            names,
        )

    def _stage(self, rows: Index, columns: Names, context: ReadContext) -> Fetch:
        owners, names = self._owners(rows), columns or tuple(self.columns) or None
        inner, fetches = np.empty_like(rows), {}
        for number in {0, *np.unique(owners).tolist()}:
            mine = np.flatnonzero(owners == number)
            inner[mine] = np.arange(len(mine))
            fetches[number] = self._parts[number]._stage(rows[mine] - self._edges[number], names, context)
        return lambda places: self._gather(
            owners[places], inner[places], lambda i, own: fetches[i](own), names
        )

    def _geometry(self, columns: Names) -> Geometry:
        each = [part._geometry(columns) for part in self._parts]
        return Geometry(
            max(one.row_bytes for one in each),
            max(one.chunk_rows for one in each),
            any(one.whole_chunks for one in each),
            sum(one.stored_rows for one in each),
            max(one.room for one in each),
        )

    def _runs(self, run_rows: int) -> tuple[Index, Index | None]:
        each = [(start, *part._runs(run_rows)) for start, part in zip(self._edges, self._parts, strict=False)]
        cuts = np.concatenate([[0], *(start + cuts[1:] for start, cuts, _ in each)])
        if all(stored is None for _, _, stored in each):
            return cuts, None
        return cuts, np.concatenate(
            [start + (np.arange(own[-1]) if stored is None else stored) for start, own, stored in each]
        )

    def _origin(self, rows: Index) -> Index:
        owners = self._owners(rows)
        origins: Index = self._gather(
            owners, rows - self._edges[owners], lambda i, own: self._parts[i]._origin(own)
        )
        return origins

    def _identity(self, columns: Names) -> object:
        return [part._identity(columns) for part in self._parts]

    def _marked(self, name: str) -> Dataset[Any]:
        return concat(part._marked(name).select(columns=[name]) for part in self._parts)

    def _unmarked_rows(self, name: str) -> int:
        return max(part._unmarked_rows(name) for part in self._parts)
