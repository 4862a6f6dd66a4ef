"""Chooses an epoch's order."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lumen_store.dataset.resolved import Resolved
from lumen_store.errors import LumenStoreWarning
from lumen_store.plan.budget import FEWEST_RUNS, Budget
from lumen_store.plan.order import AsStored, Order, PermutedOrder, SpreadOrder


@dataclass(frozen=True)
class Ordering:
    """All that decides the orders of a loader's epochs."""

    view: Resolved
    budget: Budget
    shuffle: bool | Literal["exact"]
    seed: int

    def of_epoch(self, epoch: int, world_size: int) -> Order:
        """Return an epoch's order, laid out for the world size that began it."""
        budget, rows = self.budget, len(self.view.rows)
        if not self.shuffle:
            return Order(budget.sequential_rows)
        if self.shuffle == "exact" or (run_rows := budget.run_rows(rows, world_size)) == 1:
            return PermutedOrder(rows, budget.window_rows, self.seed, epoch)
        cuts, as_stored = self.view.runs(run_rows)
        cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
        self._warn_if_badly_mixed(len(cuts) - 1, run_rows)
        order = SpreadOrder(cuts, budget.window_rows, budget.batch_size, world_size, self.seed, epoch)
        return order if as_stored is None else AsStored(order, as_stored)

    def _warn_if_badly_mixed(self, run_count: int, run_rows: int) -> None:
        budget, rows = self.budget, len(self.view.rows)
        if rows > budget.window_rows and (runs := run_count * budget.window_rows / rows) < FEWEST_RUNS:
            enough = 5 * FEWEST_RUNS * run_rows * (budget.geometry.row_bytes + 24) / 1e6
            warnings.warn(
                f"memory={budget.memory:,} is too small to mix these rows: a window holds {runs:.1f} runs of up to "
                f"{run_rows:,} neighbours. Give it {enough:.3g} MB or more, or convert the "
                "data with smaller or uncompressed chunks.",
                LumenStoreWarning,
                stacklevel=5,
            )
