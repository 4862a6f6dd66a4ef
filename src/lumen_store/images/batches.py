"""What an `ImageTransform` does to a batch."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Batch, Cells, Column, fixed_shape, require_columns
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.engine.batch import collate, size_of
from lumen_store.engine.conform import no_cells
from lumen_store.engine.reading import take
from lumen_store.engine.transforms import BadCell, Transform, Upstream
from lumen_store.images import pixels
from lumen_store.images.boxes import RANDOM_DRAWS, Box, Size, largest_centred, random_box
from lumen_store.images.moving import MOVE_DRAWS, Moves
from lumen_store.images.object_boxes import Framing, ObjectBoxes
from lumen_store.images.resampling import Decoded, Picture, encoded_picture, nearest
from lumen_store.storage.context import ReadContext

T = TypeVar("T")

_ROWS_A_JOB = 8
_GREY_WEIGHTS = np.array([19595, 38470, 7471], np.uint32)  # ITU-R 601, in 65,536ths.


@dataclass(frozen=True)
class TransformSettings:
    """The arguments of `ImageTransform`, checked."""

    image: str
    masks: tuple[str, ...]
    size: Size
    crop: str | None
    area: tuple[float, float]
    ratio: tuple[float, float]
    shift: int
    flip: bool
    mode: str | None
    boxes: tuple[ObjectBoxes, ...]
    min_visible: float

    @property
    def pixel_columns(self) -> tuple[str, ...]:
        return self.image, *self.masks

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.pixel_columns, *(name for one in self.boxes for name in one.columns)

    def within(self, names: Container[str]) -> TransformSettings:
        """Return these settings with only the masks and boxes that are among some columns."""
        boxes = (
            ObjectBoxes(one.name, tuple(name for name in one.box_columns if name in names))
            for one in self.boxes
            if one.name in names
        )
        return replace(self, masks=tuple(name for name in self.masks if name in names), boxes=tuple(boxes))

    def box(self, image: Size, draws: list[float]) -> Box:
        """Return the part of an image to take."""
        if self.crop == "random":
            return random_box(image, self.area, self.ratio, draws)
        return largest_centred(image, self.size, self.area[0]) if self.crop else Box(0, 0, *image)


class ImageBatches(Transform):
    """Settings, and what is known of the columns before them (`stored`) and after them (`outputs`).

    A batch must have the columns that the user has `named`. The settings' others move where it has them.
    """

    passes_others = True

    def __init__(
        self,
        settings: TransformSettings,
        named: tuple[str, ...],
        stored: Mapping[str, Column] | None = None,
        outputs: Mapping[str, Column] | None = None,
    ) -> None:
        self.settings, self.named = settings, named
        self.stored, self.outputs = stored or {}, outputs or {}
        # The boxes decide which values of their box_columns stay, so they are always read.
        boxes = [one.name for one in settings.boxes if one.name in self.stored and one.name not in named]
        self.inputs = (*named, *boxes)
        self.followers = tuple(name for name in settings.columns if name not in self.inputs)
        if settings.crop == "random":
            self.draws = MOVE_DRAWS + RANDOM_DRAWS
        elif settings.shift or settings.flip:
            self.draws = MOVE_DRAWS

    @classmethod
    def readied(cls, settings: TransformSettings, named: tuple[str, ...], upstream: Upstream) -> ImageBatches:
        """Work out the output of a view's rows. An encoded mask has the type of the first."""
        stored = {name: upstream.columns[name] for name in settings.columns if name in upstream.columns}
        outputs: dict[str, Column] = {}
        for boxes in settings.within(stored).boxes:
            outputs |= boxes.outputs(stored)
        for name in [name for name in settings.pixel_columns if name in stored]:
            column = stored[name]
            if column.dtype is bytes and name in settings.masks and len(upstream.node):
                with suppress(Exception):  # The batch that has this row will say what is wrong with it.
                    first = collate(take(upstream.node, np.zeros(1, np.int64), (name,)))[name][0]
                    column = _column_of(pixels.mask_numbers(first))
            outputs[name] = _output_column(settings, name, column)
        return cls(settings, named, stored, outputs)

    def apply(self, batch: object, context: ReadContext, draws: Array | None = None) -> Batch:
        columns = collate(batch)
        require_columns(self.named, columns if isinstance(columns, Mapping) else {}, "ImageTransform")
        if not all(name in columns for name in self.settings.columns):
            fewer = ImageBatches(self.settings.within(columns), self.named, self.stored, self.outputs)
            return fewer.apply(columns, context, draws)
        settings, count = self.settings, size_of(columns)
        if not count:
            return {
                **columns,
                **{name: no_cells(one) for name, one in self.outputs.items() if name in columns},
            }
        if draws is None or not self.draws:
            draws = np.zeros((count, MOVE_DRAWS))
        moves = Moves.drawn(draws, settings.shift, flip=settings.flip)
        made, parts = self._pixels(columns, draws, moves, context)
        for boxes in settings.boxes:
            framing = Framing(np.broadcast_to(parts, (count, 4)), settings.size, moves)
            made |= boxes.moved(columns, framing, settings.min_visible)
        return {**columns, **made}

    def _pixels(
        self, batch: Batch, draws: Array, moves: Moves, context: ReadContext
    ) -> tuple[Batch, list[Box]]:
        """Return the images and masks, and the part that was taken of each image, or the one of all."""
        settings = self.settings
        outputs = {name: self._output(name, batch) for name in settings.pixel_columns}
        whole = Box(0, 0, *settings.size)
        if all(self._only_moves(batch[name], column) for name, column in outputs.items()):
            return {name: _moved(batch[name], column, moves) for name, column in outputs.items()}, [whole]
        parts = [whole] * len(draws)
        made = {
            name: context.empty((len(draws), *fixed_shape(one)), one.dtype) for name, one in outputs.items()
        }
        targets = {name: _channels_last(made[name], one.channel_axis, 1) for name, one in outputs.items()}
        box_draws = draws[:, MOVE_DRAWS:].tolist()

        def make_rows(first: int) -> None:
            for i in range(first, min(first + _ROWS_A_JOB, len(draws))):
                picture = _checked(batch, settings.image, i, self._picture)
                box = parts[i] = settings.box(picture.size, box_draws[i])
                for name, target in targets.items():
                    _checked(batch, name, i, self._write, name, picture, box, moves, i, target[i])

        context.run(make_rows, range(0, len(draws), _ROWS_A_JOB))
        return made, parts

    def _output(self, name: str, batch: Batch) -> Column:
        cell = batch[name][0]
        if name in self.outputs and isinstance(cell, bytes) == (self.stored[name].dtype is bytes):
            return self.outputs[name]
        if isinstance(cell, bytes) and name in self.settings.masks:
            cell = _checked(batch, name, 0, pixels.mask_numbers)
        return _output_column(
            self.settings, name, Column(bytes) if isinstance(cell, bytes) else _column_of(cell)
        )

    def _only_moves(self, cells: Cells, output: Column) -> bool:
        settings = self.settings
        if isinstance(cells, Ragged) or (cells.shape[1:], cells.dtype) != (output.shape, output.dtype):
            return False
        is_whole = settings.crop != "random" and settings.area[0] == 1
        return (
            is_whole and cells[0].nbytes <= SIZES.small_image_bytes and settings.shift <= max(settings.size)
        )

    def _decoded(self, name: str, cell: object) -> Array:
        """Return a decoded cell with its channels last."""
        cell = np.asarray(cell)
        column = self.stored.get(name)
        if cell.ndim not in (2, 3) or not cell.size:
            raise InputError(f"it has the shape {cell.shape}")
        known = column and len(column.shape) == cell.ndim
        return _channels_last(cell, _channel_axis(column if column and known else _column_of(cell)), 0)

    def _picture(self, cell: object) -> Picture:
        mode = self.settings.mode
        if isinstance(cell, bytes):
            return encoded_picture(cell, mode or "RGB")
        values = self._decoded(self.settings.image, cell)
        values = (values >> 8).astype(np.uint8) if values.dtype == np.uint16 else values
        if values.dtype != np.uint8:
            raise InputError(f"its pixels are {values.dtype}, and not uint8")
        if mode and values.shape[2] in (2, 4):  # With alpha.
            values = np.atleast_3d(pixels.in_mode(values, mode))
        if mode == "L" and values.shape[2] == 3:
            values = ((values @ _GREY_WEIGHTS + (1 << 15)) >> 16).astype(np.uint8)[..., None]
        return Decoded(values)

    def _write(
        self, cell: object, name: str, picture: Picture, box: Box, moves: Moves, number: int, out: Array
    ) -> None:
        size = self.settings.size
        if name == self.settings.image:
            values = picture.resized(box, size)
        else:
            values = (
                np.atleast_3d(pixels.mask_numbers(cell))
                if isinstance(cell, bytes)
                else self._decoded(name, cell)
            )
            pixels.require_same_size(values.shape[:2], picture.size)
            values = nearest(values, box, size)
            if not np.can_cast(values.dtype, out.dtype):
                raise InputError(
                    f"its numbers are {values.dtype}, but those of the first mask are {out.dtype}"
                )
        if values.shape[2] != out.shape[2] and (values.shape[2] != 1 or name != self.settings.image):
            raise InputError(f"it has {values.shape[2]} channels, but others have {out.shape[2]}")
        moves.place(number, np.broadcast_to(values, out.shape), out)


