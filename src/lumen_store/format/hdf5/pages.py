"""Reads of a remote HDF5 file by h5py, which asks for a few bytes at a time, in few requests."""

from collections.abc import Iterable

import numpy as np

from lumen_store.core.errors import StorageError
from lumen_store.core.spans import edges_of, merge
from lumen_store.storage.volume import Volume

_PAGE = 16 << 10
_MOST_PAGES = 2048
_NODE_HEAD = 24  # A node of a chunk index starts with its signature, type, level, length and two siblings.
_NODE_CHILDREN = 64

_pages: dict[tuple[Volume, int], bytes] = {}


class Pages:
    """The volume keeps to one version of the file, so no commit can overtake a read."""

    def __init__(self, volume: Volume) -> None:
        self._volume, self._size = volume, volume.size("") or 0

    def read_into(self, offset: int, buffer: memoryview) -> None:
        """Fill a buffer. Zeros follow the file's end."""
        data = b"".join(self._load(_pages_of(offset, len(buffer))))[offset % _PAGE :][: len(buffer)]
        buffer[:] = data.ljust(len(buffer), b"\0")
        # The nodes of an index lie all over the file, and h5py would wait for each in turn.
        self._load([page for child in _children(data) for page in _pages_of(child, len(data))])

    def watch_only(self, addresses: Iterable[int]) -> None:
        """See `Guard`. Here nothing needs watching."""

    def _load(self, numbers: Iterable[int]) -> list[bytes]:
        volume = self._volume
        found = {
            number: _pages.get((volume, number), b"")
            for number in numbers
            if 0 <= number * _PAGE < self._size
        }
        lacking = np.array(sorted(number for number, page in found.items() if not page), np.int64)
        if len(lacking):
            firsts, stops, _ = merge(lacking, lacking + 1)
            lengths = np.minimum(stops * _PAGE, self._size) - firsts * _PAGE
            out, places = np.zeros(len(lacking) * _PAGE, np.uint8), edges_of(stops - firsts)[:-1] * _PAGE
            if (volume.read([""], firsts * 0, firsts * _PAGE, lengths, out, places, False) < lengths).any():
                raise StorageError(f"{volume.address} is cut short.")
            if len(_pages) > _MOST_PAGES:
                _pages.clear()
            for number, page in zip(lacking.tolist(), out.reshape(-1, _PAGE), strict=True):
                found[number] = _pages[volume, number] = page.tobytes()
        return list(found.values())


def _pages_of(offset: int, length: int) -> range:
    return range(offset // _PAGE, (offset + length - 1) // _PAGE + 1)


def _children(node: bytes) -> list[int]:
    """Return where the children are of an inner node of a version 1 B-tree of chunks. It is only a hint."""
    key_bytes, rest = divmod(len(node) - _NODE_HEAD - 8 * _NODE_CHILDREN, _NODE_CHILDREN + 1)
    if not node.startswith(b"TREE\x01") or rest or key_bytes <= 0 or node[5] == 0:
        return []
    places = range(_NODE_HEAD + key_bytes, len(node), key_bytes + 8)[: int.from_bytes(node[6:8], "little")]
    return [int.from_bytes(node[place : place + 8], "little") for place in places]
