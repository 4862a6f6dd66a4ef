"""`convert(append=True)`: a source's rows at the end of a store, all of them or none."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lumen_store.converters.options import SplitOptions, spelled
from lumen_store.converters.run.aside import was_begun
from lumen_store.converters.run.checkpoints import Checkpoints
from lumen_store.converters.run.fitting import as_listed, read_as_stored, wider_columns
from lumen_store.converters.run.job import ConvertSettings, Job, Tally, digest
from lumen_store.converters.run.loop import Destination, written_here
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.run.request import Request
from lumen_store.converters.source import Rows, Skipped
from lumen_store.converters.tables.options import TableOptions
from lumen_store.core.errors import InputError
from lumen_store.core.joining import Case, Schema
from lumen_store.core.schema import listing
from lumen_store.format.manifest import Manifest
from lumen_store.format.split_names import JOIN_AS_ONE, named_splits
from lumen_store.write.carrying import Carried
from lumen_store.write.destination import our_store, writable_path
from lumen_store.write.matching import NEW_ROWS, Incoming
from lumen_store.write.row_writer import RowWriter

_APPENDS_RECORDED = 100
_CHOICES = ("sheet", "tag")  # The options that take other rows from the same file.
_KEPT_OPTIONS = (
    "missing",
    "ignore_case",
)  # They hold for every append, once a table was converted with them.
_CASES = {None: Case.WORDS_OR_REFUSE, True: Case.ALL, False: Case.NONE}


class Append(Destination):
    """One transaction, which a kill undoes. To be resumed, it also keeps a copy of the new rows beside the store."""

    def __init__(self, request: Request, settings: ConvertSettings) -> None:
        self._manifest = manifest = our_store(settings.dest).manifest
        _refuse_other_split(settings.dest, manifest, request)
        self._asked = request.options
        if isinstance(self._asked, TableOptions):
            kept = {name: manifest.provenance[name] for name in _KEPT_OPTIONS if name in manifest.provenance}
            self._asked = self._asked.of(kept | self._asked.given())
        self.job = Job(replace(request, options=self._asked), settings)
        self._copy: Checkpoints | None = None
        self._writer: RowWriter | None = None

    def begin(self) -> Tally:
        self._describe()
        job, manifest = self.job, self._manifest
        rates = manifest.attrs.get("sample_rate"), job.info.attrs.get("sample_rate")
        if all(rates) and rates[0] != rates[1]:
            raise InputError(
                f"{job.settings.dest} has sound at {rates[0]} Hz, and the new rows at {rates[1]} Hz. "
                f"Convert their files with {spelled('sample_rate', rates[0])}."
            )
        asked_types = self._asked.dtypes if isinstance(self._asked, TableOptions) else None
        self._wider = wider_columns(job.settings.dest, manifest, job.info, asked_types or ())
        place = f"{writable_path(job.settings.dest)}.lumen-append.zarr"
        if job.settings.resume or was_begun(place):
            self._copy = Checkpoints(job, place, None)
        if self._copy is None or not job.settings.resume:
            self._drop_copy()
            self._start_writer()
            return Tally()
        # A run may have died between its commit and dropping its copy.
        version = digest(our_store(job.settings.dest).manifest.commit)
        self._copy.require_same_origin({"the store, which may have these rows already,": version})
        tally = self._copy.begin()
        writer = self._start_writer()
        for batch in self._copy.saved_batches(tally):
            writer.extend_by_name(batch, self._incoming)
        return tally

    def write(self, tally: Tally) -> Generator[int | Skipped]:
        return written_here(self.job, tally, self._write)

    def start_again(self) -> None:
        self._start_writer()
        if self._copy:
            self._copy.start_again()

    def commit(self, tally: Tally) -> ConvertReport:
        job, writer = self.job, self._writer
        assert writer is not None
        if self._copy:
            self._copy.end(tally)
        this = self._provenance | {"skipped": tally.left_out, "rows": tally.rows}
        appended = [*writer.manifest.provenance.get("appended", []), this][-_APPENDS_RECORDED:]
        writer.annotate({"appended": appended}, Carried(links=job.driver.carried(job.info.columns).links))
        writer.commit()
        self._drop_copy()
        return job.report(tally, writer.columns, list(self._notes(writer)))

    def abandon(self, error: BaseException) -> None:
        if self._writer:
            self._writer.abandon()
        if self._copy:
            self._copy.abandon(error)

    def _describe(self) -> None:
        """Describe the source. A table is described again, where its columns must be read as the store has them."""
        self.job.describe()
        if isinstance(self._asked, TableOptions):
            stored = {name: record.column for name, record in self._manifest.columns.items()}
            options = read_as_stored(self._asked, self.job.info, stored)
            if options is not self._asked:
                self.job = Job(replace(self.job.request, options=options), self.job.settings)
                self.job.describe()

    def _start_writer(self) -> RowWriter:
        job = self.job
        if self._writer:
            self._writer.abandon()
        self._writer = writer = RowWriter(
            job.settings.dest, mode="append", compression=job.settings.compression, wider=self._wider
        )
        self._before = writer.own_schema()
        self._provenance = job.provenance()
        _refuse_repeated(job.settings.dest, self._provenance, writer.manifest.provenance)
        columns, case = job.info.columns, Case.WORDS
        if isinstance(self._asked, TableOptions):
            columns = as_listed(self._asked, columns, self._before.columns)
            case = _CASES[self._asked.ignore_case]
        self._incoming = Incoming(Schema(NEW_ROWS, columns, job.info.attrs, job.driver.is_mapped), case)
        writer.meet(self._incoming.schema)
        return writer

    def _write(self, batch: Rows, tally: Tally) -> None:
        assert self._writer is not None
        self._writer.extend_by_name(batch, self._incoming)
        if self._copy:
            self._copy.write(batch, tally)

    def _drop_copy(self) -> None:
        if self._copy:
            self._copy.aside.forget()
            self._copy.aside.close()
        self._copy = None

    def _notes(self, writer: RowWriter) -> Iterator[str]:
        for name, column in writer.columns.items():
            known = len(self._before.columns[name].classes or ())
            if new := (column.classes or ())[known:]:
                yield f"New classes in {name!r}: {listing(new)}."
            if name in self._wider:
                yield f"Column {name!r} is now {column!r}, to hold the new values."
        if absent := [name for name in writer.columns if name not in self.job.info.columns]:
            yield f"The new rows have no value in {listing(absent)}."
        if dropped := [key for key in self._before.attrs if key not in writer.manifest.attrs]:
            yield f"The attributes {listing(dropped)} differ in the new rows, so the store no longer has them."


def _refuse_other_split(store: str, manifest: Manifest, request: Request) -> None:
    """Refuse to append held-out files to training rows, or the reverse, where the store can't keep them apart."""
    goes_by_names = isinstance(request.options, SplitOptions) and request.options.splits is None
    if "split" in manifest.columns or not goes_by_names:
        return
    old = _file_names(manifest.provenance) or [Path(Path(store).name)]
    new = _file_names(request.provenance())
    if new and set(named_splits([*old, *new])) - {None, "train"}:
        raise InputError(
            f"By their names, {new[0]} and the files of {store} are of different splits, and the store has no "
            f"column 'split' to keep them apart. Convert all files in one call, which gives it one. If no rows are "
            f"held out, pass {JOIN_AS_ONE}."
        )


def _file_names(provenance: Mapping[str, Any]) -> list[Path]:
    return [Path(file["name"]) for file in provenance.get("files", ())]


def _refuse_repeated(store: str, new: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
    """Refuse a file whose rows the store has already."""
    for earlier in (provenance, *provenance.get("appended", ())):
        if any(earlier.get(key) != new.get(key) for key in _CHOICES):
            continue
        # Older stores have no checksums of files.
        known = {
            (file["bytes"], file.get("checksum", file["name"]))
            for file in earlier.get("files", ())
            if file["bytes"]
        }
        for file in new.get("files", ()):
            if known & {(file["bytes"], file.get("checksum")), (file["bytes"], file["name"])}:
                raise InputError(
                    f"{store} already has the rows of {file['name']}. To have them twice, convert the file to a "
                    "store of its own, and append that."
                )
