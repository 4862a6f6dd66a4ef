"""One change to a store: its transaction, its format's sink and its new manifest."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lumen_store.errors import CorruptStoreError, ExistsError, FormatError, InputError, StorageError
from lumen_store.formats.address import SUFFIXES, Address, is_remote, local_path
from lumen_store.formats.chunking import new_arrays
from lumen_store.formats.manifest import COMPRESSIONS, ColumnRecord, Manifest, node_key, node_name
from lumen_store.formats.protocol import Sink
from lumen_store.formats.snapshot import Snapshot
from lumen_store.formats.table import format_named, open_volume
from lumen_store.limits import MAX_COLUMNS
from lumen_store.schema import Column, empty_bounds, is_string
from lumen_store.storage.context import default_threads
from lumen_store.storage.transaction import Transaction
from lumen_store.writer.chunks import ColumnWriter

_SIDECAR = "To add marks or columns without changing it, pass sidecar=PATH (--sidecar), a new local store."


def _local(path: Address) -> Path:
    if is_remote(path):
        raise InputError(
            f"{path} is remote, and stores are written only locally. Write it here and copy the folder. {_SIDECAR}"
        )
    return local_path(path)


def _ours(path: Address) -> Snapshot:
    if (snapshot := Snapshot.of(*open_volume(path, None))) is None:
        raise FormatError(f"{os.fspath(path)} was made by another tool, and is never changed. {_SIDECAR}")
    return snapshot


def check_destination(path: Address, overwrite: bool) -> Snapshot | None:
    """Refuse a path at which no new store may be made, and return the store that one would replace."""
    store, shown = _local(path), os.fspath(path)
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"{shown}: the name must end in .zarr, .h5 or .hdf5, which picks the format.")
    if not store.exists():
        return None
    if not overwrite:
        raise ExistsError(
            f"{shown} exists. Choose another path, or replace it: overwrite=True in convert "
            "(--overwrite), or mode='overwrite' in Writer."
        )
    try:
        old = _ours(path)
    except (FormatError, CorruptStoreError) as error:
        raise ExistsError(
            f"{shown} is not a store that this release of lumen-store can read, so it won't be overwritten. "
            "Choose another path, or delete it yourself."
        ) from error
    if SUFFIXES[Path(path).suffix.lower()] != old.format.NAME:
        raise ExistsError(
            f"{shown} is a {old.format.NAME} store, against its name. Delete it, or choose another path."
        )
    return old


def check_column(name: Any, column: Any) -> None:
    """Refuse a column that can't be stored."""
    if not isinstance(name, str) or not name or name.encode(errors="replace").decode() != name:
        raise InputError(f"A column's name must be text that isn't empty, not {name!r}.")
    if not isinstance(column, Column):
        raise InputError(f"Column {name!r} must be declared with Column(dtype, shape), not {column!r}.")
    if is_string(column) and column.shape:
        raise InputError(
            f"Column {name!r} has several strings in a cell, and a store holds one. Leave it out."
        )


def check_compression(compression: Any) -> None:
    """Refuse an unknown codec, alone or in a dict by column."""
    for codec in compression.values() if isinstance(compression, Mapping) else [compression]:
        if codec not in COMPRESSIONS:
            raise InputError(f'compression={codec!r} must be None, "lz4", "zstd" or "gzip".')


class Change:
    """Holds the store's lock until `commit` or `close`.

    `mode` is "create", "overwrite", or "append", which keeps the store's columns.
    """

    def __init__(self, path: Address, mode: str) -> None:
        def inspect() -> Snapshot | None:
            return _ours(path) if mode == "append" else check_destination(path, mode == "overwrite")

        store = _local(path)
        self.address = os.fspath(path)
        # Before the lock, so that nothing is put beside a file that isn't ours; and again under it.
        inspect()
        try:
            self._transaction = Transaction(store)
        except StorageError as error:
            if (
                mode == "append"
                and isinstance(error.__cause__, OSError)
                and not os.access(store.parent, os.W_OK)
            ):
                raise StorageError(f"{error}. {_SIDECAR}") from error
            raise
        self._pool = ThreadPoolExecutor(default_threads(), "lumen-store-compress")
        self._sink: Sink | None = None
        self._writers: list[ColumnWriter] = []
        self._process = os.getpid()
        with self.guard():
            old = inspect()
            self._kept = old if mode == "append" else None
            self._format = old.format if old else format_named(SUFFIXES[Path(path).suffix.lower()])
            self.manifest = copy.deepcopy(self._kept.manifest) if self._kept else Manifest()
            self.manifest.commit += 1
            self._taken = {node_key(record.node) for record in self.manifest.columns.values()}
            self._sink = self._format.start(self._transaction, keep=self._kept is not None)
            if old and not self._kept and store.is_dir():
                for record in old.manifest.columns.values():
                    self._sink.retire(record.node)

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
        if old := manifest.columns.get(name):
            self._open_sink.retire(old.node)
            manifest.marks.pop(name, None)
        elif len(manifest.columns) >= MAX_COLUMNS:
            raise InputError(
                f"{self.address}: a store holds at most {MAX_COLUMNS:,} columns. Pack some into one array."
            )
        node = old.node if old else node_name(name, self._taken)
        self._taken.add(node_key(node))
        arrays = new_arrays(column, manifest.chunk_rows, exact=exact)
        record = ColumnRecord(name, node, manifest.commit, column, compression, empty_bounds(column), arrays)
        for part in arrays:
            record.spec(part, "gzip").check_limits(f"{self.address}: column {name!r}")
        manifest.columns[name] = record
        return self._start(record, None)

    def resume_column(self, name: str) -> ColumnWriter:
        """Go on with a column that the store has."""
        return self._start(self.manifest.columns[name], self._kept)

    def drop_column(self, name: str) -> None:
        """Take a column out of the store."""
        self._open_sink.retire(self.manifest.columns.pop(name).node)
        self.manifest.marks.pop(name, None)

    def commit(self) -> None:
        """Make the change, and release the lock."""
        try:
            with self.guard():
                for writer in self._writers:
                    writer.finish()
                document = self.manifest.to_json()
                # Nothing is committed that a reader would refuse.
                Manifest.from_json(document, self.address)
                self._open_sink.finish(document)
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

    def _start(self, record: ColumnRecord, snapshot: Snapshot | None) -> ColumnWriter:
        self._writers.append(
            ColumnWriter(self._open_sink, record, self._format.GZIP_CODEC, self._pool, snapshot)
        )
        return self._writers[-1]

    def _release(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            sink.abandon()
        if self._process == os.getpid():
            self._pool.shutdown(cancel_futures=True)
