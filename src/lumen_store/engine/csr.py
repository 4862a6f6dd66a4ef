"""Between sparse rows in the stored form and SciPy's arrays, which users give and get."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Protocol, TypeGuard

import numpy as np

from lumen_store.core.extras import require
from lumen_store.core.ragged import SparseRows, index_dtype, join
from lumen_store.core.spans import Array, Index


class SparseMatrix(Protocol):
    """What is used of SciPy's sparse arrays and matrices, which carry no types. The three arrays are those of CSR."""

    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype[np.generic]
    format: str
    nnz: int
    data: Array
    indices: Array
    indptr: Array
    has_canonical_format: bool

    def __getitem__(self, rows: Index | slice) -> "SparseMatrix": ...
    def tocsr(self) -> "SparseMatrix": ...
    def toarray(self) -> Array: ...
    def copy(self) -> "SparseMatrix": ...
    def sum_duplicates(self) -> None: ...


def _scipy() -> ModuleType:
    return sys.modules.get("scipy.sparse") or require("scipy.sparse", "sparse", "A sparse column")


def is_sparse(value: object) -> TypeGuard[SparseMatrix]:
    """Say whether this is one of SciPy's sparse arrays or matrices, without importing SciPy."""
    # Another thread may be halfway through importing it.
    check = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return check is not None and bool(check(value))


def _csr(shape: tuple[int, ...], data: Array, indices: Array, indptr: Array) -> SparseMatrix:
    # SciPy's routines want one type of index. Its constructor would copy arrays that are views of larger ones.
    dtype = index_dtype(max(*shape, len(data)))
    array: SparseMatrix = _scipy().csr_array(shape, dtype=data.dtype)
    array.data, array.indices, array.indptr = data, indices.astype(dtype, copy=False), indptr.astype(dtype)
    return array


def to_csr(rows: SparseRows) -> SparseMatrix:
    """Return a `csr_array` that shares the rows' values and indices."""
    return _csr((len(rows), rows.width), rows.values, rows.indices, rows.offsets)


def each_row(matrix: SparseMatrix) -> list[SparseMatrix]:
    """Return the rows of a matrix as `csr_array`s of one axis."""
    rows = from_sparse(matrix)
    parts = map(slice, rows.offsets[:-1].tolist(), rows.offsets[1:].tolist())
    return [
        _csr((rows.width,), rows.values[part], rows.indices[part], np.array([0, part.stop - part.start]))
        for part in parts
    ]


def from_sparse(matrix: SparseMatrix) -> SparseRows:
    """Return the rows of a sparse matrix, or the one row of a sparse vector. CSR is not copied."""
    matrix = matrix.tocsr()
    count = matrix.indptr[-1]
    return SparseRows(
        matrix.data[:count], matrix.indptr.astype(np.int64), matrix.indices[:count], matrix.shape[-1]
    )


def from_dense(values: Array) -> SparseRows:
    """Return the rows of a matrix without their zeros."""
    rows, indices = np.nonzero(values)
    offsets = np.searchsorted(rows, np.arange(len(values) + 1))
    return SparseRows(values[rows, indices], offsets, indices, values.shape[1])


def stacked(matrices: Sequence[SparseMatrix]) -> SparseMatrix:
    """Return sparse matrices or vectors of one width, one below the other."""
    return to_csr(join([from_sparse(one) for one in matrices]))


def canonical(rows: SparseRows) -> SparseRows:
    """Return the same matrix with rising indices in each row. Entries at one index add up, as in SciPy."""
    matrix = to_csr(rows)
    if matrix.has_canonical_format:
        return rows
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return from_sparse(matrix)
