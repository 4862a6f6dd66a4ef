"""Which of a view's marks, and of the columns that they name, a copy of it still has."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lumen_store.dataset.batch import size_of
from lumen_store.dataset.node import Node
from lumen_store.dataset.reading import take
from lumen_store.dataset.sides import named
from lumen_store.errors import ColumnNotFoundError
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Column
from lumen_store.storage.context import STREAMING
from lumen_store.writer.marks import covering, with_names, without_starts


class CarriedMarks:
    """Follows stored columns through a map by their values, so that it may rename them."""

    def __init__(self, node: Node) -> None:
        self._node, self._sources = node, dict[str, Node]()
        self._outputs = list(node.columns)
        self._copies: dict[str, list[str]] = {}
        for name in (
            ()
            if node.is_plain
            else {*node.marks, *named(node.marks, "group"), *named(node.marks, "order_by")}
        ):
            with suppress(ColumnNotFoundError):
                self._sources[name] = node.with_column(name)

    def compare(self, start: int, batch: Mapping[str, Any]) -> None:
        """Note which of a batch's columns equal the stored ones."""
        positions, self._outputs = np.arange(start, start + size_of(batch)), list(batch)
        for name, source in self._sources.items():
            stored = take(source, positions, (name,), STREAMING)[name]
            self._copies[name] = [
                one for one in self._copies.get(name, batch) if _are_equal(batch.get(one), stored)
            ]

    def column(self, name: str) -> Column | None:
        """Return the stored column of a mark that has come through as it was so far, with its classes."""
        marks = [
            mark
            for mark in self._node.marks
            if self._name_now(mark) == name and name in self._copies.get(mark, ())
        ]
        return self._sources[marks[0]].columns[marks[0]] if marks else None

    def records(self) -> dict[str, dict[str, Any]]:
        """Return the records of the marks among the columns, under the columns' new names."""
        found = {}
        for name, mark in self._node.marks.items():
            copies = self._copies.get(name, [name] * (name in self._outputs))
            if copies:
                found[name if name in copies else copies[0]] = self._carried(mark)
        return found

    def _carried(self, record: Mapping[str, Any]) -> dict[str, Any]:
        new = with_names(record, self._name_now)
        if not isinstance(self._node, StoreNode):  # A view's rows are not those that the mark counted.
            new = covering(new, lambda _: len(self._node))
        return new if self._node.is_plain else without_starts(new)  # The times may be in other units now.

    def _name_now(self, name: str) -> str:
        return name if name in self._outputs else next(iter(self._copies.get(name, ())), name)


def _are_equal(cells: Any, stored: Any) -> bool:
    if not isinstance(cells, np.ndarray) or cells.shape != stored.shape:
        return False
    kinds = {one.dtype.kind.replace("u", "i") for one in (cells, stored)}
    return len(kinds) == 1 and np.array_equal(cells, stored, equal_nan=kinds <= set("fMm"))
