"""From one row's files to its cells, and the column that holds such cells."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from lumen_store.converters.images import arrays
from lumen_store.converters.images.arrays import ArrayCell
from lumen_store.converters.images.options import FileOptions
from lumen_store.converters.inputs.archives import Blob, OnDisk
from lumen_store.converters.options import spelled
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column, listing, whole_number
from lumen_store.core.spans import Array
from lumen_store.images import pixels
from lumen_store.images.boxes import Box, Size
from lumen_store.images.resampling import nearest

ONE_CHANNEL_MODES = frozenset(("1", "L", "P", "I", "I;16"))

_QUALITY = 90
_NUMBER_MODES = ("L", "I;16", "I")  # Each holds the numbers of those before it.


def stored_mode(blob: Blob) -> str | None:
    """Return the mode in an image's header, or `None` for a broken file, which reading its row reports."""
    try:
        return pixels.opened(io.BytesIO(blob.read())).mode
    except Exception:  # Pillow raises many types.
        return None


class EncodedMask(NamedTuple):
    """A mask's file, and the mode of its numbers."""

    data: bytes
    mode: str


@dataclass(frozen=True)
class Form:
    """The mode and size that hold a column's images so far; the size is None once they differ."""

    mode: str
    size: Size | None
    example: str

    @classmethod
    def of(cls, cell: Array | EncodedMask, example: str) -> Form:
        if isinstance(cell, EncodedMask):
            return cls(cell.mode, None, example)
        return cls(pixels.mode_of(cell), (cell.shape[0], cell.shape[1]), example)

    def column(self) -> Column:
        dtype, channels = pixels.pixel_of(self.mode)
        return Column(dtype, (*(self.size or (None, None)), *channels), channel_axis=2 if channels else None)

    def widened(self, other: Form, *, numbers: bool) -> Form | None:
        """Return what holds both, if anything does. `numbers` must not be scaled, or become colours."""
        mode = self.mode if self.mode == other.mode else None
        if numbers and {self.mode, other.mode} <= set(_NUMBER_MODES):
            mode = max(self.mode, other.mode, key=_NUMBER_MODES.index)
        elif not numbers:
            mode = pixels.common_mode(self.mode, other.mode)
        return Form(mode, self.size if self.size == other.size else None, self.example) if mode else None

    def joined(self, cells: Sequence[Array], *, numbers: bool) -> Array | Ragged:
        """Return cells that this holds as a batch."""
        dtype = pixels.pixel_of(self.mode)[0]
        if not numbers:
            cells = [pixels.in_mode(cell, self.mode) for cell in cells]
        return np.stack(cells, dtype=dtype) if self.size else Ragged.from_list(cells, dtype=dtype)


