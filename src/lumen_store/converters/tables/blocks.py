"""Open a text file, cut it into runs of whole rows, and have Arrow part those into cells."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lumen_store.converters.inputs.files import unpacked
from lumen_store.converters.options import spelled
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Index

_LF, _CR, _QUOTE = b'\n\r"'


@dataclass(frozen=True)
class TextFile:
    """A file that may be compressed, and what messages call it."""

    path: Path
    name: str
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open it as UTF-8. A failure to decode it within this context is explained."""
        try:
            name = codecs.lookup(self.encoding or "utf-8").name
            "".encode(name)  # Some codecs, such as hex, are not for text.
        except LookupError as error:
            raise InputError(
                f"{spelled('encoding', self.encoding)} is not an encoding that Python knows."
            ) from error
        try:
            with unpacked(self.path) as raw:
                is_utf8 = name == "utf-8"
                yield raw if is_utf8 else pa.transcoding_input_stream(pa.PythonFile(raw, "r"), name, "utf-8")
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {bytes(error.object[max(error.start - 20, 0) : error.end + 10])!r}"
            usual = [spelled("encoding", one) for one in ("utf-8", "cp1252", "utf-16") if one != name]
            raise InputError(
                f"{self.name} is not {name.upper()} text{near}. Name its encoding, such as {' or '.join(usual)}."
            ) from error


@dataclass(frozen=True)
class Dialect:
    """How cells are written."""

    delimiter: str = ","
    quotes: bool = True

    def unescaped(self, data: bytes) -> bytes:
        """Return rows with inner quotes doubled. R's write.table, which parts cells by spaces, escapes them."""
        return data.replace(b'\\"', b'""') if self.quotes and self.delimiter == " " else data

    def unpadded(self, data: bytes) -> bytes:
        """Return rows without the spaces around cells, which Arrow can't tell from those inside quotes."""
        if b" " not in data and b"\t" not in data:
            return data
        edge, pad = self._edge, " " if self.delimiter == "\t" else r" \t"
        around = rf"(?<![^{edge}])[{pad}]++|(?<![{pad}])[{pad}]++(?![^{edge}])"
        return re.sub(f"{self._quoted if self.quotes else '(?!)()()'}|{around}".encode(), rb"\1\2", data)

    def sound(self, data: bytes) -> bytes:
        """Return rows in which a cell with a stray quote, as a title may have, is quoted as it stands."""

        def quoted(cell: re.Match[bytes]) -> bytes:
            return b'"%s"' % cell[3].replace(b'"', b'""') if cell[3] else cell[0]

        stray = rf'{self._quoted.removesuffix("?")}|(?<![^{self._edge}])("[^{self._edge}]*+)'
        return re.sub(stray.encode(), quoted, data) if self.quotes and b'"' in data else data

    def cells(
        self, data: bytes | memoryview, width: int
    ) -> tuple[list[pa.Array], list[pyarrow.csv.InvalidRow]]:
        """Return columns of text, and the rows of other widths. In one column, an empty line is null."""
        names = list(map(str, range(width)))
        others = []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            others.append(row)
            return "skip"

        # Arrow needs `newlines_in_values` only to cut blocks, and this is one block.
        read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names)
        parse = pyarrow.csv.ParseOptions(ignore_empty_lines=False, invalid_row_handler=set_aside)
        parse.delimiter, parse.quote_char = self.delimiter, self.quotes and '"'
        convert = pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string()))
        convert.null_values, convert.quoted_strings_can_be_null = [""], False
        convert.strings_can_be_null = width == 1
        table = pyarrow.csv.read_csv(pa.py_buffer(data or b"\n"), read, parse, convert)
        return [column.chunk(0) for column in table.combine_chunks().columns], others

    def row_ends(self, data: bytes, source: str, row: int) -> tuple[Index, bool]:
        """Return the last byte of each whole row, and whether no space touches a quote at a cell's edge."""
        array = np.frombuffer(data, np.uint8)
        breaks = array == _LF
        if b"\r" in data:
            breaks[:-1] |= (array[:-1] == _CR) & ~breaks[1:]  # A last one may be half of a line end.
        ends = np.flatnonzero(breaks)
        if not len(ends) or not self.quotes or b'"' not in data:
            return ends, True
        array = array[: ends[-1] + 1]  # Its last line end also stands for what comes before its first byte.
        quotes = np.flatnonzero(array == _QUOTE)
        is_edge, is_space = np.zeros((2, 256), bool)
        is_edge[[_LF, _CR, ord(self.delimiter)]] = is_space[list(b" \t")] = True
        outside = np.concatenate((array[quotes[::2] - 1], array[quotes[1::2] + 1]))
        inside = np.concatenate((array[quotes[::2] + 1], array[quotes[1::2] - 1]))
        if ((outside == _QUOTE) | (is_edge[outside] & ~is_space[inside])).all():
            return ends[np.searchsorted(quotes, ends) % 2 == 0], True
        # Arrow would read on past a stray quote, and swallow rows without a word.
        edges: list[int] = []
        for match in re.compile(self._quoted.encode()).finditer(data, 0, len(array)):
            edges += match.span(1)
            if not match[2] and match.end() < len(array):
                above = np.searchsorted(edges, ends[ends < match.start()]) % 2 == 0
                raise _bad_quote(source, row + int(above.sum()), data[match.start() :])
        return ends[np.searchsorted(edges, ends) % 2 == 0], False

    @property
    def _edge(self) -> str:
        return re.escape(self.delimiter) + r"\r\n"

    @property
    def _quoted(self) -> str:
        """A cell that opens with a quote: up to its closing quote, and that quote if the cell ends there."""
        pad = "[{}]*+".format(" \t".replace(self.delimiter, ""))
        return rf'(?<![^{self._edge}]){pad}("(?:[^"]++|"")*+)("(?={pad}(?![^{self._edge}])))?'


