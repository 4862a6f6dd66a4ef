"""Writes a Zarr store's files through a transaction."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from lumen_store.core.spans import Bytes, edges_of
from lumen_store.format.manifest import ATTRIBUTE
from lumen_store.format.protocol import Start
from lumen_store.format.records import CHECKSUMS
from lumen_store.format.zarr.metadata import ROOT, array_json, group_json, shard_name
from lumen_store.format.zarr.shards import EMPTY, ShardIndex
from lumen_store.storage.draft import Draft
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import PAGE
from lumen_store.storage.transaction import Transaction

_CACHE_LINE = 64


def start(transaction: Transaction, kind: Start) -> "ZarrSink":
    """Begin a change. A folder can't be replaced in one step, so an overwrite happens inside the old one."""
    return ZarrSink(transaction, keep=kind != "new")


class ZarrSink:
    """Stages each new column as a whole folder."""

    def __init__(self, transaction: Transaction, *, keep: bool) -> None:
        self._transaction = transaction
        self._keep = keep
        self._retired: dict[str, None] = {}
        self._freed: set[str] = set()
        self._groups: set[str] = set()
        self._inherited: set[str] = set()
        if not transaction.store.exists():
            transaction.start_anew()
            for group in (RESERVED, CHECKSUMS):
                transaction.create(f"{group}/{ROOT}", group_json({}))

    def array(self, path: str, spec: ArraySpec, existing: Layout | None) -> "_Shards":
        if existing is None:
            parent = str(PurePosixPath(path).parent)
            folder = path if parent in (".", RESERVED, CHECKSUMS) else parent
            if folder not in self._groups:
                if folder not in self._retired and folder not in self._freed:
                    self._transaction.require_free(folder)
                self._groups.add(folder)
                self._transaction.replace(folder)
                if folder != path:
                    self._transaction.create(f"{folder}/{ROOT}", group_json({}))
        inherits = existing is not None or path in self._inherited
        return _Shards(self._transaction, path, spec, existing, self._attributes(path) if inherits else {})

    def retire(self, node: str) -> None:
        self._retired[node] = None

    def rename(self, node: str, new: str, specs: Mapping[str, ArraySpec]) -> None:
        self._transaction.require_free(new)
        self._transaction.rename(node, new)
        self._freed.add(node)
        for path, spec in specs.items():  # The axes are named after the array.
            _describe(self._transaction, path, spec, self._attributes(node + path.removeprefix(new)))

    def inherit(self, path: str) -> None:
        self._inherited.add(path)

    def set_attributes(self, group: str, attributes: Mapping[str, object]) -> None:
        others = {} if group in self._groups else self._attributes(group)
        self._transaction.create(f"{group}/{ROOT}", group_json({**others, **attributes}))

    def finish(self, manifest: Mapping[str, object]) -> None:
        for folder in self._retired:
            if folder not in self._groups:
                self._transaction.remove(folder)
        others = self._attributes("") if self._keep else {}
        others.pop(ATTRIBUTE, None)
        self._transaction.create(ROOT, group_json({ATTRIBUTE: manifest, **others}))

    def abandon(self) -> None:
        """No file is held open."""

    def _attributes(self, path: str) -> dict[str, object]:
        """Return the attributes that other tools have given a node."""
        return dict(json.loads((self._transaction.store / path / ROOT).read_bytes()).get("attributes", {}))


def _describe(transaction: Transaction, path: str, spec: ArraySpec, attributes: dict[str, object]) -> None:
    transaction.create(
        f"{path}/{ROOT}", json.dumps(array_json(path, spec) | {"attributes": attributes}).encode()
    )


class _Shards:
    """Fills shard after shard: the index, a gap that aligns what follows, then the chunks end to end."""

    def __init__(
        self,
        transaction: Transaction,
        path: str,
        spec: ArraySpec,
        existing: Layout | None,
        attributes: dict[str, object],
    ) -> None:
        self._transaction, self._path, self._spec, self._existing = transaction, path, spec, existing
        self._attributes = attributes
        self._index = ShardIndex(spec.shard_chunks)
        self._number = -1
        self._draft: Draft | None = None
        self._entries = np.empty((0, 2), np.int64)

    def write(self, first: int, data: Bytes, lengths: Sequence[int], rows: int) -> None:
        while lengths:
            number, slot = divmod(first, self._spec.shard_chunks)
            draft = self._draft if self._draft and number == self._number else self._open(number)
            some = np.array(lengths[: self._spec.shard_chunks - slot])
            # The last chunk is rewritten where it is. A raw one only grows; a reader of a compressed one
            # finds that its checksum fails, and looks again.
            offset = self._free_from(slot) if self._spec.codec else self._raw_place(slot, draft)
            edges = edges_of(some)
            draft.write(offset, data[: edges[-1]])
            draft.extend(offset + int(edges[-1]))
            self._entries[slot : slot + len(some)] = np.column_stack((offset + edges[:-1], some))
            first, data, lengths = first + len(some), data[edges[-1] :], lengths[len(some) :]

    def finish(self, rows: int) -> None:
        self._close()
        _describe(self._transaction, self._path, replace(self._spec, rows=rows), self._attributes)

    def _first_offset(self) -> int:
        is_short = self._index.size + self._spec.chunk_bytes < 2 * PAGE
        return self._index.size + -self._index.size % (_CACHE_LINE if is_short else PAGE)

    def _free_from(self, slot: int) -> int:
        return int(self._entries[:slot].sum(axis=1).max(initial=self._first_offset()))

    def _raw_place(self, slot: int, draft: Draft) -> int:
        offset, length = self._entries[slot].tolist()
        return int(offset) if offset + length == draft.size else draft.size

    def _open(self, number: int) -> Draft:
        self._close()
        name, each = shard_name(self._path, self._spec, number), self._spec.shard_chunks
        self._number, self._entries = number, np.full((each, 2), EMPTY, np.int64)
        if (old := self._existing) is not None and number < len(old.names):
            mine = slice(number * each, (number + 1) * each)
            entries = np.column_stack((old.offsets[mine], old.lengths[mine]))
            self._entries[: len(entries)] = np.where(entries[:, 1:] > 0, entries, EMPTY)
            self._draft = self._transaction.edit(name)
        else:
            self._draft = self._transaction.create(name)
            self._draft.extend(self._first_offset())
        return self._draft

    def _close(self) -> None:
        if self._draft:
            self._draft.write(0, self._index.encode(self._entries))
