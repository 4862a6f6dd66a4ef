"""Writes a Zarr store's files through a transaction."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from lumen_store.errors import ExistsError
from lumen_store.formats.manifest import ATTRIBUTE, CHECKSUMS
from lumen_store.formats.zarr.metadata import ROOT, array_json, group_json, shard_name
from lumen_store.formats.zarr.shards import EMPTY, ShardIndex
from lumen_store.spans import Bytes, edges_of
from lumen_store.storage.draft import Draft
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import PAGE
from lumen_store.storage.transaction import Transaction


def start(transaction: Transaction, *, keep: bool) -> "ZarrSink":
    """Begin a change. A folder can't be replaced in one step, so an overwrite happens inside the old one."""
    return ZarrSink(transaction, keep)


class ZarrSink:
    """Stages each new column as a whole folder."""

    def __init__(self, transaction: Transaction, keep: bool) -> None:
        self._transaction = transaction
        self._keep = keep
        self._retired: dict[str, None] = {}
        self._groups: set[str] = set()
        if not transaction.store.exists():
            transaction.start_anew()
            for group in (RESERVED, CHECKSUMS):
                transaction.create(f"{group}/{ROOT}", group_json({}))

    def array(self, path: str, spec: ArraySpec, existing: Layout | None) -> "_Shards":
        if existing is None:
            parent = str(PurePosixPath(path).parent)
            folder = path if parent in (".", CHECKSUMS) else parent
            if folder not in self._groups:
                if folder not in self._retired and (self._transaction.store / folder).exists():
                    raise ExistsError(
                        f"{self._transaction.store / folder} is not a column of the store, and is in the way. "
                        "Move it, or choose another name for the column."
                    )
                self._groups.add(folder)
                self._transaction.replace(folder)
                if folder != path:
                    self._transaction.create(f"{folder}/{ROOT}", group_json({}))
        return _Shards(self._transaction, path, spec, existing)

    def retire(self, node: str) -> None:
        self._retired.update(dict.fromkeys((node, f"{CHECKSUMS}/{node}")))

    def finish(self, manifest: dict[str, Any]) -> None:
        for folder in self._retired:
            if folder not in self._groups:
                self._transaction.remove(folder)
        others = _attributes(self._transaction, ROOT) if self._keep else {}
        others.pop(ATTRIBUTE, None)
        self._transaction.create(ROOT, group_json({ATTRIBUTE: manifest, **others}))

    def abandon(self) -> None:
        """No file is held open."""


def _attributes(transaction: Transaction, name: str) -> dict[str, Any]:
    """Return the attributes that other tools have given a node."""
    return dict(json.loads((transaction.store / name).read_bytes()).get("attributes", {}))


class _Shards:
    """Fills shard after shard: the index, a gap up to the next page, then the chunks end to end."""

    def __init__(self, transaction: Transaction, path: str, spec: ArraySpec, existing: Layout | None) -> None:
        self._transaction, self._path, self._spec, self._existing = transaction, path, spec, existing
        self._index = ShardIndex(spec.shard_chunks)
        self._number = -1
        self._draft: Draft | None = None
        self._entries = np.empty((0, 2), np.int64)

    def write(self, first: int, data: Bytes, lengths: Sequence[int], rows: int) -> None:
        while lengths:
            number, slot = divmod(first, self._spec.shard_chunks)
            draft = self._draft if self._draft and number == self._number else self._open(number)
            some = np.array(lengths[: self._spec.shard_chunks - slot])
            offset, length = self._entries[slot].tolist()
            # A raw last chunk grows where it is. A compressed one is left for the readers who know it.
            if self._spec.codec or offset + length != draft.size:
                offset = draft.size
            edges = edges_of(some)
            draft.write(offset, data[: edges[-1]])
            draft.extend(offset + int(edges[-1]))
            self._entries[slot : slot + len(some)] = np.column_stack((offset + edges[:-1], some))
            first, data, lengths = first + len(some), data[edges[-1] :], lengths[len(some) :]

    def finish(self, rows: int) -> None:
        self._close()
        name = f"{self._path}/{ROOT}"
        document = array_json(self._path, replace(self._spec, rows=rows))
        if self._existing is not None:
            if rows == self._spec.rows:
                return
            document["attributes"] = _attributes(self._transaction, name)
        self._transaction.create(name, json.dumps(document).encode())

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
            self._draft.extend(self._index.size + -self._index.size % PAGE)
        return self._draft

    def _close(self) -> None:
        if self._draft:
            self._draft.write(0, self._index.encode(self._entries))
