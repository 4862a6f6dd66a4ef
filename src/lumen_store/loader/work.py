"""A loader's transforms and batcher, checked and readied for its dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, cell_bytes, require_columns
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Names
from lumen_store.engine.transforms import Batchwise, Bound, Declaring, bind
from lumen_store.loader.recipe import ByRows, Recipe
from lumen_store.views.mapping import Mapped, checked_declaration


@dataclass(frozen=True)
class Work:
    """A recipe, and what is known of it.

    Attributes:
        inputs: The columns to read.
        transformed: What the batcher gets, where that is known; `made` is what it returns.
        runs_functions: There is a map, a transform, or a batcher other than an adapter.
    """

    recipe: Recipe
    inputs: Names
    transformed: Mapping[str, Column]
    made: Mapping[str, Column]
    runs_functions: bool

    @property
    def is_row_by_row(self) -> bool:
        """Whether several batches may be made as one, and cut apart afterwards."""
        batcher = self.recipe.batcher
        return not self.runs_functions and (not isinstance(batcher, FieldBatcher) or batcher.is_row_by_row)

    def made_bytes(self, batcher: object) -> int:
        """Return the size of a finished row on the host, given the batcher that runs there."""
        on_device = isinstance(batcher, FieldBatcher) and batcher.device_itemsize
        if any(column.sparse for column in self.transformed.values()):  # The host makes those dense.
            on_device = False
        return sum(map(cell_bytes, (self.transformed if on_device else self.made).values()))


def bound_work(
    batcher: Callable[[Any], Any] | None,
    collate_fn: Callable[[list[Any]], Any] | None,
    transform: Any,
    batch_transform: Any,
    transform_columns: Mapping[str, Column] | None,
    node: Node,
) -> Work:
    """Check a loader's arguments, and ready an adapter for what it will get."""
    transforms = (
        tuple(transform) if isinstance(transform, list | tuple) else (transform,) * (transform is not None)
    )
    optional = {"batcher": batcher, "collate_fn": collate_fn, "batch_transform": batch_transform}
    given = [(name, one) for name, one in optional.items() if one is not None]
    for name, function in (*given, *(("transform", one) for one in transforms)):
        if not callable(function):
            raise InputError(f"{name}={function!r} must be a function, or for a batcher an Adapter.")
    if collate_fn is not None:
        if batcher is not None:
            raise InputError("batcher= gets columns and collate_fn= gets rows, for the same job. Give one.")
        batcher = ByRows(collate_fn)
    has_transforms = bool(transforms) or batch_transform is not None
    declared = checked_declaration(transform_columns, "transform_columns=")
    if declared and not has_transforms:
        raise InputError("transform_columns= declares what the transforms return, but there are none.")

    if isinstance(batch_transform, Declaring) or isinstance(batcher, Declaring):
        raise InputError(
            f"Pass {batch_transform or batcher!r} as transform=. It works on whole batches there."
        )
    transforms, columns = _readied(transforms, node)
    after = node
    if declared or columns != node.columns:
        after = Mapped(node, collate, True, declared or columns)
    bound = Bound(collate) if batcher is None else bind(batcher, after)
    # A user's transform may read any column, and may make those that the adapter reads.
    inputs = None
    if (
        bound.inputs
        and not declared
        and batch_transform is None
        and all(isinstance(one, Batchwise) for one in transforms)
    ):
        inputs = tuple(dict.fromkeys([*bound.inputs, *(name for one in transforms for name in one.inputs)]))
    if bound.inputs and after.columns and (declared or inputs):
        require_columns(
            bound.inputs, after.columns, "transform_columns" if declared else "The adapter's dataset"
        )
    function = None if batcher is None else bound.function
    recipe = Recipe(
        transforms,
        batch_transform,
        declared,
        function,
        keys_last=bound.inputs is not None or collate_fn is not None,
    )
    is_plain = node.is_plain and not has_transforms and isinstance(function, FieldBatcher | None)
    transformed = {name: after.columns[name] for name in inputs or after.columns if name in after.columns}
    return Work(recipe, inputs, transformed, bound.columns or transformed, runs_functions=not is_plain)


def _readied(transforms: tuple[Any, ...], node: Node) -> tuple[tuple[Any, ...], dict[str, Column]]:
    """Ready our own transforms. Return all, and the columns after them if the user's own change none."""
    readied, columns = list[Any](), dict(node.columns)
    leaders: dict[str, str] = {}
    for transform in transforms:
        leaders |= transform._leaders() if isinstance(transform, Declaring) else {}
    for transform in transforms:
        if isinstance(transform, Declaring):
            transform = transform._readied(node, columns, leaders)
            if columns and all(isinstance(one, Batchwise) for one in readied):
                require_columns(transform.inputs, columns)
            columns |= transform.changes
        readied.append(transform)
    return tuple(readied), columns
