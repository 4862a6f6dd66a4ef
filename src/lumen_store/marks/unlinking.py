"""`unlink`: a store forgets a link."""

from collections.abc import Iterable
from dataclasses import replace

from lumen_store.core.errors import InputError
from lumen_store.core.schema import StorageOptions, listing
from lumen_store.format.address import Address, Addresses
from lumen_store.write.adding import editing


def unlink(
    path: Addresses,
    column: str,
    *,
    sidecar: Address | None = None,
    columns: Iterable[str] | None = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Let a store forget that a column links its rows, as a `group` or an `order_by`. Its marks stay as they are.

    Args:
        sidecar: Forget it in this sidecar, and leave `path` as it is.
        columns: In another tool's file, arrays of the table, where others differ in length.
        storage_options: As for `open`, where `path` is a URL.

    Examples:
        >>> report = ls.mark_folds("iris.zarr", 3, group="label")
        >>> ls.unlink("iris.zarr", "label")
        >>> ls.mark_folds("iris.zarr", 5, overwrite=True).sizes
        {0: 30, 1: 30, 2: 30, 3: 30, 4: 30}
    """
    with editing(path, sidecar, columns, storage_options) as (change, table):
        if column not in table.links.columns:
            raise InputError(
                f"{table.address}: {column!r} links no rows. The links are: {listing(table.links.columns)}."
            )
        links = change.manifest.links.without([column])
        if sidecar is not None:
            links = replace(links, forgotten=tuple(dict.fromkeys([*links.forgotten, column])))
        change.manifest.links = links
