"""The options of tables as records, and their readers as drivers."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated

from numpy.typing import DTypeLike

from lumen_store.converters.driver import Driver
from lumen_store.converters.execution import Workers
from lumen_store.converters.options import ColumnsOption, Flag, Options, SplitOptions, Typed
from lumen_store.converters.source import Output, Piece, SourceInfo

Names = str | Sequence[str]
_Encoding = Annotated[str | None, Flag(Typed.TEXT, "Text tables: the encoding. Default: UTF-8.", "NAME")]


@dataclass(frozen=True, kw_only=True)
class TableOptions(SplitOptions):
    """Which columns of a table to keep, and what to make of them."""

    columns: ColumnsOption = None
    label: Annotated[
        str | None, Flag(Typed.TEXT, "Tables: make this column `label`, with classes.", "COLUMN")
    ] = None
    categorical: Annotated[
        Names | None, Flag(Typed.NAMES, "Tables: give these columns classes too.", "A,B")
    ] = None
    pack: Annotated[
        Mapping[str, Names] | None,
        Flag(Typed.LISTS, "Tables: join columns into one. Repeatable.", "NAME=A,B*"),
    ] = None
    dtypes: Annotated[
        Mapping[str, DTypeLike] | None, Flag(Typed.WORDS, "Tables: set columns' types.", "COLUMN=TYPE,...")
    ] = None
    ignore_case: Annotated[bool | None, Flag(Typed.SWITCH, "Tables: `Cat` and `cat` are one class.")] = None
    date_format: Annotated[str | None, Flag(Typed.TEXT, "Tables: dates, such as %d.%m.%Y.", "FORMAT")] = None
    missing: Annotated[Names | None, Flag(Typed.NAMES, "Tables: cells that mean no value.", "A,B")] = None


@dataclass(frozen=True, kw_only=True)
class _GridRecord(TableOptions):
    skip_rows: Annotated[int | None, Flag(Typed.NUMBER, "Tables: lines above the table.", "N")] = None
    header: Annotated[bool | None, Flag(Typed.SWITCH, "Tables: the first row holds names.")] = None
    header_rows: Annotated[int | None, Flag(Typed.NUMBER, "Tables: the header has two rows.", "2")] = None
    decimal: Annotated[str | None, Flag(Typed.TEXT, "Tables: the decimal mark.", "CHAR")] = None


@dataclass(frozen=True, kw_only=True)
class CsvRecord(_GridRecord):
    delimiter: Annotated[str | None, Flag(Typed.TEXT, "CSV: what separates cells, or `tab`.", "CHAR")] = None
    encoding: _Encoding = None
    quotes: Annotated[bool | None, Flag(Typed.SWITCH, 'CSV: " encloses a cell.')] = None


@dataclass(frozen=True, kw_only=True)
class JsonRecord(TableOptions):
    encoding: _Encoding = None


@dataclass(frozen=True, kw_only=True)
class ExcelRecord(_GridRecord):
    sheet: Annotated[
        str | int | None, Flag(Typed.TEXT, "Workbooks: the sheet, by name or number.", "NAME")
    ] = None


class TableDriver(Driver):
    """The reader in `tables` that has this class's name."""

    def __init__(self, data: object, options: Options) -> None:
        reader = resolve_name(f"lumen_store.converters.tables:{type(self).__name__}Source")
        self._reader = reader(data, **options.given())

    @property
    def parsed_columns(self) -> Collection[str]:
        """After `describe`, the store's columns whose cells were parsed from text."""
        return self._reader.plan.outputs if isinstance(self, Csv) else ()

    def borrow(self, workers: Workers) -> None:
        self._reader.executor = workers

    def describe(self) -> SourceInfo:
        info: SourceInfo = self._reader.describe()
        return info

    def batches(self) -> Iterable[Output | Piece]:
        yield from self._reader.batches()


class Csv(TableDriver): ...


class Excel(Csv): ...


class Parquet(TableDriver): ...


class Arrow(TableDriver): ...


class JsonLines(TableDriver): ...


class Iris(TableDriver): ...
