"""All or nothing: one writer's change to one store."""

import errno
import json
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lumen_store.core.errors import (
    ExistsError,
    LumenStoreError,
    LumenStoreWarning,
    StorageError,
    StoreLockedError,
)
from lumen_store.storage import disk, journal
from lumen_store.storage.codecs import checksum
from lumen_store.storage.draft import Draft
from lumen_store.storage.journal import Journal
from lumen_store.storage.mounts import mount_of

# Any tool that changes an HDF5 file's length or a shard's chunks also changes this many first bytes.
_GUARDED_BYTES = 1 << 16
_LOCK_POLL_SECONDS = 0.02
_PARTIAL = "partial"


class Transaction:
    """Takes the store's lock, and finishes or clears what a dead writer left.

    Nothing shows in the store until `commit`. `close` must follow in any case.

    Args:
        wait: The seconds to wait for another writer.

    Attributes:
        partial: A folder for work that a later transaction may go on with.
        keeps_partial: Whether that folder outlasts this transaction's start, and its end.
    """

    def __init__(self, store: Path, *, wait: float = 0, keeps_partial: bool = False) -> None:
        self.store, self.keeps_partial = store, keeps_partial
        self._work = journal.work_folder(store)
        self.partial = partial_folder(store)
        # Unique, so that a reader who holds an old journal can't meet a later writer's files.
        self._stage = self._work / os.urandom(8).hex()
        self._root = self._stage
        self._drafts: dict[str, Draft] = {}
        self._edited: list[str] = []
        self._moves: dict[str, None] = {}
        self._removals: list[str] = []
        self._renames: list[tuple[str, str]] = []
        self._folders: dict[Path, None] = {}
        self._lock: _Lock | None = None
        with self.guard():
            self._lock = _Lock(store, self._work, wait)
            self._existed = os.path.lexists(store)
            _recover(store, self._work, keeps_partial)
            if self._work != (outer := journal.beside(store)) and outer.exists():
                # The store's creator died after moving it here, or is about to tidy up itself.
                with suppress(StoreLockedError), _Lock(store, outer, 0):
                    _clear(outer, False)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Abandon the change if the block raises, and name the store in a disk's error."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError) and not isinstance(error, LumenStoreError):
                problem = StorageError(f"{self.store} could not be written, and is as it was: {error}")
                problem.errno = error.errno
                raise problem from error
            raise

    def start_anew(self) -> None:
        """Build the whole store aside, to take the path in one rename."""
        self._root = self._stage / "store"

    def adopt(self, finished: Path, *, anew: bool) -> None:
        """Take a synced store in `partial` as what was staged: whole, or the names passed to `replace`."""
        self._root = finished
        self._stage = self._stage if anew else finished

    def create(self, name: str, data: bytes = b"") -> Draft:
        """Return a new file, which replaces any of that name. "" is the store itself."""
        path = self._root / name
        self._make_folder(path.parent)
        disk.write(path, 0, data)
        self.replace(name)
        draft = self._drafts[name] = Draft(path, 0)
        draft.size, draft.written = len(data), True
        return draft

    def edit(self, name: str) -> Draft:
        """Return an existing file, to change in place."""
        path = self.store / name
        size = path.stat().st_size
        self._edited.append(name)
        draft = self._drafts[name] = Draft(path, size, lambda: self._note_growth(name, size))
        return draft

    def replace(self, name: str) -> None:
        """Let the file or whole folder `name` be replaced by what is created at that name."""
        if not any(parent.as_posix() in self._moves for parent in Path(name).parents):
            self._moves[name] = None

    def remove(self, name: str) -> None:
        """Let the folder `name` go."""
        self._removals.append(name)

    def require_free(self, name: str) -> None:
        """Refuse a name that something in the store has."""
        if os.path.lexists(self.store / name):
            raise in_the_way(self.store, name)

    def rename(self, old: str, new: str) -> None:
        """Give the folder `old` a name that is free."""
        self._renames.append((old, new))

    def remove_store(self) -> None:
        """Delete the store at once. It first moves aside, so that no reader meets a part of it."""
        aside = journal.beside(self.store)
        disk.make_folder(aside)
        disk.rename(self.store, aside / self._stage.name)
        for folder in (aside, self.store.parent):
            disk.sync(folder)
        disk.remove_tree(aside if aside != self._work else aside / self._stage.name)

    def commit(self) -> None:
        """Make the change. If this raises anything but an interrupt, the store is as it was."""
        anew = self._root != self._stage
        with self.guard():
            written = [draft.path for draft in self._drafts.values() if draft.written]
            for path in (*written, *self._folders):
                disk.sync(path)
            if anew:
                if not self._existed and os.path.lexists(self.store):
                    raise ExistsError(
                        f"{self.store} was made by another program meanwhile. Choose another path."
                    )
                disk.rename(self._root, self.store)
            else:
                patches = [patch for name in self._edited for patch in self._drafts[name].patches(name)]
                stage = self._stage.relative_to(self._work).as_posix()
                record = Journal(
                    stage, tuple(patches), tuple(self._removals), tuple(self._moves), tuple(self._renames)
                )
                disk.write(self._work / "journal.new", 0, record.encode())
                for path in (self._work / "journal.new", self._work, self._work.parent):
                    disk.sync(path)
                disk.rename(self._work / "journal.new", self._work / "journal")
        self.keeps_partial = False
        try:
            if anew:
                disk.sync(self.store.parent)
            else:
                _finish(record, self.store, self._work)
        except OSError as error:
            # An error would invite the caller to append the same rows again.
            message = f"{self.store}: the change is made, but may not be on the disk yet: {error}"
            warnings.warn(message, LumenStoreWarning, stacklevel=2)

    def close(self) -> None:
        """Drop whatever was not committed, and release the lock."""
        lock, self._lock = self._lock, None
        # A forked child shares the lock and the files with the writer, and must leave them alone.
        if lock is not None and lock.process == os.getpid():
            with suppress(OSError), lock:  # The next writer clears what is left.
                if not (self._work / "journal").exists():
                    _recover(self.store, self._work, self.keeps_partial)

    def _make_folder(self, folder: Path) -> None:
        if folder != self._work and folder not in self._folders:
            self._make_folder(folder.parent)
            disk.make_folder(folder)
            self._folders[folder] = None

    def _note_growth(self, name: str, size: int) -> None:
        """Record where a file ended, so that the bytes after it can be cut off if this writer dies."""
        notes = self._work / "grown"
        line = json.dumps([name, size, _guard_checksum(self.store / name, size)]) + "\n"
        disk.write(notes, notes.stat().st_size if notes.exists() else 0, line.encode())
        for path in (notes, self._work, self._work.parent):
            disk.sync(path)


