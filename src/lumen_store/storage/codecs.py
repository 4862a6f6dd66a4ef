"""Compression and checksums of chunks."""

import struct
import zlib
from typing import Any

import numpy as np

from lumen_store.spans import Bytes

# "gzip" and "zlib" are one method in two frames: Zarr uses the first, HDF5 the second.
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_BLOSC_SIZES = struct.Struct("<4xI4xI")

GZIP_LEVEL = 4
BLOSC_LEVEL = 5
ZSTD_LEVEL = 3


def checksum(data: bytes | Bytes, previous: int = 0) -> int:
    """Return the CRC32C of `data`, continued from that of the bytes before it."""
    import google_crc32c

    value: int = google_crc32c.extend(previous, data)
    return value


def encode(codec: str, data: Bytes, item_size: int) -> bytes:
    """Compress one chunk with "blosc" (LZ4 inside), "zstd", "gzip" or "zlib"."""
    if codec in _WINDOW_BITS:
        return zlib.compress(data.data, GZIP_LEVEL, _WINDOW_BITS[codec])
    from numcodecs import blosc, zstd

    if codec == "zstd":
        return bytes(zstd.compress(data, ZSTD_LEVEL, False))
    return bytes(blosc.compress(data.view(f"V{item_size}"), b"lz4", BLOSC_LEVEL, blosc.SHUFFLE, 0))


def decode(codec: str, data: Bytes, out: Bytes) -> None:
    """Decompress one chunk, which must fill `out` exactly. Raises `ValueError` if it doesn't."""
    # numcodecs accepts too large a buffer and reads past a short input, so sizes are checked first.
    try:
        if codec == "blosc":
            _expect(_BLOSC_SIZES.unpack_from(data.data) == (len(out), len(data)))
            _library("blosc").decompress(data, out)
        elif codec == "zstd" and (size := _zstd_size(data[:18].tobytes())) is not None:
            _expect(size == len(out))
            _library("zstd").decompress(data, out)
        elif codec == "zstd":
            # With no size in the frame, numcodecs itself requires that the buffer is filled.
            _library("zstd").decompress(data, out)
        else:
            stream = zlib.decompressobj(_WINDOW_BITS[codec])
            plain = stream.decompress(data.data, len(out) + 1)
            _expect(stream.eof and len(plain) == len(out))
            out[:] = np.frombuffer(plain, np.uint8)
    except (RuntimeError, IndexError, struct.error, zlib.error) as error:
        raise ValueError(f"the {codec} data is broken ({error})") from error


_LIBRARIES: dict[str, Any] = {}


def _library(name: str) -> Any:
    if name not in _LIBRARIES:
        from numcodecs import blosc, zstd

        _LIBRARIES.update(blosc=blosc, zstd=zstd)
    return _LIBRARIES[name]


def _expect(sizes_agree: bool) -> None:
    if not sizes_agree:
        raise ValueError("the compressed data has the wrong size")


def _zstd_size(header: bytes) -> int | None:
    """Return the size that a frame declares, if it declares one (RFC 8878, section 3.1.1.1)."""
    if header[:4] != b"\x28\xb5\x2f\xfd":
        raise ValueError("the data is not a zstd frame")
    flags = header[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(header[start : start + width], "little") + 256 * (width == 2) if width else None
