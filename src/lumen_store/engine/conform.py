"""Users' values, checked against their columns and put in the stored form."""

import copy
from collections.abc import Iterable, Mapping, Set, Sized
from typing import Any

import numpy as np

from lumen_store.core.casting import Misfit, cast_exactly, from_dictionary
from lumen_store.core.classes import class_index, truths_as_names
from lumen_store.core.errors import InputError
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.origins import coded_columns, with_origins
from lumen_store.core.ragged import Ragged, SparseRows, from_strings, join, to_strings
from lumen_store.core.schema import (
    MISSING_CLASS,
    Cells,
    Column,
    column_of,
    dtype_name,
    element_dtype,
    fixed_shape,
    is_string,
    is_variable,
    listing,
    sparse_width,
)
from lumen_store.core.spans import Array, edges_of, is_sorted
from lumen_store.engine.batch import as_ragged, stack
from lumen_store.engine.csr import canonical, from_dense, from_sparse, is_sparse, to_csr


class _Refusal(Exception):
    """Something is wrong with a column's values; `row` counts from the first that was given."""

    def __init__(self, problem: str, row: int | None = None) -> None:
        super().__init__(problem, row)
        self.problem, self.row = problem, row


def no_cells(column: Column) -> Cells:
    """Return a batch of no rows, in the stored form."""
    if column.sparse:
        return SparseRows(np.empty(0, column.dtype), np.zeros(1, np.int64), np.empty(0), sparse_width(column))
    if not is_variable(column):
        return np.empty((0, *fixed_shape(column)), column.dtype)
    return Ragged(
        np.empty(0, element_dtype(column)),
        np.zeros(1, np.int64),
        np.empty((0, len(column.shape) or 1), np.int64),
    )


def handed_out(column: Column, cells: Cells) -> Any:
    """Return stored cells as users get them: text as strings, bytes as `bytes`, and sparse rows as SciPy's."""
    if isinstance(cells, SparseRows):
        return to_csr(cells)
    return (
        to_strings(cells, text=column.dtype is str)
        if is_string(column) and isinstance(cells, Ragged)
        else cells
    )


def infer_column(name: str, cells: Any) -> Column:
    """Return the column that suits a batch of cells."""
    cells = from_dictionary(cells)
    try:
        array: Any = (
            cells if isinstance(cells, Ragged | list | tuple) or is_sparse(cells) else np.asarray(cells)
        )
        if isinstance(array, list | tuple) or (array.dtype == object and array.ndim == 1):
            size = max(map(_size_of_cell, array), default=0)
            if size > MAX_CELL_BYTES:
                raise InputError(f"a cell has {size:,} bytes; the limit is {MAX_CELL_BYTES:,}")
            array = stack([_time(cell) for cell in array])
        if is_sparse(array):
            return Column(array.dtype, array.shape[1:], sparse=True)
        if not isinstance(array, Ragged) and not array.ndim:
            raise InputError("it is one value, and not one for each row")
        return column_of(array)
    except (ValueError, TypeError) as error:
        raise InputError(f"The type of column {name!r} can't be told from its values: {error}") from error


def _size_of_cell(cell: object) -> int:
    return len(cell) if isinstance(cell, str | bytes) else getattr(cell, "nbytes", 0)


def _time(cell: Any) -> object:
    if hasattr(cell, "to_datetime64"):
        return cell.to_datetime64()
    return np.datetime64(cell) if hasattr(cell, "isoformat") and not getattr(cell, "tzinfo", None) else cell


def conform_batch(
    batch: Any, columns: Mapping[str, Column], where: str, first_row: int = 0
) -> dict[str, Cells]:
    """Return a dict of columns in the stored form, or say what is wrong with it."""
    check_names(batch, columns, where)
    cells = {name: conform(name, column, batch[name], where, first_row) for name, column in columns.items()}
    if len(set(map(len, cells.values()))) > 1:
        lengths = listing({name: len(one)} for name, one in cells.items())
        raise InputError(f"{where}: the columns must have the same number of rows, but have {lengths}.")
    return cells


def as_declared(batch: object, columns: Mapping[str, Column], where: str) -> dict[str, Cells]:
    """Return a dict of columns as a store with these columns would give it back."""
    cells = conform_batch(batch, columns, where)
    handed = {name: handed_out(columns[name], cells[name]) for name in cells}
    described: dict[str, Cells] = with_origins(handed, coded_columns(columns))
    return described


