"""Find from a delimited file's first rows how its cells are parted, and where its table and header are."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from lumen_store.converters.tables.files import BLOCK_BYTES, open_text
from lumen_store.converters.tables.forms import ABSENT, ISO_DATES, NUMBERS, WHOLE, form_of
from lumen_store.converters.tables.messages import option
from lumen_store.converters.tables.survey import require_few_columns
from lumen_store.errors import FormatError, InputError
from lumen_store.limits import MAX_ROWS

_DELIMITERS = "\t;|, "  # A tie goes to the one that is rarer inside cells.
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000
_KINDS = dict.fromkeys([*NUMBERS, "code", "amount"], "number") | dict.fromkeys([*ISO_DATES, "date"], "date")
_KINDS |= dict.fromkeys(ABSENT, "absent") | {"bool": "bool", "word": "word"}


@dataclass(frozen=True)
class Layout:
    """Where a file's table is.

    Attributes:
        names: The name of each cell of a row.
        unnamed: Those of the names that the file does not give.
        start: The characters before the first row of data.
        first_row: That row's number.
    """

    path: Path
    delimiter: str
    quotes: bool
    names: list[str]
    unnamed: list[str]
    has_header: bool
    start: int
    first_row: int
    notes: list[str]


class _Row(NamedTuple):
    number: int
    start: int
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def extent(self) -> int:
        return max(i for i, cell in enumerate(self.cells, 1) if cell)


def padding(delimiter: str) -> str:
    """Return the characters that may stand around a cell without being part of it."""
    return " \t".replace(delimiter, "")


def find_layout(
    path: Path,
    encoding: str | None,
    delimiter: str | None,
    skip_rows: int | None,
    header: bool | None,
    quotes: bool,
) -> Layout:
    """Return the layout of a file, working out whatever is given as `None`."""
    text, start, skipped = _head(path, encoding, skip_rows or 0)
    if hint := re.match(r'"?sep=(.)"?\1*(?:\r\n?|\n)', text):  # Excel's way to name the delimiter.
        text, start, skipped = text[hint.end() :], start + hint.end(), skipped + 1
        delimiter = delimiter or hint[1]
    delimiter = delimiter or _delimiter(text, quotes)
    if not (rows := _rows(text, delimiter, quotes, skipped)):
        raise InputError(f"{path} is empty{' after the rows that are skipped' * bool(skip_rows)}.")
    width = _usual([len(row.cells) for row in rows])
    require_few_columns(width, str(path))
    notes = []
    if skip_rows is None and (top := _top(path, rows, width, header)):
        notes.append(f"{path}: the table starts at row {rows[top].number}, and what is above it is left out.")
        rows = rows[top:]
    first, cells = rows[0], rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == width]
    # R's write.table quotes the row names, and gives them no cell in the header.
    if len(cells) == width - 1 and any(row[-1] for row in body):
        if all(text[row.start] == '"' for row in rows):
            cells = ["", *cells]
        else:
            width = len(cells)  # So that the first longer row is reported.
    elif len(cells) != width and (first.extent > width or any(any(row[len(cells) :]) for row in body)):
        width = len(cells)
    cells = (cells + [""] * width)[:width]
    if header is None and (header := _is_header(cells, body)) is None:
        raise InputError(
            f"{path}: row {first.number}, {_shown(first)}, may be column names or data. "
            f"Pass {option('header', True)} or {option('header', False)}."
        )
    if not header:
        notes.append(f"{path} is read without a header, so its columns are column_1 to column_{width}.")
        cells = [""] * width
    elif body and (not any(_kinds(body)) or NUMBERS.intersection(map(form_of, cells))):
        notes.append(
            f"{path}: row {first.number} is taken as the header. If not, pass {option('header', False)}."
        )
    names = _names(cells, notes)
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not cell]
    start += first.stop if header else first.start
    return Layout(path, delimiter, quotes, names, unnamed, header, start, first.number + header, notes)


def _head(path: Path, encoding: str | None, skip_rows: int) -> tuple[str, int, int]:
    """Return whole lines after the skipped ones, and the characters and lines before them."""
    with open_text(path, encoding) as file:
        start = sum(map(len, islice(file, min(skip_rows, MAX_ROWS))))
        text = file.read(BLOCK_BYTES)
        text += file.readline(4 * BLOCK_BYTES)
        if not text.endswith(("\r", "\n")) and file.read(1):
            raise FormatError(
                f"{path} has no line end in its first {len(text):,} characters, so it is no table."
            )
    if "\0" in text[:2]:
        raise InputError(
            f"{path} is not text, or needs its encoding named, like {option('encoding', 'utf-16-le')}."
        )
    if text.startswith("```"):
        raise InputError(
            f"{path} starts with a Markdown code fence (```). Delete that line and the last one."
        )
    return text if text.endswith(("\r", "\n")) else text + "\n", start, skip_rows


def _rows(text: str, delimiter: str, quotes: bool, skipped: int = 0) -> list[_Row]:
    """Return the first rows that are not blank."""
    mark, pad = re.escape(delimiter), f"[ {padding(delimiter)}]*+"
    quoted = rf'"((?:[^"]++|"")*+)"[{padding(delimiter)}]*+' if quotes else "(?!)()"
    end = rf"({pad}(?:\r\n?|\n)|{mark})"
    rows: list[_Row] = []
    cells, start, seen = [], 0, 0
    for match in re.finditer(rf"{pad}(?:{quoted}|([^{mark}\r\n]*+)){end}", text):
        cells.append((match[1] or "").replace('""', '"').strip() or (match[2] or "").strip())
        if match[3] != delimiter:
            skipped += 1
            if any(cells):
                rows.append(_Row(skipped, start, match.end(), cells))
                seen += len(cells)
            cells, start = [], match.end()
            if len(rows) == _SAMPLE_ROWS or (seen > _SAMPLE_CELLS and len(rows) > 10):
                break
        elif len(cells) > _SAMPLE_CELLS:
            return [*rows, _Row(skipped + 1, start, match.end(), cells)]
    return rows


def _usual(numbers: list[int]) -> int:
    """Return the commonest of the later numbers, since the first rows may be titles."""
    later = Counter(numbers[len(numbers) // 2 :])
    return max(later, key=lambda number: (later[number], numbers.count(number), number))


def _delimiter(text: str, quotes: bool) -> str:
    scores: dict[str, tuple[float, float]] = {}
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter, quotes) if delimiter in text else []
        if rows and (width := _usual([len(row.cells) for row in rows])) > 1:
            even = [row for row in rows if len(row.cells) == width]
            last = [cell for row in even[1:][-5:] or even for cell in row.cells]
            values = sum(_KINDS[form_of(cell)] != "word" for cell in last) / len(last)
            # Spaces part words more often than cells, so they count only between numbers, as a last resort.
            if delimiter != " " or (
                not scores and values > 0.5 and not all(map(_is_one_value, even[1:] or even))
            ):
                scores[delimiter] = len(even) / len(rows), values
    return max(scores, key=scores.__getitem__, default=",")


def _is_one_value(row: _Row) -> bool:
    return form_of(" ".join(row.cells)) != "word"


def _top(path: Path, rows: list[_Row], width: int, header: bool | None) -> int:
    """Return the index of the table's first row. Rows are passed over only where they can't be data."""
    extent, filled = _usual([row.extent for row in rows]), _usual([row.filled for row in rows])

    def spans(row: _Row) -> bool:
        reaches = row.extent >= extent or (row.extent == len(row.cells) == width - 1 and row.extent > 1)
        return reaches and row.extent <= width and 2 * row.filled >= filled

    def names_columns(index: int) -> bool:
        cells = rows[index].cells
        body = [row.cells for row in rows[index + 1 :] if len(row.cells) == width]
        cells = (
            ["", *cells] if len(cells) == width - 1 and extent == width else (cells + [""] * width)[:width]
        )
        return any(_kinds(body)) and bool(_is_header(cells, body))

    first = rows[0]
    top = next((index for index, row in enumerate(rows) if spans(row)), 0)
    # Details of an export can be as wide as a short header, and the true header then follows them.
    if top + 1 < len(rows) and len(rows[top].cells) < width:
        later = (i for i in range(top + 1, len(rows)) if len(rows[i].cells) == width)
        top = after if (after := next(later, 0)) and spans(rows[after]) and names_columns(after) else top
    if not top:
        return 0
    worded = all(
        _KINDS[form_of(row.cells[0])] in ("word", "absent") or len(row.cells) < width for row in rows[:top]
    )
    apart = rows[top].number > rows[top - 1].number + 1 and all(row.filled == 1 for row in rows[:top])
    comments = all(row.cells[0].startswith("#") and len(row.cells) < width for row in rows[:top])
    if comments or (header is not False and worded and (names_columns(top) or apart)):
        return top
    if len(first.cells) >= width and (first.filled > 1 or not worded or header is False):
        return 0
    if 1 < len(first.cells) < width:
        return 0  # Reading then reports the first row of another length.
    raise InputError(
        f"{path}: row {first.number}, {_shown(first)}, has fewer cells than the rows below it. "
        f"If it is a title, pass {option('skip_rows', rows[top].number - 1)}. If it is part of the table, "
        f"pass {option('skip_rows', 0)}, and for a single column with decimal commas, "
        f"{option('delimiter', ';')}."
    )


def _kinds(body: list[list[str]]) -> list[str | None]:
    """Return the kind of value that most cells of each column have, or `None` for words."""
    kinds = []
    for column in zip(*body, strict=True):
        counts = Counter(_KINDS[form_of(cell)] for cell in column if cell)
        del counts["absent"]
        kind = max(counts, key=lambda kind: (counts[kind], kind != "word"), default="word")
        kinds.append(None if kind == "word" else kind)
    return kinds


def _is_header(cells: list[str], body: list[list[str]]) -> bool | None:
    """Say whether `cells` name the columns of `body`, or return `None` where that is in doubt."""
    found = [_KINDS[form_of(cell)] for cell in cells]
    if not body or len(body[0]) != len(cells):
        return "word" in found and (bool(body) or "number" not in found)
    typed = [(i, kind) for i, kind in enumerate(_kinds(body)) if kind and found[i] != "absent"]
    values = [i for i, kind in typed if found[i] == kind]
    if not typed:
        # With words alone to go by, a cell that comes up again and again in its column is data.
        others = [row for row in body if row != cells]
        return not any(cell and sum(row[i] == cell for row in others) > 1 for i, cell in enumerate(cells))
    if not values:
        return True
    top, below = [cells[i] for i in values], [[row[i] for i in values] for row in body]
    if _is_series(top) and not all(map(_is_series, below)):
        fractions = not any(form_of(cell) in WHOLE for cell in below[0])
        usual = len(top) > 1 and (top[0] == "0" or _is_year(top[0]))
        return len(values) < len(typed) or not cells[0] or (usual and fractions) or None
    return False if len(values) == len(typed) else None


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _is_series(cells: list[str]) -> bool:
    """Say whether cells rise as names do: years, wavelengths, or pandas' 0, 1, 2."""
    if not all(re.fullmatch(r"\d+(\.\d+)?", cell) for cell in cells):
        return False
    steps = {b - a for a, b in pairwise(map(float, cells))}
    even = len(steps) == 1 and (len(cells) > 2 or cells == ["0", "1"])
    return min(steps, default=1) > 0 and (even or len(cells) >= 10 or all(map(_is_year, cells)))


def _names(cells: list[str], notes: list[str]) -> list[str]:
    given, names = set(cells), {}
    for position, cell in enumerate(cells, 1):
        name = cell or f"column_{position}"
        while name in names or (name != cell and name in given):
            name += f"_{position}"
        if cell and name != cell:
            notes.append(f"Column {position} repeats the name {cell!r}, and is called {name!r}.")
        names[name] = position
    return list(names)


def _shown(row: _Row) -> str:
    return repr(", ".join(row.cells[:6])[:60])
