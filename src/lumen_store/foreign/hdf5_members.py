"""The datasets of another tool's HDF5 file, each taken whole."""

from collections.abc import Iterator, Sequence

import h5py
import numpy as np

from lumen_store.core.spans import Array
from lumen_store.foreign.columns import ForeignArray, fields_of, readable
from lumen_store.foreign.hdf5_arrays import (
    Link,
    column_of,
    empty_matlab_array,
    encoding_of,
    is_dimension,
    json_attributes,
    name_of,
    opened,
    values_of,
    walk,
)
from lumen_store.foreign.members import WholeArray
from lumen_store.storage.volume import Volume


def survey(volume: Volume) -> tuple[list[WholeArray], dict[str, dict[str, object]]]:
    """See `WholeReader`."""
    members: list[WholeArray] = []
    with opened(volume, volume.version("")) as file:
        groups = {"": json_attributes(file)}
        for path, node in walk(file):
            if isinstance(node, ForeignArray):
                members.append(WholeArray(node.name, refusal=node.refusal))
            elif isinstance(node, h5py.Group):
                groups[readable(path)] = json_attributes(node)
            elif node.shape is not None and not is_dimension(node):
                try:
                    members += list(_members(path, node))
                except (TypeError, ValueError) as error:
                    members.append(WholeArray(readable(path), refusal=str(error)))
    return members, groups


def _members(path: Link, dataset: h5py.Dataset) -> Iterator[WholeArray]:
    encoding = None if dataset.dtype.names else encoding_of(dataset) or None
    empty = empty_matlab_array(dataset)
    stored = dataset if empty is None else empty
    for field, dtype, axes in fields_of(stored.dtype):
        column = column_of(dtype, (*stored.shape, *axes))
        yield WholeArray(".".join((name_of(path), *field)), column, "", path, field, encoding)


def read(volume: Volume, version: bytes, members: Sequence[WholeArray]) -> list[Array]:
    """See `WholeReader`."""
    with opened(volume, version) as file:
        return [_read(volume, file[one.link], one.field) for one in members]


def _read(volume: Volume, dataset: h5py.Dataset, field: tuple[str, ...]) -> Array:
    empty = empty_matlab_array(dataset)
    return np.asarray(values_of(volume.address, dataset, field)(())) if empty is None else empty
