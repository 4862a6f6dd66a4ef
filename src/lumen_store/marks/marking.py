"""What splits and folds share: the lock, the design, and writing the column."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn, TypeVar

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Cut, Design, Mark, Split
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Column, StorageOptions, listing
from lumen_store.core.spans import Array
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table
from lumen_store.format.address import Address, Addresses
from lumen_store.marks.copies.recording import extend_searches
from lumen_store.marks.report import BalanceReport, balance_report
from lumen_store.views.dividing.assignment import Assigner
from lumen_store.views.dividing.dealing import BLOCK
from lumen_store.views.dividing.design import with_links
from lumen_store.views.dividing.strata import OneOf, Stratum
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import Leak, LinkedRows, cure, refusal_notes
from lumen_store.views.times import seconds_in
from lumen_store.write.adding import editing, write_column
from lumen_store.write.change import Change
from lumen_store.write.destination import check_column
from lumen_store.write.guard import settle

T = TypeVar("T")

_STAGES = 4


@dataclass(frozen=True)
class MarkedStore:
    """The arguments that say which data is marked, and where the mark goes."""

    path: Addresses
    sidecar: Address | None
    columns: Iterable[str] | None
    storage_options: StorageOptions | None


@contextmanager
def marking(store: MarkedStore, name: str, what: str, asked: Design, *, progress: bool) -> Iterator[Marking]:
    """Yield a marking under the store's lock, and commit it. `what` is the word for its sides."""
    check_column(name, Column(bool))
    columns = store.columns or asked.columns or None
    with (
        editing(store.path, store.sidecar, columns, store.storage_options) as (change, table),
        progress_bar(progress, "Marking", _STAGES) as advance,
    ):
        table.shown = tuple(table.columns)
        job = Marking(change, table, name, what, asked, advance)
        if asked.group is not False:
            extend_searches(change, table, job.rows, progress=False)
        yield job


class Marking:
    """One mark in the making.

    Attributes:
        asked: The design as the user gave it.
        old: The mark of that name, if there is one.
    """

    def __init__(
        self,
        change: Change,
        table: Table,
        name: str,
        what: str,
        asked: Design,
        advance: Callable[[int], None],
    ) -> None:
        self.change, self.name, self.asked, self.address = change, name, asked, table.address
        self._table = table
        self.data = StoreNode(table)
        self.rows = LinkedRows.of(self.data)
        self.old = table.marks.get(name)
        self.assigner = Assigner(self.data, self.rows, self.address, what, advance)

    def new_cut(self, rows: int, method: str, seed: int) -> Cut:
        """Return the record of this call, with the links that it takes over."""
        design = self._linked(self.asked)
        return Cut(rows, design, method, seed, inherited=design.names_a_link and not self.asked.names_a_link)

    def extended_cut(self, old: Cut, asked: Design) -> Cut:
        """Return the record of an earlier call that this one repeats, refusing arguments that contradict it."""
        was = old.design
        if asked.stratify and old.method != "source":
            self.same_as("stratify", was.stratify, asked.stratify)
        order_by = self._link("order_by", was.order_by, asked.order_by)
        gap = self.same_as("gap", was.gap, asked.gap) if was.order_by and order_by else asked.gap
        group = self._link("group", was.group, asked.group)
        design = Design(asked.stratify or was.stratify, group, order_by, gap)
        if design.names_a_link and (group, order_by) == (was.group, was.order_by):
            return replace(old, design=design)  # The store may have forgotten these links since.
        if order_by is False and was.order_by:
            old = replace(old, method="random", starts=None)
        return replace(old, design=self._linked(design, takes_gap=False))

    def _link(self, argument: str, was: T, asked: T) -> T:
        if was and asked:
            return self.same_as(argument, was, asked)
        return was if asked is None else asked

    def _linked(self, design: Design, *, takes_gap: bool = True) -> Design:
        """Return a design with the store's links, and add its own to those."""
        linked = with_links(design, self.rows, self.address)
        if not takes_gap:  # The rows that are marked already have none.
            linked = replace(linked, gap=design.gap)
        self.rows.links = self.rows.links.with_those_of(linked)
        self.change.manifest.links = self.change.manifest.links.with_those_of(linked)
        return linked

    def same_as(self, argument: str, recorded: T, given: T | None) -> T:
        """Return a setting of the mark that is being extended, if the call does not contradict it."""
        is_same = given is None or given == recorded
        if argument == "gap" and isinstance(recorded, str) and isinstance(given, str):
            is_same = seconds_in(recorded) == seconds_in(given)
        if not is_same:
            raise InputError(
                f"{self.address}: {self.name!r} was marked with {argument}={recorded!r}, so it can't be extended "
                f"with {argument}={given!r}. Leave that out, or mark all rows anew with overwrite=True."
            )
        return recorded

    def drop(self, mark: str) -> None:
        """Remove another mark."""
        self.change.drop_column(mark)
        del self.rows.marks[mark]

    def write(self, mark: Mark, sides: Keys) -> BalanceReport:
        """Store the mark unless it leaks, and report on it."""
        codes = sides.codes
        column = Column(codes.dtype, classes=sides.labels if isinstance(mark, Split) else None)
        blocks = (codes[start : start + 8 * BLOCK] for start in range(0, len(codes), 8 * BLOCK))
        write_column(self.change, self.name, column, blocks)
        self.change.manifest.marks[self.name] = mark
        self.rows.put(self.name, mark, sides)
        found = settle(self.change, self._table, self.rows)
        if self.name in found:
            self._refuse(found[self.name])
        notes = [*self.assigner.notes, *refusal_notes(found.values(), self.rows.marks)]
        self.assigner.advance(1)
        return balance_report(self.name, self.rows, self._strata(), self.assigner.rows_in_gap, notes)

    def _refuse(self, leak: Leak) -> NoReturn:
        remedy = cure(leak, self.old) if self.old else ""
        if (
            leak.kind == "group"
            and self.asked.group
            and leak.column not in self.rows.links.together(self.asked)
        ):
            remedy = (
                f"The groups {self.asked.group_argument!r} cross those. Leave group= out, to keep each {leak.column!r} "
                f"together; or let the store forget that link first, with unlink(path, {leak.column!r})."
            )
        raise InputError(f"{self.address}: nothing was changed, since the mark {leak}. {remedy}".rstrip())

    def _strata(self) -> Mapping[str, Stratum]:
        label = self.data.columns.get("label")
        if not self.assigner.strata and label and label.classes and not label.shape:
            return {"label": OneOf(self.rows.keys("label"))}
        return self.assigner.strata

    def within(self, split: str, parts: Sequence[str]) -> Array:
        """Flag the rows in some parts of a split."""
        sides = self.rows.sides(split)
        names = list(map(str, sides.labels))
        if unknown := [part for part in parts if part not in names]:
            raise InputError(
                f"{self.address}: the split {split!r} has no part {listing(unknown)}. "
                f"Its parts are {listing(names)}; name some with within=."
            )
        return sides.among(map(names.index, parts))
