"""`audit`: everything by which held-out data can reach training."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lumen_store.core.chains import sets_of
from lumen_store.core.errors import InputError
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Column, StorageOptions, is_identifier, listing, require_columns
from lumen_store.core.spans import Index
from lumen_store.dataset.opening import open_table
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table, recorded_masks
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.format.address import Address, Addresses
from lumen_store.marks import audit_page
from lumen_store.marks.audit_report import AuditReport
from lumen_store.marks.findings import Finding, disagreeing
from lumen_store.marks.link_audit import LinkAudit
from lumen_store.marks.near_copies import holds_content, near_copies
from lumen_store.marks.suspects import Label, LabelAudit
from lumen_store.views.column import ColumnArray
from lumen_store.views.digests import DIGEST, are_missing, digests, first_equals, stored_form
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import LinkedRows
from lumen_store.views.selection import select

_ERASE = "erase the copies that `duplicates` lists, with delete_rows"


def audit(
    path: Addresses,
    *,
    columns: Iterable[str] | None = None,
    label: str | None = None,
    group: str | None = None,
    sidecar: Address | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
    tag: str | None = None,
    accept: Iterable[str] = (),
) -> AuditReport:
    """Look for leaks across every split and fold, and return an `AuditReport`.

    Identical rows on two sides, and a mark that breaks a link, are proven leaks. Near copies on two sides, a group
    that nobody declared, and a column that gives the label away are suspect.

    Args:
        columns: What makes a row. By default the store's images, if it has any. Otherwise all but the marks, the
            label, the groups, identifiers such as `id` and `path`, and columns that were added later, such as
            predictions.
        label: By default the column `label`, if there is one.
        group: A column that every mark must keep together. The store's own links are checked in any case.
        sidecar: A store that holds this one's added columns and marks.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.
        tag: Check the version that has this name.
        accept: Columns whose suspect findings you have ruled out. The report still lists them.

    Examples:
        >>> report = ls.mark_folds("iris.zarr", 6, method="ordered")
        >>> ls.audit("iris.zarr").ok  # Two flowers have the same measurements, and are now in two folds.
        False
    """
    table = open_table(
        path, columns=columns, storage_options=storage_options, sidecar=sidecar, tag=tag, decode_cf=None
    )
    data = StoreNode(table)
    label = "label" if label is None and "label" in table.columns else label
    accepted = require_columns(accept, table.columns, table.address)
    require_columns(filter(None, (label, group)), table.columns, table.address)
    marks = [name for name in table.columns if name in table.marks or name in ("split", "fold")]
    others = {*marks, *table.links.groups, *table.links.copies, label, group}
    compared = _content(table, others) if columns is None else list(table.shown)
    if not compared:
        raise InputError(f"{table.address} has only marks, labels and groups. Name the columns to compare.")

    job = _Audit(data, LinkedRows.of(data), marks, label, progress)
    firsts = job.first_equal_rows(compared)
    links = LinkAudit(job.rows, group)
    for name in marks:
        links.check(name)
    proven = sorted([*job.identical(firsts, compared), *links.findings], key=lambda one: one.rows[0])
    open_columns = [
        name for name in table.shown if name not in others and name not in recorded_masks(table.provenance)
    ]
    suspect = [*job.near_copies(open_columns), *job.too_telling(open_columns)]
    findings = job.with_paths([*proven, *(replace(one, accepted=one.column in accepted) for one in suspect)])
    return AuditReport(
        table.address,
        compared,
        marks,
        sets_of(firsts),
        findings,
        job.with_paths(list(job.conflicts(firsts))),
        links.notes,
        job.scope,
        audit_page.examples(job.rows, findings, compared),
        list(audit_page.design(data, job.rows, marks)),
    )


@dataclass
class _Audit:
    """The checks that read a store's content. Each adds to `scope` what it has compared."""

    data: StoreNode
    rows: LinkedRows
    marks: list[str]
    label: str | None
    progress: bool
    scope: list[str] = field(default_factory=list)

    def first_equal_rows(self, names: Sequence[str]) -> Index:
        """Return, for each row, the first that is identical to it in some columns."""
        firsts = _first_equals(self.data, names, progress=self.progress)
        count = len(np.unique(firsts[firsts != np.arange(len(firsts))]))
        self.scope.append(f"Sets of rows that are identical in {listing(names)}: {count:,}.")
        return firsts

    def identical(self, firsts: Index, compared: Sequence[str]) -> Iterator[Finding]:
        """Yield the identical rows that lie on two sides."""
        cure = f"To cure it, {_ERASE}."
        if len(compared) == 1 and holds_content(self.rows.source(compared[0]), compared[0]):
            cure = (
                f"Call find_copies(path, {compared[0]!r}), and mark again with overwrite=True. Or {_ERASE}."
            )
        repeated = _repeated(firsts)
        for mark in self.marks:
            sides = self.rows.sides(mark)
            for _, rows, values in disagreeing(repeated, firsts[repeated], sides):
                other = next(row for row in rows if sides.codes[row] != sides.codes[rows[0]])
                yield Finding(mark, rows, values, mark=mark, cure=cure, pairs=[(rows[0], other)])

    def conflicts(self, firsts: Index) -> Iterator[Finding]:
        """Yield the identical rows whose labels differ."""
        repeated, label = _repeated(firsts), self.label
        if label is None or not len(repeated):
            return
        if self._has_one_value(label):
            keys = self.rows.keys(label)
        else:  # A mask or a vector of targets is known by the first row that has it.
            codes = np.full(len(firsts), -1)
            codes[repeated] = repeated[
                _first_equals(select(self.rows.source(label), repeated, None), [label])
            ]
            keys = Keys(codes, range(len(codes)))
        for _, rows, values in disagreeing(repeated, firsts[repeated], keys):
            yield Finding(label, rows, values, kind="labels differ")

    def near_copies(self, names: Sequence[str]) -> Iterator[Finding]:
        """Yield the near copies on two sides, in those columns that have not been searched already."""
        links = self.rows.links.copies.items()
        known = [
            one.column
            for name, one in links
            if self.rows.has(name) and (self.rows.sides(name).codes >= 0).all()
        ]
        content = [name for name in names if name in known or holds_content(self.rows.source(name), name)]
        self._note_scope("Searched for near copies", content if self.marks else [], names)
        for name in content if self.marks else ():
            if name not in known:
                yield from near_copies(self.rows, name, self.marks, progress=self.progress)

    def too_telling(self, names: Sequence[str]) -> Iterator[Finding]:
        """Yield the hidden groups, and the columns that give the label away."""
        if self.label is None or not self._has_one_value(self.label):
            self.scope.append(
                "Not searched for hidden groups or giveaways, since no label of one value a row was named (label=)."
            )
            return
        check = LabelAudit(self.rows, Label.read(self.rows, self.label), self.marks)
        usable = [name for name in names if check.can_weigh(name)]
        self._note_scope(f"Held against {self.label!r}", usable, names)
        for name in usable:
            yield from check.findings(name)

    def with_paths(self, findings: list[Finding]) -> list[Finding]:
        """Return findings with the files of their first rows, where the store has them."""
        if not self.rows.has("path") or self.rows.source("path").columns["path"] != Column(str):
            return findings
        files = ColumnArray(self.rows.source("path"), "path")
        return [replace(one, paths=files[one.rows[:4]].tolist()) for one in findings]

    def _has_one_value(self, name: str) -> bool:
        return all(size == 1 for size in self.rows.source(name).columns[name].shape)

    def _note_scope(self, what: str, done: Sequence[str], names: Sequence[str]) -> None:
        others = [name for name in names if name not in done]
        self.scope.append(
            f"{what}: {listing(done)}. Not: {listing(others)}." if others else f"{what}: {listing(done)}."
        )


