"""The base of every dataset: what users call, and the hooks through which views stream."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, overload

import numpy as np

from lumen_store.dataset.batch import bytes_of, rows_of
from lumen_store.dataset.rowsets import row_numbers
from lumen_store.errors import InputError, RowIndexError
from lumen_store.plan.budget import Geometry
from lumen_store.schema import Batch, Bounds, Column, cell_bytes, is_variable, listing, require_columns
from lumen_store.spans import Array, Index
from lumen_store.storage.context import DEFAULT, STREAMING, ReadContext

if TYPE_CHECKING:
    from lumen_store.dataset.column import ColumnArray
    from lumen_store.dataset.folds import FoldSplitter
    from lumen_store.dataset.stats import Stats

T = TypeVar("T", covariant=True)
U = TypeVar("U")

Names: TypeAlias = tuple[str, ...] | None
"""The columns to read; `None` for all."""
Fetch: TypeAlias = Callable[[Index], Any]

_FIRST_SCAN_ROWS = 16
_MOST_SCAN_ROWS = 1 << 20


class Dataset(ABC, Generic[T]):
    """A sequence of items, with lazy views.

    A subclass needs only `__len__` and `__getitem__(int)`, and may override `take` to read many at once.

    Attributes:
        columns: The `Column` of each name, where items are dicts whose types are known.
        attrs: The user's metadata.
    """

    # The views import this module, so each method imports the one that it returns.

    columns: Mapping[str, Column] = MappingProxyType({})
    attrs: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int, /) -> T: ...

    @staticmethod
    def from_arrays(
        arrays: Mapping[str, Any], *, columns: Mapping[str, Column] | None = None
    ) -> Dataset[Batch]:
        """Wrap arrays of one length, without copying them. `columns` may declare some, to name classes."""
        from lumen_store.dataset.memory import Arrays

        return Arrays.of(arrays, columns or {})

    @staticmethod
    def from_items(items: Sequence[U]) -> Dataset[U]:
        """Wrap a sequence of anything."""
        from lumen_store.dataset.memory import Items

        return Items(items)

    def get(self, index: int) -> T | None:
        """Return one item, or `None` if `index` is out of range."""
        (row,) = one_row(index)
        return self[row % len(self)] if -len(self) <= row < len(self) else None

    def take(self, rows: Any, *, mode: Literal["raise", "wrap"] = "raise") -> Any:
        """Return a batch: a dict of arrays from a dataset of columns, otherwise a list.

        `rows` is a slice, a mask or numbers, as in NumPy. With `mode="wrap"`, numbers out of range wrap.
        """
        return [self[i] for i in checked_rows(rows, len(self), mode).tolist()]

    def __iter__(self) -> Iterator[T]:
        return (self[i] for i in range(len(self)))

    def __getitems__(self, rows: Sequence[int]) -> list[T]:
        """Return a list of items from one read. PyTorch's loader calls this."""
        return rows_of(self.take(rows))

    def select(self, rows: Any = None, *, columns: Iterable[str] | None = None) -> Dataset[T]:
        """Return a view of some rows (a slice, a mask or numbers), some columns, or both."""
        from lumen_store.dataset.selection import select

        return select(self, rows, columns)

    def where(self, column: str, values: Any) -> Dataset[T]:
        """Return a view of the rows whose `column` is one of `values`, which may be class names."""
        from lumen_store.dataset.selection import where

        return where(self, holding(self, column), column, values)

    def split(self, part: str | Iterable[str], *, name: str = "split") -> Dataset[T]:
        """Return a view of one or more parts of a split."""
        from lumen_store.dataset.folds import split

        return split(self, part, name)

    def fold(self, i: int, *, name: str = "fold") -> tuple[Dataset[T], Dataset[T]]:
        """Return the (train, valid) views in which fold `i` is held out."""
        from lumen_store.dataset.folds import fold

        return fold(self, i, name)

    def folds(self, *, name: str = "fold", forward: bool = False) -> list[tuple[Dataset[T], Dataset[T]]]:
        """Return (train, valid) for each fold. `forward` trains on earlier folds only, and so skips the first."""
        from lumen_store.dataset.folds import folds

        return folds(self, name, forward)

    def cv(self, *, name: str = "fold", forward: bool = False) -> FoldSplitter:
        """Return the folds as a scikit-learn splitter over this view's positions."""
        from lumen_store.dataset.folds import FoldSplitter

        return FoldSplitter(self, name, forward)

    def map(
        self, fn: Callable[[Any], Any], *, batched: bool = False, columns: Mapping[str, Column] | None = None
    ) -> Dataset[Any]:
        """Return a view that passes each row, or each batch, through `fn` when it is read.

        `columns` declares what `fn` returns, so that an adapter can be fitted to it.
        """
        from lumen_store.dataset.mapping import Mapped

        return Mapped(self, fn, batched, columns)

    @overload
    def random_split(self, fractions: Mapping[str, float], *, seed: int = 0) -> dict[str, Dataset[T]]: ...
    @overload
    def random_split(self, fractions: Sequence[float], *, seed: int = 0) -> list[Dataset[T]]: ...
    def random_split(self, fractions: Any, *, seed: int = 0) -> Any:
        """Return disjoint random views that cover this one: a list for a list of fractions, a dict for a dict."""
        from lumen_store.dataset.selection import random_split

        return random_split(self, fractions, seed)

    def load(self) -> Dataset[T]:
        """Return the same dataset in memory."""
        from lumen_store.dataset.memory import load

        return load(self)

    def bounds(self, column: str) -> Bounds:
        """Return a column's extremes over the whole store, not just this view."""
        from lumen_store.dataset.stats import scan_bounds

        return scan_bounds(self, column)

    @overload
    def stats(self, column: str, *, by: None = None, axis: int | Iterable[int] | None = None) -> Stats: ...
    @overload
    def stats(self, column: str, *, by: str, axis: int | Iterable[int] | None = None) -> dict[Any, Stats]: ...
    def stats(self, column: str, *, by: str | None = None, axis: int | Iterable[int] | None = None) -> Any:
        """Return a column's statistics over this view, from one streamed pass.

        `axis` names the cell's axes to reduce, all by default. With `by`, the result is a dict with an entry
        for each value of that column; rows with no class or no mark are in none.
        """
        from lumen_store.dataset.stats import scan_stats

        return scan_stats(self, column, by, axis)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows to anything that reads Arrow, batch by batch."""
        from lumen_store.dataset.arrow import record_batches

        return record_batches(self).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        columns = schema_of(self)
        shown = "".join(f"\n  {name!r}: {column!r}" for name, column in list(columns.items())[:20])
        return f"<{self._title()}: {len(self):,} rows{shown}{f'{chr(10)}  ...' if len(columns) > 20 else ''}>"

    # Hooks. Rows are int64 arrays that are in range. The defaults suit a dataset that knows only `take`.

    _marks: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    _plain = False
    """A batch is a dict of columns, and no user's code runs for it: several may be read as one."""

    def _title(self) -> str:
        return type(self).__name__

    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any:
        """Return a batch. It may have more columns than were asked for."""
        return self.take(rows)

    def _stage(self, rows: Index, columns: Names, context: ReadContext) -> Fetch:
        """Read `rows` ahead, where that pays, and return a function from places in `rows` to a batch."""
        return lambda places: self._take(rows[places], columns, DEFAULT)

    def _geometry(self, columns: Names) -> Geometry:
        return Geometry()

    def _runs(self, run_rows: int) -> tuple[Index, Index | None]:
        """Return where the rows, as stored, cross multiples of `run_rows`, with 0 and the length.

        The second result lists the positions as stored, if that isn't their own order.
        """
        return np.append(np.arange(0, len(self), run_rows), len(self)), None

    def _origin(self, rows: Index) -> Index:
        """Return each row's number in its store."""
        return rows

    def _identity(self, columns: Names) -> object:
        """Return JSON that differs, as far as is cheaply known, where the rows do."""
        return len(self)

    def _marked(self, name: str) -> Dataset[Any]:
        """Return these rows with the stored column `name`, which a view may have hidden or mapped away."""
        if schema := schema_of(self):
            require_columns(name, schema)
        return self

    def _unmarked_rows(self, name: str) -> int:
        """Return how many of the store's rows were appended after a mark was made."""
        return 0

    def _view(self, name: str, start: int, stop: int) -> Array | None:
        """Return rows of a column, at least one, as a read-only view of a map, if they are one."""
        return None

    def _scan(
        self, columns: Iterable[str] | None = None, block_bytes: int = 16 << 20
    ) -> Iterator[tuple[int, Any]]:
        """Yield (first row, batch) over all rows. The blocks depend on no row outside this view."""
        names, schema = None if columns is None else tuple(columns), schema_of(self)
        read = [schema[name] for name in names or schema if name in schema]
        fixed = self._plain and read and not any(map(is_variable, read))
        fitting = block_bytes // max(sum(map(cell_bytes, read)), 1) if fixed else _FIRST_SCAN_ROWS
        start = 0
        while start < len(self):
            # Powers of two that divide the start keep blocks on the boundaries of chunks.
            size = min(
                1 << max(fitting.bit_length() - 1, 0), start & -start or _MOST_SCAN_ROWS, _MOST_SCAN_ROWS
            )
            batch = self._take(np.arange(start, min(start + size, len(self))), names, STREAMING)
            fitting = fitting if fixed else block_bytes * size // max(bytes_of(batch), 1)
            yield start, batch
            start += size


