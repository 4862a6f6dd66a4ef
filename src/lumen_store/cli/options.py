"""Arguments that several commands share, and the forms of their values."""

import csv
import re
from typing import Annotated, Any

import typer

import lumen_store as ls

Store = Annotated[str, typer.Argument(metavar="STORE", help="A Zarr or HDF5 store, ours or another tool's.")]
Columns = Annotated[list[str] | None, typer.Option(metavar="A,B", help="Read only these columns or arrays.")]
Sidecar = Annotated[
    str | None, typer.Option(metavar="PATH", help="The store that holds the marks of read-only data.")
]
Tag = Annotated[str | None, typer.Option(metavar="NAME", help="Read the version that has this tag.")]
DecodeCf = Annotated[
    bool | None,
    typer.Option(
        "--decode-cf/--no-decode-cf", help="Apply all CF conventions, or none. Default: unpack packed values."
    ),
]
StorageOptions = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting of the object store. Repeatable.")
]


def names(values: list[str] | None) -> list[str] | None:
    """Return the names in repeated or comma-separated values. Double quotes protect a comma."""
    if not values:
        return None
    try:
        return [name for value in values for name in next(csv.reader([value], skipinitialspace=True), [])]
    except csv.Error as error:
        raise typer.BadParameter(f"{values!r} is not a list of names ({error}).") from error


def pairs(values: list[str] | None, what: str) -> dict[str, str] | None:
    """Return NAME=VALUE items as a dict."""
    found: dict[str, str] = {}
    for item in values or ():
        name, equals, value = item.partition("=")
        if not (name and equals) or name in found:
            raise typer.BadParameter(f"{item!r} must be NAME=VALUE, with each name once.", param_hint=what)
        found[name] = value
    return found or None


def lists(values: list[str] | None, what: str) -> dict[str, list[str]] | None:
    """Return NAME=A,B items as a dict."""
    return {name: names([members]) or [] for name, members in (pairs(values, what) or {}).items()} or None


def settings(values: list[str] | None, what: str) -> dict[str, str] | None:
    """Return repeated or comma-separated NAME=WORD items as a dict. A word has no comma, so a name may."""
    items = [item for value in values or () for item in re.findall(r"([^=]*=[^,]*|.+),? ?", value)]
    return pairs(items, what)


def reading(
    columns: list[str] | None, sidecar: str | None, storage_options: list[str] | None
) -> dict[str, Any]:
    """Return the arguments that say how to open a store."""
    store = pairs(storage_options, "--storage-options")
    return {"columns": names(columns), "sidecar": sidecar, "storage_options": store}


def class_column(description: dict[str, Any], label: str | None) -> str | None:
    """Return `label`, checked, or else the likeliest column of classes in a store's description."""
    found = [name for name in description["class_counts"] if not description["columns"][name]["shape"]]
    if label is None:
        return "label" if "label" in found else next(iter(found), None)
    if label not in found:
        raise ls.InputError(f"--label {label!r} is not a column of classes. Those are: {found}.")
    return label
