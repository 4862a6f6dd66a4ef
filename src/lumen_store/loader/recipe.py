"""What is done to gathered rows before the loop gets them. All of it can run in another process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column
from lumen_store.core.spans import Index
from lumen_store.engine.batch import collate, restack, rows_of, sizes_in
from lumen_store.engine.conform import as_declared
from lumen_store.engine.reading import Gathered, Steps
from lumen_store.engine.resolved import Step
from lumen_store.engine.transforms import BadCell, Transform, for_each_row, note_rows
from lumen_store.loader.draws import Draws
from lumen_store.loader.forms import Forms
from lumen_store.loader.keys import Keys, keyed, lent, taken_back
from lumen_store.loader.timings import Timings
from lumen_store.loader.turns import Turn
from lumen_store.storage.context import ReadContext

# A user's functions. Only the user knows what they take.
Augment: TypeAlias = Callable[[Any, np.random.Generator], object]
Batcher: TypeAlias = Callable[[Any], object]
Collator: TypeAlias = Callable[[list[Any]], object]


@dataclass(eq=False)
class Making:
    """One task's batch, all the way from the gather to the loop.

    Attributes:
        batch: At first a `Gathered`, and then what the last operation has made.
        rows: Their numbers through the view's tables.
        draws: Given where anything may draw random numbers.
        is_first: It is the loader's first batch, which decides the `forms`.
        rngs: The rows' generators, once a transform has needed them.
        edges: Where to cut it, if it is a block of several batches.
    """

    batch: object
    rows: Index
    keys: Keys
    draws: Draws | None
    forms: Forms
    is_first: bool
    rngs: Sequence[np.random.Generator] = ()
    edges: list[int] | None = None
    timings: Timings = field(default_factory=Timings)


@dataclass(frozen=True)
class _Operation:
    """One part of a recipe, and the user's functions that it calls."""

    name: str
    run: Callable[[Making, ReadContext], None]
    users: Sequence[object] = ()


@dataclass(frozen=True)
class Recipe:
    """The view's steps, then the transforms, then the batcher or `collate_fn`.

    Attributes:
        declared: What the transforms return, if the user has said.
    """

    transforms: Sequence[Augment | Transform]
    batch_transform: Augment | None
    declared: Mapping[str, Column]
    batcher: Batcher | Transform | None
    collate_fn: Collator | None
    steps: Steps = field(default_factory=lambda: Steps([()], ()))

    @property
    def has_transforms(self) -> bool:
        """Whether anything is given an `rng`."""
        return bool(self.transforms) or self.batch_transform is not None

    @cached_property
    def users_functions(self) -> list[object]:
        """All functions in it that are not the library's own."""
        return [function for operation in self._operations for function in operation.users]

    def __str__(self) -> str:
        return ", ".join(operation.name for operation in self._operations)

    def make(self, making: Making, context: ReadContext, turn: Turn | None = None) -> Making:
        """Make what the loop gets. All from the user's first function to the last waits its `turn`."""
        operations = self._operations
        if turn is None:
            _run(operations, making, context)
        else:
            first, stop = self._users_stretch
            _run(operations[:first], making, context)
            turn.take(partial(_run, operations[first:stop], making))
            _run(operations[stop:], making, context)
        making.timings.transform -= making.timings.batch
        making.rngs = ()  # A worker need not send them back.
        return making

    @cached_property
    def _users_stretch(self) -> tuple[int, int]:
        places = [place for place, operation in enumerate(self._operations) if operation.users]
        return places[0], places[-1] + 1

    @cached_property
    def _operations(self) -> list[_Operation]:
        by_group = [step for steps in self.steps.by_group for step in steps]
        found = [
            _Operation("gather", partial(_join_groups, replace(self.steps, shared=())), _users_of(by_group))
        ]
        for step in self.steps.shared:
            found.append(_Operation(type(step).__name__, partial(_apply_step, step), _users_of([step])))
        for are_ours, group in groupby(
            enumerate(self.transforms), lambda item: isinstance(item[1], Transform)
        ):
            numbered: dict[int, Any] = dict(group)
            functions = list(numbered.values())
            if are_ours:
                found.append(_Operation("transform whole batches", partial(_transform_batchwise, numbered)))
            else:
                found.append(
                    _Operation("transform each row", partial(_transform_each_row, functions), functions)
                )
        if self.batch_transform is not None:
            run = partial(self._transform_batch, self.batch_transform)
            found.append(_Operation("batch_transform", run, [self.batch_transform]))
        if self.declared:
            found.append(_Operation("check transform_columns", self._conform))
        name, finish, user = self._last_operation()
        return [*found, _Operation(name, partial(_timed, finish), [] if user is None else [user])]

    def _last_operation(self) -> tuple[str, Callable[[Making, ReadContext], object], object]:
        """Return its name, what returns the finished batch, and the user's function in that."""
        if self.collate_fn is not None:
            return "collate_fn", partial(_by_rows, self.collate_fn), self.collate_fn
        if isinstance(self.batcher, Transform):
            return "adapter", partial(_by_adapter, self.batcher), self.batcher.user_function
        if self.batcher is None or self.batcher is collate:
            return "collate", self._collated, None
        return "batcher", partial(_by_batcher, self.batcher), self.batcher

    def _transform_batch(self, function: Augment, making: Making, _: ReadContext) -> None:
        assert making.draws
        stacks_rows = isinstance(self.batcher, Transform | None)  # A user's batcher gets a list as it is.
        batch = collate(making.batch) if stacks_rows else making.batch
        batch = making.forms.settled(batch, ("batch_transform",))
        try:
            batch = function(lent(batch, making.keys), making.draws.for_batch())
        except Exception as error:
            note_rows(error, making.draws.row_numbers)
            raise
        if batch is None:
            raise InputError("The batch_transform returned None. It must return the batch.")
        count = len(making.rows)
        if making.keys and sizes_in(batch) != {count}:
            raise InputError(
                f"With row_key or real_key, the batch_transform must return as many rows as it gets ({count})."
            )
        making.batch, making.keys = taken_back(batch, making.keys, "batch_transform")

    def _conform(self, making: Making, _: ReadContext) -> None:
        where = "The transforms' result (see transform_columns)"
        making.batch = as_declared(collate(making.batch), self.declared, where)

    def _collated(self, making: Making, _: ReadContext) -> object:
        batch = collate(keyed(making.batch, making.keys))
        return making.forms.settled(batch, ("loop",)) if self.users_functions else batch


