"""Where two tables meet: classes are matched by name, and whatever else gives a column its meaning must agree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lumen_store.core.classes import (
    caseless,
    class_index,
    class_name,
    is_plain_words,
    own_numbers,
    refuse_ambiguous,
    spelled_integer,
)
from lumen_store.core.errors import InputError
from lumen_store.core.origins import origin_of, with_origin
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import MISSING_CLASS, Column, is_string, listing, meaning_of, with_meaning
from lumen_store.core.spans import Array, Index

# Attributes that say how to read the values. Others, such as a file's history, only describe their own table.
_DEFINING_ATTRIBUTE = re.compile(
    r"(^|[^a-z])(units?|sample_?rate|rate|sr|fs|fps|hz|freq(uency)?|scale|spacing|resolution|tokenizer|vocab\w*)($|[^a-z])",
    re.IGNORECASE,
)
_UNKNOWN = MISSING_CLASS - 1


class Case(Enum):
    """Which names that differ only in case are one class."""

    NONE = auto()
    WORDS = auto()  # Plain words are, and other names stay apart.
    WORDS_OR_REFUSE = auto()  # Plain words are, and other names are refused.
    ALL = auto()


@dataclass(frozen=True)
class Schema:
    """A table's columns and attributes, and what messages call it.

    Attributes:
        is_mapped: A user's function has had its rows, so its attributes may no longer hold for them.
        stated: If it is a join, the attributes that any part has.
    """

    name: str
    columns: Mapping[str, Column]
    attrs: Mapping[str, object] = field(default_factory=dict)
    is_mapped: bool = False
    stated: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Recoding:
    """Turns cells of `source` into cells of `target`. No other code renumbers classes.

    Attributes:
        values: What each of the source's class numbers becomes, and last what a missing class does.
        order: For each of a pack's members, its place in the source.
    """

    name: str
    source: Column
    target: Column
    values: Array | None = None
    order: Index | None = None

    def apply(self, cells: Any) -> Any:
        """Return the cells as the target has them."""
        if isinstance(cells, Ragged):
            return Ragged(self.apply(cells.values), cells.offsets, cells.shapes)
        cells = np.asarray(cells)
        if self.order is not None:
            recoded = cells[..., self.order]
        elif self.values is None:
            recoded = cells.astype(self.target.dtype)
        else:
            recoded = np.asarray(self.values[cells])
            self._check(cells, recoded)
        return with_origin(recoded, self.target)

    def _check(self, cells: Array, recoded: Array) -> None:
        if self.target.classes is None:
            if recoded.dtype.kind == "i" and cells.min(initial=0) == MISSING_CLASS:
                raise InputError(
                    f"Column {self.name!r} has missing values, which {self.target.dtype} can't hold. Convert it "
                    f"with dtypes={{{self.name!r}: 'float64'}}."
                )
        elif recoded.min(initial=0) == _UNKNOWN:
            unknown = self.source.names(np.unique(cells[recoded == _UNKNOWN]))
            raise UnknownClass(
                f"Column {self.name!r} has the values {listing(unknown)}, which are not among the classes "
                f"{listing(self.target.classes)}."
            )


class UnknownClass(InputError):
    """A row has a class that the other side lacks, and can't gain."""


def join(first: Schema, others: Iterable[Schema], case: Case = Case.WORDS) -> Schema:
    """Return `first` with the classes that `others` add to its columns, and the attributes that none contradicts.

    A column whose meaning differs is refused. The caller compares types, as an append may cast and a view can't.
    """
    columns, attrs = dict(first.columns), dict(first.attrs)
    stated = {} if first.is_mapped else {**first.stated, **first.attrs}
    for other in others:
        shared = {name: column for name, column in other.columns.items() if name in columns}
        try:
            for name, column in shared.items():
                columns[name] = _joined_column(name, columns[name], column, case)
            if not other.is_mapped:
                _require_same_attributes(stated, other.attrs, shared)
                stated = {**other.attrs, **stated}
        except InputError as error:
            raise InputError(f"Can't join {first.name} and {other.name}. {error}") from None
        attrs = {
            key: value for key, value in attrs.items() if not _differ(value, other.attrs.get(key, value))
        }
    return Schema(first.name, columns, attrs, stated=stated)


def recoding(name: str, source: Column, target: Column, case: Case = Case.WORDS) -> Recoding | None:
    """Return what turns cells of `source` into those of `target`, or `None` if they need no change.

    A class that the target lacks is refused only once a cell has it.
    """
    order = _member_order(name, target, source)
    if order is not None:
        return Recoding(name, source, target, order=order)
    if source.classes is None or source.classes is target.classes:
        return None
    if target.classes is None:
        return Recoding(name, source, target, _spelled(name, source, target))
    if source.classes == target.classes[: len(source.classes)]:
        return None if source.dtype == target.dtype else Recoding(name, source, target)
    numbers = _numbers_in(name, target, source, case)
    if are_numbers_for(target, source):
        spelled = class_index(source).numerals.values()
        numbers = [one if MISSING_CLASS <= one < len(target.classes) else _UNKNOWN for one in spelled]
    dtype = target.dtype if target.dtype.kind == "i" else np.int64
    return Recoding(name, source, target, np.array([*numbers, MISSING_CLASS], dtype))


