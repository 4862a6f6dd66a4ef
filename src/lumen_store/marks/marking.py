"""What splits and folds share: reading strata and groups, assigning rows, writing the column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumen_store.dataset.keys import read_keys
from lumen_store.dataset.sides import forgotten_groups
from lumen_store.dataset.times import Times, checked_gap, seconds_in
from lumen_store.errors import InputError, warn
from lumen_store.formats.address import Address, Addresses
from lumen_store.marks.dealing import BLOCK, deal
from lumen_store.marks.grouping import order_groups, place_groups
from lumen_store.marks.report import BalanceReport, balance_report
from lumen_store.marks.several import deal_several
from lumen_store.marks.strata import OneOf, Strata, Stratum, read_stratum
from lumen_store.marks.timeline import Timeline, main_parts
from lumen_store.progress import progress_bar
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Column, listing
from lumen_store.spans import Array
from lumen_store.writer.change import Change
from lumen_store.writer.columns import editing, write_column
from lumen_store.writer.destination import check_column

_STAGES = 4
_RUNS_A_FOLD = 20


@dataclass(frozen=True)
class Design:
    """The arguments that say what a mark respects, as its record has them."""

    stratify: str | list[str] | None
    group: str | None
    order_by: str | None
    gap: float | str | None

    @classmethod
    def checked(cls, stratify: Any, group: Any, order_by: Any, gap: Any) -> Design:
        """Check a user's arguments."""
        names = (
            list(dict.fromkeys(stratify))
            if isinstance(stratify, list | tuple) and all(isinstance(one, str) for one in stratify)
            else [stratify]
        )
        if strays := [one for one in (*names, group, order_by) if not isinstance(one, str | None)]:
            raise InputError(
                f"Expected the name of one column, but got a {type(strays[0]).__name__}. "
                "group and order_by take one name each; stratify takes one name or a list of them."
            )
        return cls(
            names[0] if len(names) == 1 else names or None,
            group,
            order_by,
            None if gap is None else checked_gap(gap),
        )

    @property
    def strata(self) -> list[str]:
        return [self.stratify] if isinstance(self.stratify, str) else self.stratify or []

    @property
    def columns(self) -> list[str]:
        return [name for name in (*self.strata, self.group, self.order_by) if name]


@contextmanager
def marking(
    path: Addresses,
    name: str,
    design: Design,
    sidecar: Address | None,
    columns: Iterable[str] | None,
    storage_options: Mapping[str, Any] | None,
    progress: bool,
) -> Iterator[Marking]:
    """Yield a marking under the store's lock, and commit it."""
    check_column(name, Column(bool))
    with (
        editing(path, sidecar, columns or design.columns or None, storage_options) as (change, table),
        progress_bar(progress, "Marking", _STAGES) as advance,
    ):
        table.shown = tuple(table.columns)
        job = Marking(change, StoreNode(table), table.address, name, advance)
        yield job
        for message in job.leaks:
            warn(message)


