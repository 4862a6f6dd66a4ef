"""Creates a store, or appends rows to one."""

from __future__ import annotations

import json
import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from lumen_store.dataset.batch import size_of
from lumen_store.dataset.conform import conform_batch, infer_column
from lumen_store.errors import InputError, LumenStoreWarning
from lumen_store.formats.address import Address
from lumen_store.formats.chunking import store_chunk_rows
from lumen_store.schema import (
    MISSING_CLASS,
    Cells,
    Column,
    element_dtype,
    listing,
    require_columns,
    whole_number,
)
from lumen_store.writer.change import Change, check_column, check_compression
from lumen_store.writer.chunks import ColumnWriter
from lumen_store.writer.rows import RowBuffer

Compression = Literal["lz4", "zstd", "gzip"] | None


class Writer:
    """Writes rows as one transaction, which a clean end of its `with` block, or `close`, commits.

    Threads may share a writer; their calls take turns.

    Args:
        path: Its suffix picks the format: `.zarr`, `.h5` or `.hdf5`.
        columns: The `Column` of each name. Without them, the first row fixes them.
        mode: "create" refuses an existing path, "overwrite" replaces a store of ours and nothing else, and
            "append" adds rows to one.
        compression: For all columns, or a dict by column. Only uncompressed columns can be mapped.
        chunk_rows: The rows in a chunk; by default about 256 kB of the widest column.
        attrs: The user's JSON metadata. When appending, they update the store's.
    """

    def __init__(
        self,
        path: Address,
        columns: Mapping[str, Column] | None = None,
        *,
        mode: Literal["create", "overwrite", "append"] = "create",
        compression: Compression | Mapping[str, Compression] = None,
        chunk_rows: int | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in ("create", "overwrite", "append"):
            raise InputError(f'mode={mode!r} must be "create", "overwrite" or "append".')
        if columns is not None and not (isinstance(columns, Mapping) and columns):
            raise InputError("columns must be a dict of name to Column, with at least one.")
        self._compression = compression
        self._chunk_rows = None if chunk_rows is None else whole_number("chunk_rows", chunk_rows, 1)
        check_compression(compression)
        attrs = _as_json("attrs", attrs or {})

        self._change = change = Change(path, mode)
        self._finalizer = weakref.finalize(self, _forgotten, change, os.getpid())
        self._state = "open"
        self._turn = threading.RLock()
        self._columns: dict[str, Column] = {}
        self._writers: dict[str, ColumnWriter] = {}
        self._buffer: RowBuffer | None = None
        self._optional: set[str] = set()
        change.manifest.attrs.update(attrs)
        try:
            with change.guard():
                if mode == "append":
                    self._resume(columns)
                elif columns is not None:
                    self._check(columns)
                    self._start(columns)
        except BaseException:
            self._end("failed")
            raise

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row. A row that is refused leaves the writer usable."""
        with self._turn:
            if self._state != "open" or self._buffer is None:
                # The first row may have to fix the columns.
                self.extend({name: [cell] for name, cell in row.items()} if isinstance(row, Mapping) else row)
            elif self._buffer.add(self._with_marks(row, None) if self._optional else row):
                self._write(None)

    def extend(self, columns: Mapping[str, Any]) -> None:
        """Add many rows, as a dict of arrays. A refused call adds none, and leaves the writer usable."""
        with self._turn:
            self._extend(columns)

    def _extend(self, columns: Mapping[str, Any]) -> None:
        self._require_open()
        if not isinstance(columns, Mapping) or not columns:
            raise InputError(f"{self._change.address}: expected a dict by column name, not {columns!r:.80}.")
        schema = self._columns or {name: infer_column(name, cells) for name, cells in columns.items()}
        if not self._columns:
            self._check(schema)
        first_row = self._buffer.first_row + self._buffer.count if self._buffer else 0
        given = self._with_marks(columns, size_of(columns)) if self._optional else columns
        self._write(conform_batch(given, schema, self._change.address, first_row), schema)

    def close(self) -> None:
        """Commit the rows. Closing again does nothing."""
        with self._turn:
            if self._state != "closed":
                self._commit()

    def _commit(self) -> None:
        self._require_open()
        try:
            if not self._columns:
                raise InputError(
                    f"{self._change.address}: no row was written. Declare columns to make an empty store."
                )
            self._write(None)
            self._change.commit()
        except BaseException:
            self._end("failed")
            raise
        self._end("closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            with self._turn:
                if self._state == "open":
                    self._end("failed")

    def _annotate(
        self,
        provenance: Mapping[str, Any] | None = None,
        marks: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """Record where the rows came from, and which columns are marks. One with no "rows" covers all."""
        manifest = self._change.manifest
        manifest.provenance.update(_as_json("provenance", provenance or {}))
        manifest.marks.update({name: {"rows": manifest.rows, **mark} for name, mark in (marks or {}).items()})

    def _codec(self, name: str) -> Compression:
        return self._compression.get(name) if isinstance(self._compression, Mapping) else self._compression

    def _check(self, columns: Mapping[str, Column]) -> None:
        for name, column in columns.items():
            check_column(name, column)
        if isinstance(self._compression, Mapping):
            require_columns(self._compression, columns, "compression")

    def _start(self, columns: Mapping[str, Column]) -> None:
        change, exact = self._change, self._chunk_rows is not None
        change.manifest.chunk_rows = self._chunk_rows or store_chunk_rows(columns.values())
        self._use(
            {
                name: change.new_column(name, column, self._codec(name), exact=exact)
                for name, column in columns.items()
            }
        )

    def _resume(self, declared: Mapping[str, Column] | None) -> None:
        manifest, address = self._change.manifest, self._change.address
        if manifest.sidecar_of is not None:
            raise InputError(f"{address} is a sidecar, which has the rows of its data and no others.")
        stored = {name: record.column for name, record in manifest.columns.items()}
        self._check(stored)
        self._optional = {name for name in manifest.marks if element_dtype(stored[name]).kind == "i"}
        for name in {**stored, **declared} if declared else ():
            if (
                declared
                and declared.get(name) != stored.get(name)
                and (name in declared or name not in self._optional)
            ):
                raise InputError(
                    f"{address}: column {name!r} is {stored.get(name, 'not there')}, "
                    f"but was declared as {declared.get(name, 'nothing')}."
                )
        asked = (
            self._compression
            if isinstance(self._compression, Mapping)
            else set(stored) - set(manifest.marks)
            if self._compression
            else ()
        )
        other = [name for name in asked if manifest.columns[name].compression != self._codec(name)]
        if other or self._chunk_rows not in (None, manifest.chunk_rows):
            what = f"the compression of {listing(other)}" if other else "chunk_rows"
            raise InputError(f"{address}: appending can't change {what}. Leave it out, or convert the store.")
        self._use({name: self._change.resume_column(name) for name in stored})

    def _use(self, writers: dict[str, ColumnWriter]) -> None:
        self._writers = writers
        self._columns = {name: writer.record.column for name, writer in writers.items()}
        self._buffer = RowBuffer(self._columns, self._change.address, self._change.manifest.rows)

    def _with_marks(self, given: Mapping[str, Any], count: int | None) -> Mapping[str, Any]:
        """Fill in the marks that appended rows don't bring."""
        if not isinstance(given, Mapping):
            return given
        for name in self._optional & given.keys():
            k = self._change.manifest.marks[name].get("k")
            if k and not np.isin(given[name], range(MISSING_CLASS, k)).all():
                raise InputError(
                    f"{self._change.address}: column {name!r} takes -1 or the folds 0 to {k - 1}."
                )
        absent = MISSING_CLASS if count is None else np.full(count, MISSING_CLASS, np.int8)
        return {**dict.fromkeys(self._optional, absent), **given}

    def _write(self, batch: dict[str, Cells] | None, schema: Mapping[str, Column] | None = None) -> None:
        """Write the buffered rows, then `batch`. A failure here leaves the columns uneven, and so ends all."""
        try:
            with self._change.guard():
                if schema and not self._columns:
                    self._start(schema)
                assert self._buffer is not None
                if self._buffer.count:
                    self._write_columns(self._buffer.drain())
                if batch:
                    self._write_columns(batch)
                    self._buffer.first_row = self._change.manifest.rows
        except BaseException:
            self._end("failed")
            raise

    def _write_columns(self, batch: dict[str, Cells]) -> None:
        manifest, count = self._change.manifest, size_of(batch)
        for name, writer in self._writers.items():
            writer.write(batch[name])
        for name, mark in manifest.marks.items():
            # Rows that bring their own marks are covered, unless unmarked ones came before them.
            if mark["rows"] == manifest.rows and (
                name not in self._optional or np.all(np.asarray(batch[name]) >= 0)
            ):
                mark["rows"] += count
        manifest.rows += count

    def _require_open(self) -> None:
        if self._state != "open":
            what = "is closed" if self._state == "closed" else "stopped after an error, and saved nothing"
            raise InputError(f"The writer of {self._change.address} {what}. Make a new one.")

    def _end(self, state: str) -> None:
        self._state = state
        self._finalizer.detach()
        self._change.close()


def _forgotten(change: Change, process: int) -> None:
    change.close()
    if process == os.getpid():
        message = f"The writer of {change.address} was never closed, so its rows were not saved. Use `with`."
        warnings.warn(message, LumenStoreWarning, stacklevel=1)


def _as_json(what: str, value: Mapping[str, Any]) -> dict[str, Any]:
    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufUT":
            return item.tolist()
        raise TypeError(f"{type(item).__name__} has no JSON form")

    try:
        result: dict[str, Any] = json.loads(json.dumps(dict(value), allow_nan=False, default=plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a dict that strict JSON can hold: {error}.") from error
    return result
