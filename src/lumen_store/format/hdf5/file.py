"""File objects for h5py. Under them it takes no lock, and sees and makes only journaled changes."""

import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import h5py

from lumen_store.core.errors import LumenStoreError
from lumen_store.format.hdf5.guard import Guard
from lumen_store.format.hdf5.pages import Pages
from lumen_store.format.manifest import damaged
from lumen_store.storage.draft import Draft
from lumen_store.storage.volume import LocalVolume, Volume

# h5py reports a damaged file as any of these.
LIBRARY_ERRORS = (
    ArithmeticError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    SystemError,
    TypeError,
    ValueError,
)


class _File:
    """The part of a file object that h5py uses.

    It never raises, which could leave HDF5 unable to close the file. `failure` keeps the first error, for
    the caller to raise once h5py has returned.
    """

    def __init__(self, read_into: Callable[[int, memoryview], None], size: Callable[[], int]) -> None:
        self.failure: BaseException | None = None
        self._read_into, self._size = read_into, size
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._size() if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        raise NotImplementedError("h5py needs this method to exist, and calls readinto.")

    def readinto(self, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        try:
            self._read_into(self._position, view)
        except BaseException as error:
            self.failure = self.failure or error
            view[:] = bytes(len(view))
        self._position += len(view)
        return len(view)


class DraftFile(_File):
    """Writes to a draft, and drops writes after a failure."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft.read_into, lambda: draft.size)
        self._draft = draft

    def write(self, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        self._attempt(self._draft.write, self._position, view)
        self._position += len(view)
        return len(view)

    def truncate(self, size: int) -> int:
        # Never shorter: readers may have the end mapped.
        self._attempt(self._draft.extend, size)
        return size

    def flush(self) -> None:
        """The commit syncs."""

    def _attempt(self, change: Callable[..., None], *arguments: object) -> None:
        if self.failure is None:
            try:
                change(*arguments)
            except BaseException as error:
                self.failure = error


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back. Raised in a callback, it would leave the file open, and crash HDF5 at exit."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held: list[tuple[int, FrameType | None]] = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for arguments in held[:1]:
            handler(*arguments)


def open_file(source: _File, mode: str, **options: object) -> h5py.File:
    """Open a file object with h5py."""
    try:
        return h5py.File(source, mode, **options)
    except BaseException as error:
        # h5py's frames hold a property list that refers to `source`. If an error keeps them until Python has
        # ended, HDF5 then frees that list, calls into Python, and crashes.
        traceback.clear_frames(error.__traceback__)
        raise


@contextmanager
def _guard_of(volume: Volume, version: bytes) -> Iterator[Guard | Pages]:
    if isinstance(volume, LocalVolume):
        with open(volume.path, "rb", buffering=0) as stream:
            yield Guard(volume, version, stream.fileno())
    else:
        yield Pages(volume)


@contextmanager
def guarded(volume: Volume, version: bytes) -> Iterator[tuple[h5py.File, Guard | Pages]]:
    """Open a file as of `version`, and report what h5py can't make sense of as damage."""
    with uninterrupted(), _guard_of(volume, version) as guard:
        source = _File(guard.read_into, lambda: volume.size("") or 0)
        try:
            with open_file(source, "r") as file:
                yield file, guard
        except LumenStoreError:
            raise
        except LIBRARY_ERRORS as error:
            raise damaged(volume.address, error) from error
        finally:
            if source.failure:
                raise source.failure


@contextmanager
def reading(volume: Volume, version: bytes) -> Iterator[h5py.File]:
    """Open a file as `guarded` does, for reads that no commit may overtake."""
    with guarded(volume, version) as (file, _):
        yield file
