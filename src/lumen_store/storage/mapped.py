"""An uncompressed array's files as one range of memory."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, Protocol

import numpy as np

from lumen_store import native
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import (
    Array,
    Bytes,
    Index,
    ceil_div,
    copy_spans,
    cut,
    edges_of,
    expand,
    gather_bytes,
    sliding,
)
from lumen_store.storage.checks import Chunks, FirstUse
from lumen_store.storage.context import ReadContext
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import FileMap

WIDE_ROW_BYTES = 32 << 10
"""A row this long is worth a copy or a read of its own, straight to its place in the batch."""

_alive: weakref.WeakSet[FileMap] = weakref.WeakSet()

_ONE_CHUNK = np.zeros(1, np.int64)
_ANY_ROWS = 1 << 62
_CACHE_LINE_BYTES = 64
_FEWEST_COMPILED_BYTES = 256 << 10
_SMALLEST_UNIT_BYTES = 1024
_GATHERED_AT_ONCE_BYTES = 8 << 20


class Region(Protocol):
    """Memory that stays valid for as long as this object lives."""

    address: int
    size: int


class ArrayRegion:
    """The memory of a contiguous array."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.address: int = array.__array_interface__["data"][0]
        self.size = array.nbytes


class Span:
    """Lends NumPy all addresses from the lowest region to the highest, and keeps the regions alive.

    What lies between them is not ours and is never touched, so no whole-array operation may see this.
    """

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions = regions
        self.address = min(one.address for one in regions)
        self.size = max(one.address + one.size for one in regions) - self.address
        self.starts: Index = np.array([one.address - self.address for one in regions])
        self.__array_interface__ = {
            "data": (self.address, True),
            "shape": (self.size,),
            "typestr": "|u1",
            "version": 3,
        }