def partial_folder(store: Path) -> Path:
    """Return where unfinished work for a store is kept."""
    return journal.work_folder(store) / _PARTIAL


def in_the_way(store: Path, name: str) -> ExistsError:
    """Return the error for another tool's node at the place of a column."""
    return ExistsError(
        f"{store}: {name!r} is not a column of the store, and is in the way. "
        "Move it, or choose another name for the column."
    )


class _Lock:
    """The right to use a work folder, which goes away with it."""

    def __init__(self, store: Path, work: Path, wait: float) -> None:
        import filelock

        self.process = os.getpid()
        self._work = work
        if options := mount_of(work).local_lock_options:
            raise _no_lock(store, f"it is mounted with {options[0]}, so other machines don't see its locks")
        self._lock = filelock.FileLock(work / "lock", timeout=0, thread_local=False, fallback_to_soft=False)
        deadline = time.monotonic() + wait
        while not self._lock.is_locked:
            try:
                disk.make_folder(work)
                self._lock.acquire()
            except filelock.Timeout:
                if time.monotonic() < deadline:
                    time.sleep(_LOCK_POLL_SECONDS)
                    continue
                raise StoreLockedError(
                    f"{store} is being changed by another writer. Wait for it to finish, or close it. "
                    "The lock ends with its process, so there is nothing to delete."
                ) from None
            except (FileNotFoundError, FileExistsError):
                # The last writer has just removed the folder, unless something else is in the way.
                if not work.parent.is_dir() or (os.path.lexists(work) and not work.is_dir()):
                    raise
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                    raise
                with suppress(OSError):
                    disk.remove(work / "lock")
                    disk.remove(work)
                raise _no_lock(store, error.strerror) from error

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        # Safe while it is held, since filelock retries when it has locked a file that has no name.
        try:
            with suppress(OSError):
                disk.remove(self._work / "lock")
        finally:
            self._lock.release()
        with suppress(OSError):
            disk.remove(self._work)


def _no_lock(store: Path, reason: object) -> StorageError:
    return StorageError(
        f"{store} was not changed, since its file system gives no lock ({reason}), and two writers would damage it. "
        "Write the store on a local disk and copy it here, or put marks into a sidecar= on a local disk."
    )


def _guard_checksum(path: Path, size: int) -> int:
    with open(path, "rb") as file:
        return checksum(file.read(min(size, _GUARDED_BYTES)))


def _recover(store: Path, work: Path, keep_partial: bool) -> None:
    if store.exists() and (record := journal.pending(store, work)):
        _finish(record, store, work)
    elif (work / "grown").exists():
        for line in (work / "grown").read_bytes().splitlines():
            with suppress(ValueError, TypeError, FileNotFoundError):  # A torn note, or a store that is gone.
                name, size, crc = json.loads(line)
                path = store / name
                ours = (name == "" or journal.is_inner_name(name)) and path.resolve().is_relative_to(store)
                if ours and path.stat().st_size > size and _guard_checksum(path, size) == crc:
                    disk.resize(path, size)
                    disk.sync(path)
    _clear(work, keep_partial)


def _finish(record: Journal, store: Path, work: Path) -> None:
    disk.sync(work)
    record.apply(store, work)
    # Notes that outlived their journal would cut off committed rows, so they go first.
    for name in ("grown", "journal"):
        if (work / name).exists():
            disk.remove(work / name)
            disk.sync(work)


def _clear(work: Path, keep_partial: bool) -> None:
    for path in sorted(work.iterdir()):
        if path.name != "lock" and not (keep_partial and path.name == _PARTIAL):
            disk.remove_tree(path)
