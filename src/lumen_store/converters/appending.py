"""`convert(append=True)`: a source's rows at the end of a store."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lumen_store.converters.drivers import options_of
from lumen_store.converters.job import Job
from lumen_store.converters.names import folded, names_of
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resuming import Tally
from lumen_store.converters.source import SourceInfo, WrongGuess
from lumen_store.converters.store import DatasetSource
from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.joining import Case, Schema, recoded, with_classes
from lumen_store.core.schema import Column, element_dtype, is_string, listing, meaning_of, with_meaning
from lumen_store.dataset import open as open_store
from lumen_store.dataset.table import table_of
from lumen_store.engine.conform import conform
from lumen_store.format.manifest import Manifest
from lumen_store.write import Writer
from lumen_store.write.blocks import stored_blocks
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.destination import our_store
from lumen_store.write.matching import NEW_ROWS, Incoming

_APPENDS_RECORDED = 100
_CHOICES = ("sheet", "tag")  # The options that take other rows from the same file.
_KEPT_OPTIONS = (
    "missing",
    "ignore_case",
)  # Those that hold for every append, once a table was converted with them.
_CASES = {None: Case.WORDS_OR_REFUSE, True: Case.ALL, False: Case.NONE}


def append(job: Job) -> ConvertReport:
    """Append all rows, or none."""
    manifest = our_store(job.dest).manifest
    stored = {name: record.column for name, record in manifest.columns.items()}
    is_table = "dtypes" in options_of(job.request.kind)
    if is_table:
        recorded = {key: value for key, value in manifest.provenance.items() if key in _KEPT_OPTIONS}
        job.options = {**recorded, **job.options}
    job.open()
    info, asked = job.describe(), job.options
    if is_table:
        job.options = _read_as_stored(asked, info, stored)
        if job.options != asked:
            job.open()
            info = job.describe()
    wider = _wider_columns(job, manifest, info, asked.get("dtypes") or ())
    case = _CASES[asked.get("ignore_case")] if is_table else Case.WORDS
    while True:
        try:
            with _Appender(job, wider) as writer:
                return writer.pour(info, case)
        except WrongGuess as wrong:
            info = job.widened(wrong.args)


class _Appender(Writer):
    """Appends a job's rows. In the same transaction, it gives some of the store's columns a `wider` type."""

    def __init__(self, job: Job, wider: Mapping[str, Column]) -> None:
        self._job, self._wider = job, wider
        super().__init__(job.dest, mode="append", compression=job.compression)

    def pour(self, info: SourceInfo, case: Case) -> ConvertReport:
        """Write all rows, and return the account of them."""
        job, manifest = self._job, self._change.manifest
        provenance = job.provenance(info) | {key: job.options[key] for key in _CHOICES if key in job.options}
        _refuse_repeated(job.dest, provenance, manifest.provenance)
        is_mapped = isinstance(job.driver, DatasetSource) and not job.driver.is_plain
        incoming = Incoming(Schema(NEW_ROWS, self._as_listed(info.columns), info.attrs, is_mapped), case)
        self._meet(incoming.schema)
        before, tally = self._columns, Tally()
        job.pour(info, tally, lambda batch, _: self._extend_by_name(batch, incoming))
        this = provenance | {"skipped": tally.left_out, "rows": tally.rows}
        appended = [*manifest.provenance.get("appended", []), this][-_APPENDS_RECORDED:]
        self._annotate({"appended": appended}, links=job.carried(info).links)
        return job.report(info, tally, self._columns, *self._notes(before, info))

    def _notes(self, before: Mapping[str, Column], info: SourceInfo) -> Iterator[str]:
        for name, column in self._columns.items():
            if new := (column.classes or ())[len(before[name].classes or ()) :]:
                yield f"New classes in {name!r}: {listing(new)}."
            if name in self._wider:
                yield f"Column {name!r} is now {column!r}, to hold the new values."
        if absent := [name for name in self._columns if name not in info.columns]:
            yield f"The new rows have no value in {listing(absent)}."
        assert self._met is not None
        if dropped := [key for key in self._change.manifest.attrs if key not in self._met.attrs]:
            yield f"The attributes {listing(dropped)} differ in the new rows, so the store no longer has them."

    def _as_listed(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Return the source's columns. A pack whose members are listed one by one may have other names for them."""
        found, stored = dict(columns), self._own_schema().columns
        for name, listed in (self._job.options.get("pack") or {}).items():
            if name not in stored or name not in columns:
                continue
            meaning = meaning_of(columns[name])
            old, new = (list(map(folded, one.members)) for one in (meaning_of(stored[name]), meaning))
            is_listed = new == list(map(folded, names_of("pack", listed))) and len(old) == len(new)
            if is_listed and all(one == other or one not in old for one, other in zip(new, old, strict=True)):
                found[name] = with_meaning(columns[name], replace(meaning, members=()))
        return found

    def _resumed(self, name: str) -> ColumnWriter:
        if name not in self._wider:
            return super()._resumed(name)
        change, wider = self._change, self._wider[name]
        table, record = table_of(change.before, verify=True), change.manifest.columns[name]
        writer = change.new_column(name, wider, record.compression)
        writer.record.created = record.created
        for block in stored_blocks(table.columns[name], table.rows, change.pool):
            writer.write(conform(name, wider, recoded(name, block, record.column, wider), change.address))
        return writer


