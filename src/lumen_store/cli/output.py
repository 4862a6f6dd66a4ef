"""Printing, such that text from data can never act on the terminal."""

import sys
from collections.abc import Iterable, Sequence

from lumen_store.dataset.terminal import plain as plain
from lumen_store.dataset.terminal import tabulated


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
