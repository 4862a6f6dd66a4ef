"""The shared vocabulary: what a column is, and what is known of its values."""

from __future__ import annotations

import copy
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.limits import MAX_CELL_BYTES, MAX_RANK
from lumen_store.core.ragged import Ragged, SparseRows, index_dtype
from lumen_store.core.spans import Array, DType

Cells: TypeAlias = Array | Ragged
Batch: TypeAlias = dict[str, Any]

StorageOptions: TypeAlias = Mapping[str, object]
"""Keyword arguments of `obstore.store.from_url`."""

MISSING_CLASS = -1


@dataclass(frozen=True)
class Meaning:
    """What a column's values stand for, besides its classes. What is empty is not known.

    Attributes:
        members: The columns that it was packed from.
        member_classes: A digest of the classes of those members that have any.
        units: What its values are measured in.
        grid: A digest of the coordinates along its cells' axes.
    """

    members: tuple[str, ...] = ()
    member_classes: str = ""
    units: str = ""
    grid: str = ""

    def __or__(self, other: Meaning) -> Meaning:
        """Return this meaning, completed by another."""
        return Meaning(**{key: value or vars(other)[key] for key, value in vars(self).items()})

    def to_json(self) -> dict[str, object]:
        """Return what is known."""
        return {key: value for key, value in (vars(self) | {"members": list(self.members)}).items() if value}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Meaning:
        """Return the meaning that `to_json` describes."""
        texts = [str(state.get(key, "")) for key in ("member_classes", "units", "grid")]
        return cls(tuple(map(str, state.get("members", ()))), *texts)


NO_MEANING = Meaning()


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Column:
    """The type and shape of one cell. Its arguments are also its attributes.

    Args:
        dtype: A NumPy number, bool, datetime or timedelta type; or `str` or `bytes`, with one value a cell.
        shape: The cell's axes; `None` is an axis whose length varies from row to row.
        classes: Names of the values 0, 1, ... In such a column -1 is a missing value, as NaN is among floats.
        channel_axis: The cell's axis of colour channels, if it has one.
        sparse: Store only the entries that a row has. `shape` is then one length, and a batch is a
            `scipy.sparse.csr_array`. It needs the `sparse` extra.

    Examples:
        >>> ls.Column("uint8", (None, None, 3), channel_axis=-1)  # Colour images of any size.
        Column('uint8', (None, None, 3), channel_axis=2)
        >>> ls.open("iris.zarr").columns["label"].classes
        ('setosa', 'versicolor', 'virginica')
        >>> with ls.Writer("counts.zarr", {"counts": ls.Column("int32", (3,), sparse=True)}) as writer:
        ...     writer.extend({"counts": [[0, 0, 7], [0, 2, 0]]})
        >>> ls.open("counts.zarr")[:]["counts"].data
        array([7, 2], dtype=int32)
    """

    dtype: Any
    shape: tuple[int | None, ...]
    classes: tuple[str, ...] | None
    channel_axis: int | None
    sparse: bool = False

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[int | None] | int = (),
        *,
        classes: Iterable[object] | None = None,
        channel_axis: int | None = None,
        sparse: bool = False,
    ) -> None:
        dtype, axes = _checked_dtype(dtype), _checked_shape(shape)
        if axes and not isinstance(dtype, np.dtype):
            raise InputError(
                f"A {dtype.__name__} column holds one value a cell, so it can't have shape {axes}."
            )
        if channel_axis is not None:
            if channel_axis not in range(-len(axes), len(axes)):
                raise InputError(f"channel_axis={channel_axis!r} is not an axis of shape {axes}.")
            channel_axis = operator.index(channel_axis) % len(axes)
        names = None if classes is None else _checked_classes(classes, dtype)
        if sparse:
            _check_sparse(dtype, axes, names)
        vars(self).update(
            dtype=dtype, shape=axes, classes=names, channel_axis=channel_axis, sparse=bool(sparse)
        )
        if (size := cell_bytes(self)) > MAX_CELL_BYTES:
            raise InputError(f"A cell of shape {axes} takes {size:,} bytes; the limit is {MAX_CELL_BYTES:,}.")

    def names(self, numbers: Any) -> Any:
        """Return the names of the classes that have these numbers: an array of objects, or one name for one number.

        A missing class, -1, gives `None`. Whatever takes classes takes the result.

        Examples:
            >>> grade = ls.Column("int8", classes=["1", "2", "3"])
            >>> grade.names([2, 0, -1]).tolist(), grade.names(1)
            (['3', '1', None], '2')
        """
        if self.classes is None:
            raise InputError(f"{self!r} has no classes, so its numbers have no names.")
        given = np.asarray(numbers)
        if given.size and given.dtype.kind not in "iu":
            raise InputError(
                f"names takes the numbers of classes, which are integers, and not {given.dtype}."
            )
        outside = given[(given < MISSING_CLASS) | (given >= len(self.classes))]
        if outside.size:
            raise InputError(
                f"No class has the number {outside[0]}. The classes are {listing(self.classes)}."
            )
        found = [None if one == MISSING_CLASS else self.classes[one] for one in given.reshape(-1).tolist()]
        return np.array(found, object).reshape(given.shape)[()]

    def _key(self) -> tuple[object, ...]:
        return dtype_name(self), self.shape, self.classes, self.channel_axis, self.sparse

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        parts = [dtype_name(self) if is_string(self) else repr(dtype_name(self))]
        if self.shape:
            parts.append(repr(self.shape))
        if self.classes is not None:
            parts.append(f"classes={listing(self.classes, brackets=True)}")
        if self.channel_axis is not None:
            parts.append(f"channel_axis={self.channel_axis}")
        if self.sparse:
            parts.append("sparse=True")
        return f"Column({', '.join(parts)})"