def check_names(given: object, columns: Mapping[str, Column], where: str) -> None:
    """Refuse anything but a dict with just these columns."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where}: expected a dict by column name, not a {type(given).__name__}.")
    if given.keys() != columns.keys():
        missing, unknown = [n for n in columns if n not in given], [n for n in given if n not in columns]
        problems = [
            f"{what} {listing(names)}"
            for what, names in (("missing", missing), ("unknown", unknown))
            if names
        ]
        raise InputError(f"{where}: {' and '.join(problems)}. The columns are {listing(columns)}.")


def conform(name: str, column: Column, given: Any, where: str, first_row: int = 0) -> Cells:
    """Return cells of one column in the stored form, in which text is `uint8` cells."""
    given = from_dictionary(given)
    try:
        if is_sparse(given):
            if given.ndim != 2:
                raise _Refusal(
                    f"expected a sparse matrix with a row for each row, not the shape {given.shape}"
                )
            given = _checked_sparse(given)
        if isinstance(given, SparseRows) and not column.sparse:
            if column.shape != (given.width,):
                raise _misshapen(column, f"sparse rows of {given.width:,}", 0)
            given = to_csr(given).toarray()
        if (
            isinstance(given, str | bytes | Mapping | Set)
            or not isinstance(given, Sized)
            or getattr(given, "ndim", 1) == 0
        ):
            raise _Refusal(f"expected a value for each row, not one {type(given).__name__}")
        if not len(given):
            return no_cells(column)
        if not is_variable(column):
            return _fixed(column, given)
        if column.sparse:
            cells = _sparse(column, given)
        else:
            cells = _strings(column, given) if is_string(column) else _variable(column, given)
        sizes = np.diff(cells.offsets) * cells.dtype.itemsize
        _require_small(int(sizes.max()), int(sizes.argmax()))
    except _Refusal as refusal:
        row = "" if refusal.row is None else f", row {first_row + refusal.row:,}"
        raise InputError(f"{where}: column {name!r}{row}: {refusal.problem}.") from None
    return cells


def _require_small(size: int, row: int) -> None:
    if size > MAX_CELL_BYTES:
        raise _Refusal(f"the cell has {size:,} bytes; the limit is {MAX_CELL_BYTES:,}", row)


def _elements(column: Column, given: object) -> Array:
    """Cast values, which may be class names. Raises `Misfit`."""
    if column.classes is None:
        return cast_exactly(given, column.dtype)
    given = truths_as_names(column, given)
    labels = np.asarray(given)
    if labels.dtype.kind in "UTO":
        codes = class_index(column).numbers
        flat = np.array(given, object).reshape(-1).tolist()
        numbers = [codes.get(label, label) if isinstance(label, str) else label for label in flat]
        given = np.array([MISSING_CLASS if one is None else one for one in numbers], object)
        given = given.reshape(labels.shape)
    values = cast_exactly(given, column.dtype)
    if values.size and (values.min() < MISSING_CLASS or values.max() >= len(column.classes)):
        index = int(((values < MISSING_CLASS) | (values >= len(column.classes))).argmax())
        raise Misfit(index, values.flat[index])
    return values


def _misfit(column: Column, misfit: Misfit, row: int) -> _Refusal:
    if column.classes is None:
        return _Refusal(
            f"{dtype_name(column)} can't hold {misfit.value!r:.80}. Correct it, or declare another type", row
        )
    return _Refusal(
        f"{misfit.value!r:.80} is not -1 or one of the classes {listing(column.classes)}, or its number. To add a "
        "class, append a table that has it, or declare it with add_column(..., column=..., overwrite=True)",
        row,
    )


def _misshapen(column: Column, shape: object, row: int) -> _Refusal:
    hint = "" if is_variable(column) else ". If cells differ, declare the axes that vary as None"
    return _Refusal(f"expected a cell of shape {column.shape}, not {shape}{hint}", row)


def _fixed(column: Column, given: Any) -> Array:
    try:
        given = list(given) if isinstance(given, Ragged) or _holds_arrays(given) else given
        values = _elements(column, given)
    except Misfit as misfit:
        raise _misfit(column, misfit, misfit.index // max(np.size(given) // len(given), 1)) from None
    except ValueError:  # The cells differ in shape, so NumPy made no array of them.
        return _cell_by_cell(column, given).values.reshape(len(given), *column.shape)  # type: ignore[no-any-return]
    if values.shape[1:] != column.shape:
        raise _misshapen(column, values.shape[1:], 0)
    return values


def _holds_arrays(given: Any) -> bool:
    return (
        getattr(given, "dtype", None) == np.dtype(object)
        and np.ndim(next(iter(given))) > 0
        and given.ndim == 1
    )


def _cell_by_cell(column: Column, given: Iterable[object]) -> Ragged:
    cells = []
    for row, cell in enumerate(given):
        _require_small(cell.size * column.dtype.itemsize if isinstance(cell, np.ndarray) else 0, row)
        try:
            values = _elements(column, cell)
        except Misfit as misfit:
            raise _misfit(column, misfit, row) from None
        except ValueError:
            raise _misshapen(column, "lists of uneven length", row) from None
        if values.shape == (0,) and column.shape[:1] == (None,):  # [] is an empty cell of any rank.
            values = values.reshape([size or 0 for size in column.shape])
        if values.ndim != len(column.shape) or any(
            n not in (None, m) for n, m in zip(column.shape, values.shape, strict=True)
        ):
            raise _misshapen(column, values.shape, row)
        cells.append(values)
    return Ragged.from_list(cells)


def _checked_ragged(cells: Ragged) -> Ragged:
    values, offsets, shapes = (np.asarray(part) for part in (cells.values, cells.offsets, cells.shapes))
    whole = (
        offsets.dtype.kind in "iu"
        and shapes.dtype.kind in "iu"
        and (values.ndim, offsets.ndim, shapes.ndim) == (1, 1, 2)
    )
    if not (
        whole
        and (shapes >= 0).all()
        and np.array_equal(offsets, edges_of(shapes.prod(axis=1)))
        and offsets[-1] == len(values)
    ):
        raise _Refusal(
            "the Ragged's offsets must run from 0 to the number of its values, and agree with its shapes"
        )
    return Ragged(values, offsets.astype(np.int64), shapes.astype(np.int64))


def _variable(column: Column, given: Any) -> Ragged:
    if isinstance(given, np.ndarray) and given.dtype != object and not hasattr(given, "filled"):
        _require_small(given[0].size * column.dtype.itemsize, 0)
        given = as_ragged(given)
    if not isinstance(given, Ragged):
        return _cell_by_cell(column, given)
    cells = _checked_ragged(given)
    wrong = np.full(len(cells), cells.shapes.shape[1] != len(column.shape))
    for lengths, size in zip(cells.shapes.T, column.shape, strict=False):
        wrong |= size is not None and lengths != size
    if wrong.any():
        raise _misshapen(column, tuple(cells.shapes[wrong.argmax()].tolist()), int(wrong.argmax()))
    try:
        return Ragged(_elements(column, cells.values), cells.offsets, cells.shapes)
    except Misfit as misfit:
        raise _misfit(
            column, misfit, int(np.searchsorted(cells.offsets, misfit.index, "right")) - 1
        ) from None


def _checked_sparse(matrix: Any) -> SparseRows:
    """Return the rows of a user's matrix. SciPy itself would follow damaged indices outside its memory."""
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            if not is_sorted(matrix.indptr):
                raise ValueError("indptr falls")
            copy.copy(matrix).check_format(full_check=True)
        elif matrix.format == "coo":
            type(matrix)((matrix.data, matrix.coords), shape=matrix.shape)
    except ValueError as error:
        raise _Refusal(f"the sparse matrix is damaged ({error})") from None
    return from_sparse(matrix)


