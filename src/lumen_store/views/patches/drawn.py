"""Patches that are drawn anew for each epoch."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.engine.transforms import stored_with
from lumen_store.plan.randomness import GOLDEN, Use, as_fractions, hashed, raw
from lumen_store.storage.context import ReadContext
from lumen_store.views.patches.cuts import Cuts, PatchSpec
from lumen_store.views.patches.cutting import each_row
from lumen_store.views.patches.node import Patches, Placement

_POINTS_IN_ALL = 1 << 22
_POINTS_A_ROW = range(4, 4096)
_UNKNOWN = -1


class RandomPatches:
    """For `sampling=`: each epoch draws `per_row` new patches of each row, and mixes those of many rows.

    Columns that are not cut are repeated, and a new column `corner` says where each patch starts.

    Args:
        columns: The columns that get the same cut.
        shape: A patch's length along the first axes of a cell. `None` keeps a whole axis.
        foreground: A mask column. That `share` of the patches is placed over one of its values that is not 0.
            A row that has none gets random patches.
        pad: What fills the end of a cell that is too small: a value, or a dict by column.

    Examples:
        >>> clips = ls.Dataset.from_arrays({"sound": ls.Ragged.from_list([np.ones(900), np.ones(60)])})
        >>> (batch,) = ls.DataLoader(clips, 8, sampling=ls.RandomPatches("sound", (100,), per_row=4))
        >>> batch["sound"].shape, sorted(set(batch["sound"].sum(axis=1).tolist()))
        ((8, 100), [60.0, 100.0])
    """

    def __init__(
        self,
        columns: str | Iterable[str],
        shape: int | Iterable[int | None],
        *,
        per_row: int = 1,
        foreground: str | None = None,
        share: float = 0.5,
        pad: object = 0,
    ) -> None:
        if not isinstance(share, int | float | np.number) or not 0 <= share <= 1:
            raise InputError(f"share={share!r} must be a number from 0 to 1.")
        self.spec, self.per_row = PatchSpec.of(columns, shape, pad), whole_number("per_row", per_row, 1)
        self.foreground, self.share = foreground, float(share)

    def __patches__(self, node: Node) -> Patches:
        """Return the patches of a dataset, which each epoch moves."""
        cuts = Cuts(node, self.spec)
        _require_no_boxes(cuts)
        foreground = None if self.foreground is None else _Foreground(cuts, self.foreground)
        return Patches(cuts, _RandomPlacement(cuts, self.per_row, foreground, self.share))

    def __repr__(self) -> str:
        return f"RandomPatches({list(self.spec.names)}, {self.spec.shape}, per_row={self.per_row})"


def _require_no_boxes(cuts: Cuts) -> None:
    view = cuts.parent.resolve(None)
    for image in cuts.spec.names:
        boxes = [name for name in stored_with(view, image, "boxes") if name in cuts.cells]
        if boxes:
            raise InputError(
                f"Patches of {image!r} would keep the {boxes[0]!r} of the whole image. To move boxes with a crop, use "
                f'transform=ImageTransform({image!r}, size, crop="random"). Or leave them out with select(columns=...).'
            )


class _Foreground:
    """Some of the places where each row's mask is not 0. A mask is searched when it is first needed."""

    def __init__(self, cuts: Cuts, name: str) -> None:
        cuts.require_mask(name)
        self.name, self._cuts = name, cuts
        rows = len(cuts.parent)
        kept = int(np.clip(_POINTS_IN_ALL // max(rows, 1), _POINTS_A_ROW.start, _POINTS_A_ROW.stop))
        self._points = np.zeros((rows, kept), np.int64)
        self._counts = np.full(rows, _UNKNOWN)

    def pick(self, rows: Index, fractions: Array, context: ReadContext) -> tuple[Array, Index]:
        """Return which rows have a foreground, and for each of those a place in it along the axes that are cut."""
        unknown = np.unique(rows[self._counts[rows] == _UNKNOWN])
        each_row(self._cuts.parent, self.name, unknown, self._search, replace(context, memory=None))
        found = self._counts[rows] > 0
        rows = rows[found]
        flat = self._points[rows, (fractions[found] * self._counts[rows]).astype(np.int64)]
        places = np.empty((len(rows), self._cuts.sizes.shape[1]), np.int64)
        for axis in reversed(range(places.shape[1])):
            flat, places[:, axis] = np.divmod(flat, self._cuts.sizes[rows, axis])
        return found, places

    def _search(self, row: int, mask: Array) -> None:
        kept_axes = tuple(axis for axis in range(mask.ndim) if axis not in self._cuts.spec.axes)
        points = np.flatnonzero((mask != 0).any(axis=kept_axes) if kept_axes else mask != 0)
        most = self._points.shape[1]
        if len(points) > most:
            # One from each stretch of the points. Even steps could fall in line with the mask's axes.
            fractions = (np.arange(most) + np.arange(most) * GOLDEN % 1) / most
            points = points[(fractions * len(points)).astype(np.int64)]
        self._points[row, : len(points)] = points
        self._counts[row] = len(points)


class _RandomPlacement(Placement):
    """A patch's corner follows from the seed, the epoch and its number."""

    def __init__(self, cuts: Cuts, per_row: int, foreground: _Foreground | None, share: float) -> None:
        self._cuts, self._per_row, self._foreground, self._share = cuts, per_row, foreground, share
        self.keys = self._keys(0, 0)

    def _keys(self, seed: int, epoch: int) -> Array:
        """Return one for whether a patch is placed over the foreground, one for where, and one for each axis."""
        return raw(2 + len(self._cuts.spec.axes), seed, Use.PATCHES, epoch)

    def __len__(self) -> int:
        return len(self._cuts.parent) * self._per_row

    def drawn(self, seed: int, epoch: int) -> Placement:
        other = copy.copy(self)
        other.keys = self._keys(seed, epoch)
        return other

    def rows_of(self, patches: Index) -> Index:
        return patches // self._per_row

    def corners_of(self, patches: Index, context: ReadContext) -> Index:
        rows, within = np.divmod(patches, self._per_row)
        lengths = self._cuts.spec.lengths
        highest = np.maximum(self._cuts.sizes[rows] - lengths, 0)
        lowest = np.zeros_like(highest)
        if self._foreground:
            # Each row gets its share as nearly as its number of patches allows.
            aimed = np.flatnonzero((within + self._fractions(rows, 0)) / self._per_row < self._share)
            found, points = self._foreground.pick(rows[aimed], self._fractions(patches[aimed], 1), context)
            aimed = aimed[found]
            lowest[aimed] = np.maximum(points - lengths + 1, 0)
            highest[aimed] = np.minimum(points, highest[aimed])
        fractions = np.stack([self._fractions(patches, 2 + axis) for axis in range(len(lengths))], axis=1)
        corners: Index = lowest + (fractions * (highest - lowest + 1)).astype(np.int64)
        return corners

    def _fractions(self, numbers: Index, key: int) -> Array:
        return as_fractions(hashed(numbers, self.keys[key : key + 1]))

    def to_json(self) -> object:
        mask = self._foreground and dict(self._cuts.parent.identity((self._foreground.name,)).values)
        return [self._per_row, mask, self._share]
