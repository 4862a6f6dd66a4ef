"""What splits and folds share: reading strata and groups, assigning rows, writing the column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lumen_store.dataset.keys import Keys, read_keys
from lumen_store.errors import InputError
from lumen_store.formats.address import Address
from lumen_store.marks.dealing import BLOCK, deal, tally
from lumen_store.marks.grouping import order_groups, place_groups
from lumen_store.marks.report import BalanceReport
from lumen_store.progress import progress_bar
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Column, listing
from lumen_store.spans import Array
from lumen_store.writer.change import Change, check_column
from lumen_store.writer.columns import editing, write_column

_STAGES = 4
_RUNS_A_FOLD = 20


@contextmanager
def marking(
    path: Address,
    name: str,
    needed: Sequence[str | None],
    sidecar: Address | None,
    columns: Iterable[str] | None,
    storage_options: Mapping[str, Any] | None,
    progress: bool,
) -> Iterator[Marking]:
    """Yield a marking under the store's lock, and commit it."""
    check_column(name, Column(bool))
    if strays := [one for one in needed if not isinstance(one, str | None)]:
        raise InputError(
            f"stratify and group each take the name of one column, not a {type(strays[0]).__name__}."
        )
    names = columns or [one for one in needed if one] or None
    with (
        editing(path, sidecar, names, storage_options) as (change, table),
        progress_bar(progress, "Marking", _STAGES) as advance,
    ):
        table.shown = tuple(table.columns)
        yield Marking(change, StoreNode(table), table.address, name, advance)


