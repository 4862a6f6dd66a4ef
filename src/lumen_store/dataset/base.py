"""`Dataset`, which users call and subclass. The work is done by the node behind it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np

from lumen_store.core.errors import InputError, RowIndexError
from lumen_store.core.marks import GroupChoice, LinkChoice
from lumen_store.core.origins import Rows
from lumen_store.core.schema import Batch, Bounds, Column, is_variable, listing, whole_number
from lumen_store.core.spans import Array, Index, RowChoice
from lumen_store.dataset.fingerprint import fingerprint
from lumen_store.engine import reading
from lumen_store.engine.batch import EachCell, rows_of
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.node import Node
from lumen_store.engine.rowsets import one_row, row_numbers
from lumen_store.output.display import dataset_html, rows_html
from lumen_store.output.frame import to_pandas
from lumen_store.output.head import table_of
from lumen_store.output.markup import fragment
from lumen_store.views import folds, selection
from lumen_store.views.column import ColumnArray
from lumen_store.views.concat import concatenate
from lumen_store.views.folds import FoldSplitter
from lumen_store.views.mapping import Mapped
from lumen_store.views.memory import Arrays, Items, load
from lumen_store.views.packing import pack
from lumen_store.views.patches.cuts import Cuts, PatchSpec
from lumen_store.views.patches.grid import PatchGrid, stitched
from lumen_store.views.patches.node import Patches
from lumen_store.views.series import Series
from lumen_store.views.stats import Stats, scan_bounds, scan_stats
from lumen_store.views.times import Gap
from lumen_store.views.windows import Windows

T = TypeVar("T", covariant=True)
U = TypeVar("U")

_SHOWN_COLUMNS = 20


class Dataset(ABC, Generic[T]):
    """A sequence of items, with lazy views.

    `len(ds)` counts the rows, and `iter(ds)` yields them. What `open` and the methods below return can be indexed
    in three ways:

    - `ds[i]` is one row, as a dict. A number out of range raises `RowIndexError`, which is an `IndexError`.
    - `ds[a:b]` and `ds[rows]` are a batch, as `take` gives it.
    - `ds["name"]` is one column, as a lazy array: a `ColumnArray`.

    A view is a dataset that reads its rows from another, when they are asked for. Views compose in any order,
    stream in a loader as their store does, and pickle by reference. Splits and folds keep working in a view that
    doesn't show their column. One that breaks a link of its store is refused.

    A subclass needs only `__len__` and `__getitem__(int)`. It then has all of these methods, and works in a
    loader. It may override `take` to read many rows at once, and may name its own attributes as it likes.

    Attributes:
        columns: The `Column` of each name, where items are dicts whose types are known.
        attrs: The user's metadata.

    Examples:
        >>> iris = ls.open("iris.zarr")
        >>> len(iris), list(iris.columns)
        (150, ['features', 'label'])
        >>> iris[0]["features"]
        array([5.1, 3.5, 1.4, 0.2], dtype=float32)
        >>> iris[48:52]["label"].tolist()
        [0, 0, 1, 1]

        A dataset of your own:

        >>> class Squares(ls.Dataset):
        ...     def __len__(self):
        ...         return 5
        ...     def __getitem__(self, i):
        ...         return {"square": i * i}
        >>> [batch["square"].tolist() for batch in ls.DataLoader(Squares(), 3)]
        [[0, 1, 4], [9, 16]]
    """

    columns: Mapping[str, Column] = MappingProxyType({})
    attrs: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int, /) -> T: ...

    @staticmethod
    def from_arrays(
        arrays: Mapping[str, object], *, columns: Mapping[str, Column] | None = None
    ) -> Dataset[Batch]:
        """Wrap arrays of one length, without copying them. `columns` may declare some, to name classes.

        Examples:
            >>> pet = ls.Column("int8", classes=["cat", "dog"])
            >>> ds = ls.Dataset.from_arrays({"age": [3, 8, 5], "pet": [0, 1, 0]}, columns={"pet": pet})
            >>> ds.where("pet", "cat")["age"][:]
            array([3, 5])
        """
        return View(Arrays.of(arrays, columns or {}))

    @staticmethod
    def from_items(items: Sequence[U]) -> Dataset[U]:
        """Wrap a sequence of anything.

        Examples:
            >>> ls.Dataset.from_items(["a", "b", "c"]).take([2, 0])
            ['c', 'a']
        """
        return View(Items.of(items))

    def get(self, index: int) -> T | None:
        """Return one item, or `None` if `index` is out of range.

        Examples:
            >>> letters = ls.Dataset.from_items(["a", "b"])
            >>> letters.get(-1), letters.get(2)
            ('b', None)
        """
        (row,) = one_row(index)
        return self[row % len(self)] if -len(self) <= row < len(self) else None

    def take(self, rows: RowChoice, *, mode: Literal["raise", "wrap"] = "raise") -> Any:
        """Return a batch: a dict of arrays from a dataset of columns, otherwise a list.

        The arrays are yours to change. Text is a NumPy string array, bytes are an array of objects, and cells
        with a variable axis are a `Ragged`.

        Args:
            rows: A slice, a mask or numbers, as in NumPy.
            mode: With "wrap", numbers out of range wrap around. With "raise", they are an error.

        Examples:
            >>> ds = ls.Dataset.from_arrays({"x": [10, 20, 30]})
            >>> ds.take([2, 0, 2])
            {'x': array([30, 10, 30])}
            >>> ds.take([3, 4], mode="wrap")
            {'x': array([10, 20])}
        """
        return [self[i] for i in _checked_rows(rows, len(self), mode).tolist()]

    def __iter__(self) -> Iterator[T]:
        return (self[i] for i in range(len(self)))

    def __getitems__(self, rows: Sequence[int]) -> list[T]:
        """Return a list of items from one read. PyTorch's loader calls this."""
        if not len(rows):
            return []
        node = node_of(self)
        return Rows(rows_of(reading.take(node, row_numbers(rows, len(self)))), node.columns)

    def select(self, rows: RowChoice | None = None, *, columns: Iterable[str] | None = None) -> Dataset[T]:
        """Return a view of some rows (a slice, a mask or numbers), some columns, or both.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> iris.select(iris["features"][:, 0] > 7.5, columns=["features"])
            <Dataset: 6 rows
              'features': Column('float32', (4,))>
        """
        return View(selection.select(node_of(self), rows, columns))

    def where(self, column: str, values: object) -> Dataset[T]:
        """Return a view of the rows whose `column` is one of `values`.

        Among classes, text is a name and an integer is a number. An integer that could be a name is refused. `None`
        is a missing class. A row with a list of classes is taken if it has any of them.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> len(iris.where("label", "setosa")), len(iris.where("label", [1, 2]))
            (50, 100)
        """
        node = node_of(self)
        return View(selection.where(node, node.holding(column), column, values))

    def split(self, part: str | Iterable[str], *, name: str = "split") -> Dataset[T]:
        """Return a view of one or more parts of a split.

        Args:
            part: A part's name, or a list of them.
            name: The split's column.

        Examples:
            >>> report = ls.mark_split("iris.zarr", {"train": 0.6, "valid": 0.2, "test": 0.2})
            >>> iris = ls.open("iris.zarr")
            >>> len(iris.split("test")), len(iris.split(["train", "valid"]))
            (30, 120)
        """
        return View(folds.split(node_of(self), part, name))

    def fold(
        self, i: int | str, *, name: str = "fold", forward: bool | None = None
    ) -> tuple[Dataset[T], Dataset[T]]:
        """Return the views (train, valid), in which one fold is held out.

        Args:
            i: The fold to hold out: a number, or the name of a class.
            name: A mark, or any column of classes or whole numbers.
            forward: As in `folds`.

        Examples:
            >>> report = ls.mark_folds("iris.zarr", 5)
            >>> train, valid = ls.open("iris.zarr").fold(0)
            >>> len(train), len(valid)
            (120, 30)
        """
        train, valid = folds.fold(node_of(self), i, name, forward)
        return View(train), View(valid)

    def folds(
        self, *, name: str | Iterable[str] = "fold", forward: bool | None = None
    ) -> list[tuple[Dataset[T], Dataset[T]]]:
        """Return (train, valid) for each fold that has rows. No side is empty.

        Args:
            name: A mark, or any column of classes or whole numbers. A list gives the folds of each in turn.
            forward: Train on earlier folds only, and so skip the first. By default, folds that were marked by time
                do so. `False` trains on all other folds.

        Examples:
            >>> ds = ls.Dataset.from_arrays({"year": [2021, 2022, 2022, 2023]})
            >>> [(len(train), len(valid)) for train, valid in ds.folds(name="year")]
            [(3, 1), (2, 2), (3, 1)]
            >>> [(len(train), len(valid)) for train, valid in ds.folds(name="year", forward=True)]
            [(1, 2), (3, 1)]
        """
        return [(View(train), View(valid)) for train, valid in folds.folds(node_of(self), name, forward)]

    def cv(self, *, name: str | Iterable[str] = "fold", forward: bool | None = None) -> FoldSplitter:
        """Return the folds as a scikit-learn splitter over this view's positions. The arguments are those of `folds`.

        Examples:
            >>> from sklearn.linear_model import RidgeClassifier
            >>> from sklearn.model_selection import cross_val_score
            >>> report = ls.mark_folds("iris.zarr", 3, stratify="label")
            >>> iris = ls.open("iris.zarr")
            >>> cross_val_score(RidgeClassifier(), iris["features"][:], iris["label"][:], cv=iris.cv()).shape
            (3,)
        """
        return FoldSplitter(node_of(self), name, forward)

    def map(
        self, fn: Callable[[Any], Any], *, batched: bool = False, columns: Mapping[str, Column] | None = None
    ) -> Dataset[Any]:
        """Return a view that passes each row, or each batch, through `fn` when it is read.

        A loader calls `fn` for one batch at a time, unless it has `thread_safe=True`.

        Args:
            fn: A function of one row.
            batched: Give `fn` a whole batch instead.
            columns: Declares what `fn` returns, so that an adapter can be fitted to it.

        Examples:
            >>> ds = ls.Dataset.from_arrays({"x": [1, 2, 3]})
            >>> ds.map(lambda batch: {"double": 2 * batch["x"]}, batched=True)[:]
            {'double': array([2, 4, 6])}
        """
        return View(Mapped(node_of(self), fn, batched, columns))

    @overload
    def random_split(
        self,
        fractions: Mapping[str, float],
        *,
        seed: int = 0,
        group: GroupChoice = None,
        order_by: LinkChoice = None,
        gap: Gap | None = None,
    ) -> dict[str, Dataset[T]]: ...
    @overload
    def random_split(
        self,
        fractions: Sequence[float],
        *,
        seed: int = 0,
        group: GroupChoice = None,
        order_by: LinkChoice = None,
        gap: Gap | None = None,
    ) -> list[Dataset[T]]: ...
    def random_split(
        self,
        fractions: Mapping[str, float] | Sequence[float],
        *,
        seed: int = 0,
        group: GroupChoice = None,
        order_by: LinkChoice = None,
        gap: Gap | None = None,
    ) -> dict[str, Dataset[T]] | list[Dataset[T]]:
        """Return disjoint random views: a list for a list of fractions, a dict for a dict.

        Nothing is written. To keep a split with its store, call `mark_split`. As there, the store's links hold
        unless `group` or `order_by` says otherwise, so a store that is ordered in time gives stretches of time. The
        copies of a row that this view repeats stay together.

        Examples:
            >>> train, test = ls.open("iris.zarr").random_split([0.8, 0.2], seed=1)
            >>> len(train), len(test)
            (120, 30)
        """
        # Reading a store does not need these.
        from lumen_store.views.dividing.design import checked_design
        from lumen_store.views.dividing.random_split import random_split

        design = checked_design(None, group, order_by, gap)
        parts: list[Dataset[T]] = list(map(View, random_split(node_of(self), fractions, design, seed)))
        return dict(zip(fractions, parts, strict=True)) if isinstance(fractions, Mapping) else parts

    def pack_sequences(
        self,
        columns: str | Iterable[str],
        length: int,
        *,
        separator: float | Mapping[str, float] | None = None,
        whole: bool = False,
        pad: float | Mapping[str, float] = 0,
        positions: str | None = None,
    ) -> Dataset[Batch]:
        """Return a view whose rows each hold `length` values of several documents. A document is one cell.

        By default the documents are joined in order and cut into rows, and a last short row is dropped.

        Args:
            columns: One name, or several that are packed alike. Those need one length in each row.
            separator: Follows each document, and counts as part of it. A dict gives each column its own.
            whole: Cut no document, and refuse one that is too long. Neighbours are reordered to fill the rows.
            pad: With `whole`, fills the rest of each row. Columns that a dict leaves out get 0.
            positions: Names a new column that counts from 0 in each document, and is -1 on padding.

        Examples:
            >>> texts = ls.Dataset.from_arrays({"tokens": ls.Ragged.from_list([[1, 2], [3, 4, 5, 6], [7]])})
            >>> texts.pack_sequences("tokens", 4, separator=0)["tokens"][:]
            array([[1, 2, 0, 3],
                   [4, 5, 6, 0]])
            >>> texts.pack_sequences("tokens", 4, whole=True, positions="positions")[1]
            {'tokens': array([1, 2, 7, 0]), 'positions': array([ 0,  1,  0, -1])}
        """
        return View(
            pack(
                node_of(self), columns, length, separator=separator, whole=whole, pad=pad, positions=positions
            )
        )

    def windows(
        self,
        length: int,
        *,
        future: int = 0,
        step: int = 1,
        by: LinkChoice = None,
        order_by: LinkChoice = None,
        every: Gap | Literal[False] | None = None,
    ) -> Dataset[Batch]:
        """Return a view whose items are `length` consecutive rows, so that each column gains a first axis.

        A window never crosses into another series, or over a row of its series that this view leaves out.
        Windows overlap, so select a split or fold first.

        Args:
            future: Adds `c_future` for each column `c`, with this many of the rows that follow.
            step: How many rows lie between the starts of two windows.
            by: A column that says which series each row is in. Series may be interleaved. By default it is
                the store's group, and `False` makes all rows one series.
            order_by: A column that must ascend within each series. By default it is the store's order, or
                its only column of times. `False` takes the rows as they are.
            every: The step of a series, such as "1h", so that a window ends at a hole. `False` counts all rows as
                consecutive, as for trading days. With neither, uneven steps are refused.

        Examples:
            >>> days = ls.Dataset.from_arrays({"sales": [10, 11, 12, 13, 14]})
            >>> windows = days.windows(3, future=1)
            >>> len(windows), windows[1]
            (2, {'sales': array([11, 12, 13]), 'sales_future': array([14])})
        """
        return View(
            Windows(node_of(self), length, future, step, Series.of(node_of(self), by, order_by, every))
        )

    def patches(
        self,
        columns: str | Iterable[str],
        shape: int | Iterable[int | None],
        *,
        overlap: float = 0,
        pad: object = 0,
    ) -> PatchView:
        """Return a view of a grid of patches that covers each cell, row after row. Its `stitch` joins outputs.

        Columns that are not cut are repeated, and a new column `corner` says where each patch starts. The last patch
        along an axis ends with the cell. Select a split or fold first.

        Args:
            columns: The columns that get the same cut.
            shape: A patch's length along the first axes of a cell. `None` keeps a whole axis.
            overlap: The share of a patch that its neighbour covers too.
            pad: What fills the end of a cell that is too small: a value, or a dict by column.

        Examples:
            >>> patches = ls.Dataset.from_arrays({"sound": [[1, 2, 3, 4, 5]]}).patches("sound", (3,))
            >>> len(patches), patches[1]
            (2, {'sound': array([3, 4, 5]), 'corner': array([2])})
        """
        cuts = Cuts(node_of(self), PatchSpec.of(columns, shape, pad))
        return PatchView(PatchGrid(cuts, overlap))

    def load(self) -> Dataset[T]:
        """Return the same dataset in memory.

        A map runs once, here. So `ds.map(fitted, batched=True).load()` applies an adapter once for all epochs.

        Examples:
            >>> import shutil
            >>> iris = ls.open("iris.zarr").load()
            >>> shutil.rmtree("iris.zarr")
            >>> iris[0]["features"]
            array([5.1, 3.5, 1.4, 0.2], dtype=float32)
        """
        return View(load(node_of(self)))

    def bounds(self, column: str) -> Bounds:
        """Return a column's extremes over the whole store, not just this view.

        A store of ours records them as it is written, so no row is read. Missing values don't count.

        Examples:
            >>> setosa = ls.open("iris.zarr").where("label", "setosa")
            >>> int(setosa.bounds("label").max), int(setosa.stats("label").max)
            (2, 0)
        """
        return scan_bounds(node_of(self), column)

    @overload
    def stats(self, column: str, *, by: None = None, axis: int | Iterable[int] | None = None) -> Stats: ...
    @overload
    def stats(self, column: str, *, by: str, axis: int | Iterable[int] | None = None) -> dict[Any, Stats]: ...
    def stats(self, column: str, *, by: str | None = None, axis: int | Iterable[int] | None = None) -> Any:
        """Return a column's `Stats` over this view, from one streamed pass.

        Args:
            by: Another column. The result is then a dict with an entry for each of its values. Rows with no
                class or no mark are in none.
            axis: The cell's axes to reduce, all by default. `()` keeps them all.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> iris.stats("features", axis=()).mean.round(2)
            array([5.84, 3.06, 3.76, 1.2 ])
            >>> print(iris.stats("features", by="label")["setosa"].max)
            5.8
        """
        return scan_stats(node_of(self), column, by, axis)

    def row_numbers(self) -> Index:
        """Return each row's number in its store, as `update` and `add_column` take them. A window has its first row's.

        Examples:
            >>> ls.open("iris.zarr").where("label", "virginica").row_numbers()[:3]
            array([100, 101, 102])
        """
        view = node_of(self).resolve(None)
        if len({segment.table.origin for segment in view.segments}) > 1:
            raise InputError(
                "These rows are from several stores. Select those of one, and take their numbers."
            )
        return row_numbers_in_store(view.segments, view.rows.lookup(np.arange(len(self))))

    @property
    def fingerprint(self) -> str:
        """Text that names this view's data, to log with a run.

        A copy of a store's files has the same. Any change to the rows or marks that the view shows gives another.
        A plain view of a store of ours reads no row for it, and any other reads all.

        Examples:
            >>> before = ls.open("iris.zarr").fingerprint
            >>> ls.update("iris.zarr", [0], {"label": "virginica"})
            >>> ls.open("iris.zarr").fingerprint == before
            False
        """
        return fingerprint(node_of(self))

    def head(self, n: int = 5) -> Dataset[T]:
        """Return a view of the first `n` rows, which prints as a table with class names.

        Examples:
            >>> ls.open("iris.zarr").head(2)
            row  features           label
            ──────────────────────────────
              0  [5.1 3.5 1.4 0.2]  setosa
              1  [4.9 3.0 1.4 0.2]  setosa
        """
        return _Head(selection.select(node_of(self), slice(whole_number("n", n, 0)), None))

    def to_pandas(self) -> Any:
        """Return all rows as a pandas frame. It needs the `pandas` extra.

        Classes become categories, and a cell with axes is one array in the frame.

        Examples:
            >>> frame = ls.open("iris.zarr").to_pandas()
            >>> frame["label"].value_counts().to_dict()
            {'setosa': 50, 'versicolor': 50, 'virginica': 50}
        """
        return to_pandas(node_of(self))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the rows to anything that reads Arrow, batch by batch. Classes stay numbers.

        This is what makes `pyarrow.table(ds)` and `polars.DataFrame(ds)` work.

        Examples:
            >>> import pyarrow
            >>> pyarrow.table(ls.open("iris.zarr")).shape
            (150, 2)
        """
        from lumen_store.output.arrow import record_batches  # pyarrow is slow to import.

        return record_batches(node_of(self)).__arrow_c_stream__(requested_schema)

    def __node__(self) -> Node:
        # Its name can't clash with one of a user's subclass.
        return _UsersDataset(self)

    def __repr__(self) -> str:
        return summary(type(self).__name__, node_of(self))

    def _repr_html_(self) -> str:
        return dataset_html("Dataset" if type(self) is View else type(self).__name__, node_of(self))


class View(Dataset[T]):
    """A dataset of ours."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.columns, self.attrs = node.columns, node.attrs

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._node,)

    def __node__(self) -> Node:
        return self._node

    def __len__(self) -> int:
        return len(self._node)

    def take(self, rows: RowChoice, *, mode: Literal["raise", "wrap"] = "raise") -> Any:
        return reading.take(self._node, _checked_rows(rows, len(self), mode))

    def bounds(self, column: str) -> Bounds:
        return self._node.bounds(column)

    @overload
    def __getitem__(self, index: int, /) -> T: ...
    @overload
    def __getitem__(self, index: str, /) -> ColumnArray: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array, /) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any:
        if isinstance(index, str):
            return ColumnArray(self._node, index)
        if isinstance(index, tuple):
            raise RowIndexError(
                f"A dataset takes one index, not {listing(index)}. Use ds[name][rows] for a column."
            )
        if isinstance(index, slice) or np.ndim(index):
            return self.take(index)
        return rows_of(self.take(one_row(index)))[0]

    def __iter__(self) -> Iterator[T]:
        return (row for _, batch in reading.scan(self._node, block_bytes=1 << 20) for row in rows_of(batch))

    def __contains__(self, item: object) -> bool:
        if self.columns and isinstance(item, str):
            return item in self.columns
        return any(item == row for row in self)

    def __repr__(self) -> str:
        return summary("Dataset", self._node)


