"""The `zarr.json` files of our stores."""

import json
from collections.abc import Mapping

from lumen_store.core.limits import MAX_METADATA_BYTES
from lumen_store.format.manifest import ATTRIBUTE, damaged
from lumen_store.format.protocol import Document, altered, plain_dtype
from lumen_store.format.zarr.shards import ShardIndex, file_layout
from lumen_store.storage import codecs
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.remote import PLACEHOLDER, not_finished
from lumen_store.storage.volume import Volume

ROOT = "zarr.json"

# An array may lack this many chunks before its metadata is taken for a lie, and nothing is allocated for it.
_MISSING_CHUNKS = 1 << 20
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


def read_json(volume: Volume, name: str) -> Document | None:
    """Return a metadata file, or `None` if there is none."""
    if (data := volume.read_file(name, MAX_METADATA_BYTES)) is None:
        return None
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise damaged(volume.address, f"{name}: {error}") from error
    if not isinstance(document, dict) or not isinstance(document.get("attributes", {}), dict):
        raise damaged(volume.address, f"{name} is not Zarr metadata")
    return document


def read_manifest(volume: Volume, version: bytes) -> Document | None:
    """Return the root attribute, or `None` in another tool's store."""
    root = read_json(volume, ROOT) or {}
    if PLACEHOLDER in root:
        raise not_finished(volume.address)
    manifest: Document | None = root.get("attributes", {}).get(ATTRIBUTE)
    if manifest is None and volume.size(f"{RESERVED}/{ROOT}") is not None:
        raise damaged(volume.address, f"{ROOT} or its attribute {ATTRIBUTE!r} is missing")
    return manifest


def group_json(attributes: Mapping[str, object]) -> bytes:
    """Return a group's metadata."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def shard_name(path: str, spec: ArraySpec, number: int) -> str:
    """Return the file of one shard."""
    return f"{path}/c.{number}{'.0' * len(spec.cell)}"


def array_json(path: str, spec: ArraySpec) -> Document:
    """Return an array's metadata."""
    dtype, cell = plain_dtype(spec), [max(size, 1) for size in spec.cell]
    blosc = {"cname": "lz4", "clevel": codecs.BLOSC_LEVEL, "shuffle": "shuffle", "typesize": dtype.itemsize}
    settings = {
        "blosc": {**blosc, "blocksize": 0},
        "zstd": {"level": codecs.ZSTD_LEVEL, "checksum": False},
        "gzip": {"level": codecs.GZIP_LEVEL},
    }
    compressor = [{"name": spec.codec, "configuration": settings[spec.codec]}] if spec.codec else []
    sharding = {
        "chunk_shape": [spec.chunk_rows, *cell],
        "codecs": [_LITTLE_ENDIAN, *compressor],
        "index_codecs": [_LITTLE_ENDIAN, {"name": "crc32c"}],
        # At the start, so that an append adds to the shard's end and overwrites only its index.
        "index_location": "start",
    }
    stem = path.replace("/", "_")
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [spec.rows, *spec.cell],
        "data_type": dtype.name,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [spec.chunk_rows * spec.shard_chunks, *cell]},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"b": False, "f": 0.0, "c": [0.0, 0.0]}.get(dtype.kind, 0),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "dimension_names": [
            f"{stem}_axis0" if "/" in path else "row",
            *(f"{stem}_axis{i + 1}" for i in range(len(cell))),
        ],
        "attributes": {},
    }


def layouts(volume: Volume, version: bytes, specs: Mapping[str, ArraySpec]) -> list[Layout]:
    """Locate the chunks of arrays of ours."""
    return [_layout(volume, path, spec) for path, spec in specs.items()]


def _essentials(document: Document) -> Document:
    """Return what decides the values that any reader sees. Other tools rewrite the rest as they like."""
    try:
        sharding = document["codecs"][0]["configuration"]
        return {
            "kind": (document["zarr_format"], document["node_type"]),
            "shape": tuple(document["shape"]),
            "type": document["data_type"],
            "chunking": (document["chunk_grid"], document["chunk_key_encoding"], sharding["chunk_shape"]),
            "encoding": (
                [
                    codec["name"]
                    for codec in (*document["codecs"], *sharding["codecs"], *sharding["index_codecs"])
                ],
                sharding["codecs"][0].get("configuration", {}).get("endian", "little"),
                sharding["index_location"],
            ),
        }
    except (AttributeError, LookupError, TypeError):
        return {}


def _layout(volume: Volume, path: str, spec: ArraySpec) -> Layout:
    if (document := read_json(volume, f"{path}/{ROOT}")) is None:
        raise damaged(volume.address, f"{path}/{ROOT} is missing")
    found = _essentials(document)
    for what, expected in _essentials(array_json(path, spec)).items():
        if found.get(what) != expected:
            raise altered(volume.address, path, what, found.get(what, "unknown"), expected)
    sizes = volume.listing(path)
    if spec.chunks > sum(sizes.values()) // 16 + _MISSING_CHUNKS:
        raise damaged(volume.address, f"{path!r} should have {spec.chunks:,} chunks, and most are missing")
    names = [shard_name(path, spec, number) for number in range(-(-spec.chunks // spec.shard_chunks))]
    layout = file_layout(volume, spec, names, sizes, ShardIndex(spec.shard_chunks))
    layout.faults.update(
        {number: "the file is missing" for number, name in enumerate(names) if name not in sizes}
    )
    return layout
