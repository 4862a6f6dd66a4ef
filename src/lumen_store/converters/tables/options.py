"""The options that all tables share, and the columns that they name."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from lumen_store.converters.names import folded, names_of
from lumen_store.converters.tables.messages import CHOOSE_COLUMNS, option
from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.schema import Column, is_identifier, listing, whole_number

_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


def distinct_names(cells: list[str], notes: list[str]) -> list[str]:
    """Return a distinct name for each cell of a header."""
    given, names = set(cells), {}
    for position, cell in enumerate(cells, 1):
        name = cell or f"column_{position}"
        while name in names or (name != cell and name in given):
            name += f"_{position}"
        if cell and name != cell:
            notes.append(f"Column {position} repeats the name {cell!r}, and is called {name!r}.")
        names[name] = position
    return list(names)


def _fits(name: str, pattern: str) -> bool:
    return folded(name) == folded(pattern) or fnmatchcase(folded(name), folded(pattern))


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    return (
        [name for name in names if folded(name) == folded(pattern)]
        or [name for name in names if fnmatchcase(name, pattern)]
        or [name for name in names if _fits(name, pattern)]
    )


def _without_ids(members: list[str], patterns: Sequence[str]) -> list[str]:
    """Leave out the ids that only a pattern names. In a sorted file, an id gives the label away."""
    named = set(map(folded, patterns))
    return [name for name in members if folded(name) in named or not is_identifier(name)] or members


@dataclass(frozen=True)
class Choice:
    """The options, applied to a table's names.

    Attributes:
        outputs: Each column of the store, with the table's columns that it is made from.
        packs: The outputs that join their columns into an array.
        label: The table's column that becomes `label`.
        categorical: The table's columns that get classes whatever they hold.
        dtypes: The types asked for, by the table's column.
    """

    outputs: dict[str, list[str]]
    packs: set[str]
    label: str | None
    categorical: set[str]
    dtypes: dict[str, Any]

    @property
    def inputs(self) -> list[str]:
        """The table's columns that are used."""
        return list(dict.fromkeys(name for names in self.outputs.values() for name in names))


@dataclass(kw_only=True)
class Options:
    """Which columns to keep, and what to make of them. Each is checked, and put in one form."""

    label: str | None = None
    categorical: Any = ()
    pack: Any = None
    columns: Any = None
    dtypes: Any = None
    ignore_case: bool | None = None
    date_format: str | None = None
    missing: Any = ()

    def __post_init__(self) -> None:
        self.added: set[str] = set()  # The columns that the driver makes by itself.
        if not isinstance(self.label, str | None):
            raise InputError(f"label={self.label!r} must be the name of one column.")
        for argument, given in (("pack", self.pack), ("dtypes", self.dtypes)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"{argument}={given!r} must be a dict by column name.")
            names_of(argument, given)
        self.categorical = names_of("categorical", self.categorical)
        self.missing = names_of("missing", self.missing)
        self.columns = None if self.columns is None else names_of("columns", self.columns)
        self.pack = {name: names_of("pack", patterns) for name, patterns in (self.pack or {}).items()}
        if not all(self.pack.values()):
            raise InputError(f"pack={self.pack!r} must name at least one column for each array.")
        self.dtypes = {name: Column(dtype).dtype for name, dtype in (self.dtypes or {}).items()}
        if (form := self.date_format) is not None:
            try:
                # Python warns of a format with no year before it says what is wrong with it.
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form)
            except (ValueError, re.error) as error:
                raise InputError(f"{option('date_format', form)} is no format: {error}") from error

    # A table's names may not all be known before its last row, so these two err towards yes.
    def may_have_classes(self, name: str) -> bool:
        """Say whether the distinct values of a column may be needed."""
        return any(_fits(name, pattern) for pattern in [*self.categorical, *names_of("label", self.label)])

    def may_be_cast(self, name: str) -> bool:
        """Say whether a column may have to give numbers or dates, whatever it holds."""
        patterns = [key for key, dtype in self.dtypes.items() if dtype not in (str, bytes)]
        patterns += [self.label] if self.label and "label" in patterns else []
        patterns += [pattern for members in self.pack.values() for pattern in members]
        return name in patterns or any(_fits(name, pattern) for pattern in patterns)

    def choose(self, names: Sequence[str], where: str, spare: Iterable[str] = ()) -> Choice:
        """Apply the options to `names`. The `spare` ones are used only if `columns` asks for them."""

        def find(argument: str, patterns: Iterable[str], *pools: Sequence[str]) -> list[str]:
            found: list[str] = []
            for pattern in patterns:
                if not (hits := next(filter(None, (_matches(pattern, pool) for pool in pools)), None)):
                    raise ColumnNotFoundError(
                        f"{where}: {argument} (--{argument}) names {pattern!r}, but there is no such column. "
                        f"The columns are {listing(names)}."
                    )
                found += hits
            return list(dict.fromkeys(found))

        labels = find("label", names_of("label", self.label), names)
        if len(labels) > 1:
            raise InputError(f"{where}: label (--label) must name one column, but fits {listing(labels)}.")
        aliases = {"label": labels} if labels else {}
        left_out = set(spare)
        usual = [name for name in names if name not in left_out]
        kept = usual
        if self.columns is not None:
            made = {*aliases, *self.pack, *self.added}.difference(names)
            kept = find("columns", [name for name in self.columns if name not in made], names)
        categorical = find("categorical", self.categorical, kept, usual)
        pools = [[name for name in pool if name not in labels] for pool in (kept, usual)]
        packs = {
            name: _without_ids(find("pack", patterns, *pools), patterns)
            for name, patterns in self.pack.items()
        }
        aliases |= packs

        made_from: dict[str, list[str]] = {}
        for output, members in aliases.items():
            for member in members:
                made_from.setdefault(member, []).append(output)
        outputs: dict[str, list[str]] = {}
        for name in dict.fromkeys([*kept, *made_from, *categorical]):
            if name in aliases and name not in made_from:
                raise InputError(
                    f"{where}: {listing(aliases[name])} would become {name!r}, but another column has that "
                    f"name. Leave that one out with {CHOOSE_COLUMNS}."
                )
            outputs |= {output: aliases.get(output, [name]) for output in made_from.get(name, [name])}
        if not outputs:
            raise InputError(f"{where}: there is no column to convert.")
        dtypes = {
            name: dtype
            for key, dtype in self.dtypes.items()
            for name in aliases.get(key) or find("dtypes", [key], names)
        }
        return Choice(outputs, set(packs), labels[0] if labels else None, set(categorical), dtypes)


@dataclass(kw_only=True)
class GridOptions(Options):
    """Those of a grid of cells, in which the table has to be found."""

    skip_rows: int | None = None
    header: bool | None = None
    header_rows: int | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.header not in (None, True, False) or type(self.header) is int:
            raise InputError(
                f"header={self.header!r} must be True or False. To pass over rows, use skip_rows."
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal', self.decimal)} must be '.' or ','.")
        self.skip_rows = None if self.skip_rows is None else whole_number("skip_rows", self.skip_rows, 0)
        if self.header_rows is not None:
            if self.header_rows != 2 or self.header is False:
                raise InputError(
                    f"header_rows={self.header_rows!r} must be 2. For one row or none, pass header."
                )
            self.header = True


@dataclass(kw_only=True)
class CsvOptions(GridOptions):
    """Those of delimited text."""

    delimiter: str | None = None
    encoding: str | None = None
    quotes: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None:
            self.delimiter = _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if not re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', str(self.delimiter)):
                raise InputError(
                    f"{option('delimiter', self.delimiter)} must be one ASCII character, or 'tab'."
                )
