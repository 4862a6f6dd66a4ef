"""Very many rows, columns, files and ranks."""

from dataclasses import replace

from benchmark.bench import FORMATS, Bench
from benchmark.stores import Store, label, ours
from benchmark.worker import Job


def many_rows(bench: Bench) -> None:
    rows = bench.rows("narrow", count=100_000_000)
    bench.title = f"{rows.count:,} narrow rows"
    for form in bench.formats:
        store, tenth = ours(bench, rows, form), ours(bench, replace(rows, count=rows.count // 10), form)
        mark, mark_tenth, first = (label(form, work) for work in ("mark", "mark a tenth", "first batch"))
        bench.compare(
            {
                mark: store.job("folds:mark", method="random", stratify="label"),
                mark_tenth: tenth.job("folds:mark", method="random", stratify="label"),
                first: store.job("folds:first_batch"),
            }
        )
        bench.find(form, "`open`, cold, ms", bench(first, "open_ms"), at_most=50)
        bench.find(form, "first shuffled batch of a fold, cold, s", bench(first, "seconds"), at_most=2)
        bench.find(form, "stratified `mark_folds`: peak memory, MB", bench(mark, "peak_mb"), at_most=1000)
        ratio = bench(mark, "seconds") / bench(mark_tenth, "seconds")
        bench.find(form, "stratified `mark_folds`: time / that for a tenth", ratio, at_most=12)
        bench.clear()


def handles(bench: Bench) -> None:
    bench.title = "With 256 open files"
    columns, chunk_rows = 1000, 8
    for form in bench.formats:
        path = bench.folder / f"columns{FORMATS[form]}"
        arguments = {"path": path, "columns": columns, "count": int(20_000 * bench.scale)}
        bench.compare({label(form): Job("handles:many_columns", arguments)}, repeats=1)
        bench.find(
            form, f"{columns:,} columns: write and two epochs, s", bench(label(form), "seconds"), works=True
        )
    if "Zarr" in bench.formats:
        files = max(int(100_000 * bench.scale), 1000)
        rows = replace(bench.rows("image"), count=files * chunk_rows)
        store, name = Store("lumen", bench.path(rows, "-unsharded.zarr"), rows), label("Zarr", "chunk files")
        needs = [Job("handles:write_chunk_files", {"store": store, "chunk_rows": chunk_rows})]
        bench.compare({name: Job("handles:many_files", {"store": store}, needs=needs)}, repeats=1)
        bench.find("Zarr", f"{files:,} chunk files: two epochs, s", bench(name, "seconds"), works=True)


def plan(bench: Bench) -> None:
    rows, ranks = bench.rows("image", count=1_000_000_000), 512
    bench.title = f"Planning {rows.count:,} rows on {ranks} ranks"
    bench.compare({"planner": Job("plans:plan", {"rows": rows, "ranks": ranks})})
    bench.find("", "time on a rank, s", bench("planner", "seconds"), at_most=2)
    bench.find("", "peak memory on a rank, MB", bench("planner", "peak_mb"), at_most=200)
