"""What only Linux offers: batched and direct reads, early write-back, and containers' limits."""

import ctypes
import errno
import functools
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from lumen_store.core.spans import Index, ceil_div

assert sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

# io_setup, io_destroy, io_submit and io_getevents. Both machines are 64-bit and little-endian.
_CALLS = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}.get(platform.machine())
_DEPTH = 128
_MFD_CLOEXEC = 1
_RWF_NOWAIT = 8
_SYNC_FILE_RANGE_WRITE = 2

# Destroying a context takes tens of milliseconds, so idle ones are kept. A child inherits none.
_contexts: list[int] = []
os.register_at_fork(after_in_child=_contexts.clear)

DIRECT = os.O_DIRECT


def _call(number: int, *arguments: int) -> int:
    while True:
        result: int = _libc.syscall(*map(ctypes.c_long, (number, *arguments)))
        if result >= 0 or ctypes.get_errno() != errno.EINTR:
            return result


def read_batch(fds: Index, offsets: Index, lengths: Index, addresses: Index, *, wait: bool) -> Index:
    """Read many ranges through the kernel's asynchronous I/O, and return the bytes that each gave.

    One system call serves a hundred ranges, so the disk's queue stays full however busy the interpreter
    is. A range that fails, for any reason, gives 0 or less. Without `wait`, so does one that is not
    cached, and the kernel starts to fetch it.
    """
    got = np.zeros(len(fds), np.int64)
    if _CALLS is None or sys.maxsize < 1 << 32:
        return got
    setup, destroy, submit, collect = _CALLS
    try:
        context = _contexts.pop()
    except IndexError:
        handle = ctypes.c_ulong(0)
        if _call(setup, _DEPTH, ctypes.addressof(handle)) < 0:
            return got
        context = handle.value

    blocks = np.zeros((len(fds), 8), np.int64)  # struct iocb; opcode 0 reads.
    blocks[:, 0] = np.arange(len(fds))
    blocks[:, 1] = 0 if wait else _RWF_NOWAIT << 32
    blocks[:, 2], blocks[:, 3], blocks[:, 4], blocks[:, 5] = fds << 32, addresses, lengths, offsets
    pointers = blocks.ctypes.data + 64 * np.arange(len(fds))
    events = np.zeros((len(fds), 4), np.int64)  # struct io_event
    queue, results = pointers.ctypes.data, events.ctypes.data
    sent = done = 0
    idle = False
    try:
        while done < len(fds):
            if room := min(_DEPTH - (sent - done), len(fds) - sent):
                sent += max(0, _call(submit, context, room, queue + 8 * sent))
            if sent == done:
                break
            least = sent - done if sent == len(fds) else (sent - done + 1) // 2
            if (count := _call(collect, context, least, sent - done, results + 32 * done, 0)) < 0:
                break
            done += count
        idle = sent == done
    finally:
        if idle:
            _contexts.append(context)
        else:
            _call(destroy, context)  # Waits, so that the kernel never writes to freed memory.
    got[events[:done, 0]] = events[:done, 2]
    return got


def reads_at_once(fd: int, offset: int) -> bool:
    """Say whether a byte can be read with no wait for the disk. In conda's Python, `os.preadv` takes no flags."""
    byte = ctypes.c_char()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)  # struct iovec
    read = getattr(_libc, "preadv64v2", None) or getattr(_libc, "preadv2", None)  # The second is musl's.
    return bool(read and read(fd, vector, 1, ctypes.c_int64(offset), _RWF_NOWAIT) == 1)


def memory_file() -> int:
    """Open a new file that is only ever in memory. conda's Python lacks `os.memfd_create`."""
    fd: int = _libc.memfd_create(b"lumen-store", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def expect_scattered(fd: int) -> None:
    """Turn read-ahead off, which would fetch the rows of other folds and ranks."""
    with suppress(OSError):
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)


def start_writeback(fd: int, offset: int, length: int) -> None:
    """Let the disk work while the next chunks are prepared. A later fsync reports any error."""
    _libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), _SYNC_FILE_RANGE_WRITE)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each freed block of batches back to the kernel, only to fault it in again.

    Its thresholds for that follow the largest block that the process has freed, up to 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def container_limits(root: Path = Path("/")) -> list[int]:
    """Return the memory limits of this process's control group and of those above it."""
    limits = []
    for folder in _control_groups(root, "memory"):
        for name in ("memory.limit_in_bytes", "memory.max", "memory.high"):
            with suppress(OSError, ValueError):  # Absent, or "max".
                limits.append(int((folder / name).read_text()))
    return limits


@functools.cache
def container_cores(root: Path = Path("/")) -> list[int]:
    """Return the quotas of processor time of those groups, in cores."""
    quotas = []
    for folder in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # Absent, or "max".
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [ceil_div(quota, period)] if quota > 0 else []
    return quotas


def _control_groups(root: Path, controller: str) -> list[Path]:
    folders = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                base, inner = root / "sys/fs/cgroup" / (controllers and controller), Path(group.lstrip("/"))
                folders += [base / folder for folder in (inner, *inner.parents)]
    return folders
