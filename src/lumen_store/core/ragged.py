"""A batch of cells that differ in shape."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lumen_store.core.errors import InputError, RowIndexError
from lumen_store.core.extras import require
from lumen_store.core.spans import Array, DType, Index, as_bytes, copy_spans, edges_of, expand, gather_spans

SomeRagged = TypeVar("SomeRagged", bound="Ragged")


class Ragged:
    """A batch of cells that differ in shape. They have one type and rank, and are stored end to end.

    `len` counts the cells, and iterating yields them.

    Attributes:
        values: The elements of all cells, flat, each cell in C order.
        offsets: Cell `i` is `values[offsets[i]:offsets[i + 1]]`.
        shapes: One row for each cell. Left out, the cells have one axis.

    Examples:
        >>> cells = ls.Ragged([1, 2, 3, 4], [0, 3, 4])
        >>> len(cells), cells[0], cells[1]
        (2, array([1, 2, 3]), array([4]))
    """

    __slots__ = ("offsets", "shapes", "values")

    def __init__(self, values: Any, offsets: Any, shapes: Any = None) -> None:
        # Tensors pass as they are, so that the torch loader can yield this class.
        self.values: Any = values if hasattr(values, "shape") else np.asarray(values)
        self.offsets: Any = offsets if hasattr(offsets, "shape") else np.asarray(offsets, np.int64)
        if shapes is None:
            shapes = (self.offsets[1:] - self.offsets[:-1])[:, None]
        self.shapes: Any = shapes if hasattr(shapes, "shape") else np.asarray(shapes, np.int64)

    @classmethod
    def from_list(cls, cells: Iterable[ArrayLike], *, dtype: DTypeLike | None = None) -> Ragged:
        """Join arrays of one rank.

        Examples:
            >>> ls.Ragged.from_list([np.ones((2, 3)), np.ones((1, 2))], dtype="uint8").shapes
            array([[2, 3],
                   [1, 2]])
        """
        arrays = [np.asarray(cell, dtype) for cell in cells]
        if not arrays:
            return cls(np.empty(0, dtype), np.zeros(1, np.int64))
        if len(ranks := {cell.ndim for cell in arrays}) > 1:
            raise InputError(f"Cells must have one rank, but these have {sorted(ranks)} axes.")
        shapes = np.array([cell.shape for cell in arrays], np.int64)
        # An empty list is float64 to NumPy, and must not decide the type.
        filled = [cell.reshape(-1) for cell in arrays if cell.size] or [arrays[0].reshape(-1)]
        return cls(np.concatenate(filled), edges_of(shapes.prod(axis=1)), shapes)

    @property
    def dtype(self) -> Any:
        """The type of the elements."""
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: int | slice | ArrayLike) -> Any:
        """Return one cell as a view, or several as a `Ragged`."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return _gathered(self, np.arange(start, stop, step))
            offsets = self.offsets[start : max(start, stop) + 1]
            values = self.values[offsets[0] : offsets[-1]]
            return Ragged(values, offsets - offsets[0], self.shapes[start:stop])
        if np.ndim(index):
            return _gathered(self, np.arange(len(self))[np.asarray(index) if np.size(index) else []])
        i = operator.index(index)  # type: ignore[arg-type]
        if not -len(self) <= i < len(self):
            raise RowIndexError(f"Cell {i} is out of range for {len(self)} cells.")
        i %= len(self)
        return self.values[self.offsets[i] : self.offsets[i + 1]].reshape(self.shapes[i].tolist())

    def pad(self, value: object = 0) -> Any:
        """Return one array of the largest shape, with `value` after the end of each cell on each axis.

        Examples:
            >>> ls.Ragged.from_list([[1, 2, 3], [4]]).pad(-1)
            array([[ 1,  2,  3],
                   [ 4, -1, -1]])
        """
        if isinstance(self.values, np.ndarray):
            return padded(self, self.shapes.max(axis=0, initial=0).tolist(), value)
        # Tensors may be on any device, so only the positions are worked out in NumPy.
        offsets, shapes = self.offsets.cpu().numpy(), self.shapes.cpu().numpy()
        filled = Ragged(np.ones(offsets[-1], bool), offsets, shapes).pad(False)
        out = self.values.new_full(filled.shape, value)
        # Torch can't assign through a mask to its unsigned types, so all are assigned as signed.
        signed = self.values.dtype
        if not signed.is_signed:
            signed = getattr(require("torch", "torch", "Padding tensors"), f"int{8 * signed.itemsize}")
        target, values = (one if one.dtype == signed else one.view(signed) for one in (out, self.values))
        target[self.offsets.new_tensor(filled).bool()] = values
        return out

    def to(self, device: Any, *arguments: Any, **options: Any) -> Ragged:
        """Return the cells as torch tensors on a device. It takes what `Tensor.to` does; a type is the values'.

        Examples:
            >>> import torch
            >>> ls.Ragged.from_list([[1, 2], [3]]).to("cpu", torch.float32)[0]
            tensor([1., 2.])
        """
        values, offsets, shapes = self._tensors()
        values = values.to(device, *arguments, **options)
        blocking = {"non_blocking": options.get("non_blocking", False)}
        return Ragged(values, offsets.to(values.device, **blocking), shapes.to(values.device, **blocking))

    def pin_memory(self) -> Ragged:
        """Return the cells as torch tensors in page-locked memory. Like `Tensor.pin_memory`, it needs a GPU.

        Examples:
            >>> import torch
            >>> cells = ls.Ragged.from_list([[1, 2], [3]])
            >>> if torch.cuda.is_available():
            ...     cells = cells.pin_memory().to("cuda", non_blocking=True)
            >>> cells[0].tolist()
            [1, 2]
        """
        return Ragged(*(tensor.pin_memory() for tensor in self._tensors()))

    def _tensors(self) -> list[Any]:
        torch = require("torch", "torch", "Moving a Ragged to a device")
        return [
            torch.as_tensor(
                np.require(part, requirements=["C", "W"]) if isinstance(part, np.ndarray) else part
            )
            for part in (self.values, self.offsets, self.shapes)
        ]

    def __repr__(self) -> str:
        return f"Ragged({len(self)} cells of rank {self.shapes.shape[1]}, {self.dtype})"


