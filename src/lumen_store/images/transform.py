"""`ImageTransform`, and its arguments' checks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number
from lumen_store.engine.batch import collate, rows_of
from lumen_store.engine.transforms import BadCell, Transform, Upstream, stored_masks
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
            that `convert` stored with the images get it without being named.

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
    ) -> None:
        from lumen_store.images import batches, pixels, resampling  # Pillow loads only once it is needed.

        resampling.resizer_library()
        names = (column, *([masks] if isinstance(masks, str) else masks))
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise InputError(f"ImageTransform needs the names of different columns, not {names!r:.80}.")
        if crop not in (None, "center", "random"):
            raise InputError(f'crop={crop!r} must be None, "center" or "random".')
        if mode not in (None, "RGB", "L"):
            raise InputError(f'mode={mode!r} must be None, "RGB" or "L".')
        self._batches = batches.ImageBatches
        self._settings = batches.TransformSettings(
            column,
            names[1:],
            pixels.checked_size(size),
            crop,
            _checked_area(area, crop),
            _checked_range("ratio", ratio, math.inf),
            whole_number("shift", shift, 0),
            bool(flip),
            mode,
        )

    def __call__(self, row: Mapping[str, object], rng: np.random.Generator | None = None) -> dict[str, Any]:
        """Transform one row. A loader doesn't call this, but works on whole batches."""
        batches = self._batches(self._settings)
        if batches.draws and rng is None:
            raise InputError("This ImageTransform draws at random, so it needs an rng: transform(row, rng).")
        draws = rng.random((1, batches.draws)) if rng else None
        own = {name: cell for name, cell in row.items() if name in self._settings.columns}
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
        # A mask that no transform names goes with the first one's images, so that it moves only once.
        first = next(iter(leaders))
        followers = tuple(
            name
            for name in stored_masks(upstream.node.resolve(None), settings.image)
            if leaders.get(name, first) == settings.image and name not in settings.masks
        )
        return self._batches.readied(settings, followers, upstream)

    def _leaders(self) -> dict[str, str]:
        """Return, for each column that it names, the column whose geometry that gets."""
        return dict.fromkeys(self._settings.columns, self._settings.image)

    def __repr__(self) -> str:
        settings = self._settings
        return f"<ImageTransform of {settings.image!r} to {settings.size[0]} x {settings.size[1]}>"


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
