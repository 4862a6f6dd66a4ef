"""What the peers that fetch one batch of Arrow at a time share."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from benchmark import timing
from benchmark.machine import CORES
from benchmark.race import BATCH
from benchmark.rows import Rows

TASK_BYTES = 2 << 20
TRIAL_SECONDS = 0.2

_take: Callable[[np.ndarray], pa.Table]  # Global, so that forked workers have it without a pickle.


def table(rows: Rows, *, binary: bool) -> pa.Table:
    """Return the rows, with each cell as bytes or as a list of fixed length."""
    parts = []
    for block in rows.blocks():
        cells = block["data"]
        if binary:
            data = pa.Array.from_buffers(pa.binary(rows.cell_bytes), len(cells), [None, pa.py_buffer(cells)])
        else:
            data = pa.FixedSizeListArray.from_arrays(cells.reshape(-1), cells[0].size)
        parts.append(pa.record_batch({"data": data, "label": block["label"]}))
    return pa.Table.from_batches(parts)


def _fetch(numbers: np.ndarray) -> list[dict]:
    batches = []
    for start in range(0, len(numbers), BATCH):
        data, label = (
            column.chunk(0) for column in _take(numbers[start : start + BATCH]).combine_chunks().columns
        )
        if pa.types.is_fixed_size_binary(data.type):
            cells = np.frombuffer(data.buffers()[1], np.uint8, len(data) * data.type.byte_width)
        else:
            cells = data.flatten().to_numpy()
        batches.append({"data": cells.reshape(len(data), -1), "label": label.to_numpy()})
    return batches


def on_all_cores(take: Callable[[np.ndarray], pa.Table], rows: Rows, *, forks: bool):
    """Return epochs from the fastest of one thread, a thread for each core, and a process for each core."""
    global _take
    _take = take
    pools = [ThreadPoolExecutor(1), ThreadPoolExecutor(CORES)]
    if forks:
        pools.append(ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")))
        pools[-1].submit(int).result()  # Forked before any thread is started.
    rng = np.random.default_rng(0)
    step = BATCH * min(max(1, TASK_BYTES // (BATCH * rows.cell_bytes)), 10)

    def epoch(pool: Executor) -> Iterator[dict]:
        order, pending = rng.permutation(rows.count), deque()
        for start in range(0, rows.count, step):
            pending.append(pool.submit(_fetch, order[start : start + step]))
            if len(pending) > CORES:
                yield from pending.popleft().result()
        for task in pending:
            yield from task.result()

    def rate(pool: Executor) -> float:
        batches = epoch(pool)
        next(batches)
        return timing.once(partial(timing.count, batches, seconds=TRIAL_SECONDS))

    best = max([*pools, *pools], key=rate)  # Twice, since the first trial also fills the page tables.
    return partial(epoch, best)
