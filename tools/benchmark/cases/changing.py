"""Changes to a store: the small ones must not grow with its images, and erasing must keep up with a copy."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job

ROWS, WIDTH = 20_000, 100_000


def changes(bench: Bench) -> None:
    width = max(int(WIDTH * bench.scale), 10)
    bench.title = f"Changing a store of {ROWS * width / 1e9:.2g} GB"
    jobs = {}
    for form in bench.formats:
        for size, cell_bytes in (("small", width // 10), ("large", width)):
            store = {"path": bench.folder / f"{size}{FORMATS[form]}"}
            making = Job("changes:make", store | {"rows": ROWS, "cell_bytes": cell_bytes})
            for function in ("edit", "delete", *["copy"] * (size == "large")):
                jobs[label(form, f"{function}, {size}")] = Job(f"changes:{function}", store, needs=[making])
    bench.compare(jobs)
    for form in bench.formats:
        edits = [label(form, f"edit, {size}") for size in ("large", "small")]
        for metric, what in (("update", "updating 20 labels"), ("tag", "tagging"), ("rename", "renaming")):
            growth = bench(edits[0], metric) / bench(edits[1], metric)
            bench.find(form, f"{what}: time / that with a tenth of the pixels", growth, at_most=1.2)
        bench.find(form, "updating 20 labels, ms", 1000 * bench(edits[0], "update"))
        large, small = (label(form, f"delete, {size}") for size in ("large", "small"))
        ratio = bench(large) / bench(label(form, "copy, large"))
        bench.find(form, "`delete_rows` / a plain copy with fsync", ratio, at_least=0.7)
        growth = bench(large, "peak_mb") / bench(small, "peak_mb")
        bench.find(form, "`delete_rows`: peak memory / that for a tenth", growth, at_most=1.2)
