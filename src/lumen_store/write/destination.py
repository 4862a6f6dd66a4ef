"""Where a store may be written, and what it may hold."""

import os
from collections.abc import Mapping
from pathlib import Path

from lumen_store.core.errors import CorruptStoreError, ExistsError, FormatError, InputError
from lumen_store.core.limits import MAX_COLUMNS
from lumen_store.core.schema import Column, StorageOptions, is_string, listing
from lumen_store.dataset.opening import open_volume
from lumen_store.format.address import SUFFIXES, Address, Addresses, is_remote, local_path, one_store
from lumen_store.format.records import COMPRESSIONS
from lumen_store.format.snapshot import Snapshot

SIDECAR_ADVICE = (
    "To add marks or columns without changing it, pass sidecar=PATH (--sidecar), a new local store."
)


def writable_path(path: Address) -> Path:
    """Return the local path of a store that is to be changed."""
    if is_remote(path):
        raise InputError(
            f"{path} is in a bucket, where a store is published whole. Write it here, and convert it to that address. "
            + SIDECAR_ADVICE
        )
    return local_path(path)


def changeable_path(path: Addresses) -> Path:
    """Return the local path of a store that exists."""
    if (one := one_store(path)) is None:
        raise InputError(f"A set of stores is read-only. {SIDECAR_ADVICE}")
    return writable_path(one)


def our_store(path: Address) -> Snapshot:
    """Return a store that may be changed."""
    changeable_path(path)
    return _ours(path, None)


def _ours(path: Address, storage_options: StorageOptions | None) -> Snapshot:
    if (snapshot := Snapshot.of(*open_volume(path, storage_options))) is None:
        raise FormatError(
            f"{os.fspath(path)} was made by another tool, and is never changed. {SIDECAR_ADVICE}"
        )
    return snapshot


def check_destination(path: Address, overwrite: bool) -> Snapshot | None:
    """Refuse a path at which no new store may be made, and return the store that one would replace."""
    store = writable_path(path)
    format_of_name(path)
    return replaceable(path, overwrite) if store.exists() else None


def format_of_name(path: Address) -> str:
    """Return the format that a new store's name picks."""
    if (name := SUFFIXES.get(Path(path).suffix.lower())) is None:
        raise InputError(
            f"{os.fspath(path)}: the name must end in .zarr, .h5 or .hdf5, which picks the format."
        )
    return name


def replaceable(path: Address, overwrite: bool, storage_options: StorageOptions | None = None) -> Snapshot:
    """Return the store at a path or URL, or raise if a new one may not take its place."""
    shown = os.fspath(path)
    if not overwrite:
        raise ExistsError(
            f"{shown} exists. Choose another path, or replace it: overwrite=True in convert "
            "(--overwrite), or mode='overwrite' in Writer."
        )
    try:
        old = _ours(path, storage_options)
    except (FormatError, CorruptStoreError) as error:
        raise ExistsError(
            f"{shown} is not a store that this release of lumen-store can read, so it won't be overwritten. "
            "Choose another path, or delete it yourself."
        ) from error
    if format_of_name(path) != old.format.NAME:
        raise ExistsError(
            f"{shown} is a {old.format.NAME} store, against its name. Delete it, or choose another path."
        )
    if old.manifest.tags:
        raise ExistsError(
            f"{shown} has the tags {listing(old.manifest.tags)}, which overwriting would destroy. "
            "Drop them first, or choose another path."
        )
    return old


def check_name(name: object, what: str) -> None:
    """Refuse what can't name a column or a tag."""
    if not isinstance(name, str) or not name or name.encode(errors="replace").decode() != name:
        raise InputError(f"A {what}'s name must be text that isn't empty, not {name!r}.")


def check_column_count(count: int, address: str) -> None:
    """Refuse too many columns."""
    if count > MAX_COLUMNS:
        raise InputError(
            f"{address}: a store holds at most {MAX_COLUMNS:,} columns, not {count:,}. Pack some into one array."
        )


def check_column(name: object, column: object) -> None:
    """Refuse a column that can't be stored."""
    check_name(name, "column")
    if not isinstance(column, Column):
        raise InputError(f"Column {name!r} must be declared with Column(dtype, shape), not {column!r}.")
    if is_string(column) and column.shape:
        raise InputError(
            f"Column {name!r} has several strings in a cell, and a store holds one. Leave it out."
        )


def check_compression(compression: object) -> None:
    """Refuse an unknown codec, alone or in a dict by column."""
    for codec in compression.values() if isinstance(compression, Mapping) else [compression]:
        if codec not in COMPRESSIONS:
            raise InputError(f'compression={codec!r} must be None, "lz4", "zstd" or "gzip".')
