"""The last step of a batch, in which the torch loader differs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.core.ragged import Ragged
from lumen_store.core.spans import Array
from lumen_store.engine.csr import from_sparse, is_sparse, to_csr
from lumen_store.storage.memory import Recycler


class Delivery:
    """Hands batches over as they are. One serves one epoch."""

    def memory(self, host: Recycler) -> Recycler:
        """Return where rows are gathered, given the loader's own memory."""
        return host

    def batcher(self, fields: FieldBatcher) -> FieldBatcher:
        """Return the part of an adapter's work that comes before `send`."""
        return fields

    def send(self, batch: object) -> object:
        """Start a batch on its way. This runs on a worker thread."""
        return batch

    def receive(self, sent: object) -> object:
        """Return what the loop gets. This runs on the loop's thread."""
        return sent

    def batches_of(self, block: object, edges: Sequence[int]) -> Iterator[dict[str, object]]:
        """Yield a received block's batches, which are disjoint slices of it. No Python code runs for each."""
        assert isinstance(block, dict)
        columns = [
            cells if isinstance(cells, list) else self.slices(cells, edges) for cells in block.values()
        ]
        return map(dict, map(zip, repeat(tuple(block)), zip(*columns, strict=True)))

    def slices(self, cells: Any, edges: Sequence[int]) -> Iterable[object]:
        """Cut one column of a block."""
        count, size = len(edges) - 1, edges[1]
        if list(edges) == list(range(0, count * size + 1, size)) and cells.dtype.kind not in "OT":
            equal: Array = cells.reshape(count, size, *cells.shape[1:])
            return equal
        return map(cells.__getitem__, map(slice, edges, edges[1:]))


def with_ragged_split(block: object, edges: Sequence[int]) -> dict[str, object]:
    """Return a block whose variable columns are lists of batches. Cut on a device, they would wait for it."""
    assert isinstance(block, dict)
    return {name: _split(cells, edges) for name, cells in block.items()}


def _split(cells: object, edges: Sequence[int]) -> object:
    batches = map(slice, edges, edges[1:])
    if is_sparse(cells):  # SciPy's own slices are copies.
        return list(map(to_csr, map(from_sparse(cells).__getitem__, batches)))
    return list(map(cells.__getitem__, batches)) if isinstance(cells, Ragged) else cells
