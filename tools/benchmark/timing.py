"""The ways in which a contender turns work into scores."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from benchmark.machine import CORES

LEAST_SECONDS = 0.2  # Of a turn, so that one slice of the scheduler's time doesn't decide it.


def once(work: Callable[[], float]) -> float:
    """Return how much `work` says that it did, for each second that it took."""
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)


def repeated(work: Callable[[], float]) -> Iterator[float]:
    """Yield rates. Each turn does all of `work`, as often as it takes to fill the least time."""
    while True:
        done, start = 0.0, time.perf_counter()
        while time.perf_counter() - start < LEAST_SECONDS:
            done += work()
        yield done / (time.perf_counter() - start)


def count(batches: Iterable[Mapping[str, Sized]], column: str = "label", seconds: float = math.inf) -> int:
    """Return the rows in some batches, or in those that come within `seconds`."""
    if seconds == math.inf:
        return sum(len(batch[column]) for batch in batches)
    rows, deadline = 0, time.perf_counter() + seconds
    for batch in batches:
        rows += len(batch[column])
        if time.perf_counter() > deadline:
            break
    return rows


def epochs(loader: Iterable[Mapping[str, Sized]], column: str = "label") -> Iterator[float]:
    """Yield rows a second, over whole epochs."""
    return repeated(lambda: count(loader, column))


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES)


def on_each_core(work: Callable[[int], float]) -> float:
    """Call `work` with the number of each core at once, and return the sum."""
    return sum(_threads().map(work, range(CORES)))
