"""Gives all cores to a library that reads one batch at a time, in whichever way it gains most from them."""

import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import islice

import numpy as np

from benchmark.contenders import Epoch, shuffled
from benchmark.rows import BATCH, Batch, Rows
from benchmark.system import cores

TASK_BYTES = 2 << 20
TRIAL_SECONDS = 0.3

_fetch: Callable[[np.ndarray], Batch]  # Global, so that forked workers have it without a pickle.


def on_all_cores(fetch: Callable[[np.ndarray], Batch], rows: Rows) -> Epoch:
    """Return the fastest of one thread, a thread for each core, and a process for each core."""
    global _fetch
    _fetch, rng = fetch, np.random.default_rng(0)
    processes = ProcessPoolExecutor(cores(), multiprocessing.get_context("fork"))
    processes.submit(int).result()  # Forked before any thread is started.

    def epoch(pool: Executor | None) -> Iterator[Batch]:
        batches, pending = shuffled(rows, rng), deque()
        if pool is None:
            yield from map(fetch, batches)
            return
        while task := list(islice(batches, max(1, TASK_BYTES // (BATCH * rows.row_bytes)))):
            pending.append(pool.submit(_fetch_all, task))
            if len(pending) > cores():
                yield from pending.popleft().result()
        yield from (batch for future in pending for batch in future.result())

    def rate(pool: Executor | None) -> float:
        batches = epoch(pool)
        next(batches)
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < TRIAL_SECONDS and next(batches, None):
            count += 1
        return count / (time.perf_counter() - start)

    pools = [None, ThreadPoolExecutor(cores()), processes]
    best = max([*pools, *pools], key=rate)  # Twice, since the first trial also fills the page tables.
    return lambda: epoch(best)


def _fetch_all(task: list[np.ndarray]) -> list[Batch]:
    return [_fetch(numbers) for numbers in task]
