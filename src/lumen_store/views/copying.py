"""A view as it leaves the library, in a copy or an export."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from lumen_store.core.classes import class_index
from lumen_store.core.joining import with_classes
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Bounds, Column
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Derived, Identity, Node
from lumen_store.engine.reading import gather, read, scan
from lumen_store.engine.resolved import BaseTable, Names, Resolved, Segments
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import STREAMING

_BLOCK_BYTES = 16 << 20  # As in `scan`.


@runtime_checkable
class Verifiable(Protocol):
    """A table that may have checksums under it."""

    def verified(self) -> BaseTable:
        """Return the same rows, each read of which is checked."""
        ...


class Verified(Derived):
    """The rows of a view, read with their checksums. A copy would otherwise give damaged bytes new ones."""

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self.columns, self.is_plain = parent.columns, parent.is_plain
        self._resolved: dict[Names, Resolved] = {}
        self._checked_ahead: set[Names] = set()

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_resolved": {}}

    def __len__(self) -> int:
        return len(self.parent)

    def resolve(self, columns: Names) -> Resolved:
        if columns not in self._resolved:
            self._resolved[columns] = self._checked(self.parent.resolve(columns), columns)
        return self._resolved[columns]

    def _checked(self, view: Resolved, columns: Names) -> Resolved:
        if columns in self._checked_ahead or not any(
            isinstance(one.table, Verifiable) for one in view.segments
        ):
            return view
        segments = Segments(
            [
                replace(one, table=one.table.verified()) if isinstance(one.table, Verifiable) else one
                for one in view.segments
            ]
        )
        if view.rows.rising:
            return replace(view, segments=segments)
        # A check reads a whole chunk. Out of order, each block would read most of the store, so one pass comes first.
        rows = np.unique(view.rows.lookup(np.arange(len(self))))
        step = max(1, int(_BLOCK_BYTES / max(self.geometry(columns).row_bytes, 1)))
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            gather(read(segments, block, STREAMING, ahead=False), 0, len(block), STREAMING)
        self._checked_ahead.add(columns)
        return view

    def geometry(self, columns: Names) -> Geometry:
        return self.parent.geometry(columns)

    def identity(self, columns: Names) -> Identity:
        return self.parent.identity(columns)

    def bounds(self, column: str) -> Bounds:
        return self.parent.bounds(column)

    def with_column(self, name: str) -> Node:
        return Verified(self.parent.with_column(name))


def without_withheld_names(node: Node, columns: Mapping[str, Column]) -> dict[str, Column]:
    """Return the columns of a copy, in which a class that none of the view's rows has is called `withheld-N`.

    Every class keeps its number, so copies of one store agree. The label, the marks and arrays of classes, such as
    masks, keep their names too: those say what can be predicted and how rows are divided, and not whose row it is.
    """
    kept = dict(columns)
    names = [
        name
        for name, column in columns.items()
        if column.classes and len(column.shape) < 2 and name != "label" and name not in node.marks
    ]
    for name in names if names and not _has_all_rows(node) else ():
        kept[name] = _naming_only(columns[name], _classes_in(node.with_column(name), name))
    return kept


def _has_all_rows(node: Node) -> bool:
    view = node.resolve(None)
    # Windows are a table of their own, which does not say which rows it was made of.
    if any(one.table.is_excerpt for one in view.segments) or node.rows_overlap:
        return False
    count = len(node) if view.rows.rising else len(np.unique(view.rows.lookup(np.arange(len(node)))))
    return bool(count == view.segments.edges[-1])


def _classes_in(node: Node, name: str) -> set[int]:
    found: set[int] = set()
    for _, block in scan(node, [name]):
        cells = collate(block)[name]
        found.update(np.unique(cells.values if isinstance(cells, Ragged) else cells).tolist())
    return found


def _naming_only(column: Column, numbers: set[int]) -> Column:
    names = list(column.classes or ())
    if class_index(column).are_own_numbers:  # They say no more than their numbers do.
        return column
    taken = {name for number, name in enumerate(names) if number in numbers}
    for number in set(range(len(names))) - numbers:
        names[number] = f"withheld-{number}"
        while names[number] in taken:
            names[number] += "+"
    return with_classes(column, names)
