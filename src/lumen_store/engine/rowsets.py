"""The rows that a view selects from its parent: a range, a list or a mask."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from lumen_store.core.errors import RowIndexError
from lumen_store.core.spans import Array, Index, by_owner, edges_of, expand, group_edges, is_sorted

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


class Picked(RowSet, Protocol):
    """A set that one selection has picked."""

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
        start, step = self._rows.start, self._rows.step
        return positions if (start, step) == (0, 1) else start + positions * step

    def count_below(self, rows: Index) -> Index:
        return np.clip(-((self._rows.start - rows) // self._rows.step), 0, len(self))

    def digest(self) -> object:
        return [self._rows.start, self._rows.step, len(self)]

    def is_all_of(self, count: int) -> bool:
        """Say whether these are all of `count` rows, in order."""
        return self._rows == range(count)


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


class RowSubset:
    """The rows that `parent` has at the positions `picked`."""

    def __init__(self, parent: RowSet, picked: RowSet) -> None:
        self._parent, self._picked = parent, picked
        self.rising = parent.rising and picked.rising

    def __len__(self) -> int:
        return len(self._picked)

    def lookup(self, positions: Index) -> Index:
        return self._parent.lookup(self._picked.lookup(positions))

    def count_below(self, rows: Index) -> Index:
        return self._picked.count_below(self._parent.count_below(rows))


class RowChain:
    """Sets one after another. Each is of its own rows, which lie between two of the edges `shifts`."""

    def __init__(self, parts: Sequence[RowSet], shifts: Index) -> None:
        self._parts, self._shifts = parts, shifts
        self._edges = edges_of(np.array([len(part) for part in parts]))
        self.rising = all(part.rising for part in parts)

    @classmethod
    def of(cls, parts: Sequence[RowSet], shifts: Index) -> RowSet:
        """Return the chain, as one range if it leaves nothing out."""
        sizes = zip(parts, np.diff(shifts).tolist(), strict=True)
        whole = all(_is_all_of(part, count) for part, count in sizes)
        return RowRange(range(int(shifts[-1]))) if whole else cls(parts, shifts)

    def __len__(self) -> int:
        return int(self._edges[-1])

    def lookup(self, positions: Index) -> Index:
        rows = np.empty_like(positions)
        for i, places in by_owner(np.searchsorted(self._edges[:-1], positions, "right") - 1):
            rows[places] = self._parts[i].lookup(positions[places] - self._edges[i]) + self._shifts[i]
        return rows

    def count_below(self, rows: Index) -> Index:
        counts = np.empty_like(rows)
        for i, places in by_owner(np.searchsorted(self._shifts[:-1], rows, "right") - 1):
            counts[places] = self._parts[i].count_below(rows[places] - self._shifts[i]) + self._edges[i]
        return counts


def subset(parent: RowSet, picked: RowSet) -> RowSet:
    """Return the rows that `parent` has at the positions `picked`."""
    return parent if _is_all_of(picked, len(parent)) else RowSubset(parent, picked)


def _is_all_of(rows: RowSet, count: int) -> bool:
    return isinstance(rows, RowRange) and rows.is_all_of(count)


def _ones(words: Array) -> Index:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))


def sliced(index: slice, count: int) -> range:
    """Return the rows of a slice."""
    try:
        return range(count)[index]
    except (TypeError, ValueError) as error:
        raise RowIndexError(f"{index} must have whole numbers, and a step that isn't 0.") from error


def row_numbers(index: object, count: int, *, wrap: bool = False) -> Index:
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


def one_row(index: object) -> list[int]:
    """Return a single index as a list."""
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise RowIndexError(f"{index!r} is not a row's number.")
    return [operator.index(index)]


def row_set(index: object, count: int) -> Picked:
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
    if not isinstance(index, range):
        flags = np.asarray(index)
        if flags.dtype == bool and flags.shape == (count,):
            return RowMask([flags])
    return RowList(row_numbers(index, count))
