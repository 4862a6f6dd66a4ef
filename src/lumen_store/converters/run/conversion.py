"""`convert`: checks its arguments, and gives a driver and a destination to the loop."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import cast

from lumen_store.converters.datasets.store import StoreOptions
from lumen_store.converters.execution import Workers, check_executor
from lumen_store.converters.options import spelled
from lumen_store.converters.run.appending import Append
from lumen_store.converters.run.job import ConvertSettings, Job
from lumen_store.converters.run.loop import run
from lumen_store.converters.run.new_store import NewStore
from lumen_store.converters.run.parts import Parts
from lumen_store.converters.run.reclassing import Classes, checked
from lumen_store.converters.run.report import ConvertReport
from lumen_store.converters.run.request import Request, identify
from lumen_store.core.errors import InputError, LumenStoreError, StorageError
from lumen_store.core.schema import StorageOptions
from lumen_store.format.address import Address, is_pattern, is_remote, local_path, matches
from lumen_store.write.destination import check_compression, check_destination, our_store
from lumen_store.write.row_writer import Compressions


def convert(
    source: object,
    dest: Address,
    *,
    kind: str | None = None,
    compression: Compressions = None,
    overwrite: bool = False,
    progress: bool = False,
    executor: Workers = None,
    thread_safe: bool = False,
    append: bool = False,
    resume: bool = False,
    classes: Classes | None = None,
    attrs: Mapping[str, object] | None = None,
    on_error: str | None = None,
    **options: object,
) -> ConvertReport:
    r"""Convert a dataset into a new store, which appears only when it is complete; or append it to one.

    It returns a `ConvertReport`.

    Args:
        source: A path, a pattern, a list of them, a known name (`"iris"`, `"mnist"`, `"fashion-mnist"`; an
            existing path wins), a dict of arrays, a data frame, a `Dataset` or a `Source`.
        dest: The store: `.zarr`, `.h5` or `.hdf5`. With a `*` in it, many stores, each of which one worker of
            the executor writes; `open` takes the same pattern. A URL publishes the store in a bucket, which
            the option `storage_options` describes as for `open`.
        kind: What the paths hold, where it should not be recognised: `"csv"`, `"excel"`, `"json"`,
            `"jsonl"`, `"parquet"`, `"arrow"`, `"iris"`, `"images"`, `"arrays"`, `"coco"`, `"webdataset"`,
            `"idx"`, `"cifar10"`, `"npy"`, `"cw"` or `"store"`.
        compression: `None`, `"lz4"`, `"zstd"`, `"gzip"`, or a dict of them by column.
        overwrite: Replace a store at `dest`.
        progress: Show a progress bar on a terminal.
        executor: A `concurrent.futures.Executor` or a Dask `Client` that reads and decodes the source.
        thread_safe: The threads of a `ThreadPoolExecutor` may run your own code at once: a `Source`'s pieces, or a
            dataset's maps. Otherwise that code runs one call at a time, since it may hold state.
        append: Add the rows to the store at `dest`. Classes are matched by name, and new ones go at the end. A
            column that the source lacks is missing in the new rows.
        resume: Go on from where a conversion of the same source and options stopped, if one did. An append
            saves its work only with this, as it then writes its rows twice.
        classes: By column, its classes in order. Text, whole numbers or other classes are matched to them by name;
            where no name is a numeral, a whole number is a class's number.
        attrs: The new store's attributes, as JSON. They go over any that the source has.
        on_error: With `"skip"`, a row is left out, and listed in the report, if its file can't be read or a `map`
            raises for it. The default is `"raise"`.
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
    if on_error not in (None, "raise", "skip"):
        raise InputError(f"on_error={on_error!r} must be one of 'raise', 'skip'.")
    if is_remote(dest) and not append:
        from lumen_store.converters.run.publishing import Publication

        reads_remotely = any(map(is_remote, source if isinstance(source, list | tuple) else [source]))
        bucket = options.get("storage_options") if reads_remotely else options.pop("storage_options", None)
        here = partial(
            convert,
            source,
            kind=kind,
            compression=compression,
            overwrite=True,
            progress=progress,
            executor=executor,
            thread_safe=thread_safe,
            resume=resume,
            classes=classes,
            attrs=attrs,
            on_error=on_error,
        )
        publication = Publication(str(dest), cast(StorageOptions | None, bucket), overwrite, resume, progress)
        return publication.run(lambda path: here(path, **options))  # type: ignore[arg-type]
    _check_place(dest, attrs, append=append, overwrite=overwrite)
    check_executor(executor)
    check_compression(compression)
    try:
        request = identify(source, kind, options | ({"on_error": "skip"} if on_error == "skip" else {}))
        for place in [dest, *matches(dest)] if is_pattern(dest) else [dest]:
            _check_apart(_read_paths(request), place)
        if isinstance(executor, ThreadPoolExecutor) and request.has_users_code and not thread_safe:
            executor = None
        settings = ConvertSettings(
            dest=os.fspath(dest),
            compression=compression,
            classes=checked(classes, options.get("label")),
            attrs=attrs or {},
            overwrite=overwrite,
            resume=resume,
            progress=progress,
            workers=executor,
        )
        if append:
            return run(Append(request, settings))
        job = Job(request, settings)
        return run(Parts(job) if is_pattern(dest) else NewStore(job))
    except LumenStoreError:
        raise
    except OSError as error:
        notes = getattr(error, "__notes__", ())
        if any(note.startswith("It was raised for") for note in notes):  # By a function of the user's.
            raise
        failure = StorageError(f"{dest} was not written: {error}")
        for note in notes:
            failure.add_note(note)
        raise failure from error


def _check_place(dest: Address, attrs: object, *, append: bool, overwrite: bool) -> None:
    if append and overwrite:
        raise InputError(f"Pass {spelled('append', True)} or {spelled('overwrite', True)}, not both.")
    if attrs is not None and (append or not isinstance(attrs, Mapping)):
        raise InputError(
            'attrs= must be a dict, and is for a new store. Writer(mode="append") changes those of a store.'
        )
    if append:
        our_store(dest)
    elif not is_pattern(dest):
        check_destination(dest, overwrite)


def _read_paths(request: Request) -> Sequence[Path]:
    if isinstance(request.options, StoreOptions) and request.options.sidecar:
        return [*request.paths, local_path(request.options.sidecar)]
    return request.paths


def _check_apart(sources: Sequence[Path], dest: Address) -> None:
    target = local_path(dest)
    for path in sources:
        place = path.resolve()
        if place == target or (place.exists() and target.exists() and place.samefile(target)):
            raise InputError(f"{dest} is the source itself. Convert to another path, then rename that.")
        if place.is_relative_to(target) or target.is_relative_to(place):
            raise InputError(
                f"The source {path} and the store {dest} lie one inside the other. Keep them apart."
            )
