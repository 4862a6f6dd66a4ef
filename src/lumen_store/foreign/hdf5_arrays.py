"""The datasets of another tool's HDF5 file, which may be netCDF-4 or MATLAB 7.3."""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, reduce
from typing import NoReturn, TypeAlias

import h5py
import numpy as np

from lumen_store.core.errors import CorruptStoreError, FormatError, LumenStoreError, StoreChangedError
from lumen_store.core.extras import require
from lumen_store.core.limits import MAX_COLUMNS, MAX_RANK
from lumen_store.core.schema import Column, is_variable
from lumen_store.core.spans import Array, DType
from lumen_store.foreign.columns import (
    CF_ATTRIBUTES,
    GROUPS_REMEDY,
    MOST_CHUNKS,
    Encoding,
    ForeignArray,
    Slicer,
    Slices,
    Unproven,
    column_for,
    fields_of,
    index_field,
    readable,
)
from lumen_store.format.columns import native
from lumen_store.format.hdf5.file import LIBRARY_ERRORS, reading
from lumen_store.format.hdf5.metadata import FILTERS, chunk_layout, filters_of
from lumen_store.storage.layout import ArraySpec, Layout, grid_of
from lumen_store.storage.volume import OvertakenError, Volume

_CODECS = {number: codec for codec, number in FILTERS.items()}
_NOT_COMPRESSORS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_MATLAB_INTERNALS = (b"#refs#", b"#subsystem#")
_BLOSC_SNAPPY = 3  # As the last setting of the filter. numcodecs is built without it.
_NETCDF_RENAMED = "_nc4_non_coord_"  # Before a variable that has a dimension's name.
_NETCDF_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
_ELSEWHERE = "it refers to another file or dataset, which is never followed; open that one itself"


Link: TypeAlias = bytes
"""A node's path as the file has it, which need not be UTF-8."""


@contextmanager
def opened(volume: Volume, version: bytes) -> Iterator[h5py.File]:
    """Open another tool's file. It may be the only copy, and what h5py refuses in it need not be damage."""
    try:
        with reading(volume, version) as file:
            try:
                yield file
            except LumenStoreError:
                raise
            except LIBRARY_ERRORS as error:
                raise CorruptStoreError(
                    f"{volume.address}: h5py can't read part of it ({error}). Check it with the tool that wrote it."
                ) from error
    except OvertakenError:
        raise StoreChangedError(
            f"{volume.address} was changed by another program while it was read."
        ) from None


def walk(file: h5py.File) -> Iterator[tuple[Link, h5py.Dataset | h5py.Group | ForeignArray]]:
    """Yield every dataset and group, level by level, and the refusal of each link to elsewhere."""
    groups, seen = [b""], {hash(file["/"].id)}
    for prefix in groups:
        group = file[prefix or "/"]
        for name in group:
            name = name.encode() if isinstance(name, str) else name
            path, kind = prefix + name, group.id.links.get_info(name).type
            if kind == h5py.h5l.TYPE_SOFT:
                refusal = f"it is a link; name its target, {readable(group.id.links.get_val(name))!r}"
                yield path, ForeignArray(readable(path), None, refusal=refusal)
            elif kind != h5py.h5l.TYPE_HARD:
                yield path, ForeignArray(readable(path), -1, refusal=_ELSEWHERE)
            else:
                node = group[name]
                if isinstance(node, h5py.Dataset):
                    elsewhere = node.is_virtual or node.external
                    yield path, ForeignArray(readable(path), -1, refusal=_ELSEWHERE) if elsewhere else node
                elif (
                    isinstance(node, h5py.Group)
                    and hash(node.id) not in seen
                    and path not in _MATLAB_INTERNALS
                ):
                    seen.add(hash(node.id))
                    groups.append(path + b"/")
                    yield path, node


def foreign(volume: Volume) -> tuple[list[ForeignArray], dict[str, object]]:
    """Return a file's datasets and its root attributes."""
    version = volume.version("")
    arrays = []
    dimensions: dict[str, str] = {}
    with opened(volume, version) as file:
        for count, (path, node) in enumerate(walk(file), 2):
            if isinstance(node, ForeignArray):
                arrays.append(node)
            elif isinstance(node, h5py.Dataset) and not is_dimension(node):
                try:
                    arrays += _describe(volume, version, path, node)
                    dimensions[name_of(path)] = _unlimited_dimension(node)
                except (TypeError, ValueError) as error:
                    arrays.append(ForeignArray(readable(path), -1, refusal=str(error)))
            if count > MAX_COLUMNS:
                raise FormatError(
                    f"{volume.address} has more nodes than the limit of {MAX_COLUMNS:,}. {GROUPS_REMEDY}"
                )
        return _lengthened(arrays, dimensions), json_attributes(file)


