"""A conversion to many stores, each of which one worker writes whole."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle

from lumen_store.converters.execution import outputs
from lumen_store.converters.job import Job
from lumen_store.converters.parts import PartReport, PartTask, run_pickled
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resuming import Tally, contents_of, digest, origin_of
from lumen_store.converters.source import Output, Piece, Seekable, Skipped, SourceInfo
from lumen_store.converters.store import DatasetSource
from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.progress import progress_bar
from lumen_store.dataset.sets import PART
from lumen_store.format.address import matches
from lumen_store.format.manifest import Manifest
from lumen_store.storage.codecs import checksum
from lumen_store.storage.transaction import Transaction
from lumen_store.write.change import Change
from lumen_store.write.destination import check_destination, writable_path

# The first parts take one item of the driver each, so that a small source keeps many workers busy. They then
# double, every so many parts, so that a large one does not make too many stores.
_PARTS_OF_A_SIZE = 8
_MOST_ITEMS = 64
_MOST_CARRIED_BYTES = 128 << 20  # Of the data that items hold themselves.
ITEM_BYTES = 16 << 20


def scatter(job: Job, *, overwrite: bool, resume: bool) -> ConvertReport:
    """Convert to the stores that the pattern `job.dest` names. Their last is sealed once all are there."""
    if job.dest.count("*") > 1:
        raise InputError(f"{job.dest} must have one *, where each part's number goes.")
    check_destination(_path(job.dest, 0), overwrite=True)
    origin, old = digest(origin_of(job.request, job.settings)), _existing(job.dest)
    notes = [manifest.provenance.get(PART, {}) for manifest in old.values()]
    is_same = all(note.get("origin") == origin for note in notes)
    # Files show by their sizes and times that they are the same. Of other sources, only the user knows.
    is_unfinished = job.request.paths and not any("of" in note for note in notes)
    if old and not (is_same and (resume or (is_unfinished and not overwrite))):
        if not overwrite:
            cause = "are from another source, or other options" if not is_same else "exist"
            raise ExistsError(
                f"Stores that match {job.dest} {cause}. Choose another path, or pass overwrite=True (--overwrite)"
                + (". To go on with them, pass resume=True (--resume)." if is_same else ".")
            )
        _remove(list(old))
        notes = []
    job.open()
    info = job.describe()
    guesses: list[Any] = max((note["guesses"] for note in notes), key=len, default=[])
    for guess in guesses:
        info = job.widened(guess)
    while True:
        note = {
            "origin": origin,
            "conversion": digest([origin, contents_of(info), len(guesses)]),
            "guesses": guesses,
        }
        _remove(
            [
                path
                for path, one in _existing(job.dest).items()
                if one.provenance[PART]["conversion"] != note["conversion"]
            ]
        )
        run = _Run(job, info, note)
        if (guess := run.run()) is None:
            break
        guesses, info = [*guesses, json.loads(json.dumps(guess))], job.widened(guess)
    job.check_count(info, run.tally)
    with Change(_path(job.dest, run.parts - 1), "append") as change:
        change.manifest.provenance[PART] = change.manifest.provenance[PART] | {"of": run.parts}
    return job.report(
        info,
        run.tally,
        info.columns,
        f"They are in {run.parts:,} stores, which `open` takes by this pattern.",
    )


def _path(pattern: str, number: int) -> Path:
    return writable_path(pattern.replace("*", f"{number:05d}"))


def _existing(pattern: str) -> dict[Path, Manifest]:
    """Return the stores that a pattern matches, all of which may be replaced. A sidecar is none of them."""
    found = {writable_path(one): check_destination(one, overwrite=True) for one in matches(pattern)}
    return {path: old.manifest for path, old in found.items() if old and not old.manifest.sidecar_of}


def _remove(paths: list[Path]) -> None:
    for path in reversed(paths):  # The last is the one that says that the set is complete.
        with closing(Transaction(path)) as transaction, transaction.guard():
            transaction.remove_store()


@dataclass
class _Run:
    """One pass over the source, with one guess of its columns."""

    job: Job
    info: SourceInfo
    note: Mapping[str, Any]
    tally: Tally = field(default_factory=Tally)
    parts: int = 0
    wrong_guess: tuple[Any, ...] | None = None

    def run(self) -> tuple[Any, ...] | None:
        """Write all parts, or return a wrong guess once no task is running any more."""
        job = self.job
        with (
            progress_bar(job.progress, "Converting", self.info.inputs) as advance,
            closing(outputs(self._work(), job.executor, threaded=job.is_threaded)) as reports,
        ):
            for report in reports:
                assert isinstance(report, PartReport)
                self.wrong_guess = self.wrong_guess or report.wrong_guess
                self.tally.rows += report.rows
                self.tally.skipped += report.skipped
                advance(report.rows + sum(one.count for one in report.skipped))
        return self.wrong_guess

    def _work(self) -> Iterator[Any]:
        """Yield each part's task, or its report where it needs no worker."""
        job, provenance = self.job, self.job.provenance(self.info)
        for number, (first, items, content) in enumerate(self._groups()):
            if self.wrong_guess:
                return
            self.parts = number + 1
            task = PartTask(
                _path(job.dest, number),
                {**self.note, "number": number, "items": [first, len(items), content]},
                items,
                self.info,
                job.compression,
                provenance,
                job.preparation(self.info),
                job.carried(self.info),
                first * self._item_rows,
            )
            if report := task.finished():
                yield report
            elif not any(map(callable, items)):  # The rows are here already.
                yield from task()
            else:
                yield task if job.executor is None else partial(run_pickled, cloudpickle.dumps(task))

    @cached_property
    def _item_rows(self) -> int:
        """The rows of each item; 0 where the driver makes the items itself."""
        driver = self.job.driver
        is_dataset = isinstance(driver, DatasetSource)
        if not (
            (isinstance(driver, Seekable) and driver.can_seek) or (is_dataset and driver.is_worth_sending())
        ):
            return 0
        together = driver.rows_together if is_dataset else 1
        return max(1, int(ITEM_BYTES / driver.row_bytes / together)) * together

    def _sample(self) -> int:
        """Return a checksum of the first and last rows of a source that has nothing else to be known by."""
        driver, rows = self.job.driver, self.info.inputs or 0
        if not self._item_rows or driver.can_seek:
            return 0
        return checksum(cloudpickle.dumps([list(_rows(driver, row, row + 1)) for row in (0, rows - 1)]))

    def _items(self) -> Iterator[tuple[Output | Piece, bytes]]:
        """Yield each item, with the data that it carries."""
        driver, step = self.job.driver, self._item_rows
        if step:
            starts = range(0, total := self.info.inputs or 0, step)
            yield from ((partial(_rows, driver, start, min(start + step, total)), b"") for start in starts)
        else:
            yield from ((item, cloudpickle.dumps(item)) for item in driver.batches())

    def _groups(self) -> Iterator[tuple[int, list[Output | Piece], int]]:
        """Yield the number of each part's first item, its items, and a checksum of the rows among them."""
        items: list[Output | Piece] = []
        first = parts = carried = 0
        content = self._sample()
        for item, data in self._items():
            is_full = (
                len(items) >= min(1 << parts // _PARTS_OF_A_SIZE, _MOST_ITEMS)
                or carried > _MOST_CARRIED_BYTES
            )
            if is_full and not isinstance(item, Skipped):
                yield first, items, content
                first, parts, items, carried, content = first + len(items), parts + 1, [], 0, 0
            items.append(item)
            carried += len(data)
            content = content if callable(item) else checksum(data, content)
        yield first, items, content


def _rows(driver: Seekable, start: int, stop: int) -> Iterator[Mapping[str, Any]]:
    return iter(driver.batches_from(start, stop))
