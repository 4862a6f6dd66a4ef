"""Excel workbooks. A sheet is written out as CSV, so that its titles, header and types are found in the same way."""

import csv
import json
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from lumen_store.converters.names import folded
from lumen_store.converters.tables.blocks import TextFile
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.converters.tables.messages import option
from lumen_store.converters.tables.options import CsvOptions, GridOptions
from lumen_store.converters.tables.table import Part, reading
from lumen_store.core.errors import InputError
from lumen_store.core.extras import require
from lumen_store.core.schema import listing


@dataclass(kw_only=True)
class ExcelOptions(GridOptions):
    """`sheet` is a name, or a position counted from 1."""

    sheet: str | int | None = None


class ExcelSource(CsvSource):
    """One sheet from each of some `.xlsx` files."""

    OPTIONS = ExcelOptions

    def open(self) -> list[Part]:
        self._decimal = self.options.decimal
        files = [self._as_csv(path, self.scratch(f"{number}.csv")) for number, path in enumerate(self.paths)]
        shared = {
            name: getattr(self.options, name) for name in ("skip_rows", "header", "header_rows", "missing")
        }
        return self.parts_of(files, CsvOptions(delimiter=",", decimal=self._decimal, **shared))

    def _as_csv(self, path: Path, target: Path) -> TextFile:
        load = require("openpyxl", "excel", "Reading a workbook").load_workbook
        with (
            reading(path, Exception),  # openpyxl lets through whatever a damaged file causes.
            warnings.catch_warnings(action="ignore", category=UserWarning),  # Of styles that it can't keep.
            path.open("rb") as file,
            closing(load(file, read_only=True)) as formulas,
            closing(load(file, read_only=True, data_only=True)) as results,
            tempfile.TemporaryFile("w+") as spool,
            target.open("w", encoding="utf-8", newline="") as out,
        ):
            title, width = self._title(path, formulas.worksheets), 0
            name = f"{path}, sheet {title!r}"
            for row in _rows(name, formulas[title], results[title]):
                print(json.dumps(list(map(self._text, row))), file=spool)
                width = max(width, len(row))
            spool.seek(0)  # Only now is it known how far to pad the rows.
            rows = map(json.loads, spool)
            csv.writer(out).writerows((row + [""] * width)[:width] if any(row) else [] for row in rows)
        return TextFile(target, name)

    def _text(self, value: Any) -> str:
        if isinstance(value, float):  # Its mark must not be open to doubt.
            self._decimal = self._decimal or "."
            return str(value).replace(".", self._decimal)
        if isinstance(value, datetime) and value.time() == time():
            value = value.date()
        return "" if value is None else str(value).strip(" \t")

    def _title(self, path: Path, sheets: list[Any]) -> str:
        titles, asked = [sheet.title for sheet in sheets], self.options.sheet
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state too few rows, and the others would be lost.
        if asked is None:
            shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            found = [one.title for one in shown if any(set(row) - {None} for row in one.values)] or titles[:1]
        else:
            found = [title for title in titles if folded(title) == folded(str(asked))]
            found = found or [title for number, title in enumerate(titles, 1) if str(number) == str(asked)]
        if len(found) != 1:
            problem = "has several sheets with data" if found else f"has no sheet {asked!r}"
            raise InputError(
                f"{path} {problem}. Its sheets are {listing(titles)}. Pick one by name, as in "
                f"{option('sheet', (found or titles)[0])}, or by its position from 1."
            )
        if len(titles) > 1:
            self.remarks.notes.append(f"{path}: of the sheets {listing(titles)}, only {found[0]!r} is read.")
        return str(found[0])


def _rows(name: str, formulas: Any, results: Any) -> Iterator[list[Any]]:
    """Yield the values of each row. The saved results are parsed only as far as there are formulas."""
    results.reset_dimensions()
    saved, passed = results.iter_rows(), 0
    for number, row in enumerate(formulas.iter_rows()):
        if places := [place for place, cell in enumerate(row) if cell.data_type == "f"]:
            row, passed = next(islice(saved, number - passed, None)), number + 1
        if unsaved := [row[at] for at in places if row[at].value is None and row[at].data_type == "n"]:
            raise InputError(
                f"{name}: the formula in {unsaved[0].coordinate} has no saved result. "
                "Open the workbook in a spreadsheet, and save it."
            )
        yield [cell.value for cell in row]
