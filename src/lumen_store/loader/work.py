"""A loader's transforms and batcher, checked and readied for its dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, cell_bytes, require_columns
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Names
from lumen_store.engine.transforms import Bindable, Transform, Upstream, bind
from lumen_store.loader.recipe import Augment, Batcher, Collator, Recipe
from lumen_store.views.mapping import Mapped, checked_declaration


@dataclass(frozen=True)
class Work:
    """A recipe, and what is known of it.

    Attributes:
        inputs: The columns to read.
        transformed: What the batcher gets, where that is known.
        runs_functions: There is a map, a transform, or a batcher other than an adapter.
    """

    recipe: Recipe
    inputs: Names
    transformed: Mapping[str, Column]
    runs_functions: bool

    @property
    def is_row_by_row(self) -> bool:
        """Whether several batches may be made as one, and cut apart afterwards."""
        batcher = self.recipe.batcher
        return not self.runs_functions and (not isinstance(batcher, FieldBatcher) or batcher.is_row_by_row)

    def delivered_bytes(self) -> int:
        """Return the size of a row as the loop gets it, on the host or on a device."""
        batcher = self.recipe.batcher
        columns = batcher.outputs if isinstance(batcher, Transform) else self.transformed
        return sum(map(cell_bytes, columns.values()))

    def made_bytes(self, batcher: object) -> int:
        """Return the size of a finished row on the host, given the batcher that runs there."""
        columns = self.transformed
        has_sparse = any(column.sparse for column in columns.values())  # The host makes those dense.
        stays_raw = isinstance(batcher, FieldBatcher) and batcher.device_itemsize and not has_sparse
        if isinstance(batcher, Transform) and not stays_raw:
            columns = batcher.outputs
        return sum(map(cell_bytes, columns.values()))


@dataclass(frozen=True)
class Functions:
    """The arguments of `DataLoader` that say what is done to the rows, as the user gave them."""

    batcher: Batcher | None
    collate_fn: Collator | None
    transform: Augment | Sequence[Augment] | None
    batch_transform: Augment | None
    transform_columns: Mapping[str, Column] | None

    def __post_init__(self) -> None:
        given = [(name, getattr(self, name)) for name in ("batcher", "collate_fn", "batch_transform")]
        given = [(name, function) for name, function in given if function is not None]
        for name, function in (*given, *(("transform", one) for one in self.chain)):
            if not callable(function):
                raise InputError(f"{name}={function!r} must be a function, or for a batcher an Adapter.")
        if self.collate_fn is not None and self.batcher is not None:
            raise InputError("batcher= gets columns and collate_fn= gets rows, for the same job. Give one.")
        if self.declared and not self.chain and self.batch_transform is None:
            raise InputError("transform_columns= declares what the transforms return, but there are none.")

    @property
    def chain(self) -> Sequence[Augment]:
        """The transforms of rows, in order."""
        if isinstance(self.transform, list | tuple):
            return self.transform
        return [] if self.transform is None else [self.transform]  # type: ignore[list-item]

    @property
    def declared(self) -> dict[str, Column]:
        """What the transforms return, if the user has said."""
        return checked_declaration(self.transform_columns, "transform_columns=")

    def bound_to(self, node: Node) -> Work:
        """Ready the library's own transforms for a dataset, and an adapter for what it will get."""
        _require_place(self.batch_transform, bind(self.batch_transform, node), "batch_transform")
        transforms, columns = self._transforms_for(node)
        declared, after = self.declared, node
        if declared or columns != node.columns:
            after = Mapped(node, collate, True, declared or columns)
        adapter = bind(self.batcher, after)
        _require_place(self.batcher, adapter, "batcher")
        inputs = self._inputs(transforms, adapter) if adapter else None
        if adapter and after.columns and (declared or inputs):
            where = "transform_columns" if declared else "The adapter's dataset"
            require_columns(adapter.inputs, after.columns, where)
        recipe = Recipe(transforms, self.batch_transform, declared, adapter or self.batcher, self.collate_fn)
        is_plain = node.is_plain and not recipe.has_transforms and self.collate_fn is None
        runs_functions = not (is_plain and isinstance(recipe.batcher, FieldBatcher | None))
        transformed = {name: after.columns[name] for name in inputs or after.columns if name in after.columns}
        return Work(recipe, inputs, transformed, runs_functions)

    def _transforms_for(self, node: Node) -> tuple[list[Augment | Transform], dict[str, Column]]:
        """Return all transforms with ours readied, and the columns after them if the user's own change none."""
        transforms: list[Augment | Transform] = []
        columns = dict(node.columns)
        for given in self.chain:
            if not isinstance(given, Bindable):
                transforms.append(given)
                continue
            ours = given.__transform__(Upstream(node, columns, self.chain))
            _require_place(given, ours, "transform")
            if columns and all(isinstance(one, Transform) for one in transforms):
                require_columns(ours.inputs, columns)
            columns = {**columns, **ours.outputs}
            transforms.append(ours)
        return transforms, columns

    def _inputs(self, transforms: Sequence[Augment | Transform], adapter: Transform) -> Names:
        """Return the columns to read. A user's transform may read any, and may make those that the adapter reads."""
        ours = [one for one in transforms if isinstance(one, Transform)]
        if self.declared or self.batch_transform is not None or len(ours) < len(transforms):
            return None
        return tuple(dict.fromkeys(name for one in (adapter, *ours) for name in one.inputs))


def _require_place(given: object, ours: Transform | None, argument: str) -> None:
    if ours is None:
        return
    place = "transform" if ours.passes_others else "batcher"
    if argument != place:
        raise InputError(f"Pass {given!r} as {place}=. It works on whole batches there.")
