"""The threads and memory that one read may use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lumen_store.core.spans import Array, Bytes
from lumen_store.core.threads import Pool, running
from lumen_store.storage import system
from lumen_store.storage.memory import Allocator

T = TypeVar("T")

_SLICE_BYTES = 4 << 20


def default_threads() -> int:
    """Return how many threads work when the caller doesn't say. With one core, a second waits on the disk."""
    return max(system.cores(), 2)


@dataclass(frozen=True)
class ReadContext:
    """How to read. None of it changes what is read.

    Attributes:
        streaming: The rows may not be cached, so they are read in runs and not gathered through a map.
        slab_bytes: What one thread reads at a time.
        pool: Threads that help. By default new ones are started.
        memory: Where results go.
        gap_factor: How many rows a window may hold for each that is wanted, to spare the copy that would
            close the gaps between them.
    """

    streaming: bool = False
    slab_bytes: int = 8 << 20
    pool: Pool | None = None
    memory: Allocator | None = None
    gap_factor: float = 1.0

    def allocate(self, size: int) -> Bytes:
        """Return bytes for a result that start on a page."""
        return self.memory.allocate(size) if self.memory else system.aligned_bytes(size)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return an array for a result."""
        if self.memory is None:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, self.memory.allocate(math.prod(shape) * dtype.itemsize))

    def run(self, function: Callable[[T], object], jobs: Sequence[T]) -> None:
        """Call `function` on each job. When this returns or raises, no call is still running."""
        if self.pool:
            self.pool.run_all(function, jobs)
        elif len(jobs) < 2:
            for job in jobs:
                function(job)
        else:
            with running(pool := Pool(min(default_threads(), len(jobs)) - 1, "read")):
                pool.run_all(function, jobs)

    def fill(self, out: Array, fill_rows: Callable[[slice], object]) -> None:
        """Have `fill_rows` write all rows of `out`, a large array on several threads."""
        step = math.ceil(len(out) / max(out.nbytes // _SLICE_BYTES, 1))
        self.run(fill_rows, [slice(start, start + step) for start in range(0, len(out), step or 1)])


DEFAULT = ReadContext()
STREAMING = ReadContext(streaming=True)
ONE_THREAD = ReadContext(pool=Pool(0))
