"""Datasets end to end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.joining import Recoding, Schema, common_type, join, recoding
from lumen_store.core.links import Links
from lumen_store.core.marks import joined_marks
from lumen_store.core.origins import coded_columns, with_origins
from lumen_store.core.schema import Bounds, Column, joined_bounds
from lumen_store.core.spans import Index, edges_of
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Identity, Node
from lumen_store.engine.resolved import Names, Resolved, Step
from lumen_store.plan.budget import Geometry
from lumen_store.views.schemas import columns_behind, refuse_nameless_classes, schema_of
from lumen_store.views.selection import Keep, select
from lumen_store.views.stats import scan_bounds


@dataclass(frozen=True, eq=False)
class AddKey(Step):
    """Adds the column `name` with each row's part, given the parts' first rows."""

    name: str
    first_rows: Index

    def apply(self, batch: Any, rows: Index) -> Any:
        return self._keyed(batch, np.searchsorted(self.first_rows, rows, "right") - 1)

    def shifted(self, rows: int) -> Step:
        return replace(self, first_rows=self.first_rows + rows)

    def _keyed(self, batch: Any, parts: Any) -> Any:
        if isinstance(batch, list) and np.ndim(parts):
            return list(map(self._keyed, batch, parts))
        if not isinstance(batch, Mapping):
            raise InputError(
                f"key= needs rows that are dicts, not {type(batch).__name__}s. Make dicts with map."
            )
        if self.name in batch:
            raise _taken(self.name)
        return {**batch, self.name: parts}


@dataclass(frozen=True, eq=False)
class Recode(Step):
    """Gives one part's columns the class numbers, and the order of members, that they have in the whole."""

    recodings: Sequence[Recoding]

    def apply(self, batch: Any, rows: Index) -> Any:
        columns = collate(batch)
        if not isinstance(columns, Mapping):
            return batch
        return {
            **columns,
            **{one.name: one.apply(columns[one.name]) for one in self.recodings if one.name in columns},
        }


@dataclass(frozen=True, eq=False)
class RecordOrigins(Step):
    """Says which columns a batch's arrays are of, once those of several parts have been merged into new ones."""

    columns: Mapping[str, Column]

    def apply(self, batch: Any, rows: Index) -> Any:
        return with_origins(batch, self.columns)


def _taken(key: str) -> InputError:
    return InputError(f"key={key!r} is already a column of the datasets. Choose another name.")


def concatenate(parts: Mapping[Any, Node], key: str | None) -> Concatenation:
    """Join parts by name, having checked that their columns agree."""
    schemas = [schema_of(part, f"dataset {name!r}") for name, part in parts.items()]
    whole = _joined_schema(schemas)
    for part in parts.values():
        refuse_nameless_classes(part, whole.columns or columns_behind(next(iter(parts.values()))))
    recodings = [_recodings(schema, whole) for schema in schemas]
    if key is None:
        return Concatenation(list(parts.values()), whole, recodings, {})
    if not isinstance(key, str) or not key:
        raise InputError(f"key={key!r} must be a name for the column that says which part a row is from.")
    if any(key in (*part.columns, *part.marks, *part.part_keys) for part in parts.values()):
        raise _taken(key)
    return Concatenation(list(parts.values()), whole, recodings, {key: Column(np.int64, classes=parts)})


def _joined_schema(schemas: Sequence[Schema]) -> Schema:
    known = [schema for schema in schemas if schema.columns]
    whole = join(replace(schemas[0], columns=known[0].columns if known else {}), schemas[1:])
    columns = {}
    for name in dict.fromkeys(name for schema in known for name in schema.columns):
        each = [schema.columns[name] for schema in known if name in schema.columns]
        column = common_type(name, whole.columns[name], each) if len(each) == len(known) else None
        if column is None:
            first = known[0].columns.get(name, "missing")
            odd = next(schema for schema in known if schema.columns.get(name, "missing") != first)
            raise InputError(
                f"Column {name!r} is {first} in {known[0].name} and "
                f"{odd.columns.get(name, 'missing')} in {odd.name}. "
                "Leave it out with select(columns=...), or make it agree with map."
            )
        columns[name] = column
    return replace(whole, columns=columns)


def _recodings(part: Schema, whole: Schema) -> dict[str, Recoding]:
    found = {name: recoding(name, column, whole.columns[name]) for name, column in part.columns.items()}
    return {name: one for name, one in found.items() if one is not None}


