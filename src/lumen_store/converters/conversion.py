"""`convert`: a driver's rows into a store, with every input accounted for."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lumen_store.converters import appending
from lumen_store.converters.drivers import identify, options_of
from lumen_store.converters.execution import check_executor
from lumen_store.converters.job import Job
from lumen_store.converters.reclassing import Classes, checked
from lumen_store.converters.report import ConvertReport
from lumen_store.converters.resumable import Resumable
from lumen_store.converters.resuming import CannotResume, Checkpoints
from lumen_store.converters.scattering import scatter
from lumen_store.converters.source import WrongGuess
from lumen_store.core.errors import InputError, LumenStoreError, StorageError
from lumen_store.format.address import Address, is_pattern, local_path, matches
from lumen_store.format.split_names import JOIN_AS_ONE, named_splits
from lumen_store.write.destination import check_compression, check_destination, our_store
from lumen_store.write.writer import Compression


def convert(
    source: Any,
    dest: Address,
    *,
    kind: str | None = None,
    compression: Compression | Mapping[str, Compression] = None,
    overwrite: bool = False,
    progress: bool = False,
    executor: Any = None,
    thread_safe: bool = False,
    append: bool = False,
    resume: bool = False,
    classes: Classes | None = None,
    **options: Any,
) -> ConvertReport:
    r"""Convert a dataset into a new store, which appears only when it is complete; or append it to one.

    It returns a `ConvertReport`.

    Args:
        source: A path, a pattern, a list of them, a known name (`"iris"`, `"mnist"`, `"fashion-mnist"`; an
            existing path wins), a dict of arrays, a data frame, a `Dataset` or a `Source`.
        dest: The store: `.zarr`, `.h5` or `.hdf5`. With a `*` in it, many stores, each of which one worker of
            the executor writes; `open` takes the same pattern.
        kind: What the paths hold, where it should not be recognised: `"csv"`, `"excel"`, `"json"`,
            `"jsonl"`, `"parquet"`, `"arrow"`, `"iris"`, `"images"`, `"webdataset"`,
            `"idx"`, `"cifar10"`, `"npy"`, `"cw"` or `"store"`.
        compression: `None`, `"lz4"`, `"zstd"`, `"gzip"`, or a dict of them by column.
        overwrite: Replace a store at `dest`.
        progress: Show a progress bar on a terminal.
        executor: A `concurrent.futures.Executor` or a Dask `Client` that reads and decodes the source.
        thread_safe: The threads of a `ThreadPoolExecutor` may run your own code at once: a `Source`'s pieces, or a
            dataset's maps. Otherwise that code runs one call at a time, since it may hold state.
        append: Add the rows to the store at `dest`. Classes are matched by name, and new ones go at the end. A
            column that the source lacks is missing in the new rows.
        resume: Go on from where a conversion of the same source and options stopped, if one did.
        classes: By column, its classes in order. Text, whole numbers or other classes are matched to them by name;
            where no name is a numeral, a whole number is a class's number.
        options: Those of the source's kind, such as `label` for a table or `size` for images. Any other is an
            error, which lists the kind's options.

    Examples:
        >>> from pathlib import Path
        >>> size = Path("pets.csv").write_text("weight,pet\n4.5,cat\n30,dog\n")
        >>> print(ls.convert("pets.csv", "pets.zarr", categorical=["pet"]))
        Wrote 2 rows of 2 columns to pets.zarr.
        >>> ls.open("pets.zarr").columns["pet"].classes
        ('cat', 'dog')
    """
    if append and (overwrite or resume):
        raise InputError(
            "append=True goes with neither overwrite=True nor resume=True: an append is all or nothing. To resume a "
            "long one, convert the new rows to a store of their own, and then append that."
        )
    if append:
        our_store(dest)
    elif not is_pattern(dest):
        check_destination(dest, overwrite)
    check_executor(executor)
    check_compression(compression)
    try:
        request = identify(source, kind, options)
        sidecar = [local_path(options["sidecar"])] if options.get("sidecar") else []
        for place in [dest, *matches(dest)] if is_pattern(dest) else [dest]:
            _check_apart([*request.paths, *sidecar], place)
        # The column that label= names is called `label` in the store.
        classes = {
            "label" if name == options.get("label") else name: own for name, own in checked(classes).items()
        }
        if isinstance(executor, ThreadPoolExecutor) and request.has_users_code and not thread_safe:
            executor = None
        job = Job(request, options, os.fspath(dest), compression, classes, progress, executor)
        if append:
            _check_same_split(job)
            return appending.append(job)
        return (scatter if is_pattern(dest) else _create)(job, overwrite=overwrite, resume=resume)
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


def _check_same_split(job: Job) -> None:
    """Refuse to append held-out files to training rows, or the reverse, where the store can't keep them apart."""
    manifest = our_store(job.dest).manifest
    if "split" in manifest.columns or "splits" in job.options or "splits" not in options_of(job.request.kind):
        return
    old, new = (
        [Path(file["name"]) for file in provenance.get("files", ())]
        for provenance in (manifest.provenance, job.request.provenance())
    )
    if new and set(named_splits([*(old or [Path(Path(job.dest).name)]), *new])) - {None, "train"}:
        raise InputError(
            f"By their names, {new[0]} and the files of {job.dest} are of different splits, and the store has no "
            f"column 'split' to keep them apart. Convert all files in one call, which gives it one. If no rows are "
            f"held out, pass {JOIN_AS_ONE}."
        )


def _create(job: Job, *, overwrite: bool, resume: bool) -> ConvertReport:
    job.open()
    store = Resumable(job.dest, overwrite=overwrite, resume=resume)
    try:
        with store:
            try:
                return _fill(job, store, Checkpoints(store, job.request, job.settings, job.dest))
            except InputError as error:
                if not isinstance(error, CannotResume):  # Whatever mends it changes the source or an option.
                    store.forget()
                raise
    except BaseException as error:
        if store.progress and not isinstance(error, CannotResume):
            error.add_note("To go on from where it stopped, convert again with resume=True (--resume).")
        raise


def _fill(job: Job, store: Resumable, checkpoints: Checkpoints) -> ConvertReport:
    info = job.describe()
    for guess in checkpoints.guesses:
        info = job.widened(guess)
    while True:
        tally = checkpoints.begin(info, job.compression)
        try:
            job.pour(info, tally, checkpoints.write)
            break
        except WrongGuess as wrong:
            store.forget()
            checkpoints.guesses.append(wrong.args)
            info = job.widened(wrong.args)
    checkpoints.end(tally)
    carried = job.carried(info)
    store.writer._annotate(job.provenance(info) | {"skipped": tally.left_out}, carried.marks, carried.links)
    return job.report(info, tally, info.columns)
