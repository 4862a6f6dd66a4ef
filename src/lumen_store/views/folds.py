"""Splits and folds: selections on a mark's column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lumen_store.core.classes import refuse_ambiguous
from lumen_store.core.errors import ColumnNotFoundError, InputError, RowIndexError, warn
from lumen_store.core.marks import TRAIN, Folds, Split
from lumen_store.core.schema import element_dtype, is_string, listing
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.views.leaks import LinkedRows, cure, leaks
from lumen_store.views.selection import scalars, select, where, where_stored
from lumen_store.views.times import Times, time_columns, too_early

Names = str | Iterable[str]

_SAMPLED_ROWS = 1024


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


def _require_no_leak(node: Node, name: str) -> None:
    if node.is_sealed(name):
        return
    leak = next(leaks(LinkedRows.of(node), name), None)
    if leak is None:
        return
    advice = cure(leak, node.marks.get(name))
    raise InputError(
        f"The division {leak}, so it would leak. {advice} For stores that are joined or read-only, pass sidecar= too. "
        "If joined stores have nothing in common, divide each and `concat` their sides."
    )


def split(node: Node, part: str | Iterable[str], name: str) -> Node:
    """See `Dataset.split`."""
    source = _mark(node, name, "mark_split")
    view = where(node, source, name, part)
    _require_no_leak(node, name)
    column, mark = source.columns.get(name), node.marks.get(name)
    if (column is None or column.classes is None) and len(node) and not len(view):
        found = sorted({value for block in scalars(source, name) for value in block.tolist()})
        raise InputError(f"No row has {part!r} in column {name!r}. Its values are {listing(found)}.")
    return view.as_side(name, mark.cuts()[-1] if mark else None)


def _training_rows(node: Node) -> Array | None:
    """Flag the rows that folds by a plain column cover, as marked folds would; `None` for all."""
    rows = LinkedRows.of(node)
    splits = [name for name, mark in node.marks.items() if isinstance(mark, Split)]
    name = next(filter(rows.has, ["split", *splits]), None)
    if name is None or name in node.chosen_marks or rows.source(name).columns[name].shape:
        return None
    parts = rows.keys(name)
    return parts.among([parts.labels.index(TRAIN)]) if TRAIN in parts.labels else None


@dataclass(frozen=True, eq=False)
class _FoldSet:
    """One column of folds, as a view has it.

    Attributes:
        node: The view's rows that the folds may cover. `covered` flags them, unless they are all.
        source: Those rows with the column.
    """

    node: Node
    source: Node
    name: str
    mark: Folds | None
    covered: Array | None

    @classmethod
    def of(cls, node: Node, name: str) -> _FoldSet:
        source = _mark(node, name, "mark_folds")
        column, mark = source.columns.get(name), node.marks.get(name)
        if isinstance(mark, Split) or (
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
        covered = None if mark or name == "split" else _training_rows(node)
        if covered is not None:
            node, source = select(node, covered, None), select(source, covered, None)
        _require_no_leak(node, name)
        return cls(node, source, name, mark if isinstance(mark, Folds) else None, covered)

    def present(self) -> list[int]:
        """Return the folds that have rows."""
        found: set[int] = set()
        marked = set(range(self.mark.k)) if self.mark else None
        for block in scalars(self.source, self.name):
            for some in (block[:: len(block) // _SAMPLED_ROWS + 1], block):
                found.update(np.unique(some).tolist())
                if marked and marked <= found:
                    return sorted(marked)
        return sorted(fold for fold in found if fold >= 0)

    def values(self) -> Array:
        """Return the fold of each of the view's rows."""
        values = self._covered_values()
        if self.covered is None:
            return values
        everywhere = np.full(len(self.covered), -1, np.int64)
        everywhere[self.covered] = values
        return everywhere

    def _covered_values(self) -> Array:
        return np.concatenate([*scalars(self.source, self.name)] or [np.empty(0, np.int8)])

    def sides(self, forward: bool | None) -> dict[int, list[int]]:
        """Return the training folds of each fold that has rows. The first has none if training goes forward."""
        present = self.present()
        if len(present) < 2:
            cover = self.mark.within if self.mark else () if self.covered is None else (TRAIN,)
            where_to = (
                f" They cover {listing(cover)}, so take them from a view with those rows." if cover else ""
            )
            raise InputError(
                f"This view has rows in {len(present)} folds of {self.name!r}, so there is no pair to make.{where_to}"
            )
        is_by_time = bool(self.mark and self.mark.cut.design.order_by)
        if forward and not is_by_time:
            self._require_in_order(present)
        if is_by_time if forward is None else forward:
            return {fold: present[:place] for place, fold in enumerate(present)}
        return {fold: present[:place] + present[place + 1 :] for place, fold in enumerate(present)}

    def pairs(self, forward: bool | None) -> list[tuple[list[int], int]]:
        """Return the training folds and the validation fold of each pair. Neither side is empty."""
        return [(train, valid) for valid, train in self.sides(forward).items() if train]

    def _require_in_order(self, present: list[int]) -> None:
        """Refuse folds that were dealt at random, or that follow none of the store's times."""
        start = f"forward=True trains on earlier folds, but the folds {self.name!r}"
        if self.mark and (self.mark.cut.method != "ordered" or self.mark.cut.design.stratify):
            raise InputError(
                f"{start} are not ordered. Mark them with order_by= (--order-by) and the column of times."
            )
        names = list(filter(self.node.reaches, self.node.links.orders)) or time_columns(self.node)
        if not names:
            return
        values = self._covered_values()
        places = np.where(values >= 0, np.searchsorted(present, values), -1)
        columns = (Times.of(self.node.with_column(name), name).read() for name in names)
        if all(too_early(places, ticks, 0, strictly=False).any() for ticks in columns):
            raise InputError(
                f"{start} overlap in {listing(names)}. Mark folds with order_by= (--order-by) and the column that "
                f"says when a row was known, such as order_by={names[0]!r}."
            )

    def pair(self, train: list[int], valid: int) -> tuple[Node, Node]:
        """Return the views that have some folds, and one."""
        cut = self.mark.cut if self.mark else None
        side = partial(where_stored, self.node, self.source, self.name)
        return side(train).as_side(self.name, cut), side([valid]).as_side(self.name, cut)


