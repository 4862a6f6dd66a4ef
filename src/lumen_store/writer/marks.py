"""What a change to a store means for the records of its marks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lumen_store.dataset.sides import Record, named
from lumen_store.errors import InputError, warn
from lumen_store.schema import MISSING_CLASS
from lumen_store.spans import Index

_NAMING_KEYS = ("group", "order_by", "split", "stratify", "binned")


def _each_design(mark: Record, edit: Callable[[Record], dict[str, Any]]) -> dict[str, Any]:
    """Return a mark's record after `edit`, which is also applied to the divisions of its parts."""
    new = edit(mark)
    if "divisions" in new:
        new["divisions"] = {part: _each_design(one, edit) for part, one in new["divisions"].items()}
    return new | (
        {"earlier": [_each_design(one, edit) for one in new["earlier"]]} if "earlier" in new else {}
    )


def with_names(mark: Record, name_now: Callable[[str], str]) -> dict[str, Any]:
    """Return a mark's record with the columns that it names under their present names."""

    def renamed(names: str | list[str]) -> str | list[str]:
        return name_now(names) if isinstance(names, str) else list(map(name_now, names))

    return _each_design(
        mark, lambda one: {**one, **{key: renamed(one[key]) for key in _NAMING_KEYS if one.get(key)}}
    )


def without_starts(mark: Record) -> dict[str, Any]:
    """Return a mark's record without the times at which its parts start. Its rows still show them."""
    return _each_design(mark, lambda one: {key: value for key, value in one.items() if key != "starts"})


def covering(mark: Record, rows_now: Callable[[int], int]) -> dict[str, Any]:
    """Return a mark's record with other counts of the rows that it covers."""
    return _each_design(
        mark, lambda one: {**one, "rows": rows_now(one["rows"])} if "rows" in one else dict(one)
    )


def without_rows(mark: Record, erased: Index) -> dict[str, Any]:
    """Return a mark's record once the sorted rows are gone. A part may have started at the time of one."""
    return covering(without_starts(mark), lambda rows: rows - int(np.searchsorted(erased, rows)))


def relying_on(marks: Mapping[str, Record], column: str, roles: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the first mark that has a column in each of some roles, with that role."""
    return ((mark, role) for role in roles if (mark := named(marks, role).get(column)) not in (None, column))


def warn_if_relied_on(marks: Mapping[str, Record], column: str) -> None:
    """Warn that new values in a column may make a mark leak."""
    for mark, role in relying_on(marks, column, ("group", "order_by")):
        warn(
            f"The mark {mark!r} was made with {role}={column!r}, and may leak now that this column has changed. "
            "Run `audit`, or mark again with overwrite=True."
        )


def check_folds(mark: Record, name: str, cells: Any, address: str) -> None:
    """Refuse values that are not among a mark's folds."""
    if (k := mark.get("k")) and not np.isin(cells, range(MISSING_CLASS, k)).all():
        raise InputError(f"{address}: column {name!r} takes -1 or the folds 0 to {k - 1}.")
