"""Files that hold one array each: .npy, NIfTI, TIFF and sound. Each is decoded by its field's own library."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from isal.igzip import IGzipFile

from lumen_store.core.errors import InputError
from lumen_store.core.extras import require
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column
from lumen_store.core.spans import Array

_SUFFIX = re.compile(r"(?i)\.(npy|nii(\.gz)?|wav|flac|ogg|opus|mp3|aiff?|au)$")
_GZIP = b"\x1f\x8b"
_NIFTI_2 = (b"\x1c\x02\0\0", b"\0\0\x02\x1c")  # A header starts with its size, in either byte order.
_NIFTI = (_GZIP, b"\x5c\x01\0\0", b"\0\0\x01\x5c", *_NIFTI_2)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SOUND = re.compile(rb"RIFF....WAVE|RIFX|RF64|riff|fLaC|OggS|FORM|ID3|\.snd|caff|NIST|\xff[\xe0-\xff]", re.S)
_LOUDEST = 2  # Lossy codecs and resampling overshoot 1 a little. Beyond this, a file is on another scale.
_SAME_PLACE = 1e-3  # In millimetres. Headers hold float32, and programs round them differently.


class ArrayCell(NamedTuple):
    """A file's values, with a scan's place in space or a sound's samples per second."""

    values: Array
    affine: Array | None = None
    rate: int | None = None


@dataclass(frozen=True)
class ArrayForm:
    """What holds a column's arrays so far. An axis is None once its lengths differ."""

    dtype: str
    shape: Sequence[int | None]
    has_affine: bool
    rate: int | None
    example: str

    @classmethod
    def of(cls, cell: ArrayCell, example: str) -> ArrayForm:
        return cls(cell.values.dtype.name, cell.values.shape, cell.affine is not None, cell.rate, example)

    def __str__(self) -> str:
        if self.rate:
            return f"{self.example} has {self.rate} Hz and {self._channels} channel(s)"
        return f"{self.example} has {len(self.shape)} axes of {self.dtype}{' in NIfTI' if self.has_affine else ''}"

    @property
    def _channels(self) -> int | None:
        return self.shape[1] if self.rate and len(self.shape) > 1 else 1

    @property
    def _sort(self) -> tuple[object, ...]:
        return len(self.shape), self.has_affine, self.rate, self._channels

    def column(self) -> Column:
        return Column(self.dtype, self.shape, channel_axis=None if self._channels == 1 else 1)

    def widened(self, other: ArrayForm) -> ArrayForm | None:
        """Return what holds both exactly, if anything does."""
        dtype = np.result_type(self.dtype, other.dtype)
        would_round = dtype.kind in "fc" and {self.dtype, other.dtype} & {"int64", "uint64"}
        if would_round or self._sort != other._sort:
            return None
        shape = tuple(own if own == new else None for own, new in zip(self.shape, other.shape, strict=True))
        return replace(self, dtype=dtype.name, shape=shape)

    def joined(self, cells: Sequence[Array]) -> Array | Ragged:
        """Return cells that this holds as a batch."""
        if None in self.shape:
            return Ragged.from_list(cells, dtype=self.dtype)
        return np.array(cells, self.dtype, order="C")


def has_array_suffix(name: str) -> bool:
    """Say whether a file is named as an array that is no image."""
    return bool(_SUFFIX.search(name))


def is_tiff(data: bytes) -> bool:
    """Say whether a file is a TIFF."""
    return data.startswith(_TIFF)


def decoded(data: bytes, path: str | None, sample_rate: int | None) -> ArrayCell | None:
    """Return a file's array, or `None` if its content is of no such format. `path` has the same bytes."""
    if data.startswith(b"\x93NUMPY"):
        return ArrayCell(_npy(data))
    if data.startswith(_NIFTI):
        return _scan(data)
    if is_tiff(data):
        return ArrayCell(tiff(data)[0])
    if not _SOUND.match(data):
        return None
    # From a path, the library's many small reads don't each take Python's lock.
    return _sound(path or io.BytesIO(data), sample_rate)


