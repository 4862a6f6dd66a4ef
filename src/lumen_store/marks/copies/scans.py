"""Scans, whose copies were resampled, given another scale of values, or a little noise."""

from __future__ import annotations

import numpy as np

from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array
from lumen_store.engine.node import Node
from lumen_store.marks.copies.arrays import ArrayMeasure
from lumen_store.marks.copies.pictures import largest_shape, shrinking_filter

_SIDE = 16


def holds_scans(source: Node, name: str) -> bool:
    """Say whether a column of numbers has cells of three large axes, or more."""
    return sum(side >= _SIDE for side in largest_shape(source, name)) >= 3


class ScanMeasure(ArrayMeasure):
    """The distance of two small versions of the scans, each without its mean and its scale."""

    def signatures(self, cells: Cells) -> Array:
        return super().signatures(self._shrunk(cells))

    def _between(self, ones: Cells, others: Cells) -> Array:
        return self._apart(self._shrunk(ones), self._shrunk(others))

    def _shrunk(self, cells: Cells) -> Array:
        sides = [min(side, _SIDE) for side in largest_shape(self.source, self.name)]
        return np.stack([_small_version(np.asarray(cell), sides) for cell in cells])


def _small_version(scan: Array, sides: list[int]) -> Array:
    small = np.nan_to_num(np.abs(scan) if scan.dtype.kind == "c" else scan, posinf=0, neginf=0).astype(
        np.float32
    )
    small -= small.flat[0] if small.size else 0  # A blank scan is then exactly 0.
    for side in sides:  # Each turn shrinks the first axis, and makes it the last.
        small = np.tensordot(small, shrinking_filter(len(small), side), (0, 1))
    centred = (small - small.mean()).astype(np.float64)
    return np.asarray(centred / max(float(np.linalg.norm(centred)), 1e-30))
