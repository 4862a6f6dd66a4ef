"""The operating system's file and memory calls, the same on Linux, macOS and Windows."""

import ctypes
import errno
import functools
import mmap
import os
import queue
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from lumen_store.core.spans import Bytes, Index

if sys.platform == "linux":
    from lumen_store.storage import linux

PAGE = 4096
BINARY: int = getattr(os, "O_BINARY", 0)

# Fewer reads than this cost less one by one than the set-up of a batch.
_BATCH_FROM = 6
_FILES_A_READ = 128  # Reads of more files at once keep the disk busier, up to the depth of its queue.

_allowances: dict[tuple[int, ...], queue.SimpleQueue[None]] = {}


def cores() -> int:
    """Return how many cores this process may use, within a container's quota."""
    if sys.platform == "linux":
        return min([len(os.sched_getaffinity(0)), *linux.container_cores()])
    return os.cpu_count() or 1


def memory_limit() -> int:
    """Return the bytes of memory that this process may use, the page cache included."""
    if sys.platform == "win32":
        kilobytes = ctypes.c_ulonglong(0)
        known = ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value * 1024 if known else 8 << 30
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if sys.platform == "linux":
        return min([installed, *linux.container_limits()])
    return installed


def files_at_once() -> int:
    """Return how many files all reads of this process may hold open together."""
    if sys.platform == "win32":
        return 128
    return min(max(os.sysconf("SC_OPEN_MAX") // 4, 8), 4096)


@contextmanager
def open_files(wanted: int) -> Iterator[int]:
    """Wait for leave to open a file, and yield how many of those wanted may be opened."""
    permits, granted = _permits(os.getpid(), files_at_once()), list[None]()
    try:
        granted.append(permits.get())
        with suppress(queue.Empty):
            while len(granted) < min(wanted, _FILES_A_READ):
                granted.append(permits.get_nowait())
        yield len(granted)
    finally:
        for permit in granted:
            permits.put(permit)


def _permits(process: int, count: int) -> queue.SimpleQueue[None]:
    """Return a process's permits to open files. A forked child needs its own, as some may be taken."""
    if (key := (process, count)) not in _allowances:
        permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            permits.put(None)
        _allowances.setdefault(key, permits)
    return _allowances[key]


def is_cached(path: str, offsets: Sequence[int]) -> bool:
    """Say whether some bytes of a file are known to be in the page cache."""
    if sys.platform == "linux":
        # `mincore` would call all of a file cached if this user can't write to it.
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            linux.expect_scattered(file.fileno())
            return all(linux.reads_at_once(file.fileno(), at) for at in offsets)
    return False


def keep_freed_memory() -> None:
    """Ask the allocator to reuse blocks of a few megabytes, where it needs asking."""
    if sys.platform == "linux":
        linux.keep_freed_memory()


def aligned_bytes(size: int) -> Bytes:
    """Return uninitialised memory that starts on a page, as direct reads need."""
    block = np.empty(size + PAGE, np.uint8)
    start = -block.ctypes.data % PAGE
    return block[start : start + size]


def read_at(fd: int, buffer: Any, offset: int) -> int:
    """Fill a byte buffer from `offset` on, and return the count, which is short only at the file's end."""
    view, done = memoryview(buffer), 0
    while done < len(view):
        if sys.platform == "win32":
            with open(fd, "rb", buffering=0, closefd=False) as file:
                file.seek(offset + done)
                count = file.readinto(view[done:])
        else:
            count = os.preadv(fd, [view[done : done + (1 << 30)]], offset + done)
        if not count:
            break
        done += count
    return done


def direct_alignment(path: str) -> int:
    """Return the block size of direct reads of the file, or 0 where there are none."""
    if sys.platform == "linux":
        for block in (512, PAGE):
            with suppress(OSError), ExitStack() as stack:
                fd = os.open(path, os.O_RDONLY | linux.DIRECT)
                stack.callback(os.close, fd)
                os.preadv(fd, [aligned_bytes(2 * block)[block:].data], block)
                return block
    return 0


def read_ranges(
    paths: Sequence[str],
    files: Index,
    offsets: Index,
    lengths: Index,
    out: Bytes,
    places: Index,
    direct: bool,
) -> Index:
    """Read ranges of `paths[files]` to `places` in `out`, and return the bytes that each gave.

    The files are open only during the call, so there are no handles to cache, run out of or inherit.
    """
    if (places < 0).any() or (places + lengths > len(out)).any():
        raise ValueError("A read would land outside its buffer.")

    got = np.zeros(len(files), np.int64)
    with ExitStack() as stack:

        def one_by_one(fds: Index) -> None:
            for i in np.flatnonzero(got < lengths).tolist():
                got[i] = read_at(int(fds[i]), out[places[i] : places[i] + lengths[i]], int(offsets[i]))

        def batched(fds: Index, *, wait: bool) -> None:
            if sys.platform == "linux" and len(left := np.flatnonzero(got < lengths)) >= _BATCH_FROM:
                addresses = out.ctypes.data + places[left]
                got[left] = linux.read_batch(fds[left], offsets[left], lengths[left], addresses, wait=wait)

        if direct and sys.platform == "linux":
            try:
                fds = _opened(paths, linux.DIRECT, stack)[files]
                batched(fds, wait=True)
                one_by_one(fds)
                return got
            except OSError as error:
                if error.errno != errno.EINVAL:  # The file system wants another alignment, or none.
                    raise
        fds = _opened(paths, 0, stack)[files]
        batched(fds, wait=False)
        batched(fds, wait=True)
        one_by_one(fds)
    return got


def _opened(paths: Sequence[str], flags: int, stack: ExitStack) -> Index:
    fds = []
    for path in paths:
        fds.append(os.open(path, os.O_RDONLY | BINARY | flags))
        stack.callback(os.close, fds[-1])
        if sys.platform == "linux" and not flags:
            linux.expect_scattered(fds[-1])
    return np.array(fds, np.int64)


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Start sending written bytes to the disk, where the system can be asked to."""
    if sys.platform == "linux":
        linux.start_writeback(fd, offset, length)


def sync(path: str, *, folder: bool) -> None:
    """Make a file's bytes, or a folder's names, survive a loss of power."""
    if folder and sys.platform == "win32":
        return  # A folder can't be opened there; NTFS journals names itself.
    fd = os.open(path, os.O_RDONLY if folder else os.O_RDWR | BINARY)
    try:
        if sys.platform == "darwin":
            import fcntl

            with suppress(OSError):  # Its fsync leaves the bytes in the drive's cache.
                fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        os.fsync(fd)
    except OSError as error:
        if not folder or error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(fd)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


class FileMap:
    """A whole file, mapped read-only at `address` for as long as this object lives."""

    def __init__(self, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            self.size = os.fstat(file.fileno()).st_size
            if sys.platform == "win32":
                self._view = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
                self.address: int = self._view.ctypes.data
            else:
                # Python's mmap would keep a descriptor open for each map.
                self.address = _libc().mmap(
                    None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0
                )
                if self.address == ctypes.c_void_p(-1).value:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
                # Not at exit, when other threads may still be reading.
                weakref.finalize(self, _libc().munmap, self.address, self.size).atexit = False


class SharedFile:
    """A scratch file that this user's other processes can open at `path`, for as long as this object lives."""

    def __init__(self) -> None:
        if sys.platform == "linux":  # It is only ever in memory, and no limit of /dev/shm applies.
            fd = linux.memory_file()
            self.path = f"/proc/{os.getpid()}/fd/{fd}"
            weakref.finalize(self, os.close, fd)
        else:
            import tempfile

            fd, self.path = tempfile.mkstemp(prefix="lumen-store-")
            os.close(fd)
            weakref.finalize(self, os.remove, self.path)