def recoded(name: str, cells: Any, source: Column, target: Column, case: Case = Case.WORDS) -> Any:
    """Return cells of `source` as `target` has them."""
    found = recoding(name, source, target, case)
    return cells if found is None else found.apply(cells)


def as_given(name: str, cells: Any, column: Column) -> object:
    """Return a user's cells for a column that exists: matched by name if a dataset gave them, or else unambiguous."""
    source = origin_of(cells)
    if source is not None and (source.classes is None or column.classes is not None):
        return recoded(name, cells, source, column)
    if column.classes is not None and class_index(column).numeral_range:
        refuse_ambiguous(name, column, _numbers_among(cells))
    return cells


def as_classes(name: str, cells: Any) -> tuple[Any, Column]:
    """Return text or whole numbers as class numbers, and a column that has their names in the order met."""
    if isinstance(cells, Ragged):
        values, column = as_classes(name, cells.values)
        return Ragged(values, cells.offsets, cells.shapes), column
    given, places, numbers = np.asarray(cells), dict[str, int](), []
    for value in given.reshape(-1).tolist():
        if value is None or value == "" or value != value:
            numbers.append(MISSING_CLASS)
        elif isinstance(value, str | int | float):
            numbers.append(places.setdefault(class_name(value), len(places)))
        else:
            raise InputError(f"Column {name!r} has classes, and {value!r:.80} is no name of one.")
    return np.array(numbers, np.int64).reshape(given.shape), Column(np.int64, classes=places)


def with_classes(column: Column, classes: Iterable[str] | None, dtype: DTypeLike | None = None) -> Column:
    """Return a column like this one, with other classes and perhaps another type."""
    dtype = column.dtype if dtype is None else dtype
    new = Column(dtype, column.shape, classes=classes, channel_axis=column.channel_axis)
    return with_meaning(new, meaning_of(column))


def common_type(name: str, joined: Column, each: Sequence[Column]) -> Column | None:
    """Return a joined column in the type that all of its parts can be read as, if they agree in type and shape."""
    if all(column == joined for column in each):
        return joined
    if len({(column.shape, column.channel_axis) for column in each}) > 1:
        return None
    if all(column.classes is not None for column in each):
        same = len({column.dtype for column in each}) == 1 and each[0].dtype.kind == "i"
        return joined if same else with_classes(joined, joined.classes, np.int64)
    # A label has classes where its whole numbers are small, and none in a store where one is larger.
    plain = {column for column in each if not class_index(column).are_own_numbers}
    return plain.pop() if len(plain) == 1 and name == "label" and _holds_numbers(next(iter(plain))) else None


def _holds_numbers(column: Column) -> bool:
    return column.classes is None and column.dtype in (np.int64, np.float64)


def _numbers_among(cells: Any) -> list[Any] | Array:
    values = cells.values if isinstance(cells, Ragged) else cells
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        return [number for cell in values if not isinstance(cell, str) for number in _numbers_among(cell)]
    array = np.asarray(values)
    return array.reshape(-1) if array.dtype.kind in "iuf" else []


def _joined_column(name: str, ours: Column, theirs: Column, case: Case) -> Column:
    _member_order(name, ours, theirs)
    mine, other = meaning_of(ours), meaning_of(theirs)
    if mine.units and other.units and mine.units != other.units:
        raise InputError(
            f"Column {name!r} is in {mine.units!r} in one, and in {other.units!r} in the other. Leave it out, or "
            "convert its values with `map`, and join the result."
        )
    if mine.grid and other.grid and mine.grid != other.grid:
        raise InputError(
            f"The cells of {name!r} have different coordinates, so one place in them means different things. Put them "
            "on one grid; or if that is meant, join `dataset.map(dict, columns=dataset.columns)`."
        )
    if ours.classes is not None and theirs.classes is not None and ours.classes != theirs.classes:
        ours = _with_classes_of(name, ours, theirs, case)
    return with_meaning(ours, mine | other)


def _with_classes_of(name: str, ours: Column, theirs: Column, case: Case) -> Column:
    known, given = ours.classes or (), theirs.classes or ()
    if are_numbers_for(ours, theirs) or are_numbers_for(theirs, ours):
        raise InputError(
            f"Column {name!r} has the classes {listing(known)} in one, and {listing(given)} in the other. If the "
            f"numerals are numbers of classes, convert those rows with classes={{{name!r}: [the names of 0, 1, ...]}}."
        )
    numbers = _numbers_in(name, ours, theirs, case)
    new = [one for one, number in zip(given, numbers, strict=True) if number == _UNKNOWN]
    if not new:
        return ours
    classes = [*known, *new]
    values = [value for value in map(spelled_integer, classes) if value is not None]
    keeps_values = class_index(ours).are_own_numbers and (
        name == "label" or class_index(theirs).are_own_numbers
    )
    if keeps_values and list(map(str, values)) == classes:
        classes = own_numbers(values) or classes
    fits = len(classes) - 1 <= np.iinfo(ours.dtype).max
    return with_classes(ours, classes, None if fits else np.int64)


