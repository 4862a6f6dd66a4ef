"""The writer, with its checksums and fsync."""

from dataclasses import replace

from benchmark.bench import Bench
from benchmark.stores import Store, label, ours, peer
from benchmark.worker import Job


def write(bench: Bench) -> None:
    rows, few = bench.rows("image", gb=2), bench.rows("image", count=200_000)
    quarter = replace(rows, count=rows.count // 4)
    bench.title = f"Writing {rows}"

    def job(function: str, store: Store) -> Job:
        # Away from the stores that other cases keep, since each run deletes its own.
        store = replace(store, path=store.path.with_stem("written"))
        return Job(f"writes:{function}", {"store": store}, store.environment)

    jobs = {"plain write": job("plain", Store("flat", bench.path(rows, ""), rows))}
    for form in bench.formats:
        jobs[label(form, "extend")] = job("extend", ours(bench, rows, form))
        jobs[label(form, "extend a quarter")] = job("extend", ours(bench, quarter, form))
        jobs[label(form, "append")] = job("append", ours(bench, few, form))
    if bench.peers:
        jobs["LitData"] = job("append", peer(bench, few, "LitData", cap=0.2))
    bench.compare(jobs)
    for form in bench.formats:
        extend, append = label(form, "extend"), label(form, "append")
        bench.find(
            form, "`extend` / plain write with fsync", bench(extend) / bench("plain write"), at_least=0.7
        )
        growth = bench(extend, "peak_mb") / bench(label(form, "extend a quarter"), "peak_mb")
        bench.find(form, "`extend`: peak memory / that for a quarter of the rows", growth, at_most=1.05)
        if bench.peers:
            bench.find(form, "`append` / LitData's writer", bench(append) / bench("LitData"), at_least=5)
