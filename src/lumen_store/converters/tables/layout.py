"""Find from a delimited file's first rows how its cells are parted, and where its table and header are."""

import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from lumen_store.converters.names import names_of
from lumen_store.converters.options import spelled
from lumen_store.converters.tables.blocks import Dialect, Runs, TextFile
from lumen_store.converters.tables.choice import distinct_names
from lumen_store.converters.tables.forms import form_of
from lumen_store.converters.tables.header import (
    is_header,
    is_second_header,
    joined,
    kind_of,
    kinds_of,
    must_be_names,
)
from lumen_store.converters.tables.messages import Remarks
from lumen_store.converters.tables.options import CsvOptions
from lumen_store.converters.tables.survey import require_few_columns
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.limits import MAX_COLUMNS, MAX_ROWS

_DELIMITERS = "\t;|, "  # A tie goes to the one that is rarer inside cells.
_COMMENT = re.compile(r"#\s(?!of )")
_EXCEL_HINT = re.compile(r'"?sep=([ -~\t])"?\1*[\r\n]+')
# The layout is found from this much of a file's start.
_SAMPLE_BYTES = 4 << 20
_SAMPLE_LINES = 2000
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000


class CsvLayout(NamedTuple):
    """A file's table: its rows of data, the name of each cell, and those names that the file does not give."""

    runs: Runs
    names: list[str]
    unnamed: list[str]
    only_numbers: bool


class _Row(NamedTuple):
    number: int
    lines: range
    first_line: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max(i for i, cell in enumerate(self.cells, 1) if cell)

    def __str__(self) -> str:
        return f"row {self.number}, {', '.join(self.cells[:6])[:60]!r},"


class _HeaderRows(NamedTuple):
    """The names of a table's columns, and the rows that give them. Without names, both rows are the first of data."""

    first: _Row
    last: _Row
    cells: list[str]


def find_layout(file: TextFile, options: CsvOptions, remarks: Remarks) -> CsvLayout:
    """Return the layout of a file, working out whatever the options leave open."""
    name, delimiter = file.name, options.separator
    skipped = int(options.skip_rows or 0)
    lines, start = _head(file, skipped)
    if hint := _EXCEL_HINT.fullmatch("".join(lines[:1])):
        start += len(lines.pop(0))
        skipped += 1
        delimiter = delimiter or hint[1]
    quotes = options.quotes is not False
    dialect = Dialect(delimiter or _delimiter(lines, quotes, ".csv" in name.lower()), quotes)
    rows = _rows(lines, dialect, skipped)
    if not rows:
        raise InputError(f"{name} is empty{' after the rows that are skipped' if options.skip_rows else ''}.")
    plain, uppermost = _uncommented(rows), rows[0].number
    width = _usual([len(row.cells) for row in plain])
    require_few_columns(width, name)
    only_numbers = all(kind_of(cell) in ("number", "absent") for row in plain for cell in row.cells)
    has_header = True if options.header_rows else options.header
    top = 0
    if options.skip_rows is None:
        rows = rows if has_header is False else _with_commented_header(rows, width, dialect)
        top = _top(name, rows, width, has_header)
    cells = _first_cells(rows[top:], width, dialect.delimiter)
    if has_header is None:
        has_header = is_header(cells, _body(rows[top + 1 :], width))
    if has_header is None:
        choices = f"{spelled('header', True)} or {spelled('header', False)}"
        raise InputError(f"{name}: {rows[top]} may be column names or data. Pass {choices}.")
    if has_header:
        first, last, cells = _header(name, rows, top, cells, options, remarks.notes)
    else:
        first, last, cells = _HeaderRows(rows[top], rows[top], [""] * len(cells))
        remarks.notes.append(
            f"{name} is read without a header, so its columns are column_1 to column_{len(cells)}."
        )
    if first.number > uppermost:
        remarks.notes.append(
            f"{name}: the table starts at row {first.number}, and what is above it is left out."
        )
    start += len("".join(lines[: (last.lines.stop if has_header else last.lines.start) - skipped]).encode())
    names = distinct_names(cells, remarks.notes)
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not cell]
    return CsvLayout(
        Runs(file, dialect, start, last.number + has_header, len(cells)), names, unnamed, only_numbers
    )


