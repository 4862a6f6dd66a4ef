"""What `audit` returns, in words and as a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lumen_store.core.schema import listing
from lumen_store.core.terminal import plain
from lumen_store.marks.findings import Finding
from lumen_store.output import markup
from lumen_store.output.markup import Html, element

_SHOWN = 20
_TITLES = {
    "identical rows": "Identical rows on two sides",
    "group": "Groups on two sides",
    "order": "Rows that are too late for their side",
    "gap": "Rows within a gap",
    "part": "Held-out rows inside folds",
    "near copies": "Suspect: near copies",
    "hidden group": "Suspect: a group that nobody declared",
    "giveaway": "Suspect: a column that gives the label away",
    "labels differ": "Identical rows with different labels, which are no leak",
}
_VERDICTS = {
    "leak": "Verdict: leak. Held-out data reaches training.",
    "suspect": "Verdict: suspect. If you have ruled a finding out, pass its column in accept= (--accept).",
    "clean": "Verdict: clean. No leak was found.",
}


@dataclass(frozen=True)
class AuditReport:
    """What `audit` returns. `str` gives it in words, and a notebook shows it as a page.

    Attributes:
        path: The store.
        columns: Those in which rows were compared for being identical.
        marks: The splits and folds that were checked.
        duplicates: Each set of identical rows, wherever they lie.
        findings: A `Finding` for each leak and for each thing that is suspect, also where that was accepted.
        conflicts: Identical rows with different labels. They are no leak.
        notes: What is no leak under the marks' own designs, but may matter.
        scope: What was compared, and what was not.

    Examples:
        >>> report = ls.audit("iris.zarr")
        >>> report.verdict, report.duplicates
        ('clean', [[101, 142]])
    """

    path: str
    columns: Sequence[str]
    marks: Sequence[str]
    duplicates: Sequence[Sequence[int]]
    findings: Sequence[Finding]
    conflicts: Sequence[Finding]
    notes: Sequence[str] = ()
    scope: Sequence[str] = ()
    _examples: Mapping[str, Sequence[Html]] = field(default_factory=dict, repr=False, compare=False)
    _design: Sequence[Html] = field(default=(), repr=False, compare=False)

    @property
    def verdict(self) -> Literal["leak", "suspect", "clean"]:
        """Whether a leak is proven, likely, or was not found."""
        standing = [one for one in self.findings if not one.accepted]
        if not standing:
            return "clean"
        return "suspect" if all(one.is_suspect for one in standing) else "leak"

    @property
    def ok(self) -> bool:
        """Whether the verdict is "clean"."""
        return self.verdict == "clean"

    @property
    def leaks(self) -> list[Finding]:
        """The proven findings about rows: identical ones, held-out ones inside folds, and those that are too late."""
        return [one for one in self.findings if not one.is_suspect and one.kind != "group"]

    @property
    def straddling(self) -> list[Finding]:
        """The groups that lie on two sides."""
        return [one for one in self.findings if one.kind == "group"]

    def __str__(self) -> str:
        marks = (
            f"across the marks {listing(self.marks)}"
            if self.marks
            else "which has no split or folds to leak across"
        )
        lines = [f"Audit of {self.path}, {marks}.", *self.scope]
        for kind, findings in self._by_kind().items():
            lines.append(f"{_TITLES[kind]}: {len(findings):,}")
            lines += [f"  {_line(one)}" for one in findings[:_SHOWN]]
            if len(findings) > _SHOWN:
                lines.append(f"  ... and {len(findings) - _SHOWN:,} more")
            lines += [f"  {cure}" for cure in _cures(findings)]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(map(plain, [*lines, _VERDICTS[self.verdict]]))

    def _repr_html_(self) -> str:
        parts = [markup.verdict(_VERDICTS[self.verdict], is_good=self.ok)]
        for kind, findings in self._by_kind().items():
            parts.append(element("h4", f"{_TITLES[kind]}: {len(findings):,}"))
            parts.append(markup.bullets(list(map(_line, findings)), _SHOWN))
            parts += self._examples.get(kind, ())
            parts += [element("p", cure) for cure in _cures(findings)]
        parts += [
            element("h4", "What was compared"),
            markup.bullets(self.scope),
            *map(markup.note, self.notes),
        ]
        return markup.fragment(f"Audit of {self.path}", *parts, *self._design)

    def _by_kind(self) -> dict[str, list[Finding]]:
        found: dict[str, list[Finding]] = {kind: [] for kind in _TITLES}
        for one in (*self.findings, *self.conflicts):
            found[one.kind].append(one)
        return {kind: findings for kind, findings in found.items() if findings}


def _line(finding: Finding) -> str:
    return f"Accepted: {finding}" if finding.accepted else str(finding)


def _cures(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(one.cure for one in findings if one.cure and not one.accepted))
