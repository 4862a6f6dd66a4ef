"""What the root attribute says of one column, and where the column's arrays are."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from lumen_store.core.ragged import index_dtype
from lumen_store.core.schema import (
    Bounds,
    Column,
    Meaning,
    column_to_json,
    element_dtype,
    fixed_shape,
    is_variable,
    meaning_of,
    sparse_width,
    with_meaning,
)
from lumen_store.core.spans import DType
from lumen_store.format.protocol import Document
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec

T = TypeVar("T")

CHECKSUMS = f"{RESERVED}/checksums"
COMPRESSIONS = (None, "lz4", "zstd", "gzip")

_ANNDATA_NAMES = {"values": "data", "indices": "indices", "offsets": "indptr"}
_MAX_SHARD_CHUNKS = 1 << 12
_NODE = re.compile(r"(?!__)\w([\w ().-]{0,58}[\w)])?")
_NOT_NODES = re.compile(rf"{RESERVED}|zarr\.json|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_KEPT_NODE = re.compile(rf"{RESERVED}/kept-\d{{1,20}}-\d{{1,6}}")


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
    """One column. Appends change only its bounds, its arrays and its classes.

    Attributes:
        generation: The commit that put its chunks where they are.
        since: The commit from which this name has had these values. A compaction leaves it as it is.
        created: The commit that added the column. Updates and renames leave it as it is.
        unknown: Keys that a later release has written.
    """

    name: str
    node: str
    generation: int
    since: int
    created: int
    column: Column
    compression: str | None
    bounds: Bounds
    arrays: dict[str, ArrayRecord]
    unknown: dict[str, object] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        """How many cells it has."""
        return self.arrays["data"].rows if "data" in self.arrays else self.arrays["offsets"].rows - 1

    def path(self, part: str) -> str:
        """Return where an array is in the store."""
        if part == "data":
            return self.node
        return f"{self.node}/{_ANNDATA_NAMES[part] if self.column.sparse else part}"

    def sparse_attributes(self) -> dict[str, object]:
        """Return the attributes by which AnnData knows a sparse column's group."""
        shape = [self.rows, sparse_width(self.column)]
        return {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape}

    def spec(self, part: str, gzip_codec: str) -> ArraySpec:
        """Return how an array is stored."""
        dtype, cell = array_types(self.column)[part]
        codec = {None: None, "lz4": "blosc", "zstd": "zstd", "gzip": gzip_codec}[self.compression]
        array = self.arrays[part]
        return ArraySpec(
            dtype.newbyteorder("<"), array.rows, cell, array.chunk_rows, codec, array.shard_chunks
        )

    def checksum_array(self, part: str) -> tuple[str, ArraySpec]:
        """Return the path and form of the array that holds the checksums of an array's full chunks."""
        spec = self.spec(part, "gzip")
        path = checksums_of(self.node) + self.path(part).removeprefix(self.node)
        return path, ArraySpec(
            np.dtype("<u4"), min(spec.chunks, spec.rows // spec.chunk_rows), (), 1024, None, 128
        )

    def copy(self) -> ColumnRecord:
        """Return a record that can be changed without changing this one."""
        return replace(self, arrays={part: replace(array) for part, array in self.arrays.items()})

    def to_json(self) -> Document:
        """Return the keys that the root attribute's checksum covers."""
        bounds = self.bounds
        return {
            "name": self.name,
            "node": self.node,
            "generation": self.generation,
            **column_to_json(self.column),
            "compression": self.compression,
            "min": _bound_to_json(bounds.min),
            "max": _bound_to_json(bounds.max),
            "max_shape": list(bounds.max_shape),
            "max_size": bounds.max_size,
            "arrays": {part: dict(vars(array)) for part, array in self.arrays.items()},
        }

    def unchecked_json(self) -> dict[str, object]:
        """Return the other keys, which release 1.0 keeps without reading them."""
        earlier = {"since": self.since, "created": self.created}
        entry = self.unknown | {key: commit for key, commit in earlier.items() if commit != self.generation}
        if meaning := meaning_of(self.column).to_json():
            entry["meaning"] = meaning
        return entry

    @classmethod
    def from_json(cls, entry: Document, address: str, *, may_be_kept: bool) -> ColumnRecord:
        """Parse a column's entry. What is malformed raises a built-in error."""
        classes = entry["classes"]
        column = _column(
            typed(entry["dtype"], str),
            tuple(entry["shape"]),
            None if classes is None else tuple(typed(classes, list)),
            entry["channel_axis"],
            typed(entry.get("sparse", False), bool),
        )
        if "meaning" in entry:
            column = with_meaning(column, Meaning.from_json(typed(entry["meaning"], dict)))
        node = entry["node"]
        if (
            not (_is_node(node) or (may_be_kept and is_kept(node)))
            or entry["compression"] not in COMPRESSIONS
        ):
            raise ValueError(f"column {entry['name']!r:.80} has no valid node or compression")
        record = cls(
            typed(entry["name"], str),
            node,
            count(entry["generation"]),
            count(entry.get("since", entry["generation"])),
            count(entry.get("created", entry["generation"])),
            column,
            entry["compression"],
            Bounds(
                _bound_from_json(entry["min"], column),
                _bound_from_json(entry["max"], column),
                tuple(map(count, entry["max_shape"])),
                count(entry["max_size"]),
            ),
            {
                part: ArrayRecord(*[count(entry["arrays"][part][key]) for key in _ARRAY_KEYS])
                for part in array_types(column)
            },
            {key: entry[key] for key in sorted(entry.keys() - _COLUMN_KEYS)},
        )
        for part, array in record.arrays.items():
            fits = part != "shapes" or array.rows == record.rows
            fits &= part != "indices" or array.rows == record.arrays["values"].rows
            if not (
                fits and record.rows >= 0 and array.chunk_rows and 0 < array.shard_chunks <= _MAX_SHARD_CHUNKS
            ):
                raise ValueError(f"the array {record.path(part)!r} does not fit the store")
            record.spec(part, "gzip").check_limits(f"{address}: column {record.name!r}")
        return record


_ARRAY_KEYS = [one.name for one in fields(ArrayRecord)]
_COLUMN_KEYS = {
    *("name", "node", "generation", "since", "created", "compression", "arrays"),
    *("dtype", "shape", "classes", "channel_axis", "sparse", "meaning"),
    *("min", "max", "max_shape", "max_size"),
}


@lru_cache(maxsize=32)  # A wide table has thousands of columns of a few types.
def _column(
    dtype: str,
    shape: tuple[int | None, ...],
    classes: tuple[str, ...] | None,
    channel_axis: int | None,
    sparse: bool,
) -> Column:
    return Column(dtype, shape, classes=classes, channel_axis=channel_axis, sparse=sparse)


def _bound_to_json(value: object) -> object:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(np.int64))
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _bound_from_json(value: float | str | None, column: Column) -> float | np.generic | None:
    if value is None:
        return None
    kind = element_dtype(column).kind
    if kind in "Mm":
        time: np.generic = np.int64(value).astype(column.dtype)
        return time
    return float(value) if kind == "f" else typed(value, int)


