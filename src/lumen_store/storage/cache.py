"""Copies on a local disk of the bytes that were read from far away.

Each version of a file has a sparse copy of its own, which ends in a checksum for each block that it holds. Processes
take turns to write, and read without a lock. Each checks a block before it trusts it.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lumen_store.core.errors import StorageError
from lumen_store.core.spans import (
    Array,
    Bytes,
    Index,
    by_owner,
    ceil_div,
    copy_spans,
    edges_of,
    expand,
    group_edges,
    merge,
)
from lumen_store.storage import disk, system
from lumen_store.storage.codecs import checksum

_BLOCK = 32 << 10  # Small beside a run of a shuffled epoch, and large beside the call that checks it.
_REQUEST_BLOCKS = 32
_FILL_BYTES = 8 << 20  # Fetched at a time by one thread.
_RECOUNT_SECONDS = 10
_OURS = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}-[0-9a-f]{32}\.blocks")


class Stamp(NamedTuple):
    """What tells one version of a file from all others."""

    tag: str
    size: int


class Ranges(NamedTuple):
    """Bytes of numbered files."""

    files: Index
    offsets: Index
    lengths: Index

    def only(self, chosen: Array | slice) -> Ranges:
        """Return some of the ranges."""
        return Ranges(self.files[chosen], self.offsets[chosen], self.lengths[chosen])


class Origin(Protocol):
    """The store that a cache stands in for. `Volume` describes each member."""

    @property
    def identity(self) -> str: ...

    def stamp(self, name: str) -> Stamp | None: ...

    def fetch(
        self, names: Sequence[str], ranges: Ranges, out: Bytes, places: Index, direct: bool
    ) -> Index: ...


def digest(text: str, digits: int = 16) -> str:
    """Return text as part of a file's name."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:digits]


