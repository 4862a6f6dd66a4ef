"""What is done to gathered rows before the loop gets them. All of it can run in another process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from time import perf_counter
from typing import Any

import numpy as np

from lumen_store.adapter.ready import FieldBatcher
from lumen_store.dataset.batch import collate, restack, rows_of, sizes_in
from lumen_store.dataset.conform import as_declared
from lumen_store.dataset.mapping import BadCell, Batchwise
from lumen_store.dataset.reading import Gathered, Steps
from lumen_store.errors import InputError
from lumen_store.loader.keys import Keys, following, keyed, through, unkeyed
from lumen_store.loader.timings import Timings
from lumen_store.plan.randomness import Use, as_fractions, generator, hashed
from lumen_store.ragged import Ragged
from lumen_store.schema import Column
from lumen_store.spans import Array, Index
from lumen_store.storage.context import ReadContext

Transform = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True, eq=False)
class Draws:
    """What fixes the random numbers of one batch.

    Attributes:
        place: What tells this batch from the epoch's others, on all ranks.
        copy_numbers: What tells apart rows with one row number; 0 for the first.
    """

    seed: int
    epoch: int
    place: tuple[int, ...]
    row_numbers: Index
    copy_numbers: Index

    def for_rows(self) -> Iterator[np.random.Generator]:
        """Yield each row's generator."""
        for row, copy in zip(self.row_numbers.tolist(), self.copy_numbers.tolist(), strict=True):
            key = (row, copy) if copy else (row,)
            yield np.random.Generator(generator(self.seed, Use.TRANSFORM, self.epoch, *key))

    def for_all_rows(self, count: int, transform: int) -> Array:
        """Return `count` numbers between 0 and 1 for each row. A generator for each would cost far more."""
        keys = generator(self.seed, Use.BATCHWISE, self.epoch, transform).random_raw(count + 1)
        rows = hashed(hashed(self.row_numbers, self.copy_numbers), keys[:1])
        return as_fractions(hashed(np.repeat(rows, count), np.tile(keys[1:], len(rows)))).reshape(
            len(rows), count
        )

    def for_batch(self) -> np.random.Generator:
        """Return the batch's generator."""
        return np.random.Generator(generator(self.seed, Use.BATCH_TRANSFORM, self.epoch, *self.place))


@dataclass(frozen=True, eq=False)
class RawBatch:
    """Gathered rows, the columns that the loader adds to them by name, and their draws if any are needed."""

    gathered: Gathered
    keys: Keys
    draws: Draws | None


@dataclass(frozen=True, eq=False)
class Made:
    """A finished batch. `ragged` says which of the transforms' undeclared columns are a `Ragged`."""

    batch: Any
    timings: Timings
    ragged: dict[str, bool] = field(default_factory=dict)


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
        """Whether anything draws random numbers."""
        return bool(self.transforms or self.batch_transform)

    @property
    def needs_rows(self) -> bool:
        """Whether there is no way to make an empty batch."""
        return isinstance(self.batcher, ByRows) or (self.batch_transform is not None and not self.declared)

    def make(self, raw: RawBatch, context: ReadContext) -> Made:
        """Return what the loop gets for some rows."""
        start = perf_counter()
        batch, keys = self.steps.apply(raw.gathered), raw.keys
        if raw.draws is not None:
            batch, keys = self._transformed(batch, keys, raw.draws, context)
        transformed, handed_over = perf_counter(), batch
        if not self.keys_last:
            batch = keyed(batch, keys)
        if isinstance(self.batcher, FieldBatcher):
            batch = self.batcher.convert(batch, context)
        elif isinstance(self.batcher, ByRows):
            batch, keys = self.batcher.collated(batch, keys)
        else:
            batch = _batched(self.batcher or collate, batch)
        if self.keys_last:
            batch = keyed(batch, keys)
        timings = Timings(transform=transformed - start, batch=perf_counter() - transformed)
        if raw.draws is None or self.declared:
            return Made(batch, timings)
        return Made(batch, timings, _raggedness(batch if self._stacks_rows else handed_over))

    @property
    def _stacks_rows(self) -> bool:
        return self.batcher is None or self.keys_last

    def _transformed(self, batch: Any, keys: Keys, draws: Draws, context: ReadContext) -> tuple[Any, Keys]:
        if not (count := len(draws.row_numbers)) and self.declared:  # A rank may have fewer rows than steps.
            return as_declared(dict.fromkeys(self.declared, ()), self.declared, ""), keys
        batch = self._each_row_transformed(batch, draws, context)
        if not count:
            return batch, keys
        if self.batch_transform:
            given = through(collate(batch) if self._stacks_rows else batch, keys)
            batch = self.batch_transform(given, draws.for_batch())
            if batch is None:
                raise InputError("The batch_transform returned None. It must return the batch.")
            if keys and sizes_in(batch) != {count}:
                raise InputError(
                    f"With row_key or real_key, the batch_transform must return as many rows as it gets ({count})."
                )
            batch, returned = unkeyed(batch, keys, "batch_transform")
            keys = returned or keys
        if self.declared:
            batch = as_declared(
                collate(batch), self.declared, "The transforms' result (see transform_columns)"
            )
        return batch, keys

    def _each_row_transformed(self, batch: Any, draws: Draws, context: ReadContext) -> Any:
        rngs: list[np.random.Generator] = []
        for is_ours, group in groupby(
            enumerate(self.transforms), lambda item: isinstance(item[1], Batchwise)
        ):
            transforms: dict[int, Any] = dict(group)
            if not is_ours:
                rngs = rngs or list(draws.for_rows())
                # Not `map`, which would take a StopIteration from a transform for the end of the rows.
                pairs = zip(rows_of(batch), rngs, strict=True)
                batch = restack(batch, [_row(transforms.values(), row, rng) for row, rng in pairs])
                continue
            for number, transform in transforms.items() if isinstance(batch, Mapping) or batch else ():
                try:
                    batch = transform.apply(batch, draws.for_all_rows(transform.draws, number), context)
                except BadCell as bad:
                    raise bad.in_rows(draws.row_numbers) from bad.__cause__
        return batch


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


def _raggedness(batch: Any) -> dict[str, bool]:
    members = (
        batch.items() if isinstance(batch, Mapping) else enumerate(batch if type(batch) is tuple else [batch])
    )
    return {repr(name): isinstance(cells, Ragged) for name, cells in members}
