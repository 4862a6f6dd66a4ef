"""Reads every chunk of a store, and compares it with its checksum."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.errors import (
    CorruptStoreError,
    FormatError,
    InputError,
    StorageError,
    StoreChangedError,
)
from lumen_store.core.progress import progress_bar
from lumen_store.core.schema import StorageOptions
from lumen_store.dataset.opening import members, open_table, open_volume
from lumen_store.format.address import Address, Addresses, one_store
from lumen_store.format.records import ColumnRecord
from lumen_store.format.snapshot import Snapshot
from lumen_store.output import markup
from lumen_store.storage.array import StoredArray
from lumen_store.storage.context import STREAMING

_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Damage:
    """Rows of a column that can't be trusted. A `VerifyReport` lists these.

    Attributes:
        column: Its name, or `None` where the store's metadata is damaged.
        rows: Their numbers. In a set of stores, they are those within `file`.
        problem: What is wrong, in words.
        tag: The name of a tag, if the rows are ones that only tags still have.
        file: In a set of stores, the damaged one.

    Examples:
        >>> import os
        >>> os.remove("iris.zarr/features/c.0.0")
        >>> (damage,) = ls.verify("iris.zarr").damage
        >>> damage.column, damage.rows
        ('features', range(0, 150))
    """

    column: str | None
    rows: range
    problem: str
    tag: str | None = None
    file: str | None = None

    def __str__(self) -> str:
        rows = f", rows {self.rows.start:,}-{self.rows.stop - 1:,}" if self.rows else ""
        tag = "" if self.tag is None else f"tag {self.tag!r}, "
        file = "" if self.file is None else f"{self.file}: "
        return (
            self.problem
            if self.column is None
            else f"{file}{tag}column {self.column!r}{rows}: {self.problem}"
        )


@dataclass(frozen=True)
class VerifyReport:
    """What `verify` returns. `str` gives it in words.

    Attributes:
        path: The store.
        damage: A `Damage` for each column and range of rows that can't be trusted.
        checksummed: False for another tool's file, which can be checked only for being readable.

    Examples:
        >>> report = ls.verify("iris.zarr")
        >>> report.ok, report.damage, report.checksummed
        (True, [], True)
    """

    path: str
    damage: Sequence[Damage]
    checksummed: bool = True

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.damage

    def __str__(self) -> str:
        if self.damage:
            lines = "".join(f"\n  {one}" for one in self.damage)
            return f"{self.path} is damaged:{lines}\nRestore it from a copy, or convert its source again."
        if self.checksummed:
            return f"{self.path}: the metadata and every chunk match their checksums."
        return f"{self.path}: every row can be read. It is another tool's file, with no checksums of ours to compare."

    def _repr_html_(self) -> str:
        text = str(self) if self.ok else "It is damaged. Restore it from a copy, or convert its source again."
        return markup.fragment(
            f"Check of {self.path}", markup.verdict(text, is_good=self.ok), markup.bullets(self.damage)
        )


def verify(
    path: Addresses, *, storage_options: StorageOptions | None = None, progress: bool = False
) -> VerifyReport:
    """Check a store's metadata and every chunk, its tags' too, and name each damaged column and range of rows.

    Args:
        path: A store, or many, as for `open`.
        storage_options: As for `open`, where `path` is a URL.
        progress: Show a progress bar on a terminal.

    Examples:
        >>> print(ls.verify("iris.zarr"))
        iris.zarr: the metadata and every chunk match their checksums.
    """
    if (store := one_store(path)) is not None:
        return _verify(store, storage_options, progress)
    files, damage, checksummed = members(path, storage_options), list[Damage](), True
    with progress_bar(progress, "Verifying", len(files)) as advance:
        for file in files:
            report = _verify(file, storage_options, False)
            damage += [replace(one, file=file) for one in report.damage]
            checksummed &= report.checksummed
            advance(1)
    try:
        address = (
            str(path)
            if damage
            else open_table(path, storage_options=storage_options, bytes_only=True).address
        )
    except (FormatError, InputError) as error:  # The files are sound, but don't make one table.
        return VerifyReport(str(path), [Damage(None, range(0), str(error))])
    return VerifyReport(address, damage, checksummed)


def _verify(path: Address, storage_options: StorageOptions | None, progress: bool) -> VerifyReport:
    try:
        volume, format = open_volume(path, storage_options)
        if (snapshot := Snapshot.of(volume, format)) is None:
            return VerifyReport(
                str(path), list(_unreadable(path, storage_options, progress)), checksummed=False
            )
    except CorruptStoreError as error:
        return VerifyReport(str(path), [Damage(None, range(0), str(error))])
    columns = _stored_columns(snapshot)
    total = sum(record.spec(part, "gzip").chunks for *_, record in columns for part in record.arrays)
    with progress_bar(progress, "Verifying", total) as advance:
        damage = [
            replace(one, tag=tag)
            for tag, state, record in columns
            for one in _column_damage(state, record, advance)
        ]
    return VerifyReport(str(path), damage)


def _stored_columns(snapshot: Snapshot) -> list[tuple[str | None, Snapshot, ColumnRecord]]:
    """Return each node once: as it is now, or else as the latest tag that has it, which has most of its rows."""
    tags = sorted(snapshot.manifest.tags.items(), key=lambda item: item[1].commit)
    states = [*((name, snapshot.at(tag)) for name, tag in tags), (None, snapshot)]
    found = {one.node: (tag, state, one) for tag, state in states for one in state.manifest.columns.values()}
    return list(found.values())


def _column_damage(snapshot: Snapshot, record: ColumnRecord, advance: Callable[[int], None]) -> list[Damage]:
    count, found = record.rows, []
    arrays = {part: snapshot.array(record, part, verify=True) for part in record.arrays}
    for part, array in arrays.items():
        array.configure("direct")  # The disk's bytes, and not the cache's memory of them.
        try:
            array.layout  # noqa: B018
        except CorruptStoreError as error:
            found.append(
                Damage(record.name, range(count), str(error).removeprefix(f"{snapshot.label(record)}: "))
            )
            continue
        size = max(1, _BLOCK_BYTES // max(array.spec.chunk_bytes, 1))
        spans: list[Damage] = []
        for first in range(0, array.spec.chunks, size):
            chunks = range(first, min(first + size, array.spec.chunks))
            for rows, problem in _bad_chunks(array, chunks):
                if spans and (spans[-1].rows.stop, spans[-1].problem) == (rows.start, problem):
                    rows = range(spans.pop().rows.start, rows.stop)
                spans.append(Damage(record.name, rows, problem))
            advance(len(chunks))
        found += [replace(one, rows=_rows_of(part, one.rows, arrays, count)) for one in spans]
    return found


def _bad_chunks(array: StoredArray, chunks: range) -> Iterator[tuple[range, str]]:
    spec = array.spec
    rows = range(chunks.start * spec.chunk_rows, min(chunks.stop * spec.chunk_rows, spec.rows))
    if (problem := array.problem(rows)) and len(chunks) == 1:
        yield rows, problem
    elif problem:
        yield from _bad_chunks(array, chunks[: len(chunks) // 2])
        yield from _bad_chunks(array, chunks[len(chunks) // 2 :])


def _rows_of(part: str, span: range, arrays: Mapping[str, StoredArray], count: int) -> range:
    """Return the rows whose cells depend on a span of one of a column's arrays."""
    if part == "offsets":
        return range(max(span.start - 1, 0), min(span.stop, count))
    if part not in ("values", "indices"):
        return span

    def offset(row: int) -> int:
        return int(arrays["offsets"].read(np.array([row]), np.array([row + 1]), STREAMING)[0])

    try:
        first, last = (
            bisect_right(range(count), value, key=offset) - 1 for value in (span.start, span.stop - 1)
        )
    except CorruptStoreError:
        return range(count)
    return range(first, last + 1)


def _unreadable(path: Address, storage_options: StorageOptions | None, progress: bool) -> Iterator[Damage]:
    table = open_table(path, storage_options=storage_options, bytes_only=True)
    with progress_bar(progress, "Verifying", table.rows * len(table.shown)) as advance:
        for name in table.shown:
            facts = table.columns[name].facts
            size = facts.chunk_rows * max(1, int(_BLOCK_BYTES / max(facts.row_bytes * facts.chunk_rows, 1)))
            for start in range(0, table.rows, size):
                rows = range(start, min(start + size, table.rows))
                try:
                    table.columns[name].read(np.array([rows.start]), np.array([rows.stop]), STREAMING)
                except StoreChangedError:
                    raise
                except StorageError as error:
                    yield Damage(name, rows, str(error))
                advance(len(rows))
