"""A conversion to many stores, each of which one worker writes whole."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import cloudpickle

from lumen_store.converters.driver import Driver, Guess, WrongGuess
from lumen_store.converters.options import spelled
from lumen_store.converters.run.job import Job, Tally, digest
from lumen_store.converters.run.loop import Destination
from lumen_store.converters.run.part_task import PartNote, PartReport, PartTask, run_pickled
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.source import Output, Piece, Skipped
from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.sizes import SIZES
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


class Parts(Destination):
    """The stores that a pattern names. Each that is there is saved work, and the last is sealed by `commit`."""

    def __init__(self, job: Job) -> None:
        self.job, self._pattern = job, job.settings.dest
        if self._pattern.count("*") > 1:
            raise InputError(f"{self._pattern} must have one *, where each part's number goes.")
        check_destination(_path(self._pattern, 0), overwrite=True)
        self._origin = digest(job.origin)
        self._count = 0
        self._wrong_guess: Guess | None = None

    def begin(self) -> Tally:
        old = _existing(self._pattern)
        goes_on = self._goes_on(old.values())
        self.job.describe()
        if goes_on:
            for guess in max((one.provenance[PART]["guesses"] for one in old.values()), key=len, default=[]):
                self.job.widen(guess)
        else:
            _remove(list(old))
        self.start_again()
        return Tally()

    def start_again(self) -> None:
        self._wrong_guess = None
        self._conversion = digest([self._origin, self.job.contents, len(self.job.guesses)])
        old = _existing(self._pattern)
        _remove([path for path, one in old.items() if one.provenance[PART]["conversion"] != self._conversion])

    def write(self, tally: Tally) -> Generator[int | Skipped]:
        with closing(self.job.outputs(self._work())) as reports:
            for report in reports:
                self._wrong_guess = self._wrong_guess or report.wrong_guess
                yield report.rows
                yield from report.skipped
        if self._wrong_guess:  # Only now, when no task is running any more.
            raise WrongGuess(*self._wrong_guess)

    def commit(self, tally: Tally) -> ConvertReport:
        with Change(_path(self._pattern, self._count - 1), "append") as change:
            change.manifest.provenance[PART] = change.manifest.provenance[PART] | {"of": self._count}
        note = f"They are in {self._count:,} stores, which `open` takes by this pattern."
        return self.job.report(tally, self.job.info.columns, [note])

    def abandon(self, error: BaseException) -> None:
        """The parts that are complete stay."""

    def _goes_on(self, old: Iterable[Manifest]) -> bool:
        """Say whether the stores that are there are kept. Refuse if they may be neither kept nor replaced."""
        settings = self.job.settings
        notes = [manifest.provenance.get(PART, {}) for manifest in old]
        is_same = all(note.get("origin") == self._origin for note in notes)
        # Files show by their sizes and times that they are the same. Of other sources, only the user knows.
        is_unfinished = self.job.request.paths and not any("of" in note for note in notes)
        if is_same and (settings.resume or (is_unfinished and not settings.overwrite)):
            return True
        if notes and not settings.overwrite:
            cause = "exist" if is_same else "are from another source, or other options"
            advice = f" To go on with them, pass {spelled('resume', True)}." if is_same else ""
            raise ExistsError(
                f"Stores that match {self._pattern} {cause}. Choose another path, or pass "
                f"{spelled('overwrite', True)}.{advice}"
            )
        return False

    def _work(self) -> Iterator[PartReport | Callable[[], Iterable[PartReport]]]:
        """Yield each part's task, or its report where it needs no worker."""
        job = self.job
        provenance, carried = job.provenance(), job.driver.carried(job.info.columns)
        item_rows = job.driver.rows_in(SIZES.item_bytes)
        for number, (first, items, content) in enumerate(
            _groups(job.driver, job.info.inputs or 0, item_rows)
        ):
            if self._wrong_guess:
                return
            self._count = number + 1
            note = PartNote(
                origin=self._origin,
                conversion=self._conversion,
                guesses=list(job.guesses),
                number=number,
                items=[first, len(items), content],
            )
            task = PartTask(
                _path(self._pattern, number),
                note,
                items,
                job.info,
                job.settings.compression,
                provenance,
                job.preparation(),
                carried.from_row(first * item_rows),
            )
            if report := task.finished():
                yield report
            elif not any(map(callable, items)):  # The rows are here already.
                yield from task()
            else:
                yield task if job.settings.workers is None else partial(run_pickled, cloudpickle.dumps(task))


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


def _items(driver: Driver, rows: int, item_rows: int) -> Iterator[tuple[Output | Piece, bytes]]:
    """Yield each item, with the data that it carries. With no `item_rows`, the driver makes the items."""
    if item_rows:
        for start in range(0, rows, item_rows):
            yield partial(driver.batches_from, start, min(start + item_rows, rows)), b""
    else:
        for item in driver.batches():
            yield item, cloudpickle.dumps(item)


def _groups(driver: Driver, rows: int, item_rows: int) -> Iterator[tuple[int, list[Output | Piece], int]]:
    """Yield the number of each part's first item, its items, and a checksum of the rows among them."""
    items: list[Output | Piece] = []
    first = parts = carried = content = 0
    if item_rows and not driver.can_seek:  # It has nothing but its rows to be known by.
        content = checksum(
            cloudpickle.dumps([list(driver.batches_from(row, row + 1)) for row in (0, rows - 1)])
        )
    for item, data in _items(driver, rows, item_rows):
        most_items = min(2 ** (parts // _PARTS_OF_A_SIZE), _MOST_ITEMS)
        is_full = len(items) >= most_items or carried > _MOST_CARRIED_BYTES
        if is_full and not isinstance(item, Skipped):
            yield first, items, content
            first += len(items)
            parts += 1
            items = []
            carried = content = 0
        items.append(item)
        carried += len(data)
        if not callable(item):
            content = checksum(data, content)
    yield first, items, content
