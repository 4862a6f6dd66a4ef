"""What every way of converting shares: the driver, its columns, and the account of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lumen_store.converters.drivers import Request
from lumen_store.converters.execution import outputs
from lumen_store.converters.reclassing import Classes, reclassed, with_classes
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resuming import Tally
from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.converters.store import DatasetSource
from lumen_store.core.errors import InputError
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Column
from lumen_store.engine.batch import size_of
from lumen_store.write.carrying import Carried
from lumen_store.write.destination import check_column_count
from lumen_store.write.writer import Compression

_RECORDED_OPTIONS = ("sheet", "tag", "ignore_case")  # An append goes by them.


@dataclass
class Job:
    """One call of `convert`. A driver that finds its guess of a column wrong is widened, and starts again."""

    request: Request
    options: Mapping[str, Any]
    dest: str
    compression: Compression | Mapping[str, Compression]
    classes: Classes
    progress: bool
    executor: Any

    @property
    def settings(self) -> dict[str, Any]:
        """All arguments that shape the rows."""
        return {**self.options, "compression": self.compression, "classes": self.classes or None}

    @property
    def is_threaded(self) -> bool:
        """Whether the driver's pieces run on threads where there is no executor."""
        return self.request.kind != "custom" and getattr(self.driver, "in_threads", False)

    def open(self) -> None:
        """Make the driver."""
        with progress_bar(self.progress, "Reading the source", None):
            self.driver: Any = self.request.driver(self.options)
        if self.request.kind == "parquet":  # Its types are worked out from all rows, which workers can read.
            self.driver.executor = self.executor

    def describe(self) -> SourceInfo:
        """Return what the store is to hold."""
        with progress_bar(self.progress, "Reading the source", None):
            described = self.driver.describe()
        self._source = described if isinstance(described, SourceInfo) else SourceInfo(described)
        check_column_count(len(self._source.columns), self.dest)
        return with_classes(self._source, self.classes)

    def widened(self, guess: Any) -> SourceInfo:
        """Give the driver the arguments of its `WrongGuess`, and describe it again."""
        self.driver.widen(*guess)
        return self.describe()

    def preparation(self, info: SourceInfo) -> Callable[[Mapping[str, Any]], Mapping[str, Any]]:
        """Return what turns the driver's batches into those of the store. It can be pickled."""
        return partial(reclassed, source=self._source, wanted=info, classes=self.classes)

    def pour(self, info: SourceInfo, tally: Tally, write: Callable[[Mapping[str, Any], Tally], None]) -> None:
        """Pass the rows that follow a tally to `write`, and count them."""
        prepare = self.preparation(info)
        with (
            progress_bar(self.progress, "Converting", info.inputs) as advance,
            closing(outputs(tally.items(self.driver), self.executor, threaded=self.is_threaded)) as stream,
        ):
            advance(tally.rows + tally.left_out)
            for output in stream:
                if isinstance(output, int):
                    tally.reach(output)
                elif isinstance(output, Skipped):
                    tally.skipped.append(output)
                    advance(output.count)
                else:
                    write(prepare(output), tally)
                    tally.rows += (count := size_of(output))
                    advance(count)
        self.check_count(info, tally)

    def check_count(self, info: SourceInfo, tally: Tally) -> None:
        """Refuse unless each input gave a row or was skipped."""
        if info.inputs is not None and tally.rows + tally.left_out != info.inputs:
            raise InputError(
                f"The source has {info.inputs:,} inputs, but gave {tally.rows:,} rows and skipped "
                f"{tally.left_out:,}, so {self.dest} was not written. Did it change while it was read?"
            )

    def provenance(self, info: SourceInfo) -> dict[str, Any]:
        """Return where the rows come from."""
        options = {
            name: self.options[name] for name in _RECORDED_OPTIONS if self.options.get(name) is not None
        }
        return {"kind": self.request.kind, **self.request.provenance(), **options, **info.provenance}

    def carried(self, info: SourceInfo) -> Carried:
        """Return the marks and links of the source."""
        if isinstance(self.driver, DatasetSource):
            return self.driver.carried(info.columns)
        return Carried.of(None, info.columns)

    def report(
        self, info: SourceInfo, tally: Tally, columns: Mapping[str, Column], *notes: str
    ) -> ConvertReport:
        """Return the account of a finished conversion."""
        missing = {name: count for name, count in info.missing.items() if count}
        all_notes = [*self.request.notes, *info.notes, *notes]
        return ConvertReport(
            Path(self.dest), self.request.kind, tally.rows, columns, tally.skipped, missing, all_notes
        )
