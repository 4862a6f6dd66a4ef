"""Memory that is used again, since fresh pages cost more than the reads into them."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Bytes
from lumen_store.storage import system
from lumen_store.storage.system import PAGE

"""The system's allocator keeps smaller blocks by itself."""


class Allocator(Protocol):
    """A source of memory for results."""

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes."""


class Arena:
    """One window's memory, in a `block` that later windows use again.

    The locks `users` are free once the last window in `block` has been served. Until then, narrow columns go
    elsewhere.
    """

    def __init__(self, block: Bytes, users: list[threading.Lock]) -> None:
        self._block, self._users = block, users
        self.waited_seconds = 0.0
        self._used, self._elsewhere = 0, 0

    def allocate(self, size: int) -> Bytes:
        """Return page-aligned bytes, from outside the block once it is full."""
        if not self._used and self._elsewhere + size <= len(self._block) // 32:
            self._elsewhere += size
            return system.aligned_bytes(size)
        start_time = time.perf_counter()
        while self._users:
            with self._users.pop():
                pass
        self.waited_seconds += time.perf_counter() - start_time
        if self._used + size > len(self._block):
            return system.aligned_bytes(size)
        start, self._used = self._used, self._used + size + -size % PAGE
        return self._block[start : start + size]


class Recycler:
    """Memory for batches. A block is used again only once no array refers to it.

    Args:
        most_bytes: About how much to keep in blocks of any one size.
        new_block: Makes a block.
        smallest: Fewer bytes than this come from the system's allocator.
    """

    def __init__(
        self,
        most_bytes: float,
        new_block: Callable[[int], Bytes] = system.aligned_bytes,
        smallest: int | None = None,
    ) -> None:
        self._most_bytes, self._new_block = most_bytes, new_block
        self._smallest = SIZES.recycled_from_bytes if smallest is None else smallest
        self._lent: dict[int, deque[tuple[weakref.ref[_Lease], Bytes]]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Recycler, (self._most_bytes, self._new_block, self._smallest)

    def allocate(self, size: int) -> Bytes:
        """Return bytes that are the caller's for as long as it keeps them."""
        if size < self._smallest or not size:
            return system.aligned_bytes(size)
        capacity = 1 << (size - 1).bit_length()  # Pages that are never used take no memory.
        lent = self._lent.setdefault(capacity, deque(maxlen=min(int(self._most_bytes // size), 60) + 3))
        block = _take_returned(lent)
        lease = _Lease(self._new_block(capacity) if block is None else block)
        # A finalizer would be simpler, but Python ignores a Ctrl-C that lands in one.
        lent.append((weakref.ref(lease), lease.block))
        return np.asarray(lease)[:size]


class _Lease:
    """The base of every view of a lent block."""

    def __init__(self, block: Bytes) -> None:
        self.block = block
        self.__array_interface__ = block.__array_interface__


def _take_returned(lent: deque[tuple[weakref.ref[_Lease], Bytes]]) -> Bytes | None:
    for _ in range(len(lent)):
        try:
            lease, block = lent.popleft()
        except IndexError:  # Other threads are looking too.
            break
        if lease() is None:
            return block
        lent.append((lease, block))
    return None
