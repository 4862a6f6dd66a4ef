"""A CSV or JSON Lines file of an integer, 16 measurements and a class name: made, read by pyarrow, and converted."""

import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

import lumen_store as ls
from benchmark import system
from benchmark.rows import Rows
from benchmark.worker import Metrics

BLOCK_ROWS = 50_000


def _block(rows: Rows) -> pa.Table:
    numbers = np.arange(BLOCK_ROWS)
    cells, labels = rows.take(numbers)
    cells[:, 0] = cells[:, 1:].mean(axis=1)  # In place of the row's number, which would print as 1e-19.
    measurements = {f"x{i}": cells[:, i].astype(np.float64).round(4) for i in range(cells.shape[1])}
    return pa.table({"id": numbers, **measurements, "kind": [f"class {label}" for label in labels]})


def write(rows: Rows, file: Path, size: int) -> None:
    if file.exists():
        return
    if file.suffix == ".csv":
        pyarrow.csv.write_csv(_block(rows), text := pa.BufferOutputStream())
        header, body = text.getvalue().to_pybytes().split(b"\n", 1)
        header += b"\n"
    else:
        header, body = b"", "".join(f"{json.dumps(row)}\n" for row in _block(rows).to_pylist()).encode()
    draft = file.with_suffix(".partial")
    with draft.open("wb") as out:
        out.writelines([header, *[body] * max(round(size / len(body)), 1)])
    draft.rename(file)


def read(file: Path) -> Metrics:
    system.warm(file)
    start = time.perf_counter()
    count = len(pyarrow.csv.read_csv(file) if file.suffix == ".csv" else pyarrow.json.read_json(file))
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "rows": count, "peak_mb": system.peak_mb()}


def convert(rows: Rows, file: Path, path: Path) -> Metrics:
    system.remove(path)
    system.warm(file)
    start = time.perf_counter()
    ls.convert(file, path, label="kind")
    metrics = {"seconds": time.perf_counter() - start, "peak_mb": system.peak_mb()}
    with file.open("rb") as text:
        lines = sum(piece.count(b"\n") for piece in iter(lambda: text.read(8 << 20), b""))
    lines -= file.suffix == ".csv"  # The header.
    with ls.open(path) as dataset:
        assert len(dataset) == lines, f"{len(dataset):,} rows came of {lines:,} lines."
        last, expected = dataset[-BLOCK_ROWS:], _block(rows)
        last["kind"] = np.array(dataset.columns["label"].classes)[last["label"]]
    assert all(np.array_equal(last[name], expected[name]) for name in expected.column_names)
    system.remove(path)
    return metrics | {"rows": lines}
