"""The second pass: Arrow columns to the cells that a writer takes, with no value changed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.options import spelled
from lumen_store.converters.tables.arrays import TableBlock, as_text, buffers, dtype_of, row_of, unnest
from lumen_store.converters.tables.messages import CellPlace, keep_as_text, refusal
from lumen_store.converters.tables.readings import Reading
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import MISSING_CLASS, Batch, Cells, Column, is_string
from lumen_store.core.spans import Array, DType, Index, edges_of


@dataclass(frozen=True)
class ColumnRecipe:
    """How one column of a table becomes cells of `column`.

    Attributes:
        reading: How its text is read first, if it stands for something else.
        codes: The class of each value.
        textual: Whether values are turned into text first.
    """

    name: str
    column: Column
    reading: Reading | None = None
    codes: Mapping[Hashable, int] | None = None
    textual: bool = False

    def cells(self, block: TableBlock) -> Cells:
        """Return this column's cells from a block."""
        columns = block.columns
        place = replace(block.place, column=self.name)
        array = columns[self.name] if self.name in columns else pa.nulls(len(place.rows))
        values, lengths = unnest(as_text(array, place) if self.textual else array)
        if self.codes is not None:
            encoded = values.dictionary_encode()
            codes = [self.codes.get(value, MISSING_CLASS) for value in encoded.dictionary.to_pylist()]
            indices: Index = encoded.indices.fill_null(-1).to_numpy()
            return np.array([*codes, MISSING_CLASS], np.int64)[indices]
        if is_string(self.column):
            values = values if dtype_of(values.type) in (str, bytes) else as_text(values, place)
            edges, data = buffers(values.fill_null("") if values.null_count else values)
            return Ragged(data[edges[0] : edges[-1]], edges.astype(np.int64) - edges[0])
        if self.reading and values.null_count < len(values):
            values = self.reading.read(values, place)
        if len(lengths) < len(self.column.shape):  # Nulls stand where other blocks have lists.
            values, lengths = values[:0], [*lengths, np.zeros(len(values), np.int64)]
        classes = self.column.classes
        if classes:
            values = values.cast(pa.int64()).fill_null(MISSING_CLASS)
        numbers = _cast(values, self.column.dtype, lengths, place)
        if classes:
            _require_classes(numbers, len(classes), lengths, place)
        if None in self.column.shape:
            shapes = _shapes(lengths, self.column.shape, place)
            return Ragged(numbers, edges_of(shapes.prod(axis=1)), shapes)
        return numbers.reshape(len(array), *self.column.shape)


@dataclass(frozen=True)
class TablePlan:
    """How each column of the store is made: from one recipe, or packed from several."""

    outputs: Mapping[str, ColumnRecipe | list[ColumnRecipe]]

    def batch(self, block: TableBlock) -> Batch:
        """Return a block as a batch."""
        try:
            return {
                name: made.cells(block) if isinstance(made, ColumnRecipe) else _packed(made, block)
                for name, made in self.outputs.items()
            }
        except InputError:
            raise refusal(self.faults(block)) from None

    def faults(self, block: TableBlock) -> dict[str, str]:
        """Return why each column of a block that can't be converted can't."""
        if not len(block.place.rows):
            return {}
        faults = {}
        for made in self.outputs.values():
            for recipe in [made] if isinstance(made, ColumnRecipe) else made:
                try:
                    recipe.cells(block)
                except InputError as error:
                    faults[recipe.name] = str(error)
        return faults


def _require_classes(numbers: Array, count: int, lengths: list[Index], place: CellPlace) -> None:
    wrong = (numbers < MISSING_CLASS) | (numbers >= count)
    if wrong.any():
        advice = f"Keep the plain numbers with {spelled('dtypes', {place.column: 'int64'})}."
        problem = f"is not the number of one of the column's {count:,} classes. {advice}"
        raise place.error(row_of(int(wrong.argmax()), lengths), numbers[wrong.argmax()], problem)


def _packed(recipes: list[ColumnRecipe], block: TableBlock) -> Array:
    parts = [np.asarray(recipe.cells(block)).reshape(len(block.place.rows), -1).T for recipe in recipes]
    # Joined column by column and turned once, which is faster than writing each with a stride.
    return np.ascontiguousarray(np.concatenate(parts).T, recipes[0].column.dtype)


def _cast(values: pa.Array, dtype: DType, lengths: list[Index], place: CellPlace) -> Array:
    """Return `values` as `dtype`, which may round fractions and must hold all else."""
    has_missing = dtype.kind in "fcMm"
    if has_missing and values.null_count == len(values):
        return np.full(len(values), np.nan if dtype.kind in "fc" else "NaT", dtype)
    if values.null_count and not has_missing:
        row = row_of(pc.index(values.is_null(), True).as_py(), lengths)
        raise InputError(
            f"{place.at(row)}: a missing value does not fit {dtype}. "
            f"Fill it in, or pass {spelled('dtypes', {place.column: 'float64'})}."
        )
    if not len(values):
        return np.empty(0, dtype)
    if values.null_count and pa.types.is_boolean(values.type):
        values = values.cast(pa.uint8())
    found: Array = values.to_numpy(zero_copy_only=False)
    if found.dtype == dtype:
        return found
    with np.errstate(all="ignore"):
        cast = found.astype(dtype)
        if dtype.kind in "fc":
            wrong = np.isinf(cast) & np.isfinite(found)
        elif dtype.kind in "Mm":
            wrong = cast.astype(found.dtype).view(np.int64) != found.view(np.int64)
        else:
            wrong = cast != found
    if wrong.any():
        index = int(wrong.argmax())
        problem = f"does not fit {dtype}. Choose another type with {spelled('dtypes')}."
        raise place.error(row_of(index, lengths), found[index], problem)
    return cast


def _shapes(lengths: list[Index], shape: tuple[int | None, ...], place: CellPlace) -> Index:
    """Return the shape of each cell, given the lengths of its lists at each depth."""
    shapes = np.tile(np.array([size or 0 for size in shape], np.int64), (len(place.rows), 1))
    owners = np.arange(len(place.rows))
    for axis, level in enumerate(lengths):
        if axis:
            owners = np.repeat(owners, lengths[axis - 1])
        shapes[owners, axis] = level
        uneven = shapes[owners, axis] != level
        if uneven.any():
            raise InputError(
                f"{place.at(owners[uneven.argmax()])}: the inner lists have different lengths. "
                f"Pad them, or {keep_as_text(place.column)}."
            )
    return shapes
