"""Positioned reads: spans of rows become ranges of files, which threads read slab by slab."""

from __future__ import annotations

import copy
from itertools import pairwise

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Bytes, Index, copy_spans, cut, edges_of, group_edges
from lumen_store.storage import codecs, system
from lumen_store.storage.checks import Chunks
from lumen_store.storage.context import ReadContext
from lumen_store.storage.layout import ArraySpec, Layout

MISMATCH = "checksum mismatch"

_LONGEST_READ = 1 << 20


class ChunkError(Exception):
    """A chunk could not be read as it was written."""

    def __init__(self, chunk: int, fault: str) -> None:
        super().__init__(chunk, fault)
        self.chunk, self.fault = chunk, fault


class Fetch:
    """One request for spans of rows, none empty, to be laid end to end in `out`.

    `block` is the alignment of direct reads, or 0 to go through the cache.
    """

    def __init__(
        self,
        spec: ArraySpec,
        layout: Layout,
        starts: Index,
        stops: Index,
        out: Bytes,
        block: int,
        context: ReadContext,
    ) -> None:
        self._spec, self._layout, self._out, self._block, self._context = spec, layout, out, block, context
        self._longest = min(_LONGEST_READ, context.slab_bytes)
        starts, stops = cut(starts, stops, spec.chunk_rows)
        if spec.chunk_bytes > self._longest:
            starts, stops = cut(starts, stops, max(1, self._longest // spec.row_bytes))
        # Each span now lies in one chunk: `_lengths` bytes from byte `_within`, bound for `_places`.
        self._chunks = starts // spec.chunk_rows
        self._within = (starts - self._chunks * spec.chunk_rows) * spec.row_bytes
        self._lengths = (stops - starts) * spec.row_bytes
        self._places = edges_of(self._lengths)[:-1]
        if (absent := layout.lengths[self._chunks] == 0).any():
            self._fill(absent)

    def read_rows(self, unchecked: Array | None = None) -> None:
        """Read just the wanted bytes of uncompressed chunks, straight into `out` wherever they can land there.

        `unchecked` flags spans that are whole chunks. They are checked slab by slab, while other slabs are read.
        """
        layout, lengths = self._layout, self._lengths
        if not len(lengths):
            return
        files, begins = layout.files[self._chunks], layout.offsets[self._chunks] + self._within
        gaps = begins[1:] - (begins + lengths)[:-1]
        apart = (gaps < 0) | (gaps > layout.volume.gap) | (files[1:] != files[:-1])
        groups = group_edges(apart | (np.diff(begins // self._longest) != 0))
        first, last = groups[:-1], groups[1:] - 1
        offsets, places = begins[first], self._places[first]
        sizes = begins[last] + lengths[last] - offsets
        straight = sizes == np.add.reduceat(lengths, first)
        straight &= sizes == self._places[last] + lengths[last] - places
        if self._block:
            straight &= (offsets | sizes | (places + self._out.ctypes.data)) % self._block == 0

        def read_slab(slab: tuple[int, int]) -> None:
            reads = np.arange(*slab)
            if len(i := reads[straight[reads]]):
                self._read(self._chunks[first[i]], offsets[i], sizes[i], sizes[i], self._out, places[i])
            if len(i := reads[~straight[reads]]):
                scratch, at = self._read_aside(self._chunks[first[i]], offsets[i], sizes[i])
                counts = np.diff(groups[slab[0] : slab[1] + 1])
                spans = groups[slab[0]] + np.flatnonzero(np.repeat(~straight[reads], counts))
                sources = begins[spans] + np.repeat(at - offsets[i], counts[i - slab[0]])
                copy_spans(scratch, sources, self._out, self._places[spans], lengths[spans])
            if unchecked is not None:
                spans = groups[slab[0]] + np.flatnonzero(unchecked[groups[slab[0]] : groups[slab[1]]])
                self._check(self._chunks[spans], self._out, self._places[spans])

        # Reads that need no scratch memory make longer slabs, which keep the disk's queue full.
        self._context.run(read_slab, self._slabs(np.where(straight, sizes // 3, sizes)))

    def read_checking(self, sound: Array) -> None:
        """Read uncompressed rows. Chunks that are not yet flagged as `sound` are read whole, checked and flagged."""
        is_new = ~sound[self._chunks]
        if not is_new.any():
            self.read_rows()
            return
        is_whole = (self._within == 0) & (self._lengths == self._layout.checked_lengths(self._chunks))
        in_place = is_whole | ~is_new
        self._only(in_place).read_rows(is_new[in_place])
        self._only(~in_place).read_chunks()
        sound[self._chunks] = True

    def _only(self, chosen: Array) -> Fetch:
        part = copy.copy(self)
        part.keep(chosen)
        return part

    def keep(self, chosen: Array) -> None:
        """Drop all but some of the pieces to read."""
        self._chunks, self._within = self._chunks[chosen], self._within[chosen]
        self._lengths, self._places = self._lengths[chosen], self._places[chosen]

    def read_chunks(self) -> None:
        """Read, check and decode whole chunks; once each, if the spans are sorted."""
        spec, layout, out = self._spec, self._layout, self._out
        if not len(self._chunks):
            return
        groups = group_edges(np.diff(self._chunks) != 0)
        chunks = self._chunks[groups[:-1]]
        whole = (np.diff(groups) == 1) & (self._lengths[groups[:-1]] == spec.chunk_bytes)
        targets = np.where(whole, self._places[groups[:-1]], -1)
        size = spec.chunk_bytes

        def read_slab(slab: tuple[int, int]) -> None:
            mine = slice(*slab)
            numbers = chunks[mine]
            lengths = layout.lengths[numbers]
            scratch, at = self._read_aside(numbers, layout.offsets[numbers], lengths)
            self._check(numbers, scratch, at)
            counts = np.diff(groups[slab[0] : slab[1] + 1])
            if spec.codec is None:
                aside, plain = np.ones(len(numbers), bool), scratch
            else:
                aside = ~whole[mine]
                plain = np.empty(np.count_nonzero(aside) * size, np.uint8)
                self._decode(numbers[~aside], scratch, at[~aside], out, targets[mine][~aside])
                stored_at, at = at, (np.cumsum(aside) - 1) * size
                self._decode(numbers[aside], scratch, stored_at[aside], plain, at[aside])
            if aside.any():
                spans = groups[slab[0]] + np.flatnonzero(np.repeat(aside, counts))
                sources = np.repeat(at[aside], counts[aside]) + self._within[spans]
                copy_spans(plain, sources, out, self._places[spans], self._lengths[spans])

        self._context.run(read_slab, self._slabs(layout.lengths[chunks] + size * ~whole))

    def _fill(self, absent: Array) -> None:
        layout = self._layout
        for chunk, place, length in zip(
            self._chunks[absent], self._places[absent], self._lengths[absent], strict=True
        ):
            fault = layout.faults.get(int(layout.files[chunk]))
            if fault or layout.fill is None:
                raise ChunkError(int(chunk), fault or "the chunk is missing")
            self._out[place : place + length].view(layout.fill.dtype)[:] = layout.fill
        self.keep(~absent)

    def _check(self, chunks: Index, memory: Bytes, starts: Index) -> None:
        layout = self._layout
        if layout.checksums is None:
            return
        lengths, sums = layout.checked_lengths(chunks), layout.checksums[chunks]
        found = Chunks(memory, starts, lengths, sums, np.zeros(len(chunks), bool))
        damaged = found.first_damaged(np.arange(len(chunks)))
        if damaged is not None:
            raise ChunkError(int(chunks[damaged]), MISMATCH)

    def _decode(self, chunks: Index, stored: Bytes, starts: Index, out: Bytes, places: Index) -> None:
        spec, lengths = self._spec, self._layout.lengths[chunks]
        assert spec.codec is not None
        size, shuffled_size = spec.chunk_bytes, spec.dtype.itemsize if spec.shuffled else 1
        left = np.stack((chunks, starts, lengths, places), axis=1)
        if native.kernels and spec.codec == "blosc" and shuffled_size == 1:
            left = left[~native.kernels.decode_blosc(stored, starts, lengths, out, places, size)]
        for chunk, start, length, place in left.tolist():
            try:
                codecs.decode(
                    spec.codec, stored[start : start + length], out[place : place + size], shuffled_size
                )
            except ValueError as error:
                raise ChunkError(chunk, str(error)) from error

    def _slabs(self, sizes: Index) -> list[tuple[int, int]]:
        ends = edges_of(sizes + self._block)[:-1] // self._context.slab_bytes
        return list(pairwise(group_edges(np.diff(ends) != 0).tolist()))

    def _read_aside(self, chunks: Index, offsets: Index, lengths: Index) -> tuple[Bytes, Index]:
        """Read ranges into new memory, and return it with the place of each."""
        block = self._block or 1
        files = self._layout.files[chunks]
        apart = (offsets[1:] != (offsets + lengths)[:-1]) | (files[1:] != files[:-1])
        groups = group_edges(apart | (np.diff(offsets // self._longest) != 0))
        first, last = groups[:-1], groups[1:] - 1
        begins = offsets[first] // block * block
        needed = offsets[last] + lengths[last] - begins
        sizes = needed + -needed % block
        edges = edges_of(sizes)
        scratch = system.aligned_bytes(int(edges[-1]))
        self._read(chunks[first], begins, sizes, needed, scratch, edges[:-1])
        return scratch, offsets + np.repeat(edges[:-1] - begins, np.diff(groups))

    def _read(
        self, chunks: Index, offsets: Index, sizes: Index, needed: Index, out: Bytes, places: Index
    ) -> None:
        layout = self._layout
        try:
            got = layout.volume.read(
                layout.names, layout.files[chunks], offsets, sizes, out, places, self._block > 0
            )
        except (FileNotFoundError, NotADirectoryError) as error:
            lost = (c for c in chunks.tolist() if layout.volume.size(layout.names[layout.files[c]]) is None)
            raise ChunkError(next(lost, int(chunks[0])), "the file is missing") from error
        if len(short := chunks[got < needed]):
            raise ChunkError(int(short[0]), "the file is cut short")
