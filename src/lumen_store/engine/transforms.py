"""The one interface through which a map or a loader runs the library's own transforms and adapters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, listing
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Resolved
from lumen_store.storage.context import ReadContext


class Transform(ABC):
    """A function of ours on whole batches, ready for one view's rows.

    Attributes:
        inputs: The columns that it reads.
        outputs: The columns that it makes, as far as they are known.
        passes_others: It replaces its inputs, and hands on all other columns. Otherwise it returns only `outputs`.
        followers: Columns that it also replaces, in a batch that has them.
        draws: How many random numbers it needs for each row.
        user_function: A user's code that it runs, which may hold state.
    """

    inputs: tuple[str, ...]
    outputs: Mapping[str, Column]
    passes_others = False
    followers: tuple[str, ...] = ()
    draws = 0
    user_function: object = None

    @abstractmethod
    def apply(self, batch: object, context: ReadContext, draws: Array | None = None) -> Mapping[str, object]:
        """Return the new batch. `draws` has a row of numbers between 0 and 1 for each of its rows."""


@dataclass(frozen=True)
class Upstream:
    """What a transform is made ready for.

    Attributes:
        columns: What the rows of `node` have by the time that they reach it; empty where that is not known.
        chain: All transforms that the rows pass, as the user gave them, including this one.
    """

    node: Node
    columns: Mapping[str, Column]
    chain: Sequence[object]


@runtime_checkable
class Bindable(Protocol):
    """What a user holds, such as an `Adapter`. The hook has a name like NumPy's, so that it is not public."""

    def __transform__(self, upstream: Upstream, /) -> Transform:
        """Return the transform, ready for some rows."""


def bind(function: object, node: Node) -> Transform | None:
    """Ready a function of ours that is used alone on a view. A user's gives `None`."""
    if not isinstance(function, Bindable):
        return None
    return function.__transform__(Upstream(node, node.columns, [function]))


class BadCell(Exception):
    """A transform can't use one cell of its batch. Its caller knows which row that is."""

    def __init__(self, column: str, index: int, problem: str) -> None:
        super().__init__(column, index, problem)

    def in_rows(self, rows: Index | None) -> InputError:
        """Return the error for the user, given the batch's row numbers."""
        column, index, problem = self.args
        row = "" if rows is None else f", row {rows[index]:,}"
        return InputError(f"Column {column!r}{row}: {problem}.")


def stored_with(view: Resolved, image: str, role: str) -> tuple[str, ...]:
    """Return the columns that any of a view's stores has in a role, such as "masks", for a column of images."""
    names = (name for segment in view.segments for name in segment.table.stored_with(image, role))
    return tuple(dict.fromkeys(names))


def note_rows(error: Exception, rows: Index) -> None:
    """Say on the exception of a user's function which rows it was given."""
    what = "row" if len(rows) == 1 else "the batch of the rows"
    error.add_note(f"It was raised for {what} {listing(rows.tolist())}.")


def for_each_row(function: Callable[..., object], rows: Index, *arguments: Iterable[object]) -> list[object]:
    """Call a user's function on each row. Unlike `map`, this takes no StopIteration for the end of the rows."""
    results: list[object] = []
    try:
        for own in zip(*arguments, strict=True):
            results.append(function(*own))
    except Exception as error:
        note_rows(error, rows[len(results) : len(results) + 1])
        raise
    return results
