"""JSON Lines, and JSON arrays of objects."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from lumen_store.converters.tables import arrays
from lumen_store.converters.tables.arrays import TableBlock, from_values
from lumen_store.converters.tables.blocks import Dialect, Runs, TextFile
from lumen_store.converters.tables.frames import flat_columns
from lumen_store.converters.tables.json_arrays import SHAPES, as_lines, no_object
from lumen_store.converters.tables.messages import NO_NAME, CellPlace
from lumen_store.converters.tables.options import JsonOptions
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Survey, require_few_columns
from lumen_store.converters.tables.table import Chunk, TableDriver, TablePart
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.core.sizes import SIZES

_Records: TypeAlias = Iterable[tuple[int, object]]  # Each with the number of its row.

_MAX_BLOCK_CELLS = 1 << 19
_ARRAY_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*\[")


class JsonLinesSource(TableDriver):
    """Files in which each row is a JSON object: one on each line, or all in one array."""

    def __init__(self, paths: Sequence[Path], options: JsonOptions) -> None:
        super().__init__(paths, options)
        self.spelling = Spelling(("dates",))
        self._encoding = options.encoding
        self._texts = {name for name, dtype in self.wishes.dtypes.items() if dtype is str}

    def open(self) -> list[TablePart]:
        files = [TextFile(path, str(path), self._encoding) for path in self.paths]
        return [
            TablePart(file.name, partial(self._chunks, Runs(file, Dialect(quotes=False))), split=split)
            for file, split in zip(files, self.splits.values(), strict=True)
        ]

    def spare(self, survey: Survey) -> list[str]:
        if not survey.rows:
            raise InputError(f"{self.where} is empty.")
        outer = {name[:i] for name in survey.columns for i, letter in enumerate(name) if letter == "."}
        # A null in place of an object is a null in each of its fields, and no column of its own.
        return [name for name, column in survey.columns.items() if name in outer and column.dtype is None]

    def _chunks(self, runs: Runs, names: Collection[str]) -> Iterator[Chunk]:
        file = runs.file
        with file.open() as stream:
            opening = _ARRAY_OPENING.match(stream.read(4096))
        document = None if opening else _sole_object(file)
        if opening:
            with file.open() as stream:
                stream.read(opening.end())
                yield from self._chunks_of_lines(file.name, as_lines(file.name, stream))
        elif document is None:
            yield from self._chunks_of_lines(file.name, ((data, cut.rows) for data, cut in runs))
        else:
            yield self._blocks(file.name, enumerate(self._records_in(file.name, document), 1))

    def _records_in(self, source: str, document: dict[str, object]) -> Sequence[object]:
        """Return the rows of a file that is one object: those under one of its keys, or the object itself."""
        lists = {
            key: one
            for key, one in document.items()
            if isinstance(one, list) and one and type(one[0]) is dict
        }
        is_whole_table = len(self.paths) == 1 or any(self.splits.values())
        if is_whole_table and len(lists) == 1:
            [(key, records)] = lists.items()
            self.remarks.notes.append(
                f"{source}: the rows are those under {key!r}, and any other key is left out."
            )
            return records
        is_nested = any(isinstance(one, list | dict) for one in document.values())
        if lists or (is_whole_table and is_nested):
            advice = f"Save the array under one of {listing(lists)} by itself."
            raise InputError(
                f"{source} is one object, which may be a whole table and would give one row. {SHAPES} "
                + (advice if lists else 'From pandas, save it with orient="records".')
                + " If it is one row, put it between [ and ]."
            )
        return [document]

    def _chunks_of_lines(
        self, source: str, runs: Iterable[tuple[bytes | memoryview, range]]
    ) -> Iterator[Chunk]:
        """Python reads the first run, and Arrow those that are like it."""
        schema = None
        for data, rows in runs:
            if rows.start > 1:
                yield self._run(data, CellPlace(source, rows), schema)
                continue
            records = list(_lines(source, data, rows, skips=self.skips))
            require_few_columns(max((len(one) for _, one in records if type(one) is dict), default=0), source)
            schema = _schema([record for _, record in records], len(data))
            yield self._blocks(source, records)

    def _run(
        self, data: bytes | memoryview, place: CellPlace, schema: pa.Schema | None
    ) -> Iterator[TableBlock]:
        columns = _by_arrow(data, len(place.rows), schema, self._texts) if schema else None
        if columns:
            yield TableBlock(columns, place)
        else:
            yield from self._blocks(place.source, _lines(place.source, data, place.rows, skips=self.skips))

    def _blocks(self, source: str, records: _Records) -> Iterator[TableBlock]:
        """Yield objects as columns, in blocks that stay small however many keys there are."""
        rows: dict[int, dict[str, object]] = {}
        names: dict[str, object] = {}
        malformed = 0
        for number, record in records:
            if self.skips and not isinstance(record, dict):
                malformed += 1
                continue
            if not isinstance(record, dict):
                raise no_object(source, number, json.dumps(record), "it is a list or a single value")
            rows[number] = _flat(record, source, number) if dict in map(type, record.values()) else record
            names |= rows[number]
            if len(rows) * len(names) > _MAX_BLOCK_CELLS:
                yield self._block(source, rows, names)
                rows, names = {}, {}
        if rows or malformed:
            yield self._block(source, rows, names)._replace(
                skipped={"rows that are no JSON object": malformed}
            )

    def _block(self, source: str, rows: dict[int, dict[str, object]], names: Collection[str]) -> TableBlock:
        require_few_columns(len(names), source)
        columns, place = {}, CellPlace(source, np.array(list(rows)))
        for name in names:
            values = [record.get(name) for record in rows.values()]
            try:
                columns[name or NO_NAME] = (arrays.as_cells if name in self._texts else from_values)(values)
            except UnicodeError as error:
                at = arrays.first_failure(from_values, values)
                cell = replace(place, column=name).cell(at, ascii(values[at]))
                raise InputError(f"{cell} has half a character. Correct it.") from error
        return TableBlock(columns, place)


def _lines(source: str, data: bytes | memoryview, rows: Iterable[int], *, skips: bool) -> _Records:
    for number, line in zip(rows, bytes(data).splitlines(), strict=True):
        try:
            if text := line.decode().removeprefix("\ufeff").strip():
                yield number, json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = str(error)
            if isinstance(error, json.JSONDecodeError):
                reason = f"{error.msg}, before {text[error.pos :][:20]!r}"
            if not skips:
                raise no_object(source, number, text, reason) from error
            yield number, None


def _sole_object(file: TextFile) -> dict[str, object] | None:
    """Return the object that is all of a file, unless the file's name says that it has lines."""
    if {".jsonl", ".ndjson"} & set(file.path.suffixes):
        return None
    with file.open() as stream:
        lines = io.TextIOWrapper(stream, "utf-8-sig")
        text = lines.readline(SIZES.most_row_bytes)
        if not text.rstrip().endswith("}"):  # Otherwise a little more shows whether other rows follow.
            text += lines.read(SIZES.most_row_bytes)
        text += lines.read(SIZES.text_block_bytes + 4096)
        if lines.read(1):
            return None
    with suppress(ValueError, RecursionError):  # Reading it by lines explains what is wrong.
        document = json.loads(text)
        return document if isinstance(document, dict) else None
    return None


