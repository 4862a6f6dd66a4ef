"""Classes as they are compared: by name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lumen_store.core.classes import class_index, class_numbers, refuse_ambiguous
from lumen_store.core.joining import Schema, join, recoded
from lumen_store.core.schema import Column


def comparable(
    name: str, operands: Sequence[ArrayLike], sources: Sequence[Column | None], *, is_ordering: bool
) -> list[ArrayLike]:
    """Return operands as numbers that mean the same. `sources` are the columns that they come from, where known."""
    common, *others = (source for source in sources if source is not None and source.classes)
    for source in others:
        common = join(Schema(name, {name: common}), [Schema("the other column", {name: source})]).columns[
            name
        ]
    numbers = [
        _numbers_in(name, common, operand, source) for operand, source in zip(operands, sources, strict=True)
    ]
    index = class_index(common)
    if is_ordering and index.numeral_range and len(index.numerals) == len(common.classes or ()):
        # An append puts new classes last, so their numbers need not rise with the numerals.
        values = np.array([*index.numerals.values(), np.iinfo(np.int64).min])
        return [values[np.asarray(one, np.int64)] for one in numbers]
    return numbers


def _numbers_in(name: str, column: Column, operand: ArrayLike, source: Column | None) -> ArrayLike:
    """Return names, numbers or the classes of `source` as the numbers of a column's classes."""
    if source is not None and source.classes:
        return np.asarray(recoded(name, operand, source, column))
    kind = np.asarray(operand).dtype.kind
    if kind not in "biufc" or (kind == "b" and class_index(column).truths):
        return class_numbers(name, column, operand)
    refuse_ambiguous(name, column, operand)
    return operand
