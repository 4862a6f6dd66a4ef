"""Gives each column one form in all batches, where a user's function has left its shape open."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.spans import Array
from lumen_store.engine.batch import as_ragged, tuple_like

Place: TypeAlias = tuple[object, ...]
"""Who gets a batch, then the keys or numbers that lead to one of its columns."""


@dataclass
class Forms:
    """Whether each column is a `Ragged` or one array. The first batch that has the column decides."""

    ragged: dict[Place, bool] = field(default_factory=dict)

    def settled(self, batch: object, place: Place) -> object:
        """Return a batch whose columns have their forms."""
        if type(batch) is dict:
            return {name: self.settled(cells, (*place, name)) for name, cells in batch.items()}
        if isinstance(batch, tuple):
            members = [self.settled(cells, (*place, number)) for number, cells in enumerate(batch)]
            return tuple_like(batch, members)
        if isinstance(batch, Ragged):
            return batch if self.ragged.setdefault(place, True) else _as_array(batch, place)
        if isinstance(batch, np.ndarray) and batch.ndim > 1:
            return as_ragged(batch) if self.ragged.setdefault(place, False) else batch
        return batch


def _as_array(cells: Ragged, place: Place) -> Array:
    shapes = np.unique(np.asarray(cells.shapes), axis=0).tolist()
    if len(shapes) == 1:
        return np.reshape(cells.values, (len(cells), *shapes[0]))
    column = f"column {place[-1]!r}" if len(place) > 1 else "the rows"
    raise InputError(
        f"The cells of {column} had one shape in the first batch, which made it an array. This batch has "
        f"{tuple(shapes[0])} and {tuple(shapes[1])}. If they are meant to vary, declare it with None for each axis "
        "that varies, as in Column(dtype, (None,)): with transform_columns= for a transform, or with "
        "map(fn, columns=...). It is then always a Ragged."
    )
