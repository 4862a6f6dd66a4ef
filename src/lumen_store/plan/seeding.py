"""A generator for each row of a batch. Hashing all their seeds at once is five times as fast as NumPy's way."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike

from lumen_store.core.spans import Array, Index, ceil_div

# The constants of NumPy's `SeedSequence`, whose results it promises never to change.
_POOL_WORDS = 4
_ABSORBING, _EMITTING = (0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED)
_KEPT, _ADDED = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)
_WORD = 1 << 32


def row_generators(
    seed: int, key: tuple[int, ...], rows: Index, copies: Index
) -> Iterator[np.random.Generator]:
    """Yield for each row the generator of `SeedSequence(seed, spawn_key=(*key, row, copy))`."""
    shared = np.random.SeedSequence(seed, spawn_key=key)
    absorbed = max(_words_in(seed), _POOL_WORDS) + sum(map(_words_in, key))
    pools = np.tile(shared.pool, (len(rows), 1))
    for number, words in enumerate((rows, copies), absorbed):
        hashes = _hashed(words.astype(np.uint32)[:, None], _ABSORBING, number * _POOL_WORDS, _POOL_WORDS)
        pools = pools * _KEPT - hashes * _ADDED
        pools ^= pools >> 16
    halves = _hashed(np.tile(pools, 2), _EMITTING, 0, 2 * _POOL_WORDS).astype(np.uint64)
    states = halves[:, ::2] | halves[:, 1::2] << 32
    for row, copy, state in zip(rows.tolist(), copies.tolist(), states, strict=True):
        is_short = 0 <= row < _WORD and 0 <= copy < _WORD
        sequence = _Hashed(seed, (*key, row, copy), state if is_short else None)
        yield np.random.Generator(np.random.PCG64(sequence))  # type: ignore[arg-type]


def _words_in(number: int) -> int:
    return max(1, ceil_div(int(number).bit_length(), 32))


def _hashed(words: Array, constants: tuple[int, int], first: int, count: int) -> Array:
    """Hash each column with the next of a series of multipliers."""
    start, factor = constants
    series = np.array(
        [start * pow(factor, first + step, _WORD) % _WORD for step in range(count + 1)], np.uint32
    )
    hashes: Array = (words ^ series[:-1]) * series[1:]
    hashes ^= hashes >> 16
    return hashes


class _Hashed(ISpawnableSeedSequence):
    """A `SeedSequence` that may already know the `state` that PCG64 will ask for."""

    def __init__(self, seed: int, key: tuple[int, ...], state: Array | None) -> None:
        self.entropy, self.spawn_key, self._state = seed, key, state

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy, spawn_key=self.spawn_key)

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        if self._state is not None and n_words == len(self._state) and dtype is np.uint64:
            return self._state
        return self._sequence.generate_state(n_words, dtype)  # type: ignore[arg-type]

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:  # type: ignore[override]
        return self._sequence.spawn(n_children)