def _sparse(column: Column, given: Any) -> Ragged:
    """Return sparse rows, dense ones or a list of either as sparse rows, in which no index repeats."""
    if isinstance(given, SparseRows):
        if given.width != sparse_width(column):
            raise _misshapen(column, (given.width,), 0)
        rows = canonical(given)
        try:
            return SparseRows(_elements(column, rows.values), rows.offsets, rows.indices, rows.width)
        except Misfit as misfit:
            raise _misfit(
                column, misfit, int(np.searchsorted(rows.offsets, misfit.index, "right")) - 1
            ) from None
    if getattr(given, "dtype", object) != object or not any(map(is_sparse, given)):  # noqa: E721
        return from_dense(_fixed(column, given))
    parts = []
    for row, cell in enumerate(given):
        try:
            if is_sparse(cell) and cell.shape[:-1] not in ((), (1,)):
                raise _misshapen(column, cell.shape, 0)
            parts.append(_sparse(column, _checked_sparse(cell) if is_sparse(cell) else [cell]))
        except _Refusal as refusal:
            raise _Refusal(refusal.problem, row) from None
    return join(parts)


def _strings(column: Column, given: Any) -> Ragged:
    if isinstance(given, Ragged) and given.dtype == np.uint8 and given.shapes.shape[1] == 1:
        cells = _checked_ragged(given)
        if column.dtype is str and cells.values.max(initial=0) >= 0x80:
            starts = cells.offsets[cells.offsets < len(cells.values)]
            data = cells.values.tobytes()
            if (cells.values[starts] & 0xC0 == 0x80).any() or data.decode(errors="ignore").encode() != data:
                raise _Refusal("the bytes are not UTF-8 text. Declare the column as bytes")
        return cells
    encoded = []
    for row, cell in enumerate(given.tolist() if isinstance(given, np.ndarray) else given):
        if not isinstance(cell, str if column.dtype is str else bytes | bytearray | memoryview):
            raise _Refusal(f"expected {dtype_name(column)}, not {cell!r:.80}", row)
        _require_small(len(cell), row)
        try:
            encoded.append(cell.encode() if isinstance(cell, str) else bytes(cell))
        except UnicodeEncodeError:
            raise _Refusal(f"{cell!r:.80} is not valid Unicode. Store it as bytes", row) from None
    return from_strings(encoded)
