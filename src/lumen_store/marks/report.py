"""How a mark came out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.core.schema import listing
from lumen_store.core.terminal import plain
from lumen_store.output import markup
from lumen_store.views.dividing.dealing import tally
from lumen_store.views.dividing.strata import Stratum
from lumen_store.views.leaks import LinkedRows

_SHOWN_CLASSES = 12
_SHOWN_PARTS = 60

Counts = Mapping[Hashable, Mapping[Hashable, int]]


@dataclass(frozen=True)
class BalanceReport:
    """What `mark_split` and `mark_folds` return. `str` gives a table.

    Attributes:
        name: The mark's column.
        sizes: The rows in each part of a split, or in each fold by its number.
        counts: For each of those, the rows of each class of the first stratified column, or of `label`.
        unmarked: The rows in none.
        warnings: What a user should know, such as a class that a fold lacks.
        strata: Such counts for every stratified column, by its name. A 0/1 vector's classes are its places.
        in_gap: The rows that this call left unmarked because of `gap`.
        groups: The groups in each part or fold, where the mark has any.

    Examples:
        >>> report = ls.mark_split("iris.zarr", {"train": 0.8, "test": 0.2}, stratify="label")
        >>> report.sizes, report.counts["test"]
        ({'train': 120, 'test': 30}, {'setosa': 10, 'versicolor': 10, 'virginica': 10})
    """

    name: str
    sizes: Mapping[Any, int]
    counts: Counts
    unmarked: int
    warnings: Sequence[str]
    strata: Mapping[str, Counts] = field(default_factory=dict)
    in_gap: int = 0
    groups: Mapping[Any, int] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for column, counts in (self.strata or {"": self.counts}).items():
            if len(self.strata) > 1:
                lines.append(f"By {column}:")
            lines += _aligned(self._cells(counts))
            hidden = len(next(iter(counts.values()), {})) - _SHOWN_CLASSES
            if hidden > 0:
                lines.append(f"({hidden:,} more classes are not shown)")
        lines += [*self._left_out(), *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n".join(map(plain, lines))

    def _repr_html_(self) -> str:
        bars = [markup.balance(self.name, self.sizes, counts) for counts in self.strata.values()]
        warnings = (markup.verdict(warning, is_good=False) for warning in self.warnings)
        return markup.fragment(f"The mark {self.name}", *self.__html_tables__(), *bars, *warnings)

    def __html_tables__(self) -> list[markup.Html]:
        parts = []
        for column, counts in (self.strata or {"": self.counts}).items():
            header, *cells = self._cells(counts)
            if column:
                parts.append(markup.note(f"Balance of {column}"))
            parts.append(markup.table(header, cells[:_SHOWN_PARTS]))
        return [*parts, *map(markup.note, self._left_out())]

    def _left_out(self) -> list[str]:
        lines, others = [], self.unmarked - self.in_gap
        if self.in_gap:
            lines.append(f"{self.in_gap:,} rows lie in a gap, and are not marked.")
        if others:
            rows = "other rows" if lines else "rows"
            lines.append(f"{others:,} {rows} are not marked, such as those of a split's other parts.")
        return lines

    def _cells(self, counts: Counts) -> list[list[str]]:
        """Return a header, and a line for each part."""
        totals = {"rows": self.sizes, "groups": self.groups} if self.groups else {"rows": self.sizes}
        classes = list(next(iter(counts.values()), {}))[:_SHOWN_CLASSES]
        lines = [[self.name, *totals, *map(str, classes)]]
        for part in self.sizes:
            numbers = [*(total[part] for total in totals.values()), *(counts[part][one] for one in classes)]
            lines.append([str(part), *(f"{number:,}" for number in numbers)])
        return lines


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]


def balance_report(
    name: str, rows: LinkedRows, strata: Mapping[str, Stratum], in_gap: int = 0, notes: Sequence[str] = ()
) -> BalanceReport:
    """Count a mark's rows and groups. Its warnings are the `notes`, and what the counts show."""
    sides, warnings = rows.sides(name), list(notes)
    marks, parts = sides.codes, sides.labels
    by_column: dict[str, Counts] = {}
    for column, stratum in strata.items():
        table, of = stratum.counts(marks, len(parts)), f" of {column!r}" * (len(strata) > 1)
        present = {label: row for label, row in zip(stratum.labels, table.tolist(), strict=False) if any(row)}
        by_column[column] = {
            part: {label: row[i] for label, row in present.items()} for i, part in enumerate(parts)
        }
        for part, counts in by_column[column].items():
            if lacking := [label for label, count in counts.items() if not count]:
                warnings.append(
                    f"{name} {part!r} has no row of the class{'es' * (len(lacking) > 1)} {listing(lacking)}{of}."
                )
        if count := int(table[len(stratum.labels) :].sum()):
            warnings.append(
                f"{count:,} of the rows have no class or value (-1 or NaN){of}, and are not in the counts by class. "
                "Leave them out of training with where(column, classes)."
            )
    sizes = tally(marks, np.broadcast_to(np.int8(0), marks.shape), marks >= 0, 1, len(parts))[0].tolist()
    first = next(iter(by_column.values()), {part: {} for part in parts})
    return BalanceReport(
        name,
        dict(zip(parts, sizes, strict=True)),
        first,
        len(marks) - sum(sizes),
        warnings,
        by_column,
        in_gap,
        _groups_by_part(rows, name),
    )


def _groups_by_part(rows: LinkedRows, name: str) -> dict[Hashable, int]:
    mark, sides = rows.marks.get(name), rows.sides(name)
    names = rows.links.together(mark.cut.design) if mark else ()
    if not names or not all(map(rows.has, names)):
        return {}
    groups, count = rows.groups(names), len(sides.labels)
    is_alone = groups.codes < 0
    homes = np.full(len(groups.labels) + 1, -1, sides.codes.dtype)
    homes[np.where(sides.codes >= 0, groups.codes, -1)] = sides.codes
    parts = np.append(homes[:-1], sides.codes[is_alone])
    return dict(zip(sides.labels, np.bincount(parts[parts >= 0], minlength=count).tolist(), strict=True))
