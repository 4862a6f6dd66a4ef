"""Arrays whose chunks are tiles, each of which holds only part of its rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, pairwise, product
from typing import NamedTuple, TypeAlias

import numpy as np

from lumen_store import native
from lumen_store.core.spans import Array, Index, as_bytes, ceil_div, cut, expand, group_edges, merge
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.format.parts import as_array, row_views, select
from lumen_store.storage.array import Part, StoredArray
from lumen_store.storage.context import ONE_THREAD, ReadContext, default_threads
from lumen_store.storage.layout import grid_of
from lumen_store.storage.mapped import MappedArray

_JOB_BYTES = 4 << 20
_LEAST_LINE_BYTES = 32
_JOB_TILES = 1024
_PLANNED_TILES = 16 * _JOB_TILES  # The plan for a tiny tile is larger than the tile.
_SHARED_BYTES = {"zlib": 256 << 10, "gzip": 256 << 10}
"""By codec, how much decoding pays for starting a thread, where that is less than a job."""


_Piece: TypeAlias = tuple[int, tuple[slice | Index, ...], tuple[slice, ...]]
"""A tile's number, what is wanted of it, and where that goes."""


class _Crossing(NamedTuple):
    """Wanted positions along one axis, by tile: its number, where they are in it, and where they go."""

    tiles: list[int]
    sources: list[slice | Index]
    targets: list[slice]

    @classmethod
    def of(cls, positions: range | Index, size: int) -> _Crossing:
        if not isinstance(positions, range) and positions[-1] - positions[0] < len(positions):
            positions = range(int(positions[0]), int(positions[-1]) + 1)
        tiles, sources, targets = list[int](), list[slice | Index](), list[slice]()
        if isinstance(positions, range):
            start, step, count = 0, positions.step, len(positions)
            while start < count:
                tile, first = divmod(positions[start], size)
                stop = min(start + ceil_div(size - first, step), count)
                tiles.append(tile)
                sources.append(slice(first, first + (stop - start) * step, step))
                targets.append(slice(start, stop))
                start = stop
            return cls(tiles, sources, targets)
        for start, stop in pairwise(group_edges(np.diff(positions // size) != 0).tolist()):
            tile, first = divmod(int(positions[start]), size)
            is_run = positions[stop - 1] - positions[start] < stop - start
            tiles.append(tile)
            sources.append(slice(first, first + stop - start) if is_run else positions[start:stop] % size)
            targets.append(slice(start, stop))
        return cls(tiles, sources, targets)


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
        mapped = self._tiles.mapped(context)
        if mapped and native.kernels and self._suits_lines(part, out):
            self._copy_lines(mapped, rows, part, out)
            return out
        axes = list(map(_Crossing.of, (rows, *part), spec.cell))
        by_axis = [
            [tile * stride for tile in axis.tiles] for axis, stride in zip(axes, self._strides, strict=True)
        ]
        numbers = map(sum, product(*by_axis))
        sources, targets = (
            product(*[axis.sources for axis in axes]),
            product(*[axis.targets for axis in axes]),
        )
        pieces, count = zip(numbers, sources, targets, strict=True), math.prod(map(len, by_axis))

        def place(job: Sequence[_Piece]) -> None:
            tiles = self._fetch(np.array([number for number, _, _ in job]), context)
            for tile, (_, source, target) in zip(tiles, job, strict=True):
                out[target] = select(tile, source)

        jobs = ceil_div(count * spec.row_bytes, min(_JOB_BYTES, context.slab_bytes))
        if jobs == 1 and count * spec.row_bytes >= _SHARED_BYTES.get(spec.codec or "", _JOB_BYTES):
            jobs = default_threads()
        step = min(ceil_div(count, jobs), _JOB_TILES)
        while planned := list(islice(pieces, _PLANNED_TILES)):
            context.run(place, [planned[first : first + step] for first in range(0, len(planned), step)])
        return out

    def _suits_lines(self, part: Part, out: Array) -> bool:
        """Say whether a read is so small that a call for each tile would cost more than an index of all its lines."""
        spec, line = self._tiles.spec, part[-1] if part else None
        if not (isinstance(line, range) and line.step == 1 and spec.dtype.isnative):
            return False
        return out.nbytes <= _JOB_BYTES and min(len(line), spec.cell[-1]) * out.itemsize >= _LEAST_LINE_BYTES

    def _copy_lines(self, mapped: MappedArray, rows: Index, part: Part, out: Array) -> None:
        """Fill `out` in one call. A line is a stretch of the last axis that lies in one tile."""
        tile, line = self._tiles.spec.cell, part[-1]
        starts, stops = cut(np.array([line[0]]), np.array([line[-1] + 1]), tile[-1])
        numbers: Index = np.zeros((), np.int64)
        offsets: Index = np.zeros(1, np.int64)
        step, tile_of = out.itemsize, list[Index]()
        axes = zip((rows, *map(as_array, part[:-1]), starts), tile, self._strides, strict=True)
        for positions, size, stride in reversed(list(axes)):
            tiles, within = np.divmod(positions, size)
            crossed = np.array(sorted(set(tiles.tolist())))
            numbers = np.add.outer(crossed * stride, numbers)
            offsets = np.add.outer(within * step, offsets).ravel()
            tile_of.insert(0, np.asarray(crossed.searchsorted(tiles)))
            step *= size
        mapped.check(numbers.ravel())
        places: Index = mapped.places(numbers.ravel()).reshape(numbers.shape)
        for axis in reversed(range(places.ndim)):
            places = places.take(tile_of[axis], axis)
        lengths = np.tile((stops - starts) * out.itemsize, places.size // len(starts))
        mapped.copy_bytes(places.ravel() + offsets, lengths, as_bytes(out))

    def _fetch(self, numbers: Index, context: ReadContext) -> Iterable[Array]:
        if mapped := self._tiles.mapped(context):
            return row_views(mapped, numbers)
        starts, stops, _ = merge(numbers, numbers + 1)
        return self._tiles.read(starts, stops, replace(context, pool=ONE_THREAD.pool, memory=None))
