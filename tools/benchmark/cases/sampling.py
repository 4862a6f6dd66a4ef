"""Balanced, bucketed and packed epochs, against plain shuffled ones."""

from dataclasses import replace

from benchmark import system
from benchmark.bench import Bench
from benchmark.stores import label, ours


def balanced(bench: Bench) -> None:
    rows, rival = bench.rows("image", gb=2), "torch's `WeightedRandomSampler`"
    bench.title = f"Cached, {rows}, with a 99-to-1 label"
    for form in bench.formats:
        store = ours(bench, rows, form)
        ways = {label(form, way): way for way in ("shuffled", "balanced", "weighted")} | {
            f"{rival}, {form}": "torch"
        }
        ways[f"{rival}, row by row, {form}"] = "torch by rows"
        marked = store.job("sampling:add_rare_label")
        bench.compare(
            {
                name: store.job("sampling:cached", marked, way=way, seconds=bench.seconds(1))
                for name, way in ways.items()
            }
        )
        shuffled, balanced, weighted, by_torch, row_by_row = map(bench, ways)
        bench.find(form, "`Balanced` / `shuffle=True`", balanced / shuffled, at_least=0.5)
        bench.find(form, f"`Balanced` / {rival}", balanced / by_torch, at_least=5)
        bench.find(form, "the same, where torch fetches row by row", balanced / row_by_row)
        bench.find(form, "`Weighted` / `shuffle=True`", weighted / shuffled)
        bench.clear()


def balanced_large(bench: Bench) -> None:
    bench.title = "Cold, with a 99-to-1 label"
    large, many = (
        bench.rows("image", gb=1.3 * system.ram_bytes() / 1e9),
        bench.rows("narrow", count=100_000_000),
    )
    for form in bench.formats:
        for rows, about in ((large, "image rows, 1.3 times RAM"), (many, f"{many.count:,} narrow rows")):
            store = replace(ours(bench, rows, form), cap=bench.seconds(6))
            marked = store.job("sampling:add_rare_label")
            ways = {label(form, f"{way}, {rows.kind}"): way for way in ("shuffled", "balanced")}
            bench.compare(
                {name: store.job("sampling:cold", marked, way=way) for name, way in ways.items()}, repeats=1
            )
            shuffled, balanced = ways
            bench.find(form, f"{about}: `Balanced` / `shuffle=True`", bench(balanced) / bench(shuffled))
            bench.find(form, f"{about}: peak memory, MB", bench(balanced, "peak_mb"), at_most=662)
            bench.clear()


def text(bench: Bench) -> None:
    rows = bench.rows("tokens", gb=1)
    bench.title = f"Cached, {rows} (50 to 500 `int32`)"
    for form in bench.formats:
        store = ours(bench, rows, form)
        ways = {label(form, way): way for way in ("shuffled", "bucketed", "fixed", "packed", "separated")}
        copied = store.job("sampling:copy_packed")
        bench.compare(
            {
                name: store.job("sampling:cached", copied, way=way, seconds=bench.seconds(1))
                for name, way in ways.items()
            }
        )
        shuffled, bucketed, fixed, packed, separated = ways
        bench.find(form, "`bucket_by` / `shuffle=True`", bench(bucketed) / bench(shuffled), at_least=0.7)
        bench.find(form, "`bucket_by`: padding, %", 100 * bench(bucketed, "padding")[:1], at_most=5)
        bench.find(
            form, "`pack_sequences` / a fixed-shape column", bench(packed) / bench(fixed), at_least=0.7
        )
        bench.find(form, "the same with a `separator`", bench(separated) / bench(fixed))
        bench.clear()
