"""The threads of one epoch: one window is read while the last is cut into batches."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol

from lumen_store.spans import Bytes
from lumen_store.storage.context import Arena, ReadContext
from lumen_store.storage.system import aligned_bytes

Make = Callable[[range], list[Any]]
"""Returns the batches of some steps of a window."""


class Job(Protocol):
    """One window."""

    def blocks(self) -> Iterable[range]:
        """Return its steps, in groups that are each one task."""

    def plan(self) -> Callable[[ReadContext], Make]:
        """Work out its rows, and return the function that reads them."""


def in_this_thread(
    jobs: Iterator[Job], context: ReadContext, arena_bytes: int
) -> Generator[list[Any], None, None]:
    """Yield the batches of each block, with no prefetch."""
    memory = aligned_bytes(arena_bytes)
    for job in jobs:
        make = job.plan()(replace(context, arena=Arena(memory), threads=1))
        for block in job.blocks():
            yield make(block)


def prefetched(
    jobs: Iterator[Job], context: ReadContext, arena_bytes: int, threads: int, ahead: int
) -> Generator[list[Any], None, None]:
    """Yield the batches of each block, with `ahead` blocks under way. No thread outlives the generator."""
    process, stop = os.getpid(), threading.Event()
    sizes = {"window": 2, "batch": threads, "read": threads}
    stagers, workers, readers = pools = [
        ThreadPoolExecutor(n, f"lumen-store-{name}") for name, n in sizes.items()
    ]
    context = replace(context, pool=readers, threads=threads, stop=stop)
    memories = [aligned_bytes(arena_bytes), aligned_bytes(arena_bytes)]
    pending: deque[Future[list[Any]]] = deque()

    def stage(job: Job, memory: Bytes, earlier: list[Future[Any]]) -> Make:
        def wait() -> None:
            while earlier:
                earlier.pop().exception()  # Raises at once if the task is cancelled.

        try:
            return job.plan()(replace(context, arena=Arena(memory, wait)))
        except CancelledError:
            if not stop.is_set():
                raise
            # Left in the future, its traceback would hold the window until the next garbage collection.
            return lambda _: []
        finally:
            earlier.clear()  # They hold finished batches.

    def begin(earlier: Iterable[Future[Any]]) -> tuple[Job, Future[Make]] | None:
        """Start the next window, which takes the memory of the last but one once that has been served."""
        memories.reverse()
        job = next(jobs, None)
        return None if job is None else (job, stagers.submit(stage, job, memories[0], list(earlier)))

    try:
        window = begin([])
        # Until the first window is in, the second would only delay the first batch.
        earlier: Iterable[Future[Any]] = [window[1]] if window else []
        while window:
            (job, staged), window, earlier = window, begin(earlier), pending
            for block in job.blocks():
                pending.append(workers.submit(lambda staged, block: staged.result()(block), staged, block))
                if len(pending) > ahead:
                    yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # A forked child has none of the threads, and their locks may be held for good.
        if process == os.getpid():
            stop.set()
            for future in pending:
                future.cancel()
            # The garbage collector may close a forgotten iterator on one of these very threads.
            own = threading.current_thread().name.startswith("lumen-store-")
            for pool in pools:
                pool.shutdown(wait=not own, cancel_futures=pool is not readers)
