"""How a conversion notes how far it has come, and how a later run goes on from there."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lumen_store.converters.drivers import Request
from lumen_store.converters.files import files_in
from lumen_store.converters.resumable import Resumable
from lumen_store.converters.source import Output, Piece, Seekable, Skipped, SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged, SparseRows, pick
from lumen_store.core.schema import Cells, column_to_json
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.engine.batch import size_of, take_rows
from lumen_store.engine.conform import conform_batch
from lumen_store.storage.context import STREAMING

# A run saves each time that it has doubled its age, within these bounds.
SOONEST_SAVE_SECONDS, LATEST_SAVE_SECONDS = 5.0, 30.0


class CannotResume(InputError):
    """What was saved is not the start of this conversion. It stays, for the right command."""


@dataclass(frozen=True)
class Place:
    """Where reading can start again: the driver's item, and how many rows and `Skipped` come before it."""

    item: int = 0
    row: int = 0
    skips: int = 0


@dataclass
class Tally:
    """What a driver has given so far.

    Attributes:
        restart: The latest place from which it can give the rest again.
    """

    rows: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    restart: Place = field(default_factory=Place)

    @property
    def left_out(self) -> int:
        """How many inputs were skipped."""
        return sum(skip.count for skip in self.skipped)

    def items(self, driver: Any) -> Iterator[Output | Piece | int]:
        """Yield the driver's items from `restart` on. Before each at which reading could start comes its number."""
        if isinstance(driver, Seekable) and driver.can_seek:
            for batch in driver.batches_from(self.restart.row, None):
                yield from (0, batch)
            return
        first = self.restart.item
        for number, item in enumerate(driver.batches()):
            if number >= first:
                yield from (number, item) if callable(item) else (item,)

    def reach(self, item: int) -> None:
        """Note that all before an item has been given."""
        self.restart = Place(item, self.rows, len(self.skipped))


class Checkpoints:
    """Writes a conversion's rows to a `Resumable`, and saves them from time to time.

    Attributes:
        guesses: The arguments of each `WrongGuess` so far, which a resumed run's driver needs too.
    """

    def __init__(self, store: Resumable, request: Request, options: Mapping[str, Any], dest: str) -> None:
        self._store, self._request, self._options, self._dest = store, request, options, dest
        self._began = self._saved = time.monotonic()
        self.guesses: list[Any] = []
        if store.progress:
            self._require_same(self._origin)
            self.guesses = store.progress["guesses"]

    def begin(self, info: SourceInfo, compression: Any) -> Tally:
        """Start writing, and return the tally from which the driver is to go on."""
        self._info, progress = info, self._store.progress
        if progress is None:
            self._store.start(info.columns, compression, info.attrs)
            self._kept = None
            return Tally()
        self._require_same(contents_of(self._info))
        self._kept, place = self._store.saved_rows(), Place(**progress["restart"])
        return Tally(place.row, [Skipped(*one) for one in progress["skipped"]], place)

    def write(self, batch: Mapping[str, Any], tally: Tally) -> None:
        """Write the batch that follows a tally. Those of its rows that are saved already must be the same."""
        if self._kept and tally.rows < self._kept.rows:
            batch = self._unsaved(batch, tally.rows)
        self._store.writer.extend(batch)
        now = time.monotonic()
        if now - self._saved >= min(
            max(self._saved - self._began, SOONEST_SAVE_SECONDS), LATEST_SAVE_SECONDS
        ):
            self._store.save(
                {
                    "facts": self._origin | contents_of(self._info),
                    "guesses": self.guesses,
                    "restart": asdict(tally.restart),
                    "skipped": list(map(astuple, tally.skipped[: tally.restart.skips])),
                }
            )
            self._saved = time.monotonic()

    def end(self, tally: Tally) -> None:
        """Refuse a source that ends before the saved rows do."""
        if self._kept and tally.rows < self._kept.rows:
            raise self._refusal("the source has fewer rows")

    @cached_property
    def _origin(self) -> dict[str, str]:
        return origin_of(self._request, self._options)

    def _require_same(self, facts: Mapping[str, str]) -> None:
        assert self._store.progress is not None
        then = self._store.progress["facts"]
        left_out = [name for name in then if name.startswith("the option") and name not in self._origin]
        for name in (*left_out, *(name for name in facts if then.get(name) != facts[name])):
            raise self._refusal(f"{name} is not the same")

    def _unsaved(self, batch: Mapping[str, Any], first: int) -> dict[str, Cells]:
        assert self._kept is not None
        cells = conform_batch(batch, self._info.columns, self._dest, first)
        count = min(size_of(cells), self._kept.rows - first)
        for name, stored in self._kept.columns.items():
            saved = stored.read(np.array([first]), np.array([first + count]), STREAMING)
            if _bytes_of(saved) != _bytes_of(pick(cells[name], np.arange(count))):
                raise self._refusal(
                    f"the source gives other values in column {name!r}, from row {first:,} on"
                )
        rest: dict[str, Cells] = take_rows(cells, np.arange(count, size_of(cells)))
        return rest

    def _refusal(self, reason: str) -> CannotResume:
        return CannotResume(
            f"The conversion to {self._dest} can't be resumed: {reason}. Give the same source and options as before, "
            "or leave out resume=True (--resume) to start again."
        )


def origin_of(request: Request, options: Mapping[str, Any]) -> dict[str, str]:
    """Return hashes of what was asked for, by what a message calls each."""
    files = [
        (file.name, (status := os.stat(file)).st_size, status.st_mtime_ns) for file in files_in(request.paths)
    ]
    data = (
        astuple(node_of(request.data).identity(None))
        if isinstance(request.data, Dataset)
        else type(request.data)
    )
    return {
        "the source": digest([request.kind, data, files]),
        **{
            f"the option {name}=": digest(options[name])
            for name in sorted(options)
            if options[name] is not None
        },
    }


def contents_of(info: SourceInfo) -> dict[str, str]:
    """Return a hash of what a driver has found."""
    columns = {name: column_to_json(column) for name, column in info.columns.items()}
    return {"what the source holds": digest([columns, info.inputs, dict(info.attrs)])}


def digest(value: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _bytes_of(cells: Cells) -> list[bytes]:
    if isinstance(cells, SparseRows):
        return [part.tobytes() for part in (cells.values, cells.shapes, cells.indices.astype("int64"))]
    return [
        part.tobytes() for part in ((cells.values, cells.shapes) if isinstance(cells, Ragged) else (cells,))
    ]
