"""Running a source's pieces, here or on workers, with their outputs kept in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from lumen_store.converters.source import Output, Piece
from lumen_store.core.errors import InputError, StorageError
from lumen_store.core.extras import require
from lumen_store.storage.system import cores

T = TypeVar("T")


def check_executor(executor: object) -> None:
    """Refuse anything but no executor, a standard one, or a Dask client."""
    if not (executor is None or isinstance(executor, Executor) or hasattr(executor, "nthreads")):
        raise InputError(f"executor={executor!r} must be a concurrent.futures.Executor or a Dask Client.")


def outputs(items: Iterable[T | Piece], executor: Any, *, threaded: bool) -> Generator[T | Output]:
    """Yield `items` with each piece replaced by what it returns. `threaded` applies without an executor."""
    if executor is None and threaded:
        with ThreadPoolExecutor(cores(), "lumen-store-convert") as pool:
            yield from outputs(items, pool, threaded=False)
    elif executor is None:
        for item in items:
            yield from item() if callable(item) else [item]
    elif isinstance(executor, Executor):
        workers = getattr(executor, "_max_workers", cores())
        yield from _in_order(items, executor.submit, workers, BrokenExecutor)
    else:
        # Dask itself runs a dead worker's pieces again. Pure tasks would share results between conversions.
        gave_up = require("distributed", "dask", "Converting on a cluster").KilledWorker
        workers = max(1, sum(executor.nthreads().values()))
        yield from _in_order(items, partial(executor.submit, pure=False), workers, gave_up)


def _run(piece: Piece) -> list[Output]:
    return list(piece())


def _in_order(
    items: Iterable[T | Piece], submit: Callable[..., Any], workers: int, death: type[Exception]
) -> Generator[T | Output]:
    waiting: deque[tuple[Any, Any]] = deque()  # A future, or an output that has to wait its turn.

    def oldest() -> list[Output]:
        future, output = waiting[0]
        found = [output] if future is None else future.result()
        waiting.popleft()
        return found

    try:
        for item in items:
            waiting.append((submit(_run, item), None) if callable(item) else (None, item))
            while waiting and (
                sum(type(one) is not int for _, one in waiting) > 2 * workers or waiting[0][0] is None
            ):
                yield from oldest()
        while waiting:
            yield from oldest()
    except death as error:
        raise StorageError(
            f"A worker died, perhaps for lack of memory, and nothing was written ({error})"
        ) from error
    finally:
        for future, _ in waiting:
            if future is not None:
                future.cancel()
