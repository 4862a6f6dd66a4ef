"""One module a library, each with two functions.

`write(path, rows)` stores the rows as the columns `data` and `label`. `loader(path, rows, **options)` opens
them and returns an `Epoch`. Only the contender's own process imports its module.
"""

from collections.abc import Callable, Iterator

import numpy as np

from benchmark.rows import BATCH, Batch, Rows

Epoch = Callable[[], Iterator[Batch]]  # Each call yields the next epoch's shuffled batches, as NumPy arrays.


def shuffled(rows: Rows, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the row numbers of each batch of a full permutation."""
    order = rng.permutation(rows.count)
    return (order[start : start + BATCH] for start in range(0, rows.count, BATCH))


def rows_within(size: int, rows: Rows) -> int:
    """Return the largest power of two of cells that fits `size` bytes, or 1."""
    return 1 << max(size // rows.cell_bytes, 1).bit_length() - 1
