"""The column `split` of a set of stores that are named for splits, as train.h5 and test.h5 are."""

from collections.abc import Sequence

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, Bounds, Column
from lumen_store.core.spans import Array, Index
from lumen_store.dataset.table import Table
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.format.split_names import split_column
from lumen_store.storage.context import ReadContext


class _OnePart(StoredColumn):
    """The same part in every row. It is stored nowhere."""

    def __init__(self, column: Column, value: int, rows: int) -> None:
        super().__init__(Facts(column, 1, max(rows, 1), None, Bounds(value, value, (), 1), digest=value + 1))
        self._value = value

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        return np.full(int((stops - starts).sum()), self._value, np.int8)

    def configure(self, access: str) -> None:
        """There are no bytes to read."""

    def stored_bytes(self) -> int:
        return 0


def add_splits(tables: Sequence[Table], parts: Sequence[str | None]) -> bool:
    """Give each table the column of its part, and say whether that was done. Splits of their own stay."""
    if not any(parts) or all("split" in table.marks for table in tables):
        return False
    column, values = split_column(filter(None, parts))
    for table, part in zip(tables, parts, strict=True):
        if "split" in table.shown:
            raise InputError(
                f"{table.address} is among files that are named for splits, and has a column 'split' too. To go by "
                "the files, leave it out with columns=[...] (--columns)."
            )
        table.columns["split"] = _OnePart(column, values[part] if part else MISSING_CLASS, table.rows)
        table.shown = (*table.shown, "split")
    return True
