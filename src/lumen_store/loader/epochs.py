"""The one owner of a loader's place: which epoch is next, how far the running one has come, and the seed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number
from lumen_store.loader.ordering import Ordering
from lumen_store.loader.state import Cursor
from lumen_store.plan.share import Share


@dataclass(frozen=True)
class Epoch:
    """One rank's epoch, once it has begun.

    Attributes:
        cursor: Where it has come to. Only `Epochs` moves it.
        would_repeat: An equal loader has served this epoch, so any draw is refused.
    """

    cursor: Cursor
    share: Share
    seed: int
    would_repeat: bool


@dataclass
class _Equals:
    """What the loaders of one rank that have the same data and settings have done in this process.

    Attributes:
        started: How many have started.
        only_epoch: The place in epoch 0 of the last that began there, unless it has gone on to another.
    """

    started: int = 0
    only_epoch: Cursor | None = None

    def would_repeat(self, steps: int) -> bool:
        """Say whether epoch 0 of seed 0 is all that the last one served. A look at one batch doesn't count."""
        return self.only_epoch is not None and self.only_epoch.step >= min(steps, 2) > 0


_equals: dict[tuple[str, int, int], _Equals] = {}


class Epochs:
    """Where a loader is.

    Args:
        ordering: What decides the orders, but for the seed.
        seed: The user's. Without one, the first batch or a state fixes it.
        has_draws: The seed matters also where the rows are not shuffled.
    """

    def __init__(self, ordering: Ordering, seed: int | None, *, has_draws: bool) -> None:
        self.ordering = ordering
        self._given_seed = self._seed = seed
        self._is_random = bool(ordering.shuffle) or has_draws
        self._next = Cursor()
        self._running: Cursor | None = None
        self._first_epoch: tuple[_Equals, Cursor] | None = None
        self._was_set = False
        # A framework counts epochs by itself. Its count is shifted to meet an epoch that the user has picked.
        self._was_picked = False
        self._count_offset = 0

    def __getstate__(self) -> dict[str, object]:
        cursors = copy.deepcopy({"_next": self._next, "_running": self._running})
        return {**vars(self), **cursors, "_first_epoch": None}

    def leave(self) -> None:
        """Forget the running epoch."""
        self._running = None

    def set(self, epoch: int) -> None:
        """See `DataLoader.set_epoch`."""
        if whole_number("epoch", epoch, 0) != self._next.epoch:
            self._next = Cursor(int(epoch))
        self._running = None
        self._was_set = self._was_picked = True

    def follow(self, count: int) -> None:
        """Go to the epoch that a framework has counted to."""
        if self._running and not self._running.begun:
            self._next = (
                self._running
            )  # Lightning makes an iterator, and only then says which epoch it is for.
        elif self._running is not self._next:
            self._running = None
        cursor = self._next
        if self._was_picked:  # Fabric counts from 0 also after a resume.
            self._was_picked = False
            self._count_offset = max(0, cursor.epoch - count)
        epoch = whole_number("epoch", count, 0) + self._count_offset
        if epoch != cursor.epoch:
            cursor.epoch, cursor.step, cursor.history = epoch, 0, []
        self._was_set = True

    def skip_to(self, step: int, steps: int, world_size: int) -> None:
        """Let the next epoch start at a step that a framework has counted to, out of `steps`."""
        self._next.go_on_under(world_size)
        if not self._next.history:  # After a change of world size, only the loaded state knows the place.
            has_ended = step < steps == self._next.step
            self._next = Cursor(self._next.epoch + has_ended, step, world_size)

    def require_no_loaded_place(self) -> None:
        """Refuse to change the batches while the next epoch is to start among them."""
        if self._next.is_under_way:
            raise InputError(
                "The state that was loaded is a place among batches of the present dataset and batch_size. "
                "Change them after that epoch, or start another with set_epoch."
            )

    def reorder(self, ordering: Ordering) -> None:
        """Take other orders from the next epoch on."""
        self.ordering = ordering
        if self._running and (self._running.begun or self._running.is_under_way):
            self._running = None

    def state(self, rank: int, world_size: int) -> dict[str, object]:
        """See `DataLoader.state_dict`."""
        cursor = self._running
        if cursor is None:
            cursor = replace(self._next)
            cursor.go_on_under(world_size)
        seed = self._default_seed(rank, world_size) if self._seed is None else self._seed
        return cursor.to_state({**self.ordering.settings, "seed": seed})

    def load(self, state: Mapping[str, Any]) -> None:
        """See `DataLoader.load_state_dict`."""
        given = {} if self._given_seed is None else {"seed": self._given_seed}
        cursor = Cursor.from_state(state, {**self.ordering.settings, **given})
        self._seed = whole_number("seed", state.get("seed"), 0)
        self._next = cursor
        self._running = None
        self._was_picked = True
        if self._given_seed is None and self._is_random and cursor.world_size == 1:
            equals = self._equals(0, 1)  # So that the next new loader goes on as in an unbroken run.
            equals.started = max(equals.started, self._seed + 1)

    def start(self, world_size: int) -> Cursor:
        """Make the next epoch the running one, and return its place."""
        cursor = self._running = self._next
        cursor.go_on_under(world_size)
        self._next = Cursor(cursor.epoch + 1)
        return cursor

    def serve(
        self, cursor: Cursor, rank: int, blocks_of: Callable[[Epoch], Generator[Iterable[object], None, None]]
    ) -> Generator[object, None, None]:
        """Yield and count the batches of a started epoch, which `blocks_of` makes several at a time."""
        epoch = self._begin(cursor, rank)
        with closing(blocks_of(epoch)) as blocks:
            for batches in blocks:
                for batch in batches:
                    cursor.step += 1
                    yield batch
        if self._running is cursor:
            self._running = None

    def _begin(self, cursor: Cursor, rank: int) -> Epoch:
        cursor.begun = True
        if self._next is cursor:
            self._next = Cursor(cursor.epoch + 1)
        share = self.ordering.share(cursor, rank)
        if share.has_empty_batches and cursor.step < share.steps:
            _refuse_empty_batches(cursor)
        if self._first_epoch is not None:
            equals, first = self._first_epoch
            if equals.only_epoch is first:
                equals.only_epoch = None
            self._first_epoch = None
        if self._seed is not None:
            return Epoch(cursor, share, self._seed, would_repeat=False)
        seed = self._default_seed(rank, cursor.world_size)
        would_repeat = self._is_random and self._join_equals(cursor, share)
        self._seed = seed
        return Epoch(cursor, share, seed, would_repeat)

    def _join_equals(self, cursor: Cursor, share: Share) -> bool:
        """Count this loader as started, and say whether an equal one has served its epoch."""
        equals = self._equals(share.rank, cursor.world_size)
        would_repeat = cursor.world_size > 1 and not self._was_set and equals.would_repeat(share.steps)
        if would_repeat and self.ordering.shuffle:
            refuse_repeat()
        equals.started += 1
        if cursor.epoch == 0 and not would_repeat:
            equals.only_epoch = cursor
            self._first_epoch = equals, cursor
        return would_repeat

    def _equals(self, rank: int, world_size: int) -> _Equals:
        return _equals.setdefault((self.ordering.equality_key, rank, world_size), _Equals())

    def _default_seed(self, rank: int, world_size: int) -> int:
        # Ranks must agree on the seed, and their counts of loaders may differ.
        if self._was_set or world_size > 1 or not self._is_random:
            return 0
        return self._equals(rank, world_size).started


def refuse_repeat() -> NoReturn:
    """Refuse an epoch that an equal loader has served."""
    raise InputError(
        "This loader would repeat the order and the draws of the only epoch of an equal one. With several ranks, a "
        "new loader can't pick a new seed by itself. Make the loader once, or call loader.set_epoch(epoch) before "
        "each epoch. To repeat the epoch on purpose, pass seed=0."
    )


def _refuse_empty_batches(cursor: Cursor) -> NoReturn:
    if cursor.history:
        raise InputError(
            f"The rest of this epoch has too few rows to give each of {cursor.world_size} ranks one in each step. "
            f"Resume with the earlier number of ranks, or go on to the next epoch with set_epoch({cursor.epoch + 1})."
        )
    raise InputError(
        f"Among {cursor.world_size} ranks, some would get a last batch of no rows, whose mean loss is NaN. Pass "
        'drop_last=True to leave that step out, or real_key="real" to fill it and mark the rows that are real.'
    )
