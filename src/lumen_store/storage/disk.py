"""Every change that is made to a store's files. Tests fail each of these calls in turn."""

import os
from pathlib import Path
from typing import Any

from lumen_store.storage import system


def write(path: Path, offset: int, data: Any) -> None:
    """Write a byte buffer into a file, which is made if it is new."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | system.BINARY, 0o666), "wb", buffering=0) as file:
        file.seek(offset)
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]


def start_writeback(path: Path, offset: int, length: int) -> None:
    """Hint that a range is final. This promises nothing."""
    with open(path, "rb", buffering=0) as file:
        system.start_writeback(file.fileno(), offset, length)


def resize(path: Path, size: int) -> None:
    """Cut a file short, or add a hole to its end."""
    os.truncate(path, size)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, durable."""
    system.sync(str(path), folder=path.is_dir())


def make_folder(path: Path) -> None:
    """Make a folder and those above it, unless they exist."""
    path.mkdir(parents=True, exist_ok=True)


def rename(source: Path, target: Path) -> None:
    """Move a file or folder in one step, replacing a file at `target`."""
    os.replace(source, target)


def remove(path: Path) -> None:
    """Remove a file, a link or an empty folder."""
    if path.is_dir() and not path.is_symlink():
        path.rmdir()
    else:
        path.unlink()


def remove_tree(path: Path) -> None:
    """Remove whatever is at `path`, following no link."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            remove_tree(child)
    remove(path)
