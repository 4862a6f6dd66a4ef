"""What Python's lock costs: transforms that hold it, and the loader's own share of it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import lumen_store as ls
from benchmark import system
from benchmark.contenders import lumen
from benchmark.jobs.streams import consume
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics

WORKERS = 2
SAMPLES_A_SECOND = 499


def in_pure_python(row: dict[str, Any], rng: Any = None) -> dict[str, Any]:
    """Add up a row's pixels in a loop."""
    total = 0
    for pixel in row["data"].tobytes():
        total = (total * 31 + pixel) % 65_521
    return {**row, "sum": total}


class _Transformed:
    """Rows in memory, which is the best case for torch's loader."""

    def __init__(self, cells: np.ndarray, labels: np.ndarray) -> None:
        self.cells, self.labels = cells, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, number: int) -> dict[str, Any]:
        return in_pure_python({"data": self.cells[number], "label": self.labels[number]})


def transformed(store: Store, seconds: float, *, by_torch: bool) -> Iterator[Metrics]:
    system.warm(store.path)
    if by_torch:
        from torch.utils.data import DataLoader

        rows = _Transformed(*store.rows.take(np.arange(store.rows.count)))
        loader: Any = DataLoader(rows, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True)
    else:
        loader = ls.DataLoader(
            ls.open(store.path), BATCH, shuffle=True, transform=in_pure_python, workers=WORKERS
        )
    sums = np.concatenate([np.asarray(batch["sum"]) for batch in loader])  # This also starts the workers.
    assert len(sums) == store.rows.count and sums.any(), "Rows were not transformed."
    while True:
        yield consume(lambda: ((batch["data"], batch["label"]) for batch in loader), float("inf"), seconds)


def lock_share(store: Store, seconds: float) -> Metrics:
    """Return the time in which py-spy finds Python's lock held, as a share of the process's CPU time."""
    system.warm(store.path)
    epoch = lumen.loader(store.path, store.rows)
    consume(epoch, store.cap)
    with tempfile.TemporaryDirectory() as folder:
        stacks = Path(folder, "stacks")
        spy = shutil.which("py-spy", path=Path(sys.executable).parent) or "py-spy"
        options = ["--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_A_SECOND}"]
        with subprocess.Popen(
            [spy, "record", *options, f"--pid={os.getpid()}", f"--output={stacks}"]
        ) as process:
            time.sleep(1)  # Asleep, this process holds no lock.
            start = time.process_time()
            consume(epoch, store.cap, seconds)
            used = time.process_time() - start
            process.send_signal(signal.SIGINT)
        samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    assert samples, "py-spy saw nothing."
    return {"share": samples / SAMPLES_A_SECOND / used}
