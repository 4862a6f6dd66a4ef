"""What the library's own transforms say of themselves to a map or a loader."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Batch, Column, require_columns
from lumen_store.core.spans import Array, Index
from lumen_store.engine.batch import size_of
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Names, Resolved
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
