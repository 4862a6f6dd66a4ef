"""All that `convert` asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from lumen_store.converters.execution import Workers
from lumen_store.converters.options import Options
from lumen_store.converters.source import Output, Piece, Skipped, Source, SourceInfo
from lumen_store.core.schema import Batch, Column
from lumen_store.write.carrying import Carried

Guess: TypeAlias = Sequence[Any]
"""The arguments of a `WrongGuess`. They are saved as JSON, so a tuple may come back as a list."""


class WrongGuess(Exception):
    """A cell does not fit the column that its driver guessed. `convert` calls `widen`, and starts again."""


class Driver(ABC):
    """Reads one kind of input. `describe` and `batches` are required, and the rest have defaults.

    A driver that `run/kinds.py` lists is made from its data and its record of options.

    Attributes:
        wants_threads: Its pieces release Python's lock, so they run on threads where there is no executor.
        is_mapped: A function of the user's has changed the rows, and may have changed what they mean.
        can_seek: A resumed conversion may start at any row with `batches_from`. It is read after `describe`.
    """

    wants_threads = False
    is_mapped = False
    can_seek = False

    @abstractmethod
    def describe(self) -> SourceInfo:
        """Return what the source holds. It is called before `batches`, and again after each `widen`."""

    @abstractmethod
    def batches(self) -> Iterable[Output | Piece]:
        """Yield the rows in order, as `Source.batches` does."""

    def borrow(self, workers: Workers) -> None:
        """Take the executor before `describe`, if that reads all rows and can share them out."""
        return

    def widen(self, guess: Guess) -> None:
        """Change the columns to hold what a `WrongGuess` has found."""
        raise NotImplementedError

    def batches_from(self, start: int, stop: int | None) -> Iterable[Batch]:
        """Yield some rows, or with no `stop` all that follow. `can_seek` and `rows_in` promise this."""
        raise NotImplementedError

    def rows_in(self, size: int) -> int:
        """Return how many rows take about `size` bytes, if a worker can read any rows where they lie; or 0."""
        return 0

    def carried(self, columns: Mapping[str, Column]) -> Carried:
        """Return the marks and links that a store with these columns takes over."""
        return Carried.of(None, columns)


class UserDriver(Driver):
    """A user's `Source`."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._skips = options.on_error == "skip"

    def describe(self) -> SourceInfo:
        described = self._source.describe()
        return described if isinstance(described, SourceInfo) else SourceInfo(described)

    def batches(self) -> Iterable[Output | Piece]:
        number = 0
        try:
            for item in self._source.batches():
                yield partial(_outputs_of, item, number, skips=self._skips) if callable(item) else item
                number += 1
        except Exception as error:
            error.add_note(_note(number))
            raise


def _outputs_of(piece: Piece, number: int, *, skips: bool) -> Iterator[Output]:
    try:
        yield from list(piece()) if skips else piece()
    except Exception as error:
        if not skips or isinstance(error, MemoryError):
            error.add_note(_note(number))
            raise
        yield Skipped(f"item {number:,}", f"{type(error).__name__}: {error}")


def _note(number: int) -> str:
    return f"It was raised for item {number:,} of the source's batches, counted from 0."
