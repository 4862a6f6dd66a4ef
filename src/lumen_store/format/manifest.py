"""The root attribute `lumen_store`: everything about a store but its rows."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any

from lumen_store.core.errors import CorruptStoreError, FormatError, InputError
from lumen_store.core.limits import MAX_COLUMNS, MAX_METADATA_BYTES
from lumen_store.core.links import Links
from lumen_store.core.marks import Mark, mark_from_json
from lumen_store.format.protocol import Document
from lumen_store.format.records import ColumnRecord, checksums_of, count, typed
from lumen_store.storage.codecs import checksum

ATTRIBUTE = "lumen_store"
FORMAT_VERSION = 1

_FEATURES = ("links", "sparse", "tags")


def new_id() -> str:
    """Return the id of a store whose rows have new numbers."""
    return os.urandom(16).hex()


@dataclass
class Manifest:
    """A store as of one commit.

    Attributes:
        id: Drawn anew whenever the rows get other numbers: on creating, overwriting and deleting rows.
        tags: Earlier states of the store. Their columns' nodes say where the data is now.
        kept: By node, the replaced columns that tags still need.
    """

    id: str = field(default_factory=new_id)
    commit: int = 0
    rows: int = 0
    chunk_rows: int = 1
    columns: dict[str, ColumnRecord] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    sidecar_of: Document | None = None
    tags: dict[str, Manifest] = field(default_factory=dict)
    kept: dict[str, ColumnRecord] = field(default_factory=dict)
    unknown: Document = field(default_factory=dict)
    links: Links = field(default_factory=Links)

    def stored(self) -> dict[str, ColumnRecord]:
        """Return all columns that have data in the store, by node."""
        return {record.node: record for record in self.columns.values()} | self.kept

    def nodes(self) -> list[str]:
        """Return all nodes that hold the columns and their checksums."""
        return [one for node in self.stored() for one in (node, checksums_of(node))]

    def tagged(self) -> dict[str, list[ColumnRecord]]:
        """Return the tags' columns, by the node that has their data."""
        found: dict[str, list[ColumnRecord]] = {}
        for record in (one for tag in self.tags.values() for one in tag.columns.values()):
            found.setdefault(record.node, []).append(record)
        return found

    def copy(self) -> Manifest:
        """Return a manifest that can be changed without changing this one."""
        return replace(
            self,
            columns={name: record.copy() for name, record in self.columns.items()},
            marks=dict(self.marks),
            attrs=dict(self.attrs),
            provenance=dict(self.provenance),
            tags={name: tag.copy() for name, tag in self.tags.items()},
            kept={node: record.copy() for node, record in self.kept.items()},
        )

    def untagged(self) -> Manifest:
        """Return the current state alone. It shares its records with this one."""
        return replace(self, tags={}, kept={}, unknown={})

    def to_json(self) -> Document:
        """Return the root attribute."""
        known = _known(self)
        document = {**known, "checksum": checksum(_canonical(known)), **self.unknown}
        for entry, record in zip(known["columns"], self.columns.values(), strict=True):
            entry.update(record.unchecked_json())
        if (size := len(json.dumps(document))) > MAX_METADATA_BYTES - (1 << 16):
            raise InputError(
                f"The metadata would take {size:,} bytes; the limit is {MAX_METADATA_BYTES:,}. "
                "Keep large attrs in a file of their own, and make a column with very many classes text."
            )
        return document

    def to_checked_json(self, address: str, before: Manifest | None) -> Document:
        """Return the root attribute, having parsed what differs from `before`, so that no reader will refuse it."""
        old = before.columns if before and before.rows == self.rows else {}
        new = {
            name: one
            for name, one in self.columns.items()
            if self.tags or name in self.marks or one != old.get(name)
        }
        Manifest.from_json(replace(self, columns=new).to_json(), address)
        return self.to_json()

    @classmethod
    def from_json(cls, document: Document, address: str) -> Manifest:
        """Parse and check a root attribute."""
        try:
            _require_readable(document, address)
            manifest = cls._from_state(document, document, address)
            for entry in document["tags"] if "tags" in document["required_features"] else ():
                manifest.tags[typed(entry["name"], str)] = cls._from_state(entry, document, address)
            for entry in document["kept"] if manifest.tags else ():
                record = ColumnRecord.from_json(entry, address, may_be_kept=True)
                manifest.kept[record.node] = record
            known = _with_marks_as_written(_known(manifest), document)
            if checksum(_canonical(known)) != document["checksum"]:
                raise ValueError("checksum mismatch")
            stored = manifest.stored()
            if any(
                one.rows > stored[one.node].rows
                for tag in manifest.tags.values()
                for one in tag.columns.values()
            ):
                raise ValueError("a tag has more rows than are stored")
        except FormatError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise damaged(address, f"{type(error).__name__}: {error}") from error
        manifest.unknown = {key: document[key] for key in sorted(document.keys() - {*known, "checksum"})}
        return manifest

    @classmethod
    def _from_state(cls, state: Document, root: Document, address: str) -> Manifest:
        if len(state["columns"]) > MAX_COLUMNS:
            raise FormatError(
                f"{address} has {len(state['columns']):,} columns; the limit is {MAX_COLUMNS:,}."
            )
        records = [
            ColumnRecord.from_json(one, address, may_be_kept=state is not root) for one in state["columns"]
        ]
        manifest = cls(
            typed(root["id"], str),
            count(state["commit"]),
            count(state["rows"]),
            count(state["chunk_rows"], 1),
            {record.name: record for record in records},
            {name: mark_from_json(mark) for name, mark in state["marks"].items()},
            typed(state["attrs"], dict),
            typed(state["provenance"], dict),
            None if root["sidecar_of"] is None else typed(root["sidecar_of"], dict),
        )
        if misfits := [one.node for one in records if one.rows != manifest.rows]:
            raise ValueError(f"the array {misfits[0]!r} does not fit the store")
        if lost := manifest.marks.keys() - manifest.columns.keys():
            raise ValueError(f"the marks {sorted(lost)} have no column")
        has_links = "links" in root["required_features"] and "links" in state
        manifest.links = Links.from_json(state["links"]) if has_links else Links.of(manifest.marks.values())
        return manifest