class SparseRows(Ragged):
    """Sparse rows in the stored form: cells of one axis, whose elements each have an index below `width`.

    A row's indices may be in any order, and may repeat. They are no wider than SciPy's.
    """

    __slots__ = ("indices", "width")

    def __init__(self, values: Array, offsets: Index, indices: Array, width: int) -> None:
        super().__init__(values, offsets)
        is_narrow = indices.itemsize < index_dtype(width).itemsize
        self.indices = indices if is_narrow else indices.astype(index_dtype(width), copy=False)
        self.width = width

    def __getitem__(self, index: int | slice | ArrayLike) -> SparseRows:
        """Return some rows; also for one, since its values alone would mean nothing."""
        rows = range(len(self))[index] if isinstance(index, slice) else None
        if rows is None or rows.step != 1:
            return _gathered(self, np.atleast_1d(np.arange(len(self))[index]))  # type: ignore[index]
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        part = slice(offsets[0], offsets[-1])
        return SparseRows(self.values[part], offsets - offsets[0], self.indices[part], self.width)


def _gathered(cells: SomeRagged, rows: Index) -> SomeRagged:
    starts = cells.offsets[rows]
    lengths = cells.offsets[rows + 1] - starts
    values, offsets = gather_spans(cells.values, starts, lengths)
    if not isinstance(cells, SparseRows):
        return cast(SomeRagged, Ragged(values, offsets, cells.shapes[rows]))
    indices, _ = gather_spans(cells.indices, starts, lengths)
    return cast(SomeRagged, SparseRows(values, offsets, indices, cells.width))


def index_dtype(largest: int) -> DType:
    """Return the type that SciPy gives to indices and offsets of up to this size."""
    return np.dtype(np.int32 if largest < 1 << 31 else np.int64)


