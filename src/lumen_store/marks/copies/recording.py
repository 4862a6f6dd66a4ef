"""`find_copies`: the search's result as a column, which links the store's rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.chains import chained, sets_of
from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.links import Search
from lumen_store.core.schema import Column, StorageOptions, listing, require_columns
from lumen_store.core.spans import Index
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table
from lumen_store.format.address import Address, Addresses
from lumen_store.marks.copies.search import Pairs, measure_of, search
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import LinkedRows, refusal_notes
from lumen_store.write.adding import editing, write_column
from lumen_store.write.change import Change
from lumen_store.write.destination import check_column
from lumen_store.write.guard import settle

_SHOWN_SETS = 10


@dataclass(frozen=True)
class CopiesReport:
    """What `find_copies` returns. `str` gives it in words.

    Attributes:
        name: The column that numbers the sets.
        column: The column that was searched.
        rows: How many rows were searched.
        sets: Each set of two or more rows that are copies of each other.
        warnings: The marks that divide a set, and so must be made again.

    Examples:
        >>> ls.find_copies("iris.zarr", "features").sets
        [[101, 142]]
    """

    name: str
    column: str
    rows: int
    sets: Sequence[Sequence[int]]
    warnings: Sequence[str]

    def __str__(self) -> str:
        linked = sum(map(len, self.sets))
        lines = [
            f"Sets of copies in {self.column!r}: {len(self.sets):,}, with {linked:,} of the {self.rows:,} rows."
        ]
        lines += [f"  rows {listing(rows, most=8)}" for rows in self.sets[:_SHOWN_SETS]]
        if len(self.sets) > _SHOWN_SETS:
            lines.append(f"  ... and {len(self.sets) - _SHOWN_SETS:,} more")
        lines.append(f"The column {self.name!r} numbers them, and later marks keep each set together.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


def find_copies(
    path: Addresses,
    column: str,
    *,
    name: str = "copies",
    similarity: float | None = None,
    sidecar: Address | None = None,
    overwrite: bool = False,
    columns: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> CopiesReport:
    """Find exact and near copies in a column, and make them a link of the store. Return a `CopiesReport`.

    Args:
        column: Images, as files or as pixels; texts; or vectors and other arrays.
        name: The column to add. Copies have one number in it, and every other row has its own.
        similarity: How alike copies are at least, from 0 to 1: the correlation of images, the cosine of arrays, or
            the share of runs of letters that texts have in common. By default, copies are rows that lie much
            nearer to each other than to the rows around them.
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        overwrite: Replace a column of that name.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show progress bars on a terminal.

    Examples:
        >>> reviews = ["Great value, works as promised.", "Broke in a week.", "great value - works as promised!"]
        >>> report = ls.convert({"review": reviews}, "reviews.zarr")
        >>> ls.find_copies("reviews.zarr", "review").sets
        [[0, 2]]
    """
    check_column(name, Column(np.int64))
    if similarity is not None and not (isinstance(similarity, int | float) and 0 < similarity <= 1):
        raise InputError(f"similarity={similarity!r} must be a number above 0, up to 1.")
    with editing(path, sidecar, columns or [column], storage_options) as (change, table):
        require_columns([column], table.columns, table.address)
        if name == column or (name in table.columns and not overwrite):
            raise ExistsError(
                f"{table.address} has a column {name!r}. Choose another name=, or pass overwrite=True (--overwrite)."
            )
        rows, how = LinkedRows.of(StoreNode(table)), Search(column, similarity)
        numbers = _pairs(rows, how, progress).numbers(table.rows)
        _record(change, rows, name, how, numbers)
        notes = refusal_notes(settle(change, table, rows).values(), rows.marks)
    return CopiesReport(name, column, table.rows, sets_of(numbers), notes)


def extend_searches(change: Change, table: Table, rows: LinkedRows, *, progress: bool) -> None:
    """Search again for each column of copies that has not seen all rows as they are now."""
    for name, how in rows.links.copies.items():
        if not (rows.has(name) and rows.has(how.column)):
            continue
        old = np.full(table.rows, -1) if _is_outdated(table, name, how) else rows.sides(name).codes
        if (old >= 0).all():
            continue
        pairs = _pairs(rows, how, progress)
        # The rows that were searched keep their sets, since their marks rest on those.
        is_new = (old[pairs.ones] < 0) | (old[pairs.others] < 0)
        searched = np.flatnonzero(old >= 0)
        _, firsts, members = np.unique(old[searched], return_index=True, return_inverse=True)
        ones, others = (
            np.append(pairs.ones[is_new], searched),
            np.append(pairs.others[is_new], searched[firsts][members]),
        )
        _record(change, rows, name, how, chained(table.rows, ones, others))


def _is_outdated(table: Table, name: str, how: Search) -> bool:
    """Say whether the searched column was changed since, or the stores of a set were each searched alone."""
    holder = next((one for one in reversed(table.manifests) if name in one.columns), None)
    if holder is None or (table.parts and holder.sidecar_of is None):
        return True
    if how.column in holder.columns:
        return holder.columns[how.column].since > holder.columns[name].since
    return False


def _pairs(rows: LinkedRows, how: Search, progress: bool) -> Pairs:
    return search(measure_of(rows.source(how.column), how.column, how.similarity), progress=progress)


def _record(change: Change, rows: LinkedRows, name: str, how: Search, numbers: Index) -> None:
    write_column(change, name, Column(np.int64), [numbers])
    own = change.manifest.links
    change.manifest.links = replace(own, copies={**own.copies, name: how})
    rows.links = replace(rows.links, copies={**rows.links.copies, name: how})
    rows.marks.pop(name, None)
    rows.put_keys(name, Keys(numbers, range(len(numbers))))
