"""A transform that holds Python's lock, in worker processes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import lumen_store as ls
from benchmark import stores, timing
from benchmark.race import BATCH, Bench, Case, Race, Rival, each
from benchmark.rows import Rows

WORKERS = 2


def in_pure_python(row: dict, rng: object = None) -> dict:
    total = 0
    for pixel in row["data"].tobytes():
        total = (total * 31 + pixel) % 65_521
    return {**row, "sum": total}


class TransformedRows:
    """Rows in memory, which is the best case for torch's loader."""

    def __init__(self, rows: Rows) -> None:
        (self.columns,) = rows.blocks(rows.count)

    def __len__(self) -> int:
        return len(self.columns["label"])

    def __getitem__(self, number: int) -> dict:
        return in_pure_python({"data": self.columns["data"][number], "label": self.columns["label"][number]})


def by_torch(rows: Rows) -> Iterator[float]:
    from torch.utils.data import DataLoader

    loader = DataLoader(
        TransformedRows(rows), BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True
    )
    return timing.epochs(loader, "sum")


def in_workers(path: Path) -> Iterator[float]:
    loader = ls.DataLoader(ls.open(path), BATCH, shuffle=True, transform=in_pure_python, workers=WORKERS)
    return timing.epochs(loader, "sum")


def python_transform(bench: Bench) -> Race:
    rows = Rows("image", bench.size(30_000))
    torch = Rival("torch's loader with 2 workers", partial(by_torch, rows), 1.0, peer=True)
    return Race(each(stores.cached(bench, rows), in_workers), [torch])


CASES = [
    Case("python-transform", "A pure-Python transform, with `workers=2`", python_transform, published=True)
]
