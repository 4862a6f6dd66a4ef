"""What could slow the read path down: many stores, and Python's lock."""

from dataclasses import replace

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label, ours

PARTS = 300


def many_stores(bench: Bench) -> None:
    rows = bench.rows("image", gb=2)
    bench.title = f"Cached, {rows}, in {PARTS} stores"
    for form in bench.formats:
        one = ours(bench, rows, form)
        many = replace(
            one, path=bench.path(rows, f"-{form}-parts"), options={"parts": (PARTS, FORMATS[form])}
        )
        stores = {label(form, "one store"): one, label(form, "concat"): many}
        bench.compare(
            {name: store.job("streams:cached", seconds=bench.seconds(1.5)) for name, store in stores.items()}
        )
        ratio = bench(label(form, "concat")) / bench(label(form, "one store"))
        bench.find(form, "`concat` / one store", ratio, at_least=0.7)
        bench.clear()


def python_lock(bench: Bench) -> None:
    bench.title = "Python's lock, on cached image rows"
    few, many, rival = bench.rows("image", count=60_000), bench.rows("image", gb=2), "torch's loader"
    seconds = bench.seconds(2)
    jobs = {
        label(form, "workers"): ours(bench, few, form).job(
            "python:transformed", seconds=seconds, by_torch=False
        )
        for form in bench.formats
    }
    jobs[rival] = ours(bench, few, bench.formats[0]).job("python:transformed", seconds=seconds, by_torch=True)
    bench.compare(jobs)
    for form in bench.formats:
        ratio = bench(label(form, "workers")) / bench(rival)
        bench.find(form, f"a pure-Python transform, `workers=2` / {rival} with 2", ratio, at_least=1)
        bench.compare({label(form): ours(bench, many, form).job("python:lock_share", seconds=2 * seconds)})
        bench.find(form, "CPU time that holds the lock, %", 100 * bench(label(form), "share"), at_most=5)
