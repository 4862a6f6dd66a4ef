"""A few rows as a table to read."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from lumen_store.core.schema import Column
from lumen_store.core.terminal import shortened, tabulated
from lumen_store.engine.batch import rows_of
from lumen_store.engine.csr import is_sparse
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan

_VALUES_SHOWN = 6
_TEXT_SHOWN = 60
_COLUMNS_SIDE_BY_SIDE = 10


def table_of(node: Node) -> str:
    """Return all of a view's rows, with long cells summed up. A wide table is turned on its side."""
    rows = [_cells(row, node.columns) for _, batch in scan(node) for row in rows_of(batch)]
    names = list(dict.fromkeys([*node.columns, *(name for row in rows for name in row)]))
    lines = [
        ["row", *names],
        *([str(i), *(row.get(name, "") for name in names)] for i, row in enumerate(rows)),
    ]
    if len(names) > _COLUMNS_SIDE_BY_SIDE and len(lines[0]) > len(lines):
        lines = [list(line) for line in zip(*lines, strict=True)]
    return tabulated(lines[0], lines[1:])


def _cells(row: object, columns: Mapping[str, Column]) -> dict[str, str]:
    return {name: cell_text(value, columns.get(name)) for name, value in named_cells(row).items()}


def named_cells(row: object) -> dict[str, object]:
    """Return any item as a dict of cells."""
    if isinstance(row, Mapping):
        return {str(name): value for name, value in row.items()}
    return {str(place): value for place, value in enumerate(row)} if isinstance(row, tuple) else {"item": row}


def cell_text(value: Any, column: Column | None) -> str:
    """Return a cell in a few words."""
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if is_sparse(value):
        return f"{value.dtype} {value.shape}, {value.nnz:,} stored"
    if column and column.classes is not None and not column.shape and not isinstance(value, str):
        value = column.classes[value] if 0 <= value < len(column.classes) else "(missing)"
    if not isinstance(value, np.ndarray) or not value.ndim:
        return shortened(str(value), _TEXT_SHOWN)
    if value.size > _VALUES_SHOWN:
        return f"{value.dtype} {value.shape}"
    return " ".join(np.array2string(value, sys.maxsize, formatter={"all": str}).split())
