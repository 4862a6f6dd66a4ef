"""Digests of cells, which are equal just where the values are."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from lumen_store.core.ragged import Ragged, SparseRows
from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index, as_bytes, edges_of
from lumen_store.engine.csr import canonical, from_sparse, is_sparse

DIGEST = np.dtype("S16")
"""128 bits, which no two different rows will ever share."""


def stored_form(cells: object) -> Cells:
    """Return a batch's column as an array or a `Ragged`. Sparse rows lose their stored zeros."""
    if is_sparse(cells):
        rows = canonical(from_sparse(cells))
        kept = rows.values != 0
        return SparseRows(rows.values[kept], edges_of(kept)[rows.offsets], rows.indices[kept], rows.width)
    if isinstance(cells, list):
        return np.fromiter(cells, object, len(cells))
    return cells if isinstance(cells, Ragged) else np.asarray(cells)


def digests(columns: Sequence[Cells]) -> Array:
    """Return a digest of each row of some columns."""
    rows = zip(*map(_cell_bytes, columns), strict=True)
    return np.array([hashlib.sha256(b"".join(row)).digest()[: DIGEST.itemsize] for row in rows], DIGEST)


def are_missing(cells: Cells) -> Array:
    """Flag the cells that hold nothing: empty ones, blank text, and those that are all NaN or NaT."""
    if isinstance(cells, Ragged):
        known = np.append(0, np.cumsum(cells.values == cells.values)) if cells.dtype.kind in "fcMm" else None
        return np.asarray(np.diff(cells.offsets if known is None else known[cells.offsets]) == 0)
    values = cells.reshape(len(cells), -1)
    if cells.dtype.kind in "OT":
        return np.array([not any(text.strip() for text in cell) for cell in values.tolist()], bool)
    if cells.dtype.kind in "fcMm":
        return np.asarray((values != values).all(axis=1))
    return np.full(len(cells), not values.shape[1])


def first_equals(found: Array, is_missing: Array) -> Index:
    """Return, for each row, the first that has its digest. A missing row is like no other."""
    _, firsts, members = np.unique(found, return_index=True, return_inverse=True)
    return np.where(is_missing, np.arange(len(found)), firsts[members])


def _cell_bytes(cells: Cells) -> Iterable[bytes]:
    """Return each cell as bytes that are equal just where the values are, and that say where they end."""
    if isinstance(cells, SparseRows):
        parts = (Ragged(one, cells.offsets) for one in (cells.indices.astype(np.int64), cells.values))
        return map(b"".join, zip(*map(_cell_bytes, parts), strict=True))
    if not isinstance(cells, Ragged) and cells.dtype.kind in "OT":
        return (_with_length(cell) for cell in cells.tolist())
    values = cells.values if isinstance(cells, Ragged) else cells
    if values.dtype.kind in "fc":
        values = np.where(np.isnan(values), np.nan, values + 0)  # One NaN, and one zero.
    data = as_bytes(np.ascontiguousarray(values))
    if not isinstance(cells, Ragged):
        return map(bytes, data.reshape(len(cells), -1))
    edges = pairwise((cells.offsets * values.itemsize).tolist())
    return (shape.tobytes() + data[a:b].tobytes() for shape, (a, b) in zip(cells.shapes, edges, strict=True))


def _with_length(cell: object) -> bytes:
    data = cell if isinstance(cell, bytes) else ascii(cell).encode()
    return len(data).to_bytes(8) + data