def padded(cells: Ragged, shape: Sequence[int], value: object) -> Array:
    """Lay each cell in the corner of an array of `shape` that is filled with `value`."""
    try:
        with np.errstate(invalid="ignore"):
            filler = np.array(value).astype(cells.dtype)
        fits = cells.dtype.kind not in "biu" or filler == value
    except (TypeError, ValueError, OverflowError):
        fits = False
    if not fits:
        raise InputError(
            f"The pad value {value!r} does not fit {cells.dtype}. Choose another, or cast first."
        )
    out = np.full((len(cells), *shape), filler)
    # Trailing axes that every cell fills are copied together with the last one that differs.
    axis = max(np.flatnonzero((cells.shapes != shape).any(axis=0)).tolist(), default=0)
    owner, places = np.arange(len(cells)), np.arange(len(cells)) * out.strides[0]
    for outer in range(axis):
        counts = cells.shapes[owner, outer]
        steps = expand(np.zeros_like(counts), counts)
        owner, places = np.repeat(owner, counts), np.repeat(places, counts) + steps * out.strides[outer + 1]
    lengths = cells.shapes[:, axis:].prod(axis=1)[owner] * out.itemsize
    source = as_bytes(np.ascontiguousarray(cells.values))
    copy_spans(source, edges_of(lengths)[:-1], as_bytes(out), places, lengths)
    return out


def pick(cells: Array | Ragged, rows: Index) -> Array | Ragged:
    """Copy rows, which must be in range, out of cells in memory."""
    if isinstance(cells, Ragged):
        return _gathered(cells, rows)
    # `take` is the faster, but would first copy all of an array that isn't contiguous.
    return cells.take(rows, axis=0) if cells.flags.c_contiguous else cells[rows]


def join(parts: Sequence[SomeRagged]) -> SomeRagged:
    """Return the cells of all parts as one batch."""
    shapes = np.concatenate([part.shapes for part in parts])
    values, offsets = np.concatenate([part.values for part in parts]), edges_of(shapes.prod(axis=1))
    if not (sparse := [part for part in parts if isinstance(part, SparseRows)]):
        return cast(SomeRagged, Ragged(values, offsets, shapes))
    if len(sparse) < len(parts) or len({part.width for part in sparse}) > 1:
        raise InputError("Sparse rows can be joined only to other sparse rows of the same length.")
    indices = np.concatenate([part.indices for part in sparse])
    return cast(SomeRagged, SparseRows(values, offsets, indices, sparse[0].width))


def interleave(parts: Sequence[Any], places: Sequence[slice | Index]) -> Array | Ragged:
    """Return the cells of all parts as one batch, each part's at its `places`. They must be of one kind."""
    if len(parts) == 1:
        only: Array | Ragged = parts[0]
        return only
    if isinstance(parts[0], Ragged):
        order = interleaving(places)
        joined: Ragged = join(parts)
        return joined if order is None else _gathered(joined, order)
    out = np.empty(
        (sum(map(len, parts)), *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts})
    )
    for part, place in zip(parts, places, strict=True):
        out[place] = part
    return out


def interleaving(places: Sequence[slice | Index]) -> Index | None:
    """Return the order that takes parts laid end to end to their `places`; `None` if they are there."""
    if isinstance(places[0], slice):
        return None
    targets: Index = np.concatenate(places)  # type: ignore[arg-type]
    order = np.empty_like(targets)
    order[targets] = np.arange(len(targets))
    return order


def from_strings(cells: Sequence[bytes]) -> Ragged:
    """Return byte strings as `uint8` cells."""
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    return Ragged(np.frombuffer(b"".join(cells), np.uint8), edges_of(lengths))


def to_strings(cells: Ragged, *, text: bool) -> Array:
    """Return `uint8` cells as a NumPy string array, or as an object array of `bytes`."""
    data, edges = cells.values.tobytes(), cells.offsets.tolist()
    pieces = map(data.__getitem__, map(slice, edges, edges[1:]))
    if text:
        return np.array(list(map(bytes.decode, pieces)), np.dtypes.StringDType())
    return np.fromiter(pieces, object, len(cells))
