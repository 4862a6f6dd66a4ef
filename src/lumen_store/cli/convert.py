"""`convert`."""

import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Option

import lumen_store as ls
from lumen_store.cli.options import lists, pairs, settings
from lumen_store.cli.output import complain, say
from lumen_store.cli.source_flags import source_options, with_source_flags
from lumen_store.converters.execution import Workers
from lumen_store.converters.run.kinds import KINDS
from lumen_store.core.extras import require

Text = str | None
Texts = list[str] | None


@with_source_flags
def convert(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Files, folders, patterns, or iris, mnist or fashion-mnist."),
    ],
    dest: Annotated[
        str, typer.Argument(metavar="DEST", help="The store: .zarr, .h5 or .hdf5. With a *, many stores.")
    ],
    kind: Annotated[
        Text,
        Option(help=f"One of {', '.join(KINDS)}. Default: recognised."),
    ] = None,
    compression: Annotated[
        Texts, Option(metavar="CODEC", help="lz4, zstd or gzip, or COLUMN=CODEC,...")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a store at DEST.")] = False,
    append: Annotated[bool, Option("--append", help="Add the rows to the store at DEST.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from where the same command stopped.")] = False,
    classes: Annotated[
        Texts, Option(metavar="COLUMN=A,B", help="A column's classes, in order. Repeatable.")
    ] = None,
    attrs: Annotated[
        Texts, Option(metavar="KEY=VALUE", help="An attribute of the store. Repeatable.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, metavar="N", help="Read with N processes.")] = None,
    scheduler: Annotated[Text, Option(metavar="ADDRESS", help="Read on this Dask cluster.")] = None,
    **typed: object,
) -> None:
    """Convert files, a folder or a known dataset into a store."""
    options, codecs = source_options(typed), _codecs(compression)
    with _executor(workers, scheduler) as executor, _advising(append=append, resume=resume):
        report = ls.convert(
            sources,
            dest,
            kind=kind,
            compression=codecs,
            overwrite=overwrite,
            append=append,
            resume=resume,
            classes=lists(classes, "--classes"),
            attrs=pairs(attrs, "--attrs"),
            progress=True,
            executor=executor,
            **options,
        )
    say(report)


@contextmanager
def _advising(*, append: bool, resume: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        is_saved = resume or not append
        complain(
            "Interrupted",
            "to go on, run the same command with --resume." if is_saved else "nothing was appended.",
        )
        raise


def _codecs(items: list[str] | None) -> Any:
    """`convert` checks the names."""
    if items and len(items) == 1 and "=" not in items[0]:
        return None if items[0] == "none" else items[0]
    by_column = settings(items, "--compression") or {}
    return {name: None if codec == "none" else codec for name, codec in by_column.items()} or None


@contextmanager
def _executor(workers: int | None, scheduler: str | None) -> Iterator[Workers]:
    if workers and scheduler:
        raise typer.BadParameter("give --workers or --scheduler, not both: a cluster has its own workers.")
    if scheduler:
        try:
            client = require("distributed", "dask", "--scheduler").Client(scheduler)
        except (OSError, ValueError) as error:
            raise ls.InputError(f"No Dask scheduler answers at {scheduler} ({error}).") from error
        with client:
            yield client
    elif workers:
        # Forking is unsafe beside the writer's threads. Ctrl-C is for this process alone to handle.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(workers, spawn, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
            yield pool
    else:
        yield None
