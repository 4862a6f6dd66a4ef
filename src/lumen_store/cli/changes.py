"""The commands that change a store's values, rows, columns and tags."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.filesize import decimal
from typer import Argument, Option

import lumen_store as ls
from lumen_store.cli.options import Sidecar, names, pairs
from lumen_store.cli.output import plain, say
from lumen_store.core.schema import require_columns
from lumen_store.core.spans import Array

Ours = Annotated[str, Argument(metavar="STORE", help="A store that lumen-store wrote.")]
Rows = Annotated[
    list[str] | None, Option(metavar="3,10-19", help="Row numbers, from 0. A range includes its end.")
]
Where = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=VALUE", help="The rows that have this value. Repeatable: all must hold."),
]


def update(
    store: Ours,
    values: Annotated[list[str], Option("--set", metavar="COLUMN=VALUE", help="The new value. Repeatable.")],
    rows: Rows = None,
    where: Where = None,
    sidecar: Sidecar = None,
) -> None:
    """Give some rows a new value, and keep all others."""
    reader = ls.open(store, sidecar=sidecar if sidecar and Path(sidecar).exists() else None)
    numbers = np.flatnonzero(_chosen(reader, rows, where))
    texts = pairs(values, "--set") or {}
    ls.update(
        reader, numbers, {name: _value(reader, name, text) for name, text in texts.items()}, sidecar=sidecar
    )
    say(f"Updated {len(numbers):,} rows.")


def delete_rows(
    store: Ours,
    rows: Rows = None,
    where: Where = None,
    drop_tags: Annotated[
        bool, Option("--drop-tags", help="Drop the tags, which would keep the rows.")
    ] = False,
) -> None:
    """Erase rows from the disk. Later rows move up."""
    reader = ls.open(store)
    chosen = _chosen(reader, rows, where)
    numbers = np.flatnonzero(chosen).tolist()
    # As numbers, so that a command that was killed and is run again does not erase the rows that moved up.
    ls.delete_rows(reader, numbers if rows else chosen, drop_tags=drop_tags, progress=True)
    say(f"Erased {len(numbers):,} rows; {len(reader) - len(numbers):,} remain.")


def rename_column(
    store: Ours, old: Annotated[str, Argument(metavar="OLD")], new: Annotated[str, Argument(metavar="NEW")]
) -> None:
    """Give a column another name."""
    ls.rename_column(store, old, new)
    say(plain(f"Renamed {old!r} to {new!r}."))


def drop_column(store: Ours, name: Annotated[str, Argument(metavar="COLUMN")]) -> None:
    """Take a column or a mark out of a store."""
    ls.drop_column(store, name)
    say(plain(f"Dropped {name!r}."))


def tag(store: Ours, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Name the store as it is now. `info` lists the tags, and --tag reads one."""
    ls.tag(store, name)
    say(plain(f"Tagged {store} as {name!r}."))


def drop_tag(store: Ours, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Forget a tag, and the data that only it needed."""
    ls.drop_tag(store, name)
    say(plain(f"Dropped the tag {name!r}."))


def compact(store: Ours) -> None:
    """Reclaim the space that no column or tag needs."""
    say(f"Reclaimed {decimal(ls.compact(store, progress=True))}.")


def _chosen(reader: ls.Reader, rows: list[str] | None, where: list[str] | None) -> Array:
    if not rows and not where:
        raise typer.BadParameter("name the rows, with --rows or --where.")
    chosen = np.full(len(reader), not rows)
    for text in names(rows) or ():
        span = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text)
        if not span or not int(span[1]) <= int(span[2] or span[1]) < len(reader):
            raise typer.BadParameter(
                f"{text!r} must be a row from 0 to {len(reader) - 1}, or a range of them.",
                param_hint="--rows",
            )
        chosen[int(span[1]) : int(span[2] or span[1]) + 1] = True
    for name, text in (pairs(where, "--where") or {}).items():
        value = _value(reader, name, text)
        if reader.columns[name].shape:
            raise ls.InputError(
                f"--where needs a column of single values, and {name!r} is {reader.columns[name]}."
            )
        chosen &= reader[name] == value
    if not chosen.any():
        raise ls.InputError(f"No row has {' and '.join(where or ())}, so nothing was changed.")
    return chosen


def _value(reader: ls.Reader, name: str, text: str) -> object:
    """Return typed text as a value of a column. A class goes by its name."""
    column = reader.columns[require_columns([name], reader.columns)[0]]
    if column.classes is not None or column.dtype is str:
        return text
    try:
        if column.dtype == bool:
            return {"true": True, "false": False, "1": True, "0": False}[text.lower()]
        if column.dtype is not bytes and column.dtype.kind == "M":
            return np.datetime64(text)
        return text.encode() if column.dtype is bytes else np.array(text).astype(column.dtype)[()]
    except (KeyError, ValueError, OverflowError) as error:
        raise ls.InputError(f"{text!r} is not a value of {name!r}, which is {column}.") from error