def _fold_sets(node: Node, names: Names) -> list[_FoldSet]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise InputError("name=[] names no folds. Give a mark's name, or a list of them.")
    return [_FoldSet.of(node, name) for name in listed]


def fold(node: Node, i: int | str, name: str, forward: bool | None) -> tuple[Node, Node]:
    """See `Dataset.fold`."""
    folds = _FoldSet.of(node, name)
    column = folds.source.columns.get(name)
    if isinstance(i, str) and column and i in (column.classes or ()):
        i = (column.classes or ()).index(i)
    elif column and not isinstance(i, str):
        refuse_ambiguous(name, column, i)
    sides = folds.sides(forward)
    if not isinstance(i, int | np.integer) or i not in sides:
        raise RowIndexError(f"There is no fold {i!r}: in this view, {name!r} has the folds {listing(sides)}.")
    if not sides[i]:
        raise InputError(
            f"The folds {name!r} train on the past only, and fold {i} is the first, so it has none. Loop over "
            "folds(), which starts at the second; or pass forward=False to train on the later folds."
        )
    return folds.pair(sides[i], i)


def folds(node: Node, names: Names, forward: bool | None) -> list[tuple[Node, Node]]:
    """See `Dataset.folds`."""
    return [one.pair(*pair) for one in _fold_sets(node, names) for pair in one.pairs(forward)]


class FoldSplitter:
    """A view's folds, for the `cv` argument in scikit-learn. Rows in no fold are on neither side.

    Examples:
        >>> ls.Dataset.from_arrays({"fold": [0, 1, 0, 1]}).cv()
        FoldSplitter('fold', 2 splits of 4 rows)
    """

    def __init__(self, node: Node, names: Names, forward: bool | None) -> None:
        sets = _fold_sets(node, names)
        self._rows, self._folds = len(node), {one.name: one.values() for one in sets}
        self._sides = [(one.name, *sides) for one in sets for sides in one.pairs(forward)]

    def get_n_splits(self, X: object = None, y: object = None, groups: object = None) -> int:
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
