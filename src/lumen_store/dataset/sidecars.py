"""What ties a sidecar to its data, and laying the one over the other."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from lumen_store.core.errors import InputError, StoreChangedError
from lumen_store.core.links import Links
from lumen_store.core.marks import Json
from lumen_store.core.schema import MISSING_CLASS, Column
from lumen_store.dataset.absent import continued, missing_value, padded, with_room_for_gaps
from lumen_store.dataset.samples import can_sample, sample_digest, whole_digest
from lumen_store.dataset.table import SetIndex, Table
from lumen_store.format.columns import StoredColumn
from lumen_store.format.manifest import damaged
from lumen_store.storage.codecs import checksum

_SAMPLED_COLUMNS = 8


@dataclass(frozen=True)
class Covered:
    """Digests of a column of the data, as it was when the sidecar put its own in its place.

    Attributes:
        corrects: The sidecar's is a copy with some rows changed, so rows that are appended keep the data's values.
    """

    stored: int | None
    values: int
    classes: int
    corrects: bool = False


@dataclass(frozen=True)
class Tie:
    """What a sidecar knows of its data. `docs/format.md` describes each key of `sidecar_of`."""

    rows: int
    samples: Mapping[str, str]
    parts: list[str] | None = None
    id: str | None = None
    commit: int | None = None
    covers: Mapping[str, Covered] = field(default_factory=dict)
    index: SetIndex | None = None

    @classmethod
    def to(cls, table: Table) -> Tie:
        """Return the tie of a new sidecar: the data's length, samples of its widest columns, and its files."""
        names = [name for name in table.columns if name not in table.marks]
        names.sort(key=lambda name: -table.columns[name].facts.row_bytes)
        tie = cls(table.rows, {name: sample_digest(table, name) for name in names[:_SAMPLED_COLUMNS]})
        if table.parts:
            return replace(
                tie,
                parts=[_part_digest(part, names[0], part.rows) for part in table.parts],
                index=table.index,
            )
        if table.manifests:
            return replace(tie, id=table.manifests[0].id, commit=table.manifests[0].commit)
        return tie

    @classmethod
    def from_json(cls, entry: Json | None, address: str) -> Tie:
        """Parse the `sidecar_of` of the sidecar at an address."""
        try:
            assert entry is not None
            covers = {name: Covered(**one) for name, one in entry.get("covers", {}).items()}
            index = SetIndex(**entry["index"]) if "index" in entry else None
            ours = entry.get("parts"), entry.get("id"), entry.get("commit")
            return cls(entry["rows"], dict(entry["samples"]), *ours, covers, index)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(address, f"sidecar_of: {error!r}") from error

    def to_json(self) -> Json:
        """Return `sidecar_of`."""
        return {key: value for key, value in asdict(self).items() if value or key in ("rows", "samples")}

    def covering(self, table: Table, name: str, *, corrects: bool) -> Tie:
        """Return the tie once the sidecar has a column in the place of the data's."""
        facts = table.columns[name].facts
        values, classes = whole_digest(table, name, table.rows), _classes_digest(facts.column.classes)
        return replace(self, covers={**self.covers, name: Covered(facts.digest, values, classes, corrects)})

    def grown_to(self, table: Table) -> Tie:
        """Return the tie to the same data after an append."""
        tie = replace(Tie.to(table), commit=self.commit)
        for name in self.covers.keys() & table.columns.keys():
            if not self.has_changed(table, name):
                tie = tie.covering(table, name, corrects=self.covers[name].corrects)
        return replace(tie, covers={**self.covers, **tie.covers})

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
        if seen.classes not in _classes_digests(facts.column.classes):
            return True
        is_stored_alike = facts.digest is not None and facts.digest == seen.stored
        return not is_stored_alike and whole_digest(table, name, self.rows) != seen.values

    def difference(self, table: Table) -> str | None:
        """Say how a table differs from the data that was tied, if it does by more than an append."""
        if self.index is not None and self.index == table.index:
            return None
        names, changed = list(self.samples), self._changed_by_the_store(table)
        is_another = self.id is not None and changed is None
        other_rows = f"{self.rows:,} rows then, {table.rows:,} now; or other values"
        if self.parts and table.parts and can_sample(table, names[0]):
            if problem := _other_parts(self.parts, table, names[0]):
                return problem
            if table.manifests:  # Stores of ours keep their id only with their rows in place.
                names = []
        elif changed is not None:
            names = [name for name in names if name in table.columns and name not in changed]
        if table.rows < self.rows or (is_another and table.rows > self.rows):
            return other_rows
        same = (
            can_sample(table, name) and sample_digest(table, name, length=self.rows) == self.samples[name]
            for name in names
        )
        return None if all(same) else other_rows


