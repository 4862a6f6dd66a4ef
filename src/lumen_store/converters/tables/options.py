"""The options of tables. The command imports this module, so it does without pyarrow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from numpy.typing import DTypeLike

from lumen_store.converters.options import ColumnsOption, Flag, SplitOptions, Typed, spelled
from lumen_store.core.errors import InputError
from lumen_store.core.schema import whole_number

Names = str | Sequence[str]
_Encoding = Annotated[str | None, Flag(Typed.TEXT, "Text tables: the encoding. Default: UTF-8.", "NAME")]
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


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
class GridOptions(TableOptions):
    """Those of a grid of cells, in which the table has to be found."""

    skip_rows: Annotated[int | None, Flag(Typed.NUMBER, "Tables: lines above the table.", "N")] = None
    header: Annotated[bool | None, Flag(Typed.SWITCH, "Tables: the first row holds names.")] = None
    header_rows: Annotated[int | None, Flag(Typed.NUMBER, "Tables: the header has two rows.", "2")] = None
    decimal: Annotated[str | None, Flag(Typed.TEXT, "Tables: the decimal mark.", "CHAR")] = None

    def __post_init__(self) -> None:
        if self.header not in (None, True, False) or type(self.header) is int:
            raise InputError(
                f"header={self.header!r} must be True or False. To pass over rows, use skip_rows."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{spelled('decimal', self.decimal)} must be '.' or ','.")
        if self.skip_rows is not None:
            whole_number("skip_rows", self.skip_rows, 0)
        if self.header_rows is not None and (self.header_rows != 2 or self.header is False):
            raise InputError(f"header_rows={self.header_rows!r} must be 2. For one row or none, pass header.")


@dataclass(frozen=True, kw_only=True)
class CsvOptions(GridOptions):
    """Those of delimited text."""

    delimiter: Annotated[str | None, Flag(Typed.TEXT, "CSV: what separates cells, or `tab`.", "CHAR")] = None
    encoding: _Encoding = None
    quotes: Annotated[bool | None, Flag(Typed.SWITCH, 'CSV: " encloses a cell.')] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', str(self.separator)):
            raise InputError(f"{spelled('delimiter', self.delimiter)} must be one ASCII character, or 'tab'.")

    @property
    def separator(self) -> str | None:
        """The character that `delimiter` stands for."""
        return self.delimiter and _DELIMITER_NAMES.get(self.delimiter, self.delimiter)


@dataclass(frozen=True, kw_only=True)
class JsonOptions(TableOptions):
    """Those of JSON."""

    encoding: _Encoding = None


@dataclass(frozen=True, kw_only=True)
class ExcelOptions(GridOptions):
    """Those of workbooks."""

    sheet: Annotated[
        str | int | None, Flag(Typed.TEXT, "Workbooks: the sheet, by name or number.", "NAME")
    ] = None
