"""What `stratify` balances: classes, bins of a number, or several labels a row, of one column or several."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, element_dtype, fixed_shape
from lumen_store.core.spans import Array, Index, ceil_div
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.views.dividing.dealing import BLOCK, tally
from lumen_store.views.keys import Keys, read_keys
from lumen_store.views.selection import holds_lists, lists, scalars

_BINS = 10
_FEW_VALUES = 20
_MOST_BITS = 1 << 34
_SAMPLE = 1 << 20
_OVERFULL = 1.9  # A bin this many times its due is so because of ties.


class Stratum(Protocol):
    """One column's traits. A row has one of them or, in a multi-label column, any number."""

    labels: Sequence[Hashable]

    @property
    def width(self) -> int:
        """How many traits there are. One more than the labels stands for rows that have none."""

    def kinds(self) -> tuple[Array, int]:
        """Return a code for each row that is equal where all traits are, and a bound on the codes."""

    def traits(self, rows: Index) -> tuple[Index, Index]:
        """Return each trait of some rows: its row's place among them, and its number."""

    def counts(self, marks: Array, parts: int) -> Index:
        """Count the marked rows by trait and part."""


class OneOf:
    """Each row has one class, or none."""

    def __init__(self, keys: Keys) -> None:
        self.labels, (self._codes, self.width) = keys.labels, keys.with_missing()

    def kinds(self) -> tuple[Array, int]:
        return self._codes, self.width

    def traits(self, rows: Index) -> tuple[Index, Index]:
        return np.arange(len(rows)), self._codes[rows].astype(np.int64)

    def counts(self, marks: Array, parts: int) -> Index:
        return tally(marks, self._codes, marks >= 0, self.width, parts)


