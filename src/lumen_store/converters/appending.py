"""`convert(append=True)`: a source's rows at the end of a store."""

from collections.abc import Mapping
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
from lumen_store.dataset.conform import conform
from lumen_store.errors import InputError, warn
from lumen_store.schema import Column, element_dtype, is_string, listing
from lumen_store.writer import Writer
from lumen_store.writer.blocks import stored_blocks
from lumen_store.writer.columns import editing, write_column
from lumen_store.writer.destination import our_store

_APPENDS_RECORDED = 100


def append(job: Job) -> ConvertReport:
    """Append all rows, or none."""
    manifest = our_store(job.dest).manifest
    stored = {name: record.column for name, record in manifest.columns.items()}
    is_table = "dtypes" in options_of(job.request.kind)
    if is_table and "missing" in manifest.provenance:
        job.options = {"missing": manifest.provenance["missing"], **job.options}
    job.open()
    info = job.describe()
    if is_table:
        asked = job.options
        job.options = _packed_as_stored(_read_as_stored(asked, info, stored), info, manifest.provenance)
        if job.options != asked:
            job.open()
            info = job.describe()
        _warn_if_repeated(job, manifest.provenance)
        for name in stored.keys() & info.columns.keys() & set(asked.get("dtypes") or ()):
            if name not in manifest.marks:
                _widen(job.dest, name, stored[name], info.columns[name])
    while True:
        try:
            return _append(job, info)
        except WrongGuess as wrong:
            info = job.widened(wrong.args)


def _append(job: Job, info: SourceInfo) -> ConvertReport:
    with Writer(job.dest, mode="append", compression=job.compression) as writer:
        if isinstance(job.driver, DatasetSource) and job.driver.is_plain:  # A map may have aligned them.
            writer._require_same_variables(info.attrs, info.columns)
        before, tally = writer._columns, Tally()
        job.pour(info, tally, lambda batch, _: writer._extend_by_name(batch, info.columns))
        earlier = writer._change.manifest.provenance.get("appended", [])
        this = job.provenance(info) | {"skipped": tally.left_out, "rows": tally.rows}
        writer._annotate({"appended": [*earlier, this][-_APPENDS_RECORDED:]})
        after = writer._columns
    notes = [
        f"New classes in {name!r}: {listing(new)}."
        for name, column in after.items()
        if (new := (column.classes or ())[len(before[name].classes or ()) :])
    ]
    if absent := [name for name in after if name not in info.columns]:
        notes.append(f"The new rows have no value in {listing(absent)}.")
    return job.report(info, tally, after, *notes)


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


def _packed_as_stored(
    options: Mapping[str, Any], info: SourceInfo, provenance: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return options under which each pack has its members in the store's order."""
    for name, members in info.provenance.get("packs", {}).items():
        first = provenance.get("packs", {}).get(name, members)
        old, new = list(map(folded, first)), list(map(folded, members))
        if old != new and sorted(old) == sorted(new):
            options = {**options, "pack": {**options["pack"], name: [members[new.index(one)] for one in old]}}
        elif any(one in old and old[place : place + 1] != [one] for place, one in enumerate(new)):
            raise InputError(
                f"In the store, {name!r} is made of {listing(first)}, but the new rows would make it of "
                f"{listing(members)}. Name their columns in the store's order, in pack= (--pack)."
            )
    return options


def _warn_if_repeated(job: Job, provenance: Mapping[str, Any]) -> None:
    earlier = [file for one in (provenance, *provenance.get("appended", ())) for file in one.get("files", ())]
    if again := [file["name"] for file in job.request.provenance().get("files", ()) if file in earlier]:
        warn(
            f"{job.dest} already has rows from {listing(again)}, of the same size. They may now be in it twice."
        )


def _widen(store: str, name: str, stored: Column, asked: Column) -> None:
    """Give a stored column of whole numbers the wider type that `dtypes` asks for."""
    if stored.classes is not None or is_string(stored) or is_string(asked) or stored.dtype.kind not in "biu":
        return
    if stored.dtype != asked.dtype and np.can_cast(stored.dtype, asked.dtype):
        with editing(store, None, None, None) as (change, table):
            record, wider = change.manifest.columns[name], replace(stored, dtype=asked.dtype)
            blocks = stored_blocks(table.columns[name], table.rows, change.pool)
            cast = (conform(name, wider, block, store) for block in blocks)
            write_column(change, name, wider, cast, record.compression)
            change.manifest.columns[name].created = record.created
