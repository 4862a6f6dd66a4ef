"""`delete_rows` and `compact`: the store's columns, written again without what is not wanted."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lumen_store.changes.target import Target, check_wait
from lumen_store.errors import InputError, warn
from lumen_store.formats.address import Address
from lumen_store.formats.manifest import new_id
from lumen_store.formats.records import ColumnRecord
from lumen_store.formats.snapshot import Snapshot
from lumen_store.formats.table import table_of
from lumen_store.ragged import Ragged
from lumen_store.reader import Reader
from lumen_store.schema import Cells, Column, listing
from lumen_store.spans import Array, Index
from lumen_store.writer.blocks import stored_blocks
from lumen_store.writer.change import Change
from lumen_store.writer.columns import write_blocks
from lumen_store.writer.destination import changeable_path
from lumen_store.writer.marks import without_rows


def delete_rows(path: Address | Reader, rows: Any, *, drop_tags: bool = False, wait: float = 60) -> None:
    """Erase rows. The store is written again without them, so it needs as much free space as it takes.

    Later rows move up. A class that only the erased rows had is renamed `deleted-N`, and keeps its number.

    Args:
        path: The store, or the `Reader` in which the rows were found.
        rows: Row numbers in the store, as `row_key` gives them, or a mask of its length.
        drop_tags: Drop the store's tags, which would keep the rows. Otherwise a store with tags is refused.
        wait: The seconds to wait for another writer.

    Raises:
        StoreChangedError: The rows were renumbered since the reader was opened, or while another writer worked.

    Examples:
        >>> iris = ls.open("iris.zarr")
        >>> ls.delete_rows(iris, iris["label"] == "setosa")
        >>> iris = ls.open("iris.zarr")
        >>> len(iris), iris.columns["label"].classes
        (100, ('deleted-0', 'versicolor', 'virginica'))
    """
    check_wait(wait)
    target = Target.of(path)
    erased = np.unique(target.numbers(rows))
    if target.table.is_sidecar:
        raise InputError(
            f"{target.table.address}: a sidecar has the rows of its data, and would lose track of them. Convert the "
            "data with its sidecar into one store, and delete the rows there."
        )
    store = changeable_path(target.table.location)
    if not len(erased):
        warn(f"{target.table.address}: no row was selected, so nothing was erased.")
        return
    with Change(store, "rebuild", wait=wait) as change:
        manifest, before = change.manifest, table_of(change.before, verify=True)
        target.require_same_rows(before)
        if manifest.tags and not drop_tags:
            raise InputError(
                f"{target.table.address}: the tags {listing(manifest.tags)} would keep the rows on the disk. "
                "Pass drop_tags=True (--drop-tags) to erase those too."
            )
        with change.guard():
            for name in list(manifest.tags):
                change.drop_tag(name)
        for name, record in manifest.columns.items():
            has_names = record.column.classes and name not in manifest.marks
            present = np.zeros((2, len(record.column.classes or ())), bool)  # Before and after.
            stored = before.columns[name]
            for block in stored_blocks(stored, manifest.rows, change.pool) if has_names else ():
                _note_classes(present[0], block)
            blocks = stored_blocks(stored, manifest.rows, change.pool, erased)
            with change.guard():
                writer = change.rewrite(record, same_values=False)
            write_blocks(change, writer, _watched(blocks, present[1]) if has_names else blocks)
            record.column = _without_names(record.column, np.flatnonzero(present[0] & ~present[1]))
        manifest.id, manifest.rows = new_id(), manifest.rows - len(erased)
        manifest.marks = {name: without_rows(mark, erased) for name, mark in manifest.marks.items()}


def _note_classes(present: Array, cells: Cells) -> None:
    values = cells.values if isinstance(cells, Ragged) else cells
    present[values[values >= 0]] = True


def _watched(blocks: Iterable[Cells], present: Array) -> Iterator[Cells]:
    for block in blocks:
        _note_classes(present, block)
        yield block


def _without_names(column: Column, numbers: Index) -> Column:
    names = list(column.classes or ())
    taken = set(names)
    for number in numbers.tolist():
        names[number] = f"deleted-{number}"
        while names[number] in taken:
            names[number] += "+"
    return replace(column, classes=tuple(names)) if len(numbers) else column


def compact(path: Address) -> int:
    """Reclaim the space that no column or tag needs, and return how many bytes that was.

    An HDF5 file is written again whole, and a Zarr store only where it has gaps. Open readers go on.

    Examples:
        >>> report = ls.convert({"a": np.ones(100_000), "b": np.ones(100_000)}, "two.h5")
        >>> ls.drop_column("two.h5", "b")
        >>> ls.compact("two.h5") >= 800_000
        True
    """
    size = _bytes_at(store := changeable_path(path))
    with Change(path, "rebuild") as change:
        manifest, before = change.manifest, change.before
        tagged, old_records = manifest.tagged(), before.manifest.stored()
        for node, record in manifest.stored().items():
            old = old_records[node]
            rows = max(one.rows for one in tagged[node]) if node in manifest.kept else old.rows
            if not change.format.FREES_SPACE or rows < old.rows or _has_gaps(before, old):
                stored = before.column(old, verify=True)
                with change.guard():
                    writer = change.rewrite(record, same_values=True)
                write_blocks(change, writer, stored_blocks(stored, rows, change.pool))
    return max(size - _bytes_at(store), 0)


def _has_gaps(snapshot: Snapshot, record: ColumnRecord) -> bool:
    layouts = (snapshot.array(record, part, verify=False).layout for part in record.arrays)
    return any(
        ((np.diff(one.offsets) > one.lengths[:-1]) & (np.diff(one.files) == 0)).any() for one in layouts
    )


def _bytes_at(store: Path) -> int:
    return sum(file.stat().st_size for file in (store, *store.rglob("*")) if file.is_file())
