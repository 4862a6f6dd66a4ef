"""A conversion to one new store, which is built aside and then moved into place."""

from collections.abc import Generator

from lumen_store.converters.run.checkpoints import Checkpoints
from lumen_store.converters.run.job import Job, Tally
from lumen_store.converters.run.loop import Destination, written_here
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.source import Skipped
from lumen_store.write.destination import check_destination


class NewStore(Destination):
    """Holds the destination's lock from the start."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._checkpoints = Checkpoints(job, job.settings.dest, job.settings.compression)

    def begin(self) -> Tally:
        check_destination(self.job.settings.dest, self.job.settings.overwrite)
        self._checkpoints.require_same_origin({})
        self.job.describe()
        return self._checkpoints.begin()

    def write(self, tally: Tally) -> Generator[int | Skipped]:
        return written_here(self.job, tally, self._checkpoints.write)

    def start_again(self) -> None:
        self._checkpoints.start_again()

    def commit(self, tally: Tally) -> ConvertReport:
        job, aside = self.job, self._checkpoints.aside
        self._checkpoints.end(tally)
        aside.writer.annotate(
            job.provenance() | {"skipped": tally.left_out}, job.driver.carried(job.info.columns)
        )
        aside.move_into_place(overwrite=job.settings.overwrite)
        return job.report(tally, job.info.columns)

    def abandon(self, error: BaseException) -> None:
        self._checkpoints.abandon(error)
