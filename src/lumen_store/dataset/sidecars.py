"""What ties a sidecar to its data, and laying the one over the other."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

from lumen_store.core.errors import InputError, StoreChangedError
from lumen_store.core.links import Links
from lumen_store.core.marks import Json
from lumen_store.dataset.samples import can_sample, sample_digest, whole_digest
from lumen_store.dataset.table import Table
from lumen_store.format.columns import Facts
from lumen_store.format.manifest import damaged
from lumen_store.storage.codecs import checksum

_SAMPLED_COLUMNS = 8


@dataclass(frozen=True)
class Covered:
    """Digests of a column of the data, as it was when the sidecar put its own in its place."""

    stored: int | None
    values: int
    classes: int


@dataclass(frozen=True)
class Tie:
    """What a sidecar knows of its data. `docs/format.md` describes each key of `sidecar_of`."""

    rows: int
    samples: Mapping[str, str]
    parts: list[str] | None = None
    id: str | None = None
    commit: int | None = None
    covers: Mapping[str, Covered] = field(default_factory=dict)

    @classmethod
    def to(cls, table: Table) -> Tie:
        """Return the tie of a new sidecar: the data's length, samples of its widest columns, and its files."""
        names = [name for name in table.columns if name not in table.marks]
        names.sort(key=lambda name: -table.columns[name].facts.row_bytes)
        tie = cls(table.rows, {name: sample_digest(table, name) for name in names[:_SAMPLED_COLUMNS]})
        if table.parts:
            return replace(tie, parts=[_part_digest(part, names[0]) for part in table.parts])
        if table.manifests:
            return replace(tie, id=table.manifests[0].id, commit=table.manifests[0].commit)
        return tie

    @classmethod
    def from_json(cls, entry: Json | None, address: str) -> Tie:
        """Parse the `sidecar_of` of the sidecar at an address."""
        try:
            assert entry is not None
            covers = {name: Covered(**one) for name, one in entry.get("covers", {}).items()}
            ours = entry.get("parts"), entry.get("id"), entry.get("commit")
            return cls(entry["rows"], dict(entry["samples"]), *ours, covers)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(address, f"sidecar_of: {error!r}") from error

    def to_json(self) -> Json:
        """Return `sidecar_of`."""
        return {key: value for key, value in asdict(self).items() if value or key in ("rows", "samples")}

    def covering(self, table: Table, name: str) -> Tie:
        """Return the tie once the sidecar has a column in the place of the data's."""
        facts = table.columns[name].facts
        seen = Covered(facts.digest, whole_digest(table, name), _classes_digest(facts))
        return replace(self, covers={**self.covers, name: seen})

    def _changed_by_the_store(self, table: Table) -> set[str] | None:
        """Return the columns that the data has written since, if it is the very store that was tied."""
        if table.parts or not table.manifests or table.manifests[0].id != self.id:
            return None
        return {name for name, one in table.manifests[0].columns.items() if one.since > (self.commit or 0)}

    def has_changed(self, table: Table, name: str) -> bool:
        """Say whether a column has changed since the sidecar put its own in its place."""
        facts, seen = table.columns[name].facts, self.covers.get(name)
        if seen is None:  # The sidecar's came first, or is from a release that kept no digests.
            return name in (self._changed_by_the_store(table) or ())
        if seen.classes != _classes_digest(facts):
            return True
        is_stored_alike = facts.digest is not None and facts.digest == seen.stored
        return not is_stored_alike and whole_digest(table, name) != seen.values

    def difference(self, table: Table) -> str | None:
        """Say how a table differs from the data that was tied, if it does."""
        names, changed = list(self.samples), self._changed_by_the_store(table)
        if self.parts and table.parts and can_sample(table, names[0]):
            if problem := _other_parts(self.parts, table, names[0]):
                return problem
            if table.manifests:  # Stores of ours keep their id only with their rows in place.
                names = []
        elif changed is not None:
            names = [name for name in names if name in table.columns and name not in changed]
        same = (
            can_sample(table, name) and sample_digest(table, name) == self.samples[name] for name in names
        )
        if self.rows == table.rows and all(same):
            return None
        return f"{self.rows:,} rows then, {table.rows:,} now; or other values"


def attach(table: Table, side: Table, *, check: bool) -> None:
    """Lay a sidecar's columns and marks over a table."""
    if check:
        _require_fit(table, side)
    table.columns.update(side.columns)
    table.shown = tuple(dict.fromkeys((*table.shown, *side.columns)))
    table.marks = {name: mark for name, mark in table.marks.items() if name not in side.columns} | side.marks
    table.links = Links.joined([table.links.without(side.links.forgotten), side.links])
    table.manifests += side.manifests
    table.tags |= side.tags


def _require_fit(table: Table, side: Table) -> None:
    tie = Tie.from_json(side.manifests[0].sidecar_of, side.address)
    if difference := tie.difference(table):
        raise InputError(
            f"The sidecar {side.address} was made for other data than {table.address} holds now ({difference}). "
            "Mark the data in a new sidecar."
        )
    for name in side.columns:
        if name in table.columns and name not in side.marks and tie.has_changed(table, name):
            raise StoreChangedError(
                f"Column {name!r} of {table.address} has changed, and the sidecar {side.address} would hide that "
                f"with its own. To see both, call rename_column({side.address!r}, {name!r}, 'my_{name}'). "
                "Then make your corrections again, with update."
            )


def _other_parts(digests: list[str], table: Table, widest: str) -> str | None:
    if len(digests) != len(table.parts):
        return f"{len(digests):,} files then, {len(table.parts):,} now"
    for part, digest in zip(table.parts, digests, strict=True):
        if _part_digest(part, widest) != digest:
            return f"{part.address} is in the place of another file, or has other rows"
    return None


def _part_digest(part: Table, widest: str) -> str:
    if part.manifests:
        return f"{part.rows}:{part.manifests[0].id[:8]}"
    name = checksum(os.fsencode(os.path.basename(str(part.location))))
    return f"{part.rows}:{name:x}:{sample_digest(part, widest, 1)[:8]}"


def _classes_digest(facts: Facts) -> int:
    return zlib.crc32(json.dumps(facts.column.classes).encode())
