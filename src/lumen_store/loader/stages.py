"""The three stages of an epoch: a window becomes `ReadPlan`s, each of those a `Buffer`, and each block a `Making`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import TypeAlias

import numpy as np

from lumen_store.core.spans import Index
from lumen_store.engine import reading
from lumen_store.engine.copies import Copies, row_numbers_in_store
from lumen_store.engine.reading import Buffer
from lumen_store.loader.delivery import with_ragged_split
from lumen_store.loader.draws import Draws
from lumen_store.loader.forms import Forms
from lumen_store.loader.keys import Keys
from lumen_store.loader.plan import EpochPlan
from lumen_store.loader.recipe import Making
from lumen_store.loader.turns import Turn
from lumen_store.plan.order import Span
from lumen_store.plan.pieces import Block, Piece, sized
from lumen_store.plan.randomness import varied
from lumen_store.storage import system
from lumen_store.storage.context import ReadContext

Maker: TypeAlias = Callable[[Making, ReadContext, Turn | None], Making]
"""Carries out a recipe, here or in a worker process."""


@dataclass(frozen=True, eq=False)
class ReadPlan:
    """A piece, the rows at its positions, and whether to read them in runs and not through maps."""

    piece: Piece
    rows: Index
    streaming: bool


class Stages:
    """Carries out a plan. Each stage may run on any thread."""

    def __init__(self, plan: EpochPlan, maker: Maker) -> None:
        self._plan, self._maker = plan, maker
        self._copies = Copies(plan.view) if plan.recipe.has_transforms or plan.in_workers else None

    def locate(self, steps: range, spans: list[Span], context: ReadContext) -> list[ReadPlan]:
        """Return a window as pieces. It reads only the sizes of variable cells."""
        view, budget = self._plan.view, self._plan.budget
        window = self._plan.order.window(spans)
        row_edges = self._plan.epoch.share.row_edges(steps) if window.row_edges is None else window.row_edges
        if len(window.positions) < row_edges[-1]:
            window = window.filled_to(int(row_edges[-1]), budget.batch_size)
        rows = view.rows.lookup(window.positions)
        streaming = not (self._plan.always_mapped or reading.is_cached(view.segments, rows))
        if not streaming:  # A gather from several maps can't write to memory of ours.
            system.keep_freed_memory()
        surplus = reading.surplus_bytes(view.segments, rows, replace(context, streaming=streaming))
        whole = sized(window, steps, row_edges, budget.geometry.row_bytes, surplus)
        return [
            ReadPlan(piece, rows if piece is whole else view.rows.lookup(piece.window.positions), streaming)
            for piece in whole.split(budget.piece_bytes)
        ]

    def read(self, wanted: ReadPlan, context: ReadContext) -> Buffer:
        """Read a piece into the context's memory, or leave it in its maps. Its rows come in the order of serving."""
        segments, window = self._plan.view.segments, wanted.piece.window
        context = replace(context, streaming=wanted.streaming)
        buffer = self._plan.repeats.read(segments, wanted.rows, context)
        if self._plan.options.row_key or self._copies:
            buffer = replace(buffer, row_numbers=row_numbers_in_store(segments, wanted.rows))
        if self._copies:
            copy_numbers = self._copies.numbers(window.positions, wanted.rows)
            if window.repeats is not None:
                copy_numbers = varied(copy_numbers, window.repeats, salt=2)
            buffer = replace(buffer, copy_numbers=copy_numbers)
        order = window.serving_order
        return buffer if order is None else reading.reordered(buffer, order, context)

    def make(
        self, buffer: Buffer, block: Block, forms: Forms | None, context: ReadContext, turn: Turn | None
    ) -> Making:
        """Gather a block, make its batches, and start them on their way. The loader's first has no `forms` yet."""
        start = perf_counter()
        first, *_, stop = block.row_edges
        gathered = reading.gather(buffer, first, stop, replace(context, streaming=buffer.streaming))
        keys = self._keys(buffer, block)
        draws = self._draws(buffer, block)
        making = Making(gathered, gathered.rows, keys, draws, forms or Forms(), is_first=forms is None)
        making.timings.read = perf_counter() - start

        making = self._maker(making, context, turn)

        start = perf_counter()
        if len(block.steps) > 1:
            making.edges = [edge - first for edge in block.row_edges]
            making.batch = with_ragged_split(making.batch, making.edges)
        making.batch = self._plan.delivery.send(making.batch)
        making.timings.batch += perf_counter() - start
        return making

    def _keys(self, buffer: Buffer, block: Block) -> Keys:
        options, share = self._plan.options, self._plan.epoch.share
        first, stop = block.row_edges[0], block.row_edges[-1]
        keys: Keys = {}
        if options.row_key and buffer.row_numbers is not None:
            keys[options.row_key] = buffer.row_numbers[first:stop].copy()
        if options.real_key:
            keys[options.real_key] = np.arange(stop - first) < share.rows - share.served(block.steps.start)
        return keys

    def _draws(self, buffer: Buffer, block: Block) -> Draws | None:
        if buffer.row_numbers is None or buffer.copy_numbers is None:
            return None
        epoch = self._plan.epoch
        rows = slice(block.row_edges[0], block.row_edges[-1])
        place = len(epoch.cursor.history), epoch.share.rank, block.steps.start
        numbers = buffer.row_numbers[rows], buffer.copy_numbers[rows]
        return Draws(epoch.seed, epoch.cursor.epoch, place, *numbers, epoch.would_repeat)
