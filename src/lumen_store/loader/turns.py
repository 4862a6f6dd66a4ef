"""Runs a user's code for one batch at a time, in the order of the batches, while threads share the rest."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence

from lumen_store.core.threads import Stopped
from lumen_store.storage.context import ReadContext

_POLL_SECONDS = 0.05  # How soon a waiting thread sees that the epoch was left.

# By the id of a user's object, so that two loaders which share it don't enter it at once either.
_locks: dict[int, threading.RLock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class Turns:
    """Hands out the turns of one epoch.

    Args:
        context: For our own work within a turn. Its threads are not the makers, which are then waiting.
    """

    def __init__(self, functions: Iterable[object], context: ReadContext) -> None:
        owners = sorted({id(getattr(function, "__self__", function)) for function in functions})
        self._locks = [_locks.setdefault(owner, threading.RLock()) for owner in owners]
        self._context = context
        self._last: threading.Lock | None = None

    def next(self) -> Turn:
        """Return the turn that comes after all earlier ones."""
        turn = Turn(self._last, self._locks, self._context)
        self._last = turn.ending
        return turn


class Turn:
    """One batch's place in the queue. Its lock `ending` is free once it, and all before it, have ended."""

    def __init__(
        self, previous: threading.Lock | None, locks: Sequence[threading.RLock], context: ReadContext
    ) -> None:
        self._previous, self._locks, self._context = previous, locks, context
        self._has_ended = False
        self.ending = threading.Lock()
        self.ending.acquire()

    def take(self, work: Callable[[ReadContext], None]) -> None:
        """Wait for the earlier batches, do the work, and let the next batch go on."""
        self._wait()
        self._holding(self._locks, work)
        self.end()

    def _holding(self, locks: Sequence[threading.RLock], work: Callable[[ReadContext], None]) -> None:
        if not locks:
            work(self._context)
            return
        with locks[0]:
            self._holding(locks[1:], work)

    def end(self) -> None:
        """Let the next batch go on, once the earlier ones have had their turns."""
        if not self._has_ended:
            self._wait()
            self._has_ended = True
            self.ending.release()

    def _wait(self) -> None:
        while self._previous is not None and not self._previous.acquire(timeout=_POLL_SECONDS):
            if self._context.pool and self._context.pool.stopped:
                raise Stopped
        self._previous = None
