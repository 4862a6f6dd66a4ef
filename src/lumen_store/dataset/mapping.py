"""A view that passes rows through a function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store.dataset.batch import collate, restack, rows_of, size_of, sizes_in
from lumen_store.dataset.conform import as_declared, handed_out, no_cells
from lumen_store.dataset.node import Derived, Identity, Node
from lumen_store.dataset.resolved import Names, Resolved, Step
from lumen_store.dataset.stats import scan_bounds
from lumen_store.errors import InputError
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Batch, Bounds, Column, require_columns
from lumen_store.spans import Array, Index
from lumen_store.storage.context import ONE_THREAD, ReadContext


@dataclass(frozen=True)
class Bound:
    """A function that is ready for a view's rows.

    Attributes:
        inputs: The columns that it reads, if it says.
        columns: What it returns, if it says.
        batched: It takes whole batches, whatever its caller was told.
        touched: The columns that it changes, if it passes all others through.
    """

    function: Callable[..., Any]
    inputs: Names = None
    columns: Mapping[str, Column] | None = None
    batched: bool = False
    touched: Names = None


class Bindable(ABC):
    """A function of ours that readies itself from the columns of the view that it is used on."""

    @abstractmethod
    def _bound_to(self, node: Node) -> Bound: ...


class BadCell(Exception):
    """A function of ours can't use one cell of its batch. Its caller knows which row that is."""

    def __init__(self, column: str, index: int, problem: str) -> None:
        super().__init__(column, index, problem)

    def in_rows(self, rows: Index | None) -> InputError:
        """Return the error for the user, given the batch's row numbers."""
        column, index, problem = self.args
        return InputError(f"Column {column!r}{'' if rows is None else f', row {rows[index]:,}'}: {problem}.")


class Batchwise(ABC):
    """A row transform of ours, readied. It works on whole batches, and passes other columns through.

    Attributes:
        changes: What its columns become, as far as that is known.
        followers: Columns that it also replaces, in a batch that has them.
    """

    changes: Mapping[str, Column]
    followers: tuple[str, ...]

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """The columns that it reads and replaces."""

    @property
    @abstractmethod
    def draws(self) -> int:
        """How many random numbers it needs for each row."""

    @abstractmethod
    def apply(self, batch: Any, draws: Array, context: ReadContext) -> Batch:
        """Return the new batch. `draws` has a row of numbers between 0 and 1 for each of its rows."""

    def __call__(self, batch: Any) -> Batch:
        return self.apply(batch, np.empty((size_of(batch), 0)), ONE_THREAD)


class Declaring(Bindable):
    """A row transform of ours, which says what it returns."""

    @abstractmethod
    def _leaders(self) -> dict[str, str]:
        """Return, for each column that it names, the column whose geometry that gets."""

    @abstractmethod
    def _readied(self, node: Node, columns: Mapping[str, Column], leaders: Mapping[str, str]) -> Batchwise:
        """Ready it for a view's rows, which have `columns` by the time that they reach it.

        `leaders` are those of all transforms that the rows pass, the first transform's first.
        """

    def _bound_to(self, node: Node) -> Bound:
        ready = self._readied(node, node.columns, self._leaders())
        if node.columns:
            require_columns(ready.inputs, node.columns)
        if ready.draws:
            raise InputError(
                f"{self!r} draws at random, so pass it to a loader as transform=. A map must not."
            )
        columns = {**node.columns, **ready.changes} if node.columns else None
        return Bound(ready, None, columns, batched=True, touched=(*ready.inputs, *ready.followers))


def bind(function: Callable[..., Any], node: Node) -> Bound:
    """Ready any function for a view."""
    return function._bound_to(node) if isinstance(function, Bindable) else Bound(function)


def stored_masks(view: Resolved, image: str) -> tuple[str, ...]:
    """Return the columns that any of a view's stores has as the masks of a column of images."""
    return tuple(dict.fromkeys(mask for segment in view.segments for mask in segment.table.masks_of(image)))


def checked_declaration(columns: Any, argument: str) -> dict[str, Column]:
    """Return the columns that a user has declared, which may be none."""
    if columns is not None and not (
        isinstance(columns, Mapping) and all(isinstance(one, Column) for one in columns.values())
    ):
        raise InputError(f"{argument} declares what the function returns: a dict of name to Column.")
    return dict(columns or {})


@dataclass(frozen=True, eq=False)
class Map(Step):
    """Passes each row, or the batch, through a function whose result may be `declared`."""

    function: Callable[[Any], Any]
    batched: bool
    declared: Mapping[str, Column]
    needs_one_thread: bool = True

    def apply(self, batch: Any, rows: Index) -> Any:
        if not len(rows) and self.declared:
            return {name: handed_out(column, no_cells(column)) for name, column in self.declared.items()}
        if self.batched:
            try:
                result = self.function(batch)
            except BadCell as bad:
                raise bad.in_rows(rows) from bad.__cause__
            if sizes_in(result) != {len(rows)}:
                raise InputError(
                    f"A batched map must return as many rows as it gets ({len(rows)}), in every column."
                )
        else:
            results = [self.function(row) for row in rows_of(batch)]
            result = results if self.declared else restack(batch, results)
        return as_declared(collate(result), self.declared, "The result of map") if self.declared else result


class Mapped(Derived):
    """See `Dataset.map`."""

    def __init__(
        self,
        parent: Node,
        function: Callable[[Any], Any],
        batched: bool,
        columns: Mapping[str, Column] | None,
    ) -> None:
        if not callable(function):
            raise InputError(f"map needs a function, not a {type(function).__name__}.")
        super().__init__(parent)
        declared, bound = checked_declaration(columns, "columns= of map"), bind(function, parent)
        # A function of ours is readied into another, unless a user's subclass has overridden its call.
        is_ours = function is collate or (
            isinstance(function, Bindable) and not isinstance(bound.function, Bindable)
        )
        self._step = Map(bound.function, batched or bound.batched, declared, needs_one_thread=not is_ours)
        self._inputs = bound.inputs
        self.columns = declared or dict(bound.columns or {})
        self._touched = None if declared else bound.touched

    def _passes_through(self, columns: Names) -> bool:
        return columns is not None and self._touched is not None and set(columns).isdisjoint(self._touched)

    def __len__(self) -> int:
        return len(self.parent)

    def resolve(self, columns: Names) -> Resolved:
        if self._passes_through(columns):
            return self.parent.resolve(columns)
        return self.parent.resolve(self._inputs).then(self._step)

    def geometry(self, columns: Names) -> Geometry:
        return self.parent.geometry(columns if self._passes_through(columns) else self._inputs)

    def identity(self, columns: Names) -> Identity:
        return self.parent.identity(self._inputs)

    def bounds(self, column: str) -> Bounds:
        return self.parent.bounds(column) if self._passes_through((column,)) else scan_bounds(self, column)

    def with_column(self, name: str) -> Node:
        is_own = name in self.columns and name not in (*self.marks, *self.links.columns)
        return self if is_own else self.parent.with_column(name)
