"""A store at a path as a source: Zarr or HDF5, ours or another tool's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from lumen_store.converters.datasets.dataset import DatasetSource
from lumen_store.converters.datasets.groups import GroupRows
from lumen_store.converters.options import ColumnsOption, DecodeCfOption, Flag, SplitOptions, Typed
from lumen_store.core.errors import InputError
from lumen_store.dataset import Reader
from lumen_store.dataset.base import View
from lumen_store.dataset.reader import open_node
from lumen_store.format.address import Address
from lumen_store.format.split_names import splits_of


@dataclass(frozen=True, kw_only=True)
class StoreOptions(SplitOptions):
    """Those of `open`, and `rows`."""

    columns: ColumnsOption = None
    sidecar: Annotated[
        Address | None, Flag(Typed.TEXT, "Stores: the one that holds their marks.", "PATH")
    ] = None
    storage_options: Annotated[
        Mapping[str, object] | None,
        Flag(Typed.PAIRS, "A setting of the object store. Repeatable.", "KEY=VALUE"),
    ] = None
    tag: Annotated[str | None, Flag(Typed.TEXT, "Stores: read the version that has this tag.", "NAME")] = None
    decode_cf: DecodeCfOption = None
    rows: Annotated[str | None, Flag(Typed.TEXT, "Stores: one row for each group.", "groups")] = None


class StoreSource(DatasetSource):
    """The rows of stores, along their first axis or one for each group."""

    def __init__(self, paths: Sequence[Address], options: StoreOptions) -> None:
        if options.rows not in (None, "groups"):
            raise InputError(
                f'rows={options.rows!r} must be "groups". Without it, the rows lie along the first axis.'
            )
        super().__init__(View(_groups(paths, options)) if options.rows else _opened(paths, options))


def _groups(paths: Sequence[Address], options: StoreOptions) -> GroupRows:
    if options.sidecar is not None or options.tag is not None:
        raise InputError('rows="groups" makes new rows, so it goes with neither sidecar= nor tag=.')
    if len(paths) > 1:
        raise InputError(
            'rows="groups" takes one file. Convert the first, and add the others with append=True.'
        )
    return GroupRows(
        paths[0], options.columns, options.storage_options, decode_cf=options.decode_cf, splits=options.splits
    )


def _opened(paths: Sequence[Address], options: StoreOptions) -> Reader:
    if options.sidecar is None and len(paths) > 1:
        # This refuses a file that `open` would leave in no split.
        splits_of([Path(path) for path in paths], options.splits)
    how = {
        "verify": True,
        "storage_options": options.storage_options,
        "tag": options.tag,
        "splits": options.splits,
    }
    opened = partial(open_node, paths if len(paths) > 1 else paths[0], options.columns, options.sidecar)
    node = opened(how | {"decode_cf": options.decode_cf})
    # A copy has no place for the date that times count from. A sidecar's marks count in the stored numbers.
    has_times = any(node.table.columns[name].facts.coding for name in node.columns)
    if has_times and options.decode_cf is None and options.sidecar is None:
        node = opened(how | {"decode_cf": True})
    return Reader(node.showing([*node.columns, *node.marks]))
