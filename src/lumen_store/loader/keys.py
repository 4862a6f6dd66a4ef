"""The columns that `row_key` and `real_key` add, and how they stay with their rows through a user's code."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.engine.batch import rows_of

Keys: TypeAlias = dict[str, Array]


def keyed(batch: Any, keys: Mapping[str, Any]) -> Any:
    """Return a dict of columns, or a list of dicts, with the keys added."""
    if not keys:
        return batch
    if isinstance(batch, list) and all(np.ndim(values) for values in keys.values()):
        return [keyed(row, own) for row, own in zip(batch, rows_of(keys), strict=True)]
    if not isinstance(batch, Mapping):
        raise InputError(
            f"row_key and real_key need rows that are dicts, not {type(batch).__name__}s. Make dicts with map."
        )
    for name in keys.keys() & batch.keys():
        argument = "real_key" if np.asarray(keys[name]).dtype == bool else "row_key"
        raise InputError(f"{argument}={name!r} is the name of a column or field. Choose another.")
    return {**batch, **keys}


def through(batch: Any, keys: Keys) -> Any:
    """Return a batch for a user's function, with copies of the keys if it can hold them."""
    if isinstance(batch, Mapping):
        return keyed(batch, {name: values.copy() for name, values in keys.items()})
    if keys and _is_dicts(batch):
        return keyed(batch, {name: values.tolist() for name, values in keys.items()})
    return batch


def unkeyed(batch: Any, keys: Keys, function: str) -> tuple[Any, Keys]:
    """Take the keys out of a function's result. None are returned unless it has them all."""
    if not keys or not (isinstance(batch, Mapping) or _is_dicts(batch)):
        return batch, {}
    if isinstance(batch, Mapping):
        found = {name: batch[name] for name in keys if name in batch}
        rest: Any = _without(batch, keys)
    else:
        found = {name: [row[name] for row in batch] for name in keys if all(name in row for row in batch)}
        rest = [_without(row, keys) for row in batch]
    returned = {}
    for name, cells in found.items():
        values = np.array(cells.tolist() if hasattr(cells, "tolist") else cells).reshape(-1)
        if values.dtype.kind not in "biuf" or not np.array_equal(np.sort(values), np.sort(keys[name])):
            raise InputError(
                f"With row_key or real_key, the {function} must return as many rows as it gets ({len(keys[name])}), "
                f"and may reorder the values of {name!r} but not change them."
            )
        returned[name] = values.astype(keys[name].dtype)
    if len(returned) == len(keys):
        return rest, returned
    if any((values != keys[name]).any() for name, values in returned.items()):
        raise InputError(
            f"The {function} reorders the rows, so it must return all of {listing(keys)} with them."
        )
    return rest, {}


def following(keys: Keys, before: list[Any], after: list[Any]) -> Keys:
    """Return the keys of rows in a list that may have been sorted in place."""
    old, new = (np.array([id(row) for row in rows]) for rows in (before, after))
    if not np.array_equal(np.sort(old), np.sort(new)):
        return keys
    order = np.argsort(old, kind="stable")[np.argsort(np.argsort(new, kind="stable"))]
    return {name: values[order] for name, values in keys.items()}


def _is_dicts(batch: Any) -> bool:
    return isinstance(batch, list) and all(isinstance(row, Mapping) for row in batch)


def _without(batch: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    return {name: value for name, value in batch.items() if name not in keys}
