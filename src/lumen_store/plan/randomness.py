"""Random orders that depend only on PCG64's raw stream, which NumPy promises never to change."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Index

_SORTED_UP_TO = 1 << 22
_BUCKETED = range(1 << 12, 1 << 25)  # The counts of words that the core sorts faster than NumPy.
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
    STRATA = 8
    BUCKETS = 9
    BATCHWISE = 10
    GLOBAL_GENERATORS = 11
    PATCHES = 20


def generator(seed: int, *key: int) -> "np.random.PCG64":
    """Return the bit generator of a seed and a key."""
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key))


def raw(count: int, seed: int, *key: int) -> Array:
    """Return random 64-bit words."""
    return generator(seed, *key).random_raw(count)


def as_fractions(words: Array) -> Array:
    """Return random words as numbers from 0 up to 1."""
    fractions: Array = (words >> 11).view(np.int64) * 2.0**-53
    return fractions


def hashed(numbers: Array, by: Array) -> Array:
    """Return a random word for each pair of 64-bit numbers."""
    mixed = numbers.view(np.uint64) * _MIXERS[0]
    mixed ^= mixed >> 32
    mixed += by.view(np.uint64)
    for mixer in _MIXERS[::-1]:
        mixed *= mixer
        mixed ^= mixed >> 32
    return mixed


def varied(numbers: Index, by: Index, salt: int = 0) -> Index:
    """Return `numbers` where `by` is 0, and elsewhere a positive hash of both."""
    if not by.any():
        return numbers
    return np.where(by == 0, numbers, (hashed(numbers + salt, by) >> 1).view(np.int64))


def permutation(count: int, seed: int, *key: int) -> Index:
    """Return 0 ... count - 1 in random order."""
    words = raw(count, seed, *key)
    if native.kernels and count in _BUCKETED:
        native.kernels.sort_order(words)
        return words.view(np.int64)
    return _order_of(words)


def sorting_order(fractions: Array) -> Index:
    """Return the order that sorts numbers from 0 to 1, by about their first 40 bits."""
    return _order_of((fractions * 2.0**62).astype(np.int64).view(np.uint64))


def _order_of(words: Array) -> Index:
    # With its index in the low bits of each word, a plain sort does the work of a far slower argsort.
    low = np.uint64((1 << len(words).bit_length()) - 1)
    words &= ~low
    words |= np.arange(len(words), dtype=np.uint64)
    words.sort()
    words &= low
    return words.view(np.int64)


def permuted(items: Index, counts: Index, keys: Array) -> Index:
    """Return where each item goes in the random order of `counts` items that its key stands for."""
    bits = np.frexp(counts - 1)[1].astype(np.uint64)

    def scramble(values: Array, which: Any) -> Array:
        own = keys[which]
        return _feistel(values, bits[which], (own * np.uint64(2 * turn + 1) for turn in range(_ROUNDS)))

    return _walked(items.astype(np.uint64), counts.view(np.uint64), scramble)


def _walked(items: Array, counts: Any, scramble: Callable[[Array, Any], Array]) -> Index:
    """Scramble items in place. `scramble` gets some values, and which of the items they are."""
    limits = np.broadcast_to(counts, items.shape)
    for first in range(0, len(items), _BLOCK):
        block = slice(first, first + _BLOCK)
        items[block] = scramble(items[block], block)
        # The network permutes a power of two. Walking on from what falls outside keeps it one to one.
        outside = np.flatnonzero(items[block] >= limits[block]) + first
        while len(outside):
            items[outside] = scramble(items[outside], outside)
            outside = outside[items[outside] >= limits[outside]]
    return items.view(np.int64)


def _feistel(items: Array, bits: Any, keys: Iterable[Any]) -> Array:
    high_bits, low_bits = bits // 2, bits - bits // 2
    high, low = items >> low_bits, items & ((1 << low_bits) - 1)
    for key in keys:
        mixed = (low + key) * _MIXERS[0]
        mixed ^= mixed >> 32
        mixed *= _MIXERS[1]
        high, low, high_bits, low_bits = low, high ^ (mixed >> (64 - high_bits)), low_bits, high_bits
    scrambled: Array = (high << low_bits) | low
    return scrambled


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
        items, bits = np.arange(start, stop, dtype=np.uint64), (self._count - 1).bit_length()
        return _walked(items, np.uint64(self._count), lambda values, _: _feistel(values, bits, self._keys))
