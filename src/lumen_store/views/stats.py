"""Statistics that stream and merge."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged, SparseRows, pick
from lumen_store.core.schema import (
    MISSING_CLASS,
    Bounds,
    Cells,
    Column,
    element_dtype,
    empty_bounds,
    is_string,
    widened,
)
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.engine.batch import collate
from lumen_store.engine.conform import conform, no_cells
from lumen_store.engine.csr import canonical, from_sparse, is_sparse
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.storage.context import STREAMING
from lumen_store.views.column import column_named


@dataclass(frozen=True, eq=False)
class Stats:
    """Statistics of a column's values: numbers, or arrays over the axes that were not reduced.

    Results of disjoint rows merge with `+`, or with `sum`.

    Attributes:
        count: The values that are not missing.
        missing: The values that are: NaN among floats, and -1 among classes.
        min: The smallest value. It is NaN where there is no value, as are `max`, `mean` and `std`.
        max: The largest value.
        mean: The mean.
        counts: The values in each class, by the class's number; `None` without classes.
        squares: The sum of the squared distances from the mean.

    Examples:
        >>> first = ls.Dataset.from_arrays({"x": [1.0, np.nan]}).stats("x")
        >>> second = ls.Dataset.from_arrays({"x": [3.0]}).stats("x")
        >>> first + second
        Stats(count=2, missing=1, min=1.0, max=3.0, mean=2.0, std=1.0)
    """

    count: Any
    missing: Any
    min: Any
    max: Any
    mean: Any
    counts: Array | None
    squares: Any = field(repr=False)

    @property
    def std(self) -> Any:
        """The population's standard deviation."""
        with np.errstate(all="ignore"):
            return np.where(self.min == self.max, 0.0, np.sqrt(self.squares / self.count))[()]

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        if np.shape(self.mean) != np.shape(other.mean) or np.shape(self.counts) != np.shape(other.counts):  # type: ignore[arg-type]
            raise InputError("Only statistics of the same column and axes can be merged.")
        if not np.any(self.count) or not np.any(other.count):
            kept = self if np.any(self.count) else other
            return Stats(
                kept.count,
                self.missing + other.missing,
                kept.min,
                kept.max,
                kept.mean,
                kept.counts,
                kept.squares,
            )
        count = self.count + other.count
        with np.errstate(all="ignore"):
            # Chan's update works on the difference of the means, so a large offset costs no precision.
            step = np.where((self.count > 0) & (other.count > 0), other.mean - self.mean, 0)
            share = other.count / np.maximum(count, 1)
            mean = np.where(self.count > 0, self.mean + step * share, other.mean)[()]
            squares = self.squares + other.squares + step * step * self.count * share
        counts = None if self.counts is None else self.counts + other.counts
        low, high = np.fmin(self.min, other.min), np.fmax(self.max, other.max)
        return Stats(count, self.missing + other.missing, low, high, mean, counts, squares)

    def __radd__(self, other: int) -> Stats:
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        names = ["count", "missing", "min", "max", "mean", "std", *["counts"] * (self.counts is not None)]
        return f"Stats({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


def reduced(stats: Stats, axes: tuple[int, ...]) -> Stats:
    """Merge statistics over some of the axes that they still have."""
    with np.errstate(all="ignore"):
        count, means = np.sum(stats.count, axes), np.where(stats.count > 0, stats.mean, 0)
        mean = np.sum(means * stats.count, axes) / count
        apart = np.where(stats.count > 0, means - np.expand_dims(mean, axes), 0)
        squares = np.sum(stats.squares + apart * apart * stats.count, axes)
    low, high = np.fmin.reduce(stats.min, axes), np.fmax.reduce(stats.max, axes)
    return Stats(count, np.sum(stats.missing, axes), low, high, mean, stats.counts, squares)


