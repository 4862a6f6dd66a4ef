"""Digests of a table's values, which a copy in any format shares."""

from __future__ import annotations

import zlib

import numpy as np

from lumen_store.core.ragged import Ragged
from lumen_store.core.spans import Index, edges_of
from lumen_store.dataset.table import Table
from lumen_store.storage.context import STREAMING

_SAMPLED_ROWS = 8
_HASHED_BYTES = 8 << 20  # At a time.


def sample_digest(table: Table, name: str, count: int = _SAMPLED_ROWS, *, length: int | None = None) -> str:
    """Return a hash of a few rows of a column, or of a few of its first `length`."""
    import hashlib

    length = table.rows if length is None else length
    rows = np.unique(np.linspace(0, length - 1, min(length, count)).astype(np.int64))
    return hashlib.sha256(_stored_bytes(table, name, rows)).hexdigest()[:16]


def whole_digest(table: Table, name: str, length: int) -> int:
    """Return a checksum of a column's first `length` values."""
    step = max(1, int(_HASHED_BYTES / max(table.columns[name].facts.row_bytes, 8)))
    digest = 0
    for start in range(0, length, step):
        rows = np.arange(start, min(start + step, length))
        digest = zlib.crc32(_stored_bytes(table, name, rows), digest)
    return digest


def can_sample(table: Table, name: str) -> bool:
    """Say whether a table has a column, be it only as it is stored."""
    if _joins_foreign_files(table):
        return all(can_sample(part, name) for part in table.parts)
    return name in table.columns or name in table.undecoded


def _joins_foreign_files(table: Table) -> bool:
    return bool(table.parts) and table.format_version is None


def _stored_bytes(table: Table, name: str, rows: Index) -> bytes:
    """Return the stored values of some rising rows."""
    if _joins_foreign_files(table):  # Each may store them in its own way.
        edges = edges_of(np.array([part.rows for part in table.parts], np.int64))
        owners = np.searchsorted(edges, rows, "right") - 1
        return b"".join(
            _stored_bytes(table.parts[owner], name, rows[owners == owner] - edges[owner])
            for owner in np.unique(owners)
        )
    cells = (table.undecoded.get(name) or table.columns[name]).sample(rows, STREAMING)
    values = cells.values if isinstance(cells, Ragged) else cells
    if values.dtype.kind in "TO":
        texts = values.reshape(-1).tolist()
        return b"".join(text.encode() if isinstance(text, str) else text for text in texts)
    return values.astype(values.dtype.newbyteorder("<")).tobytes()
