"""Gives rows their parts, by a design."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Cut, Design
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.engine.node import Node
from lumen_store.views.dividing.dealing import deal
from lumen_store.views.dividing.design import choices
from lumen_store.views.dividing.grouping import order_groups, place_groups
from lumen_store.views.dividing.several import deal_several
from lumen_store.views.dividing.strata import OneOf, Strata, Stratum, read_stratum
from lumen_store.views.dividing.timeline import Timeline, main_parts
from lumen_store.views.leaks import LinkedRows
from lumen_store.views.times import Ticks

# With fewer runs than this in a fold, one run more or less would unbalance it.
_RUNS_A_FOLD = 20
_MOST_OVERFILL = 1.5


@dataclass(frozen=True, eq=False)
class Assignment:
    """Rows to be given parts.

    Attributes:
        marks: Each row's part, or -1. It is filled in.
        todo: Flags the rows to fill in.
        cut: How to do it. Where `marks` has parts already, it says how those were made.
        asked: The design as the user gave it, without the store's links.
        key: Fixes the draw.
        outer_folds: A column within each of whose values the parts are balanced too.
        units: For each row, what it must stay with if it has no group.
    """

    marks: Array
    todo: Array
    shares: Array
    cut: Cut
    asked: Design
    key: tuple[int, ...]
    outer_folds: str | None = None
    units: Array | None = None


@dataclass
class Assigner:
    """Carries out tasks on some rows, and collects what a report says of them.

    Attributes:
        what: What messages call the parts.
        advance: Is told of each stage that a task has passed, of three.
    """

    data: Node
    rows: LinkedRows
    address: str
    what: str
    advance: Callable[[int], None] = lambda stages: None
    strata: dict[str, Stratum] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows_in_gap: int = 0

    def assign(self, task: Assignment) -> Cut:
        """Fill in a task's marks, and return the record of that."""
        is_fresh = bool(task.marks.max(initial=-1) < 0)
        if order_by := task.cut.design.order_by:
            starts = self._by_time(task, self.rows.ticks(order_by), is_fresh)
            self.advance(3)
            return replace(task.cut, method="ordered", starts=starts)
        binned = self._read_strata(task, is_fresh)
        self.advance(1)
        groups = self._groups(task)
        if is_fresh:
            self._require_short_chains(task, groups)
            self._require_enough(task, groups)
        if task.cut.method == "runs":
            groups = self._runs(task, groups)
        if groups is not None and not is_fresh:  # Appended rows join their group.
            task.marks[task.todo] = _parts_of_groups(groups, task.marks)[groups[task.todo]]
            task = replace(task, todo=task.todo & (task.marks < 0))
        self.advance(1)
        if task.cut.method == "ordered" and not is_fresh:
            task.marks[task.todo] = len(task.shares) - 1
        elif task.todo.any():
            self._place(task, groups)
        self.advance(1)
        return replace(task.cut, binned=binned)

    def _refuse(self, task: Assignment, problem: str) -> NoReturn:
        raise InputError(f"{self.address}: {problem}{choices(task.asked, task.cut.design)}")

    def _require_short_chains(self, task: Assignment, groups: Array | None) -> None:
        """Refuse columns that, through chains, link more rows than the largest part has room for."""
        names = self.rows.links.together(task.cut.design)
        if groups is None or len(names) < 2 or not task.todo.any():
            return
        sizes = np.bincount(groups[task.todo])
        largest, rows = int(sizes.max()), np.count_nonzero(task.todo)
        # It may overfill its part, but must leave the others half of their share.
        room = min(_MOST_OVERFILL * task.shares.max(), (1 + task.shares.max()) / 2) * rows
        chain = task.todo & (groups == sizes.argmax())
        values = {name: self.rows.groups([name]) for name in names}
        linked = {name: np.unique(keys.codes[chain & (keys.codes >= 0)]) for name, keys in values.items()}
        if largest > room and all(len(codes) != 1 for codes in linked.values()):
            shown = "; ".join(
                f"{name} {listing([values[name].labels[code] for code in codes], most=5)}"
                for name, codes in linked.items()
            )
            self._refuse(
                task,
                f"{listing(names)} link {largest:,} of the {rows:,} rows in one chain, which is too many for the "
                f'{self.what} to be filled: {shown}. Look for a value that stands for "unknown", and make it missing. '
                "Or group by fewer columns, once the store has forgotten the others, by unlink(path, column).",
            )

    def _require_enough(self, task: Assignment, groups: Array | None) -> None:
        count = np.count_nonzero(task.todo if groups is None else np.bincount(groups[task.todo]))
        if count < len(task.shares):
            group = task.cut.design.group_argument
            found = f"{count:,} groups in {group!r}" if group else f"{count:,} rows"
            problem = f"{len(task.shares):,} {self.what} can't be made of {found} without an empty one."
            self._refuse(task, f"{problem} Ask for fewer.")

    def _place(self, task: Assignment, groups: Array | None) -> None:
        marks, todo, shares = task.marks, task.todo, task.shares
        strata, is_ordered = self._all_strata(task), task.cut.method == "ordered"
        if groups is not None and is_ordered:
            order_groups(marks, todo, groups, len(shares))
        elif groups is not None:
            place_groups(marks, todo, groups, strata, shares, task.key)
        elif is_ordered or strata.is_simple:
            deal(marks, todo, *strata.kinds(), shares, None if is_ordered else task.key)
        else:
            deal_several(marks, todo, strata, shares, task.key)

    def _read_strata(self, task: Assignment, is_fresh: bool) -> tuple[str, ...]:
        """Read the columns, and return those of whole numbers that count as numbers."""
        self.strata, binned = {}, []
        for name in task.cut.design.stratify:
            as_number = None if is_fresh or task.cut.method == "source" else name in task.cut.binned
            chosen = task.todo | (task.marks >= 0)
            stratum, is_binned = read_stratum(self.data, name, chosen, len(task.shares), as_number=as_number)
            self.strata[name] = stratum
            if is_binned:
                binned.append(name)
        return tuple(binned)

    def _all_strata(self, task: Assignment) -> Strata:
        columns = list(self.strata.values())
        if task.outer_folds and task.outer_folds not in self.strata:
            columns.append(OneOf(self.rows.keys(task.outer_folds)))
        return Strata(columns) if columns else Strata.of_codes(np.zeros(len(task.marks), np.int8), 1)

    def _groups(self, task: Assignment) -> Array | None:
        """Return the number of what each row must stay with, if some must."""
        names = self.rows.links.together(task.cut.design)
        if not names:
            return task.units
        keys = self.rows.groups(names)
        lost = keys.codes < 0
        if not lost.any():
            return keys.codes
        groups = keys.codes.astype(np.min_scalar_type(-len(task.todo) - len(keys.labels)))
        alone = np.arange(np.count_nonzero(lost)) if task.units is None else task.units[lost]
        groups[lost] = len(keys.labels) + alone
        if count := np.count_nonzero(lost & task.todo):
            self.notes.append(f"{count:,} rows have no value in {names[0]!r}; each is a group of its own.")
        return groups

    def _runs(self, task: Assignment, groups: Array | None) -> Array:
        """Return each row's run: a chunk, or less where there are few. A group goes with its first row."""
        rows = np.arange(len(task.todo))
        if groups is not None:
            _, first, members = np.unique(groups, return_index=True, return_inverse=True)
            rows = first[members]
        size, wanted = self.data.geometry(None).chunk_rows, _RUNS_A_FOLD * len(task.shares)
        while size > 1 and np.count_nonzero(np.bincount(rows[task.todo] // size)) < wanted:
            size //= 2
        return rows // size

    def _by_time(self, task: Assignment, ticks: Ticks, is_fresh: bool) -> tuple[float, ...]:
        """Mark stretches of time, and return where they start."""
        design = task.cut.design
        if design.stratify or task.cut.method == "runs":
            option = "no choice to stratify with" if design.stratify else 'no room for method="runs"'
            self._refuse(
                task, f"each of the {self.what} is a stretch of time, which leaves {option}. Leave it out."
            )
        if lost := np.count_nonzero(task.todo & ~ticks.known):
            self.notes.append(f"{lost:,} rows have no value in {design.order_by!r}, and are not marked.")
        rows = np.flatnonzero(task.todo & ticks.known)
        values = ticks.values[rows]
        timeline = self._new_timeline(task, ticks, values) if is_fresh else self._old_timeline(task, ticks)
        in_gap = timeline.in_gap(values)
        self.rows_in_gap += int(in_gap.sum())
        rows, parts = rows[~in_gap], timeline.parts(values[~in_gap])
        if self.rows.links.together(design):
            stays = self._with_their_group(task, rows, parts)
            rows, parts = rows[stays], parts[stays]
        if is_fresh and not np.bincount(parts, minlength=len(task.shares)).all():
            named = {"gap": design.gap, "group": design.group_argument}
            causes = " with ".join(f"{key}={value!r}" for key, value in named.items() if value)
            self._refuse(task, f"{causes} leaves one of the {self.what} empty. Ask for less.")
        task.marks[rows] = parts
        return tuple(timeline.starts)

    def _new_timeline(self, task: Assignment, ticks: Ticks, values: Array) -> Timeline:
        timeline = Timeline.cut(values, task.shares, ticks.times.ticks_in(task.cut.design.gap))
        if timeline is None:
            found = f"{len(np.unique(values)):,} different values of {ticks.times.name!r}"
            problem = f"{len(task.shares):,} {self.what} can't be made of {found} without an empty one."
            self._refuse(task, f"{problem} Ask for fewer.")
        return timeline

    def _old_timeline(self, task: Assignment, ticks: Ticks) -> Timeline:
        """Return the stretches as they were cut or, in a copy that has no record of that, as its rows show them."""
        gap = ticks.times.ticks_in(task.cut.design.gap)
        if task.cut.starts is not None:
            return Timeline(task.cut.starts, gap)
        later = [ticks.values[(task.marks >= part) & ticks.known] for part in range(1, len(task.shares))]
        if not all(map(len, later)):
            self._refuse(
                task, f"the last of the {self.what} has no rows, so it can't be extended. Mark anew."
            )
        return Timeline([one.min().item() for one in later], gap)

    def _with_their_group(self, task: Assignment, rows: Array, parts: Array) -> Array:
        """Flag the rows that lie in the stretch of time that their group belongs to."""
        groups, design = self._groups(task), task.cut.design
        assert groups is not None
        earlier = _parts_of_groups(groups, task.marks)[groups[rows]]
        main = main_parts(groups[rows], parts, len(task.shares))
        stays: Array = parts == np.where(earlier >= 0, earlier, main)
        if stays.all():
            return stays
        problem = (
            f"{np.count_nonzero(~stays):,} rows lie in another stretch of {design.order_by!r} than most of their "
            f"{listing(self.rows.links.together(design))}"
        )
        if design.group and not task.asked.names_a_link and not self._were_named_together(design):
            both = f"group={design.group_argument!r} and order_by={design.order_by!r}"
            self._refuse(task, f"{problem}, so both links can't hold. Naming {both} leaves those rows out.")
        self.notes.append(f"{problem}, and are not marked.")
        return stays

    def _were_named_together(self, design: Design) -> bool:
        earlier = (
            cut.design for mark in self.rows.marks.values() for cut in mark.cuts() if not cut.inherited
        )
        return any((one.group, one.order_by) == (design.group, design.order_by) for one in earlier)


def _parts_of_groups(groups: Array, marks: Array) -> Array:
    known = np.full(int(groups.max(initial=0)) + 1, -1, marks.dtype)
    known[groups[marks >= 0]] = marks[marks >= 0]
    return known


def no_marks(rows: int, parts: int) -> Array:
    """Return -1 for each row, in the narrowest type that can number the parts."""
    return np.full(rows, -1, np.min_scalar_type(-parts - 1))
