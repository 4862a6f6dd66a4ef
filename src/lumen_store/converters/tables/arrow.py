"""Tables that come with types: Parquet and Arrow files, frames, and Hugging Face datasets."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lumen_store.converters.execution import Workers, outputs
from lumen_store.converters.source import Output, Piece
from lumen_store.converters.tables.arrays import TableBlock, unnest, without
from lumen_store.converters.tables.frames import class_names, exported, flat_columns, range_index
from lumen_store.converters.tables.logs import require_no_log
from lumen_store.converters.tables.messages import NO_NAME, CellPlace
from lumen_store.converters.tables.options import TableOptions
from lumen_store.converters.tables.survey import Summary, Survey, require_few_columns
from lumen_store.converters.tables.table import Chunk, TableDriver, TablePart, reading
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Batch, listing
from lumen_store.core.sizes import SIZES

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PANDAS_INDEX = "__index_level_0__"
_MAX_BLOCK_ROWS = 1 << 16
_MAX_MILLISECONDS = (1 << 63) // 10**6  # As nanoseconds, more would not fit 64 bits.


@dataclass(frozen=True)
class _Batches:
    """Some rows of a table from `first_row` on, with the columns that are kept apart from them.

    Attributes:
        read: Yields record batches, with at least the fields that it is given.
        keys: The columns with one value.
        index: The columns that count, over all of the table's rows.
    """

    source: str
    schema: pa.Schema
    read: Callable[[list[str]], Iterable[pa.RecordBatch]]
    index: Mapping[str, range]
    keys: Mapping[str, str | int | None] = field(default_factory=dict)
    first_row: int = 0

    def chunks(self, names: Collection[str]) -> Iterator[Chunk]:
        outer = {name[:i] for name in names for i, letter in enumerate(f"{name}.") if letter == "."}
        row = self.first_row
        with reading(self.source):
            for batch in self.read([name for name in self.schema.names if (name or NO_NAME) in outer]):
                step = _block_rows(batch.num_rows, batch.get_total_buffer_size())
                for start in range(0, batch.num_rows, step):
                    some = batch.slice(start, step)
                    rows = range(row + 1, row + 1 + len(some))
                    yield [TableBlock(dict(self.columns(some, row)), CellPlace(self.source, rows))]
                    row += len(rows)

    def columns(self, batch: pa.RecordBatch, row: int) -> Iterator[tuple[str, pa.Array]]:
        yield from flat_columns(batch.schema, batch.columns)
        for name, counted in self.index.items():
            yield name, pa.array(counted[row : row + len(batch)], pa.int64())
        for name, value in self.keys.items():
            yield name, pa.repeat(value, len(batch))


class ArrowSource(TableDriver):
    """Arrow files, a Hugging Face `Dataset` or `DatasetDict`, or an object with `__arrow_c_stream__`."""

    def __init__(self, data: Any, options: TableOptions) -> None:
        super().__init__(data if isinstance(data, list) else [], options)
        self._data = data
        self.where = self.where or f"The {type(data).__name__}"

    def open(self) -> list[TablePart]:
        if self.paths:
            return [self._part(_file(path, str(path)), split) for path, split in self.splits.items()]
        if isinstance(self._data, Mapping):
            return [
                self._part(_hub(rows, f"The split '{key}'"), str(key)) for key, rows in self._data.items()
            ]
        if hasattr(type(self._data), "with_format"):
            return [self._part(_hub(self._data, self.where))]
        require_few_columns(len(getattr(self._data, "columns", ())), self.where)  # Before a frame is copied.
        with reading(self.where):
            table = exported(self._data)
            if isinstance(table, pa.Table):
                index = range_index(table.schema, len(table))
                return [self._part(_Batches(self.where, table.schema, lambda _: table.to_batches(), index))]
            # A stream may be readable only once, so both passes read a copy.
            stream, copy = pa.RecordBatchReader.from_stream(table), self.scratch("stream.arrow")
            with stream, pa.ipc.new_stream(str(copy), stream.schema) as writer:
                for batch in stream:
                    writer.write_batch(batch)
        return [self._part(_file(copy, self.where))]

    def spare(self, survey: Survey) -> list[str]:
        if not survey.rows:
            survey.add(survey.measure(self._no_rows), self._no_rows)  # For its types.
        if _PANDAS_INDEX in self.names and self.wishes.columns is None:
            self.remarks.notes.append(f"The unnamed pandas index, {_PANDAS_INDEX!r}, is left out.")
        return [_PANDAS_INDEX]

    def _part(self, rows: _Batches, split: str | None = None) -> TablePart:
        with reading(rows.source):
            empty = pa.record_batch([pa.nulls(0, one.type) for one in rows.schema], rows.schema)
            columns, classes = list(rows.columns(empty, 0)), class_names(rows.schema)
        self._no_rows = TableBlock(dict(columns), CellPlace(rows.source, range(0)))
        names = [name for name, _ in columns]
        require_few_columns(len(names), rows.source)
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{rows.source} has several columns named {listing(repeated)}. Rename them.")
        return TablePart(rows.source, rows.chunks, names, {_PANDAS_INDEX} & set(names), split, classes)


class ParquetSource(ArrowSource):
    """Parquet files with the same columns. Each row group is a part, and a piece for the executor."""

    _workers: Workers = None

    def borrow(self, workers: Workers) -> None:
        self._workers = workers

    def open(self) -> list[TablePart]:
        require_no_log(self.paths)
        parts = []
        unit = "us" if any(map(_has_far_times, self.paths)) else "ns"
        if unit == "us":
            self.remarks.notes.append(
                "Spark's times are kept in microseconds, since some lie far from today."
            )
        for (path, split), keys in zip(self.splits.items(), _folder_keys(self.paths), strict=True):
            with reading(path), pq.ParquetFile(path, coerce_int96_timestamp_unit=unit) as file:
                schema, metadata = file.schema_arrow, file.metadata
                index = range_index(schema, metadata.num_rows)
            keys = {name: value for name, value in keys.items() if name not in schema.names}
            if split:  # A folder such as `split=test` has given the part already.
                keys.pop("split", None)
            rows = _Batches(str(path), schema, partial(_row_group, path.absolute(), unit, None), index, keys)
            whole = self._part(rows, split)
            if not metadata.num_row_groups:
                parts.append(whole)
            first = 0
            for group in range(metadata.num_row_groups):
                some = replace(rows, read=partial(_row_group, path.absolute(), unit, group), first_row=first)
                parts.append(replace(whole, chunks=some.chunks))
                first += metadata.row_group(group).num_rows
        return parts

    def measured(self, survey: Survey) -> Iterator[tuple[TableBlock, dict[str, Summary]]]:
        if self._workers is None:
            return super().measured(survey)
        blank = replace(survey, columns={})
        pieces = (partial(_measured, part, blank) for part in self.parts)
        return outputs(pieces, self._workers)

    def batches(self) -> Iterator[Output | Piece]:
        """Yield a piece for each row group."""
        for part in self.parts:
            yield partial(_converted, part, self.used, self.wishes.missing, self.converter(part))
        self.require_unchanged()


def _measured(part: TablePart, survey: Survey) -> list[tuple[TableBlock, dict[str, Summary]]]:
    """Return the summaries of a part's blocks, each with where it lies and none of its cells."""
    blocks = (without(block, survey.wishes.missing) for chunk in part.chunks(survey.used) for block in chunk)
    return [(block._replace(columns={}), survey.measure(block)) for block in blocks]


