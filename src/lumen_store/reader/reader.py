"""A store as a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lumen_store.dataset.base import Dataset, Fetch, Names, View
from lumen_store.dataset.conform import handed_out
from lumen_store.errors import CorruptStoreError, InputError, StoreChangedError
from lumen_store.formats.address import Address, is_remote, local_path
from lumen_store.formats.columns import StoredColumn
from lumen_store.formats.table import Table, open_table
from lumen_store.plan.budget import Geometry
from lumen_store.plan.cover import cover
from lumen_store.ragged import pick
from lumen_store.schema import Batch, Bounds, Cells, require_columns
from lumen_store.spans import Array, Index
from lumen_store.storage.context import ReadContext

_COSTLY_CHUNK_BYTES = 32 << 10


def open(
    path: Address,
    *,
    columns: Iterable[str] | None = None,
    access: Literal["auto", "mmap", "read", "direct"] = "auto",
    verify: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    sidecar: Address | None = None,
) -> Reader:
    """Open a store of ours, or any Zarr or HDF5 whose arrays share a first axis. Only metadata is read.

    Args:
        path: A local path, or the URL of a Zarr store in an object store.
        columns: The columns to show; in another tool's file, the paths of arrays.
        access: How bytes are read, which changes speed and never results. "auto" maps what fits in memory,
            and reads past the cache what doesn't.
        verify: Check the checksums of uncompressed chunks on every read, as those of compressed ones are.
        storage_options: Keyword arguments of `obstore.store.from_url`.
        sidecar: A store that holds this one's added columns and marks.
    """
    if access not in ("auto", "mmap", "read", "direct"):
        raise InputError(f'access={access!r} must be "auto", "mmap", "read" or "direct".')
    names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if names == []:
        raise InputError("columns=[] selects nothing. Name at least one column.")
    options = {"columns": names, "verify": verify, "storage_options": storage_options}
    table = open_table(path, sidecar=sidecar, **options)  # type: ignore[arg-type]
    return Reader(
        table,
        access,
        {**options, "sidecar": sidecar if not sidecar or is_remote(sidecar) else local_path(sidecar)},
    )


class Reader(View[Batch]):
    """A snapshot of a store, which `open` returns. It holds no lock and no open file, and pickles by reference.

    Attributes:
        path: Where the store is: a `Path`, or a URL.
    """

    _plain = True

    def __init__(self, table: Table, access: str = "auto", options: Mapping[str, Any] | None = None) -> None:
        table.configure(access)
        self._table, self._access, self._options = table, access, dict(options or {})
        self._pins = [(one.id, one.commit, len(one.columns)) for one in table.manifests]
        self._scanned: dict[str, Bounds] = {}
        self._closed = [False]  # Shared with the copies that `_marked` makes.
        self._rows, self._marks = table.rows, table.marks
        self.path = table.location if is_remote(table.location) else Path(table.location)
        self.columns = {name: table.columns[name].facts.column for name in table.shown}
        self.attrs = table.attrs

    def __len__(self) -> int:
        return self._rows

    def close(self) -> None:
        """Release the maps. Batches and slices that were handed out stay valid."""
        self._closed[0] = True
        self._table.configure("read")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self) -> dict[str, Any]:
        """Return as JSON what `lumen-store info` prints. It reads the columns that have classes or marks."""
        from lumen_store.reader.summary import describe

        return describe(self, self._table)

    def bounds(self, column: str) -> Bounds:
        stored = self._table.columns[require_columns(column, self._table.columns, self._table.address)[0]]
        if stored.facts.bounds is None and column not in self._scanned:
            self._scanned[column] = Dataset.bounds(self._marked(column), column)
        return stored.facts.bounds or self._scanned[column]

    def __reduce__(self) -> tuple[Any, ...]:
        shown = None if tuple(self.columns) == self._table.shown else tuple(self.columns)
        return _reopen, (self._table.location, self._access, self._options, self._rows, self._pins, shown)

    def _title(self) -> str:
        return f"Reader of {self._table.address}"

    def _stored(self, names: Names) -> dict[str, StoredColumn]:
        if self._closed[0]:
            raise InputError(f"{self._table.address} has been closed. Open it again.")
        return {name: self._table.columns[name] for name in names or self.columns}

    def _handed_out(self, name: str, stored: StoredColumn, cells: Cells) -> Cells:
        try:
            return handed_out(stored.facts.column, cells)
        except UnicodeDecodeError as error:
            raise CorruptStoreError(
                f"{self._table.address}: column {name!r} holds bytes that aren't text. "
                "Run `lumen-store verify` to list all damage."
            ) from error

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Batch:
        return {
            name: self._handed_out(name, one, one.take(rows, context))
            for name, one in self._stored(columns).items()
        }

    def _stage(self, rows: Index, columns: Names, context: ReadContext) -> Fetch:
        stored = self._stored(columns)
        ahead = {
            name: one for name, one in stored.items() if len(rows) and not one.is_scattered_cheaply(context)
        }
        held: dict[str, Cells] = {}
        slots = None
        if ahead:
            rising, turns = (
                (rows, None) if (rows[1:] > rows[:-1]).all() else np.unique(rows, return_inverse=True)
            )
            geometry = self._geometry(tuple(ahead))
            starts, stops, slots = cover(
                rising, self._rows, geometry.chunk_rows, geometry.row_bytes, context.room
            )
            slots = slots if turns is None else turns if slots is None else slots[turns]
            # Narrow columns first, so that their short reads overlap the last window's long ones.
            by_width = sorted(ahead, key=lambda name: ahead[name].facts.row_bytes)
            held = {name: ahead[name].read(starts, stops, context) for name in by_width}
        # Batches belong to their caller, and are made on threads that must not wait for their own pool.
        direct, wanted = (
            replace(context, arena=context.batches, pool=None, threads=1),
            rows if len(held) < len(stored) else None,
        )

        def fetch(places: Index) -> Batch:
            near = places if slots is None else slots[places]
            far = places if wanted is None else wanted[places]
            return {
                name: self._handed_out(
                    name, one, pick(held[name], near) if name in held else one.take(far, direct)
                )
                for name, one in stored.items()
            }

        return fetch

    def _geometry(self, columns: Names) -> Geometry:
        facts = [self._table.columns[name].facts for name in columns or self.columns]
        widest = max(facts, key=lambda one: one.row_bytes)
        costly = [
            one.chunk_rows
            for one in facts
            if (one.compression or one.split_rows)
            and (one is widest or one.row_bytes * one.chunk_rows > _COSTLY_CHUNK_BYTES)
        ]
        row_bytes = max(sum(one.row_bytes for one in facts), 1)
        return Geometry(row_bytes, max(costly, default=widest.chunk_rows), bool(costly), self._rows)

    def _identity(self, columns: Names) -> object:
        digests = {name: one.facts.digest for name, one in self._stored(columns).items()}
        return [
            self._rows,
            {name: self._table.sample_digest(name) if d is None else d for name, d in digests.items()},
        ]

    def _marked(self, name: str) -> Reader:
        return self._showing(require_columns(name, self._table.columns, self._table.address))

    def _showing(self, names: Iterable[str]) -> Reader:
        other = object.__new__(Reader)
        vars(other).update(
            vars(self), columns={name: self._table.columns[name].facts.column for name in names}
        )
        return other

    def _unmarked_rows(self, name: str) -> int:
        return max(0, self._rows - self._marks[name]["rows"]) if name in self._marks else 0

    def _view(self, name: str, start: int, stop: int) -> Array | None:
        return self._stored((name,))[name].view(start, stop)


def _reopen(
    location: str,
    access: str,
    options: dict[str, Any],
    rows: int,
    pins: list[tuple[str, int, int]],
    shown: Names,
) -> Reader:
    """Open the snapshot that was pickled: without the rows and columns that have been added since."""
    table = open_table(location, **options)
    same = len(pins) == len(table.manifests) and (table.rows >= rows if pins else table.rows == rows)
    for (identity, commit, count), manifest in zip(pins, table.manifests, strict=False):
        added = [name for name, record in manifest.columns.items() if record.generation > commit]
        same &= manifest.id == identity and len(manifest.columns) - len(added) == count
        for name in added:
            table.columns.pop(name, None)
            table.marks.pop(name, None)
    if not same:
        raise StoreChangedError(
            f"{location} or one of its columns was replaced after this dataset was pickled."
        )
    table.rows, table.shown = rows, tuple(name for name in table.shown if name in table.columns)
    reader = Reader(table, access, options)
    reader._pins = pins
    return reader if shown is None else reader._showing(shown)
