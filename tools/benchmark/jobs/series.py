"""Shuffled windows of 96 + 24 rows, and the memory of marking with many strata."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import lumen_store as ls
from benchmark import system
from benchmark.jobs.streams import consume
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics

LENGTH, FUTURE = 96, 24


def _loader(store: Store, **options: str) -> ls.DataLoader:
    windows = ls.open(store.path, columns=["data"], access="read").windows(LENGTH, future=FUTURE)
    return ls.DataLoader(windows, BATCH, shuffle=True, **options)


def cached(store: Store, seconds: float) -> Iterator[Metrics]:
    system.warm(store.path)
    loader = _loader(store)
    batch = next(iter(loader))
    numbers = store.rows.numbers(
        np.concatenate((batch["data"], batch["data_future"]), axis=1).reshape(-1, 16)
    )
    assert (np.diff(numbers.reshape(BATCH, -1)) == 1).all(), "A window's rows are not consecutive."
    while True:
        yield consume(lambda: ((None, batch["data"]) for batch in loader), store.cap, seconds)


def by_numpy(store: Store) -> Iterator[Metrics]:
    """Gather shuffled batches from a sliding view of rows in memory, on all cores."""
    cells, rng = ls.open(store.path)[:]["data"], np.random.default_rng(0)
    windows = sliding_window_view(cells, (LENGTH + FUTURE, cells.shape[1]))[:, 0]

    def gather(order: np.ndarray) -> None:
        for start in range(0, len(order), BATCH):
            windows[order[start : start + BATCH]]

    with ThreadPoolExecutor(system.cores()) as pool:
        while True:
            start = time.perf_counter()
            list(pool.map(gather, np.array_split(rng.permutation(len(windows)), system.cores())))
            yield {"rate": len(windows) / (time.perf_counter() - start)}


def memory(store: Store, budget: int) -> Metrics:
    ls.DataLoader(ls.open(store.path))  # The library puts off imports until their first use.
    before, loader = system.peak_mb(), _loader(store, memory=str(budget))
    consume(lambda: ((None, batch["data"]) for batch in loader), store.cap)
    return {"added_mb": system.peak_mb() - before}


def mark_many_strata(path: Path, count: int) -> Metrics:
    rng = np.random.default_rng(0)
    columns = {"label": ls.Column("int16", classes=range(5000)), "patient": ls.Column("int64")}
    for rows in (100, count):  # A few first, since the library puts off imports until their first use.
        with ls.Writer(path, columns, mode="overwrite") as writer:
            writer.extend(
                {"label": rng.integers(5000, size=rows), "patient": rng.integers(rows // 10, size=rows)}
            )
        system.reset_peak()
        before = system.peak_mb()
        ls.mark_folds(path, 5, stratify="label", group="patient")
    return {"bytes_a_row": (system.peak_mb() - before) * 1e6 / count}
