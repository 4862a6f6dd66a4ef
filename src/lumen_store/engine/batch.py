"""Batches: a dict of columns, or a list of items."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.origins import keeping_origin
from lumen_store.core.ragged import Ragged, SparseRows, interleave, interleaving, join, pick
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array, Index
from lumen_store.engine.csr import SparseMatrix, each_row, from_sparse, is_sparse, stacked

Values: TypeAlias = Array | Ragged | SparseMatrix
"""One column of a batch, as users get it. A batch that has passed a user's function may be any object."""


@dataclass(frozen=True, eq=False)
class EachCell(Iterator[Array]):
    """Cells that come one at a time. What takes an iterable of batches knows by this class that they are none."""

    cells: Iterator[Array]
    have_one_shape: bool

    def __next__(self) -> Array:
        return next(self.cells)

    def batches(self) -> Iterator[Array | Ragged]:
        """Yield each cell as a batch."""
        for cell in self.cells:
            yield cell[None] if self.have_one_shape else as_ragged(cell[None])


def collate(batch: object) -> Any:
    """Stack a list of items into arrays, and pass anything else through. This is the default batcher.

    Dicts and tuples are stacked member by member. Arrays that differ in shape give a `Ragged`, text a NumPy
    string array, sparse rows a `csr_array`, and anything else an array of objects.

    Examples:
        >>> ls.collate([{"x": 1, "y": [1, 2]}, {"x": 2, "y": [3]}])
        {'x': array([1, 2]), 'y': Ragged(2 cells of rank 1, int64)}
    """
    if not isinstance(batch, list) or not batch:
        return batch
    first = batch[0]
    if isinstance(first, Mapping):
        for item in batch:
            if not isinstance(item, Mapping) or item.keys() != first.keys():
                found = listing(item) if isinstance(item, Mapping) else f"a {type(item).__name__}"
                raise InputError(
                    f"The items of a batch must have the same keys, not {listing(first)} and {found}."
                )
        return {key: collate([item[key] for item in batch]) for key in first}
    if isinstance(first, tuple):
        members = [collate(list(member)) for member in zip(*batch, strict=True)]
        return tuple_like(first, members)
    return stack(batch)


def tuple_like(model: tuple[object, ...], members: list[Any]) -> tuple[object, ...]:
    """Return members as a tuple, which is a named one if `model` is."""
    return type(model)(*members) if hasattr(model, "_fields") else tuple(members)


def stack(cells: Sequence[Any]) -> Values:
    """Return cells as one array, or as a `Ragged` if their shapes differ."""
    if cells and all(isinstance(cell, str) for cell in cells):
        return np.array(cells, np.dtypes.StringDType())
    if cells and all(map(is_sparse, cells)):
        are_rows = {cell.shape for cell in cells} <= {cells[0].shape[-1:], (1, cells[0].shape[-1])}
        return stacked(cells) if are_rows else np.fromiter(cells, object, len(cells))
    try:
        arrays = [np.asarray(cell) for cell in cells]
    except ValueError:
        return np.fromiter(cells, object, len(cells))
    if any(array.dtype.kind in "OSUT" for array in arrays) or len({array.ndim for array in arrays}) > 1:
        return np.fromiter(cells, object, len(cells))
    return Ragged.from_list(arrays) if len({array.shape for array in arrays}) > 1 else np.array(arrays)


def restack(before: object, rows: list[object]) -> object:
    """Return rows that were made from the batch `before` as columns again, where both are dicts."""
    if not isinstance(before, Mapping) or not all(isinstance(row, Mapping) for row in rows):
        return rows
    if not rows:
        return before
    after = collate(rows)
    for name, cells in after.items():
        # Cells that kept their shapes stay ragged, also in a batch where those happen to be equal.
        old = before.get(name)
        if (
            isinstance(old, Ragged)
            and isinstance(cells, np.ndarray)
            and old.shapes.shape[1] == cells.ndim - 1
        ):
            after[name] = as_ragged(cells) if (old.shapes == cells.shape[1:]).all() else cells
        after[name] = keeping_origin(old, after[name])
    return after


