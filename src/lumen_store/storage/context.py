"""The threads and memory that one read may use."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from lumen_store.spans import Bytes
from lumen_store.storage import system
from lumen_store.storage.system import PAGE

T = TypeVar("T")


def default_threads() -> int:
    """Return how many threads read when the caller doesn't say."""
    return min(max(system.cores(), 2), 8)


class Arena:
    """Memory for one window after another. Fresh pages would cost more than the reads into them."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._block: Bytes | None = None
        self._used = 0

    def reset(self) -> None:
        """Let the next window overwrite the last."""
        self._used = 0

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes, from outside the arena once it is full."""
        if self._used + size > self._size:
            return system.aligned_bytes(size)
        if self._block is None:
            self._block = system.aligned_bytes(self._size)
        start, self._used = self._used, self._used + size + -size % PAGE
        return self._block[start : start + size]


@dataclass(frozen=True)
class ReadContext:
    """How to read. None of it changes what is read.

    Attributes:
        streaming: The rows pass through once, so they are read and not mapped, which would keep them resident.
        slab_bytes: What one thread reads at a time.
        threads: How many may read at once.
        pool: Threads to use, in place of new ones.
        arena: Where results go.
        room: How many rows a window may hold for each that is wanted, to avoid a copy that closes the gaps.
        stop: Set to give up.
    """

    streaming: bool = False
    slab_bytes: int = 8 << 20
    threads: int | None = None
    pool: ThreadPoolExecutor | None = None
    arena: Arena | None = None
    room: float = 1.0
    stop: threading.Event | None = None

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes for a result."""
        return self.arena.allocate(size) if self.arena else system.aligned_bytes(size)

    def run(self, function: Callable[[T], None], jobs: Sequence[T]) -> None:
        """Call `function` on each job. When this returns or raises, no call is still running."""

        def unless_stopped(job: T) -> None:
            if self.stop and self.stop.is_set():
                raise CancelledError
            function(job)

        threads = 1 if len(jobs) < 2 else self.threads or default_threads()
        if threads == 1:
            for job in jobs:
                unless_stopped(job)
            return
        pool = self.pool or ThreadPoolExecutor(threads, "lumen-store-read")
        futures = [pool.submit(unless_stopped, job) for job in jobs]
        try:
            for future in futures:
                future.result()
        finally:
            wait([future for future in futures if not future.cancel()])
            if pool is not self.pool:
                pool.shutdown()


DEFAULT = ReadContext()
STREAMING = ReadContext(streaming=True)
