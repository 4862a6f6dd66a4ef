"""Writes, checks and times any contender's shuffled batches. `options` go to its `loader`."""

import importlib
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmark import system
from benchmark.contenders import Epoch
from benchmark.rows import BATCH, Batch, Rows
from benchmark.stores import Store
from benchmark.worker import Metrics

STEP_SECONDS = 0.005


def contender(store: Store) -> ModuleType:
    return importlib.import_module(f"benchmark.contenders.{store.contender}")


def write(store: Store) -> None:
    complete = Path(f"{store.path}.complete")
    if not complete.exists():
        system.remove(store.path)
        contender(store).write(store.path, store.rows, **store.options)
        complete.touch()


def check(store: Store, **options: Any) -> None:
    """Fail unless an epoch is shuffled, and has each row once with its own label and bytes."""
    _check(store, contender(store).loader(store.path, store.rows, **options), options)


def _check(store: Store, epoch: Epoch, options: dict[str, Any]) -> None:
    rows = store.rows
    wanted = np.ones(rows.count, bool)
    if "fold" in options:
        wanted = contender(store).fold_mask(store.path, *options["fold"])
    seen = np.zeros(rows.count, bool)
    served = in_order = 0
    deadline = None
    for step, batch in enumerate(epoch()):
        numbers = rows.numbers(batch[0])
        assert 0 < len(numbers) <= BATCH, f"A batch has {len(numbers)} rows."
        assert np.array_equal(batch[1], rows.labels(numbers)), "A row has another row's label."
        if step % 8 == 0:  # Comparing all bytes would take longer than all the timed runs.
            compare(batch, rows, numbers)
        seen[numbers] = True
        served += len(numbers)
        in_order += np.count_nonzero(numbers[1:] == numbers[:-1] + 1)
        deadline = deadline or time.perf_counter() + store.cap
        if time.perf_counter() > deadline:
            break
    else:
        assert np.array_equal(seen, wanted), "The epoch has other rows than were asked for."
    assert served == np.count_nonzero(seen), "A row came twice."
    # Shuffled rows that lie side by side in one array can only have been copied there.
    assert in_order < 0.75 * served, "The rows are not shuffled."


def compare(batch: Batch, rows: Rows, numbers: np.ndarray) -> None:
    """Fail unless the cells are those of the rows `numbers`, in contiguous arrays."""
    cells, expected = batch[0], rows.take(numbers)[0]
    if rows.kind == "tokens":
        assert np.array_equal(cells.offsets, expected.offsets), "A sequence has the wrong length."
        cells, expected = cells.values, expected.values
    assert isinstance(cells, np.ndarray) and cells.flags.c_contiguous, "A batch is not one array."
    assert cells.dtype == expected.dtype and np.array_equal(cells, expected), "A row has the wrong bytes."


def consume(epoch: Epoch, cap: float, at_least: float = 0) -> Metrics:
    """Count rows over whole epochs for `at_least` seconds, but stop at `cap`."""
    clock = time.perf_counter
    served, start = 0, clock()
    while served == 0 or clock() - start < min(at_least, cap):
        for _, labels in epoch():
            served += len(labels)
            now = clock()
            if now - start > cap:
                break
        else:
            now = clock()  # Ending an epoch is part of it; tearing down an abandoned one is not.
        assert served, "An epoch was empty."
    return {"rate": served / (now - start), "rows": served}


def cached(store: Store, seconds: float, **options: Any) -> Iterator[Metrics]:
    system.warm(store.path)
    epoch = contender(store).loader(store.path, store.rows, **options)
    _check(store, epoch, options)
    consume(epoch, store.cap)  # Fills the page tables of a map.
    while True:
        yield consume(epoch, store.cap, seconds) | {"files": len(system.files(store.path))}


def cold(store: Store, **options: Any) -> Metrics:
    """Time one epoch from the disk. It needs a new process, since mapped pages can't be dropped."""
    system.evict(store.path)
    before = system.disk_bytes()
    metrics = consume(contender(store).loader(store.path, store.rows, **options), store.cap)
    read = system.disk_bytes() - before
    own = sum(file.stat().st_size for file in system.files(store.path)) * metrics["rows"] / store.rows.count
    assert read > 0.8 * own, f"The run was not cold: {read:,} of {own:,.0f} bytes came from the disk."
    return metrics | {"read_bytes": read, "peak_mb": system.peak_mb()}


def memory(store: Store, epochs: int) -> Metrics:
    """Measure the peak after one loader's first epoch and after its last."""
    system.evict(store.path)
    epoch, peaks = contender(store).loader(store.path, store.rows), []
    for _ in range(epochs):
        consume(epoch, store.cap)
        peaks.append(system.peak_mb())
    return {"first_peak_mb": peaks[0], "peak_mb": peaks[-1]}


def remote(store: Store, **options: Any) -> Metrics:
    return consume(contender(store).loader(store.path, store.rows, **options), store.cap)


def slow_consumer(store: Store, seconds: float, **options: Any) -> Metrics:
    """Measure how long a training loop waits for batches after its first."""
    system.evict(store.path)
    batches = contender(store).loader(store.path, store.rows, **options)()
    next(batches)
    waits, start = [], time.perf_counter()
    while time.perf_counter() - start < seconds:
        time.sleep(STEP_SECONDS)  # As a step on a GPU does, this frees the processor and the GIL.
        asked = time.perf_counter()
        if next(batches, None) is None:
            break
        waits.append(time.perf_counter() - asked)
    return {"waiting": sum(waits) / (time.perf_counter() - start), "longest_ms": 1e3 * max(waits)}
