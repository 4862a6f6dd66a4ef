"""How new columns are cut into chunks and shards."""

import math
from collections.abc import Iterable

from lumen_store.core.schema import Column, cell_bytes, is_variable
from lumen_store.core.sizes import SIZES
from lumen_store.format.records import ArrayRecord, ColumnRecord, array_types

NOMINAL_CELL_BYTES = 256
"""What a variable cell counts for before any has been seen."""

_CHUNK_BYTES = 256 << 10
_ALL_COLUMNS_BYTES = 4 << 20  # One chunk of every column: it bounds a writer's buffers and a run.
_NARROW_CHUNK_BYTES = 16 << 10
_VALUES_CHUNK_BYTES = 64 << 10  # Runs of rows start anywhere in these, so they are smaller than a run.
_MANY_ARRAYS = 32
_MOST_PADDING_BYTES = 8 << 20
_SHORT_CHUNK_BYTES = 2 << 10
_SHORT_SHARD_CHUNKS = 128
_REWRITTEN_CHUNK_BYTES = 4 << 10


def power_of_two(near: float) -> int:
    """Return the nearest power of two, 1 or more."""
    return 1 << max(0, round(math.log2(near)))


def rows_per_chunk(row_bytes: float) -> int:
    """Return the power of two that makes a chunk of about 256 kB."""
    return power_of_two(_CHUNK_BYTES / max(row_bytes, 8))


def store_chunk_rows(columns: Iterable[Column]) -> int:
    """Return the rows in a chunk of a new store's widest column."""
    sizes = [NOMINAL_CELL_BYTES if is_variable(column) else cell_bytes(column) for column in columns]
    return min(rows_per_chunk(max(sizes)), power_of_two(_ALL_COLUMNS_BYTES / max(sum(sizes), 1)))


def new_arrays(column: Column, chunk_rows: int, *, exact: bool) -> dict[str, ArrayRecord]:
    """Return a column's empty arrays, in a store of `chunk_rows`: just that many, or what suits each."""
    records = {}
    for part, (dtype, cell) in array_types(column).items():
        size, rows, most = max(dtype.itemsize * math.prod(cell), 1), chunk_rows, 1024
        if part in ("values", "indices"):
            chunk_bytes = (
                min(_VALUES_CHUNK_BYTES, rows * NOMINAL_CELL_BYTES) if exact else _VALUES_CHUNK_BYTES
            )
            rows, most = chunk_bytes // size, 4096
        elif not exact:
            # A narrow column's chunk is decoded once for each run in it, so it stays small.
            rows = next(
                (rows * times for times in (4, 2) if rows * times * size <= _NARROW_CHUNK_BYTES), rows
            )
            rows = min(rows, rows_per_chunk(size))
        records[part] = ArrayRecord(0, rows, min(most, power_of_two(SIZES.shard_bytes / (rows * size))))
    return records


def lengthen(record: ColumnRecord, store_rows: int) -> None:
    """Give an emptied column chunks of a useful size, where wide rows beside it have made them tiny.

    Each chunk costs a call to write, and only a compressed one gains from being small.
    """
    array = record.arrays.get("data")
    if array and not record.compression and array.chunk_rows > store_rows:
        fitting = power_of_two(_REWRITTEN_CHUNK_BYTES / max(cell_bytes(record.column), 1))
        array.chunk_rows = max(array.chunk_rows, fitting)


def is_mostly_padding(records: Iterable[ColumnRecord]) -> bool:
    """Say whether a store has so many short columns that their padding and shard indexes would take megabytes."""
    specs = (one.spec(part, "gzip") for one in records for part in one.arrays)
    sizes = [spec.chunk_bytes + 16 * spec.shard_chunks for spec in specs if spec.rows < spec.chunk_rows]
    # One chunk of a few wide columns is large too, and is worth keeping for the rows that may follow.
    return len(sizes) >= _MANY_ARRAYS and sum(sizes) > _MOST_PADDING_BYTES


def shorten(array: ArrayRecord, row_bytes: int) -> None:
    """Fit the chunk and the shard of an array that ends within its first chunk to its length."""
    rows = max(array.rows, _SHORT_CHUNK_BYTES // max(row_bytes, 1), 1)
    array.chunk_rows = min(array.chunk_rows, 1 << (rows - 1).bit_length())
    array.shard_chunks = min(array.shard_chunks, _SHORT_SHARD_CHUNKS)
