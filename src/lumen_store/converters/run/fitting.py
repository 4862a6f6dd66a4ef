"""How the columns of rows that are to be appended are fitted to a store's, before any row is read."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from lumen_store.converters.names import folded, names_of
from lumen_store.converters.source import SourceInfo
from lumen_store.converters.tables.options import TableOptions
from lumen_store.core.classes import class_index
from lumen_store.core.joining import with_classes
from lumen_store.core.schema import Column, element_dtype, is_string, meaning_of, with_meaning
from lumen_store.dataset import open as open_store
from lumen_store.format.manifest import Manifest


def as_listed(
    options: TableOptions, columns: Mapping[str, Column], stored: Mapping[str, Column]
) -> dict[str, Column]:
    """Return the source's columns. A pack whose members are listed one by one may have other names for them."""
    found = dict(columns)
    for name, listed in (options.pack or {}).items():
        if name not in stored or name not in columns:
            continue
        meaning = meaning_of(columns[name])
        old = list(map(folded, meaning_of(stored[name]).members))
        new = list(map(folded, meaning.members))
        is_listed = new == list(map(folded, names_of("pack", listed))) and len(old) == len(new)
        if is_listed and all(one == other or one not in old for one, other in zip(new, old, strict=True)):
            found[name] = with_meaning(columns[name], replace(meaning, members=()))
    return found


def _keeps_values(name: str, stored: Column, new: Column) -> bool:
    """Say whether a label whose classes are its values gets numbers that can't be classes."""
    is_numbers = new.classes is None and not is_string(new) and new.dtype.kind in "iuf"
    return name == "label" and is_numbers and class_index(stored).are_own_numbers


def read_as_stored(options: TableOptions, info: SourceInfo, stored: Mapping[str, Column]) -> TableOptions:
    """Return options under which a table's columns are read as the store has them, and not as they would be guessed.

    A cell that does not fit is then refused by the table's reader, which knows its line.
    """
    dtypes, categorical = {}, []
    for name, guessed in info.columns.items():
        column = stored.get(name, guessed)
        if guessed.classes is not None or guessed.shape or column.shape or column == guessed:
            continue
        if _keeps_values(name, column, guessed):
            continue
        if column.classes is not None:
            categorical.append(name)
        elif (
            str in (column.dtype, guessed.dtype)
            or (column.dtype == "float64" and guessed.dtype == "float32")
            or _would_round(column, guessed)
        ):
            dtypes[name] = column.dtype
    if dtypes:
        options = replace(options, dtypes={**dtypes, **(options.dtypes or {})})
    if categorical:
        options = replace(options, categorical=[*names_of("categorical", options.categorical), *categorical])
    return options


def _would_round(stored: Column, new: Column) -> bool:
    return not is_string(stored) and element_dtype(stored).kind in "biu" and element_dtype(new).kind == "f"


def _is_narrower(stored: Column, new: Column) -> bool:
    if stored.classes is not None or is_string(stored) or is_string(new) or stored.sparse:
        return False
    return stored.dtype.kind in "biu" and stored.dtype != new.dtype and np.can_cast(stored.dtype, new.dtype)


def wider_columns(
    store: str, manifest: Manifest, info: SourceInfo, asked: Collection[str]
) -> dict[str, Column]:
    """Return the stored columns that must change type: as `dtypes` has `asked`, or to keep a label's values."""
    wider = {}
    for name in (manifest.columns.keys() & info.columns.keys()) - manifest.marks.keys():
        old, new = manifest.columns[name].column, info.columns[name]
        if name not in asked and _keeps_values(name, old, new):
            has_gaps = open_store(store).stats(name).missing
            wider[name] = with_classes(
                old, None, np.float64 if has_gaps else np.result_type(new.dtype, np.int64)
            )
        elif name in asked and _is_narrower(old, new):
            wider[name] = with_classes(old, None, new.dtype)
    return wider