def _run(operations: Iterable[_Operation], making: Making, context: ReadContext) -> None:
    start = perf_counter()
    for operation in operations:
        operation.run(making, context)
    making.timings.transform += perf_counter() - start


def _timed(finish: Callable[[Making, ReadContext], object], making: Making, context: ReadContext) -> None:
    start = perf_counter()
    making.batch = finish(making, context)
    making.timings.batch = perf_counter() - start


def _users_of(steps: Sequence[Step]) -> list[object]:
    return [step.user_function for step in steps if step.user_function is not None]


def _join_groups(steps: Steps, making: Making, _: ReadContext) -> None:
    assert isinstance(making.batch, Gathered)
    making.batch = steps.apply(making.batch)


def _apply_step(step: Step, making: Making, _: ReadContext) -> None:
    making.batch = step.apply(making.batch, making.rows)


def _transform_batchwise(transforms: Mapping[int, Transform], making: Making, context: ReadContext) -> None:
    assert making.draws
    for number, transform in transforms.items():
        draws = making.draws.for_all_rows(transform.draws, number)
        try:
            making.batch = transform.apply(making.batch, context, draws)
        except BadCell as bad:
            raise bad.in_rows(making.draws.row_numbers) from bad.__cause__


def _transform_each_row(transforms: Sequence[Augment], making: Making, _: ReadContext) -> None:
    assert making.draws
    making.rngs = making.rngs or list(making.draws.for_rows())
    rows = for_each_row(
        partial(_row, transforms), making.draws.row_numbers, rows_of(making.batch), making.rngs
    )
    making.batch = restack(making.batch, rows)


def _row(transforms: Iterable[Augment], row: object, rng: np.random.Generator) -> object:
    for transform in transforms:
        row = transform(row, rng)
        if row is None:
            raise InputError("The transform returned None. It must return the row.")
    return row


def _by_adapter(adapter: Transform, making: Making, context: ReadContext) -> object:
    batch = making.batch
    if adapter.user_function is not None:
        batch = making.forms.settled(batch, ("batcher",))
    return keyed(adapter.apply(batch, context), making.keys)


def _by_rows(collate_fn: Collator, making: Making, _: ReadContext) -> object:
    batch = making.batch
    if isinstance(batch, Mapping):
        # Hugging Face's collators would take a label that is a NumPy integer for a float.
        batch = {name: cells.tolist() if _is_integers(cells) else cells for name, cells in batch.items()}
    rows = rows_of(keyed(rows_of(batch), making.keys))
    made, keys = taken_back(collate_fn(rows), making.keys, "collate_fn")
    return keyed(made, keys)


def _is_integers(cells: object) -> bool:
    return isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "iu"


def _by_batcher(batcher: Batcher, making: Making, _: ReadContext) -> object:
    batch = making.forms.settled(keyed(making.batch, making.keys), ("batcher",))
    try:
        return batcher(batch)
    except Exception as error:
        wanted_a_row = isinstance(error, KeyError) and error.args == (0,)
        is_collator = str(getattr(batcher, "__module__", "")).startswith("transformers.")
        if isinstance(batch, Mapping) and (wanted_a_row or is_collator):
            raise InputError(
                f"The batcher failed on a dict of columns ({error!r}). If it takes a list of rows, as the collators "
                "of torch and Hugging Face do, pass it as collate_fn= and not as batcher=."
            ) from error
        raise
