"""Finds identical rows and groups on two sides of a split or fold."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.progress import progress_bar
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column, StorageOptions, is_identifier, listing, require_columns
from lumen_store.core.spans import Array, Index, as_bytes, group_edges
from lumen_store.dataset.opening import open_table
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table
from lumen_store.engine.batch import size_of
from lumen_store.engine.csr import canonical, from_sparse, is_sparse, to_csr
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.format.address import Address, Addresses
from lumen_store.marks.findings import Finding, disagreeing
from lumen_store.marks.link_audit import LinkAudit
from lumen_store.output import markup
from lumen_store.views.column import ColumnArray
from lumen_store.views.keys import Keys, read_keys
from lumen_store.views.leaks import LinkedRows
from lumen_store.views.selection import select

_SHOWN = 20
_ADVICE = (
    "Rows leak. Erase the copies with delete_rows, or mark again with group= (--group), "
    "a column in which rows that belong together have one value; or with order_by= (--order-by), a column of times."
)


@dataclass(frozen=True)
class AuditReport:
    """What `audit` returns. `str` gives it in words. `leaks`, `straddling` and `conflicts` list `Finding`s.

    Attributes:
        path: The store.
        columns: Those that were compared.
        marks: The splits and folds that were checked.
        duplicates: Each set of identical rows, wherever they lie.
        leaks: Identical rows on two sides of a split or fold, held-out rows inside folds, and rows that are too
            late for their part of an ordered mark.
        straddling: Groups on two sides of one.
        conflicts: Identical rows with different labels. They are no leak.
        notes: What is no leak under the marks' own designs, but may matter; and what could not be checked.

    Examples:
        >>> report = ls.audit("iris.zarr")
        >>> report.ok, report.duplicates
        (True, [[101, 142]])
    """

    path: str
    columns: Sequence[str]
    marks: Sequence[str]
    duplicates: Sequence[Sequence[int]]
    leaks: Sequence[Finding]
    straddling: Sequence[Finding]
    conflicts: Sequence[Finding]
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Whether no row and no group leaks."""
        return not self.leaks and not self.straddling

    def __str__(self) -> str:
        lines = [f"{self.path}: {self._scope()}", f"Sets of identical rows: {len(self.duplicates):,}."]
        for title, findings in self._findings().items():
            lines += [f"{title}: {len(findings):,}", *(f"  {one}" for one in findings[:_SHOWN])]
            lines += [f"  ... and {len(findings) - _SHOWN:,} more"] * (len(findings) > _SHOWN)
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join([*lines, self._verdict()])

    def _repr_html_(self) -> str:
        parts = [
            markup.verdict(self._verdict(), is_good=self.ok),
            markup.note(f"It {self._scope()} Sets of identical rows: {len(self.duplicates):,}."),
        ]
        for title, findings in self._findings().items():
            parts += [markup.element("h4", f"{title}: {len(findings):,}"), markup.bullets(findings, _SHOWN)]
        return markup.fragment(f"Audit of {self.path}", *parts, *map(markup.note, self.notes))

    def _scope(self) -> str:
        return f"compared {listing(self.columns)} across the marks {listing(self.marks)}."

    def _findings(self) -> dict[str, Sequence[Finding]]:
        found = {
            "Rows on two sides": self.leaks,
            "Groups on two sides": self.straddling,
            "Identical rows with different labels": self.conflicts,
        }
        return {title: findings for title, findings in found.items() if findings}

    def _verdict(self) -> str:
        return "No leak." if self.ok else _ADVICE


