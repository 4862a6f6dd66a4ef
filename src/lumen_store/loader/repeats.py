"""The rows that a sample draws again and again. Where they come from a disk, they are read once and kept together."""

from __future__ import annotations

import io
import math
import mmap
import os
import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import IO

import numpy as np

from lumen_store.core.ragged import Ragged, SparseRows
from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index, as_bytes, edges_of
from lumen_store.core.threads import Pool, Task, running
from lumen_store.dataset.store import StoreNode
from lumen_store.engine import reading
from lumen_store.engine.reading import Buffer
from lumen_store.engine.resolved import Resolved, Segments
from lumen_store.plan.budget import Budget
from lumen_store.storage.context import ReadContext
from lumen_store.storage.memory import Recycler
from lumen_store.storage.sources import TABLE_SHIFT, InMemory, join_sources

_SCAN_GAPS = 16  # Where one row in this many is wanted, whole chunks are read faster than single rows.
_WINDOW_GAPS = 1.25  # Enough to read a class with few gaps straight into its window.
_BLOCKS_AHEAD = 2
_LEAST_BLOCK_BYTES = 64 << 10  # Smaller blocks cost more in calls than they save in memory.


class Repeats:
    """Serves windows from the kept rows and the store. This never changes which rows a window has.

    Args:
        positions: Returns the view's positions that repeat within an epoch.
    """

    def __init__(self, view: Resolved, positions: Callable[[], Index], budget: Budget) -> None:
        self._view, self._positions, self._budget = view, positions, budget
        self._rows = np.empty(0, np.int64)
        self._cells: dict[str, Cells] = {}
        self._locks: dict[int, threading.Lock] = {}
        segments = view.segments
        self._is_settled = len(segments.steps) > 1 or not all(
            isinstance(one.table, StoreNode) for one in segments
        )

    def _gather(self, context: ReadContext) -> None:
        """Read the rows. They go to a temporary file unless they are few."""
        rows = np.sort(self._view.rows.lookup(self._positions()))
        size = len(rows) * self._budget.geometry.row_bytes
        # Without room for the file, each window reads its own.
        with suppress(_NoRoomError), ExitStack() as files:
            columns: dict[str, _Column] = {}
            for block in self._blocks(rows, context) if size and _has_room(size) else ():
                for name, cells in block.items():
                    if name not in columns:
                        is_small = size <= self._budget.finished_bytes
                        columns[name] = _Column(io.BytesIO if is_small else lambda: _scratch(files))
                    columns[name].add(cells)
            self._rows, self._cells = rows, {name: column.cells() for name, column in columns.items()}
        self._is_settled = True

    def _blocks(self, rows: Index, context: ReadContext) -> Iterator[dict[str, Cells]]:
        budget = self._budget
        fewest = math.ceil(_LEAST_BLOCK_BYTES / max(budget.geometry.row_bytes, 1))
        step = max(fewest, budget.window_rows // (_SCAN_GAPS * _BLOCKS_AHEAD))
        memory = Recycler(budget.piece_bytes)
        context = replace(context, streaming=True, gap_factor=_SCAN_GAPS, memory=memory)

        def read(start: int) -> dict[str, Cells]:
            some = rows[start : start + step]
            held = reading.read(self._view.segments, some, context, ahead=True).columns[0]
            return {
                name: one.source.take(_slots(one.slots, len(some)), context) for name, one in held.items()
            }

        with running(pool := Pool(_BLOCKS_AHEAD, "repeats")):
            waiting: deque[Task[dict[str, Cells]]] = deque()
            for start in range(0, len(rows), step):
                waiting.append(pool.submit(read, start))
                if len(waiting) > _BLOCKS_AHEAD:
                    yield waiting.popleft().result()
            yield from (task.result() for task in waiting)

    def read(self, segments: Segments, rows: Index, context: ReadContext) -> Buffer:
        """Do as `reading.read` does."""
        if context.streaming and not self._is_settled:
            with self._locks.setdefault(
                os.getpid(), threading.Lock()
            ):  # A forked child may inherit one that is held.
                if not self._is_settled:
                    self._gather(context)
        if not (self._cells and context.streaming):
            return reading.read(segments, rows, context, ahead=True)
        places = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
        is_read = self._rows[places] != rows
        is_read[0] = True  # So that there is a column to join.
        count = int(np.count_nonzero(is_read))
        gaps = context.gap_factor * min(_WINDOW_GAPS, len(rows) / count)
        buffer = reading.read(segments, rows[is_read], replace(context, gap_factor=gaps), ahead=True)
        columns = {}
        for name, held in buffer.columns[0].items():
            if held.slots is not None and held.slots.max() >> TABLE_SHIFT:  # It is joined already.
                held = replace(held, source=InMemory(held.source.take(held.slots, context)), slots=None)
            slots = places | 1 << TABLE_SHIFT
            slots[is_read] = _slots(held.slots, count)
            source = join_sources([held.source, InMemory(self._cells[name])], context, lasting=True)
            columns[name] = replace(held, source=source, slots=slots)
        return replace(buffer, rows=rows, columns={0: columns})


def _slots(slots: Index | None, count: int) -> Index:
    return np.arange(count) if slots is None else slots


class _NoRoomError(Exception):
    """The temporary folder can't take the rows."""


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _NoRoomError from error


def _has_room(size: float) -> bool:
    with _needing_room():
        return size < shutil.disk_usage(tempfile.gettempdir()).free / 2


def _scratch(files: ExitStack) -> IO[bytes]:
    return files.enter_context(tempfile.TemporaryFile(prefix="lumen-store-"))


class _Column:
    """Blocks of cells, end to end. Their values go to files, and only their shapes stay in memory."""

    def __init__(self, new_file: Callable[[], IO[bytes]]) -> None:
        self._new_file = new_file
        self._files: list[IO[bytes]] = []
        self._shapes: list[Array] = []
        self._texts: list[Array] = []

    def add(self, cells: Cells) -> None:
        """Append a block."""
        self._last = cells
        if isinstance(cells, Ragged):
            self._shapes.append(cells.shapes)
        elif cells.dtype.kind in "OT" or not cells.size:  # These have no bytes of their own.
            self._texts.append(cells)
            return
        with _needing_room():
            self._files = self._files or [self._new_file() for _ in _arrays(cells)]
            for file, array in zip(self._files, _arrays(cells), strict=True):
                file.write(as_bytes(np.ascontiguousarray(array)).data)
                file.flush()

    def cells(self) -> Cells:
        """Return all blocks as one. It stays valid when the files are closed."""
        if self._texts:
            return np.concatenate(self._texts)
        last = self._last
        arrays = [
            _content(file).view(like.dtype) for file, like in zip(self._files, _arrays(last), strict=True)
        ]
        if not isinstance(last, Ragged):
            return arrays[0].reshape(-1, *last.shape[1:])
        shapes = np.concatenate(self._shapes)
        offsets = edges_of(shapes.prod(axis=1))
        if isinstance(last, SparseRows):
            return SparseRows(arrays[0], offsets, arrays[1], last.width)
        return Ragged(arrays[0], offsets, shapes)


def _arrays(cells: Cells) -> list[Array]:
    if isinstance(cells, SparseRows):
        return [cells.values, cells.indices]
    return [cells.values if isinstance(cells, Ragged) else cells]


def _content(file: IO[bytes]) -> Array:
    if isinstance(file, io.BytesIO):
        return np.frombuffer(file.getbuffer(), np.uint8)
    if not file.tell():
        return np.empty(0, np.uint8)
    with _needing_room():
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
