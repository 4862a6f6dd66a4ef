"""What a format tells the read engine: an array's shape, and where each of its chunks is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store.core.errors import FormatError
from lumen_store.core.limits import MAX_CHUNK_BYTES, MAX_CHUNKS, MAX_ROWS
from lumen_store.core.spans import Array, DType, Index, ceil_div
from lumen_store.storage.cache import Ranges
from lumen_store.storage.volume import Volume


def grid_of(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many chunks lie along each axis."""
    return tuple(map(ceil_div, shape, chunk))


@dataclass(frozen=True)
class ArraySpec:
    """An array, rows first and in C order, cut into chunks of whole rows that are all of full size.

    Attributes:
        shuffled: Before compression, a chunk was sorted into the first bytes of its values, the second, and so on.
        tiles_of: Its rows are the tiles, in C order, of an array of this shape.
    """

    dtype: np.dtype[Any]
    rows: int
    cell: tuple[int, ...]
    chunk_rows: int
    codec: str | None
    shard_chunks: int = 1
    shuffled: bool = False
    tiles_of: tuple[int, ...] | None = None

    @classmethod
    def chunked(
        cls, dtype: DType, shape: tuple[int, ...], chunk: tuple[int, ...], codec: str | None
    ) -> "ArraySpec":
        """Describe an array with chunks of any shape. Where they split its rows, each counts as a row."""
        if chunk[1:] == shape[1:]:
            return cls(dtype, shape[0], shape[1:], chunk[0], codec)
        return cls(dtype, math.prod(grid_of(shape, chunk)), chunk, 1, codec, tiles_of=shape)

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

    def rows_in(self, chunk: int) -> range:
        """Return the rows, as the user counts them, of which a chunk holds values."""
        rows, step = self.rows, self.chunk_rows
        if self.tiles_of:
            rows, step = self.tiles_of[0], self.cell[0]
            chunk //= math.prod(grid_of(self.tiles_of, self.cell)[1:])
        return range(chunk * step, min((chunk + 1) * step, rows))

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

    def should_map(self, spec: ArraySpec, *, asked: bool) -> bool:
        """Say whether to map an uncompressed array now. Unless a map is `asked` for, it must be on a local disk."""
        if self.volume.cache is None:
            return asked or not self.volume.is_far
        lengths = self.lengths[: spec.chunks].copy()
        lengths[-1] = (
            spec.rows - (spec.chunks - 1) * spec.chunk_rows
        ) * spec.row_bytes  # Padding is never read.
        ranges = Ranges(self.files[: spec.chunks], self.offsets[: spec.chunks], lengths)
        return self.volume.has_copies(self.names, ranges)

    def place_of(self, chunk: int) -> tuple[str, int]:
        """Return a chunk's file, and an offset in the middle of it."""
        return self.names[self.files[chunk]], int(self.offsets[chunk] + self.lengths[chunk] // 2)

    def checked_lengths(self, chunks: Index) -> Index:
        """Return how many bytes of each chunk its checksum covers."""
        lengths = self.lengths[chunks]
        if self.checksums is not None and self.last_checked is not None:
            lengths[chunks == len(self.checksums) - 1] = self.last_checked
        return np.minimum(lengths, self.lengths[chunks])

    def drop_impossible(self, spec: ArraySpec, sizes: Index) -> None:
        """Mark as unreadable the chunks that pass the end of their file, or have an impossible length."""
        most = 2 * spec.chunk_bytes + 1024  # A chunk may be many frames, each with a header.
        wrong = (self.lengths != spec.chunk_bytes) if spec.codec is None else (self.lengths > most)
        wrong = (self.lengths != 0) & (wrong | (self.lengths < 0) | (self.offsets < 0))
        cut_off = (self.lengths > 0) & (self.offsets > sizes[self.files] - self.lengths)
        for bad, fault in ((wrong, "its index is wrong"), (cut_off, "the file is cut short")):
            self.faults.update(dict.fromkeys(np.unique(self.files[bad]).tolist(), fault))
            self.lengths[bad] = 0
