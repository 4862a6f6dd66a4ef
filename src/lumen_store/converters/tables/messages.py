"""Where a cell is, and which option fixes it, in the words of an error."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from lumen_store.errors import InputError
from lumen_store.spans import Index


@dataclass(frozen=True)
class Place:
    """One column of a block of rows. `rows` holds their numbers in the source, counted from 1."""

    source: str
    rows: range | Index
    column: str = ""

    def at(self, index: int) -> str:
        """Return where one cell is."""
        return f"{self.source}: column {self.column!r}, row {self.rows[index]}"

    def cell(self, index: int, value: Any) -> str:
        """Return the start of a sentence about one cell."""
        shown = repr(value) if isinstance(value, str) else str(value)
        shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
        return f"{self.at(index)}: {shown}"

    def error(self, index: int, value: Any, problem: str) -> InputError:
        """Return the error for one cell."""
        return InputError(f"{self.cell(index, value)} {problem}")


def option(name: str, value: Any) -> str:
    """Spell an option both for Python and for the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    if isinstance(value, dict):
        typed = " ".join(f"{key}={item}" for key, item in value.items())
    else:
        typed = value[0] if isinstance(value, list) else str(value)
    return f"{name}={json.dumps(value, ensure_ascii=False)} (--{flag} {shlex.quote(typed)})"


def keep_as_text(column: str) -> str:
    """Return the advice that gets any column through unchanged."""
    return f"keep the column as text with {option('dtypes', {column: 'str'})}"


NO_NAME = "(no name)"  # A store's column must have one.
CHOOSE_COLUMNS = "columns=[...] (--columns)"
