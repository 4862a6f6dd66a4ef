"""What training frameworks expect of torch's `DataLoader`, for a loader that plans its own order."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch.utils import data


class _Skipping:
    """An epoch that starts at whichever step is first asked for."""

    def __init__(self, from_step: Callable[[int], Iterator[object]]) -> None:
        self._from_step = from_step
        self._batches: Iterator[object] | None = None
        self.step = 0

    def batches(self) -> Iterator[object]:
        """Return the epoch's iterator."""
        self._batches = self._batches or self._from_step(self.step)
        return self._batches


class StepSampler(data.DistributedSampler[object], data.BatchSampler):
    """A loader's `sampler`.

    As a `DistributedSampler` it keeps Lightning from adding one.
    As a `BatchSampler` it lets accelerate's `skip_first_batches` build a loader of torch's around it. That loader
    gets no row numbers from here, and the whole batch of the present step from a `StepCollator`.
    """

    def __init__(
        self, loader: Sized, follow_epoch: Callable[[int], None], steps: Callable[[], Iterator[list[int]]]
    ) -> None:
        self.loader, self._follow_epoch, self._steps = loader, follow_epoch, steps

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch, also for an iterator that has been made and not yet used."""
        self._follow_epoch(epoch)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return self._steps()


class SequentialStepSampler(data.SequentialSampler, StepSampler):
    """That of a loader that does not shuffle. Lightning's `overfit_batches` replaces any other."""

    __init__ = StepSampler.__init__
    __len__ = StepSampler.__len__
    __iter__ = StepSampler.__iter__


class StepCollator:
    """A loader's `collate_fn`. Lightning passes it to a copy of the loader, which so finds the original."""

    def __init__(self, loader: TorchAttributes) -> None:
        self.loader = weakref.ref(loader)  # A loader's workers end as soon as it is let go.

    def __call__(self, _: object) -> object:
        loader = self.loader()
        assert loader is not None
        return loader.batch_of_step()


class _EnoughWorkers(int):
    """No processes for torch to start, and yet not so few that Lightning advises more."""

    def __lt__(self, other: int) -> bool:
        return False


class _Overridable:
    """Like a property, but a subclass may set an attribute of the same name."""

    def __init__(self, getter: Callable[[TorchAttributes], object]) -> None:
        self._getter = getter

    def __get__(self, loader: TorchAttributes | None, owner: object = None) -> object:
        return self if loader is None else self._getter(loader)


class TorchAttributes(data.DataLoader[Any]):
    """The attributes of a torch loader that has no workers. Fabric takes only subclasses of that."""

    batch_sampler = multiprocessing_context = prefetch_factor = worker_init_fn = None
    persistent_workers = pin_memory = False
    num_workers, timeout = _EnoughWorkers(), 0
    generator = torch.Generator()  # So that a loader built from these draws nothing from the global one.
    _is_accelerate_prepared = True
    _skipping: _Skipping | None = None

    def _follow_epoch(self, count: int) -> None:
        """Go to the epoch that a framework has counted to."""
        raise NotImplementedError

    def _from_step(self, step: int) -> Iterator[object]:
        """Start the next epoch at a step."""
        raise NotImplementedError

    def _shuffles(self) -> bool:
        """Say whether each epoch has an order of its own."""
        raise NotImplementedError

    def _steps(self) -> Iterator[list[int]]:
        skipping = self._skipping = _Skipping(self._from_step)
        try:
            for _ in range(len(self)):
                yield []
                skipping.step += 1
            next(skipping.batches(), None)  # Ends the epoch.
        finally:
            self._skipping = None

    def _sampler(self) -> StepSampler:
        kind = StepSampler if self._shuffles() else SequentialStepSampler
        return kind(self, self._follow_epoch, self._steps)

    sampler: Any = _Overridable(_sampler)  # Has `set_epoch`, for frameworks.

    def batch_of_step(self) -> object:
        """Return the batch of the step that `sampler` has reached."""
        assert self._skipping is not None
        return next(self._skipping.batches())