class Marking:
    """One mark in the making.

    Attributes:
        old: How the mark was made before, if it was.
    """

    def __init__(
        self, change: Change, data: StoreNode, address: str, name: str, advance: Callable[[int], None]
    ) -> None:
        self.change, self.data, self.address, self.name = change, data, address, name
        self.old: Mapping[str, Any] = data.marks.get(name, {})
        self._advance = advance
        self._strata: Keys | None = None
        self.warnings: list[str] = []

    def read_split(self, name: str) -> tuple[Array, list[str]]:
        """Return each row's part, or -1, and the parts' names."""
        keys = read_keys(self.data, name)
        return keys.codes, [str(label) for label in keys.labels]

    def within(self, split: str, parts: Sequence[str]) -> Array:
        """Flag the rows in some parts of a split."""
        codes, names = self.read_split(split)
        if unknown := [part for part in parts if part not in names]:
            raise InputError(
                f"{self.address}: the split {split!r} has no part {listing(unknown)}. "
                f"Its parts are {listing(names)}; name some with within=."
            )
        return flags(codes, [names.index(part) for part in parts])

    def inherited(self, **given: Any) -> list[Any]:
        """Return the settings of a mark that is being extended, refusing any that contradict them."""
        for key, value in given.items():
            if value is not None and key in self.old and self.old[key] != value:
                raise InputError(
                    f"{self.address}: {self.name!r} was marked with {key}={self.old[key]!r}, so it can't be "
                    f"extended with {key}={value!r}. Pass the same, or mark all rows anew with overwrite=True."
                )
        return [self.old.get(key) if value is None else value for key, value in given.items()]

    def assign(
        self,
        marks: Array,
        todo: Array,
        shares: Array,
        what: str,
        stratify: str | None,
        group: str | None,
        method: str,
        key: tuple[int, ...],
    ) -> None:
        """Give each row that `todo` flags a part in `marks`, where other rows may have theirs."""
        parts, fresh = len(shares), marks.max(initial=-1) < 0
        if stratify is not None:
            self._strata = read_keys(self.data, stratify, quantiles=(todo | (marks >= 0), parts))
        strata, count = self._strata.with_missing() if self._strata else (np.zeros(len(marks), np.uint8), 1)
        self._advance(1)
        groups = None if group is None else self._groups(group, todo)
        units = np.count_nonzero(todo if groups is None else np.bincount(groups[todo]))
        if fresh and units < parts:
            found = f"{units:,} rows" if groups is None else f"{units:,} groups in {group!r}"
            raise InputError(
                f"{self.address}: {parts:,} {what} can't be made of {found} without an empty one. Ask for fewer."
            )
        if method == "runs":
            groups = self._runs(todo, groups, parts)
        if groups is not None and not fresh:
            # Appended rows join their group.
            known = np.full(int(groups.max()) + 1, -1, marks.dtype)
            known[groups[marks >= 0]] = marks[marks >= 0]
            marks[todo] = known[groups[todo]]
            todo = todo & (marks < 0)
        self._advance(1)

        if method == "ordered" and not fresh:
            marks[todo] = parts - 1
        elif groups is None:
            deal(marks, todo, strata, count, shares, None if method == "ordered" else key)
        elif method == "ordered":
            order_groups(marks, todo, groups, parts)
        elif todo.any():
            place_groups(marks, todo, groups, strata, count, shares, key)
        self._advance(1)

    def _groups(self, name: str, todo: Array) -> Array:
        keys = read_keys(self.data, name)
        groups, lost = keys.codes.astype(np.int64), keys.codes < 0
        groups[lost] = len(keys.labels) + np.arange(np.count_nonzero(lost))
        if count := np.count_nonzero(lost & todo):
            self.warnings.append(f"{count:,} rows have no value in {name!r}; each is a group of its own.")
        return groups

    def _runs(self, todo: Array, groups: Array | None, parts: int) -> Array:
        """Return each row's run: a chunk, or less where there are few. A group goes with its first row."""
        rows = np.arange(len(todo))
        if groups is not None:
            _, first, members = np.unique(groups, return_index=True, return_inverse=True)
            rows = first[members]
        size = self.data.geometry(None).chunk_rows
        while size > 1 and np.count_nonzero(np.bincount(rows[todo] // size)) < _RUNS_A_FOLD * parts:
            size //= 2
        return rows // size

    def write(self, marks: Array, parts: Sequence[Any], record: Mapping[str, Any]) -> BalanceReport:
        """Store the mark, and report on it."""
        column = Column(marks.dtype, classes=parts if record["kind"] == "split" else None)
        write_column(
            self.change,
            self.name,
            column,
            (marks[i : i + 8 * BLOCK] for i in range(0, len(marks), 8 * BLOCK)),
        )
        self.change.manifest.marks[self.name] = {"rows": len(marks), **record}
        label = self.data.columns.get("label")
        keys = self._strata or (
            read_keys(self.data, "label") if label and label.classes and not label.shape else None
        )
        strata, count = keys.with_missing() if keys else (np.zeros(len(marks), np.uint8), 1)
        table = tally(marks, strata, marks >= 0, count, len(parts))
        present = {keys.labels[i]: table[i] for i in np.flatnonzero(table[:-1].any(axis=1))} if keys else {}
        for number, part in enumerate(parts):
            if lacking := [name for name, counts in present.items() if not counts[number]]:
                self.warnings.append(
                    f"{self.name} {part!r} has no row of the class{'es' * (len(lacking) > 1)} {listing(lacking)}."
                )
        if keys and (count := int(table[-1].sum())):
            self.warnings.append(
                f"{count:,} of the rows have no class or value (-1 or NaN), and are not in the counts by class. "
                "Leave them out of training with where(column, classes)."
            )
        self._advance(1)
        return BalanceReport(
            self.name,
            dict(zip(parts, table.sum(axis=0).tolist(), strict=True)),
            {
                part: {name: int(counts[number]) for name, counts in present.items()}
                for number, part in enumerate(parts)
            },
            len(marks) - int(table.sum()),
            self.warnings,
        )


def no_marks(rows: int, parts: int) -> Array:
    """Return -1 for each row, in the narrowest type that can number the parts."""
    return np.full(rows, -1, np.min_scalar_type(-parts - 1))


def flags(codes: Array, wanted: Iterable[int]) -> Array:
    """Flag the codes that are among a few."""
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == code
    return found


def part_names(within: str | Iterable[str] | None) -> list[str] | None:
    """Return the argument `within` as a list."""
    return None if within is None else [within] if isinstance(within, str) else list(within)
