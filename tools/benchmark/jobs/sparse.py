"""Shuffled rows of a sparse matrix like one of single-cell counts, in lumen-store and in annbatch.

A library is imported only by the functions that use it, since each runs in an environment of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmark import system
from benchmark.contenders import Epoch
from benchmark.jobs.streams import consume
from benchmark.rows import BATCH
from benchmark.worker import Metrics

GENES = 30_000
_SAMPLE_ROWS = 4096
_WINDOW_CHUNKS = 32


@dataclass(frozen=True)
class Matrix:
    """`count` rows at `path`. `peer` is annbatch's rows a chunk and whether it compresses them, or `None` for ours."""

    path: Path
    count: int
    peer: tuple[int, bool] | None


def _sample() -> Any:
    """Return rows of about 1,500 small counts, in which some genes are far commoner than others."""
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1.5, GENES)
    rows = np.repeat(np.arange(_SAMPLE_ROWS), rng.lognormal(7.5, 0.4, _SAMPLE_ROWS).astype(int))
    genes = rng.choice(GENES, len(rows), p=shares / shares.sum())
    places = rows.astype(np.int32), genes.astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), np.float32), places), shape=(_SAMPLE_ROWS, GENES))


def _rows(sample: Any, numbers: np.ndarray) -> Any:
    """Return rows, each with its number as its first value."""
    rows = sample[numbers % _SAMPLE_ROWS]
    rows.data[rows.indptr[:-1]] = numbers
    return rows


def write(**where: Any) -> None:
    matrix = Matrix(**where)
    if (complete := Path(f"{matrix.path}.complete")).exists():
        return
    system.remove(matrix.path)
    rows = _rows(_sample(), np.arange(matrix.count))
    if matrix.peer:
        import anndata
        import zarr
        from annbatch import write_sharded

        chunk_rows, compressed = matrix.peer
        options = {} if compressed else {"compressors": ()}
        group, cells = zarr.open_group(matrix.path, mode="w"), anndata.AnnData(sparse.csr_matrix(rows))
        write_sharded(group, cells, n_obs_per_chunk=chunk_rows, shard_size="256MB", **options)
    else:
        import lumen_store as ls

        ls.convert({"X": rows}, matrix.path)
    complete.touch()


def _epoch(matrix: Matrix) -> Epoch:
    if matrix.peer:
        import zarr
        from annbatch import Loader
        from anndata.io import sparse_dataset

        import benchmark.contenders.annbatch  # noqa: F401  It has zarr read through zarrs.

        batches = Loader(
            batch_size=BATCH,
            chunk_size=matrix.peer[0],
            preload_nchunks=_WINDOW_CHUNKS,
            shuffle=True,
            preload_to_gpu=False,
            rng=np.random.default_rng(0),
        ).add_dataset(sparse_dataset(zarr.open_group(matrix.path, mode="r")["X"]))
    else:
        import lumen_store as ls

        batches = ls.DataLoader(ls.open(matrix.path), BATCH, shuffle=True)
    return lambda: ((batch["X"], batch["X"].indptr[1:]) for batch in batches)


def _check(matrix: Matrix, epoch: Epoch) -> None:
    """Fail unless an epoch is shuffled, and has each row once with its own entries."""
    sample, served = _sample(), []
    for step, (rows, _) in enumerate(epoch()):
        served.append(numbers := rows.data[rows.indptr[:-1]].astype(np.int64))
        if step % 8 == 0:
            assert not (sparse.csr_array(rows) != _rows(sample, numbers)).nnz, "A row has the wrong entries."
    order = np.concatenate(served)
    assert np.array_equal(np.sort(order), np.arange(matrix.count)), "The epoch lacks or repeats a row."
    assert np.mean(np.diff(order) == 1) < 0.75, "The rows are not shuffled."


def cached(seconds: float, **where: Any) -> Iterator[Metrics]:
    matrix = Matrix(**where)
    system.warm(matrix.path)
    _check(matrix, epoch := _epoch(matrix))
    while True:
        yield consume(epoch, np.inf, seconds)


def cold(**where: Any) -> Metrics:
    matrix = Matrix(**where)
    epoch = _epoch(matrix)
    system.evict(matrix.path)
    before = system.disk_bytes()
    metrics = consume(epoch, np.inf)
    read, size = (
        system.disk_bytes() - before,
        sum(file.stat().st_size for file in system.files(matrix.path / "X" if matrix.peer else matrix.path)),
    )
    assert read > 0.8 * size, f"The run was not cold: {read:,} of {size:,} bytes came from the disk."
    return metrics | {"read_bytes": read, "peak_mb": system.peak_mb()}
