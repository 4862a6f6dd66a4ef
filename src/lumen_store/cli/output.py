"""Printing, such that text from data can never act on the terminal."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from lumen_store.core.errors import InputError
from lumen_store.core.terminal import plain as plain
from lumen_store.core.terminal import tabulated
from lumen_store.output import markup


def _lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


def say(text: object = "") -> None:
    """Print a result."""
    print(_lines(str(text)), flush=True)


def complain(kind: str, message: str) -> None:
    """Print an error or a warning."""
    print(f"{kind}: {_lines(message)}", file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table. Cells fold on a narrow terminal, and never in a pipe."""
    print(tabulated(header, rows), flush=True)


def write_page(file: Path, title: str, fragments: Iterable[str]) -> None:
    """Write views as one page. Its suffix is checked, so that a slip can't replace a data file."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} must end in .html.")
    file.write_text(markup.page(title, fragments), encoding="utf-8")
    say(f"Wrote {plain(str(file))}.")