def _checked(batch: Batch, name: str, number: int, function: Callable[..., T], *arguments: object) -> T:
    """Call a function on a cell, and say which cell it was if that fails."""
    try:
        return function(batch[name][number], *arguments)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types.
        file = f" ({batch['path'][number]})" if "path" in batch else ""
        raise BadCell(name, number, f"ImageTransform can't use it{file}: {pixels.reason(error)}") from error


def _column_of(cell: object) -> Column:
    values = np.asarray(cell)
    return Column(values.dtype, values.shape)


def _channel_axis(column: Column) -> int | None:
    if len(column.shape) != 3 or column.channel_axis is not None:
        return column.channel_axis if len(column.shape) == 3 else None
    return 0 if column.shape[0] in (1, 3) and column.shape[2] not in (1, 2, 3, 4) else 2


def _channels_last(values: Array, axis: int | None, first: int) -> Array:
    """Return a view of cells whose axes start at `first`."""
    if axis is None:
        return values[..., None]
    return values if axis == 2 else np.moveaxis(values, first + axis, -1)


def _moved(cells: Array, column: Column, moves: Moves) -> Array:
    moved = moves.of_batch(_channels_last(cells, column.channel_axis, 1))
    if column.channel_axis is None:
        return moved[..., 0]
    return np.ascontiguousarray(np.moveaxis(moved, -1, 1 + column.channel_axis))


