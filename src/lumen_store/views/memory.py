"""Tables in memory."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.roles import ROLES
from lumen_store.core.schema import Bounds, Cells, Column, element_bytes, require_columns
from lumen_store.core.spans import Array, Index
from lumen_store.engine.batch import join_batches, rows_of
from lumen_store.engine.conform import as_declared, infer_column
from lumen_store.engine.copies import Copies, row_numbers_in_store
from lumen_store.engine.csr import from_sparse, is_sparse
from lumen_store.engine.node import Grain, Identity, Leaf, Node
from lumen_store.engine.reading import scan, take
from lumen_store.engine.resolved import Held, Names, Resolved, Step
from lumen_store.engine.transforms import stored_with
from lumen_store.format.parts import cut_out
from lumen_store.storage.array import Part
from lumen_store.storage.context import STREAMING, ReadContext
from lumen_store.storage.sources import FlatCells, FlatInMemory, InMemory
from lumen_store.views.stats import scan_bounds


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """Fetches the items of a table that starts at `first_row`. It is a step, since it runs the user's code."""

    fetch: Callable[[Index], Any]
    first_row: int = 0

    @property
    def user_function(self) -> object:
        return self.fetch

    def apply(self, batch: object, rows: Index) -> Any:
        return self.fetch(rows - self.first_row)

    def shifted(self, rows: int) -> Step:
        return Lookup(self.fetch, self.first_row + rows)


class Items(Leaf):
    """Any sequence. See `Dataset.from_items`."""

    def __init__(self, items: Any) -> None:
        self.items = items

    @classmethod
    def of(cls, items: Sequence[object]) -> Items:
        """Check and wrap a user's sequence."""
        if isinstance(items, Mapping) or hasattr(items, "columns"):
            raise InputError(
                "from_items takes a sequence of items. For columns by name, use Dataset.from_arrays."
            )
        # A pandas Series would be indexed by label, and not by position.
        return cls(items if hasattr(items, "__getitem__") and not hasattr(items, "iloc") else list(items))

    def __len__(self) -> int:
        return len(self.items)

    def fetch(self, rows: Index) -> Any:
        """Return some items as a batch."""
        return [self.items[i] for i in rows.tolist()]

    def resolve(self, columns: Names) -> Resolved:
        return Resolved.whole(self, ()).then(Lookup(self.fetch))

    def identity(self, columns: Names) -> Identity:
        return Identity({}, len(self))

    def bounds(self, column: str) -> Bounds:
        return scan_bounds(self, column)

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        return {}

    def layout_key(self, columns: Names) -> Hashable:
        return ()

    @property
    def origin(self) -> Hashable:
        return id(self.items)


@dataclass(frozen=True, eq=False)
class _LoadedRows:
    """What a view knew of its rows before they were loaded."""

    row_numbers: Index
    copy_numbers: Index | None


