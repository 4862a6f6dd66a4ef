"""A store of ours as of one commit, whatever writers do to it afterwards."""

from __future__ import annotations

from functools import partial

import numpy as np

from lumen_store.errors import CorruptStoreError, StoreChangedError
from lumen_store.formats.chunking import power_of_two
from lumen_store.formats.columns import Facts, FixedColumn, StoredColumn, VariableColumn
from lumen_store.formats.manifest import ColumnRecord, Manifest, checksum_array
from lumen_store.formats.protocol import Format
from lumen_store.spans import Array, as_bytes
from lumen_store.storage.array import StoredArray
from lumen_store.storage.codecs import checksum
from lumen_store.storage.context import DEFAULT
from lumen_store.storage.fetch import ChunkError, Fetch
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Deadline, OvertakenError, Volume


class Snapshot:
    """Appends never change a committed row, so any later layout of a column serves its old rows too."""

    def __init__(self, volume: Volume, format: Format, version: bytes, manifest: Manifest) -> None:
        self.volume, self.format, self.manifest = volume, format, manifest
        self._latest = version, manifest

    @classmethod
    def of(cls, volume: Volume, format: Format) -> Snapshot | None:
        """Return the latest snapshot, or `None` of another tool's file."""
        version, document = volume.stable(
            format.ROOT, lambda v, version: (version, format.read_manifest(v, version))
        )
        return (
            None
            if document is None
            else cls(volume, format, version, Manifest.from_json(document, volume.address))
        )

    def label(self, record: ColumnRecord) -> str:
        """Return how messages name a column."""
        return f"{self.volume.address}: column {record.name!r}"

    def array(self, record: ColumnRecord, part: str, *, verify: bool) -> StoredArray:
        """Return one of a column's arrays."""
        spec = record.spec(part, self.format.GZIP_CODEC)
        load = partial(self._load, record, part, verify or spec.codec is not None)
        unit = "rows" if part == "data" else part
        return StoredArray(
            spec, self.label(record), load, partial(self._confirm, record), unit=unit, verify=verify
        )

    def column(self, record: ColumnRecord, *, verify: bool) -> StoredColumn:
        """Return a column."""
        arrays = {part: self.array(record, part, verify=verify) for part in record.arrays}
        size = sum(array.spec.rows * array.spec.row_bytes for array in arrays.values()) / max(
            self.manifest.rows, 1
        )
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
        return VariableColumn(facts, self.label(record), arrays, stored)

    def checksum_layout(self, record: ColumnRecord, part: str) -> Layout:
        """Return where an array's checksums are. Only for the holder of the lock."""
        path, spec = checksum_array(record.path(part), record.spec(part, self.format.GZIP_CODEC))
        return self.format.layouts(self.volume, self._latest[0], {path: spec})[0]

    def _now(self, record: ColumnRecord, volume: Volume, version: bytes) -> ColumnRecord:
        """Return a column's record as of `version`, or raise if it is no longer the same column."""
        known, manifest = self._latest
        if version != known:
            document = self.format.read_manifest(volume, version) if version else None
            manifest = Manifest() if document is None else Manifest.from_json(document, volume.address)
            # Kept only if it is surely of that version.
            if volume.version(self.format.ROOT) == version:
                self._latest = version, manifest
        now = manifest.columns.get(record.name)
        if manifest.id != self.manifest.id or manifest.commit < self.manifest.commit:
            raise StoreChangedError(
                f"{volume.address} was replaced or removed while it was open. Open it again."
            )
        if now is None or now.generation != record.generation:
            raise StoreChangedError(
                f"{self.label(record)} was replaced while the store was open. Open it again."
            )
        return now

    def _confirm(self, record: ColumnRecord) -> None:
        known, manifest = self._latest
        if self.volume.pins_files:
            return
        if manifest is not self.manifest or self.volume.version(self.format.ROOT) != known:
            self.volume.stable(self.format.ROOT, partial(self._now, record))

    def _current(self, record: ColumnRecord) -> tuple[Volume, bytes, ColumnRecord]:
        return self.volume.stable(
            self.format.ROOT, lambda v, version: (v, version, self._now(record, v, version))
        )

    def _is_outdated(self, record: ColumnRecord) -> bool:
        return self._current(record)[2].arrays != record.arrays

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
                if not self._is_outdated(now):
                    raise
            else:
                if not self._is_outdated(now):
                    return layout

    def _layout(self, volume: Volume, version: bytes, now: ColumnRecord, part: str, checked: bool) -> Layout:
        path, spec, array = now.path(part), now.spec(part, self.format.GZIP_CODEC), now.arrays[part]
        sums_path, sums_spec = checksum_array(path, spec)
        specs = {path: spec, sums_path: sums_spec} if checked else {path: spec}
        layout, *others = self.format.layouts(volume, version, specs)
        if checked:
            sums = _read_checksums(sums_spec, others[0])
            if sums is None or checksum(as_bytes(sums)) != array.digest:
                raise CorruptStoreError(
                    f"{self.label(now)}: its checksums ({sums_path}) are damaged, so its rows can't be "
                    "checked. Restore the store from a copy."
                )
            layout.checksums = np.append(sums, array.tail_checksum) if array.tail_bytes else sums
            layout.last_checked = array.tail_bytes if array.tail_bytes and not spec.codec else None
        layout.outdated = partial(self._is_outdated, now)
        return layout


def _read_checksums(spec: ArraySpec, layout: Layout) -> Array | None:
    sums = np.empty(spec.rows, spec.dtype)
    try:
        if spec.rows:
            Fetch(spec, layout, np.array([0]), np.array([spec.rows]), as_bytes(sums), 0, DEFAULT).read_rows()
    except ChunkError:
        return None
    return sums
