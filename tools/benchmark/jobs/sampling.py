"""Epochs under each way to sample. One row in a hundred, at random, has the class `rare`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import lumen_store as ls
from benchmark import system
from benchmark.jobs.streams import consume
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics

PACKED_LENGTH = 1024


def _is_rare(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(100, size=count, dtype=np.int8) == 0


def add_rare_label(store: Store) -> None:
    column = ls.Column("int8", classes=["common", "rare"])
    ls.add_column(store.path, "kind", _is_rare(store.rows.count).view(np.int8), column=column, overwrite=True)


def _fixed_path(store: Store) -> Path:
    return store.path.with_stem(f"{store.path.stem}-fixed")


def copy_packed(store: Store) -> None:
    ls.convert(ls.open(store.path).pack_sequences("data", PACKED_LENGTH), _fixed_path(store), overwrite=True)


class _Arrays:
    """Rows in memory that are fetched a batch at a time, which is the best case for torch's loader."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self.columns = columns

    def __getitem__(self, numbers: list[int]) -> dict[str, np.ndarray]:
        rows = np.array(numbers)
        return {name: cells.take(rows, axis=0) for name, cells in self.columns.items()}


def _loader(store: Store, way: str, access: Any = "auto") -> Any:
    dataset = ls.open(_fixed_path(store) if way == "fixed" else store.path, access=access)
    if way == "balanced":
        return ls.DataLoader(dataset, BATCH, sampling=ls.Balanced("kind"))
    if way in ("weighted", "torch", "torch by rows"):
        weights = np.where(_is_rare(len(dataset)), 99.0, 1.0)
        if way == "weighted":
            return ls.DataLoader(dataset, BATCH, sampling=ls.Weighted(weights))
        from torch.utils.data import BatchSampler, DataLoader, StackDataset, WeightedRandomSampler

        # It draws a whole epoch before the first batch, so a slow run gets a short epoch and not a cut one.
        sampler = WeightedRandomSampler(weights, len(weights) // (8 if way == "torch by rows" else 1))
        if way == "torch by rows":
            rows = StackDataset(**dataset[:])
            return DataLoader(
                rows, BATCH, sampler=sampler, num_workers=system.cores(), persistent_workers=True
            )
        batches = BatchSampler(sampler, BATCH, drop_last=False)
        return DataLoader(_Arrays(dataset[:]), None, sampler=batches)  # Workers would only add a copy.
    if way in ("packed", "separated"):
        dataset = dataset.pack_sequences("data", PACKED_LENGTH, separator=0 if way == "separated" else None)
    return ls.DataLoader(dataset, BATCH, shuffle=True, bucket_by="data" if way == "bucketed" else None)


def _rate(loader: Any, cap: float, seconds: float = 0) -> Metrics:
    return consume(lambda: ((None, batch["data"]) for batch in loader), cap, seconds)


def cached(store: Store, way: str, seconds: float) -> Iterator[Metrics]:
    system.warm(_fixed_path(store) if way == "fixed" else store.path)
    loader, rare, tokens, padded = _loader(store, way), [], 0, 0
    for batch in loader if way == "bucketed" else islice(loader, 1000):
        rare.append(float(np.asarray(batch.get("kind", 0)).mean()))
        if way == "bucketed":
            tokens, padded = tokens + len(batch["data"].values), padded + batch["data"].pad().size
    assert (abs(np.mean(rare) - 0.5) < 0.01) == way.startswith(("balanced", "weighted", "torch")), (
        "The shares are wrong."
    )
    while True:
        yield _rate(loader, store.cap, seconds) | ({"padding": 1 - tokens / padded} if padded else {})


def cold(store: Store, way: str) -> Metrics:
    system.evict(store.path)
    # Rows that fit in RAM would soon be mapped, and the page cache would count as this process's memory.
    access = "read" if store.rows.count * store.rows.row_bytes < system.ram_bytes() else "auto"
    return _rate(_loader(store, way, access), store.cap) | {"peak_mb": system.peak_mb()}
