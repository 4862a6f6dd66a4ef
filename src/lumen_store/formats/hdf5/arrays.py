"""The datasets of another tool's HDF5 file, which may be netCDF-4 or MATLAB 7.3."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import h5py
import numpy as np

from lumen_store.errors import CorruptStoreError, FormatError
from lumen_store.extras import require
from lumen_store.formats.foreign import ForeignArray, Unproven, column_for
from lumen_store.formats.hdf5.file import LIBRARY_ERRORS, reading
from lumen_store.formats.hdf5.metadata import FILTERS, chunk_layout, filters_of
from lumen_store.limits import MAX_COLUMNS
from lumen_store.schema import Column
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Volume

_CODECS = {number: codec for codec, number in FILTERS.items()}
_NOT_COMPRESSORS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_MATLAB_INTERNALS = ("#refs#", "#subsystem#")
_NETCDF_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_ELSEWHERE = "it refers to another file or dataset, which is never followed; open that one itself"


def foreign(volume: Volume) -> tuple[list[ForeignArray], dict[str, Any]]:
    """Return a file's datasets and its root attributes."""
    version = volume.version("")
    arrays = []
    with reading(volume, version) as file:
        groups, seen = [("", file)], {file["/"].id}
        for prefix, group in groups:
            for name in group:
                path, link = prefix + name, group.get(name, getlink=True)
                if isinstance(link, h5py.ExternalLink):
                    arrays.append(ForeignArray(path, -1, refusal=_ELSEWHERE))
                elif isinstance(link, h5py.SoftLink):
                    arrays.append(
                        ForeignArray(path, None, refusal=f"it is a link; name its target, {link.path!r}")
                    )
                elif isinstance(node := group[name], h5py.Dataset):
                    arrays.append(_describe(volume, version, path, node))
                elif isinstance(node, h5py.Group) and node.id not in seen and path not in _MATLAB_INTERNALS:
                    seen.add(node.id)
                    groups.append((f"{path}/", node))
                if len(arrays) + len(groups) > MAX_COLUMNS:
                    raise FormatError(f"{volume.address} has more nodes than the limit of {MAX_COLUMNS:,}.")
        return arrays, _json_attributes(file)


def attributes(volume: Volume, paths: Sequence[str]) -> list[dict[str, Any]]:
    """Return the attributes of some nodes."""
    with reading(volume, volume.version("")) as file:
        return [_json_attributes(file[path or "/"]) for path in paths]


def _json_attributes(file: h5py.File) -> dict[str, Any]:
    attributes = {}
    for name in file.attrs:
        with suppress(*LIBRARY_ERRORS):  # References and compounds have no JSON form.
            value = np.asarray(file.attrs[name])
            if value.dtype.kind in "biuf":
                attributes[name] = value.tolist()
            elif value.dtype.kind in "SU" or h5py.check_string_dtype(value.dtype):
                attributes[name] = value.astype(np.dtypes.StringDType()).tolist()
    return attributes


def _column(dataset: h5py.Dataset) -> Column:
    dtype, cell = dataset.dtype, dataset.shape[1:]
    if h5py.check_string_dtype(dtype):
        return column_for(np.dtype(str), cell)
    if (element := h5py.check_vlen_dtype(dtype)) is not None and not cell:
        return Column(element, (None,))
    if (names := h5py.check_enum_dtype(dtype)) and sorted(names.values()) == list(range(len(names))):
        return Column(dtype, cell, classes=sorted(names, key=names.get))
    return column_for(dtype.base, (*cell, *dtype.shape))


def _describe(volume: Volume, version: bytes, path: str, dataset: h5py.Dataset) -> ForeignArray:
    if dataset.is_virtual or dataset.external:
        return ForeignArray(path, -1, refusal=_ELSEWHERE)
    label = dataset.attrs.get("NAME") if dataset.is_scale else None
    if not dataset.shape or (isinstance(label, bytes) and label.startswith(_NETCDF_DIMENSION)):
        return ForeignArray(path, None, refusal="it has no rows")
    try:
        column = _column(dataset)
    except (TypeError, ValueError) as error:
        return ForeignArray(path, -1, refusal=str(error))
    compressors = [number for number in filters_of(dataset) if number not in _NOT_COMPRESSORS]
    return ForeignArray(
        path,
        dataset.shape[0],
        column,
        chunks=dataset.chunks,
        compression=(dataset.compression or "").replace("unknown", "")
        or _CODECS.get(compressors[0], "plugin")
        if compressors
        else None,
        is_axis=dataset.is_scale,
        measure=partial(_measure, volume, version, path),
        prove=partial(_prove, volume, version, path),
        library=partial(_library, volume, version, path),
    )


def _measure(volume: Volume, version: bytes, path: str) -> int:
    with reading(volume, version) as file:
        return int(file[path].id.get_storage_size())


@contextmanager
def _library(volume: Volume, version: bytes, path: str) -> Iterator[Callable[[slice], Any]]:
    with reading(volume, version) as file:
        dataset = file[path]
        if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
            require("hdf5plugin", "plugins", f"{volume.address}: the filter of {path!r}")
        yield (dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset).__getitem__


def _prove(volume: Volume, version: bytes, path: str) -> tuple[ArraySpec, Layout]:
    with reading(volume, version) as file:
        dataset = file[path]
        dtype, (rows, *cell), filters = dataset.dtype, dataset.shape, filters_of(dataset)
        # The dtype can hide the stored type: a 12-bit integer shows as int32.
        if dtype.kind not in "biufc" or dataset.id.get_type() != h5py.h5t.py_create(dtype, logical=True):
            raise Unproven("its type needs converting")
        if not dataset.chunks:
            spec = ArraySpec(dtype, rows, tuple(cell), max(rows, 1), None)
            offset = dataset.id.get_offset()
            # Behind a user block, data that was never written has an offset all the same.
            if offset is None or not spec.chunks or dataset.id.get_storage_size() != spec.chunk_bytes:
                raise Unproven("its data is in its header, or was never written")
            if offset + spec.chunk_bytes > (volume.size("") or 0):
                raise CorruptStoreError(f"{volume.address}: {path!r} claims more bytes than the file holds.")
            return spec, Layout(volume, [""], np.array([0]), np.array([offset]), np.array([spec.chunk_bytes]))

        # Where another axis can grow, HDF5 reports wrong coordinates for the chunks.
        if not dataset.chunks[1:] == dataset.maxshape[1:] == tuple(cell):
            raise Unproven("its chunks don't hold whole rows")
        if len(filters) > 1 or not set(filters) <= set(_CODECS):
            raise Unproven("its filters need HDF5")
        if file.userblock_size and h5py.version.hdf5_version_tuple < (1, 14, 4):
            raise Unproven("this version of HDF5 misplaces chunks behind a user block")
        spec = ArraySpec(
            dtype, rows, tuple(cell), dataset.chunks[0], _CODECS[filters[0]] if filters else None
        )
        layout, all_filtered = chunk_layout(volume, dataset, spec)
        # A partial last chunk may be stored unfiltered, with nothing but its size to show it.
        raw_edge = spec.codec and rows % spec.chunk_rows and layout.lengths[-1] == spec.chunk_bytes
        if not all_filtered or raw_edge or layout.faults:
            raise Unproven("some of its chunks skip the filter or have an odd size")
        layout.fill = np.array(dataset.fillvalue, dtype)
        return spec, layout
