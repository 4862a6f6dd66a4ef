"""A store that is built aside in several commits, so that a later run can go on from the last."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from lumen_store.converters.driver import Guess
from lumen_store.converters.options import spelled
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import LumenStoreError, warn
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage import disk, journal
from lumen_store.storage.transaction import Transaction, partial_folder
from lumen_store.write.destination import check_destination, our_store, writable_path
from lumen_store.write.row_writer import Compressions, RowWriter

_PROGRESS = "progress.json"


@dataclass(frozen=True)
class Progress:
    """How to go on, as JSON holds it. The rows before `restart` are saved, and perhaps some more."""

    facts: Mapping[str, str]
    guesses: Sequence[Guess]
    restart: Sequence[int]
    skipped: Sequence[tuple[str, str, int]]


def was_begun(place: str) -> bool:
    """Say whether an unfinished run has saved rows beside a place."""
    return (partial_folder(writable_path(place)) / _PROGRESS).exists()


class AsideStore:
    """Holds the lock of `place` until `close` or `move_into_place`. Messages call the store `address`.

    Attributes:
        path: Where the store lies meanwhile.
        progress: What `save` was last given, by this run or by the one that it resumes.
    """

    def __init__(self, place: str, address: str, *, resume: bool) -> None:
        self._place, self._address = place, address
        starts_again = was_begun(place) and not resume
        self._transaction = Transaction(writable_path(place), keeps_partial=resume)
        self._folder = self._transaction.partial
        self._writer: RowWriter | None = None
        self.path = self._new_path()
        self.progress: Progress | None = None
        with self._transaction.guard():
            if starts_again:
                warn(
                    f"An unfinished conversion to {address} starts again. {spelled('resume', True)} would have gone on."
                )
            # Whatever can't be read is done again.
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError, LumenStoreError):
                saved = json.loads((self._folder / _PROGRESS).read_bytes())
                self.path = self._folder / Path(saved["store"]).name
                our_store(self.path)
                self.progress = Progress(**saved["next"])
        self._transaction.keeps_partial = self.progress is not None

    def start(self, info: SourceInfo, compression: Compressions) -> None:
        """Begin with no rows, whatever was saved."""
        self.forget()
        with self._transaction.guard():
            if self._folder.exists():
                disk.remove_tree(self._folder)
            disk.make_folder(self._folder)
        self.path = self._new_path()
        self._writer = RowWriter(
            self.path, info.columns, compression=compression, attrs=info.attrs, address=self._address
        )

    @property
    def writer(self) -> RowWriter:
        """What takes the next rows."""
        if self._writer is None:
            self._writer = RowWriter(self.path, mode="append", address=self._address, knows_numbers=True)
        return self._writer

    def save(self, progress: Progress) -> None:
        """Make the rows so far last, and then the JSON that says how to go on."""
        self.writer.commit()
        self._writer = None
        with self._transaction.guard():
            draft = self._folder / f"{os.urandom(8).hex()}.json"
            disk.write(draft, 0, json.dumps({"store": self.path.name, "next": vars(progress)}).encode())
            disk.sync(draft)
            disk.rename(draft, self._folder / _PROGRESS)
            self.progress = progress
            self._transaction.keeps_partial = True
            for folder in (self._folder, *self._folder.parents[:2]):
                disk.sync(folder)

    def forget(self) -> None:
        """Let all rows go, the saved ones too."""
        self._drop_unsaved()
        self.progress = None
        self._transaction.keeps_partial = False

    def close(self) -> None:
        """Release the lock, and keep only what was saved."""
        with closing(self._transaction):
            self._drop_unsaved()

    def move_into_place(self, *, overwrite: bool) -> None:
        """Finish the store, put it at `place` in one step, and release the lock."""
        if self._writer is not None:
            self._writer.commit()
        with closing(self._transaction) as transaction:
            with transaction.guard():
                if journal.work_folder(self.path).exists():
                    Transaction(self.path).close()  # It finishes a commit that the disk cut short.
                old = check_destination(self._place, overwrite)
                transaction.adopt(self.path, anew=not transaction.store.is_dir())
                if old and transaction.store.is_dir():
                    self._replace_nodes(old)
            transaction.commit()

    def _replace_nodes(self, old: Snapshot) -> None:
        """A folder can't be replaced in one step, so the journal lists what is in it."""
        before, after = set(old.manifest.nodes()), our_store(self.path).manifest.nodes()
        for node in sorted(before.difference(after)):
            self._transaction.remove(node)
        for node in after:
            if node not in before:
                self._transaction.require_free(node)
            self._transaction.replace(node)
        self._transaction.replace(old.format.ROOT)
        disk.sync(self._folder)

    def _drop_unsaved(self) -> None:
        if self._writer is not None:
            self._writer.abandon()
        self._writer = None

    def _new_path(self) -> Path:
        # Unique, so that a reader who holds an old journal can't meet a later run's files.
        return self._folder / (os.urandom(8).hex() + Path(self._place).suffix)
