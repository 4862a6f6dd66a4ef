"""A new store that is built aside in several commits, so that a later run can go on from the last."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lumen_store.core.errors import InputError, LumenStoreError, warn
from lumen_store.core.schema import Column
from lumen_store.dataset.table import Table, table_of
from lumen_store.format.address import Address
from lumen_store.storage import disk, journal
from lumen_store.storage.transaction import Transaction, partial_folder
from lumen_store.write.change import Change, Mode
from lumen_store.write.destination import check_destination, our_store, writable_path
from lumen_store.write.writer import Compression, Writer

_PROGRESS = "progress.json"


class Resumable:
    """Holds the destination's lock until the end of its `with` block, which moves the finished store there.

    Attributes:
        progress: What `save` was last given, by this run or by the one that it resumes. The rows that it speaks of
            are saved, and perhaps some more.
    """

    def __init__(self, dest: Address, *, overwrite: bool, resume: bool) -> None:
        self._dest, self._overwrite, store = dest, overwrite, writable_path(dest)
        was_begun = (partial_folder(store) / _PROGRESS).exists()
        self._transaction = Transaction(store, keeps_partial=resume)
        self._folder = self._transaction.partial
        self._store = self._new_path()
        self._writer: Writer | None = None
        self.progress: dict[str, Any] | None = None
        with self._transaction.guard():
            check_destination(dest, overwrite)
            if was_begun and not resume:
                warn(
                    f"An unfinished conversion to {dest} starts again. resume=True (--resume) would have gone on."
                )
            # Whatever can't be read is done again.
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError, LumenStoreError):
                saved = json.loads((self._folder / _PROGRESS).read_bytes())
                our_store(store := self._folder / Path(saved["store"]).name)
                self._store, self.progress = store, saved["progress"]
        self._transaction.keeps_partial = self.progress is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if self._writer is not None:
                self._writer.__exit__(kind)
            if kind is None:
                self._move_into_place()
        finally:
            self._transaction.close()

    def start(
        self, columns: Mapping[str, Column], compression: Compression | Mapping[str, Compression], attrs: Any
    ) -> None:
        """Begin with no rows, whatever was saved."""
        self.forget()
        with self._transaction.guard():
            if self._folder.exists():
                disk.remove_tree(self._folder)
            disk.make_folder(self._folder)
        self._store = self._new_path()
        self._writer = _AsideWriter(self._dest, self._store, columns, compression=compression, attrs=attrs)

    def forget(self) -> None:
        """Let the rows so far go."""
        if self._writer is not None:
            self._writer.__exit__(InputError)
        self._writer, self.progress, self._transaction.keeps_partial = None, None, False

    def saved_rows(self) -> Table:
        """Return the rows that are saved."""
        return table_of(our_store(self._store), verify=True)

    @property
    def writer(self) -> Writer:
        """What takes the next rows."""
        if self._writer is None:
            self._writer = _AsideWriter(self._dest, self._store, mode="append")
        return self._writer

    def save(self, progress: dict[str, Any]) -> None:
        """Make the rows so far last, and then the JSON that says how to go on."""
        self.writer.close()
        self._writer = None
        with self._transaction.guard():
            draft = self._folder / f"{os.urandom(8).hex()}.json"
            disk.write(draft, 0, json.dumps({"store": self._store.name, "progress": progress}).encode())
            disk.sync(draft)
            disk.rename(draft, self._folder / _PROGRESS)
            self.progress, self._transaction.keeps_partial = progress, True
            for folder in (self._folder, *self._folder.parents[:2]):
                disk.sync(folder)

    def _new_path(self) -> Path:
        # Unique, so that a reader who holds an old journal can't meet a later run's files.
        return self._folder / (os.urandom(8).hex() + Path(self._dest).suffix)

    def _move_into_place(self) -> None:
        transaction = self._transaction
        with transaction.guard():
            if journal.work_folder(self._store).exists():
                Transaction(self._store).close()  # It finishes a commit that the disk cut short.
            old = check_destination(self._dest, self._overwrite)
            transaction.adopt(self._store, anew=not transaction.store.is_dir())
            if old and transaction.store.is_dir():  # A folder can't be replaced in one step.
                before, after = set(old.manifest.nodes()), our_store(self._store).manifest.nodes()
                for node in sorted(before.difference(after)):
                    transaction.remove(node)
                for node in (*after, old.format.ROOT):
                    if node not in before and node != old.format.ROOT:
                        transaction.require_free(node)
                    transaction.replace(node)
                disk.sync(self._folder)
        transaction.commit()


class _AsideWriter(Writer):
    """Writes to another path than its messages name."""

    _knows_numbers = True

    def __init__(self, dest: Address, *arguments: Any, **options: Any) -> None:
        self._dest = os.fspath(dest)
        super().__init__(*arguments, **options)

    def _begin(self, path: Address, mode: Mode) -> Change:
        return Change(path, mode, address=self._dest)
