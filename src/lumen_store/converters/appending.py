"""`convert(append=True)`: a source's rows at the end of a store."""

from collections.abc import Mapping
from typing import Any

from lumen_store.converters.drivers import Request, options_of
from lumen_store.converters.job import Job
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resuming import Tally
from lumen_store.converters.source import SourceInfo, WrongGuess
from lumen_store.converters.store import DatasetSource
from lumen_store.schema import Column, listing
from lumen_store.writer import Writer
from lumen_store.writer.destination import our_store

_APPENDS_RECORDED = 100


def append(job: Job) -> ConvertReport:
    """Append all rows, or none."""
    stored = {name: record.column for name, record in our_store(job.dest).manifest.columns.items()}
    job.open()
    info = job.describe()
    if (options := _read_as_stored(job.request, job.options, info, stored)) != job.options:
        job.options = options
        job.open()
        info = job.describe()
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
