"""Tables that come with types: Parquet files, and anything that exports an Arrow stream."""

import re
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from lumen_store.converters.source import Output, Piece, SourceInfo
from lumen_store.converters.tables.arrays import Arrow, flat_columns
from lumen_store.converters.tables.cells import Plan
from lumen_store.converters.tables.files import BLOCK_BYTES, Files
from lumen_store.converters.tables.messages import NO_NAME, Place
from lumen_store.converters.tables.options import Choice, Names, Options, require_same_columns
from lumen_store.converters.tables.planning import settle
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Survey, require_few_columns
from lumen_store.errors import InputError, LumenStoreError
from lumen_store.schema import listing

_Block: TypeAlias = tuple[dict[str, Arrow], Place]

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_INDEX = "__index_level_0__"
_MAX_BLOCK_ROWS = 1 << 16


class ParquetSource:
    """Parquet files with the same columns. Each row group is a piece. The options: docs/tables.md."""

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
        self._groups: list[_RowGroup] = []
        empty, where = {}, self._files.name
        for path, keys in zip(self._files.paths, _folder_keys(self._files.paths), strict=True):
            with _reading(path), pq.ParquetFile(path) as file:
                columns, row = _no_rows(file.schema_arrow, str(path)), 1
                keys = {name: value for name, value in keys.items() if name not in columns}
                empty[path] = columns | {name: pa.repeat(value, 0) for name, value in keys.items()}
                for index in range(file.num_row_groups):
                    self._groups.append(_RowGroup(path.absolute(), index, row, keys))
                    row += file.metadata.row_group(index).num_rows
        choice, notes = _choose(self._options, [name for found in empty.values() for name in found], where)
        self._names = choice.inputs
        require_same_columns(self._names, empty)
        survey = Survey(self._options, Spelling())
        for group in self._groups:
            for block, place in group.blocks(self._names):
                survey.add(survey.measure(block, place), place)
        if not survey.rows:
            _add_types(survey, empty[self._files.paths[0]], where)
        self._plan, info = settle(survey, choice, where, notes)
        return info

    def batches(self) -> Iterator[Output | Piece]:
        """Yield a piece for each row group."""
        for group in self._groups:
            yield partial(group.batches, self._names, self._plan)
        self._files.require_unchanged()


class ArrowSource:
    """An object with `__arrow_c_stream__`, such as a pandas or Polars frame. The options: docs/tables.md."""

    def __init__(
        self,
        data: Any,
        *,
        label: str | None = None,
        categorical: Names = (),
        pack: Mapping[str, Names] | None = None,
        columns: Names | None = None,
        dtypes: Mapping[str, Any] | None = None,
        ignore_case: bool | None = None,
    ) -> None:
        self._data, self._name = data, f"The {type(data).__name__}"
        self._options = Options(label, categorical, pack, columns, dtypes, ignore_case)

    def describe(self) -> SourceInfo:
        """Read all rows, and return the columns that hold them."""
        # A stream may be readable only once, so the second pass reads a copy.
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        survey = Survey(self._options, Spelling())
        with _reading(self._name), pa.RecordBatchReader.from_stream(self._data) as stream:
            empty = _no_rows(stream.schema, self._name)
            choice, notes = _choose(self._options, list(empty), self._name)
            self._names = choice.inputs
            with pa.ipc.new_stream(self._spool, stream.schema) as spool:
                for batch in stream:
                    spool.write_batch(batch)
        for block, place in self._blocks():
            survey.add(survey.measure(block, place), place)
        if not survey.rows:
            _add_types(survey, empty, self._name)
        self._plan, info = settle(survey, choice, self._name, notes)
        return info

    def batches(self) -> Iterator[Output | Piece]:
        """Yield the rows."""
        for block, place in self._blocks():
            yield self._plan.batch(block, place)

    def _blocks(self) -> Iterator[_Block]:
        self._spool.seek(0)
        row = 1
        for batch in pa.ipc.open_stream(self._spool):
            step = _block_rows(batch.num_rows, batch.get_total_buffer_size())
            for start in range(0, batch.num_rows, step):
                part = batch.slice(start, step)
                columns = dict(_named(part.schema.names, part.columns))
                yield _block(columns, self._names, self._name, row + start, part.num_rows)
            row += batch.num_rows


@contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except LumenStoreError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{source} can't be read as a table: {error}") from error


def _no_rows(schema: Any, source: str) -> dict[str, Arrow]:
    arrays = [pa.nulls(0, field.type) for field in schema]
    columns = list(_named(schema.names, arrays))
    require_few_columns(len(columns), source)
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise InputError(f"{source} has several columns named {listing(repeated)}. Rename them.")
    return dict(columns)


def _named(names: list[str], arrays: list[Arrow]) -> Iterator[tuple[str, Arrow]]:
    return flat_columns([name or NO_NAME for name in names], arrays)


def _choose(options: Options, names: list[str], where: str) -> tuple[Choice, list[str]]:
    choice = options.choose(list(dict.fromkeys(names)), where, spare=[_PANDAS_INDEX])
    dropped = _PANDAS_INDEX in names and options.columns is None
    return choice, [f"The unnamed pandas index, {_PANDAS_INDEX!r}, is left out."] * dropped


def _add_types(survey: Survey, empty: dict[str, Arrow], source: str) -> None:
    place = Place(source, range(0))
    survey.add(survey.measure(empty, place), place)


def _block_rows(rows: int, size: int) -> int:
    return min(max(4 * BLOCK_BYTES * rows // max(size, 1), 1), _MAX_BLOCK_ROWS)


def _block(columns: Mapping[str, Arrow], names: list[str], source: str, row: int, count: int) -> _Block:
    return {name: columns[name] for name in names}, Place(source, range(row, row + count))


def _folder_keys(paths: list[Path]) -> list[dict[str, Any]]:
    """Return the columns that a partitioned dataset keeps only in its folders' names, as in `year=2024`."""
    found = []
    for path in paths:
        folders = list(takewhile(lambda name: "=" in name[1:], reversed(path.parent.parts)))
        pairs = (unquote(name).split("=", 1) for name in reversed(folders))
        found.append({key: None if value == _NULL_FOLDER else value for key, value in pairs})
    texts = {
        k for keys in found for k, v in keys.items() if v and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v)
    }
    return [{k: v if k in texts else int(v) if v else None for k, v in keys.items()} for keys in found]


@dataclass(frozen=True)
class _RowGroup:
    path: Path
    index: int
    first_row: int
    keys: dict[str, Any]

    def blocks(self, names: list[str]) -> Iterator[_Block]:
        outer = {name[:i] for name in names for i, letter in enumerate(f"{name}.") if letter == "."}
        settings = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
        with _reading(self.path), pq.ParquetFile(self.path, **settings) as file:
            metadata, row = file.metadata.row_group(self.index), self.first_row
            step = _block_rows(metadata.num_rows, metadata.total_byte_size)
            fields = [name for name in file.schema_arrow.names if (name or NO_NAME) in outer]
            for batch in file.iter_batches(step, [self.index], fields):
                columns = {name: pa.repeat(value, batch.num_rows) for name, value in self.keys.items()}
                columns.update(_named(batch.schema.names, batch.columns))
                yield _block(columns, names, str(self.path), row, batch.num_rows)
                row += batch.num_rows

    def batches(self, names: list[str], plan: Plan) -> Iterator[Output]:
        return (plan.batch(block, place) for block, place in self.blocks(names))
