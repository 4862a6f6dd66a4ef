"""What is done to gathered rows before the loop gets them. All of it can run in another process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from time import perf_counter
from typing import Any, cast

import numpy as np

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column
from lumen_store.core.spans import Array, Index
from lumen_store.engine.batch import collate, restack, rows_of, sizes_in
from lumen_store.engine.conform import as_declared
from lumen_store.engine.reading import Gathered, Steps
from lumen_store.engine.resolved import Step
from lumen_store.engine.transforms import BadCell, Batchwise
from lumen_store.loader.forms import Forms
from lumen_store.loader.keys import Keys, following, keyed, through, unkeyed
from lumen_store.loader.seeds import RefusingGenerator, refuse_repeat
from lumen_store.loader.timings import Timings
from lumen_store.loader.turns import Turn
from lumen_store.plan.randomness import Use, as_fractions, generator, hashed
from lumen_store.storage.context import ReadContext
from lumen_store.views.mapping import Map
from lumen_store.views.memory import Lookup

Transform = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True, eq=False)
class Draws:
    """What fixes the random numbers of one batch.

    Attributes:
        place: What tells this batch from the epoch's others, on all ranks.
        copy_numbers: What tells apart rows with one row number.
        would_repeat: An equal loader has served this epoch, so any draw is refused.
    """

    seed: int
    epoch: int
    place: tuple[int, ...]
    row_numbers: Index
    copy_numbers: Index
    would_repeat: bool = False

    def for_rows(self) -> Iterator[np.random.Generator]:
        """Yield each row's generator."""
        for row, copy in zip(self.row_numbers.tolist(), self.copy_numbers.tolist(), strict=True):
            yield self._generator(Use.TRANSFORM, row, copy)

    def for_all_rows(self, count: int, transform: int) -> Array:
        """Return `count` numbers between 0 and 1 for each row. A generator for each would cost far more."""
        if count and self.would_repeat:
            refuse_repeat()
        keys = generator(self.seed, Use.BATCHWISE, self.epoch, transform).random_raw(count + 1)
        rows = hashed(hashed(self.row_numbers, self.copy_numbers), keys[:1])
        return as_fractions(hashed(np.repeat(rows, count), np.tile(keys[1:], len(rows)))).reshape(
            len(rows), count
        )

    def for_batch(self) -> np.random.Generator:
        """Return the batch's generator."""
        return self._generator(Use.BATCH_TRANSFORM, *self.place)

    def for_global_generators(self) -> list[int]:
        """Return a seed for each of Python, NumPy and torch."""
        words = generator(self.seed, Use.GLOBAL_GENERATORS, self.epoch, *self.place).random_raw(3)
        return [int(word) for word in words]

    def _generator(self, use: Use, *key: int) -> np.random.Generator:
        if self.would_repeat:
            return cast(np.random.Generator, RefusingGenerator())
        return np.random.Generator(generator(self.seed, use, self.epoch, *key))


@dataclass(frozen=True, eq=False)
class RawBatch:
    """Gathered rows, the columns that the loader adds to them by name, and their draws if any are needed.

    Attributes:
        forms: Those that the loader's first batch had; `None` for that batch itself.
    """

    gathered: Gathered
    keys: Keys
    draws: Draws | None
    forms: Forms | None


@dataclass(frozen=True, eq=False)
class Made:
    """A finished batch, and the forms that its columns had on the way."""

    batch: Any
    timings: Timings
    forms: Forms


@dataclass(eq=False)
class _Making:
    """A batch on its way through a recipe. `rngs` are its rows' generators, once a transform has needed them."""

    raw: RawBatch
    keys: Keys
    forms: Forms
    batch: Any = None
    rngs: Sequence[np.random.Generator] = ()
    timings: Timings = field(default_factory=Timings)

    @property
    def draws(self) -> Draws:
        assert self.raw.draws is not None
        return self.raw.draws


