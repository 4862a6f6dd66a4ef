"""The disk's own speed."""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmark import system
from benchmark.stores import Store
from benchmark.worker import Metrics

THREADS = 4
BLOCK = 4 << 20


def sequential(store: Store, direct: bool = True) -> Metrics:
    """Read a store's files from start to end, past the page cache or through it, with several large reads in flight."""
    system.evict(store.path)
    buffers = [mmap.mmap(-1, BLOCK, mmap.MAP_PRIVATE) for _ in range(THREADS)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)  # Fewer segments let each request to the device be larger.
        buffer.write(bytes(BLOCK))
    with ExitStack() as stack, ThreadPoolExecutor(THREADS) as pool:
        blocks = []
        for file in system.files(store.path):
            descriptor = os.open(file, os.O_RDONLY | (os.O_DIRECT if direct else 0))
            stack.callback(os.close, descriptor)
            blocks += [(descriptor, offset) for offset in range(0, file.stat().st_size, BLOCK)]
        queue = iter(blocks)
        start = time.perf_counter()
        read = sum(pool.map(lambda buffer: sum(os.preadv(fd, [buffer], at) for fd, at in queue), buffers))
        seconds = time.perf_counter() - start
    return {"rate": store.rows.count / seconds, "gb_per_second": read / seconds / 1e9}
