"""A memory-mapped TensorDict, indexed a batch at a time in the main process."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict

from benchmark.contenders import Epoch, shuffled
from benchmark.rows import Batch, Rows


def write(path: Path, rows: Rows) -> None:
    cells, labels = rows.take(np.arange(1))
    first = TensorDict({"data": cells, "label": labels}, [1])[0]
    table = first.expand(rows.count).memmap_like(str(path))
    for place, cells, labels in rows.blocks():
        table[place] = TensorDict({"data": cells, "label": labels}, [len(labels)])


def loader(path: Path, rows: Rows) -> Epoch:
    table = TensorDict.load_memmap(path)
    rng = np.random.default_rng(0)

    def epoch() -> Iterator[Batch]:
        for numbers in shuffled(rows, rng):
            batch = table[torch.from_numpy(numbers)]
            yield batch["data"].numpy(), batch["label"].numpy()

    return epoch
