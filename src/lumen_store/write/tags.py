"""Names for a store's states."""

from dataclasses import replace

from lumen_store.core.errors import ExistsError, InputError
from lumen_store.core.schema import listing
from lumen_store.format.address import Address
from lumen_store.format.manifest import Manifest
from lumen_store.write.change import Change
from lumen_store.write.destination import check_name
from lumen_store.write.rebuilding import dropping


def tag(path: Address, name: str) -> None:
    """Name the store as it is now, for `open(path, tag=name)`. No rows are copied.

    Later changes keep the data that they replace for as long as a tag needs it.

    Examples:
        >>> ls.tag("iris.zarr", "original")
        >>> ls.update("iris.zarr", [0], {"label": "virginica"})
        >>> int(ls.open("iris.zarr")["label"][0]), int(ls.open("iris.zarr", tag="original")["label"][0])
        (2, 0)
    """
    check_name(name, "tag")
    with Change(path, "append") as change:
        manifest = change.manifest
        if name in manifest.tags:
            raise ExistsError(
                f"{change.address} has a tag {name!r}. Choose another name, or drop that tag first."
            )
        manifest.tags[name] = manifest.untagged().copy()


def drop_tag(path: Address, name: str) -> None:
    """Forget a tag, and erase the data that only it needed. An HDF5 file is written again for that.

    Examples:
        >>> ls.tag("iris.zarr", "draft")
        >>> ls.tag("iris.zarr", "final")
        >>> ls.drop_tag("iris.zarr", "draft")
        >>> list(ls.open("iris.zarr").describe()["tags"])
        ['final']
    """

    def frees_data(manifest: Manifest) -> bool:
        others = {other: state for other, state in manifest.tags.items() if other != name}
        return bool(manifest.kept.keys() - replace(manifest, tags=others).tagged().keys())

    with dropping(path, frees_data) as change:
        if name not in change.manifest.tags:
            raise InputError(
                f"{change.address} has no tag {name!r}. Its tags are: {listing(change.manifest.tags)}."
            )
        change.drop_tag(name)