def name_of(path: Link) -> str:
    """Return the name that a dataset's writer gave it."""
    return readable(path).replace(_NETCDF_RENAMED, "")


def _unlimited_dimension(dataset: h5py.Dataset) -> str:
    """Return the dimension of netCDF's along which a variable's rows can grow, if there is one."""
    if not dataset.shape or dataset.maxshape[0] is not None:
        return ""
    scales = _first_scales(dataset)
    return str(scales[0].name) if scales and "_Netcdf4Dimid" in scales[0].attrs else ""


def _lengthened(arrays: list[ForeignArray], dimensions: Mapping[str, str]) -> list[ForeignArray]:
    """Make each variable as long as its unlimited dimension. netCDF stores only the records that were written."""
    lengths: dict[str, int] = {}
    for one in arrays:
        if dimension := dimensions.get(one.name):
            lengths[dimension] = max(lengths.get(dimension, 0), one.rows or 0)
    return [_with_rows(one, lengths.get(dimensions.get(one.name, ""), 0)) for one in arrays]


def _with_rows(array: ForeignArray, rows: int) -> ForeignArray:
    if array.library is None or rows <= (array.rows or 0):
        return array
    as_text = array.as_text and _with_rows(array.as_text, rows)
    return replace(array, rows=rows, prove=_unwritten, as_text=as_text)


def _unwritten() -> NoReturn:
    raise Unproven("its last records were never written")


def attributes(volume: Volume, paths: Sequence[str]) -> list[dict[str, object]]:
    """Return the attributes of some nodes."""
    with opened(volume, volume.version("")) as file:
        return [json_attributes(file[path or "/"]) for path in paths]


def json_attributes(node: h5py.Group | h5py.Dataset) -> dict[str, object]:
    """Return a node's attributes that are numbers or text."""
    return {readable(name): value.tolist() for name, value in _attributes(node, node.attrs)}


def encoding_of(dataset: h5py.Dataset) -> Encoding:
    """Return a dataset's CF attributes. netCDF stores one number as an array, whose type decides the result's."""
    found = _attributes(dataset, CF_ATTRIBUTES.intersection(dataset.attrs))
    return {name: value.flat[0] if value.size == 1 else value for name, value in found}


def _attributes(node: h5py.Group | h5py.Dataset, names: Iterable[str]) -> Iterator[tuple[str, Array]]:
    for name in names:
        with suppress(*LIBRARY_ERRORS):  # References and compounds have no JSON form.
            value = np.asarray(node.attrs[name])
            if value.dtype.kind in "biuf":
                yield name, native(value)
            elif value.dtype.kind in "SU" or h5py.check_string_dtype(value.dtype):
                texts = np.array([*map(readable, value.flat)], np.dtypes.StringDType())
                yield name, texts.reshape(value.shape)


def column_of(dtype: DType, cell: tuple[int, ...]) -> Column:
    """Return the column for one of h5py's types."""
    if h5py.check_string_dtype(dtype):
        return column_for(np.dtype(str), cell)
    if (element := h5py.check_vlen_dtype(dtype)) is not None and not cell:
        return Column(element, (None,))
    if (names := h5py.check_enum_dtype(dtype)) and sorted(names.values()) == list(range(len(names))):
        return Column(dtype, cell, classes=map(readable, sorted(names, key=names.get)))
    return column_for(dtype, cell)


def is_dimension(dataset: h5py.Dataset) -> bool:
    """Say whether a dataset only stands for one of netCDF's dimensions, and has no values."""
    label = dataset.attrs.get("NAME") if dataset.is_scale else None
    return isinstance(label, bytes) and label.startswith(_NETCDF_DIMENSION)


def empty_matlab_array(dataset: h5py.Dataset) -> Array | None:
    """Return the array with no values for which MATLAB stores the lengths of its axes, if this is one."""
    if not dataset.attrs.get("MATLAB_empty") or not 0 < dataset.size <= MAX_RANK:
        return None
    shape = dataset[()].ravel().tolist()[::-1]
    kind = readable(dataset.attrs.get("MATLAB_class", b""))
    dtype = {"logical": "uint8", "char": "uint16"}.get(kind, kind if kind in np.sctypeDict else "double")
    return np.empty(shape if 0 in shape else (0, 0), dtype)


