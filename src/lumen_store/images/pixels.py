"""Decoding one image, with no silent loss of depth or frames."""

import io
import os
import re
from functools import cache
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, whole_number
from lumen_store.core.spans import Array
from lumen_store.images.boxes import Size
from lumen_store.images.jpeg import Jpeg

# Each mode that a column can have: its type, and its cell's axes after height and width.
MODES: dict[str, tuple[str, tuple[int, ...]]] = {
    "L": ("uint8", ()),
    "LA": ("uint8", (2,)),
    "RGB": ("uint8", (3,)),
    "RGBA": ("uint8", (4,)),
    "I;16": ("uint16", ()),
    "I": ("int32", ()),
    "F": ("float32", ()),
}
_MODE_OF = {(np.dtype(dtype), channels): mode for mode, (dtype, channels) in MODES.items()}
FRAMES = "several frames"
_BITS, _PHOTOMETRIC, _BANDS, _NUMBER_FORMAT = 258, 262, 277, 339  # Tags of TIFF.
_ENCODED = "encoded=True (--encoded)"
_DEEP = ("I;16", "I", "F")
# Not all of Pillow's: EPS would run Ghostscript, and others claim files that are no pictures.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "QOI", "PCX", "TGA")
_UNREADABLE = (".heic", ".heif", ".jxl", ".dcm")
_DEEP_COLOUR = re.compile(r";16[BLN]")


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


@cache
def _suffixes() -> frozenset[str]:
    known = Image.registered_extensions()
    return frozenset([*_UNREADABLE, *(suffix for suffix in known if known[suffix] in _formats())])


def has_image_suffix(name: str) -> bool:
    """Say whether a file is named as an image, and so must not be passed over when it is broken."""
    return name[name.rfind(".") :].lower() in _suffixes()


def is_image(file: str | IO[bytes]) -> bool:
    """Say whether a file is an image, or is named as one."""
    if isinstance(file, str) and (has_image_suffix(file) or not os.path.isfile(file)):
        return has_image_suffix(file)
    try:
        opened(file).close()
    except (Image.DecompressionBombError, PermissionError):
        return True  # For `decode` to report.
    except Exception:  # Text that starts like a magic number, as "BMI,age" does, fails in many ways.
        return False
    return True


def opened(file: str | IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header. Pillow refuses one that claims too many pixels."""
    return Image.open(file, formats=_formats())


def reason(error: Exception) -> str:
    """Return why an image could not be decoded."""
    return (
        "its content is not an image that Pillow reads"
        if isinstance(error, UnidentifiedImageError)
        else str(error)
    )


def checked_size(size: object) -> Size:
    """Return the argument `size` as (height, width)."""
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2:
        raise InputError(f"size={size!r} must be one number or (height, width).")
    found = whole_number("size", sides[0], 1), whole_number("size", sides[1], 1)
    Column("uint8", found)  # Refuses a size past the limits before an image is made that large.
    return found


class MaskSizeError(InputError):
    """A mask has another size than its image."""


def require_same_size(mask: tuple[int, ...], image: Size) -> None:
    """Refuse a mask that doesn't cover its image."""
    if mask != image:
        hint = "; the image's EXIF rotation counts, and the mask may lack it" if mask == image[::-1] else ""
        raise MaskSizeError(
            f"the mask is {mask[0]} x {mask[1]} and its image is {image[0]} x {image[1]}{hint}"
        )


def checked_size_of(data: bytes) -> Size:
    """Return an image's upright size, or raise unless it decodes."""
    jpeg = Jpeg.of(data)
    if jpeg and jpeg.decoded(grey=True, shrinkage=jpeg.shrinkage(8)) is not None:
        return jpeg.upright_size
    image = _upright(opened(io.BytesIO(data)))
    return image.height, image.width


def decoded_array(data: bytes, mode: str | None, size: Size | None) -> tuple[Array, Size]:
    """Return what `decode` does, and the image's own upright size."""
    jpeg = None if size else Jpeg.of(data)
    if jpeg and mode in (None, "L" if jpeg.is_grey else "RGB"):
        found = jpeg.decoded(grey=jpeg.is_grey)
        if found is not None:
            values = jpeg.upright(found[..., 0] if jpeg.is_grey else found)
            return values, (values.shape[0], values.shape[1])
    image = decode(io.BytesIO(data), mode)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC) if size else image), (
        image.height,
        image.width,
    )


