"""One column of a dataset, as a lazy array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from lumen_store.core.errors import InputError, RowIndexError
from lumen_store.core.origins import coded_columns, origin_of, with_origin
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column, is_string, is_variable, require_columns
from lumen_store.core.spans import Array, Index
from lumen_store.engine.batch import collate, rows_of
from lumen_store.engine.conform import infer_column
from lumen_store.engine.csr import is_sparse
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.engine.resolved import Resolved
from lumen_store.engine.rowsets import one_row, row_numbers
from lumen_store.views.cell_parts import split_index, take_part
from lumen_store.views.comparing import comparable

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = (np.equal, np.not_equal, *_ORDERINGS)


def column_named(node: Node, name: str) -> Column:
    """Return a column as declared or, where none are, as its first rows suggest."""
    if schema := node.columns:
        return schema[require_columns([name], schema)[0]]
    sample = collate(take(node, np.arange(min(len(node), 16))))
    require_columns(name, sample if isinstance(sample, dict) else {})
    return infer_column(name, sample[name])


def columns_of(node: Node) -> dict[str, Column]:
    """Return all columns as declared or, where none are, as the first rows suggest."""
    if node.columns:
        return dict(node.columns)
    sample = collate(take(node, np.arange(min(len(node), 16))))
    return (
        {name: infer_column(name, cells) for name, cells in sample.items()}
        if isinstance(sample, dict)
        else {}
    )


def _read(operands: Sequence[ArrayLike]) -> list[ArrayLike]:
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
        column: Its `Column`.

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
        self._node, self._name, self.column = node, name, column
        self.shape: tuple[Any, ...] = (len(node), *column.shape)
        self.ndim = len(self.shape)
        self._view: Resolved | None = None
        text = np.dtypes.StringDType() if column.dtype is str else np.dtype(object)
        self.dtype: np.dtype[Any] = text if is_string(column) else column.dtype

    def __getstate__(self) -> dict[str, object]:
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
        again: slice | int | Index
        if isinstance(first, slice):
            start, stop, step = first.indices(len(self))
            view = self._mapped(start, stop) if step == 1 and start < stop else None
            if view is not None:
                return view[(slice(None), *rest)]
            rows, again = np.arange(start, stop, step), slice(None)
        elif np.ndim(first) == 0:
            rows, again = row_numbers(one_row(first), len(self)), 0
        else:
            given = np.asarray(first)
            rows = row_numbers(given if given.dtype == bool else given.reshape(-1), len(self))
            if given.ndim == 1 and not rest:
                return self._take(rows)
            again = np.arange(len(rows)).reshape(-1 if given.dtype == bool else given.shape)
        found = self._parts(rows, again, rest) if rest else None
        return self._whole_cells(rows, again, rest) if found is None else found

    def _mapped(self, start: int, stop: int) -> Array | None:
        view = self._node.mapped_slice(self._name, start, stop)
        is_coded = view is not None and coded_columns({self._name: self.column})
        return with_origin(view, self.column) if is_coded else view

    def _parts(self, rows: Index, again: slice | int | Index, rest: list[Any]) -> Array | None:
        """Read only what `rest` touches of some cells, where that can be done. `again` indexes the rows."""
        split = (
            split_index(rest, self.shape[1:])
            if self._node.is_plain and not is_variable(self.column)
            else None
        )
        if split is None:
            return None
        part, within = split
        shape = (len(rows), *map(len, part))
        self._view = self._view or self._node.resolve((self._name,))
        found = take_part(self._view, self._name, rows, part) if all(shape) else np.empty(shape, self.dtype)
        return None if found is None else found[(again, *within)]

    def _whole_cells(self, rows: Index, again: slice | int | Index, rest: list[Any]) -> object:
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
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

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic and comparisons read the whole column. A column of classes compares with their names."""
        if any(isinstance(out, ColumnArray) for out in options.get("out", ())):
            raise InputError(
                f"Column {self._name!r} can't be changed in place. Use update, or add_column(..., overwrite=True)."
            )
        if ufunc in _COMPARISONS:
            return getattr(ufunc, method)(
                *self._comparable(inputs, is_ordering=ufunc in _ORDERINGS), **options
            )
        return getattr(ufunc, method)(*_read(inputs), **options)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Any, options: Any
    ) -> Any:
        """NumPy's functions read the whole column. `isin` finds classes by name, as `==` does."""
        if function is np.isin:
            options = dict(zip(("element", "test_elements"), args, strict=False)) | options
            pair = [options.pop("element"), options.pop("test_elements")]
            pair = [list(one) if isinstance(one, Set) else one for one in pair]
            return np.isin(*self._comparable(pair, is_ordering=False), *args[2:], **options)
        # The function as it runs for any object that is not an array of NumPy's.
        return np.ndarray.__array_function__(np.empty(0), function, (np.ndarray,), args, options)

    def _comparable(self, operands: Sequence[ArrayLike], *, is_ordering: bool) -> list[Any]:
        """Read the operands. Where one is a column of classes, they become numbers that mean the same."""
        if not any(isinstance(one, ColumnArray) and one.column.classes for one in operands):
            return _read(operands)
        sources = [one.column if isinstance(one, ColumnArray) else origin_of(one) for one in operands]
        return comparable(self._name, _read(operands), sources, is_ordering=is_ordering)

    def __repr__(self) -> str:
        return f"<column {self._name!r}: {self.shape} {self.dtype}>"
