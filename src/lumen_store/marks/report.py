"""How a mark came out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.output import markup
from lumen_store.views.dividing.dealing import tally
from lumen_store.views.dividing.strata import Stratum

_SHOWN_CLASSES = 12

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

    def __str__(self) -> str:
        lines = []
        for column, counts in self.strata.items() if len(self.strata) > 1 else [("", self.counts)]:
            lines += [f"By {column}:"] * bool(column) + self._table(counts)
        return "\n".join([*lines, *self._left_out(), *(f"Warning: {warning}" for warning in self.warnings)])

    def _repr_html_(self) -> str:
        parts = []
        for column, counts in (self.strata or {"": self.counts}).items():
            parts += [markup.element("h4", f"Balance of {column}")] * bool(column)
            parts.append(markup.balance(self.name, self.sizes, counts))
        warnings = (markup.verdict(warning, is_good=False) for warning in self.warnings)
        return markup.fragment(
            f"The mark {self.name}", *parts, *map(markup.note, self._left_out()), *warnings
        )

    def _left_out(self) -> list[str]:
        lines = [f"{self.in_gap:,} rows lie in a gap, and are not marked."] * bool(self.in_gap)
        if others := self.unmarked - self.in_gap:
            lines.append(
                f"{others:,} {'other ' * bool(lines)}rows are not marked, such as those of a split's other parts."
            )
        return lines

    def _table(self, counts: Counts) -> list[str]:
        classes = list(next(iter(counts.values()), {}))
        shown = classes[:_SHOWN_CLASSES]
        table = [[self.name, "rows", *map(str, shown)]]
        table += [
            [str(part), f"{size:,}", *(f"{counts[part][c]:,}" for c in shown)]
            for part, size in self.sizes.items()
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        return lines + [f"({len(classes) - len(shown):,} more classes are not shown)"] * (
            len(classes) > len(shown)
        )


def balance_report(
    name: str,
    marks: Array,
    parts: Sequence[Hashable],
    strata: Mapping[str, Stratum],
    in_gap: int,
    warnings: list[str],
) -> BalanceReport:
    """Count a mark's rows, and add to the warnings what the counts show."""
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
    )
