"""The seed of a loader that was given none, from the equal loaders that have started in this process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from lumen_store.core.errors import InputError
from lumen_store.loader.state import Cursor


@dataclass
class Equals:
    """What the loaders of one rank that have the same data and settings have done.

    Attributes:
        started: How many have started.
        only_epoch: The place in epoch 0 of the last that began there, unless it has gone on to another.
    """

    started: int = 0
    only_epoch: Cursor | None = None

    def would_repeat(self, steps: int) -> bool:
        """Say whether epoch 0 of seed 0 is all that the last one served. A look at one batch doesn't count."""
        return self.only_epoch is not None and self.only_epoch.step >= min(steps, 2) > 0


_equals: dict[tuple[str, int, int], Equals] = {}


def equals_of(key: str, rank: int, world_size: int) -> Equals:
    """Return the record of the loaders of one rank that have one key."""
    return _equals.setdefault((key, rank, world_size), Equals())


def refuse_repeat() -> NoReturn:
    """Refuse an epoch that an equal loader has served."""
    raise InputError(
        "This loader would repeat the order and the draws of the only epoch of an equal one. With several ranks, a "
        "new loader can't pick a new seed by itself. Make the loader once, or call loader.set_epoch(epoch) before "
        "each epoch. To repeat the epoch on purpose, pass seed=0."
    )


class RefusingGenerator:
    """Stands for `rng` in an epoch that would repeat its draws. A function that draws nothing may go on."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse_repeat()
