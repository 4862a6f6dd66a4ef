"""A store of ours as of one commit, whatever writers do to it afterwards."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from lumen_store.core.errors import CorruptStoreError, StoreChangedError
from lumen_store.core.schema import Column, element_bytes
from lumen_store.core.spans import Array, as_bytes
from lumen_store.format.chunking import power_of_two
from lumen_store.format.columns import Facts, FixedColumn, StoredColumn, VariableColumn
from lumen_store.format.manifest import Manifest
from lumen_store.format.protocol import Format
from lumen_store.format.records import ArrayRecord, ColumnRecord, is_kept
from lumen_store.format.sparse import SparseColumn, SparseParts
from lumen_store.storage.array import StoredArray
from lumen_store.storage.codecs import checksum
from lumen_store.storage.context import DEFAULT
from lumen_store.storage.erasure import finish_if_killed
from lumen_store.storage.fetch import ChunkError, Fetch
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Deadline, LocalVolume, OvertakenError, Volume


class Snapshot:
    """Appends never change a committed row, so any later layout of a column serves its old rows too."""

    def __init__(self, volume: Volume, format: Format, version: bytes, manifest: Manifest) -> None:
        self.volume, self.format, self.manifest = volume, format, manifest
        self._latest = version, manifest

    @classmethod
    def of(cls, volume: Volume, format: Format) -> Snapshot | None:
        """Return the latest snapshot, or `None` of another tool's file."""
        if isinstance(volume, LocalVolume):
            finish_if_killed(volume.path)
        version, document = volume.stable(
            format.ROOT, lambda v, version: (version, format.read_manifest(v, version))
        )
        return (
            None
            if document is None
            else cls(volume, format, version, Manifest.from_json(document, volume.address))
        )

    def if_current(self) -> Snapshot | None:
        """Return a snapshot of the same state if nothing has been committed since, which spares parsing it again."""
        version, manifest = self._latest
        is_current = manifest is self.manifest and self.volume.version(self.format.ROOT) == version
        return Snapshot(self.volume.current(), self.format, version, manifest) if is_current else None

    def at(self, state: Manifest) -> Snapshot:
        """Return the store in an earlier state: a tag's, or one that was pickled."""
        other = Snapshot(self.volume, self.format, *self._latest)
        other.manifest = state
        return other

    def label(self, record: ColumnRecord) -> str:
        """Return how messages name a column."""
        return f"{self.volume.address}: column {record.name!r}"

    def array(self, record: ColumnRecord, part: str, *, verify: bool | None) -> StoredArray:
        """Return one of a column's arrays."""
        spec = record.spec(part, self.format.GZIP_CODEC)
        load = partial(self._load, record, part, verify is not False or spec.codec is not None)
        unit = "rows" if part == "data" else part
        return StoredArray(spec, self.label(record), load, unit=unit, verify=verify)

    def column(self, record: ColumnRecord, *, verify: bool | None) -> StoredColumn:
        """Return a column."""
        arrays = {part: self.array(record, part, verify=verify) for part in record.arrays}
        size = sum(array.spec.rows * array.spec.row_bytes for array in arrays.values()) / max(record.rows, 1)
        stored = sum(array.stored_bytes + array.tail_bytes for array in record.arrays.values())
        sums = [[array.digest, array.tail_checksum] for array in record.arrays.values()]
        digest = checksum(as_bytes(np.array(sums, "<u8")))
        if data := arrays.get("data"):
            facts = Facts(
                record.column, size, data.spec.chunk_rows, record.compression, record.bounds, digest
            )
            return FixedColumn(facts, data, stored)
        chunk_rows = power_of_two(arrays["values"].spec.chunk_bytes / size)
        facts = Facts(record.column, size, chunk_rows, record.compression, record.bounds, digest)
        if not record.column.sparse:
            return VariableColumn(facts, self.label(record), arrays, stored)
        numbers = {part: _numbers(arrays[part], one) for part, one in record.arrays.items()}
        parts = SparseParts(
            numbers["values"],
            numbers["indices"],
            numbers["offsets"],
            record.rows,
            record.arrays["values"].rows,
        )
        size = parts.entries * element_bytes(record.column) / max(parts.rows, 1) + 8  # As in a batch.
        return SparseColumn(replace(facts, row_bytes=size), self.label(record), parts)

    def checksum_layout(self, record: ColumnRecord, part: str) -> Layout:
        """Return where an array's checksums are. Only for the holder of the lock."""
        path, spec = record.checksum_array(part)
        return self.format.layouts(self.volume, self._latest[0], {path: spec})[0]

    def _now(self, record: ColumnRecord, volume: Volume, version: bytes) -> ColumnRecord:
        """Return the record that holds a column's values as of `version`, or raise if none does."""
        known, manifest = self._latest
        if version != known:
            document = self.format.read_manifest(volume, version) if version else None
            manifest = Manifest() if document is None else Manifest.from_json(document, volume.address)
            # Kept only if it is surely of that version.
            if volume.version(self.format.ROOT) == version:
                self._latest = version, manifest
        if manifest.id != self.manifest.id or manifest.commit < self.manifest.commit:
            raise StoreChangedError(
                f"{volume.address} was replaced or removed, or lost rows, while it was open. Open it again."
            )
        now = manifest.kept.get(record.node) if is_kept(record.node) else manifest.columns.get(record.name)
        if now and now.rows >= record.rows and (is_kept(now.node) or now.since <= self.manifest.commit):
            return now
        # A tag of this state follows its columns wherever they go.
        for tag in manifest.tags.values():
            if tag.commit == self.manifest.commit and record.name in tag.columns:
                return manifest.stored()[tag.columns[record.name].node]
        raise StoreChangedError(
            f"{self.label(record)} was changed or removed while the store was open. Open it again. "
            "A reader of a tag, or of other columns, goes on through such changes."
        )

    def confirm(self, record: ColumnRecord) -> None:
        """Raise if a column had been changed when this snapshot was made."""
        self._now(record, self.volume, self._latest[0])

    def _has_moved(self, record: ColumnRecord, then: ColumnRecord, version: bytes) -> bool:
        if self.volume.pins_files or self.volume.version(self.format.ROOT) == version:
            return False
        return _place(self._current(record)[2]) != _place(then)

    def _current(self, record: ColumnRecord) -> tuple[Volume, bytes, ColumnRecord]:
        return self.volume.stable(
            self.format.ROOT, lambda v, version: (v, version, self._now(record, v, version))
        )

    def _is_outdated(self, record: ColumnRecord, then: ColumnRecord) -> bool:
        now = self._current(record)[2]
        return now.arrays != then.arrays or _place(now) != _place(then)

    def _load(self, record: ColumnRecord, part: str, checked: bool) -> Layout:
        """Return a layout from a load during which the column stayed as it was. It may take many commits' time."""
        deadline = Deadline(self.volume.address)
        while True:
            deadline.check()
            volume, version, now = self._current(record)
            try:
                layout = self._layout(volume, version, now, part, checked)
            except OvertakenError:
                continue
            except Exception:
                if not self._is_outdated(record, now):
                    raise
            else:
                if not self._is_outdated(record, now):
                    layout.outdated = partial(self._is_outdated, record, now)
                    layout.moved = partial(self._has_moved, record, now, version)
                    return layout

    def _layout(self, volume: Volume, version: bytes, now: ColumnRecord, part: str, checked: bool) -> Layout:
        path, spec, array = now.path(part), now.spec(part, self.format.GZIP_CODEC), now.arrays[part]
        sums_path, sums_spec = now.checksum_array(part)
        specs = {path: spec, sums_path: sums_spec} if checked else {path: spec}
        layout, *others = self.format.layouts(volume, version, specs)
        if checked:
            sums = _read_checksums(sums_spec, others[0])
            if sums is None or checksum(as_bytes(sums)) != array.digest:
                raise CorruptStoreError(
                    f"{self.label(now)}: its checksums ({sums_path}) are damaged, so its rows can't be "
                    "checked. Restore the store from a copy."
                )
            layout.checksums = np.append(sums, np.uint32(array.tail_checksum)) if array.tail_bytes else sums
            layout.last_checked = array.tail_bytes if array.tail_bytes and not spec.codec else None
        return layout


def _numbers(array: StoredArray, record: ArrayRecord) -> FixedColumn:
    facts = Facts(Column(array.spec.dtype), array.spec.row_bytes, record.chunk_rows, array.spec.codec)
    return FixedColumn(facts, array, record.stored_bytes + record.tail_bytes)


def _place(record: ColumnRecord) -> tuple[str, int]:
    return record.node, record.generation


def _read_checksums(spec: ArraySpec, layout: Layout) -> Array | None:
    sums = np.empty(spec.rows, spec.dtype)
    try:
        if spec.rows:
            Fetch(spec, layout, np.array([0]), np.array([spec.rows]), as_bytes(sums), 0, DEFAULT).read_rows()
    except ChunkError:
        return None
    return sums
