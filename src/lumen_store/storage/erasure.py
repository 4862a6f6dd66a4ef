"""The note of an erasure that has not returned. If its process is killed, others find the note and finish it."""

from contextlib import suppress
from pathlib import Path

from lumen_store.storage import disk
from lumen_store.storage.journal import work_folder
from lumen_store.storage.transaction import Transaction, partial_folder


def _note(store: Path) -> Path:
    return partial_folder(store) / "erasing"


def write_note(store: Path, text: str) -> None:
    """Leave a note, under the store's lock. It goes when this change ends, or else when the next begins."""
    note = _note(store)
    disk.make_folder(note.parent)
    disk.write(note, 0, text.encode())
    for path in (note, note.parent):
        disk.sync(path)


def read_note(store: Path) -> str | None:
    """Return the note, if there is one."""
    try:
        return _note(store).read_text(errors="replace")
    except FileNotFoundError:
        return None


def finish_if_killed(store: Path) -> None:
    """Remove the old data that a killed erasure has left, if this process may write there. The note stays.

    Readers call this, since a program that runs again may not get as far as the erasure: the name by which it
    found the rows is gone.
    """
    with suppress(OSError):  # Also where the erasure is alive, and holds the lock.
        if _note(store).exists() and (work_folder(store) / "lock").exists():
            Transaction(store, keeps_partial=True).close()