def require_same_grid(mask: ArrayCell, scan: ArrayCell) -> None:
    """Refuse a mask that doesn't cover its array. Either may have further axes, before or after."""
    fewer, more = sorted((mask.values.shape, scan.values.shape), key=len)
    if fewer not in (more[: len(fewer)], more[-len(fewer) :]):
        raise InputError(f"the mask has the shape {mask.values.shape}, and its array {scan.values.shape}")
    if mask.affine is None and scan.affine is None:
        return
    if mask.affine is None or scan.affine is None:
        raise InputError("only one of the mask and its scan is NIfTI, so they can't be turned alike")
    if not np.allclose(mask.affine, scan.affine, atol=_SAME_PLACE):
        raise InputError("the mask lies on another grid than its scan; resample it to the scan's")


def _require_fitting(shape: Sequence[int], dtype: np.dtype[np.generic]) -> None:
    if dtype.kind not in "biufc":
        raise InputError(f"it holds {dtype}, and not numbers")
    size = math.prod(map(int, shape)) * dtype.itemsize
    if size > MAX_CELL_BYTES:
        raise InputError(f"it claims {size:,} bytes, and the limit for one cell is {MAX_CELL_BYTES:,}")


def _npy(data: bytes) -> Array:
    stream, npy = io.BytesIO(data), np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read(stream)
    _require_fitting(shape, dtype)
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if by_columns else "C")


def _scan(data: bytes) -> ArrayCell:
    nibabel = require("nibabel", "scans", "Reading NIfTI")
    stream: io.BufferedIOBase = io.BytesIO(data)
    if data.startswith(_GZIP):
        stream = IGzipFile(fileobj=stream)  # type: ignore[no-untyped-call]
    kind = nibabel.Nifti2Image if stream.read(4) in _NIFTI_2 else nibabel.Nifti1Image
    stream.seek(0)
    image = kind.from_stream(stream)
    stored = image.dataobj
    is_scaled = (stored.slope, stored.inter) != (1, 0)
    dtype = np.result_type(stored.dtype, np.float32) if is_scaled else stored.dtype
    _require_fitting(stored.shape, dtype)
    values = np.asarray(stored, dtype).reshape(stored.shape + (1,) * (3 - stored.ndim))
    stream.read(1)  # At its end, gzip tests its checksum.
    turn = nibabel.io_orientation(image.affine)
    affine = image.affine @ nibabel.orientations.inv_ornt_aff(turn, values.shape)
    return ArrayCell(nibabel.apply_orientation(values, turn), affine)


def tiff(data: bytes) -> tuple[Array, str]:
    """Return all of a TIFF's pages and bands, and tifffile's letters for their axes."""
    with require("tifffile", "tiff", "Reading this TIFF").TiffFile(io.BytesIO(data)) as file:
        series = file.series
        if len({(one.shape, one.dtype) for one in series}) != 1:
            raise InputError("it has no pages, or pages that differ in size or type")
        _require_fitting((len(series), *series[0].shape), series[0].dtype)
        if len(series) == 1:
            return series[0].asarray(maxworkers=1), series[0].axes
        return np.stack([one.asarray(maxworkers=1) for one in series]), f"I{series[0].axes}"


def _sound(source: str | io.BytesIO, sample_rate: int | None) -> ArrayCell:
    with require("soundfile", "sound", "Reading sound").SoundFile(source) as file:
        rate = sample_rate or file.samplerate
        frames = max(file.frames, file.frames * rate // file.samplerate)
        _require_fitting((frames, file.channels), np.dtype(np.float32))
        values = file.read(dtype="float32")
    if sample_rate and file.channels > 1:
        values = values @ np.full(file.channels, 1 / file.channels, np.float32)
    if rate != file.samplerate:
        values = require("soxr", "sound", "Resampling sound").resample(values, file.samplerate, rate)
    peak = np.abs(values).max(initial=0)
    if not peak <= _LOUDEST:
        raise InputError(f"its samples reach {peak:g}, and sound runs from -1 to 1")
    return ArrayCell(values.clip(-1, 1) if peak > 1 else values, rate=rate)
