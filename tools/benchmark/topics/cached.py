"""Shuffled epochs of uncompressed stores that are in the page cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, peers, stores, timing
from benchmark.race import BATCH, MOST_MB, Bench, Case, Race, Rival, each
from benchmark.rows import Rows

BLOCK_BYTES = 4 << 20  # What the flat map gathers in one call, in whole batches.


def write_flat(folder: Path, rows: Rows) -> None:
    folder.mkdir()
    with (folder / "data").open("wb") as data, (folder / "label").open("wb") as label:
        for block in rows.blocks():
            data.write(block["data"])
            label.write(block["label"])


def flat_map(folder: Path, rows: Rows, threads: int) -> Iterator[float]:
    """Permute the rows, and gather them from one map of each column into buffers that no one gets."""
    # As plain arrays, since the memmap class adds Python code to each call.
    data = np.asarray(np.memmap(folder / "data", rows.dtype, "r")).reshape(-1, *rows.shape)
    label = np.asarray(np.memmap(folder / "label", np.int64, "r"))
    step = BATCH * max(1, BLOCK_BYTES // (BATCH * rows.cell_bytes))
    cells = machine.aligned((threads, step, *rows.shape), rows.dtype)
    labels = machine.aligned((threads, step), label.dtype)
    rng = np.random.default_rng(0)

    def gather(order: np.ndarray, thread: int) -> int:
        share = np.array_split(order, threads)[thread]
        for start in range(0, len(share), step):
            numbers = share[start : start + step]
            # With the default mode, `take` fills a buffer of its own first.
            data.take(numbers, axis=0, out=cells[thread, : len(numbers)], mode="clip")
            label.take(numbers, out=labels[thread, : len(numbers)], mode="clip")
        return len(share)

    def epoch() -> float:
        work = partial(gather, rng.permutation(rows.count))
        return work(0) if threads == 1 else timing.on_each_core(work)

    return timing.repeated(epoch)


def _flat(bench: Bench, rows: Rows, threads: int) -> partial:
    folder = machine.warm(bench.kept(f"{rows}-flat", partial(write_flat, rows=rows)))
    return partial(flat_map, folder, rows, threads)


def shuffle(bench: Bench, kind: str, at_least: float) -> Race:
    rows = stores.sized(bench, kind)
    limit = Rival("a flat map", _flat(bench, rows, machine.CORES), at_least)
    ours = each(stores.cached(bench, rows), stores.shuffled, rows)
    return Race(ours, [limit, *peers.loaders(bench, rows)], MOST_MB)


def exact(bench: Bench) -> Race:
    rows = stores.sized(bench, "image")
    limit = Rival("one thread on a flat map", _flat(bench, rows, 1), 1.2)
    return Race(each(stores.cached(bench, rows), stores.shuffled, rows, "exact"), [limit], MOST_MB)


def write_parts(folder: Path, rows: Rows, count: int) -> None:
    folder.mkdir()
    for number, block in enumerate(rows.blocks(-(-rows.count // count))):
        stores.write(folder / f"{number:03}{folder.suffix}", rows, [block])


def concatenated(folder: Path, rows: Rows) -> Iterator[float]:
    return stores.served(
        ls.concat([ls.open(part) for part in sorted(folder.glob(f"*{folder.suffix}"))]), rows
    )


def joined(bench: Bench) -> Race:
    rows = stores.sized(bench, "image")
    count = bench.size(300, least=3)
    parts = stores.in_each_format(bench, f"{rows}-in-{count}", partial(write_parts, rows=rows, count=count))
    whole = Rival("one store", each(stores.cached(bench, rows), stores.shuffled, rows), 0.8)
    return Race(each(parts, concatenated, rows), [whole], MOST_MB)


def new_readers(path: Path) -> Iterator[float]:
    def epoch() -> int:
        with ls.open(path) as dataset:
            return timing.count(ls.DataLoader(dataset, BATCH, shuffle=True))

    return timing.repeated(epoch)


def first_epoch(bench: Bench) -> Race:
    rows = stores.sized(bench, "image")
    paths = stores.cached(bench, rows)
    return Race(
        each(paths, new_readers), [Rival("a later epoch", each(paths, stores.shuffled, rows), 0.6)], MOST_MB
    )


CASES = [
    Case("images", "28 × 28 images, cached", partial(shuffle, kind="image", at_least=1.3), published=True),
    Case("wide", "224 × 224 × 3 images, cached", partial(shuffle, kind="wide", at_least=1.0), published=True),
    Case("narrow", "16 floats, cached", partial(shuffle, kind="narrow", at_least=3.5), published=True),
    Case("exact", '28 × 28 images, with `shuffle="exact"`', exact),
    Case("joined", "28 × 28 images, in 300 joined stores", joined),
    Case("first-epoch", "The first epoch of a new reader", first_epoch),
]