def _compression(dataset: h5py.Dataset) -> str | None:
    compressors = [number for number in filters_of(dataset) if number not in _NOT_COMPRESSORS]
    if not compressors:
        return None
    is_named = dataset.compression not in (None, "unknown")
    return str(dataset.compression) if is_named else _CODECS.get(compressors[0], "plugin")


def _describe(volume: Volume, version: bytes, path: Link, dataset: h5py.Dataset) -> list[ForeignArray]:
    """Return a dataset as an array, or as one for each field of a compound type."""
    if not dataset.shape or empty_matlab_array(dataset) is not None:
        return [ForeignArray(name_of(path), None, refusal="it has no rows", encoding=encoding_of(dataset))]
    whole = ForeignArray(
        name_of(path),
        dataset.shape[0],
        chunks=dataset.chunks,
        compression=_compression(dataset),
        is_axis=dataset.is_scale,
        encoding=None if dataset.dtype.names else encoding_of(dataset),
        first_axis=partial(_first_axis, volume, version, path),
    )
    arrays = []
    for field, dtype, axes in fields_of(dataset.dtype):
        name = ".".join((whole.name, *field))
        try:
            column = column_of(dtype, (*dataset.shape[1:], *axes))
        except (TypeError, ValueError) as error:
            arrays.append(ForeignArray(name, -1, refusal=str(error), field=field))
            continue
        one = replace(
            whole,
            name=name,
            column=column,
            field=field,
            record_bytes=dataset.dtype.itemsize * math.prod(dataset.shape[1:]) if field else 0,
            measure=partial(_measure, volume, version, path, dtype.itemsize * math.prod(axes)),
            prove=partial(_prove, volume, version, path, column),
            library=partial(_library, volume, version, path, field),
        )
        if dataset.dtype == "S1" and dataset.ndim == 2:
            joined = partial(_joined_characters, volume, version, path)
            one = replace(one, as_text=replace(one, column=Column(str), library=joined))
        arrays.append(one)
    return arrays


def _first_scales(dataset: h5py.Dataset) -> list[h5py.Dataset]:
    return [dataset] if dataset.is_scale else list(dataset.dims[0].values())


def _first_axis(volume: Volume, version: bytes, path: Link) -> str:
    with opened(volume, version) as file:
        scales = _first_scales(file[path])
        return readable(scales[0].name or "").rpartition("/")[2] if scales else ""


