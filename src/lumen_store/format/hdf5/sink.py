"""Writes an HDF5 file through a transaction."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

import h5py
import numpy as np

from lumen_store.core.limits import MAX_METADATA_BYTES
from lumen_store.core.spans import Bytes
from lumen_store.format.hdf5.file import LIBRARY_ERRORS, DraftFile, open_file, reading, uninterrupted
from lumen_store.format.hdf5.metadata import FILTERS
from lumen_store.format.manifest import ATTRIBUTE
from lumen_store.format.protocol import Start, plain_dtype
from lumen_store.storage import codecs
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import PAGE
from lumen_store.storage.transaction import Transaction, in_the_way
from lumen_store.storage.volume import LocalVolume

# Version 1.8 has checksummed headers and large attributes, and every tool reads it. Large chunks start
# on a page, so that direct reads need no second copy.
_VERSION = ("v108", "v108")
_ALIGNMENT = {"alignment_threshold": 64 << 10, "alignment_interval": PAGE}


def start(transaction: Transaction, kind: Start) -> "Hdf5Sink":
    """Begin a change. All but an edit build a new file, so that the old one's readers keep their maps."""
    return Hdf5Sink(transaction, kind)


def _shun_the_blosc_of_netcdf4() -> None:
    """Importing netCDF4 points every HDF5 at its own plug-ins, and h5py can't create a dataset with their Blosc."""
    for number in reversed(range(h5py.h5pl.size())):
        if b"netCDF4" in h5py.h5pl.get(number):
            h5py.h5pl.remove(number)
            if hdf5plugin := sys.modules.get(
                "hdf5plugin"
            ):  # On import, it loaded that one in place of its own.
                hdf5plugin.register()


