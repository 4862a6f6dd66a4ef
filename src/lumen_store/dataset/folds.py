"""Splits and folds: selections on a mark's column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lumen_store.classes import warn_if_ambiguous
from lumen_store.dataset.node import Node
from lumen_store.dataset.selection import scalars, where, where_stored
from lumen_store.dataset.times import overlap_in_time, time_columns
from lumen_store.errors import ColumnNotFoundError, InputError, RowIndexError, warn
from lumen_store.schema import element_dtype, is_string, listing
from lumen_store.spans import Array, Index

Names = str | Iterable[str]


def _mark(node: Node, name: str, call: str) -> Node:
    """Return the rows with the mark's column, and warn if it leaves appended rows out."""
    node.require_separate_rows()
    try:
        source = node.with_column(name)
    except ColumnNotFoundError as error:
        raise ColumnNotFoundError(
            f"{error} Make the mark with `{call}`, or pass the name= of another. "
            "Marks in a sidecar need open(sidecar=...)."
        ) from None
    if count := node.unmarked_rows(name):
        warn(
            f"{count:,} rows were appended after {name!r} was marked, and are left out. "
            f"Mark them with `{call}(..., extend=True)`."
        )
    return source


def split(node: Node, part: str | Iterable[str], name: str) -> Node:
    """See `Dataset.split`."""
    source = _mark(node, name, "mark_split")
    view = where(node, source, name, part)
    column = source.columns.get(name)
    if (column is None or column.classes is None) and len(node) and not len(view):
        found = sorted({value for block in scalars(source, name) for value in block.tolist()})
        raise InputError(f"No row has {part!r} in column {name!r}. Its values are {listing(found)}.")
    return view


@dataclass(frozen=True)
class _FoldSet:
    """One column of folds, as a view has it. `source` shows that column."""

    node: Node
    source: Node
    name: str

    @classmethod
    def of(cls, node: Node, name: str) -> _FoldSet:
        source = _mark(node, name, "mark_folds")
        column, mark = source.columns.get(name), node.marks.get(name, {})
        if mark.get("kind") == "split" or (
            column and (is_string(column) or element_dtype(column).kind not in "iu")
        ):
            raise InputError(
                f"Column {name!r} does not hold folds, which are classes or whole numbers. "
                "Text gets classes from categorical= in convert."
            )
        if column and any(size != 1 for size in column.shape):
            raise InputError(
                f"Column {name!r} has cells of shape {column.shape}; folds need one value a row."
            )
        if mark and len(node) and not any((block >= 0).any() for block in scalars(source, name)):
            warn(
                f"No row of this view is in a fold of {name!r}, which covers {listing(mark.get('within') or ())}."
            )
        if mark and mark.get("split") is None and node.reaches("split"):
            warn(
                f"The folds {name!r} were marked before the split, so they hold rows of every part. Mark them again."
            )
        return cls(node, source, name)

    def present(self) -> list[int]:
        """Return the folds that have rows."""
        found = {fold for block in scalars(self.source, self.name) for fold in np.unique(block).tolist()}
        return sorted(fold for fold in found if fold >= 0)

    def values(self) -> Array:
        """Return each row's fold."""
        return np.concatenate([*scalars(self.source, self.name)] or [np.empty(0, np.int8)])

    def sides(self, forward: bool) -> list[tuple[list[int], int]]:
        """Return the training folds and the validation fold of each pair. Neither side is empty."""
        present, k = self.present(), self.node.marks.get(self.name, {}).get("k")
        if len(present) == 1 or (not present and not k):
            warn(f"This view has rows in {len(present)} folds of {self.name!r}, so there is no pair to make.")
        elif present and k and len(present) < k:
            warn(
                f"This view has rows only in the folds {listing(present)} of {self.name!r}, so there are fewer pairs."
            )
        if forward:
            self._warn_unless_in_order()
        pairs = [(present[:i] + present[i + 1 :] * (not forward), fold) for i, fold in enumerate(present)]
        return [pair for pair in pairs if pair[0]]

    def _warn_unless_in_order(self) -> None:
        mark, remedy = self.node.marks.get(self.name, {}), "Mark them with order_by= and the column of times."
        if mark and mark.get("method") != "ordered":
            warn(
                f"forward=True trains on earlier folds, but the folds {self.name!r} are not ordered. {remedy}"
            )
        elif mark.get("stratify"):
            warn(f"The folds {self.name!r} cut each class separately, so earlier folds hold some later rows.")
        elif "starts" not in mark:
            own = [name for name in [mark.get("order_by")] if name and self.node.reaches(name)]
            columns = own or (time_columns(self.node) if self.node.is_plain else [])
            for column, count in overlap_in_time(self.node, self.values(), columns).items():
                if count:
                    warn(overlap_message(self.name, column, count))

    def pair(self, train: Iterable[int], valid: int) -> tuple[Node, Node]:
        side = partial(where_stored, self.node, self.source, self.name)
        return side(list(train)), side([valid])


