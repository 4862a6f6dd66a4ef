"""Cut a delimited file into blocks of whole rows, and those into columns of text."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lumen_store.converters.tables.arrays import Arrow, buffers
from lumen_store.converters.tables.files import BLOCK_BYTES, MAX_ROW_BYTES, open_text, utf8_reader
from lumen_store.converters.tables.layout import Layout, padding
from lumen_store.converters.tables.messages import Place, option
from lumen_store.errors import FormatError, InputError
from lumen_store.spans import Bytes, Index

# Arrow does not tell which cells were quoted. Characters reserved for internal use shield their spaces.
_SHIELD = "\ufdd3\uffff\ufde9".encode()
_LF, _CR, _QUOTE = b'\n\r"'


@dataclass(frozen=True)
class Block:
    """Whole rows as UTF-8. `tidy` says that no space touches a quote at the edge of a cell."""

    layout: Layout
    data: bytes | memoryview
    rows: range
    tidy: bool


class Blocks:
    """The rows below a file's header. Where they were cut is remembered for the second pass."""

    def __init__(self, layout: Layout, encoding: str | None) -> None:
        self.layout, self._encoding = layout, encoding
        self._cuts: list[tuple[int, int, bool]] = []

    def __iter__(self) -> Iterator[Block]:
        layout = self.layout
        # Work is done column by column, so a wide table needs more rows at once.
        size = min(max(BLOCK_BYTES, len(layout.names) << 15), 4 * BLOCK_BYTES)
        row, rest = layout.first_row, b""
        with open_text(layout.path, self._encoding) as file:
            read = utf8_reader(file, layout.start)
            for turn in itertools.count():
                more = read(max(size, len(rest)))
                data = rest + (more or b"\n" * bool(rest))
                if turn == len(self._cuts):
                    ends, tidy = _row_ends(data, layout, row)
                    self._cuts.append((int(ends[-1]) + 1 if len(ends) else 0, len(ends), tidy))
                    if not data.isascii():
                        data[: self._cuts[turn][0]].decode()  # Raises unless it is UTF-8.
                stop, count, tidy = self._cuts[turn]
                if stop:
                    yield Block(layout, memoryview(data)[:stop], range(row, row + count), tidy)
                row, rest = row + count, data[stop:]
                if len(rest) > MAX_ROW_BYTES:
                    raise FormatError(
                        f"{layout.path}: row {row} is over the limit of {MAX_ROW_BYTES:,} bytes. "
                        "It may have a quote that is never closed."
                    )
                if not more:
                    break
        if rest:
            raise _bad_quote(layout, row, rest, "is never closed")


def _bad_quote(layout: Layout, row: int, text: bytes, problem: str) -> InputError:
    return InputError(
        f"{layout.path}: row {row}: a quote in {text[:60].decode(errors='replace')!r} {problem}. "
        f"Correct it, or if quotes are ordinary characters in this file, pass {option('quotes', False)}."
    )


def _quoted_cells(delimiter: str) -> re.Pattern[bytes]:
    """Return a pattern for a cell that opens with a quote: its content, and its end where that is sound."""
    edge, pad = re.escape(delimiter) + r"\r\n", f"[{padding(delimiter)}]*+"
    return re.compile(rf'(?<![^{edge}]){pad}"((?:[^"]++|"")*+)("{pad}(?![^{edge}]))?'.encode())


def _row_ends(data: bytes, layout: Layout, row: int) -> tuple[Index, bool]:
    """Return the last byte of each whole row, and whether the quotes are tidy."""
    array = np.frombuffer(data, np.uint8)
    breaks = array == _LF
    if b"\r" in data:
        alone = array == _CR
        alone[:-1] &= ~breaks[1:]
        breaks[:-1] |= alone[:-1]  # A last one may be half of a line end.
    ends = np.flatnonzero(breaks)
    if not len(ends) or not layout.quotes or b'"' not in data:
        return ends, True
    array = array[: ends[-1] + 1]
    quotes = np.flatnonzero(array == _QUOTE)
    if tidy := _are_tidy(array, quotes, layout.delimiter):
        return ends[np.searchsorted(quotes, ends) % 2 == 0], tidy
    # Arrow would read on past a stray quote, and swallow rows without a word.
    edges: list[int] = []
    for match in _quoted_cells(layout.delimiter).finditer(data, 0, len(array)):
        edges += match.start(1) - 1, match.end(1)
        if not match[2] and match.end() < len(array):
            above = np.searchsorted(edges, ends[ends < match.start()]) % 2 == 0
            text = data[match.start() : match.start() + 60]
            raise _bad_quote(layout, row + int(above.sum()), text, "is not closed at the end of its cell")
    return ends[np.searchsorted(edges, ends) % 2 == 0], tidy


