"""How a loader's memory is spent, and how long its runs are."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.plan.cover import SLACK

RUNS_A_WINDOW = 1024
FEWEST_RUNS = 20
"""Windows of fewer runs measurably hurt training on rows that are sorted by class."""

INDEX_BYTES = 24
"""For each row of a window: its position, its place in the window, and when it is served."""

_RANK_RUNS = 100  # From this many runs a window, a rank's reads matter more than finer mixing.
_SEQUENTIAL_BYTES = 64 << 20
_SLAB_BYTES = 16 << 20
_BLOCK_BYTES = 8 << 20
_BLOCK_STEPS = 256
_OVERSIZED = 1.1
_PLAN_BYTES = 128  # For each run, with room to spare: a plan is a small part of the budget.


@dataclass(frozen=True)
class Geometry:
    """How a dataset's rows lie. The default describes rows that are in memory.

    Attributes:
        row_bytes: What a row takes in a window.
        chunk_rows: Rows that are stored together.
        whole_chunks: Part of a chunk costs as much as all of it.
        stored_rows: The rows of the stores underneath, selected or not.
        gap_factor: Rows that a window holds for each that it serves, where it keeps the gaps between them.
    """

    row_bytes: float = 0
    chunk_rows: int = 1
    whole_chunks: bool = False
    stored_rows: int = 0
    gap_factor: float = 1


@dataclass(frozen=True)
class Pace:
    """How much one task makes, and how many may be finished or under way.

    Attributes:
        block_steps: The most batches in a task; `block_bytes` is the most bytes of their stored rows.
        made_bytes: The size of a finished row, where that may be more than its stored size.
    """

    block_steps: int
    block_bytes: float
    tasks: int
    finished_bytes: float
    made_bytes: int

    def finished_size(self, rows: int, stored_bytes: float) -> float:
        """Return the size of a task's result."""
        return max(stored_bytes, rows * self.made_bytes)

    def allows(self, tasks: int, size: float) -> bool:
        """Say whether so many tasks, of this size in all, may be ahead of the loop. Two may, however large."""
        return tasks <= self.tasks and (tasks <= 2 or size <= self.finished_bytes)


def parse_bytes(memory: int | str) -> int:
    """Return a size that is given in bytes, or as text such as "512MB" or "1.5 GiB"."""
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", str(memory).lower())
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ") if match else 0
    if isinstance(memory, float | np.floating) and math.isfinite(memory):
        size = memory
    if size < 1:
        raise InputError(f'memory={memory!r} must be a number of bytes, or text such as "512MB" or "2GiB".')
    return int(size)


class Budget:
    """Divides a loader's memory: a tenth for the threads' buffers, a tenth or more for finished batches, and
    the rest for two windows, one served while the other is read. The threads have no say in the order.

    Attributes:
        window_rows: The most rows in a window, a whole number of batches.
        sequential_rows: The rows in a window that is not shuffled, and so gains nothing from size.
        piece_bytes: A window whose rows are larger than this, for all their mean size, is read in pieces.
    """

    def __init__(
        self, geometry: Geometry, memory: int, batch_size: int, index_bytes: int = INDEX_BYTES
    ) -> None:
        self.geometry, self.memory, self.batch_size, self.index_bytes = (
            geometry,
            memory,
            batch_size,
            index_bytes,
        )
        self.finished_bytes = max(0.1 * memory, min(4 * batch_size * geometry.row_bytes, 0.3 * memory))
        self._held_bytes = geometry.row_bytes * geometry.gap_factor
        window_bytes = (0.9 * memory - self.finished_bytes) / 2
        chunk_bytes = geometry.chunk_rows * geometry.row_bytes * geometry.whole_chunks
        self.window_rows = self._rows_in(window_bytes)
        self.piece_bytes = _OVERSIZED * window_bytes / geometry.gap_factor if geometry.row_bytes else math.inf
        self.sequential_rows = self._rows_in(min(window_bytes, max(_SEQUENTIAL_BYTES, 8 * chunk_bytes)))

    def _rows_in(self, size: float) -> int:
        return max(1, int(size / (self._held_bytes + self.index_bytes)) // self.batch_size) * self.batch_size

    def run_rows(self, rows: int, world_size: int) -> int:
        """Return how many stored rows are read together under `shuffle=True`. 1 means a full permutation."""
        geometry, chunk = self.geometry, self.geometry.chunk_rows
        # Ranks read only their own runs, even of rows that would fit, once there are enough chunks to mix.
        few_chunks = world_size == 1 or geometry.stored_rows < RUNS_A_WINDOW * world_size * chunk
        if not geometry.row_bytes or (rows <= self.window_rows and few_chunks):
            return 1
        wanted = min(self.window_rows, rows // world_size) * geometry.gap_factor / RUNS_A_WINDOW
        if geometry.whole_chunks or (
            world_size > 1 and not few_chunks and self.window_rows >= _RANK_RUNS * chunk
        ):
            wanted = max(wanted, chunk)
        elif wanted >= math.sqrt(2):
            wanted = max(wanted, min(chunk, geometry.stored_rows / max(1 << 17, self.memory // _PLAN_BYTES)))
        else:
            return 1
        return max(1, int(chunk * 2.0 ** round(math.log2(wanted / chunk))))

    def arena_bytes(self, piece_bytes: float) -> int:
        """Return the size of a piece's memory. Only the pages that get used become resident."""
        held = piece_bytes * self.geometry.gap_factor * SLACK if self.geometry.row_bytes else 0
        return int(held) + (64 << 10)

    def slab_bytes(self, threads: int) -> int:
        """Return what one thread reads at a time. It may hold that twice: as stored, and decoded."""
        shares = 40 if self.geometry.whole_chunks else 20  # Decoded slabs leave the allocator more to keep.
        return max(64 << 10, min(_SLAB_BYTES, self.memory // (shares * max(threads, 1))))

    def pace(self, made_bytes: int, delivered_bytes: int, threads: int, *, in_blocks: bool) -> Pace:
        """Return how far to work ahead, where a finished row takes `made_bytes` or its stored size.

        On a device it may grow to `delivered_bytes`.

        Unless they are made `in_blocks`, each batch is a task: a user's code may be slow, and a long task would
        hold up the first batch and an early exit.
        """
        if not in_blocks:
            return Pace(1, math.inf, max(4 * threads, 1), self.finished_bytes, made_bytes)
        tasks = threads + 3 if threads else 1
        most_bytes = self.finished_bytes / (tasks + 1)
        # Decoded windows fill the budget, and leave less for the blocks that the allocator keeps.
        block_bytes = min(_BLOCK_BYTES / (2 if self.geometry.whole_chunks else 1), most_bytes)
        rows = min(
            block_bytes / max(self.geometry.row_bytes, 1), most_bytes / max(made_bytes, delivered_bytes, 1)
        )
        steps = max(1, min(_BLOCK_STEPS, int(rows / self.batch_size)))
        return Pace(steps, block_bytes, tasks, self.finished_bytes, made_bytes)
