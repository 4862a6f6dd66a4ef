"""Running a source's pieces, here or on workers, with their outputs kept in order."""

from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Protocol, TypeAlias, TypeVar

from lumen_store.converters.source import Output, Piece
from lumen_store.core.errors import InputError, StorageError
from lumen_store.core.extras import require
from lumen_store.core.threads import Pending, Ready, in_order
from lumen_store.storage.system import cores

T = TypeVar("T")


class Cluster(Protocol):
    """What is used of a Dask `Client`."""

    def nthreads(self) -> Mapping[str, int]: ...

    def submit(self, function: Callable[..., T], /, *arguments: object, pure: bool) -> Pending[T]: ...


Workers: TypeAlias = Executor | Cluster | None


def check_executor(executor: object) -> None:
    """Refuse anything but no executor, a standard one, or a Dask client."""
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "nthreads")):
        raise InputError(f"executor={executor!r} must be a concurrent.futures.Executor or a Dask Client.")


def outputs(
    items: Iterable[T | Callable[[], Iterable[T]]], workers: Workers = None, *, threaded: bool = False
) -> Generator[T]:
    """Yield `items` with each piece replaced by what it returns. `threaded` applies without workers."""
    if workers is None and threaded:
        with ThreadPoolExecutor(cores(), "lumen-store-convert") as pool:
            yield from outputs(items, pool)
    elif workers is None:
        for item in items:
            yield from item() if callable(item) else [item]
    elif isinstance(workers, Executor):
        count = getattr(workers, "_max_workers", cores())
        yield from _shared_out(items, workers.submit, count, BrokenExecutor)
    else:
        # Dask itself runs a dead worker's pieces again. Pure tasks would share results between conversions.
        gave_up = require("distributed", "dask", "Converting on a cluster").KilledWorker
        count = max(1, sum(workers.nthreads().values()))
        yield from _shared_out(items, partial(workers.submit, pure=False), count, gave_up)


def outputs_of(items: Iterable[Output | Piece]) -> Generator[Output]:
    """Yield a driver's outputs, with its pieces run here."""
    return outputs(items)


def _run(piece: Callable[[], Iterable[T]]) -> list[T]:
    return list(piece())


def _shared_out(
    items: Iterable[T | Callable[[], Iterable[T]]],
    submit: Callable[..., Pending[list[T]]],
    count: int,
    death: type[Exception],
) -> Generator[T]:
    pending = (submit(_run, item) if callable(item) else Ready([item]) for item in items)
    try:
        with closing(in_order(pending, 2 * count)) as results:
            for result in results:
                yield from result
    except death as error:
        raise StorageError(
            f"A worker died, perhaps for lack of memory, and nothing was written ({error})"
        ) from error
