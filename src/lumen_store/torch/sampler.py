"""What training frameworks expect of torch's `DataLoader`, for a loader that plans its own order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch.utils import data


class Steppable(Protocol):
    """What a sampler needs of its loader."""

    _skipping: Skipping | None

    def __len__(self) -> int: ...

    def _follow_epoch(self, epoch: int) -> None: ...

    def _from_step(self, step: int) -> Iterator[Any]: ...


class Skipping:
    """An epoch that starts at whichever step is first asked for."""

    def __init__(self, loader: Steppable) -> None:
        self._loader, self.step = loader, 0
        self._batches: Iterator[Any] | None = None

    def batches(self) -> Iterator[Any]:
        """Return the epoch's iterator."""
        self._batches = self._batches or self._loader._from_step(self.step)
        return self._batches


class Steps(data.SequentialSampler, data.DistributedSampler[Any], data.BatchSampler):
    """A loader's `sampler`.

    As a `DistributedSampler` it keeps Lightning from adding one, and as a `SequentialSampler` from replacing it.
    As a `BatchSampler` it lets accelerate's `skip_first_batches` build a loader of torch's around it. That loader
    gets no row numbers from here, and the whole batch of the present step from `TorchAttributes.collate_fn`.
    """

    def __init__(self, loader: Steppable) -> None:
        self.loader = loader

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, also for an iterator that has been made and not yet used."""
        self.loader._follow_epoch(epoch)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        skipping = self.loader._skipping = Skipping(self.loader)
        try:
            for _ in range(len(self)):
                yield []
                skipping.step += 1
            next(skipping.batches(), None)  # Ends the epoch.
        finally:
            self.loader._skipping = None


class _EnoughWorkers(int):
    """No processes for torch to start, and yet not so few that Lightning advises more."""

    def __lt__(self, other: int) -> bool:
        return False


class _StepsOfLoader:
    """Like a property, but a subclass may set an attribute of the same name."""

    def __get__(self, loader: Any, owner: object = None) -> Any:
        return self if loader is None else Steps(loader)


class TorchAttributes(data.DataLoader[Any]):
    """The attributes of a torch loader that has no workers. Fabric takes only subclasses of that."""

    batch_sampler = multiprocessing_context = prefetch_factor = worker_init_fn = None
    persistent_workers = pin_memory = False
    num_workers, timeout = _EnoughWorkers(), 0
    generator = torch.Generator()  # So that a loader built from these draws nothing from the global one.
    _is_accelerate_prepared = True
    _skipping: Skipping | None = None
    sampler: Any = _StepsOfLoader()  # Has `set_epoch`, for frameworks.

    def collate_fn(self, _: Any) -> Any:
        """Return the batch of the step that `sampler` has reached."""
        assert self._skipping is not None
        return next(self._skipping.batches())
