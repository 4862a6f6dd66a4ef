"""Marks each row as one part of a split."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.marks import Cut, Design, GroupChoice, LinkChoice, Split, in_order_of_time, nesting
from lumen_store.core.schema import StorageOptions, listing, whole_number
from lumen_store.core.spans import Array
from lumen_store.format.address import Address, Addresses
from lumen_store.marks.marking import MarkedStore, Marking, marking
from lumen_store.marks.report import BalanceReport
from lumen_store.plan.quotas import checked_fractions
from lumen_store.plan.randomness import Use
from lumen_store.views.dividing.assignment import Assignment, no_marks
from lumen_store.views.dividing.design import checked_design
from lumen_store.views.dividing.timeline import Timeline
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import outside_their_parts
from lumen_store.views.times import Gap


def mark_split(
    path: Addresses,
    fractions: Mapping[str, float] | None = None,
    *,
    stratify: str | Sequence[str] | None = None,
    group: GroupChoice = None,
    order_by: LinkChoice = None,
    gap: Gap | None = None,
    within: str | None = None,
    seed: int = 0,
    name: str = "split",
    overwrite: bool = False,
    extend: bool = False,
    drop_folds: bool = False,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> BalanceReport:
    """Divide a store's rows into named parts, in place. Return a `BalanceReport`.

    A call that names no `group` and no `order_by` takes over the store's links: those that earlier marks had.

    Args:
        fractions: Each part's share, such as `{"train": 0.8, "test": 0.2}`. With `extend`, it may be left out.
        stratify: Columns whose classes, lists of classes, quantiles or 0/1 labels each part gets its share of.
        group: A column whose equal values stay in one part, or several, each of which links rows.
            `False` says that rows are independent.
        order_by: A column of times or numbers. Each part is then a stretch of its values, wherever the rows lie,
            in the order of `fractions`, but with training first. `False` says that their order does not matter.
        gap: With `order_by`, leave the rows within this distance before each boundary unmarked: a number, a
            timedelta, or text such as "24h". By default it is the one that the store has for that column.
        within: Divide this part of the existing split, and leave the others as they are.
        seed: Fixes which rows go where.
        name: The column to write.
        overwrite: Replace an existing split, or an earlier division of `within`.
        extend: Mark the rows that were appended since, by every call that made the split, and move no other.
        drop_folds: Remove the fold sets that would otherwise hold rows from outside their parts.
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.

    Examples:
        >>> print(ls.mark_split("iris.zarr", {"train": 0.8, "test": 0.2}, stratify="label"))
        split  rows  setosa  versicolor  virginica
        train   120      40          40         40
        test     30      10          10         10
    """
    shares = None if fractions is None and extend else _checked(fractions)
    if not isinstance(within, str | None) or (overwrite and extend):
        raise InputError("within= names one part, and overwrite and extend exclude each other.")
    seed, asked = whole_number("seed", seed, 0), checked_design(stratify, group, order_by, gap)
    store = MarkedStore(path, sidecar, columns, storage_options)
    with marking(store, name, "parts", asked, progress=progress) as job:
        if extend or shares is None:
            parts = _Parts.stored(job, seed, "extend", within)
            parts.extend(shares, within)
        elif within:
            parts = _Parts.stored(job, seed, "divide", within)
            parts.divide(within, shares, overwrite=overwrite)
        elif name in job.data.columns and not overwrite:
            raise _exists(job)
        else:
            parts = _Parts.new(job, seed, shares)
        sides = Keys(parts.codes, parts.names)
        _guard_folds(job, parts.split, sides, drop=drop_folds)
        return job.write(parts.split, sides)


def _checked(fractions: object) -> dict[str, float]:
    if not isinstance(fractions, Mapping) or not all(isinstance(part, str) and part for part in fractions):
        raise InputError(
            f'fractions={fractions!r} must be a dict by name, such as {{"train": 0.8, "test": 0.2}}.'
        )
    return dict(zip(fractions, checked_fractions(fractions.values(), fractions).tolist(), strict=True))


def _exists(job: Marking) -> ExistsError:
    return ExistsError(
        f"{job.address} has a column {job.name!r} already. Divide one part with within=, mark appended rows "
        "with extend=True, replace it with overwrite=True, or choose another name=."
    )


@dataclass
class _Parts:
    """A split as it is being made: its record, and each row's place in `names`, or -1."""

    job: Marking
    seed: int
    split: Split
    codes: Array
    names: list[str]

    @classmethod
    def new(cls, job: Marking, seed: int, fractions: dict[str, float]) -> _Parts:
        """Divide all rows."""
        rows = len(job.data)
        cut = replace(job.new_cut(rows, "random", seed), fractions=fractions)
        parts = cls(job, seed, Split(cut), no_marks(rows, 1), [])
        parts.split = Split(parts._fill(cut, parts.codes < 0, draw=0, is_new=True))
        return parts

    @classmethod
    def stored(cls, job: Marking, seed: int, verb: str, within: str | None) -> _Parts:
        """Return the split that the store has. A division may go to a new column."""
        source = "split" if within and job.name not in job.data.columns else job.name
        if source not in job.data.columns:
            raise InputError(f"{job.address} has no split to {verb}. Mark one first.")
        split = job.data.marks.get(source) or Split.of_source(len(job.data))
        if not isinstance(split, Split):
            raise _exists(job)
        sides = job.rows.sides(source)
        return cls(job, seed, split, sides.codes.copy(), list(map(str, sides.labels)))

    def divide(self, part: str, fractions: dict[str, float], *, overwrite: bool) -> None:
        """Divide one part. With `overwrite`, the parts that were divided off it return to it first."""
        earlier = self.split.divisions.get(part, ())
        own = earlier[-1].own if earlier else ()
        taken = [name for name in fractions if name in self.names and name != part]
        if taken and not overwrite:
            raise ExistsError(
                f"{self.job.address}: the split has the part {listing(taken)} already. "
                "Choose another name, or pass overwrite=True."
            )
        self._require_part(part)
        pooled = [part, *own] if overwrite else [part]
        todo = self._rows_in(pooled)
        if overwrite and earlier:
            todo |= (self.codes < 0) & self._old_gap(part, earlier[-1])
        added = {name for name in fractions if name not in self.names}
        cut = self.job.new_cut(self.split.rows, "random", self.seed)
        cut = replace(cut, fractions=fractions, own=tuple(sorted({*added, *own})))
        cut = self._fill(cut, todo, draw=len(self.split.divisions) + 1, is_new=True)
        self._record(part, (cut,) if overwrite else (*earlier, cut))
        self._drop_empty([name for name in pooled if name not in fractions])

    def extend(self, fractions: dict[str, float] | None, part: str | None) -> None:
        """Repeat every call for the rows that were appended since.

        The user's arguments are those of the call that `fractions` and `part` name, or else of all.
        """
        named = None if fractions is None and part is None else self._call(fractions, part)

        def repeated(old: Cut) -> Cut:
            cut = self.job.extended_cut(old, self.job.asked if named in (None, old) else Design())
            shares = fractions if fractions and old is named else old.fractions
            return replace(cut, rows=len(self.codes), fractions=shares)

        before, self.split = self.split, self.split.edited(repeated)
        self.split = replace(self.split, cut=self._extend_all_rows(self.split.cut, before.rows))
        for divided, calls in before.divisions.items():
            for old, cut in zip(calls, self.split.divisions[divided], strict=True):
                todo = self._rows_in([divided])
                todo[: old.rows] = False
                self._fill(cut, todo, draw=len(before.divisions) + 1, is_new=False)
        self._drop_empty(list(before.divisions))

    def _call(self, fractions: dict[str, float] | None, part: str | None) -> Cut:
        if part is None:
            return self.split.cut
        for cut in reversed(self.split.divisions.get(part, ())):
            if fractions is None or cut.fractions.keys() == fractions.keys():
                return cut
        raise InputError(
            f"{self.job.address}: {part!r} was never divided in this way, so there is no such call to repeat. "
            "Leave out fractions and within=, to repeat every call."
        )

    def _extend_all_rows(self, cut: Cut, first_row: int) -> Cut:
        todo = self.codes < 0
        todo[:first_row] = False
        together = self.job.rows.links.together(cut.design)
        if together and not cut.design.order_by:
            self._join_groups(todo, cut, together)
        if cut.fractions:
            return self._fill(cut, todo, draw=len(self.split.divisions), is_new=False)
        if todo.any():
            raise InputError(
                f"{self.job.address}: the split came with the data, so it has no fractions to repeat. Give some."
            )
        return cut

    def _fill(self, cut: Cut, todo: Array, *, draw: int, is_new: bool) -> Cut:
        """Give the rows that `todo` flags the parts of a call, and return its record."""
        parts = in_order_of_time(cut.fractions) if cut.design.order_by else list(cut.fractions)
        self.names += [part for part in parts if part not in self.names]
        self.codes = self.codes.astype(no_marks(0, len(self.names)).dtype, copy=False)
        marks, shares = (
            no_marks(len(self.codes), len(parts)),
            np.array([cut.fractions[part] for part in parts]),
        )
        for number, part in enumerate([] if is_new else parts):
            # Rows that were divided off a part later still count towards its share.
            marks[self._rows_in(self.split.family(part, cut)) & ~todo] = number
        key = (self.seed, Use.SPLIT, draw)
        done = self.job.assigner.assign(Assignment(marks, todo, shares, cut, self.job.asked, key))
        self.codes[todo] = -1
        for number, part in enumerate(parts):
            chosen = todo & (marks == number)
            if is_new and not chosen.any():
                raise InputError(
                    f"{self.job.address}: {shares[number]:g} of {np.count_nonzero(todo):,} rows leaves "
                    f"{part!r} empty. Give it a larger fraction."
                )
            self.codes[chosen] = self.names.index(part)
        return done

    def _record(self, part: str, calls: tuple[Cut, ...]) -> None:
        self.split = replace(self.split, divisions={**self.split.divisions, part: calls})

    def _require_part(self, part: str) -> None:
        if not self.split.family(part, self.split.cut) & set(self.names):
            raise InputError(
                f"{self.job.address}: the split has no part {part!r}. Its parts are {listing(self.names)}."
            )

    def _rows_in(self, parts: Iterable[str]) -> Array:
        return Keys(self.codes, self.names).among(
            self.names.index(part) for part in parts if part in self.names
        )

    def _old_gap(self, part: str, old: Cut) -> Array | bool:
        """Flag the times that an earlier division of a part left out, unless another call may have done so too."""
        top = self.split.cut.design
        others = [calls[-1] for name, calls in self.split.divisions.items() if name != part]
        is_shared = (top.order_by and top.group) or any(cut.design.order_by for cut in others)
        if is_shared or not (old.design.order_by and old.design.gap and old.starts):
            return False
        ticks = self.job.rows.ticks(old.design.order_by)
        in_gap: Array = (
            Timeline(old.starts, ticks.times.ticks_in(old.design.gap)).in_gap(ticks.values) & ticks.known
        )
        in_gap[old.rows :] = False
        return in_gap

    def _join_groups(self, todo: Array, cut: Cut, together: Sequence[str]) -> None:
        """Put appended rows in their group's part, where that is one that the call did not make."""
        groups = self.job.rows.groups(together).codes
        made = [name for part in cut.fractions for name in self.split.family(part, cut)]
        elsewhere = (self.codes >= 0) & (groups >= 0) & ~self._rows_in(made)
        known = np.full(int(groups.max(initial=0)) + 2, -1, self.codes.dtype)
        known[groups[elsewhere]] = self.codes[elsewhere]
        self.codes[todo] = known[groups[todo]]
        todo &= self.codes < 0

    def _drop_empty(self, parts: list[str]) -> None:
        """Drop the names of those of some parts that were divided away."""
        kept = [name for name in self.names if name not in parts or self._rows_in([name]).any()]
        if kept != self.names:
            numbers = [kept.index(name) if name in kept else -1 for name in self.names]
            self.codes, self.names = np.array([*numbers, -1], self.codes.dtype)[self.codes], kept


def _guard_folds(job: Marking, split: Split, sides: Keys, *, drop: bool) -> None:
    """Refuse a split that leaves held-out rows inside folds, or drop those folds."""
    job.rows.put(job.name, split, sides)
    spoiled = []
    for name in job.rows.marks:
        around = nesting(job.rows.marks, name)
        if not around or around[-1].split not in (None, job.name):
            continue
        # Folds that were made before any split must lie in the part that is trained on.
        leak = outside_their_parts(job.rows, name, around[-1], job.name)
        if leak and not (drop and name in job.change.manifest.columns):
            raise InputError(
                f"{job.address}: with this split, the mark {leak}, where they would be trained on. Pass "
                "drop_folds=True (--drop-folds) to remove those folds, then mark folds again."
            )
        if leak:
            spoiled.append(name)
    for name in spoiled:
        job.drop(name)
