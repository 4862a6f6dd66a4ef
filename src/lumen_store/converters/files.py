"""Finding, ordering and reading the files of a source."""

import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from lumen_store.errors import InputError
from lumen_store.schema import listing

BATCH_BYTES = 8 << 20
MAX_INFLATION = 1032  # No deflate stream grows by more.

_DIGITS = re.compile(r"[0-9]+")
_FILES_RECORDED = 100


def natural(name: str) -> tuple[str, str]:
    """Return a sort key under which `part-2` comes before `part-10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def is_hidden(name: str) -> bool:
    """Say whether a file manager would hide this name."""
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: str | Path, _above: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield the files under `folder` in natural order. A hidden folder is yielded, not entered."""
    if (real := os.path.realpath(folder)) in _above:
        raise InputError(f"{folder} is a link to a folder that contains it. Remove the link.")
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: natural(entry.name))
    for entry in entries:
        if entry.is_dir() and not is_hidden(entry.name):
            yield from walk(entry.path, (*_above, real))
        else:
            yield entry


def files_in(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` with each folder replaced by the files under it that are not hidden."""
    files: list[Path] = []
    for path in paths:
        files += [Path(e) for e in walk(path) if not is_hidden(e.name)] if path.is_dir() else [path]
    return files


def unread(files: Iterable[Path], what: str) -> list[str]:
    """Return the note, if one is needed, that these files were left out."""
    names = [file.name for file in files]
    return [f"Not read, because they are not {what}: {listing(names)}."] if names else []


def file_provenance(files: list[Path]) -> dict[str, Any]:
    """Return the names and sizes of the first files, and the count of all."""
    shown = [
        {"name": printable(file.absolute().name), "bytes": file.stat().st_size if file.is_file() else None}
        for file in files[:_FILES_RECORDED]
    ]
    return {"files": shown, "file_count": len(files)}


def printable(name: str) -> str:
    """Return a file name as valid Unicode, with other bytes escaped."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def intact(name: object) -> Iterator[None]:
    """Turn a decompressor's failure into an error that names the file."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Fetch it again.") from error


@contextmanager
def unzipped(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped, whatever its name says."""
    with intact(path), gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
        yield cast(IO[bytes], stream)


def plain(path: Path) -> IO[bytes]:
    """Open a file as it is."""
    return path.open("rb")


def is_gzipped(path: Path) -> bool:
    """Say whether the file starts as a gzip stream does."""
    with path.open("rb") as stream:
        return stream.read(3) == b"\x1f\x8b\x08"


def read_exactly(stream: IO[bytes], size: int, name: object, what: str) -> bytes:
    """Read `size` bytes, in steps, so that a false claim allocates no more than the file holds."""
    parts = []
    while size:
        if not (part := stream.read(min(size, BATCH_BYTES))):
            raise InputError(f"{name} is cut short: it ends within {what}. Fetch it again.")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
