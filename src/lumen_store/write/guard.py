"""Keeps a change of a store from making its marks leak."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Folds, Mark
from lumen_store.core.ragged import pick
from lumen_store.core.schema import MISSING_CLASS, Cells, Column
from lumen_store.dataset.seals import seal_of
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table
from lumen_store.engine.batch import join_batches
from lumen_store.engine.conform import handed_out
from lumen_store.engine.node import Node
from lumen_store.views.leaks import Leak, LinkedRows, leaks
from lumen_store.views.memory import Arrays
from lumen_store.write.blocks import stored_blocks
from lumen_store.write.change import Change


def settle(change: Change, table: Table, rows: LinkedRows) -> dict[str, Leak]:
    """Check the marks that a change bears on, given the `rows` after it. Seal the sound, and return the others."""
    own = change.manifest
    data = [one for one in table.manifests if one.sidecar_of is None] if own.sidecar_of else []
    found = {}
    for name, mark in rows.marks.items():
        seal = seal_of(name, rows.marks, rows.links, [*data, own])
        if seal is not None and seal == mark.seal:
            continue
        if leak := next(leaks(rows, name), None):
            found[name] = leak
        elif name in own.marks:
            own.marks[name] = replace(mark, seal=seal)
    return found


def check_folds(mark: Mark | None, name: str, cells: object, address: str) -> None:
    """Refuse values that are not among a mark's folds."""
    if isinstance(mark, Folds) and not np.isin(np.asarray(cells), range(MISSING_CLASS, mark.k)).all():
        raise InputError(f"{address}: column {name!r} takes -1 or the folds 0 to {mark.k - 1}.")


class LeakGuard:
    """Sees what a change writes to marks and links, and refuses it if a mark would leak that did not."""

    def __init__(self, change: Change, table: Table) -> None:
        self._change, self._table = change, table
        self._written: dict[str, list[Cells]] = {}
        relied_on = [column for mark in table.marks.values() for column in mark.roles()]
        self._watched = {*table.marks, *table.links.columns, *relied_on, "split"} if table.marks else set()

    def watching(self, name: str, blocks: Iterable[Cells]) -> Iterator[Cells]:
        """Pass on the blocks of a column that is written whole."""
        for block in blocks:
            if name in self._watched:
                self._keep(name, block)
            yield block

    def note_appended(self, batch: Mapping[str, Cells]) -> None:
        """Take in appended rows. Those that are in no part and no fold can't leak."""
        marks = self._table.marks
        can_leak = self._table.links.columns or any(isinstance(mark, Folds) for mark in marks.values())
        if can_leak and any(np.any(np.asarray(batch[name]) >= 0) for name in marks):
            for name in self._watched & batch.keys():
                self._keep(name, batch[name])

    def _keep(self, name: str, cells: Cells) -> None:
        # A copy, since the writer's buffer or the caller's array may be filled again.
        self._written.setdefault(name, []).append(pick(cells, np.arange(len(cells))))

    def check_replaced(self) -> None:
        """Check the columns that were watched."""
        if self._written:
            found = settle(self._change, self._table, self._rows_after())
            self._refuse_new(
                found.values(), "In the same call, give those rows the part where they belong, or -1"
            )

    def check_appended(self) -> None:
        """Check the rows that were noted."""
        if not self._written:
            return
        if self._table.links.copies:
            raise InputError(
                f"{self._change.address}: the new rows may be copies of others, so they can't bring their own marks. "
                "Append them without, and then mark them with extend=True."
            )
        for name, blocks in self._written.items():
            blocks[:0] = stored_blocks(self._table.columns[name], self._table.rows, self._change.pool)
        rows = self._rows_after()
        found = (leak for name in rows.marks for leak in leaks(rows, name))
        self._refuse_new(found, "Append the rows without their marks, and then mark them with extend=True")

    def _rows_after(self) -> LinkedRows:
        manifest, stored = self._change.manifest, StoreNode(self._table)
        marks = {name: mark for name, mark in self._table.marks.items() if name not in manifest.columns}
        marks |= manifest.marks

        def source(name: str) -> Node:
            if name not in self._written:
                return stored.with_column(name)
            return _in_memory(name, manifest.columns[name].column, self._written[name], marks)

        return LinkedRows(source, marks, self._table.links)

    def _refuse_new(self, found: Iterable[Leak], remedy: str) -> None:
        for leak in found:
            before = LinkedRows.of(StoreNode(self._table))
            if any(leaks(before, leak.mark)):
                continue
            forget = (
                "" if leak.kind == "part" else f" To let that link go, call unlink(path, {leak.column!r})."
            )
            raise InputError(
                f"{self._change.address}: with these values, the mark {leak}, so nothing was changed. {remedy}. Or "
                f"drop the mark with drop_column(path, {leak.mark!r}), make the change, and mark again.{forget}"
            )


def _in_memory(name: str, column: Column, blocks: list[Cells], marks: Mapping[str, Mark]) -> Node:
    node = Arrays({name: handed_out(column, join_batches(blocks))}, {name: column}, [name])
    node.marks = marks
    return node
