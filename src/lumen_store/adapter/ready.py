"""Fields that know their columns, and build a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lumen_store.adapter.arithmetic import Arithmetic
from lumen_store.adapter.field import Field
from lumen_store.adapter.inputs import Input
from lumen_store.adapter.part import FieldPart
from lumen_store.core.errors import InputError
from lumen_store.core.origins import Rows, with_origins
from lumen_store.core.ragged import Ragged, padded
from lumen_store.core.schema import Batch, Cells, Column, fixed_shape, is_string, require_columns
from lumen_store.core.spans import Array, Index, as_bytes, copy_spans, edges_of, gather_spans
from lumen_store.engine.batch import as_ragged, collate
from lumen_store.engine.conform import handed_out, no_cells
from lumen_store.engine.csr import is_sparse
from lumen_store.engine.transforms import Transform
from lumen_store.storage.context import ONE_THREAD, ReadContext


class ColumnPlace(NamedTuple):
    """Where a column is in each row of a field, as `Adapter.column_map` gives it.

    Attributes:
        offset: For each row, the place of the column's first element.
        count: For each row, how many elements the column has there.
        shape: For each row, the shape that they had.

    Examples:
        >>> ds = ls.Dataset.from_arrays({"a": ls.Ragged.from_list([[1, 2, 3], [4]]), "b": [7, 8]})
        >>> fitted = ls.Adapter(x=ls.Field("a", "b")).fit(ds)
        >>> fitted.column_map("x", ds[:])["b"].offset
        array([3, 1])
    """

    offset: Index
    count: Index  # type: ignore[assignment]
    shape: Index


@dataclass(frozen=True, eq=False)
class RawField:
    """A field's columns, checked but not converted."""

    name: str
    cells: list[Array]