def typed(value: object, kind: type[T]) -> T:
    """Return a value from JSON, which must be of a kind."""
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind}, found {type(value).__name__}")
    return value


def count(value: object, least: int = 0) -> int:
    """Return a value from JSON, which must be a whole number."""
    if type(value) is not int or not least <= value < 1 << 62:
        raise ValueError(f"expected a whole number from {least}, found {value!r:.40}")
    return value


def array_types(column: Column) -> dict[str, tuple[DType, tuple[int, ...]]]:
    """Return the type and cell shape of each array that a column is stored in."""
    if not is_variable(column):
        return {"data": (column.dtype, fixed_shape(column))}
    index = np.dtype(np.int64)
    shapes = {"shapes": (index, (len(column.shape),))} if len(column.shape) > 1 else {}
    indices = {"indices": (_index_type(sparse_width(column)), ())} if column.sparse else {}
    return {"values": (element_dtype(column), ()), "offsets": (index, ()), **shapes, **indices}


def _index_type(width: int) -> DType:
    return np.dtype(np.uint16) if width <= 1 << 16 else index_dtype(width)


def kept_node(commit: int, number: int) -> str:
    """Return the node of a replaced column that a tag needs. `number` tells one commit's apart."""
    return f"{RESERVED}/kept-{commit}-{number}"


def is_kept(node: str) -> bool:
    """Say whether a node is one that only tags have."""
    return bool(_KEPT_NODE.fullmatch(node))


def checksums_of(node: str) -> str:
    """Return the node that holds a column's checksums."""
    return f"{node}-checksums" if is_kept(node) else f"{CHECKSUMS}/{node}"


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
        plain = re.sub(r"[^0-9A-Za-z]+", "_", stem)[:48].strip("_") or "column"
        node = f"{plain}_{number}"
        number += 1
    return node