class CellMaker:
    """Checks the options for images, and applies them to each file."""

    def __init__(self, options: FileOptions) -> None:
        image_mode, size, encoded = options.image_mode, options.size, options.encoded
        shorter_side, quality = options.shorter_side, options.quality
        if image_mode not in (None, *pixels.MODES, "P"):
            raise InputError(f"image_mode={image_mode!r} must be one of {listing((*pixels.MODES, 'P'))}.")
        if encoded and (image_mode or size):
            raise InputError(
                "encoded=True keeps each file as it is, so image_mode and size can't apply. "
                f"{spelled('shorter_side')} shrinks large ones."
            )
        if shorter_side is not None and not encoded:
            raise InputError(
                f"shorter_side= encodes each shrunk image again, so it needs {spelled('encoded', True)}."
            )
        if quality is not None and (shorter_side is None or whole_number("quality", quality, 1) > 100):
            raise InputError(
                f"quality={quality!r} must be from 1 to 100, and applies only with shorter_side=."
            )
        self.mode = image_mode
        self.encoded = bool(encoded)
        self.skip = options.on_error == "skip"
        self.size = None if size is None else pixels.checked_size(size)
        self._shorter_side = None if shorter_side is None else whole_number("shorter_side", shorter_side, 1)
        self._quality = int(quality or _QUALITY)
        self.resizes = bool(size or shorter_side)
        self.changes_values = bool(image_mode) or self.resizes
        rate = options.sample_rate
        self.sample_rate = None if rate is None else whole_number("sample_rate", rate, 1)

    def holds_numbers(self, role: str) -> bool:
        """Say whether a column's values are numbers that must not change, and not brightness."""
        return role == "masks" or self.mode == "P"

    def cell(
        self, data: bytes, role: str, image_size: Size | None
    ) -> tuple[Array | EncodedMask | bytes, Size | None]:
        """Return a file's cell, and its own upright size. A mask must have `image_size`, if that is known."""
        if role == "files":
            return data, None
        if self.holds_numbers(role):
            values = pixels.mask_numbers(data)
            if role != "masks" and values.ndim > 2:
                raise InputError("it has colours and no palette, so image_mode='P' can't apply")
            size = values.shape[0], values.shape[1]
            pixels.require_same_size(size, image_size or size)
            if target := self.new_size(size):
                values = nearest(values, Box(0, 0, *size), target)
            if not self.encoded:
                return values, size
            data = _lossless(Image.fromarray(values)) if target else data
            return EncodedMask(data, pixels.mode_of(values)), size
        if not self.encoded:
            return self._pixels(data)
        size = pixels.checked_size_of(data)
        target = self.new_size(size)
        return self._encoded_again(data, target) if target else data, size

    def array(self, blob: Blob, covered: ArrayCell | None) -> ArrayCell:
        """Return a file's array. If it is the mask of `covered`, it may be an image too."""
        data = blob.read()
        path = blob.path if isinstance(blob, OnDisk) and blob.size is None else None
        cell = arrays.decoded(data, path, self.sample_rate)
        if covered:
            cell = cell or ArrayCell(pixels.mask_numbers(data))
            arrays.require_same_grid(cell, covered)
            return ArrayCell(cell.values)
        if cell is None:
            raise InputError("its content is not .npy, NIfTI, TIFF or sound")
        return cell

    def _pixels(self, data: bytes) -> tuple[Array, Size]:
        if self.changes_values or not (arrays.is_tiff(data) and _would_be_altered(data)):
            return pixels.decoded_array(data, self.mode, self.size)
        values, axes = arrays.tiff(data)
        if axes not in ("YX", "YXS", "SYX"):
            raise InputError(
                'it has several pages; kind="arrays" (--kind), or arrays= for a table, keeps them'
            )
        values = np.moveaxis(values, 0, 2) if axes == "SYX" else values
        return values, (values.shape[0], values.shape[1])

    def new_size(self, size: Size) -> Size | None:
        """Return the size that an image is given, unless it keeps its own."""
        if self._shorter_side is None or min(size) <= self._shorter_side:
            return self.size
        scale = self._shorter_side / min(size)
        return round(size[0] * scale), round(size[1] * scale)

    def _encoded_again(self, data: bytes, size: Size) -> bytes:
        opened = pixels.opened(io.BytesIO(data))
        if why := pixels.loss_in_decoding(opened):
            raise InputError(f"it has {why}, which shorter_side= would lose")
        profile = opened.info.get("icc_profile") if opened.mode == "RGB" else None
        opened.draft(None, (2 * max(size), 2 * max(size)))
        image = pixels.in_usual_mode(opened).resize(size[::-1], Image.Resampling.LANCZOS)
        if opened.format not in ("JPEG", "MPO", "WEBP", "AVIF", "JPEG2000") or image.mode not in ("RGB", "L"):
            return _lossless(image)
        image.info.clear()  # It is upright now.
        out = io.BytesIO()
        image.save(out, "JPEG", quality=self._quality, icc_profile=profile)
        return out.getvalue()


def _would_be_altered(tiff: bytes) -> bool:
    """Say whether Pillow would change a TIFF's pixels, or knows no mode for them."""
    try:
        return pixels.loss_in_decoding(pixels.opened(io.BytesIO(tiff))) not in (None, pixels.FRAMES)
    except UnidentifiedImageError:
        return True


def _lossless(image: Image.Image) -> bytes:
    out = io.BytesIO()
    if image.mode in ("I", "F"):
        image.save(out, "TIFF", compression="tiff_adobe_deflate")
    else:
        image.save(out, "PNG")
    return out.getvalue()