@dataclass(frozen=True)
class _Operation:
    """One part of a recipe, and the user's functions that it calls."""

    run: Callable[[_Making, ReadContext], None]
    users: Sequence[object] = ()


@dataclass(frozen=True)
class Recipe:
    """The view's steps, then the transforms, then the batcher.

    Attributes:
        declared: What the transforms return, if the user has said.
        batcher: `None` for the default.
        keys_last: The batcher is an adapter or takes rows, so the added columns join its result.
    """

    transforms: tuple[Transform | Batchwise, ...]
    batch_transform: Transform | None
    declared: Mapping[str, Column]
    batcher: Callable[[Any], Any] | None
    keys_last: bool
    steps: Steps = field(default_factory=lambda: Steps([()], ()))

    @property
    def has_transforms(self) -> bool:
        """Whether anything is given an `rng`."""
        return bool(self.transforms or self.batch_transform)

    @cached_property
    def users_functions(self) -> list[object]:
        """All functions in it that are not the library's own."""
        return [function for operation in self._operations for function in operation.users]

    def make(self, raw: RawBatch, context: ReadContext, turn: Turn | None = None) -> Made:
        """Return what the loop gets for some rows. All from the user's first function to the last waits its `turn`."""
        making, operations = _Making(raw, raw.keys, raw.forms or Forms()), self._operations
        if turn is None:
            _run(operations, making, context)
        else:
            first, stop = self._users_stretch
            _run(operations[:first], making, context)
            turn.take(partial(_run, operations[first:stop], making))
            _run(operations[stop:], making, context)
        making.timings.transform -= making.timings.batch
        return Made(making.batch, making.timings, making.forms)

    @cached_property
    def _users_stretch(self) -> tuple[int, int]:
        places = [place for place, operation in enumerate(self._operations) if operation.users]
        return places[0], places[-1] + 1

    @cached_property
    def _operations(self) -> list[_Operation]:
        by_group = [step for steps in self.steps.by_group for step in steps]
        found = [_Operation(partial(_join_groups, replace(self.steps, shared=())), _users_of(by_group))]
        found += [_Operation(partial(_apply_step, step), _users_of([step])) for step in self.steps.shared]
        for are_ours, group in groupby(
            enumerate(self.transforms), lambda item: isinstance(item[1], Batchwise)
        ):
            transforms: dict[int, Any] = dict(group)
            if are_ours:
                found.append(_Operation(partial(_transform_batchwise, transforms)))
            else:
                functions = list(transforms.values())
                found.append(_Operation(partial(_transform_each_row, functions), functions))
        if self.batch_transform:
            found.append(_Operation(self._transform_batch, [self.batch_transform]))
        if self.declared:
            found.append(_Operation(self._conform))
        batcher = self.batcher.collate_fn if isinstance(self.batcher, ByRows) else self.batcher
        is_users = batcher is not collate and not isinstance(batcher, FieldBatcher | None)
        return [*found, _Operation(self._finish, [batcher] if is_users else [])]

    def _transform_batch(self, making: _Making, _: ReadContext) -> None:
        assert self.batch_transform is not None
        stacks_rows, count = self.batcher is None or self.keys_last, len(making.raw.gathered.rows)
        batch = making.forms.settled(
            collate(making.batch) if stacks_rows else making.batch, ("batch_transform",)
        )
        batch = self.batch_transform(through(batch, making.keys), making.draws.for_batch())
        if batch is None:
            raise InputError("The batch_transform returned None. It must return the batch.")
        if making.keys and sizes_in(batch) != {count}:
            raise InputError(
                f"With row_key or real_key, the batch_transform must return as many rows as it gets ({count})."
            )
        making.batch, returned = unkeyed(batch, making.keys, "batch_transform")
        making.keys = returned or making.keys

    def _conform(self, making: _Making, _: ReadContext) -> None:
        where = "The transforms' result (see transform_columns)"
        making.batch = as_declared(collate(making.batch), self.declared, where)

    def _finish(self, making: _Making, context: ReadContext) -> None:
        start, batch, keys = perf_counter(), making.batch, making.keys
        if not self.keys_last:
            batch = keyed(batch, keys)
        if isinstance(self.batcher, FieldBatcher):
            batch = self.batcher.convert(batch, context)
        elif isinstance(self.batcher, ByRows):
            batch, keys = self.batcher.collated(batch, keys)
        elif self.batcher is not None and self.batcher is not collate:
            batch = _batched(self.batcher, making.forms.settled(batch, ("batcher",)))
        elif self.users_functions:
            batch = making.forms.settled(collate(batch), ("loop",))
        else:
            batch = collate(batch)
        making.batch = keyed(batch, keys) if self.keys_last else batch
        making.timings.batch = perf_counter() - start


