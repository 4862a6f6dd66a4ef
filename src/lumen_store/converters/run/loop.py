"""The one loop of every conversion: a driver's rows into a destination, with every input accounted for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from lumen_store.converters.driver import Driver, WrongGuess
from lumen_store.converters.run.job import Job, Restart, Tally
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.source import Output, Piece, Rows, Skipped
from lumen_store.core.errors import InputError
from lumen_store.core.progress import progress_bar
from lumen_store.engine.batch import size_of


class Destination(ABC):
    """Where a job's rows go. Readers see none of them before `commit`."""

    job: Job

    @abstractmethod
    def begin(self) -> Tally:
        """Describe the source, take up what an earlier run has saved, and return the tally of that."""

    @abstractmethod
    def write(self, tally: Tally) -> Generator[int | Skipped]:
        """Write the rows that follow the tally. Yield each count of rows, and each input that gave none."""

    @abstractmethod
    def start_again(self) -> None:
        """Let the rows so far go, as the job's columns have been widened."""

    @abstractmethod
    def commit(self, tally: Tally) -> ConvertReport:
        """Publish the rows."""

    @abstractmethod
    def abandon(self, error: BaseException) -> None:
        """End after an error, and keep what a later run can go on from."""


def run(destination: Destination) -> ConvertReport:
    """Convert. A driver that finds its guess of a column wrong is widened, and starts again."""
    try:
        tally = destination.begin()
        while True:
            try:
                _fill(destination, tally)
                return destination.commit(tally)
            except WrongGuess as wrong:
                destination.job.widen(wrong.args)
                destination.start_again()
                tally = Tally()
    except BaseException as error:
        destination.abandon(error)
        raise


def _fill(destination: Destination, tally: Tally) -> None:
    settings, inputs = destination.job.settings, destination.job.info.inputs
    with (
        progress_bar(settings.progress, "Converting", inputs) as advance,
        closing(destination.write(tally)) as written,
    ):
        advance(tally.rows + tally.left_out)
        for outcome in written:
            if isinstance(outcome, Skipped):
                tally.skipped.append(outcome)
                advance(outcome.count)
            else:
                tally.rows += outcome
                advance(outcome)
    if inputs is not None and tally.rows + tally.left_out != inputs:
        raise InputError(
            f"The source has {inputs:,} inputs, but gave {tally.rows:,} rows and skipped "
            f"{tally.left_out:,}, so {settings.dest} was not written. Did it change while it was read?"
        )


def written_here(job: Job, tally: Tally, write: Callable[[Rows, Tally], None]) -> Generator[int | Skipped]:
    """Do `Destination.write` for a store that this process writes, one batch at a time."""
    prepare = job.preparation()
    outputs: Generator[Output | _Reached] = job.outputs(_items_from(job.driver, tally.restart))
    with closing(outputs):
        for output in outputs:
            if isinstance(output, _Reached):
                tally.restart = Restart(output.item, tally.rows, len(tally.skipped))
            elif isinstance(output, Skipped):
                yield output
            else:
                write(prepare(output), tally)
                yield size_of(output)


class _Reached(NamedTuple):
    """Comes before the outputs of an item at which reading could start again."""

    item: int


def _items_from(
    driver: Driver, restart: Restart
) -> Iterator[Output | _Reached | Callable[[], Iterable[Output | _Reached]]]:
    if driver.can_seek:
        for batch in driver.batches_from(restart.row, None):
            yield _Reached(0)
            yield batch
    else:
        for number, item in islice(enumerate(driver.batches()), restart.item, None):
            yield partial(_announced, number, item) if callable(item) else item


def _announced(number: int, piece: Piece) -> Iterable[Output | _Reached]:
    return chain([_Reached(number)], piece())
