"""Renaming and dropping columns."""

from lumen_store.changes.rebuilding import dropping
from lumen_store.errors import ExistsError, InputError
from lumen_store.formats.address import Address
from lumen_store.formats.manifest import Manifest
from lumen_store.schema import require_columns
from lumen_store.writer.change import Change
from lumen_store.writer.destination import check_name
from lumen_store.writer.marks import relying_on, with_names


def rename_column(path: Address, old: str, new: str) -> None:
    """Give a column another name. Marks that name it follow, and tags keep the name that they had.

    Examples:
        >>> ls.rename_column("iris.zarr", "label", "species")
        >>> list(ls.open("iris.zarr").columns)
        ['features', 'species']
    """
    check_name(new, "column")
    with Change(path, "append") as change, change.guard():
        manifest = change.manifest
        require_columns([old], manifest.columns, change.address)
        if new in manifest.columns:
            raise ExistsError(
                f"{change.address} has a column {new!r}. Choose another name, or drop that one first."
            )

        def name_now(name: str) -> str:
            return new if name == old else name

        change.rename_column(old, new)
        manifest.marks = {name_now(name): with_names(mark, name_now) for name, mark in manifest.marks.items()}


def drop_column(path: Address, name: str) -> None:
    """Take a column or a mark out of the store. No byte of it stays, unless a tag keeps it.

    An HDF5 file is written again for that, so it needs as much free space as it takes.

    A column that a mark was made with, as its `group`, `order_by` or `split`, can't be dropped before that mark.

    Examples:
        >>> ls.drop_column("iris.zarr", "label")
        >>> list(ls.open("iris.zarr").columns)
        ['features']
    """

    def frees_data(manifest: Manifest) -> bool:
        return name in manifest.columns and manifest.columns[name].node not in manifest.tagged()

    with dropping(path, frees_data) as change:
        manifest = change.manifest
        require_columns([name], manifest.columns, change.address)
        for mark, role in relying_on(manifest.marks, name, ("group", "order_by", "split")):
            raise InputError(
                f"{change.address}: the mark {mark!r} was made with {role}={name!r}, and could not be checked for "
                f"leaks without it. Drop {mark!r} first."
            )
        if len(manifest.columns) == 1:
            raise InputError(f"{name!r} is the only column of {change.address}. Delete the store instead.")
        change.drop_column(name)
