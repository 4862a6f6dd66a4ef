"""The interface behind every dataset. Views are trees of nodes, with tables as leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from types import MappingProxyType
from typing import Any, Self

from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.links import Links
from lumen_store.core.marks import Cut, Mark
from lumen_store.core.schema import Bounds, Column, require_columns
from lumen_store.core.spans import Array, Index
from lumen_store.engine.resolved import BaseTable, Names, Resolved
from lumen_store.plan.budget import Geometry
from lumen_store.storage.array import Part
from lumen_store.storage.context import ReadContext


@dataclass(frozen=True)
class Identity:
    """JSON that differs, as far as is cheaply known, where a view's data does.

    Attributes:
        values: For each column, what is about its values.
        selection: What is about which rows there are, and their order.
    """

    values: Mapping[str, object]
    selection: object


class Grain(IntEnum):
    """The least of a column that is worth a read of its own."""

    BOX = 0
    """Any part of a cell."""
    SLAB = 1
    """A stretch of a cell's first axis, which is decoded or fetched in large pieces."""
    ROWS = 2
    """Whole cells, many at a time."""


class Node(ABC):
    """Rows, and what is known of them without reading any.

    Attributes:
        columns: Empty where the types are not known.
        marks: How each split and fold was made, also where `columns` doesn't show it.
        links: What ties the store's rows together.
        chosen_marks: The marks by which these rows were selected.
        is_dealt: They were dealt at random, so that their neighbours are on other sides.
        part_keys: The columns that `concat` has added. Like marks, they stay within reach.
        is_plain: A batch is a dict of columns, and no user's code runs for it.
        rows_overlap: Items share rows of the store, as windows do.
    """

    columns: Mapping[str, Column] = MappingProxyType({})
    attrs: Mapping[str, Any] = MappingProxyType({})
    marks: Mapping[str, Mark] = MappingProxyType({})
    links = Links()
    chosen_marks: frozenset[str] = frozenset()
    is_dealt = False
    part_keys: frozenset[str] = frozenset()
    is_plain = False
    rows_overlap = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def resolve(self, columns: Names) -> Resolved:
        """Return the view as plain data. Its batches may have more columns than were asked for."""

    @abstractmethod
    def geometry(self, columns: Names) -> Geometry:
        """Return how the rows lie."""

    @abstractmethod
    def identity(self, columns: Names) -> Identity:
        """Return what tells this data from other data."""

    @abstractmethod
    def bounds(self, column: str) -> Bounds:
        """See `Dataset.bounds`."""

    def with_column(self, name: str) -> Node:
        """Return these rows with the stored column `name`, which a view may have hidden or mapped away."""
        if self.columns:
            require_columns(name, self.columns)
        return self

    def follow(self, other: Node) -> None:
        """Take over what another node knows of the same rows."""
        self.attrs, self.marks, self.links = dict(other.attrs), dict(other.marks), other.links
        self.chosen_marks, self.is_dealt = other.chosen_marks, other.is_dealt
        self.part_keys, self.rows_overlap = other.part_keys, other.rows_overlap

    def as_side(self, name: str, cut: Cut | None) -> Self:
        """Note that this new node is one side of the division `name`, which `cut` made; and return it."""
        self.chosen_marks |= {name}
        if cut and cut.method == "random" and not cut.design.group and cut.design.order_by is None:
            self.is_dealt = True
        return self

    def holding(self, name: str) -> Node:
        """Return these rows with the column `name`: their own if they may have one, or else the store's."""
        own = isinstance(name, str) and (
            name in self.columns if self.columns else name not in (*self.marks, *self.part_keys)
        )
        return self if own else self.with_column(name)

    def reaches(self, name: str) -> bool:
        """Say whether `with_column` finds a column."""
        try:
            return name in self.with_column(name).columns
        except ColumnNotFoundError:
            return False

    def require_separate_rows(self) -> None:
        """Refuse to divide items that share rows."""
        if self.rows_overlap:
            raise InputError(
                "Windows overlap, as patches do, so dividing them would leak from one side to the other. Select the "
                "split or fold first, and call windows or patches on each side."
            )

    def drawn(self, seed: int, epoch: int) -> Node:
        """Return the rows of one epoch, where a loader draws them anew for each."""
        return self

    def unmarked_rows(self, name: str) -> int:
        """Return how many of the store's rows were appended after a mark was made."""
        return 0

    def is_sealed(self, name: str) -> bool:
        """Say whether a mark is known not to leak, without reading it."""
        return False

    def mapped_slice(self, name: str, start: int, stop: int) -> Array | None:
        """Return rows of a column, at least one, as a read-only view of a map, if they are one."""
        return None


class Leaf(Node, BaseTable):
    """A node that is all of one table."""

    def resolve(self, columns: Names) -> Resolved:
        return Resolved.whole(self, columns)

    def geometry(self, columns: Names) -> Geometry:
        return Geometry()

    def grain(self, name: str) -> Grain:
        """Return how a column is best read. Below `ROWS`, `flat_cells` or `read_part` serves it."""
        return Grain.ROWS

    def read_part(self, name: str, rows: Index, part: Part, context: ReadContext) -> Array | None:
        """Return the same part of some rising rows' cells, if that can be had without the whole cells."""
        return None

    def named(self, columns: Names) -> tuple[str, ...]:
        """Return the names that `columns` stands for."""
        return tuple(self.columns) if columns is None else columns


class Derived(Node):
    """A node over one other, whose metadata it shares."""

    def __init__(self, parent: Node) -> None:
        self.parent = parent
        self.follow(parent)

    def is_sealed(self, name: str) -> bool:
        return self.parent.is_sealed(name)

    def unmarked_rows(self, name: str) -> int:
        return self.parent.unmarked_rows(name)
