"""The ways to sample that a user can ask for."""

from __future__ import annotations

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lumen_store.core.classes import class_numbers
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, listing, whole_number
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.plan.population import Classes, Population, Weights
from lumen_store.views.keys import Keys, keys_of
from lumen_store.views.selection import scalars

_BLOCK_ROWS = 1 << 20


class Sampling(ABC):
    """How each epoch is drawn. `epoch_rows` is its length, by default the dataset's."""

    def __init__(self, epoch_rows: int | None) -> None:
        self.epoch_rows = None if epoch_rows is None else whole_number("epoch_rows", epoch_rows, 1)

    @abstractmethod
    def __population__(self, node: Node, as_stored: Index | slice) -> tuple[Population, int]:
        """Return the population of a view's positions `as_stored`, and a checksum of all that decides it."""


class Balanced(Sampling):
    """Gives each class of a column its share of every epoch. Rows with no class are not drawn.

    No row repeats until its class is used up, and later epochs go on through a large class.

    Args:
        shares: A number for each class that has rows, by name or number; 0 leaves one out. By default they are equal.
        epoch_rows: The length of an epoch, by default the dataset's.

    Examples:
        >>> rare = ls.Dataset.from_arrays({"label": [0] * 98 + [1] * 2})
        >>> (batch,) = ls.DataLoader(rare, 100, sampling=ls.Balanced("label"))
        >>> np.bincount(batch["label"])
        array([50, 50])
    """

    def __init__(
        self, column: str, *, shares: Mapping[Any, float] | None = None, epoch_rows: int | None = None
    ) -> None:
        super().__init__(epoch_rows)
        if not isinstance(column, str):
            raise InputError(f"Balanced needs the name of a column, not {column!r:.60}.")
        if shares is not None and not (
            isinstance(shares, Mapping)
            and all(isinstance(share, Real) and 0 <= float(share) < math.inf for share in shares.values())
            and any(shares.values())
        ):
            raise InputError(
                f"shares={shares!r:.200} must be a dict by class of numbers, 0 or more and not all 0."
            )
        self.column, self.shares = column, None if shares is None else dict(shares)

    def __population__(self, node: Node, as_stored: Index | slice) -> tuple[Population, int]:
        source = node.holding(self.column)
        keys = keys_of(source, self.column)
        column = source.columns.get(self.column)
        has_rows = keys.counts() > 0
        if not has_rows.any():
            raise InputError(
                f"No row of this dataset has a class in column {self.column!r}, so none can be drawn."
            )
        shares = self._shares_of(keys, has_rows, column)
        return Classes(keys.codes[as_stored], shares), zlib.crc32(keys.codes.data, zlib.crc32(shares.data))

    def _shares_of(self, keys: Keys, has_rows: Array, column: Column | None) -> Array:
        if self.shares is None:
            return has_rows.astype(np.float64)
        labels, shares = keys.labels, np.full(len(keys.labels), np.nan)
        codes = {label: code for code, label in enumerate(labels)}
        names = list(self.shares)
        if column and column.classes:
            names = [
                labels[i] if i >= 0 else None for i in class_numbers(self.column, column, names).tolist()
            ]
            if len(set(names)) < len(names):
                raise InputError(f"shares={self.shares!r:.200} gives a class twice, by name and by number.")
        for name, share in zip(names, self.shares.values(), strict=True):
            if name not in codes:
                raise InputError(
                    f"shares names {name!r}, but column {self.column!r} has no such class in this dataset. "
                    f"Its classes are {listing(labels)}."
                )
            if share and not has_rows[codes[name]]:
                raise InputError(
                    f"shares gives {name!r} a share, but no row of this dataset has that class. Give it 0."
                )
            shares[codes[name]] = share
        unnamed = [labels[code] for code in np.flatnonzero(np.isnan(shares) & has_rows).tolist()]
        if unnamed:
            raise InputError(
                f"shares must name every class that has rows. Add {listing(unnamed)}; 0 leaves one out."
            )
        return np.where(np.isnan(shares), 0, shares)

    def __repr__(self) -> str:
        return f"Balanced({self.column!r}, shares={self.shares!r}, epoch_rows={self.epoch_rows})"


class Weighted(Sampling):
    """Draws each row as often, on average, as its share of all the weights says.

    Args:
        weights: A column's name, or an array with one weight for each position of the dataset.
        epoch_rows: The length of an epoch, by default the dataset's.

    Examples:
        >>> ds = ls.Dataset.from_arrays({"x": [0, 1, 2]})
        >>> (batch,) = ls.DataLoader(ds, 100, sampling=ls.Weighted([1, 0, 3], epoch_rows=100))
        >>> np.bincount(batch["x"])
        array([25,  0, 75])
    """

    def __init__(self, weights: str | ArrayLike, *, epoch_rows: int | None = None) -> None:
        super().__init__(epoch_rows)
        self.weights = weights if isinstance(weights, str) else np.array(weights)
        if not isinstance(self.weights, str):
            _heaviest(iter([self.weights]), "The array of weights")

    def __population__(self, node: Node, as_stored: Index | slice) -> tuple[Population, int]:
        is_column = isinstance(self.weights, str)
        if not is_column and len(self.weights) != len(node):
            raise InputError(
                f"There are {len(self.weights):,} weights, but the dataset has {len(node):,} rows. "
                "Give one for each row of this view, or the name of a column."
            )
        heaviest = _heaviest(
            self._blocks(node), f"Column {self.weights!r}" if is_column else "The array of weights"
        )
        weights, start = np.empty(len(node), np.float32), 0
        for block in self._blocks(node):
            weights[start : start + len(block)] = block.astype(np.float64) / heaviest
            start += len(block)
        return Weights(weights[as_stored], self.epoch_rows or len(node)), zlib.crc32(weights.data)

    def _blocks(self, node: Node) -> Iterator[Array]:
        weights = self.weights
        if isinstance(weights, str):
            return scalars(node.holding(weights), weights)
        return (weights[start : start + _BLOCK_ROWS] for start in range(0, len(weights), _BLOCK_ROWS))

    def __repr__(self) -> str:
        weights = repr(self.weights) if isinstance(self.weights, str) else f"<{len(self.weights):,} weights>"
        return f"Weighted({weights}, epoch_rows={self.epoch_rows})"


def _heaviest(blocks: Iterator[Array], what: str) -> float:
    """Return the largest weight, having checked them all."""
    heaviest, start = 0.0, 0
    for block in blocks:
        if block.ndim != 1 or block.dtype.kind not in "biuf":
            raise InputError(
                f"{what} must hold one number for each row, not {block.dtype} of shape {block.shape}."
            )
        bad = np.flatnonzero(~np.isfinite(block) | (block < 0))
        if len(bad):
            raise InputError(
                f"{what} has {block[bad[0]]} at position {start + bad[0]:,}. A weight must be a finite number, "
                "0 or more; 0 leaves a row out."
            )
        heaviest = max(heaviest, float(block.max(initial=0)))
        start += len(block)
    if not heaviest:
        raise InputError(f"{what} has no weight above 0, so no row can be drawn.")
    return heaviest
