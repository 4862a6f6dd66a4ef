"""An open store, or many, with any sidecar: columns of one length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.core.links import Links
from lumen_store.core.marks import Mark
from lumen_store.core.roles import recorded
from lumen_store.core.schema import Column, require_columns
from lumen_store.format.columns import StoredColumn
from lumen_store.format.manifest import FORMAT_VERSION, Manifest
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage import system
from lumen_store.storage.volume import LocalVolume, Volume


@dataclass(frozen=True)
class SetIndex:
    """The `rows` of each file of a set, and the `attrs` that they agree on, as of a `stamp` of all their times."""

    stamp: str
    rows: list[int]
    attrs: list[str]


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
        undecoded: With `decode_cf`, the arrays as they are stored, so that a sidecar fits either way.
        grid: Reads a digest of the coordinates along a column's cells, which only another tool's file has.
        unjoinable: Why its rows can't be followed by those of another file, if they can't.
        parts: The stores that it joins, if it is a set.
        beneath: The data without its sidecar, if it has one.
        form: Equal for another tool's files that hold alike arrays. Empty where that takes reading their values.
        index: What opens a set again without reading each file.
    """

    address: str
    location: str | tuple[str, ...]
    format: str
    format_version: int | None
    rows: int
    columns: dict[str, StoredColumn]
    shown: tuple[str, ...]
    attrs: dict[str, Any]
    marks: dict[str, Mark] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    manifests: list[Manifest] = field(default_factory=list)
    tags: dict[str, Manifest] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    undecoded: dict[str, StoredColumn] = field(default_factory=dict)
    grid: Callable[[Column], str] = lambda column: ""
    unjoinable: str = ""
    parts: Sequence[Table] = ()
    links: Links = field(default_factory=Links)
    beneath: Table | None = None
    form: str = ""
    index: SetIndex | None = None

    @property
    def is_sidecar(self) -> bool:
        """Whether it is, or has, a sidecar."""
        return any(one.sidecar_of for one in self.manifests)

    def stored_with(self, image: str, role: str) -> tuple[str, ...]:
        """Return the columns that `convert` stored with a column of images, in one of the `ROLES`."""
        if image in recorded(self.provenance, "masks"):
            return ()
        return tuple(name for name in recorded(self.provenance, role) if name in self.columns)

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


def recorded_masks(provenance: Mapping[str, Any]) -> list[str]:
    """Return the columns of masks that a provenance names, or that of the store that was copied."""
    if "masks" in provenance or not isinstance(provenance.get("from"), Mapping):
        return list(provenance.get("masks", ()))
    return recorded_masks(provenance["from"])


def table_of(snapshot: Snapshot, *, verify: bool | None = None) -> Table:
    """Return a store of ours."""
    volume, manifest = snapshot.volume, snapshot.manifest
    stored = {name: snapshot.column(record, verify=verify) for name, record in manifest.columns.items()}
    return Table(
        volume.address,
        location_of(volume),
        snapshot.format.NAME,
        FORMAT_VERSION,
        manifest.rows,
        stored,
        tuple(stored),
        manifest.attrs,
        dict(manifest.marks),
        manifest.provenance,
        [manifest],
        dict(manifest.tags),
        links=manifest.links,
    )


def location_of(volume: Volume) -> str:
    """Return where a store is, from any working folder."""
    return str(volume.path) if isinstance(volume, LocalVolume) else volume.address
