"""CSV, TSV and their kin."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables.arrays import Block, buffers
from lumen_store.converters.tables.blocks import Cut, TextFile
from lumen_store.converters.tables.header import kind_of
from lumen_store.converters.tables.layout import Layout, find_layout
from lumen_store.converters.tables.messages import Place, option
from lumen_store.converters.tables.options import CsvOptions
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Survey
from lumen_store.converters.tables.table import Chunk, Part, Table
from lumen_store.core.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


class CsvSource(Table):
    """Delimited text files with the same columns."""

    OPTIONS: type[Any] = CsvOptions

    def open(self) -> list[Part]:
        files = [TextFile(path, str(path), self.options.encoding) for path in self.paths]
        return self.parts_of(files, self.options)

    def parts_of(self, files: list[TextFile], options: CsvOptions) -> list[Part]:
        """Return a part for each file."""
        layouts = [find_layout(file, options, self.remarks) for file in files]
        semicolons = any(layout.runs.dialect.delimiter == ";" for layout in layouts)
        self.spelling = Spelling(("numbers", "dates"), options.decimal, semicolons)
        self._ends: dict[str, tuple[int, Block]] = {}
        # The numbers from which an unnamed first column may count each file's rows.
        counted = all(one.unnamed[:1] == one.names[:1] and one.unnamed != one.names for one in layouts)
        self._origins = {file.name: {0, 1} if counted else set() for file in files}
        return [
            Part(file.name, partial(_chunks, layout), layout.names, layout.unnamed, split)
            for file, layout, split in zip(files, layouts, self.splits.values(), strict=True)
        ]

    def see(self, block: Block) -> None:
        source, count, first = block.place.source, len(block.place.rows), next(iter(block.columns.values()))
        above = self._ends[source][0] if source in self._ends else 0
        for origin in list(self._origins[source]):
            if not first.equals(pa.array(np.arange(count) + above + origin).cast(pa.string())):
                self._origins[source].remove(origin)
        if count:
            last = {name: cells.take([count - 1]) for name, cells in block.columns.items()}
            self._ends[source] = above + count, Block(last, Place(source, block.place.rows[-1:]))

    def spare(self, survey: Survey) -> list[str]:
        if not survey.rows:
            advice = f" If that line is data, pass {option('header', False)}."
            raise InputError(f"{self.where} has a header, but no rows.{advice}")
        dtypes = self.options.choose(self.names, self.where).dtypes
        for count, (columns, place, _) in self._ends.values():
            filled = {name: cell for name, cells in columns.items() if (cell := cells[0].as_py())}
            name, first = next(iter(filled.items()), ("", ""))
            summed = _TOTAL.fullmatch(first) and "number" in map(kind_of, filled.values())
            if count > 2 and summed and dtypes.get(name) is not str:
                raise InputError(
                    f"{place.source}: the last row, {place.rows[0]}, starts with {first!r} and looks like "
                    f"totals. Delete it, or if it is data, pass {option('dtypes', {name: 'str'})}."
                )
        unnamed = {name for part in self.parts for name in part.unnamed}
        spare = [name for name in unnamed if survey.columns[name].missing == survey.rows]
        if all(self._origins.values()) and self.options.columns is None:
            spare.append(self.names[0])
            self.remarks.notes.append(
                f"The unnamed first column, {self.names[0]!r}, only numbers the rows, and is left out."
            )
        return spare


def _chunks(layout: Layout, names: Collection[str]) -> Iterator[Chunk]:
    return (_blocks(layout, data, cut) for data, cut in layout.runs)


def _blocks(layout: Layout, data: bytes | memoryview, cut: Cut) -> Iterator[Block]:
    """Yield the rows that are not blank, without the spaces around their cells."""
    dialect, source, comments = layout.runs.dialect, layout.runs.file.name, 0
    if layout.only_numbers and b"#" in (data := bytes(data)):  # The footer that NumPy's savetxt writes.
        data, comments = re.subn(rb"(?m)^# [^\r\n]*", b"", data)
    if padded := not cut.tidy or dialect.delimiter == " " or len(layout.names) == 1:
        data = dialect.unpadded(bytes(data))
    arrays, others = dialect.cells(data, len(layout.names))
    if wrong := next((row for row in others if row.text.strip(f' \t"{dialect.delimiter}')), None):
        raise InputError(
            f"{source}: row {cut.rows[wrong.number - 1]}, {wrong.text[:60]!r}, has {wrong.actual_columns} "
            f"cells, but the table has {wrong.expected_columns}. Correct or delete the row; a cell that holds "
            f"{dialect.delimiter!r} must be in quotes. If the whole file is misread, pass delimiter= "
            "(--delimiter) or skip_rows= (--skip-rows)."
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
    skipped = {"blank rows": len(cut.rows) - len(rows) - comments, "comments": comments}
    yield Block(dict(zip(layout.names, arrays, strict=True)), Place(source, rows), skipped)
