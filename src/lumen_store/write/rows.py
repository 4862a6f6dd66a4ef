"""Collects single rows into batches."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lumen_store.core.ragged import Ragged, from_strings, join
from lumen_store.core.schema import Cells, Column, cell_bytes, fixed_shape, is_string, is_variable
from lumen_store.engine.conform import check_names, conform

_BYTES = 4 << 20
_ROWS = 4096
_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
_Checker = Callable[[Any], Any]


class RowBuffer:
    """A row counts only once all of its cells are in, so a refused one leaves no trace."""

    def __init__(self, columns: Mapping[str, Column], where: str, first_row: int) -> None:
        self.count = 0
        self.first_row = first_row
        self._columns, self._where = columns, where
        self._capacity = max(1, min(_ROWS, _BYTES // max(sum(map(cell_bytes, columns.values())), 1)))
        self._variable_bytes = 0
        self._slots: dict[str, Any] = {
            name: [None] * self._capacity
            if is_variable(column)
            else np.empty((self._capacity, *fixed_shape(column)), column.dtype)
            for name, column in columns.items()
        }
        self._checks = [
            (name, self._slots[name], self._checker(name, column)) for name, column in columns.items()
        ]

    def add(self, row: Mapping[str, object]) -> bool:
        """Copy a row in, and say whether the buffer is now full."""
        if type(row) is not dict or row.keys() != self._slots.keys():
            check_names(row, self._columns, f"{self._where}: row {self.first_row + self.count:,}")
        for name, slots, check in self._checks:
            slots[self.count] = check(row[name])
        self.count += 1
        return self.count == self._capacity or self._variable_bytes > _BYTES

    def drain(self) -> dict[str, Cells]:
        """Return the rows in the stored form, valid until the next `add`."""
        batch: dict[str, Cells] = {}
        for name, column in self._columns.items():
            cells = self._slots[name][: self.count]
            if is_variable(column):
                joined = join if column.sparse else from_strings if is_string(column) else Ragged.from_list
                cells = joined(cells)
                self._slots[name][: self.count] = [None] * self.count
            batch[name] = cells
        self.first_row += self.count
        self.count = self._variable_bytes = 0
        return batch

    def _checker(self, name: str, column: Column) -> _Checker:
        """Return a function from a user's cell to a slot's. The commonest cells skip `conform`."""
        dtype, shape = column.dtype, column.shape

        def checked(cell: object) -> Any:
            cells = cell[None] if isinstance(cell, np.ndarray) else [cell]
            return conform(name, column, cells, self._where, self.first_row + self.count)[0]

        def variable(cell: Any) -> object:
            plain = type(cell) is np.ndarray and cell.dtype == dtype and column.classes is None
            if type(cell) is dtype and len(cell) < _BYTES and cell.isascii():
                stored = cell.encode() if dtype is str else cell
            elif is_string(column):
                stored = checked(cell).tobytes()
            else:
                stored = np.array(
                    cell
                    if plain and shape == (None,) and cell.ndim == 1 and cell.nbytes < _BYTES
                    else checked(cell)
                )
            self._variable_bytes += getattr(stored, "nbytes", None) or len(stored)
            return stored

        def sparse(cell: object) -> object:
            row = checked(cell)  # A copy, as indexing one sparse row makes.
            self._variable_bytes += row.values.nbytes + row.indices.nbytes
            return row

        if is_variable(column):
            return sparse if column.sparse else variable
        return _fixed_checker(column, checked)


def _fixed_checker(column: Column, checked: _Checker) -> _Checker:
    dtype, shape = column.dtype, column.shape
    if shape and column.classes is None:
        return lambda cell: (
            cell
            if type(cell) is np.ndarray and cell.dtype == dtype and cell.shape == shape
            else checked(cell)
        )
    if not shape and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if column.classes is not None:
            low, high = max(low, -1), len(column.classes) - 1
        return lambda cell: cell if type(cell) in _INTEGERS and low <= cell <= high else checked(cell)
    if not shape and dtype.kind == "f":
        most = float(np.finfo(dtype).max)
        return lambda cell: (
            cell if isinstance(cell, float | np.floating) and -most <= float(cell) <= most else checked(cell)
        )
    return lambda cell: (
        cell if not shape and type(cell) is dtype.type and cell.dtype == dtype else checked(cell)
    )