def attach(table: Table, side: Table, *, check: bool) -> None:
    """Lay a sidecar's columns and marks over a table."""
    if check:
        _require_fit(table, side)
    table.beneath = replace(table, columns=dict(table.columns), manifests=list(table.manifests))
    for name, column in side.columns.items():
        table.columns[name] = column if side.rows == table.rows else _lengthened(table, side, name)
    table.shown = tuple(dict.fromkeys((*table.shown, *side.columns)))
    table.marks = {name: mark for name, mark in table.marks.items() if name not in side.columns} | side.marks
    table.links = Links.joined([table.links.without(side.links.forgotten), side.links])
    table.manifests += side.manifests
    table.tags |= side.tags


def _lengthened(table: Table, side: Table, name: str) -> StoredColumn:
    """Return a sidecar's column, with the rows that were appended to its data since."""
    stored, column = side.columns[name], side.columns[name].facts.column
    if (name in side.marks or name in side.links.copies) and column.dtype.kind == "i":
        return padded(name, stored, side.rows, table.rows, MISSING_CLASS)
    seen = Tie.from_json(side.manifests[0].sidecar_of, side.address).covers.get(name)
    owners = table.columns.get(name)
    if seen and seen.corrects and owners and _goes_on_as(column, owners.facts.column):
        return continued(stored, side.rows, table.rows, owners)
    wider = with_room_for_gaps(stored)
    if wider is None:
        raise InputError(
            f"{table.address} has new rows, and column {name!r} of the sidecar can't show that they have no value. "
            f"Call drop_column({side.address!r}, {name!r}), and add the column again for all rows."
        )
    return padded(name, wider, side.rows, table.rows, missing_value(wider.facts.column))


def _goes_on_as(column: Column, later: Column) -> bool:
    """Say whether a column's cells mean the same in a later form of it, to which an append may have added classes."""
    classes = column.classes or ()
    is_same_type = (column.dtype, column.shape, column.sparse) == (later.dtype, later.shape, later.sparse)
    return is_same_type and (later.classes or ())[: len(classes)] == classes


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
        rows_then = int(digest.partition(":")[0])
        rows = min(part.rows, rows_then) if part is table.parts[-1] else part.rows  # Only the last may grow.
        if _part_digest(part, widest, rows) != digest:
            return f"{part.address} is in the place of another file, or has other rows"
    return None


def _part_digest(part: Table, widest: str, rows: int) -> str:
    if part.manifests:
        return f"{rows}:{part.manifests[0].id[:8]}"
    name = checksum(os.fsencode(os.path.basename(str(part.location))))
    return f"{rows}:{name:x}:{sample_digest(part, widest, 1, length=rows)[:8]}"


def _classes_digest(classes: Sequence[str] | None) -> int:
    return zlib.crc32(json.dumps(classes).encode())


def _classes_digests(classes: Sequence[str] | None) -> Iterator[int]:
    """Yield the digest of some classes, and that of each list from which appends could have made them."""
    yield _classes_digest(classes)
    so_far = 0
    for place, name in enumerate(classes or ()):
        so_far = zlib.crc32(((", " if place else "[") + json.dumps(name)).encode(), so_far)
        yield zlib.crc32(b"]", so_far)
