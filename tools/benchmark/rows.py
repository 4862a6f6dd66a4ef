"""The rows that every contender stores and serves: Fashion-MNIST, repeated to any length.

A row's first four bytes hold its number, so that a batch from any library can be checked.
"""

import gzip
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

IMAGES = Path("/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz")
CELLS = {"image": ("uint8", (28, 28)), "wide": ("uint8", (224, 224, 3)), "narrow": ("float32", (16,))}
CLASSES = ("common", "uncommon", "rare")
STAMP = 1 << 29  # Added to a row's number, so that its bytes make an ordinary float.
BLOCK_BYTES = 64 << 20


@dataclass(frozen=True)
class Rows:
    """`count` rows of a kind in `CELLS`, with the columns `data` and `label`."""

    kind: str
    count: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.count}"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(CELLS[self.kind][0])

    @property
    def shape(self) -> tuple[int, ...]:
        return CELLS[self.kind][1]

    @property
    def cell_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def take(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        sample = _sample(self.kind)
        cells = sample.take(numbers % len(sample), axis=0)
        cells.reshape(len(cells), -1).view(np.int32)[:, 0] = numbers + STAMP
        return {"data": cells, "label": labels(numbers)}

    def blocks(self, step: int | None = None) -> Iterator[dict[str, np.ndarray]]:
        step = step or BLOCK_BYTES // self.cell_bytes
        for start in range(0, self.count, step):
            yield self.take(np.arange(start, min(start + step, self.count)))

    def check(self, batch: Mapping[str, np.ndarray]) -> None:
        """Fail unless a batch is shuffled, and has whole rows with their own labels."""
        numbers = row_numbers(batch["data"])
        assert batch["data"].nbytes == len(numbers) * self.cell_bytes, "The cells have the wrong size."
        assert (np.diff(numbers) != 1).any(), "The rows are not shuffled."
        assert np.array_equal(batch["label"], labels(numbers)), "The labels belong to other rows."


def row_numbers(cells: np.ndarray) -> np.ndarray:
    return cells.reshape(len(cells), -1).view(np.int32)[:, 0].astype(np.int64) - STAMP


def labels(numbers: np.ndarray) -> np.ndarray:
    """Return classes of 90%, 9% and 1% of the rows, scattered by a hash of their numbers."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.digitize((mixed >> np.uint64(32)) % np.uint64(100), [90, 99])


@cache
def _sample(kind: str) -> np.ndarray:
    assert IMAGES.exists(), f"{IMAGES} is missing. Install Debian's dataset-fashion-mnist."
    images = np.frombuffer(gzip.decompress(IMAGES.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
    if kind == "wide":  # Each channel is a sheet of 8 x 8 images.
        sheets = images[: len(images) // 192 * 192].reshape(-1, 3, 8, 8, 28, 28)
        return sheets.transpose(0, 2, 4, 3, 5, 1).reshape(-1, 224, 224, 3)
    if kind == "narrow":  # The mean of each 7 x 7 patch.
        return images.reshape(-1, 4, 7, 4, 7).mean(axis=(2, 4), dtype=np.float32).reshape(-1, 16)
    return images
