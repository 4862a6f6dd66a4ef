"""Where a cell is, and which option fixes it, in the words of an error."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lumen_store.converters.options import spelled
from lumen_store.core.errors import InputError, warn
from lumen_store.core.spans import Index

NO_NAME = "(no name)"  # A store's column must have one.
_MAX_LINES = 20


@dataclass(frozen=True)
class CellPlace:
    """One column of a block of rows. `rows` holds their numbers in the source, counted from 1."""

    source: str
    rows: range | Index
    column: str = ""

    def at(self, index: int) -> str:
        """Return where one cell is."""
        return f"{self.source}: column {self.column!r}, row {self.rows[index]}"

    def cell(self, index: int, value: object) -> str:
        """Return the start of a sentence about one cell."""
        shown = repr(value) if isinstance(value, str) else str(value)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return f"{self.at(index)}: {shown}"

    def error(self, index: int, value: object, problem: str) -> InputError:
        """Return the error for one cell."""
        return InputError(f"{self.cell(index, value)} {problem}")


def keep_as_text(column: str) -> str:
    """Return the advice that gets any column through unchanged."""
    return f"keep the column as text with {spelled('dtypes', {column: 'str'})}"


@dataclass
class Remarks:
    """Decisions that a user should know of: `notes` for the report, and `warnings` for the doubtful ones."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def tell(self) -> list[str]:
        """Issue the warnings as one, and return the notes."""
        if self.warnings:
            warn("\n".join(_first_few(self.warnings)))
        return _first_few(self.notes)


def _first_few(remarks: list[str]) -> list[str]:
    lines = list(dict.fromkeys(remarks))
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"{len(lines) - _MAX_LINES:,} more are left out."]
    return lines


def refusal(faults: Mapping[str, str]) -> InputError:
    """Return one error for all the columns at fault."""
    lines = list(faults.values())[:_MAX_LINES]
    if others := list(faults)[_MAX_LINES:]:
        lines.append(f"The others are {', '.join(map(repr, others))}.")
    if len(faults) > 1:
        lines.insert(0, f"{len(faults):,} columns can't be converted.")
    return InputError("\n".join(lines))
