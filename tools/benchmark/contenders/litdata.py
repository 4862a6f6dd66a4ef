"""LitData's streaming loader. It shuffles chunks, and rows within blocks of a chunk."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

from benchmark.contenders import Epoch
from benchmark.rows import BATCH, Rows
from benchmark.system import cores


def append(path: Path, rows: Rows, items: Iterable[dict[str, Any]]) -> None:
    """Write with what `optimize` runs in each of its workers, without the cost of starting them."""
    path.mkdir()
    cache = Cache(str(path), chunk_bytes="64MB")
    for number, item in enumerate(items):
        cache[number] = item
    cache.done()
    cache.merge()


def write(path: Path, rows: Rows) -> None:
    append(path, rows, rows.items())


def loader(path: Path, rows: Rows) -> Epoch:
    dataset = StreamingDataset(str(path), shuffle=True)
    # On two cores, workers are no faster than the main process alone, and for narrow rows far slower.
    batches = StreamingDataLoader(dataset, batch_size=BATCH, num_workers=cores() if cores() > 2 else 0)
    return lambda: ((batch["data"].numpy(), batch["label"].numpy()) for batch in batches)
