"""A window cut by its real size: into pieces that fit the memory, and those into blocks of batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.plan.order import Window


@dataclass(frozen=True, eq=False)
class Piece:
    """Steps whose rows are read together: nearly always a whole window.

    Attributes:
        row_edges: How many of the window's rows are served before each step, and in all.
        byte_edges: The same in bytes, from any start.
    """

    window: Window
    steps: range
    row_edges: Index
    byte_edges: Array

    @property
    def bytes(self) -> float:
        """The size of its rows."""
        return float(self.byte_edges[-1] - self.byte_edges[0])

    def split(self, most_bytes: float) -> list[Piece]:
        """Return pieces that serve the same batches, each of `most_bytes` at most or else of one batch."""
        if self.bytes <= most_bytes:
            return [self]
        return [self._part(first, stop) for first, stop in self._groups(most_bytes, len(self.steps))]

    def blocks(self, most_bytes: float, most_steps: int) -> Iterator[Block]:
        """Yield its steps in groups that are each one task."""
        for first, stop in self._groups(most_bytes, most_steps):
            size = float(self.byte_edges[stop] - self.byte_edges[first])
            yield Block(self.steps[first:stop], self.row_edges[first : stop + 1].tolist(), size)

    def _groups(self, most_bytes: float, most_steps: int) -> Iterator[tuple[int, int]]:
        first, edges = 0, self.byte_edges
        while first < len(self.steps):
            stop = min(first + most_steps, len(self.steps))
            if edges[stop] - edges[first] > most_bytes:
                stop = max(first + 1, int(edges.searchsorted(edges[first] + most_bytes, "right")) - 1)
            yield first, stop
            first = stop

    def _part(self, first: int, stop: int) -> Piece:
        row_edges = self.row_edges[first : stop + 1]
        window = self.window.part(int(row_edges[0]), int(row_edges[-1]))
        return Piece(
            window, self.steps[first:stop], row_edges - row_edges[0], self.byte_edges[first : stop + 1]
        )


@dataclass(frozen=True)
class Block:
    """Batches that one task makes. `row_edges` count the rows that their piece serves."""

    steps: range
    row_edges: list[int]
    bytes: float


def sized(window: Window, steps: range, row_edges: Index, row_bytes: float, surplus: Index | None) -> Piece:
    """Return a window as one piece. Each of its positions takes `row_bytes`, and its `surplus` more."""
    byte_edges = row_edges * float(row_bytes)
    if surplus is not None:
        served = surplus if window.serving_order is None else surplus[window.serving_order]
        byte_edges += np.append(0, np.cumsum(served))[row_edges]
    return Piece(window, steps, row_edges, byte_edges)
