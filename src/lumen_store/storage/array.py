"""The read engine: one chunked array, whatever its format and wherever it is."""

import errno
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn, TypeAlias

import numpy as np

from lumen_store.core.errors import CorruptStoreError, LumenStoreError, StorageError, StoreChangedError
from lumen_store.core.spans import Array, Index, cut
from lumen_store.storage.context import STREAMING, ReadContext
from lumen_store.storage.fetch import MISMATCH, ChunkError, Fetch
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.mapped import MappedArray

_LARGE_READ = 64 << 20  # A window of a loader, and more than a block of a scan.
_FAST_DISK = 300e6  # Bytes a second for one of two windows that are read at once.

Part: TypeAlias = tuple[range | Index, ...]
"""Part of a cell: for each of its axes, at least one position, rising."""


@dataclass(frozen=True)
class _Loaded:
    layout: Layout
    block: int


@dataclass(frozen=True)
class _Names:
    """How messages speak of an array."""

    spec: ArraySpec
    label: str
    unit: str

    def damage(self, layout: Layout, error: ChunkError) -> CorruptStoreError:
        rows = self.spec.rows_in(error.chunk)
        return CorruptStoreError(
            f"{self.label}, {self.unit} {rows.start:,}-{rows.stop - 1:,}: {_fault(layout, error)}.\nThe file "
            f"changed after it was written. Run `lumen-store verify {layout.volume.address}` to list all damage."
        )


def _fault(layout: Layout, error: ChunkError) -> str:
    name = layout.names[layout.files[error.chunk]]
    return f"{error.fault} ({name})" if name else error.fault


def _refuse(names: _Names, layout: Layout, chunk: int) -> NoReturn:
    if layout.moved():
        raise StoreChangedError(f"{names.label} was moved while the store was open. Open it again.")
    raise names.damage(layout, ChunkError(chunk, MISMATCH))


