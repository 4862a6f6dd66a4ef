"""Cells become arrays, and arrays become checksummed chunks."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from lumen_store.core.ragged import Ragged, SparseRows
from lumen_store.core.schema import Cells, widened
from lumen_store.core.spans import Array, Bytes, as_bytes
from lumen_store.engine.csr import canonical
from lumen_store.format import chunking
from lumen_store.format.protocol import ArraySink, Sink
from lumen_store.format.records import ArrayRecord, ColumnRecord
from lumen_store.format.snapshot import Snapshot
from lumen_store.storage import codecs
from lumen_store.storage.context import STREAMING
from lumen_store.storage.layout import ArraySpec

_BLOCK_BYTES = 4 << 20
_BUFFERED_CHUNKS = 16


class ArrayWriter:
    """Appends rows to one array, and keeps its record true.

    Args:
        start: Returns the array's sink. It is called once there is something to write.
        tail: The rows of the partial last chunk, which is written again with those that follow.
        checksums: Takes the checksums of full chunks.
    """

    def __init__(
        self,
        start: Callable[[ArraySpec], ArraySink],
        spec: ArraySpec,
        record: ArrayRecord,
        tail: Array | None,
        pool: Executor,
        checksums: Callable[[Array], None] | None = None,
    ) -> None:
        self._start, self._spec, self._record = start, spec, record
        self._pool, self._checksums = pool, checksums
        self._block = max(1, _BLOCK_BYTES // max(spec.chunk_bytes, 1)) * spec.chunk_bytes
        self._buffer = np.empty(min(self._block, _BUFFERED_CHUNKS * spec.chunk_bytes), np.uint8)
        self._filled, self._is_new = 0, tail is None
        self._next = spec.rows // spec.chunk_rows
        if tail is not None:
            self._fill(as_bytes(tail.astype(spec.dtype)))

    @cached_property
    def _sink(self) -> ArraySink:
        return self._start(self._spec)

    def write(self, rows: Array) -> None:
        """Append rows."""
        self._record.rows += len(rows)
        # In blocks, so that an array in another order or byte order is never copied whole.
        step = max(1, 16 * _BLOCK_BYTES // max(self._spec.row_bytes, 1))
        for start in range(0, len(rows) if self._spec.row_bytes else 0, step):
            self._write(as_bytes(np.ascontiguousarray(rows[start : start + step], self._spec.dtype)))

    def _write(self, data: Bytes) -> None:
        size = self._spec.chunk_bytes
        if self._filled + len(data) >= len(self._buffer):
            # Complete the chunk in the buffer; whole chunks then go out from where they are.
            data = self._fill(data, -self._filled % size)
            self._emit(self._buffer[: self._filled])
            self._filled, whole = 0, len(data) - len(data) % size
            for start in range(0, whole, self._block):
                self._emit(data[start : min(start + self._block, whole)])
            data = data[whole:]
        self._fill(data)

    def _fill(self, data: Bytes, count: int | None = None) -> Bytes:
        count = len(data) if count is None else count
        self._buffer[self._filled : self._filled + count] = data[:count]
        self._filled += count
        return data[count:]

    def shorten(self) -> None:
        """Fit a new array's chunks to its rows, if they all lie in the first."""
        spec, record = self._spec, self._record
        if record.rows < spec.chunk_rows:
            chunking.shorten(record, spec.row_bytes)
            self._spec = replace(spec, chunk_rows=record.chunk_rows, shard_chunks=record.shard_chunks)

    def open(self) -> ArraySink | None:
        """Return the sink, unless the array exists and has not grown."""
        return self._sink if self._is_new or self._record.rows > self._spec.rows else None

    def finish(self) -> None:
        """Write what is buffered."""
        if sink := self.open():
            self._emit(self._buffer[: self._filled])
            sink.finish(self._record.rows)

    def _emit(self, data: Bytes) -> None:
        """Write chunks, of which the last may be partial if it ends the array."""
        if not len(data):
            return
        spec, record, size = self._spec, self._record, self._spec.chunk_bytes
        full, rows = len(data) // size, self._next * spec.chunk_rows + len(data) // spec.row_bytes
        chunks: list[Bytes] = [data[start : start + size] for start in range(0, len(data), size)]
        lengths = [size] * len(chunks)
        if spec.codec:
            chunks = list(self._pool.map(self._encode, chunks))
            data, lengths = np.concatenate(chunks), [len(chunk) for chunk in chunks]
        sums = np.array([codecs.checksum(chunk) for chunk in chunks], "<u4")
        self._sink.write(self._next, data, lengths, rows)
        self._next += full
        record.stored_bytes += sum(lengths[:full])
        record.digest = codecs.checksum(as_bytes(sums[:full]), record.digest)
        record.tail_checksum, record.tail_bytes = (
            (int(sums[-1]), len(chunks[-1])) if full < len(chunks) else (0, 0)
        )
        if self._checksums:
            self._checksums(sums[:full])

    def _encode(self, chunk: Bytes) -> Bytes:
        spec = self._spec
        assert spec.codec is not None
        whole = chunk if len(chunk) == spec.chunk_bytes else np.pad(chunk, (0, spec.chunk_bytes - len(chunk)))
        return np.frombuffer(codecs.encode(spec.codec, whole, spec.dtype.itemsize), np.uint8)


