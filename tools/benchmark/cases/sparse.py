"""Shuffled sparse rows, against annbatch on its own layout."""

from typing import Any

import numpy as np

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job

# Rows a chunk, and whether they are compressed: what annbatch writes by default, and what it reads fastest.
LAYOUTS = {"annbatch": (64, True), "annbatch, large raw chunks": (512, False)}


def shuffled(bench: Bench) -> None:
    count = max(int(150_000 * bench.scale), 4096)
    bench.title = f"{count:,} sparse rows of about 1,500 counts among 30,000"
    peers = LAYOUTS if bench.peers else {}
    stores = {label(form): (FORMATS[form], None) for form in bench.formats}
    stores |= {name: (f"-annbatch-{layout[0]}.zarr", layout) for name, layout in peers.items()}

    def job(function: str, suffix: str, peer: tuple[int, bool] | None, **options: Any) -> Job:
        where = {"path": bench.folder / f"sparse-{count}{suffix}", "count": count, "peer": peer}
        environment = "annbatch" if peer else None
        return Job(
            f"sparse:{function}", where | options, environment, [Job("sparse:write", where, environment)]
        )

    for state, options in (("cached", {"seconds": bench.seconds(1)}), ("cold", {})):
        bench.compare({f"{name}, {state}": job(state, *store, **options) for name, store in stores.items()})
        for form in bench.formats if peers else ():
            best = np.median(bench(bench.fastest([f"{name}, {state}" for name in peers])))
            measure = f"`shuffle=True`, {state} / annbatch on the faster of its layouts"
            bench.find(form, measure, bench(label(form, state)) / best, at_least=1.5)
    bench.clear()