class ReadyField:
    """Converts each part, then joins, cuts and pads."""

    def __init__(self, name: str, field: Field, parts: list[FieldPart]) -> None:
        self.name, self.field, self.parts = name, field, parts
        computed = field.scale is not None or field.standardize or field.one_hot or field.parts
        own = (
            parts[0].column.dtype
            if len(parts) == 1
            else np.result_type(*(part.column.dtype for part in parts))
        )
        if any(
            part.column.classes and (part.allows_unknown or part.missing_class is not None) for part in parts
        ):
            own = np.result_type(own, np.int64) if own.kind in "iu" else own
        default = np.dtype(np.float32) if computed else own
        self._dtype = np.dtype(field.dtype) if field.dtype else default
        self.is_flat = field.flatten or len(parts) > 1 or (bool(field.parts) and not parts[0].column.shape)
        self.is_variable = any(None in part.shape for part in parts)
        self._as_is = not (self.is_flat or self.is_variable or field.pad_to)
        self.fitted = {part.name: part.times or part.column for part in parts}
        self._pad_value = field.pad_value or 0 if field.pad_to else field.pad_value
        if field.max_length and not self.is_variable:
            raise InputError(f"Field {name!r}: max_length cuts variable axes, and these columns have none.")
        column = self._column()
        self._limits = self._padded_axes(column)
        sizes = (limit or size for limit, size in zip(self._limits, column.shape, strict=True))
        self.columns = {name: replace(column, shape=tuple(sizes)) if field.pad_to else column}
        if (self.is_variable or field.pad_to) and self._pad_value is not None:
            Ragged(np.empty(0, self._dtype), [0]).pad(self._pad_value)  # A value that doesn't fit fails now.
            self.columns[f"{name}_shape"] = Column(np.int64, (len(column.shape),))

    def _padded_axes(self, column: Column) -> list[int | None]:
        """Return `pad_to` for each variable axis of the output or, if none varies, for the one besides its channels."""
        length = self.field.pad_to
        axes = [axis for axis, size in enumerate(column.shape) if size is None]
        if length and not axes:
            axes = [axis for axis in range(len(column.shape)) if axis != column.channel_axis]
            if len(axes) != 1:
                raise InputError(f"Field {self.name!r}: pad_to needs a variable axis, or cells of one axis.")
        return [length if axis in axes else None for axis in range(len(column.shape))]

    def matching(self, source: Mapping[str, Column] | None) -> list[Input]:
        """Return the inputs that need matching in batches whose columns are declared as `source`, if they are."""
        allows_unknown = self.field.unknown == "missing"
        inputs = (
            Input(name, column, source[name] if source else None, allows_unknown=allows_unknown)
            for name, column in self.fitted.items()
            if source is None or name in source
        )
        return [one for one in inputs if one.is_needed]

    def _column(self) -> Column:
        part, layout = self.parts[0], self.field.layout
        if self.is_flat:
            size = None if self.is_variable else sum(math.prod(one.shape) for one in self.parts)  # type: ignore[misc, arg-type]
            return Column(self._dtype, (size,))
        shape, axis = part.laid_out_shape(layout), None if part.codes else part.channel_axis
        if layout:
            axis = 0 if layout == "channels_first" else len(shape) - 1
        if is_string(part.column):
            return part.column
        labels = not part.codes and self._dtype.kind in "iu"
        labels &= part.missing_class is None or part.missing_class < len(part.column.classes or ())
        return Column(self._dtype, shape, classes=part.column.classes if labels else None, channel_axis=axis)

    def _converted(self, batch: Batch, context: ReadContext = ONE_THREAD) -> list[Cells]:
        converted = []
        for part in self.parts:
            cells = batch[part.name]
            if not isinstance(cells, Ragged):
                cells = cells.toarray() if is_sparse(cells) else np.asarray(cells)
            if self.field.max_length and not self.is_flat:
                cells = _cut(
                    as_ragged(cells),
                    [self.field.max_length if size is None else None for size in part.column.shape],
                )
            converted.append(part.convert(cells, self._dtype, self.field.layout, context))
        return converted

    def raw(self, batch: Batch, itemsize: int) -> RawField | None:
        """Return the field for a device whose widest float has `itemsize` bytes, if that can finish it."""
        columns = [batch[part.name] for part in self.parts]
        if (
            self.is_variable
            or self.field.pad_to
            or not all(type(cells) is np.ndarray and cells.dtype.kind in "biufM" for cells in columns)
        ):
            return None
        if not isinstance(self._dtype, np.dtype) or self._dtype.kind not in "biuf":
            return None
        cells = [part.checked(one, self._dtype) for part, one in zip(self.parts, columns, strict=True)]
        types = [self._dtype, *(one.dtype for one in cells)]
        types += [work.working for work in self.arithmetic(cells) if work.factor is not None]
        too_wide = any(dtype.kind == "f" and dtype.itemsize > itemsize for dtype in types)
        return None if too_wide else RawField(self.name, cells)

    def arithmetic(self, columns: Sequence[Array]) -> list[Arithmetic]:
        """Return what is done to each part's fixed-size cells."""
        pairs = zip(self.parts, columns, strict=True)
        return [part.arithmetic(cells, self._dtype, self.field.layout) for part, cells in pairs]

    def convert(self, batch: Batch, context: ReadContext) -> Batch:
        """Return the field's entries of a batch."""
        cells = batch[self.parts[0].name]
        if self._as_is and type(cells) is np.ndarray:
            return {self.name: self.parts[0].convert(cells, self._dtype, self.field.layout, context)}
        field, converted = self.field, self._converted(batch, context)
        cells = converted[0]
        if not any(isinstance(one, Ragged) for one in converted) and not (
            field.pad_to or (self.is_variable and (field.pad_value is not None or field.max_length))
        ):
            if self.is_flat:
                flat = [one.reshape(len(one), math.prod(one.shape[1:])) for one in converted]  # type: ignore[union-attr]
                cells = flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
            return {self.name: cells}
        cells = _cut(_joined(converted), [field.max_length]) if self.is_flat else as_ragged(cells)
        if self._pad_value is None:
            return {self.name: cells}
        sizes = self.columns[self.name].shape
        if field.pad_to:
            cells = _cut(cells, self._limits)
            return {
                self.name: padded(cells, fixed_shape(self.columns[self.name]), self._pad_value),
                f"{self.name}_shape": cells.shapes,
            }
        if not len(cells):
            return {
                self.name: np.empty((0, *(size or 0 for size in sizes)), self._dtype),
                f"{self.name}_shape": cells.shapes,
            }
        return {self.name: cells.pad(self._pad_value), f"{self.name}_shape": cells.shapes}

    def places(self, batch: Batch) -> dict[str, ColumnPlace]:
        """See `Adapter.column_map`."""
        places, limit = {}, self.field.max_length if self.is_flat else None
        offset: Index | int = 0
        for part, cells in zip(self.parts, self._converted(batch), strict=True):
            shapes = as_ragged(cells).shapes
            end = np.clip(offset + shapes.prod(axis=1), None, limit)
            places[part.key] = ColumnPlace(offset + np.zeros_like(end), end - offset, shapes)
            offset = end
        return places