class Marking:
    """One mark in the making.

    Attributes:
        old: How the mark was made before, if it was.
        warnings: For the report. Those that are about `leaks` are also issued as warnings.
    """

    def __init__(
        self, change: Change, data: StoreNode, address: str, name: str, advance: Callable[[int], None]
    ) -> None:
        self.change, self.data, self.address, self.name = change, data, address, name
        self.old: Mapping[str, Any] = data.marks.get(name, {})
        self._advance = advance
        self._strata: dict[str, Stratum] = {}
        self._rows_in_gap, self._dropped = 0, set[str]()
        self.warnings: list[str] = []
        self.leaks: list[str] = []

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

    def drop(self, mark: str) -> None:
        """Remove another mark."""
        self.change.drop_column(mark)
        self._dropped.add(mark)

    def inherited(self, **given: Any) -> list[Any]:
        """Return the settings of a mark that is being extended, refusing any that contradict them."""
        for key, value in given.items():
            is_recorded = key in self.old or (key in ("order_by", "gap") and "seed" in self.old)
            if value is not None and is_recorded and not _are_same(key, self.old.get(key), value):
                raise InputError(
                    f"{self.address}: {self.name!r} was marked with {key}={self.old.get(key)!r}, so it can't be "
                    f"extended with {key}={value!r}. Pass the same, or mark all rows anew with overwrite=True."
                )
        return [self.old.get(key) if value is None else value for key, value in given.items()]

    def with_group_of(self, design: Design, outer: Mapping[str, Any]) -> Design:
        """Return a design that keeps the groups of the mark around it, unless it has groups or times of its own."""
        if design.group or design.order_by or not (group := outer.get("group")):
            return design
        if group not in self.data.columns:
            self.leaks.append(
                f"The split kept each {group!r} together, but {self.address} has no such column now, so "
                f"{self.name!r} can't. Pass group= with the column that stands for it."
            )
            return design
        return replace(design, group=group)

    def assign(
        self,
        marks: Array,
        todo: Array,
        shares: Array,
        what: str,
        design: Design,
        method: str,
        key: tuple[int, ...],
        *,
        outer_folds: str | None = None,
    ) -> dict[str, Any]:
        """Give each row that `todo` flags a part in `marks`, where other rows may have theirs.

        Args:
            outer_folds: A column within each of whose values the parts are balanced too.

        Returns:
            What the mark's record says of the design.
        """
        record: dict[str, Any] = {"stratify": design.stratify, "group": design.group}
        if design.order_by:
            starts = self._by_time(marks, todo, shares, what, design)
            self._advance(3)
            return record | {"order_by": design.order_by, "gap": design.gap, "starts": starts}
        if design.gap is not None:
            raise InputError("gap= is a distance in the column order_by=, and there is no order_by=.")
        parts, fresh = len(shares), marks.max(initial=-1) < 0
        binned = self._read_strata(design.strata, todo | (marks >= 0), parts, fresh=fresh)
        strata = self._all_strata(outer_folds)
        self._advance(1)
        groups = None if design.group is None else self._groups(design.group, todo)
        units = np.count_nonzero(todo if groups is None else np.bincount(groups[todo]))
        if fresh and units < parts:
            found = f"{units:,} rows" if groups is None else f"{units:,} groups in {design.group!r}"
            raise InputError(
                f"{self.address}: {parts:,} {what} can't be made of {found} without an empty one. Ask for fewer."
            )
        if method == "runs":
            groups = self._runs(todo, groups, parts)
        if groups is not None and not fresh:
            marks[todo] = _parts_of_groups(groups, marks)[groups[todo]]  # Appended rows join their group.
            todo = todo & (marks < 0)
        self._advance(1)

        if method == "ordered" and not fresh:
            marks[todo] = parts - 1
        elif groups is None and (strata.is_simple or method == "ordered"):
            deal(marks, todo, *strata.kinds(), shares, None if method == "ordered" else key)
        elif method == "ordered" and groups is not None:
            order_groups(marks, todo, groups, parts)
        elif todo.any() and groups is None:
            deal_several(marks, todo, strata, shares, key)
        elif todo.any() and groups is not None:
            place_groups(marks, todo, groups, strata, shares, key)
        self._advance(1)
        return record | ({"binned": binned} if binned else {})

    def _read_strata(self, names: list[str], chosen: Array, parts: int, *, fresh: bool) -> list[str]:
        """Read the columns, and return those of whole numbers that count as numbers."""
        binned = []
        for name in names:
            as_number = (
                None if fresh or self.old.get("stratify") is None else name in self.old.get("binned", ())
            )
            self._strata[name], is_binned = read_stratum(self.data, name, chosen, parts, as_number=as_number)
            binned += [name] * is_binned
        return binned

    def _all_strata(self, outer_folds: str | None) -> Strata:
        columns = list(self._strata.values())
        if outer_folds and outer_folds not in self._strata:
            columns.append(OneOf(read_keys(self.data, outer_folds)))
        return Strata(columns) if columns else Strata.of_codes(np.zeros(len(self.data), np.int8), 1)

    def _by_time(
        self, marks: Array, todo: Array, shares: Array, what: str, design: Design
    ) -> Sequence[float]:
        """Mark stretches of time, and return where they start."""
        if design.stratify:
            raise InputError(
                "order_by= makes each part a stretch of time, which leaves no choice to stratify with."
            )
        name = str(design.order_by)
        times, fresh = Times.of(self.data.with_column(name), name), marks.max(initial=-1) < 0
        (ticks, known), gap = times.read(), times.ticks_in(design.gap)
        if lost := np.count_nonzero(todo & ~known):
            self.warnings.append(f"{lost:,} rows have no value in {name!r}, and are not marked.")
        rows = np.flatnonzero(todo & known)
        timeline = (
            Timeline.cut(ticks[rows], shares, gap)
            if fresh
            else self._old_timeline(marks, ticks, known, len(shares), gap)
        )
        ticks = ticks[rows]
        if timeline is None:
            raise InputError(
                f"{self.address}: {len(shares):,} {what} can't be made of {len(np.unique(ticks)):,} different values "
                f"of {name!r} without an empty one. Ask for fewer."
            )
        in_gap = timeline.in_gap(ticks)
        self._rows_in_gap, rows, parts = int(in_gap.sum()), rows[~in_gap], timeline.parts(ticks[~in_gap])
        if design.group:
            groups = self._groups(design.group, todo)
            earlier = _parts_of_groups(groups, marks)[groups[rows]]
            stays = parts == np.where(earlier >= 0, earlier, main_parts(groups[rows], parts, len(shares)))
            if not stays.all():
                self.warnings.append(
                    f"{np.count_nonzero(~stays):,} rows lie in another stretch of {name!r} than most of their "
                    f"{design.group!r}, and are not marked."
                )
            rows, parts = rows[stays], parts[stays]
        if fresh and not np.bincount(parts, minlength=len(shares)).all():
            causes = [
                f"{key}={value!r}" for key, value in (("gap", design.gap), ("group", design.group)) if value
            ]
            raise InputError(
                f"{self.address}: {' with '.join(causes)} leaves one of the {what} empty. Ask for less."
            )
        marks[rows] = parts
        return timeline.starts

    def _old_timeline(self, marks: Array, ticks: Array, known: Array, parts: int, gap: float) -> Timeline:
        """Return the stretches as they were cut or, in a copy that has no record of that, as its rows show them."""
        later = [ticks[(marks >= part) & known] for part in range(1, parts) if "starts" not in self.old]
        if not all(map(len, later)):
            raise InputError(
                f"{self.address}: the last part of {self.name!r} has no rows, so it can't be extended. Mark it anew."
            )
        return Timeline(self.old.get("starts") or [one.min().item() for one in later], gap)

    def _groups(self, name: str, todo: Array) -> Array:
        keys = read_keys(self.data, name)
        groups, lost = keys.codes.astype(np.min_scalar_type(-len(todo) - len(keys.labels))), keys.codes < 0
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
        records = {name: mark for name, mark in self.data.marks.items() if name not in self._dropped} | {
            self.name: record
        }
        self.leaks += forgotten_groups(self.data, records, self.name, marks)
        strata, label = self._strata, self.data.columns.get("label")
        if not strata and label and label.classes and not label.shape:
            strata = {"label": OneOf(read_keys(self.data, "label"))}
        self._advance(1)
        return balance_report(
            self.name, marks, parts, strata, self._rows_in_gap, [*self.warnings, *self.leaks]
        )


def _are_same(key: str, recorded: Any, given: Any) -> bool:
    if key == "gap" and isinstance(recorded, str) and isinstance(given, str):
        return seconds_in(recorded) == seconds_in(given)
    return bool(recorded == given)


def _parts_of_groups(groups: Array, marks: Array) -> Array:
    known = np.full(int(groups.max()) + 1, -1, marks.dtype)
    known[groups[marks >= 0]] = marks[marks >= 0]
    return known


def no_marks(rows: int, parts: int) -> Array:
    """Return -1 for each row, in the narrowest type that can number the parts."""
    return np.full(rows, -1, np.min_scalar_type(-parts - 1))


def flags(codes: Array, wanted: Iterable[int]) -> Array:
    """Flag the codes that are among a few."""
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == code
    return found


def part_names(within: str | int | Iterable[str | int] | None) -> list[str] | None:
    """Return the argument `within` as a list of names. A fold's name is its number."""
    if within is None:
        return None
    return [
        str(part)
        for part in (within if isinstance(within, Iterable) and not isinstance(within, str) else [within])
    ]
