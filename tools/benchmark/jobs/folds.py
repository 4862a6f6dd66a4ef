"""Marking folds, and the time before training on one can start."""

import time
from dataclasses import replace

import lumen_store as ls
from benchmark import system
from benchmark.contenders import lumen
from benchmark.jobs.streams import compare
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics


def mark(store: Store, method: str, stratify: str | None = None) -> Metrics:
    """Mark five folds in a column named for the method."""
    _load_modules(store)
    system.reset_peak()
    start = time.perf_counter()
    ls.mark_folds(store.path, 5, method=method, stratify=stratify, name=method, overwrite=True)
    return {"seconds": time.perf_counter() - start, "peak_mb": system.peak_mb()}


def first_batch(store: Store) -> Metrics:
    """Time `open`, and from its start the first shuffled batch of a training fold, with nothing cached."""
    _load_modules(store)
    system.evict(store.path)
    start = time.perf_counter()
    dataset = ls.open(store.path)
    opened = time.perf_counter()
    batches = iter(ls.DataLoader(dataset.fold(0, name="random")[0], BATCH, shuffle=True))
    batch = next(batches)
    served = time.perf_counter()
    compare((batch["data"], batch["label"]), store.rows, store.rows.numbers(batch["data"]))
    assert len(batch["random"]) == BATCH and (batch["random"] > 0).all(), "A validation row was served."
    return {"open_ms": 1e3 * (opened - start), "seconds": served - start}


def _load_modules(store: Store) -> None:
    """Mark a tiny store, since the library puts off imports until their first use."""
    path = store.path.with_stem("tiny")
    system.remove(path)
    lumen.write(path, replace(store.rows, count=BATCH))
    ls.mark_folds(path, 5)
