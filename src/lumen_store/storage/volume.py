"""A store's files as a reader sees them, on a local disk or elsewhere."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from lumen_store.errors import FormatError, StoreChangedError
from lumen_store.spans import Bytes, Index, edges_of
from lumen_store.storage import journal, system
from lumen_store.storage.draft import overlay
from lumen_store.storage.system import PAGE, FileMap

T = TypeVar("T")

_PATIENCE_SECONDS = 30


class OvertakenError(Exception):
    """A commit arrived during a read of metadata, which must start again."""


class Volume(ABC):
    """Files by their names inside one store. "" names a store that is one file."""

    gap = PAGE - 1
    """Ranges at most this many bytes apart are read as one. Here that never touches another page."""

    pins_files = False
    """A read fails by itself if its file has been replaced since it was listed."""

    def __init__(self, address: str) -> None:
        self.address = address

    @abstractmethod
    def size(self, name: str) -> int | None:
        """Return the length of a file, or `None` if there is none."""

    @abstractmethod
    def listing(self, folder: str) -> dict[str, int]:
        """Return the lengths of all files at any depth in a folder."""

    @abstractmethod
    def subfolders(self, folder: str) -> list[str]:
        """Return the names of the folders directly in a folder."""

    @abstractmethod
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

    @abstractmethod
    def version(self, root: str) -> bytes:
        """Return something that every commit changes, given the file that holds the store's root."""

    def current(self) -> Volume:
        """Return the volume as of the latest commit."""
        return self

    def map(self, name: str) -> FileMap | None:
        """Map a file, where that is possible."""
        return None

    def direct_alignment(self, name: str) -> int:
        """Return the block size of reads that bypass the cache, or 0 where there are none."""
        return 0

    def read_parts(self, names: Sequence[str], offsets: Index, lengths: Index) -> list[bytes]:
        """Return one range of each file, short where the file is."""
        edges = edges_of(lengths)
        out = np.empty(edges[-1], np.uint8)
        got = self.read(names, np.arange(len(names)), offsets, lengths, out, edges[:-1], False)
        return [out[start : start + count].tobytes() for start, count in zip(edges[:-1], got, strict=True)]

    def read_file(self, name: str, limit: int) -> bytes | None:
        """Return a small file, or `None` if there is none."""
        if (size := self.size(name)) is None:
            return None
        if size > limit:
            raise FormatError(
                f"{self.address}: {name} has {size:,} bytes; the limit for metadata is {limit:,}."
            )
        return self.read_parts([name], np.array([0]), np.array([size]))[0] if size else b""

    def stable(self, root: str, work: Callable[[Volume, bytes], T]) -> T:
        """Return `work(volume, version)` from a run during which nothing was committed."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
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
        raise StoreChangedError(
            f"{self.address} changes faster than it can be read. Let its writer commit less often."
        )


class LocalVolume(Volume):
    """A folder or file on this machine, with the changes of a pending journal laid over it."""

    def __init__(self, address: str, path: Path, work: Path | None = None) -> None:
        super().__init__(address)
        self.path = path
        self._work = work or journal.work_folder(path)
        self._journal = journal.pending(path, self._work)
        self._patches: dict[str, list[journal.Patch]] = {}
        for patch in self._journal.patches if self._journal else ():
            self._patches.setdefault(patch.name, []).append(patch)

    def current(self) -> LocalVolume:
        return LocalVolume(self.address, self.path, self._work)

    def version(self, root: str) -> bytes:
        latest = self.current()

        def first_page() -> bytes:
            with open(latest._locate(root), "rb", buffering=0) as file:
                return file.read(PAGE)

        try:
            page = bytearray(latest._despite_moves(first_page))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return b""
        latest._patch(root, 0, memoryview(page))
        return bytes(page)

    def size(self, name: str) -> int | None:
        try:
            return self._despite_moves(lambda: os.stat(self._locate(name)).st_size)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listing(self, folder: str) -> dict[str, int]:
        def walk() -> dict[str, int]:
            top = self._locate(folder)
            paths = [os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names]
            found = {Path(folder, os.path.relpath(p, top)).as_posix(): os.stat(p).st_size for p in paths}
            if top != self._locate(folder):
                raise FileNotFoundError(top)
            return found

        sizes = self._despite_moves(walk)
        for name in self._journal.moves if self._journal else ():
            if name.startswith(f"{folder}/") and (size := self.size(name)) is not None:
                sizes[name] = size
        return sizes

    def subfolders(self, folder: str) -> list[str]:
        with os.scandir(self._locate(folder)) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir())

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
        used, numbers = np.unique(files, return_inverse=True)
        got, most = np.empty(len(files), np.int64), system.files_at_once()

        def read_some(first: int) -> None:
            paths = [self._locate(names[file]) for file in used[first : first + most].tolist()]
            i = np.flatnonzero(numbers // most == first // most)
            got[i] = system.read_ranges(
                paths, numbers[i] - first, offsets[i], lengths[i], out, places[i], direct
            )

        for first in range(0, len(used), most):
            self._despite_moves(read_some, first)
        for i in range(len(files)) if self._patches else ():
            self._patch(names[files[i]], int(offsets[i]), out[places[i] : places[i] + got[i]].data)
        return got

    def map(self, name: str) -> FileMap | None:
        return None if name in self._patches else self._despite_moves(lambda: FileMap(self._locate(name)))

    def direct_alignment(self, name: str) -> int:
        return system.direct_alignment(self._locate(name))

    @contextmanager
    def guarded_reads(self, version: bytes) -> Iterator[Callable[[int, memoryview], None]]:
        """Yield `read_into(offset, buffer)` for a store that is one file.

        It raises `OvertakenError` sooner than return bytes of a later commit, which a parser in C might
        not survive. A commit's first write is to the first page, so that page is checked after each read.
        """
        first = [patch.old for patch in self._patches.get("", ()) if patch.offset == 0]
        old, new = (np.frombuffer(data, np.uint8) for data in (first[0] if first else version, version))
        page = bytearray(len(version))

        def read_into(offset: int, buffer: memoryview) -> None:
            count = system.read_at(file.fileno(), buffer, offset)
            buffer[count:] = bytes(len(buffer) - count)
            self._patch("", offset, buffer)
            system.read_at(file.fileno(), page, 0)
            # Under a pending journal the page may be old, new, or torn between the two.
            if page != version and (len(old) != len(page) or ((old != page) & (new != page)).any()):
                raise OvertakenError

        with open(self.path, "rb", buffering=0) as file:
            yield read_into

    def _locate(self, name: str) -> str:
        if self._journal:
            stage = self._work / self._journal.stage
            for moved in self._journal.moves:
                if (name == moved or name.startswith(f"{moved}/")) and (stage / moved).exists():
                    return str(stage / name)
        return os.path.join(self.path, name) if name else str(self.path)

    def _despite_moves(self, action: Callable[..., T], *arguments: object) -> T:
        """Run `action` again if the writer moved a staged file into place between finding and opening it."""
        for _ in range(system.files_at_once() if self._journal else 0):
            try:
                return action(*arguments)
            except FileNotFoundError:
                continue
        return action(*arguments)

    def _patch(self, name: str, offset: int, view: memoryview) -> None:
        for patch in self._patches.get(name, ()):
            overlay(view, offset, patch.new, patch.offset)