def _samples(cells: Cells, kept: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Return the values with all reduced axes, rows included, as the first."""
    last = range(-len(kept), 0)
    if not isinstance(cells, Ragged):
        values = np.moveaxis(cells, [axis + 1 for axis in kept], last)
    elif kept == tuple(cells.shapes.shape[1] + axis for axis in last) or not len(cells):
        values = cells.values
    else:
        values = np.concatenate([np.moveaxis(cell, kept, last).reshape(-1) for cell in cells])
    return values.reshape(-1 if values.size else 0, *shape)


def _measure(column: Column, values: Array) -> Stats:
    counts, absent = None, np.isnan(values) if values.dtype.kind == "f" else None
    if column.classes is not None:
        absent = values == MISSING_CLASS
        counts = np.bincount(values[values >= 0].astype(np.intp), minlength=len(column.classes))
    absent = absent if absent is not None and absent.any() else None
    zeros = np.zeros(values.shape[1:], np.int64)[()]
    missing = zeros if absent is None else absent.sum(axis=0)
    count, floats = len(values) - missing, values.astype(np.float64)
    if not np.any(count):
        return Stats(count, missing, zeros + np.nan, zeros + np.nan, zeros + np.nan, counts, zeros + 0.0)
    extremes = values if absent is None or values.dtype.kind == "f" else np.where(absent, np.nan, values)
    with np.errstate(all="ignore"):
        if absent is not None:
            floats[absent] = 0
        mean = floats.sum(axis=0) / count
        floats -= mean
        if absent is not None:
            floats[absent] = 0
        squares = np.square(floats, out=floats).sum(axis=0)
    return Stats(count, missing, np.fmin.reduce(extremes), np.fmax.reduce(extremes), mean, counts, squares)


def _measure_sparse(column: Column, rows: SparseRows, *, by_index: bool) -> Stats:
    """Return the statistics of the stored entries and the zeros between them, as of the dense rows."""
    if by_index:
        stored, total = _measure_by_index(rows), len(rows)
    else:
        stored, total = _measure(column, rows.values), len(rows) * rows.width
    count = total - stored.count - stored.missing
    zero = np.zeros(np.shape(count), column.dtype)
    extreme = (zero if np.all(count) else np.where(count, zero, np.nan))[()]
    return stored + Stats(count, count * 0, extreme, extreme, extreme * np.float64(0), None, count * 0.0)


def _measure_by_index(rows: SparseRows) -> Stats:
    indices, values, width = rows.indices.astype(np.intp), rows.values.astype(np.float64), rows.width
    absent = np.isnan(values)
    missing = np.bincount(indices[absent], minlength=width)
    if missing.any():
        indices, values = indices[~absent], values[~absent]
    count, (low, high) = np.bincount(indices, minlength=width), np.full((2, width), np.nan)
    with np.errstate(all="ignore"):
        np.fmin.at(low, indices, values)
        np.fmax.at(high, indices, values)
        mean = np.bincount(indices, values, width) / count
        squares = np.bincount(indices, np.square(values - mean[indices]), width)
    return Stats(count, missing, low, high, mean, None, squares)


def _kept_axes(name: str, column: Column, axis: int | Iterable[int] | None) -> tuple[int, ...]:
    rank = len(column.shape)
    axes = range(rank) if axis is None else tuple(axis) if isinstance(axis, Iterable) else (axis,)
    if any(not -rank <= one < rank for one in axes):
        raise InputError(
            f"axis={axis!r} is not among the axes of a cell of {name!r}, whose shape is {column.shape}."
        )
    kept = tuple(one for one in range(rank) if one not in axes and one - rank not in axes)
    if any(column.shape[one] is None for one in kept):
        raise InputError(
            f"Cells of {name!r} have shape {column.shape}; axis={axis!r} must include those that vary."
        )
    return kept


def _blocks(node: Node, name: str, column: Column) -> Iterator[tuple[int, Cells]]:
    for start, batch in scan(node, [name], SIZES.stats_block_elements * element_dtype(column).itemsize):
        cells = collate(batch)[name]
        yield start, canonical(from_sparse(cells)) if is_sparse(cells) else cells


def scan_stats(node: Node, name: str, by: str | None = None, axis: int | Iterable[int] | None = None) -> Any:
    """See `Dataset.stats`."""
    column = column_named(node, name)
    if is_string(column) or column.dtype.kind not in "biuf":
        raise InputError(
            f"Column {name!r} is {column!r}; statistics need real numbers. `bounds` has its extremes."
        )
    kept = _kept_axes(name, column, axis)
    shape = tuple(column.shape[one] or 0 for one in kept)

    def measure(cells: Cells) -> Stats:
        if isinstance(cells, SparseRows):
            return _measure_sparse(column, cells, by_index=bool(kept))
        return _measure(column, _samples(cells, kept, shape))

    if by is None:
        return sum((measure(cells) for _, cells in _blocks(node, name, column)), measure(no_cells(column)))
    source = node.holding(by)
    keys = column_named(source, by)
    if any(size != 1 for size in keys.shape):
        raise InputError(f"by={by!r} has cells of shape {keys.shape}; it must hold one value a row.")
    results: dict[Any, Stats] = {}
    for start, cells in _blocks(node, name, column):
        labels = collate(take(source, np.arange(start, start + len(cells)), (by,), STREAMING))[by].reshape(-1)
        distinct, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        members = np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])
        for key, rows in zip(distinct.tolist(), members, strict=True):
            if (
                key is not None
                and key == key
                and (key != MISSING_CLASS or not (keys.classes or by in (*node.marks, "fold", "split")))
            ):
                found = measure(pick(cells, rows))
                results[key] = results[key] + found if key in results else found
    return {keys.classes[key] if keys.classes else key: results[key] for key in sorted(results)}


def scan_bounds(node: Node, name: str) -> Bounds:
    """Return the bounds of a column that has none recorded."""
    column = column_named(node, name)
    bounds = empty_bounds(column)
    for _, cells in _blocks(node, name, column):
        if is_string(column) and not isinstance(cells, Ragged):
            cells = conform(name, Column(column.dtype), cells.reshape(-1), "bounds")
        bounds = widened(bounds, column, cells)
    return bounds
