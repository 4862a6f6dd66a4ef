"""Which column an array was read from, so that its class numbers can be understood wherever it is taken.

The record is kept beside the array. On a subclass of dict or of ndarray, or in the dtype's metadata, it would make JAX,
torch and `np.save` treat batches differently.
"""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lumen_store.ragged import Ragged
from lumen_store.schema import Column, meaning_of
from lumen_store.spans import Array

# By the array's id. The weak reference is kept for its callback, which forgets the array when it goes.
_origins: dict[int, tuple[weakref.ref[Array], Column]] = {}


class Rows(list[Any]):
    """A list of rows, with the `columns` that they were read from, as their single numbers can't be recorded."""

    def __init__(self, rows: Iterable[Any] = (), columns: Mapping[str, Column] | None = None) -> None:
        super().__init__(rows)
        self.columns = with_origins(columns or {})


def with_origins(columns: Mapping[str, Column], names: Iterable[str] | None = None) -> dict[str, Column]:
    """Return those of some columns, or of all, whose cells another store may spell with other numbers."""
    wanted = columns if names is None else {name: columns[name] for name in names if name in columns}
    return {name: one for name, one in wanted.items() if one.classes is not None or meaning_of(one).members}


def record_origin(cells: Any, column: Column) -> None:
    """Remember the column of some cells for as long as they live."""
    array = cells.values if isinstance(cells, Ragged) else cells
    if type(array) is np.ndarray:
        key, forget = id(array), _origins.pop
        _origins[key] = weakref.ref(array, lambda _: forget(key, None)), column


def origin_of(cells: Any) -> Column | None:
    """Return the column that some cells, or those that they are a slice of, were read from."""
    array = cells.values if isinstance(cells, Ragged) else cells
    if type(array) is not np.ndarray:
        return None
    found, whole = _origins.get(id(array)), array.base
    if found is None and type(whole) is np.ndarray:
        is_slice = (whole.dtype, whole.shape[1:], whole.strides[1:]) == (
            array.dtype,
            array.shape[1:],
            array.strides[1:],
        )
        found = _origins.get(id(whole)) if is_slice else None
    return None if found is None else found[1]
