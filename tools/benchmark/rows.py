"""The rows that every contender stores and serves.

A sample of real rows is repeated to any length. The first four bytes of each row hold its number, so that
a batch from any library can be checked without a column that only some could supply.
"""

from __future__ import annotations

import gzip
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BATCH = 256
CELLS = {
    "image": ("uint8", (28, 28)),
    "wide": ("uint8", (224, 224, 3)),
    "narrow": ("float32", (16,)),
    "tokens": ("int32", (None,)),
}
MIN_TOKENS, MAX_TOKENS = 50, 500
STAMP = 1 << 29  # Added to a row's number, so that its bytes make an ordinary float.
BLOCK_BYTES = 64 << 20


class Sequences(NamedTuple):
    """Token sequences, end to end."""

    values: np.ndarray
    offsets: np.ndarray


Batch = tuple[Any, np.ndarray]  # Cells, as one array or as `Sequences`, and their labels.


@dataclass(frozen=True)
class Rows:
    """`count` rows of a kind in `CELLS`, made from the IDX files in `source`."""

    source: Path
    kind: str
    count: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(CELLS[self.kind][0])

    @property
    def shape(self) -> tuple[Any, ...]:
        return CELLS[self.kind][1]

    @property
    def cell_bytes(self) -> int:
        """The size of a cell; for tokens, the mean."""
        return self.dtype.itemsize * math.prod(n or (MIN_TOKENS + MAX_TOKENS) // 2 for n in self.shape)

    @property
    def row_bytes(self) -> int:
        return self.cell_bytes + np.dtype(np.int64).itemsize

    def __str__(self) -> str:
        return f"{self.count * self.row_bytes / 1e9:.3g} GB of {'token' if self.kind == 'tokens' else self.kind} rows"

    def labels(self, numbers: np.ndarray) -> np.ndarray:
        labels = _sample(self.source, self.kind)[1]
        return labels[numbers % len(labels)]

    def take(self, numbers: np.ndarray) -> Batch:
        sample, labels = _sample(self.source, self.kind)
        picks = numbers % len(labels)
        if isinstance(sample, Sequences):
            starts = sample.offsets[picks]
            lengths = sample.offsets[picks + 1] - starts
            offsets = np.append(0, lengths.cumsum())
            values = sample.values[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])]
            values[offsets[:-1]] = numbers + STAMP
            return Sequences(values, offsets), labels[picks]
        cells = sample.take(picks, axis=0)
        cells.reshape(len(cells), -1).view(np.int32)[:, 0] = numbers + STAMP
        return cells, labels[picks]

    def blocks(self, step: int | None = None) -> Iterator[tuple[slice, Any, np.ndarray]]:
        """Yield all rows in order, as where they go, cells and labels."""
        step = step or BLOCK_BYTES // self.row_bytes
        for start in range(0, self.count, step):
            stop = min(start + step, self.count)
            yield slice(start, stop), *self.take(np.arange(start, stop))

    def items(self) -> Iterator[dict[str, Any]]:
        """Yield all rows in order, one by one."""
        for _, cells, labels in self.blocks():
            yield from (
                {"data": cell, "label": label} for cell, label in zip(cells, labels.tolist(), strict=True)
            )

    def numbers(self, cells: Any) -> np.ndarray:
        """Return which rows these cells claim to be."""
        if self.kind == "tokens":
            return cells.values[cells.offsets[:-1]] - STAMP
        return cells.reshape(len(cells), -1).view(np.int32)[:, 0] - STAMP


def read_idx(source: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels of `part`, "train" or "t10k", of a folder in MNIST's layout."""

    def payload(name: str, header: int) -> np.ndarray:
        file = min(source.glob(f"{part}-{name}*"))
        data = file.read_bytes()
        return np.frombuffer(gzip.decompress(data) if file.suffix == ".gz" else data, np.uint8, offset=header)

    return payload("images", 16).reshape(-1, 28, 28), payload("labels", 8).astype(np.int64)


@cache
def _sample(source: Path, kind: str) -> Batch:
    images, labels = read_idx(source, "train")
    if kind == "wide":  # Each channel is a sheet of 8 x 8 images.
        count = len(images) // (3 * 8 * 8)
        sheets = images[: count * 3 * 8 * 8].reshape(count, 3, 8, 8, 28, 28).transpose(0, 2, 4, 3, 5, 1)
        return sheets.reshape(count, 224, 224, 3), labels[:count]
    if kind == "narrow":  # The mean of each 7 x 7 patch.
        return images.reshape(-1, 4, 7, 4, 7).mean(axis=(2, 4), dtype=np.float32).reshape(-1, 16), labels
    if kind == "tokens":  # From the raw stream, since each peer's environment has its own NumPy.
        draw = np.random.PCG64(0).random_raw
        lengths = (draw(len(labels)) % (MAX_TOKENS - MIN_TOKENS + 1)).astype(np.int64) + MIN_TOKENS
        offsets = np.append(0, lengths.cumsum())
        return Sequences((draw(offsets[-1]) % 50_000).astype(np.int32), offsets), labels
    return images, labels
