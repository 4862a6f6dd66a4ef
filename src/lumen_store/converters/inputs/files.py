"""Finding, ordering and reading the files of a source."""

import bz2
import gzip
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from lumen_store.core.errors import FormatError, InputError, LumenStoreError
from lumen_store.core.schema import listing
from lumen_store.core.sizes import SIZES
from lumen_store.format.address import natural

HEAD_BYTES = 512  # A tar archive's first header.
MAX_INFLATION = 1032  # No deflate stream grows by more.

_FILES_RECORDED = 100
# A checksum lets an append know a file again. Of a larger file it takes pieces, to spare a pass over it.
_CHECKSUMMED_BYTES, _PIECES, _PIECE_BYTES = 1 << 20, 32, 4 << 10
_ABOUT_DATA = re.compile(r"readme|licen[cs]e|index$|.*\.(names|md|pdf|html?)$", re.IGNORECASE)


def is_hidden(name: str) -> bool:
    """Say whether a file manager would hide this name."""
    return name.startswith(".") or name == "__MACOSX"


def walk(folder: str | Path, _above: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield the files under `folder` in natural order. A hidden folder is yielded, not entered."""
    real = os.path.realpath(folder)
    if real in _above:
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


def file_provenance(files: Sequence[Path]) -> dict[str, object]:
    """Return the names, sizes and checksums of the first files, and the count of all."""
    shown = list(map(_file_record, files[:_FILES_RECORDED]))
    return {"files": shown, "file_count": len(files)}


def _file_record(file: Path) -> dict[str, object]:
    name = printable(file.absolute().name)
    if not file.is_file():
        return {"name": name, "bytes": None}
    size, total = file.stat().st_size, 0
    with file.open("rb") as stream:
        if size <= _CHECKSUMMED_BYTES:
            total = zlib.crc32(stream.read())
        else:
            for piece in range(_PIECES):
                stream.seek((size - _PIECE_BYTES) * piece // (_PIECES - 1))
                total = zlib.crc32(stream.read(_PIECE_BYTES), total)
    return {"name": name, "bytes": size, "checksum": f"{total:08x}"}


def printable(name: str) -> str:
    """Return a file name as valid Unicode, with other bytes escaped."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


@contextmanager
def intact(name: object) -> Iterator[None]:
    """Turn a decompressor's failure into an error that names the file."""
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if isinstance(error, LumenStoreError) or getattr(error, "errno", None):  # The system's have a number.
            raise
        raise InputError(f"{name} is damaged or cut short ({error}). Fetch it again.") from error


def _zstd(path: Path) -> IO[bytes]:
    import pyarrow as pa

    return cast(IO[bytes], pa.input_stream(path, "zstd"))


_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _zstd,
}


def _decompressor(path: Path) -> Callable[[Path], Any] | None:
    head = first_bytes(path)
    return next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)), None)


def first_bytes(path: Path) -> bytes:
    """Return the start of a file, which is enough for any magic number."""
    with path.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def is_compressed(path: Path) -> bool:
    """Say whether a file is one compressed stream, whatever its name says."""
    return _decompressor(path) is not None


def is_zip(path: Path) -> bool:
    """Say whether a file starts as a zip archive does, an empty one too."""
    return first_bytes(path).startswith((b"PK\x03\x04", b"PK\x05\x06"))


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be compressed."""
    opener = _decompressor(path) or plain
    with intact(path), opener(path) as stream:
        yield stream


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a table's text, which may be compressed or be the one table in a zip."""
    if is_zip(path):
        with intact(path), zipfile.ZipFile(path) as archive, _member(path, archive) as member:
            yield member
    else:
        with decompressed(path) as stream:
            yield stream


def _member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    visible = [one for one in archive.namelist() if not any(map(is_hidden, one.split("/")))]
    names = [one for one in visible if one[-1:] != "/" and not _ABOUT_DATA.match(one.rpartition("/")[2])]
    if len(names) != 1:
        raise FormatError(
            f"{path} is a zip archive of {listing(names or visible) or 'nothing'}, not of images or of one table. "
            "Unpack it, and convert the files that you want."
        )
    try:
        return archive.open(names[0])
    except (RuntimeError, NotImplementedError) as error:  # A password, or a rare method.
        raise FormatError(f"{path} can't be read ({error}). Unpack it first.") from error


def plain(path: Path) -> IO[bytes]:
    """Open a file as it is."""
    return path.open("rb")


def read_exactly(stream: IO[bytes], size: int, name: object, what: str) -> bytes:
    """Read `size` bytes, in steps, so that a false claim allocates no more than the file holds."""
    parts = []
    while size:
        part = stream.read(min(size, SIZES.batch_bytes))
        if not part:
            raise InputError(f"{name} is cut short: it ends within {what}. Fetch it again.")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
