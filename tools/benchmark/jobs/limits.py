"""The least work that a shuffled epoch needs, on all cores, into buffers that are used again and handed to no one."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmark import system
from benchmark.contenders import flat
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics
from lumen_store.storage.system import aligned_bytes

BLOCK_BYTES = 4 << 20


def _buffer(rows: int, like: np.ndarray) -> np.ndarray:
    """Return memory that starts on a page. NumPy's own starts 16 bytes later, which slows long copies by a third."""
    return aligned_bytes(rows * like[0].nbytes).view(like.dtype).reshape(rows, *like.shape[1:])


def take(store: Store, seconds: float) -> Iterator[Metrics]:
    """Permute the rows, and gather them from one flat map of each column."""
    system.warm(store.path)
    columns, cores = flat.maps(store.path, store.rows), system.cores()
    block_rows = BATCH * max(1, BLOCK_BYTES // (BATCH * store.rows.row_bytes))
    buffers = [[_buffer(block_rows, one) for one in columns] for _ in range(cores)]
    rng = np.random.default_rng(0)

    def gather(order: np.ndarray, outs: list[np.ndarray]) -> None:
        for start in range(0, len(order), block_rows):
            numbers = order[start : start + block_rows]
            for column, out in zip(columns, outs, strict=True):
                column.take(numbers, axis=0, out=out[: len(numbers)], mode="clip")

    with ThreadPoolExecutor(cores) as pool:

        def epoch() -> int:
            list(pool.map(gather, np.array_split(rng.permutation(store.rows.count), cores), buffers))
            return store.rows.count

        epoch()  # Fills the page tables.
        while True:
            served, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                served += epoch()
            yield {"rate": served / elapsed}
