"""What the loader costs a training loop that runs Python, and so competes for Python's lock."""

import timeit
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import lumen_store as ls
from benchmark import stores, timing
from benchmark.race import BATCH, MOST_MB, Bench, Case, Race, Rival, each

STEP_SECONDS = 0.0002


def step(turns: int) -> None:
    """Do a fixed amount of work. A step that watched the clock would count waiting as work."""
    total = 0
    for turn in range(turns):
        total += turn


def train(batches: Iterable[object], turns: int) -> Iterator[float]:
    def epoch() -> int:
        steps = 0
        for _ in batches:
            step(turns)
            steps += 1
        return steps * BATCH

    return timing.repeated(epoch)


def with_loader(path: Path, turns: int, scaled: bool) -> Iterator[float]:
    adapter = ls.Adapter(x=ls.Field("data", scale=1 / 255), y=ls.Field("label")) if scaled else None
    return train(ls.DataLoader(ls.open(path), BATCH, shuffle=True, batcher=adapter), turns)


def loop(bench: Bench, compression: str | None = None, scaled: bool = False) -> Race:
    paths = stores.cached(bench, stores.sized(bench, "image"), compression)
    seconds_a_turn = min(timeit.repeat(partial(step, 5000), number=1, repeat=200)) / 5000
    turns = round(STEP_SECONDS / seconds_a_turn)
    alone = Rival("the loop with no loader", partial(train, range(1000), turns), 0.95)
    return Race(each(paths, with_loader, turns, scaled), [alone], MOST_MB, rounds=3)


CASES = [
    Case("loop-raw", "A loop with 0.2 ms of Python a batch", loop),
    Case("loop-lz4", "A loop with 0.2 ms of Python a batch, on LZ4", partial(loop, compression="lz4")),
    Case(
        "loop-scaled",
        "A loop with 0.2 ms of Python a batch, and an adapter",
        partial(loop, scaled=True),
        published=True,
    ),
]
