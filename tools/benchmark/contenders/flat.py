"""The limit for an exact shuffle: `np.take` on one flat map of each column."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmark.contenders import Epoch, shuffled
from benchmark.rows import Batch, Rows


def write(path: Path, rows: Rows) -> None:
    path.mkdir()
    with (path / "data").open("wb") as data, (path / "label").open("wb") as label:
        for _, cells, labels in rows.blocks():
            data.write(cells)
            label.write(labels)


def loader(path: Path, rows: Rows) -> Epoch:
    # As plain arrays, since the memmap class adds Python code to each call.
    data = np.asarray(np.memmap(path / "data", rows.dtype, "r")).reshape(-1, *rows.shape)
    label = np.asarray(np.memmap(path / "label", np.int64, "r"))
    rng = np.random.default_rng(0)

    def epoch() -> Iterator[Batch]:
        for numbers in shuffled(rows, rng):
            yield data.take(numbers, axis=0), label.take(numbers)

    return epoch