def _checked_dtype(dtype: Any) -> Any:
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise InputError(f"dtype={dtype!r} is not a type. Give a NumPy type, str or bytes.") from error
    if found.kind in "UTS":
        return bytes if found.kind == "S" else str
    if found.kind in "Mm" and np.datetime_data(found)[0] == "generic":
        raise InputError(f"dtype={dtype!r} needs a unit, such as '{found.name}[s]'.")
    if dtype is None or found.kind not in "biufcMm" or found.itemsize > (16 if found.kind == "c" else 8):
        raise InputError(
            f"dtype={dtype!r} can't be stored. Give a number, bool or datetime type, str or bytes."
        )
    return np.dtype(found.name)  # Native byte order, and none of h5py's metadata.


def _checked_shape(shape: Iterable[int | None] | int) -> tuple[int | None, ...]:
    try:
        given = shape if isinstance(shape, Iterable) else (shape,)
        axes = tuple(None if size is None else operator.index(size) for size in given)
    except TypeError as error:
        raise InputError(f"shape={shape!r} must be a tuple of whole numbers and None.") from error
    if any(size is not None and size < 0 for size in axes):
        raise InputError(f"shape={axes} has a negative length. Use None for an axis that varies.")
    if len(axes) > MAX_RANK:
        raise InputError(f"A cell has {len(axes)} axes; the limit is {MAX_RANK}.")
    return axes


def _checked_classes(classes: Iterable[object], dtype: Any) -> tuple[str, ...]:
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise InputError(f"classes={classes!r} must be a list of names.")
    names = tuple(str(name) for name in classes)
    if np.dtype(dtype).kind not in "iu":
        raise InputError(f"classes need an integer column, not {np.dtype(dtype).name}.")
    if len(names) - 1 > np.iinfo(dtype).max:
        raise InputError(f"{dtype} can't number {len(names):,} classes. Use a wider type.")
    if len(set(names)) < len(names):
        raise InputError(f"Class names must differ, but some repeat in {listing(names)}.")
    return names


