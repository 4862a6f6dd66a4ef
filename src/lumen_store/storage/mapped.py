"""An uncompressed array's files as one range of memory."""

from __future__ import annotations

import weakref

import numpy as np

from lumen_store.spans import Array, Bytes, Index, copy_spans, cut, edges_of, sliding
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.system import FileMap

# Linux allows a process 65,530 maps. Past this many, arrays are read instead.
_MAX_MAPS = 20_000
_alive: weakref.WeakSet[FileMap] = weakref.WeakSet()


class _Span:
    """Lends NumPy all addresses from the lowest map to the highest, and keeps the maps alive.

    What lies between the maps is not ours and is never touched, so no whole-array operation may see this.
    """

    def __init__(self, maps: list[FileMap]) -> None:
        self.maps = maps
        self.address = min(one.address for one in maps)
        size = max(one.address + one.size for one in maps) - self.address
        self.__array_interface__ = {
            "data": (self.address, True),
            "shape": (size,),
            "typestr": "|u1",
            "version": 3,
        }


class MappedArray:
    """Gathers rows from any number of files in one NumPy call."""

    def __init__(self, spec: ArraySpec, span: _Span, starts: Index) -> None:
        self._spec = spec
        self._memory: Bytes = np.asarray(span)
        # Row r of chunk c is at `_origins[c] + r * row_bytes`, with r counted from the array's first row.
        self._origins = starts - np.arange(len(starts)) * spec.chunk_bytes
        self._rows = sliding(self._memory, spec.row_bytes)
        self._whole = self.view(0, spec.rows)

    @classmethod
    def of(cls, spec: ArraySpec, layout: Layout) -> MappedArray | None:
        """Map an array, unless a chunk is missing or the system has no room. Reads then take over."""
        if not layout.lengths.all() or len(_alive) + len(layout.names) > _MAX_MAPS:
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
        span = _Span(maps)
        bases = np.array([one.address - span.address for one in maps])
        return cls(spec, span, (bases[layout.files] + layout.offsets)[: spec.chunks])

    def view(self, start: int, stop: int) -> Array | None:
        """Return rows, at least one, as a read-only view if they lie in one piece."""
        spec = self._spec
        origins = self._origins[start // spec.chunk_rows : (stop - 1) // spec.chunk_rows + 1]
        if (origins != origins[0]).any():
            return None
        data = self._memory[origins[0] + start * spec.row_bytes : origins[0] + stop * spec.row_bytes]
        return data.view(spec.dtype).reshape(stop - start, *spec.cell)

    def take(self, rows: Index) -> Array:
        """Copy out rows, in any order."""
        if self._whole is not None and self._whole.flags.aligned:  # `take` would copy all of any other.
            return self._whole.take(rows, axis=0)
        spec = self._spec
        places = self._origins.take(rows // spec.chunk_rows)
        places += rows * spec.row_bytes
        taken: Array = self._rows[places].view(spec.dtype).reshape(len(rows), *spec.cell)
        return taken

    def copy(self, starts: Index, stops: Index, out: Bytes) -> None:
        """Copy spans of rows, in any order, end to end into `out`."""
        spec = self._spec
        starts, stops = cut(starts, stops, spec.chunk_rows)
        lengths = (stops - starts) * spec.row_bytes
        places = self._origins[starts // spec.chunk_rows] + starts * spec.row_bytes
        copy_spans(self._memory, places, out, edges_of(lengths)[:-1], lengths)
