"""`ImageTransform`, and its arguments' checks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number
from lumen_store.engine.batch import collate, rows_of
from lumen_store.engine.transforms import BadCell, Transform, Upstream, stored_with
from lumen_store.images.object_boxes import ObjectBoxes
from lumen_store.storage.context import ONE_THREAD


class ImageTransform:
    """Decodes, crops, resizes and augments a column of images, and gives `uint8` pixels of one size.

    It is a loader's `transform`, and works in `ds.map` where it draws nothing at random. It declares its columns,
    so an adapter can follow it. It needs the `images` extra.

    Args:
        column: Encoded files, or decoded pixels.
        size: (height, width), or one number for a square.
        crop: `None` resizes the whole image. "center" takes the largest centred box of the output's proportions.
            "random" takes a box as torchvision's `RandomResizedCrop` does.
        area: For "center", the share of that box to take. For "random", the range of the share of the image,
            by default (0.08, 1).
        ratio: For "random", the range of the box's width over its height.
        shift: Move the result by up to this many pixels on each axis, and fill with zeros.
        flip: Mirror half of the images from left to right.
        mode: "RGB" or "L". By default encoded images become RGB, and decoded ones keep their channels.
        masks: Columns that get the same geometry, by nearest neighbour, and keep their type and numbers. The masks
            that `convert` stored with the images get it without being named, as do its boxes and their columns.
        boxes: A column whose cells are n x 4: left, top, right and bottom, in pixels. The boxes move with the pixels
            and are clipped. They come out as a `Ragged` of floats.
        box_columns: Columns with a value for each box, such as its class.
        min_visible: A box with less than this share of its area left is dropped, also from `box_columns`.

    Examples:
        >>> photos = ls.Dataset.from_arrays({"image": np.zeros((10, 48, 64, 3), np.uint8)})
        >>> augment = ls.ImageTransform("image", 32, crop="random", flip=True)
        >>> next(iter(ls.DataLoader(photos, 4, transform=augment)))["image"].shape
        (4, 32, 32, 3)
    """

    def __init__(
        self,
        column: str,
        size: int | tuple[int, int],
        *,
        crop: Literal["center", "random"] | None = None,
        area: float | tuple[float, float] | None = None,
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        shift: int = 0,
        flip: bool = False,
        mode: Literal["RGB", "L"] | None = None,
        masks: Iterable[str] = (),
        boxes: str | None = None,
        box_columns: Iterable[str] = (),
        min_visible: float = 0.25,
    ) -> None:
        from lumen_store.images import batches, pixels, resampling  # Pillow loads only once it is needed.

        resampling.resizer_library()
        masks, box_columns = _as_names(masks), _as_names(box_columns)
        names = (column, *masks, *([] if boxes is None else [boxes]), *box_columns)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise InputError(f"ImageTransform needs the names of different columns, not {names!r:.80}.")
        if crop not in (None, "center", "random"):
            raise InputError(f'crop={crop!r} must be None, "center" or "random".')
        if mode not in (None, "RGB", "L"):
            raise InputError(f'mode={mode!r} must be None, "RGB" or "L".')
        if not isinstance(min_visible, Real) or not 0 <= min_visible <= 1:
            raise InputError(f"min_visible={min_visible!r} must be a share from 0 to 1.")
        self._named: tuple[str, ...] = names
        self._boxes: str | None = boxes
        self._box_columns: tuple[str, ...] = box_columns
        self._batches: type[batches.ImageBatches] = batches.ImageBatches
        self._settings: batches.TransformSettings = batches.TransformSettings(
            column,
            masks,
            pixels.checked_size(size),
            crop,
            _checked_area(area, crop),
            _checked_range("ratio", ratio, math.inf),
            whole_number("shift", shift, 0),
            bool(flip),
            mode,
            (),
            float(min_visible),
        )

    def __call__(self, row: Mapping[str, object], rng: np.random.Generator | None = None) -> dict[str, Any]:
        """Transform one row. A loader doesn't call this, but works on whole batches."""
        batches = self._batches(replace(self._settings, boxes=self._with_boxes((), ())), self._named)
        if batches.draws and rng is None:
            raise InputError("This ImageTransform draws at random, so it needs an rng: transform(row, rng).")
        draws = rng.random((1, batches.draws)) if rng else None
        own = {name: cell for name, cell in row.items() if name in self._named}
        try:
            return {**row, **rows_of(batches.apply(collate([own]), ONE_THREAD, draws))[0]}
        except BadCell as bad:
            raise bad.in_rows(None) from bad.__cause__

    def __transform__(self, upstream: Upstream) -> Transform:
        settings = self._settings
        leaders: dict[str, str] = {}
        for transform in upstream.chain:
            if isinstance(transform, ImageTransform):
                leaders |= ImageTransform._leaders(transform)
        # A column that no transform names goes with the first one's images, so that it moves only once.
        first = next(iter(leaders))
        view = upstream.node.resolve(None)

        def following(role: str) -> tuple[str, ...]:
            stored = stored_with(view, settings.image, role)
            return tuple(name for name in stored if leaders.get(name, first) == settings.image)

        masks = tuple(dict.fromkeys((*settings.masks, *following("masks"))))
        boxes = self._with_boxes(following("boxes"), stored_with(view, settings.image, "box_columns"))
        return self._batches.readied(replace(settings, masks=masks, boxes=boxes), self._named, upstream)

    def _with_boxes(
        self, stored: tuple[str, ...], stored_columns: tuple[str, ...]
    ) -> tuple[ObjectBoxes, ...]:
        """Return the boxes that it names, and those that `convert` stored. A column goes with only one of them."""
        columns: dict[str, list[str]] = {name: [] for name in stored}
        if stored:
            columns[stored[0]] += [name for name in stored_columns if name not in self._named]
        own = self._boxes or next(iter(stored), None)
        if own is not None:
            columns.setdefault(own, []).extend(self._box_columns)
        elif self._box_columns:
            raise InputError("box_columns= have a value for each box, so name the column of those in boxes=.")
        return tuple(ObjectBoxes(name, tuple(own_columns)) for name, own_columns in columns.items())

    def _leaders(self) -> dict[str, str]:
        """Return, for each column that it names, the column whose geometry that gets."""
        return dict.fromkeys(self._named, self._settings.image)

    def __repr__(self) -> str:
        settings = self._settings
        return f"<ImageTransform of {settings.image!r} to {settings.size[0]} x {settings.size[1]}>"


def _as_names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _checked_area(area: object, crop: str | None) -> tuple[float, float]:
    if area is None:
        return (0.08, 1) if crop == "random" else (1, 1)
    if crop == "random":
        return _checked_range("area", area, 1)
    if crop is None or not isinstance(area, Real) or not 0 < float(area) <= 1:
        raise InputError(
            f'area={area!r} must be a share up to 1 with crop="center", or a range with crop="random".'
        )
    return float(area), float(area)


def _checked_range(name: str, given: Any, most: float) -> tuple[float, float]:
    if (
        np.shape(given) != (2,)
        or not all(isinstance(end, Real) for end in given)
        or not 0 < given[0] <= given[1] <= most
    ):
        raise InputError(
            f"{name}={given!r} must be (low, high), above 0{' and up to 1' if most == 1 else ''}."
        )
    return float(given[0]), float(given[1])
