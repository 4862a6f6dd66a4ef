"""A column of one value a row as small whole numbers: strata, groups, labels and marks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Folds
from lumen_store.core.spans import Array, Index
from lumen_store.engine.node import Node
from lumen_store.views.column import column_named
from lumen_store.views.selection import scalars

_BLOCK_ROWS = 1 << 20


@dataclass(frozen=True)
class Keys:
    """Row i has the value `labels[codes[i]]`, or none where its code is -1."""

    codes: Array
    labels: Sequence[Hashable]

    def counts(self) -> Index:
        """Return the number of rows with each label."""
        counts = np.zeros(len(self.labels) + 1, np.int64)
        for start in range(0, len(self.codes), _BLOCK_ROWS):
            counts += np.bincount(
                self.codes[start : start + _BLOCK_ROWS].astype(np.int64) + 1, minlength=len(counts)
            )
        return counts[1:]

    def among(self, codes: Iterable[int]) -> Array:
        """Flag the rows that have one of a few codes."""
        found = np.zeros(len(self.codes), bool)
        for code in codes:
            found |= self.codes == code
        return found

    def with_missing(self) -> tuple[Array, int]:
        """Return codes in which the missing rows are a last stratum, and the number of strata."""
        return np.where(self.codes < 0, len(self.labels), self.codes), len(self.labels) + 1


def read_keys(node: Node, name: str) -> Keys:
    """Read a stored column, which a view may have hidden."""
    return keys_of(node.with_column(name), name)


def keys_of(source: Node, name: str) -> Keys:
    """Read a column that a view shows."""
    column = column_named(source, name)
    if any(size != 1 for size in column.shape):
        raise InputError(
            f"Column {name!r} has cells of shape {column.shape}, but this needs one value a row."
        )
    mark = source.marks.get(name)
    labels: list[Hashable] | None = list(column.classes) if column.classes else None
    if labels is None and isinstance(mark, Folds):
        labels = list(range(mark.k))
    codes = np.empty(len(source), np.min_scalar_type(-1 - len(labels or ())))
    seen: dict[Hashable, int] = {}
    start = 0
    for block in scalars(source, name):
        if labels is not None:
            found = np.where(block < len(labels), block.astype(np.int64), -1)
        else:
            distinct = block if block.dtype.kind in "OT" else np.unique(block)
            places = slice(None) if distinct is block else np.searchsorted(distinct, block)
            found = np.array(
                [seen.setdefault(v, len(seen)) if v is not None and v == v else -1 for v in distinct.tolist()]
            )[places]
            codes = codes.astype(
                np.promote_types(codes.dtype, np.min_scalar_type(-1 - len(seen))), copy=False
            )
        codes[start : start + len(block)], start = found, start + len(block)
    return Keys(codes, list(seen) if labels is None else labels)
