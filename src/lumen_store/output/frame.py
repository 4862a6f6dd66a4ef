"""A dataset as a pandas frame."""

from types import ModuleType
from typing import Any

import numpy as np

from lumen_store.core.extras import require
from lumen_store.core.schema import Column
from lumen_store.engine.batch import rows_of, size_of
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take
from lumen_store.output.typed import has_names, in_common_units, typed
from lumen_store.storage.context import STREAMING


def to_pandas(node: Node) -> object:
    """See `Dataset.to_pandas`."""
    pandas, node = require("pandas", "pandas", "to_pandas"), typed(node)
    batch = take(node, np.arange(len(node)), None, STREAMING)
    return pandas.DataFrame(
        {name: _series(pandas, name, one, batch[name]) for name, one in node.columns.items()}
    )


def _series(pandas: ModuleType, name: str, column: Column, cells: Any) -> object:
    if has_names(column):
        return pandas.Categorical.from_codes(cells.astype(np.int64), column.classes)
    if column.shape or column.dtype is bytes:
        return pandas.Series(np.fromiter(rows_of(cells), object, size_of(cells)), dtype=object)
    return pandas.Series(cells.tolist(), dtype=str) if column.dtype is str else in_common_units(name, cells)
