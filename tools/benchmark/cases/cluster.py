"""Conversion to many stores on Dask, whose data must not pass through the calling process."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job

SOURCES = {"Parquet": "source-parquet", "a store": "source.zarr", "a .npy file": "source.npy"}


def cluster(bench: Bench) -> None:
    rows = max(int(1_000_000 * bench.scale), 1000)
    bench.title = f"Converting {rows / 1e6:.2g} GB to many stores on Dask"
    making = Job("cluster:make", {"folder": bench.folder, "rows": rows})
    jobs = {
        label(form, source): Job(
            "cluster:convert",
            {"source": bench.folder / name, "pattern": bench.folder / "parts" / f"*{FORMATS[form]}"},
            needs=[making],
        )
        for form in bench.formats
        for source, name in SOURCES.items()
    }
    bench.compare(jobs, repeats=1)
    for form in bench.formats:
        for source in SOURCES:
            share = bench(label(form, source), "percent")
            bench.find(form, f"{source}: bytes through the calling process / the data, %", share, at_most=1)
