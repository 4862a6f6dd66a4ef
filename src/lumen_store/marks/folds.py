"""Marks each row as one of k folds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from lumen_store.dataset.keys import read_keys
from lumen_store.errors import ExistsError, InputError
from lumen_store.formats.address import Address
from lumen_store.marks.marking import Marking, marking, no_marks, part_names
from lumen_store.marks.report import BalanceReport
from lumen_store.plan.randomness import Use
from lumen_store.schema import listing, whole_number

_DEFAULT_K = 5


def mark_folds(
    path: Address,
    k: int = _DEFAULT_K,
    *,
    stratify: str | None = None,
    group: str | None = None,
    within: str | Iterable[str] | None = None,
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
    """Divide a store's rows, or the training rows of its split, into `k` folds, in place.

    Args:
        stratify: A column whose classes, or quantiles, each fold gets its share of.
        group: A column whose equal values stay in one fold; by default the split's.
        within: The parts of the split that the folds cover; by default "train".
        method: "random" rows; random "runs" of neighbours, so that a fold reads only its own bytes; or
            "ordered" stretches, for time series.
        name: The column to write. Several names, with different seeds, give repeated k-fold.
        overwrite: Replace an existing column of that name.
        extend: Mark the rows that were appended since, as the others were, and move no other.
        split: The split's column, where there are several and none is called "split".
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
    """
    k, seed, parts = whole_number("k", k, 2), whole_number("seed", seed, 0), part_names(within)
    if method not in ("random", "runs", "ordered"):
        raise InputError(f'method={method!r} must be "random", "runs" or "ordered".')
    if overwrite and extend:
        raise InputError("overwrite and extend exclude each other.")
    with marking(path, name, (stratify, group), sidecar, columns, storage_options, progress) as job:
        rows = len(job.data)
        if extend:
            if job.old.get("kind") != "fold":
                raise InputError(f"{job.address} has no folds {name!r} to extend. Mark them first.")
            k, method, stratify, group, parts, split = job.inherited(
                k=None if k == _DEFAULT_K else k,
                method=None if method == "random" else method,
                stratify=stratify,
                group=group,
                within=parts,
                split=split,
            )
        elif name in job.data.columns and not overwrite:
            raise ExistsError(
                f"{job.address} has a column {name!r} already. Replace it with overwrite=True (--overwrite), mark "
                "appended rows with extend=True, or choose another name=."
            )
        if k > rows:
            raise InputError(
                f"{job.address}: {k:,} folds can't be made of {rows:,} rows without an empty one. Ask for fewer."
            )

        todo, covered = np.ones(rows, bool), rows
        if split := split or _the_split(job):
            parts = parts or ["train"]
            made = job.data.marks.get(split, {})
            covered = min(
                [made.get("rows", rows), *(one["rows"] for one in made.get("divisions", {}).values())]
            )
            if covered < rows and (extend or not job.data.unmarked_rows(split)):
                raise InputError(
                    f"{job.address}: the last {rows - covered:,} rows were appended after {split!r} was marked or "
                    "divided. Repeat each mark_split call with extend=True first."
                )
            todo, group = job.within(split, parts), group or made.get("group")
            todo[covered:] = False
        elif parts:
            raise InputError(f"{job.address} has no split, so within={within!r} names nothing. Leave it out.")
        if method == "ordered" and stratify and group:
            raise InputError(
                'method="ordered" keeps groups in their order, which leaves no choice to stratify with.'
            )

        marks = read_keys(job.data, name).codes if extend else no_marks(rows, k)
        if extend:
            todo[: job.old["rows"]] = False
            todo &= marks < 0
        job.assign(marks, todo, np.full(k, 1 / k), "folds", stratify, group, method, (seed, Use.FOLDS))
        made = {
            "k": k,
            "method": method,
            "stratify": stratify,
            "group": group,
            "split": split,
            "within": parts,
        }
        return job.write(
            marks,
            range(k),
            {"kind": "fold", **made, "seed": job.old["seed"] if extend else seed, "rows": covered},
        )


def _the_split(job: Marking) -> str | None:
    names = [name for name, mark in job.data.marks.items() if mark["kind"] == "split" and name != job.name]
    if "split" in job.data.columns and job.name != "split":
        return "split"
    if len(names) > 1:
        raise InputError(
            f"{job.address} has the splits {listing(names)}. Say with split= which the folds belong to."
        )
    return names[0] if names else None
