"""What a store's metadata says of rows that are erased: the names of their classes, and of their files."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lumen_store.core.classes import class_index
from lumen_store.core.joining import with_classes
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Cells, Column
from lumen_store.core.spans import Array


@dataclass(frozen=True, eq=False)
class ClassUse:
    """Which of a column's classes have rows, before an erasure and after it."""

    names: tuple[str, ...]
    before: Array
    after: Array

    @classmethod
    def unseen(cls, names: tuple[str, ...]) -> "ClassUse":
        """Return one in which no row has been counted."""
        return cls(names, np.zeros(len(names), bool), np.zeros(len(names), bool))


def has_telling_names(column: Column) -> bool:
    """Say whether a column has classes that are more than their own numbers."""
    return bool(column.classes) and not class_index(column).are_own_numbers


def note_classes(present: Array, cells: Cells) -> None:
    """Set `present` at the classes that the cells have."""
    values = cells.values if isinstance(cells, Ragged) else cells
    present[values[values >= 0]] = True


def noting_classes(present: Array, blocks: Iterable[Cells]) -> Iterator[Cells]:
    """Yield the blocks, and note their classes."""
    for block in blocks:
        note_classes(present, block)
        yield block


def without_erased_names(column: Column, uses: Iterable[ClassUse]) -> Column:
    """Return a column whose classes that only erased rows had are called `deleted-N`.

    Columns whose classes start alike, such as a label and its prediction, share those classes and count as one.
    """
    own = ClassUse.unseen(column.classes or ())
    for use in uses:
        shared = min(len(own.names), len(use.names))
        if own.names[:shared] == use.names[:shared]:
            own.before[:shared] |= use.before[:shared]
            own.after[:shared] |= use.after[:shared]
    names, taken = list(own.names), set(own.names)
    for number in np.flatnonzero(own.before & ~own.after).tolist():
        names[number] = f"deleted-{number}"
        while names[number] in taken:
            names[number] += "+"
    return with_classes(column, names)


def without_file_names(provenance: Mapping[str, object]) -> dict[str, object]:
    """Return a provenance that names no file, at any depth. It doesn't say which rows came from which."""
    return {key: _without_names(key, value) for key, value in provenance.items()}


def _without_names(key: str, value: object) -> object:
    if isinstance(value, Mapping):
        return without_file_names(value)
    if not isinstance(value, list):
        return value
    if key == "files":
        return [_renamed(file, f"deleted-{number}") for number, file in enumerate(value)]
    if key == "skipped":  # Each entry has the inputs' name, the reason and their count.
        return ["deleted" if isinstance(fact, str) else _without_names(key, fact) for fact in value]
    return [_without_names(key, one) for one in value]


def _renamed(file: object, name: str) -> object:
    return {**file, "name": name} if isinstance(file, Mapping) else name
