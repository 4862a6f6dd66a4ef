"""Runs a user's code for one batch at a time, in the order of the batches, while threads share the rest."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lumen_store.storage.context import ReadContext
from lumen_store.threads import Pool, Stopped

_POLL_SECONDS = 0.05  # How soon a waiting thread sees that the epoch was left.

# By the id of a user's object, so that two loaders which share it don't enter it at once either.
_locks: dict[int, threading.RLock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_locks.clear)


class Turn:
    """One batch's place in the queue.

    Args:
        helpers: Threads that help with our own work within the turn, since the other makers are then waiting.
    """

    def __init__(self, previous: threading.Lock | None, helpers: Pool) -> None:
        self._previous, self._helpers = previous, helpers
        self._has_ended = False
        self.ending = threading.Lock()
        """It is free once this turn and all before it have ended."""
        self.ending.acquire()

    @contextmanager
    def taken(self, functions: Iterable[object], context: ReadContext) -> Iterator[ReadContext]:
        """Wait for the earlier batches, and hold the user's functions. Yield the context to work with."""
        self._wait()
        owners = {id(getattr(function, "__self__", function)) for function in functions}
        with ExitStack() as held:
            for owner in sorted(owners):
                held.enter_context(_locks.setdefault(owner, threading.RLock()))
            yield replace(context, pool=self._helpers)
        self.end()

    def end(self) -> None:
        """Let the next batch go on, once the earlier ones have had their turns."""
        if not self._has_ended:
            self._wait()
            self._has_ended = True
            self.ending.release()

    def _wait(self) -> None:
        while self._previous is not None and not self._previous.acquire(timeout=_POLL_SECONDS):
            if self._helpers.stopped:
                raise Stopped
        self._previous = None
