"""A conversion on two Dask workers, with the bytes of the caller's files and sockets counted."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lumen_store as ls
from benchmark import system
from benchmark.worker import Metrics

ROW_BYTES = 1000


def make(folder: Path, rows: int) -> Metrics:
    values = np.random.default_rng(0).integers(0, 256, (rows, ROW_BYTES), np.uint8)
    np.save(folder / "source.npy", values)
    ls.convert({"data": values}, folder / "source.zarr", overwrite=True)
    (folder / "source-parquet").mkdir(exist_ok=True)
    for number, block in enumerate(np.array_split(values, 10)):
        table = pa.table({"data": pa.FixedSizeListArray.from_arrays(block.reshape(-1), ROW_BYTES)})
        pq.write_table(table, folder / "source-parquet" / f"{number}.parquet", row_group_size=25_000)
    return {}


def _counting(method: Callable[..., Any], sizes: list[int]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        result = method(*arguments)
        sizes.append(result if isinstance(result, int) else len(result))
        return result

    return counted


def convert(source: Path, pattern: Path) -> Metrics:
    from distributed import Client

    def file_bytes() -> int:
        return sum(int(system.proc("self/io", name)) for name in ("rchar", "wchar"))

    # The scheduler runs in this process, so its traffic with the workers counts too.
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        small = pattern.with_name("small.parquet")
        pattern.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": [1]}), small)
        ls.convert(small, pattern, executor=client)  # Modules are read once, whatever the size of the data.
        sizes: list[int] = []
        for name in ("send", "recv", "recv_into"):
            setattr(socket.socket, name, _counting(getattr(socket.socket, name), sizes))
        before = file_bytes()
        report = ls.convert(source, pattern, executor=client, overwrite=True)
        passed = file_bytes() - before + sum(sizes)
    assert len(ls.open(pattern)) == report.rows
    system.remove(pattern.parent)
    return {"percent": 100 * passed / (report.rows * ROW_BYTES)}