def decode(stream: IO[bytes], mode: str | None, *, first_frame: bool = False) -> Image.Image:
    """Return the image upright, in `mode` or else the nearest of `MODES`."""
    image: Image.Image = opened(stream)
    loss = None if first_frame else loss_in_decoding(image)
    if loss == FRAMES:
        way = 'kind="arrays" (--kind), or arrays= for a table,' if image.format == "TIFF" else _ENCODED
        raise InputError(f"it has {loss}, and a row holds one; {way} keeps them all")
    if loss and mode is None:
        raise InputError(
            f"it has {loss}, which Pillow can't keep; accept that with image_mode={image.mode!r} (--image-mode), "
            f"or keep the file with {_ENCODED}"
        )
    return _loaded(image, mode)


def _loaded(image: Image.Image, mode: str | None) -> Image.Image:
    # Pillow gives a 16-bit PGM the mode of 32-bit numbers, which have no scale.
    is_16_bit = image.format == "PPM" and image.mode == "I" and mode not in (None, *_DEEP)
    image = in_usual_mode(image)
    image = to_mode(image, "I;16") if is_16_bit else image
    return to_mode(image, mode) if mode else image


def eight_bit(data: bytes, mode: str) -> Array:
    """Return a file's first frame in "L" or "RGB". No scale depends on the image, so that all stay comparable."""
    image = opened(io.BytesIO(data))
    if not lacks_scale(image):
        return np.asarray(_loaded(image, mode))
    values = np.asarray(_upright(image))
    low, high = values.min(), values.max()
    if image.mode == "F" and 0 <= low <= high <= 1:
        grey = np.rint(values * 255)
    elif (
        image.mode == "I" and low >= 0 and (high == 0 or 255 < high < 1 << 16)
    ):  # 8-bit values would be black.
        grey = values >> 8
    else:
        raise InputError(
            f"its {values.dtype} pixels run from {low:g} to {high:g}, and only floats from 0 to 1 and whole numbers "
            "on a 16-bit scale can be scaled. Convert without encoded=True, and scale them to uint8 with map"
        )
    return in_mode(grey.astype(np.uint8), mode)


def lacks_scale(image: Image.Image) -> bool:
    """Say whether an opened file holds 32-bit numbers, for which its format names no white."""
    return image.mode == "F" or (image.mode == "I" and image.format != "PPM")


def loss_in_decoding(image: Image.Image) -> str | None:
    """Return what an opened file has that one decoded image lacks."""
    # The further frames of a camera's MPO file are previews.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        return FRAMES
    if image.mode in ("RGB", "RGBA") and _has_deep_colour(image):
        return "16-bit colour"
    return _loss_in_tiff(image) if isinstance(image, TiffImageFile) else None


def _loss_in_tiff(image: TiffImageFile) -> str | None:
    if image.tag_v2.get(_BANDS, 1) > len(image.getbands()):
        return "further bands"
    bits, number_format = max(image.tag_v2.get(_BITS, (1,))), max(image.tag_v2.get(_NUMBER_FORMAT, (1,)))
    changed = {(8, 2): "int8", (32, 1): "uint32", (64, 3): "float64"}.get((bits, number_format))
    return changed and f"{changed} pixels"


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    if image.info:  # Without metadata there is no rotation, and looking costs a tenth of a small decode.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def in_usual_mode(image: Image.Image) -> Image.Image:
    """Decode an opened image, upright and in the nearest of `MODES`."""
    if _upright(image).mode.startswith("I;16"):
        values = np.asarray(image).astype("<u2")
        # Where a file says that 0 is white, Pillow turns only 8 bits round.
        is_inverse = isinstance(image, TiffImageFile) and image.tag_v2.get(_PHOTOMETRIC) == 0
        return Image.fromarray(~values if is_inverse else values)
    if image.mode in MODES:
        return image
    return image.convert(
        ("L" if image.mode in ("1", "La") else "RGB") + ("A" if image.has_transparency_data else "")
    )


