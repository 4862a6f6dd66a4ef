"""Rows or groups as sparse vectors of their traits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lumen_store.core.spans import Array, Index, edges_of, expand

_TRAITS_AT_ONCE = 512


@dataclass(frozen=True)
class Traits:
    """Item i has the `amounts` of the `traits` from `edges[i]` to `edges[i + 1]`."""

    edges: Index
    traits: Index
    amounts: Array

    @classmethod
    def of(cls, owners: Index, traits: Index, amounts: Array, count: int) -> Traits:
        """Sum entries that are in any order, for `count` items."""
        width = int(traits.max(initial=0)) + 1
        cells, places = np.unique(owners * width + traits, return_inverse=True)
        return cls(
            edges_of(np.bincount(cells // width, minlength=count)),
            cells % width,
            np.bincount(places, amounts),
        )

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, item: int) -> tuple[Index, Array]:
        mine = slice(self.edges[item], self.edges[item + 1])
        return self.traits[mine], self.amounts[mine]

    def owners(self) -> Index:
        """Return the item of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.edges))

    def take(self, items: Index) -> Traits:
        """Return some of the items."""
        lengths = self.edges[items + 1] - self.edges[items]
        places = expand(self.edges[items], lengths)
        return Traits(edges_of(lengths), self.traits[places], self.amounts[places])

    def dot(self, vector: Array) -> Array:
        """Return each item's product with a dense vector."""
        return np.bincount(self.owners(), self.amounts * vector[self.traits], len(self))

    def overlaps(self) -> Array:
        """Return the products of all pairs of items."""
        columns, owners = np.unique(self.traits, return_inverse=True)[1], self.owners()
        products = np.zeros((len(self), len(self)))
        for first in range(0, int(columns.max(initial=0)) + 1, _TRAITS_AT_ONCE):
            mine = np.flatnonzero((columns >= first) & (columns < first + _TRAITS_AT_ONCE))
            dense = np.zeros((len(self), int(columns[mine].max(initial=first)) - first + 1))
            dense[owners[mine], columns[mine] - first] = self.amounts[mine]
            products += dense @ dense.T
        return products
