"""A JSON array as JSON Lines, which Arrow can parse."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from lumen_store.converters.tables.blocks import too_long_row
from lumen_store.core.errors import InputError
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Index

SHAPES = "A table is an array of objects, or has one whole object on each line, with no commas or comments."

_NO_LINE_ENDS = bytes.maketrans(b"\r\n", b"\t\t")  # Inside a string, a tab is as wrong as they are.
_LOWER_CASE = 0x20  # This bit turns square brackets into braces.


def as_lines(source: str, stream: IO[bytes]) -> Iterator[tuple[bytes, range]]:
    """Yield runs of lines with their numbers, from a stream just past the array's bracket. The first run is short."""
    row, rest = 1, b""
    while True:
        size = SIZES.text_block_bytes if row > 1 else SIZES.text_block_bytes // 8 + 1
        more = stream.read(max(size, len(rest)))
        data = rest + more
        ends = _item_ends(data)
        stop = int(ends[-1]) + 1 if len(ends) else 0
        rest = data[stop:]
        if stop:
            lines = bytearray(memoryview(data)[:stop])
            if b"\n" in lines or b"\r" in lines:
                lines = lines.translate(_NO_LINE_ENDS)
            np.frombuffer(lines, np.uint8)[ends] = ord("\n")
            if not lines.isascii():
                lines.decode()  # Raises unless it is UTF-8.
            yield bytes(lines), range(row, row + len(ends))
            row += len(ends)
        if data[stop - 1 : stop] == b"]":
            break
        if len(rest) > SIZES.most_row_bytes:
            raise too_long_row(source, row)
        if not more:
            raise no_object(source, row, rest.decode(errors="replace"), "no comma or bracket follows it")
    if rest := (rest + stream.read(SIZES.most_row_bytes)).strip():
        raise no_object(source, row, rest.decode(errors="replace"), "it comes after the end of the array")


def _item_ends(data: bytes) -> Index:
    """Return where the commas between items are, and the array's closing bracket. `data` starts with an item."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    array = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(array == ord('"'))

    def outside_strings(places: Index) -> Index:
        return np.compress(np.searchsorted(quotes, places) % 2 == 0, places)

    braces = array | _LOWER_CASE
    brackets = outside_strings(np.flatnonzero((braces == ord("{")) | (braces == ord("}"))))
    depths = np.cumsum(np.where(braces[brackets] == ord("{"), 1, -1))
    closing = brackets[depths < 0][:1]
    commas = np.flatnonzero(array[: closing[0] if len(closing) else None] == ord(","))
    is_outermost = np.append(0, depths)[np.searchsorted(brackets, commas)] == 0
    return np.append(outside_strings(commas[is_outermost]), closing[array[closing] == ord("]")])


def no_object(source: str, row: int, text: str, reason: object) -> InputError:
    """Return the error for a line or an item that is no row."""
    return InputError(f"{source}: row {row}, {text.strip()[:40]!r}, is not a JSON object: {reason}. {SHAPES}")