class PatchView(View[Batch]):
    """What `Dataset.patches` returns: a `Dataset` of patches that can also `stitch`.

    Examples:
        >>> len(ls.Dataset.from_arrays({"sound": [[1, 2, 3, 4, 5]]}).patches("sound", (3,)))
        2
    """

    def __init__(self, grid: PatchGrid) -> None:
        super().__init__(Patches(grid.cuts, grid))
        self._grid = grid

    def __reduce__(self) -> tuple[object, ...]:
        return PatchView, (self._grid,)

    def stitch(self, outputs: Iterable[object]) -> Iterator[Array]:
        """Yield one array for each row, from batches of a model's outputs in this view's order.

        The outputs have the cut axes in the same places as the patches. Padding is left out, and floats are averaged
        where patches overlap. Whole numbers are not, since they may be classes. `add_column` takes the result.

        Examples:
            >>> patches = ls.Dataset.from_arrays({"sound": [[1, 2, 3, 4, 5]]}).patches("sound", (3,))
            >>> list(patches.stitch(batch["sound"] / 2 for batch in ls.DataLoader(patches, 8)))
            [array([0.5, 1. , 1.5, 2. , 2.5])]
        """
        cuts = self._grid.cuts
        have_one_shape = bool(cuts.parent.columns) and not is_variable(cuts.cells[cuts.spec.names[0]])
        return EachCell(stitched(self._grid, outputs), have_one_shape)


