"""Compression and checksums of chunks."""

import struct
import zlib
from typing import Any

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Bytes

# "gzip" and "zlib" are one method in two frames: Zarr uses the first, HDF5 the second.
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_GZIP_MAGIC = b"\x1f\x8b"
_LONG_BYTES = 128 << 10  # From here it pays to let go of Python's lock, which google-crc32c keeps.
_BLOSC_SIZES = struct.Struct("<4xI4xI")

GZIP_LEVEL = 4
BLOSC_LEVEL = 5
ZSTD_LEVEL = 3


def checksum(data: bytes | Bytes, previous: int = 0) -> int:
    """Return the CRC32C of `data`, continued from that of the bytes before it."""
    if native.kernels and len(data) >= _LONG_BYTES:
        return native.kernels.checksum(np.frombuffer(data, np.uint8), previous)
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


def decode(codec: str, data: Bytes, out: Bytes, shuffled_size: int = 1) -> None:
    """Decompress one chunk, which must fill `out` exactly. Raises `ValueError` if it doesn't.

    Args:
        shuffled_size: The size of a value, if the chunk passed HDF5's shuffle filter.
    """
    try:
        plain = _decompressed(codec, data, out if shuffled_size == 1 else np.empty_like(out))
    except (RuntimeError, IndexError, OSError, struct.error, zlib.error) as error:
        raise ValueError(f"the {codec} data is broken ({error})") from error
    if plain is not out:
        # A transposed copy would step through only a value's few bytes in its inner loop.
        for byte, plane in enumerate(plain.reshape(shuffled_size, -1)):
            out[byte::shuffled_size] = plane


def _decompressed(codec: str, data: Bytes, out: Bytes) -> Bytes:
    """Return as many bytes as `out` has, in it where the library can put them there."""
    if codec in _WINDOW_BITS:
        return _inflated(codec, data, len(out))
    # numcodecs accepts too large a buffer and reads past a short input, so sizes are checked first.
    if codec == "blosc":
        _expect(_BLOSC_SIZES.unpack_from(data.data) == (len(out), len(data)))
    elif _zstd_size(data[:18].tobytes()) != len(out):
        import pyarrow  # It takes any frames, and requires that they add up to the size.

        return np.frombuffer(pyarrow.decompress(data, len(out), "zstd"), np.uint8)
    _library(codec).decompress(data, out)
    return out


def _inflated(codec: str, data: Bytes, size: int) -> Bytes:
    from isal import isal_zlib

    members, rest, left = list[bytes](), data.data, size
    while not members or (codec == "gzip" and rest[:2] == _GZIP_MAGIC):
        stream = isal_zlib.decompressobj(_WINDOW_BITS[codec])
        try:
            members.append(stream.decompress(rest, left + 1))
        except isal_zlib.error as error:  # type: ignore[misc]  # Its stub hides that this is a class.
            raise zlib.error(error) from error
        rest, left = memoryview(stream.unused_data), left - len(members[-1])
        _expect(stream.eof and left >= 0)
    _expect(not left)
    return np.frombuffer(b"".join(members), np.uint8)


_LIBRARIES: dict[str, object] = {}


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
        return None
    flags = header[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(header[start : start + width], "little") + 256 * (width == 2) if width else None
