"""The work of a `Writer`, which conversions use too: rows into a store, as one transaction."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.joining import Schema, as_given, recoded, with_classes
from lumen_store.core.links import Links
from lumen_store.core.marks import Folds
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
from lumen_store.engine.conform import conform, conform_batch, infer_column
from lumen_store.format.address import Address
from lumen_store.format.chunking import store_chunk_rows
from lumen_store.write.blocks import stored_blocks
from lumen_store.write.carrying import Carried
from lumen_store.write.change import Change, Mode
from lumen_store.write.chunks import ColumnWriter
from lumen_store.write.destination import check_column, check_column_count, check_compression
from lumen_store.write.guard import LeakGuard, check_folds
from lumen_store.write.matching import Incoming, described_batches, matched, met
from lumen_store.write.rows import RowBuffer

Compression = Literal["lz4", "zstd", "gzip"] | None
Compressions = Compression | Mapping[str, Compression]


class RowWriter:
    """Holds the store's lock until `commit` or `abandon`. One thread uses it at a time.

    It takes the arguments of `Writer`, and these:

    Args:
        address: How messages name the store.
        knows_numbers: An append's integers are surely the numbers of the store's classes.
        wider: The stored columns to which an append gives another type.

    Attributes:
        columns: The store's, with the classes that they have gained.
    """

    def __init__(
        self,
        path: Address,
        columns: Mapping[str, Column] | None = None,
        *,
        mode: Mode = "create",
        compression: Compressions = None,
        chunk_rows: int | None = None,
        attrs: Mapping[str, object] | None = None,
        address: str | None = None,
        knows_numbers: bool = False,
        wider: Mapping[str, Column] | None = None,
    ) -> None:
        if columns is not None and not (isinstance(columns, Mapping) and columns):
            raise InputError("columns must be a dict of name to Column, with at least one.")
        self._compression = compression
        self._chunk_rows = None if chunk_rows is None else whole_number("chunk_rows", chunk_rows, 1)
        check_compression(compression)
        self._given_attrs = _as_json("attrs", attrs or {})

        self._change = Change(path, mode, address=address)
        self.address, self.manifest = self._change.address, self._change.manifest
        self.is_open = True
        self.columns: dict[str, Column] = {}
        self._is_committed = False
        self._is_appending = mode == "append"
        # Beside a column that the caller has declared, plain integers are the numbers of its classes.
        self._integers_may_be_names = self._is_appending and not knows_numbers
        self._writers: dict[str, ColumnWriter] = {}
        self._buffer: RowBuffer | None = None
        self._optional: set[str] = set()
        self._unsearched: set[str] = set()
        self._guard: LeakGuard | None = None
        self._numerals: list[str] = []
        self._met: Schema | None = None
        self.manifest.attrs.update(self._given_attrs)
        with self._change.guard():
            if self._is_appending:
                self._resume(columns, wider or {})
            elif columns is not None:
                self._check(columns)
                self._start(columns)

    def append(self, row: Mapping[str, object]) -> None:
        """Add one row."""
        if not self.is_open or self._buffer is None:
            # The first row may have to fix the columns.
            self.extend({name: [cell] for name, cell in row.items()} if isinstance(row, Mapping) else row)
            return
        if self._optional or self._numerals:
            row = self._completed(row, None, self._numerals)
        if self._buffer.add(row):
            self._write(None)

    def extend(self, rows: object) -> None:
        """Add a dict of arrays, a `Dataset` or a data frame."""
        self._require_open()
        if isinstance(rows, Mapping) or not hasattr(rows, "__arrow_c_stream__"):
            batch = self._as_batch(rows)
            schema = self.columns or self._first_columns(batch, {})
            batch = self._completed(batch, size_of(batch), self.columns)
            self._write(conform_batch(batch, schema, self.address, self._next_row), schema)
        else:
            self._extend_from(rows)

    def meet(self, source: Schema) -> None:
        """Refuse rows that mean something else than the store's, or than those of an earlier source."""
        known = self._met or self.own_schema()
        self._met = met(replace(known, columns={**source.columns, **known.columns}), source)

    def extend_by_name(self, rows: object, incoming: Incoming) -> None:
        """Add a batch of a source that the writer has met."""
        assert self._met is not None
        batch = self._as_batch(rows)
        if self.columns:
            absent = [name for name in self.columns if name not in batch and name not in self._optional]
            batch, schema = matched(batch, incoming, self.columns, self._met, absent)
            batch = self._with_marks(batch, size_of(batch))
        else:
            schema = self._first_columns(batch, incoming.schema.columns)
        self._write(conform_batch(batch, schema, self.address, self._next_row), schema)

    def own_schema(self) -> Schema:
        """Return the store's columns, with what they mean, and its attributes."""
        stored = meanings_of(table_of(self._change.before)) if self._is_appending else {}
        columns = {
            name: with_meaning(column, stored[name]) if name in stored else column
            for name, column in self.columns.items()
        }
        return Schema(self.address, columns, dict(self.manifest.attrs))

    def annotate(self, provenance: Mapping[str, object], carried: Carried) -> None:
        """Record where the rows came from, which columns are marks, and what links the rows."""
        manifest = self.manifest
        manifest.provenance.update(_as_json("provenance", provenance))
        manifest.links = Links.joined([manifest.links, carried.links])
        for name, mark in carried.marks.items():
            manifest.marks[name] = replace(mark, seal=None).covering(partial(min, manifest.rows))

    def commit(self) -> None:
        """Save the rows. A second call does nothing."""
        if self._is_committed:
            return
        self._require_open()
        try:
            if not self.columns:
                raise InputError(
                    f"{self.address}: no row was written. Declare columns to make an empty store."
                )
            self._write(None)
            if self._met is not None:  # An attribute that the new rows contradict no longer holds.
                kept = self._met.attrs.keys() | self._given_attrs.keys()
                self.manifest.attrs = {
                    key: value for key, value in self.manifest.attrs.items() if key in kept
                }
            self._forget_changed_folds()
            if self._guard:
                self._guard.check_appended()
            self._change.commit()
            self._is_committed = True
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Drop whatever was not committed, and release the lock."""
        if self.is_open:
            self.is_open = False
            self._change.close()

    @property
    def _next_row(self) -> int:
        return self._buffer.first_row + self._buffer.count if self._buffer else 0

    def _extend_from(self, table: object) -> None:
        incoming, batches = described_batches(table, self.columns)
        before, known = self._next_row, self._met
        self.meet(incoming.schema)
        try:
            for batch in batches:
                self.extend_by_name(batch, incoming)
        except BaseException:
            self._met = known
            if self._next_row > before:
                self.abandon()
            raise
        if isinstance(table, Dataset):
            carried = Carried.of(node_of(table), self.columns)
            self.annotate({}, replace(carried, marks={}) if before else carried)

    def _as_batch(self, rows: object) -> Mapping[str, object]:
        if not isinstance(rows, Mapping) or not rows:
            raise InputError(f"{self.address}: expected a dict by column name, not {rows!r:.80}.")
        return rows

    def _first_columns(
        self, batch: Mapping[str, object], declared: Mapping[str, Column]
    ) -> dict[str, Column]:
        """Return the columns that a store's first rows fix."""
        check_column_count(len(batch), self.address)
        schema = {name: declared.get(name) or _column_of(name, cells) for name, cells in batch.items()}
        self._check(schema)
        return schema

    def _forget_changed_folds(self) -> None:
        """Make a plain column of folds that have other numbers than their record says, as after a map."""
        manifest = self.manifest
        for name, mark in list(manifest.marks.items()):
            if isinstance(mark, Folds) and (manifest.columns[name].bounds.max or 0) >= mark.k:
                del manifest.marks[name]

    def _codec(self, name: str) -> Compression:
        return self._compression.get(name) if isinstance(self._compression, Mapping) else self._compression

    def _check(self, columns: Mapping[str, Column]) -> None:
        check_column_count(len(columns), self.address)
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

    def _resume(self, declared: Mapping[str, Column] | None, wider: Mapping[str, Column]) -> None:
        manifest = self.manifest
        if manifest.sidecar_of is not None:
            raise InputError(f"{self.address} is a sidecar, which has the rows of its data and no others.")
        stored = {name: record.column for name, record in manifest.columns.items()}
        self._check(stored)
        self._unsearched = manifest.links.copies.keys() & stored.keys()
        if manifest.marks:
            self._guard = LeakGuard(self._change, table_of(self._change.before))
        self._optional = {name for name in manifest.marks if element_dtype(stored[name]).kind == "i"}
        self._optional |= self._unsearched
        self._numerals = [name for name, one in stored.items() if class_index(one).numeral_range]
        if declared:
            self._require_stored(declared, stored)
        self._require_same_form()
        self._use(
            {
                name: self._widened(name, wider[name]) if name in wider else self._change.resume_column(name)
                for name in stored
            }
        )

    def _require_stored(self, declared: Mapping[str, Column], stored: Mapping[str, Column]) -> None:
        for name in {**stored, **declared}:
            is_needed = name in declared or name not in self._optional
            if is_needed and declared.get(name) != stored.get(name):
                raise InputError(
                    f"{self.address}: column {name!r} is {stored.get(name, 'not there')}, "
                    f"but was declared as {declared.get(name, 'nothing')}."
                )

    def _require_same_form(self) -> None:
        manifest = self.manifest
        asked: Iterable[str] = ()
        if isinstance(self._compression, Mapping):
            asked = self._compression
        elif self._compression:
            asked = manifest.columns.keys() - manifest.marks.keys() - self._unsearched
        other = [name for name in asked if manifest.columns[name].compression != self._codec(name)]
        if other or self._chunk_rows not in (None, manifest.chunk_rows):
            what = f"the compression of {listing(other)}" if other else "chunk_rows"
            raise InputError(
                f"{self.address}: appending can't change {what}. Leave it out, or convert the store."
            )

    def _widened(self, name: str, column: Column) -> ColumnWriter:
        """Write a stored column again in another type."""
        change = self._change
        table, record = table_of(change.before, verify=True), self.manifest.columns[name]
        writer = change.new_column(name, column, record.compression)
        writer.record.created = record.created
        for block in stored_blocks(table.columns[name], table.rows, change.pool):
            writer.write(conform(name, column, recoded(name, block, record.column, column), self.address))
        return writer

    def _use(self, writers: dict[str, ColumnWriter]) -> None:
        self._writers = writers
        self.columns = {name: writer.record.column for name, writer in writers.items()}
        self._buffer = RowBuffer(self.columns, self.address, self.manifest.rows)

    def _completed(
        self, given: Mapping[str, object], count: int | None, names: Iterable[str]
    ) -> Mapping[str, object]:
        """Match the classes of the named columns, check the marks, and fill in those that the rows don't bring."""
        if not isinstance(given, Mapping):
            return given
        matching = {
            name: as_given(name, given[name], self.columns[name])
            for name in names
            if name in given and (self._integers_may_be_names or origin_of(given[name]))
        }
        return self._with_marks({**given, **matching}, count)

    def _with_marks(self, given: Mapping[str, object], count: int | None) -> Mapping[str, object]:
        for name in self._optional & given.keys():
            check_folds(self.manifest.marks.get(name), name, given[name], self.address)
        absent = MISSING_CLASS if count is None else np.full(count, MISSING_CLASS, np.int8)
        return {**dict.fromkeys(self._optional, absent), **given, **dict.fromkeys(self._unsearched, absent)}

    def _write(self, batch: dict[str, Cells] | None, schema: Mapping[str, Column] | None = None) -> None:
        """Write the buffered rows, then `batch`. A failure here leaves the columns uneven, and so ends all."""
        try:
            with self._change.guard():
                if schema and not self.columns:
                    self._start(schema)
                assert self._buffer is not None
                if self._buffer.count:
                    self._write_columns(self._buffer.drain())
                if schema and schema != self.columns:  # They have gained classes.
                    for name, column in schema.items():
                        self._writers[name].record.column = column
                    self._use(self._writers)
                if batch:
                    self._write_columns(batch)
                    self._buffer.first_row = self.manifest.rows
        except BaseException:
            self.abandon()
            raise

    def _write_columns(self, batch: dict[str, Cells]) -> None:
        manifest, count = self.manifest, size_of(batch)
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
        if not self.is_open:
            what = "is closed" if self._is_committed else "stopped after an error, and saved nothing"
            raise InputError(f"The writer of {self.address} {what}. Make a new one.")


def _column_of(name: str, cells: object) -> Column:
    column = infer_column(name, cells)
    if (origin := origin_of(cells)) is not None:
        return with_meaning(with_classes(column, origin.classes), meaning_of(origin))
    return column


def _as_json(what: str, value: Mapping[str, object]) -> dict[str, object]:
    def plain(item: object) -> object:
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufUT":
            return item.tolist()
        raise TypeError(f"{type(item).__name__} has no JSON form")

    try:
        result: dict[str, object] = json.loads(json.dumps(dict(value), allow_nan=False, default=plain))
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{what} must be a dict that strict JSON can hold: {error}.") from error
    return result
