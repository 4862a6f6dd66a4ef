"""A user's own source, and what every driver hands to `convert`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, runtime_checkable

from lumen_store.core.schema import Column


@dataclass(frozen=True)
class SourceInfo:
    """What a source holds.

    Attributes:
        columns: The columns of every batch, in order.
        inputs: How many inputs (rows, files, records) the source has, skipped ones included. Where it is
            given, `convert` fails unless rows written plus inputs skipped equal it.
        attrs: JSON metadata that becomes the store's `attrs`.
        provenance: JSON that says where the rows came from.
        missing: Cells with no value, by column, for the report.
        notes: Decisions that the driver took and a user should know, for the report.

    Examples:
        >>> class Short:
        ...     def describe(self):
        ...         return ls.SourceInfo({"x": ls.Column("int64")}, inputs=3)
        ...     def batches(self):
        ...         yield {"x": [1, 2]}
        >>> ls.convert(Short(), "short.zarr")
        Traceback (most recent call last):
        lumen_store.core.errors.InputError: The source has 3 inputs, but gave 2 rows and skipped 0, ...
    """

    columns: Mapping[str, Column]
    inputs: int | None = None
    attrs: Mapping[str, object] = field(default_factory=dict)
    provenance: Mapping[str, object] = field(default_factory=dict)
    missing: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Skipped:
    """Inputs that gave no row. A `Source` yields these, and the report of `convert` lists them.

    Attributes:
        input: Which ones, such as a file's name.
        reason: Why they gave none.
        count: How many they are.

    Examples:
        >>> class Readings:
        ...     def describe(self):
        ...         return {"x": ls.Column("int64")}
        ...     def batches(self):
        ...         return [{"x": [1, 2]}, ls.Skipped("day-3.txt", "It is empty.")]
        >>> ls.convert(Readings(), "readings.zarr").skipped[0]
        Skipped(input='day-3.txt', reason='It is empty.', count=1)
    """

    input: str
    reason: str
    count: int = 1


Rows: TypeAlias = Mapping[str, object]
Output: TypeAlias = Rows | Skipped
Piece: TypeAlias = Callable[[], Iterable[Output]]


@runtime_checkable
class Source(Protocol):
    """A driver for one kind of input. Pass an instance to `convert`. Any object with these two methods is one.

    Examples:
        >>> class Squares:
        ...     def describe(self):
        ...         return {"square": ls.Column("int64")}
        ...     def batches(self):
        ...         yield {"square": np.arange(4) ** 2}
        >>> report = ls.convert(Squares(), "squares.zarr")
        >>> ls.open("squares.zarr")["square"][:]
        array([0, 1, 4, 9])
    """

    def describe(self) -> SourceInfo | Mapping[str, Column]:
        """Return the columns, alone or in a `SourceInfo`. Called once, before `batches`.

        Examples:
            >>> class Lengths:
            ...     def describe(self):
            ...         return ls.SourceInfo({"length": ls.Column("float32")}, attrs={"unit": "cm"})
            ...     def batches(self):
            ...         yield {"length": [5.1, 4.9]}
            >>> report = ls.convert(Lengths(), "lengths.zarr")
            >>> ls.open("lengths.zarr").attrs["unit"]
            'cm'
        """
        ...

    def batches(self) -> Iterable[Output | Piece]:
        """Yield the rows in order, as dicts that `Writer.extend` takes, and a `Skipped` for what is left out.

        An item may also be a piece: a function of no arguments that returns such items, and that can be
        pickled and run more than once. `convert` gives pieces to its executor, and keeps their order.
        A resumed conversion skips the pieces that are done, so each call must yield the same items.

        Examples:
            >>> from concurrent.futures import ThreadPoolExecutor
            >>> from functools import partial
            >>> def read_pair(start):
            ...     return [{"x": [start, start + 1]}]
            >>> class Pairs:
            ...     def describe(self):
            ...         return {"x": ls.Column("int64")}
            ...     def batches(self):
            ...         return [partial(read_pair, start) for start in (10, 20)]
            >>> with ThreadPoolExecutor(2) as pool:
            ...     report = ls.convert(Pairs(), "pairs.zarr", executor=pool, thread_safe=True)
            >>> ls.open("pairs.zarr")["x"][:]
            array([10, 11, 20, 21])
        """
        ...
