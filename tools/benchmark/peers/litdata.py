"""LitData's streaming loader. It shuffles chunks, and rows within blocks of a chunk."""

from pathlib import Path

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

from benchmark.machine import CORES
from benchmark.race import BATCH
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    path.mkdir()
    cache = Cache(str(path), chunk_bytes="64MB")
    pairs = (pair for block in rows.blocks() for pair in zip(block["data"], block["label"], strict=True))
    for number, (cell, label) in enumerate(pairs):
        cache[number] = {"data": cell, "label": int(label)}
    cache.done()
    cache.merge()


def loader(path: Path, rows: Rows):
    dataset = StreamingDataset(str(path), shuffle=True)
    # On two cores, workers are no faster than the main process alone, and for narrow rows far slower.
    batches = StreamingDataLoader(dataset, batch_size=BATCH, num_workers=CORES if CORES > 2 else 0)
    return lambda: ({name: values.numpy() for name, values in batch.items()} for batch in batches)
