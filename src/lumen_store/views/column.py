"""One column of a dataset, as a lazy array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lumen_store.core.classes import class_index, class_numbers, refuse_ambiguous
from lumen_store.core.errors import InputError, RowIndexError
from lumen_store.core.joining import Schema, join, recoded
from lumen_store.core.origins import coded_columns, origin_of, with_origin
from lumen_store.core.ragged import Ragged, interleave
from lumen_store.core.schema import Column, is_string, is_variable, require_columns
from lumen_store.core.spans import Array, Index, distinct
from lumen_store.engine.batch import collate, rows_of
from lumen_store.engine.conform import infer_column
from lumen_store.engine.csr import is_sparse
from lumen_store.engine.node import Leaf, Node
from lumen_store.engine.reading import by_segment, scan, take
from lumen_store.engine.resolved import Resolved
from lumen_store.engine.rowsets import one_row, row_numbers
from lumen_store.storage.array import Part

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = (np.equal, np.not_equal, *_ORDERINGS)


def column_named(node: Node, name: str) -> Column:
    """Return a column as declared or, where none are, as its first rows suggest."""
    if schema := node.columns:
        return schema[require_columns([name], schema)[0]]
    sample = collate(take(node, np.arange(min(len(node), 16))))
    require_columns(name, sample if isinstance(sample, dict) else {})
    return infer_column(name, sample[name])


def _split_index(index: Sequence[Any], shape: tuple[int, ...]) -> tuple[Part, list[Any]] | None:
    """Return the part of a cell that an index touches, and the index that gives the same from that part.

    Returns `None` for an index that NumPy will refuse, and for a lone boolean.
    """
    items: list[Any] = []
    for item in index:
        if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
            items.append(item)
        elif (array := np.asarray(item)).dtype == bool and array.ndim:
            items.append(array)
        elif array.dtype.kind in "iu" or not array.size:
            items.append(array.astype(np.int64))
        else:
            return None
    widths = [
        item.ndim
        if isinstance(item, np.ndarray) and item.dtype == bool
        else item is not None and item is not ...
        for item in items
    ]
    if (unnamed := len(shape) - sum(widths)) < 0 or sum(item is Ellipsis for item in items) > 1:
        return None
    part: list[range | Index] = []
    within: list[Any] = []
    for item, width in zip(items, widths, strict=True):
        sizes = shape[len(part) : len(part) + (unnamed if item is Ellipsis else width)]
        if not width:
            part += map(range, sizes)
            within.append(item)
            continue
        is_mask = isinstance(item, np.ndarray) and item.dtype == bool
        if is_mask and item.shape != sizes:
            raise RowIndexError(f"A mask of shape {item.shape} does not fit axes of the lengths {sizes}.")
        for one, size in zip(item.nonzero() if is_mask else [item], sizes, strict=True):
            positions, again = _split_axis(one, size, len(part) + 1)
            part.append(positions)
            within.append(again)
    return (*part, *map(range, shape[len(part) :])), within


def _split_axis(item: slice | int | Array, size: int, axis: int) -> tuple[range | Index, Any]:
    if isinstance(item, slice):
        positions = range(size)[item]
        return (positions, slice(None)) if positions.step > 0 else (positions[::-1], slice(None, None, -1))
    for end in (item,) if isinstance(item, int) else (item.min(), item.max()) if item.size else ():
        if not -size <= end < size:
            raise RowIndexError(f"Index {end:,} is out of range for axis {axis}, whose length is {size:,}.")
    if isinstance(item, int):
        return range(item % size, item % size + 1), 0
    rising, places = np.unique(np.where(item < 0, item + size, item), return_inverse=True)
    return rising, places.reshape(item.shape)


def _take_part(view: Resolved, name: str, positions: Index, part: Part) -> Array | None:
    """Return the same part of some cells, if the view hands them on as a store has them."""
    if view.steps or any(view.segments.steps):
        return None
    found, segments = [], by_segment(view.segments, view.rows.lookup(positions))
    for number, _, rows in segments:
        table, (rising, order) = (
            view.segments[number].table,
            distinct(rows) if len(rows) > 1 else (rows, None),
        )
        if not isinstance(table, Leaf) or (cells := table.read_part(name, rising, part)) is None:
            return None
        found.append(cells if order is None else cells[order])
    return np.asarray(interleave(found, [places for _, places, _ in segments]))


def _numbers_in(name: str, column: Column, operand: Any, source: Column | None) -> Any:
    """Return names, numbers or the classes of `source` as the numbers of a column's classes."""
    if source is not None and source.classes:
        return recoded(name, operand, source, column)
    if np.asarray(operand).dtype.kind not in "biufc":
        return class_numbers(name, column, operand)
    refuse_ambiguous(name, column, operand)
    return operand


