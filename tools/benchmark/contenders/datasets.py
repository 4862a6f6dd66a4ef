"""Hugging Face datasets, memory-mapped and in Arrow format, its fastest."""

from pathlib import Path

import datasets
import numpy as np

from benchmark.contenders import Epoch, shuffled
from benchmark.contenders.arrow import to_batch, to_table
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    datasets.disable_progress_bars()
    # Without a fingerprint, it would hash the whole table.
    datasets.Dataset(to_table(rows), fingerprint="benchmark").save_to_disk(path)


def loader(path: Path, rows: Rows) -> Epoch:
    dataset = datasets.load_from_disk(path).with_format("arrow")
    rng = np.random.default_rng(0)
    return lambda: (to_batch(dataset[numbers.tolist()], rows) for numbers in shuffled(rows, rng))
