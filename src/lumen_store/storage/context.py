"""The threads and memory that one read may use."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lumen_store.spans import Bytes
from lumen_store.storage import system
from lumen_store.storage.system import PAGE

T = TypeVar("T")

_RECYCLED_FROM = 8 << 20


def default_threads() -> int:
    """Return how many threads read when the caller doesn't say."""
    return min(max(system.cores(), 2), 8)


class Arena:
    """One window's memory. Fresh pages would cost more than the reads into them, so windows share `block`.

    `wait` returns when the last window in `block` has been served. Until then, narrow columns go elsewhere.
    """

    def __init__(self, block: Bytes, wait: Callable[[], None] = lambda: None) -> None:
        self._block, self._wait = block, wait
        self._used, self._elsewhere = 0, 0

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes, from outside the block once it is full."""
        if not self._used and self._elsewhere + size <= len(self._block) // 32:
            self._elsewhere += size
            return system.aligned_bytes(size)
        self._wait()
        if self._used + size > len(self._block):
            return system.aligned_bytes(size)
        start, self._used = self._used, self._used + size + -size % PAGE
        return self._block[start : start + size]


class Recycler:
    """Memory for batches too large for the allocator to keep. A block is reused once nothing refers to it."""

    def __init__(self) -> None:
        self._idle: deque[Bytes] = deque(maxlen=4)

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes that are the caller's for as long as it keeps them."""
        if size < _RECYCLED_FROM:
            return system.aligned_bytes(size)
        try:
            block = self._idle.pop()
        except IndexError:
            block = system.aligned_bytes(size)
        return np.asarray(_Lease(block if len(block) >= size else system.aligned_bytes(size), self._idle))[
            :size
        ]


class _Lease:
    """The base of every view of a lent block."""

    def __init__(self, block: Bytes, idle: deque[Bytes]) -> None:
        self._block, self._idle = block, idle
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        self._idle.append(self._block)


@dataclass(frozen=True)
class ReadContext:
    """How to read. None of it changes what is read.

    Attributes:
        streaming: The rows pass through once, so they are read and not mapped, which would keep them resident.
        slab_bytes: What one thread reads at a time.
        threads: How many may read at once.
        pool: Threads to use, in place of new ones.
        arena: Where results go.
        batches: Where rows go that are read batch by batch, and not ahead into `arena`.
        room: How many rows a window may hold for each that is wanted, to avoid a copy that closes the gaps.
        stop: Set to give up.
    """

    streaming: bool = False
    slab_bytes: int = 8 << 20
    threads: int | None = None
    pool: ThreadPoolExecutor | None = None
    arena: Arena | Recycler | None = None
    batches: Recycler | None = None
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
        # A failed future refers to this frame. If a name here still held it, the cycle would keep the read's memory.
        try:
            for i in range(len(futures)):
                futures[i].result()
        finally:
            wait([future for future in futures if not future.cancel()])
            futures.clear()
            if pool is not self.pool:
                pool.shutdown()


DEFAULT = ReadContext()
STREAMING = ReadContext(streaming=True)
