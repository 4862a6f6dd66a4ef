"""The datasets of another tool's HDF5 file, each taken whole."""

from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from lumen_store.core.spans import Array
from lumen_store.foreign.columns import ForeignArray, fields_of, readable
from lumen_store.foreign.hdf5_arrays import (
    Link,
    column_of,
    encoding_of,
    is_dimension,
    json_attributes,
    opened,
    values_of,
    walk,
)
from lumen_store.foreign.members import Member
from lumen_store.storage.volume import Volume


def survey(volume: Volume) -> tuple[list[Member], dict[str, dict[str, Any]]]:
    """See `Members`."""
    members: list[Member] = []
    with opened(volume, volume.version("")) as file:
        groups = {"": json_attributes(file)}
        for path, node in walk(file):
            if isinstance(node, ForeignArray):
                members.append(Member(node.name, refusal=node.refusal))
            elif isinstance(node, h5py.Group):
                groups[readable(path)] = json_attributes(node)
            elif node.shape is not None and not is_dimension(node):
                try:
                    members += list(_members(path, node))
                except (TypeError, ValueError) as error:
                    members.append(Member(readable(path), refusal=str(error)))
    return members, groups


def _members(path: Link, dataset: h5py.Dataset) -> Iterator[Member]:
    encoding = None if dataset.dtype.names else encoding_of(dataset) or None
    for field, dtype, axes in fields_of(dataset.dtype):
        column = column_of(dtype, (*dataset.shape, *axes))
        yield Member(".".join((readable(path), *field)), column, "", path, field, encoding)


def read(volume: Volume, version: bytes, members: Sequence[Member]) -> list[Array]:
    """See `Members`."""
    with opened(volume, version) as file:
        return [np.asarray(values_of(volume.address, file[one.link], one.field)(())) for one in members]
