"""Opens any store, with its sidecar, as one table of columns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.errors import FormatError, InputError, NotFoundError, StoreChangedError
from lumen_store.formats.address import SUFFIXES, Address, detect, is_new, is_remote, local_path
from lumen_store.formats.columns import StoredColumn
from lumen_store.formats.manifest import FORMAT_VERSION, Manifest
from lumen_store.formats.protocol import Format
from lumen_store.formats.snapshot import Snapshot
from lumen_store.ragged import Ragged
from lumen_store.schema import listing, require_columns
from lumen_store.storage import system
from lumen_store.storage.context import STREAMING
from lumen_store.storage.volume import LocalVolume, Volume

_SAMPLED_ROWS = 8
_SAMPLED_COLUMNS = 8


@dataclass
class Table:
    """An open store.

    Attributes:
        address: As the user wrote it.
        location: Where it is, from any working folder.
        shown: The columns that were asked for. `columns` also has the others, so that marks keep working.
        manifests: Of the store if it is ours, and of its sidecar, in the state that was opened.
        tags: All of their tags.
        left_out: Arrays of another tool's file that are not columns, and why.
    """

    address: str
    location: str
    format: str
    format_version: int | None
    rows: int
    columns: dict[str, StoredColumn]
    shown: tuple[str, ...]
    attrs: dict[str, Any]
    marks: dict[str, dict[str, Any]] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    manifests: list[Manifest] = field(default_factory=list)
    tags: dict[str, Manifest] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def showing(self, names: Iterable[str] | None) -> Table:
        """Show only some columns, if any are named, and return the table."""
        if names is not None:
            self.shown = require_columns(names, self.columns, self.address)
        return self

    def configure(self, access: str) -> None:
        """Choose how each column is read. With "auto", those that won't fit in memory bypass the cache."""
        columns = sorted(self.columns.items(), key=lambda item: item[1].facts.row_bytes)
        # Another tool's compressed size would take a listing of all its chunks.
        sizes = [
            (column.stored_bytes() if self.format_version else column.facts.row_bytes * self.rows)
            * (name in self.shown)
            for name, column in columns
        ]
        memory = system.memory_limit()
        # Of a large store only the narrow columns stay cached: their many short reads cost the most.
        cached = memory / 8 if sum(sizes) > 0.8 * memory else memory
        for (_, column), total in zip(columns, np.cumsum(sizes), strict=True):
            column.configure("direct" if access == "auto" and total > cached else access)

    def sample_digest(self, name: str) -> str:
        """Return a hash of a few rows of a column, which a copy in any format shares."""
        import hashlib

        rows = np.unique(np.linspace(0, self.rows - 1, min(self.rows, _SAMPLED_ROWS)).astype(np.int64))
        cells = self.columns[name].take(rows, STREAMING)
        values = cells.values if isinstance(cells, Ragged) else cells
        if values.dtype.kind in "TO":
            data = b"".join(
                cell.encode() if isinstance(cell, str) else cell for cell in values.reshape(-1).tolist()
            )
        else:
            data = values.astype(values.dtype.newbyteorder("<")).tobytes()
        return hashlib.sha256(data).hexdigest()[:16]

    def fingerprint(self) -> dict[str, Any]:
        """Return what ties a sidecar to this data: its length and samples of its widest columns."""
        names = [name for name in self.columns if name not in self.marks]
        names.sort(key=lambda name: -self.columns[name].facts.row_bytes)
        samples = {name: self.sample_digest(name) for name in names[:_SAMPLED_COLUMNS]}
        state = {"id": self.manifests[0].id, "commit": self.manifests[0].commit} if self.manifests else {}
        return {"rows": self.rows, "samples": samples, **state}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        """Say whether these are the rows that a sidecar was made for."""
        samples = fingerprint["samples"]
        if self.manifests and (manifest := self.manifests[0]).id == fingerprint.get("id"):
            # The store itself has since changed the other columns, and kept its rows in place.
            unchanged = {name for name, one in manifest.columns.items() if one.since <= fingerprint["commit"]}
            samples = {name: digest for name, digest in samples.items() if name in unchanged}
        return fingerprint["rows"] == self.rows and all(
            name in self.columns and self.sample_digest(name) == digest for name, digest in samples.items()
        )


def format_named(name: str) -> Format:
    """Return the format "zarr" or "hdf5". h5py is imported only for the second."""
    if name == "zarr":
        from lumen_store.formats import zarr

        return zarr
    from lumen_store.formats import hdf5

    return hdf5


