"""`delete_rows` and `compact`: the store's columns, written again without what is not wanted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError, StoreChangedError, warn
from lumen_store.core.marks import Mark
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import Cells, listing
from lumen_store.core.spans import Index, RowChoice, as_bytes
from lumen_store.dataset import Reader
from lumen_store.dataset.table import Table, table_of
from lumen_store.format.address import Address
from lumen_store.format.manifest import Manifest, new_id
from lumen_store.format.records import ColumnRecord
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage import erasure
from lumen_store.storage.codecs import checksum
from lumen_store.write.adding import write_blocks
from lumen_store.write.blocks import not_a_column, stored_blocks
from lumen_store.write.change import Change
from lumen_store.write.destination import changeable_path, our_store
from lumen_store.write.target import Target, check_wait
from lumen_store.write.traces import (
    ClassUse,
    has_telling_names,
    note_classes,
    noting_classes,
    without_erased_names,
    without_file_names,
)


def delete_rows(
    path: Address | Reader,
    rows: RowChoice,
    *,
    drop_tags: bool = False,
    wait: float = 60,
    progress: bool = False,
) -> None:
    """Erase rows. The store is written again without them, so it needs as much free space as it takes.

    Later rows move up. A class that only the erased rows had is renamed `deleted-N`, and keeps its number.
    The names of the source's files go too. An erasure that was killed finishes when it is run again.

    Args:
        path: The store, or the `Reader` in which the rows were found.
        rows: Row numbers in the store, as `row_key` gives them, or a mask of booleans of its length.
        drop_tags: Drop the store's tags, which would keep the rows. Otherwise a store with tags is refused.
        wait: The seconds to wait for another writer.
        progress: Show a progress bar on a terminal.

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
    if target.table.is_sidecar:
        raise InputError(
            f"{target.table.address}: a sidecar has the rows of its data, and would lose track of them. Convert the "
            "data with its sidecar into one store, and delete the rows there."
        )
    store = changeable_path(target.table.location)
    unfinished = erasure.read_note(store)
    if unfinished is not None:
        Change(store, "append", wait=wait).close()  # A writer first finishes what a dead one has left.
    erased = _erased_rows(target, rows, unfinished)
    if not len(erased):
        if unfinished is None:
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
        with progress_bar(
            progress, "Erasing", (manifest.rows - len(erased)) * len(manifest.columns)
        ) as advance:
            _rewrite_without(change, before, erased, advance)
        manifest.provenance = without_file_names(manifest.provenance)
        manifest.id, manifest.rows = new_id(), manifest.rows - len(erased)
        manifest.marks = {name: _without_rows(mark, erased) for name, mark in manifest.marks.items()}
        with change.guard():
            erasure.write_note(store, _note(manifest.id, erased))


def _erased_rows(target: Target, rows: Any, unfinished: str | None) -> Index:
    """Return the rows to erase, in order. `unfinished` is the note of an erasure that was killed."""
    table = target.table
    erased, is_mask = np.unique(target.numbers(rows)), np.asarray(rows).dtype == bool
    if is_mask:
        return erased
    # In a store of one or two rows, a column of flags need not repeat a number.
    is_like_a_column = np.shape(rows) == (table.rows,) and not isinstance(rows, list | range)
    if is_like_a_column and 0 <= erased.max(initial=-1) < 2:
        raise not_a_column(table.address)
    if unfinished == _note(table.manifests[0].id, erased):
        raise InputError(
            f"{table.address}: an erasure of these row numbers was killed after its commit, and is now finished. "
            "Other rows have moved up to these numbers. Only if you mean to erase those too, call again."
        )
    return erased


def _note(new_id: str, erased: Index) -> str:
    return f"{new_id} {checksum(as_bytes(erased))}"


