"""The arrays of another tool's Zarr store, v2 or v3."""

from __future__ import annotations

import base64
import json
import math
import os
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np

from lumen_store.core.errors import CorruptStoreError, FormatError, StoreChangedError
from lumen_store.core.limits import MAX_COLUMNS
from lumen_store.core.spans import DType, Index
from lumen_store.foreign.columns import (
    CF_ATTRIBUTES,
    GROUPS_REMEDY,
    MOST_CHUNKS,
    Encoding,
    ForeignArray,
    Slicer,
    Unproven,
    column_for,
    fields_of,
    index_field,
    readable,
)
from lumen_store.format.protocol import Document
from lumen_store.format.zarr.metadata import ROOT, read_json
from lumen_store.format.zarr.shards import ShardIndex, file_layout
from lumen_store.storage.layout import ArraySpec, Layout, grid_of
from lumen_store.storage.remote import RemoteVolume
from lumen_store.storage.volume import LocalVolume, Volume

if TYPE_CHECKING:
    from zarr.types import AnyArray as ZarrArray

# zarr-python runs whatever codec the metadata names, and "pickle" runs code.
_SAFE_CODECS = frozenset(
    "adler32 astype bitround blosc bytes bz2 crc32 crc32c delta fixedscaleoffset fletcher32 gzip jenkins_lookup3 "  # noqa: SIM905
    "lz4 lzma packbits pcodec quantize sharding_indexed shuffle transpose vlen-bytes vlen-utf8 zfpy zlib zstd".split()
)
_OUR_CODECS = ("blosc", "gzip", "zlib", "zstd")
_MAX_DEPTH = 16
_COPIED = "lumen_store_consolidated"  # Flags metadata that has not been compared with the array's own.

REFUSALS = (ArithmeticError, AttributeError, ImportError, LookupError, RuntimeError, TypeError, ValueError)
"""What zarr-python raises for metadata that it doesn't know. That refuses one array, and not its store."""


def walk(volume: Volume) -> Iterator[tuple[str, Document | ForeignArray]]:
    """Yield every node's path and metadata, level by level, or its refusal if that can't be read."""
    if isinstance(volume, RemoteVolume) and (nodes := _consolidated(volume)):
        yield from nodes.items()
        return
    folders = [""]
    for folder in folders:
        prefix = f"{folder}/" if folder else ""
        try:
            document = read_json(volume, prefix + ROOT) or read_json(volume, f"{prefix}.zarray") or {}
        except (PermissionError, CorruptStoreError) as error:
            if not folder:
                raise
            reason = f"its metadata can't be read ({error.__cause__ or error.strerror or 'it is not Zarr metadata'})"
            yield folder, ForeignArray(readable(folder), -1, refusal=reason)
            continue
        yield folder, document
        if "shape" not in document and folder.count("/") < _MAX_DEPTH:
            folders += [
                prefix + name for name in volume.subfolders(folder) if _may_be_node(volume, prefix, name)
            ]


def _consolidated(volume: RemoteVolume) -> dict[str, Document]:
    """Return the metadata of all nodes from the root's copy of it, unless that is absent or visibly stale."""
    volume.glance()  # From now on, a chunk that vanishes is known to have been there.
    root = read_json(volume, ROOT)
    try:
        if root is None:
            files = (read_json(volume, ".zmetadata") or {})["metadata"]
            paths = {name.rpartition("/")[0] for name in files}
            nodes = {
                path: {**files.get(f"{path}/.zarray", {}), "attributes": files.get(f"{path}/.zattrs", {})}
                for path in paths - {""}
            }
        else:
            nodes = dict(root["consolidated_metadata"]["metadata"])
        arrays = [path for path, node in nodes.items() if "shape" in node]
        largest = max(arrays, key=lambda path: math.prod(nodes[path]["shape"]))
        is_whole = set(volume.subfolders("")) <= nodes.keys()
        if not is_whole or not _is_current(volume, largest, {**nodes[largest], _COPIED: True}):
            return {}
    except REFUSALS:
        return {}
    in_levels = sorted(nodes, key=lambda path: (path.count("/"), path.split("/")))
    return {"": root or {}} | {path: {**nodes[path], _COPIED: True} for path in in_levels}


