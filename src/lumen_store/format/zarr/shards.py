"""Chunk files, and the indexes of shards."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lumen_store.core.spans import Index, as_bytes
from lumen_store.storage.codecs import checksum
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Volume

EMPTY = -1  # The specification's 2**64 - 1, as int64.

_INDEX_BYTES_AT_ONCE = 8 << 20


@dataclass(frozen=True)
class ShardIndex:
    """The form of an index: an offset and a length for each of `chunks` chunks."""

    chunks: int
    at_start: bool = True
    checked: bool = True

    @property
    def size(self) -> int:
        """Its bytes."""
        return 16 * self.chunks + 4 * self.checked

    def encode(self, entries: Index) -> bytes:
        """Return the stored form of an index of ours."""
        data = as_bytes(entries.astype("<i8"))
        return data.tobytes() + checksum(data).to_bytes(4, "little")

    def decode(self, data: bytes, file_size: int) -> Index:
        """Return the entries, with length 0 where empty. Raises `ValueError` unless all lie in the file."""
        if len(data) != self.size:
            raise ValueError("the file is cut short")
        if self.checked and checksum(data[:-4]).to_bytes(4, "little") != data[-4:]:
            raise ValueError("the shard's index is damaged, or the file is cut short")
        entries = np.frombuffer(data, "<i8", 2 * self.chunks).reshape(-1, 2).astype(np.int64)
        empty = (entries == EMPTY).all(axis=1)
        entries[empty] = 0
        if (entries < 0).any() or not entries[~empty, 1].all():
            raise ValueError("the shard's index is damaged")
        if (entries[:, 0] > file_size - entries[:, 1]).any():
            raise ValueError("the file is cut short")
        return entries

    def read(self, volume: Volume, sizes: Mapping[str, int]) -> Iterator[tuple[str, Index | ValueError]]:
        """Yield each file's entries, or what is wrong with it."""
        yield from ((name, ValueError("the file is cut short")) for name in sizes if sizes[name] < self.size)
        names = [name for name in sizes if sizes[name] >= self.size]
        step = max(1, _INDEX_BYTES_AT_ONCE // self.size)
        for first in range(0, len(names), step):
            some = names[first : first + step]
            offsets = np.array([0 if self.at_start else sizes[name] - self.size for name in some])
            for name, data in zip(
                some, volume.read_parts(some, offsets, np.full(len(some), self.size)), strict=True
            ):
                try:
                    yield name, self.decode(data, sizes[name])
                except ValueError as error:
                    yield name, error


def file_layout(
    volume: Volume,
    spec: ArraySpec,
    names: Sequence[str],
    sizes: Mapping[str, int],
    index: ShardIndex | None,
    slots: Index | None = None,
) -> Layout:
    """Locate an array's chunks in the files `names`, of which those in `sizes` exist.

    `slots` has the place of each chunk among the entries of all the files, where that isn't its number.
    """
    each = index.chunks if index else 1
    entries = np.zeros((len(names), each, 2), np.int64)
    found = np.array([sizes.get(name, -1) for name in names], np.int64)
    faults = dict.fromkeys(np.flatnonzero(found == 0).tolist(), "the file is empty")
    if index is None:
        entries[:, 0, 1] = np.maximum(found, 0)
    else:
        numbers = {name: number for number, name in enumerate(names) if name in sizes}
        for name, result in index.read(volume, {name: sizes[name] for name in numbers}):
            if isinstance(result, ValueError):
                faults[numbers[name]] = str(result)
            else:
                entries[numbers[name]] = result
    slots = np.arange(spec.chunks) if slots is None else slots
    offsets, lengths = entries.reshape(-1, 2)[slots].T
    layout = Layout(volume, names, slots // each, offsets, lengths, faults)
    layout.drop_impossible(spec, found)
    return layout
