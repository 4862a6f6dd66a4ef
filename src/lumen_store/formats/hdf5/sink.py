"""Writes an HDF5 file through a transaction."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any

import h5py
import numpy as np

from lumen_store.errors import ExistsError
from lumen_store.formats.hdf5.file import LIBRARY_ERRORS, DraftFile, uninterrupted
from lumen_store.formats.hdf5.metadata import FILTERS
from lumen_store.formats.manifest import ATTRIBUTE, CHECKSUMS
from lumen_store.formats.protocol import plain_dtype
from lumen_store.spans import Bytes
from lumen_store.storage import codecs
from lumen_store.storage.journal import RESERVED
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import PAGE
from lumen_store.storage.transaction import Transaction

# Version 1.8 has checksummed headers and large attributes, and every tool reads it. Large chunks start
# on a page, so that direct reads need no second copy.
_SETTINGS = {"libver": ("v108", "v108"), "alignment_threshold": 64 << 10, "alignment_interval": PAGE}


def start(transaction: Transaction, *, keep: bool) -> "Hdf5Sink":
    """Begin a change. An overwrite builds a new file, so that the old one's readers keep their maps."""
    return Hdf5Sink(transaction, keep)


class Hdf5Sink:
    """An open HDF5 file whose overwrites wait for the journal."""

    def __init__(self, transaction: Transaction, keep: bool) -> None:
        if not keep:
            transaction.start_anew()
        self._store = transaction.store
        self._target = DraftFile(transaction.edit("") if keep else transaction.create(""))
        self._file: Any = None
        with self.checked():
            self._file = h5py.File(self._target, "r+" if keep else "w", **_SETTINGS)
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
                raise ExistsError(
                    f"{self._store}: {path!r} is not a column of the store, and is in the way. "
                    "Choose another name for the column."
                )
            options = {
                "blosc": (2, 2, spec.dtype.itemsize, spec.chunk_bytes, codecs.BLOSC_LEVEL, 1, 1),
                "zstd": (codecs.ZSTD_LEVEL,),
                "zlib": codecs.GZIP_LEVEL,
            }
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
        # HDF5 would reuse the space of a deleted dataset, and a reader's map would show the new bytes.
        with self.checked():
            retired = self._file.require_group(f"{RESERVED}/retired")
            for path in (node, f"{CHECKSUMS}/{node}"):
                if path in self._file:
                    self._file.move(path, f"{retired.name}/{len(retired)}")

    def finish(self, manifest: dict[str, Any]) -> None:
        with self.checked():
            # Of fixed length, since the heap of variable strings has no checksums.
            self._file.attrs[ATTRIBUTE] = np.bytes_(json.dumps(manifest))
            self._file.close()

    def abandon(self) -> None:
        self._target.failure = self._target.failure or InterruptedError("The change was abandoned.")
        file, self._file = self._file, None
        if file is not None:
            with uninterrupted(), suppress(*LIBRARY_ERRORS):
                file.close()


class _Chunks:
    """Hands finished chunks to HDF5, past its filters."""

    def __init__(self, sink: Hdf5Sink, dataset: h5py.Dataset, spec: ArraySpec) -> None:
        self._sink, self._dataset, self._spec = sink, dataset.id, spec

    def write(self, first: int, data: Bytes, lengths: Sequence[int], rows: int) -> None:
        spec, zeros = self._spec, [0] * len(self._spec.cell)
        with self._sink.checked():
            # Never past the last row: shrinking would send the last chunk through the filters.
            self._dataset.set_extent((rows, *spec.cell))
            for number, (end, length) in enumerate(zip(accumulate(lengths), lengths, strict=True), first):
                chunk = data[end - length : end]
                if len(chunk) < length:
                    chunk = np.pad(chunk, (0, length - len(chunk)))
                self._dataset.write_direct_chunk((number * spec.chunk_rows, *zeros), chunk)

    def finish(self, rows: int) -> None:
        with self._sink.checked():
            self._dataset.set_extent((rows, *self._spec.cell))
