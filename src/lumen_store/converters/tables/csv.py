"""CSV, TSV and their kin."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo
from lumen_store.converters.tables.arrays import Arrow
from lumen_store.converters.tables.blocks import Block, Blocks, columns_of
from lumen_store.converters.tables.files import Files, in_threads
from lumen_store.converters.tables.forms import NUMBERS, form_of
from lumen_store.converters.tables.layout import Layout, find_layout
from lumen_store.converters.tables.messages import Place, option
from lumen_store.converters.tables.options import Choice, Names, Options, names_of, require_same_columns
from lumen_store.converters.tables.planning import settle
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Summary, Survey
from lumen_store.errors import InputError
from lumen_store.schema import whole_number

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


class CsvSource:
    """Delimited text files with the same columns, gzipped or not. The options: docs/tables.md."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        label: str | None = None,
        categorical: Names = (),
        pack: Mapping[str, Names] | None = None,
        columns: Names | None = None,
        dtypes: Mapping[str, Any] | None = None,
        ignore_case: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_rows: int | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        date_format: str | None = None,
        missing: Names = (),
        quotes: bool | None = None,
    ) -> None:
        self._files = Files(paths)
        self._options = Options(label, categorical, pack, columns, dtypes, ignore_case)
        if delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
            if not re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', str(delimiter)):
                raise InputError(f"{option('delimiter', delimiter)} must be one ASCII character, or 'tab'.")
        if decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal', decimal)} must be '.' or ','.")
        if header not in (None, True, False) or type(header) is int:
            raise InputError(f"header={header!r} must be True or False. To pass over rows, use skip_rows.")
        if date_format is not None:
            try:
                # Python warns of a format with no year before it says what is wrong with it.
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(date_format), date_format)
            except (ValueError, re.error) as error:
                raise InputError(f"{option('date_format', date_format)} is no format: {error}") from error
        self._skip_rows = None if skip_rows is None else whole_number("skip_rows", skip_rows, 0)
        self._delimiter, self._decimal, self._header, self._encoding = delimiter, decimal, header, encoding
        self._date_format, self._quotes = date_format, quotes is not False
        self._missing = names_of("missing", missing)

    def describe(self) -> SourceInfo:
        """Read all rows, and return the columns that hold them."""
        layouts = [
            find_layout(path, self._encoding, self._delimiter, self._skip_rows, self._header, self._quotes)
            for path in self._files.paths
        ]
        where, names = self._files.name, list(dict.fromkeys(name for one in layouts for name in one.names))
        unnamed = list(dict.fromkeys(name for layout in layouts for name in layout.unnamed))
        # Mistakes in the options are reported before the long read.
        used = self._options.choose(names, where).inputs
        require_same_columns([n for n in used if n not in unnamed], {one.path: one.names for one in layouts})
        semicolons = any(layout.delimiter == ";" for layout in layouts)
        survey = Survey(
            self._options, Spelling(("numbers", "dates"), self._decimal, self._date_format, semicolons)
        )
        self._blocks = [Blocks(layout, self._encoding) for layout in layouts]
        scans = [self._scan(blocks, survey, {*used, *unnamed}) for blocks in self._blocks]
        if not survey.rows:
            raise InputError(
                f"{where} has a header, but no rows. If that line is data, pass {option('header', False)}."
            )

        notes = [note for layout in layouts for note in layout.notes]
        spare = [name for name in unnamed if survey.columns[name].missing == survey.rows]
        if all(scan.numbered for scan in scans) and self._options.columns is None:
            spare.append(names[0])
            notes.append(f"The unnamed first column, {names[0]!r}, only numbers the rows, and is left out.")
        choice = self._options.choose(names, where, spare)
        require_same_columns(choice.inputs, {layout.path: layout.names for layout in layouts})
        for scan in scans:
            scan.refuse_totals(choice)
        self._plan, info = settle(survey, choice, where, notes, sum(scan.blank for scan in scans))
        return info

    def batches(self) -> Iterator[Output | Piece]:
        """Yield the rows. Threads parse them, which costs less than sending the text to an executor."""
        self._files.require_unchanged()
        for blocks in self._blocks:
            blank = 0
            for batch, left_out in in_threads(self._convert, blocks):
                blank += left_out
                if batch:
                    yield batch
            if blank:
                yield Skipped(str(blocks.layout.path), "blank rows", blank)
        self._files.require_unchanged()

    def _convert(self, block: Block) -> tuple[Mapping[str, Any], int]:
        columns, place = columns_of(block, self._missing)
        return self._plan.batch(columns, place) if len(place.rows) else {}, len(block.rows) - len(place.rows)

    def _scan(self, blocks: Blocks, survey: Survey, used: set[str]) -> "_Scan":
        def measure(block: Block) -> tuple[int, dict[str, Arrow], Place, dict[str, Summary]]:
            columns, place = columns_of(block, self._missing)
            wanted = {name: cells for name, cells in columns.items() if name in used}
            return len(block.rows), columns, place, survey.measure(wanted, place)

        scan = _Scan(blocks.layout)
        for seen, columns, place, summaries in in_threads(measure, blocks):
            scan.add(seen, columns, place)
            survey.add(summaries, place)
        return scan


class _Scan:
    """What a file holds besides its data: blank rows, row numbers, a row of totals."""

    def __init__(self, layout: Layout) -> None:
        self.rows = self.blank = 0
        counted = layout.has_header and len(layout.names) > 1 and layout.names[0] in layout.unnamed
        self._origins = {0, 1} if counted else set()
        self._last: tuple[dict[str, str], Place] | None = None

    @property
    def numbered(self) -> bool:
        """Whether an unnamed first column counts the rows from 0 or 1."""
        return bool(self._origins)

    def add(self, seen: int, columns: dict[str, Arrow], place: Place) -> None:
        count, first = len(place.rows), next(iter(columns.values()))
        for origin in list(self._origins):
            if not first.equals(pa.array(np.arange(count) + self.rows + origin).cast(pa.string())):
                self._origins.remove(origin)
        self.rows, self.blank = self.rows + count, self.blank + seen - count
        if count:
            self._last = {name: cells[-1].as_py() for name, cells in columns.items()}, place

    def refuse_totals(self, choice: Choice) -> None:
        if self._last is None or self.rows < 3:
            return
        cells, place = self._last
        filled = [(name, cell) for name, cell in cells.items() if cell]
        if len(filled) < 2 or not _TOTAL.fullmatch(filled[0][1]) or choice.dtypes.get(filled[0][0]) is str:
            return
        if any(form_of(cell) in NUMBERS for _, cell in filled):
            raise InputError(
                f"{place.source}: the last row, {place.rows[-1]}, starts with {filled[0][1]!r} and looks "
                f"like totals. Delete it, or if it is data, pass {option('dtypes', {filled[0][0]: 'str'})}."
            )