def _is_added(table: Table, name: str) -> bool:
    return any(
        name in one.columns and (one.sidecar_of or one.columns[name].created > 1) for one in table.manifests
    )


def _content(table: Table, others: Collection[str | None]) -> list[str]:
    """Return the columns that copies of a row would share, even if an id or a prediction told them apart."""
    columns = {name: table.columns[name].facts.column for name in table.shown if name not in others}
    names = [name for name, one in columns.items() if one.shape or not is_identifier(name)] or list(columns)
    names = [name for name in names if not _is_added(table, name)] or names
    return [name for name in names if columns[name].dtype is bytes or len(columns[name].shape) > 1] or names


def _repeated(firsts: Index) -> Index:
    """Return the rows that are equal to another, set by set."""
    rows = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
    return rows[np.argsort(firsts[rows], kind="stable")]


def _first_equals(data: Node, names: Sequence[str], *, progress: bool = False) -> Index:
    found, is_missing = np.empty(len(data), DIGEST), np.empty(len(data), bool)
    with progress_bar(progress, "Comparing rows", len(data)) as advance:
        for start, batch in scan(data, names):
            columns = [stored_form(batch[name]) for name in names]
            rows = slice(start, start + len(columns[0]))
            found[rows], is_missing[rows] = (
                digests(columns),
                np.all([are_missing(one) for one in columns], axis=0),
            )
            advance(len(columns[0]))
    return first_equals(found, is_missing)
