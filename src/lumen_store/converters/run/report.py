"""What `convert` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lumen_store.converters.source import Skipped
from lumen_store.core.schema import Column
from lumen_store.core.terminal import plain
from lumen_store.output import markup

_SKIPS_SHOWN = 10


@dataclass(frozen=True)
class ConvertReport:
    r"""What `convert` did. `str` gives it in words.

    Attributes:
        path: The store: a `Path`, or a URL.
        kind: The kind of source that was read.
        rows: How many rows were written.
        columns: The store's columns.
        skipped: The inputs that gave no row, and why.
        missing: How many cells have no value, by column.
        notes: Decisions that were taken for you.

    Examples:
        >>> from pathlib import Path
        >>> size = Path("pets.csv").write_text("pet,weight\ncat,4.5\ndog,\n")
        >>> report = ls.convert("pets.csv", "pets.zarr")
        >>> report.kind, report.rows, report.missing
        ('csv', 2, {'weight': 1})
    """

    path: Path | str
    kind: str
    rows: int
    columns: Mapping[str, Column]
    skipped: Sequence[Skipped]
    missing: Mapping[str, int]
    notes: Sequence[str]

    def __str__(self) -> str:
        lines = [f"Wrote {self.rows:,} rows of {len(self.columns):,} columns to {self.path}."]
        if self.skipped:
            lines.append(f"Skipped {sum(skip.count for skip in self.skipped):,} of the inputs:")
            by_reason: dict[str, list[Skipped]] = {}
            for skip in self.skipped:
                by_reason.setdefault(skip.reason, []).append(skip)
            for reason, skips in by_reason.items():
                lines += [f"  {skip.input}: {reason}" for skip in skips[:_SKIPS_SHOWN]]
                if more := sum(skip.count for skip in skips[_SKIPS_SHOWN:]):
                    lines.append(f"  and {more:,} more: {reason}")
        lines += [f"Missing values in {name!r}: {count:,}." for name, count in self.missing.items()]
        return "\n".join(map(plain, lines + [f"Note: {note}" for note in self.notes]))

    def _repr_html_(self) -> str:
        headline, *rest = str(self).split("\n")
        columns = markup.column_table(self.columns)
        return markup.fragment(headline, columns, *map(markup.note, rest))
