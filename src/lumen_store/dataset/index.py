"""What spares a set of alike HDF5 files from being opened one by one again."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from lumen_store.core.errors import StoreChangedError
from lumen_store.core.schema import Cells
from lumen_store.core.spans import Array, Index
from lumen_store.dataset.table import SetIndex, Table
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.storage.array import Part
from lumen_store.storage.cache import digest
from lumen_store.storage.context import ReadContext
from lumen_store.storage.mapped import MappedArray


def stamp_of(files: Sequence[str]) -> str | None:
    """Return text that any change to some local files changes, or `None` if one is not local."""
    try:
        found = list(map(_status, files))
    except OSError:
        return None
    return digest(repr(found), 32)


def _status(file: str) -> tuple[int, ...]:
    found = os.stat(file)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def index_of(table: Table, stamp: str | None) -> SetIndex | None:
    """Return the index of a set whose files differ only in their lengths, values and attributes."""
    first = table.parts[0]
    is_alike = first.form and all(part.form == first.form for part in table.parts)
    if stamp is None or not is_alike or first.columns.keys() != table.columns.keys():
        return None
    return SetIndex(stamp, [part.rows for part in table.parts], list(table.attrs))


def saved(folder: Path, stamp: str) -> SetIndex | None:
    """Return the index that a cache has for a stamp."""
    with suppress(OSError, ValueError, TypeError):
        checksum, _, text = (folder / f"{stamp}.index").read_text().partition(" ")
        return SetIndex(**json.loads(text)) if digest(text) == checksum else None
    return None


def save(folder: Path, index: SetIndex) -> None:
    """Put an index into a cache, if it has room."""
    text = json.dumps(asdict(index))
    with suppress(OSError):
        (folder / f"{index.stamp}.index").write_text(f"{digest(text)} {text}")


def stand_ins(
    first: Table, files: Sequence[str], index: SetIndex, open_one: Callable[[str], Table]
) -> list[Table]:
    """Return the tables of some files, given the first. Each other is opened when one of its rows is read."""
    parts = [first]
    for address, rows in zip(files[1:], index.rows[1:], strict=True):
        file = _Unopened(os.path.abspath(address), _status(address), open_one)
        columns: dict[str, StoredColumn] = {
            name: _Later(one.facts, file, name) for name, one in first.columns.items()
        }
        parts.append(replace(first, address=address, location=file.location, rows=rows, columns=columns))
    return parts


@dataclass
class _Unopened:
    location: str
    status: tuple[int, ...]
    open_one: Callable[[str], Table]

    @cached_property
    def table(self) -> Table:
        table = self.open_one(self.location)
        if _status(self.location) != self.status:
            raise StoreChangedError(
                f"{self.location} was changed by another program while it was open. Open it again."
            )
        return table


class _Later(StoredColumn):
    """A column of a file that may not have been opened yet."""

    def __init__(self, facts: Facts, file: _Unopened, name: str) -> None:
        super().__init__(facts)
        self._file, self._name, self._access = file, name, "read"
        self._opened: StoredColumn | None = None

    @property
    def _column(self) -> StoredColumn:
        if (column := self._opened) is None:
            column = self._file.table.columns[self._name]
            column.configure(self._access)
            self._opened = column
        return column

    def configure(self, access: str) -> None:
        self._access = access
        if self._opened:
            self._opened.configure(access)

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Cells:
        return self._column.read(starts, stops, context)

    def take(self, rows: Index, context: ReadContext) -> Cells:
        return self._column.take(rows, context)

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        return self._column.read_part(rows, part, context)

    def sample(self, rows: Index, context: ReadContext) -> Cells:
        return self._column.sample(rows, context)

    def mapped(self, context: ReadContext) -> MappedArray | None:
        return self._column.mapped(context)

    def stored_bytes(self) -> int:
        return self._column.stored_bytes()

    def slow_reason(self) -> str | None:
        return self._column.slow_reason()

    def is_scattered_cheaply(self, context: ReadContext) -> bool:
        return self._column.is_scattered_cheaply(context)

    def is_cached(self, rows: Index) -> bool:
        return self._column.is_cached(rows)
