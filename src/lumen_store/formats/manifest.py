"""The root attribute `lumen_store`: everything about a store but its rows."""

from __future__ import annotations

import json
import math
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from lumen_store.errors import CorruptStoreError, FormatError, InputError
from lumen_store.limits import MAX_COLUMNS, MAX_METADATA_BYTES
from lumen_store.schema import Bounds, Column, column_to_json, element_dtype, fixed_shape, is_variable
from lumen_store.storage.codecs import checksum
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec

ATTRIBUTE = "lumen_store"
FORMAT_VERSION = 1
CHECKSUMS = f"{RESERVED}/checksums"
COMPRESSIONS = (None, "lz4", "zstd", "gzip")

_MAX_SHARD_CHUNKS = 1 << 12
_NODE = re.compile(r"(?!__)\w([\w ().-]{0,58}[\w)])?")
_NOT_NODES = re.compile(rf"{RESERVED}|zarr\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


@dataclass
class ArrayRecord:
    """One array of a column.

    Attributes:
        stored_bytes: The bytes of its full chunks.
        digest: The CRC32C of the checksums of its full chunks.
        tail_checksum: The CRC32C of the first `tail_bytes` stored bytes of its partial last chunk.
    """

    rows: int
    chunk_rows: int
    shard_chunks: int
    stored_bytes: int = 0
    digest: int = 0
    tail_checksum: int = 0
    tail_bytes: int = 0


@dataclass
class ColumnRecord:
    """One column. `generation` is the commit that created it; appends leave it alone."""

    name: str
    node: str
    generation: int
    column: Column
    compression: str | None
    bounds: Bounds
    arrays: dict[str, ArrayRecord]
    unknown: dict[str, Any] = field(default_factory=dict)

    def path(self, part: str) -> str:
        """Return where an array is in the store."""
        return self.node if part == "data" else f"{self.node}/{part}"

    def spec(self, part: str, gzip_codec: str) -> ArraySpec:
        """Return how an array is stored."""
        dtype, cell = array_types(self.column)[part]
        codec = {None: None, "lz4": "blosc", "zstd": "zstd", "gzip": gzip_codec}[self.compression]
        array = self.arrays[part]
        return ArraySpec(
            dtype.newbyteorder("<"), array.rows, cell, array.chunk_rows, codec, array.shard_chunks
        )


def array_types(column: Column) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
    """Return the type and cell shape of each array that a column is stored in."""
    if not is_variable(column):
        return {"data": (column.dtype, fixed_shape(column))}
    index = np.dtype(np.int64)
    shapes = {"shapes": (index, (len(column.shape),))} if len(column.shape) > 1 else {}
    return {"values": (element_dtype(column), ()), "offsets": (index, ()), **shapes}


def checksum_array(path: str, spec: ArraySpec) -> tuple[str, ArraySpec]:
    """Return the path and form of the array that holds the checksums of an array's full chunks."""
    full = min(spec.chunks, spec.rows // spec.chunk_rows)
    return f"{CHECKSUMS}/{path}", ArraySpec(np.dtype("<u4"), full, (), 1024, None, 128)


def node_key(node: str) -> str:
    """Return what a node's name is to a file system that ignores case and Unicode form."""
    return unicodedata.normalize("NFKC", node).casefold()


def _is_node(name: object) -> bool:
    return isinstance(name, str) and bool(_NODE.fullmatch(name)) and not _NOT_NODES.fullmatch(name)


def node_name(name: str, taken: set[str]) -> str:
    """Return `name`, or a name like it, that any file system takes and whose `node_key` is not taken."""
    stem = name if _is_node(name) else re.sub(r"\W+", "_", name)[:48].strip("_")
    node, number = stem, 1
    while not _is_node(node) or node_key(node) in taken:
        node, number = (
            f"{re.sub(r'[^0-9A-Za-z]+', '_', stem)[:48].strip('_') or 'column'}_{number}",
            number + 1,
        )
    return node


@dataclass
class Manifest:
    """A store as of one commit. `id` is drawn when the store is created or overwritten."""

    id: str = field(default_factory=lambda: os.urandom(16).hex())
    commit: int = 0
    rows: int = 0
    chunk_rows: int = 1
    columns: dict[str, ColumnRecord] = field(default_factory=dict)
    marks: dict[str, dict[str, Any]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    sidecar_of: dict[str, Any] | None = None
    unknown: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Return the root attribute."""
        known = self._known()
        document = {**known, "checksum": _checksum(known), **self.unknown}
        for entry, record in zip(document["columns"], self.columns.values(), strict=True):
            entry.update(record.unknown)
        if (size := len(json.dumps(document))) > MAX_METADATA_BYTES - (1 << 16):
            raise InputError(
                f"The metadata would take {size:,} bytes; the limit is {MAX_METADATA_BYTES:,}. "
                "Keep large attrs in a file of their own, and make a column with very many classes text."
            )
        return document

    def _known(self) -> dict[str, Any]:
        # The id and the commit come first, because readers watch the first page of a Zarr store's root.
        return {
            "format_version": FORMAT_VERSION,
            "id": self.id,
            "commit": self.commit,
            "required_features": [],
            "rows": self.rows,
            "chunk_rows": self.chunk_rows,
            "columns": [_column_to_json(record) for record in self.columns.values()],
            "marks": self.marks,
            "attrs": self.attrs,
            "provenance": self.provenance,
            "sidecar_of": self.sidecar_of,
        }

    @classmethod
    def from_json(cls, document: Any, address: str) -> Manifest:
        """Parse and check a root attribute."""
        try:
            version, features = _count(document["format_version"], 1), document["required_features"]
            if version > FORMAT_VERSION or features:
                needs = (
                    f"format version {version}" if version > FORMAT_VERSION else f"the features {features}"
                )
                raise FormatError(
                    f"{address} uses {needs}, which this release can't read: upgrade lumen-store."
                )
            if len(document["columns"]) > MAX_COLUMNS:
                raise FormatError(
                    f"{address} has {len(document['columns']):,} columns; the limit is {MAX_COLUMNS:,}."
                )
            rows = _count(document["rows"])
            records = [_column_from_json(entry, rows, address) for entry in document["columns"]]
            manifest = cls(
                _typed(document["id"], str),
                _count(document["commit"]),
                rows,
                _count(document["chunk_rows"], 1),
                {record.name: record for record in records},
                {name: _typed(mark, dict) for name, mark in document["marks"].items()},
                _typed(document["attrs"], dict),
                _typed(document["provenance"], dict),
                _typed(document["sidecar_of"], dict | None),
            )
            known = manifest._known()
            if _checksum(known) != document["checksum"]:
                raise ValueError("checksum mismatch")
            for name, mark in manifest.marks.items():
                _count(mark["rows"]), _typed(mark["kind"], str), manifest.columns[name]
        except FormatError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise damaged(address, f"{type(error).__name__}: {error}") from error
        manifest.unknown = _without(document, [*known, "checksum"])
        return manifest


def damaged(address: str, reason: object) -> CorruptStoreError:
    """Return the error for metadata that can't be used."""
    return CorruptStoreError(
        f"{address}: the store's metadata is damaged or was edited ({reason}). "
        "Restore it from a copy, or delete the store and convert its source again."
    )


def _checksum(known: dict[str, Any]) -> int:
    return checksum(json.dumps(known, sort_keys=True, separators=(",", ":"), allow_nan=False).encode())


def _without(document: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: document[key] for key in sorted(document.keys() - set(keys))}


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind}, found {type(value).__name__}")
    return value


def _count(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 1 << 62:
        raise ValueError(f"expected a whole number from {least}, found {value!r:.40}")
    return value


def _column_to_json(record: ColumnRecord) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return int(value.astype(np.int64))
        return str(value) if isinstance(value, float) and math.isinf(value) else value

    bounds = record.bounds
    return {
        "name": record.name,
        "node": record.node,
        "generation": record.generation,
        **column_to_json(record.column),
        "compression": record.compression,
        "min": plain(bounds.min),
        "max": plain(bounds.max),
        "max_shape": list(bounds.max_shape),
        "max_size": bounds.max_size,
        "arrays": {part: dict(vars(array)) for part, array in record.arrays.items()},
    }


def _column_from_json(entry: dict[str, Any], rows: int, address: str) -> ColumnRecord:
    dtype = _typed(entry["dtype"], str)
    column = Column(dtype, entry["shape"], classes=entry["classes"], channel_axis=entry["channel_axis"])

    def bound(value: Any) -> Any:
        if value is None or (kind := element_dtype(column).kind) not in "fMm":
            return _typed(value, int | None)
        return float(value) if kind == "f" else np.int64(value).astype(column.dtype)

    if not _is_node(entry["node"]) or entry["compression"] not in COMPRESSIONS:
        raise ValueError(f"column {entry['name']!r:.80} has no valid node or compression")
    names = asdict(ArrayRecord(0, 0, 0))
    record = ColumnRecord(
        _typed(entry["name"], str),
        entry["node"],
        _count(entry["generation"]),
        column,
        entry["compression"],
        Bounds(
            bound(entry["min"]),
            bound(entry["max"]),
            tuple(map(_count, entry["max_shape"])),
            _count(entry["max_size"]),
        ),
        {
            part: ArrayRecord(*(_count(entry["arrays"][part][key]) for key in names))
            for part in array_types(column)
        },
    )
    for part, array in record.arrays.items():
        expected = {"values": array.rows, "offsets": rows + 1}.get(part, rows)
        if array.rows != expected or not array.chunk_rows or not 0 < array.shard_chunks <= _MAX_SHARD_CHUNKS:
            raise ValueError(f"the array {record.path(part)!r} does not fit the store")
        record.spec(part, "gzip").check_limits(f"{address}: column {record.name!r}")
    record.unknown = _without(entry, _column_to_json(record))
    return record
