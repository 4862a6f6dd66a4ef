"""Windows for forecasting, and marking with many strata."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label, ours
from benchmark.worker import Job


def windows(bench: Bench) -> None:
    rows, rival = bench.rows("narrow", count=10_000_000), "`sliding_window_view`"
    budget = rows.count * rows.cell_bytes // 10
    bench.title = f"Windows of 96 + 24 rows over {rows}"
    for form in bench.formats:
        store, held, marking = ours(bench, rows, form), label(form, "memory"), label(form, "marking")
        bench.compare(
            {
                rival + form: store.job("series:by_numpy"),
                label(form): store.job("series:cached", seconds=bench.seconds(1)),
            }
        )
        arguments = {
            "path": bench.folder / f"strata{FORMATS[form]}",
            "count": max(int(500_000 * bench.scale), 50_000),
        }
        jobs = {
            held: store.job("series:memory", budget=budget),
            marking: Job("series:mark_many_strata", arguments),
        }
        bench.compare(jobs, repeats=1)
        bench.find(
            form, f"`shuffle=True`, cached / {rival}", bench(label(form)) / bench(rival + form), at_least=0.7
        )
        bench.find(
            form,
            "memory added / a `memory` of a tenth of the store",
            bench(held, "added_mb") * 1e6 / budget,
            at_most=1,
        )
        bench.find(
            form, "grouped `mark_folds`, 5,000 strata: bytes a row", bench(marking, "bytes_a_row"), at_most=60
        )
        bench.clear()