def _is_current(volume: Volume, path: str, document: Document) -> bool:
    """Say whether a copy of an array's metadata means what the array's own does."""
    own = read_json(volume, f"{path}/{'.zarray' if document.get('zarr_format') == 2 else ROOT}")
    return (
        own is not None and Library(volume, path, own).meaning() == Library(volume, path, document).meaning()
    )


def _may_be_node(volume: Volume, prefix: str, name: str) -> bool:
    """Say whether a folder may be part of the store. Other programs keep hidden ones in it, which lack metadata."""
    if not name.startswith("."):
        return True
    with suppress(PermissionError):
        return any(volume.size(f"{prefix}{name}/{file}") for file in (ROOT, ".zarray", ".zgroup"))
    return False


def foreign(volume: Volume) -> tuple[list[ForeignArray], Document]:
    """Return a store's arrays and its root attributes."""
    arrays: list[ForeignArray] = []
    for count, (path, node) in enumerate(walk(volume), 1):
        if isinstance(node, ForeignArray):
            arrays.append(node)
        elif "shape" in node:
            try:
                arrays += _describe(volume, path, node)
            except REFUSALS as error:
                arrays.append(ForeignArray(readable(path or "data"), -1, refusal=str(error)))
        if count > MAX_COLUMNS:
            raise FormatError(
                f"{volume.address} has more than {MAX_COLUMNS:,} nodes. Open one of its groups. {GROUPS_REMEDY}"
            )
    return arrays, attributes(volume, [""])[0]


def attributes(volume: Volume, paths: Sequence[str]) -> list[Document]:
    """Return the attributes of some nodes."""

    def of(prefix: str) -> Document:
        document = read_json(volume, prefix + ROOT)
        return document.get("attributes", {}) if document else read_json(volume, f"{prefix}.zattrs") or {}

    return [of(f"{path}/" if path else "") for path in paths]


def _codec_names(document: Document) -> Iterator[str]:
    stages = [*(document.get("filters") or ()), document.get("compressor")]
    for codec in (*stages, *document.get("codecs", ()), *document.get("index_codecs", ())):
        if isinstance(codec, dict):
            yield from (str(codec[key]).removeprefix("numcodecs.") for key in ("name", "id") if key in codec)
            inner = codec.get("configuration") or {}
            # numcodecs takes an "id" among a v3 codec's settings for the codec's name.
            yield from [str(inner["id"])] if "id" in inner else ()
            yield from _codec_names(inner)
        elif codec is not None:
            yield str(codec)


def _describe(volume: Volume, path: str, document: Document) -> list[ForeignArray]:
    """Return an array, or one for each field of a compound type."""
    name, library = readable(path or "data"), Library(volume, path, document)
    array = library.array()
    if not array.shape:
        return [ForeignArray(name, None, refusal="it has no rows", encoding=library.encoding())]
    axes = library.axes()
    whole = ForeignArray(
        name,
        array.shape[0],
        chunks=array.chunks,
        compression=next(
            (one for one in library.codecs if one in (*_OUR_CODECS, "bz2", "lz4", "lzma")), None
        ),
        is_axis=axes == [path.rpartition("/")[2]],
        prove=partial(_prove, volume, path, document, library),
        encoding=library.encoding(),
        first_axis=partial(str, (axes and axes[0]) or ""),
    )
    return [
        replace(
            whole,
            name=".".join((name, *field)),
            column=column_for(dtype, (*array.shape[1:], *shape)),
            field=field,
            record_bytes=array.dtype.itemsize * math.prod(array.shape[1:]) if field else 0,
            measure=partial(_measure, volume, path, dtype.itemsize / array.dtype.itemsize if field else 1),
            library=partial(library.reading, field),
        )
        for field, dtype, shape in fields_of(library.dtype())
    ]


def _measure(volume: Volume, path: str, share: float) -> int:
    return int(sum(volume.listing(path).values()) * share)


