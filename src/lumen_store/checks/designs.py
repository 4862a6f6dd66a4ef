"""Checks each mark against what it was made to respect: its groups, its order in time and its gap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lumen_store.checks.findings import Finding, disagreeing
from lumen_store.dataset.keys import Keys, read_keys
from lumen_store.dataset.sides import Record, designs, family, has_own_design, named, outermost
from lumen_store.dataset.times import Times, time_columns, too_early
from lumen_store.errors import InputError
from lumen_store.reader.store import StoreNode
from lumen_store.spans import Array

# Other times, such as a date of birth, need not order the rows.
_ROW_TIMES = ("time", "timestamp", "date", "datetime")


@dataclass
class DesignCheck:
    """Collects findings, mark by mark. `data` shows all columns; `group` stands in for each mark's own."""

    data: StoreNode
    group: str | None
    leaks: list[Finding] = field(default_factory=list)
    straddling: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def check(self, name: str, sides: Keys) -> None:
        """Check one mark."""
        mark = self.data.marks.get(name, {})
        if new := len(self.data) - mark.get("rows", len(self.data)):
            self.notes.append(
                f"{new:,} rows were appended after {name!r} was marked. Mark again with extend=True."
            )
        self.leaks += self._outside_their_parts(name, mark, sides)
        if mark and (outer := outermost(self.data.marks, name)) is not mark:
            self.leaks += self._outside_their_parts(name, outer, sides)
        for design in designs(mark):
            self._check_time(name, design, _as_cut(sides, design, mark))
        if mark.get("method") == "ordered" and not mark.get("order_by"):
            self._check_stored_order(name, mark, sides)
        for group, keeper in ({self.group: ""} if self.group else named(self.data.marks, "group")).items():
            if group not in self.data.columns:
                self.notes += [
                    f"{name!r} was made with group={group!r}, which the store lacks, so that is not checked."
                ] * (name == keeper)
                continue
            members = read_keys(self.data, group)
            found = self._straddling(name, members, sides)
            binding = [one for one in designs(mark) if one.get("group") == group]
            if (
                self.group
                or not has_own_design(mark)
                or (binding and not any(one.get("order_by") for one in designs(mark)))
            ):
                self.straddling += found
            elif own := [
                f for one in binding for f in self._straddling(name, members, _as_cut(sides, one, mark))
            ]:
                self.straddling += own
            elif found:
                self.notes.append(
                    f"{len(found):,} groups of {group!r}, which {keeper!r} keeps together, lie on two sides of "
                    f"{name!r}. That mark has a group or an order of its own, so this is no leak in itself."
                )

    def _straddling(self, name: str, members: Keys, sides: Keys) -> list[Finding]:
        known = np.argsort(members.codes, kind="stable")[np.count_nonzero(members.codes < 0) :]
        return list(disagreeing(name, known, members.codes[known], sides, members.labels))

    def _check_time(self, name: str, design: Record, sides: Keys) -> None:
        if not (order_by := design.get("order_by")):
            return
        if order_by not in self.data.columns:
            self.notes.append(
                f"{name!r} was made with order_by={order_by!r}, which the store lacks, so that is not checked."
            )
            return
        times = Times.of(self.data, order_by)
        ticks, known = times.read()
        late = too_early(sides.codes, ticks, known, 0, strictly=True)
        try:
            gap = times.ticks_in(design.get("gap"))
        except InputError as error:  # A copy may have the column in another type.
            gap = 0
            self.notes.append(f"The gap of {name!r} is not checked. {error}")
        close = too_early(sides.codes, ticks, known, gap, strictly=True) & ~late
        self.leaks += _found(name, sides, late, f"are not before a later part in {order_by!r}")
        self.leaks += _found(
            name,
            sides,
            close,
            f"lie within the gap of {design.get('gap')} in {order_by!r} before a later part",
        )

    def _check_stored_order(self, name: str, mark: Record, sides: Keys) -> None:
        """Folds that were cut in the rows' own order leak if that follows none of the store's times."""
        late = {
            column: too_early(sides.codes, *Times.of(self.data, column).read(), 0, strictly=False)
            for column in time_columns(self.data)
        }
        is_unordered = all(flags.any() for flags in late.values()) and not (
            mark.get("group") or mark.get("stratify")
        )
        for column, flags in late.items():
            for found in _found(
                name, sides, flags, f"lie after the start of a later fold in {column!r}; mark with order_by="
            ):
                if is_unordered and column.casefold() in _ROW_TIMES:
                    self.leaks.append(found)
                else:
                    self.notes.append(f"In {name!r}, {found}.")

    def _outside_their_parts(self, name: str, mark: Record, folds: Keys) -> Iterator[Finding]:
        """Yield the rows in folds whose part of the split the folds should not cover."""
        split = mark.get("split") or "split"
        if mark.get("kind") == "fold" and split in self.data.columns:
            parts = read_keys(self.data, split)
            strays = [
                code
                for code, part in enumerate(parts.labels)
                if str(part) not in (mark.get("within") or ["train"])
            ]
            if len(rows := np.flatnonzero((folds.codes >= 0) & np.isin(parts.codes, strays))):
                found = [parts.labels[code] for code in np.unique(parts.codes[rows])]
                yield Finding(f"{name} and {split}", rows.tolist(), found)


def _found(name: str, sides: Keys, flags: Array, problem: str) -> Iterator[Finding]:
    if len(rows := np.flatnonzero(flags)):
        yield Finding(
            name,
            rows.tolist(),
            [sides.labels[code] for code in np.unique(sides.codes[rows])],
            problem=problem,
        )


def _as_cut(sides: Keys, design: Record, mark: Record) -> Keys:
    """Return the sides as one call made them, in its order. A part that was divided later counts whole."""
    if "fractions" not in design:
        return sides
    parts = list(design["fractions"])
    codes = np.full(len(sides.labels) + 1, -1, sides.codes.dtype)
    for number, part in enumerate(parts):
        related = family(part, design, mark)
        codes[[code for code, label in enumerate(sides.labels) if label in related]] = number
    return Keys(codes[sides.codes], parts)
