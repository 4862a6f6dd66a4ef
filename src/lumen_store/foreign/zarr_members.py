"""The arrays of another tool's Zarr store, each taken whole."""

from collections.abc import Iterator, Sequence

import numpy as np

from lumen_store.core.errors import LumenStoreError, StorageError
from lumen_store.core.spans import Array
from lumen_store.foreign.columns import ForeignArray, column_for, fields_of, pick_field, readable
from lumen_store.foreign.members import WholeArray
from lumen_store.foreign.zarr_arrays import REFUSALS, Library, attributes, walk
from lumen_store.format.protocol import Document
from lumen_store.storage.volume import Volume


def survey(volume: Volume) -> tuple[list[WholeArray], dict[str, dict[str, object]]]:
    """See `WholeReader`."""
    members: list[WholeArray] = []
    groups = []
    for path, node in walk(volume):
        if isinstance(node, ForeignArray):
            members.append(WholeArray(node.name, refusal=node.refusal))
        elif "shape" not in node:
            groups.append(path)
        else:
            try:
                members += list(_members(volume, path, node))
            except REFUSALS as error:
                members.append(WholeArray(readable(path), refusal=str(error)))
    return members, dict(zip(map(readable, groups), attributes(volume, groups), strict=True))


def _members(volume: Volume, path: str, document: Document) -> Iterator[WholeArray]:
    library = Library(volume, path, document)
    for field, dtype, axes in fields_of(library.dtype()):
        column = column_for(dtype, (*library.array().shape, *axes))
        name = ".".join((readable(path), *field))
        yield WholeArray(name, column, "", (path, document), field, library.encoding() or None)


def read(volume: Volume, version: bytes, members: Sequence[WholeArray]) -> list[Array]:
    """See `WholeReader`."""
    return [_read(volume, member) for member in members]


def _read(volume: Volume, member: WholeArray) -> Array:
    library = Library(volume, *member.link)
    library.require_current()
    library.check_files()
    try:
        values = library.array()[...]
    except LumenStoreError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise StorageError(f"{volume.address}: {member.path!r} could not be read: {error}") from error
    return pick_field(member.field, np.asarray(values, object if isinstance(values, bytes) else None))
