"""Shuffled epochs that come from the disk.

A store that is larger than RAM is read past the page cache. `access="direct"` reads a smaller one in the same way,
so most cases use that on 4 GB. The optional ones confirm it with the default `access` on 1.3 times RAM.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, peers, stores, timing
from benchmark.race import BATCH, FORMATS, MOST_MB, Bench, Case, Race, Rival, each
from benchmark.rows import Rows, row_numbers

SMALL_BYTES = 4_000_000_000
LARGE_BYTES = int(1.3 * machine.RAM_BYTES)
# Ways to read in order: the reads in flight, and the bytes of each.
WAYS = [(2, 16 << 20), (4, 4 << 20), (16, 4 << 20), (16, 1 << 20), (64, 1 << 20), (128, 256 << 10)]
TRIAL_BYTES = 500_000_000
STRETCHES = 100  # Mixing is judged as if the store were sorted by this many classes.


def _bytes_a_second(path: Path, way: tuple[int, int], most: float = math.inf) -> float:
    depth, size = way
    descriptors = [os.open(file, os.O_RDONLY | os.O_DIRECT) for file in machine.files(path)]
    blocks = [(one, at) for one in descriptors for at in range(0, os.fstat(one).st_size, size)]
    queue = iter(blocks[: int(min(most / size, len(blocks)))])
    buffers = machine.aligned(way, np.uint8)

    def read(buffer: np.ndarray) -> int:
        return sum(os.preadv(descriptor, [buffer], at) for descriptor, at in queue)

    with ThreadPoolExecutor(depth) as pool:
        rate = timing.once(lambda: sum(pool.map(read, buffers)))
    for descriptor in descriptors:
        os.close(descriptor)
    return rate


def sequential(path: Path, rows: Rows) -> Iterator[float]:
    """Read a store's files from start to end, past the page cache, in the fastest of several ways."""
    _bytes_a_second(path, WAYS[0], TRIAL_BYTES)  # Or the later trials would gain from any cache in the disk.
    best = max(WAYS, key=lambda way: _bytes_a_second(path, way, TRIAL_BYTES))
    while True:
        yield _bytes_a_second(path, best) * rows.count / machine.stored_bytes(path)


def cold(path: Path, rows: Rows, access: str, balanced: bool = False) -> Iterator[float]:
    """Time a new reader's epoch from `open` on, with nothing in the page cache."""

    def epoch() -> int:
        with ls.open(path, access=access) as dataset:
            if balanced:  # An epoch that takes two seconds for each GB is far too slow to wait for.
                loader = ls.DataLoader(dataset, BATCH, sampling=ls.Balanced("label"))
                return timing.count(loader, seconds=rows.count * rows.cell_bytes / 5e8)
            return timing.count(ls.DataLoader(dataset, BATCH, shuffle=True))

    ls.open(path).close()  # The library puts off imports until their first use.
    while True:
        machine.evict(path)
        before = machine.disk_bytes()
        rate = timing.once(epoch)
        fetched = machine.disk_bytes() - before
        assert balanced or fetched > 0.95 * rows.count * rows.cell_bytes, "Rows did not come from the disk."
        yield rate


def _stores(bench: Bench, size: int) -> tuple[Rows, dict[str, Path]]:
    rows = stores.sized(bench, "image", size)
    forms = ["Zarr"] if size == LARGE_BYTES else FORMATS  # Two of that size may not fit the disk.
    make = partial(stores.write, rows=rows)
    return rows, {form: bench.kept(f"{rows}-raw{FORMATS[form]}", make) for form in forms}


def shuffle(bench: Bench, size: int, access: str, at_least: float) -> Race:
    rows, paths = _stores(bench, size)
    rivals = [Rival("a sequential direct read", each(paths, sequential, rows), at_least)]
    if access == "direct":
        rivals.append(peers.annbatch_from_disk(bench, rows))
    return Race(each(paths, cold, rows, access), rivals, MOST_MB, rounds=3, warm_up=False)


def balanced(bench: Bench, size: int, access: str) -> Race:
    rows, paths = _stores(bench, size)
    plain = Rival("`shuffle=True`", each(paths, cold, rows, access), 0.5)
    return Race(each(paths, cold, rows, access, balanced=True), [plain], MOST_MB, rounds=2, warm_up=False)


def _variety(batches: Iterator[np.ndarray], rows: Rows) -> float:
    """Return from how many stretches of the store a batch draws: the mean perplexity of every 50th batch."""
    perplexities = []
    for numbers in islice(batches, 0, None, 50):
        shares = np.unique_counts(numbers * STRETCHES // rows.count).counts / len(numbers)
        perplexities.append(np.exp(-(shares * np.log(shares)).sum()))
    return float(np.mean(perplexities))


def our_variety(path: Path, rows: Rows) -> Iterator[float]:
    loader = ls.DataLoader(ls.open(path, access="direct"), BATCH, shuffle=True)
    while True:
        yield _variety((row_numbers(batch["data"]) for batch in loader), rows)


def full_variety(rows: Rows) -> Iterator[float]:
    rng = np.random.default_rng(0)
    while True:
        yield _variety(iter(np.split(rng.permutation(rows.count), range(BATCH, rows.count, BATCH))), rows)


def mixing(bench: Bench) -> Race:
    rows, paths = _stores(bench, SMALL_BYTES)
    full = Rival("a full permutation", partial(full_variety, rows))
    return Race(each(paths, our_variety, rows), [full], rounds=1, warm_up=False)


CASES = [
    Case(
        "beyond-ram",
        "28 × 28 images, from the disk",
        partial(shuffle, size=SMALL_BYTES, access="direct", at_least=0.8),
        published=True,
    ),
    Case(
        "cold",
        "The first epoch of a cold store",
        partial(shuffle, size=SMALL_BYTES, access="auto", at_least=0.7),
    ),
    Case(
        "balanced",
        "`Balanced`, from the disk",
        partial(balanced, size=SMALL_BYTES, access="direct"),
        published=True,
    ),
    Case("mixing", "The variety of a batch from a sorted store", mixing),
    Case(
        "beyond-ram-full",
        "28 × 28 images, 1.3 times RAM",
        partial(shuffle, size=LARGE_BYTES, access="auto", at_least=0.8),
        optional=True,
    ),
    Case(
        "balanced-full",
        "`Balanced`, 1.3 times RAM",
        partial(balanced, size=LARGE_BYTES, access="auto"),
        optional=True,
    ),
]
