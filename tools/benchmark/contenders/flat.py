"""One flat file for each column. It has no loader: `jobs/limits.py` reads it."""

from pathlib import Path

import numpy as np

from benchmark.rows import Rows


def write(path: Path, rows: Rows) -> None:
    path.mkdir()
    with (path / "data").open("wb") as data, (path / "label").open("wb") as label:
        for _, cells, labels in rows.blocks():
            data.write(cells)
            label.write(labels)


def maps(path: Path, rows: Rows) -> list[np.ndarray]:
    """Return the columns as plain arrays, since the memmap class adds Python code to each call."""
    data = np.asarray(np.memmap(path / "data", rows.dtype, "r")).reshape(-1, *rows.shape)
    return [data, np.asarray(np.memmap(path / "label", np.int64, "r"))]
