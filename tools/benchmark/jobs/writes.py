"""Writers, timed from opening to closing, on rows that are already in memory."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from benchmark import system
from benchmark.jobs import streams
from benchmark.rows import BLOCK_BYTES
from benchmark.stores import Store
from benchmark.worker import Metrics


@contextmanager
def _timed(store: Store) -> Iterator[Metrics]:
    system.remove(store.path)
    os.sync()  # Or this run pays for the last one's deletion.
    system.reset_peak()
    metrics: Metrics = {}
    start = time.perf_counter()
    yield metrics
    metrics.update(rate=store.rows.count / (time.perf_counter() - start), peak_mb=system.peak_mb())


def _one_block(store: Store) -> list[dict[str, np.ndarray]]:
    """Return the same block as often as it takes, so that making rows costs neither time nor memory."""
    rows, step = store.rows, BLOCK_BYTES // store.rows.row_bytes
    cells, labels = rows.take(np.arange(step))
    return [{"data": cells[:left], "label": labels[:left]} for left in range(rows.count, 0, -step)]


def plain(store: Store) -> Metrics:
    blocks = _one_block(store)
    with _timed(store) as metrics, store.path.open("wb") as file:
        for block in blocks:
            file.writelines(block.values())
        file.flush()
        os.fsync(file.fileno())
    system.remove(store.path)
    return metrics


def extend(store: Store) -> Metrics:
    # Not at the top, since LitData's environment imports this module too.
    import lumen_store as ls
    from benchmark.contenders.lumen import columns

    blocks = _one_block(store)
    _load_modules(store)
    with _timed(store) as metrics, ls.Writer(store.path, columns(store.rows)) as writer:
        for block in blocks:
            writer.extend(block)
    with ls.open(store.path) as dataset:
        assert len(dataset) == store.rows.count
        last = dataset[len(dataset) - len(blocks[-1]["label"]) :]
        assert all(np.array_equal(last[name], blocks[-1][name]) for name in last), "The last rows are wrong."
    system.remove(store.path)
    return metrics


def append(store: Store) -> Metrics:
    items = list(store.rows.items())
    _load_modules(store)
    with _timed(store) as metrics:
        streams.contender(store).append(store.path, store.rows, items)
    streams.check(store)
    system.remove(store.path)
    return metrics


def _load_modules(store: Store) -> None:
    """Write one row, since libraries put off imports until their first use."""
    system.remove(store.path)
    streams.contender(store).write(store.path, replace(store.rows, count=1))
