"""`convert`: a driver's rows into a new store, with every input accounted for."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from lumen_store.converters.drivers import Request, identify
from lumen_store.converters.execution import check_executor, outputs
from lumen_store.converters.source import Skipped, SourceInfo, WrongGuess
from lumen_store.converters.store import DatasetSource
from lumen_store.errors import InputError, LumenStoreError, StorageError
from lumen_store.formats.address import Address, local_path
from lumen_store.progress import progress_bar
from lumen_store.schema import Column
from lumen_store.writer import Writer, check_compression, check_destination
from lumen_store.writer.writer import Compression

_SKIPS_SHOWN = 10


@dataclass(frozen=True)
class ConvertReport:
    """What `convert` did.

    Attributes:
        path: The new store.
        kind: The kind of source that was read.
        rows: How many rows were written.
        columns: The store's columns.
        skipped: The inputs that gave no row, and why.
        missing: How many cells have no value, by column.
        notes: Decisions that were taken for you.
    """

    path: Path
    kind: str
    rows: int
    columns: Mapping[str, Column]
    skipped: Sequence[Skipped]
    missing: Mapping[str, int]
    notes: Sequence[str]

    def __str__(self) -> str:
        lines = [f"Wrote {self.rows:,} rows of {len(self.columns):,} columns to {self.path}."]
        if self.skipped:
            lines.append(f"Skipped {sum(skip.count for skip in self.skipped):,} of the inputs:")
            by_reason: dict[str, list[Skipped]] = {}
            for skip in self.skipped:
                by_reason.setdefault(skip.reason, []).append(skip)
            for reason, skips in by_reason.items():
                lines += [f"  {skip.input}: {reason}" for skip in skips[:_SKIPS_SHOWN]]
                if more := sum(skip.count for skip in skips[_SKIPS_SHOWN:]):
                    lines.append(f"  and {more:,} more: {reason}")
        lines += [f"Missing values in {name!r}: {count:,}." for name, count in self.missing.items()]
        return "\n".join(lines + [f"Note: {note}" for note in self.notes])


def convert(
    source: Any,
    dest: Address,
    *,
    kind: str | None = None,
    compression: Compression | Mapping[str, Compression] = None,
    overwrite: bool = False,
    progress: bool = False,
    executor: Any = None,
    **options: Any,
) -> ConvertReport:
    """Convert a dataset into a new store, which appears only when it is complete.

    Args:
        source: A path, a pattern, a list of them, a known name (`"iris"`, `"mnist"`, `"fashion-mnist"`; an
            existing path wins), a dict of arrays, a data frame, a `Dataset` or a `Source`.
        dest: The store: `.zarr`, `.h5` or `.hdf5`.
        kind: What the paths hold, where it should not be recognised: `"csv"`, `"parquet"`, `"jsonl"`,
            `"iris"`, `"images"`, `"webdataset"`, `"idx"`, `"cifar10"`, `"npy"`, `"cw"` or `"store"`.
        compression: `None`, `"lz4"`, `"zstd"`, `"gzip"`, or a dict of them by column.
        overwrite: Replace a store at `dest`.
        progress: Show a progress bar on a terminal.
        executor: A `concurrent.futures.Executor` or a Dask `Client` that reads and decodes the source.
        options: Those of the source's kind, listed in docs/sources.md.
    """
    check_destination(dest, overwrite)
    check_executor(executor)
    check_compression(compression)
    try:
        request = identify(source, kind, options)
        sidecar = [local_path(options["sidecar"])] if options.get("sidecar") else []
        _check_apart([*request.paths, *sidecar], dest)
        with progress_bar(progress, "Reading the source", None):
            driver: Any = request.driver(options)
        while True:
            try:
                return _write(request, driver, dest, compression, overwrite, progress, executor)
            except WrongGuess as wrong:
                driver.widen(*wrong.args)
    except OSError as error:
        if isinstance(error, LumenStoreError):
            raise
        raise StorageError(f"{dest} was not written: {error}") from error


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


def _write(
    request: Request,
    driver: Any,
    dest: Address,
    compression: Compression | Mapping[str, Compression],
    overwrite: bool,
    progress: bool,
    executor: Any,
) -> ConvertReport:
    with progress_bar(progress, "Reading the source", None):
        described = driver.describe()
    info = described if isinstance(described, SourceInfo) else SourceInfo(described)
    rows, skipped = 0, []
    mode: Literal["overwrite", "create"] = "overwrite" if overwrite else "create"
    with (
        Writer(dest, info.columns, mode=mode, compression=compression, attrs=info.attrs) as writer,
        progress_bar(progress, "Converting", info.inputs) as advance,
        closing(
            outputs(driver.batches(), executor, threaded=getattr(driver, "in_threads", False) is True)
        ) as stream,
    ):
        for output in stream:
            if isinstance(output, Skipped):
                skipped.append(output)
                advance(output.count)
                continue
            writer.extend(output)
            rows += (count := len(next(iter(output.values()))))
            advance(count)
        left_out = sum(skip.count for skip in skipped)
        if info.inputs is not None and rows + left_out != info.inputs:
            raise InputError(
                f"The source has {info.inputs:,} inputs, but gave {rows:,} rows and skipped {left_out:,}, so "
                f"{dest} was not written. Did it change while it was read?"
            )
        provenance = {"kind": request.kind, **request.provenance(), **info.provenance, "skipped": left_out}
        writer._annotate(provenance, _marks(driver, info))
    missing = {name: count for name, count in info.missing.items() if count}
    return ConvertReport(
        Path(dest), request.kind, rows, info.columns, skipped, missing, [*request.notes, *info.notes]
    )


def _marks(driver: Any, info: SourceInfo) -> dict[str, Any]:
    split = info.columns.get("split")
    own = (
        {"split": {"kind": "split", "method": "source"}}
        if split and split.classes and not split.shape
        else {}
    )
    return {**own, **driver.marks} if isinstance(driver, DatasetSource) else own
