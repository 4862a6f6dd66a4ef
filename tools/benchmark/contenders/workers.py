"""A stock torch `DataLoader` with a worker on each core, each of which fetches whole batches."""

from collections.abc import Callable

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler

from benchmark.contenders import Epoch
from benchmark.rows import BATCH, Batch, Rows
from benchmark.system import cores

Fetch = Callable[[np.ndarray], Batch]


class _Batches(Dataset):
    def __init__(self, connect: Callable[[], Fetch]) -> None:
        self.connect = connect
        self.fetch: Fetch | None = None

    def __getitem__(self, numbers: list[int]) -> Batch:
        self.fetch = self.fetch or self.connect()  # An open file must not cross a fork.
        return self.fetch(np.sort(numbers))


def in_workers(connect: Callable[[], Fetch], rows: Rows) -> Epoch:
    batches = DataLoader(
        _Batches(connect),
        batch_size=None,
        sampler=BatchSampler(RandomSampler(range(rows.count)), BATCH, drop_last=False),
        num_workers=cores(),
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return lambda: ((cells.numpy(), labels.numpy()) for cells, labels in batches)
