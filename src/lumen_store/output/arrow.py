"""A dataset as a stream of Arrow record batches."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, is_string, sparse_width
from lumen_store.core.spans import DType, edges_of
from lumen_store.engine.batch import as_ragged, collate
from lumen_store.engine.conform import handed_out, no_cells
from lumen_store.engine.csr import canonical, from_sparse
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.output.typed import has_names, in_common_units

# Arrow counts days in 32 bits, and Parquet turns seconds into milliseconds.
_FARTHEST: dict[DType, int] = {np.dtype("M8[D]"): 2**31 - 1, np.dtype("M8[s]"): 2**63 // 1000}


def record_batches(node: Node, *, named: bool = False) -> pa.RecordBatchReader:
    """Return a reader. Cells become nested lists, and class names the field metadata `classes`.

    A sparse row becomes a struct of the lists `indices` and `values`, with the field metadata `width`.
    With `named`, a column of one class a row becomes a dictionary of the names, in which -1 is null.
    """
    if not (columns := node.columns):
        raise InputError(
            "Only a dataset with known columns goes to Arrow. Declare them with map(fn, columns=...)."
        )
    names = {
        name: pa.array(one.classes, pa.string()) for name, one in columns.items() if named and has_names(one)
    }

    def array(name: str, cells: Any) -> pa.Array:
        if name in names:
            return pa.DictionaryArray.from_arrays(
                pa.array(cells.astype(np.int32), mask=cells < 0), names[name]
            )
        return _array(name, columns[name], cells)

    fields = [
        pa.field(
            name,
            array(name, handed_out(column, no_cells(column))).type,
            metadata=_metadata(column),
        )
        for name, column in columns.items()
    ]
    schema = pa.schema(fields)
    batches = (
        pa.record_batch([array(name, batch[name]) for name in columns], schema=schema)
        for batch in (collate(block) for _, block in scan(node))
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _metadata(column: Column) -> dict[str, str] | None:
    if column.sparse:
        return {"width": str(sparse_width(column))}
    return {"classes": json.dumps(column.classes)} if column.classes else None


def has_arrow_type(column: Column) -> bool:
    """Say whether a column can go to Arrow."""
    return not column.shape if is_string(column) else bool(column.dtype.kind != "c")


def _array(name: str, column: Column, cells: Any) -> pa.Array:
    if not has_arrow_type(column):
        raise InputError(
            f"Arrow has no type for column {name!r}, {column!r}. Leave it out with select(columns=...)."
        )
    if is_string(column):
        return pa.array(cells.tolist(), pa.large_string() if column.dtype is str else pa.large_binary())
    if column.sparse:
        rows = canonical(from_sparse(cells))
        lists = [pa.LargeListArray.from_arrays(rows.offsets, one) for one in (rows.indices, rows.values)]
        return pa.StructArray.from_arrays(lists, ["indices", "values"])
    cells = as_ragged(cells)
    values = in_common_units(name, cells.values)
    farthest = _FARTHEST.get(values.dtype)
    if farthest and (np.abs(values[~np.isnat(values)].view(np.int64)) > farthest).any():
        raise InputError(
            f"Column {name!r} has a date too far away for Arrow. Export it to .npz, or leave it out."
        )
    array = pa.array(values)
    for axis, size in reversed(list(enumerate(column.shape))):
        lengths = np.repeat(cells.shapes[:, axis], cells.shapes[:, :axis].prod(axis=1))
        fixed = pa.FixedSizeListArray.from_arrays
        array = fixed(array, size) if size else pa.LargeListArray.from_arrays(edges_of(lengths), array)
    return array
