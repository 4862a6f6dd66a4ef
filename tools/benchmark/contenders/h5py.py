"""h5py on a contiguous dataset, its fastest for single rows, with the labels in memory."""

from pathlib import Path

import h5py

from benchmark.contenders import Epoch
from benchmark.contenders.workers import Fetch, in_workers
from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    with h5py.File(path, "w") as file:
        data = file.create_dataset("data", (rows.count, *rows.shape), rows.dtype)
        label = file.create_dataset("label", rows.count, "int64")
        for place, cells, labels in rows.blocks():
            data[place], label[place] = cells, labels


def loader(path: Path, rows: Rows) -> Epoch:
    def connect() -> Fetch:
        # By default, HDF5 reads 64 kB around each row.
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_sieve_buf_size(0)
        file = h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, access))
        data, label = file["data"], file["label"][:]
        return lambda numbers: (data[numbers], label[numbers])

    return in_workers(connect, rows)
