"""A store's files as a reader sees them, on a local disk or elsewhere."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from lumen_store.core.errors import FormatError, StorageError, StoreChangedError
from lumen_store.core.spans import Bytes, Index, by_owner, edges_of
from lumen_store.storage import journal, system
from lumen_store.storage.cache import Cache, Ranges, Stamp
from lumen_store.storage.draft import overlay
from lumen_store.storage.mounts import mount_of
from lumen_store.storage.system import PAGE, FileMap

T = TypeVar("T")

_PATIENCE_SECONDS = 30
FAR_GAP = 64 << 10
"""Bytes that take less time to fetch over a network than another request does."""

_MOST_MOVES = 128  # One for each file that a read has open.


class OvertakenError(Exception):
    """A commit arrived during a read of metadata, which must start again."""


class Deadline:
    """How long a reader goes on starting again."""

    def __init__(self, address: str) -> None:
        self._address, self._end = address, time.monotonic() + _PATIENCE_SECONDS

    def check(self) -> None:
        """Raise if the time is up."""
        if time.monotonic() > self._end:
            raise StoreChangedError(
                f"{self._address} changes faster than it can be read. Let its writer commit less often."
            )


class Volume(ABC):
    """Files by their names inside one store. "" names a store that is one file."""

    pins_files = False
    """A read fails by itself if its file has been replaced since it was listed."""

    def __init__(self, address: str, cache: Cache | None) -> None:
        self.address, self.cache = address, cache
        if cache:
            cache.serve(self)

    @property
    @abstractmethod
    def identity(self) -> str:
        """What tells the store's place from all others."""

    @property
    def is_far(self) -> bool:
        """Whether its files are read over a network."""
        return True

    @property
    def gap(self) -> int:
        """Ranges at most this many bytes apart are read as one. On a local disk that never touches another page."""
        return FAR_GAP if self.is_far else PAGE - 1

    @abstractmethod
    def stamp(self, name: str) -> Stamp | None:
        """Return the version of a file that `fetch` reads, or `None` if that can't be told."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """Return the length of a file, or `None` if there is none."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, int]:
        """Return the lengths of the files at any depth in a folder. Hidden ones may be left out."""

    @abstractmethod
    def subfolders(self, folder: str) -> list[str]:
        """Return the names of the folders directly in a folder."""

    @abstractmethod
    def fetch(self, names: Sequence[str], ranges: Ranges, out: Bytes, places: Index, direct: bool) -> Index:
        """Do what `read` does, past any cache."""

    def read(
        self,
        names: Sequence[str],
        files: Index,
        offsets: Index,
        lengths: Index,
        out: Bytes,
        places: Index,
        direct: bool,
    ) -> Index:
        """Read ranges of `names[files]` to `places` in `out`, and return the bytes that each gave."""
        ranges = Ranges(files, offsets, lengths)
        if self.cache:
            return self.cache.read(self, names, ranges, out, places, direct)
        return self.fetch(names, ranges, out, places, direct)

    @abstractmethod
    def version(self, root: str) -> bytes:
        """Return something that every commit changes, given the file that holds the store's root."""

    def current(self) -> Self:
        """Return the volume as of the latest commit."""
        return self

    def has_copies(self, names: Sequence[str], ranges: Ranges) -> bool:
        """Say whether the cache has some ranges, and has checked them."""
        return all(self._has_copy(names[file], ranges.only(mine)) for file, mine in by_owner(ranges.files))

    def _has_copy(self, name: str, ranges: Ranges) -> bool:
        copy = self.cache.copy_of(self, name) if self.cache else None
        return copy is not None and copy.has_checked(ranges.offsets, ranges.lengths)

    def _local_file(self, name: str) -> str | None:
        """Return the file on this machine that reads of a file go to."""
        copy = self.cache.copy_of(self, name) if self.cache else None
        return str(copy.path) if copy else None

    def map(self, name: str) -> FileMap | None:
        """Map a file, where that is possible."""
        path = self._local_file(name)
        return FileMap(path) if path else None

    def is_cached(self, name: str, offsets: Sequence[int]) -> bool:
        """Say whether some bytes of a file are known to be in memory."""
        places = np.array(offsets)
        if self.cache and not self._has_copy(name, Ranges(places, places, np.ones_like(places))):
            return False
        path = self._local_file(name)
        return path is not None and system.is_cached(path, offsets)

    def direct_alignment(self, name: str) -> int:
        """Return the block size of reads that bypass the page cache, or 0 where there are none."""
        if self.cache:
            return PAGE
        path = self._local_file(name)
        return system.direct_alignment(path) if path else 0

    def read_parts(self, names: Sequence[str], offsets: Index, lengths: Index) -> list[bytes]:
        """Return one range of each file, short where the file is. This is for metadata, which is never cached."""
        edges = edges_of(lengths)
        out = np.empty(edges[-1], np.uint8)
        got = self.fetch(names, Ranges(np.arange(len(names)), offsets, lengths), out, edges[:-1], False)
        return [out[start : start + count].tobytes() for start, count in zip(edges[:-1], got, strict=True)]

    def read_file(self, name: str, limit: int) -> bytes | None:
        """Return a small file, or `None` if there is none."""
        if (size := self.size(name)) is None:
            return None
        self._require_small(name, size, limit)
        return self.read_parts([name], np.array([0]), np.array([size]))[0] if size else b""

    def _require_small(self, name: str, size: int, limit: int) -> None:
        if size > limit:
            raise FormatError(
                f"{self.address}: {name} has {size:,} bytes; the limit for metadata is {limit:,}."
            )

    def stable(self, root: str, work: Callable[[Self, bytes], T]) -> T:
        """Return `work(volume, version)` from a run during which nothing was committed."""
        deadline = Deadline(self.address)
        while True:
            deadline.check()
            version = self.version(root)
            try:
                result = work(self.current(), version)
            except OvertakenError:
                continue
            except Exception:
                if self.version(root) == version:
                    raise
            else:
                if self.version(root) == version:
                    return result


