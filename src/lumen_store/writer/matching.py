"""Rows from elsewhere, fitted to a store's columns: classes go by name, and absent columns are missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lumen_store.classes import is_numeral, misleading_numerals
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.dataset.batch import collate, size_of
from lumen_store.dataset.conform import handed_out
from lumen_store.dataset.csr import is_sparse
from lumen_store.dataset.reading import scan
from lumen_store.errors import InputError, warn
from lumen_store.ragged import Ragged
from lumen_store.schema import MISSING_CLASS, Batch, Column, dtype_name, listing, type_name
from lumen_store.spans import Array
from lumen_store.writer.blocks import missing_value, repeated


def described_batches(table: Any) -> tuple[Mapping[str, Column], Mapping[str, Any], Iterator[Batch]]:
    """Return the columns that a dataset or a data frame declares, the attributes that hold for them, and its rows."""
    if isinstance(table, Dataset):
        node = node_of(table)
        return node.columns, node.attrs if node.is_plain else {}, (collate(items) for _, items in scan(node))
    import pyarrow as pa

    columns, batch, arrow = {}, {}, pa.table(table).unify_dictionaries()
    for name in (name for name in arrow.column_names if not name.startswith("__index_level_")):
        cells = arrow[name].combine_chunks()
        if pa.types.is_dictionary(cells.type):
            columns[name] = Column(np.int64, classes=cells.dictionary.to_pylist())
            cells = cells.indices.cast(pa.int64()).fill_null(MISSING_CLASS)
        elif cells.type in (pa.string(), pa.large_string(), pa.string_view()):
            cells = cells.cast(pa.large_string()).fill_null("")
        batch[name] = cells.to_numpy(zero_copy_only=False)
    return columns, {}, iter([batch])


def matched(
    batch: Batch,
    source: Mapping[str, Column],
    columns: Mapping[str, Column],
    absent: Iterable[str],
    where: str,
) -> tuple[Batch, dict[str, Column]]:
    """Return a batch of `source` in the numbering of `columns`, with those that are `absent` filled in.

    The columns are returned too, with the classes that they gain.
    """
    if unknown := [name for name in batch if name not in columns]:
        raise InputError(
            f"{where} has no column {listing(unknown)}; its columns are {listing(columns)}. Convert with the options "
            "that made it, such as label= and pack=; leave these out with columns=; "
            "or first add them to it with add_column."
        )
    batch, columns, count = dict(batch), dict(columns), size_of(batch)
    for name, cells in batch.items():
        own = source.get(name)
        if columns[name].classes is not None:
            batch[name], columns[name] = renumbered(name, cells, own, columns[name], where, grow=True)
        elif own and own.classes is not None:  # The store has the names themselves, as text or as numbers.
            batch[name] = _spelled(name, cells, own.classes, columns[name], where)
    for name in absent:
        if (value := missing_value(columns[name])) is None:
            raise InputError(
                f"{where}: the new rows lack the column {name!r}, and {type_name(columns[name])} has no missing "
                "value. Give them that column, or drop it from the store."
            )
        batch[name] = repeated(name, columns[name], value, count, where)
    return batch, columns


def renumbered(
    name: str, cells: Any, source: Column | None, column: Column, where: str, *, grow: bool
) -> tuple[Any, Column]:
    """Return classes, text or whole numbers as the numbers of a column's classes, and that column.

    It may `grow` by the names that it lacks. Where none of its classes is a numeral, a number is a class's number.
    """
    cells = handed_out(source, cells) if source else cells
    if is_sparse(cells):
        raise InputError(f"{where}: column {name!r} is sparse, and so can't have classes.")
    if isinstance(cells, Ragged):
        values, column = renumbered(name, cells.values, source, column, where, grow=grow)
        return Ragged(values, cells.offsets, cells.shapes), column
    known, label = column.classes or (), f"{where}: column {name!r}"
    names, codes, are_numbers = _names_and_codes(np.asarray(cells), source, label)
    used = np.isin(np.arange(len(names)), codes)
    numbers = {one: number for number, one in enumerate(known)}
    if known and all(map(is_numeral, names)) and not any(map(is_numeral, known)):
        if grow and names and not are_numbers:
            raise InputError(
                f"{label} has the classes {listing(known)}, but the new rows have {listing(names)}. If those are "
                f"numbers of classes, say which is which: classes={{{name!r}: [the names of 0, 1, ...]}}."
            )
        numbers, grow = {str(number): number for number in range(MISSING_CLASS, len(known))}, False
    elif are_numbers and grow and misleading_numerals(known):
        warn(
            f"{label}: its classes are named by numerals, so the new rows' whole numbers are taken as those names, "
            "and not as the classes' numbers. Give them as text or as categories to say so."
        )
    if new := [
        one for one, is_used in zip(names, used, strict=True) if one not in numbers and (grow or is_used)
    ]:
        if not grow:
            raise InputError(
                f"{label} has the values {listing(new)}, which are not among its classes {listing(known)}."
            )
        column = _grown(column, new, label)
        numbers |= {one: number for number, one in enumerate(new, len(known))}
    return np.array([*(numbers.get(one, MISSING_CLASS) for one in names), MISSING_CLASS])[codes], column


def _names_and_codes(values: Array, source: Column | None, label: str) -> tuple[Sequence[str], Array, bool]:
    """Return names, each value's place among them or -1, and whether the names were whole numbers."""
    if source and source.classes is not None and values.dtype.kind in "iu":
        return source.classes, values, False
    places: dict[str, int] = {}
    flat = values.reshape(-1).tolist()
    codes = [
        MISSING_CLASS
        if one is None or one == "" or one != one
        else places.setdefault(_name_of(one, label), len(places))
        for one in flat
    ]
    return list(places), np.array(codes, np.int64).reshape(values.shape), values.dtype.kind in "iuf"


def _name_of(value: Any, label: str) -> str:
    if not isinstance(value, str | int | float):
        raise InputError(f"{label} has classes, and {value!r:.80} is no name of one.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _grown(column: Column, new: Sequence[str], label: str) -> Column:
    known = column.classes or ()
    plain = {one.strip().casefold(): one for one in known}
    for one in (one for one in new if one.strip().casefold() in plain):
        warn(
            f"{label} gains the class {one!r} beside {plain[one.strip().casefold()]!r}. Are they meant to differ?"
        )
    if len(known) + len(new) - 1 > np.iinfo(column.dtype).max:
        raise InputError(
            f"{label} is {column.dtype}, which can't number {len(known) + len(new):,} classes. "
            "Write it again in a wider type, with add_column(..., column=..., overwrite=True)."
        )
    return Column(column.dtype, column.shape, classes=(*known, *new), channel_axis=column.channel_axis)


def _spelled(name: str, cells: Any, classes: Sequence[str], column: Column, where: str) -> Any:
    if column.dtype is str:
        return np.array([*classes, ""], np.dtypes.StringDType())[np.asarray(cells)]
    if isinstance(cells, Ragged) or not all(map(is_numeral, classes)):
        raise InputError(
            f"{where}: column {name!r} is {dtype_name(column)} with no classes, but the new rows have the classes "
            f"{listing(classes)}. Give it its classes first, with add_column(..., column=..., overwrite=True)."
        )
    numbers = [int(one.partition(".")[0]) for one in classes]
    return np.array([*numbers, np.nan], object)[np.asarray(cells)]
