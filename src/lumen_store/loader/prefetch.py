"""The threads of one epoch: while one piece is cut into batches, the next is read and a third is planned."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np

from lumen_store.core.threads import Pool, Task, running
from lumen_store.engine.reading import Buffer
from lumen_store.loader.forms import Forms
from lumen_store.loader.plan import EpochPlan
from lumen_store.loader.recipe import Making
from lumen_store.loader.stages import ReadPlan, Stages
from lumen_store.loader.timings import Timings
from lumen_store.loader.turns import Turn, Turns
from lumen_store.plan.order import Span
from lumen_store.plan.pieces import Block, Piece
from lumen_store.storage.context import ReadContext
from lumen_store.storage.memory import Arena, Recycler
from lumen_store.storage.system import aligned_bytes

_SPARE = 1.15  # So that a slightly larger piece fits the same memory.


class Prefetcher:
    """Runs the stages ahead of the loop. With no threads, each runs when the loop needs its result.

    Args:
        memory: Where batches are gathered.
    """

    def __init__(self, plan: EpochPlan, stages: Stages, memory: Recycler, timings: Timings) -> None:
        self._plan, self._stages, self._timings = plan, stages, timings
        threads, budget = plan.threads, plan.budget
        self._planners = Pool(min(threads, 2), "plan")
        self._fillers = Pool(min(threads, 2), "window")
        self._readers = Pool(max(threads - 1, 0), "read")
        self._makers = Pool(plan.makers, "batch")
        self._reading = ReadContext(
            slab_bytes=budget.slab_bytes(threads), pool=self._readers, gap_factor=budget.geometry.gap_factor
        )
        self._making = replace(self._reading, pool=self._makers, memory=memory)
        self._turns = (
            Turns(plan.in_turns, replace(self._making, pool=self._readers)) if plan.in_turns else None
        )
        self._blocks = deque([np.empty(0, np.uint8)] * 2)

    def run(self, forms: Forms | None) -> Generator[Making, None, None]:
        """Yield what each task makes, in order. No thread outlives the generator.

        Without the `forms` of the columns, the first batch is made alone, and gives them.
        """
        pace = self._plan.pace
        pending: deque[tuple[Task[Making], float]] = deque()
        held_bytes = 0.0
        with running(self._makers, self._planners, self._fillers, self._readers):
            plans = self._read_plans()
            reading = self._start_reading(next(plans, None), [])
            # Until the first piece is in, the second would only delay the first batch.
            earlier: list[Task[Buffer] | Task[Making]] = [reading[1]] if reading else []
            while reading:
                piece, filling = reading
                reading = self._start_reading(next(plans, None), earlier)
                for block in piece.blocks(pace.block_bytes, pace.block_steps):
                    size = pace.finished_size(block.row_edges[-1] - block.row_edges[0], block.bytes)
                    while pending and not pace.allows(len(pending) + 1, held_bytes + size):
                        held_bytes -= pending[0][1]
                        yield pending.popleft()[0].result()
                    pending.append((self._submit(filling, block, forms), size))
                    forms = forms or pending[0][0].result().forms
                    held_bytes += size
                earlier = [task for task, _ in pending]
            del earlier
            while pending:
                yield pending.popleft()[0].result()

    def _read_plans(self) -> Iterator[ReadPlan]:
        epoch = self._plan.epoch
        planned = deque[Task[list[ReadPlan]]]()
        for steps, spans in epoch.share.windows(self._plan.order, epoch.cursor.step):
            planned.append(self._planners.submit(self._locate, steps, spans))
            if len(planned) > 1:
                yield from planned.popleft().result()
        while planned:
            yield from planned.popleft().result()

    def _locate(self, steps: range, spans: list[Span]) -> list[ReadPlan]:
        start = perf_counter()
        plans = self._stages.locate(steps, spans, self._reading)
        self._timings.read += perf_counter() - start
        return plans

    def _start_reading(
        self, wanted: ReadPlan | None, earlier: Iterable[Task[Buffer] | Task[Making]]
    ) -> tuple[Piece, Task[Buffer]] | None:
        """Start a piece, which takes the memory of the last but one once the `earlier` tasks have ended."""
        if wanted is None:
            return None
        self._blocks.rotate()
        size = self._plan.budget.arena_bytes(wanted.piece.bytes)
        if len(self._blocks[0]) < size:
            self._blocks[0] = aligned_bytes(int(size * _SPARE))
        # Only the tasks' locks are kept, and not the finished batches that they hold.
        waits = [task.ending() for task in earlier]
        return wanted.piece, self._fillers.submit(self._read, wanted, Arena(self._blocks[0], waits))

    def _read(self, wanted: ReadPlan, arena: Arena) -> Buffer:
        start = perf_counter()
        buffer = self._stages.read(wanted, replace(self._reading, memory=arena))
        self._timings.read += perf_counter() - start - arena.waited_seconds
        return buffer

    def _submit(self, filling: Task[Buffer], block: Block, forms: Forms | None) -> Task[Making]:
        turn = self._turns.next() if self._turns else None
        return self._makers.submit(self._make, filling, block, forms, turn)

    def _make(self, filling: Task[Buffer], block: Block, forms: Forms | None, turn: Turn | None) -> Making:
        try:
            return self._stages.make(filling.result(), block, forms, self._making, turn)
        finally:
            if turn:
                turn.end()
