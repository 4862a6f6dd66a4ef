"""The columns that `row_key` and `real_key` add.

A user's function that could reorder the rows gets these among its columns, and must return them. Nothing else could
tell which of its results belongs to which row.
"""

from collections.abc import Mapping
from typing import TypeAlias, TypeGuard

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array

Keys: TypeAlias = dict[str, Array]


def keyed(batch: object, keys: Keys) -> object:
    """Return a dict of columns, or a list of dicts, with the keys added."""
    if not keys:
        return batch
    if not isinstance(batch, list):
        return _added(batch, keys)
    rows = zip(batch, *(values.tolist() for values in keys.values()), strict=True)
    return [_added(row, dict(zip(keys, own, strict=True))) for row, *own in rows]


def _added(columns: object, keys: Mapping[str, Array | int]) -> dict[str, object]:
    if not isinstance(columns, Mapping):
        raise InputError(
            f"row_key and real_key need rows that are dicts, not {type(columns).__name__}s. Make dicts with map."
        )
    if taken := keys.keys() & columns.keys():
        name = taken.pop()
        argument = "real_key" if np.asarray(keys[name]).dtype == bool else "row_key"
        raise InputError(f"{argument}={name!r} is the name of a column or field. Choose another.")
    return {**columns, **keys}


def lent(batch: object, keys: Keys) -> object:
    """Return a batch for a user's function, with copies of the keys, which it may shuffle in place."""
    return keyed(batch, {name: values.copy() for name, values in keys.items()})


def taken_back(batch: object, keys: Keys, function: str) -> tuple[object, Keys]:
    """Return a function's result without the keys, and the keys in the order of its rows."""
    if not keys:
        return batch, keys
    rest: object
    if isinstance(batch, Mapping) and keys.keys() <= batch.keys():
        found = {name: batch[name] for name in keys}
        rest = _without(batch, keys)
    elif _are_rows_with(batch, keys):
        found = {name: [row[name] for row in batch] for name in keys}
        rest = [_without(row, keys) for row in batch]
    else:
        name = next(iter(keys))
        cells = f"[row[{name!r}] for row in rows]" if function == "collate_fn" else f"batch[{name!r}]"
        raise InputError(
            f"The {function} gets the columns {listing(keys)} of row_key and real_key, and must return them in a dict "
            f"with the others, since it may have reordered the rows. Add each, as in {{..., {name!r}: {cells}}}."
        )
    return rest, {name: _reordering(name, found[name], keys[name], function) for name in keys}


def _reordering(name: str, returned: object, given: Array, function: str) -> Array:
    values = np.array(returned.tolist() if hasattr(returned, "tolist") else returned).reshape(-1)
    if values.dtype.kind not in "biuf" or not np.array_equal(np.sort(values), np.sort(given)):
        raise InputError(
            f"With row_key or real_key, the {function} must return as many rows as it gets ({len(given)}), "
            f"and may reorder the values of {name!r} but not change them."
        )
    return values.astype(given.dtype)


def _are_rows_with(batch: object, keys: Keys) -> TypeGuard[list[Mapping[str, object]]]:
    return isinstance(batch, list) and all(
        isinstance(row, Mapping) and keys.keys() <= row.keys() for row in batch
    )


def _without(batch: Mapping[str, object], keys: Keys) -> dict[str, object]:
    return {name: value for name, value in batch.items() if name not in keys}
