"""Finds identical rows and groups on two sides of a split or fold."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lumen_store.dataset.batch import size_of
from lumen_store.dataset.column import ColumnArray
from lumen_store.dataset.keys import Keys, read_keys
from lumen_store.dataset.node import Node
from lumen_store.dataset.reading import scan
from lumen_store.dataset.selection import select
from lumen_store.errors import InputError
from lumen_store.formats.address import Address
from lumen_store.formats.table import Table, open_table
from lumen_store.progress import progress_bar
from lumen_store.ragged import Ragged
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Column, element_dtype, is_identifier, listing, require_columns
from lumen_store.spans import Array, Index, as_bytes, group_edges

_SHOWN = 20
_ADVICE = (
    "Rows leak. Take the copies out of the source and convert it again, or mark again with group= (--group), "
    "a column in which rows that belong together have one value."
)


@dataclass(frozen=True)
class Finding:
    """Rows that belong together, but have different `values` in `column`.

    A group's finding has its name. `paths` are the files of the first few rows, where the store has them.
    """

    column: str
    rows: Sequence[int]
    values: Sequence[Any]
    group: Any = None
    paths: Sequence[str] = ()

    def __str__(self) -> str:
        group = "" if self.group is None else f"group {self.group!r}, "
        paths = f" ({listing(self.paths)})" if self.paths else ""
        return f"{group}rows {listing(self.rows, most=8)}{paths} have {self.column} {listing(self.values)}"


@dataclass(frozen=True)
class AuditReport:
    """What `audit` returns. Each finding has a `column`, its `rows` and their differing `values`.

    Attributes:
        columns: Those that were compared.
        marks: The splits and folds that were checked.
        duplicates: Each set of identical rows, wherever they lie.
        leaks: Identical rows on two sides of a split or fold, and held-out rows inside folds.
        straddling: Groups on two sides of one.
        conflicts: Identical rows with different labels. They are no leak.
    """

    path: str
    columns: Sequence[str]
    marks: Sequence[str]
    duplicates: Sequence[Sequence[int]]
    leaks: Sequence[Finding]
    straddling: Sequence[Finding]
    conflicts: Sequence[Finding]

    @property
    def ok(self) -> bool:
        """Whether no row and no group leaks."""
        return not self.leaks and not self.straddling

    def __str__(self) -> str:
        lines = [
            f"{self.path}: compared {listing(self.columns)} across the marks {listing(self.marks)}.",
            f"Sets of identical rows: {len(self.duplicates):,}.",
        ]
        for title, findings in (
            ("Rows on two sides", self.leaks),
            ("Groups on two sides", self.straddling),
            ("Identical rows with different labels", self.conflicts),
        ):
            if findings:
                lines += [f"{title}: {len(findings):,}", *(f"  {one}" for one in findings[:_SHOWN])]
                lines += [f"  ... and {len(findings) - _SHOWN:,} more"] * (len(findings) > _SHOWN)
        return "\n".join([*lines, "No leak." if self.ok else _ADVICE])


def audit(
    path: Address,
    *,
    columns: Iterable[str] | None = None,
    label: str | None = None,
    group: str | None = None,
    sidecar: Address | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> AuditReport:
    """Find identical rows and groups on two sides of any split or fold, and identical rows whose labels differ.

    Args:
        columns: What makes a row. By default all but the marks, the label, the groups, identifiers such as
            `id` and `path`, and floats that were added later, such as predictions.
        label: By default the column `label`, if there is one.
        group: By default the one that each mark was made with.
    """
    table = open_table(path, columns=columns, storage_options=storage_options, sidecar=sidecar)
    data = StoreNode(table)
    label = "label" if label is None and "label" in table.columns else label
    require_columns(filter(None, (label, group)), table.columns, table.address)
    marks = [name for name in table.columns if name in table.marks or name in ("split", "fold")]
    groups = {name: group or table.marks.get(name, {}).get("group") for name in marks}
    compared = list(table.shown)
    if columns is None:
        # An identifier would make every row unique, and hide every duplicate.
        content = [name for name in compared if name not in (*marks, label, group, *groups.values())]
        compared = [
            name for name in content if data.columns[name].shape or not is_identifier(name)
        ] or content
        # Predictions that were written back differ between copies of a row, if the copies are in two folds.
        compared = [name for name in compared if not _is_prediction(table, name)] or compared
    if not compared:
        raise InputError(f"{table.address} has only marks, labels and groups. Name the columns to compare.")

    with progress_bar(progress, "Auditing", len(data)) as advance:
        hashes = _hashes(data, compared, advance)
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    same = hashes[1:] == hashes[:-1]
    repeated = np.append(same, False)[: len(order)] | np.append(False, same)[: len(order)]
    rows, sets = order[repeated], np.cumsum(np.append(0, ~same))[: len(order)][repeated]
    duplicates = sorted(rows[a:b].tolist() for a, b in pairwise(group_edges(np.diff(sets) != 0)) if len(rows))

    leaks: list[Finding] = []
    straddling: list[Finding] = []
    for name in marks:
        sides = read_keys(data, name)
        if -1 in sides.labels:
            sides.codes[sides.codes == sides.labels.index(-1)] = -1
        leaks += _disagreeing(name, rows, sets, sides, None)
        leaks += _outside_their_parts(data, name, sides)
        if by := groups[name]:
            members = read_keys(data, by)
            known = np.argsort(members.codes, kind="stable")[np.count_nonzero(members.codes < 0) :]
            straddling += _disagreeing(name, known, members.codes[known], sides, members.labels)
    conflicts = _conflicts(data, label, rows, sets) if label and len(rows) else []
    if "path" in table.columns and table.columns["path"].facts.column == Column(str):
        files = ColumnArray(data.with_column("path"), "path")
        leaks, conflicts = (
            [replace(one, paths=files[one.rows[:4]].tolist()) for one in some] for some in (leaks, conflicts)
        )
    return AuditReport(
        table.address,
        compared,
        marks,
        duplicates,
        sorted(leaks, key=lambda one: one.rows[0]),
        straddling,
        conflicts,
    )


def _is_prediction(table: Table, name: str) -> bool:
    added = any(
        name in one.columns and (one.sidecar_of or one.columns[name].generation > 1)
        for one in table.manifests
    )
    return added and element_dtype(table.columns[name].facts.column).kind == "f"


def _outside_their_parts(data: StoreNode, name: str, folds: Keys) -> Iterator[Finding]:
    """Yield the rows in folds whose part of the split the folds should not cover."""
    mark = data.marks.get(name, {})
    split = mark.get("split") or "split"
    if mark.get("kind") == "fold" and split in data.table.columns:
        parts = read_keys(data, split)
        strays = [
            code
            for code, part in enumerate(parts.labels)
            if str(part) not in (mark.get("within") or ["train"])
        ]
        if len(rows := np.flatnonzero((folds.codes >= 0) & np.isin(parts.codes, strays))):
            found = [parts.labels[code] for code in np.unique(parts.codes[rows])]
            yield Finding(f"{name} and {split}", rows.tolist(), found)


def _conflicts(data: StoreNode, label: str, rows: Index, sets: Index) -> list[Finding]:
    source = data.with_column(label)
    if all(size == 1 for size in source.columns[label].shape):
        return list(_disagreeing(label, rows, sets, read_keys(data, label), None))
    # A mask or a vector of targets is compared by its hash.
    distinct, found = np.unique(
        _hashes(select(source, rows, None), [label], lambda _: None), return_inverse=True
    )
    codes = np.full(len(data), -1)
    codes[rows] = found
    return list(_disagreeing(label, rows, sets, Keys(codes, [f"#{i}" for i in range(len(distinct))]), None))


def _cell_bytes(cells: Any) -> Iterable[bytes]:
    """Return each cell as bytes that are equal just where the values are, and that say where they end."""
    if not isinstance(cells, Ragged) and cells.dtype.kind in "OT":
        return (ascii(cell).encode() for cell in cells.tolist())
    values = cells.values if isinstance(cells, Ragged) else cells
    if values.dtype.kind in "fc":
        values = np.where(np.isnan(values), np.nan, values + 0)  # One NaN, and one zero.
    data = as_bytes(np.ascontiguousarray(values))
    if not isinstance(cells, Ragged):
        return (
            map(bytes, data.reshape(len(cells), -1))
            if not len(data)
            else data.view(f"V{len(data) // len(cells)}").tolist()
        )
    edges = pairwise((cells.offsets * values.itemsize).tolist())
    return (shape.tobytes() + data[a:b].tobytes() for shape, (a, b) in zip(cells.shapes, edges, strict=True))


def _hashes(data: Node, names: Sequence[str], advance: Callable[[int], None]) -> Array:
    """Return 128 bits for each row, which no two different rows will ever share."""
    hashes = np.empty(len(data), "S16")
    for start, batch in scan(data, names):
        rows = map(b"".join, zip(*(_cell_bytes(batch[name]) for name in names), strict=True))
        hashes[start : start + size_of(batch)] = [hashlib.sha256(row).digest()[:16] for row in rows]
        advance(size_of(batch))
    return hashes


def _disagreeing(
    column: str, rows: Index, sets: Array, keys: Keys, names: Sequence[Any] | None
) -> Iterator[Finding]:
    """Yield the sets whose rows differ in `keys`. `sets` is sorted, and rows with no key don't count."""
    present = keys.codes[rows] >= 0
    rows, sets = rows[present], sets[present]
    codes = keys.codes[rows]
    for number in np.unique(sets[1:][(sets[1:] == sets[:-1]) & (codes[1:] != codes[:-1])]).tolist():
        mine = slice(
            np.searchsorted(sets, sets.dtype.type(number)),
            np.searchsorted(sets, sets.dtype.type(number), "right"),
        )
        values = [keys.labels[code] for code in dict.fromkeys(codes[mine].tolist())]
        yield Finding(column, rows[mine].tolist(), values, None if names is None else names[number])
