"""A table whose rows name files, or hold them as Hugging Face's image structs do."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lumen_store.converters.driver import Driver
from lumen_store.converters.execution import outputs_of
from lumen_store.converters.images.cells import CellMaker
from lumen_store.converters.images.layouts import is_for_masks
from lumen_store.converters.images.options import NamedFileOptions
from lumen_store.converters.images.rows import File, FileBlock, FileRows, loaded
from lumen_store.converters.images.templates import Locator, Template, roles_of
from lumen_store.converters.inputs.archives import Absent
from lumen_store.converters.names import folded, names_of
from lumen_store.converters.options import spelled
from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.converters.tables.options import TableOptions
from lumen_store.converters.tables.table import TableDriver
from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.schema import Column, listing
from lumen_store.engine.conform import handed_out


def file_structs(columns: Mapping[str, Column]) -> list[str]:
    """Return the names of the structs of `bytes` and `path` among a table's columns."""
    names = [name.removesuffix(".bytes") for name, column in columns.items() if column.dtype is bytes]
    return [name for name in names if f"{name}.bytes" in columns and f"{name}.path" in columns]


class TableFiles(FileRows):
    """Adds columns of files to a table's driver, which `table` makes from `table_options`.

    Args:
        sources: The table's files, or nothing if it is in memory.
    """

    def __init__(
        self,
        table: Callable[[TableOptions], Driver],
        table_options: TableOptions,
        sources: Sequence[Path],
        options: NamedFileOptions,
    ) -> None:
        cell_maker = CellMaker(options)
        asked = roles_of(options)
        self._templates = {name: Template(text) for name, (_, text) in asked.items()}
        self._make_table, self._table_options = table, table_options
        self._read_table()
        guessed = {}
        if not (options.images or options.arrays):
            used = {field.removesuffix(".bytes") for one in self._templates.values() for field in one.fields}
            for name in (name for name in file_structs(self._info.columns) if name not in used):
                role = "arrays" if options.sample_rate else "images"
                asked[name] = "masks" if is_for_masks(name) else role, ""
                guessed[name] = f"{{{name}}}"
                self._templates[name] = Template(guessed[name])
        self._where = str(sources[0]) if len(sources) == 1 else "The table"
        if not asked:
            raise InputError(
                f"{self._where} has no column of images for these options. Say where each row's file is, as in "
                f"{spelled('images', {'image': 'train/{id}.jpg'})}."
            )
        super().__init__(
            f"{self._where}, ", {name: role for name, (role, _) in asked.items()}, cell_maker, guessed
        )
        self._fields = {
            field: self._column_of(field) for one in self._templates.values() for field in one.fields
        }
        self._embedded = {
            name: self._fields[one.fields[0]]
            for name, one in self._templates.items()
            if self._info.columns[self._fields[one.fields[0]]].dtype is bytes
        }
        self._read_spellings()
        self._sources = sources
        splits = self._table.splits if isinstance(self._table, TableDriver) else {}
        self._parts = {path: part for path, part in splits.items() if part}
        self._locators: dict[tuple[str, str | None], Locator] = {}

    def _read_table(self) -> None:
        options = self._table_options
        self._label = options.label
        self._unwanted = set[str]()
        if options.columns is None:
            self._describe(options)
            return
        # A column that only names files is read, and not kept.
        chosen = [name for name in names_of("columns", options.columns) if name not in self._templates]
        fields = [field for one in self._templates.values() for field in one.fields]
        names = chosen + fields
        try:
            self._describe(replace(options, columns=names))
        except ColumnNotFoundError:
            parts = {name: [f"{name}.bytes", f"{name}.path"] for name in names if self._is_struct(name)}
            if not parts:
                raise
            fields += [path for _, path in parts.values()]
            self._describe(
                replace(options, columns=[one for name in names for one in parts.get(name, [name])])
            )
        self._unwanted = {folded(field) for field in fields} - {*map(folded, chosen), "*"}

    def _describe(self, options: TableOptions) -> None:
        self._table = self._make_table(options)
        self._info: SourceInfo = self._table.describe()

    def _as_text(self, names: Sequence[str]) -> Driver:
        """Return a second driver for the table, which gives only these columns, as text."""
        plain = replace(self._table_options, label=None, categorical=None, pack=None)
        table = self._make_table(replace(plain, columns=names, dtypes=dict.fromkeys(names, str)))
        table.describe()
        return table

    def _is_struct(self, name: str) -> bool:
        try:
            self._as_text([f"{name}.path"])
        except ColumnNotFoundError:
            return False
        return True

    def _read_spellings(self) -> None:
        """A path needs a CSV's cell as it is written, though the store may get a number: `1.10` is not `1.1`."""
        plain = {self._fields[field] for one in self._templates.values() for field in one.plain_fields}
        parsed = self._table.parsed_columns if isinstance(self._table, TableDriver) else ()
        self._spelled = {
            name: self._label if name == "label" and self._label else name
            for name in sorted(plain)
            if name in parsed and self._info.columns[name].dtype not in (str, bytes)
        }
        self._spellings = self._as_text(list(self._spelled.values())) if self._spelled else None

    def _spelled_rows(self) -> Generator[dict[str, str]]:
        if self._spellings:
            for batch in outputs_of(self._spellings.batches()):
                if not isinstance(batch, Skipped):
                    columns = (
                        _values(Column(str), cells) for cells in list(batch.values())[: len(self._spelled)]
                    )
                    yield from (
                        dict(zip(self._spelled, row, strict=True)) for row in zip(*columns, strict=True)
                    )

    def _column_of(self, field: str) -> str:
        columns = self._info.columns
        spellings = {folded(self._label or "label"): "label"} | {folded(name): name for name in columns}
        for name in (field, f"{field}.bytes", spellings.get(folded(field), "")):
            if name in columns and not columns[name].shape:
                return name
        raise ColumnNotFoundError(
            f"{self._where}: a path has {{{field}}}, but there is no such column of single values. "
            f"The columns are {listing(columns)}."
        )

    def _kept(self) -> dict[str, str]:
        """Return the table's columns that are stored, each with its name there."""
        kept = [
            name
            for name in self._info.columns
            if name not in self._embedded.values() and folded(name) not in self._unwanted
        ]
        names = {name: f"{name}_path" if name in self._templates else name for name in kept}
        for name, new in names.items():
            if new != name and (name not in self._fields.values() or new in names):
                raise InputError(
                    f"{self._where} already has a column {name!r}. Give the new one another name."
                )
        return names

    def _other_columns(self) -> SourceInfo:
        info, kept = self._info, self._kept()
        renamed = [
            f"The table's own column {name!r} is stored as {new!r}."
            for name, new in kept.items()
            if new != name
        ]
        return replace(
            info,
            columns={new: info.columns[name] for name, new in kept.items()},
            missing={kept[name]: count for name, count in info.missing.items() if name in kept},
            notes=[*(note for note in info.notes if "holds files." not in note), *renamed],
        )

    def _blocks(self) -> Generator[FileBlock | Skipped]:
        kept, first_row = self._kept(), 1
        needed = {
            *self._fields.values(),
            *(name.removesuffix("bytes") + "path" for name in self._embedded.values()),
        }
        with (
            closing(outputs_of(self._table.batches())) as batches,
            closing(self._spelled_rows()) as spelled,
        ):
            for batch in batches:
                if isinstance(batch, Skipped):
                    yield batch
                    continue
                values = {
                    name: _values(self._info.columns[name], batch[name]) for name in needed if name in batch
                }
                rows = [dict(zip(values, cells, strict=True)) for cells in zip(*values.values(), strict=True)]
                if self._spelled:
                    for row, texts in zip(rows, islice(spelled, len(rows)), strict=True):
                        row.update(
                            {name: text.strip() for name, text in texts.items() if row[name] is not None}
                        )
                parts = (
                    _values(self._info.columns["split"], batch["split"])
                    if self._parts
                    else [None] * len(rows)
                )
                files = [
                    {name: self._file(name, row, part, f"data row {number:,}") for name in self._templates}
                    for number, (row, part) in enumerate(zip(rows, parts, strict=True), first_row)
                ]
                first_row += len(files)
                yield FileBlock(files, {new: batch[name] for name, new in kept.items()})

    def _file(self, name: str, row: Mapping[str, Any], part: str | None, place: str) -> File:
        if column := self._embedded.get(name):
            if row[column]:
                return loaded(f"{place}, column {name!r}", row[column])
            path = row.get(column.removesuffix("bytes") + "path")
        else:
            template = self._templates[name]
            values = {field: row[self._fields[field]] for field in template.fields}
            path = None if any(value in (None, "") for value in values.values()) else template.filled(values)
        if not path:
            return File(f"{place}, column {name!r}", Absent("the row names no file"))
        return File(f"{place}: {path}", self._locator(name, part).blob(path, f"{self._where}, {place}"))

    def _locator(self, name: str, part: str | None) -> Locator:
        """Paths start at the folder of the tables that hold the row's split."""
        if (name, part) not in self._locators:
            sources = [path for path in self._sources if self._parts.get(path) == part]
            folders = sorted({os.path.dirname(os.path.abspath(path)) for path in sources}) or [os.getcwd()]
            if len(folders) > 1 and not os.path.isabs(self._templates[name].folder):
                raise InputError(
                    f"Paths start at the table's folder, but its files lie in {listing(folders, most=3)}. "
                    "Convert each by itself, or start the path with its whole folder."
                )
            # In a cache such as Hugging Face's, the table and its files are all links into one other folder.
            linked = [os.path.dirname(os.path.realpath(path)) for path in sources[:1]]
            self._locators[name, part] = Locator(self._templates[name], folders[0], linked)
        return self._locators[name, part]


def _values(column: Column, cells: Any) -> list[Any]:
    """Return cells as a path spells them, with `None` for a missing one."""
    values: list[Any] = np.asarray(handed_out(column, cells)).tolist()
    if column.classes:
        return [column.classes[code] if code >= 0 else None for code in values]
    if np.dtype(column.dtype).kind == "f":  # Whole numbers, if some are missing.
        return [None if value != value else int(value) if value.is_integer() else value for value in values]
    return values
