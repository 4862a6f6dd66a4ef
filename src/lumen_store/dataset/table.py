"""An open store, or many, with any sidecar: columns of one length."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lumen_store.core.errors import InputError, StoreChangedError
from lumen_store.core.links import Links
from lumen_store.core.marks import Mark
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import require_columns
from lumen_store.core.spans import Array, Index, edges_of
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.format.manifest import FORMAT_VERSION, Manifest
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage import system
from lumen_store.storage.codecs import checksum
from lumen_store.storage.context import STREAMING
from lumen_store.storage.volume import LocalVolume, Volume

_SAMPLED_ROWS = 8
_SAMPLED_COLUMNS = 8
_HASHED_BYTES = 8 << 20  # At a time.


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
        coordinates: Reads the arrays of another tool's file that label the axes of its cells.
        parts: The stores that it joins, if it is a set.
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
    coordinates: Callable[[], dict[str, Array]] = dict
    parts: Sequence[Table] = ()
    links: Links = field(default_factory=Links)

    @property
    def is_sidecar(self) -> bool:
        """Whether it is, or has, a sidecar."""
        return any(one.sidecar_of for one in self.manifests)

    @property
    def _joins_foreign_files(self) -> bool:
        return bool(self.parts) and self.format_version is None

    def masks_of(self, image: str) -> tuple[str, ...]:
        """Return the columns that `convert` stored as the masks of a column of images."""
        masks = recorded_masks(self.provenance)
        return () if image in masks else tuple(name for name in masks if name in self.columns)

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

    def sample_digest(self, name: str, count: int = _SAMPLED_ROWS) -> str:
        """Return a hash of a few rows of a column, which a copy in any format shares."""
        import hashlib

        rows = np.unique(np.linspace(0, self.rows - 1, min(self.rows, count)).astype(np.int64))
        return hashlib.sha256(self._sample(name, rows)).hexdigest()[:16]

    def whole_digest(self, name: str) -> int:
        """Return a checksum of all of a column's values, which a copy in any format shares."""
        step = max(1, int(_HASHED_BYTES / max(self.columns[name].facts.row_bytes, 8)))
        digest = 0
        for start in range(0, self.rows, step):
            digest = zlib.crc32(self._sample(name, np.arange(start, min(start + step, self.rows))), digest)
        return digest

    def covered(self, name: str, tie: Mapping[str, Any]) -> dict[str, Any]:
        """Return a sidecar's tie to this table, once the sidecar has a column in the place of `name`."""
        facts = self.columns[name].facts
        seen = {"stored": facts.digest, "values": self.whole_digest(name), "classes": _classes_digest(facts)}
        return {**tie, "covers": {**tie.get("covers", {}), name: seen}}

    def _has_changed(self, name: str, tie: Mapping[str, Any]) -> bool:
        """Say whether a column has changed since a sidecar put its own in its place."""
        facts, seen = self.columns[name].facts, tie.get("covers", {}).get(name)
        if seen is None:  # The sidecar's came first, or is from a release that kept no digests.
            is_same_store = not self.parts and self.manifests and self.manifests[0].id == tie.get("id")
            return bool(is_same_store and self.manifests[0].columns[name].since > tie["commit"])
        if seen["classes"] != _classes_digest(facts):
            return True
        is_stored_alike = facts.digest is not None and facts.digest == seen["stored"]
        return not is_stored_alike and self.whole_digest(name) != seen["values"]

    def _sample(self, name: str, rows: Index) -> bytes:
        """Return the stored values of some rising rows."""
        if self._joins_foreign_files:  # Each may store them in its own way.
            edges = edges_of(np.array([part.rows for part in self.parts], np.int64))
            owners = np.searchsorted(edges, rows, "right") - 1
            return b"".join(
                self.parts[owner]._sample(name, rows[owners == owner] - edges[owner])
                for owner in np.unique(owners)
            )
        cells = (self.undecoded.get(name) or self.columns[name]).sample(rows, STREAMING)
        values = cells.values if isinstance(cells, Ragged) else cells
        if values.dtype.kind in "TO":
            return b"".join(
                cell.encode() if isinstance(cell, str) else cell for cell in values.reshape(-1).tolist()
            )
        return values.astype(values.dtype.newbyteorder("<")).tobytes()

    def _can_sample(self, name: str) -> bool:
        if self._joins_foreign_files:
            return all(part._can_sample(name) for part in self.parts)
        return name in self.columns or name in self.undecoded

    def fingerprint(self) -> dict[str, Any]:
        """Return what ties a sidecar to this data: its length, samples of its widest columns, and its files."""
        names = [name for name in self.columns if name not in self.marks]
        names.sort(key=lambda name: -self.columns[name].facts.row_bytes)
        found = {
            "rows": self.rows,
            "samples": {name: self.sample_digest(name) for name in names[:_SAMPLED_COLUMNS]},
        }
        if self.parts:
            return found | {"parts": [part._part_digest(names[0]) for part in self.parts]}
        return found | (
            {"id": self.manifests[0].id, "commit": self.manifests[0].commit} if self.manifests else {}
        )

    def _part_digest(self, widest: str) -> str:
        if self.manifests:
            return f"{self.rows}:{self.manifests[0].id[:8]}"
        name = checksum(os.fsencode(os.path.basename(str(self.location))))
        return f"{self.rows}:{name:x}:{self.sample_digest(widest, 1)[:8]}"

    def attach(self, side: Table, *, check: bool) -> None:
        """Lay a sidecar's columns and marks over this table."""
        tie = side.manifests[0].sidecar_of
        assert tie is not None
        if check and (difference := self._difference(tie)):
            raise InputError(
                f"The sidecar {side.address} was made for other data than {self.address} holds now ({difference}). "
                "Mark the data in a new sidecar."
            )
        for name in side.columns:
            if check and name in self.columns and name not in side.marks and self._has_changed(name, tie):
                raise StoreChangedError(
                    f"Column {name!r} of {self.address} has changed, and the sidecar {side.address} would hide that "
                    f"with its own. To see both, call rename_column({side.address!r}, {name!r}, 'my_{name}'). "
                    "Then make your corrections again, with update."
                )
        self.columns.update(side.columns)
        self.shown = tuple(dict.fromkeys((*self.shown, *side.columns)))
        self.marks = {
            name: mark for name, mark in self.marks.items() if name not in side.columns
        } | side.marks
        self.links = Links.joined([self.links.without(side.links.forgotten), side.links])
        self.manifests += side.manifests
        self.tags |= side.tags

    def _difference(self, fingerprint: Mapping[str, Any]) -> str | None:
        samples, then = fingerprint["samples"], fingerprint.get("parts")
        if then and self.parts and self._can_sample(widest := next(iter(samples))):
            if len(then) != len(self.parts):
                return f"{len(then):,} files then, {len(self.parts):,} now"
            for part, digest in zip(self.parts, then, strict=True):
                if part._part_digest(widest) != digest:
                    return f"{part.address} is in the place of another file, or has other rows"
            if self.manifests:  # Stores of ours keep their id only with their rows in place.
                samples = {}
        elif self.manifests and (manifest := self.manifests[0]).id == fingerprint.get("id"):
            # The store itself has since changed the other columns, and kept its rows in place.
            unchanged = {name for name, one in manifest.columns.items() if one.since <= fingerprint["commit"]}
            samples = {name: digest for name, digest in samples.items() if name in unchanged}
        if fingerprint["rows"] == self.rows and all(
            self._can_sample(name) and self.sample_digest(name) == digest for name, digest in samples.items()
        ):
            return None
        return f"{fingerprint['rows']:,} rows then, {self.rows:,} now; or other values"


def recorded_masks(provenance: Mapping[str, Any]) -> list[str]:
    """Return the columns of masks that a provenance names, or that of the store that was copied."""
    if "masks" in provenance or not isinstance(provenance.get("from"), Mapping):
        return list(provenance.get("masks", ()))
    return recorded_masks(provenance["from"])


def _classes_digest(facts: Facts) -> int:
    return zlib.crc32(json.dumps(facts.column.classes).encode())


def table_of(snapshot: Snapshot, *, verify: bool = False) -> Table:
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
