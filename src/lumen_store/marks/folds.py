"""Marks each row as one of k folds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.marks import TRAIN, Folds, GroupChoice, LinkChoice, Split
from lumen_store.core.schema import StorageOptions, listing, whole_number
from lumen_store.core.spans import Array
from lumen_store.format.address import Address, Addresses
from lumen_store.marks.marking import MarkedStore, Marking, marking
from lumen_store.marks.report import BalanceReport
from lumen_store.plan.randomness import Use
from lumen_store.views.dividing.assignment import Assignment, no_marks
from lumen_store.views.dividing.design import checked_design
from lumen_store.views.keys import Keys
from lumen_store.views.times import Gap

_DEFAULT_K = 5


def mark_folds(
    path: Addresses,
    k: int | None = None,
    *,
    stratify: str | Sequence[str] | None = None,
    group: GroupChoice = None,
    order_by: LinkChoice = None,
    gap: Gap | None = None,
    within: str | int | Iterable[str | int] | None = None,
    method: Literal["random", "runs", "ordered"] | None = None,
    seed: int = 0,
    name: str = "fold",
    overwrite: bool = False,
    extend: bool = False,
    split: str | None = None,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
) -> BalanceReport:
    """Divide a store's rows, or the training rows of its split, into `k` folds, in place. Return a `BalanceReport`.

    A call that names no `group` and no `order_by` takes over the store's links: those that earlier marks had.

    Args:
        k: The number of folds, by default five.
        stratify: Columns whose classes, lists of classes, quantiles or 0/1 labels each fold gets its share of.
        group: A column whose equal values stay in one fold, or several, each of which links rows.
            `False` says that rows are independent.
        order_by: A column of times or numbers. Each fold is then a stretch of its values, wherever the rows lie.
            `False` says that their order does not matter.
        gap: With `order_by`, leave the rows within this distance before each boundary unmarked: a number, a
            timedelta, or text such as "24h". By default it is the one that the store has for that column.
        within: The parts of the split that the folds cover; by default "train", or all outer folds.
        method: "random" rows, by default; random "runs" of neighbours, so that a fold reads only its own bytes;
            or "ordered" stretches of the rows as they are stored.
        seed: Fixes which rows go where.
        name: The column to write. Several names, with different seeds, give repeated k-fold.
        overwrite: Replace an existing column of that name.
        extend: Mark the rows that were appended since, as the others were, and move no other.
        split: The split's column, where there are several and none is called "split"; or outer folds, within
            each of which these are balanced.
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.

    Examples:
        >>> print(ls.mark_folds("iris.zarr", 2, stratify="label"))
        fold  rows  setosa  versicolor  virginica
        0       75      25          25         25
        1       75      25          25         25
    """
    k, seed = None if k is None else whole_number("k", k, 2), whole_number("seed", seed, 0)
    if method not in (None, "random", "runs", "ordered"):
        raise InputError(f'method={method!r} must be "random", "runs" or "ordered".')
    if overwrite and extend:
        raise InputError("overwrite and extend exclude each other.")
    asked, parts = checked_design(stratify, group, order_by, gap), _part_names(within)
    store = MarkedStore(path, sidecar, columns, storage_options)
    with marking(store, name, "folds", asked, progress=progress) as job:
        if extend:
            return _extend(job, k, method, split, parts, seed)
        if name in job.data.columns and not overwrite:
            raise ExistsError(
                f"{job.address} has a column {name!r} already. Replace it with overwrite=True (--overwrite), mark "
                "appended rows with extend=True, or choose another name=."
            )
        return _new(job, k or _DEFAULT_K, method or "random", split or _the_split(job), parts, seed)


def _new(
    job: Marking, k: int, method: str, split: str | None, parts: tuple[str, ...], seed: int
) -> BalanceReport:
    rows = len(job.data)
    if k > rows:
        raise InputError(
            f"{job.address}: {k:,} folds can't be made of {rows:,} rows without an empty one. Ask for fewer."
        )
    if parts and not split:
        raise InputError(f"{job.address} has no split, so within={parts[0]!r} names nothing. Leave it out.")
    if split and not parts:
        outer = job.data.marks.get(split)
        parts = _part_names(range(outer.k)) if isinstance(outer, Folds) else (TRAIN,)
    covered = _covered_rows(job, split)
    if split and covered < rows and not job.data.unmarked_rows(split):
        raise _not_extended(job, split, covered)
    folds = Folds(job.new_cut(covered, method, seed), k, split, parts)
    return _fill(job, folds, no_marks(rows, k), 0, seed)


def _extend(
    job: Marking, k: int | None, method: str | None, split: str | None, parts: tuple[str, ...], seed: int
) -> BalanceReport:
    old = job.old
    if not isinstance(old, Folds):
        raise InputError(f"{job.address} has no folds {job.name!r} to extend. Mark them first.")
    job.same_as("k", old.k, k)
    job.same_as("method", old.cut.method, method)
    job.same_as("split", old.split, split)
    job.same_as("within", old.within, parts or None)
    covered = _covered_rows(job, old.split)
    if old.split and covered < len(job.data):
        raise _not_extended(job, old.split, covered)
    folds = replace(old, cut=replace(job.extended_cut(old.cut, job.asked), rows=covered))
    return _fill(job, folds, job.rows.keys(job.name).codes, old.rows, seed)


def _fill(job: Marking, folds: Folds, marks: Array, first_row: int, seed: int) -> BalanceReport:
    """Give a fold to the rows from `first_row` on that the folds cover, and that have none."""
    cut, design = folds.cut, folds.cut.design
    if cut.method == "ordered" and design.stratify and design.group and not design.order_by:
        raise InputError(
            'method="ordered" keeps groups in their order, which leaves no choice to stratify with.'
        )
    todo = marks < 0
    if folds.split:
        todo &= job.within(folds.split, folds.within)
    todo[:first_row] = todo[folds.rows :] = False
    is_nested = isinstance(job.data.marks.get(folds.split or ""), Folds)
    outer_folds = folds.split if is_nested and len(folds.within) > 1 and cut.method != "ordered" else None
    task = Assignment(
        marks, todo, np.full(folds.k, 1 / folds.k), cut, job.asked, (seed, Use.FOLDS), outer_folds
    )
    return job.write(replace(folds, cut=job.assigner.assign(task)), Keys(marks, list(range(folds.k))))


def _covered_rows(job: Marking, split: str | None) -> int:
    """Return how many of the first rows every call of a split has seen."""
    outer = job.data.marks.get(split or "")
    return min(cut.rows for cut in outer.cuts()) if outer else len(job.data)


def _not_extended(job: Marking, split: str, covered: int) -> InputError:
    call = "mark_folds" if isinstance(job.data.marks[split], Folds) else "mark_split"
    return InputError(
        f"{job.address}: the last {len(job.data) - covered:,} rows were appended after {split!r} was marked or "
        f"divided. Call {call}(path, name={split!r}, extend=True) first."
    )


def _the_split(job: Marking) -> str | None:
    if "split" in job.data.columns and job.name != "split":
        return "split"
    names = [name for name, mark in job.data.marks.items() if isinstance(mark, Split) and name != job.name]
    if len(names) > 1:
        raise InputError(
            f"{job.address} has the splits {listing(names)}. Say with split= which the folds belong to."
        )
    return names[0] if names else None


def _part_names(within: str | int | Iterable[str | int] | None) -> tuple[str, ...]:
    """Return the argument `within` as names. A fold's name is its number."""
    if within is None:
        return ()
    if isinstance(within, Iterable) and not isinstance(within, str):
        return tuple(map(str, within))
    return (str(within),)