class Concatenation(Node):
    """See `concat`.

    Args:
        whole: The join of the parts' schemas.
        recodings: For each part, those of its columns that differ in the whole.
        key: The column that is added, if one is.
        only_key: Show no other column.
    """

    def __init__(
        self,
        parts: Sequence[Node],
        whole: Schema,
        recodings: Sequence[Mapping[str, Recoding]],
        key: dict[str, Column],
        *,
        only_key: bool = False,
    ) -> None:
        self._parts, self._key, self._only_key = parts, key, only_key
        self._whole, self._recodings = whole, recodings
        self._resolved: dict[Names, Resolved] = {}
        self._rows = sum(map(len, parts))
        known = all(part.columns for part in parts)
        self.columns = key if only_key else {**whole.columns, **key} if known else {}
        self.attrs = dict(whole.attrs)
        self.marks = joined_marks(parts, list(map(len, parts)))
        self.links = Links.joined(part.links for part in parts)
        self.chosen_marks = frozenset.intersection(*(part.chosen_marks for part in parts))
        self.is_dealt = any(part.is_dealt for part in parts)
        self.part_keys = frozenset.intersection(*(part.part_keys for part in parts)).union(key)
        self.rows_overlap = any(part.rows_overlap for part in parts)
        self.is_plain = only_key or all(part.is_plain for part in parts)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_resolved": {}}

    def __len__(self) -> int:
        return self._rows

    def _of_parts(self, columns: Names) -> Names:
        names = () if self._only_key else columns
        return None if names is None else tuple(name for name in names if name not in self._key)

    def resolve(self, columns: Names) -> Resolved:
        if columns not in self._resolved:
            parts = [
                self._resolve_part(number, self._of_parts(columns)) for number in range(len(self._parts))
            ]
            view = Resolved.joined(parts)
            origins = coded_columns(self.columns, columns)
            if origins and (
                len(view.segments.steps) > 1 or any(one != origins for one in view.segments.origins)
            ):
                view = view.then(RecordOrigins(origins))
            for name in self._key.keys() & (self._key if columns is None else columns):
                first_rows = edges_of(np.array([part.segments.edges[-1] for part in parts[:-1]], np.int64))
                view = view.then(AddKey(name, first_rows))
            self._resolved[columns] = view
        return self._resolved[columns]

    def _resolve_part(self, number: int, names: Names) -> Resolved:
        part = self._parts[number]
        if names == ():
            return part.resolve(None).without_columns()
        if names is None and self.columns:
            names = tuple(self._parts[0].columns)
        # A map may return columns unasked, and all parts must agree.
        view = part.resolve(names)
        if not part.is_plain and names is not None:
            view = view.then(Keep(names, required=False))
        recodings = [one for name, one in self._recodings[number].items() if names is None or name in names]
        return view.then(Recode(recodings)) if recodings else view

    def geometry(self, columns: Names) -> Geometry:
        if (names := self._of_parts(columns)) == ():
            return Geometry()
        each = [part.geometry(names) for part in self._parts]
        return Geometry(
            max(one.row_bytes for one in each),
            max(one.chunk_rows for one in each),
            any(one.whole_chunks for one in each),
            sum(one.stored_rows for one in each),
            max(one.gap_factor for one in each),
        )

    def identity(self, columns: Names) -> Identity:
        each = [part.identity(self._of_parts(columns) or None) for part in self._parts]
        values = {name: [one.values.get(name) for one in each] for name in each[0].values}
        return Identity(values, [one.selection for one in each])

    def bounds(self, column: str) -> Bounds:
        if column in self._key:
            return Bounds(0, len(self._parts) - 1, (), 1)
        if any(column in recodings for recodings in self._recodings):
            return scan_bounds(self, column)
        return joined_bounds([part.bounds(column) for part in self._parts])

    def with_column(self, name: str) -> Node:
        if isinstance(name, str) and name in self._key:
            return Concatenation(self._parts, self._whole, self._recodings, self._key, only_key=True)
        parts = [select(part.with_column(name), None, [name]) for part in self._parts]
        # The attributes were compared when the parts were joined, perhaps behind maps that made them agree.
        schemas = [
            replace(schema_of(part, f"dataset {number}"), attrs={}) for number, part in enumerate(parts)
        ]
        whole = replace(_joined_schema(schemas), attrs=self.attrs)
        return Concatenation(parts, whole, [_recodings(one, whole) for one in schemas], {})

    def unmarked_rows(self, name: str) -> int:
        return max(part.unmarked_rows(name) for part in self._parts)