class _Head(View[T]):
    """See `Dataset.head`."""

    def __repr__(self) -> str:
        return table_of(self._node)

    def _repr_html_(self) -> str:
        return fragment(f"The first {len(self):,} rows", rows_html(self._node, len(self)))


class _UsersDataset(Items):
    """An instance of a user's subclass, in which any name may stand for something else."""

    def __init__(self, dataset: Dataset[object]) -> None:
        super().__init__(dataset)
        columns: object = dataset.columns
        if isinstance(columns, Mapping) and isinstance(next(iter(columns.values()), None), Column):
            self.columns = dict(columns)
        if isinstance(dataset.attrs, Mapping) and dataset.attrs:
            self.attrs = dict(dataset.attrs)

    def fetch(self, rows: Index) -> Any:
        return self.items.take(rows) if callable(self.items.take) else super().fetch(rows)

    def bounds(self, column: str) -> Bounds:
        found: Bounds = (self.items.bounds if callable(self.items.bounds) else super().bounds)(column)
        return found


def node_of(dataset: Dataset[object]) -> Node:
    """Return the node behind any dataset."""
    return dataset.__node__()


def concat(
    datasets: Iterable[Dataset[T]] | Mapping[Any, Dataset[T]], *, key: str | None = None
) -> Dataset[T]:
    """Return a lazy view of several datasets, one after another.

    Classes are matched by name, and a pack's members too. Columns must otherwise be equal, in type and in meaning.

    Args:
        datasets: A list, or a dict by name.
        key: Adds a class column of this name that says which part each row is from. Its classes are the
            dict's names, or "0", "1", ... for a list.

    Examples:
        >>> old, new = ls.Dataset.from_arrays({"x": [1, 2]}), ls.Dataset.from_arrays({"x": [3]})
        >>> both = ls.concat({"old": old, "new": new}, key="source")
        >>> both["x"][:], both.where("source", "new")["x"][:]
        (array([1, 2, 3]), array([3]))
    """
    if isinstance(datasets, Mapping):
        parts = dict(datasets)
    else:
        parts = {} if isinstance(datasets, Dataset) else dict(enumerate(datasets))
    if not parts or not all(isinstance(part, Dataset) for part in parts.values()):
        raise InputError("concat needs a list of one or more datasets, or a dict of them by name.")
    return View(concatenate({name: node_of(part) for name, part in parts.items()}, key))


def summary(title: str, node: Node) -> str:
    """Return a dataset's `repr`."""
    lines = [f"{name!r}: {column!r}" for name, column in node.columns.items()]
    shown = lines[:_SHOWN_COLUMNS] + ["..."] * (len(lines) > _SHOWN_COLUMNS)
    return "\n  ".join([f"<{title}: {len(node):,} rows", *shown]) + ">"


def _checked_rows(rows: RowChoice, count: int, mode: str) -> Index:
    if mode not in ("raise", "wrap"):
        raise InputError(f'mode={mode!r} must be "raise" or "wrap".')
    return row_numbers(rows, count, wrap=mode == "wrap")