def _refuse_repeated(store: str, new: Mapping[str, Any], provenance: Mapping[str, Any]) -> None:
    """Refuse a file whose rows the store has already."""
    for earlier in (provenance, *provenance.get("appended", ())):
        if any(earlier.get(key) != new.get(key) for key in _CHOICES):
            continue
        known = {_content_key(file) for file in earlier.get("files", ()) if file["bytes"]}
        for file in new.get("files", ()):
            if not known.isdisjoint({_content_key(file), (file["bytes"], file["name"])}):
                raise InputError(
                    f"{store} already has the rows of {file['name']}. To have them twice, convert the file to a "
                    "store of its own, and append that."
                )


def _content_key(file: Mapping[str, Any]) -> tuple[int, str]:
    return file["bytes"], file.get("checksum", file["name"])  # Older stores have no checksums of files.


def _keeps_values(name: str, stored: Column, new: Column) -> bool:
    """Say whether a label whose classes are its values gets numbers that can't be classes."""
    is_numbers = new.classes is None and not is_string(new) and new.dtype.kind in "iuf"
    return name == "label" and is_numbers and class_index(stored).are_own_numbers


def _read_as_stored(
    options: Mapping[str, Any], info: SourceInfo, stored: Mapping[str, Column]
) -> Mapping[str, Any]:
    """Return options under which a table's columns are read as the store has them, and not as they would be guessed.

    A cell that does not fit is then refused by the table's reader, which knows its line.
    """
    dtypes, categorical = {}, []
    for name, guessed in info.columns.items():
        column = stored.get(name, guessed)
        if guessed.classes is not None or guessed.shape or column.shape or column == guessed:
            continue
        if _keeps_values(name, column, guessed):
            continue
        if column.classes is not None:
            categorical.append(name)
        elif (
            str in (column.dtype, guessed.dtype)
            or (column.dtype == "float64" and guessed.dtype == "float32")
            or _would_round(column, guessed)
        ):
            dtypes[name] = column.dtype
    options = dict(options)
    if dtypes:
        options["dtypes"] = dtypes | dict(options.get("dtypes") or {})
    if categorical:
        options["categorical"] = [*names_of("categorical", options.get("categorical")), *categorical]
    return options


def _would_round(stored: Column, new: Column) -> bool:
    return not is_string(stored) and element_dtype(stored).kind in "biu" and element_dtype(new).kind == "f"


def _is_narrower(stored: Column, new: Column) -> bool:
    if stored.classes is not None or is_string(stored) or is_string(new) or stored.sparse:
        return False
    return stored.dtype.kind in "biu" and stored.dtype != new.dtype and np.can_cast(stored.dtype, new.dtype)


def _wider_columns(
    job: Job, manifest: Manifest, info: SourceInfo, asked: Collection[str]
) -> dict[str, Column]:
    """Return the stored columns that must change type: as `dtypes` has `asked`, or to keep a label's values."""
    wider = {}
    for name in (manifest.columns.keys() & info.columns.keys()) - manifest.marks.keys():
        old, new = manifest.columns[name].column, info.columns[name]
        if name not in asked and _keeps_values(name, old, new):
            has_gaps = open_store(job.dest).stats(name).missing
            wider[name] = with_classes(
                old, None, np.float64 if has_gaps else np.result_type(new.dtype, np.int64)
            )
        elif name in asked and _is_narrower(old, new):
            wider[name] = with_classes(old, None, new.dtype)
    return wider
