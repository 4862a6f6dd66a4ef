"""Hugging Face datasets, memory-mapped and in Arrow format, its fastest."""

from pathlib import Path

import datasets

from benchmark.peers import arrow
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    datasets.disable_progress_bars()
    # Without a fingerprint, it would hash the whole table.
    datasets.Dataset(arrow.table(rows, binary=False), fingerprint="benchmark").save_to_disk(path)


def loader(path: Path, rows: Rows):
    dataset = datasets.load_from_disk(path).with_format("arrow")
    return arrow.on_all_cores(lambda numbers: dataset[numbers.tolist()], rows, forks=True)