def as_ragged(cells: Array | Ragged) -> Ragged:
    """Return equal cells in the form of variable ones."""
    if isinstance(cells, Ragged):
        return cells
    shapes = np.tile(np.array(cells.shape[1:], np.int64), (len(cells), 1))
    return Ragged(cells.reshape(-1), np.arange(len(cells) + 1) * cells[:1].size, shapes)


def size_of(batch: Any) -> int:
    """Return the number of rows."""
    if is_sparse(batch):  # First, since one of SciPy's forms is a dict.
        return int(batch.shape[0])
    if isinstance(batch, Mapping | tuple):
        return size_of(next(iter(batch.values() if isinstance(batch, Mapping) else batch), []))
    return len(batch)


def sizes_in(batch: object) -> set[int]:
    """Return the numbers of rows in all of a batch's members."""
    if isinstance(batch, Mapping | tuple):
        return set().union(*map(sizes_in, batch.values() if isinstance(batch, Mapping) else batch))
    return {size_of(batch) if isinstance(batch, Sized) and getattr(batch, "ndim", 1) != 0 else -1}


def bytes_of(batch: object) -> int:
    """Return roughly the memory that the arrays and strings in a batch or an item take."""
    if isinstance(batch, Mapping | tuple | list):
        return sum(map(bytes_of, batch.values() if isinstance(batch, Mapping) else batch))
    if is_sparse(batch):
        return bytes_of(from_sparse(batch))
    if isinstance(batch, SparseRows):
        return int(batch.values.nbytes + batch.offsets.nbytes + batch.indices.nbytes)
    if isinstance(batch, Ragged):
        return int(batch.values.nbytes + batch.offsets.nbytes)
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "OT":
        return batch.nbytes + bytes_of(batch.reshape(-1).tolist())
    return len(batch) if isinstance(batch, str | bytes) else int(getattr(batch, "nbytes", 8))


def rows_of(batch: Any) -> list[Any]:
    """Return a batch row by row."""
    if isinstance(batch, Mapping):
        return [
            dict(zip(batch, cells, strict=True)) for cells in zip(*map(rows_of, batch.values()), strict=True)
        ]
    if is_sparse(batch):
        return each_row(batch)
    return list(zip(*map(rows_of, batch), strict=True)) if isinstance(batch, tuple) else list(batch)


def take_rows(batch: Any, rows: Index) -> Any:
    """Copy rows out of a batch."""
    if isinstance(batch, Mapping):
        return {name: take_rows(cells, rows) for name, cells in batch.items()}
    if isinstance(batch, tuple):
        return tuple(take_rows(cells, rows) for cells in batch)
    if is_sparse(batch):
        return batch.tocsr()[rows]
    return pick(batch, rows) if isinstance(batch, np.ndarray | Ragged) else [batch[i] for i in rows.tolist()]


def join_batches(batches: Sequence[Any]) -> Any:
    """Return the rows of one or more batches as one."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if all(isinstance(batch, Mapping) and batch.keys() == first.keys() for batch in batches):
        return {name: join_batches([batch[name] for batch in batches]) for name in first}
    if all(isinstance(batch, np.ndarray) and batch.shape[1:] == first.shape[1:] for batch in batches):
        return np.concatenate(batches)
    if all(isinstance(batch, np.ndarray | Ragged) for batch in batches):
        return join([as_ragged(batch) for batch in batches])
    if all(map(is_sparse, batches)):
        return stacked(batches)
    return [row for batch in batches for row in rows_of(batch)]


def interleave_batches(batches: Sequence[Any], places: Sequence[slice | Index]) -> object:
    """Return the rows of one or more batches as one, each batch's at its `places`."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if all(isinstance(batch, Mapping) and batch.keys() == first.keys() for batch in batches):
        return {name: interleave_batches([batch[name] for batch in batches], places) for name in first}
    if all(isinstance(batch, np.ndarray) and batch.shape[1:] == first.shape[1:] for batch in batches):
        return interleave(batches, places)
    joined = join_batches(batches)
    order = interleaving(places)
    return joined if order is None else take_rows(joined, order)