class Hdf5Sink:
    """An open HDF5 file whose overwrites wait for the journal.

    Attributes:
        tails: By array, where its compressed last chunk goes, and its bytes.
    """

    def __init__(self, transaction: Transaction, kind: Start) -> None:
        if not (keep := kind == "edit"):
            transaction.start_anew()
        self._kind = kind
        self._retired: set[str] = set()
        self._inherited: list[str] = []
        self.tails: dict[str, tuple[tuple[int, ...], Bytes]] = {}
        self._store = transaction.store
        self._target = DraftFile(transaction.edit("") if keep else transaction.create(""))
        self._file: h5py.File = None
        with self.checked():
            self._file = open_file(self._target, "r+" if keep else "w", libver=_VERSION, **_ALIGNMENT)
            # Made first and changed in place, so that every commit changes the page that readers watch.
            self._file.require_group(RESERVED).attrs.modify("commit", np.frombuffer(os.urandom(8), "<u8")[0])

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Raise the disk's own error, which the file object has kept from h5py."""
        try:
            with uninterrupted():
                yield
        finally:
            if failure := self._target.failure:
                self.abandon()
                raise failure

    def array(self, path: str, spec: ArraySpec, existing: Layout | None) -> "_Chunks":
        with self.checked():
            if existing is not None:
                return _Chunks(self, self._file[path], spec)
            if path in self._file:
                raise in_the_way(self._store, path)
            options = {
                "blosc": (2, 2, spec.dtype.itemsize, spec.chunk_bytes, codecs.BLOSC_LEVEL, 1, 1),
                "zstd": (codecs.ZSTD_LEVEL,),
                "zlib": codecs.GZIP_LEVEL,
            }
            if spec.codec == "blosc":
                _shun_the_blosc_of_netcdf4()
            dataset = self._file.create_dataset(
                path,
                (0, *spec.cell),
                plain_dtype(spec),
                chunks=(spec.chunk_rows, *(max(size, 1) for size in spec.cell)),
                maxshape=(None, *(size or None for size in spec.cell)),
                compression=spec.codec and ("gzip" if spec.codec == "zlib" else FILTERS[spec.codec]),
                compression_opts=spec.codec and options[spec.codec],
                allow_unknown_filter=True,
                track_times=False,
            )
            return _Chunks(self, dataset, spec)

    def retire(self, node: str) -> None:
        self._retired.add(node)
        # HDF5 would reuse the space of a deleted dataset, and a reader's map would show the new bytes.
        with self.checked():
            if node in self._file:
                retired = self._file.require_group(f"{RESERVED}/retired")
                self._file.move(node, f"{retired.name}/{len(retired)}")

    def rename(self, node: str, new: str, specs: Mapping[str, ArraySpec]) -> None:
        with self.checked():
            if self._file.id.links.exists(new.encode()):
                raise in_the_way(self._store, new)
            self._file.move(node, new)

    def inherit(self, path: str) -> None:
        self._inherited.append(path)

    def set_attributes(self, group: str, attributes: Mapping[str, object]) -> None:
        with self.checked():
            found = self._file[group].attrs
            for name, value in attributes.items():
                if name not in found:
                    found[name] = value
                elif not np.array_equal(found[name], np.asarray(value)):
                    found.modify(name, value)  # In place, so that appends leave no unused space.

    def finish(self, manifest: Mapping[str, object]) -> None:
        with self.checked():
            if self._inherited or self._kind == "rebuild":
                self._carry_over()
            self._write_manifest(json.dumps(manifest).encode())
            self._file.close()
            if self.tails:
                # Unaligned, since gaps between them would keep their space from being freed in one piece.
                self._file = open_file(self._target, "r+", libver=_VERSION)
                for path, (place, chunk) in self.tails.items():
                    self._file[path].id.write_direct_chunk(place, chunk)
                self._file.close()

    def _write_manifest(self, text: bytes) -> None:
        # Of fixed length, since the heap of variable strings has no checksums. A new attribute would leave the
        # old one's space unused, so it has room to grow.
        attributes = self._file.attrs
        room = attributes.get_id(ATTRIBUTE).dtype if ATTRIBUTE in attributes else None
        if room is not None and room.kind == "S" and room.itemsize >= len(text):
            attributes.modify(ATTRIBUTE, np.bytes_(text.ljust(room.itemsize)))
        else:
            spare = len(text) // 4 if self._kind == "edit" else 0
            attributes[ATTRIBUTE] = np.bytes_(text.ljust(min(len(text) + spare, MAX_METADATA_BYTES)))

    def _carry_over(self) -> None:
        """Copy what other tools have added to the file, which on the disk is still the old one."""
        volume = LocalVolume(str(self._store), self._store)
        with reading(volume, volume.version("")) as old:
            for path in [*self._inherited, *["/"] * (self._kind == "rebuild")]:
                attributes = old[path].attrs
                self._file[path].attrs.update(
                    {name: attributes[name] for name in attributes if name != ATTRIBUTE}
                )
            for name in old if self._kind == "rebuild" else ():
                if name != RESERVED and name not in self._retired:
                    if isinstance(link := old.get(name, getlink=True), h5py.HardLink):
                        old.copy(name, self._file)
                    else:
                        self._file[name] = link

    def abandon(self) -> None:
        self._target.failure = self._target.failure or InterruptedError("The change was abandoned.")
        file, self._file = self._file, None
        if file is not None:
            with uninterrupted(), suppress(*LIBRARY_ERRORS):
                file.close()


class _Chunks:
    """Hands finished chunks to HDF5, past its filters.

    A compressed last chunk changes its size with each append, and HDF5 forgets free space once a file is closed,
    unless it is at the end. So those chunks are written last, and freed first.
    """

    def __init__(self, sink: Hdf5Sink, dataset: h5py.Dataset, spec: ArraySpec) -> None:
        self._sink, self._dataset, self._path, self._spec = sink, dataset.id, dataset.name, spec
        if spec.codec:
            self._dataset.set_extent((spec.rows - spec.rows % spec.chunk_rows, *spec.cell))

    def write(self, first: int, data: Bytes, lengths: Sequence[int], rows: int) -> None:
        spec = self._spec
        with self._sink.checked():
            # Never past the last row: shrinking into a chunk would send it through the filters.
            self._dataset.set_extent((rows, *spec.cell))
            for number, (end, length) in enumerate(zip(accumulate(lengths), lengths, strict=True), first):
                chunk, place = data[end - length : end], (number * spec.chunk_rows, *[0] * len(spec.cell))
                if len(chunk) < length:
                    chunk = np.pad(chunk, (0, length - len(chunk)))
                if spec.codec and (number + 1) * spec.chunk_rows > rows:
                    self._sink.tails[self._path] = place, chunk.copy()
                else:
                    self._dataset.write_direct_chunk(place, chunk)

    def finish(self, rows: int) -> None:
        with self._sink.checked():
            self._dataset.set_extent((rows, *self._spec.cell))
