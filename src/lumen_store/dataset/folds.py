"""Splits and folds: selections on a mark's column."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lumen_store.dataset.node import Node
from lumen_store.dataset.selection import scalars, where
from lumen_store.errors import ColumnNotFoundError, InputError, LumenStoreWarning, RowIndexError
from lumen_store.schema import element_dtype, is_string, listing
from lumen_store.spans import Index


def _mark(node: Node, name: str, call: str, stacklevel: int) -> Node:
    """Return the rows with the mark's column, and warn if it leaves appended rows out."""
    try:
        source = node.with_column(name)
    except ColumnNotFoundError as error:
        raise ColumnNotFoundError(
            f"{error} Make the mark with `{call}`, or pass the name= of another. "
            "Marks in a sidecar need open(sidecar=...)."
        ) from None
    if count := node.unmarked_rows(name):
        warnings.warn(
            f"{count:,} rows were appended after {name!r} was marked, and are left out. "
            f"Mark them with `{call}(..., extend=True)`.",
            LumenStoreWarning,
            stacklevel=stacklevel,
        )
    return source


def split(node: Node, part: str | Iterable[str], name: str) -> Node:
    """See `Dataset.split`."""
    source = _mark(node, name, "mark_split", 4)
    view = where(node, source, name, part)
    column = source.columns.get(name)
    if (column is None or column.classes is None) and len(node) and not len(view):
        found = sorted({value for block in scalars(source, name) for value in block.tolist()})
        raise InputError(f"No row has {part!r} in column {name!r}. Its values are {listing(found)}.")
    return view


def _fold_set(node: Node, name: str, forward: bool = False) -> tuple[Node, int]:
    source = _mark(node, name, "mark_folds", 5)
    column, mark = source.columns.get(name), node.marks.get(name, {})
    if mark.get("kind") == "split" or (
        column and (is_string(column) or element_dtype(column).kind not in "iu")
    ):
        raise InputError(f"Column {name!r} does not hold folds, which are the whole numbers 0, 1, ...")
    if mark and len(node) and not any((block >= 0).any() for block in scalars(source, name)):
        message = (
            f"No row of this view is in a fold of {name!r}, which covers {listing(mark.get('within') or ())}."
        )
        warnings.warn(message, LumenStoreWarning, stacklevel=4)
    if mark and mark.get("split") is None and _has_split(node):
        message = f"The folds {name!r} were marked before the split, so they hold rows of every part. Mark them again."
        warnings.warn(message, LumenStoreWarning, stacklevel=4)
    if forward and mark.get("method") == "ordered" and mark.get("stratify"):
        message = f"The folds {name!r} cut each class separately, so earlier folds hold some later rows."
        warnings.warn(message, LumenStoreWarning, stacklevel=4)
    return source, int(mark.get("k") or (source.bounds(name).max or 0) + 1)


def _has_split(node: Node) -> bool:
    try:
        return "split" in node.with_column("split").columns
    except ColumnNotFoundError:
        return False


def _sides(k: int, forward: bool) -> list[tuple[list[int], int]]:
    return [([j for j in range(i if forward else k) if j != i], i) for i in range(forward, k)]


def fold(node: Node, i: int, name: str) -> tuple[Node, Node]:
    """See `Dataset.fold`."""
    source, k = _fold_set(node, name)
    if i not in range(k):
        raise RowIndexError(f"There is no fold {i!r}: {name!r} has the folds 0 to {k - 1}.")
    return where(node, source, name, set(range(k)) - {i}), where(node, source, name, i)


def folds(node: Node, name: str, forward: bool) -> list[tuple[Node, Node]]:
    """See `Dataset.folds`."""
    source, k = _fold_set(node, name, forward)
    return [
        (where(node, source, name, train), where(node, source, name, i)) for train, i in _sides(k, forward)
    ]


class FoldSplitter:
    """A view's folds, for the `cv` argument in scikit-learn. Rows in no fold are on neither side."""

    def __init__(self, node: Node, name: str, forward: bool) -> None:
        source, k = _fold_set(node, name, forward)
        self._name, self._sides = name, _sides(k, forward)
        self._folds = np.concatenate([np.empty(0, np.int8), *scalars(source, name)])

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return how many pairs `split` yields."""
        return len(self._sides)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Index, Index]]:
        """Yield (train, valid) positions. `X` must hold the view's rows, in order."""
        if X is not None and (count := X.shape[0] if hasattr(X, "shape") else len(X)) != len(self._folds):
            raise InputError(
                f"X has {count:,} rows, but the folds are of a view of {len(self._folds):,}. "
                "Call cv() on the view that X came from."
            )
        for train, valid in self._sides:
            yield np.flatnonzero(np.isin(self._folds, train)), np.flatnonzero(self._folds == valid)

    def __repr__(self) -> str:
        return f"FoldSplitter({self._name!r}, {len(self._sides)} splits of {len(self._folds):,} rows)"
