"""Patches as a table. A `Placement` says where they are."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from lumen_store.core.links import Links
from lumen_store.core.schema import Bounds, Cells, Column, cell_bytes, fixed_shape, require_columns, widened
from lumen_store.core.spans import Array, Index
from lumen_store.engine.conform import no_cells
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.csr import from_sparse, is_sparse
from lumen_store.engine.node import Grain, Identity, Leaf
from lumen_store.engine.reading import is_cached
from lumen_store.engine.resolved import Held, Names
from lumen_store.engine.transforms import stored_with
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import ReadContext
from lumen_store.storage.sources import InMemory, RowSource
from lumen_store.views.patches.cuts import CORNER, Cuts
from lumen_store.views.patches.cutting import Cutter, Places


class Placement(ABC):
    """Where the patches of a dataset lie. They are numbered row after row."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def rows_of(self, patches: Index) -> Index:
        """Return the position in the dataset that each patch is cut from."""

    @abstractmethod
    def corners_of(self, patches: Index, context: ReadContext) -> Index:
        """Return where each patch starts along the axes that are cut."""

    @abstractmethod
    def to_json(self) -> object:
        """Return what tells it from another."""

    def drawn(self, seed: int, epoch: int) -> Placement:
        """Return where they lie in one epoch."""
        return self


class Patches(Leaf):
    """See `Dataset.patches` and `RandomPatches`."""

    is_plain = rows_overlap = True
    links = Links(overlap=True)

    def __init__(self, cuts: Cuts, placement: Placement) -> None:
        self.cuts, self.placement, self._cutter = cuts, placement, Cutter(cuts)
        self.attrs = dict(cuts.parent.attrs)
        self.columns = {**cuts.patches, CORNER: Column("int64", (len(cuts.spec.shape),))}

    def __reduce__(self) -> tuple[object, ...]:
        return Patches, (self.cuts, self.placement)

    def __len__(self) -> int:
        return len(self.placement)

    def drawn(self, seed: int, epoch: int) -> Patches:
        other = copy.copy(self)
        other.placement = self.placement.drawn(seed, epoch)
        return other

    def _sources(self, columns: Names) -> tuple[str, ...]:
        return tuple(name for name in self.named(columns) if name != CORNER) or self.cuts.spec.names

    def geometry(self, columns: Names) -> Geometry:
        """The patches of rows that are decoded together count as one chunk."""
        parent, row_bytes = self.cuts.parent, float(cell_bytes(self.columns[CORNER]))
        together = 0
        for name in self._sources(columns):
            stored, grain = parent.geometry((name,)), self._cutter.grain(name)
            if name not in self.cuts.spec.names:
                row_bytes += max(stored.row_bytes, cell_bytes(self.columns[name]))
                continue
            row_bytes += cell_bytes(self.columns[name])
            if grain != Grain.BOX:
                together = max(
                    together, stored.chunk_rows if grain == Grain.ROWS and stored.whole_chunks else 1
                )
        chunk_rows = math.ceil(together * len(self) / max(len(parent), 1))
        return Geometry(row_bytes, max(chunk_rows, 1), bool(together), len(self))

    def identity(self, columns: Names) -> Identity:
        cells = self.cuts.parent.identity(self._sources(columns))
        return Identity(cells.values, [cells.selection, self.cuts.spec.to_json(), self.placement.to_json()])

    def bounds(self, column: str) -> Bounds:
        patch = self.columns[require_columns(column, self.columns)[0]]
        if column == CORNER:
            return Bounds(
                0, int(self.cuts.sizes.max(initial=0)), fixed_shape(patch), len(self.cuts.spec.shape)
            )
        cells = self.cuts.parent.bounds(column)
        if column not in self.cuts.spec.names:
            return cells
        if (self.cuts.sizes < self.cuts.spec.lengths).any():
            pad = self.cuts.pads[column].reshape(1, *(1 for _ in patch.shape))
            cells = widened(cells, patch, pad)
        return Bounds(cells.min, cells.max, fixed_shape(patch), math.prod(fixed_shape(patch)))

    def layout_key(self, columns: Names) -> Hashable:
        return tuple((name, self.columns[name]) for name in self.named(columns))

    def stored_with(self, image: str, role: str) -> tuple[str, ...]:
        names = stored_with(self.cuts.parent.resolve(None), image, role)
        return tuple(name for name in names if name in self.cuts.spec.names)

    def row_numbers(self, rows: Index) -> Index:
        view = self.cuts.parent.resolve(None)
        return row_numbers_in_store(view.segments, view.rows.lookup(self.placement.rows_of(rows)))

    def copy_numbers(self, rows: Index) -> Index:
        return rows

    def is_cached(self, rows: Index, columns: Names) -> bool:
        view = self.cuts.parent.resolve(self._sources(columns))
        return is_cached(view.segments, view.rows.lookup(self.placement.rows_of(rows)))

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        names = self.named(columns)
        if not len(rows) or not names:
            return {
                name: Held(InMemory(no_cells(self.columns[name])), None, self.columns[name]) for name in names
            }
        places = Places(self.placement.rows_of(rows), self.placement.corners_of(rows, context))
        in_rows = [name for name in names if name != CORNER and self._cutter.grain(name) == Grain.ROWS]
        cells = self._cutter.from_rows(in_rows, places, context) if in_rows else {}
        return {
            name: self._held(name, cells[name]) if name in cells else self._held_parts(name, places, context)
            for name in names
        }

    def _held(self, name: str, cells: Cells) -> Held:
        if is_sparse(cells):
            return Held(InMemory(from_sparse(cells)), None, self.columns[name])
        return Held(InMemory(cells), None)

    def _held_parts(self, name: str, places: Places, context: ReadContext) -> Held:
        if name == CORNER:
            corners = np.zeros((len(places.rows), len(self.cuts.spec.shape)), np.int64)
            corners[:, self.cuts.spec.axes] = places.corners
            return Held(InMemory(corners), None)
        if self._cutter.grain(name) == Grain.BOX:
            return Held(_CutLater(self._cutter, name, places), None)
        return Held(InMemory(self._cutter.from_parts(name, places, context)), None)


@dataclass(frozen=True, eq=False)
class _CutLater(RowSource):
    """Patches that cost as little one by one, and so go from the store straight to their batch."""

    cutter: Cutter
    name: str
    places: Places

    def take(self, rows: Index, context: ReadContext) -> Array:
        return self.cutter.from_parts(self.name, self.places.only(rows), context)
