"""Reads of an HDF5 file's metadata that never mix two commits, which a parser in C might not survive."""

import os
from collections.abc import Iterable

import numpy as np

from lumen_store.storage import system
from lumen_store.storage.volume import LocalVolume, OvertakenError

# A dataset's header starts with its shape, and so has its number of rows within this many bytes.
_HEADER_BYTES = 64


class Guard:
    """Reads the open file `fd` as of `version`, and raises `OvertakenError` sooner than give later bytes."""

    def __init__(self, volume: LocalVolume, version: bytes, fd: int) -> None:
        self._volume, self._fd = volume, fd
        self._headers: dict[int, bytes] = {}
        self._accept(volume, version)

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer. A commit's first write is to the first page, so that page is checked afterwards."""
        self._volume.read_into(self._fd, offset, buffer)
        while not self._is_current():
            if not self._headers or not self._volume.stable("", self._follow):
                raise OvertakenError
            self._volume.read_into(self._fd, offset, buffer)

    def watch_only(self, addresses: Iterable[int]) -> None:
        """From now on only the chunk indexes of the datasets whose headers are at `addresses` are read.

        An index changes only with its dataset's shape, so commits that leave those alone do no harm.
        """
        headers = {address: bytearray(_HEADER_BYTES) for address in addresses}
        for address, header in headers.items():
            self.read_into(address, memoryview(header))
        self._headers = {address: bytes(header) for address, header in headers.items()}

    def _accept(self, volume: LocalVolume, version: bytes) -> None:
        self._volume, self._version = volume, version
        self._before = volume.unpatched_first_page() or version

    def _is_current(self) -> bool:
        page = bytearray(len(self._version))
        system.read_at(self._fd, page, 0)
        if page == self._version:
            return True
        # Under a pending journal the page may be old, new, or torn between the two.
        old, new = (np.frombuffer(data, np.uint8) for data in (self._before, self._version))
        return len(old) == len(page) and not ((old != page) & (new != page)).any()

    def _follow(self, latest: LocalVolume, version: bytes) -> bool:
        """Go on under a later commit, if the watched headers are the same in it."""
        if not os.path.samestat(os.fstat(self._fd), os.stat(latest.path)):
            return False
        for address, header in self._headers.items():
            latest.read_into(self._fd, address, memoryview(now := bytearray(len(header))))
            if now != header:
                return False
        self._accept(latest, version)
        return True
