"""Files wherever they lie: in a folder, or in a zip or tar archive, from which nothing is unpacked to disk."""

from __future__ import annotations

import lzma
import os
import posixpath
import struct
import tarfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from lumen_store.converters.inputs.files import (
    first_bytes,
    intact,
    is_compressed,
    is_hidden,
    is_zip,
    read_exactly,
)
from lumen_store.core.errors import InputError
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.sizes import SIZES

_ZIP_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and of the extra field.
_ENCRYPTED, _UTF_8 = 1, 0x800
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class Blob(Protocol):
    """A file's bytes, which any process can fetch."""

    def read(self) -> bytes: ...


class Loaded(NamedTuple):
    """Bytes that are at hand."""

    data: bytes

    def read(self) -> bytes:
        return self.data


class OnDisk(NamedTuple):
    """A file, or `size` bytes of one from `offset` on."""

    path: str
    offset: int = 0
    size: int | None = None

    def read(self) -> bytes:
        # In one call, where a decoder's many small ones would each swap Python's lock.
        with open(self.path, "rb", buffering=0) as stream:
            if self.size is None:
                require_small(os.fstat(stream.fileno()).st_size)
                return stream.readall()
            stream.seek(self.offset)
            return read_exactly(stream, require_small(self.size), self.path, "a file")


@dataclass(frozen=True, slots=True)
class InZip:
    """A member of a zip archive. Reading it doesn't read the archive's list again."""

    path: str
    member: zipfile.ZipInfo

    def read(self) -> bytes:
        if self.member.flag_bits & _ENCRYPTED:
            raise InputError("it needs a password; unpack the archive first")
        with open(self.path, "rb") as stream:
            stream.seek(self.member.header_offset)
            stream.seek(sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))), 1)
            # With a size, no more is inflated than the member claims.
            return zipfile.ZipExtFile(stream, "r", self.member).read(require_small(self.member.file_size) + 1)


@dataclass(frozen=True, slots=True)
class InCompressedTar:
    """A member of an archive that can only be read from its start. Use a `Rewinder` for more than one."""

    path: str
    offset: int
    size: int

    def read(self) -> bytes:
        with Rewinder() as reader:
            return reader.fetched(self).read()


@dataclass(frozen=True, slots=True)
class Absent:
    """A file that a row names, and that can't be had."""

    why: str

    def read(self) -> bytes:
        raise InputError(self.why)


class Rewinder(ExitStack):
    """Reads members of compressed archives, which is fast in the order in which they lie."""

    _path = ""
    _last: tuple[InCompressedTar, Loaded] | None = None

    def fetched(self, blob: Blob) -> Blob:
        """Return a blob that is quick to read anywhere."""
        if not isinstance(blob, InCompressedTar):
            return blob
        if blob.size > MAX_CELL_BYTES:
            return OnDisk(blob.path, size=blob.size)  # Which refuses it.
        if self._last is None or self._last[0] != blob:  # Hard links lie in one place.
            if blob.path != self._path:
                self.close()
                self._path, self._stream = blob.path, _stream_of(self.enter_context(_tar(blob.path)))
            self._stream.seek(blob.offset)
            self._last = blob, Loaded(self._stream.read(blob.size))
        return self._last[1]


class ListedFile(NamedTuple):
    """A file in an archive. `path` has forward slashes."""

    path: str
    size: int
    blob: Blob

    @property
    def is_hidden(self) -> bool:
        return ("/." in f"/{self.path}" or "__" in self.path) and any(map(is_hidden, self.path.split("/")))


def require_small(size: int) -> int:
    """Return a file's size, having checked that one cell can hold it."""
    if size > MAX_CELL_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit for one file is {MAX_CELL_BYTES:,}")
    return size


def is_archive(path: Path) -> bool:
    """Say whether a file is a zip archive, or a tar archive that may be compressed."""
    if not path.is_file():
        return False
    if is_compressed(path):
        with intact(path):
            return tarfile.is_tarfile(path)
    return is_zip(path) or is_tar(first_bytes(path))


def is_tar(head: bytes) -> bool:
    """Say whether a file that starts with `head` is a tar archive."""
    return head[257:262] == b"ustar"


def members(path: Path) -> Generator[ListedFile]:
    """Yield an archive's files, in the order in which they lie."""
    if not is_zip(path):
        yield from _tar_members(str(path.absolute()))
        return
    with intact(path), zipfile.ZipFile(path) as archive:
        listed = archive.infolist()
    for one in listed:
        if one.compress_type not in _ZIP_METHODS and not one.flag_bits & _ENCRYPTED:
            raise InputError(
                f"{path} is compressed in a way that Python can't read, such as the Deflate64 of Windows. "
                "Unpack it, and convert the folder."
            )
        name = _name_of(one).replace("\\", "/")
        if not name.endswith("/"):
            yield ListedFile(_tidy(name), one.file_size, InZip(str(path.absolute()), one))


def _name_of(member: zipfile.ZipInfo) -> str:
    """Many writers use UTF-8 and don't say so. A name in the old code page is hardly ever valid UTF-8."""
    try:
        return member.filename if member.flag_bits & _UTF_8 else member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename


def _tidy(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


@contextmanager
def _tar(path: str) -> Iterator[tarfile.TarFile]:
    try:
        with intact(path), tarfile.open(path) as archive:
            yield archive
    except (tarfile.TarError, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


def _stream_of(archive: tarfile.TarFile) -> IO[bytes]:
    return archive.fileobj  # type: ignore[return-value]


def _tar_members(path: str) -> Generator[ListedFile]:
    with _tar(path) as archive:
        stream, earlier = _stream_of(archive), dict[str, ListedFile]()
        place = OnDisk if hasattr(stream, "raw") else InCompressedTar
        while one := archive.next():
            name = _tidy(one.name)
            if one.isreg() and not one.issparse():
                earlier[name] = ListedFile(name, one.size, place(path, one.offset_data, one.size))
                yield earlier[name]
            elif one.islnk() and (target := earlier.get(_tidy(one.linkname))):
                yield ListedFile(name, target.size, target.blob)
            elif not one.isdir():
                yield ListedFile(name, 0, Absent("it is a link or a special file in the archive"))
        # tarfile takes a broken or missing header for the end. Reading on also makes gzip test its checksum.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no header or end mark at byte {archive.offset:,}")
        while rest := stream.read(SIZES.batch_bytes):
            if rest.strip(b"\0"):
                raise tarfile.ReadError("there is more after its end mark")
