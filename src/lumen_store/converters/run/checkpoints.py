"""How a conversion notes how far it has come, and how a later run goes on from there."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import astuple

import numpy as np

from lumen_store.converters.datasets.dataset import DatasetSource
from lumen_store.converters.options import spelled
from lumen_store.converters.run.aside import AsideStore, Progress
from lumen_store.converters.run.job import Job, Restart, Tally
from lumen_store.converters.source import Rows, Skipped
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged, SparseRows, pick
from lumen_store.core.schema import Cells
from lumen_store.core.sizes import SIZES
from lumen_store.dataset import open as open_store
from lumen_store.dataset.table import Table, table_of
from lumen_store.engine.batch import size_of, take_rows
from lumen_store.engine.conform import conform_batch
from lumen_store.storage.context import STREAMING
from lumen_store.write.destination import our_store
from lumen_store.write.row_writer import Compressions

_SOONEST_SAVE_SECONDS = 5.0  # From here on, a run saves each time that it has doubled its age.


class CannotResume(InputError):
    """What was saved is not the start of this conversion. It stays, for the right command."""


class Checkpoints:
    """Writes a job's rows to a store beside `place`, and saves them from time to time."""

    def __init__(self, job: Job, place: str, compression: Compressions) -> None:
        self._job, self._compression = job, compression
        self._facts: dict[str, str] = {}
        self._began = self._saved = time.monotonic()
        self._kept: Table | None = None
        self.aside = AsideStore(place, job.settings.dest, resume=job.settings.resume)

    def require_same_origin(self, others: Mapping[str, str]) -> None:
        """Refuse to go on with another source, other options, or `others`: more hashes like those of `Job.origin`."""
        self._facts = dict(others)
        if progress := self.aside.progress:
            now = self._job.origin | self._facts
            dropped = {
                name: "" for name in progress.facts if name.startswith("the option") and name not in now
            }
            self._require_same(progress, dropped | now)

    def begin(self) -> Tally:
        """Start on a job that is described, and return the tally from which its driver is to go on."""
        progress = self.aside.progress
        if progress is None:
            self.start_again()
            return Tally()
        for guess in progress.guesses:
            self._job.widen(guess)
        self._require_same(progress, self._job.contents)
        self._kept = table_of(our_store(self.aside.path), verify=True)
        restart = Restart(*progress.restart)
        return Tally(restart.row, [Skipped(*one) for one in progress.skipped], restart)

    def start_again(self) -> None:
        """Begin with no rows, whatever was saved."""
        self._kept = None
        self.aside.start(self._job.info, self._compression)

    def saved_batches(self, tally: Tally) -> Iterator[Rows]:
        """Yield the rows that the tally from `begin` counts."""
        if tally.rows:
            with open_store(self.aside.path) as saved:
                yield from DatasetSource(saved).batches_from(0, tally.rows)

    def write(self, batch: Rows, tally: Tally) -> None:
        """Write the batch that follows a tally. Those of its rows that are saved already must be the same."""
        if self._kept and tally.rows < self._kept.rows:
            batch = self._unsaved(self._kept, batch, tally.rows)
        self.aside.writer.extend(batch)
        interval = min(max(self._saved - self._began, _SOONEST_SAVE_SECONDS), SIZES.latest_save_seconds)
        if time.monotonic() - self._saved >= interval:
            job = self._job
            skipped = list(map(astuple, tally.skipped[: tally.restart.skips]))
            self.aside.save(
                Progress(job.origin | job.contents | self._facts, job.guesses, tally.restart, skipped)
            )
            self._saved = time.monotonic()

    def end(self, tally: Tally) -> None:
        """Refuse a source that ends before the saved rows do."""
        if self._kept and tally.rows < self._kept.rows:
            raise self._refusal("the source has fewer rows")

    def abandon(self, error: BaseException) -> None:
        """Release the lock. What was saved stays, unless mending the error changes the source or an option."""
        if not isinstance(error, CannotResume):
            if isinstance(error, InputError):
                self.aside.forget()
            if self.aside.progress:
                error.add_note(
                    f"To go on from where it stopped, convert again with {spelled('resume', True)}."
                )
        self.aside.close()

    def _require_same(self, progress: Progress, facts: Mapping[str, str]) -> None:
        for name, fact in facts.items():
            if progress.facts.get(name) != fact:
                raise self._refusal(f"{name} is not the same")

    def _unsaved(self, kept: Table, batch: Rows, first: int) -> Rows:
        cells = conform_batch(batch, self._job.info.columns, self._job.settings.dest, first)
        count = min(size_of(cells), kept.rows - first)
        for name, stored in kept.columns.items():
            saved = stored.read(np.array([first]), np.array([first + count]), STREAMING)
            if _bytes_of(saved) != _bytes_of(pick(cells[name], np.arange(count))):
                raise self._refusal(
                    f"the source gives other values in column {name!r}, from row {first:,} on"
                )
        rest: Rows = take_rows(cells, np.arange(count, size_of(cells)))
        return rest

    def _refusal(self, reason: str) -> CannotResume:
        return CannotResume(
            f"The conversion to {self._job.settings.dest} can't be resumed: {reason}. Give the same source and "
            f"options as before, or leave out {spelled('resume', True)} to start again."
        )


def _bytes_of(cells: Cells) -> list[bytes]:
    if isinstance(cells, SparseRows):
        return [part.tobytes() for part in (cells.values, cells.shapes, cells.indices.astype("int64"))]
    if isinstance(cells, Ragged):
        return [cells.values.tobytes(), cells.shapes.tobytes()]
    return [cells.tobytes()]
