"""What an audit has seen."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lumen_store.core.schema import listing
from lumen_store.core.spans import Array, Index
from lumen_store.views.keys import Keys

FindingKind: TypeAlias = Literal[
    "identical rows",
    "group",
    "order",
    "gap",
    "part",
    "near copies",
    "hidden group",
    "giveaway",
    "labels differ",
]

_SUSPECT_KINDS = ("near copies", "hidden group", "giveaway")


@dataclass(frozen=True)
class Finding:
    """One thing that an audit has seen. An `AuditReport` lists these.

    Attributes:
        column: For a suspect finding, the column that is suspect. Otherwise the split, fold or label in which the
            rows differ.
        rows: The rows' numbers in the store; for a group or a giveaway that is suspect, some examples.
        values: The different values that they have in that split, fold or label.
        group: The group's name, where the rows are a group.
        paths: The files of the first few rows, where the store has them.
        problem: What was seen, where the rows and values don't say it.
        kind: "identical rows", "group", "order", "gap" and "part" are proven leaks. "near copies", "hidden group"
            and "giveaway" are suspect. "labels differ" is no leak.
        mark: The split or folds that it bears on, if not all.
        cure: The call that ends it.
        pairs: Rows that are copies of each other, and lie on two sides.
        accepted: The user has ruled it out.

    Examples:
        >>> report = ls.mark_folds("iris.zarr", 6, method="ordered")
        >>> (leak,) = ls.audit("iris.zarr").findings
        >>> leak.kind, leak.column, leak.rows, leak.values
        ('identical rows', 'fold', [101, 142], [4, 5])
    """

    column: str
    rows: Sequence[int]
    values: Sequence[Hashable] = ()
    group: Hashable = None
    paths: Sequence[str] = ()
    problem: str = ""
    kind: FindingKind = "identical rows"
    mark: str | None = None
    cure: str = ""
    pairs: Sequence[tuple[int, int]] = ()
    accepted: bool = False

    @property
    def is_suspect(self) -> bool:
        """Whether it makes a leak likely, and does not prove one.

        Examples:
            >>> report = ls.mark_folds("iris.zarr", 6, method="ordered")
            >>> ls.audit("iris.zarr").findings[0].is_suspect
            False
        """
        return self.kind in _SUSPECT_KINDS

    def __str__(self) -> str:
        rows = f"rows {listing(self.rows, most=8)}"
        if self.paths:
            rows += f" ({listing(self.paths)})"
        if self.is_suspect:
            return f"{self.column!r} {self.problem}. See {rows}."
        if self.group is not None:
            rows = f"group {self.group!r}, {rows}"
        found = f"{rows} have {self.column} {listing(self.values)}"
        return f"{found}, but {self.problem}" if self.problem else found


def disagreeing(rows: Index, sets: Array, keys: Keys) -> Iterator[tuple[int, list[int], list[Hashable]]]:
    """Yield the sets whose rows differ in `keys`, with those rows and values.

    `sets` is sorted, and rows with no key don't count.
    """
    present = keys.codes[rows] >= 0
    rows, sets = rows[present], sets[present]
    codes = keys.codes[rows]
    numbers = np.unique(sets[1:][(sets[1:] == sets[:-1]) & (codes[1:] != codes[:-1])])
    starts, stops = np.searchsorted(sets, numbers), np.searchsorted(sets, numbers, "right")
    for number, start, stop in zip(numbers.tolist(), starts, stops, strict=True):
        values = [keys.labels[code] for code in dict.fromkeys(codes[start:stop].tolist())]
        yield number, rows[start:stop].tolist(), values
