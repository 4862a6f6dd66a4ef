"""The leaks of a store's marks, as the findings of an audit."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from lumen_store.marks.findings import Finding, disagreeing
from lumen_store.views.leaks import Leak, LinkedRows, cure, group_leak, leaks


@dataclass
class LinkAudit:
    """Collects findings, mark by mark. Every mark must keep the column `group` together, if one is given."""

    rows: LinkedRows
    group: str | None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for link in self.rows.links.columns:
            if not self.rows.has(link):
                self.notes.append(
                    f"The rows are linked by {link!r}, which the store lacks, so that is not checked."
                )

    def check(self, name: str) -> None:
        """Check one mark."""
        sides, mark = self.rows.sides(name), self.rows.marks.get(name)
        if mark and mark.rows < len(sides.codes):
            new = len(sides.codes) - mark.rows
            self.notes.append(
                f"{new:,} rows were appended after {name!r} was marked. Mark again with extend=True."
            )
        found = list(leaks(self.rows, name))
        broken = {leak.column for leak in found if leak.kind == "group"}
        for group in dict.fromkeys(
            filter(None, (*self.rows.links.groups, *self.rows.links.copies, self.group))
        ):
            if group in broken or not self.rows.has(group):
                continue
            leak = group_leak(self.rows, name, sides, group)
            if leak and group == self.group:
                found.append(leak)
            elif leak:
                self.notes.append(
                    f"The mark {leak}. It was made so on purpose, so this is no leak in itself."
                )
        for leak in found:
            self._add(leak)

    def _add(self, leak: Leak) -> None:
        remedy = cure(leak, self.rows.marks.get(leak.mark))
        if leak.column not in self.rows.links.columns and leak.kind == "group":
            remedy = f"Mark again with group={leak.column!r} and overwrite=True."
        finding = partial(Finding, kind=leak.kind, mark=leak.mark, cure=remedy)
        if leak.kind == "group":
            members = self.rows.groups([leak.column])
            rows = np.flatnonzero(np.append(leak.flags, False)[members.codes])
            rows = rows[np.argsort(members.codes[rows], kind="stable")]
            for number, own, values in disagreeing(rows, members.codes[rows], leak.sides):
                self.findings.append(finding(leak.mark, own, values, members.labels[number]))
            return
        rows = np.flatnonzero(leak.flags)
        values = [leak.sides.labels[code] for code in np.unique(leak.sides.codes[rows]).tolist()]
        if leak.kind == "part":
            self.findings.append(finding(f"{leak.mark} and {leak.column}", rows.tolist(), values))
        else:
            self.findings.append(finding(leak.mark, rows.tolist(), values, problem=str(leak)))
