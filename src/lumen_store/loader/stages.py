"""The work of one epoch, in three stages that each take plain data: plan, read and make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.engine import reading
from lumen_store.engine.copies import Copies, row_numbers_in_store
from lumen_store.engine.reading import Buffer
from lumen_store.engine.resolved import Resolved
from lumen_store.loader.delivery import Delivery, with_ragged_split
from lumen_store.loader.forms import Forms
from lumen_store.loader.recipe import Draws, Made, RawBatch
from lumen_store.loader.timings import Timings
from lumen_store.loader.turns import Turn
from lumen_store.plan.budget import Budget
from lumen_store.plan.order import Order, Span
from lumen_store.plan.pieces import Block, Piece, sized
from lumen_store.plan.randomness import varied
from lumen_store.plan.share import Share
from lumen_store.storage import system
from lumen_store.storage.context import ReadContext


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """A piece, the rows at its positions, and whether to read them in runs and not through maps."""

    piece: Piece
    rows: Index
    streaming: bool


@dataclass(frozen=True, eq=False)
class Filled:
    """A piece that has been read, in the order of serving. Its rows' numbers are there if they are needed."""

    buffer: Buffer
    streaming: bool
    row_numbers: Index | None
    copy_numbers: Index | None


@dataclass(frozen=True, eq=False)
class Sent:
    """What one task has made: a batch, or a block of batches that lie between `edges`."""

    made: Made
    edges: list[int] | None


@dataclass(frozen=True)
class Stages:
    """One rank's epoch.

    Attributes:
        phase: How often the world size has changed in this epoch.
        always_mapped: Rows come through maps even where they may not be cached.
        would_repeat: An equal loader has served this epoch.
        copies: Given where anything may draw random numbers.
        finish: Makes a batch of gathered rows, here or in a worker process.
    """

    view: Resolved
    order: Order
    share: Share
    budget: Budget
    seed: int
    epoch: int
    phase: int
    would_repeat: bool
    always_mapped: bool
    row_key: str | None
    real_key: str | None
    copies: Copies | None
    finish: Callable[[RawBatch, ReadContext, Turn | None], Made]
    delivery: Delivery

    def plan(self, steps: range, spans: list[Span], context: ReadContext) -> list[ReadPlan]:
        """Return a window as pieces. It reads only the sizes of variable cells."""
        view, window = self.view, self.order.window(spans)
        row_edges = self.share.row_edges(steps)
        if len(window.positions) < row_edges[-1]:
            window = window.filled_to(int(row_edges[-1]), self.budget.batch_size)
        rows = view.rows.lookup(window.positions)
        streaming = not (self.always_mapped or reading.is_cached(view.segments, rows))
        if not streaming:  # A gather from several maps can't write to memory of ours.
            system.keep_freed_memory()
        surplus = reading.surplus_bytes(view.segments, rows, replace(context, streaming=streaming))
        whole = sized(window, steps, row_edges, self.budget.geometry.row_bytes, surplus)
        return [
            ReadPlan(piece, rows if piece is whole else view.rows.lookup(piece.window.positions), streaming)
            for piece in whole.split(self.budget.piece_bytes)
        ]

    def read(self, plan: ReadPlan, context: ReadContext) -> Filled:
        """Read a piece into the context's memory, or leave it in its maps."""
        segments, window = self.view.segments, plan.piece.window
        context = replace(context, streaming=plan.streaming)
        buffer = reading.read(segments, plan.rows, context, ahead=True)
        row_numbers = row_numbers_in_store(segments, plan.rows) if self.row_key or self.copies else None
        copy_numbers = self.copies.numbers(window.positions, plan.rows) if self.copies else None
        if copy_numbers is not None and window.repeats is not None:
            copy_numbers = varied(copy_numbers, window.repeats, salt=2)
        if (order := window.serving_order) is not None:
            buffer = reading.reordered(buffer, order, context)
            row_numbers, copy_numbers = (
                one if one is None else one[order] for one in (row_numbers, copy_numbers)
            )
        return Filled(buffer, plan.streaming, row_numbers, copy_numbers)

    def make(
        self, filled: Filled, block: Block, forms: Forms | None, context: ReadContext, turn: Turn | None
    ) -> Sent:
        """Gather a block, and make its batches."""
        start, (first, *_, stop) = perf_counter(), block.row_edges
        places = slice(first, stop)
        gathered = reading.gather(filled.buffer, first, stop, replace(context, streaming=filled.streaming))
        keys: dict[str, Array] = {}
        if self.row_key and filled.row_numbers is not None:
            keys[self.row_key] = filled.row_numbers[places].copy()
        if self.real_key:
            keys[self.real_key] = np.arange(stop - first) < self.share.rows - self.share.served(
                block.steps.start
            )
        timings = Timings(read=perf_counter() - start)
        made = self.finish(RawBatch(gathered, keys, self._draws(filled, block, places), forms), context, turn)
        start, batch = perf_counter(), made.batch
        edges = [edge - first for edge in block.row_edges] if len(block.steps) > 1 else None
        sent: Any = self.delivery.send(with_ragged_split(batch, edges) if edges else batch)
        timings.batch = perf_counter() - start
        timings.add(made.timings)
        return Sent(Made(sent, timings, made.forms), edges)

    def _draws(self, filled: Filled, block: Block, places: slice) -> Draws | None:
        if filled.row_numbers is None or filled.copy_numbers is None:
            return None
        place = self.phase, self.share.rank, block.steps.start
        return Draws(
            self.seed,
            self.epoch,
            place,
            filled.row_numbers[places],
            filled.copy_numbers[places],
            self.would_repeat,
        )
