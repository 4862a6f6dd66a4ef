"""Renaming and dropping columns."""

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.roles import following
from lumen_store.core.schema import require_columns
from lumen_store.format.address import Address
from lumen_store.format.manifest import Manifest
from lumen_store.write.change import Change
from lumen_store.write.destination import check_name
from lumen_store.write.rebuilding import dropping


def rename_column(path: Address, old: str, new: str) -> None:
    """Give a column another name. Marks and links that name it follow, and tags keep the name that they had.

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
        change.rename_column(old, new)
        marks = manifest.marks.items()
        manifest.marks = {new if name == old else name: mark.renamed(old, new) for name, mark in marks}
        manifest.links = manifest.links.renamed(old, new)
        manifest.provenance |= following(manifest.provenance, lambda name: new if name == old else name)


def drop_column(path: Address, name: str) -> None:
    """Take a column or a mark out of the store. No byte of it stays, unless a tag keeps it.

    An HDF5 file is written again for that, so it needs as much free space as it takes.

    A column that a mark was made with, as its `group`, `order_by` or `split`, can't be dropped before that mark.
    Dropping a mark or its column leaves the store's link, which `unlink` removes.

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
        _require_not_relied_on(manifest, name, change.address)
        if len(manifest.columns) == 1:
            raise InputError(f"{name!r} is the only column of {change.address}. Delete the store instead.")
        change.drop_column(name)
        manifest.provenance |= following(manifest.provenance, lambda one: None if one == name else one)


def _require_not_relied_on(manifest: Manifest, column: str, address: str) -> None:
    for name, mark in manifest.marks.items():
        role = mark.roles().get(column)
        if name != column and (role == "split" or (role and column in manifest.links.columns)):
            raise InputError(
                f"{address}: the mark {name!r} was made with {role}={column!r}, and could not be checked for leaks "
                f"without it. Drop {name!r} first."
            )
