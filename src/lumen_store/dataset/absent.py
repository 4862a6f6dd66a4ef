"""Cells that have no value, and columns that end in rows which they don't store."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lumen_store.core.ragged import pick
from lumen_store.core.schema import (
    MISSING_CLASS,
    Cells,
    Column,
    cell_bytes,
    fixed_shape,
    is_string,
    is_variable,
    meaning_of,
    with_meaning,
)
from lumen_store.core.spans import Index
from lumen_store.dataset.joined import join_columns
from lumen_store.engine.conform import conform
from lumen_store.format.columns import ConvertedColumn, Facts, StoredColumn
from lumen_store.storage.context import ReadContext

_EXACT_IN_FLOATS = 1 << 53


def missing_value(column: Column) -> object:
    """Return NaN, NaT, no class or an empty cell; or `None` if the column's type has none of these."""
    if column.sparse:  # A row with no entries is zeros, which are values.
        return None
    if is_variable(column):
        return (
            column.dtype()
            if is_string(column)
            else np.empty([size or 0 for size in column.shape], column.dtype)
        )
    if column.classes is not None:
        return MISSING_CLASS if column.dtype.kind == "i" else None
    kind = column.dtype.kind
    return np.array("NaT" if kind in "Mm" else np.nan, column.dtype) if kind in "fcMm" else None


def repeated(name: str, column: Column, value: Any, count: int, where: str) -> Cells:
    """Return one cell `count` times. A single number fills a cell of fixed shape."""
    if column.shape and None not in column.shape and not np.ndim(value):
        value = np.broadcast_to(value, fixed_shape(column))
    return pick(conform(name, column, [value], where), np.zeros(count, np.int64))


def with_room_for_gaps(stored: StoredColumn) -> StoredColumn | None:
    """Return the same values in a type that has a missing value, or `None` if there is no such type."""
    facts, column = stored.facts, stored.facts.column
    if missing_value(column) is not None:
        return stored
    extremes = (facts.bounds.min, facts.bounds.max) if facts.bounds else ()
    if column.sparse or any(isinstance(one, int) and abs(one) > _EXACT_IN_FLOATS for one in extremes):
        return None
    wider = Column(
        np.int64 if column.classes else np.float64,
        column.shape,
        classes=column.classes,
        channel_axis=column.channel_axis,
    )
    wider = with_meaning(wider, meaning_of(column))
    facts = replace(facts, column=wider, row_bytes=cell_bytes(wider), bounds=None)
    return ConvertedColumn(facts, stored, np.asarray)


def padded(name: str, stored: StoredColumn, rows: int, total: int, value: object) -> StoredColumn:
    """Return a column of `rows` rows, with one value in those from there up to `total`."""
    cell = repeated(name, stored.facts.column, value, 1, "fill")

    def read(starts: Index, stops: Index, context: ReadContext) -> Cells:
        return pick(cell, np.zeros((stops - starts).sum(), np.int64))

    return _followed_by(stored, _Rest(replace(stored.facts, bounds=None, digest=total), read), rows, total)


def continued(stored: StoredColumn, rows: int, total: int, other: StoredColumn) -> StoredColumn:
    """Return a column of `rows` rows, with the cells of a longer one in those from there up to `total`."""

    def read(starts: Index, stops: Index, context: ReadContext) -> Cells:
        return other.read(starts + rows, stops + rows, context)

    return _followed_by(stored, _Rest(replace(other.facts, bounds=None), read), rows, total)


def _followed_by(stored: StoredColumn, rest: _Rest, rows: int, total: int) -> StoredColumn:
    return join_columns(rest.facts.column, [stored, rest], [None, None], np.array([0, rows, total]))


class _Rest(StoredColumn):
    """Rows that a function gives."""

    def __init__(self, facts: Facts, read: Callable[[Index, Index, ReadContext], Cells]) -> None:
        super().__init__(facts)
        self._read = read

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        return self._read(starts, stops, context)

    def configure(self, access: str) -> None:
        """It has no files of its own."""

    def stored_bytes(self) -> int:
        return 0
