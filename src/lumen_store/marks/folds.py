"""Marks each row as one of k folds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lumen_store.dataset.folds import overlap_message
from lumen_store.dataset.keys import read_keys
from lumen_store.dataset.times import Gap, overlap_in_time, time_columns
from lumen_store.errors import ExistsError, InputError
from lumen_store.formats.address import Address, Addresses
from lumen_store.marks.marking import Design, Marking, marking, no_marks, part_names
from lumen_store.marks.report import BalanceReport
from lumen_store.plan.randomness import Use
from lumen_store.schema import listing, whole_number

_DEFAULT_K = 5


def mark_folds(
    path: Addresses,
    k: int = _DEFAULT_K,
    *,
    stratify: str | Sequence[str] | None = None,
    group: str | None = None,
    order_by: str | None = None,
    gap: Gap | None = None,
    within: str | int | Iterable[str | int] | None = None,
    method: Literal["random", "runs", "ordered"] = "random",
    seed: int = 0,
    name: str = "fold",
    overwrite: bool = False,
    extend: bool = False,
    split: str | None = None,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> BalanceReport:
    """Divide a store's rows, or the training rows of its split, into `k` folds, in place. Return a `BalanceReport`.

    Args:
        stratify: One or more columns whose classes, quantiles or 0/1 labels each fold gets its share of.
        group: A column whose equal values stay in one fold; by default the split's.
        order_by: A column of times or numbers. Each fold is then a stretch of its values, wherever the rows lie.
        gap: With `order_by`, leave the rows within this distance before each boundary unmarked: a number, a
            timedelta, or text such as "24h".
        within: The parts of the split that the folds cover; by default "train", or all outer folds.
        method: "random" rows; random "runs" of neighbours, so that a fold reads only its own bytes; or
            "ordered" stretches of the rows as they are stored.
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
    k, seed, parts = whole_number("k", k, 2), whole_number("seed", seed, 0), part_names(within)
    if method not in ("random", "runs", "ordered"):
        raise InputError(f'method={method!r} must be "random", "runs" or "ordered".')
    if overwrite and extend:
        raise InputError("overwrite and extend exclude each other.")
    design = Design.checked(stratify, group, order_by, gap)
    if order_by and method == "runs":
        raise InputError('order_by= makes each fold a stretch of time, so method="runs" can\'t apply.')
    with marking(path, name, design, sidecar, columns, storage_options, progress) as job:
        rows = len(job.data)
        if extend:
            if job.old.get("kind") != "fold":
                raise InputError(f"{job.address} has no folds {name!r} to extend. Mark them first.")
            k, method, parts, split = job.inherited(
                k=None if k == _DEFAULT_K else k,
                method=None if method == "random" else method,
                within=parts,
                split=split,
            )
            design = Design(*job.inherited(**vars(design)))
        elif name in job.data.columns and not overwrite:
            raise ExistsError(
                f"{job.address} has a column {name!r} already. Replace it with overwrite=True (--overwrite), mark "
                "appended rows with extend=True, or choose another name=."
            )
        if k > rows:
            raise InputError(
                f"{job.address}: {k:,} folds can't be made of {rows:,} rows without an empty one. Ask for fewer."
            )

        todo, covered, outer_folds = np.ones(rows, bool), rows, None
        if split := split or _the_split(job):
            made = job.data.marks.get(split, {})
            parts = parts or (part_names(range(made["k"])) if "k" in made else None) or ["train"]
            outer_folds = split if "k" in made and len(parts) > 1 and method != "ordered" else None
            covered = min(
                [made.get("rows", rows), *(one["rows"] for one in made.get("divisions", {}).values())]
            )
            if covered < rows and (extend or not job.data.unmarked_rows(split)):
                raise InputError(
                    f"{job.address}: the last {rows - covered:,} rows were appended after {split!r} was marked or "
                    "divided. Repeat each mark_split call with extend=True first."
                )
            todo, design = job.within(split, parts), job.with_group_of(design, made)
            todo[covered:] = False
        elif parts:
            raise InputError(f"{job.address} has no split, so within={within!r} names nothing. Leave it out.")
        if method == "ordered" and design.stratify and design.group and not design.order_by:
            raise InputError(
                'method="ordered" keeps groups in their order, which leaves no choice to stratify with.'
            )

        marks = read_keys(job.data, name).codes if extend else no_marks(rows, k)
        if extend:
            todo[: job.old["rows"]] = False
            todo &= marks < 0
        job.old = job.old if extend else {}
        shares, key = np.full(k, 1 / k), (seed, Use.FOLDS)
        how = job.assign(marks, todo, shares, "folds", design, method, key, outer_folds=outer_folds)
        if method == "ordered" and not design.order_by:
            overlaps = overlap_in_time(job.data, marks, time_columns(job.data)).items()
            job.leaks += [overlap_message(name, column, count) for column, count in overlaps if count]
        if inner := [
            other for other, mark in job.data.marks.items() if mark.get("split") == name and not extend
        ]:
            job.leaks.append(f"The folds {listing(inner)} were nested in the old {name!r}. Mark them again.")
        record = {"kind": "fold", "k": k, "method": "ordered" if design.order_by else method, **how}
        record |= {"split": split, "within": parts, "seed": job.old.get("seed", seed), "rows": covered}
        return job.write(marks, range(k), record)


def _the_split(job: Marking) -> str | None:
    names = [name for name, mark in job.data.marks.items() if mark["kind"] == "split" and name != job.name]
    if "split" in job.data.columns and job.name != "split":
        return "split"
    if len(names) > 1:
        raise InputError(
            f"{job.address} has the splits {listing(names)}. Say with split= which the folds belong to."
        )
    return names[0] if names else None
