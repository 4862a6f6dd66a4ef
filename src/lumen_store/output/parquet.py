"""Parquet files."""

from collections.abc import Callable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lumen_store.engine.node import Node
from lumen_store.output.arrow import has_arrow_type, record_batches
from lumen_store.output.refusal import refusal

_GROUP_BYTES = 8 << 20


def write(node: Node, file: BinaryIO, advance: Callable[[int], None]) -> None:
    """Write all rows."""
    for name, column in node.columns.items():
        if not has_arrow_type(column):
            raise refusal(".parquet", name, f"cells of {column!r}", ".npz")
    batches = record_batches(node, named=True)
    with pq.ParquetWriter(file, batches.schema, write_page_checksum=True) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            advance(len(batch))
            if (size := size + batch.nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
