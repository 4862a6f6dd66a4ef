"""Shuffled epochs from the disk."""

import numpy as np

from benchmark import system
from benchmark.bench import Bench
from benchmark.rows import Rows
from benchmark.stores import label, ours, peer

DEFAULT_MEMORY_MB = 512
EPOCHS = 3


def fits_ram(bench: Bench) -> None:
    rows = bench.rows("image", gb=4)
    bench.title = f"Cold, {rows}"
    for form in bench.formats:
        store, disk = ours(bench, rows, form), f"sequential read, {form}"
        # A store that fits in RAM is read through the page cache, so that its later epochs need no disk.
        cached = f"sequential read into the cache, {form}"
        bench.compare(
            {
                disk: store.job("disk:sequential"),
                cached: store.job("disk:sequential", direct=False),
                label(form): store.checked("streams:cold"),
            }
        )
        bench.find(
            form,
            "`shuffle=True` / sequential read into the cache",
            bench(label(form)) / bench(cached),
            at_least=0.5,
        )
        bench.find(form, "`shuffle=True` / sequential direct read", bench(label(form)) / bench(disk))
        bench.find(form, "peak memory, MB", bench(label(form), "peak_mb"), at_most=700)
        bench.clear()


def large(bench: Bench, kind: str = "image") -> None:
    """One store at a time, since two may not fit the disk."""
    rows = bench.rows(kind, gb=1.3 * system.ram_bytes() / 1e9)
    bench.title = f"Cold, {rows}, {rows.count * rows.row_bytes / system.ram_bytes():.2g} times RAM"
    if bench.peers:
        store = peer(bench, rows, "annbatch", cap=2)
        bench.compare(
            {
                "sequential read, annbatch's store": store.job("disk:sequential"),
                "annbatch, direct": store.checked("streams:cold", direct=True),
                "annbatch, buffered": store.checked("streams:cold", direct=False),
            }
        )
        bench.clear()
    for form in bench.formats:
        _stream(bench, rows, form)
        bench.clear()


def _stream(bench: Bench, rows: Rows, form: str) -> None:
    store, disk = ours(bench, rows, form), f"sequential read, {form}"
    whole, train, valid, slow = (
        label(form, part) for part in ("", "training fold", "validation fold", "5 ms steps")
    )
    held = label(form, "memory")
    random, runs = (store.job("folds:mark", method=method) for method in ("random", "runs"))
    bench.compare(
        {
            disk: store.job("disk:sequential"),
            whole: store.checked("streams:cold"),
            train: store.checked("streams:cold", random, fold=("random", "train")),
        }
    )
    bench.compare(
        {
            held: store.job("streams:memory", epochs=EPOCHS),
            valid: store.checked("streams:cold", runs, fold=("runs", "valid")),
            # Long enough to pass from one window to the next twice, if each had half of the budget.
            slow: store.job("streams:slow_consumer", seconds=bench.seconds(15)),
        },
        repeats=1,
    )
    bench.find(form, "`shuffle=True` / sequential direct read", bench(whole) / bench(disk), at_least=0.7)
    if bench.peers:
        best = bench.fastest(["annbatch, direct", "annbatch, buffered"])
        bench.find(form, f"`shuffle=True` / {best}", bench(whole) / np.median(bench(best)), at_least=3)
    peak = bench(held, "peak_mb")
    bench.find(form, f"peak memory over {EPOCHS} epochs, MB", peak, at_most=DEFAULT_MEMORY_MB + 150)
    bench.find(form, "that peak / the first epoch's", peak / bench(held, "first_peak_mb"), at_most=1.05)
    share = bench(train, "rows") / rows.count
    ratio = bench(train) / (bench(whole) * share)
    bench.find(form, "random training fold / (whole store × its share)", ratio, at_least=0.85)
    ratio = bench(valid, "read_bytes") / (bench(valid, "rows") * rows.row_bytes)
    bench.find(form, "validation fold of runs: bytes read / its own", ratio, at_most=1.2)
    if rows.kind != "wide":  # A batch of those every 5 ms is more than the disk can read.
        bench.find(form, "5 ms steps: time waiting, %", 100 * bench(slow, "waiting"), at_most=2)
        bench.find(form, "5 ms steps: longest wait, ms", bench(slow, "longest_ms"))


def compressed(bench: Bench) -> None:
    rows = bench.rows("image", gb=1.5)
    bench.title = f"Compressed, {rows}"
    for codec in ("lz4", "zstd"):
        for form in bench.formats:
            _decode(bench, rows, form, codec)
            bench.clear()


def _decode(bench: Bench, rows: Rows, form: str, codec: str) -> None:
    store = ours(bench, rows, form, codec)
    cached, cold, direct = (label(form, f"{codec}, {how}") for how in ("cached", "cold", "direct"))
    bare, disk, counted = (
        f"{work}, {form}, {codec}" for work in ("decode and shuffle", "sequential read", "decodes")
    )
    # In two groups, since a cold run empties the cache.
    bench.compare(
        {bare: store.job("codecs:shuffled"), cached: store.job("streams:cached", seconds=bench.seconds(0.7))}
    )
    bench.compare(
        {
            disk: store.job("disk:sequential"),
            cold: store.checked("streams:cold"),
            direct: store.checked("streams:cold", access="direct"),
        }
    )
    bench.compare({counted: store.job("codecs:count")}, repeats=1)
    limit = np.minimum(np.median(bench(bare)), bench(disk))
    target = {"lz4": 0.7, "zstd": 0.8}[codec]
    bench.find(form, f"{codec}, cached / decode and shuffle", bench(cached) / bench(bare), at_least=target)
    bench.find(form, f"{codec}, cold / that, or the disk if slower", bench(cold) / limit)
    bench.find(form, f'{codec}, cold, `access="direct"` / the same', bench(direct) / limit)
    bench.find(form, f"{codec}: decodes of an image chunk an epoch", bench(counted, "decodes"))