def _rewrite_without(change: Change, before: Table, erased: Index, advance: Callable[[int], None]) -> None:
    manifest, uses = change.manifest, dict[str, ClassUse]()
    for name, record in manifest.columns.items():
        stored = before.columns[name]
        blocks = stored_blocks(stored, manifest.rows, change.pool, erased)
        if has_telling_names(record.column) and name not in manifest.marks:
            use = uses[name] = ClassUse.unseen(record.column.classes or ())
            for block in stored_blocks(stored, manifest.rows, change.pool):
                note_classes(use.before, block)
            blocks = noting_classes(use.after, blocks)
        with change.guard():
            writer = change.rewrite(record, same_values=False)
        write_blocks(change, writer, _counted(blocks, advance))
    for name in uses:
        record = manifest.columns[name]
        record.column = without_erased_names(record.column, uses.values())


def _counted(blocks: Iterable[Cells], advance: Callable[[int], None]) -> Iterator[Cells]:
    for block in blocks:
        yield block
        advance(len(block))


def _without_rows(mark: Mark, erased: Index) -> Mark:
    """Return a mark once the sorted rows are gone. A part may have started at the time of one."""
    return mark.without_starts().covering(lambda rows: rows - int(np.searchsorted(erased, rows)))


def compact(path: Address, *, progress: bool = False) -> int:
    """Reclaim the space that no column or tag needs, and return how many bytes that was.

    An HDF5 file is written again whole, and a Zarr store only where it has gaps. Open readers go on.
    `progress` shows a progress bar on a terminal.

    Examples:
        >>> report = ls.convert({"a": np.ones(100_000), "b": np.ones(100_000)}, "two.h5")
        >>> ls.update("two.h5", [0], {"b": 2})
        >>> ls.compact("two.h5") >= 800_000
        True
    """
    size = _bytes_at(store := changeable_path(path))
    with Change(path, "rebuild") as change:
        _rewrite_tightly(change, progress=progress)
    return max(size - _bytes_at(store), 0)


@contextmanager
def dropping(path: Address, frees_data: Callable[[Manifest], bool]) -> Iterator[Change]:
    """Yield a change that drops a column or a tag, and commit it so that no byte of the data that it frees stays."""

    def needs_rebuilding(store: Snapshot) -> bool:
        return not store.format.FREES_SPACE and frees_data(store.manifest)

    rebuilds = needs_rebuilding(our_store(path))
    with Change(path, "rebuild" if rebuilds else "append") as change:
        if needs_rebuilding(change.before) != rebuilds:
            raise StoreChangedError(f"{change.address} was changed by another writer just now. Call again.")
        with change.guard():
            yield change
        if rebuilds:
            _rewrite_tightly(change)


def _rewrite_tightly(change: Change, *, progress: bool = False) -> None:
    """Write again, with the same values, each column that the format can't leave in place or that has spare bytes."""
    manifest, before = change.manifest, change.before
    tagged, old_records = manifest.tagged(), before.manifest.stored()
    loose = []
    for node, record in manifest.stored().items():
        old = old_records[node]
        rows = max(one.rows for one in tagged[node]) if node in manifest.kept else old.rows
        if not change.format.FREES_SPACE or rows < old.rows or _has_gaps(before, old):
            loose.append((record, old, rows))
    with progress_bar(progress, "Compacting", sum(rows for _, _, rows in loose)) as advance:
        for record, old, rows in loose:
            stored = before.column(old, verify=True)
            with change.guard():
                writer = change.rewrite(record, same_values=True)
            write_blocks(change, writer, _counted(stored_blocks(stored, rows, change.pool), advance))


def _has_gaps(snapshot: Snapshot, record: ColumnRecord) -> bool:
    layouts = (snapshot.array(record, part, verify=False).layout for part in record.arrays)
    return any(
        ((np.diff(one.offsets) > one.lengths[:-1]) & (np.diff(one.files) == 0)).any() for one in layouts
    )


def _bytes_at(store: Path) -> int:
    return sum(file.stat().st_size for file in (store, *store.rglob("*")) if file.is_file())
