"""Text for a terminal, such that text from data can never act on it."""

import re
import sys
from collections.abc import Iterable, Sequence

# Control characters, marks that reorder text, and the stand-ins for bytes that are not Unicode.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"[-+\d,.%e]*")


def plain(text: str) -> str:
    """Return `text` as one line, with anything that is not text written as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """Return `text`, cut to `most` characters."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def tabulated(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table. Cells fold on a narrow terminal, and never in a pipe."""
    from rich import box, console, table, text  # rich is slow to import.

    rows = list(rows)
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        numeric = all(_NUMBER.fullmatch(row[number]) for row in rows)
        drawn.add_column(text.Text(plain(name)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(text.Text(plain(cell)) for cell in row))
    width = None if sys.stdout.isatty() else 1 << 20
    screen = console.Console(width=width, color_system=None, force_jupyter=False)
    with screen.capture() as captured:
        screen.print(drawn)
    return captured.get().removesuffix("\n")
