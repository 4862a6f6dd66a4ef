"""A view as plain data: the tables under it, which of their rows it has, and the steps that those pass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from lumen_store.core.origins import coded_columns
from lumen_store.core.schema import Column, Meaning
from lumen_store.core.spans import Index, edges_of, expand
from lumen_store.engine.rowsets import RowChain, RowRange, RowSet
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import FlatCells, RowSource

Names: TypeAlias = tuple[str, ...] | None
"""The columns to read; `None` for all."""


@dataclass(frozen=True, eq=False)
class Held:
    """A column of some rows, ready to be gathered.

    Attributes:
        slots: Where each row is in `source`; `None` if they are all of it, in order.
        column: Given where the cells may still be in the stored form.
        address: The store, for messages.
    """

    source: RowSource
    slots: Index | None
    column: Column | None = None
    address: str = ""


class BaseTable(ABC):
    """What rows finally come from: a store, arrays or a user's class. `rows` are always in range.

    Attributes:
        is_excerpt: It holds only some rows of the store that `row_numbers` counts in.
    """

    columns: Mapping[str, Column]
    is_excerpt = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        """Ready rows to be gathered. With `ahead`, read now the columns that are cheaper to read in runs."""

    @abstractmethod
    def layout_key(self, columns: Names) -> Hashable:
        """Return what is equal for tables whose held columns can be joined."""

    @property
    def origin(self) -> Hashable:
        """What is equal for tables over the same rows."""
        return id(self)

    def meanings(self) -> Mapping[str, Meaning]:
        """Return what is known of its columns besides what they carry. That may take a read."""
        return {}

    def stored_with(self, image: str, role: str) -> tuple[str, ...]:
        """Return the columns that were stored with a column of images, in one of the `ROLES`."""
        return ()

    def row_numbers(self, rows: Index) -> Index:
        """Return each row's number in the store that it came from."""
        return rows

    def copy_numbers(self, rows: Index) -> Index | None:
        """Return what tells apart rows that have one number, where any have."""
        return None

    def is_cached(self, rows: Index, columns: Names) -> bool:
        """Say whether rows can be had out of order with no wait for the disk."""
        return True

    def variable_bytes(self, rows: Index, columns: Names, context: ReadContext) -> tuple[Index, float] | None:
        """Return the bytes of each row's variable cells, and what the geometry assumes them to be."""
        return None

    def flat_cells(self, name: str) -> FlatCells | None:
        """Return a column whose cells can be measured, and read in part."""
        return None


class Step(ABC):
    """Something that is done to a batch after it is gathered."""

    @property
    def user_function(self) -> object:
        """A user's function that it runs, which may hold state; or `None`."""
        return None

    @abstractmethod
    def apply(self, batch: Any, rows: Index) -> object:
        """Return the new batch. `rows` count through the view's tables."""

    def shifted(self, rows: int) -> Step:
        """Return this step for tables that come after `rows` rows of others."""
        return self


@dataclass(frozen=True)
class Segment:
    """A table, the columns to read from it, and the steps that only its rows pass."""

    table: BaseTable
    columns: Names
    steps: tuple[Step, ...] = ()


class Segments:
    """Segments whose tables are counted end to end.

    Attributes:
        edges: The first row of each table, and the total.
        groups: The group of each segment. One group's rows are gathered, and pass its steps, together.
        steps: The steps of each group.
        origins: For each group, the columns that its arrays must be known by.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self.edges = edges_of(np.array([len(one.table) for one in segments]))
        numbers: dict[Hashable, int] = {}
        keys = [(one.steps, len(segments) > 1 and one.table.layout_key(one.columns)) for one in segments]
        self.groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        self.steps = [steps for steps, _ in dict.fromkeys(keys)]
        by_group = dict(zip(keys, segments, strict=True))
        self.origins = [coded_columns(one.table.columns, one.columns) for one in by_group.values()]

    def __len__(self) -> int:
        return len(self._segments)

    def __iter__(self) -> Iterator[Segment]:
        return iter(self._segments)

    def __getitem__(self, number: int) -> Segment:
        return self._segments[number]

    def __repr__(self) -> str:
        return repr(self._segments)

    def owners(self, rows: Index) -> Index:
        """Return the segment of each row."""
        return np.searchsorted(self.edges, rows, "right") - 1


@dataclass(frozen=True)
class Resolved:
    """A view.

    Attributes:
        rows: The row of `segments` at each of its positions.
        steps: What all rows pass, after the steps of their segments.
    """

    segments: Segments
    rows: RowSet
    steps: tuple[Step, ...] = ()

    @classmethod
    def whole(cls, table: BaseTable, columns: Names) -> Resolved:
        """Return all rows of a table."""
        return cls(Segments([Segment(table, columns)]), RowRange(range(len(table))))

    @classmethod
    def joined(cls, parts: Sequence[Resolved]) -> Resolved:
        """Return views one after another."""
        shifts = edges_of(np.array([part.segments.edges[-1] for part in parts]))
        segments = []
        for part, shift in zip(parts, shifts.tolist(), strict=False):
            steps = {one.steps: tuple(step.shifted(shift) for step in one.steps) for one in part.segments}
            shared = tuple(step.shifted(shift) for step in part.steps)
            segments += [replace(one, steps=steps[one.steps] + shared) for one in part.segments]
        return cls(Segments(segments), RowChain.of([part.rows for part in parts], shifts))

    @property
    def needs_one_thread(self) -> bool:
        """Whether a step runs a user's function that may hold state."""
        every = (*self.segments.steps, self.steps)
        return any(step.user_function is not None for steps in every for step in steps)

    def then(self, step: Step) -> Resolved:
        """Return this view with one more step."""
        return replace(self, steps=(*self.steps, step))

    def without_columns(self) -> Resolved:
        """Return these rows with nothing to read or do."""
        return Resolved(Segments([Segment(one.table, ()) for one in self.segments]), self.rows)

    def runs(self, run_rows: int) -> tuple[Index, Index | None]:
        """Return where the rows, as stored, cross multiples of `run_rows` in their tables, with 0 and the length.

        The second result lists the positions as stored, if that isn't their own order.
        """
        edges = self.segments.edges
        counts = (np.diff(edges) + run_rows - 1) // run_rows
        cuts = np.append(expand(np.zeros_like(counts), counts), 0)
        cuts *= run_rows
        cuts += np.repeat(edges, np.append(counts, 1))
        as_stored = self.as_stored()
        if as_stored is None:
            return self.rows.count_below(cuts), None
        return np.searchsorted(self.rows.lookup(as_stored), cuts), as_stored

    def as_stored(self) -> Index | None:
        """Return the positions in the order of their rows, if that isn't their own."""
        if self.rows.rising:
            return None
        return np.argsort(self.rows.lookup(np.arange(len(self.rows))), kind="stable")


Table = BaseTable
