"""The rows that a view selects from its parent: a range, a list or a mask."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from lumen_store.errors import RowIndexError
from lumen_store.spans import Array, Index, edges_of, expand, group_edges, is_sorted

_POSITIONS_AT_ONCE = 1 << 15
_DENSE_WORDS = 1 << 17


class RowSet(Protocol):
    """A sequence of the parent's row numbers."""

    rising: bool
    """No row comes before a smaller one."""

    def __len__(self) -> int: ...

    def lookup(self, positions: Index) -> Index:
        """Return the rows at positions that are in range."""

    def count_below(self, rows: Index) -> Index:
        """Return how many of a rising set's rows are smaller than each of `rows`."""

    def digest(self) -> object:
        """Return JSON that differs between different sets."""


class RowRange:
    """Evenly spaced rows."""

    def __init__(self, rows: range) -> None:
        self._rows = rows
        self.rising = rows.step > 0

    def __len__(self) -> int:
        return len(self._rows)

    def lookup(self, positions: Index) -> Index:
        return self._rows.start + positions * self._rows.step

    def count_below(self, rows: Index) -> Index:
        return np.clip(-((self._rows.start - rows) // self._rows.step), 0, len(self))

    def digest(self) -> object:
        return [self._rows.start, self._rows.step, len(self)]


class RowList:
    """Any rows, in any order, with repeats."""

    def __init__(self, rows: Index) -> None:
        self._rows = rows
        self.rising = is_sorted(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def lookup(self, positions: Index) -> Index:
        return self._rows[positions]

    def count_below(self, rows: Index) -> Index:
        return np.searchsorted(self._rows, rows)

    def digest(self) -> object:
        return zlib.crc32(self._rows.astype("<i8").data)


class RowMask:
    """A bit for each of the parent's rows, and the count before every 64: two bits a row in all."""

    rising = True

    def __init__(self, flags: Iterable[Array]) -> None:
        packed, rest = [], np.empty(0, bool)
        for block in flags:
            block = np.concatenate((rest, block)) if len(rest) else block
            whole = len(block) - len(block) % 64
            packed.append(np.packbits(block[:whole], bitorder="little"))
            rest = block[whole:]
        packed.append(np.packbits(np.pad(rest, (0, 64 - len(rest))), bitorder="little"))
        self._words = np.concatenate(packed).view("<u8")
        self._before = edges_of(np.bitwise_count(self._words))

    def __len__(self) -> int:
        return int(self._before[-1])

    def lookup(self, positions: Index) -> Index:
        if not len(positions):
            return positions
        first, last = self._word_of(np.array([positions.min(), positions.max()])).tolist()
        if last - first < min(len(positions) // 4 + 1, _DENSE_WORDS):
            rows: Index = _ones(self._words[first : last + 1])[positions - self._before[first]]
            rows += first * 64
            return rows
        slices = range(0, len(positions), _POSITIONS_AT_ONCE)
        return np.concatenate([self._by_runs(positions[i : i + _POSITIONS_AT_ONCE]) for i in slices])

    def _word_of(self, positions: Index) -> Index:
        return np.searchsorted(self._before, positions, "right") - 1

    def _by_runs(self, positions: Index) -> Index:
        """Unpack only the words that each run of consecutive positions touches."""
        groups = group_edges(np.diff(positions) != 1)
        starts, lengths = positions[groups[:-1]], np.diff(groups)
        first = self._word_of(starts)
        counts = self._word_of(starts + lengths - 1) - first + 1
        skipped = (
            edges_of(self._before[first + counts] - self._before[first])[:-1] + starts - self._before[first]
        )
        numbers = expand(first, counts)
        numbers = numbers[self._words[numbers] != 0]
        bits = _ones(self._words[numbers])[expand(skipped, lengths)]
        rows: Index = ((numbers - np.arange(len(numbers))) * 64)[bits >> 6]
        rows += bits
        return rows

    def count_below(self, rows: Index) -> Index:
        below = (np.uint64(1) << (rows & 63).astype(np.uint64)) - np.uint64(1)
        counts: Index = self._before[rows >> 6] + np.bitwise_count(self._words[rows >> 6] & below)
        return counts

    def digest(self) -> object:
        return zlib.crc32(self._words.data)


def _ones(words: Array) -> Index:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))


def sliced(index: slice, count: int) -> range:
    """Return the rows of a slice."""
    try:
        return range(count)[index]
    except (TypeError, ValueError) as error:
        raise RowIndexError(f"{index} must have whole numbers, and a step that isn't 0.") from error


def row_numbers(index: Any, count: int, *, wrap: bool = False) -> Index:
    """Return what a slice, a mask or numbers pick out of `count` rows, as NumPy would."""
    if isinstance(index, slice):
        rows = sliced(index, count)
        return np.arange(rows.start, rows.stop, rows.step)
    given = np.arange(index.start, index.stop, index.step) if isinstance(index, range) else np.asarray(index)
    if given.ndim != 1 or (given.dtype.kind not in "biu" and given.size):
        raise RowIndexError(
            "Rows are picked by a number, a slice, or a flat list of whole numbers or booleans; "
            f"not by {type(index).__name__} of {given.dtype} with shape {given.shape}. "
            "For columns, use select(columns=...)."
        )
    if given.dtype == bool:
        if len(given) != count:
            raise RowIndexError(f"The mask has {len(given):,} values, but there are {count:,} rows.")
        return np.flatnonzero(given)
    if not given.size:
        return np.empty(0, np.int64)
    low, high = int(given.min()), int(given.max())
    if not count or (not wrap and (low < -count or high >= count)):
        raise RowIndexError(f"Row {low if low < -count else high:,} is out of range for {count:,} rows.")
    numbers = given.astype(np.int64) if given.dtype != np.uint64 else (given % count).astype(np.int64)
    return numbers % count if low < 0 or high >= count else numbers


def row_set(index: Any, count: int) -> RowSet:
    """Return the most compact set for an index."""
    if isinstance(index, slice):
        return RowRange(sliced(index, count))
    if (
        isinstance(index, range)
        and index
        and min(index[0], index[-1]) >= 0
        and max(index[0], index[-1]) < count
    ):
        return RowRange(index)
    if (
        not isinstance(index, range)
        and (flags := np.asarray(index)).dtype == bool
        and flags.shape == (count,)
    ):
        return RowMask([flags])
    return RowList(row_numbers(index, count))
