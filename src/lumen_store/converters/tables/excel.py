"""Excel workbooks. A sheet is written out as CSV, so that its titles, header and types are found in the same way."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import ZipFile

from lumen_store.converters.names import folded
from lumen_store.converters.options import spelled
from lumen_store.converters.tables.arrays import FLOAT_EXACT
from lumen_store.converters.tables.blocks import TextFile
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.converters.tables.layout import CsvLayout, find_layout
from lumen_store.converters.tables.options import CsvOptions, ExcelOptions
from lumen_store.converters.tables.table import TablePart, reading
from lumen_store.converters.tables.workbooks import SheetOutline, Workbook
from lumen_store.core.errors import InputError
from lumen_store.core.extras import require
from lumen_store.core.schema import listing

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_LINES_OF_PROSE = 20


class ExcelSource(CsvSource):
    """One sheet from each of some `.xlsx` files."""

    def __init__(self, paths: Sequence[Path], options: ExcelOptions) -> None:
        shared = replace(options, sheet=None).given()
        super().__init__(paths, CsvOptions.of({**shared, "delimiter": ","}))
        self._asked = options.sheet
        self._codes: set[str] = set()

    def open(self) -> list[TablePart]:
        parts = self.parts_of([self._as_csv(path) for path in self.paths])
        self.spelling = replace(self.spelling, infers=("numbers", "dates", "durations"), codes=self._codes)
        return parts

    def _as_csv(self, path: Path) -> CsvLayout:
        calamine = require("python_calamine", "excel", "Reading a workbook")
        # A damaged file causes errors of any kind.
        with reading(path, Exception), path.open("rb") as stream, ZipFile(path) as archive:
            book = calamine.CalamineWorkbook.from_filelike(stream)
            xml = Workbook(archive)
            title, outline = self._chosen(path, book, xml)
            file = TextFile(self.scratch("sheet.csv"), f"{path}, sheet {title!r}")
            outline.require_readable(file.name)
            sheet = _Sheet(book.get_sheet_by_name(title, load_merged_cells=True))
            if times := sheet.times_of_day():
                sheet.early_dates = xml.early_dates(title, times)
            padded = self._write(file.path, sheet.rows())
        layout = find_layout(file, self.options, self.remarks)
        top = layout.runs.first_row - 1
        if sheet.merged_down(top):  # Only now is it known which of them are data.
            self._write(file.path, sheet.rows(top))
        for column in padded.intersection(range(len(layout.names))):
            cells = {self._text(row[column]).replace(",", ".") for row in islice(sheet.rows(), top, None)}
            numbers = list(filter(_NUMBER.fullmatch, cells))
            if len(set(map(float, numbers))) < len(numbers):
                self._codes.add(layout.names[column])
        return layout

    def _write(self, target: Path, rows: Iterator[list[object]]) -> set[int]:
        """Write rows as CSV, and return the columns with text like 7.10."""
        padded = set()
        with target.open("w", encoding="utf-8", newline="") as out:
            writer = csv.writer(out)
            for row in rows:
                cells = list(map(self._text, row))
                writer.writerow(cells if any(cells) else [])
                padded |= {
                    i for i, cell in enumerate(row) if type(cell) is str and cell[-1:] == "0" and "." in cell
                }
        return padded

    def _text(self, value: object) -> str:
        if isinstance(value, float):
            if value.is_integer() and abs(value) <= FLOAT_EXACT:
                return str(int(value))
            if self.options.decimal is None:  # Its mark must not be open to doubt.
                self.options = replace(self.options, decimal=".")
            return str(value).replace(".", self.options.decimal or ".")
        if isinstance(value, timedelta):
            return f"{'-' if value.days < 0 else ''}PT{abs(value).total_seconds():f}S"
        if isinstance(value, datetime) and value.time() == time():
            value = value.date()
        return str(value).strip(" \t")

    def _chosen(self, path: Path, book: CalamineWorkbook, xml: Workbook) -> tuple[str, SheetOutline]:
        """Return the sheet that was asked for, or else the one that shows a table."""
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        titles, asked = [one.name for one in sheets], self._asked
        if asked is None:
            outlines = {
                one.name: xml.outline(one.name) for one in sheets if one.visible == SheetVisibleEnum.Visible
            }
            found = [title for title, outline in outlines.items() if outline.cells] or titles[:1]
            if len(found) > 1:
                found = [title for title in found if not _is_prose(book, title, outlines[title])] or found
        else:
            outlines = {}
            found = [title for title in titles if folded(title) == folded(str(asked))]
            found = found or [title for number, title in enumerate(titles, 1) if str(number) == str(asked)]
        if len(found) != 1:
            problem = "has several sheets with data" if found else f"has no sheet {asked!r}"
            raise InputError(
                f"{path} {problem}. Its sheets are {listing(titles)}. Pick one by name, as in "
                f"{spelled('sheet', (found or titles)[0])}, or by its position from 1."
            )
        if len(titles) > 1:
            self.remarks.notes.append(f"{path}: of the sheets {listing(titles)}, only {found[0]!r} is read.")
        return found[0], outlines.get(found[0]) or xml.outline(found[0])


def _is_prose(book: CalamineWorkbook, title: str, outline: SheetOutline) -> bool:
    """Say whether a sheet has only a few lines of text, with a sentence among them."""
    if outline.most_in_a_row > 1 or outline.cells > _MOST_LINES_OF_PROSE:
        return False
    outline.require_readable(f"The sheet {title!r}")
    cells = [
        cell for row in book.get_sheet_by_name(title, load_merged_cells=False).to_python() for cell in row
    ]
    return all(isinstance(cell, str) for cell in cells) and any(str(cell).count(" ") > 1 for cell in cells)


@dataclass
class _Sheet:
    """A sheet's values. Rows and columns count from 0, at its corner."""

    cells: CalamineSheet
    early_dates: dict[tuple[int, int], datetime] = field(default_factory=dict)

    def times_of_day(self) -> set[tuple[int, int]]:
        """Return where the cells are that seem to have a time and no date."""
        rows = ((number, row) for number, row in enumerate(self.rows()) if time in map(type, row))
        return {
            (number, column) for number, row in rows for column, cell in enumerate(row) if type(cell) is time
        }

    def merged_down(self, top: int) -> dict[int, list[tuple[int, int]]]:
        """Return by their first row, from `top` on, the column and the last row of the cells merged over several."""
        merged: dict[int, list[tuple[int, int]]] = {}
        for (first, column), (last, _) in self.cells.merged_cell_ranges or ():
            if top <= first < last:
                merged.setdefault(first, []).append((column, last))
        return merged

    def rows(self, top: int | None = None) -> Iterator[list[object]]:
        """Yield rows of one width. From `top` on, a merged cell is in each of its rows."""
        if self.cells.end is None:
            return
        width = self.cells.end[1] + 1
        merged = {} if top is None else self.merged_down(top)
        held: dict[int, tuple[int, object]] = {}
        for number, cells in enumerate(self.cells.iter_rows()):
            row: list[object] = [
                *[""] * (width - len(cells)),
                *cells,
            ]  # calamine leaves out empty first columns.
            if self.early_dates:
                row = [self.early_dates.get((number, column), cell) for column, cell in enumerate(row)]
            held |= {column: (last, row[column]) for column, last in merged.get(number, ()) if column < width}
            for column, (last, value) in held.items():
                if number <= last:
                    row[column] = value
            yield row
