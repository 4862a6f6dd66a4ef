"""Creates a store, or appends rows to one."""

from __future__ import annotations

import json
import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError, LumenStoreWarning
from lumen_store.core.joining import Schema, as_given, with_classes
from lumen_store.core.links import Links
from lumen_store.core.marks import Folds, Mark
from lumen_store.core.origins import origin_of
from lumen_store.core.schema import (
    MISSING_CLASS,
    Cells,
    Column,
    element_dtype,
    listing,
    meaning_of,
    require_columns,
    whole_number,
    with_meaning,
)
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.dataset.meanings import meanings_of
from lumen_store.dataset.table import table_of
from lumen_store.engine.batch import size_of
from lumen_store.engine.conform import conform_batch, infer_column
from lumen_store.format.address import Address
from lumen_store.format.chunking import store_chunk_rows
from lumen_store.write.carrying import Carried
from lumen_store.write.change import Change, Mode
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.destination import check_column, check_column_count, check_compression
from lumen_store.write.guard import LeakGuard, check_folds
from lumen_store.write.matching import Incoming, described_batches, matched, met
from lumen_store.write.rows import RowBuffer

Compression = Literal["lz4", "zstd", "gzip"] | None


class Writer:
    """Writes rows as one transaction, which a clean end of its `with` block, or `close`, commits.

    Threads may share a writer; their calls take turns.

    Args:
        path: Its suffix picks the format: `.zarr`, `.h5` or `.hdf5`.
        columns: The `Column` of each name. Without them, the first row fixes them.
        mode: "create" refuses an existing path, "overwrite" replaces a store of ours and nothing else, and
            "append" adds rows to one. Appended rows may leave out the store's splits and folds.
        compression: `None`, "lz4", "zstd" or "gzip", for all columns or in a dict by column. Only uncompressed
            columns can be mapped.
        chunk_rows: The rows in a chunk; by default about 256 kB of the widest column.
        attrs: The user's JSON metadata. When appending, they update the store's.

    Examples:
        >>> columns = {"weight": ls.Column("float32"), "pet": ls.Column("int8", classes=["cat", "dog"])}
        >>> with ls.Writer("pets.h5", columns, attrs={"unit": "kg"}) as writer:
        ...     writer.append({"weight": 4.5, "pet": "cat"})
        ...     writer.extend({"weight": [30, 12], "pet": ["dog", "dog"]})
        >>> pets = ls.open("pets.h5")
        >>> pets["pet"][:], pets.attrs["unit"]
        (array([0, 1, 1], dtype=int8), 'kg')
    """

    _knows_numbers = False  # Whether an append's integers are surely the numbers of the store's classes.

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

        self._change = change = self._begin(path, mode)
        self._finalizer = weakref.finalize(self, _forgotten, change, os.getpid())
        self._state, self._is_appending = "open", mode == "append"
        self._turn = threading.RLock()
        self._columns: dict[str, Column] = {}
        self._writers: dict[str, ColumnWriter] = {}
        self._buffer: RowBuffer | None = None
        self._optional: set[str] = set()
        self._guard: LeakGuard | None = None
        self._numerals: list[str] = []
        self._given_attrs = attrs
        self._met: Schema | None = None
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

    def _begin(self, path: Address, mode: Mode) -> Change:
        return Change(path, mode)

    def append(self, row: Mapping[str, Any]) -> None:
        """Add one row, as a dict by column. A class may be given by its name.

        In a store that is appended to, an integer that could be the name of a class is refused.

        A missing, unknown or misshapen column is refused, as is a value that the column's type can't hold. Only
        floats are ever rounded, to a narrower float that the column declares. A refused row leaves the writer usable.

        Examples:
            >>> with ls.Writer("iris.zarr", mode="append") as writer:
            ...     writer.append({"features": [5.0, 3.1, 1.5, 0.2], "label": "setosa"})
            >>> len(ls.open("iris.zarr").where("label", "setosa"))
            51
        """
        with self._turn:
            if self._state != "open" or self._buffer is None:
                # The first row may have to fix the columns.
                self.extend({name: [cell] for name, cell in row.items()} if isinstance(row, Mapping) else row)
            elif self._buffer.add(self._checked_row(row) if self._optional or self._numerals else row):
                self._write(None)

    def extend(self, columns: Any) -> None:
        """Add many rows, which are checked as in `append`. A refused call adds none, and leaves the writer usable.

        Args:
            columns: A dict with an array for each column; or a `Dataset` or a data frame. The classes of those two
                are matched by name, new ones go at the end, and a column that they lack is missing in their rows.
                Arrays that a dataset gave are matched by name too, but bring no new classes.
                A dataset that is refused after its first block of rows ends the writer, which saves nothing.

        Examples:
            >>> with ls.Writer("images.zarr") as writer:
            ...     writer.extend({"image": np.zeros((100, 8, 8), np.uint8)})
            >>> ls.open("images.zarr")["image"]
            <column 'image': (100, 8, 8) uint8>
        """
        with self._turn:
            self._require_open()
            if isinstance(columns, Mapping) or not hasattr(columns, "__arrow_c_stream__"):
                self._extend(columns)
                return
            incoming, batches = described_batches(columns, self._columns)
            before, known = self._next_row, self._met
            self._meet(incoming.schema)
            try:
                for batch in batches:
                    self._extend_by_name(batch, incoming)
            except BaseException:
                self._met = known
                if self._state == "open" and self._next_row > before:
                    self._end("failed")
                raise
            if isinstance(columns, Dataset):
                carried = Carried.of(node_of(columns), self._columns)
                self._annotate(marks=None if before else carried.marks, links=carried.links)

    @property
    def _next_row(self) -> int:
        return self._buffer.first_row + self._buffer.count if self._buffer else 0

    def _meet(self, source: Schema) -> None:
        """Refuse rows that mean something else than the store's, or than those of an earlier source."""
        known = self._met or self._own_schema()
        self._met = met(replace(known, columns={**source.columns, **known.columns}), source)

    def _own_schema(self) -> Schema:
        manifest = self._change.manifest
        stored = meanings_of(table_of(self._change.before)) if self._is_appending else {}
        columns = {
            name: with_meaning(column, stored[name]) if name in stored else column
            for name, column in self._columns.items()
        }
        return Schema(self._change.address, columns, dict(manifest.attrs))

    def _extend(self, batch: Any) -> None:
        schema = self._schema_for(batch, {})
        given = self._completed(batch, size_of(batch), self._columns)
        self._write(conform_batch(given, schema, self._change.address, self._next_row), schema)

    def _extend_by_name(self, batch: Any, incoming: Incoming) -> None:
        """Add a batch of a source that the writer has met."""
        assert self._met is not None
        schema, address = self._schema_for(batch, incoming.schema.columns), self._change.address
        if self._columns:
            absent = [name for name in schema if name not in batch and name not in self._optional]
            batch, schema = matched(batch, incoming, schema, self._met, absent)
            batch = self._with_marks(batch, size_of(batch))
        self._write(conform_batch(batch, schema, address, self._next_row), schema)

    def _schema_for(self, batch: Any, declared: Mapping[str, Column]) -> Mapping[str, Column]:
        """Return the store's columns, which the first rows may have to fix."""
        if not isinstance(batch, Mapping) or not batch:
            raise InputError(f"{self._change.address}: expected a dict by column name, not {batch!r:.80}.")
        if self._columns:
            return self._columns
        check_column_count(len(batch), self._change.address)
        schema = {name: declared.get(name) or _column_of(name, cells) for name, cells in batch.items()}
        self._check(schema)
        return schema

    def close(self) -> None:
        """Commit the rows. Closing again does nothing.

        Examples:
            >>> writer = ls.Writer("iris.zarr", mode="append")
            >>> writer.extend(ls.open("iris.zarr").head(10))
            >>> len(ls.open("iris.zarr"))
            150
            >>> writer.close()
            >>> len(ls.open("iris.zarr"))
            160
        """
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
            if self._met is not None:  # An attribute that the new rows contradict no longer holds.
                attrs, kept = self._change.manifest.attrs, self._met.attrs.keys() | self._given_attrs.keys()
                self._change.manifest.attrs = {key: value for key, value in attrs.items() if key in kept}
            self._forget_changed_folds()
            if self._guard:
                self._guard.check_appended()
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
        marks: Mapping[str, Mark] | None = None,
        links: Links | None = None,
    ) -> None:
        """Record where the rows came from, which columns are marks, and what links the rows."""
        manifest = self._change.manifest
        manifest.provenance.update(_as_json("provenance", provenance or {}))
        manifest.links = Links.joined([manifest.links, links or Links()])
        for name, mark in (marks or {}).items():
            manifest.marks[name] = replace(mark, seal=None).covering(partial(min, manifest.rows))

    def _forget_changed_folds(self) -> None:
        """Make a plain column of folds that have other numbers than their record says, as after a map."""
        manifest = self._change.manifest
        for name, mark in list(manifest.marks.items()):
            if isinstance(mark, Folds) and (manifest.columns[name].bounds.max or 0) >= mark.k:
                del manifest.marks[name]

    def _codec(self, name: str) -> Compression:
        return self._compression.get(name) if isinstance(self._compression, Mapping) else self._compression

    def _check(self, columns: Mapping[str, Column]) -> None:
        check_column_count(len(columns), self._change.address)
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
        if manifest.marks:
            self._guard = LeakGuard(self._change, table_of(self._change.before))
        self._optional = {name for name in manifest.marks if element_dtype(stored[name]).kind == "i"}
        self._numerals = [name for name, one in stored.items() if class_index(one).numeral_range]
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
        self._use({name: self._resumed(name) for name in stored})

    def _resumed(self, name: str) -> ColumnWriter:
        return self._change.resume_column(name)

    def _use(self, writers: dict[str, ColumnWriter]) -> None:
        self._writers = writers
        self._columns = {name: writer.record.column for name, writer in writers.items()}
        self._buffer = RowBuffer(self._columns, self._change.address, self._change.manifest.rows)

    def _checked_row(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._completed(row, None, self._numerals)

    def _completed(
        self, given: Mapping[str, Any], count: int | None, names: Iterable[str]
    ) -> Mapping[str, Any]:
        """Match the classes of the named columns, check the marks, and fill in those that the rows don't bring."""
        if not isinstance(given, Mapping):
            return given
        # Beside a column that the caller has declared, plain integers are the numbers of its classes.
        may_be_names = self._is_appending and not self._knows_numbers
        matching = {
            name: as_given(name, given[name], self._columns[name])
            for name in names
            if name in given and (may_be_names or origin_of(given[name]))
        }
        return self._with_marks({**given, **matching}, count)

    def _with_marks(self, given: Mapping[str, Any], count: int | None) -> Mapping[str, Any]:
        for name in self._optional & given.keys():
            check_folds(self._change.manifest.marks[name], name, given[name], self._change.address)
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
                if schema and schema != self._columns:  # They have gained classes.
                    for name, column in schema.items():
                        self._writers[name].record.column = column
                    self._use(self._writers)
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
        if self._guard:
            self._guard.note_appended(batch)
        for name, mark in manifest.marks.items():
            # Rows that bring their own marks are covered, unless unmarked ones came before them.
            if mark.rows == manifest.rows and (
                name not in self._optional or np.all(np.asarray(batch[name]) >= 0)
            ):
                manifest.marks[name] = mark.covering(
                    lambda rows: rows + count if rows == manifest.rows else rows
                )
        manifest.rows += count

    def _require_open(self) -> None:
        if self._state != "open":
            what = "is closed" if self._state == "closed" else "stopped after an error, and saved nothing"
            raise InputError(f"The writer of {self._change.address} {what}. Make a new one.")

    def _end(self, state: str) -> None:
        self._state = state
        self._finalizer.detach()
        self._change.close()


def _column_of(name: str, cells: Any) -> Column:
    column, origin = infer_column(name, cells), origin_of(cells)
    return (
        column if origin is None else with_meaning(with_classes(column, origin.classes), meaning_of(origin))
    )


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