class Library:
    """zarr-python's own array, made from the metadata that was checked and not read again."""

    def __init__(self, volume: Volume, path: str, document: Document) -> None:
        self._volume, self._path, self._document = volume, path, document
        self._arrays: dict[int, ZarrArray] = {}
        self.codecs = list(_codec_names(document))
        if unsafe := [codec for codec in self.codecs if codec not in _SAFE_CODECS]:
            raise ValueError(
                f"its codec {unsafe[0]!r} is not known to be safe, and pickled data is never loaded"
            )
        if (grid := document.get("chunk_grid", {}).get("name", "regular")) != "regular":
            raise ValueError(f"its chunk grid is {grid!r}; save it with chunks of one shape")

    def array(self) -> ZarrArray:
        """Return the array."""
        # Anew in a forked child, where a remote store must refuse.
        process = os.getpid()
        if process not in self._arrays:
            import zarr
            from zarr.storage import LocalStore, StorePath

            from lumen_store.foreign.zarr_objects import Objects

            volume, document = self._volume, dict(self._document)
            assert isinstance(volume, LocalVolume | RemoteVolume)
            is_copied = document.pop(_COPIED, False)
            if document.get("zarr_format") == 2 and not is_copied:
                document["attributes"] = read_json(volume, f"{self._path}/.zattrs".lstrip("/")) or {}
            store = (
                LocalStore(volume.path, read_only=True)
                if isinstance(volume, LocalVolume)
                else Objects(volume)
            )
            with warnings.catch_warnings(action="ignore"):  # Advice for those who write the store.
                self._arrays[process] = zarr.Array.from_dict(StorePath(store, self._path), document)
        return self._arrays[process]

    def meaning(self) -> str:
        """Return as text all that decides the values which its chunks stand for."""
        array = self.array()
        metadata = {**array.metadata.to_dict(), "attributes": self.encoding()}
        return json.dumps(metadata, sort_keys=True, default=str)

    def require_current(self) -> None:
        """Raise if its metadata came from a consolidated copy that is out of date."""
        if _COPIED in self._document and not _is_current(self._volume, self._path, self._document):
            raise StoreChangedError(
                f"{self._volume.address}: {self._path!r} has changed since the store's metadata was consolidated. "
                "Call zarr.consolidate_metadata on the store, and open it again."
            )

    def dtype(self) -> DType:
        """Return the type of its values."""
        codecs = self.codecs
        return np.dtype(
            bytes if "vlen-bytes" in codecs else str if "vlen-utf8" in codecs else self.array().dtype
        )

    def axes(self) -> list[str | None] | None:
        """Return the names of its axes, if it has any."""
        names = self._document.get("dimension_names") or self.array().attrs.get("_ARRAY_DIMENSIONS")
        return names if isinstance(names, list) else None

    def encoding(self) -> Encoding:
        """Return its CF attributes, with the fill value taken from where xarray puts it."""
        array = self.array()
        if array.dtype.kind not in "iuf":
            return {}
        found: Document = {name: value for name, value in array.attrs.items() if name in CF_ATTRIBUTES}
        if (
            self._document.get("zarr_format") == 2
            and self.axes()
            and self._document["fill_value"] is not None
        ):
            found["_FillValue"] = array.fill_value
        elif isinstance(found.get("_FillValue"), str):
            with suppress(ValueError, struct.error):  # JSON has no NaN, so a float is its bytes in base 64.
                found["_FillValue"] = struct.unpack("<d", base64.b64decode(found["_FillValue"]))[0]
        return found

    def shard_index(self) -> ShardIndex | None:
        """Return the form of its shards' indexes, if it has shards and the form is a plain one."""
        array = self.array()
        if not array.shards:
            return None
        settings = self._document["codecs"][0]["configuration"]
        framing = [codec["name"] for codec in settings["index_codecs"]]
        if framing not in (["bytes"], ["bytes", "crc32c"]) or _byte_order(settings["index_codecs"][0]) != "<":
            return None
        count = math.prod(array.shards) // math.prod(array.chunks)
        return ShardIndex(count, settings.get("index_location") == "start", len(framing) == 2)

    def check_files(self) -> None:
        """Raise for what zarr-python would read as fill values: a broken link, or a shard that is cut short."""
        volume, prefix = self._volume, f"{self._path}/" if self._path else ""
        sizes = volume.listing(self._path)
        if index := self.shard_index():
            shards = {
                key: size
                for key, size in sizes.items()
                if _is_chunk_key(self.array(), key.removeprefix(prefix))
            }
            for name, result in index.read(volume, shards):
                if isinstance(result, ValueError):
                    raise CorruptStoreError(f"{volume.address}: {name}: {result}. Restore it from a copy.")

    @contextmanager
    def reading(self, field: tuple[str, ...]) -> Iterator[Slicer]:
        """Yield the function that indexes the array, or one of its fields."""
        yield partial(index_field, self.array().__getitem__, self.array().ndim, field)


