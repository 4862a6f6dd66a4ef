"""Our stores of the common rows, and the contender that most cases enter."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import lumen_store as ls
from benchmark import machine, timing
from benchmark.race import BATCH, FORMATS, Bench
from benchmark.rows import CLASSES, Rows

CACHED_BYTES = 1_000_000_000  # Twice a loader's default `memory`, and far more than a processor's cache.


def sized(bench: Bench, kind: str, size: int = CACHED_BYTES) -> Rows:
    return Rows(kind, bench.size(size // Rows(kind, 0).cell_bytes))


def write(path: Path, rows: Rows, blocks: Iterable[Mapping] | None = None, **options) -> None:
    columns = {"data": ls.Column(rows.dtype, rows.shape), "label": ls.Column("int64", classes=CLASSES)}
    with ls.Writer(path, columns, **options) as writer:
        for block in blocks or rows.blocks():
            writer.extend(block)


def in_each_format(bench: Bench, name: str, make: Callable[[Path], object]) -> dict[str, Path]:
    """Return a kept store in each format, in the page cache."""
    return {form: machine.warm(bench.kept(name + suffix, make)) for form, suffix in FORMATS.items()}


def cached(bench: Bench, rows: Rows, compression: str | None = None) -> dict[str, Path]:
    make = partial(write, rows=rows, compression=compression)
    return in_each_format(bench, f"{rows}-{compression or 'raw'}", make)


def shuffled(path: Path, rows: Rows, shuffle: bool | str = True) -> Iterator[float]:
    return served(ls.open(path), rows, shuffle)


def served(dataset: ls.Dataset, rows: Rows, shuffle: bool | str = True) -> Iterator[float]:
    loader = ls.DataLoader(dataset, BATCH, shuffle=shuffle)
    rows.check(next(iter(loader)))

    def epoch() -> int:
        assert timing.count(loader) == rows.count, "An epoch lost or repeated rows."
        return rows.count

    return timing.repeated(epoch)