class FieldBatcher(Transform):
    """An adapter's ready fields.

    Attributes:
        matching: For each field, the columns that may have to be matched to the fitted ones first.
        device_itemsize: Given where a device will finish what it can, and is the size of its widest float.
    """

    def __init__(
        self,
        fields: Mapping[str, ReadyField],
        matching: Mapping[str, Sequence[Input]],
        device_itemsize: int | None = None,
    ) -> None:
        self.fields, self.matching, self.device_itemsize = fields, matching, device_itemsize
        self.fitted = {name: column for field in fields.values() for name, column in field.fitted.items()}
        self.inputs = tuple(self.fitted)
        self.outputs = {name: column for field in fields.values() for name, column in field.columns.items()}

    @property
    def is_row_by_row(self) -> bool:
        """Whether a row's result is the same in any batch. Padding depends on the others."""
        return not any(field.is_variable and not field.field.pad_to for field in self.fields.values())

    def apply(self, batch: object, context: ReadContext, draws: Array | None = None) -> Batch:
        """Convert a dict of columns, or a list of rows, with the context's threads and memory."""
        columns: Batch = batch if type(batch) is dict else collate(batch)
        if isinstance(batch, list) and not batch:
            return {name: handed_out(column, no_cells(column)) for name, column in self.outputs.items()}
        if isinstance(batch, Rows):
            columns = with_origins(columns, batch.columns)
        made: Batch = {}
        try:
            for name, field in self.fields.items():
                own = columns
                if inputs := self.matching[name]:
                    own = {**columns, **{one.name: one.matched(columns[one.name]) for one in inputs}}
                raw = field.raw(own, self.device_itemsize) if self.device_itemsize else None
                made.update(field.convert(own, context) if raw is None else {name: raw})
        except (LookupError, TypeError):
            require_columns(
                self.inputs, columns if isinstance(columns, Mapping) else {}, "The adapter's batch"
            )
            raise
        return made


def _joined(parts: list[Cells]) -> Ragged:
    """Lay each row's cells end to end."""
    cells = [as_ragged(part) for part in parts]
    offsets = np.sum([one.offsets for one in cells], axis=0)
    values: Array = np.empty(offsets[-1], cells[0].dtype)
    places, size = offsets[:-1].copy(), values.itemsize
    for one in cells:
        lengths = np.diff(one.offsets)
        source = as_bytes(np.ascontiguousarray(one.values))
        copy_spans(source, one.offsets[:-1] * size, as_bytes(values), places * size, lengths * size)
        places += lengths
    return Ragged(values, offsets)


def _cut(cells: Ragged, limits: list[int | None]) -> Ragged:
    shapes = np.minimum(
        cells.shapes, [np.iinfo(np.int64).max if limit is None else limit for limit in limits]
    )
    if (shapes == cells.shapes).all():
        return cells
    if (shapes[:, 1:] == cells.shapes[:, 1:]).all():
        return Ragged(*gather_spans(cells.values, cells.offsets[:-1], shapes.prod(axis=1)), shapes)
    corner = tuple(slice(limit) for limit in limits)
    return Ragged(
        np.concatenate([cell[corner].reshape(-1) for cell in cells]), edges_of(shapes.prod(axis=1)), shapes
    )