def _header(
    name: str, rows: list[_Row], top: int, cells: list[str], options: CsvOptions, notes: list[str]
) -> _HeaderRows:
    """Return the header around `rows[top]`, which has these cells."""
    first = last = rows[top]
    below = rows[top + 1 :]
    body = _body(below, len(cells))
    if top and _groups_names(rows[top - 1], cells, first.number):
        first, cells = rows[top - 1], joined(rows[top - 1].cells, cells)
    elif _has_second_header(name, cells, below, options):
        last = below.pop(0)
        cells = joined(cells, last.cells)
    elif body and (not any(cells[i] for i in kinds_of(body)) or "number" in map(kind_of, cells)):
        notes.append(f"{name}: {first} is taken as the header. If not, pass {spelled('header', False)}.")
    if last != first and len(below) > 1 and _names_index(cells, below[0].cells):
        last = below[0]
        cells = [own or index for own, index in zip(cells, last.cells, strict=True)]
    if last != first:
        notes.append(
            f"{name}: rows {first.number} and {last.number} are one header, with names such as {cells[-1]!r}."
        )
    return _HeaderRows(first, last, cells)


def _names_index(names: list[str], cells: list[str]) -> bool:
    """Say whether a row has words under the unnamed first columns alone, as pandas writes below two rows of names."""
    if len(cells) != len(names) or kind_of(cells[0]) != "word":
        return False
    return all(bool(name) != bool(cell) for name, cell in zip(names, cells, strict=True))


def _has_second_header(name: str, names: list[str], below: list[_Row], options: CsvOptions) -> bool:
    """Say whether the first of the rows below a header belongs to it."""
    if options.header_rows:
        if not below or len(below[0].cells) != len(names):
            raise InputError(
                f"{name}: header_rows=2 needs a second row of {len(names):,} cells below the first."
            )
        return True
    cells = [row.cells for row in below]
    if options.header or not cells:
        return False
    # Units where no column has one, or a line that is ruled under the names.
    if len(cells[0]) == len(names) > 1 and all(
        form_of(cell) in ("dash", "blank") or not cell.strip("-") for cell in cells[0]
    ):
        return True
    if not is_second_header(names, cells, names_of("missing", options.missing)):
        return False
    if not must_be_names(names, cells):
        raise InputError(
            f"{name}: {below[0]} has words above columns of values. If it is data, pass {spelled('header', True)}, "
            f"and name the words that mean no value in {spelled('missing')}. If it belongs to the header, as units "
            f"do, pass {spelled('header_rows', 2)}."
        )
    return True


