"""A store as a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Batch, StorageOptions
from lumen_store.dataset.attrs import read_only
from lumen_store.dataset.base import View, summary
from lumen_store.dataset.opening import open_table
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.summary import describe
from lumen_store.format.address import Address, Addresses, is_remote, local_path
from lumen_store.output.display import dataset_html
from lumen_store.plan.budget import parse_bytes


def open(
    path: Addresses,
    *,
    columns: Iterable[str] | None = None,
    access: Literal["auto", "mmap", "read", "direct"] = "auto",
    verify: bool | None = None,
    storage_options: StorageOptions | None = None,
    sidecar: Address | None = None,
    tag: str | None = None,
    decode_cf: bool | None = None,
    cache: Address | None = None,
    cache_size: int | str | None = None,
) -> Reader:
    """Open a store of ours, or any Zarr or HDF5 whose arrays share a first axis. Only metadata is read.

    Args:
        path: A local path, or the URL of a store in an object store. A list of them, or a pattern with `*`,
            gives many stores as one read-only table.
        columns: The columns to show; in another tool's file, the paths of arrays.
        access: How bytes are read, which changes speed and never results. "auto" maps what fits in memory,
            and reads past the cache what doesn't.
        verify: By default an uncompressed chunk is checked against its checksum when it is first used. `True` checks
            it on every read, as a compressed chunk always is, and `False` never.
        storage_options: Keyword arguments of `obstore.store.from_url`, and `profile` for one of AWS's profiles.
        sidecar: A store that holds this one's added columns and marks.
        tag: Open the version that has this name, in the store or in its sidecar.
        decode_cf: In another tool's file, packed values and fill values are decoded by default. `True` applies
            all CF conventions, also to times. `False` gives the numbers as they are stored.
        cache: A local folder that keeps the rows that were read, for later epochs and other processes.
        cache_size: The most that it may hold, such as "100GB". By default half of the free space.

    Examples:
        >>> ls.open("iris.zarr")
        <Reader of iris.zarr: 150 rows
          'features': Column('float32', (4,))
          'label': Column('int64', classes=['setosa', 'versicolor', 'virginica'])>

        Many stores as one table:

        >>> report = ls.convert("iris", "iris-2.zarr")
        >>> len(ls.open("iris*.zarr"))
        300
    """
    if access not in ("auto", "mmap", "read", "direct"):
        raise InputError(f'access={access!r} must be "auto", "mmap", "read" or "direct".')
    verify = None if verify is None else bool(verify)
    options: dict[str, Any] = {
        "verify": verify,
        "storage_options": storage_options,
        "tag": tag,
        "decode_cf": decode_cf,
    }
    if cache is not None:
        size = None if cache_size is None else _cache_bytes(cache_size)
        options |= {"cache": local_path(cache), "cache_size": size}
    elif cache_size is not None:
        raise InputError("cache_size= is the size of a cache. Name its folder too, with cache=.")
    return Reader(open_node(path, columns, sidecar, options, access))


def _cache_bytes(size: int | str) -> int:
    try:
        return parse_bytes(size)
    except InputError:
        raise InputError(f'cache_size={size!r} must be a number of bytes, or text such as "100GB".') from None


def open_node(
    path: Addresses,
    columns: Iterable[str] | None,
    sidecar: Address | None,
    options: Mapping[str, Any],
    access: str = "auto",
) -> StoreNode:
    """Do what `open` does. The `options` are those of `open_table`."""
    names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    if names == []:
        raise InputError("columns=[] selects nothing. Name at least one column.")
    table = open_table(path, columns=names, sidecar=sidecar, **options)
    anywhere = sidecar if not sidecar or is_remote(sidecar) else local_path(sidecar)
    return StoreNode(table, access, {**options, "columns": names, "sidecar": anywhere})


def _path(location: str) -> str | Path:
    return location if is_remote(location) else Path(location)


class Reader(View[Batch]):
    """A snapshot of a store, which `open` returns. It is a `Dataset`, and has all of its methods.

    It holds no lock and no open file, and pickles by reference. A `with` block closes it.

    Attributes:
        path: Where the store is: a `Path`, or a URL. For many stores, a tuple of those.

    Examples:
        >>> iris = ls.open("iris.zarr")
        >>> report = ls.convert("iris", "iris.zarr", append=True)
        >>> iris.path.name, len(iris), len(ls.open("iris.zarr"))
        ('iris.zarr', 150, 300)
    """

    _node: StoreNode

    def __init__(self, node: StoreNode) -> None:
        super().__init__(node)
        self.attrs = read_only(node.attrs)
        location = node.table.location
        self.path: Any = tuple(map(_path, location)) if isinstance(location, tuple) else _path(location)

    def close(self) -> None:
        """Release the maps. Batches and slices that were handed out stay valid.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> lengths = iris["features"][:2, 0]
            >>> iris.close()
            >>> lengths
            array([5.1, 4.9], dtype=float32)
        """
        self._node.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self) -> dict[str, Any]:
        """Return as JSON what `lumen-store info` prints. It reads the columns that have classes or marks.

        Examples:
            >>> facts = ls.open("iris.zarr").describe()
            >>> facts["rows"], facts["class_counts"]
            (150, {'label': {'setosa': 50, 'versicolor': 50, 'virginica': 50}})
        """
        return describe(self._node)

    def _repr_html_(self, *, count_all: bool = False) -> str:
        return dataset_html(self._node.table.address, self._node, count_all=count_all)

    def __repr__(self) -> str:
        return summary(f"Reader of {self._node.table.address}", self._node)
