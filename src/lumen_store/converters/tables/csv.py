"""CSV, TSV and their kin."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.options import spelled
from lumen_store.converters.tables.arrays import TableBlock, buffers
from lumen_store.converters.tables.blocks import TextFile, TextRun
from lumen_store.converters.tables.header import kind_of
from lumen_store.converters.tables.layout import CsvLayout, find_layout
from lumen_store.converters.tables.messages import CellPlace
from lumen_store.converters.tables.options import CsvOptions
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Summary, Survey
from lumen_store.converters.tables.table import Chunk, TableDriver, TablePart
from lumen_store.core.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)
_FOOTNOTE = re.compile(r"[*†‡]|(sources?|notes?|footnotes?|quelle)\s*:", re.IGNORECASE)


@dataclass(frozen=True)
class _LastRow:
    """The last of a file's `count` rows so far: its number, its filled cells, and whether blank rows are above it."""

    count: int
    number: int
    filled: dict[str, str]
    is_apart: bool


class CsvSource(TableDriver):
    """Delimited text files with the same columns."""

    def __init__(self, paths: Sequence[Path], options: CsvOptions) -> None:
        super().__init__(paths, options)
        self.options = options

    @property
    def parsed_columns(self) -> Collection[str]:
        return self.plan.outputs

    def open(self) -> list[TablePart]:
        files = [TextFile(path, str(path), self.options.encoding) for path in self.paths]
        return self.parts_of([find_layout(file, self.options, self.remarks) for file in files])

    def parts_of(self, layouts: list[CsvLayout]) -> list[TablePart]:
        """Return a part for each file."""
        files = [layout.runs.file for layout in layouts]
        semicolons = any(layout.runs.dialect.delimiter == ";" for layout in layouts)
        self.spelling = Spelling(("numbers", "dates"), self.options.decimal, semicolons)
        self._ends: dict[str, _LastRow] = {}
        # The numbers from which an unnamed first column may count each file's rows.
        counted = all(one.unnamed[:1] == one.names[:1] and one.unnamed != one.names for one in layouts)
        self._origins = {file.name: {0, 1} if counted else set() for file in files}
        return [
            TablePart(
                file.name, partial(_chunks, layout, skips=self.skips), layout.names, layout.unnamed, split
            )
            for file, layout, split in zip(files, layouts, self.splits.values(), strict=True)
        ]

    def see(self, block: TableBlock) -> None:
        source, rows = block.place.source, block.place.rows
        count = len(rows)
        first = next(iter(block.columns.values()))
        above = self._ends.get(source, _LastRow(0, 0, {}, False))
        for origin in list(self._origins[source]):
            if not first.equals(pa.array(np.arange(count) + above.count + origin).cast(pa.string())):
                self._origins[source].remove(origin)
        if count:
            cells = {name: column[-1].as_py() for name, column in block.columns.items()}
            filled = {name: cell for name, cell in cells.items() if cell}
            is_apart = rows[-1] - (rows[-2] if count > 1 else above.number) > 1
            self._ends[source] = _LastRow(above.count + count, rows[-1], filled, is_apart)

    def spare(self, survey: Survey) -> list[str]:
        if not survey.rows:
            advice = f" If that line is data, pass {spelled('header', False)}."
            raise InputError(f"{self.where} has a header, but no rows.{advice}")
        for source, last in self._ends.items():
            self._require_data(source, last, survey)
        unnamed = {name for part in self.parts for name in part.unnamed}
        spare = [name for name in unnamed if survey.columns[name].missing == survey.rows]
        if all(self._origins.values()) and self.wishes.columns is None:
            spare.append(self.names[0])
            self.remarks.notes.append(
                f"The unnamed first column, {self.names[0]!r}, only numbers the rows, and is left out."
            )
        return spare

    def _require_data(self, source: str, last: _LastRow, survey: Survey) -> None:
        """Refuse a last row of totals, or a footnote."""
        if not last.filled:
            return
        name, first = next(iter(last.filled.items()))
        is_alone = len(last.filled) == 1 < len(self.names) and last.count > 1
        if last.count > 2 and _TOTAL.fullmatch(first) and "number" in map(kind_of, last.filled.values()):
            what = "totals"
        elif (
            is_alone
            and first not in self.wishes.missing
            and _is_footnote(first, last, survey.columns.get(name))
        ):
            what = "a footnote"
        else:
            return
        if self.wishes.choose(self.names, self.where).dtypes.get(name) is not str:
            raise InputError(
                f"{source}: the last row, {last.number}, starts with {first[:60]!r} and looks like {what}. "
                f"Delete it, or if it is data, pass {spelled('dtypes', {name: 'str'})}."
            )


def _is_footnote(cell: str, row: _LastRow, column: Summary | None) -> bool:
    """Say whether a row's only cell is prose that is marked as a note, or stands apart from the cells above it."""
    if " " not in cell or kind_of(cell) != "word":
        return False
    counts = column.profile.counts if column else Counter()
    return (
        bool(_FOOTNOTE.match(cell)) or row.is_apart or 2 * counts["word"] < counts.total() - counts["blank"]
    )


def _chunks(layout: CsvLayout, names: Collection[str], *, skips: bool) -> Iterator[Chunk]:
    return (_blocks(layout, data, cut, skips=skips) for data, cut in layout.runs)


def _blocks(
    layout: CsvLayout, data: bytes | memoryview, cut: TextRun, *, skips: bool
) -> Iterator[TableBlock]:
    """Yield the rows that are not blank, without the spaces around their cells."""
    dialect, source = layout.runs.dialect, layout.runs.file.name
    comments = 0
    if layout.only_numbers and b"#" in bytes(data):  # The footer that NumPy's savetxt writes.
        data, comments = re.subn(rb"(?m)^# [^\r\n]*", b"", data)
    padded = not cut.tidy or dialect.delimiter == " " or len(layout.names) == 1
    if padded:
        data = dialect.unpadded(bytes(data))
    arrays, others = dialect.cells(data, len(layout.names))
    malformed = [row for row in others if row.text.strip(f' \t"{dialect.delimiter}')]
    if malformed and not skips:
        wrong = malformed[0]
        raise InputError(
            f"{source}: row {cut.rows[wrong.number - 1]}, {wrong.text[:60]!r}, has {wrong.actual_columns} "
            f"cells, but the table has {wrong.expected_columns}. Correct or delete the row; a cell that holds "
            f"{dialect.delimiter!r} must be in quotes. If the whole file is misread, pass "
            f"{spelled('delimiter')} or {spelled('skip_rows')}."
        )
    if len(arrays[0]) + len(others) != len(cut.rows):
        raise InputError(f"{source}: the rows from {cut.rows[0]} on can't be told apart with certainty.")
    rows = np.delete(cut.rows, [row.number - 1 for row in others]) if others else cut.rows
    if not padded:
        arrays = [pc.ascii_trim(one, " \t") if buffers(one)[1].min() <= ord(" ") else one for one in arrays]
    blank = np.ones(len(rows), bool)
    for cells in arrays:
        if blank.any():
            blank &= np.diff(buffers(cells)[0]) == 0 if len(arrays) > 1 else np.asarray(cells.is_null())
    if blank.any():
        arrays, rows = [cells.filter(~blank) for cells in arrays], np.asarray(rows)[~blank]
    skipped = {"blank rows": len(cut.rows) - len(rows) - comments - len(malformed), "comments": comments}
    skipped["rows with another number of cells"] = len(malformed)
    yield TableBlock(dict(zip(layout.names, arrays, strict=True)), CellPlace(source, rows), skipped)
