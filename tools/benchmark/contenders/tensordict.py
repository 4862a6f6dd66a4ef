"""A memory-mapped TensorDict, indexed a batch at a time."""

from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict

from benchmark.contenders import Epoch
from benchmark.contenders.cores import on_all_cores
from benchmark.rows import Batch, Rows


def write(path: Path, rows: Rows) -> None:
    cells, labels = rows.take(np.arange(1))
    first = TensorDict({"data": cells, "label": labels}, [1])[0]
    table = first.expand(rows.count).memmap_like(str(path))
    for place, cells, labels in rows.blocks():
        table[place] = TensorDict({"data": cells, "label": labels}, [len(labels)])


def loader(path: Path, rows: Rows) -> Epoch:
    table = TensorDict.load_memmap(path)

    def fetch(numbers: np.ndarray) -> Batch:
        batch = table[torch.from_numpy(numbers)]
        return batch["data"].numpy(), batch["label"].numpy()

    return on_all_cores(fetch, rows)
