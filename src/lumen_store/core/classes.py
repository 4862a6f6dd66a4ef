"""Classes as users give them: by name, or by number."""

import re
import unicodedata
from collections.abc import Iterable
from weakref import finalize

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, Column, listing
from lumen_store.core.spans import Array

OWN_NUMBERS = 1000
"""A label's whole numbers below this are their own class numbers."""

_NUMERAL = re.compile(r"\s*([-+]?[0-9]{1,18})(\.0*)?\s*")
_SYMBOL_LENGTH = 2  # Up to this length, case often is the meaning: a and A, Co and CO.


class ClassIndex:
    """What takes a pass over all of a column's classes.

    Attributes:
        numbers: The number of each name.
        numerals: The integer that each name spells, by number, where it spells one.
        are_own_numbers: Class `i` is called "i".
        numeral_range: From the least to the greatest numeral, if any is not its class's number.
        truths: The name for `False` and for `True`, if a class spells one and has not its number.
    """

    def __init__(self, classes: tuple[str, ...]) -> None:
        self.numbers = {name: number for number, name in enumerate(classes)}
        spelled = enumerate(map(spelled_integer, classes))
        self.numerals = {number: value for number, value in spelled if value is not None}
        self.are_own_numbers = bool(classes) and all(name == str(i) for i, name in enumerate(classes))
        self.numeral_range = range(0)
        if any(number != value for number, value in self.numerals.items()):
            self.numeral_range = range(min(self.numerals.values()), max(self.numerals.values()) + 1)
        truths = {name.lower() == "true": name for name in classes if name.lower() in ("false", "true")}
        self.truths: dict[bool, str] = {}
        if any(self.numbers[name] != truth for truth, name in truths.items()):
            self.truths = {False: "False", True: "True", **truths}


# By the column's id, since hashing it would take a pass over its classes.
_indexes: dict[int, ClassIndex] = {}


def class_index(column: Column) -> ClassIndex:
    """Return the index of a column's classes, which is made once."""
    index = _indexes.get(id(column))
    if index is None:
        index = _indexes[id(column)] = ClassIndex(column.classes or ())
        finalize(column, _indexes.pop, id(column), None)
    return index


def spelled_integer(name: str) -> int | None:
    """Return the whole number that a class's name spells, if it is a numeral."""
    found = _NUMERAL.fullmatch(name)
    return int(found[1]) if found else None


def class_name(value: object) -> str:
    """Return what a value is called as a class."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def own_numbers(values: Iterable[int]) -> list[str] | None:
    """Return the classes in which each of a label's values is its own number, if it may have such."""
    distinct = set(values)
    if not all(0 <= value < OWN_NUMBERS for value in distinct):
        return None
    return [str(number) for number in range(max(distinct, default=-1) + 1)]


def caseless(name: str) -> str:
    """Return what names have in common that differ only in case, spacing or Unicode form."""
    # Not `casefold`, to which Maße and Masse are one word.
    return " ".join(unicodedata.normalize("NFC", name).split()).lower()


def is_plain_words(name: str) -> bool:
    """Say whether a name's case is only a matter of style, as in mild, Mild and MILD, and unlike in aB3x."""
    words = [
        word for word in re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name)) if not word.isdigit()
    ]
    return sum(map(len, words)) > _SYMBOL_LENGTH and all(
        word.isalpha() and word in (word.lower(), word.upper(), word.capitalize()) for word in words
    )


def truths_as_names(column: Column, values: object) -> object:
    """Return values with a name for each bool, where its number would be that of another class."""
    truths = class_index(column).truths
    if not truths:
        return values
    given = np.array(values, object)
    named = (truths[bool(one)] if isinstance(one, bool | np.bool_) else one for one in given.flat)
    return np.fromiter(named, object, given.size).reshape(given.shape)


def class_numbers(name: str, column: Column, values: object) -> Array:
    """Return the `int64` numbers of classes, in the shape of `values`.

    Text is a class's name, and an integer is its number unless it could be a name. `None` and -1 are a missing value.
    Anything else is an `InputError`.
    """
    classes, values = column.classes or (), truths_as_names(column, values)
    given = np.array(values, object) if isinstance(values, list | tuple) else np.asanyarray(values)
    numbers, is_number = np.empty(given.size, np.int64), np.ones(given.size, bool)
    flat = given.reshape(-1)
    if flat.dtype.kind in "UTO":
        known, unnamed = class_index(column).numbers, MISSING_CLASS - 1
        numbers[:] = [
            MISSING_CLASS if one is None else known.get(one, unnamed) if isinstance(one, str) else unnamed
            for one in flat.tolist()
        ]
        is_number = numbers == unnamed
    try:
        rest = flat[is_number]
        # A list is cast at once, but NumPy would turn the numbers beside an unknown name into text.
        is_plain = rest.dtype == object and all(isinstance(one, int | np.integer) for one in rest)
        stated = cast_exactly(rest.tolist() if is_plain else rest, numbers.dtype)
    except Misfit as misfit:
        raise _unknown(name, classes, misfit.value) from None
    refuse_ambiguous(name, column, stated)
    if len(outside := stated[(stated < MISSING_CLASS) | (stated >= len(classes))]):
        raise _unknown(name, classes, int(outside[0]))
    numbers[is_number] = stated
    return numbers.reshape(given.shape)


def refuse_ambiguous(name: str, column: Column, numbers: object) -> None:
    """Refuse `numbers`, which are to be taken as classes' numbers, if one may be meant as a name.

    That is so for any integer among the numerals, also one that names no class: patient 3 may have left the store.
    """
    index, classes = class_index(column), column.classes or ()
    if not index.numeral_range:
        return
    values = np.asarray(numbers).reshape(-1)
    doubtful = (values >= index.numeral_range.start) & (values < index.numeral_range.stop)
    for value in np.unique(values[doubtful | (values >= len(classes))]).tolist():
        if index.numerals.get(value) == value:
            continue
        named = [classes[number] for number, spelled in index.numerals.items() if spelled == value]
        numbered = f" of the class {classes[int(value)]!r}" if 0 <= value < len(classes) else ""
        raise InputError(
            f"The classes of {name!r} are named by numerals, so {value} could be a name, or the number{numbered}. "
            f"For a name, give the text {(named or [class_name(value)])[0]!r}. For numbers, give their names: "
            f"columns[{name!r}].names(numbers)."
        )


def _unknown(name: str, classes: tuple[str, ...], value: object) -> InputError:
    return InputError(f"Column {name!r} has no class {value!r:.80}. Its classes are {listing(classes)}.")