class StoredArray:
    """Rows of an array, through a map or through reads.

    Args:
        label: The store and column, for messages.
        load: Returns the layout as of now, or raises if the array has been replaced.
        unit: What a row of this array is to the user, for messages.
        verify: Check uncompressed chunks on every read, or never; with `None`, each when it is first used.
    """

    def __init__(
        self,
        spec: ArraySpec,
        label: str,
        load: Callable[[], Layout],
        *,
        unit: str = "rows",
        verify: bool | None = None,
    ) -> None:
        self.spec = spec
        self.verify = verify
        self._access = "read"
        self._names, self._load = _Names(spec, label, unit), load
        self._loaded: _Loaded | None = None
        self._maps: list[MappedArray | None] = []
        self._first_pass_bytes = 1.02 * spec.rows * spec.row_bytes  # Windows overlap a little.

    def configure(self, access: str) -> None:
        """Use "mmap", "read" or "direct"; or "auto", which maps unless rows are streamed.

        This lets go of the maps. Views that callers hold keep theirs.
        """
        self._access, self._loaded, self._maps = access, None, []

    @property
    def layout(self) -> Layout:
        """Where the chunks are, loaded on first use."""
        return self._state().layout

    def whole_layout(self) -> Layout:
        """Return the layout, or raise if a chunk is missing."""
        layout = self.layout
        for chunk in np.flatnonzero(layout.lengths == 0)[:1].tolist():
            raise self._damage(
                ChunkError(chunk, layout.faults.get(int(layout.files[chunk]), "the chunk is missing"))
            )
        return layout

    def mapped(self, context: ReadContext) -> MappedArray | None:
        """Return the map, if rows should come from one."""
        if self._access != "mmap" and (self._access != "auto" or context.streaming):
            return None
        if not (maps := self._maps):
            usable = self.spec.codec is None and not self.verify and self.spec.chunks
            if usable and not self.layout.should_map(self.spec, asked=self._access == "mmap"):
                return None  # A cache may have it all later.
            maps = self._maps = [self._map() if usable else None]
        return maps[0]

    def _map(self) -> MappedArray | None:
        while True:
            layout = self.layout
            mapped = MappedArray.of(self.spec, layout)
            if layout.moved():
                self._loaded = None
                continue
            if mapped and self._checks_first_use(layout):
                mapped.check_on_first_use(layout, self._sound, partial(_refuse, self._names, layout))
            return mapped

    def _checks_first_use(self, layout: Layout) -> bool:
        return self.verify is None and layout.checksums is not None

    @cached_property
    def _sound(self) -> Array:
        """Which chunks have matched their checksums."""
        return np.zeros(self.spec.chunks, bool)

    def is_cached(self, rows: Index) -> bool:
        """Say whether the array could be mapped with no wait for these rows. One that never is has no say."""
        if self._access == "direct":
            return False
        if self._access != "auto" or self.spec.codec or self.verify or not self.spec.chunks:
            return True
        layout, (chunks, within) = (
            self.layout,
            np.divmod(rows.clip(max=self.spec.rows - 1), self.spec.chunk_rows),
        )
        offsets = layout.offsets[chunks] + within * self.spec.row_bytes
        by_file: dict[int, list[int]] = {}
        for file, offset in zip(layout.files[chunks].tolist(), offsets.tolist(), strict=True):
            by_file.setdefault(file, []).append(offset)
        return all(layout.volume.is_cached(layout.names[file], own) for file, own in by_file.items())

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        """Return spans of rows end to end. Any order is right; sorted is fast."""
        return self._read(self.spec, starts, stops, context)

    def read_inside(self, axes: int, starts: Index, stops: Index, context: ReadContext) -> Array:
        """Read an uncompressed array as if the first `axes` axes of its cells were rows too."""
        spec = self.spec
        each = math.prod(spec.cell[:axes])
        finer = replace(spec, rows=spec.rows * each, cell=spec.cell[axes:], chunk_rows=spec.chunk_rows * each)
        if self._checks_first_use(self.layout):
            chunks = cut(starts, stops, finer.chunk_rows)[0] // finer.chunk_rows
            for row in (np.unique(chunks[~self._sound[chunks]]) * spec.chunk_rows).tolist():
                self.read(np.array([row]), np.array([row + 1]), replace(context, memory=None))
        return self._read(finer, starts, stops, context)

    def _read(self, spec: ArraySpec, starts: Index, stops: Index, context: ReadContext) -> Array:
        filled = stops > starts
        starts, stops = starts[filled], stops[filled]
        count = int((stops - starts).sum())
        out = context.allocate(count * spec.row_bytes)
        if len(out) and spec is self.spec and (mapped := self.mapped(context)):
            mapped.copy(starts, stops, out)
        elif len(out):
            began, block = time.perf_counter(), self._first_pass_block(spec, starts, len(out))
            if error := self._fetch_confirmed(spec, starts, stops, out, context, block):
                raise self._damage(error)
            if block:
                is_fast = len(out) > _FAST_DISK * (time.perf_counter() - began)
                self._first_pass_bytes = self._first_pass_bytes - len(out) if is_fast else 0
        return np.ndarray((count, *spec.cell), spec.dtype, out)

    def _first_pass_block(self, spec: ArraySpec, starts: Index, size: int) -> int:
        """Return the alignment with which a large read bypasses the page cache, or 0 if it goes through it.

        Filling that cache takes longer than a fast disk does, so there only a second pass over an array fills it.
        """
        if (
            self._access != "auto"
            or spec is not self.spec
            or not _LARGE_READ <= size <= self._first_pass_bytes
        ):
            return 0
        layout = self.layout
        name, offset = layout.place_of(int(starts[len(starts) // 2]) // spec.chunk_rows)
        if layout.volume.is_far or layout.volume.is_cached(name, [offset]):
            return 0
        return layout.volume.direct_alignment(name)

    def problem(self, rows: range) -> str | None:
        """Read some rows, and return what is wrong with the first bad chunk among them."""
        out = STREAMING.allocate(len(rows) * self.spec.row_bytes)
        try:
            error = self._fetch_confirmed(
                self.spec, np.array([rows.start]), np.array([rows.stop]), out, STREAMING
            )
        except StorageError as failure:
            if getattr(failure.__cause__, "errno", None) != errno.EIO:
                raise
            return "the disk can't read it"
        return _fault(self.layout, error) if error else None

    def _damage(self, error: ChunkError) -> CorruptStoreError:
        return self._names.damage(self.layout, error)

    def _fetch_confirmed(
        self, spec: ArraySpec, starts: Index, stops: Index, out: Array, context: ReadContext, block: int = 0
    ) -> ChunkError | None:
        """Read, and return a fault only if it is in a layout that no commit has outdated."""
        while True:
            state = self._state()
            try:
                self._fetch(
                    state, spec, Fetch(spec, state.layout, starts, stops, out, block or state.block, context)
                )
            except ChunkError as error:
                # An append may have rewritten the last chunk.
                if not (state.layout.moved() or state.layout.outdated()):
                    return error
            else:
                if not state.layout.moved():
                    return None
            self._loaded = None

    def _state(self) -> _Loaded:
        if (loaded := self._loaded) is None:
            layout = self._load()
            direct = self._access == "direct" and layout.lengths.any()
            name = layout.names[layout.files[layout.lengths.argmax()]] if direct else ""
            loaded = self._loaded = _Loaded(layout, layout.volume.direct_alignment(name) if direct else 0)
        return loaded

    def _fetch(self, state: _Loaded, spec: ArraySpec, fetch: Fetch) -> None:
        try:
            if self.spec.codec or (self.verify and state.layout.checksums is not None):
                fetch.read_chunks()
            elif spec is self.spec and self._checks_first_use(state.layout):
                fetch.read_checking(self._sound)
            else:
                fetch.read_rows()
        except OSError as error:
            if isinstance(error, LumenStoreError):
                raise
            raise StorageError(f"{self._names.label} could not be read: {error}") from error
