"""Rows that belong together, and are apart."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.schema import listing
from lumen_store.core.spans import Array, Index
from lumen_store.views.keys import Keys


@dataclass(frozen=True)
class Finding:
    """Rows that belong together, but differ in a column. An `AuditReport` lists these.

    Attributes:
        column: The split, fold or label in which they differ.
        rows: Their numbers in the store.
        values: The different values that they have in `column`.
        group: The group's name, where the rows are a group.
        paths: The files of the first few rows, where the store has them.
        problem: For rows that are too late for their side, words that say so. Otherwise it is empty.

    Examples:
        >>> report = ls.mark_folds("iris.zarr", 6, method="ordered")
        >>> (leak,) = ls.audit("iris.zarr").leaks
        >>> leak.column, leak.rows, leak.values
        ('fold', [101, 142], [4, 5])
    """

    column: str
    rows: Sequence[int]
    values: Sequence[Hashable]
    group: Hashable = None
    paths: Sequence[str] = ()
    problem: str = ""

    def __str__(self) -> str:
        group = "" if self.group is None else f"group {self.group!r}, "
        paths = f" ({listing(self.paths)})" if self.paths else ""
        found = f"{group}rows {listing(self.rows, most=8)}{paths} have {self.column} {listing(self.values)}"
        return f"{found}, but {self.problem}" if self.problem else found


def disagreeing(
    column: str, rows: Index, sets: Array, keys: Keys, names: Sequence[Hashable] | None
) -> Iterator[Finding]:
    """Yield the sets whose rows differ in `keys`. `sets` is sorted, and rows with no key don't count."""
    present = keys.codes[rows] >= 0
    rows, sets = rows[present], sets[present]
    codes = keys.codes[rows]
    for number in np.unique(sets[1:][(sets[1:] == sets[:-1]) & (codes[1:] != codes[:-1])]).tolist():
        mine = slice(
            np.searchsorted(sets, sets.dtype.type(number)),
            np.searchsorted(sets, sets.dtype.type(number), "right"),
        )
        values = [keys.labels[code] for code in dict.fromkeys(codes[mine].tolist())]
        yield Finding(column, rows[mine].tolist(), values, None if names is None else names[number])
