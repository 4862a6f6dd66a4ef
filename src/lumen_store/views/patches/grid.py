"""Patches that cover each cell, and the cells that their outputs make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.spans import Array, Index, edges_of
from lumen_store.storage.context import DEFAULT, ReadContext
from lumen_store.views.patches.cuts import Cuts
from lumen_store.views.patches.node import Placement


class PatchGrid(Placement):
    """Evenly spaced patches. The last along an axis ends with the cell, so that only a small cell is padded."""

    def __init__(self, cuts: Cuts, overlap: float) -> None:
        if not isinstance(overlap, int | float | np.number) or not 0 <= overlap < 1:
            raise InputError(
                f"overlap={overlap!r} must be a share of the patch, from 0 up to 1, such as 0.25."
            )
        self.cuts, self.overlap = cuts, float(overlap)
        lengths = cuts.spec.lengths
        self._steps = np.maximum(lengths - np.round(lengths * self.overlap).astype(np.int64), 1)
        self._last_corners = np.maximum(cuts.sizes - lengths, 0)
        self._counts = 1 - (-self._last_corners // self._steps)
        self.edges = edges_of(self._counts.prod(axis=1))

    def __len__(self) -> int:
        return int(self.edges[-1])

    def rows_of(self, patches: Index) -> Index:
        return np.searchsorted(self.edges, patches, "right") - 1

    def corners_of(self, patches: Index, context: ReadContext) -> Index:
        rows = self.rows_of(patches)
        within, counts = patches - self.edges[rows], self._counts[rows]
        places = np.empty_like(counts)
        for axis in reversed(range(counts.shape[1])):
            within, places[:, axis] = np.divmod(within, counts[:, axis])
        corners: Index = np.minimum(places * self._steps, self._last_corners[rows])
        return corners

    def to_json(self) -> object:
        return self.overlap


def stitched(grid: PatchGrid, outputs: Iterable[object]) -> Iterator[Array]:
    """See `PatchView.stitch`."""
    each = _each_output(outputs, len(grid))
    for row in range(len(grid.edges) - 1):
        corners = grid.corners_of(np.arange(grid.edges[row], grid.edges[row + 1]), DEFAULT)
        canvas = None
        for corner in corners:
            output = next(each)
            canvas = canvas or _Canvas(grid, row, output)
            canvas.add(corner, output)
        if row == len(grid.edges) - 2:
            next(each, None)  # Outputs that are left over are refused before the last cell is handed out.
        assert canvas is not None
        yield canvas.finished(corners)


def _each_output(batches: Iterable[object], expected: int) -> Iterator[Array]:
    count = 0
    for given in batches:
        batch = _as_array(given)
        count += len(batch)
        if count > expected:
            break
        yield from batch
    if count != expected:
        found = "more" if count > expected else f"{count:,}"
        raise InputError(
            f"The view has {expected:,} patches, but stitch got {found} outputs. "
            "Give it batches, from a loader with no shuffle, drop_last, real_key or ranks."
        )


def _as_array(batch: object) -> Array:
    if hasattr(batch, "detach"):  # A tensor of torch, which may be on a device.
        tensor = batch.detach().cpu()
        batch = tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    array = np.asarray(batch)
    if array.dtype.kind not in "biufc" or not array.ndim:
        raise InputError(f"stitch takes batches of numbers, such as a model returns, and not {batch!r:.60}.")
    return array


class _Canvas:
    """One row's output, while its patches come in."""

    def __init__(self, grid: PatchGrid, row: int, first: Array) -> None:
        self._grid, self._row, self._first = grid, row, first
        self._axes, self._lengths = grid.cuts.spec.axes, grid.cuts.spec.lengths
        shape = np.array(first.shape)
        if first.ndim <= self._axes[-1] or (shape[self._axes] != self._lengths).any():
            raise InputError(
                f"An output for row {row:,} has the shape {first.shape}, but the patches are {grid.cuts.spec.shape}. "
                "stitch takes batches whose cut axes have the same lengths and places, so move a channel axis back."
            )
        shape[self._axes] = grid.cuts.sizes[row]
        self._averages = first.dtype.kind in "fc"
        self._cell = np.zeros(shape, np.result_type(first, np.float32) if self._averages else first.dtype)
        self._filled = np.zeros(shape, bool) if grid.overlap and not self._averages else None

    def add(self, corner: Index, output: Array) -> None:
        if (output.shape, output.dtype) != (self._first.shape, self._first.dtype):
            raise InputError(
                f"The outputs for row {self._row:,} differ: {self._first.dtype} of shape {self._first.shape}, "
                f"and {output.dtype} of shape {output.shape}."
            )
        box = [slice(None)] * output.ndim
        for axis, start, length in zip(self._axes, corner.tolist(), self._lengths.tolist(), strict=True):
            box[axis] = slice(start, start + length)
        target = self._cell[*box]
        output = output[tuple(map(slice, target.shape))]
        if self._averages:
            target += output
            return
        if self._filled is not None:
            self._require_agreement((target != output) & self._filled[*box])
            self._filled[*box] = True
        target[...] = output

    def _require_agreement(self, differing: Array) -> None:
        if differing.any():
            raise InputError(
                f"The outputs for row {self._row:,} are whole numbers that differ where patches overlap, and a mean "
                "of classes is no class. Stitch the scores as floats, and pick the classes afterwards."
            )

    def finished(self, corners: Index) -> Array:
        if not self._averages:
            return self._cell
        # On a grid, the patches over a place are the product of those over it along each axis.
        for axis, starts, length in zip(self._axes, corners.T, self._lengths.tolist(), strict=True):
            along = np.moveaxis(self._cell, axis, -1)
            counts = np.zeros(along.shape[-1], np.float32)
            for start in np.unique(starts).tolist():
                counts[start : start + length] += 1
            along /= counts
        return self._cell.astype(self._first.dtype, copy=False)