def open_volume(address: Address, storage_options: Mapping[str, Any] | None) -> tuple[Volume, Format]:
    """Return the files and the format of the store at a path or URL."""
    shown = os.fspath(address) if isinstance(address, os.PathLike) else address
    if is_remote(address):
        if SUFFIXES.get(os.path.splitext(shown)[1].lower()) == "hdf5":
            raise FormatError(
                f"{shown}: only Zarr is read remotely. Download the file, or convert it to Zarr."
            )
        from lumen_store.storage.remote import RemoteVolume

        return RemoteVolume(shown.rstrip("/"), storage_options), format_named("zarr")
    path = local_path(address)
    if not path.exists():
        raise NotFoundError(
            f"There is no store at {shown}. Check the path, or make one with `lumen-store convert`."
        )
    if (name := detect(path)) is None:
        raise FormatError(
            f"{shown} is neither a Zarr folder nor an HDF5 file, or its start is damaged. "
            "`lumen-store convert` makes a store from other kinds of data."
        )
    return LocalVolume(shown, path), format_named(name)


def open_table(
    address: Address,
    *,
    columns: Iterable[str] | None = None,
    verify: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    sidecar: Address | None = None,
    tag: str | None = None,
    decode_cf: bool = False,
    states: Sequence[Manifest] = (),
) -> Table:
    """Open a store. Only metadata is read, and a few rows to match a sidecar.

    Args:
        states: The `manifests` of an earlier table, to open as they were.
    """
    names = (
        None if columns is None else (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    )
    side = None if sidecar is None else _sidecar(sidecar, verify, storage_options, tag, states)
    volume, format = open_volume(address, storage_options)
    if snapshot := Snapshot.of(volume, format):
        table = table_of(snapshot, verify=verify, tag=tag, states=states)
    else:
        own = [name for name in names or () if not side or name not in side.columns]
        table = _foreign(volume, format, own or None, side.rows if side else None, decode_cf)
    if side:
        _attach(table, side, check=not (states and snapshot))
    if tag is not None and tag not in table.tags and not states:
        raise InputError(f"{table.address} has no tag {tag!r}. Its tags are: {listing(table.tags)}.")
    return table.showing(names)


def table_of(
    snapshot: Snapshot, *, verify: bool = False, tag: str | None = None, states: Sequence[Manifest] = ()
) -> Table:
    """Return a store of ours as it is now, or as its tag or its entry among `states` has it."""
    volume, tags = snapshot.volume, snapshot.manifest.tags
    if states:
        if (state := next((one for one in states if one.id == snapshot.manifest.id), None)) is None:
            raise StoreChangedError(
                f"{volume.address} was replaced, or lost rows, after this dataset was pickled."
            )
        snapshot = snapshot.at(state)
        for name in state.marks:  # Views select by them, and should fail where they are loaded.
            snapshot.confirm(state.columns[name])
    elif tag is not None and tag in tags:
        snapshot = snapshot.at(tags[tag])
    manifest = snapshot.manifest
    stored = {name: snapshot.column(record, verify=verify) for name, record in manifest.columns.items()}
    return Table(
        volume.address,
        _location(volume),
        snapshot.format.NAME,
        FORMAT_VERSION,
        manifest.rows,
        stored,
        tuple(stored),
        manifest.attrs,
        dict(manifest.marks),
        manifest.provenance,
        [manifest],
        dict(tags),
    )


def _sidecar(
    address: Address,
    verify: bool,
    storage_options: Mapping[str, Any] | None,
    tag: str | None,
    states: Sequence[Manifest],
) -> Table:
    if is_new(address):
        raise NotFoundError(
            f"There is no sidecar at {address}. Marking, or adding a column, with sidecar= makes one."
        )
    snapshot = Snapshot.of(*open_volume(address, storage_options))
    if snapshot is None or snapshot.manifest.sidecar_of is None:
        raise InputError(f"{address} is not a sidecar. Give a new path, or one that marks were written to.")
    return table_of(snapshot, verify=verify, tag=tag, states=states)


def _attach(table: Table, side: Table, *, check: bool) -> None:
    """Lay a sidecar's columns and marks over a table."""
    tie = side.manifests[0].sidecar_of
    assert tie is not None
    if check and not table.matches(tie):
        raise InputError(
            f"The sidecar {side.address} was made for other data than {table.address} holds now "
            f"({tie['rows']:,} rows then, {table.rows:,} now; or other values). Mark the data in a new sidecar."
        )
    table.columns.update(side.columns)
    table.shown = tuple(dict.fromkeys((*table.shown, *side.columns)))
    table.marks = {name: mark for name, mark in table.marks.items() if name not in side.columns} | side.marks
    table.manifests += side.manifests
    table.tags |= side.tags


def _location(volume: Volume) -> str:
    return str(volume.path) if isinstance(volume, LocalVolume) else volume.address


def _foreign(
    volume: Volume, format: Format, names: Sequence[str] | None, length: int | None, decode_cf: bool
) -> Table:
    from lumen_store.formats.foreign_table import open_foreign  # Stores of ours open sooner without it.

    found = open_foreign(volume, format, names, length, decode_cf=decode_cf)
    return Table(volume.address, _location(volume), format.NAME, None, **vars(found))
