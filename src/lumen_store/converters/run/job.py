"""One call of `convert`: its driver, the columns that the store is to have, and the account of its inputs."""

import hashlib
import json
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from lumen_store.converters.driver import Guess
from lumen_store.converters.execution import Workers, outputs
from lumen_store.converters.inputs.files import files_in
from lumen_store.converters.run.reclassing import Classes, reclassed, with_classes
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.run.request import Request
from lumen_store.converters.source import Rows, Skipped
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Column, column_to_json
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.write.destination import check_column_count
from lumen_store.write.row_writer import Compressions

T = TypeVar("T")

_RECORDED_OPTIONS = ("sheet", "tag", "ignore_case")  # An append goes by them.


@dataclass(frozen=True, kw_only=True)
class ConvertSettings:
    """The arguments of `convert` that apply to every source."""

    dest: str
    compression: Compressions
    classes: Classes
    attrs: Mapping[str, object]
    overwrite: bool
    resume: bool
    progress: bool
    workers: Workers


class Restart(NamedTuple):
    """Where reading can start again: the driver's item, and how many rows and `Skipped` come before it."""

    item: int = 0
    row: int = 0
    skips: int = 0


@dataclass
class Tally:
    """What a driver has given so far, and the latest place from which it can give the rest again."""

    rows: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    restart: Restart = field(default_factory=Restart)

    @property
    def left_out(self) -> int:
        """How many inputs were skipped."""
        return sum(skip.count for skip in self.skipped)


class Job:
    """Makes the driver, which checks its options.

    Attributes:
        info: What the store is to hold, once `describe` has been called.
        guesses: Those that were found wrong so far.
    """

    def __init__(self, request: Request, settings: ConvertSettings) -> None:
        self.request, self.settings = request, settings
        self.guesses: list[Guess] = []
        with progress_bar(settings.progress, "Reading the source", None):
            self.driver = request.driver()
        self.driver.borrow(settings.workers)

    def describe(self) -> None:
        """Ask the driver what the source holds."""
        with progress_bar(self.settings.progress, "Reading the source", None):
            self._described = self.driver.describe()
        check_column_count(len(self._described.columns), self.settings.dest)
        info = with_classes(self._described, self.settings.classes)
        self.info = replace(info, attrs={**info.attrs, **self.settings.attrs})

    def widen(self, guess: Guess) -> None:
        """Give the driver the arguments of a `WrongGuess`, from this run or an earlier one."""
        self.guesses.append(json.loads(json.dumps(guess)))
        self.driver.widen(guess)
        self.describe()

    def preparation(self) -> Callable[[Rows], Rows]:
        """Return what turns the driver's batches into those of the store. It can be pickled."""
        return partial(reclassed, source=self._described, wanted=self.info, classes=self.settings.classes)

    def outputs(self, items: Iterable[T | Callable[[], Iterable[T]]]) -> Generator[T]:
        """Yield `items` in order, with their pieces run where this job runs them."""
        return outputs(items, self.settings.workers, threaded=self.driver.wants_threads)

    @cached_property
    def origin(self) -> dict[str, str]:
        """Hashes of what was asked for, by what a message calls each. A resumed run must have the same."""
        request = self.request
        statuses = ((file.name, os.stat(file)) for file in files_in(request.paths))
        files = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
        data: object = type(request.data)
        if isinstance(request.data, Dataset):
            data = astuple(node_of(request.data).identity(None))
        options = request.options.given() | request.file_options.given()
        options |= {"compression": self.settings.compression, "classes": self.settings.classes or None}
        return {"the source": digest([request.kind, data, files])} | {
            f"the option {name}=": digest(options[name])
            for name in sorted(options)
            if options[name] is not None
        }

    @property
    def contents(self) -> dict[str, str]:
        """The same for what the driver has found."""
        columns = {name: column_to_json(column) for name, column in self.info.columns.items()}
        return {"what the source holds": digest([columns, self.info.inputs, dict(self.info.attrs)])}

    def provenance(self) -> dict[str, object]:
        """Return where the rows come from."""
        options = {
            name: value for name, value in self.request.options.given().items() if name in _RECORDED_OPTIONS
        }
        return {"kind": self.request.kind, **self.request.provenance(), **options, **self.info.provenance}

    def report(self, tally: Tally, columns: Mapping[str, Column], notes: Sequence[str] = ()) -> ConvertReport:
        """Return the account of a finished conversion."""
        missing = {name: count for name, count in self.info.missing.items() if count}
        notes = [*self.request.notes, *self.info.notes, *notes]
        return ConvertReport(
            Path(self.settings.dest), self.request.kind, tally.rows, columns, tally.skipped, missing, notes
        )


def digest(value: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
