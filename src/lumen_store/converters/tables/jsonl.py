"""JSON Lines: one object a line.

Python parses the lines, since Arrow's reader rounds long integers and rewrites text that looks like a date.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.source import Output, Piece, SourceInfo
from lumen_store.converters.tables.arrays import Arrow, first_failure
from lumen_store.converters.tables.cells import Plan
from lumen_store.converters.tables.files import BLOCK_BYTES, MAX_ROW_BYTES, Files, open_text
from lumen_store.converters.tables.messages import NO_NAME, Place, keep_as_text
from lumen_store.converters.tables.options import Names, Options
from lumen_store.converters.tables.planning import settle
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Survey, require_few_columns
from lumen_store.errors import FormatError, InputError

_MAX_BLOCK_CELLS = 1 << 22


class JsonLinesSource:
    """JSON Lines files, gzipped or not. Each block of lines is a piece. The options: docs/tables.md."""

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
    ) -> None:
        self._files = Files(paths)
        self._options = Options(label, categorical, pack, columns, dtypes, ignore_case)

    def describe(self) -> SourceInfo:
        """Read all rows, and return the columns that hold them."""
        survey, where = Survey(self._options, Spelling(("dates",))), self._files.name
        for lines, block in self._blocks():
            for values, place in _tables(lines, block):
                arrays, conflicts = _arrays(values, place, self._options)
                summaries = survey.measure(arrays, place)
                for name, conflict in conflicts.items():
                    summaries[name].conflict = conflict
                for name, array in arrays.items():
                    if array.type == pa.string() and list in map(type, values[name]):
                        summaries[name].dtype = object
                survey.add(summaries, place)
        if not survey.rows:
            raise InputError(f"{where} is empty.")
        # A null in place of an object is a null in each of its fields, and no column of its own.
        outer = {name[:i] for name in survey.columns for i, letter in enumerate(name) if letter == "."}
        spare = [name for name, column in survey.columns.items() if name in outer and column.dtype is None]
        choice = self._options.choose(list(survey.columns), where, spare)
        self._plan, info = settle(survey, choice, where)
        return info

    def batches(self) -> Iterator[Output | Piece]:
        """Yield a piece for each block of lines."""
        for lines, place in self._blocks():
            yield partial(_convert, lines, place, self._options, self._plan)
        self._files.require_unchanged()

    def _blocks(self) -> Iterator[tuple[list[str], Place]]:
        for path in self._files.paths:
            lines, numbers, size = [], [], 0
            with open_text(path, None, "JSON is UTF-8: save the file as that.") as file:
                for number, line in enumerate(iter(partial(file.readline, MAX_ROW_BYTES), ""), 1):
                    if len(line) == MAX_ROW_BYTES:
                        raise FormatError(
                            f"{path}: row {number} is over the limit of {len(line):,} characters."
                        )
                    if not line.isspace():
                        lines.append(line)
                        numbers.append(number)
                        size += len(line)
                    if size >= BLOCK_BYTES:
                        yield lines, Place(str(path), np.array(numbers))
                        lines, numbers, size = [], [], 0
            if lines:
                yield lines, Place(str(path), np.array(numbers))


def _convert(lines: list[str], block: Place, options: Options, plan: Plan) -> Iterator[Output]:
    for values, place in _tables(lines, block):
        yield plan.batch(_arrays(values, place, options)[0], place)


def _tables(lines: list[str], place: Place) -> Iterator[tuple[dict[str, list[Any]], Place]]:
    """Yield the lines as columns of Python values, in parts that stay small however many keys there are."""
    records: list[dict[str, Any]] = []
    names: dict[str, Any] = {}
    for stop, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError(f"it is a {'list' if isinstance(record, list) else 'single value'}")
            if dict in map(type, record.values()):
                record = _flat(record)
        except (ValueError, RecursionError) as error:
            reason = (
                f"{error.msg} at character {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise InputError(
                f"{place.source}: row {place.rows[stop - 1]}, {line.strip()[:40]!r}, is not a JSON object: "
                f"{reason}. JSON Lines has one whole object on each line, with no array around them, no "
                "comma after them and no comments."
            ) from error
        records.append(record)
        names |= record
        if stop == len(lines) or len(records) * len(names) > _MAX_BLOCK_CELLS:
            require_few_columns(len(names), place.source)
            columns = {name or NO_NAME: [record.get(name) for record in records] for name in names}
            yield columns, replace(place, rows=place.rows[stop - len(records) : stop])
            records, names = [], {}


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        fields = _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        if twice := [name for name in fields if name in flat]:
            raise ValueError(f"two of its keys make the column {twice[0]!r}")
        flat |= fields
    return flat


def _arrays(
    columns: dict[str, list[Any]], place: Place, options: Options
) -> tuple[dict[str, Arrow], dict[str, str]]:
    """Return Arrow columns, and the reason for each that had to become text."""
    arrays, conflicts = {}, {}
    for name, values in columns.items():
        here = replace(place, column=name)
        try:
            arrays[name] = _array(values, as_text=options.dtypes.get(name) is str)
        except (ValueError, TypeError, OverflowError):
            index = first_failure(_array, values)
            try:
                arrays[name] = _array(values, as_text=True)
            except UnicodeError as error:
                raise here.error(index, ascii(values[index]), "has half a character. Correct it.") from error
            conflicts[name] = (
                f"{here.cell(index, values[index])} is too long for a number, or is not of one kind with the "
                f"values above it. Correct the odd one, or {keep_as_text(name)}."
            )
    return arrays, conflicts


def _array(values: list[Any], *, as_text: bool = False) -> Arrow:
    if not as_text:
        inner, kinds = values, set(map(type, values)) - {type(None)}
        while kinds == {list}:
            inner = [value for cell in inner if cell for value in cell]
            kinds = set(map(type, inner)) - {type(None)}
        if inner is values or not kinds & {str, dict}:
            if len(kinds) > 1 and kinds != {int, float}:
                raise TypeError("Arrow would take true for 1.0.")
            try:
                return pa.array(values)
            except OverflowError:
                return pa.array(values, pa.uint64() if kinds == {int} else None)
    texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    return pa.array(texts, pa.string())
