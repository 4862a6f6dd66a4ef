"""Worker processes that carry out a recipe, for code that holds Python's lock.

loky starts and watches them. Rows go there and back through files in memory; its pipes carry only their names.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import cloudpickle
import loky
import numpy as np

from lumen_store.core.errors import InputError, LumenStoreError, StorageError
from lumen_store.core.origins import origin_of, with_origin
from lumen_store.core.schema import Column
from lumen_store.core.spans import Array
from lumen_store.core.threads import Stopped
from lumen_store.loader.generators import WorkerPickler, refuse_own_generators, seed_global_generators
from lumen_store.loader.recipe import Making, Recipe
from lumen_store.loader.turns import Turn
from lumen_store.storage import system
from lumen_store.storage.context import ONE_THREAD, ReadContext

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 0.5  # A worker that is still busy this long after the loop has ended is killed.
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _OriginPickler(WorkerPickler):
    """Sends with an array the column that it was read from, without which its class numbers mean nothing."""

    def reducer_override(self, value: object) -> object:
        column = origin_of(value) if type(value) is np.ndarray else None
        if column is None:
            return super().reducer_override(value)
        assert isinstance(value, np.ndarray)
        plain = np.asarray(value.data)  # The same memory, with no origin.
        return _with_sent_origin, (plain, pickle.dumps(column))


def _with_sent_origin(cells: Array, column: bytes) -> object:
    return with_origin(cells, _sent_column(column))


@functools.lru_cache(64)
def _sent_column(pickled: bytes) -> Column:
    """Return one object for all batches, so that an adapter matches its classes only once."""
    column: Column = pickle.loads(pickled)
    return column


@dataclass(frozen=True)
class Parcel:
    """An object in a file: a pickle, then the memory of each of its arrays. Only a loader writes these."""

    path: str
    sizes: Sequence[int]

    @classmethod
    def packed(cls, value: object, path: str) -> Parcel:
        """Write an object."""
        arrays: list[pickle.PickleBuffer] = []
        pickled = io.BytesIO()
        _OriginPickler(pickled, 5, arrays.append).dump(value)
        parts = [pickled.getbuffer(), *(array.raw() for array in arrays)]
        with open(path, "r+b") as file:
            return cls(path, [file.write(part) for part in parts])

    def unpacked(self, context: ReadContext) -> Any:
        """Read the object, with its arrays in the context's memory."""
        parts = [context.allocate(size) for size in self.sizes]
        with open(self.path, "rb") as file:
            for part in parts:
                file.readinto(part.data)
        return pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:]])


class Workers:
    """Processes that start on first use, and end with this object."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._executor: loky.ProcessPoolExecutor | None = None
        self._lock = threading.RLock()
        self._tokens: dict[Future[Parcel], bytes] = {}
        self.process = os.getpid()

    def submit(self, token: bytes, recipe: Parcel, making: Parcel) -> Future[Parcel]:
        """Have a worker make a batch."""
        with self._lock:
            if self._executor is None:
                # The workers fill the cores, so the libraries in them should not start threads too.
                environment = {name: os.environ.get(name, "1") for name in _THREAD_COUNTS}
                self._executor = loky.ProcessPoolExecutor(
                    self._count, initializer=_begin, initargs=(self.process,), env=environment
                )
            future: Future[Parcel] = self._executor.submit(_make, token, recipe, making)
            self._tokens[future] = token
        future.add_done_callback(self._tokens.pop)
        return future

    def abandon(self, token: bytes) -> None:
        """End one epoch's work now, unless that would end another's too."""
        with self._lock:
            if set(self._tokens.copy().values()) == {token}:
                self.kill()

    def kill(self) -> None:
        """End the processes now. Later work starts new ones."""
        with self._lock:
            executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(wait=False, kill_workers=True)


class RemoteRecipe:
    """One epoch's recipe, in the workers. They get it anew each epoch, so changes to a transform reach them."""

    def __init__(self, recipe: Recipe, workers: Workers) -> None:
        self._workers = workers
        self._token = os.urandom(8)
        self._recipe_file = system.SharedFile()
        self._idle_files = deque[system.SharedFile]()
        try:
            self._recipe = Parcel.packed(recipe, self._recipe_file.path)
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise InputError(
                f"workers= needs transforms, maps and a batcher that can be sent to another process ({error}). "
                "Let them open their files and locks when they are called, or leave workers out to use threads."
            ) from error

    def make(self, making: Making, context: ReadContext, turn: Turn | None) -> Making:
        """Do what `Recipe.make` does. Each worker has its own copy of the functions, so none waits for a turn."""
        try:
            file = self._idle_files.pop()
        except IndexError:
            file = system.SharedFile()
        try:
            future = self._workers.submit(self._token, self._recipe, Parcel.packed(making, file.path))
            # A worker may outlast this epoch, and by then a closed file's path would name another.
            future.add_done_callback(lambda _, files=(file, self._recipe_file): None)  # type: ignore[misc]
            self._wait(future, context)
            made: Making = future.result().unpacked(context)
        except loky.BrokenProcessPool as error:
            self._workers.kill()
            raise StorageError(
                "A worker process died, perhaps for lack of memory or by a crash in a transform. Run with "
                f"workers=0 to see a crash here. {' '.join(str(error).split())}"
            ) from error
        self._idle_files.append(file)
        return made

    def _wait(self, future: Future[Parcel], context: ReadContext) -> None:
        while not wait([future], _POLL_SECONDS).done:
            if context.pool and context.pool.stopped and not wait([future], _PATIENCE_SECONDS).done:
                self._workers.abandon(self._token)
                raise Stopped


# What follows runs in the workers.

_recipes: dict[bytes, Recipe] = {}


def _begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to all; the loop decides what ends.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.name == "nt" or os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _make(token: bytes, recipe: Parcel, making: Parcel) -> Parcel:
    try:
        if token not in _recipes:
            _recipes.clear()
            _recipes[token] = recipe.unpacked(ONE_THREAD)
        batch = making.unpacked(ONE_THREAD)
        if batch.is_first:
            copy = recipe.unpacked(ONE_THREAD)
            refuse_own_generators(
                copy.users_functions, lambda: _seeded(copy, making.unpacked(ONE_THREAD)).batch
            )
        return Parcel.packed(_seeded(_recipes[token], batch), making.path)
    except Exception as error:
        if _can_be_sent(error):
            raise
        raise LumenStoreError(
            f"A worker raised an error that can't be sent between processes:\n{traceback.format_exc()}"
        ) from None


def _seeded(recipe: Recipe, making: Making) -> Making:
    assert making.draws is not None
    seed_global_generators(making.draws.for_global_generators())
    return recipe.make(making, ONE_THREAD)


def _can_be_sent(error: Exception) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return False
    return True
