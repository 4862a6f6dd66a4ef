"""AnnData files, whose groups of arrays are columns."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly
from lumen_store.core.errors import CorruptStoreError, FormatError, InputError
from lumen_store.core.schema import MISSING_CLASS, Column, element_bytes, is_string
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array, Index, is_sorted
from lumen_store.foreign.columns import ForeignArray, ForeignColumn, Unproven
from lumen_store.foreign.surveys import surveyor
from lumen_store.format.chunking import power_of_two
from lumen_store.format.columns import Facts, StoredColumn
from lumen_store.format.protocol import Format
from lumen_store.format.sparse import SparseColumn, SparseParts, damaged
from lumen_store.storage.context import STREAMING, ReadContext
from lumen_store.storage.volume import Volume

_CHECKED_AT_ONCE = 1 << 20
_PLAIN_CHUNK_BYTES = 64 << 10
_NULLABLE: dict[str, tuple[Column, float | str]] = {
    "nullable-integer": (Column(np.float64), np.nan),
    "nullable-boolean": (Column(np.int8, classes=("False", "True")), MISSING_CLASS),
    "nullable-string-array": (Column(str), ""),
}


def composed(
    volume: Volume, format: Format, arrays: list[ForeignArray], attrs: dict[str, object]
) -> list[ForeignArray]:
    """Return an AnnData file's columns, followed by its other arrays; and name its variables in `attrs`.

    Any other file's arrays are returned as they are.
    """
    file = _Elements(volume, format, arrays)
    if not file.is_anndata(attrs):
        return arrays
    columns = {one.name: one for one in file.columns()}
    attrs |= file.variables("var", "var_names") | file.variables("raw/var", "raw_var_names")
    others = [one for one in arrays if one.name not in columns]
    left_out = [
        ForeignArray(name, None, refusal="it is not a table of the observations")
        for name in file.other_groups()
    ]
    return [*columns.values(), *left_out, *(replace(one, by_name_only=True) for one in others)]


class _Elements:
    """The arrays of a file, as the elements that AnnData has made of them."""

    def __init__(self, volume: Volume, format: Format, arrays: list[ForeignArray]) -> None:
        self._volume, self._format = volume, format
        self.arrays = {one.name: one for one in arrays}
        self._groups = {name[:end] for name in self.arrays for end in range(len(name)) if name[end] == "/"}
        self._attributes: dict[str, dict[str, object]] = {}

    def is_anndata(self, attrs: Mapping[str, object]) -> bool:
        """Say whether this is AnnData. Its release 0.7 marked the tables, and not the root."""
        if not {"obs", "var"} <= self._groups or attrs.get("encoding-type", "anndata") != "anndata":
            return False
        paths = [path for path in self._groups if not path.startswith("uns/")]
        self._attributes = dict(
            zip(paths, surveyor(self._format).attributes(self._volume, paths), strict=True)
        )
        return self._encoding("obs") == "dataframe"

    def columns(self) -> Iterator[ForeignArray]:
        """Yield what has a row for each observation. Of `obsm` and `raw`, what can't be read is left out."""
        for path in ("X", *self._children("layers"), "obs"):
            yield from self._elements(path)
        for path in (*self._children("obsm"), "raw/X"):
            yield from (one if one.column else replace(one, rows=None) for one in self._elements(path))

    def variables(self, frame: str, key: str) -> dict[str, object]:
        """Return the attribute that names the places in a row of a matrix; for very many, a hash of the names."""
        index = self._element(self._index_of(frame)) if frame in self._groups else None
        if index is None or index.column is None:
            return {}
        names = self._names(index)
        if len(names) > SIZES.most_var_names:
            return {f"{key}_digest": hashlib.sha256(ascii(names).encode()).hexdigest()[:16]}
        return {key: list(map(sys.intern, names))}  # The files of a set then share them.

    def other_groups(self) -> list[str]:
        """Return the groups that give no column."""
        paths = {*self._children(""), *self._children("raw")} & self._groups
        return sorted(paths - {"X", "layers", "obs", "obsm", "raw", "raw/X"})

    def _encoding(self, path: str) -> str:
        return str(self._attributes.get(path, {}).get("encoding-type", "none"))

    def _children(self, group: str) -> list[str]:
        return sorted(path for path in (*self.arrays, *self._groups) if path.rpartition("/")[0] == group)

    def _index_of(self, frame: str) -> str:
        return f"{frame}/{self._attributes[frame].get('_index', '_index')}"

    def _elements(self, path: str) -> Iterator[ForeignArray]:
        if self._encoding(path) == "dataframe":
            order = np.array(self._attributes[path].get("column-order", ())).ravel().tolist()
            yield from (self._element(f"{path}/{name}") for name in order)
            if path == "obs":
                yield replace(self._element(self._index_of(path)), name="obs/_index")
        elif path in self._groups or (path in self.arrays and self.arrays[path].rows is not None):
            yield self._element(path)

    def _element(self, path: str) -> ForeignArray:
        """Return an array or a group as one column, or with the reason why it can't be."""
        encoding = self._encoding(path)
        try:
            if path not in self._groups:
                frame, _, name = path.partition("/")
                old_categories = f"{frame}/__categories/{name}"  # As release 0.7 stored them.
                is_coded = old_categories in self.arrays
                return self._categorical(path, path, old_categories) if is_coded else self._array(path)
            if encoding == "csr_matrix":
                return self._sparse(path)
            if encoding == "categorical":
                return self._categorical(path, f"{path}/codes", f"{path}/categories")
            if encoding in _NULLABLE:
                return self._nullable(path, *_NULLABLE[encoding])
        except InputError as error:
            return ForeignArray(path, -1, refusal=str(error))
        if encoding != "csc_matrix":
            return ForeignArray(path, -1, refusal=f"its encoding, {encoding!r}, is not one that is read here")
        group, _, key = path.partition("/")
        place = (
            f"adata.{group}[{key!r}]" if group in ("layers", "obsm") else f"adata.{path.replace('/', '.')}"
        )
        return ForeignArray(
            path,
            -1,
            refusal="it is stored by columns (CSC), and can't be read by rows. "
            f"Write the file again with {place}.tocsr() in its place",
        )

    def _array(self, path: str, kinds: str | None = None) -> ForeignArray:
        """Return an array that can be read. With `kinds`, it must be a list of such values."""
        array = self.arrays.get(path)
        if array is None or array.column is None:
            raise InputError(array.refusal if array else f"the array {path!r} is missing")
        if kinds and (array.column.shape or np.dtype(array.column.dtype).kind not in kinds):
            raise InputError(f"the array {path!r} is {array.column!r}, which AnnData never writes there")
        return array

    def _names(self, array: ForeignArray) -> list[str]:
        if array.column is None:
            raise InputError(array.refusal)
        column = (array.compose or ForeignColumn)(self._volume.address, array, lambda: None)
        values = _read(column, 0, array.rows or 0).tolist()
        if array.column.classes is not None:
            return [(*array.column.classes, "")[code] for code in values]
        return [one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in values]

    def _categorical(self, name: str, codes_path: str, categories_path: str) -> ForeignArray:
        codes, names = self._array(codes_path, "i"), self._names(self._element(categories_path))
        assert codes.column is not None
        column = Column(codes.column.dtype, classes=names)
        return _derived(name, column, [codes], partial(_checked_codes, len(names)))

    def _nullable(self, path: str, column: Column, missing: float | str) -> ForeignArray:
        values = self._array(f"{path}/values", "U" if is_string(column) else "biu")
        mask = self._array(f"{path}/mask", "b")
        if values.rows != mask.rows:
            raise InputError(f"it has {values.rows:,} values and a mask of {mask.rows:,}")
        return _derived(path, column, [values, mask], partial(_filled, column, missing))

    def _sparse(self, path: str) -> ForeignArray:
        values = self._array(f"{path}/data", "biufc")
        indices, offsets = self._array(f"{path}/indices", "iu"), self._array(f"{path}/indptr", "iu")
        shape = self._attributes[path].get("shape")
        if not (isinstance(shape, list) and [type(size) for size in shape] == [int, int] and min(shape) >= 0):
            raise InputError(f"its attribute 'shape' is {shape!r:.80}, and not two lengths")
        if offsets.rows != shape[0] + 1 or values.rows != indices.rows:
            raise InputError(
                f"it is damaged: it has {shape[0]:,} rows, an indptr of {offsets.rows:,}, {values.rows:,} values "
                f"and {indices.rows:,} indices"
            )
        assert values.column is not None
        column = Column(values.column.dtype, shape[1], sparse=True)
        return ForeignArray(path, shape[0], column, compose=partial(_sparse_column, values, indices, offsets))