def _are_tidy(array: Bytes, quotes: Index, delimiter: str) -> bool:
    """Say whether quotes pair up around whole cells, which neither start nor end with a space."""
    is_edge, is_space = np.zeros((2, 256), bool)
    is_edge[[_LF, _CR, ord(delimiter)]] = is_space[list(b" \t")] = True
    # The array ends with a line end, which also stands for what comes before its first byte.
    outside = np.concatenate((array[quotes[::2] - 1], array[quotes[1::2] + 1]))
    inside = np.concatenate((array[quotes[::2] + 1], array[quotes[1::2] - 1]))
    return bool(((outside == _QUOTE) | (is_edge[outside] & ~is_space[inside])).all())


def columns_of(block: Block, missing: Sequence[str]) -> tuple[dict[str, Arrow], Place]:
    """Return the cells of the rows that are not blank, without the spaces around them."""
    layout = block.layout
    data, shielded = _prepared(block)
    table, rows = _parsed(data, block)
    arrays = [_trimmed(c.chunk(0) if c.num_chunks == 1 else c.combine_chunks()) for c in table]
    blank = np.ones(len(rows), bool)
    for array in arrays:
        blank &= np.diff(buffers(array)[0]) == 0
        if not blank.any():
            break
    else:
        arrays, rows = [array.filter(~blank) for array in arrays], np.asarray(rows)[~blank]
    if shielded:
        arrays = [pc.replace_substring(array, _SHIELD, "") for array in arrays]
    if missing:
        arrays = [pc.if_else(pc.is_in(array, pa.array(missing)), "", array) for array in arrays]
    return dict(zip(layout.names, arrays, strict=True)), Place(str(layout.path), rows)


def _prepared(block: Block) -> tuple[bytes | memoryview, bool]:
    """Return the rows as Arrow must see them, and whether they may hold shields."""
    layout, data = block.layout, block.data
    # In a single column, "" is how a missing value is told from a blank row.
    single = layout.quotes and len(layout.names) == 1

    def tidied(match: re.Match[bytes]) -> bytes:
        shield = _SHIELD * (match[1] != match[1].strip() or (single and not match[1]))
        return b'"' + shield + match[1] + shield + b'"'

    if shielded := single or not block.tidy:
        data = _quoted_cells(layout.delimiter).sub(tidied, bytes(data))
    if layout.delimiter == " ":
        quoted = rb'((?<![^ \r\n])"(?:[^"]++|"")*+")' if layout.quotes else b"(?!)()"
        data = re.sub(quoted + rb"|(?<![^ \r\n]) ++| ++(?=[\r\n])", rb"\1", bytes(data))
    return data, shielded


def _parsed(data: bytes | memoryview, block: Block) -> tuple[Any, range | Index]:
    layout, blank, wrong = block.layout, [], []

    def on_other_length(row: Any) -> str:
        if row.text.strip(f' \t"{layout.delimiter}'):
            wrong.append(row)
        blank.append(row.number - 1)
        return "skip"

    # Arrow needs `newlines_in_values` only to cut blocks, and this is one block.
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=layout.names),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.quotes else False,
            ignore_empty_lines=False,
            invalid_row_handler=on_other_length,
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(layout.names, pa.string())),
    )
    if wrong:
        row, text = wrong[0], wrong[0].text.replace(_SHIELD.decode(), "")
        raise InputError(
            f"{layout.path}: row {block.rows[row.number - 1]}, {text[:60]!r}, has {row.actual_columns} "
            f"cells, but the table has {row.expected_columns}. Correct or delete the row; a cell that holds "
            f"{layout.delimiter!r} must be in quotes. If the whole file is misread, pass delimiter= "
            "(--delimiter) or skip_rows= (--skip-rows)."
        )
    if table.num_rows + len(blank) != len(block.rows):
        raise InputError(
            f"{layout.path}: the rows from {block.rows[0]} on can't be told apart with certainty."
        )
    return table.columns, np.delete(block.rows, blank) if blank else block.rows


def _trimmed(cells: Arrow) -> Arrow:
    return pc.ascii_trim(cells, " \t") if buffers(cells)[1].min() <= ord(" ") else cells