class Arrays(Leaf):
    """See `Dataset.from_arrays`. `_cells` may hold marks that `columns` doesn't show."""

    is_plain = True

    def __init__(self, cells: dict[str, Cells], schema: dict[str, Column], shown: Sequence[str]) -> None:
        # The same dict where it can be, since its id tells views of the same rows.
        if any(map(is_sparse, cells.values())):
            cells = {name: from_sparse(one) if is_sparse(one) else one for name, one in cells.items()}
        self._cells, self._schema = cells, schema
        self.columns = {name: schema[name] for name in shown}
        self._bounded: Node | None = None
        """The view that was loaded, which knows the whole store's bounds."""
        self._bounds: dict[str, Bounds] = {}
        self._loaded: _LoadedRows | None = None
        self._stored_with: dict[tuple[str, str], tuple[str, ...]] = {}

    @classmethod
    def of(cls, arrays: Mapping[str, object], declared: Mapping[str, Column]) -> Arrays:
        """Check and wrap a user's arrays."""
        if not isinstance(arrays, Mapping) or not arrays:
            raise InputError("from_arrays needs a dict with at least one array.")
        require_columns(declared, arrays)
        schema = {name: declared.get(name) or infer_column(name, cells) for name, cells in arrays.items()}
        return cls(as_declared(arrays, schema, "from_arrays"), schema, list(schema))

    @classmethod
    def loaded_from(cls, node: Node, batch: Mapping[str, Cells], schema: Mapping[str, Column]) -> Arrays:
        """Wrap all rows of a view, with its marks and metadata."""
        positions, view = np.arange(len(node)), node.resolve(None)
        cells, columns = {name: batch[name] for name in schema}, dict(schema)
        hidden_links = [name for name in node.links.columns if name not in schema and node.reaches(name)]
        for name in (*node.marks, *node.part_keys, *hidden_links):
            source = node.with_column(name)
            cells[name], columns[name] = (
                take(source, positions, (name,), STREAMING)[name],
                source.columns[name],
            )
        loaded = cls(cells, columns, list(schema))
        loaded.follow(node)
        rows = view.rows.lookup(positions)
        copies = Copies(view).numbers(positions, rows)
        loaded._loaded = _LoadedRows(
            row_numbers_in_store(view.segments, rows), copies if copies.any() else None
        )
        tables = [segment.table for segment in view.segments]
        loaded.is_excerpt = len(node) < view.segments.edges[-1] or any(table.is_excerpt for table in tables)
        images = [name for name, one in schema.items() if one.shape or one.dtype is bytes]
        loaded._stored_with = {
            (name, role): stored_with(view, name, role) for name in images for role in ROLES
        }
        loaded._bounded = node if node.is_plain else None
        return loaded

    def __len__(self) -> int:
        return len(next(iter(self._cells.values())))

    def __getstate__(self) -> dict[str, object]:
        known = self._bounds if self._bounded is None else {name: self.bounds(name) for name in self.columns}
        return {**vars(self), "_bounded": None, "_bounds": known}

    def bounds(self, column: str) -> Bounds:
        if self._bounded is not None:
            return self._bounded.bounds(column)
        return self._bounds.get(column) or scan_bounds(self, column)

    def identity(self, columns: Names) -> Identity:
        rows = np.linspace(0, len(self) - 1, min(len(self), 16)).astype(np.int64)
        values = {name: _checksum(cells) for name, cells in take(self, rows, columns).items()}
        return Identity(values, len(self))

    def with_column(self, name: str) -> Node:
        require_columns(name, self._schema)
        return Arrays(self._cells, self._schema, [name])

    def hold(self, rows: Index, columns: Names, context: ReadContext, *, ahead: bool) -> dict[str, Held]:
        sparse = {name: self._schema[name] for name in self.named(columns) if self._schema[name].sparse}
        return {
            name: Held(InMemory(self._cells[name]), rows, sparse.get(name)) for name in self.named(columns)
        }

    def layout_key(self, columns: Names) -> Hashable:
        return tuple(
            (name, self._schema[name], isinstance(self._cells[name], Ragged)) for name in self.named(columns)
        )

    @property
    def origin(self) -> Hashable:
        return id(self._cells)

    def row_numbers(self, rows: Index) -> Index:
        return rows if self._loaded is None else self._loaded.row_numbers[rows]

    def stored_with(self, image: str, role: str) -> tuple[str, ...]:
        return self._stored_with.get((image, role), ())

    def copy_numbers(self, rows: Index) -> Index | None:
        numbers = self._loaded.copy_numbers if self._loaded else None
        return None if numbers is None else numbers[rows]

    def variable_bytes(self, rows: Index, columns: Names, context: ReadContext) -> tuple[Index, float] | None:
        sizes = [
            (cells.offsets[rows + 1] - cells.offsets[rows]) * element_bytes(self._schema[name])
            for name in self.named(columns)
            if isinstance(cells := self._cells[name], Ragged)
        ]
        return (np.sum(sizes, axis=0), 0) if sizes else None

    def grain(self, name: str) -> Grain:
        return Grain.BOX

    def read_part(self, name: str, rows: Index, part: Part, context: ReadContext) -> Array | None:
        cells = self._cells[name]
        if len(rows) > 1 or not isinstance(cells, np.ndarray):
            return None
        return cut_out(cells[rows[0] : rows[0] + 1], part).copy()

    def flat_cells(self, name: str) -> FlatCells | None:
        return FlatInMemory(cells) if isinstance(cells := self._cells[name], Ragged) else None


def _checksum(cells: Any) -> int:
    if is_sparse(cells):
        return zlib.crc32(cells.indices.tobytes(), _checksum(cells.data))
    values = cells.values if isinstance(cells, Ragged) else cells
    return zlib.crc32(repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes())


def load(node: Node) -> Node:
    """See `Dataset.load`."""
    if node.is_plain or not len(node):
        batch = take(node, np.arange(len(node)), None, STREAMING)
    else:
        batch = join_batches([block for _, block in scan(node)])
    if not isinstance(batch, Mapping):
        return Items(rows_of(batch))
    try:
        schema = node.columns or {name: infer_column(name, cells) for name, cells in batch.items()}
    except InputError:
        return Items(rows_of(batch))  # Some values are objects.
    return Arrays.loaded_from(node, batch, schema)