def _read(column: StoredColumn, start: int, stop: int) -> Array:
    return np.asarray(column.read(np.array([start]), np.array([stop]), STREAMING))


def _sparse_column(
    values: ForeignArray,
    indices: ForeignArray,
    offsets: ForeignArray,
    address: str,
    matrix: ForeignArray,
    confirm: Callable[[], None],
) -> SparseColumn:
    assert matrix.column is not None and matrix.rows is not None and values.rows is not None
    label, entries = f"{address}: column {matrix.name!r}", values.rows
    stored = [ForeignColumn(address, one, confirm) for one in (values, indices, offsets)]
    parts = SparseParts(stored[0], stored[1], stored[2], matrix.rows, entries)
    entries_a_row = entries / max(matrix.rows, 1)
    compression = values.compression or indices.compression
    chunk = max(one.facts.chunk_rows for one in stored[:2])
    if not compression:
        chunk = min(chunk, _PLAIN_CHUNK_BYTES // matrix.column.dtype.itemsize)
    facts = Facts(
        matrix.column,
        entries_a_row * element_bytes(matrix.column) + 8,
        power_of_two(chunk / (entries_a_row + 1)),
        compression,
    )
    return SparseColumn(facts, label, replace(parts, check=cache(partial(_check, label, parts, indices))))


def _check(label: str, parts: SparseParts, indices: ForeignArray) -> None:
    """Look for damage that no one row shows. With no checksums, a lost chunk reads as zeros."""
    absent, size = _absent_chunks(indices)
    # A chunk of indices is rightly left out where all are 0, and each is then the first of its row.
    firsts = np.zeros(len(absent), np.int64)
    for start in range(0, max(parts.rows, 1), _CHECKED_AT_ONCE):
        stop = min(start + _CHECKED_AT_ONCE, parts.rows)
        edges = _read(parts.offsets, start, stop + 1).astype(np.int64)
        if not is_sorted(edges):
            raise damaged(label, f"`indptr` falls at row {start + (edges[1:] < edges[:-1]).argmax():,}")
        if (not start and edges[0]) or (stop == parts.rows and edges[-1] != parts.entries):
            raise damaged(label, f"`indptr` doesn't run from 0 to the {parts.entries:,} values")
        filled = edges[:-1][edges[1:] > edges[:-1]]
        firsts += np.searchsorted(filled, (absent + 1) * size) - np.searchsorted(filled, absent * size)
    lost = absent[firsts < np.minimum(size, parts.entries - absent * size)]
    if len(lost):
        raise damaged(label, f"chunk {lost[0]:,} of `indices` is missing")


def _absent_chunks(array: ForeignArray) -> tuple[Index, int]:
    """Return the numbers of the chunks that are known not to be stored, and the length of a chunk."""
    assert array.prove is not None
    try:
        spec, layout = array.prove()
    except Unproven:
        return np.empty(0, np.int64), 1
    return np.flatnonzero(layout.lengths[: spec.chunks] == 0), spec.chunk_rows


def _checked_codes(count: int, label: str, codes: Array) -> Array:
    wrong = codes[(codes < MISSING_CLASS) | (codes >= count)]
    if len(wrong):
        raise CorruptStoreError(
            f"{label} has the code {wrong[0]}, and only {count:,} categories. Restore the file from a copy."
        )
    return codes


def _filled(column: Column, missing: float | str, label: str, values: Array, mask: Array) -> Array:
    if is_string(column):
        return np.where(mask, missing, values)
    try:
        return np.where(
            mask, column.dtype.type(missing), cast_exactly(np.where(mask, 0, values), column.dtype)
        )
    except Misfit as misfit:
        raise FormatError(
            f"{label} may have missing values, so it is read as float64, which can't hold {misfit.value!r}. "
            "Leave it out with columns=[...], or name its arrays `values` and `mask` there."
        ) from None


def _derived(
    name: str, column: Column, arrays: list[ForeignArray], combine: Callable[..., Array]
) -> ForeignArray:
    return ForeignArray(name, arrays[0].rows, column, compose=partial(_Derived, arrays, combine))


class _Derived(StoredColumn):
    """A column whose values `combine` makes from its label and the same rows of some arrays."""

    def __init__(
        self,
        arrays: list[ForeignArray],
        combine: Callable[..., Array],
        address: str,
        array: ForeignArray,
        confirm: Callable[[], None],
    ) -> None:
        assert array.column is not None
        self._parts = [ForeignColumn(address, one, confirm) for one in arrays]
        self._combine = partial(combine, f"{address}: column {array.name!r}")
        facts = self._parts[0].facts
        size = max(facts.row_bytes, element_bytes(array.column))
        super().__init__(replace(facts, column=array.column, row_bytes=size))

    def configure(self, access: str) -> None:
        for part in self._parts:
            part.configure(access)

    def stored_bytes(self) -> int:
        return sum(part.stored_bytes() for part in self._parts)

    def slow_reason(self) -> str | None:
        return self._parts[0].slow_reason()

    def read(self, starts: Index, stops: Index, context: ReadContext) -> Array:
        return self._combine(*(part.read(starts, stops, context) for part in self._parts))
