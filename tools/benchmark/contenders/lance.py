"""Lance, through `take`, its call for random access, with a batch in flight on each core."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import numpy as np

from benchmark.contenders import Epoch, shuffled
from benchmark.contenders.arrow import to_batch, to_table
from benchmark.rows import Batch, Rows
from benchmark.system import cores


def write(path: Path, rows: Rows) -> None:
    # It takes wide rows several times faster as bytes than as lists.
    lance.write_dataset(to_table(rows, binary=True), path)


def loader(path: Path, rows: Rows) -> Epoch:
    dataset = lance.dataset(path)
    rng = np.random.default_rng(0)

    def epoch() -> Iterator[Batch]:
        with ThreadPoolExecutor(cores()) as pool:
            pending = deque()
            for numbers in shuffled(rows, rng):
                pending.append(pool.submit(dataset.take, numbers))
                if len(pending) > cores():
                    yield to_batch(pending.popleft().result(), rows)
            yield from (to_batch(future.result(), rows) for future in pending)

    return epoch
