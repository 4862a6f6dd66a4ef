"""One change to a store: its transaction, its format's sink and its new manifest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from lumen_store.core.errors import StorageError
from lumen_store.core.schema import Column, empty_bounds
from lumen_store.dataset.opening import format_named
from lumen_store.format.address import SUFFIXES, Address
from lumen_store.format.chunking import is_mostly_padding, lengthen, new_arrays
from lumen_store.format.manifest import Manifest
from lumen_store.format.protocol import Sink, Start
from lumen_store.format.records import (
    ArrayRecord,
    ColumnRecord,
    checksums_of,
    kept_node,
    node_key,
    node_name,
)
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage.context import default_threads
from lumen_store.storage.transaction import Transaction
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.destination import (
    SIDECAR_ADVICE,
    changeable_path,
    check_column_count,
    check_destination,
    our_store,
    writable_path,
)

Mode = Literal["create", "overwrite", "append", "rebuild"]


class Change:
    """Holds the store's lock until `commit` or `close`. As a context manager, it commits unless the block raises.

    Args:
        mode: "append" keeps the store's columns. So does "rebuild", whose caller passes them all to `rewrite`,
            except those that the format can leave in place.
        wait: The seconds to wait for another writer.
        address: How messages name the store.

    Attributes:
        before: The store as of the lock, if its columns are kept.
    """

    def __init__(self, path: Address, mode: Mode, *, wait: float = 0, address: str | None = None) -> None:
        keeps = mode in ("append", "rebuild")
        store = changeable_path(path) if keeps else writable_path(path)
        self.address = address or os.fspath(path)
        # Before the lock, so that nothing is put beside a file that isn't ours; and again under it.
        old = our_store(path) if keeps else check_destination(path, mode == "overwrite")
        try:
            self._transaction = Transaction(store, wait=wait)
        except StorageError as error:
            if keeps and isinstance(error.__cause__, OSError) and not os.access(store.parent, os.W_OK):
                raise StorageError(f"{error}. {SIDECAR_ADVICE}") from error
            raise
        self.pool = ThreadPoolExecutor(default_threads(), "lumen-store-write")
        self._sink: Sink | None = None
        self._writers: list[ColumnWriter] = []
        self._process = os.getpid()
        with self.guard():
            if not keeps:
                old = check_destination(path, mode == "overwrite")
            elif not (old := old and old.if_current()):
                old = our_store(path)
            self._before = old if keeps else None
            self.format = old.format if old else format_named(SUFFIXES[Path(path).suffix.lower()])
            self.manifest = self._before.manifest.copy() if self._before else Manifest()
            self.manifest.commit += 1
            self._taken = {node_key(record.node) for record in self.manifest.columns.values()}
            start: Start = "rebuild" if mode == "rebuild" else "edit" if keeps else "new"
            self._sink = self.format.start(self._transaction, start)
            for node in old.manifest.nodes() if old and not keeps else ():
                self._sink.retire(node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.commit()
        else:
            self.close()

    @property
    def before(self) -> Snapshot:
        assert self._before is not None
        return self._before

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Abandon the change if the block raises."""
        with self._transaction.guard():
            try:
                yield
            except BaseException:
                self._release()
                raise

    def new_column(
        self, name: str, column: Column, compression: str | None, *, exact: bool = False
    ) -> ColumnWriter:
        """Start a column, in the place of any of that name. `exact` gives it the store's own chunk length."""
        manifest = self.manifest
        check_column_count(len(manifest.columns) + (name not in manifest.columns), self.address)
        if old := manifest.columns.get(name):
            self._let_go(old)
            manifest.marks.pop(name, None)
        record = manifest.columns[name] = ColumnRecord(
            name,
            old.node if old else self._free_node(name),
            manifest.commit,
            manifest.commit,
            manifest.commit,
            column,
            compression,
            empty_bounds(column),
            new_arrays(column, manifest.chunk_rows, exact=exact),
        )
        for part in record.arrays:
            record.spec(part, "gzip").check_limits(f"{self.address}: column {name!r}")
        return self._start(record, None, may_shorten=not exact)

    def rewrite(self, record: ColumnRecord, *, same_values: bool) -> ColumnWriter:
        """Empty one of the manifest's columns, to be written again in the form that it has.

        With the `same_values`, its tags and its open readers go on with the new chunks.
        """
        if same_values:
            self._retire(record)
        else:
            self._let_go(record.copy())
            record.since = self.manifest.commit
        record.generation, record.bounds = self.manifest.commit, empty_bounds(record.column)
        record.arrays = {
            part: ArrayRecord(0, one.chunk_rows, one.shard_chunks) for part, one in record.arrays.items()
        }
        if not same_values:
            lengthen(record, self.manifest.chunk_rows)
        for part in record.arrays:
            self._open_sink.inherit(record.path(part))
        return self._start(record, None)

    def resume_column(self, name: str) -> ColumnWriter:
        """Go on with a column that the store has."""
        return self._start(self.manifest.columns[name], self.before)

    def rename_column(self, name: str, new: str) -> None:
        """Give a column another name, in its place among the others."""
        manifest = self.manifest
        record = self._moved(manifest.columns[name], self._free_node(new))
        record.name, record.since = new, manifest.commit
        manifest.columns[name] = record
        manifest.columns = {one.name: one for one in manifest.columns.values()}

    def drop_column(self, name: str) -> None:
        """Take a column out of the store."""
        self._let_go(self.manifest.columns.pop(name))
        self.manifest.marks.pop(name, None)

    def drop_tag(self, name: str) -> None:
        """Forget a tag, and the columns that only it had."""
        manifest = self.manifest
        del manifest.tags[name]
        for node in manifest.kept.keys() - manifest.tagged().keys():
            self._retire(manifest.kept.pop(node))

    def commit(self) -> None:
        """Make the change, and release the lock."""
        try:
            with self.guard():
                shorten = is_mostly_padding(self.manifest.columns.values())
                # All are opened first, so that each can use the space that the others' old last chunks free.
                for writer in self._writers:
                    writer.open(shorten=shorten)
                for writer in self._writers:
                    writer.finish()
                self._open_sink.finish(
                    self.manifest.to_checked_json(
                        self.address, self._before.manifest if self._before else None
                    )
                )
            self._transaction.commit()
        finally:
            self.close()

    def close(self) -> None:
        """Drop whatever was not committed, and release the lock."""
        self._release()
        self._transaction.close()

    @property
    def _open_sink(self) -> Sink:
        assert self._sink is not None
        return self._sink

    def _free_node(self, name: str) -> str:
        node = node_name(name, self._taken)
        self._taken.add(node_key(node))
        return node

    def _let_go(self, record: ColumnRecord) -> None:
        """Free a column's node. Its data is kept elsewhere if a tag needs it."""
        manifest = self.manifest
        if record.node in manifest.tagged():
            kept = self._moved(record, kept_node(manifest.commit, len(manifest.kept)))
            manifest.kept[kept.node] = kept
        else:
            self._retire(record)

    def _retire(self, record: ColumnRecord) -> None:
        for node in (record.node, checksums_of(record.node)):
            self._open_sink.retire(node)

    def _moved(self, record: ColumnRecord, node: str) -> ColumnRecord:
        """Move a column's data, and return its record there."""
        new = replace(record, node=node, generation=self.manifest.commit)
        specs = {new.path(part): new.spec(part, self.format.GZIP_CODEC) for part in new.arrays}
        self._open_sink.rename(record.node, node, specs)
        self._open_sink.rename(
            checksums_of(record.node), checksums_of(node), dict(map(new.checksum_array, new.arrays))
        )
        for tagged in self.manifest.tagged().get(record.node, ()):
            tagged.node = node
        return new

    def _start(
        self, record: ColumnRecord, snapshot: Snapshot | None, *, may_shorten: bool = False
    ) -> ColumnWriter:
        self._writers.append(
            ColumnWriter(
                self._open_sink, record, self.format.GZIP_CODEC, self.pool, snapshot, may_shorten=may_shorten
            )
        )
        return self._writers[-1]

    def _release(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            sink.abandon()
        if self._process == os.getpid():
            self.pool.shutdown(cancel_futures=True)
