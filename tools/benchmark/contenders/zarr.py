"""zarr-python on small uncompressed chunks, with the labels in memory."""

from pathlib import Path

import zarr

from benchmark.contenders import Epoch, rows_within
from benchmark.contenders.workers import Fetch, in_workers
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    group = zarr.create_group(path)
    chunk = rows_within(256 << 10, rows)
    data = group.create_array(
        "data",
        shape=(rows.count, *rows.shape),
        dtype=rows.dtype,
        chunks=(chunk, *rows.shape),
        compressors=None,
    )
    label = group.create_array("label", shape=(rows.count,), dtype="int64")
    for place, cells, labels in rows.blocks(256 * chunk):
        data[place], label[place] = cells, labels


def loader(path: Path, rows: Rows) -> Epoch:
    def connect() -> Fetch:
        group = zarr.open_group(path, mode="r")
        data, label = group["data"], group["label"][:]
        return lambda numbers: (data.oindex[numbers], label[numbers])

    return in_workers(connect, rows)