def _run(operations: Iterable[_Operation], making: _Making, context: ReadContext) -> None:
    start = perf_counter()
    for operation in operations:
        operation.run(making, context)
    making.timings.transform += perf_counter() - start


def _users_of(steps: Sequence[Step]) -> list[object]:
    maps = [step.function for step in steps if isinstance(step, Map) and step.needs_one_thread]
    return [*maps, *(step.fetch for step in steps if isinstance(step, Lookup))]


def _join_groups(steps: Steps, making: _Making, _: ReadContext) -> None:
    making.batch = steps.apply(making.raw.gathered)


def _apply_step(step: Step, making: _Making, _: ReadContext) -> None:
    making.batch = step.apply(making.batch, making.raw.gathered.rows)


def _transform_batchwise(transforms: Mapping[int, Batchwise], making: _Making, context: ReadContext) -> None:
    for number, transform in transforms.items():
        try:
            making.batch = transform.apply(
                making.batch, making.draws.for_all_rows(transform.draws, number), context
            )
        except BadCell as bad:
            raise bad.in_rows(making.draws.row_numbers) from bad.__cause__


def _transform_each_row(transforms: Sequence[Transform], making: _Making, _: ReadContext) -> None:
    making.rngs = making.rngs or list(making.draws.for_rows())
    # Not `map`, which would take a StopIteration from a transform for the end of the rows.
    pairs = zip(rows_of(making.batch), making.rngs, strict=True)
    making.batch = restack(making.batch, [_row(transforms, row, rng) for row, rng in pairs])


def _row(transforms: Iterable[Transform], row: Any, rng: np.random.Generator) -> Any:
    for transform in transforms:
        if (row := transform(row, rng)) is None:
            raise InputError("The transform returned None. It must return the row.")
    return row


@dataclass(frozen=True)
class ByRows:
    """A batcher that hands a list of rows to a function, as torch's loader does."""

    collate_fn: Callable[[list[Any]], Any]

    def __call__(self, batch: Any) -> Any:
        return self.collated(batch, {})[0]

    def collated(self, batch: Any, keys: Keys) -> tuple[Any, Keys]:
        """Return the function's result, and the keys in the order of its rows."""
        if isinstance(batch, Mapping):
            # Hugging Face's collators would take a label that is a NumPy integer for a float.
            batch = {name: cells.tolist() if _is_integers(cells) else cells for name, cells in batch.items()}
        rows = through(rows_of(batch), keys)
        if not keys:
            return self.collate_fn(rows), keys
        before = list(rows)
        made, returned = unkeyed(self.collate_fn(rows), keys, "collate_fn")
        if not returned and isinstance(made, Mapping | list) and len(before) not in sizes_in(made):
            raise InputError(
                f"With row_key or real_key, the collate_fn must return as many rows as it gets ({len(before)})."
            )
        return made, returned or following(keys, before, rows)


def _is_integers(cells: Any) -> bool:
    return isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "iu"


def _batched(batcher: Callable[[Any], Any], batch: Any) -> Any:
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
