"""Decoding one image, with no silent loss of depth or frames."""

import os
import re
from functools import cache
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from lumen_store.errors import InputError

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


def is_image(path: str) -> bool:
    """Say whether a file is an image, or is named as one and so must not be passed over when broken."""
    if path[path.rfind(".") :].lower() in _suffixes():
        return True
    if not os.path.isfile(path):
        return False
    try:
        Image.open(path, formats=_formats()).close()
    except (Image.DecompressionBombError, PermissionError):
        return True  # For `decode` to report.
    except Exception:  # Text that starts like a magic number, as "BMI,age" does, fails in many ways.
        return False
    return True


def check(stream: IO[bytes]) -> None:
    """Raise unless the stream decodes."""
    Image.open(stream, formats=_formats()).load()


def decode(stream: IO[bytes], mode: str | None, size: tuple[int, int] | None) -> Image.Image:
    """Return the image upright, in `mode` or else the nearest of `MODES`, and of (height, width) `size`."""
    opened = Image.open(stream, formats=_formats())
    # The further frames of a camera's MPO file are previews.
    if getattr(opened, "is_animated", False) and opened.format != "MPO":
        raise InputError(
            "it has several frames, and a row holds one; encoded=True (--encoded) keeps them all"
        )
    if mode is None and opened.mode in ("RGB", "RGBA") and _has_deep_colour(opened):
        raise InputError(
            "it has 16-bit colour, of which Pillow decodes 8 bits; accept that with image_mode='RGB' "
            "(--image-mode), or keep the file with encoded=True (--encoded)"
        )
    opened.load()
    if opened.info:  # Without metadata there is no rotation, and looking costs a tenth of a small decode.
        ImageOps.exif_transpose(opened, in_place=True)
    image: Image.Image = opened
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.asarray(image).astype("<u2"))
    elif image.mode not in MODES:
        grey = image.mode in ("1", "La")
        image = image.convert(("L" if grey else "RGB") + ("A" if image.has_transparency_data else ""))
    if mode:
        image = to_mode(image, mode)
    return image.resize(size[::-1], Image.Resampling.BICUBIC) if size else image


def _has_deep_colour(image: Any) -> bool:
    arguments = image.tile[0][3] if image.tile else ""
    if image.format == "PPM" and isinstance(arguments, tuple):
        return bool(arguments[-1] > 255)
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(258, (8,))) > 8)  # BitsPerSample
    return bool(_DEEP_COLOUR.search(str(arguments)))


def to_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert between `MODES` without the clipping that Pillow applies to deep images."""
    if image.mode == mode:
        return image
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


def common_mode(first: str, second: str) -> str | None:
    """Return the narrowest mode that holds both without loss or a change of scale, if there is one."""
    if first == second:
        return first
    if first in _DEEP or second in _DEEP:
        return None
    return ("RGB" if "RGB" in first + second else "L") + ("A" if "A" in first + second else "")
