"""Opens any store, or many, with a sidecar, as one table."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lumen_store.core.errors import FormatError, InputError, NotFoundError, StoreChangedError
from lumen_store.core.marks import Split
from lumen_store.core.schema import StorageOptions, listing
from lumen_store.dataset import index as indexes
from lumen_store.dataset.sets import are_coded_apart, joined_table
from lumen_store.dataset.sidecars import Tie, attach
from lumen_store.dataset.split_files import add_splits
from lumen_store.dataset.table import SetIndex, Table, location_of, table_of
from lumen_store.format.address import (
    SUFFIXES,
    Address,
    Addresses,
    detect,
    is_new,
    is_pattern,
    is_remote,
    local_path,
    matches,
    natural,
    one_store,
)
from lumen_store.format.manifest import Manifest
from lumen_store.format.protocol import Format
from lumen_store.format.snapshot import Snapshot
from lumen_store.format.split_names import Splits, named_splits, splits_of
from lumen_store.storage.cache import Cache
from lumen_store.storage.remote import RemoteVolume, not_finished
from lumen_store.storage.volume import LocalVolume, Volume


def format_named(name: str) -> Format:
    """Return the format "zarr" or "hdf5". h5py is imported only for the second."""
    if name == "zarr":
        from lumen_store.format import zarr

        return zarr
    from lumen_store.format import hdf5

    return hdf5


def open_volume(
    address: Address, storage_options: StorageOptions | None, cache: Cache | None = None
) -> tuple[Volume, Format]:
    """Return the files and the format of the store at a path or URL."""
    shown = os.fspath(address) if isinstance(address, os.PathLike) else address
    if is_remote(address):
        volume = RemoteVolume(shown.rstrip("/"), storage_options, cache)
        return volume, format_named(_remote_format(volume))
    path = local_path(address)
    if not path.exists():
        raise NotFoundError(
            f"There is no store at {shown}. Check the path, or make one with `lumen-store convert`."
        )
    if (name := detect(path)) is None:
        raise FormatError(
            f"{shown} is neither a Zarr folder nor an HDF5 file, or its start is damaged. "
            "`lumen-store convert` makes a store from other kinds of data."
        )
    return LocalVolume(shown, path, cache=cache), format_named(name)


def _remote_format(volume: RemoteVolume) -> str:
    """Take an address for HDF5 if it names one object, and for a Zarr folder if not."""
    suffix = os.path.splitext(volume.address.partition("://")[2].partition("/")[2])[1].lower()
    if suffix in ("", ".zarr") or not (volume.size("") or suffix in SUFFIXES):
        return "zarr"
    if volume.size("") is None:
        raise NotFoundError(f"There is no store at {volume.address}. Check the address and storage_options.")
    if volume.unfinished("") is not None:
        raise not_finished(volume.address)
    return "hdf5"


def members(addresses: Addresses, storage_options: StorageOptions | None) -> list[str]:
    """Return the stores that a pattern matches, in natural order, or those of a list."""
    if (one := one_store(addresses)) is not None:
        local_path(one)  # It refuses what is no path.
        return [os.fspath(one)]
    if isinstance(addresses, str | os.PathLike):
        pattern = os.fspath(addresses)
        found = _remote_matches(pattern, storage_options) if is_remote(pattern) else matches(pattern)
    else:
        found = [one for address in addresses for one in members(address, storage_options)]
        places = Counter(one.rstrip("/") if is_remote(one) else local_path(one) for one in found)
        for place in (place for place, count in places.items() if count > 1):
            raise InputError(f"{place} is named twice, which would put each of its rows in two places.")
    if not found:
        raise NotFoundError(f"No store matches {addresses}. Check the path.")
    return found


def _remote_matches(pattern: str, storage_options: StorageOptions | None) -> list[str]:
    folder, _, name = pattern.rstrip("/").rpartition("/")
    if "*" in folder:
        raise InputError(f"{pattern}: in a URL, only the last name may have a *.")
    wanted = re.compile(".*".join(map(re.escape, name.split("*"))))
    names = filter(wanted.fullmatch, RemoteVolume(folder, storage_options).entries())
    return [f"{folder}/{one}" for one in sorted(names, key=natural)]


def open_table(
    address: Addresses,
    *,
    columns: Iterable[str] | None = None,
    verify: bool | None = None,
    storage_options: StorageOptions | None = None,
    sidecar: Address | None = None,
    tag: str | None = None,
    decode_cf: bool | None = None,
    cache: Address | None = None,
    cache_size: int | None = None,
    splits: Splits = None,
    bytes_only: bool = False,
    states: Sequence[Manifest] = (),
) -> Table:
    """Open a store, or many. Only metadata is read, and a few rows to match a sidecar.

    Args:
        decode_cf: `None` follows the conventions as far as it takes to make a table of right values: it unpacks
            packed arrays, leaves out those along other axes, and decodes files that each have their own coding.
        splits: As for `convert`. By default, stores go by their names, and one that names no split is in none.
        bytes_only: The caller only checks that the bytes can be read, whatever they mean.
        states: The `manifests` of an earlier table, to open as they were.
    """
    names = (
        None if columns is None else (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
    )
    copies = None if cache is None else Cache(local_path(cache), cache_size)
    opener = _Opener(verify, storage_options, copies, tag, decode_cf, splits, bytes_only, list(states))
    side = None if sidecar is None else opener.sidecar(sidecar)
    own = [name for name in names or () if not side or name not in side.columns] or None
    if (one := one_store(address)) is None or splits:
        table = opener.many(
            address,
            own,
            None if side is None else Tie.from_json(side.manifests[0].sidecar_of, side.address).index,
        )
    else:
        table = opener.one(one, own, side.rows if side else None)
    if side:
        attach(table, side, check=not (states and table.manifests))
    if tag is not None and tag not in table.tags and not states:
        raise InputError(f"{table.address} has no tag {tag!r}. Its tags are: {listing(table.tags)}.")
    return table.showing(names)


@dataclass
class _Opener:
    """Opens each store of a table. `states` are used up: the first by the first store, the last by the sidecar."""

    verify: bool | None
    storage_options: StorageOptions | None
    cache: Cache | None
    tag: str | None
    decode_cf: bool | None
    splits: Splits
    bytes_only: bool
    states: list[Manifest]

    def sidecar(self, address: Address) -> Table:
        if is_new(address):
            raise NotFoundError(
                f"There is no sidecar at {address}. Marking, or adding a column, with sidecar= makes one."
            )
        snapshot = Snapshot.of(*open_volume(address, self.storage_options, self.cache))
        if snapshot is None or snapshot.manifest.sidecar_of is None:
            raise InputError(
                f"{address} is not a sidecar. Give a new path, or one that marks were written to."
            )
        return self._ours(snapshot, -1)

    def one(self, address: Address, names: Sequence[str] | None, length: int | None) -> Table:
        volume, format = open_volume(address, self.storage_options, self.cache)
        if snapshot := Snapshot.of(volume, format):
            return self._ours(snapshot, 0)
        from lumen_store.foreign.table import open_foreign  # Stores of ours open sooner without it.

        found = open_foreign(
            volume, format, names, length, decode_cf=self.decode_cf, bytes_only=self.bytes_only
        )
        return Table(volume.address, location_of(volume), format.NAME, None, **vars(found))

    def many(self, addresses: Addresses, names: Sequence[str] | None, known: SetIndex | None = None) -> Table:
        found, is_list = members(addresses, self.storage_options), not is_pattern(addresses)
        shown = found[0] + f" and {len(found) - 1:,} more" * (len(found) > 1) if is_list else str(addresses)
        splits = self._splits_of(found)
        own = [name for name in names or () if name != "split"] if any(splits) else names
        stamp = indexes.stamp_of(found)
        parts, index = self._parts(found, own or None, self._current_index(stamp, known))
        if self.decode_cf is None and are_coded_apart([part for part in parts if not part.manifests]):
            return replace(self, decode_cf=True).many(addresses, names)
        # A pattern may match the set's own sidecar.
        parts = [part.showing(own or None) for part in parts if is_list or not part.is_sidecar]
        if not parts:
            raise NotFoundError(f"Only sidecars match {shown}. Check the path.")
        lacking = [part.address for part in parts if self.tag not in part.tags]
        if 0 < len(lacking) < len(parts):
            raise InputError(f"{lacking[0]} has no tag {self.tag!r}, though other files of {shown} do.")
        has_named_splits = add_splits(
            parts, splits if len(parts) == len(found) else self._splits_of([part.address for part in parts])
        )
        table = joined_table(shown, parts, are_all=not is_list, index=index)
        table.index = index or indexes.index_of(table, stamp)
        if self.cache and table.index and not index:
            indexes.save(self.cache.folder, table.index)
        if has_named_splits:
            table.marks["split"] = Split.of_source(table.rows)
        return table

    def _current_index(self, stamp: str | None, known: SetIndex | None) -> SetIndex | None:
        if known and known.stamp == stamp:
            return known
        return indexes.saved(self.cache.folder, stamp) if self.cache and stamp else None

    def _parts(
        self, found: Sequence[str], names: Sequence[str] | None, index: SetIndex | None
    ) -> tuple[list[Table], SetIndex | None]:
        """Return each store's table, and the index if it served."""
        open_one = partial(self.one, names=names, length=None)
        first = open_one(found[0])
        if index and first.form and first.rows == index.rows[0]:
            return indexes.stand_ins(first, found, index, open_one), index
        return [first, *map(open_one, found[1:])], None

    def _splits_of(self, addresses: Sequence[str]) -> list[str | None]:
        paths, splits = [Path(address) for address in addresses], False if self.bytes_only else self.splits
        return named_splits(paths) if splits is None else splits_of(paths, splits)

    def _ours(self, snapshot: Snapshot, place: int) -> Table:
        tags = snapshot.manifest.tags
        if self.states:
            state = self.states.pop(place)
            if state.id != snapshot.manifest.id:
                raise StoreChangedError(
                    f"{snapshot.volume.address} was replaced, or lost rows, after this dataset was pickled."
                )
            snapshot = snapshot.at(state)
            for name in state.marks:  # Views select by them, and should fail where they are loaded.
                snapshot.confirm(state.columns[name])
        elif self.tag is not None and self.tag in tags:
            snapshot = snapshot.at(tags[self.tag])
        table = table_of(snapshot, verify=self.verify)
        table.tags = dict(tags)
        return table