def _head(file: TextFile, skip_rows: int) -> tuple[list[str], int]:
    """Return the first lines after the skipped ones, and the bytes before them."""
    lines: list[str] = []
    size, longest = 0, 5 * _SAMPLE_BYTES
    with file.open() as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        start = sum(len(line.encode()) for line in islice(text, min(skip_rows, MAX_ROWS)))
        while size < _SAMPLE_BYTES and (line := text.readline(longest)):
            if len(line) == longest:
                raise FormatError(
                    f"{file.name} has no line end in {longest:,} characters, so it is no table."
                )
            if not lines and line.startswith("\ufeff"):
                line, start = line[1:], start + len("\ufeff".encode())
            lines.append(line)
            size += max(len(line), _SAMPLE_BYTES // _SAMPLE_LINES if line.strip() else 0)
    begins = "".join(lines[:1])
    if "\0" in begins[:2]:
        other = spelled("encoding", "utf-16-be" if begins[0] == "\0" else "utf-16-le")
        raise InputError(f"{file.name} is not text, or needs its encoding named, like {other}.")
    if begins.startswith("```"):
        raise InputError(f"{file.name} starts with a Markdown code fence. Delete that line and the last one.")
    return lines, start


def _rows(lines: list[str], dialect: Dialect, skipped: int = 0) -> list[_Row]:
    """Return the first rows that are not blank. Arrow tells their widths, then parses those of each width."""
    data = dialect.sound(dialect.unescaped("".join(lines).encode()))
    [single], wider = dialect.cells(dialect.unpadded(data), 1)
    texts = [(1, cell or "") for cell in single.to_pylist()]
    for row in wider:
        texts.insert(row.number - 1, (row.actual_columns, row.text))
    by_width: dict[int, dict[int, _Row]] = {}
    rows: list[_Row] = []
    line, seen = skipped, 0
    for number, (width, text) in enumerate(texts):
        span = range(line, line + 1 + len(re.findall(r"\r\n?|\n", text)))
        line = span.stop
        if text.strip(f' \t"{dialect.delimiter}'):
            # Past the limit, only the number of cells matters.
            cells = [text.strip(), *[""] * min(width - 1, MAX_COLUMNS)]
            rows.append(_Row(skipped + number + 1, span, lines[span.start - skipped], cells))
            by_width.setdefault(width, {})[number] = rows[-1]
            seen += width
        if len(rows) == _SAMPLE_ROWS or (seen > _SAMPLE_CELLS and len(rows) > 10):
            break
    for width, alike in by_width.items():
        if 1 < width <= MAX_COLUMNS:
            columns, _ = dialect.cells("".join(f"{texts[number][1]}\n" for number in alike).encode(), width)
            for row, *cells in zip(alike.values(), *(column.to_pylist() for column in columns), strict=True):
                row.cells[:] = map(str.strip, cells)
    return [row for row in rows if row.filled]


def _usual(numbers: list[int]) -> int:
    """Return the commonest of the later numbers, since the first rows may be titles."""
    later = Counter(numbers[len(numbers) // 2 :])
    return max(later, key=lambda number: (later[number], numbers.count(number), number))


def _body(rows: list[_Row], width: int) -> list[list[str]]:
    return [row.cells for row in rows if len(row.cells) == width]


def _uncommented(rows: list[_Row]) -> list[_Row]:
    return [row for row in rows if not _COMMENT.match(row.first_line)] or rows


def _delimiter(lines: list[str], quotes: bool, named_csv: bool) -> str:
    first = next((line for line in lines if not _COMMENT.match(line)), "")
    if quotes and re.fullmatch(r'"[^"]*"( "[^"]*")+\s*', first):
        return " "  # A header as R's write.table has it.
    scores: dict[str, tuple[float, float]] = {}
    for delimiter in _DELIMITERS:
        tried = any(delimiter in line for line in lines) and not (delimiter == " " and scores)
        rows = _uncommented(_rows(lines, Dialect(delimiter, quotes))) if tried else []
        width = _usual([len(row.cells) for row in rows]) if rows else 0
        if width > 1:
            even = _body(rows, width)
            last = [cell for row in even[1:][-5:] or even for cell in row]
            values = sum(kind_of(cell) != "word" for cell in last) / len(last)
            # Spaces part words more often than cells, so they count only between values, as a last resort.
            aligned = not named_csv and len(_body(rows[1:], width)) == len(rows) - 1 and kinds_of(even[1:])
            between = values > 0.5 or (aligned and len(rows[0].cells) in (width, max(width - 1, 2)))
            is_one_value = all(kind_of(" ".join(row)) != "word" for row in even[1:] or even)
            if delimiter != " " or (between and not is_one_value):
                scores[delimiter] = len(even) / len(rows), values
    return max(scores, key=scores.__getitem__, default=",")


def _with_commented_header(rows: list[_Row], width: int, dialect: Dialect) -> list[_Row]:
    """Return the rows from the last comment on, if that is a header as NumPy's savetxt writes it."""
    top = rows.index(_uncommented(rows)[0])
    named = _rows([rows[top - 1].first_line[1:]], dialect) if top else []
    if not named or len(named[0].cells) != width or is_header(rows[top].cells, _body(rows[top + 1 :], width)):
        return rows
    return [rows[top - 1]._replace(cells=named[0].cells, first_line=""), *rows[top:]]


def _first_cells(rows: list[_Row], width: int, delimiter: str) -> list[str]:
    """Return the first row, as wide as the table. If they can't agree, reading reports the row that differs."""
    cells, body = rows[0].cells, _body(rows[1:], width)
    # R's write.table gives the row names no cell in the header.
    if len(cells) == width - 1 and any(row[-1] for row in body):
        firsts = [row[0] for row in body]
        are_names = len(set(firsts)) == len(firsts) > 1 and all(
            c.isdigit() or kind_of(c) == "word" for c in firsts
        )
        is_bare = (
            delimiter.isspace() and rows[1].number == rows[0].number + 1 and are_names and kinds_of(body)
        )
        return ["", *cells] if is_bare or all(row.first_line.startswith('"') for row in rows) else cells
    if rows[0].extent > width or any(any(row[len(cells) :]) for row in body):
        return cells
    return (cells + [""] * width)[:width]


def _groups_names(upper: _Row, names: list[str], number: int) -> bool:
    """Say whether the row above a header names groups of its columns, and is no title or detail."""
    if upper.number + 1 < number or len(upper.cells) != len(names) or upper.filled < 2:
        return False
    fills_gap = any(up and not low for up, low in zip(upper.cells, names, strict=True))
    return (fills_gap or upper.filled < upper.extent) and "date" not in map(kind_of, upper.cells)


def _top(name: str, rows: list[_Row], width: int, header: bool | None) -> int:
    """Return the index of the table's first row. Rows are passed over only where they can't be data."""
    extent, filled = _usual([row.extent for row in rows]), _usual([row.filled for row in rows])

    def spans(row: _Row) -> bool:
        reaches = row.extent >= extent or (row.extent == len(row.cells) == width - 1 and row.extent > 1)
        is_comment = row.cells[0] == "#" and _COMMENT.match(row.first_line)
        return reaches and row.extent <= width and 2 * row.filled >= filled and not is_comment

    def names_columns(index: int) -> bool:
        cells, body = rows[index].cells, _body(rows[index + 1 :], width)
        if len(cells) == width - 1 and extent == width:
            cells = ["", *cells]
        cells = cells + [""] * width
        return bool(kinds_of(body) and is_header(cells[:width], body))

    first = rows[0]
    top = next((index for index, row in enumerate(rows) if spans(row)), 0)
    # Details of an export can be as wide as a short header, and the true header then follows them.
    if top + 1 < len(rows) and len(rows[top].cells) < width:
        later = (i for i in range(top + 1, len(rows)) if len(rows[i].cells) == width)
        after = next(later, 0)
        if after and spans(rows[after]) and names_columns(after):
            top = after
    if not top:
        return 0
    worded = all(kind_of(row.cells[0]) in ("word", "absent") or len(row.cells) < width for row in rows[:top])
    apart = rows[top].number > rows[top - 1].number + 1 and all(row.filled == 1 for row in rows[:top])
    comments = all(
        row.cells[0][:1] == "#" and (len(row.cells) != width or not row.cells[0][1:]) for row in rows[:top]
    )
    if comments or (header is not False and worded and (names_columns(top) or apart)):
        return top
    if len(first.cells) >= width and (first.filled > 1 or not worded or header is False):
        return 0
    if 1 < len(first.cells) < width:
        return 0  # Reading then reports the first row of another length.
    raise InputError(
        f"{name}: {first} has fewer cells than the rows below it. If it is a title, pass "
        f"{spelled('skip_rows', rows[top].lines.start)}. If it is part of the table, pass "
        f"{spelled('skip_rows', 0)}, and for a single column with decimal commas, {spelled('delimiter', ';')}."
    )
