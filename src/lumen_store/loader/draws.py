"""The random numbers that transforms get. They follow from the seed, the epoch and the row, and from nothing else."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn, cast

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.loader.epochs import refuse_repeat
from lumen_store.plan.randomness import Use, as_fractions, generator, hashed
from lumen_store.plan.seeding import row_generators


@dataclass(frozen=True, eq=False)
class Draws:
    """What fixes the random numbers of one batch.

    Attributes:
        place: What tells this batch from the epoch's others, on all ranks.
        copy_numbers: What tells apart rows with one row number.
        would_repeat: An equal loader has served this epoch, so any draw is refused.
    """

    seed: int
    epoch: int
    place: tuple[int, ...]
    row_numbers: Index
    copy_numbers: Index
    would_repeat: bool = False

    def for_rows(self) -> Iterator[np.random.Generator]:
        """Return each row's generator."""
        if self.would_repeat:
            return (self._generator(Use.TRANSFORM) for _ in self.row_numbers)
        return row_generators(self.seed, (Use.TRANSFORM, self.epoch), self.row_numbers, self.copy_numbers)

    def for_all_rows(self, count: int, transform: int) -> Array:
        """Return `count` numbers between 0 and 1 for each row. A generator for each would cost far more."""
        if count and self.would_repeat:
            refuse_repeat()
        keys = generator(self.seed, Use.BATCHWISE, self.epoch, transform).random_raw(count + 1)
        rows = hashed(hashed(self.row_numbers, self.copy_numbers), keys[:1])
        words = hashed(np.repeat(rows, count), np.tile(keys[1:], len(rows)))
        return as_fractions(words).reshape(len(rows), count)

    def for_batch(self) -> np.random.Generator:
        """Return the batch's generator."""
        return self._generator(Use.BATCH_TRANSFORM, *self.place)

    def for_global_generators(self) -> list[int]:
        """Return a seed for each of Python, NumPy and torch."""
        words = generator(self.seed, Use.GLOBAL_GENERATORS, self.epoch, *self.place).random_raw(3)
        return [int(word) for word in words]

    def _generator(self, use: Use, *key: int) -> np.random.Generator:
        if self.would_repeat:
            return cast(np.random.Generator, _RefusingGenerator())
        return np.random.Generator(generator(self.seed, use, self.epoch, *key))


class _RefusingGenerator:
    """Stands for `rng` in an epoch that would repeat its draws. A function that draws nothing may go on."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse_repeat()
