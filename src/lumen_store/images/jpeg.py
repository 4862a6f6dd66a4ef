"""The fast way to decode an ordinary JPEG: outside Python's lock, and no larger or further down than needed.

Whatever this declines is left to Pillow, which also words the errors. Without the `images` extra it declines
everything; whole images have the same pixels either way.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from PIL import ExifTags, Image

from lumen_store.core.spans import Array, ceil_div

_BASELINE, _EXTENDED, _PROGRESSIVE, _SCAN, _RESTARTS, _METADATA = 0xC0, 0xC1, 0xC2, 0xDA, 0xDD, 0xE1
_SEGMENT, _FRAME = struct.Struct(">BBH"), struct.Struct(">BHHB")
_TALLEST_BLOCK = 32
_HAS_DECODER = find_spec("simplejpeg") is not None
_SMALLEST_SHRUNK = 16  # Below this, two of the decoder's scales can give one size.

# For each EXIF orientation, what makes the image upright: swap the axes, then reverse the rows, the columns.
TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@dataclass(frozen=True)
class Jpeg:
    """A file and its header. `height` and `width` are as stored, before any turn.

    Attributes:
        height_at: Where the height stands in the file, if its rows are coded from top to bottom in one piece.
    """

    data: bytes
    height: int
    width: int
    is_grey: bool
    orientation: int
    height_at: int | None

    @classmethod
    def of(cls, data: bytes) -> Jpeg | None:
        """Read the header, if this is an 8-bit grey or colour JPEG of a size that Pillow would allow."""
        if data[:2] != b"\xff\xd8" or not _HAS_DECODER:
            return None
        at = 2
        frame = orientation = None
        exif_seen = xmp_turns = has_restarts = False
        try:
            while (segment := _SEGMENT.unpack_from(data, at))[:2] != (0xFF, _SCAN):
                start, marker, length = segment
                if start != 0xFF or marker == 0xFF or length < 2:
                    return None
                if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
                    frame = marker, at + 5, *_FRAME.unpack_from(data, at + 4)
                elif marker == _METADATA:
                    body = data[at + 4 : at + 2 + length]
                    xmp_turns |= b"tiff:Orientation" in body
                    if body.startswith(b"Exif\0\0") and not exif_seen:
                        exif = Image.Exif()
                        exif.load(body)
                        orientation = exif.get(ExifTags.Base.Orientation)
                        exif_seen = True
                has_restarts |= marker == _RESTARTS
                at += 2 + length
            scan_channels = data[at + 4]
        except (struct.error, IndexError, SyntaxError):
            return None
        if frame is None or (xmp_turns and orientation is None):
            return None
        marker, height_at, bits, height, width, channels = frame
        if (
            bits != 8
            or channels not in (1, 3)
            or not 0 < height * width <= (Image.MAX_IMAGE_PIXELS or 1 << 32)
        ):
            return None
        in_one_scan = marker != _PROGRESSIVE and scan_channels == channels and not has_restarts
        orientation = orientation if orientation in TURNS else 1
        return cls(data, height, width, channels == 1, orientation, height_at if in_one_scan else None)

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if TURNS[self.orientation][0] else (self.height, self.width)

    def shrinkage(self, most: float) -> int:
        """Return by how much the decoder can shrink, which is at most `most`."""
        most = min(most, min(self.height, self.width) / _SMALLEST_SHRUNK)
        return next(factor for factor in (8, 4, 2, 1) if factor <= max(most, 1))

    def decoded(self, *, grey: bool, shrinkage: int = 1, rows: int | None = None) -> Array | None:
        """Return at least the first `rows` rows, shrunk and not turned; `None` if anything is amiss."""
        import simplejpeg

        data, height = self.data, self.height
        needed = max(rows + _TALLEST_BLOCK, 8 * _SMALLEST_SHRUNK) if rows else height
        if self.height_at and needed < height:
            height = needed  # The decoder stops where the header says that rows end.
            whole = memoryview(data)
            data = b"".join((whole[: self.height_at], height.to_bytes(2), whole[self.height_at + 2 :]))
        shape = ceil_div(height, shrinkage), ceil_div(self.width, shrinkage)
        out = np.empty((*shape, 1 if grey else 3), np.uint8)
        try:
            simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", False, False, *shape, buffer=out)
        except ValueError as error:
            # Only the first complaint is reported, and the one about the rest comes after the last row.
            if height == self.height or "extraneous bytes before marker 0xd9" not in str(error):
                return None
        return out

    def upright(self, pixels: Array) -> Array:
        """Return a view of pixels, turned as the header says."""
        swap, rows, columns = TURNS[self.orientation]
        return (pixels.swapaxes(0, 1) if swap else pixels)[:: -1 if rows else 1, :: -1 if columns else 1]
