"""The marks and links that a new store takes over from its source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from lumen_store.core.limits import MAX_ROWS
from lumen_store.core.links import Links
from lumen_store.core.marks import Mark, Split
from lumen_store.core.schema import Column, element_dtype
from lumen_store.dataset.store import StoreNode
from lumen_store.engine.node import Node


@dataclass(frozen=True)
class Carried:
    """Marks and links. They follow their columns by name, and are checked again where they are used."""

    marks: Mapping[str, Mark] = field(default_factory=dict)
    links: Links = field(default_factory=Links)

    @classmethod
    def of(cls, node: Node | None, columns: Mapping[str, Column]) -> Carried:
        """Return what a store with these columns gets from a view, or from a source that is none."""
        marks: dict[str, Mark] = {}
        if "split" in columns and _can_hold(columns["split"], split := Split.of_source(MAX_ROWS)):
            marks["split"] = split
        if node is None:
            return cls(marks)
        for name, mark in node.marks.items():
            if name in columns and _can_hold(columns[name], mark):
                marks[name] = _copied(mark, node)
        return cls(marks, Links.joined([node.links]))

    def from_row(self, first: int) -> Carried:
        """Return them for a store that starts at a later row of the source."""
        marks = {name: mark.covering(lambda rows: max(rows - first, 0)) for name, mark in self.marks.items()}
        return Carried(marks, self.links)


def _can_hold(column: Column, mark: Mark) -> bool:
    if column.shape:
        return False
    return bool(column.classes) if isinstance(mark, Split) else element_dtype(column).kind == "i"


def _copied(mark: Mark, node: Node) -> Mark:
    if not isinstance(node, StoreNode):  # A view's rows are not those that the mark counted.
        mark = mark.covering(lambda _: len(node))
    is_decoded = isinstance(node, StoreNode) and any(node.table.undecoded)
    if is_decoded or not node.is_plain:  # Times may be in other units now.
        return mark.without_starts()
    return mark