def _measure(volume: Volume, version: bytes, path: Link, field_bytes: int) -> int:
    with opened(volume, version) as file:
        dataset = file[path]
        return int(dataset.id.get_storage_size() * field_bytes // dataset.dtype.itemsize)


def values_of(address: str, dataset: h5py.Dataset, field: tuple[str, ...]) -> Slicer:
    """Return the function that indexes a dataset or one of its fields, with strings as text."""
    if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
        require("hdf5plugin", "plugins", f"{address}: the filter of {dataset.name!r}")
    source = dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset
    read = partial(index_field, source.__getitem__, dataset.ndim, field)
    is_text = field and h5py.check_string_dtype(
        reduce(lambda dtype, name: dtype[name].base, field, dataset.dtype.base)
    )
    return (lambda index: _as_text(np.asarray(read(index)))) if is_text else read


def _as_text(values: Array) -> Array:
    return np.array([cell.decode() for cell in values.flat], object).reshape(values.shape)


@contextmanager
def _library(volume: Volume, version: bytes, path: Link, field: tuple[str, ...]) -> Iterator[Slicer]:
    with opened(volume, version) as file:
        dataset = file[path]
        read = values_of(volume.address, dataset, field)
        can_grow = dataset.maxshape[0] is None
        yield partial(_padded, read, dataset) if can_grow else read


def _padded(read: Slicer, dataset: h5py.Dataset, index: Slices) -> Array:
    """Read rows, with the fill value for those past the dataset's end."""
    values = read(index)
    rows = index[0] if isinstance(index, tuple) else index
    assert isinstance(rows, slice)
    lacking = rows.stop - rows.start - len(values)
    if not lacking:
        return values
    fill = "" if values.dtype.kind in "OS" else dataset.fillvalue
    return np.concatenate((values, np.full((lacking, *values.shape[1:]), fill, values.dtype)))


@contextmanager
def _joined_characters(volume: Volume, version: bytes, path: Link) -> Iterator[Slicer]:
    with opened(volume, version) as file:
        read = partial(_padded, file[path].__getitem__, file[path])
        yield lambda rows: np.array([row.tobytes().rstrip(b"\0").decode() for row in read(rows)], object)


def _prove(volume: Volume, version: bytes, path: Link, column: Column) -> tuple[ArraySpec, Layout]:
    with opened(volume, version) as file:
        dataset = file[path]
        dtype, (rows, *cell) = dataset.dtype, dataset.shape
        plain = dtype.kind in "biufc" or (dtype.names and not dtype.hasobject and not is_variable(column))
        # The dtype can hide the stored type: a 12-bit integer shows as int32.
        if not plain or dataset.id.get_type() != h5py.h5t.py_create(dtype, logical=True):
            raise Unproven("its type needs converting")
        if dataset.chunks:
            if file.userblock_size and h5py.version.hdf5_version_tuple < (1, 14, 4):
                raise Unproven("this version of HDF5 misplaces chunks behind a user block")
            return _prove_chunks(volume, dataset)
        spec = ArraySpec(dtype, rows, tuple(cell), max(rows, 1), None)
        offset = dataset.id.get_offset()
        # Behind a user block, data that was never written has an offset all the same.
        if offset is None or not spec.chunks or dataset.id.get_storage_size() != spec.chunk_bytes:
            raise Unproven("its data is in its header, or was never written")
        if offset + spec.chunk_bytes > (volume.size("") or 0):
            raise CorruptStoreError(
                f"{volume.address}: {readable(path)!r} claims more bytes than the file holds."
            )
        return spec, Layout(volume, [""], np.array([0]), np.array([offset]), np.array([spec.chunk_bytes]))


def _prove_chunks(volume: Volume, dataset: h5py.Dataset) -> tuple[ArraySpec, Layout]:
    dtype, shape, chunk, filters = dataset.dtype, dataset.shape, dataset.chunks, filters_of(dataset)
    settings = dataset.id.get_create_plist()
    # Where another axis can grow, HDF5 reports wrong coordinates for the chunks.
    if dataset.maxshape[1:] != shape[1:]:
        raise Unproven("an axis of its cells can grow")
    shuffled = len(filters) == 2 and settings.get_filter(0)[::2] == (
        h5py.h5z.FILTER_SHUFFLE,
        (dtype.itemsize,),
    )
    filters = filters[1:] if shuffled else filters
    is_snappy = filters == [FILTERS["blosc"]] and settings.get_filter(int(shuffled))[2][6:] == (
        _BLOSC_SNAPPY,
    )
    if len(filters) > 1 or not set(filters) <= set(_CODECS) or is_snappy:
        raise Unproven("its filters need HDF5")
    spec = replace(
        ArraySpec.chunked(dtype, shape, chunk, _CODECS[filters[0]] if filters else None), shuffled=shuffled
    )
    layout, all_filtered = (_tile_layout if spec.tiles_of else chunk_layout)(volume, dataset, spec)
    # A chunk that passes the array's edge may be stored unfiltered, with nothing but its size to show it.
    raw = (
        (layout.lengths == spec.chunk_bytes).reshape(grid_of(shape, chunk))
        if spec.codec and spec.chunks
        else None
    )
    raw_edge = raw is not None and any(
        size % step and raw.take(-1, axis).any()
        for axis, (size, step) in enumerate(zip(shape, chunk, strict=True))
    )
    if not all_filtered or raw_edge or layout.faults:
        raise Unproven("some of its chunks skip the filter or have an odd size")
    layout.fill = np.zeros((), dtype)
    if settings.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        layout.fill = np.array(dataset.fillvalue, dtype)
    return spec, layout


def _tile_layout(volume: Volume, dataset: h5py.Dataset, spec: ArraySpec) -> tuple[Layout, bool]:
    """Do as `chunk_layout` does, for chunks that split rows."""
    if spec.chunks > MOST_CHUNKS:
        raise Unproven("it has too many chunks to list")
    found = array("Q")
    dataset.id.chunk_iter(lambda c: found.extend((c.byte_offset, c.size, c.filter_mask, *c.chunk_offset)))
    entries = np.frombuffer(found, np.int64).reshape(-1, 3 + dataset.ndim)
    entries = entries[((entries[:, 3:] >= 0) & (entries[:, 3:] < dataset.shape)).all(axis=1)]
    table = np.zeros((3, spec.chunks), np.int64)
    if len(entries):
        tiles = np.ravel_multi_index(
            tuple((entries[:, 3:] // spec.cell).T), grid_of(dataset.shape, spec.cell)
        )
        table[1:, tiles] = entries[:, :2].T
    layout = Layout(volume, [""], *table)
    layout.drop_impossible(spec, np.array([volume.size("")]))
    return layout, not entries[:, 2].any()
