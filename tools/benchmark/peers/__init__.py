"""Other libraries, each in its fastest form. They run in environments that lack lumen-store."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path

from benchmark import machine, timing
from benchmark.race import Bench, Rival, kept
from benchmark.rows import Rows

TURN_SECONDS = 0.4
# By name: a module here with `write(path, rows)` and `loader(path, rows)`, and its environment.
LOADERS = {
    "annbatch": ("annbatch", "annbatch"),
    "Hugging Face datasets": ("datasets", "arrow"),
    "Lance": ("lance", "arrow"),
    "LitData": ("litdata", "litdata"),
}
SLOW_ROWS = 300_000  # LitData writes rows one by one. Fewer rows make no peer slower.


def loaders(bench: Bench, rows: Rows) -> list[Rival]:
    rivals = []
    for name, (module, environment) in LOADERS.items():
        own = Rows(rows.kind, min(rows.count, SLOW_ROWS)) if module == "litdata" else rows
        rivals.append(
            Rival(name, partial(served, module, bench.folder, own), peer=True, environment=environment)
        )
    return rivals


def annbatch_from_disk(bench: Bench, rows: Rows) -> Rival:
    contender = partial(served, "annbatch", bench.folder, rows, direct=True)
    return Rival("annbatch", contender, peer=True, environment="annbatch")


def served(module: str, folder: Path, rows: Rows, **options) -> Iterator[float]:
    """Yield rows a second. A turn goes on where the last one ended, so that a slow peer pays for no start."""
    peer = import_module(f"{__name__}.{module}")
    path = kept(folder / f"{rows}-{module}", partial(peer.write, rows=rows))
    if options.get("direct"):
        machine.evict(path)
    else:
        machine.warm(path)
    epoch: Callable[[], Iterator[dict]] = peer.loader(path, rows, **options)
    batches = chain.from_iterable(start() for start in repeat(epoch))
    rows.check(next(batches))
    return timing.repeated(partial(timing.count, batches, seconds=TURN_SECONDS))
