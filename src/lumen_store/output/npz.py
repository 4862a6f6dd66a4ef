"""NumPy's .npz files, with no pickled array.

A zip file takes one array after another, and text needs its width first. So one pass puts the blocks of all columns
into a scratch file, and each array is copied from there.
"""

import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO

import numpy as np

from lumen_store.core.ragged import Ragged, from_strings, to_strings
from lumen_store.core.schema import Column, fixed_shape, is_string
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array
from lumen_store.engine.batch import size_of
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.output.refusal import refusal
from lumen_store.output.typed import has_names, kind_of

_BLOCK_BYTES = 8 << 20
_MOST_PADDING = 100  # Times the text's own size, once an array passes `SIZES.always_padded_bytes`.
_ESCAPING_NAME = re.compile(r"^/|^\w:|[\\\0]|(^|/)\.\./")


def write(node: Node, file: BinaryIO, advance: Callable[[int], None]) -> None:
    """Write all rows."""
    # The system's folder for temporary files may be in memory.
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name) or ".") as scratch:
        members = [_Member(name, column, scratch) for name, column in node.columns.items()]
        for _, batch in scan(node, block_bytes=_BLOCK_BYTES):
            advance(size_of(batch))
            for member in members:
                member.add(batch[member.name])
        with zipfile.ZipFile(file, "w") as archive:
            for member in members:
                with archive.open(f"{member.name}.npy", "w", force_zip64=True) as stream:
                    member.write(stream, len(node))


class _Member:
    """One column, from its blocks to its array."""

    def __init__(self, name: str, column: Column, scratch: IO[bytes]) -> None:
        if column.sparse:
            raise refusal(".npz", name, "sparse rows", ".parquet")
        if None in column.shape:
            raise refusal(".npz", name, "cells of varied shape", ".parquet")
        if _ESCAPING_NAME.search(name):
            raise refusal(".npz", name, "a name that would unpack as another path", ".parquet")
        self.name, self._column, self._scratch = name, column, scratch
        self._names = np.array([*(column.classes or ()), ""], object) if has_names(column) else None
        self._starts: list[int] = []
        self._width, self._letters = 1, 0

    def add(self, cells: Array) -> None:
        """Put a block aside."""
        self._starts.append(self._scratch.tell())
        parts = [cells]
        if is_string(self._column):
            text = cells.reshape(-1).tolist()
            self._measure(text)
            encoded = from_strings([one.encode() for one in text] if self._column.dtype is str else text)
            parts = [encoded.values, encoded.offsets]
        elif self._names is not None:
            self._measure(self._names[cells].tolist())
        for part in parts:
            np.save(self._scratch, part, allow_pickle=False)

    def _measure(self, cells: list[Any]) -> None:
        if any(cell.endswith("\0" if isinstance(cell, str) else b"\0") for cell in cells):
            raise refusal(".npz", self.name, "a cell that ends in a zero byte", ".parquet")
        lengths = list(map(len, cells))
        self._width, self._letters = max([self._width, *lengths]), self._letters + sum(lengths)

    def write(self, stream: IO[bytes], rows: int) -> None:
        """Write the array in NumPy's format."""
        dtype = self._column.dtype
        if is_string(self._column) or self._names is not None:
            dtype = np.dtype(f"{'S' if kind_of(self._column) == 'S' else 'U'}{self._width}")
            if (
                rows * dtype.itemsize > SIZES.always_padded_bytes
                and rows * self._width > _MOST_PADDING * self._letters
            ):
                what = f"a few cells so long that all would be padded to {rows * dtype.itemsize:,} bytes"
                raise refusal(".npz", self.name, what, ".parquet")
        shape = (rows, *fixed_shape(self._column))
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        step = max(1, _BLOCK_BYTES // dtype.itemsize)
        for values in self._blocks():
            for start in range(0, len(values), step):
                part = values[start : start + step]
                stream.write(part.astype(dtype, copy=False).view(np.uint8).data)

    def _blocks(self) -> Iterator[Array]:
        """Yield the values, flat."""
        for start in self._starts:
            self._scratch.seek(start)
            values = np.load(self._scratch).reshape(-1)
            if is_string(self._column):
                yield to_strings(Ragged(values, np.load(self._scratch)), text=self._column.dtype is str)
            else:
                yield values if self._names is None else self._names[values]
