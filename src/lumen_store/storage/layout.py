"""What a format tells the read engine: an array's shape, and where each of its chunks is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store.errors import FormatError
from lumen_store.limits import MAX_CHUNK_BYTES, MAX_CHUNKS, MAX_ROWS
from lumen_store.spans import Array, Index, ceil_div
from lumen_store.storage.volume import Volume


@dataclass(frozen=True)
class ArraySpec:
    """An array, rows first and in C order, cut into chunks of whole rows that are all of full size."""

    dtype: np.dtype[Any]
    rows: int
    cell: tuple[int, ...]
    chunk_rows: int
    codec: str | None
    shard_chunks: int = 1

    @cached_property
    def row_bytes(self) -> int:
        """The size of a row."""
        return self.dtype.itemsize * math.prod(self.cell)

    @property
    def chunk_bytes(self) -> int:
        """The size of a chunk before compression."""
        return self.row_bytes * self.chunk_rows

    @property
    def chunks(self) -> int:
        """How many chunks hold rows."""
        return ceil_div(self.rows, self.chunk_rows) if self.row_bytes else 0

    def check_limits(self, label: str) -> None:
        """Refuse sizes that no real array has."""
        for what, claimed, limit in (
            ("rows", self.rows, MAX_ROWS),
            ("chunks", self.chunks, MAX_CHUNKS),
            ("bytes in a chunk", self.chunk_bytes, MAX_CHUNK_BYTES),
        ):
            if claimed > limit:
                raise FormatError(f"{label} has {claimed:,} {what}; the limit is {limit:,}.")


@dataclass
class Layout:
    """The file, offset and length of each chunk.

    Attributes:
        names: The files, which `files` indexes.
        lengths: 0 for a chunk that can't be read.
        faults: Why the chunks of a file can't be read, where more is known than that they are missing.
        checksums: The CRC32C of each chunk's stored bytes; `None` in another tool's file.
        last_checked: The bytes that the last checksum covers, where that isn't the whole chunk.
        fill: In another tool's file, the value of chunks that were never written.
        outdated: Says whether a commit has changed the array since the layout was loaded.
        moved: Raises if the array has been replaced, and says whether its chunks lie elsewhere now. Reads open
            files by name, so it follows each.
    """

    volume: Volume
    names: Sequence[str]
    files: Index
    offsets: Index
    lengths: Index
    faults: dict[int, str] = field(default_factory=dict)
    checksums: Array | None = None
    last_checked: int | None = None
    fill: Array | None = None
    outdated: Callable[[], bool] = bool
    moved: Callable[[], object] = bool

    def drop_impossible(self, spec: ArraySpec, sizes: Index) -> None:
        """Mark as unreadable the chunks that pass the end of their file, or have an impossible length."""
        most = spec.chunk_bytes + spec.chunk_bytes // 64 + 1024
        wrong = (self.lengths != spec.chunk_bytes) if spec.codec is None else (self.lengths > most)
        wrong = (self.lengths != 0) & (wrong | (self.lengths < 0) | (self.offsets < 0))
        cut_off = (self.lengths > 0) & (self.offsets > sizes[self.files] - self.lengths)
        for bad, fault in ((wrong, "its index is wrong"), (cut_off, "the file is cut short")):
            self.faults.update(dict.fromkeys(np.unique(self.files[bad]).tolist(), fault))
            self.lengths[bad] = 0
