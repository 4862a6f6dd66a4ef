"""What Linux says about a process, and control of its page cache."""

import os
import re
import shutil
import time
from pathlib import Path


def proc(file: str, name: str) -> str:
    """Return one field of a file under /proc, or "" if it has none such."""
    found = re.search(rf"^{name}\s*:\s*(.*?)( kB)?$", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else ""


def cores() -> int:
    return len(os.sched_getaffinity(0))


def ram_bytes() -> int:
    return int(proc("meminfo", "MemTotal")) * 1024


def peak_mb() -> float:
    # ru_maxrss would start from the parent's size at the fork.
    return int(proc("self/status", "VmHWM")) * 1024 / 1e6


def reset_peak() -> None:
    """Let the peak start from the present size, so that making test data doesn't count."""
    Path("/proc/self/clear_refs").write_text("5")


def disk_bytes() -> int:
    """Return what this process has fetched from the disk, by any kind of I/O."""
    return int(proc("self/io", "read_bytes"))


def files(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, [path, *path.rglob("*")]))


def evict(path: Path) -> None:
    """Drop a file or a folder from the page cache."""
    os.sync()  # Dirty pages can't be dropped.
    for file in files(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def wait_until_idle(most_seconds: float = 10) -> None:
    """Let the last contender's threads and processes finish what they fetch ahead."""

    def busy_seconds() -> float:
        user, nice, kernel = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + kernel) / os.sysconf("SC_CLK_TCK")

    for _ in range(int(most_seconds / 0.2)):
        before = busy_seconds()
        time.sleep(0.2)
        if busy_seconds() - before < 0.03:
            return


def warm(path: Path) -> None:
    """Bring a file or a folder into the page cache."""
    evict(path)  # How a file was written decides the size of its pages, and so the speed of a map.
    buffer = bytearray(8 << 20)
    for file in files(path):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
