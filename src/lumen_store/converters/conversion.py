"""`convert`: a driver's rows into a store, with every input accounted for."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lumen_store.converters.drivers import Request, identify, options_of
from lumen_store.converters.execution import check_executor, outputs
from lumen_store.converters.reclassing import Classes, reclassed, warn_of_lost_orders, with_classes
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resuming import CannotResume, Checkpoints, Tally
from lumen_store.converters.source import Skipped, SourceInfo, WrongGuess
from lumen_store.converters.store import DatasetSource
from lumen_store.dataset.batch import size_of
from lumen_store.errors import InputError, LumenStoreError, StorageError
from lumen_store.formats.address import Address, local_path
from lumen_store.progress import progress_bar
from lumen_store.schema import Column, listing
from lumen_store.writer import Writer
from lumen_store.writer.destination import check_column_count, check_compression, check_destination, our_store
from lumen_store.writer.resumable import Resumable
from lumen_store.writer.writer import Compression

HOW_TO_RESUME = "To go on from where it stopped, convert again with resume=True (--resume)."


def convert(
    source: Any,
    dest: Address,
    *,
    kind: str | None = None,
    compression: Compression | Mapping[str, Compression] = None,
    overwrite: bool = False,
    append: bool = False,
    resume: bool = False,
    classes: Classes | None = None,
    progress: bool = False,
    executor: Any = None,
    **options: Any,
) -> ConvertReport:
    """Convert a dataset into a new store, which appears only when it is complete; or append it to one.

    Args:
        source: A path, a pattern, a list of them, a known name (`"iris"`, `"mnist"`, `"fashion-mnist"`; an
            existing path wins), a dict of arrays, a data frame, a `Dataset` or a `Source`.
        dest: The store: `.zarr`, `.h5` or `.hdf5`.
        kind: What the paths hold, where it should not be recognised: `"csv"`, `"parquet"`, `"jsonl"`,
            `"iris"`, `"images"`, `"webdataset"`, `"idx"`, `"cifar10"`, `"npy"`, `"cw"` or `"store"`.
        compression: `None`, `"lz4"`, `"zstd"`, `"gzip"`, or a dict of them by column.
        overwrite: Replace a store at `dest`.
        append: Add the rows to the store at `dest`. Classes are matched by name, and new ones go at the end. A
            column that the source lacks is missing in the new rows.
        resume: Go on from where a conversion of the same source and options stopped, if one did.
        classes: By column, its classes in order. Text, whole numbers or other classes are matched to them by name;
            where no name is a numeral, a whole number is a class's number.
        progress: Show a progress bar on a terminal.
        executor: A `concurrent.futures.Executor` or a Dask `Client` that reads and decodes the source.
        options: Those of the source's kind, listed in docs/sources.md.
    """
    if append and (overwrite or resume):
        raise InputError(
            "append=True goes with neither overwrite=True nor resume=True: an append is all or nothing. To resume a "
            "long one, convert the new rows to a store of their own, and then append that."
        )
    our_store(dest) if append else check_destination(dest, overwrite)
    check_executor(executor)
    check_compression(compression)
    try:
        request = identify(source, kind, options)
        sidecar = [local_path(options["sidecar"])] if options.get("sidecar") else []
        _check_apart([*request.paths, *sidecar], dest)
        job = _Conversion(request, options, os.fspath(dest), compression, classes or {}, progress, executor)
        return job.append() if append else job.create(overwrite=overwrite, resume=resume)
    except OSError as error:
        if isinstance(error, LumenStoreError):
            raise
        failure = StorageError(f"{dest} was not written: {error}")
        for note in getattr(error, "__notes__", ()):
            failure.add_note(note)
        raise failure from error


def _check_apart(sources: list[Path], dest: Address) -> None:
    target = local_path(dest)
    for path in sources:
        place = path.resolve()
        if place == target or (place.exists() and target.exists() and place.samefile(target)):
            raise InputError(f"{dest} is the source itself. Convert to another path, then rename that.")
        if place.is_relative_to(target) or target.is_relative_to(place):
            raise InputError(
                f"The source {path} and the store {dest} lie one inside the other. Keep them apart."
            )


@dataclass
class _Conversion:
    """One call of `convert`. A driver that finds its guess of a column wrong is widened, and starts again."""

    request: Request
    options: Mapping[str, Any]
    dest: str
    compression: Compression | Mapping[str, Compression]
    classes: Classes
    progress: bool
    executor: Any

    def create(self, *, overwrite: bool, resume: bool) -> ConvertReport:
        self._open(self.options)
        store = Resumable(self.dest, overwrite=overwrite, resume=resume)
        try:
            with store:
                settings = {**self.options, "compression": self.compression, "classes": self.classes or None}
                try:
                    return self._fill(store, Checkpoints(store, self.request, settings, self.dest))
                except InputError as error:
                    if not isinstance(
                        error, CannotResume
                    ):  # Whatever mends it changes the source or an option.
                        store.forget()
                    raise
        except BaseException as error:
            if store.progress and not isinstance(error, CannotResume):
                error.add_note(HOW_TO_RESUME)
            raise

    def _fill(self, store: Resumable, checkpoints: Checkpoints) -> ConvertReport:
        info = self._describe()
        for guess in checkpoints.guesses:
            info = self._widened(guess)
        warn_of_lost_orders(info, self.classes)
        while True:
            tally = checkpoints.begin(info, self.compression)
            try:
                self._pour(info, tally, checkpoints.write)
                break
            except WrongGuess as wrong:
                store.forget()
                checkpoints.guesses.append(wrong.args)
                info = self._widened(wrong.args)
        checkpoints.end(tally)
        store.writer._annotate(self._provenance(info, tally), _marks(self._driver, info))
        return self._report(info, tally, info.columns)

    def append(self) -> ConvertReport:
        stored = {name: record.column for name, record in our_store(self.dest).manifest.columns.items()}
        self._open(self.options)
        info = self._describe()
        if (options := _read_as_stored(self.request, self.options, info, stored)) != self.options:
            self._open(options)
            info = self._describe()
        while True:
            try:
                return self._append(info)
            except WrongGuess as wrong:
                info = self._widened(wrong.args)

    def _append(self, info: SourceInfo) -> ConvertReport:
        with Writer(self.dest, mode="append", compression=self.compression) as writer:
            before, tally = writer._columns, Tally()
            self._pour(info, tally, lambda batch, _: writer._extend_by_name(batch, info.columns))
            earlier = writer._change.manifest.provenance.get("appended", [])
            writer._annotate(
                {"appended": [*earlier[-99:], {**self._provenance(info, tally), "rows": tally.rows}]}
            )
            after = writer._columns
        notes = [
            f"New classes in {name!r}: {listing(new)}."
            for name, column in after.items()
            if (new := (column.classes or ())[len(before[name].classes or ()) :])
        ]
        if absent := [name for name in after if name not in info.columns]:
            notes.append(f"The new rows have no value in {listing(absent)}.")
        return self._report(info, tally, after, *notes)

    def _open(self, options: Mapping[str, Any]) -> None:
        with progress_bar(self.progress, "Reading the source", None):
            self._driver: Any = self.request.driver(options)

    def _describe(self) -> SourceInfo:
        with progress_bar(self.progress, "Reading the source", None):
            described = self._driver.describe()
        self._source = described if isinstance(described, SourceInfo) else SourceInfo(described)
        check_column_count(len(self._source.columns), self.dest)
        return with_classes(self._source, self.classes)

    def _widened(self, guess: Any) -> SourceInfo:
        self._driver.widen(*guess)
        return self._describe()

    def _pour(
        self, info: SourceInfo, tally: Tally, write: Callable[[Mapping[str, Any], Tally], None]
    ) -> None:
        """Pass the rows that follow a tally to `write`, and count them."""
        threaded = getattr(self._driver, "in_threads", False) is True
        with (
            progress_bar(self.progress, "Converting", info.inputs) as advance,
            closing(outputs(tally.items(self._driver), self.executor, threaded=threaded)) as stream,
        ):
            advance(tally.rows + _count(tally.skipped))
            for output in stream:
                if isinstance(output, int):
                    tally.reach(output)
                elif isinstance(output, Skipped):
                    tally.skipped.append(output)
                    advance(output.count)
                else:
                    write(
                        reclassed(output, self._source, info, self.classes) if self.classes else output, tally
                    )
                    tally.rows += (count := size_of(output))
                    advance(count)
        if info.inputs is not None and tally.rows + _count(tally.skipped) != info.inputs:
            raise InputError(
                f"The source has {info.inputs:,} inputs, but gave {tally.rows:,} rows and skipped "
                f"{_count(tally.skipped):,}, so {self.dest} was not written. Did it change while it was read?"
            )

    def _provenance(self, info: SourceInfo, tally: Tally) -> dict[str, Any]:
        request = self.request
        return {
            "kind": request.kind,
            **request.provenance(),
            **info.provenance,
            "skipped": _count(tally.skipped),
        }

    def _report(
        self, info: SourceInfo, tally: Tally, columns: Mapping[str, Column], *notes: str
    ) -> ConvertReport:
        missing = {name: count for name, count in info.missing.items() if count}
        all_notes = [*self.request.notes, *info.notes, *notes]
        return ConvertReport(
            Path(self.dest), self.request.kind, tally.rows, columns, tally.skipped, missing, all_notes
        )


def _count(skipped: list[Skipped]) -> int:
    return sum(skip.count for skip in skipped)


def _read_as_stored(
    request: Request, options: Mapping[str, Any], info: SourceInfo, stored: Mapping[str, Column]
) -> Mapping[str, Any]:
    """Return options under which a table's columns are read as the store has them, and not as they would be guessed."""
    if "dtypes" not in options_of(request.kind):
        return options
    dtypes, categorical = {}, []
    for name, guessed in info.columns.items():
        column = stored.get(name, guessed)
        if guessed.classes is not None or guessed.shape or column == guessed:
            continue
        if column.classes is not None:
            categorical.append(name)
        elif column.dtype is str or (column.dtype == "float64" and guessed.dtype == "float32"):
            dtypes[name] = column.dtype
    given = options.get("categorical") or []
    return (
        dict(options)
        | ({"dtypes": dtypes | dict(options.get("dtypes") or {})} if dtypes else {})
        | (
            {"categorical": [*([given] if isinstance(given, str) else given), *categorical]}
            if categorical
            else {}
        )
    )


def _marks(driver: Any, info: SourceInfo) -> dict[str, Any]:
    split = info.columns.get("split")
    own = (
        {"split": {"kind": "split", "method": "source"}}
        if split and split.classes and not split.shape
        else {}
    )
    return {**own, **driver.marks} if isinstance(driver, DatasetSource) else own
