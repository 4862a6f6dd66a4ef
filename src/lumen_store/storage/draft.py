"""A file as one transaction sees it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lumen_store.storage import disk, system
from lumen_store.storage.journal import Patch
from lumen_store.storage.system import PAGE

_WRITEBACK_BYTES = 8 << 20


class Draft:
    """Writes past the file's committed end go to the disk; overwrites wait in memory for the journal."""

    def __init__(self, path: Path, committed: int, before_growing: Callable[[], None] | None = None) -> None:
        self.path = path
        self.size = committed
        self.written = False
        self._committed = committed
        self._flushed = committed
        self._before_growing = before_growing
        self._pages: dict[int, bytearray] = {}

    def write(self, offset: int, data: Any) -> None:
        """Write a byte buffer."""
        view = memoryview(data)
        while view and offset < self._committed:
            start = offset - offset % PAGE
            if start not in self._pages:
                self._pages[start] = self._stored(start)
            page = self._pages[start]
            count = min(len(view), start + len(page) - offset)
            page[offset - start : offset - start + count] = view[:count]
            view, offset = view[count:], offset + count
        if view:
            self._grow()
            disk.write(self.path, offset, view)
            self.size = max(self.size, offset + len(view))
            if self.size - self._flushed >= _WRITEBACK_BYTES:
                end = self.size - self.size % PAGE
                disk.start_writeback(self.path, self._flushed, end - self._flushed)
                self._flushed = end

    def extend(self, size: int) -> None:
        """Make the file at least `size` long, with a hole."""
        if size > self.size:
            self._grow()
            disk.resize(self.path, size)
            self.size = size

    def read_into(self, offset: int, buffer: Any) -> None:
        """Fill a byte buffer with what the file will hold, and with zeros past its end."""
        view = memoryview(buffer)
        with open(self.path, "rb", buffering=0) as file:
            count = system.read_at(file.fileno(), view, offset)
        view[count:] = bytes(len(view) - count)
        for start in range(offset - offset % PAGE, min(offset + len(view), self._committed), PAGE):
            if start in self._pages:
                overlay(view, offset, self._pages[start], start)

    def patches(self, name: str) -> list[Patch]:
        """Return the overwrites, first page first: readers watch that page for a change."""
        pages = (
            Patch(name, at, bytes(self._stored(at)), bytes(page)) for at, page in sorted(self._pages.items())
        )
        return [patch for patch in pages if patch.old != patch.new]

    def _stored(self, start: int) -> bytearray:
        with open(self.path, "rb") as file:
            file.seek(start)
            return bytearray(file.read(min(PAGE, self._committed - start)))

    def _grow(self) -> None:
        if not self.written and self._before_growing:
            self._before_growing()
        self.written = True


def overlay(view: memoryview, offset: int, data: bytes | bytearray, start: int) -> None:
    """Copy what `data`, which belongs at `start` in a file, shares with `view`, which was read at `offset`."""
    low, high = max(offset, start), min(offset + len(view), start + len(data))
    if low < high:
        view[low - offset : high - offset] = data[low - start : high - start]