class AnyOf:
    """Each row has any number of the labels, which are kept as its bits."""

    def __init__(self, labels: Sequence[Hashable], bits: Array) -> None:
        self.labels, self.width, self._bits = labels, len(labels), bits

    @classmethod
    def of_vectors(cls, source: Node, name: str) -> AnyOf:
        """Read vectors of 0 and 1, whose places are the labels."""
        width = math.prod(fixed_shape(source.columns[name]))
        bits = np.empty((len(source), ceil_div(width, 8)), np.uint8)
        for start, batch in scan(source, [name]):
            cells = batch[name].reshape(-1, width)
            odd = np.flatnonzero(((cells != 0) & (cells != 1)).any(axis=1))
            if len(odd):
                raise InputError(
                    f"stratify takes one value a row, a list of classes, or vectors of 0 and 1, but row "
                    f"{start + odd[0]:,} of column {name!r} has other values."
                )
            bits[start : start + len(cells)] = np.packbits(cells == 1, axis=1)
        return cls(list(range(width)), bits)

    @classmethod
    def of_lists(cls, source: Node, name: str) -> AnyOf:
        """Read lists of classes. One that a row has twice counts once."""
        classes = source.columns[name].classes
        numbers = np.arange(len(classes or ()))
        if not classes:
            for cells in lists(source, name):
                numbers = np.union1d(numbers, cells.values.astype(np.int64))
            numbers = numbers if len(numbers) else np.zeros(1, np.int64)
        if len(source) * len(numbers) > _MOST_BITS:
            raise InputError(
                f"Column {name!r} has {len(numbers):,} classes, too many to stratify {len(source):,} rows by. Add a "
                "column with each row's rarest class, and stratify by that."
            )
        bits, start = np.zeros((len(source), ceil_div(len(numbers), 8)), np.uint8), 0
        for cells in lists(source, name):
            rows = start + np.repeat(np.arange(len(cells)), np.diff(cells.offsets))
            known = np.isin(cells.values, numbers)
            places = np.searchsorted(numbers, cells.values[known])
            np.bitwise_or.at(bits, (rows[known], places // 8), (128 >> places % 8).astype(np.uint8))
            start += len(cells)
        return cls(classes or numbers.tolist(), bits)

    def kinds(self) -> tuple[Array, int]:
        patterns, codes = np.unique(self._bits.view(f"V{self._bits.shape[1]}")[:, 0], return_inverse=True)
        return codes, len(patterns)

    def traits(self, rows: Index) -> tuple[Index, Index]:
        owners, places = np.nonzero(bits := self._bits[rows])
        which, bit = np.nonzero(np.unpackbits(bits[owners, places][:, None], axis=1))
        return owners[which], places[which] * 8 + bit

    def counts(self, marks: Array, parts: int) -> Index:
        counts = np.zeros(self.width * parts, np.int64)
        for rows in blocks_of(marks >= 0):
            owners, traits = self.traits(rows)
            counts += np.bincount(traits * parts + marks[rows[owners]], minlength=len(counts))
        return counts.reshape(-1, parts)


@dataclass(frozen=True)
class Strata:
    """Several columns' traits, numbered in a row. It has at least one column."""

    columns: Sequence[Stratum]

    @classmethod
    def of_codes(cls, codes: Array, count: int) -> Strata:
        """Return the strata of classes that are numbered from 0."""
        return cls([OneOf(Keys(codes, list(range(count - 1))))])

    @property
    def is_simple(self) -> bool:
        """Whether each row has just one trait."""
        return len(self.columns) == 1 and isinstance(self.columns[0], OneOf)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def kinds(self) -> tuple[Array, int]:
        """See `Stratum.kinds`."""
        codes, count = self.columns[0].kinds()
        for column in self.columns[1:]:
            more, bound = column.kinds()
            found, codes = np.unique(codes.astype(np.int64) * bound + more, return_inverse=True)
            count = len(found)
        return codes, count

    def with_combinations(self, most: int) -> Strata:
        """Add each combination of the columns' classes as a trait, unless there are more than `most`."""
        if self.is_simple or not all(isinstance(column, OneOf) for column in self.columns):
            return self
        codes, count = self.kinds()
        return Strata([*self.columns, *Strata.of_codes(codes, count).columns]) if count <= most else self

    def traits(self, rows: Index) -> tuple[Index, Index]:
        """See `Stratum.traits`."""
        found, first = [], 0
        for column in self.columns:
            owners, traits = column.traits(rows)
            found.append((owners, traits + first))
            first += column.width
        owners, traits = np.concatenate(found, axis=1)
        return owners, traits

    def counts(self, marks: Array, parts: int) -> Index:
        """See `Stratum.counts`."""
        return np.concatenate([column.counts(marks, parts) for column in self.columns])


def blocks_of(chosen: Array) -> Iterator[Index]:
    """Yield the numbers of flagged rows, some at a time."""
    step = BLOCK // 16
    return (start + np.flatnonzero(chosen[start : start + step]) for start in range(0, len(chosen), step))


def read_stratum(
    data: Node, name: str, chosen: Array, parts: int, *, as_number: bool | None
) -> tuple[Stratum, bool]:
    """Read a column for the `chosen` rows. Also say whether it holds whole numbers that were put in bins.

    Args:
        as_number: Whether to bin whole numbers; `None` decides by their counts.
    """
    source = data.with_column(name)
    column = source.columns[name]
    if column.sparse:
        raise InputError(f"stratify takes dense columns, and {name!r} is sparse. Add a dense copy of it.")
    if column.shape and None not in column.shape and any(size != 1 for size in column.shape):
        return AnyOf.of_vectors(source, name), False
    if holds_lists(column):
        return AnyOf.of_lists(source, name), False
    is_whole = _is_plain_integer(column) and name not in data.marks
    if is_whole and as_number is None:
        as_number = _has_mostly_rare_values(_values(source, name, chosen), parts)
    is_number = bool(is_whole and as_number) or (
        element_dtype(column).kind in "fMm" and None not in column.shape
    )
    if is_number and (edges := _bin_edges(source, name, chosen, parts)) is not None:
        return OneOf(_binned(source, name, edges)), is_whole
    return OneOf(read_keys(data, name)), False


def _is_plain_integer(column: Column) -> bool:
    return (
        isinstance(column.dtype, np.dtype)
        and column.dtype.kind in "iu"
        and not column.classes
        and None not in column.shape
    )


def _values(source: Node, name: str, chosen: Array) -> Iterator[Array]:
    start = 0
    for block in scalars(source, name):
        yield block[chosen[start : start + len(block)] & (block == block)]
        start += len(block)


def _has_mostly_rare_values(blocks: Iterable[Array], parts: int) -> bool:
    found = [np.unique(block, return_counts=True) for block in blocks]
    values, places = np.unique(np.concatenate([one for one, _ in found]), return_inverse=True)
    counts = np.bincount(places, np.concatenate([one for _, one in found]))
    return len(values) > _FEW_VALUES and bool(np.count_nonzero(counts < parts) > len(values) / 2)


def _bin_edges(source: Node, name: str, chosen: Array, least: int) -> Array | None:
    """Return the edges of bins of about equal count, or `None` if the values are few enough to be classes."""
    count = int(np.count_nonzero(chosen))
    sample = np.sort(
        np.concatenate([values[:: count // _SAMPLE + 1].copy() for values in _values(source, name, chosen)])
    )
    values, counts = np.unique(sample, return_counts=True)
    if len(values) <= max(1, min(_FEW_VALUES, count // least)):
        return None
    inner = _quantiles(sample, bins := max(1, min(_BINS, count // least)))
    in_bin = np.searchsorted(inner, values, "right")
    if ((np.bincount(in_bin, counts) >= _OVERFULL * len(sample) / bins) & (np.bincount(in_bin) > 1)).any():
        # Each common value gets a bin of its own, and the others are divided afresh.
        is_common = counts >= len(sample) / (2 * bins)
        rest = np.repeat(values[~is_common], counts[~is_common])
        around = values[is_common | np.append(False, is_common[:-1])]
        inner = np.union1d(
            around, _quantiles(rest, max(1, min(_BINS, len(rest) * count // (len(sample) * least))))
        )
    return np.concatenate((sample[:1], inner, sample[-1:]))


def _quantiles(sample: Array, bins: int) -> Array:
    return np.unique(sample[np.arange(1, bins) * len(sample) // bins])


def _binned(source: Node, name: str, edges: Array) -> Keys:
    exact = [f"{low}..{high}" for low, high in pairwise(edges)]
    short = [f"{low:.6g}..{high:.6g}" for low, high in pairwise(edges)] if edges.dtype.kind == "f" else exact
    blocks = scalars(source, name)
    codes = [
        np.where(one == one, np.searchsorted(edges[1:-1], one, "right"), -1).astype(np.int8) for one in blocks
    ]
    return Keys(np.concatenate(codes), short if len(set(short)) == len(short) else exact)
