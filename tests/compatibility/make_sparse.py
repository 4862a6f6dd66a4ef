"""Writes the stores with a sparse column that `test_sparse_1.py` reads. Their archive is never made again."""

import tarfile
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("sparse-1.tar.xz")
COLUMNS = {"X": ls.Column("float32", 6, sparse=True), "wide": ls.Column("int16", 70_000, sparse=True)}


def rows(start, stop):
    """Row `i` has `i % 3` entries."""
    made = {name: np.zeros((stop - start, *one.shape), one.dtype) for name, one in COLUMNS.items()}
    for dense in made.values():
        for row, i in zip(dense, range(start, stop), strict=True):
            row[[-1, i % 5][: i % 3]] = i
    return {name: sparse.csr_array(dense) for name, dense in made.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "x:xz") as archive:
        for name in ("store.zarr", "store.h5"):
            with ls.Writer(Path(folder, name), COLUMNS, compression={"wide": "zstd"}, chunk_rows=4) as writer:
                writer.extend(rows(0, 20))
            archive.add(Path(folder, name), name)