def _check_sparse(dtype: Any, axes: tuple[int | None, ...], classes: tuple[str, ...] | None) -> None:
    if len(axes) != 1 or axes[0] is None or axes[0] >= 1 << 62:
        raise InputError(f"A sparse column's shape is one fixed length, such as (30000,), and not {axes}.")
    if np.dtype(dtype).kind not in "biufc" or dtype == np.float16:
        raise InputError(f"SciPy has no sparse arrays of {dtype}. Use bool, an integer, or float32 or wider.")
    if classes is not None:
        raise InputError("A sparse column can't have classes.")


def meaning_of(column: Column) -> Meaning:
    """Return what is known of a column's meaning. It plays no part in the equality of columns."""
    meaning: Meaning = vars(column).get("_meaning", NO_MEANING)
    return meaning


def with_meaning(column: Column, meaning: Meaning) -> Column:
    """Return an equal column with this meaning."""
    if meaning == meaning_of(column):
        return column
    other = copy.copy(column)
    vars(other)["_meaning"] = meaning
    return other


def text_grid(shape: tuple[int, ...]) -> Column:
    """Return a column with several strings in a cell, which other tools' files have and ours can't hold."""
    column = Column(str)
    vars(column)["shape"] = _checked_shape(shape)
    return column


def foreign_column(dtype: object, shape: tuple[int, ...]) -> Column:
    """Return a column whose cells may be too large to read whole, as those of other tools' files may be."""
    column = Column(dtype)
    vars(column)["shape"] = _checked_shape(shape)
    return column


def is_identifier(name: str) -> bool:
    """Say whether a column's name suggests that it only tells rows apart."""
    pattern = r"(.*[\s_.-])?id|idx|index|obs/_index|row|path|file_?name"
    return re.fullmatch(pattern, name, re.IGNORECASE) is not None


def is_string(column: Column) -> bool:
    """Say whether cells are `str` or `bytes`."""
    return not isinstance(column.dtype, np.dtype)


def is_variable(column: Column) -> bool:
    """Say whether stored cells differ in size."""
    return is_string(column) or column.sparse or None in column.shape


def element_dtype(column: Column) -> DType:
    """Return the type of the stored elements."""
    return np.dtype(np.uint8 if is_string(column) else column.dtype)


def sparse_width(column: Column) -> int:
    """Return the length of a sparse column's rows, with their zeros."""
    return fixed_shape(column)[0]


def element_bytes(column: Column) -> int:
    """Return the size of an element in a batch, with its index if it has one."""
    return element_dtype(column).itemsize + (
        index_dtype(sparse_width(column)).itemsize if column.sparse else 0
    )


def fixed_shape(column: Column) -> tuple[int, ...]:
    """Return the cell's shape with variable axes counted as one."""
    return tuple(1 if size is None else size for size in column.shape)


def cell_bytes(column: Column) -> int:
    """Return the bytes of one cell, with variable axes counted as one, and a sparse row as one entry."""
    return element_bytes(column) * (1 if column.sparse else math.prod(fixed_shape(column)))


def dtype_name(column: Column) -> str:
    """Return the name from which `Column` makes the same type again."""
    return str(column.dtype.__name__ if is_string(column) else column.dtype.name)


def type_name(column: Column) -> str:
    """Return what a message calls the column's type."""
    return f"sparse {dtype_name(column)}" if column.sparse else dtype_name(column)


def column_to_json(column: Column) -> dict[str, object]:
    """Return the arguments of `Column` as JSON."""
    return {
        "dtype": dtype_name(column),
        "shape": list(column.shape),
        "classes": None if column.classes is None else list(column.classes),
        "channel_axis": column.channel_axis,
        **({"sparse": True} if column.sparse else {}),
    }


