"""A bucket as zarr-python reads it."""

import asyncio
from typing import Any

import numpy as np
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore

from lumen_store.storage.remote import RemoteVolume


class Objects(ObjectStore[Any]):
    """Reads the chunks that were listed through their volume. zarr would take one that vanished for fill values."""

    def __init__(self, volume: RemoteVolume) -> None:
        super().__init__(volume.store, read_only=True)
        self._volume = volume

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if not self._volume.seen.get(key):
            return await super().get(key, prototype, byte_range)
        span = range(self._volume.seen[key])
        if isinstance(byte_range, RangeByteRequest):
            span = span[byte_range.start : byte_range.end]
        elif isinstance(byte_range, OffsetByteRequest):
            span = span[byte_range.offset :]
        elif byte_range is not None:
            span = span[-byte_range.suffix :]
        out, zero = np.empty(len(span), np.uint8), np.array([0])
        got = await asyncio.to_thread(
            self._volume.read, [key], zero, zero + span.start, zero + len(span), out, zero, False
        )
        return prototype.buffer.from_bytes(out[: got[0]].tobytes())
