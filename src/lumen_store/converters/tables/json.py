"""JSON Lines, and JSON arrays of objects."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from lumen_store.converters.tables import arrays, blocks
from lumen_store.converters.tables.arrays import Block, from_values
from lumen_store.converters.tables.blocks import Dialect, Runs, TextFile
from lumen_store.converters.tables.frames import flat_columns
from lumen_store.converters.tables.messages import NO_NAME, Place
from lumen_store.converters.tables.options import Options
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Survey, require_few_columns
from lumen_store.converters.tables.table import Chunk, Part, Table
from lumen_store.core.errors import InputError

_Records: TypeAlias = Iterable[tuple[int, Any]]  # Each with the number of its row.

_MAX_BLOCK_CELLS = 1 << 19
_SPACE, _AFTER_ITEM = re.compile(r"\s*"), re.compile(r"\s*([,\]])")
_SHAPES = "A table is an array of objects, or has one whole object on each line, with no commas or comments."


@dataclass(kw_only=True)
class JsonOptions(Options):
    encoding: str | None = None


class JsonLinesSource(Table):
    """Files in which each row is a JSON object: one on each line, or all in one array."""

    OPTIONS = JsonOptions

    def open(self) -> list[Part]:
        self.spelling = Spelling(("dates",))
        self._may_be_document = not {".jsonl", ".ndjson"} & set(self.paths[0].suffixes)
        self._texts = {name for name, dtype in self.options.dtypes.items() if dtype is str}
        files = [TextFile(path, str(path), self.options.encoding) for path in self.paths]
        return [
            Part(file.name, partial(self._chunks, Runs(file, Dialect(quotes=False))), split=split)
            for file, split in zip(files, self.splits.values(), strict=True)
        ]

    def spare(self, survey: Survey) -> list[str]:
        if not survey.rows:
            raise InputError(f"{self.where} is empty.")
        outer = {name[:i] for name in survey.columns for i, letter in enumerate(name) if letter == "."}
        is_nested = outer or any(one.lengths or one.dtype is object for one in survey.columns.values())
        if survey.rows == 1 and is_nested and self._may_be_document:
            raise InputError(
                f"{self.where} is one object, which may be a whole table and would give one row. {_SHAPES} From "
                'pandas, save it with orient="records". If it is one row, put it between [ and ].'
            )
        # A null in place of an object is a null in each of its fields, and no column of its own.
        return [name for name, column in survey.columns.items() if name in outer and column.dtype is None]

    def _chunks(self, runs: Runs, names: Collection[str]) -> Iterator[Chunk]:
        source, schema = runs.file.name, None
        with runs.file.open() as stream:
            text = io.TextIOWrapper(stream, "utf-8-sig")
            if (head := text.read(4096).lstrip()).startswith("["):
                self._may_be_document = False
                yield from (self._blocks(source, items) for items in _items(source, head[1:], text))
                return
        for data, cut in runs:
            if cut.rows.start > 1:
                yield self._run(data, Place(source, cut.rows), schema)
            else:  # Python reads the first run, and Arrow those that are like it.
                records = list(_lines(source, data, cut.rows))
                require_few_columns(
                    max((len(one) for _, one in records if type(one) is dict), default=0), source
                )
                schema = _schema([record for _, record in records], cut.size)
                yield self._blocks(source, records)

    def _run(self, data: bytes | memoryview, place: Place, schema: Any) -> Iterator[Block]:
        if schema and (columns := _by_arrow(data, len(place.rows), schema, self._texts)):
            yield Block(columns, place)
        else:
            yield from self._blocks(place.source, _lines(place.source, data, place.rows))

    def _blocks(self, source: str, records: _Records) -> Iterator[Block]:
        """Yield objects as columns, in blocks that stay small however many keys there are."""
        rows: dict[int, dict[str, Any]] = {}
        names: dict[str, Any] = {}
        for number, record in records:
            if not isinstance(record, dict):
                raise _no_object(source, number, json.dumps(record), "it is a list or a single value")
            rows[number] = _flat(record, source, number) if dict in map(type, record.values()) else record
            names |= rows[number]
            if len(rows) * len(names) > _MAX_BLOCK_CELLS:
                yield self._block(source, rows, names)
                rows, names = {}, {}
        if rows:
            yield self._block(source, rows, names)

    def _block(self, source: str, rows: dict[int, dict[str, Any]], names: Collection[str]) -> Block:
        require_few_columns(len(names), source)
        columns, place = {}, Place(source, np.array(list(rows)))
        for name in names:
            values = [record.get(name) for record in rows.values()]
            try:
                columns[name or NO_NAME] = (arrays.spelled if name in self._texts else from_values)(values)
            except UnicodeError as error:
                at = arrays.first_failure(from_values, values)
                cell = replace(place, column=name).cell(at, ascii(values[at]))
                raise InputError(f"{cell} has half a character. Correct it.") from error
        return Block(columns, place)


def _lines(source: str, data: bytes | memoryview, rows: Iterable[int]) -> _Records:
    for number, line in zip(rows, bytes(data).splitlines(), strict=True):
        try:
            if text := line.decode().removeprefix("\ufeff").strip():
                yield number, json.loads(text)
        except (ValueError, RecursionError) as error:
            raise _no_object(source, number, text, error) from error


def _items(source: str, text: str, more: IO[str]) -> Iterator[_Records]:
    """Yield an array's items some at a time, from the `text` after its bracket and what follows in `more`."""
    decode, number, items, at = json.JSONDecoder().raw_decode, 1, [], 0
    while not text.startswith("]", at := next(_SPACE.finditer(text, at)).end()):
        try:
            item, stop = decode(text, at)
            if not (mark := _AFTER_ITEM.match(text, stop)):
                raise ValueError("no comma or bracket follows it")
            items.append((number, item))
            number, at = number + 1, mark.start(1) + (mark[1] == ",")
        except (ValueError, RecursionError) as error:  # The item may only be cut off.
            yield items
            text, at, items = text[at:], 0, []
            read = more.read(max(blocks.BLOCK_BYTES, len(text)))
            if not read or len(text) > blocks.MAX_ROW_BYTES:
                raise _no_object(source, number, text, error) from error
            text += read
    yield items
    if rest := (text[at + 1 :] + more.read(blocks.MAX_ROW_BYTES)).strip():
        raise _no_object(source, number, rest, "it comes after the end of the array")


