"""Marks each row as one part of a split."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lumen_store.dataset.keys import read_keys
from lumen_store.dataset.sides import designs, divisions_of, family, outermost
from lumen_store.dataset.times import Gap, Times
from lumen_store.errors import ExistsError, InputError
from lumen_store.formats.address import Address, Addresses
from lumen_store.marks.marking import Design, Marking, flags, marking, no_marks
from lumen_store.marks.report import BalanceReport
from lumen_store.marks.timeline import Timeline
from lumen_store.plan.quotas import checked_fractions
from lumen_store.plan.randomness import Use
from lumen_store.schema import listing, whole_number
from lumen_store.spans import Array


def mark_split(
    path: Addresses,
    fractions: Mapping[str, float],
    *,
    stratify: str | Sequence[str] | None = None,
    group: str | None = None,
    order_by: str | None = None,
    gap: Gap | None = None,
    within: str | None = None,
    seed: int = 0,
    name: str = "split",
    overwrite: bool = False,
    extend: bool = False,
    drop_folds: bool = False,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> BalanceReport:
    """Divide a store's rows into named parts, in place. Return a `BalanceReport`.

    Args:
        fractions: Each part's share, such as `{"train": 0.8, "test": 0.2}`.
        stratify: One or more columns whose classes, quantiles or 0/1 labels each part gets its share of.
        group: A column whose equal values stay in one part. With `within`, the split's by default.
        order_by: A column of times or numbers. Each part is then a stretch of its values, wherever the rows lie,
            in the order of `fractions`.
        gap: With `order_by`, leave the rows within this distance before each boundary unmarked: a number, a
            timedelta, or text such as "24h".
        within: Divide this part of the existing split, and leave the others as they are.
        seed: Fixes which rows go where.
        name: The column to write.
        overwrite: Replace an existing split, or an earlier division of `within`.
        extend: Mark the rows that were appended since, and move no other.
        drop_folds: Remove the fold sets that would otherwise hold rows from outside their parts.
        sidecar: Write to this store of ours, made if it is new, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.

    Examples:
        >>> print(ls.mark_split("iris.zarr", {"train": 0.8, "test": 0.2}, stratify="label"))
        split  rows  setosa  versicolor  virginica
        train   120      40          40         40
        test     30      10          10         10
    """
    if not isinstance(fractions, Mapping) or not all(isinstance(part, str) and part for part in fractions):
        raise InputError(
            f'fractions={fractions!r} must be a dict by name, such as {{"train": 0.8, "test": 0.2}}.'
        )
    if not isinstance(within, str | None) or (overwrite and extend):
        raise InputError("within= names one part, and overwrite and extend exclude each other.")
    shares, seed = checked_fractions(fractions.values(), fractions), whole_number("seed", seed, 0)
    design = Design.checked(stratify, group, order_by, gap)
    with marking(path, name, design, sidecar, columns, storage_options, progress) as job:
        source = name if name in job.data.columns or not within else "split"
        codes, names, record = _starting_point(job, source, within, overwrite, extend)
        if job.old.get("group") and not (group or within or extend):
            job.warnings.append(
                f"The old split kept each {job.old['group']!r} together; this one has no group."
            )
        divisions = record.setdefault("divisions", {})
        earlier = divisions_of(record, within) if within and not overwrite else []
        repeated = next(
            (one for one in earlier if one["fractions"].keys() == fractions.keys()), divisions.get(within, {})
        )
        job.old = (repeated if within else record) if extend else {}
        around = record if record.get("group") or extend or not earlier else earlier[-1]
        design = job.with_group_of(Design(*job.inherited(**vars(design))), around)
        if design.order_by and "train" in list(fractions)[1:]:
            job.leaks.append(
                f"With order_by=, parts come in the order of fractions, "
                f"so {next(iter(fractions))!r} lies before 'train'."
            )

        new = [part for part in fractions if part not in names]
        taken = [part for part in fractions if part not in new and part != within]
        undone = [part for part in divisions.get(within, {}).get("fractions", ()) if part in names]
        if within and not extend and not overwrite and taken:
            raise ExistsError(
                f"{job.address}: {source!r} has the part {listing(taken)} already. "
                "Choose another name, or pass overwrite=True."
            )
        if within and within not in names and not undone:
            raise InputError(
                f"{job.address}: {source!r} has no part {within!r}. Its parts are {listing(names)}."
            )
        pooled = (
            [within, *(part for part in divisions.get(within, {}).get("own", ()) if overwrite)]
            if within
            else []
        )
        names += new
        codes = codes.astype(no_marks(0, len(names)).dtype)
        todo = flags(codes, [names.index(part) for part in pooled if part in names]) if within else codes < 0
        if within and overwrite:
            todo |= (codes < 0) & _old_gap(job, record, within)

        marks, numbers = no_marks(len(codes), len(shares)), [names.index(part) for part in fractions]
        if extend:
            todo[: job.old.get("rows", 0)] = False
            for number, parent in enumerate(fractions):
                # Rows that were divided off a part later still count towards its share.
                related = family(parent, job.old, record)
                marks[flags(codes, [names.index(one) for one in related if one in names]) & ~todo] = number
            if not within and not any(one.get("order_by") for one in designs(record)):
                _join_groups(job, codes, todo, design.group, numbers)
        how = job.assign(
            marks, todo, shares, "parts", design, "random", (seed, Use.SPLIT, len(divisions) + bool(within))
        )
        codes[todo] = -1
        for part, number in enumerate(numbers):
            chosen = todo & (marks == part)
            if not extend and not chosen.any():
                raise InputError(
                    f"{job.address}: {shares[part]:g} of {np.count_nonzero(todo):,} rows leaves "
                    f"{names[number]!r} empty. Give it a larger fraction."
                )
            codes[chosen] = number

        made = {
            "fractions": dict(zip(fractions, shares.tolist(), strict=True)),
            **how,
            "seed": seed,
        }
        if within:
            own = sorted({*new, *divisions.get(within, {}).get("own", ())})
            made["rows"] = record["rows"]
            if extend and earlier:
                calls = [{**one, **made} if one is repeated else one for one in earlier]
            else:
                calls = [*earlier, made | {"own": own}]
            *before, latest = ({key: one[key] for key in one if key != "earlier"} for one in calls)
            divisions[within] = latest | {"own": own} | ({"earlier": before} if before else {})
            record["group"] = record.get("group") or (None if record.get("order_by") else design.group)
        else:
            record |= {**made, "rows": len(codes)} | ({"method": "ordered"} if design.order_by else {})
        codes, names = _without_empty(codes, names, [part for part in pooled if part not in fractions])
        _guard_folds(job, codes, names, drop_folds)
        return job.write(codes, names, record)


def _starting_point(
    job: Marking, source: str, within: str | None, overwrite: bool, extend: bool
) -> tuple[Array, list[str], dict[str, Any]]:
    """Return the parts that the rows have so far, their names, and how they came about."""
    rows, exists = len(job.data), job.name in job.data.columns
    if (
        exists
        and (job.old.get("kind", "split") != "split" or not (within or extend))
        and not (overwrite and not within)
    ):
        raise ExistsError(
            f"{job.address} has a column {job.name!r} already. Divide one part with within=, mark appended rows "
            "with extend=True, replace it with overwrite=True, or choose another name=."
        )
    if not within and not extend:
        return no_marks(rows, 1), [], {"kind": "split", "method": "random"}
    if source not in job.data.columns:
        raise InputError(f"{job.address} has no split to {'divide' if within else 'extend'}. Mark one first.")
    old = job.data.marks.get(source, {})
    record = {
        "kind": "split",
        "method": "source",
        "rows": rows,
        **old,
        "divisions": dict(old.get("divisions", {})),
    }
    return *job.read_split(source), record


def _old_gap(job: Marking, record: Mapping[str, Any], within: str) -> Array | bool:
    """Flag the times that an earlier division of a part left out, unless another call may have done so too."""
    others = [one for part, one in record["divisions"].items() if part != within]
    old = record["divisions"].get(within, {})
    if (
        not (old.get("gap") and "starts" in old)
        or (record.get("order_by") and record.get("group"))
        or any(one.get("order_by") for one in others)
    ):
        return False
    times = Times.of(job.data, old["order_by"])
    ticks, known = times.read()
    in_gap: Array = Timeline(old["starts"], times.ticks_in(old["gap"])).in_gap(ticks) & known
    in_gap[old["rows"] :] = False
    return in_gap


def _join_groups(job: Marking, codes: Array, todo: Array, group: str | None, numbers: list[int]) -> None:
    """Put appended rows in their group's part, where that is one that `fractions` doesn't name."""
    if group is not None:
        groups = read_keys(job.data, group).codes
        elsewhere = (codes >= 0) & (groups >= 0) & ~flags(codes, numbers)
        known = np.full(int(groups.max(initial=0)) + 2, -1, codes.dtype)
        known[groups[elsewhere]] = codes[elsewhere]
        codes[todo] = known[groups[todo]]
        todo &= codes < 0


def _without_empty(codes: Array, names: list[str], gone: list[str]) -> tuple[Array, list[str]]:
    """Drop the names of parts that were divided away."""
    kept = [name for number, name in enumerate(names) if name not in gone or (codes == number).any()]
    if kept != names:
        codes = np.array([kept.index(name) if name in kept else -1 for name in names] + [-1], codes.dtype)[
            codes
        ]
    return codes, kept


def _guard_folds(job: Marking, codes: Array, names: list[str], drop: bool) -> None:
    marks: Mapping[str, Mapping[str, Any]] = job.data.marks
    for fold, mark in marks.items():
        if mark["kind"] != "fold" or fold == job.name:
            continue
        if (mark := outermost(job.data.marks, fold)).get("split") not in (None, job.name):
            continue
        # Folds that were made before any split must lie in the part that is trained on.
        parts = mark.get("within") or ["train" if "train" in names else names[0]]
        inside = flags(codes, [names.index(part) for part in parts if part in names])
        if count := np.count_nonzero((read_keys(job.data, fold).codes >= 0) & ~inside):
            if not drop or fold not in job.change.manifest.columns:
                raise InputError(
                    f"{job.address}: this split would put {count:,} rows from outside {listing(parts)} inside the "
                    f"folds {fold!r}, where they would be trained on. Pass drop_folds=True (--drop-folds) to "
                    "remove those folds, then mark folds again."
                )
            job.drop(fold)
