"""Arrays whose chunks are tiles, each of which holds only part of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lumen_store.formats.columns import Facts, StoredColumn
from lumen_store.formats.parts import as_selector, outer_sum, select
from lumen_store.spans import Array, Index, ceil_div, expand, group_edges, merge
from lumen_store.storage.array import Part, StoredArray
from lumen_store.storage.context import ONE_THREAD, ReadContext, default_threads
from lumen_store.storage.layout import grid_of

_JOB_BYTES = 4 << 20
_SHARED_BYTES = {"zlib": 256 << 10, "gzip": 256 << 10}
"""By codec, how much decoding pays for starting a thread, where that is less than a job."""


@dataclass(frozen=True)
class _Crossing:
    """Wanted positions along one axis, by tile: its number, where they are in it, and where they go."""

    tiles: list[int]
    sources: list[slice | Index]
    targets: list[slice]

    @classmethod
    def of(cls, positions: range | Index, size: int) -> _Crossing:
        if not isinstance(positions, range) and positions[-1] - positions[0] < len(positions):
            positions = range(int(positions[0]), int(positions[-1]) + 1)
        if isinstance(positions, range):
            edges = [0]
            while edges[-1] < len(positions):
                free = size - positions[edges[-1]] % size
                edges.append(min(edges[-1] + ceil_div(free, positions.step), len(positions)))
        else:
            edges = group_edges(np.diff(positions // size) != 0).tolist()
        crossing = cls([], [], [])
        for start, stop in pairwise(edges):
            tile, first = divmod(int(positions[start]), size)
            own, end = positions[start:stop], int(positions[stop - 1]) % size + 1
            if isinstance(own, range) or end - first == len(own):
                own = range(first, end, own.step if isinstance(own, range) else 1)
            else:
                own = own % size
            crossing.tiles.append(tile)
            crossing.sources.append(as_selector(own))
            crossing.targets.append(slice(start, stop))
        return crossing


class TiledColumn(StoredColumn):
    """The engine reads the tiles as the rows of `tiles`, and each is copied to its place. A read decodes it once."""

    def __init__(self, facts: Facts, tiles: StoredArray) -> None:
        super().__init__(facts)
        assert tiles.spec.tiles_of is not None
        self._tiles, self._shape = tiles, tiles.spec.tiles_of
        grid = grid_of(self._shape, tiles.spec.cell)
        self._strides = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
        self._dtype = tiles.spec.dtype.newbyteorder("=")

    def configure(self, access: str) -> None:
        self._tiles.configure(access)

    def stored_bytes(self) -> int:
        return int(self._tiles.layout.lengths.sum())

    def is_cached(self, rows: Index) -> bool:
        return self._tiles.is_cached(rows // self._tiles.spec.cell[0] * self._strides[0])

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        return self.read_part(expand(starts, stops - starts), tuple(map(range, self._shape[1:])), context)

    def read_part(self, rows: Index, part: Part, context: ReadContext) -> Array:
        spec, out = self._tiles.spec, context.empty((len(rows), *map(len, part)), self._dtype)
        if not out.size:
            return out
        axes = list(map(_Crossing.of, (rows, *part), spec.cell))
        counts = [len(axis.tiles) for axis in axes]
        by_axis = [
            [tile * stride for tile in axis.tiles] for axis, stride in zip(axes, self._strides, strict=True)
        ]
        numbers = outer_sum(by_axis)
        only_slices = all(isinstance(source, slice) for axis in axes for source in axis.sources)

        def place(job: range) -> None:
            places = np.unravel_index(np.arange(job.start, job.stop), counts)
            chosen = list(zip(axes, [one.tolist() for one in places], strict=True))
            sources = zip(*([axis.sources[i] for i in own] for axis, own in chosen), strict=True)
            targets = zip(*([axis.targets[i] for i in own] for axis, own in chosen), strict=True)
            tiles = self._fetch(numbers[job.start : job.stop], context)
            for tile, source, target in zip(tiles, sources, targets, strict=True):
                out[target] = tile[source] if only_slices else select(tile, source)

        size = len(numbers) * spec.row_bytes
        jobs = ceil_div(size, min(_JOB_BYTES, context.slab_bytes))
        if jobs == 1 and size >= _SHARED_BYTES.get(spec.codec or "", _JOB_BYTES):
            jobs = default_threads()
        step = ceil_div(len(numbers), jobs)
        context.run(
            place, [range(len(numbers))[first : first + step] for first in range(0, len(numbers), step)]
        )
        return out

    def _fetch(self, numbers: Index, context: ReadContext) -> Iterator[Array]:
        if mapped := self._tiles.mapped(context):
            return (mapped.view(number, number + 1)[0] for number in numbers.tolist())  # type: ignore[index]
        starts, stops, _ = merge(numbers, numbers + 1)
        return iter(self._tiles.read(starts, stops, replace(context, pool=ONE_THREAD.pool, memory=None)))