def overlap_message(name: str, column: str, count: int) -> str:
    """Return the warning for folds that should be in order, and overlap in a column of times."""
    return (
        f"The folds {name!r} overlap in {column!r}: {count:,} rows lie after the start of a later fold. To validate "
        f"on the future, mark them with order_by={column!r} (--order-by)."
    )


def _fold_sets(node: Node, names: Names) -> list[_FoldSet]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise InputError("name=[] names no folds. Give a mark's name, or a list of them.")
    return [_FoldSet.of(node, name) for name in listed]


def fold(node: Node, i: int | str, name: str) -> tuple[Node, Node]:
    """See `Dataset.fold`."""
    folds = _FoldSet.of(node, name)
    column, k = folds.source.columns.get(name), node.marks.get(name, {}).get("k")
    if isinstance(i, str) and column and i in (column.classes or ()):
        i = (column.classes or ()).index(i)
    elif column and not isinstance(i, str):
        warn_if_ambiguous(name, column, i)
    last = int(k - 1 if k else folds.source.bounds(name).max or 0)
    if isinstance(i, str) or i not in range(last + 1):
        raise RowIndexError(f"There is no fold {i!r}: {name!r} has the folds 0 to {last}.")
    present = list(range(k)) if k else folds.present()
    if i not in present:
        warn(f"No row of this view has {i} in {name!r}, so nothing is held out. It has {listing(present)}.")
    return folds.pair([other for other in present if other != i], i)


def folds(node: Node, names: Names, forward: bool) -> list[tuple[Node, Node]]:
    """See `Dataset.folds`."""
    return [one.pair(*sides) for one in _fold_sets(node, names) for sides in one.sides(forward)]


class FoldSplitter:
    """A view's folds, for the `cv` argument in scikit-learn. Rows in no fold are on neither side.

    Examples:
        >>> ls.Dataset.from_arrays({"fold": [0, 1, 0, 1]}).cv()
        FoldSplitter('fold', 2 splits of 4 rows)
    """

    def __init__(self, node: Node, names: Names, forward: bool) -> None:
        sets = _fold_sets(node, names)
        self._rows, self._folds = len(node), {one.name: one.values() for one in sets}
        self._sides = [(one.name, *sides) for one in sets for sides in one.sides(forward)]

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return how many pairs `split` yields.

        Examples:
            >>> ls.Dataset.from_arrays({"fold": [0, 1, 2]}).cv(forward=True).get_n_splits()
            2
        """
        return len(self._sides)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Index, Index]]:
        """Yield (train, valid) positions. `X` must hold the view's rows, in order.

        Examples:
            >>> list(ls.Dataset.from_arrays({"fold": [0, 1, 0]}).cv().split())
            [(array([1]), array([0, 2])), (array([0, 2]), array([1]))]
        """
        if X is not None and (count := X.shape[0] if hasattr(X, "shape") else len(X)) != self._rows:
            raise InputError(
                f"X has {count:,} rows, but the folds are of a view of {self._rows:,}. "
                "Call cv() on the view that X came from."
            )
        for name, train, valid in self._sides:
            yield (
                np.flatnonzero(np.isin(self._folds[name], train)),
                np.flatnonzero(self._folds[name] == valid),
            )

    def __repr__(self) -> str:
        return f"FoldSplitter({listing(self._folds)}, {len(self._sides)} splits of {self._rows:,} rows)"