def _read(operands: Sequence[Any]) -> list[Any]:
    return [np.asarray(one) if isinstance(one, ColumnArray) else one for one in operands]


class ColumnArray(NDArrayOperatorsMixin):
    """One column as a lazy array, which `ds["name"]` returns.

    Index it as in NumPy. It reads only the rows, and the parts of fixed cells, that are indexed. A slice that lies
    in one piece in an uncompressed file is a read-only view of the memory map.

    `np.asarray`, arithmetic and comparisons read the whole column. A column of classes compares with their names,
    also in `np.isin`. It also works in `dask.array.from_array`.

    Attributes:
        shape: The rows, and then the cell's axes. A variable axis is `None`.
        dtype: The type of the elements.
        ndim: The length of `shape`.

    Examples:
        >>> iris = ls.open("iris.zarr")
        >>> iris["features"].shape
        (150, 4)
        >>> iris["features"][:3, 0]
        array([5.1, 4.9, 4.7], dtype=float32)
        >>> int((iris["label"] == "setosa").sum())
        50
    """

    def __init__(self, node: Node, name: str) -> None:
        column = column_named(node, name)
        self._node, self._name, self._column = node, name, column
        self.shape: tuple[Any, ...] = (len(node), *column.shape)
        self.ndim = len(self.shape)
        self._view: Resolved | None = None
        text = np.dtypes.StringDType() if column.dtype is str else np.dtype(object)
        self.dtype: np.dtype[Any] = text if is_string(column) else column.dtype

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_view": None}

    def __len__(self) -> int:
        return len(self._node)

    def __iter__(self) -> Iterator[Any]:
        return (
            cell
            for _, batch in scan(self._node, [self._name])
            for cell in rows_of(collate(batch)[self._name])
        )

    def __getitem__(self, index: Any) -> Any:
        first, *rest = (index or (slice(None),)) if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            spanned = sum(np.ndim(i) if np.asarray(i).dtype == bool else i is not None for i in rest)
            first, rest = (rest[0], rest[1:]) if spanned == self.ndim else (slice(None), [..., *rest])
        again: Any
        if isinstance(first, slice):
            start, stop, step = first.indices(len(self))
            view = self._node.mapped_slice(self._name, start, stop) if step == 1 and start < stop else None
            if view is not None:
                is_coded = coded_columns({self._name: self._column})
                return (with_origin(view, self._column) if is_coded else view)[(slice(None), *rest)]
            rows, again = np.arange(start, stop, step), slice(None)
        elif np.ndim(first) == 0:
            rows, again = row_numbers(one_row(first), len(self)), 0
        else:
            given = np.asarray(first)
            rows = row_numbers(given if given.dtype == bool else given.reshape(-1), len(self))
            if given.ndim == 1 and not rest:
                return self._take(rows)
            again = np.arange(len(rows)).reshape(-1 if given.dtype == bool else given.shape)
        is_numbers = rest and self._node.is_plain and not is_variable(self._column)
        if is_numbers and (split := _split_index(rest, self.shape[1:])):
            part, within = split
            if not all(shape := (len(rows), *map(len, part))):
                return np.empty(shape, self.dtype)[(again, *within)]
            self._view = self._view or self._node.resolve((self._name,))
            if (found := _take_part(self._view, self._name, rows, part)) is not None:
                return found[(again, *within)]
        cells = self._take(rows)
        if is_sparse(cells) and not rest and isinstance(again, int | slice):
            return rows_of(cells)[0] if isinstance(again, int) else cells
        if not isinstance(cells, Ragged):
            return cells[(again, *rest)]
        if rest and not isinstance(again, int):
            raise RowIndexError(
                f"The cells of {self._name!r} differ in shape: index them one at a time, or pad them."
            )
        return cells[again][tuple(rest)] if rest else cells[again]

    def _take(self, rows: Index) -> Any:
        batch = collate(take(self._node, rows, (self._name,)))
        return (
            batch[self._name]
            if self._name in batch
            else np.empty((0, *(n or 0 for n in self.shape[1:])), self.dtype)
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if None in self.shape:
            raise InputError(
                f"The cells of {self._name!r} differ in shape. Use [:] for a Ragged, and its pad()."
            )
        view = (
            self._node.mapped_slice(self._name, 0, len(self))
            if copy is False and math.prod(self.shape)
            else None
        )
        if copy is False and view is None:
            raise InputError(
                f"Column {self._name!r} is not in one piece of a mapped file, so it must be copied."
            )
        cells: Any = self._take(np.arange(len(self))) if view is None else view
        return np.asarray(cells.toarray() if is_sparse(cells) else cells, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic and comparisons read the whole column. A column of classes compares with their names."""
        if any(isinstance(out, ColumnArray) for out in options.get("out", ())):
            raise InputError(
                f"Column {self._name!r} can't be changed in place. Use update, or add_column(..., overwrite=True)."
            )
        coded = [x for x in inputs if isinstance(x, ColumnArray) and x._column.classes]
        if coded and ufunc in _COMPARISONS:
            inputs = coded[0]._comparable(inputs, is_ordering=ufunc in _ORDERINGS)
        return getattr(ufunc, method)(*_read(inputs), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """NumPy's functions read the whole column. `isin` finds classes by name, as `==` does."""
        if function is np.isin:
            options = dict(zip(("element", "test_elements"), args, strict=False)) | options
            pair = [options.pop("element"), options.pop("test_elements")]
            pair = [list(one) if isinstance(one, Set) else one for one in pair]
            coded = [x for x in pair if isinstance(x, ColumnArray) and x._column.classes]
            return np.isin(*_read(coded[0]._comparable(pair) if coded else pair), *args[2:], **options)
        # The function as it runs for any object that is not an array of NumPy's.
        return np.ndarray.__array_function__(np.empty(0), function, (np.ndarray,), args, options)

    def _comparable(self, operands: Sequence[Any], *, is_ordering: bool = False) -> tuple[Any, ...]:
        """Return this column of classes, and what it is compared with, as numbers that mean the same."""
        name, common = self._name, self._column
        sources = [x._column if isinstance(x, ColumnArray) else origin_of(x) for x in operands]
        for source in sources:
            if source is not None and source.classes:
                common = join(
                    Schema(name, {name: common}), [Schema("the other column", {name: source})]
                ).columns[name]
        pairs = zip(_read(operands), sources, strict=True)
        numbers = [_numbers_in(name, common, operand, source) for operand, source in pairs]
        numerals = class_index(common).numerals
        if is_ordering and class_index(common).numeral_range and len(numerals) == len(common.classes or ()):
            # An append puts new classes last, so their numbers need not rise with the numerals.
            values = np.array([*numerals.values(), np.iinfo(np.int64).min])
            return tuple(values[np.asarray(one, np.int64)] for one in numbers)
        return tuple(numbers)

    def __repr__(self) -> str:
        return f"<column {self._name!r}: {self.shape} {self.dtype}>"