class Cache:
    """A folder that holds up to `size` bytes, by default half of the free space. It fails by holding less."""

    def __init__(self, folder: Path, size: int | None) -> None:
        self.folder, self._size = folder / "lumen-store-blocks", size
        self._copies: dict[tuple[int, str, str, Stamp], _Copy] = {}
        self._stores: set[str] = set()
        self._full_until = 0.0
        try:
            disk.make_folder(self.folder)
        except OSError as error:
            raise StorageError(
                f"cache={str(folder)!r} must be a folder that you can write to: {error}"
            ) from error

    def serve(self, origin: Origin) -> None:
        """Keep what the folder has of a store, when it gets full."""
        self._stores.add(digest(origin.identity))

    def copy_of(self, origin: Origin, name: str) -> _Copy | None:
        """Return the copy of a file as it is now, unless its version can't be told."""
        stamp = origin.stamp(name)
        if stamp is None:
            return None
        key = (
            os.getpid(),
            origin.identity,
            name,
            stamp,
        )  # A forked child may have inherited a lock that is held.
        if key not in self._copies:
            file = f"{digest(origin.identity)}-{digest(name)}-{digest(repr(tuple(stamp)), 32)}.blocks"
            self._copies.setdefault(key, _Copy(self.folder / file, stamp))
        return self._copies[key]

    def read(
        self, origin: Origin, names: Sequence[str], ranges: Ranges, out: Bytes, places: Index, direct: bool
    ) -> Index:
        """Do what `origin.fetch` does, and ask it only for what is not here."""
        got, sizes = np.zeros(len(places), np.int64), np.zeros(len(places), np.int64)
        copies = {}
        for file, mine in by_owner(ranges.files):
            if copy := self.copy_of(origin, names[file]):
                copies[file], sizes[mine] = copy, copy.stamp.size
                with suppress(OSError):
                    got[mine] = copy.read(ranges.only(mine), out, places[mine], direct)
        lacking = np.flatnonzero((got == 0) & (ranges.offsets < sizes))
        inside = ranges._replace(lengths=np.minimum(ranges.lengths, sizes - ranges.offsets))
        for _, some in by_owner(np.cumsum(ranges.lengths[lacking] + 2 * _BLOCK) // _FILL_BYTES):
            if time.monotonic() >= self._full_until:
                mine = lacking[some]
                got[mine] = self._fill(origin, names, copies, inside.only(mine), out, places[mine])
        if len(left := np.flatnonzero(got == 0)):
            got[left] = origin.fetch(names, ranges.only(left), out, places[left], direct)
        return got

    def _fill(
        self,
        origin: Origin,
        names: Sequence[str],
        copies: dict[int, _Copy],
        wanted: Ranges,
        out: Bytes,
        places: Index,
    ) -> Index:
        """Fetch the whole blocks of some ranges, keep them, and return the bytes that each range gave."""
        numbers, begins = _blocks_of(wanted.offsets, wanted.lengths)
        keys, slots = np.unique(np.repeat(wanted.files, np.diff(begins)) << 32 | numbers, return_inverse=True)
        runs = group_edges((np.diff(keys) != 1) | (keys[1:] % _REQUEST_BLOCKS == 0))
        files, offsets = keys[runs[:-1]] >> 32, (keys[runs[:-1]] & 0xFFFFFFFF) * _BLOCK
        sizes = np.array([copies[file].stamp.size for file in files.tolist()])
        blocks = Ranges(files, offsets, np.minimum(np.diff(runs) * _BLOCK, sizes - offsets))
        fetched, starts = np.empty(len(keys) * _BLOCK, np.uint8), runs[:-1] * _BLOCK
        if (origin.fetch(names, blocks, fetched, starts, False) < blocks.lengths).any():
            return np.zeros_like(places)
        copy_spans(
            fetched, slots[begins[:-1]] * _BLOCK + wanted.offsets % _BLOCK, out, places, wanted.lengths
        )
        room = 0
        # The disk may be full, or the folder gone.
        with suppress(OSError), self._room_for(len(fetched)) as granted:
            blocks = blocks._replace(lengths=np.minimum(blocks.lengths, granted - starts)).only(
                starts < granted
            )
            for file, mine in by_owner(blocks.files):
                if origin.stamp(names[file]) == copies[file].stamp:
                    copies[file].write(blocks.only(mine), fetched, starts[starts < granted][mine])
            room = granted
        if room < len(fetched):
            self._full_until = time.monotonic() + _RECOUNT_SECONDS
        return wanted.lengths

    @contextmanager
    def _room_for(self, size: int) -> Iterator[int]:
        """Yield for how many of some bytes there is room. A file that all processes share counts those in use."""
        import filelock

        ledger = self.folder / "used"
        with filelock.FileLock(self.folder / "lock").acquire(poll_interval=0.001):
            used = int.from_bytes(ledger.read_bytes()[:8]) if ledger.exists() else None
            if used is None or used + size > self._limit(used):
                used = self._make_room(size)
            granted = max(0, min(size, self._limit(used) - used)) // _BLOCK * _BLOCK
            disk.write(ledger, 0, (used + granted).to_bytes(8))
            yield granted

    def _limit(self, used: int) -> int:
        return self._size or (shutil.disk_usage(self.folder).free + used) // 2

    def _make_room(self, size: int) -> int:
        """Delete the oldest copies of other stores and of replaced files, and return the bytes that are left."""
        found = {path: path.lstat() for path in self.folder.iterdir() if _OURS.fullmatch(path.name)}
        taken = {path: getattr(one, "st_blocks", one.st_size // 512) * 512 for path, one in found.items()}
        in_use = {copy.path.name.rpartition("-")[0]: copy.path for copy in list(self._copies.values())}
        used = sum(taken.values())
        wanted = (
            0.9 * self._limit(used) - size
        )  # With room to spare, so that the next read need not count again.
        for path in sorted(found, key=lambda path: found[path].st_mtime):
            is_replaced = in_use.get(path.name.rpartition("-")[0], path) != path
            if used > wanted and (is_replaced or path.name.partition("-")[0] not in self._stores):
                path.unlink(missing_ok=True)
                used -= taken[path]
        return used


class _Copy:
    """The blocks of one version of a file. One is `_sound` once this process has written or checked it."""

    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path, self.stamp = path, stamp
        self._sound = np.zeros(ceil_div(stamp.size, _BLOCK), bool)
        self._table = len(self._sound) * _BLOCK
        # Each checksum has this above it, so that neither zeros nor another file's blocks pass.
        self._salt = (int(digest(path.name, 7), 16) + 1) << 32
        self._state: object = None
        self._lock = threading.Lock()

    @contextmanager
    def _opened(self, flags: int = os.O_RDONLY) -> Iterator[int]:
        """Open the file alone, and forget the checks if anyone else has written to it."""
        fd = os.open(self.path, flags | system.BINARY, 0o666)
        try:
            with self._lock:
                if _state_of(fd) != self._state:
                    self._sound[:], self._state = False, _state_of(fd)
            yield fd
        finally:
            os.close(fd)

    def has_checked(self, offsets: Index, lengths: Index) -> bool:
        """Say whether some ranges are here and are known to be sound."""
        with suppress(OSError, IndexError), self._opened():
            return bool(self._sound[_blocks_of(offsets, lengths)[0]].all())
        return False

    def read(self, ranges: Ranges, out: Bytes, places: Index, direct: bool) -> Index:
        """Read the ranges that are here whole, and return the bytes that each gave."""
        got = np.zeros(len(places), np.int64)
        inside = np.minimum(ranges.lengths, self.stamp.size - ranges.offsets)
        if (inside <= 0).any():
            return got
        blocks, edges = _blocks_of(ranges.offsets, inside)
        with self._opened() as fd:
            is_sound = self._sound[blocks]
            is_sound[~is_sound] = self._check(fd, blocks[~is_sound])
            here = np.flatnonzero(np.logical_and.reduceat(is_sound, edges[:-1]))
            _, offsets, lengths = ranges.only(here)
            read = system.read_ranges([str(self.path)], here * 0, offsets, lengths, out, places[here], direct)
            # It was read by name, and another process may have deleted it and begun it again.
            if os.path.samestat(os.fstat(fd), os.stat(self.path)):
                got[here] = np.where(read >= inside[here], inside[here], 0)
        return got

    def _check(self, fd: int, blocks: Index) -> Array:
        """Flag the blocks that match their checksums."""
        state, passed = self._state, set()
        distinct = np.unique(blocks)
        for first, stop in zip(*merge(distinct, distinct + 1)[:2], strict=True) if len(blocks) else ():
            sums = np.zeros(stop - first, "<i8")
            system.read_at(fd, sums.view(np.uint8), self._table + 8 * first)
            if sums.any():
                data = np.empty(min(stop * _BLOCK, self.stamp.size) - first * _BLOCK, np.uint8)
                system.read_at(fd, data, first * _BLOCK)
                passed.update((first + np.flatnonzero(sums == self._checksums(data))).tolist())
        with self._lock:
            if state == self._state:
                self._sound[list(passed)] = True
        return np.isin(blocks, list(passed))

    def write(self, ranges: Ranges, data: Bytes, places: Index) -> None:
        """Keep ranges of whole blocks. Nothing is synced, since a block that was lost fails its check."""
        pieces = [data[place : place + length] for place, length in zip(places, ranges.lengths, strict=True)]
        sums = [self._checksums(piece) for piece in pieces]
        with self._opened(os.O_RDWR | os.O_CREAT) as fd, self._lock, open(fd, "wb", closefd=False) as file:
            for offset, piece, own in zip(ranges.offsets.tolist(), pieces, sums, strict=True):
                for place, content in ((offset, piece), (self._table + offset // _BLOCK * 8, own)):
                    file.seek(place)
                    file.write(content.data)
            file.flush()
            self._sound[_blocks_of(ranges.offsets, ranges.lengths)[0]] = True
            self._state = _state_of(fd)

    def _checksums(self, data: Bytes) -> Array:
        return np.array(
            [self._salt | checksum(data[at : at + _BLOCK]) for at in range(0, len(data), _BLOCK)], "<i8"
        )


def _blocks_of(offsets: Index, lengths: Index) -> tuple[Index, Index]:
    """Return the blocks of each range in turn, and where those of each begin."""
    firsts = offsets // _BLOCK
    counts = (offsets + lengths - 1) // _BLOCK + 1 - firsts
    return expand(firsts, counts), edges_of(counts)


def _state_of(fd: int) -> object:
    status = os.fstat(fd)
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns
