"""A batch's columns, matched to those that an adapter was fitted to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.joining import Recoding, UnknownClass, as_classes, as_given, recoding
from lumen_store.core.origins import origin_of
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import MISSING_CLASS, Column, element_dtype, is_string


class Input:
    """One column that an adapter reads.

    Args:
        fitted: The column as the adapter knows it.
        source: The column as the batches have it. Without one, each batch's arrays say where they were read.
        allows_unknown: A class that the fitted column lacks is a missing one.
    """

    def __init__(
        self, name: str, fitted: Column, source: Column | None = None, *, allows_unknown: bool
    ) -> None:
        self._allows_unknown = allows_unknown
        self.name, self._fitted, self._source = name, fitted, source
        self._last: tuple[Column | None, Recoding | None] = None, None

    @property
    def is_needed(self) -> bool:
        """Whether any batch of the source has to be changed."""
        return self._source is None or self._has_names(self._source) or bool(self._recoding(self._source))

    def matched(self, cells: Any) -> Any:
        """Return the cells as the fitted column would have them."""
        source = self._source or origin_of(cells)
        try:
            if self._has_names(source) if source else self._fitted.classes is not None and _is_text(cells):
                cells, source = as_classes(self.name, cells)
            if source is None:
                return as_given(self.name, cells, self._fitted)
            found = self._recoding(source)
            return cells if found is None else found.apply(cells)
        except UnknownClass as error:
            raise InputError(
                f"{error} The adapter has those from the dataset that it was fitted to, or first used on. To take "
                'others as missing, pass unknown="missing" to the field.'
            ) from None

    def _has_names(self, source: Column) -> bool:
        """Say whether a column with no classes holds the names of the fitted ones."""
        if self._fitted.classes is None or source.classes is not None:
            return False
        return is_string(source) or bool(class_index(self._fitted).numeral_range)

    def _keeps_values(self, source: Column) -> bool:
        """Say whether both columns hold whole numbers as they are, also those that the fitted one has no class for."""
        if self._fitted.classes is None:
            return class_index(source).are_own_numbers and element_dtype(self._fitted).kind in "iu"
        return class_index(source).are_own_numbers and class_index(self._fitted).are_own_numbers

    def _recoding(self, source: Column) -> Recoding | None:
        known, found = self._last
        if known is not source:
            found = None if self._keeps_values(source) else recoding(self.name, source, self._fitted)
            if (
                self._allows_unknown
                and found
                and found.values is not None
                and self._fitted.classes is not None
            ):
                found = replace(found, values=np.maximum(found.values, MISSING_CLASS))
            self._last = source, found
        return found


def _is_text(cells: object) -> bool:
    values = np.asarray(cells.values if isinstance(cells, Ragged) else cells)
    return values.dtype.kind in "UT" or (
        values.dtype == object and any(one is None or isinstance(one, str) for one in values.flat)
    )
