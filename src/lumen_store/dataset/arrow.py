"""A dataset as a stream of Arrow record batches."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.dataset.batch import as_ragged, collate
from lumen_store.dataset.conform import handed_out, no_cells
from lumen_store.dataset.node import Node
from lumen_store.dataset.reading import scan
from lumen_store.errors import InputError
from lumen_store.schema import Column, is_string
from lumen_store.spans import edges_of


def record_batches(node: Node) -> Any:
    """Return a reader. Cells become nested lists, and class names the field metadata `classes`."""
    if not (columns := node.columns):
        raise InputError(
            "Only a dataset with known columns goes to Arrow. Declare them with map(fn, columns=...)."
        )
    fields = [
        pa.field(
            name,
            _array(name, column, handed_out(column, no_cells(column))).type,
            metadata=column.classes and {"classes": json.dumps(column.classes)},
        )
        for name, column in columns.items()
    ]
    schema = pa.schema(fields)
    batches = (
        pa.record_batch(
            [_array(name, column, batch[name]) for name, column in columns.items()], schema=schema
        )
        for batch in (collate(block) for _, block in scan(node))
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _array(name: str, column: Column, cells: Any) -> Any:
    if (is_string(column) and column.shape) or (not is_string(column) and column.dtype.kind == "c"):
        raise InputError(
            f"Arrow has no type for column {name!r}, {column!r}. Leave it out with select(columns=...)."
        )
    if is_string(column):
        return pa.array(cells.tolist(), pa.large_string() if column.dtype is str else pa.large_binary())
    cells = as_ragged(cells)
    values = cells.values
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] not in ("s", "ms", "us", "ns"):
        days = values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in "YMWD"
        values = values.astype(f"{values.dtype.kind}8[{'D' if days else 's'}]")
    array = pa.array(values)
    for axis, size in reversed(list(enumerate(column.shape))):
        lengths = np.repeat(cells.shapes[:, axis], cells.shapes[:, :axis].prod(axis=1))
        fixed = pa.FixedSizeListArray.from_arrays
        array = fixed(array, size) if size else pa.LargeListArray.from_arrays(edges_of(lengths), array)
    return array