def column_of(cells: Cells) -> Column:
    """Return the column that a batch of cells belongs to."""
    if isinstance(cells, SparseRows):
        return Column(cells.dtype, cells.width, sparse=True)
    if isinstance(cells, Ragged):
        return Column(cells.dtype, (None,) * cells.shapes.shape[1])
    if cells.dtype == object and all(isinstance(cell, bytes) for cell in cells.flat):
        return Column(bytes)
    return Column(cells.dtype, cells.shape[1:])


def listing(names: Iterable[object], *, most: int = 12, brackets: bool = False) -> str:
    """Return the first few names, quoted, for a message."""
    shown = list(names)
    text = ", ".join(map(repr, shown[:most])) + (
        f", ... ({len(shown):,} in all)" if len(shown) > most else ""
    )
    return f"[{text}]" if brackets else text or "none"


def require_columns(
    names: Iterable[str] | str, available: Mapping[str, object], where: str = ""
) -> tuple[str, ...]:
    """Return `names` without repeats, having checked that each is in `available`."""
    wanted = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    for name in wanted:
        if not isinstance(name, str):
            raise InputError(
                f"Expected the name of a column, not {name!r:.60}. The columns are {listing(available)}."
            )
        if name not in available:
            prefix = f"{where}: there" if where else "There"
            raise ColumnNotFoundError(
                f"{prefix} is no column {name!r}. The columns are {listing(available)}."
            )
    return tuple(dict.fromkeys(wanted))


def whole_number(name: str, value: object, least: int) -> int:
    """Return the argument `name` as an `int`, having checked it."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


@dataclass(frozen=True)
class Bounds:
    """A column's extremes over the whole store.

    Attributes:
        min: The smallest value, leaving out missing ones; `None` where there is none, and for text.
        max: The largest such value.
        max_shape: The greatest length of each axis. For text and bytes, the most bytes.
        max_size: The most elements in one cell.

    Examples:
        >>> tokens = ls.Ragged.from_list([[4, 9, 2], [7]])
        >>> ls.Dataset.from_arrays({"tokens": tokens}).bounds("tokens")
        Bounds(min=2, max=9, max_shape=(3,), max_size=3)
    """

    min: Any
    max: Any
    max_shape: tuple[int, ...]
    max_size: int


def empty_bounds(column: Column) -> Bounds:
    """Return the bounds of no rows."""
    shape = (0,) if is_string(column) else tuple(size or 0 for size in column.shape)
    return Bounds(None, None, shape, math.prod(shape))


def joined_bounds(each: Sequence[Bounds]) -> Bounds:
    """Return the bounds of the rows of several."""
    return Bounds(
        min((one.min for one in each if one.min is not None), default=None),
        max((one.max for one in each if one.max is not None), default=None),
        tuple(map(max, zip(*(one.max_shape for one in each), strict=True))),
        max(one.max_size for one in each),
    )


def widened(bounds: Bounds, column: Column, cells: Cells) -> Bounds:
    """Return `bounds` grown to hold `cells`, in which text is `uint8` cells and no sparse index repeats."""
    low, high, shape, size = bounds.min, bounds.max, bounds.max_shape, bounds.max_size
    values = cells.values if isinstance(cells, Ragged) else cells
    if isinstance(cells, SparseRows):
        if len(values) < len(cells) * cells.width:  # The zeros that are not stored count too.
            bounds = widened(bounds, column, np.zeros(1, values.dtype))
            low, high = bounds.min, bounds.max
    elif isinstance(cells, Ragged):
        shape = tuple(np.maximum(cells.shapes.max(axis=0, initial=0), shape).tolist())
        size = max(size, int(np.diff(cells.offsets).max(initial=0)))
    if column.classes is not None:
        values = values[values >= 0]
    kind = values.dtype.kind
    at_limits = kind in "iu" and (low, high) == (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    if values.size and kind != "c" and not is_string(column) and not at_limits:
        least, most = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if least == least:  # Not all NaN or NaT.
            if kind not in "Mm":
                least, most = least.item(), most.item()
            low, high = (least, most) if low is None else (min(low, least), max(high, most))
    return Bounds(low, high, shape, size)
