"""The planner alone, with no data."""

import time

import numpy as np

from benchmark import system
from benchmark.rows import BATCH, Rows
from benchmark.worker import Metrics
from lumen_store.format.chunking import rows_per_chunk
from lumen_store.plan.budget import Budget, Geometry, parse_bytes
from lumen_store.plan.order import Batching, Grid, SpreadOrder
from lumen_store.plan.share import Share, Spans


def plan(rows: Rows, ranks: int) -> Metrics:
    """Work out every row of the last rank's epoch, in the order of serving, as the loader does by default."""
    count, memory = rows.count, parse_bytes("512MB")
    geometry = Geometry(rows.row_bytes, rows_per_chunk(rows.cell_bytes), stored_rows=count)
    start = time.perf_counter()
    budget = Budget(geometry, memory, BATCH)
    cuts = np.append(np.arange(0, count, budget.run_rows(count, ranks)), count)
    order = SpreadOrder(cuts, Grid(count, budget.window_rows, Batching(BATCH), ranks), seed=0, epoch=0)
    share = Share(Spans([(0, count)]), ranks - 1, ranks, Batching(BATCH))
    served = [order.window(spans).served() for _, spans in share.windows(order, 0)]
    metrics = {"seconds": time.perf_counter() - start, "peak_mb": system.peak_mb()}
    numbers = np.sort(np.concatenate(served))
    assert len(numbers) == count // ranks and np.diff(numbers).all(), "The rank has the wrong rows."
    return metrics