def _prove(volume: Volume, path: str, document: Document, library: Library) -> tuple[ArraySpec, Layout]:
    array, index, prefix = library.array(), library.shard_index(), f"{path}/" if path else ""
    library.require_current()
    try:
        spec = _plain_spec(document, array, index)
    except Unproven:
        library.check_files()
        raise
    files = grid_of(array.shape, array.shards or array.chunks)
    keys = [prefix + array.metadata.encode_chunk_key(place) for place in product(*map(range, files))]
    slots = _slots(array) if index and spec.chunks else None
    layout, dtype = file_layout(volume, spec, keys, volume.listing(path), index, slots), spec.dtype
    missing = "NaT" if dtype.kind in "Mm" else 0
    layout.fill = np.array(missing if array.fill_value is None else array.fill_value).astype(dtype)
    return spec, layout


def _plain_spec(document: Document, array: ZarrArray, index: ShardIndex | None) -> ArraySpec:
    stages, dtype = document.get("codecs"), np.dtype(array.dtype)
    if stages is None:
        if document.get("filters") or (document["order"] != "C" and array.ndim > 1):
            raise Unproven("it has filters or is in Fortran order")
        names = [document["compressor"]["id"]] if document["compressor"] else []
    else:
        if array.shards and not index:
            raise Unproven("its shard indexes are encoded")
        stages = stages[0]["configuration"]["codecs"] if index else stages
        names = [codec["name"].removeprefix("numcodecs.") for codec in stages]
        if names[0] == "bytes":
            dtype, names = dtype.newbyteorder(_byte_order(stages[0])), names[1:]
        else:
            names.append("")  # Whatever turns the array into bytes, it isn't a plain copy.
    if len(names) > 1 or not set(names) <= set(_OUR_CODECS) or dtype.kind not in "biufcMm":
        raise Unproven("its type or codecs need zarr")
    spec = ArraySpec.chunked(dtype, array.shape, array.chunks, names[0] if names else None)
    files = math.prod(grid_of(array.shape, array.shards or array.chunks))
    if (spec.chunks if spec.tiles_of else files) > MOST_CHUNKS:
        raise Unproven("it has too many chunks to list")
    return spec


def _is_chunk_key(array: ZarrArray, name: str) -> bool:
    """Say whether a name is that of a chunk file, and not of a stray file or an object store's folder marker."""
    place = tuple(map(int, re.findall("[0-9]+", name)))
    return len(place) == array.ndim and name == str(array.metadata.encode_chunk_key(place))


def _slots(array: ZarrArray) -> Index:
    """Return the place of each chunk among the entries of all shards' indexes, both in C order."""
    assert array.shards is not None
    each, files = grid_of(array.shards, array.chunks), grid_of(array.shape, array.shards)
    slots = np.zeros((), np.int64)
    for axis, count in enumerate(grid_of(array.shape, array.chunks)):
        file, inner = np.divmod(np.arange(count), each[axis])
        own = file * math.prod((*files[axis + 1 :], *each)) + inner * math.prod(each[axis + 1 :])
        slots = np.add.outer(slots, own)
    return slots.reshape(-1)


def _byte_order(codec: Document) -> Literal["<", ">"]:
    return ">" if codec.get("configuration", {}).get("endian") == "big" else "<"
