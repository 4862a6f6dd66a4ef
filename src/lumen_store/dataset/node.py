"""The interface behind every dataset. Views are trees of nodes, with tables as leaves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from lumen_store.dataset.resolved import Names, Resolved, Table
from lumen_store.errors import ColumnNotFoundError, InputError
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Bounds, Column, require_columns
from lumen_store.spans import Array, Index
from lumen_store.storage.array import Part


@dataclass(frozen=True)
class Identity:
    """JSON that differs, as far as is cheaply known, where a view's data does.

    Attributes:
        whole: All of it. Saved loader states hold its hash, so its form is fixed.
        values: For each column, the part that is about its values.
        selection: The part that is about which rows there are, and their order.
    """

    whole: object
    values: Mapping[str, object]
    selection: object


class Node(ABC):
    """Rows, and what is known of them without reading any.

    Attributes:
        columns: Empty where the types are not known.
        marks: How each split and fold was made, also where `columns` doesn't show it.
        part_keys: The columns that `concat` has added. Like marks, they stay within reach.
        is_plain: A batch is a dict of columns, and no user's code runs for it.
        rows_overlap: Items share rows of the store, as windows do.
    """

    columns: Mapping[str, Column] = MappingProxyType({})
    attrs: Mapping[str, Any] = MappingProxyType({})
    marks: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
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
                "Windows overlap, so dividing them would leak rows from one side to the other. Select the split "
                "or fold first, and call windows on each side."
            )

    def unmarked_rows(self, name: str) -> int:
        """Return how many of the store's rows were appended after a mark was made."""
        return 0

    def mapped_slice(self, name: str, start: int, stop: int) -> Array | None:
        """Return rows of a column, at least one, as a read-only view of a map, if they are one."""
        return None


class Leaf(Node, Table):
    """A node that is all of one table."""

    def resolve(self, columns: Names) -> Resolved:
        return Resolved.whole(self, columns)

    def geometry(self, columns: Names) -> Geometry:
        return Geometry()

    def read_part(self, name: str, rows: Index, part: Part) -> Array | None:
        """Return the same part of some rising rows' cells, if that can be had without the whole cells."""
        return None

    def named(self, columns: Names) -> tuple[str, ...]:
        """Return the names that `columns` stands for."""
        return tuple(self.columns) if columns is None else columns


class Derived(Node):
    """A node over one other, whose metadata it shares."""

    def __init__(self, parent: Node) -> None:
        self.parent = parent
        self.attrs, self.marks, self.part_keys = dict(parent.attrs), dict(parent.marks), parent.part_keys
        self.rows_overlap = parent.rows_overlap

    def unmarked_rows(self, name: str) -> int:
        return self.parent.unmarked_rows(name)
