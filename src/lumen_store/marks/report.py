"""How a mark came out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_SHOWN_CLASSES = 12


@dataclass(frozen=True)
class BalanceReport:
    """What `mark_split` and `mark_folds` return. `str` gives a table.

    Attributes:
        name: The mark's column.
        sizes: The rows in each part of a split, or in each fold by its number.
        counts: For each of those, the rows of each class of the stratified column, or of `label`.
        unmarked: The rows in none.
        warnings: What a user should know, such as a class that a fold lacks.
    """

    name: str
    sizes: Mapping[Any, int]
    counts: Mapping[Any, Mapping[Any, int]]
    unmarked: int
    warnings: Sequence[str]

    def __str__(self) -> str:
        classes = list(next(iter(self.counts.values()), {}))
        shown = classes[:_SHOWN_CLASSES]
        table = [[self.name, "rows", *map(str, shown)]]
        table += [
            [str(part), f"{size:,}", *(f"{self.counts[part][c]:,}" for c in shown)]
            for part, size in self.sizes.items()
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
        if len(classes) > len(shown):
            lines.append(f"({len(classes) - len(shown):,} more classes are not shown)")
        if self.unmarked:
            lines.append(f"{self.unmarked:,} rows are not marked, such as those of a split's other parts.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])
