"""Shuffled epochs of stores that are in the page cache."""

from dataclasses import replace

from benchmark.bench import Bench
from benchmark.rows import Rows
from benchmark.stores import PEERS, Store, label, ours, peer

# All stores must be cached at once, and LitData takes minutes to write millions of rows, so the slower
# peers get a smaller store. That can only help them.
SLOW = ("Lance", "LitData", "h5py + DataLoader", "zarr + DataLoader")
SMALL_BYTES, SMALL_ROWS = 250_000_000, 250_000


def images(bench: Bench) -> None:
    _against_all(bench, bench.rows("image", gb=2), of_map=0.8, of_peer=2)


def wide(bench: Bench) -> None:
    _against_all(bench, bench.rows("wide", gb=2), of_map=0.9, of_peer=2)


def narrow(bench: Bench) -> None:
    _against_all(bench, bench.rows("narrow", count=10_000_000), of_map=None, of_peer=1)


def _against_all(bench: Bench, rows: Rows, *, of_map: float | None, of_peer: float) -> None:
    bench.title = f"Cached, {rows}"
    seconds = bench.seconds(0.7)
    jobs = {"flat map": Store("flat", bench.path(rows, "-flat"), rows).job("limits:take", seconds=seconds)}
    for form in bench.formats:
        jobs[label(form)] = ours(bench, rows, form).job("streams:cached", seconds=seconds)
    small = replace(rows, count=min(rows.count, SMALL_ROWS, SMALL_BYTES // rows.row_bytes))
    for name in PEERS if bench.peers else ():
        store = peer(bench, small if name in SLOW else rows, name)
        jobs[name] = store.job("streams:cached", seconds=seconds)
    bench.compare(jobs)
    for form in bench.formats:
        rate = bench(label(form))
        bench.find(form, "`shuffle=True` / flat map", rate / bench("flat map"), at_least=of_map)
        if bench.peers:
            best = bench.fastest(list(PEERS))
            bench.find(form, f"`shuffle=True` / fastest peer ({best})", rate / bench(best), at_least=of_peer)


def tokens(bench: Bench) -> None:
    rows, rival = bench.rows("tokens", gb=0.5), "Hugging Face datasets"
    bench.title = f"Cached, {rows} (50 to 500 `int32`)"
    seconds = bench.seconds(0.7)
    jobs = {
        label(form): ours(bench, rows, form).job("streams:cached", seconds=seconds) for form in bench.formats
    }
    if bench.peers:
        jobs[rival] = peer(bench, rows, rival).job("streams:cached", seconds=seconds)
    bench.compare(jobs)
    for form in bench.formats:
        if bench.peers:
            bench.find(form, f"`shuffle=True` / {rival}", bench(label(form)) / bench(rival), at_least=1)
        else:
            bench.find(form, "`shuffle=True`, rows/s", bench(label(form)))
