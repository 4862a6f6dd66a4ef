"""The jobs that write, check and read one contender's copy of some rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmark.bench import FORMATS, Bench
from benchmark.rows import Rows
from benchmark.worker import Job

# Name: module under `contenders/`, and environment.
PEERS = {
    "annbatch": ("annbatch", "annbatch"),
    "TensorDict": ("tensordict", "torch"),
    "Hugging Face datasets": ("datasets", "arrow"),
    "Lance": ("lance", "arrow"),
    "LitData": ("litdata", "torch"),
    "h5py + DataLoader": ("h5py", "torch"),
    "zarr + DataLoader": ("zarr", "torch"),
}


@dataclass(frozen=True)
class Store:
    """Rows as one contender keeps them.

    Attributes:
        cap: Seconds after which a run stops, for those too slow to finish an epoch.
        options: For the contender's `write`.
    """

    contender: str
    path: Path
    rows: Rows
    environment: str | None = None
    cap: float = float("inf")
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def writing(self) -> Job:
        return Job("streams:write", {"store": self}, self.environment)

    def job(self, function: str, *needs: Job, **arguments: Any) -> Job:
        """Return a job on this store, which is written first if it isn't there."""
        return Job(function, {"store": self, **arguments}, self.environment, [self.writing, *needs])

    def checked(self, function: str, *needs: Job, **options: Any) -> Job:
        """Return a job whose batches are first checked in another process, so as not to add to its memory."""
        return self.job(function, self.job("streams:check", *needs, **options), **options)


def ours(bench: Bench, rows: Rows, form: str, compression: str | None = None) -> Store:
    store = Store("lumen", bench.path(rows, FORMATS[form]), rows)
    if compression is None:
        return store
    path = bench.path(rows, f"-{compression}{FORMATS[form]}")
    return replace(store, path=path, options={"compression": compression})


def peer(bench: Bench, rows: Rows, name: str, *, cap: float = 1) -> Store:
    contender, environment = PEERS[name]
    return Store(contender, bench.path(rows, f"-{contender}"), rows, environment, bench.seconds(cap))


def label(form: str, variant: str = "") -> str:
    """Return the name that lumen-store runs under."""
    return f"lumen-store {form}, {variant}" if variant else f"lumen-store {form}"
