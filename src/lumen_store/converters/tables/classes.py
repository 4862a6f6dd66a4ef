"""Name and number the classes of a column."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from lumen_store.converters.names import spaced
from lumen_store.converters.options import spelled
from lumen_store.converters.tables.forms import form_of
from lumen_store.core.classes import caseless, class_name, is_plain_words
from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, listing


def number_classes(
    counts: Mapping[Any, int], where: str, ignore_case: bool | None, notes: list[str], *, intervals: bool
) -> tuple[list[str], dict[Hashable, int]]:
    """Return the class names in order, and the class of each distinct value."""
    if all(isinstance(value, str) for value in counts):
        names: Mapping[Any, str] = _spellings(counts, where, ignore_case, notes)
        classes = set(names.values()) - {""}
        numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in classes)
        ordered = sorted(sorted(classes), key=_bounds if intervals else float if numeric else str)
        if absent := [name for name in ordered if form_of(name) == "missing"]:
            notes.append(f"{where}: {listing(absent)} is kept as a class, not taken for a missing value.")
    else:
        names = {value: class_name(value) for value in sorted(value for value in counts if value == value)}
        ordered = list(dict.fromkeys(names.values()))
    numbers = {name: number for number, name in enumerate(ordered)}
    return ordered, {value: numbers.get(name, MISSING_CLASS) for value, name in names.items()}


def in_declared_order(
    classes: list[str], numbers: dict[Hashable, int], order: Iterable[str]
) -> tuple[list[str], dict[Hashable, int]]:
    """Return classes and each value's number, with an ordered category's classes first, also those that no row has."""
    by_value = {
        class_name(value): classes[number] for value, number in numbers.items() if number != MISSING_CLASS
    }
    ordered = list(dict.fromkeys([*(by_value.get(name, spaced(name)) for name in order if name), *classes]))
    places = {name: number for number, name in enumerate(ordered)}
    return ordered, {
        value: places[by_value[class_name(value)]] for value in numbers if class_name(value) in by_value
    }


def _bounds(interval: str) -> list[str | float]:
    return [one if " " in one or ":" in one else float(one) for one in interval[1:-1].split(", ")]


def _spellings(
    counts: Mapping[str, int], where: str, ignore_case: bool | None, notes: list[str]
) -> dict[str, str]:
    """Return the class name for each value: the commonest spelling among those that mean the same."""
    groups: dict[str, list[str]] = {}
    for value in counts:
        groups.setdefault(spaced(value) if ignore_case is False else caseless(value), []).append(value)
    names: dict[str, str] = {}
    merged = []
    for shared, values in groups.items():
        votes: Counter[str] = Counter()
        for value in sorted(values, reverse=True):
            votes[spaced(value)] += counts[value]
        if len(votes) > 1 and ignore_case is None and not all(map(is_plain_words, votes)):
            raise InputError(
                f"{where}: the classes {listing(votes)} differ only in case. Make them one with "
                f"{spelled('ignore_case', True)}, or keep them apart with {spelled('ignore_case', False)}."
            )
        names |= dict.fromkeys(values, votes.most_common(1)[0][0])
        if shared and len(values) > 1:
            merged.append(" = ".join(map(repr, sorted(values))))
    if merged:
        advice = f" To tell cases apart, pass {spelled('ignore_case', False)}." if ignore_case is None else ""
        more = "; ..." if len(merged) > 12 else ""
        notes.append(
            f"{where}: names that differ only in case, spacing or Unicode form are one class: "
            f"{'; '.join(merged[:12])}{more}.{advice}"
        )
    return names