def _output_column(settings: TransformSettings, name: str, column: Column) -> Column:
    is_mask = name in settings.masks
    if column.dtype is bytes:
        column = Column(np.uint8, (None, None) if is_mask else (None, None, 3))
    axis = _channel_axis(column)
    channels = None if axis is None else column.shape[axis]
    if len(column.shape) not in (2, 3) or (axis is not None and channels is None):
        raise InputError(
            f"ImageTransform needs encoded files, or pixels with a fixed number of channels, but column {name!r} is "
            f"{column!r}."
        )
    if not is_mask and column.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"ImageTransform takes uint8 or uint16 pixels, but column {name!r} is {column.dtype}. Scale them to 0-255 "
            "with map; or, if they are a mask's numbers, name the column in masks=."
        )
    if not is_mask and settings.mode:
        if (channels or 1) > 4:
            raise InputError(
                f"mode={settings.mode!r} can't apply to the {channels} channels of column {name!r}."
            )
        axis, channels = (2 if axis is None else axis, 3) if settings.mode == "RGB" else (None, None)
    shape: list[int | None] = [*settings.size]
    if axis is not None:
        shape.insert(axis, channels)
    return Column(
        column.dtype if is_mask else np.uint8,
        shape,
        classes=column.classes if is_mask else None,
        channel_axis=axis,
    )
