"""Sparse matrices, and the dense ones that they stand for."""

import numpy as np
from scipy import sparse


def matrix(rows=300, width=40, dtype="float32", seed=0):
    """A dense matrix that is mostly zeros, with some empty rows."""
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 9, (rows, width)) * (rng.random((rows, width)) < 0.2)
    values[3::7] = 0
    return values.astype(dtype)


def untidy(dense, index_type=np.int32):
    """The same matrix, with each entry in two halves and each row's entries in no order."""
    rows, places = (np.tile(one, 2) for one in np.nonzero(dense))
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), rows))
    rows, places = rows[order], places[order]
    made = sparse.csr_array(dense)
    made = sparse.csr_array((dense[rows, places] / 2, places, 2 * made.indptr), shape=dense.shape)
    made.indices, made.indptr = made.indices.astype(index_type), made.indptr.astype(index_type)
    return made


def assert_is(found, dense):
    assert type(found) is sparse.csr_array
    np.testing.assert_array_equal(found.toarray(), dense, strict=True)
