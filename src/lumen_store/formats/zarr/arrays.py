"""The arrays of another tool's Zarr store, v2 or v3."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lumen_store.errors import CorruptStoreError, FormatError
from lumen_store.formats.foreign import ForeignArray, Unproven, column_for
from lumen_store.formats.zarr.metadata import ROOT, read_json
from lumen_store.formats.zarr.shards import ShardIndex, file_layout
from lumen_store.limits import MAX_COLUMNS
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.remote import RemoteVolume
from lumen_store.storage.volume import LocalVolume, Volume

# zarr-python runs whatever codec the metadata names, and "pickle" runs code.
_SAFE_CODECS = frozenset(
    "adler32 astype bitround blosc bytes bz2 crc32 crc32c delta fixedscaleoffset fletcher32 gzip jenkins_lookup3 "  # noqa: SIM905
    "lz4 lzma packbits pcodec quantize sharding_indexed shuffle transpose vlen-bytes vlen-utf8 zfpy zlib zstd".split()
)
_OUR_CODECS = ("blosc", "gzip", "zlib", "zstd")
_MAX_DEPTH = 16
_MAX_FILES = 1 << 22


def foreign(volume: Volume) -> tuple[list[ForeignArray], dict[str, Any]]:
    """Return a store's arrays and its root attributes."""
    arrays: list[ForeignArray] = []
    folders = [""]
    for folder in folders:
        prefix = f"{folder}/" if folder else ""
        document = read_json(volume, prefix + ROOT) or read_json(volume, f"{prefix}.zarray") or {}
        if "shape" in document:
            arrays.append(_describe(volume, folder, document))
        elif folder.count("/") < _MAX_DEPTH:
            folders += [prefix + name for name in volume.subfolders(folder) if not name.startswith(".")]
        if len(folders) > MAX_COLUMNS:
            raise FormatError(
                f"{volume.address} has more than {MAX_COLUMNS:,} nodes. Open one of its groups."
            )
    return arrays, attributes(volume, [""])[0]


def attributes(volume: Volume, paths: Sequence[str]) -> list[dict[str, Any]]:
    """Return the attributes of some nodes."""

    def of(prefix: str) -> dict[str, Any]:
        document = read_json(volume, prefix + ROOT)
        return document.get("attributes", {}) if document else read_json(volume, f"{prefix}.zattrs") or {}

    return [of(f"{path}/" if path else "") for path in paths]


def _codec_names(document: dict[str, Any]) -> Iterator[str]:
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


def _describe(volume: Volume, path: str, document: dict[str, Any]) -> ForeignArray:
    name = path or "data"
    try:
        codecs = list(_codec_names(document))
        if unsafe := [codec for codec in codecs if codec not in _SAFE_CODECS]:
            raise ValueError(
                f"its codec {unsafe[0]!r} is not known to be safe, and pickled data is never loaded"
            )
        library = _Library(volume, path, document)
        array = library.array()
        if not array.shape:
            return ForeignArray(name, None, refusal="it has no rows")
        dtype = np.dtype(bytes if "vlen-bytes" in codecs else str if "vlen-utf8" in codecs else array.dtype)
        compression = next((codec for codec in codecs if codec in (*_OUR_CODECS, "bz2", "lz4", "lzma")), None)
        axes = document.get("dimension_names") or array.attrs.get("_ARRAY_DIMENSIONS")
        return ForeignArray(
            name,
            array.shape[0],
            column_for(dtype, array.shape[1:]),
            chunks=array.chunks,
            compression=compression,
            is_axis=axes == [path.rpartition("/")[2]],
            measure=lambda: sum(volume.listing(path).values()),
            prove=partial(_prove, volume, path, document, array),
            library=library.reading,
        )
    except (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        return ForeignArray(name, -1, refusal=str(error))


class _Library:
    """zarr-python's own array, made from the metadata that was checked and not read again."""

    def __init__(self, volume: Volume, path: str, document: dict[str, Any]) -> None:
        self._volume, self._path, self._document = volume, path, document
        self._arrays: dict[int, Any] = {}

    def array(self) -> Any:
        # Anew in a forked child, where a remote store must refuse.
        if (process := os.getpid()) not in self._arrays:
            import zarr
            from zarr.storage import LocalStore, ObjectStore, StorePath

            volume, document = self._volume, dict(self._document)
            assert isinstance(volume, LocalVolume | RemoteVolume)
            if document.get("zarr_format") == 2:
                document["attributes"] = read_json(volume, f"{self._path}/.zattrs".lstrip("/")) or {}
            store = (
                LocalStore(volume.path, read_only=True)
                if isinstance(volume, LocalVolume)
                else ObjectStore(volume.store, read_only=True)
            )
            with warnings.catch_warnings(action="ignore"):  # Advice for those who write the store.
                self._arrays[process] = zarr.Array.from_dict(StorePath(store, self._path), document)
        return self._arrays[process]

    @contextmanager
    def reading(self) -> Iterator[Callable[[slice], Any]]:
        yield self.array().__getitem__


def _prove(volume: Volume, path: str, document: dict[str, Any], array: Any) -> tuple[ArraySpec, Layout]:
    prefix = f"{path}/" if path else ""
    sizes = volume.listing(path)
    index, stages, dtype = None, document.get("codecs"), np.dtype(array.dtype)
    outer = array.shards or array.chunks
    if stages is None:
        if document.get("filters") or (document["order"] != "C" and array.ndim > 1):
            raise Unproven("it has filters or is in Fortran order")
        names = [document["compressor"]["id"]] if document["compressor"] else []
    else:
        if array.shards:
            settings = stages[0]["configuration"]
            framing = [codec["name"] for codec in settings["index_codecs"]]
            if (
                framing not in (["bytes"], ["bytes", "crc32c"])
                or _byte_order(settings["index_codecs"][0]) != "<"
            ):
                raise Unproven("its shard indexes are encoded")
            count = math.prod(outer) // math.prod(array.chunks)
            index = ShardIndex(count, settings.get("index_location") == "start", len(framing) == 2)
            stages = settings["codecs"]
        names = [codec["name"].removeprefix("numcodecs.") for codec in stages]
        if names[0] == "bytes":
            dtype, names = dtype.newbyteorder(_byte_order(stages[0])), names[1:]
        else:
            names.append("")  # Whatever turns the array into bytes, it isn't a plain copy.

    files = -(-array.shape[0] // outer[0])
    plain = len(names) < 2 and all(name in _OUR_CODECS for name in names) and dtype.kind in "biufcMm"
    if not plain or not outer[1:] == array.chunks[1:] == array.shape[1:] or files > _MAX_FILES:
        # zarr-python reads a shard that is cut short as fill values.
        shards = {name: size for name, size in sizes.items() if not name.endswith(ROOT)}
        for name, result in index.read(volume, shards) if index else ():
            if isinstance(result, ValueError):
                raise CorruptStoreError(f"{volume.address}: {name}: {result}. Restore it from a copy.")
        raise Unproven("its chunks don't hold whole rows" if plain else "its type or codecs need zarr")

    spec = ArraySpec(dtype, array.shape[0], array.shape[1:], array.chunks[0], names[0] if names else None)
    keys = [prefix + array.metadata.encode_chunk_key((i, *[0] * len(spec.cell))) for i in range(files)]
    layout = file_layout(volume, spec, keys, sizes, index)
    layout.fill = np.array(0 if array.fill_value is None else array.fill_value).astype(dtype)
    return spec, layout


def _byte_order(codec: dict[str, Any]) -> Any:
    return ">" if codec.get("configuration", {}).get("endian") == "big" else "<"