def _known(manifest: Manifest) -> Document:
    # The id and the commit come first, because readers watch the first page of a Zarr store's root.
    known = {
        "format_version": FORMAT_VERSION,
        "id": manifest.id,
        **_state(manifest),
        "sidecar_of": manifest.sidecar_of,
    }
    features = ["sparse"] if any(one.column.sparse for one in manifest.stored().values()) else []
    if any(_has_own_links(state) for state in (manifest, *manifest.tags.values())):
        features.append("links")
    if not manifest.tags:
        return known | {"required_features": features}
    return known | {
        "required_features": [*features, "tags"],
        "tags": [{"name": name, **_state(tag)} for name, tag in manifest.tags.items()],
        "kept": [record.to_json() for record in manifest.kept.values()],
    }


def _has_own_links(manifest: Manifest) -> bool:
    """Say whether the links are other than those that the marks show."""
    return manifest.links != Links.of(manifest.marks.values())


def _state(manifest: Manifest) -> Document:
    state = {
        "commit": manifest.commit,
        "rows": manifest.rows,
        "chunk_rows": manifest.chunk_rows,
        "columns": [record.to_json() for record in manifest.columns.values()],
        "marks": {name: mark.to_stored_json() for name, mark in manifest.marks.items()},
        "attrs": manifest.attrs,
        "provenance": manifest.provenance,
    }
    return state | {"links": manifest.links.to_json()} if _has_own_links(manifest) else state


def _with_marks_as_written(known: Document, document: Document) -> Document:
    """Return what the checksum covers. A mark's JSON can be spelled in several ways, and it covers that one."""
    known["marks"] = document["marks"]
    for place, tag in enumerate(known.get("tags", ())):
        tag["marks"] = document["tags"][place]["marks"]
    return known


def _require_readable(document: Document, address: str) -> None:
    version = count(document["format_version"], 1)
    features = [one for one in document["required_features"] if one not in _FEATURES]
    if version > FORMAT_VERSION or features:
        needs = f"format version {version}" if version > FORMAT_VERSION else f"the features {features}"
        raise FormatError(f"{address} uses {needs}, which this release can't read: upgrade lumen-store.")


def damaged(address: str, reason: object) -> CorruptStoreError:
    """Return the error for metadata that can't be used."""
    return CorruptStoreError(
        f"{address}: the store's metadata is damaged or was edited ({reason}). "
        "Restore it from a copy, or delete the store and convert its source again."
    )


def _canonical(known: Document) -> bytes:
    return json.dumps(known, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()