class MappedArray:
    """Gathers rows from any number of files in one call.

    Args:
        starts: Where each chunk is in `span`.
    """

    def __init__(self, spec: ArraySpec, span: Span, starts: Index) -> None:
        self.spec, self.span, self.starts = spec, span, starts
        self._memory: Bytes = np.asarray(span)
        # Row r of chunk c is at `_origins[c] + r * row_bytes`, with r counted from the array's first row.
        self._origins = starts - np.arange(len(starts)) * spec.chunk_bytes
        self.first_use: FirstUse | None = None

    @classmethod
    def of(cls, spec: ArraySpec, layout: Layout) -> MappedArray | None:
        """Map an array, unless a chunk is missing or the system has no room. Reads then take over."""
        if not layout.lengths.all() or len(_alive) + len(layout.names) > SIZES.most_maps:
            return None
        maps = []
        try:
            for name in layout.names:
                if (one := layout.volume.map(name)) is None:
                    return None
                maps.append(one)
        except (OSError, ValueError):
            return None
        # Touching a map past its file's end would kill the process.
        if (layout.offsets + layout.lengths > np.array([one.size for one in maps])[layout.files]).any():
            return None
        _alive.update(maps)
        span = Span(maps)
        return cls(spec, span, (span.starts[layout.files] + layout.offsets)[: spec.chunks])

    @classmethod
    def around(cls, array: Array, chunk_rows: int) -> MappedArray:
        """Describe a contiguous array in memory, so that it can be joined to others."""
        spec = ArraySpec(array.dtype, len(array), array.shape[1:], chunk_rows, None)
        return cls(spec, Span([ArrayRegion(array)]), np.arange(spec.chunks) * spec.chunk_bytes)

    @classmethod
    def joined(cls, arrays: Sequence[MappedArray]) -> tuple[MappedArray, Index]:
        """Return arrays of one type and chunking as one, and the row of it at which each starts."""
        span, spec = Span([array.span for array in arrays]), arrays[0].spec
        chunks = np.array([ceil_div(array.spec.rows, spec.chunk_rows) for array in arrays])
        starts = np.concatenate([array.starts for array in arrays]) + np.repeat(span.starts, chunks)
        first_rows = edges_of(chunks) * spec.chunk_rows
        rows = int(first_rows[-2]) + arrays[-1].spec.rows
        joined = cls(replace(spec, rows=rows), span, starts)
        joined.first_use = FirstUse.joined([array.first_use for array in arrays], chunks, spec.chunk_rows)
        return joined, first_rows[:-1]

    def check_on_first_use(self, layout: Layout, sound: Array, refuse: Callable[[int], NoReturn]) -> None:
        """Serve from now on only chunks that are flagged as `sound`, or that match their checksums."""
        assert layout.checksums is not None
        count = self.spec.chunks
        lengths, sums = layout.checked_lengths(np.arange(count)), layout.checksums[:count].astype(np.uint32)
        chunks = Chunks(self._memory, self.starts, lengths, sums, sound)
        self.first_use = FirstUse.of(chunks, self.spec.chunk_rows, refuse)

    def check(self, rows: Index) -> None:
        """Raise if one of the rows is in a damaged chunk."""
        if self.first_use:
            self.first_use.check(rows)

    def view(self, start: int, stop: int) -> Array | None:
        """Return rows, at least one, as a read-only view if they lie in one piece."""
        view, step = self._view(start, stop), self.spec.chunk_rows
        if view is not None:
            self.check(np.arange(start - start % step, stop, step))
        return view

    def end_of_piece(self, start: int, stop: int) -> int:
        """Return how far, up to `stop`, the rows from `start` on lie in one piece."""
        step = self.spec.chunk_rows
        origins = self._origins[start // step : (stop - 1) // step + 1]
        moved = int((origins != origins[0]).argmax())
        return (start // step + moved) * step if moved else stop

    def _view(self, start: int, stop: int) -> Array | None:
        spec = self.spec
        origins = self._origins[start // spec.chunk_rows : (stop - 1) // spec.chunk_rows + 1]
        if (origins != origins[0]).any():
            return None
        data = self._memory[origins[0] + start * spec.row_bytes : origins[0] + stop * spec.row_bytes]
        return data.view(spec.dtype).reshape(stop - start, *spec.cell)

    def take(self, rows: Index, context: ReadContext) -> Array:
        """Copy out rows, in any order."""
        spec, kernels = self.spec, native.kernels
        if kernels and _is_worth_a_call(rows, spec.row_bytes):
            out = context.empty((len(rows), *spec.cell), spec.dtype)

            def copy(part: slice) -> None:
                self.check(rows[part])
                kernels.gather(self._memory, self.starts, spec.chunk_rows, spec.rows, rows[part], out[part])

            context.fill(out, copy)
            return out
        self.check(rows)
        if self._whole is not None:
            return take_rows(self._whole, rows, context)
        return self.take_at(self.places(rows), context)

    @property
    def gains_from_places(self) -> bool:
        """Whether `take_at` is faster than `take`."""
        return not native.kernels and self._whole is None and self.spec.dtype.isnative

    def places(self, rows: Index) -> Index:
        """Return where rows are in the map."""
        places = self._origins.take(rows // self.spec.chunk_rows)
        places += rows * self.spec.row_bytes
        return places

    def take_at(self, places: Index, context: ReadContext) -> Array:
        """Copy out the rows at `places`, which the caller has checked."""
        spec = self.spec
        return self._bytes_at(places, context).reshape(-1).view(spec.dtype).reshape(len(places), *spec.cell)

    def _bytes_at(self, places: Index, context: ReadContext) -> Array:
        size, unit = self.spec.row_bytes, self._unit_bytes
        is_small = size < WIDE_ROW_BYTES and len(places) * size < _GATHERED_AT_ONCE_BYTES
        if is_small and unit < _SMALLEST_UNIT_BYTES:
            taken: Array = self._rows[places]
            return taken
        out = context.empty((len(places), size), np.dtype(np.uint8))
        by_unit = self._suits_take(unit, out)

        def copy(part: slice) -> None:
            if by_unit:
                units = (places[part] // unit)[:, None] + np.arange(size // unit)
                self._units(unit).take(units.ravel(), 0, out[part].reshape(-1, unit), "clip")
            elif size < WIDE_ROW_BYTES:
                out[part] = self._rows[places[part]].view(np.uint8).reshape(-1, size)
            else:
                for row, place in zip(out[part], places[part].tolist(), strict=True):
                    row[:] = self._memory[place : place + size]

        context.fill(out, copy)
        return out

    def copy(self, starts: Index, stops: Index, out: Bytes) -> None:
        """Copy spans of rows, in any order, end to end into `out`."""
        spec = self.spec
        starts, stops = cut(starts, stops, spec.chunk_rows)
        self.check(starts)
        lengths = (stops - starts) * spec.row_bytes
        places = self._origins[starts // spec.chunk_rows] + starts * spec.row_bytes
        bits = 0 if native.kernels else int(np.bitwise_or.reduce(places | lengths))
        if self._suits_take(unit := bits & -bits, out):
            self._units(unit).take(expand(places // unit, lengths // unit), 0, out.reshape(-1, unit), "clip")
        else:
            self.copy_bytes(places, lengths, out)

    def copy_bytes(self, places: Index, lengths: Index, out: Bytes) -> None:
        """Copy stretches of the map, whose rows the caller has checked, end to end into `out`."""
        copy_spans(self._memory, places, out, edges_of(lengths)[:-1], lengths)

    def gather(self, starts: Index, stops: Index) -> Array:
        """Return spans of rows, in any order and none empty, end to end in new memory."""
        spec = self.spec
        starts, stops = cut(starts, stops, spec.chunk_rows)
        self.check(starts)
        data = gather_bytes(self._memory, self.places(starts), (stops - starts) * spec.row_bytes)
        return data.view(spec.dtype).reshape(-1, *spec.cell)

    def _suits_take(self, unit: int, out: Bytes) -> bool:
        # Memory that lies between two maps looks like an overlap to `take`, which then makes three copies.
        return unit >= _SMALLEST_UNIT_BYTES and not np.may_share_memory(out, self._memory)

    def _units(self, size: int) -> Array:
        return self._memory[: len(self._memory) // size * size].reshape(-1, size)

    @cached_property
    def _unit_bytes(self) -> int:
        """The largest size of which every row's place and length are multiples."""
        return int(np.gcd.reduce(self.starts, initial=self.spec.row_bytes))

    @cached_property
    def _rows(self) -> Array:
        return sliding(self._memory, self.spec.row_bytes)

    @cached_property
    def _whole(self) -> Array | None:
        """All rows as one array, if they lie so."""
        whole = self._view(0, self.spec.rows)
        return whole if whole is not None and is_takeable(whole) else None


def _is_worth_a_call(rows: Index, row_bytes: int) -> bool:
    """Say whether the core saves more than the microseconds that a call of it costs."""
    return len(rows) * max(row_bytes, _CACHE_LINE_BYTES) > _FEWEST_COMPILED_BYTES


def is_takeable(array: Array) -> bool:
    """Say whether `take_rows` suits an array. NumPy's `take` would first copy all of any other."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.kind not in "OT"


def take_rows(array: Array, rows: Index, context: ReadContext) -> Array:
    """Copy rows, which must be in range, straight into the context's memory."""
    out = context.empty((len(rows), *array.shape[1:]), array.dtype)
    kernels = native.kernels
    if kernels and _is_worth_a_call(rows, out[:1].nbytes):
        context.fill(
            out, lambda part: kernels.gather(array, _ONE_CHUNK, _ANY_ROWS, len(array), rows[part], out[part])
        )
        return out
    # In any other mode, `take` writes to a buffer first.
    context.fill(out, lambda part: array.take(rows[part], axis=0, out=out[part], mode="clip"))
    return out
