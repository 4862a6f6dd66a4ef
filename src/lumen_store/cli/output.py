"""Printing, such that text from data can never act on the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, marks that reorder text, and the stand-ins for bytes that are not Unicode.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+\d,.%e]*")


def plain(text: str) -> str:
    """Return `text` as one line, with anything that is not text written as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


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
    rows = list(rows)
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        numeric = all(_NUMBER.fullmatch(row[number]) for row in rows)
        drawn.add_column(Text(plain(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1 << 20).print(drawn)
