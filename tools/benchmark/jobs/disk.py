"""The disk's own speed."""

import mmap
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmark import system
from benchmark.stores import Store
from benchmark.worker import Metrics

# Reads in flight, and the bytes of each.
WAYS = [(2, 16 << 20), (4, 4 << 20), (16, 4 << 20), (16, 1 << 20), (64, 1 << 20), (128, 256 << 10)]
TRIAL_BYTES = 1 << 30


def sequential(store: Store, direct: bool = True) -> Iterator[Metrics]:
    """Read a store's files from start to end, past the page cache or through it, in the fastest of several ways."""
    way = max(WAYS, key=lambda way: _bytes_a_second(store, direct, *way, most=TRIAL_BYTES))
    size = sum(file.stat().st_size for file in system.files(store.path))
    while True:
        rate = _bytes_a_second(store, direct, *way, most=size)
        yield {"rate": store.rows.count * rate / size, "gb_per_second": rate / 1e9, "depth": way[0]}


def _bytes_a_second(store: Store, direct: bool, depth: int, block: int, *, most: int) -> float:
    system.evict(store.path)
    buffers = [mmap.mmap(-1, block, mmap.MAP_PRIVATE) for _ in range(depth)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)  # Fewer segments let each request to the device be larger.
        buffer.write(bytes(block))
    with ExitStack() as stack, ThreadPoolExecutor(depth) as pool:
        blocks = []
        for file in system.files(store.path):
            descriptor = os.open(file, os.O_RDONLY | (os.O_DIRECT if direct else 0))
            stack.callback(os.close, descriptor)
            size = min(file.stat().st_size, most)
            blocks += [(descriptor, offset) for offset in range(0, size, block)]
            most -= size
        queue = iter(blocks)
        start = time.perf_counter()
        read = sum(pool.map(lambda buffer: sum(os.preadv(fd, [buffer], at) for fd, at in queue), buffers))
        return read / (time.perf_counter() - start)
