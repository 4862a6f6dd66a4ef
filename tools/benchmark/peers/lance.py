"""Lance, through `take`, its call for random access."""

from pathlib import Path

import lance

from benchmark.peers import arrow
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    # It takes wide rows several times faster as bytes than as lists.
    lance.write_dataset(arrow.table(rows, binary=True), path)


def loader(path: Path, rows: Rows):
    return arrow.on_all_cores(lance.dataset(path).take, rows, forks=False)  # It is not safe to fork.