class LocalVolume(Volume):
    """A folder or file on this machine, with the changes of a pending journal laid over it."""

    def __init__(
        self, address: str, path: Path, work: Path | None = None, cache: Cache | None = None
    ) -> None:
        self.path = path
        super().__init__(address, cache)
        self._work = work or journal.work_folder(path)
        self._journal = journal.pending(path, self._work)
        self._patches: dict[str, list[journal.Patch]] = {}
        for patch in self._journal.patches if self._journal else ():
            self._patches.setdefault(patch.name, []).append(patch)

    def current(self) -> Self:
        return type(self)(self.address, self.path, self._work, self.cache)

    @property
    def identity(self) -> str:
        return str(self.path)

    @cached_property
    def is_far(self) -> bool:
        return mount_of(self.path).is_networked

    def stamp(self, name: str) -> Stamp | None:
        if self._journal or (self._work / "lock").exists():  # A file's times change before its bytes do.
            return None
        try:
            status = os.stat(self._locate(name))
        except OSError:
            return None
        return Stamp(f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}", status.st_size)

    def version(self, root: str) -> bytes:
        return self.current().first_page(root)

    def first_page(self, name: str) -> bytes:
        """Return the start of a file, or nothing if there is no such file."""

        def read() -> bytes:
            with open(self._locate(name), "rb", buffering=0) as file:
                return file.read(PAGE)

        try:
            page = bytearray(self._despite_moves(read))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""
        self._patch(name, 0, memoryview(page))
        return bytes(page)

    def size(self, name: str) -> int | None:
        try:
            return self._despite_moves(lambda: os.stat(self._locate(name)).st_size)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listing(self, folder: str) -> dict[str, int]:
        def walk() -> dict[str, int]:
            top = self._locate(folder)
            found = dict(self._files_in(top, f"{folder}/" if folder else "", ()))
            if top != self._locate(folder):
                raise FileNotFoundError(top)
            return found

        sizes = self._despite_moves(walk)
        for name in self._journal.moves if self._journal else ():
            if name.startswith(f"{folder}/") and (size := self.size(name)) is not None:
                sizes[name] = size
        return sizes

    def _files_in(
        self, path: str, prefix: str, above: tuple[os.stat_result, ...]
    ) -> Iterator[tuple[str, int]]:
        """Yield names and sizes, through links. A chunk that went unseen would read as the fill value."""
        try:
            status = os.stat(path)
            if any(os.path.samestat(status, other) for other in above):
                return
            with os.scandir(path) as found:
                entries = list(found)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise self._unreadable(prefix, error) from error
        for entry in entries:
            try:
                if entry.is_dir():
                    yield from self._files_in(entry.path, f"{prefix}{entry.name}/", (*above, status))
                elif not entry.name.startswith("."):
                    yield prefix + entry.name, entry.stat().st_size
            except OSError as error:
                moved = isinstance(error, FileNotFoundError) and not entry.is_symlink()
                if moved or isinstance(error, StorageError):
                    raise
                raise self._unreadable(prefix + entry.name, error) from error

    def _unreadable(self, name: str, error: OSError) -> StorageError:
        return StorageError(
            f"{self.address}: {name} can't be read ({error.strerror}). Check its permissions and, if it is a "
            "link, that its target is there."
        )

    def subfolders(self, folder: str) -> list[str]:
        try:
            with os.scandir(self._locate(folder)) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir())
        except PermissionError as error:
            raise self._unreadable(folder, error) from error

    def fetch(self, names: Sequence[str], ranges: Ranges, out: Bytes, places: Index, direct: bool) -> Index:
        files, offsets, lengths = ranges
        used, numbers = np.unique(files, return_inverse=True)
        got = np.empty(len(files), np.int64)

        def read_some(first: int, stop: int) -> None:
            paths = [self._locate(names[file]) for file in used[first:stop].tolist()]
            i = np.flatnonzero((numbers >= first) & (numbers < stop))
            got[i] = system.read_ranges(
                paths, numbers[i] - first, offsets[i], lengths[i], out, places[i], direct
            )

        done = 0
        while done < len(used):
            with system.open_files(len(used) - done) as allowed:
                self._despite_moves(read_some, done, done + allowed)
            done += allowed
        for i in range(len(files)) if self._patches else ():
            self._patch(names[files[i]], int(offsets[i]), out[places[i] : places[i] + got[i]].data)
        return got

    def map(self, name: str) -> FileMap | None:
        return None if name in self._patches else self._despite_moves(super().map, name)

    def _local_file(self, name: str) -> str | None:
        return super()._local_file(name) if self.cache else self._locate(name)

    def read_into(self, fd: int, offset: int, buffer: memoryview) -> None:
        """Fill a buffer from a store that is one file, which is open as `fd`. Zeros follow its end."""
        count = system.read_at(fd, buffer, offset)
        buffer[count:] = bytes(len(buffer) - count)
        self._patch("", offset, buffer)

    def unpatched_first_page(self) -> bytes | None:
        """Return what a pending journal replaces at the start of a store that is one file."""
        return next((patch.old for patch in self._patches.get("", ()) if patch.offset == 0), None)

    def _locate(self, name: str) -> str:
        if self._journal:
            stage = self._work / self._journal.stage
            for moved in self._journal.moves:
                if (name == moved or name.startswith(f"{moved}/")) and (stage / moved).exists():
                    return str(stage / name)
            for old, new in self._journal.renames:
                if (name == new or name.startswith(f"{new}/")) and not (self.path / new).exists():
                    return os.path.join(self.path, old + name.removeprefix(new))
        return os.path.join(self.path, name) if name else str(self.path)

    def _despite_moves(self, action: Callable[..., T], *arguments: object) -> T:
        """Run `action` again if the writer moved a staged file into place between finding and opening it."""
        for _ in range(_MOST_MOVES if self._journal else 0):
            try:
                return action(*arguments)
            except FileNotFoundError:
                continue
        return action(*arguments)

    def _patch(self, name: str, offset: int, view: memoryview) -> None:
        for patch in self._patches.get(name, ()):
            overlay(view, offset, patch.new, patch.offset)
