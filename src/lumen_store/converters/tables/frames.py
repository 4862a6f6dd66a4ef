"""What pandas, Polars and Hugging Face keep beside Arrow's own types, or can't put into them."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.tables.arrays import INTERVALS, as_cells, from_values, is_one_kind, unnest
from lumen_store.converters.tables.choice import distinct_names
from lumen_store.converters.tables.messages import NO_NAME
from lumen_store.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}


def flat_columns(
    fields: Iterable[pa.Field], arrays: list[pa.Array], outer: str = ""
) -> Iterator[tuple[str, pa.Array]]:
    """Yield columns by name, with each field of a struct as the column `outer.inner`."""
    for field, array in zip(fields, arrays, strict=True):
        name = outer + field.name or NO_NAME
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        # Until pandas is imported, its types are only names in a field's metadata.
        metadata = field.metadata or {}
        extension = metadata.get(b"ARROW:extension:name")
        about = metadata.get(b"ARROW:extension:metadata", "")
        if isinstance(kind, pa.ExtensionType):
            extension, about = kind.extension_name.encode(), kind.__arrow_ext_serialize__()
        if extension == b"pandas.interval":
            yield name, _intervals(unnest(array)[0], json.loads(about)["closed"])
        elif extension == b"pandas.period":
            yield name, _periods(name, unnest(array)[0], json.loads(about)["freq"])
        elif pa.types.is_struct(array.type):
            yield from flat_columns(array.type, array.flatten(), f"{name}.")
        else:
            yield name, array


def _intervals(bounds: pa.Array, closed: str) -> pa.Array:
    opening, closing = tuple(_BRACKETS[closed])
    cells = [one and f"{opening}{one['left']}, {one['right']}{closing}" for one in bounds.to_pylist()]
    return INTERVALS.wrap_array(as_cells(cells))


def _periods(name: str, ordinals: pa.Array, frequency: str) -> pa.Array:
    """Return the time at which each period starts."""
    try:
        import pandas as pd
    except ImportError as error:
        raise InputError(f"Column {name!r} holds periods, which only pandas can read. Install it.") from error
    numbers = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(numbers, freq=frequency).to_timestamp())


def range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """Return a named range index, which pandas keeps only as its bounds. They are stale if rows were cut since."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] and str(index["name"]) not in schema.names:
            values = range(index["start"], index["stop"], index["step"])
            return {str(index["name"]): values} if len(values) == rows else {}
    return {}


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names that go with the numbers in each of Hugging Face's ClassLabel columns."""

    def within(name: str, feature: Any) -> Iterator[tuple[str, list[str]]]:
        while isinstance(feature, list):
            feature = feature[0]
        kind = feature.get("_type")
        if not isinstance(kind, str):
            for key, inner in feature.items():
                yield from within(f"{name}.{key}" if name else key, inner)
        elif kind == "ClassLabel" and feature.get("names"):
            yield name, distinct_names(list(map(str, feature["names"])), [])
        elif "feature" in feature:
            yield from within(name, feature["feature"])

    about = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return dict(within("", about.get("info", {}).get("features") or {}))


def exported(data: Any) -> object:
    """Return a frame as an Arrow table, with the columns that its own export would refuse or change."""
    odd = {}
    if _is_frame(data, "pandas"):
        data = data.copy(deep=False)
        for position in range(data.shape[1]):
            cells = _odd_cells(data.iloc[:, position])
            if cells is not None:
                odd[position] = from_values(cells)
                data.isetitem(position, 0)
        table = pa.Table.from_pandas(data)
    elif _is_frame(data, "polars"):
        # Polars exports an object as its address, and has no Arrow type for 128 bits.
        for position, column in enumerate(data):
            if str(column.dtype) in ("Object", "Int128", "UInt128"):
                odd[position] = from_values(column.to_list())
                data = data.with_columns(column.is_null())
        table = pa.table(data)
    else:
        return data
    for position, array in odd.items():
        table = table.set_column(position, table.column_names[position], array)
    return table


def _is_frame(data: object, library: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), "DataFrame", ()))


def _odd_cells(column: "pd.Series") -> list[object] | None:
    if column.dtype != object and column.dtype.kind != "c" and not str(column.dtype).startswith("Sparse"):
        return None
    cells = [None if gap else cell for cell, gap in zip(column.tolist(), column.isna(), strict=True)]
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        if is_one_kind(cells) and pa.array(column).type:
            return None
    return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells]
