"""Stores with more columns or files than a process may have open or mapped."""

import resource
import time
from pathlib import Path

import numpy as np
import zarr

import lumen_store as ls
from benchmark import system
from benchmark.jobs import streams
from benchmark.rows import BATCH
from benchmark.stores import Store
from benchmark.worker import Metrics

OPEN_FILES = 256


def _limit_open_files() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))


def many_columns(path: Path, columns: int, count: int) -> Metrics:
    """Write a store, and check an epoch of each kind of shuffle."""
    _limit_open_files()
    system.remove(path)
    start = time.perf_counter()
    with ls.Writer(path) as writer:
        writer.extend({f"c{i}": np.arange(count) + i for i in range(columns)})
    for shuffle in (True, "exact"):
        served = []
        for batch in ls.DataLoader(ls.open(path), BATCH, shuffle=shuffle):
            assert all(np.array_equal(batch[f"c{i}"], batch["c0"] + i) for i in range(columns))
            served.append(batch["c0"])
        assert np.array_equal(np.sort(np.concatenate(served)), np.arange(count))
    return {"seconds": time.perf_counter() - start}


def write_chunk_files(store: Store, chunk_rows: int) -> None:
    """Write Zarr as other tools do, with a file for each chunk."""
    rows = store.rows
    group = zarr.create_group(store.path, overwrite=True)
    group.create_array("label", data=rows.labels(np.arange(rows.count)), compressors=None)
    group.create_array(
        "data",
        shape=(rows.count, *rows.shape),
        dtype=rows.dtype,
        chunks=(chunk_rows, *rows.shape),
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    # A chunk's file is its bare bytes, and zarr takes a millisecond to write each.
    for chunk, (_, cells, _) in enumerate(rows.blocks(chunk_rows)):
        (store.path / "data" / f"c.{chunk}{'.0' * len(rows.shape)}").write_bytes(cells)


def many_files(store: Store) -> Metrics:
    """Check an epoch of each kind of shuffle."""
    _limit_open_files()
    start = time.perf_counter()
    for shuffle in (True, "exact"):
        streams.check(store, shuffle=shuffle)
    return {
        "seconds": time.perf_counter() - start,
        "map_limit": int(Path("/proc/sys/vm/max_map_count").read_text()),
    }
