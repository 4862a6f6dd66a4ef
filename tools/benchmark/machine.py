"""What Linux says about the machine and a process, and control of its page cache."""

import os
import platform
import re
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
RAM_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _field(file: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*?)( kB)?$", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def description() -> str:
    processor = _field("cpuinfo", "model name") or platform.machine()
    system = f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    return f"{CORES} cores of {processor}, {RAM_BYTES / 1e9:.0f} GB of RAM, {system}, NumPy {np.__version__}"


def own_mb(process: int) -> float:
    """Return a process's memory without mapped files, whose pages belong to the system's cache."""
    return sum(int(_field(f"{process}/status", name) or 0) for name in ("RssAnon", "RssShmem")) * 1024 / 1e6


def disk_bytes() -> int:
    """Return what this process has fetched from the disk, by any kind of I/O."""
    return int(_field("self/io", "read_bytes"))


def files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, [path, *path.rglob("*")]))


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in files(path))


def evict(path: Path) -> None:
    """Drop a file or a folder from the page cache."""
    os.sync()  # Dirty pages can't be dropped.
    for file in files(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(path: Path) -> Path:
    """Bring a file or a folder into the page cache, and return it."""
    evict(path)  # How a file was written decides the size of its pages, and so the speed of a map.
    buffer = bytearray(8 << 20)
    for file in files(path):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass
    return path


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a buffer that starts on a page. NumPy's own start 16 bytes later, which slows long copies."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.ones(size + 4096, np.uint8)
    start = -raw.ctypes.data % 4096
    return raw[start : start + size].view(dtype).reshape(shape)
