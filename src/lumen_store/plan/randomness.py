"""Random orders that depend only on PCG64's raw stream, which NumPy promises never to change."""

from enum import IntEnum

import numpy as np

from lumen_store.spans import Array, Index

_SORTED_UP_TO = 1 << 22
_ROUNDS = 6
_BLOCK = 1 << 14
_MIXERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)

GOLDEN = 0.6180339887498949
"""Multiples of this, modulo 1, fill the unit interval evenly from any starting point."""


class Use(IntEnum):
    """The first part of each key, so that no two uses of one seed share a stream."""

    ROWS = 0
    RUNS = 1
    WINDOW = 2
    TRANSFORM = 3
    SPLIT = 4
    FOLDS = 5
    RANDOM_SPLIT = 6
    BATCH_TRANSFORM = 7


def generator(seed: int, *key: int) -> "np.random.PCG64":
    """Return the bit generator of a seed and a key."""
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key))


def raw(count: int, seed: int, *key: int) -> Array:
    """Return random 64-bit words."""
    return generator(seed, *key).random_raw(count)


def varied(numbers: Index, by: Index, salt: int = 0) -> Index:
    """Return `numbers` where `by` is 0, and elsewhere a positive hash of both."""
    if not by.any():
        return numbers
    mixed = (numbers.view(np.uint64) + np.uint64(salt)) * _MIXERS[0]
    mixed ^= mixed >> 32
    mixed = (mixed + by.view(np.uint64)) * _MIXERS[1]
    return np.where(by == 0, numbers, (mixed >> 1).view(np.int64))


def permutation(count: int, seed: int, *key: int) -> Index:
    """Return 0 ... count - 1 in random order."""
    # With its index in the low bits of each word, a plain sort does the work of a far slower argsort.
    low = np.uint64((1 << count.bit_length()) - 1)
    words = raw(count, seed, *key)
    words &= ~low
    words |= np.arange(count, dtype=np.uint64)
    words.sort()
    words &= low
    return words.view(np.int64)


class Permutation:
    """A random order of any length, of which any stretch can be had without the rest."""

    def __init__(self, count: int, seed: int, *key: int) -> None:
        self._count = count
        self._whole = permutation(count, seed, *key) if count <= _SORTED_UP_TO else None
        self._keys = raw(_ROUNDS, seed, *key)

    def stretch(self, start: int, stop: int) -> Index:
        """Return the items from `start` to `stop`."""
        if self._whole is not None:
            return self._whole[start:stop]
        items = np.arange(start, stop, dtype=np.uint64)
        for first in range(0, len(items), _BLOCK):
            block = items[first : first + _BLOCK]
            block[:] = self._scramble(block)
            # The network permutes a power of two. Walking on from what falls outside keeps it one to one.
            outside = np.flatnonzero(block >= self._count)
            while len(outside):
                block[outside] = self._scramble(block[outside])
                outside = outside[block[outside] >= self._count]
        return items.view(np.int64)

    def _scramble(self, items: Array) -> Array:
        """A Feistel network on as many bits as the count needs."""
        bits = (self._count - 1).bit_length()
        high_bits, low_bits = bits // 2, bits - bits // 2
        high, low = items >> low_bits, items & ((1 << low_bits) - 1)
        for key in self._keys:
            mixed = (low + key) * _MIXERS[0]
            mixed ^= mixed >> 32
            mixed *= _MIXERS[1]
            high, low, high_bits, low_bits = low, high ^ (mixed >> (64 - high_bits)), low_bits, high_bits
        scrambled: Array = (high << low_bits) | low
        return scrambled