class View(Dataset[T]):
    """A dataset of ours: it has `_take`, and all indexing follows from that."""

    @abstractmethod
    def _take(self, rows: Index, columns: Names, context: ReadContext) -> Any: ...

    def take(self, rows: Any, *, mode: Literal["raise", "wrap"] = "raise") -> Any:
        return self._take(checked_rows(rows, len(self), mode), None, DEFAULT)

    @overload
    def __getitem__(self, index: int, /) -> T: ...
    @overload
    def __getitem__(self, index: str, /) -> ColumnArray: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array, /) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any:
        if isinstance(index, str):
            from lumen_store.dataset.column import ColumnArray

            return ColumnArray(self, index)
        if isinstance(index, tuple):
            raise RowIndexError(
                f"A dataset takes one index, not {listing(index)}. Use ds[name][rows] for a column."
            )
        if isinstance(index, slice) or np.ndim(index):
            return self.take(index)
        return rows_of(self.take(one_row(index)))[0]

    def __iter__(self) -> Iterator[T]:
        return (row for _, batch in self._scan(block_bytes=1 << 20) for row in rows_of(batch))

    def __contains__(self, item: object) -> bool:
        return (
            item in self.columns
            if self.columns and isinstance(item, str)
            else any(item == row for row in self)
        )

    def _title(self) -> str:
        return "Dataset"


def holding(dataset: Dataset[Any], name: str) -> Dataset[Any]:
    """Return a dataset's rows with the column `name`: its own if it may have one, or else the store's."""
    schema = schema_of(dataset)
    own = isinstance(name, str) and (name in schema if schema else name not in dataset._marks)
    return dataset if own else dataset._marked(name)


def one_row(index: Any) -> list[int]:
    """Return a single index as a list."""
    if isinstance(index, bool) or not hasattr(index, "__index__"):
        raise RowIndexError(f"{index!r} is not a row's number.")
    return [operator.index(index)]


def checked_rows(rows: Any, count: int, mode: str) -> Index:
    """Return the argument of `take` as row numbers."""
    if mode not in ("raise", "wrap"):
        raise InputError(f'mode={mode!r} must be "raise" or "wrap".')
    return row_numbers(rows, count, wrap=mode == "wrap")


def schema_of(dataset: Dataset[Any]) -> Mapping[str, Column]:
    """Return a dataset's columns. A user's class may use the name `columns` for something else."""
    columns: object = dataset.columns
    known = isinstance(columns, Mapping) and isinstance(next(iter(columns.values()), None), Column)
    return dataset.columns if known else {}
