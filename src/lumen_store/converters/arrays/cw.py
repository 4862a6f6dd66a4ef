"""libcw's dataset files: a header of columns, then one length-prefixed record a row."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from lumen_store.converters.driver import Driver
from lumen_store.converters.inputs import files
from lumen_store.converters.options import SplitOptions
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.limits import MAX_CELL_BYTES, MAX_COLUMNS, MAX_RANK
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Batch, Column, cell_bytes, is_variable
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.engine.batch import size_of
from lumen_store.format.split_names import JOIN_AS_ONE, split_column, splits_of

_TYPES = {0x40: "int32", 0x800: "float32", 0x1000: "float64"}
_MOST_LABEL_BYTES = 4096
_BATCH_CELLS = 1 << 16


@dataclass(frozen=True)
class _Header:
    rows: int
    columns: dict[str, Column]
    ids: dict[str, int]
    size: int


class CwSource(Driver):
    """The rows of one or more files with the same columns."""

    def __init__(self, paths: Sequence[Path], options: SplitOptions | None = None) -> None:
        self._paths = list(paths)
        parts = splits_of(self._paths, options.splits if options else None)
        self._split_column, values = split_column(filter(None, parts))
        self._splits = {path: values[part] for path, part in zip(self._paths, parts, strict=True) if part}

    def describe(self) -> SourceInfo:
        self._headers = {path: _read_header(path) for path in self._paths}
        filled = [(path, header) for path, header in self._headers.items() if header.rows]
        first, model = filled[0] if filled else next(iter(self._headers.items()))
        for path, header in filled:
            if header.columns != model.columns:
                raise InputError(f"{path} has the columns {header.columns}, but {first} has {model.columns}.")
        if self._splits and "split" in model.columns:
            raise InputError(f"{first} has a column 'split' of its own. To keep it, pass {JOIN_AS_ONE}.")
        return SourceInfo(
            model.columns | ({"split": self._split_column} if self._splits else {}),
            sum(header.rows for header in self._headers.values()),
            provenance={"column_ids": model.ids},
            notes=[] if filled else ["A libcw file with no rows records no types, so float32 was taken."],
        )

    def batches(self) -> Iterator[Batch]:
        for path, header in self._headers.items():
            for batch in _read_rows(path, header):
                if self._splits:
                    batch["split"] = np.full(size_of(batch), self._splits[path], np.int8)
                yield batch


def _read_header(path: Path) -> _Header:
    room = path.stat().st_size
    refusal = f"{path} is not a libcw dataset file, or is damaged"
    with path.open("rb") as stream:
        rows, count = _unpack(stream, "<2I", path)
        if not 0 < count <= MAX_COLUMNS:
            raise FormatError(f"{refusal}: it claims {count:,} columns; the limit is {MAX_COLUMNS:,}.")
        columns, ids = {}, {}
        for number in range(count):
            try:
                name, identifier, column = _read_column(stream, path, has_rows=rows > 0)
            except (InputError, UnicodeDecodeError) as error:
                raise FormatError(f"{refusal}: column {number}: {error}") from error
            if name in columns:
                raise FormatError(f"{refusal}: two columns are named {name!r}.")
            columns[name], ids[name] = column, identifier
        size = stream.tell()
    if not rows and room > size:
        raise InputError(
            f"{path} claims no rows but has {room - size:,} bytes after its header: its writer was never "
            "closed, so the row count and the types were not recorded. Write it again."
        )
    least = 4 + sum(4 * c.shape.count(None) or cell_bytes(c) for c in columns.values())
    if size + rows * least > room:
        raise InputError(f"{path} claims {rows:,} rows, more than its {room:,} bytes hold. It is cut short.")
    return _Header(rows, columns, ids, size)


def _read_column(stream: IO[bytes], path: Path, *, has_rows: bool) -> tuple[str, int, Column]:
    (length,) = _unpack(stream, "<I", path)
    if not 0 < length <= _MOST_LABEL_BYTES:
        raise InputError(f"its name claims {length:,} bytes.")
    name = files.read_exactly(stream, length, path, "its header").decode()
    identifier, variable, rank, _, flag = _unpack(stream, "<5I20x", path)
    if rank > MAX_RANK:
        raise InputError(f"it claims {rank:,} axes; the limit is {MAX_RANK}.")
    shape = [size or None for size in _unpack(stream, f"<{2 * rank}I", path)[::2]]
    if shape.count(None) != variable:
        raise InputError(f"it claims {variable:,} variable axes, but its shape is {shape}.")
    if flag not in _TYPES and (flag or has_rows):
        raise InputError(f"its type flag {flag:#x} is not that of int32, float32 or float64.")
    return name, identifier, Column(_TYPES.get(flag, "float32"), shape)


def _unpack(stream: IO[bytes], layout: str, path: Path, what: str = "its header") -> tuple[int, ...]:
    return struct.unpack(layout, files.read_exactly(stream, struct.calcsize(layout), path, what))


def _read_rows(path: Path, header: _Header) -> Iterator[Batch]:
    columns = list(header.columns.values())
    with path.open("rb") as stream:
        stream.seek(header.size)
        rows, held = [], 0
        for row in range(header.rows):
            what = f"row {row:,} of {header.rows:,}"
            (size,) = _unpack(stream, "<I", path, what)
            if size > MAX_CELL_BYTES:
                raise FormatError(f"{path}: {what} claims {size:,} bytes; the limit is {MAX_CELL_BYTES:,}.")
            record = files.read_exactly(stream, size, path, what)
            try:
                rows.append(_cells(record, columns))
            except (ValueError, struct.error) as error:
                raise InputError(f"{path} is damaged: {what} does not fit its columns ({error}).") from error
            held += size
            if (
                held >= SIZES.batch_bytes
                or len(rows) * len(columns) >= _BATCH_CELLS
                or row == header.rows - 1
            ):
                yield {
                    name: Ragged.from_list(cells) if is_variable(column) else np.stack(cells)
                    for (name, column), cells in zip(
                        header.columns.items(), zip(*rows, strict=True), strict=True
                    )
                }
                rows, held = [], 0
        if stream.read(1):
            raise InputError(f"{path} has more data than the {header.rows:,} rows that its header claims.")


def _cells(record: bytes, columns: list[Column]) -> list[Array]:
    cells, at = [], 0
    for column in columns:
        variable = column.shape.count(None)
        sizes = iter(struct.unpack_from(f"<{variable}I", record, at))
        shape = [size or next(sizes) for size in column.shape]
        at += 4 * variable
        size = math.prod(shape) * column.dtype.itemsize
        if at + size > len(record):
            raise ValueError(f"a cell of shape {shape} runs past the row's end")
        cells.append(np.frombuffer(record[at : at + size], column.dtype.newbyteorder("<")).reshape(shape))
        at += size
    if at != len(record):
        raise ValueError(f"{len(record) - at:,} bytes are left over")
    return cells