def _converted(
    part: TablePart, names: set[str], missing: list[str], convert: Callable[[TableBlock], Batch]
) -> Iterator[Batch]:
    return filter(None, (convert(without(block, missing)) for chunk in part.chunks(names) for block in chunk))


def _block_rows(rows: int, size: int) -> int:
    return min(max(4 * SIZES.text_block_bytes * rows // max(size, 1), 1), _MAX_BLOCK_ROWS)


def _hub(dataset: Any, source: str) -> _Batches:
    rows = dataset.with_format("arrow")  # Its own table would not show a shuffle or a filter.

    def read(fields: list[str]) -> Iterator[pa.RecordBatch]:
        for table in rows.iter(_block_rows(rows.data.num_rows, rows.data.nbytes)):
            yield from table.combine_chunks().to_batches()

    return _Batches(source, dataset.features.arrow_schema, read, {})


def _file(path: Path, source: str) -> _Batches:
    def opened(file: pa.OSFile) -> pa.RecordBatchReader | pa.RecordBatchFileReader:
        is_stream = file.read(6) != b"ARROW1"
        file.seek(0)
        return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)

    def read(fields: list[str]) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            reader = opened(file)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)
                yield batch

    with reading(source), pa.OSFile(str(path)) as file:
        schema = opened(file).schema
        rows = sum(map(len, read([]))) if schema.pandas_metadata else 0
        return _Batches(source, schema, read, range_index(schema, rows))


def _row_group(path: Path, unit: str, group: int | None, fields: list[str]) -> Iterator[pa.RecordBatch]:
    settings = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
    with pq.ParquetFile(path, coerce_int96_timestamp_unit=unit, **settings) as file:
        if group is not None:
            metadata = file.metadata.row_group(group)
            step = _block_rows(metadata.num_rows, metadata.total_byte_size)
            yield from file.iter_batches(step, [group], fields)


def _has_far_times(path: Path) -> bool:
    """Say whether a file has INT96 times that would wrap around as nanoseconds."""
    with reading(path), pq.ParquetFile(path, coerce_int96_timestamp_unit="ms") as file:
        leaves = [column.path for column in file.schema if column.physical_type == "INT96"]
        if not leaves:
            return False
        for batch in file.iter_batches(columns=leaves):
            values = (unnest(array)[0] for _, array in flat_columns(batch.schema, batch.columns))
            times = [one.cast(pa.int64()) for one in values if pa.types.is_timestamp(one.type)]
            if any((pc.max(pc.abs(one)).as_py() or 0) >= _MAX_MILLISECONDS for one in times):
                return True
    return False


def _folder_keys(paths: list[Path]) -> list[dict[str, str | int | None]]:
    """Return the columns that a partitioned dataset keeps only in its folders' names, as in `year=2024`."""
    found = []
    for path in paths:
        folders = list(takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts)))
        pairs = (unquote(name).split("=", 1) for name in reversed(folders))
        found.append({key: None if value == _NULL_FOLDER else value for key, value in pairs})
    texts = {k for keys in found for k, v in keys.items() if v and not _NUMBER.fullmatch(v)}
    return [{k: v if k in texts else int(v) if v else None for k, v in keys.items()} for keys in found]