def _flat(record: dict[str, object], source: str, row: int, outer: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in record.items():
        fields = _flat(value, source, row, f"{outer}{key}.") if type(value) is dict else {outer + key: value}
        if twice := [name for name in fields if name in flat]:
            raise InputError(f"{source}: row {row}: two keys make the column {twice[0]!r}. Rename one.")
        flat |= fields
    return flat


def _schema(records: list[object], size: int) -> pa.Schema | None:
    """Return the types to hold Arrow to, since by itself it rounds long integers and rewrites dates."""
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        schema = pa.schema(pa.infer_type(records))
        names = [name for name, _ in flat_columns(schema, [pa.nulls(0, one.type) for one in schema])]
        # In a list, Arrow would give each object the keys of all. With rare keys, it would fill memory with nulls.
        if "item: struct" not in str(schema) and len(set(names)) == len(names) <= size / len(records):
            return schema
    return None


def _by_arrow(
    data: bytes | memoryview, rows: int, schema: pa.Schema, texts: set[str]
) -> dict[str, pa.Array] | None:
    """Return the columns of some lines, unless their values might differ from those that Python reads."""
    read = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    parse = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), read, parse)
    except pa.ArrowException:
        return None
    if len(table) != rows:
        return None
    columns = dict(flat_columns(schema, table.combine_chunks().to_batches()[0].columns))
    for name, array in columns.items():
        values = arrays.unnest(array)[0]
        is_rounded = values.type == pa.float64() and pc.any(pc.greater_equal(pc.abs(values), 2.0**53)).as_py()
        if is_rounded or (name in texts and array.type != pa.string()):
            return None
    return columns
