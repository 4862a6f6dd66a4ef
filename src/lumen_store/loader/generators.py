"""Random generators in a worker process: the global ones are seeded, and a function's own are found out."""

from __future__ import annotations

import io
import pickle
import random
import sys
from collections.abc import Callable, Mapping
from numbers import Number

import cloudpickle
import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.engine.csr import from_sparse, is_sparse


def seed_global_generators(words: list[int]) -> None:
    """Seed Python's, NumPy's and torch's generators, each with one of three 64-bit words."""
    random.seed(words[0])
    np.random.seed(divmod(words[1], 1 << 32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(words[2])


def _global_generator(number: int) -> object:
    return (random.random, np.random.random)[number].__self__  # type: ignore[attr-defined]


class WorkerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the global generators by name. `from random import random` would otherwise bring a copy of one."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, random.Random | np.random.RandomState):
            number = int(isinstance(value, np.random.RandomState))
            if value is _global_generator(number):
                return _global_generator, (number,)
        return super().reducer_override(value)


def refuse_own_generators(functions: object, make_batch: Callable[[], object]) -> None:
    """Make one batch twice, and refuse if the results differ, or the generators that `functions` hold have moved.

    The second check finds a function that tosses a coin, and got the same side twice.
    """
    first, second = ((_contents(make_batch()), _generator_states(functions)) for _ in range(2))
    if first != second:
        raise InputError(
            "A map, transform or batcher gave two results for the same rows, or drew from a generator of its own. "
            "Each worker gets a copy of it in each epoch, so with workers= its draws would repeat. Draw from the "
            "`rng` that a transform is given, or seed your generator from it in each call, as in "
            "pipeline.set_random_seed(int(rng.integers(2**32))). Or leave workers= out."
        )


def _contents(value: object) -> object:
    """Return what is equal for equal batches. Of an object that is no array or container, that is its type."""
    if is_sparse(value):
        value = from_sparse(value)
    if isinstance(value, Ragged):
        return _contents([value.values, value.offsets])
    if isinstance(value, Mapping):
        return _contents(list(value.items()))
    if isinstance(value, list | tuple):
        return [_contents(one) for one in value]
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _contents(value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy())
    if isinstance(value, np.ndarray):
        return _contents(value.tolist()) if value.dtype.kind in "OT" else value.tobytes()
    return repr(value) if isinstance(value, str | bytes | Number | np.generic) else type(value)


def _generator_states(functions: object) -> list[object]:
    finder = _GeneratorFinder(io.BytesIO())
    finder.dump(functions)
    return finder.states


class _GeneratorFinder(WorkerPickler):
    """Pickling visits all that a function holds, in its attributes, its closure and the globals that it uses."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL, lambda _: None)  # Arrays are not copied.
        self.states: list[object] = []

    def reducer_override(self, value: object) -> object:
        torch = sys.modules.get("torch")
        if isinstance(value, np.random.BitGenerator):
            self.states.append(_contents(value.state))
        elif type(value) is random.Random:
            self.states.append(value.getstate())
        elif torch and isinstance(value, torch.Generator):
            self.states.append(_contents(value.get_state()))
        return super().reducer_override(value)