class TextRun(NamedTuple):
    """A run of whole rows: its bytes, the rows' numbers, and whether its quotes are tidy."""

    size: int
    rows: range
    tidy: bool


@dataclass
class Runs:
    """A file's rows from byte `start` on. The first run is short. The cuts are kept for the second pass."""

    file: TextFile
    dialect: Dialect
    start: int = 0
    first_row: int = 1
    width: int = 1
    _cuts: list[TextRun] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[bytes | memoryview, TextRun]]:
        with self.file.open() as stream:
            for at in range(0, self.start, SIZES.text_block_bytes):
                stream.read(min(SIZES.text_block_bytes, self.start - at))
            for cut in self._cuts:
                yield self.dialect.unescaped(stream.read(cut.size).ljust(cut.size, b"\n")), cut
            if not self._cuts:
                yield from self._cut(stream)

    def _cut(self, stream: IO[bytes]) -> Iterator[tuple[memoryview, TextRun]]:
        row, rest, more = self.first_row, b"", b"start"
        while more:
            # Work is done column by column, so a wide table needs more rows at once.
            size = max(
                SIZES.text_block_bytes if self._cuts else SIZES.text_block_bytes // 8, self.width << 15
            )
            more = stream.read(max(min(size, 4 * SIZES.text_block_bytes), len(rest)))
            if not more and not rest:
                return
            data = self.dialect.unescaped(rest + (more or b"\n"))
            ends, tidy = self.dialect.row_ends(data, self.file.name, row)
            cut = TextRun(int(ends[-1]) + 1 if len(ends) else 0, range(row, row + len(ends)), tidy)
            if not data.isascii():
                data[: cut.size].decode()  # Raises unless it is UTF-8.
            if cut.size:
                self._cuts.append(cut)
                yield memoryview(data)[: cut.size], cut
            row, rest = cut.rows.stop, data[cut.size :]
            if len(rest) > SIZES.most_row_bytes:
                raise too_long_row(self.file.name, row)
        if rest:
            raise _bad_quote(self.file.name, row, rest)


def too_long_row(source: str, row: int) -> FormatError:
    """Return the error for a row that has not ended within the limit."""
    return FormatError(
        f"{source}: row {row} is over the limit of {SIZES.most_row_bytes:,} bytes. "
        "It may have a quote that is never closed."
    )


def _bad_quote(source: str, row: int, text: bytes) -> InputError:
    return InputError(
        f"{source}: row {row}: a quote in {text[:60].decode(errors='replace')!r} is not closed at the end of its "
        f"cell. Correct it, or if quotes are ordinary characters in this file, pass {spelled('quotes', False)}."
    )
