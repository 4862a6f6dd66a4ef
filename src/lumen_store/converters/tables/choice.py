"""Which of a table's columns the options name, and what becomes of them."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from lumen_store.converters.names import folded, names_of
from lumen_store.converters.options import CHOOSE_COLUMNS, spelled
from lumen_store.converters.tables.options import TableOptions
from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.schema import Column, is_identifier, listing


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


class Wishes:
    """The options that all tables share, checked and put in one form.

    Attributes:
        added: The columns that the driver makes by itself.
    """

    def __init__(self, options: TableOptions) -> None:
        if not isinstance(options.label, str | None):
            raise InputError(f"label={options.label!r} must be the name of one column.")
        for argument, given in (("pack", options.pack), ("dtypes", options.dtypes)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"{argument}={given!r} must be a dict by column name.")
            names_of(argument, given)
        self.label = options.label
        self.ignore_case = options.ignore_case
        self.categorical = names_of("categorical", options.categorical)
        self.missing = names_of("missing", options.missing)
        self.columns = None if options.columns is None else names_of("columns", options.columns)
        self.pack = {name: names_of("pack", patterns) for name, patterns in (options.pack or {}).items()}
        if not all(self.pack.values()):
            raise InputError(f"pack={self.pack!r} must name at least one column for each array.")
        self.dtypes = {name: Column(dtype).dtype for name, dtype in (options.dtypes or {}).items()}
        self.date_format = options.date_format
        if self.date_format is not None:
            _require_date_format(self.date_format)
        self.added: set[str] = set()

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
        find = partial(_find, where, names)
        labels = find("label", names_of("label", self.label), names)
        if len(labels) > 1:
            raise InputError(f"{where}: {spelled('label')} must name one column, but fits {listing(labels)}.")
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
        outputs = _outputs(where, kept, categorical, aliases)
        dtypes = {
            name: dtype
            for key, dtype in self.dtypes.items()
            for name in aliases.get(key) or find("dtypes", [key], names)
        }
        return Choice(outputs, set(packs), labels[0] if labels else None, set(categorical), dtypes)


def _require_date_format(form: str) -> None:
    try:
        # Python warns of a format with no year before it says what is wrong with it.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(form), form)
    except (ValueError, re.error) as error:
        raise InputError(f"{spelled('date_format', form)} is no format: {error}") from error


def _find(
    where: str, names: Sequence[str], argument: str, patterns: Iterable[str], *pools: Sequence[str]
) -> list[str]:
    """Return the columns that an option's patterns name, each from the first pool that has any."""
    found: list[str] = []
    for pattern in patterns:
        hits = next(filter(None, (_matches(pattern, pool) for pool in pools)), None)
        if not hits:
            raise ColumnNotFoundError(
                f"{where}: {spelled(argument)} names {pattern!r}, but there is no such column. "
                f"The columns are {listing(names)}."
            )
        found += hits
    return list(dict.fromkeys(found))


def _outputs(
    where: str, kept: list[str], categorical: list[str], aliases: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Return the store's columns in order. The label and each pack stand where their first member does."""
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
    return outputs
