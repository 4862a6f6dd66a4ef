"""Datasets end to end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumen_store.dataset.node import Identity, Node
from lumen_store.dataset.resolved import Names, Resolved, Step
from lumen_store.dataset.selection import Keep, select
from lumen_store.dataset.variables import variables_problem
from lumen_store.errors import InputError, warn
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Bounds, Column, joined_bounds
from lumen_store.spans import Index, edges_of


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


def _taken(key: str) -> InputError:
    return InputError(f"key={key!r} is already a column of the datasets. Choose another name.")


def concatenate(parts: Mapping[Any, Node], key: str | None) -> Concatenation:
    """Join parts by name, having checked that their columns are the same."""
    known = [(name, part.columns) for name, part in parts.items() if part.columns]
    for part, columns in known[1:]:
        first_part, first_columns = known[0]
        for name in {**first_columns, **columns}:
            if (first := first_columns.get(name, "missing")) != (other := columns.get(name, "missing")):
                raise InputError(
                    f"Column {name!r} is {first} in dataset {first_part!r} and {other} in dataset {part!r}. "
                    "Leave it out with select(columns=...), or make it agree with map."
                )
    _warn_if_variables_differ(parts)
    if key is None:
        return Concatenation(list(parts.values()), {})
    if not isinstance(key, str) or not key:
        raise InputError(f"key={key!r} must be a name for the column that says which part a row is from.")
    if any(key in (*part.columns, *part.marks, *part.part_keys) for part in parts.values()):
        raise _taken(key)
    return Concatenation(list(parts.values()), {key: Column(np.int64, classes=parts)})


def _warn_if_variables_differ(parts: Mapping[Any, Node]) -> None:
    named = [(name, part) for name, part in parts.items() if part.attrs and part.is_plain]
    for name, part in named[1:]:
        if problem := variables_problem(named[0][1].attrs, part.attrs, part.columns):
            warn(f"Datasets {named[0][0]!r} and {name!r} {problem}")
            return


def _joined_mark(marks: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return one part's record of a mark, without what it says of order unless all agree."""
    mark = dict(max(marks, key=lambda one: one.get("k", 0)))
    if any(one.get("starts") != mark.get("starts") for one in marks):
        mark.pop("starts", None)
    if mark.get("method") == "ordered" and any(one.get("method") != "ordered" for one in marks):
        mark["method"] = "random"
    return mark


class Concatenation(Node):
    """See `concat`. `key` has the column that is added, if one is; `only_key` shows no other."""

    def __init__(self, parts: Sequence[Node], key: dict[str, Column], *, only_key: bool = False) -> None:
        self._parts, self._key, self._only_key = parts, key, only_key
        self._resolved: dict[Names, Resolved] = {}
        self._rows = sum(map(len, parts))
        known = all(part.columns for part in parts)
        self.columns = key if only_key else {**parts[0].columns, **key} if known else {}
        self.attrs = dict(parts[0].attrs)
        self.marks = {
            name: _joined_mark([part.marks[name] for part in parts])
            for name in parts[0].marks
            if all(name in part.marks for part in parts)
        }
        self.part_keys = frozenset.intersection(*(part.part_keys for part in parts)).union(key)
        self.rows_overlap = any(part.rows_overlap for part in parts)
        self.is_plain = only_key or all(part.is_plain for part in parts)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_resolved": {}}

    def __len__(self) -> int:
        return self._rows

    def _of_parts(self, columns: Names) -> Names:
        names = () if self._only_key else columns
        return None if names is None else tuple(name for name in names if name not in self._key)

    def resolve(self, columns: Names) -> Resolved:
        if columns not in self._resolved:
            parts = [self._resolve_part(part, self._of_parts(columns)) for part in self._parts]
            view = Resolved.joined(parts)
            for name in self._key.keys() & (self._key if columns is None else columns):
                first_rows = edges_of(np.array([part.segments.edges[-1] for part in parts[:-1]], np.int64))
                view = view.then(AddKey(name, first_rows))
            self._resolved[columns] = view
        return self._resolved[columns]

    def _resolve_part(self, part: Node, names: Names) -> Resolved:
        if names == ():
            return part.resolve(None).without_columns()
        if names is None and self.columns:
            names = tuple(self._parts[0].columns)
        # A map may return columns unasked, and all parts must agree.
        view = part.resolve(names)
        return view if part.is_plain or names is None else view.then(Keep(names, required=False))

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
        return Identity([one.whole for one in each], values, [one.selection for one in each])

    def bounds(self, column: str) -> Bounds:
        if column in self._key:
            return Bounds(0, len(self._parts) - 1, (), 1)
        return joined_bounds([part.bounds(column) for part in self._parts])

    def with_column(self, name: str) -> Node:
        if isinstance(name, str) and name in self._key:
            return Concatenation(self._parts, self._key, only_key=True)
        parts = (select(part.with_column(name), None, [name]) for part in self._parts)
        return concatenate(dict(enumerate(parts)), None)

    def unmarked_rows(self, name: str) -> int:
        return max(part.unmarked_rows(name) for part in self._parts)