def are_numbers_for(named: Column, other: Column) -> bool:
    """Say whether one column's classes are all numerals and none of the other's is, so that they can't be names."""
    count = len(class_index(other).numerals)
    return bool(named.classes) and not class_index(named).numerals and 0 < count == len(other.classes or ())


def _numbers_in(name: str, target: Column, source: Column, case: Case) -> list[int]:
    """Return the target's number for each of the source's classes."""
    known, given = class_index(target).numbers, source.classes or ()
    numbers = [known.get(one, _UNKNOWN) for one in given]
    if case is Case.NONE or _UNKNOWN not in numbers:
        return numbers
    alike: dict[str, list[str]] = {}
    for one in known:
        alike.setdefault(caseless(one), []).append(one)
    spellings = Counter(map(caseless, given))
    for place, one in enumerate(given):
        twins = alike.get(caseless(one), [])
        # A side that has two spellings itself tells cases apart.
        if numbers[place] != _UNKNOWN or len(twins) != 1 or spellings[caseless(one)] > 1:
            continue
        if case is Case.ALL or one.split() == twins[0].split() or all(map(is_plain_words, (one, *twins))):
            numbers[place] = known[twins[0]]
        elif case is Case.WORDS_OR_REFUSE:
            raise InputError(
                f"In column {name!r}, the classes {twins[0]!r} and {one!r} differ only in case. Pass convert "
                "ignore_case=True (--ignore-case) to make them one, or ignore_case=False (--no-ignore-case)."
            )
    return numbers


def _spelled(name: str, source: Column, target: Column) -> Array:
    """Return class names as the values of a column that has none: as text, or as the numbers that they spell."""
    classes, numerals = source.classes or (), class_index(source).numerals
    if target.dtype is str:
        return np.array([*classes, ""], np.dtypes.StringDType())
    if is_string(target) or len(numerals) < len(classes):
        raise InputError(
            f"Column {name!r} is {target!r} with no classes on one side, and has the classes {listing(classes)} on the "
            "other. Give it its classes first, with add_column(..., column=..., overwrite=True)."
        )
    if target.dtype.kind == "f":
        return np.array([*numerals.values(), np.nan], np.float64)
    return np.array([*numerals.values(), MISSING_CLASS], np.int64)


def _member_order(name: str, target: Column, source: Column) -> Index | None:
    """Return where each of the target's members is in the source, if they are the same in another order."""
    ours, theirs = meaning_of(target), meaning_of(source)
    if not (ours.members and theirs.members) or ours is theirs:
        return None
    if ours.member_classes and theirs.member_classes and ours.member_classes != theirs.member_classes:
        raise InputError(
            f"The pack {name!r} holds class numbers, which stand for different classes in the two. Keep the columns "
            "that have classes out of pack= (--pack)."
        )
    wanted, found = list(map(caseless, ours.members)), list(map(caseless, theirs.members))
    if wanted == found:
        return None
    places = {member: place for place, member in enumerate(found)}
    if places.keys() != set(wanted) or not target.shape[-1:] == source.shape[-1:] == (len(places),):
        raise InputError(
            f"The pack {name!r} is made of {listing(ours.members)} in one, and of {listing(theirs.members)} in the "
            "other. Convert both with the same columns, in one order, in pack= (--pack)."
        )
    return np.array([places[member] for member in wanted])


def defining_attributes(attrs: Mapping[str, object]) -> dict[str, object]:
    """Return the attributes that must agree in a join, as far as JSON holds them."""
    return {
        key: value
        for key, value in attrs.items()
        if "var_names" in key or (_DEFINING_ATTRIBUTE.search(key) and isinstance(value, str | int | float))
    }


def _require_same_attributes(
    ours: Mapping[str, object], theirs: Mapping[str, object], columns: Mapping[str, Column]
) -> None:
    # AnnData names its variables in attributes. The widths of two matrices alone don't tell that they agree.
    matrices = [name for name, column in columns.items() if column.shape and not name.startswith("obsm/")]
    variables = {"raw_var_names" if name == "raw/X" else "var_names" for name in matrices}
    for key in [key for key in ours if key in theirs and _differ(ours[key], theirs[key])]:
        if key.removesuffix("_digest") in variables:
            raise InputError(
                f"They have different {key.removesuffix('_digest')}, so one place in their rows means different "
                "things. Give the files the same variables in the same order."
            )
        if _DEFINING_ATTRIBUTE.search(key):
            raise InputError(
                f"The attribute {key!r} is {ours[key]!r:.60} in one, and {theirs[key]!r:.60} in the other. Make the "
                "values agree with `map`, and join the result. `dataset.map(dict, columns=dataset.columns)` "
                "joins them as they are."
            )


def _differ(one: object, other: object) -> bool:
    return (
        one is not other and bool(np.any(one != other)) and repr(one) != repr(other)
    )  # NaN differs from itself.