def audit(
    path: Addresses,
    *,
    columns: Iterable[str] | None = None,
    label: str | None = None,
    group: str | None = None,
    sidecar: Address | None = None,
    storage_options: StorageOptions | None = None,
    progress: bool = False,
    tag: str | None = None,
) -> AuditReport:
    """Find identical rows and groups on two sides of any split or fold, and identical rows whose labels differ.

    It returns an `AuditReport`.

    Args:
        columns: What makes a row. By default the store's images, if it has any. Otherwise all but the marks, the
            label, the groups, identifiers such as `id` and `path`, and columns that were added later, such as
            predictions.
        label: By default the column `label`, if there is one.
        group: A column that every mark must keep together. The store's own links are checked in any case.
        sidecar: A store that holds this one's added columns and marks.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.
        tag: Check the version that has this name.

    Examples:
        >>> report = ls.mark_folds("iris.zarr", 6, method="ordered")
        >>> ls.audit("iris.zarr").ok  # Two flowers have the same measurements, and are now in two folds.
        False
    """
    table = open_table(
        path, columns=columns, storage_options=storage_options, sidecar=sidecar, tag=tag, decode_cf=None
    )
    data = StoreNode(table)
    label = "label" if label is None and "label" in table.columns else label
    require_columns(filter(None, (label, group)), table.columns, table.address)
    marks = [name for name in table.columns if name in table.marks or name in ("split", "fold")]
    compared = list(table.shown)
    if columns is None:
        compared = _content(table, {*marks, *table.links.groups, label, group})
    if not compared:
        raise InputError(f"{table.address} has only marks, labels and groups. Name the columns to compare.")

    with progress_bar(progress, "Auditing", len(data)) as advance:
        rows, sets = _repeated(_hashes(data, compared, advance))
    duplicates = sorted(rows[a:b].tolist() for a, b in pairwise(group_edges(np.diff(sets) != 0)) if len(rows))

    check = LinkAudit(LinkedRows.of(data), group)
    for name in marks:
        check.leaks += disagreeing(name, rows, sets, check.rows.sides(name), None)
        check.check(name)
    leaks = check.leaks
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
        check.straddling,
        conflicts,
        check.notes,
    )


def _is_added(table: Table, name: str) -> bool:
    return any(
        name in one.columns and (one.sidecar_of or one.columns[name].created > 1) for one in table.manifests
    )


def _content(table: Table, others: Collection[str | None]) -> list[str]:
    """Return the columns that copies of a row would share, even if an id or a prediction told them apart."""
    columns = {name: table.columns[name].facts.column for name in table.shown if name not in others}
    names = [name for name, one in columns.items() if one.shape or not is_identifier(name)] or list(columns)
    names = [name for name in names if not _is_added(table, name)] or names
    return [name for name in names if columns[name].dtype is bytes or len(columns[name].shape) > 1] or names


def _repeated(hashes: Array) -> tuple[Index, Index]:
    """Return the rows whose hash another row has, and the number of each one's set."""
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    same = hashes[1:] == hashes[:-1]
    repeated = np.append(same, False)[: len(order)] | np.append(False, same)[: len(order)]
    return order[repeated], np.cumsum(np.append(0, ~same))[: len(order)][repeated]


def _conflicts(data: StoreNode, label: str, rows: Index, sets: Index) -> list[Finding]:
    source = data.with_column(label)
    if all(size == 1 for size in source.columns[label].shape):
        return list(disagreeing(label, rows, sets, read_keys(data, label), None))
    # A mask or a vector of targets is compared by its hash.
    distinct, found = np.unique(
        _hashes(select(source, rows, None), [label], lambda _: None), return_inverse=True
    )
    codes = np.full(len(data), -1)
    codes[rows] = found
    return list(disagreeing(label, rows, sets, Keys(codes, [f"#{i}" for i in range(len(distinct))]), None))


def _cell_bytes(cells: Any) -> Iterable[bytes]:
    """Return each cell as bytes that are equal just where the values are, and that say where they end."""
    if is_sparse(cells):
        cells = to_csr(canonical(from_sparse(cells))).copy()
        cells.eliminate_zeros()
        parts = (
            Ragged(one, cells.indptr.astype(np.int64)) for one in (cells.indices.astype(np.int64), cells.data)
        )
        return map(b"".join, zip(*map(_cell_bytes, parts), strict=True))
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
    hashes = np.zeros(len(data), "S16")
    for start, batch in scan(data, names):
        some = hashes[start : start + size_of(batch)]
        parts = [_cell_bytes(batch[name]) for name in names]
        some[:] = [hashlib.sha256(b"".join(row)).digest()[:16] for row in zip(*parts, strict=True)]
        advance(len(some))
    return hashes