class ColumnWriter:
    """Appends cells to a new column, or to one of `snapshot`'s, and keeps its record true."""

    def __init__(
        self,
        sink: Sink,
        record: ColumnRecord,
        gzip_codec: str,
        pool: Executor,
        snapshot: Snapshot | None,
        *,
        may_shorten: bool,
    ) -> None:
        self.record, self._sink, self._may_shorten = record, sink, may_shorten
        self._arrays: dict[str, ArrayWriter] = {}
        self._checksums: list[ArrayWriter] = []
        for part, array in record.arrays.items():
            path, spec = record.path(part), record.spec(part, gzip_codec)
            sums_path, sums_spec = record.checksum_array(part)
            layout = sums_layout = tail = sums_tail = None
            if snapshot:
                # Checked, so that damage is never sealed under a new checksum.
                old = snapshot.manifest.columns[record.name]
                stored = snapshot.array(old, part, verify=True)
                tail = stored.read(
                    np.array([spec.rows - spec.rows % spec.chunk_rows]), np.array([spec.rows]), STREAMING
                )
                layout, sums_layout = stored.whole_layout(), snapshot.checksum_layout(old, part)
                assert layout.checksums is not None
                sums_tail = layout.checksums[
                    sums_spec.rows - sums_spec.rows % sums_spec.chunk_rows : sums_spec.rows
                ]
            sums_record = replace(array, rows=sums_spec.rows)
            sums = ArrayWriter(
                partial(sink.array, sums_path, existing=sums_layout), sums_spec, sums_record, sums_tail, pool
            )
            self._checksums.append(sums)
            self._arrays[part] = ArrayWriter(
                partial(sink.array, path, existing=layout), spec, array, tail, pool, sums.write
            )
        if not snapshot and "offsets" in self._arrays:
            self._arrays["offsets"].write(np.zeros(1, np.int64))

    def write(self, cells: Cells) -> None:
        """Append cells that `conform` has returned."""
        record = self.record
        if isinstance(cells, SparseRows):
            cells = canonical(cells)  # Another tool's rows come here as they are.
            self._arrays["indices"].write(cells.indices)
        record.bounds = widened(record.bounds, record.column, cells)
        if not isinstance(cells, Ragged):
            self._arrays["data"].write(cells)
            return
        self._arrays["offsets"].write(cells.offsets[1:] + record.arrays["values"].rows)
        self._arrays["values"].write(cells.values)
        if "shapes" in self._arrays:
            self._arrays["shapes"].write(cells.shapes)

    def open(self, *, shorten: bool) -> None:
        """Open the arrays that will be written to. `shorten` lets a short new column have short chunks."""
        for array in self._arrays.values():
            if shorten and self._may_shorten:
                array.shorten()
            array.open()

    def finish(self) -> None:
        """Write what is buffered."""
        for array in (*self._arrays.values(), *self._checksums):
            array.finish()
        if self.record.column.sparse:
            self._sink.set_attributes(self.record.node, self.record.sparse_attributes())
