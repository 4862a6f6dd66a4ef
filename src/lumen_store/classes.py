"""Classes as users give them: by name, or by number."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from lumen_store.casting import Misfit, cast_exactly
from lumen_store.errors import InputError, warn
from lumen_store.schema import MISSING_CLASS, Column, listing
from lumen_store.spans import Array

_NUMERAL = re.compile(r"\s*([-+]?[0-9]{1,18})(\.0*)?\s*")


def class_numbers(name: str, column: Column, values: Any) -> Array:
    """Return the `int64` numbers of classes, in the shape of `values`.

    Text is a class's name. An integer is its number, with a warning if it also spells another's name. `None` and -1
    are a missing value. Anything else is an `InputError`.
    """
    classes = column.classes or ()
    given = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
    numbers, is_number = np.empty(given.size, np.int64), np.ones(given.size, bool)
    flat = given.reshape(-1)
    if flat.dtype.kind in "UTO":
        codes = {None: MISSING_CLASS} | {label: code for code, label in enumerate(classes)}
        labels, unnamed = flat.tolist(), MISSING_CLASS - 1
        numbers[:] = [codes.get(one, unnamed) if isinstance(one, str | None) else unnamed for one in labels]
        is_number = numbers == unnamed
    try:
        rest = flat[is_number]
        # A list is cast at once, but NumPy would turn the numbers beside an unknown name into text.
        is_plain = rest.dtype == object and all(isinstance(one, int | np.integer) for one in rest)
        stated = cast_exactly(rest.tolist() if is_plain else rest, numbers.dtype)
    except Misfit as misfit:
        raise _unknown(name, classes, misfit.value) from None
    if len(outside := stated[(stated < MISSING_CLASS) | (stated >= len(classes))]):
        raise _unknown(name, classes, int(outside[0]))
    warn_if_ambiguous(name, column, stated)
    numbers[is_number] = stated
    return numbers.reshape(given.shape)


def warn_if_ambiguous(name: str, column: Column, numbers: Any) -> None:
    """Warn if one of `numbers`, which are taken as classes' numbers, spells the name of another class."""
    classes = column.classes or ()
    if not (spelled := misleading_numerals(classes)):
        return
    numbers = np.asarray(numbers).reshape(-1)
    if len(found := numbers[np.isin(numbers, list(spelled))]):
        number = int(found[0])
        meant = classes[number] if 0 <= number < len(classes) else None
        taken = "no class" if meant is None else f"the class {meant!r}"
        warn(
            f"In column {name!r}, {number} is taken as a class's number, and so means {taken}, not the class named "
            f"{spelled[number]!r}. Say which you mean with a name in quotes: {spelled[number]!r} or {meant!r}. "
            f"The name of number i is columns[{name!r}].classes[i]."
        )


def is_numeral(name: str) -> bool:
    """Say whether a class's name spells a whole number."""
    return bool(_NUMERAL.fullmatch(name))


@lru_cache(maxsize=16)
def misleading_numerals(classes: tuple[str, ...]) -> dict[int, str]:
    """Return the names that spell an integer other than their own number, by that integer."""
    spelled = {
        code: int(found[1]) for code, label in enumerate(classes) if (found := _NUMERAL.fullmatch(label))
    }
    return {number: classes[code] for code, number in spelled.items() if spelled.get(number) != number}


def _unknown(name: str, classes: tuple[str, ...], value: Any) -> InputError:
    spelled = misleading_numerals(classes).get(value) if isinstance(value, int) else None
    hint = f" An integer is a class's number; for the name, give the text {spelled!r}." if spelled else ""
    return InputError(
        f"Column {name!r} has no class {value!r:.80}. Its classes are {listing(classes)}.{hint}"
    )
