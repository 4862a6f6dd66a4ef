"""The root attribute and the chunk indexes of an HDF5 file."""

import json
from array import array
from collections.abc import Mapping

import h5py
import numpy as np

from lumen_store.core.errors import FormatError
from lumen_store.core.limits import MAX_METADATA_BYTES
from lumen_store.format.hdf5.file import guarded, reading
from lumen_store.format.manifest import ATTRIBUTE, damaged
from lumen_store.format.protocol import Document, altered, plain_dtype
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Volume

FILTERS = {"zlib": 1, "blosc": 32001, "zstd": 32015}

# An array may lack this many chunks before its metadata is taken for a lie, and nothing is allocated for it.
_MISSING_CHUNKS = 1 << 22


def read_manifest(volume: Volume, version: bytes) -> Document | None:
    """Return the root attribute, or `None` in another tool's file."""
    with reading(volume, version) as file:
        if ATTRIBUTE not in file.attrs:
            if file.id.links.exists(RESERVED.encode()):
                raise damaged(volume.address, f"the attribute {ATTRIBUTE!r} is missing")
            return None
        if (size := file.attrs.get_id(ATTRIBUTE).get_storage_size()) > MAX_METADATA_BYTES:
            raise FormatError(
                f"{volume.address} has {size:,} bytes of metadata; the limit is {MAX_METADATA_BYTES:,}."
            )
        document: Document = json.loads(file.attrs[ATTRIBUTE])
        return document


def filters_of(dataset: h5py.Dataset) -> list[int]:
    """Return the numbers of a dataset's filters, in order."""
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]


def chunk_layout(volume: Volume, dataset: h5py.Dataset, spec: ArraySpec) -> tuple[Layout, bool]:
    """Locate the chunks of a dataset, and say whether every one passed all of its filters."""
    found = array("Q")
    dataset.id.chunk_iter(lambda c: found.extend((c.chunk_offset[0], c.byte_offset, c.size, c.filter_mask)))
    rows, offsets, lengths, masks = np.frombuffer(found, np.int64).reshape(-1, 4).T
    if spec.chunks > len(rows) + _MISSING_CHUNKS:
        raise damaged(
            volume.address, f"{dataset.name!r} should have {spec.chunks:,} chunks, and has {len(rows):,}"
        )
    table = np.zeros((3, spec.chunks), np.int64)
    inside = (rows >= 0) & (rows < spec.chunks * spec.chunk_rows)
    table[1:, rows[inside] // spec.chunk_rows] = offsets[inside], lengths[inside]
    layout = Layout(volume, [""], *table)
    layout.drop_impossible(spec, np.array([volume.size("")]))
    return layout, not masks.any()


def layouts(volume: Volume, version: bytes, specs: Mapping[str, ArraySpec]) -> list[Layout]:
    """Locate the chunks of arrays of ours."""
    with guarded(volume, version) as (file, guard):
        datasets = [(_checked_dataset(volume, file, path, spec), spec) for path, spec in specs.items()]
        # A long index takes seconds to walk, and writers of other columns don't wait for that.
        guard.watch_only(file.id.links.get_info(path.encode()).u for path in specs)
        return [chunk_layout(volume, dataset, spec)[0] for dataset, spec in datasets]


def _checked_dataset(volume: Volume, file: h5py.File, path: str, spec: ArraySpec) -> h5py.Dataset:
    dataset = file
    for name in path.split("/"):
        if not isinstance(dataset.get(name, getlink=True), h5py.HardLink):
            raise damaged(volume.address, f"{path!r} is missing")
        dataset = dataset[name]
    if not isinstance(dataset, h5py.Dataset):
        raise damaged(volume.address, f"{path!r} is not a dataset")
    for what, found, expected in (
        ("shape", dataset.shape, (spec.rows, *spec.cell)),
        ("type", dataset.dtype, plain_dtype(spec)),
        ("chunking", dataset.chunks, (spec.chunk_rows, *(max(size, 1) for size in spec.cell))),
        ("encoding", filters_of(dataset), [FILTERS[spec.codec]] if spec.codec else []),
    ):
        if found != expected:
            raise altered(volume.address, path, what, found, expected)
    return dataset
