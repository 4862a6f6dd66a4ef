"""Arrays whose rows lie end to end in a file, as in IDX, NumPy and CIFAR files."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO

import numpy as np

from lumen_store.converters.inputs.files import read_exactly
from lumen_store.converters.options import CHOOSE_COLUMNS
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.limits import MAX_CELL_BYTES, MAX_ROWS
from lumen_store.core.schema import Batch, Column, listing
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.format.split_names import JOIN_AS_ONE, split_column


@dataclass(frozen=True)
class PackedArray:
    """An array that starts `offset` bytes into the stream that `open` gives, and ends with it."""

    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    offset: int
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def check(self, room: int) -> None:
        """Refuse a header that passes the limits, or claims more than the `room` bytes that the file has."""
        claim = f"{self.name}: the header claims {self.dtype.name} of shape {self.shape}"
        if self.offset + self.shape[0] * self.row_bytes > room:
            raise InputError(f"{claim}, which is more than the file holds. It is cut short or damaged.")
        if not 0 <= self.shape[0] <= MAX_ROWS or not 0 < self.row_bytes <= MAX_CELL_BYTES:
            raise FormatError(
                f"{claim}. There may be {MAX_ROWS:,} rows at most, each of 1 to {MAX_CELL_BYTES:,} bytes."
            )

    def column(self) -> Column:
        """Return the column of this array's rows."""
        try:
            return Column(self.dtype, self.shape[1:])
        except InputError as error:
            raise FormatError(f"{self.name}: {error}") from error

    def blocks(self, step: int | None = None, rows: range | None = None) -> Iterator[Array]:
        """Yield all rows, or some, `step` at a time."""
        total, step = self.shape[0], step or max(1, SIZES.batch_bytes // self.row_bytes)
        rows = range(total) if rows is None else rows
        with self.open() as stream:
            read_exactly(stream, self.offset, self.name, "its header")
            if rows.start:
                stream.seek(self.offset + rows.start * self.row_bytes)
            for start in rows[::step]:
                count = min(step, rows.stop - start)
                what = f"rows {start:,}-{start + count - 1:,} of {total:,}"
                data = read_exactly(stream, count * self.row_bytes, self.name, what)
                block = np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])
                yield block.astype(self.dtype.newbyteorder("="), copy=False)
            # This read is also what makes gzip and zip test their checksum.
            if rows.stop == total and stream.read(1):
                raise InputError(f"{self.name} has more data than the {total:,} rows that its header claims.")


@dataclass(frozen=True)
class ArrayGroup:
    """Arrays that hold the columns of the same rows, and the split that those rows are in."""

    arrays: Mapping[str, PackedArray]
    split: str | None = None

    @property
    def rows(self) -> int:
        lengths = {array.name: array.shape[0] for array in self.arrays.values()}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise InputError(f"Arrays must have the same number of rows to be columns, but {counts}.")
        return max(lengths.values())


class ArrayGroups:
    """Groups with the same columns, one after another in the order of their splits."""

    def __init__(self, parts: Sequence[ArrayGroup]) -> None:
        first = parts[0].arrays
        self.columns = {name: array.column() for name, array in first.items()}
        for part in parts[1:]:
            columns = {name: array.column() for name, array in part.arrays.items()}
            if columns != self.columns:
                raise InputError(
                    f"{listing(a.name for a in part.arrays.values())} give {columns}, but "
                    f"{listing(a.name for a in first.values())} give {self.columns}. They must agree."
                )
        self.rows = sum(part.rows for part in parts)
        self._values: dict[str, int] = {}
        if any(part.split for part in parts):
            if "split" in self.columns or not all(part.split for part in parts):
                raise InputError(
                    f"{listing(a.name for a in first.values())} and the arrays beside it say in two ways which rows "
                    f"are held out. Leave an array 'split' out with {CHOOSE_COLUMNS}, or ignore the names "
                    f"of files and arrays with {JOIN_AS_ONE}."
                )
            self.columns["split"], self._values = split_column(str(part.split) for part in parts)
        self._parts = sorted(parts, key=lambda part: self._values.get(str(part.split), 0))

    @property
    def row_bytes(self) -> int:
        return sum(array.row_bytes for array in self._parts[0].arrays.values())

    def batches(self, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """Yield all rows, or some, in order."""
        step = max(1, SIZES.batch_bytes // self.row_bytes)
        stop = self.rows if stop is None else stop
        first = 0
        for part in self._parts:
            rows = range(max(start - first, 0), min(stop - first, part.rows))
            first += part.rows
            if not rows and part.rows:
                continue
            # Strict, so that every array is read to its end and checked there.
            for blocks in zip(*(array.blocks(step, rows) for array in part.arrays.values()), strict=True):
                batch = dict(zip(part.arrays, blocks, strict=True))
                if self._values:
                    batch["split"] = np.full(len(blocks[0]), self._values[str(part.split)], np.int8)
                yield batch
