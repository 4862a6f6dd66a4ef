"""A view that passes rows through a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Bounds, Column, require_columns
from lumen_store.core.spans import Index
from lumen_store.engine.batch import collate, restack, rows_of, sizes_in
from lumen_store.engine.conform import as_declared, handed_out, no_cells
from lumen_store.engine.node import Derived, Identity, Node
from lumen_store.engine.resolved import Names, Resolved, Step
from lumen_store.engine.transforms import BadCell, Transform, bind, for_each_row, note_rows
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import ONE_THREAD
from lumen_store.views.stats import scan_bounds


def checked_declaration(columns: object, argument: str) -> dict[str, Column]:
    """Return the columns that a user has declared, which may be none."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping) or not all(isinstance(one, Column) for one in columns.values()):
        raise InputError(f"{argument} declares what the function returns: a dict of name to Column.")
    return dict(columns)


@dataclass(frozen=True, eq=False)
class Map(Step):
    """Passes each row, or the batch, through a function whose result may be `declared`."""

    function: Callable[[Any], object] | Transform
    batched: bool
    declared: Mapping[str, Column]

    @property
    def user_function(self) -> object:
        if isinstance(self.function, Transform):
            return self.function.user_function
        return None if self.function is collate else self.function

    def apply(self, batch: object, rows: Index) -> object:
        if not len(rows) and self.declared:
            return {name: handed_out(column, no_cells(column)) for name, column in self.declared.items()}
        if self.batched or isinstance(self.function, Transform):
            result = self._of_batch(batch, rows)
        else:
            results = for_each_row(self.function, rows, rows_of(batch))
            result = results if self.declared else restack(batch, results)
        return as_declared(collate(result), self.declared, "The result of map") if self.declared else result

    def _of_batch(self, batch: object, rows: Index) -> object:
        function = self.function
        try:
            result = function.apply(batch, ONE_THREAD) if isinstance(function, Transform) else function(batch)
        except BadCell as bad:
            raise bad.in_rows(rows) from bad.__cause__
        except Exception as error:
            if self.user_function is not None:
                note_rows(error, rows)
            raise
        if sizes_in(result) != {len(rows)}:
            raise InputError(
                f"A batched map must return as many rows as it gets ({len(rows)}), in every column."
            )
        return result


class Mapped(Derived):
    """See `Dataset.map`."""

    def __init__(
        self,
        parent: Node,
        function: Callable[[Any], object],
        batched: bool,
        columns: Mapping[str, Column] | None,
    ) -> None:
        if not callable(function):
            raise InputError(f"map needs a function, not a {type(function).__name__}.")
        super().__init__(parent)
        declared = checked_declaration(columns, "columns= of map")
        ours = bind(function, parent)
        self._step = Map(ours or function, batched, declared)
        self._inputs: Names = None
        self._touched: Names = None  # The columns that change, if all others pass through.
        self.columns = declared
        if ours is None:
            return
        if not ours.passes_others:
            self._inputs = ours.inputs
            self.columns = declared or dict(ours.outputs)
            return
        if parent.columns:
            require_columns(ours.inputs, parent.columns)
        if ours.draws:
            raise InputError(
                f"{function!r} draws at random, so pass it to a loader as transform=. A map must not."
            )
        if not declared:
            self._touched = (*ours.inputs, *ours.followers)
            self.columns = {**parent.columns, **ours.outputs} if parent.columns else {}

    def _passes_through(self, columns: Names) -> bool:
        return columns is not None and self._touched is not None and set(columns).isdisjoint(self._touched)

    def __len__(self) -> int:
        return len(self.parent)

    def resolve(self, columns: Names) -> Resolved:
        if self._passes_through(columns):
            return self.parent.resolve(columns)
        return self.parent.resolve(self._inputs).then(self._step)

    def geometry(self, columns: Names) -> Geometry:
        return self.parent.geometry(columns if self._passes_through(columns) else self._inputs)

    def identity(self, columns: Names) -> Identity:
        return self.parent.identity(self._inputs)

    def bounds(self, column: str) -> Bounds:
        return self.parent.bounds(column) if self._passes_through((column,)) else scan_bounds(self, column)

    def with_column(self, name: str) -> Node:
        is_own = name in self.columns and name not in (*self.marks, *self.links.columns)
        return self if is_own else self.parent.with_column(name)
