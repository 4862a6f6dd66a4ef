"""Rows to Arrow and back, for the peers that are built on it."""

import numpy as np
import pyarrow as pa

from benchmark.rows import Batch, Rows, Sequences


def to_table(rows: Rows, *, binary: bool = False) -> pa.Table:
    parts = []
    for _, cells, labels in rows.blocks():
        if rows.kind == "tokens":
            data = pa.ListArray.from_arrays(cells.offsets.astype(np.int32), cells.values)
        elif binary:
            data = pa.Array.from_buffers(pa.binary(rows.cell_bytes), len(cells), [None, pa.py_buffer(cells)])
        else:
            data = pa.FixedSizeListArray.from_arrays(cells.reshape(-1), cells[0].size)
        parts.append(pa.record_batch({"data": data, "label": labels}))
    return pa.Table.from_batches(parts)


def to_batch(table: pa.Table, rows: Rows) -> Batch:
    data, labels = (column.chunk(0) for column in table.combine_chunks().columns)
    if pa.types.is_fixed_size_binary(data.type):
        values = np.frombuffer(data.buffers()[1], rows.dtype)
    else:
        values = data.flatten().to_numpy()
    if rows.kind == "tokens":
        return Sequences(values, data.offsets.to_numpy()), labels.to_numpy()
    return values.reshape(-1, *rows.shape), labels.to_numpy()
