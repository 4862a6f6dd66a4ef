"""Hugging Face datasets, memory-mapped and in Arrow format, its fastest."""

from pathlib import Path

import datasets

from benchmark.contenders import Epoch
from benchmark.contenders.arrow import to_batch, to_table
from benchmark.contenders.cores import on_all_cores
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    datasets.disable_progress_bars()
    # Without a fingerprint, it would hash the whole table.
    datasets.Dataset(to_table(rows), fingerprint="benchmark").save_to_disk(path)


def loader(path: Path, rows: Rows) -> Epoch:
    dataset = datasets.load_from_disk(path).with_format("arrow")
    return on_all_cores(lambda numbers: to_batch(dataset[numbers.tolist()], rows), rows)