def _no_object(source: str, row: int, text: str, reason: object) -> InputError:
    if isinstance(reason, json.JSONDecodeError):
        reason = f"{reason.msg}, before {reason.doc[reason.pos :][:20]!r}"
    return InputError(f"{source}: row {row}, {text[:40]!r}, is not a JSON object: {reason}. {_SHAPES}")


def _flat(record: dict[str, Any], source: str, row: int, outer: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        fields = _flat(value, source, row, f"{outer}{key}.") if type(value) is dict else {outer + key: value}
        if twice := [name for name in fields if name in flat]:
            raise InputError(f"{source}: row {row}: two keys make the column {twice[0]!r}. Rename one.")
        flat |= fields
    return flat


def _schema(records: list[Any], size: int) -> Any:
    """Return the types to hold Arrow to, since by itself it rounds long integers and rewrites dates."""
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        schema = pa.schema(pa.infer_type(records))
        names = [name for name, _ in flat_columns(schema, [pa.nulls(0, one.type) for one in schema])]
        # In a list, Arrow would give each object the keys of all. With rare keys, it would fill memory with nulls.
        if "item: struct" not in str(schema) and len(set(names)) == len(names) <= size / len(records):
            return schema
    return None


def _by_arrow(data: bytes | memoryview, rows: int, schema: Any, texts: set[str]) -> dict[str, Any] | None:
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
