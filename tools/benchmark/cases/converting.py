"""Converters against the libraries that they read with."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job


def csv(bench: Bench) -> None:
    _table(bench, "CSV", ".csv", 2e9, at_most=2.5)


def jsonl(bench: Bench) -> None:
    _table(bench, "JSON Lines", ".jsonl", 1e9, at_most=3)


def _table(bench: Bench, what: str, suffix: str, full_size: float, at_most: float) -> None:
    rows, size = bench.rows("narrow"), int(full_size * bench.scale)
    bench.title = f"Converting {size / 1e9:.2g} GB of {what}"
    file = bench.path(rows, f"-{size}{suffix}")
    needs = [Job("tables:write", {"rows": rows, "file": file, "size": size})]
    jobs = {"pyarrow": Job("tables:read", {"file": file}, needs=needs)}
    for form in bench.formats:
        arguments = {"rows": rows, "file": file, "path": file.with_suffix(FORMATS[form])}
        jobs[label(form)] = Job("tables:convert", arguments, needs=needs)
    bench.compare(jobs)
    for form in bench.formats:
        ratio = bench(label(form), "seconds") / bench("pyarrow", "seconds")
        bench.find(form, "time / pyarrow's time to read it", ratio, at_most=at_most)
        bench.find(form, "peak memory, MB", bench(label(form), "peak_mb"), at_most=1000)


def images(bench: Bench) -> None:
    bench.title = "Converting a folder of images"
    for what, rows, suffix in (
        ("JPEG 224 × 224 × 3", bench.rows("wide", count=5_000), ".jpg"),
        ("PNG 28 × 28", bench.rows("image", count=30_000), ".png"),
    ):
        folder = bench.path(rows, "-files")
        needs = [Job("images:write", {"rows": rows, "folder": folder, "suffix": suffix})]
        jobs = {
            f"Pillow in {pool}, {what}": Job(
                "images:decode", {"folder": folder, "processes": flag}, needs=needs
            )
            for pool, flag in (("threads", False), ("processes", True))
        }
        bare = list(jobs)
        for form in bench.formats:
            arguments = {"rows": rows, "folder": folder, "path": folder.with_suffix(FORMATS[form])}
            jobs[label(form, what)] = Job("images:convert", arguments, needs=needs)
            if suffix == ".png":  # Such small images spend their time in Python, under its lock.
                jobs[label(form, f"{what}, processes")] = Job(
                    "images:convert", {**arguments, "processes": True}, needs=needs
                )
        bench.compare(jobs)
        for form in bench.formats:
            ratio = bench(label(form, what)) / bench(bench.fastest(bare))
            bench.find(form, f"{what} / bare Pillow on all cores", ratio, at_least=0.8)
            if suffix == ".png":
                ratio = bench(label(form, f"{what}, processes")) / bench(bench.fastest(bare))
                bench.find(form, f"{what}, with `--workers` / the same", ratio, at_least=0.8)
