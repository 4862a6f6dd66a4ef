"""The threads of one epoch: while one piece is cut into batches, the next is read and a third is planned."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from lumen_store.core.threads import Pool, Task, running
from lumen_store.loader.forms import Forms
from lumen_store.loader.stages import Filled, ReadPlan, Sent, Stages
from lumen_store.loader.timings import Timings
from lumen_store.loader.turns import Turn, Turns
from lumen_store.plan.budget import Pace
from lumen_store.plan.order import Span
from lumen_store.plan.pieces import Block
from lumen_store.storage.context import ReadContext
from lumen_store.storage.memory import Arena, Recycler
from lumen_store.storage.system import aligned_bytes

_SPARE = 1.15  # So that a slightly larger piece fits the same memory.


@dataclass(frozen=True)
class _Reading:
    plan: ReadPlan
    task: Task[Filled]


class Prefetcher:
    """Runs the stages ahead of the loop. With no threads, each runs when the loop needs its result.

    Args:
        threads: How many read; `makers` make batches.
        memory: Where batches are gathered.
        in_turns: The user's functions that get one batch at a time.
    """

    def __init__(
        self,
        stages: Stages,
        pace: Pace,
        threads: int,
        makers: int,
        memory: Recycler,
        timings: Timings,
        *,
        in_turns: Sequence[object],
    ) -> None:
        self._stages, self._pace, self._timings = stages, pace, timings
        self._planners, self._fillers = Pool(min(threads, 2), "plan"), Pool(min(threads, 2), "window")
        self._makers, self._readers = Pool(makers, "batch"), Pool(max(threads - 1, 0), "read")
        budget = stages.budget
        self._reading = ReadContext(
            slab_bytes=budget.slab_bytes(threads), pool=self._readers, gap_factor=budget.geometry.gap_factor
        )
        self._making = replace(self._reading, pool=self._makers, memory=memory)
        self._turns = Turns(in_turns, replace(self._making, pool=self._readers)) if in_turns else None
        self._blocks = deque([np.empty(0, np.uint8)] * 2)

    def run(self, first_step: int, forms: Forms | None) -> Generator[Sent, None, None]:
        """Yield what each task makes, in order. No thread outlives the generator.

        Without the `forms` of the columns, the first batch is made alone, and gives them.
        """
        pending: deque[tuple[Task[Sent], float]] = deque()
        with running(self._makers, self._planners, self._fillers, self._readers):
            plans, held_bytes = self._plans(first_step), 0.0
            reading = self._start_reading(next(plans, None), [])
            # Until the first piece is in, the second would only delay the first batch.
            earlier: list[Task[Any]] = [reading.task] if reading else []
            while reading:
                current, reading = reading, self._start_reading(next(plans, None), earlier)
                for block in current.plan.piece.blocks(self._pace.block_bytes, self._pace.block_steps):
                    size = self._pace.finished_size(block.row_edges[-1] - block.row_edges[0], block.bytes)
                    while pending and not self._pace.allows(len(pending) + 1, held_bytes + size):
                        held_bytes -= pending[0][1]
                        yield pending.popleft()[0].result()
                    pending.append((self._submit(current.task, block, forms), size))
                    forms = forms or pending[0][0].result().made.forms
                    held_bytes += size
                earlier = [task for task, _ in pending]
            del earlier
            while pending:
                yield pending.popleft()[0].result()

    def _plans(self, first_step: int) -> Iterator[ReadPlan]:
        stages, planned = self._stages, deque[Task[list[ReadPlan]]]()
        for steps, spans in stages.share.windows(stages.order, first_step):
            planned.append(self._planners.submit(self._plan, steps, spans))
            if len(planned) > 1:
                yield from planned.popleft().result()
        while planned:
            yield from planned.popleft().result()

    def _plan(self, steps: range, spans: list[Span]) -> list[ReadPlan]:
        start = perf_counter()
        plans = self._stages.plan(steps, spans, self._reading)
        self._timings.read += perf_counter() - start
        return plans

    def _start_reading(self, plan: ReadPlan | None, earlier: Iterable[Task[Any]]) -> _Reading | None:
        """Start a piece, which takes the memory of the last but one once the `earlier` tasks have ended."""
        if plan is None:
            return None
        self._blocks.rotate()
        if len(self._blocks[0]) < (size := self._stages.budget.arena_bytes(plan.piece.bytes)):
            self._blocks[0] = aligned_bytes(int(size * _SPARE))
        # Only the tasks' locks are kept, and not the finished batches that they hold.
        waits = [task.ending() for task in earlier]
        return _Reading(plan, self._fillers.submit(self._read, plan, Arena(self._blocks[0], waits)))

    def _read(self, plan: ReadPlan, arena: Arena) -> Filled:
        start = perf_counter()
        filled = self._stages.read(plan, replace(self._reading, memory=arena))
        self._timings.read += perf_counter() - start - arena.waited_seconds
        return filled

    def _submit(self, filling: Task[Filled], block: Block, forms: Forms | None) -> Task[Sent]:
        turn = self._turns.next() if self._turns else None
        return self._makers.submit(self._make, filling, block, forms, turn)

    def _make(self, filling: Task[Filled], block: Block, forms: Forms | None, turn: Turn | None) -> Sent:
        try:
            return self._stages.make(filling.result(), block, forms, self._making, turn)
        finally:
            if turn:
                turn.end()
