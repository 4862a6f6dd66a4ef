"""Rows from elsewhere, fitted to a store's columns: classes go by name, and absent columns are missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumen_store.core.classes import OWN_NUMBERS, class_index
from lumen_store.core.errors import InputError
from lumen_store.core.joining import (
    Case,
    Schema,
    are_numbers_for,
    as_classes,
    as_given,
    join,
    recoded,
    with_classes,
)
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import MISSING_CLASS, Batch, Column, listing, meaning_of, type_name, with_meaning
from lumen_store.core.spans import Array
from lumen_store.dataset.absent import missing_value, repeated
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.engine.batch import collate, size_of
from lumen_store.engine.conform import handed_out
from lumen_store.engine.csr import is_sparse
from lumen_store.engine.reading import scan
from lumen_store.views.copying import Verified, without_withheld_names
from lumen_store.views.schemas import refuse_nameless_classes, schema_of

NEW_ROWS = "the new rows"


@dataclass(frozen=True)
class Incoming:
    """What is known of rows that are to be appended.

    Attributes:
        schema: A column that it lacks has values as a user would give them.
        case: Which of their class names are the store's in another letter case.
    """

    schema: Schema
    case: Case


def described_batches(table: object, columns: Mapping[str, Column]) -> tuple[Incoming, Iterator[Batch]]:
    """Return what a dataset or a data frame declares, and its rows, for a store that has `columns`."""
    if isinstance(table, Dataset):
        node = node_of(table)
        refuse_nameless_classes(node, columns)
        schema = schema_of(node, NEW_ROWS)
        if not columns:  # The store takes the dataset's columns, as a copy does.
            schema = replace(schema, columns=without_withheld_names(node, schema.columns))
        return Incoming(schema, Case.WORDS), (collate(items) for _, items in scan(Verified(node)))
    import pyarrow as pa

    declared, batch, arrow = {}, {}, pa.table(table).unify_dictionaries()
    for name in (name for name in arrow.column_names if not name.startswith("__index_level_")):
        cells = arrow[name].combine_chunks()
        if pa.types.is_dictionary(cells.type):
            declared[name] = Column(np.int64, classes=cells.dictionary.to_pylist())
            cells = cells.indices.cast(pa.int64()).fill_null(MISSING_CLASS)
        elif cells.type in (pa.string(), pa.large_string(), pa.string_view()):
            cells = cells.cast(pa.large_string()).fill_null("")
        elif name in columns and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            declared[name] = Column(cells.type.to_pandas_dtype())
        batch[name] = cells.to_numpy(zero_copy_only=False)
    return Incoming(Schema(NEW_ROWS, declared), Case.WORDS_OR_REFUSE), iter([batch])


def met(store: Schema, source: Schema) -> Schema:
    """Return the store's schema once it has rows of `source`. New classes come later, with the rows that have them."""
    plain = {name: column for name, column in source.columns.items() if column.classes is None}
    # A map may have brought its rows into line with the store's.
    return join(store, [replace(source, columns=plain, attrs={} if source.is_mapped else source.attrs)])


def matched(
    batch: Mapping[str, object],
    incoming: Incoming,
    columns: Mapping[str, Column],
    store: Schema,
    absent: Iterable[str],
) -> tuple[Batch, dict[str, Column]]:
    """Return a batch as `columns` have it, with those that are `absent` filled in. `store` is what `met` gave.

    The columns are returned too, with the classes that they gain.
    """
    where = store.name
    if unknown := [name for name in batch if name not in columns]:
        raise InputError(
            f"{where} has no column {listing(unknown)}; its columns are {listing(columns)}. Convert with the options "
            "that made it, such as label= and pack=; leave these out with columns=; "
            "or first add them to it with add_column."
        )
    batch, columns = dict(batch), dict(columns)
    count = size_of(batch)
    for name, cells in batch.items():
        source, column = incoming.schema.columns.get(name), columns[name]
        if column.classes is not None:
            batch[name], columns[name] = _with_new_classes(name, cells, column, incoming, where)
        elif source is not None:
            target = with_meaning(column, meaning_of(store.columns.get(name, column)))
            batch[name] = recoded(name, cells, source, target)
    for name in absent:
        value = missing_value(columns[name])
        if value is None:
            raise InputError(
                f"{where}: the new rows lack the column {name!r}, and {type_name(columns[name])} has no missing "
                "value. Give them that column, or drop it from the store."
            )
        batch[name] = repeated(name, columns[name], value, count, where)
    return batch, columns


def named(name: str, cells: Any, source: Column | None) -> tuple[object, Column]:
    """Return classes, text or whole numbers as class numbers, and the column that names those."""
    cells = handed_out(source, cells) if source else cells
    if is_sparse(cells):
        raise InputError(f"Column {name!r} is sparse, and so can't have classes.")
    if source and source.classes is not None and _values(cells).dtype.kind in "iu":
        return cells, source
    return as_classes(name, cells)


def _values(cells: object) -> Array:
    return np.asarray(cells.values if isinstance(cells, Ragged) else cells)


def _with_new_classes(
    name: str, cells: object, column: Column, incoming: Incoming, where: str
) -> tuple[object, Column]:
    declared, is_numbers = incoming.schema.columns.get(name), _values(cells).dtype.kind in "iuf"
    if declared is None and is_numbers:
        return as_given(name, cells, column), column
    cells, source = named(name, cells, declared)
    were_numbers = is_numbers and source is not declared
    if were_numbers and are_numbers_for(column, source):
        return recoded(name, cells, source, column), column
    schema = join(Schema(where, {name: column}), [Schema(NEW_ROWS, {name: source})], incoming.case)
    joined = schema.columns[name]
    if joined.classes != column.classes:
        if not class_index(joined).are_own_numbers:
            if were_numbers and name == "label" and class_index(column).are_own_numbers:
                raise InputError(
                    f"{where}: the label's classes are its values, which must be whole numbers from 0 to "
                    f"{OWN_NUMBERS - 1}. To make it a plain column of numbers, append with convert(..., append=True)."
                )
            joined = _without_unused(joined, column, source.names(np.unique(_values(cells))))
        column = _grown(name, column, joined.classes or (), where)
    return recoded(name, cells, source, column, incoming.case), column


def _without_unused(joined: Column, before: Column, used: Iterable[str | None]) -> Column:
    """Leave out the new classes that no new row has. They may name people whose rows were withheld."""
    kept = {*(before.classes or ()), *used}
    return with_classes(joined, [name for name in joined.classes or () if name in kept])


def _grown(name: str, column: Column, classes: tuple[str, ...], where: str) -> Column:
    if len(classes) - 1 > np.iinfo(column.dtype).max:
        raise InputError(
            f"{where}: column {name!r} is {column.dtype}, which can't number {len(classes):,} classes. "
            "Write it again in a wider type, with add_column(..., column=..., overwrite=True)."
        )
    return with_classes(column, classes)
