"""Threads that Ctrl-C can't leave stuck.

Python raises `KeyboardInterrupt` between any two steps of the main thread. `concurrent.futures` and
`threading` take their locks in Python code, so an interrupt can leave one held for good. Here the caller
only uses locks and queues that are written in C. These pools also work after the main thread has ended.
"""

from __future__ import annotations

import _thread
import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_PATIENCE_SECONDS = 1  # After Ctrl-C or at exit, a task that takes longer is left to end by itself.

_started_pools: set[Pool] = set()
# Freeing a `Thread` runs a callback in which an interrupt is ignored, so that is left to another thread.
_ended_threads: list[threading.Thread] = []


class Stopped(Exception):
    """The pool was stopped before the work was done."""


class Task(Generic[T]):
    """A call that the first thread to `run` it makes. A `lazy` one is run by whoever waits for it."""

    def __init__(self, call: Callable[[], T], *, lazy: bool = False) -> None:
        self._unclaimed, self._lazy = [call], lazy
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self, *, skip: bool = False) -> None:
        """Make the call unless another thread has begun it. With `skip`, only mark it as ended."""
        try:
            call = self._unclaimed.pop()
        except IndexError:
            return
        try:
            if not skip:
                self._results.append(call())
        except Stopped:
            pass  # Kept, its traceback would hold the task's memory until the next garbage collection.
        except BaseException as error:
            self._errors.append(error)
        finally:
            self._unfinished.release()

    def wait(self) -> None:
        """Return when the call has ended, however it did."""
        if self._lazy:
            self.run()
        with self._unfinished:
            pass

    def ending(self) -> threading.Lock:
        """Return a lock that is free once the call has ended, and that keeps nothing else alive."""
        return self._unfinished

    def result(self) -> T:
        """Return what the call returned, or raise what it raised."""
        self.wait()
        if self._errors:
            raise self._errors[0]
        if not self._results:
            raise Stopped
        return self._results[0]


class Pool:
    """`size` threads, which start with the first task. With none, all work is done by the caller."""

    def __init__(self, size: int, name: str = "") -> None:
        self.size, self._name = size, f"lumen-store-{name}"
        self.stopped = False
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idents: set[int] = set()
        self._starts = [Task(self._start_threads)]
        self._starting: Task[None] | None = None

    def submit(self, function: Callable[..., T], *arguments: Any) -> Task[T]:
        """Queue a call."""
        task = Task(partial(function, *arguments), lazy=not self.size)
        if self.size:
            self._tasks.put(task)
            self._start_once()
        return task

    def run_all(self, function: Callable[[T], object], jobs: Iterable[T]) -> None:
        """Call `function` on each job, here and on the threads that are free. No call outlasts this one."""
        left = deque(jobs)
        helpers = [self.submit(self._work_off, function, left) for _ in range(min(self.size, len(left) - 1))]
        try:
            self._work_off(function, left)
        finally:
            left.clear()
            for helper in helpers:
                helper.run()  # One that is still queued has nothing left to do.
                helper.wait()
        for helper in helpers:
            helper.result()

    def stop(self) -> None:
        """Skip the tasks that have not begun, and let the threads end."""
        self.stopped = True
        try:
            while True:
                if (task := self._tasks.get_nowait()) is not None:
                    task.run(skip=True)
        except Empty:
            pass
        finally:
            self._tasks.put(None)

    def is_own_thread(self) -> bool:
        """Say whether the caller is one of this pool's threads."""
        return threading.get_ident() in self._idents

    def join(self, deadline: float | None) -> None:
        """Wait for a stopped pool's threads."""
        self._starts.clear()
        if self._starting is not None:
            self._starting.run(skip=True)
            self._starting.wait()
        while self._threads:
            self._threads[-1].join(None if deadline is None else max(0, deadline - time.monotonic()))
            _ended_threads.append(self._threads.pop())
        _started_pools.discard(self)

    def _start_once(self) -> None:
        try:
            self._starting = self._starts.pop()
        except IndexError:
            return
        _started_pools.add(self)
        _thread.start_new_thread(self._starting.run, ())  # `Thread.start` would wait on a lock in Python.

    def _start_threads(self) -> None:
        self._idents.add(threading.get_ident())
        _ended_threads.clear()
        for number in range(self.size):
            thread = threading.Thread(target=self._work, name=f"{self._name}-{number}", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The system allows no more threads.
                if not self._threads:
                    self._work()
                break
            self._threads.append(thread)
        self._idents.discard(threading.get_ident())

    def _work(self) -> None:
        self._idents.add(threading.get_ident())
        while (task := self._tasks.get()) is not None:
            task.run(skip=self.stopped)
            del task  # An idle thread must not keep its last result.
        self._tasks.put(None)

    def _work_off(self, function: Callable[[T], object], jobs: deque[T]) -> None:
        try:
            while not self.stopped:
                try:
                    job = jobs.popleft()
                except IndexError:
                    return
                function(job)
            raise Stopped
        finally:
            jobs.clear()  # After an error, the others need not go on.


@contextmanager
def running(*pools: Pool) -> Iterator[None]:
    """Stop the pools at the end of the block, and wait for their threads."""
    process, interrupted = os.getpid(), False
    try:
        yield
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        if process == os.getpid():  # A forked child has none of the threads.
            _end(pools, patient=not interrupted)


def _end(pools: Sequence[Pool], *, patient: bool) -> None:
    for pool in pools:
        pool.stop()
    # The garbage collector may close a forgotten iterator on one of its own threads.
    if not any(pool.is_own_thread() for pool in pools):
        deadline = None if patient else time.monotonic() + _PATIENCE_SECONDS
        for pool in pools:
            pool.join(deadline)


class Pending(Protocol[T_co]):
    """A call that an executor was given."""

    def result(self) -> T_co: ...

    def cancel(self) -> object: ...


class Ready(Generic[T]):
    """A result that needs no call."""

    def __init__(self, value: T) -> None:
        self._value = value

    def result(self) -> T:
        return self._value

    def cancel(self) -> None:
        pass


def in_order(calls: Iterable[Pending[T]], ahead: int) -> Generator[T]:
    """Yield the results of calls that are submitted as they are taken, at most `ahead` before their turn.

    A `Ready` one is yielded as soon as it is first in line. Closing this cancels the calls that wait.
    """
    waiting: deque[Pending[T]] = deque()
    try:
        for call in calls:
            waiting.append(call)
            del call  # It would keep a result alive after its turn.
            while waiting and (len(waiting) > ahead or isinstance(waiting[0], Ready)):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for call in waiting:
            call.cancel()


# A thread that is still inside a library when the interpreter goes down may crash it.
atexit.register(lambda: _end(list(_started_pools), patient=False))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_started_pools.clear)
