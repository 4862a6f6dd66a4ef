"""One part of a conversion to many stores: what a worker is given, and what it reports."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, TypedDict

from lumen_store.converters.driver import Guess, WrongGuess
from lumen_store.converters.execution import outputs_of
from lumen_store.converters.options import spelled
from lumen_store.converters.run.checkpoints import CannotResume
from lumen_store.converters.source import Output, Piece, Rows, Skipped, SourceInfo
from lumen_store.core.errors import ExistsError, NotFoundError, StoreLockedError
from lumen_store.dataset.sets import PART
from lumen_store.engine.batch import size_of
from lumen_store.storage.transaction import Transaction
from lumen_store.write.carrying import Carried
from lumen_store.write.destination import our_store
from lumen_store.write.row_writer import Compressions, RowWriter

_LOCK_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class PartReport:
    """What comes back from a worker. With a `wrong_guess`, nothing was written."""

    rows: int = 0
    skipped: Sequence[Skipped] = ()
    wrong_guess: Guess | None = None


class PartNote(TypedDict):
    """Says which part of which conversion a store is. It is kept in the store's provenance.

    Attributes:
        origin: A hash of the source and the options.
        conversion: A hash of that, and of the columns.
        items: The number of its first item, their count, and a checksum of the rows among them.
    """

    origin: str
    conversion: str
    guesses: list[Guess]
    number: int
    items: list[int]


@dataclass(frozen=True)
class PartTask:
    """Writes one whole store. It may run twice, even at the same moment: a store that is there is only reported.

    Attributes:
        note: A store with another one is refused.
        carried: The marks and links of its rows.
    """

    path: Path
    note: PartNote
    items: Sequence[Output | Piece]
    info: SourceInfo
    compression: Compressions
    provenance: Mapping[str, object]
    prepare: Callable[[Rows], Rows]
    carried: Carried

    def __call__(self) -> list[PartReport]:
        while (report := self.finished()) is None:
            try:
                self._remove_if_outdated()
                self._write()
            except WrongGuess as wrong:
                return [PartReport(wrong_guess=wrong.args)]
            except (ExistsError, StoreLockedError):  # Another try of this task is ahead.
                time.sleep(_LOCK_POLL_SECONDS)
        return [report]

    def finished(self) -> PartReport | None:
        """Return the report of the part, if it has been written."""
        found = self._found()
        if found is None or self._is_outdated(found):
            return None
        if any(found.get(key) != value for key, value in self.note.items()):
            raise CannotResume(
                f"{self.path} was made from other rows than the source gives now. "
                f"Start again, with {spelled('overwrite', True)}."
            )
        return PartReport(found["rows"], [Skipped(*one) for one in found["skipped"]])

    def _found(self) -> Mapping[str, Any] | None:
        try:
            note: Mapping[str, Any] = our_store(self.path).manifest.provenance.get(PART, {})
        except NotFoundError:
            return None
        return note

    def _is_outdated(self, found: Mapping[str, Any]) -> bool:
        """Say whether a part comes from a late try of a task whose guess has since been found wrong."""
        is_ours = found.get("origin") == self.note["origin"]
        return is_ours and len(found["guesses"]) < len(self.note["guesses"])

    def _remove_if_outdated(self) -> None:
        if self.path.exists():
            with closing(Transaction(self.path)) as transaction, transaction.guard():
                if (found := self._found()) and self._is_outdated(found):
                    transaction.remove_store()

    def _write(self) -> None:
        rows, skipped = 0, []
        writer = RowWriter(self.path, self.info.columns, compression=self.compression, attrs=self.info.attrs)
        try:
            for output in outputs_of(self.items):
                if isinstance(output, Skipped):
                    skipped.append(astuple(output))
                else:
                    writer.extend(self.prepare(output))
                    rows += size_of(output)
            note = {**self.note, "rows": rows, "skipped": skipped}
            writer.annotate({**self.provenance, PART: note}, self.carried)
            writer.commit()
        finally:
            writer.abandon()


def run_pickled(task: bytes) -> Iterable[PartReport]:
    """Run a task that this conversion has pickled, with any lambdas in it."""
    reports: list[PartReport] = pickle.loads(task)()
    return reports
