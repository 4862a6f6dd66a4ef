"""The boxes around the objects in a batch of images, and the columns that have a value for each box."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Batch, Cells, Column
from lumen_store.core.spans import Array, Index, edges_of
from lumen_store.engine.batch import as_ragged
from lumen_store.engine.transforms import BadCell
from lumen_store.images.boxes import Size
from lumen_store.images.moving import Moves

_LAYOUT = "left, top, right and bottom"


@dataclass(frozen=True)
class Framing:
    """What was done to each image of a batch: a part was taken, resized to `size`, and then moved.

    Attributes:
        parts: A row for each image, with the fields of a `Box`.
    """

    parts: Array
    size: Size
    moves: Moves

    def placed(self, corners: Array, images: Index) -> tuple[Array, Array]:
        """Return boxes in the pixels of the result, clipped, and the area that each would have unclipped.

        Both `corners` and the result have a row for each of left, top, right and bottom.
        """
        height, width = self.size
        tops, lefts, heights, widths = self.parts.T[:, images]
        frame = np.array([[width], [height]], np.float64)
        points = corners.reshape(2, 2, -1) - np.stack((lefts, tops))
        points *= frame
        points /= np.stack((widths, heights))
        areas = _areas(points.reshape(4, -1))
        points.clip(0, frame, out=points)
        points[:, 0] = np.where(self.moves.flips[images], width - points[::-1, 0], points[:, 0])
        points += np.stack((self.moves.rights, self.moves.downs))[:, images]
        points.clip(0, frame, out=points)
        return points.reshape(4, -1), areas


@dataclass(frozen=True)
class ObjectBoxes:
    """A column of boxes, and its `box_columns`."""

    name: str
    box_columns: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.name, *self.box_columns

    def outputs(self, stored: Mapping[str, Column]) -> dict[str, Column]:
        """Return what those of its columns that are known become. Each has a first axis that varies."""
        outputs = {}
        for name in self.columns:
            if name in stored:
                column = stored[name]
                if name == self.name:
                    outputs[name] = Column(_float_type(column.dtype), (None, 4))
                elif column.shape:
                    outputs[name] = Column(column.dtype, (None, *column.shape[1:]), classes=column.classes)
        return outputs

    def moved(self, batch: Batch, framing: Framing, min_visible: float) -> dict[str, Ragged]:
        """Return its columns of a batch, without the boxes that have less than `min_visible` of their area left."""
        cells = _as_cells(self.name, batch[self.name])
        counts = self._counts(cells)
        images = np.repeat(np.arange(len(counts)), counts)
        corners = np.ascontiguousarray(cells.values.reshape(-1, 4).T, np.float64)
        self._require_corners(corners, images)
        corners, areas = framing.placed(corners, images)
        corners = corners.astype(_float_type(cells.dtype))
        visible = _areas(corners)
        # The margin keeps a box that rounding alone would put below the limit, as with min_visible=1.
        is_kept = (visible > 0) & (visible >= areas * (min_visible - 1e-4))
        kept = np.bincount(images[is_kept], minlength=len(counts))
        shapes = np.stack((kept, np.full_like(kept, 4)), axis=1)
        made = {self.name: Ragged(corners.T[is_kept].reshape(-1), edges_of(4 * kept), shapes)}
        for name in self.box_columns:
            values = _as_cells(name, batch[name])
            self._require_one_a_box(name, values, counts)
            made[name] = _kept_of(values, is_kept, kept)
        return made

    def _counts(self, cells: Ragged) -> Index:
        """Return the boxes in each cell. One with no values has none, whatever its shape."""
        sizes: Index = np.diff(cells.offsets)
        is_wrong = sizes > 0
        if cells.shapes.shape[1] == 2:
            is_wrong &= cells.shapes[:, 1] != 4
        if is_wrong.any():
            row = int(is_wrong.argmax())
            shape = tuple(cells.shapes[row].tolist())
            problem = f"boxes must be n x 4 ({_LAYOUT}), but it has the shape {shape}. Reshape it with map"
            raise BadCell(self.name, row, problem)
        return sizes // 4

    def _require_corners(self, corners: Array, images: Index) -> None:
        is_sound = np.isfinite(corners).all(axis=0) & (corners[2:] >= corners[:2]).all(axis=0)
        if not is_sound.all():
            box = int(is_sound.argmin())
            raise BadCell(
                self.name,
                int(images[box]),
                f"the box {corners[:, box].tolist()} is not {_LAYOUT}. If it ends with a width and a height, "
                "add its left and top to them with map",
            )

    def _require_one_a_box(self, name: str, cells: Ragged, counts: Index) -> None:
        has_axes = cells.shapes.shape[1] > 0
        is_wrong = cells.shapes[:, 0] != counts if has_axes else np.ones(len(counts), bool)
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise BadCell(
                name,
                row,
                f"it has the shape {tuple(cells.shapes[row].tolist())}, but needs a value for each of the "
                f"{counts[row]} boxes in column {self.name!r}",
            )


def _areas(corners: Array) -> Array:
    areas: Array = (corners[2] - corners[0]) * (corners[3] - corners[1])
    return areas


def _float_type(dtype: object) -> np.dtype[np.generic]:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def _as_cells(name: str, cells: Cells) -> Ragged:
    if isinstance(cells, Ragged) or cells.dtype.kind not in "OT":
        return as_ragged(cells)
    # A user's function may give `[]` for an image with no boxes, and arrays of two axes for the others.
    arrays = [np.asarray(cell) for cell in cells]
    model = next((cell for cell in arrays if cell.size), arrays[0])
    for row, cell in enumerate(arrays):
        if cell.size and (cell.ndim != model.ndim or cell.dtype.kind not in "biuf"):
            problem = f"it must be an array of numbers like the others, not {cells[row]!r:.60}"
            raise BadCell(name, row, problem)
    return Ragged.from_list([cell if cell.size else np.empty((0, *model.shape[1:])) for cell in arrays])


def _kept_of(cells: Ragged, is_kept: Array, kept: Index) -> Ragged:
    """Return cells with only the places on their first axes that are kept."""
    sizes = cells.shapes[:, 1:].prod(axis=1)
    is_value_kept = np.repeat(is_kept, np.repeat(sizes, cells.shapes[:, 0]))
    shapes = cells.shapes.copy()
    shapes[:, 0] = kept
    return Ragged(cells.values[is_value_kept], edges_of(kept * sizes), shapes)