def mask_numbers(data: bytes) -> Array:
    """Return the numbers that a file holds: with a palette, those of its entries and not their colours."""
    image = opened(io.BytesIO(data))
    loss = loss_in_decoding(image)
    if loss not in (None, "uint32 pixels"):  # As int32, those still tell the same objects apart.
        raise InputError(f"it has {loss}, which a mask can't keep")
    # Pillow stretches grey of few bits to 0 ... 255.
    stretch = {"L;2": 85, "L;4": 17}.get(str(image.tile[0][3])) if image.tile else None
    if image.mode in ("P", "PA", "1"):
        values = np.asarray(_upright(image)).astype(np.uint8)
        return values[..., 0] if values.ndim == 3 else values
    values = np.asarray(in_usual_mode(image))
    return values // stretch if stretch else values


def mode_of(values: Array) -> str:
    """Return which of `MODES` pixels have. For the bands of a TIFF that fit none, it is such as "uint16 x 5"."""
    cell = values.dtype, values.shape[2:]
    return _MODE_OF.get(cell) or " x ".join(map(str, (values.dtype, *values.shape[2:])))


def pixel_of(mode: str) -> tuple[str, tuple[int, ...]]:
    """Return the type and the shape of one pixel, in any mode that `mode_of` gives."""
    dtype, *bands = mode.split(" x ")
    return MODES.get(mode) or (dtype, tuple(map(int, bands)))


def in_mode(values: Array, mode: str) -> Array:
    """Return pixels in one of `MODES`."""
    return values if mode_of(values) == mode else np.asarray(to_mode(Image.fromarray(values), mode))


def _has_deep_colour(image: Any) -> bool:
    arguments = image.tile[0][3] if image.tile else ""
    if image.format == "PPM" and isinstance(arguments, tuple):
        return bool(arguments[-1] > 255)
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(_BITS, (8,))) > 8)
    return bool(_DEEP_COLOUR.search(str(arguments)))


def to_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert between `MODES` without the clipping that Pillow applies to deep images."""
    if image.mode == mode:
        return image
    if image.mode.endswith("A") and not mode.endswith("A"):
        image = _on_ground(image)
    if image.mode not in _DEEP and mode not in _DEEP:
        return image.convert(mode)
    values = np.asarray(image if image.mode in _DEEP else image.convert("L"))
    if image.mode == "I;16" and mode not in _DEEP:
        values = values >> 8
    with np.errstate(invalid="ignore"):
        cast = values.astype(MODES[mode][0])
    if not np.array_equal(cast, values):
        raise InputError(f"its values, of mode {image.mode!r}, do not fit image_mode={mode!r}")
    return Image.fromarray(cast).convert(mode)


def _on_ground(image: Image.Image) -> Image.Image:
    """Lay an image over white, as viewers do; or over black, if white is all that it shows."""
    alpha = image.getchannel("A")
    on_white = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), alpha)
    return alpha.convert("RGB") if np.asarray(on_white).min() == 255 else on_white


def common_mode(first: str, second: str) -> str | None:
    """Return the narrowest mode that holds both without loss or a change of scale, if there is one."""
    if first == second:
        return first
    if any(mode in _DEEP or mode not in MODES for mode in (first, second)):
        return None
    return ("RGB" if "RGB" in first + second else "L") + ("A" if "A" in first + second else "")
