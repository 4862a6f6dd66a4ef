"""`convert`."""

import multiprocessing
import re
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Option

import lumen_store as ls
from lumen_store.cli.options import DecodeCf, Sidecar, StorageOptions, Tag, names, pairs, reading, settings
from lumen_store.cli.output import complain, say
from lumen_store.converters.drivers import KINDS
from lumen_store.core.extras import require

Text = str | None
Texts = list[str] | None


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
    workers: Annotated[int | None, Option(min=1, metavar="N", help="Read with N processes.")] = None,
    scheduler: Annotated[Text, Option(metavar="ADDRESS", help="Read on this Dask cluster.")] = None,
    splits: Annotated[
        Texts, Option(metavar="PART=A,B*", help="The files of a split; * for the rest. Repeatable.")
    ] = None,
    no_splits: Annotated[bool, Option("--no-splits", help="The files' names say nothing of splits.")] = False,
    columns: Annotated[Texts, Option(metavar="A,B", help="Tables, .npz, stores: keep only these.")] = None,
    label: Annotated[
        Text, Option(metavar="COLUMN", help="Tables: make this column `label`, with classes.")
    ] = None,
    categorical: Annotated[
        Texts, Option(metavar="A,B", help="Tables: give these columns classes too.")
    ] = None,
    pack: Annotated[
        Texts, Option(metavar="NAME=A,B*", help="Tables: join columns into one. Repeatable.")
    ] = None,
    dtypes: Annotated[Texts, Option(metavar="COLUMN=TYPE,...", help="Tables: set columns' types.")] = None,
    ignore_case: Annotated[
        bool | None, Option("--ignore-case/--no-ignore-case", help="Tables: `Cat` and `cat` are one class.")
    ] = None,
    delimiter: Annotated[Text, Option(metavar="CHAR", help="CSV: what separates cells, or `tab`.")] = None,
    decimal: Annotated[Text, Option(metavar="CHAR", help="Tables: the decimal mark.")] = None,
    skip_rows: Annotated[
        int | None, Option(min=0, metavar="N", help="Tables: lines above the table.")
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Tables: the first row holds names.")
    ] = None,
    header_rows: Annotated[int | None, Option(metavar="2", help="Tables: the header has two rows.")] = None,
    encoding: Annotated[
        Text, Option(metavar="NAME", help="Text tables: the encoding. Default: UTF-8.")
    ] = None,
    date_format: Annotated[Text, Option(metavar="FORMAT", help="Tables: dates, such as %d.%m.%Y.")] = None,
    missing: Annotated[Texts, Option(metavar="A,B", help="Tables: cells that mean no value.")] = None,
    quotes: Annotated[bool | None, Option("--quotes/--no-quotes", help='CSV: " encloses a cell.')] = None,
    sheet: Annotated[Text, Option(metavar="NAME", help="Workbooks: the sheet, by name or number.")] = None,
    layout: Annotated[
        Text, Option(help="Images: what the folders are: class, split/class, split or flat.")
    ] = None,
    image_mode: Annotated[
        Text, Option(metavar="MODE", help="Images: L, LA, RGB, RGBA, I;16, I, F, or P for palette numbers.")
    ] = None,
    size: Annotated[
        Text, Option(metavar="HEIGHTxWIDTH", help="Images: resize; one number for a square.")
    ] = None,
    encoded: Annotated[bool, Option("--encoded", help="Images: keep each file's bytes.")] = False,
    shorter_side: Annotated[
        int | None, Option(min=1, metavar="N", help="With --encoded: shrink larger images.")
    ] = None,
    quality: Annotated[
        int | None,
        Option(min=1, max=100, metavar="N", help="With --shorter-side: JPEG quality. Default: 90."),
    ] = None,
    images: Annotated[
        Texts, Option(metavar="NAME=PATH", help="Tables: read images, as image=train/{id}.jpg. Repeatable.")
    ] = None,
    masks: Annotated[
        Texts, Option(metavar="NAME=PATH", help="The same for masks, as mask=masks/{stem}.png.")
    ] = None,
    files: Annotated[Texts, Option(metavar="NAME=PATH", help="The same for any files, as bytes.")] = None,
    on_error: Annotated[Text, Option(metavar="raise|skip", help="Images: what a broken one does.")] = None,
    cache_dir: Annotated[Text, Option(metavar="PATH", help="Known names: where downloads are kept.")] = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    decode_cf: DecodeCf = None,
    rows: Annotated[Text, Option(metavar="groups", help="Stores: one row for each group.")] = None,
) -> None:
    """Convert files, a folder or a known dataset into a store."""
    if splits and no_splits:
        raise typer.BadParameter("give --splits or --no-splits, not both.")
    options: dict[str, Any] = {
        "label": label,
        "categorical": names(categorical),
        "pack": _lists(pack, "--pack"),
        "dtypes": settings(dtypes, "--dtypes"),
        "ignore_case": ignore_case,
        "delimiter": delimiter,
        "decimal": decimal,
        "skip_rows": skip_rows,
        "header": header,
        "header_rows": header_rows,
        "splits": False if no_splits else _lists(splits, "--splits"),
        "encoding": encoding,
        "date_format": date_format,
        "missing": names(missing),
        "quotes": quotes,
        "layout": layout,
        "image_mode": image_mode,
        "size": _size(size),
        "encoded": encoded or None,
        "shorter_side": shorter_side,
        "quality": quality,
        "images": pairs(images, "--images"),
        "masks": pairs(masks, "--masks"),
        "files": pairs(files, "--files"),
        "on_error": on_error,
        "cache_dir": cache_dir,
        "tag": tag,
        "decode_cf": decode_cf,
        "rows": rows,
        "sheet": sheet,
        **reading(columns, sidecar, storage_options),
    }
    codecs = _codecs(compression)
    with _executor(workers, scheduler) as executor, _advising(append):
        given = {name: value for name, value in options.items() if value is not None}
        report = ls.convert(
            sources,
            dest,
            kind=kind,
            compression=codecs,
            overwrite=overwrite,
            append=append,
            resume=resume,
            classes=_lists(classes, "--classes"),
            progress=True,
            executor=executor,
            **given,
        )
    say(report)


def _lists(values: list[str] | None, what: str) -> dict[str, list[str]] | None:
    return {name: names([members]) or [] for name, members in (pairs(values, what) or {}).items()} or None


@contextmanager
def _advising(append: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        complain(
            "Interrupted",
            "nothing was appended." if append else "to go on, run the same command with --resume.",
        )
        raise


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"([0-9]{1,9})(?:[x,]([0-9]{1,9}))?", text.lower())):
        raise typer.BadParameter(f"{text!r} must be like 224 or 480x640.", param_hint="--size")
    return int(sides[1]), int(sides[2] or sides[1])


def _codecs(items: list[str] | None) -> Any:
    if items and len(items) == 1 and "=" not in items[0]:
        return None if items[0] == "none" else items[0]
    by_column = settings(items, "--compression") or {}
    return {name: None if codec == "none" else codec for name, codec in by_column.items()} or None


@contextmanager
def _executor(workers: int | None, scheduler: str | None) -> Iterator[Any]:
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
