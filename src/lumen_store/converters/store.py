"""Datasets as sources: any `Dataset`, or a store at a path."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pickle import PickleBuffer, PicklingError
from typing import Any

import cloudpickle
import numpy as np

from lumen_store.converters.fetched import Fetched
from lumen_store.converters.groups import GroupRows
from lumen_store.converters.source import SourceInfo, WrongGuess
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.schema import Batch, Column, cell_bytes, listing
from lumen_store.core.spans import ceil_div
from lumen_store.dataset import Dataset, Reader
from lumen_store.dataset.base import View, node_of
from lumen_store.dataset.reader import open_node
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import recorded_masks
from lumen_store.engine.batch import collate
from lumen_store.engine.conform import infer_column
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.format.address import Address
from lumen_store.format.split_names import Splits, splits_of
from lumen_store.output.typed import PassedClasses
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import STREAMING
from lumen_store.views.copying import Verified, without_withheld_names
from lumen_store.views.memory import Arrays
from lumen_store.views.schemas import schema_of
from lumen_store.write.carrying import Carried

_LARGE_CHUNK_BYTES = 4 << 20
_MOST_BLOCK_BYTES = 256 << 20
_SENT_SHARE = 0.02  # Of the data. A source that pickles to more holds too much of it.


class DatasetSource:
    """A dataset whose rows are dicts, with its attributes and the marks that are among its columns."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self._node = node = node_of(dataset)
        self.is_plain = node.is_plain
        # Arrays have no checksums, so only comparing all their rows shows that they are the same.
        self.can_seek = not isinstance(node, Arrays | Fetched)
        self._verified = Verified(node)
        self._passed: PassedClasses | None = None

    def carried(self, columns: Mapping[str, Column]) -> Carried:
        """Return the marks and links of a copy with these columns."""
        return Carried.of(self._node, columns)

    @property
    def row_bytes(self) -> float:
        return self._node.geometry(None).row_bytes

    @property
    def rows_together(self) -> int:
        """How many rows are best read at once, as they are decoded together."""
        return _rows_together(self._node)[1]

    def is_worth_sending(self) -> bool:
        """Say whether another library's rows are lazy, so that workers can read them where they lie."""
        if not isinstance(self._node, Fetched):
            return False
        arrays: list[PickleBuffer] = []  # Kept aside, so that data in memory is measured without a copy.
        try:
            size = len(cloudpickle.dumps(self, 5, arrays.append))
        except (PicklingError, TypeError):  # It reads from an open file object.
            return False
        return (
            size + sum(memoryview(one).nbytes for one in arrays)
            < len(self._node) * self.row_bytes * _SENT_SHARE
        )

    def describe(self) -> SourceInfo:
        node = self._node
        self._verified.resolve(
            None
        )  # Any pass that checks the rows ahead is made once, and not by each worker.
        columns = without_withheld_names(
            node, schema_of(node, "The source").columns or self._guessed_columns()
        )
        for name, column in columns.items():
            if (size := cell_bytes(column)) > MAX_CELL_BYTES:
                raise FormatError(
                    f"A cell of {name!r} takes {size:,} bytes; the limit is {MAX_CELL_BYTES:,}. Read parts of it "
                    "where it is, or pick the other arrays with columns=[...] (--columns)."
                )
        info = SourceInfo(
            columns, len(node), node.attrs, notes=node.notes if isinstance(node, Fetched) else ()
        )
        if not isinstance(node, StoreNode):
            return replace(info, provenance=_masks_of(node, columns))
        table = node.table
        codings = {name: table.columns[name].facts.coding for name in columns}
        return replace(
            info,
            provenance={"from": table.provenance},
            notes=[f"Left out: {name}: {why}" for name, why in table.left_out.items()]
            + [f"Copied as stored, without its {how}: {name}" for name, how in codings.items() if how]
            + [f"A copy has none of the tags {listing(table.tags)}."] * bool(table.tags),
        )

    def _guessed_columns(self) -> dict[str, Column]:
        """Return the columns of a map that declares none, going by its first rows."""
        first = next(self.batches(), {})
        if self._passed is None:
            self._passed = PassedClasses(self._node, first)
            self._passed.forget(self._passed.changed(0, first))
        columns = {name: infer_column(name, cells) for name, cells in first.items()}
        return columns | self._passed.columns

    def widen(self, *names: str) -> None:
        """Take the arguments of a `WrongGuess`: columns that a map changes in later rows."""
        assert self._passed is not None
        self._passed.forget(names)

    def batches(self) -> Iterator[Batch]:
        return self.batches_from(0, None)

    def batches_from(self, start: int, stop: int | None) -> Iterator[Batch]:
        for first, items in _blocks(self._verified, start, stop):
            if not isinstance(batch := collate(items), Mapping):
                raise InputError(
                    "Each row of a dataset must be a dict by column name. Make it one with `map`."
                )
            if self._passed and (changed := self._passed.changed(first, batch)):
                raise WrongGuess(*changed)
            yield dict(batch)


def _masks_of(node: Node, columns: Mapping[str, Column]) -> dict[str, Any]:
    """Return the provenance of a view's copy: which columns are masks. The rest may name withheld rows' files."""
    stores = [one.table.table for one in node.resolve(None).segments if isinstance(one.table, StoreNode)]
    recorded = {name for store in stores for name in recorded_masks(store.provenance)}
    masks = [name for name in columns if name in recorded]
    return {"masks": masks} if masks else {}


def _rows_together(node: Node) -> tuple[int, int]:
    """Return how many rows are decoded together, and how many of those to hold at once. 0 and 1 for few."""
    geometry = node.geometry(None) if node.is_plain else Geometry()
    unit, size = geometry.chunk_rows, geometry.chunk_rows * geometry.row_bytes
    if not geometry.whole_chunks or size < _LARGE_CHUNK_BYTES:
        return 0, 1
    return unit, ceil_div(unit, math.ceil(size / _MOST_BLOCK_BYTES))


def _blocks(node: Node, start: int, stop: int | None) -> Iterator[tuple[int, Any]]:
    """Do as `scan` does. Where the rows that are decoded together are large, blocks follow them."""
    unit, step = _rows_together(node)
    if not unit:
        yield from scan(node, start=start, stop=stop)
        return
    stop = len(node) if stop is None else min(stop, len(node))
    while start < stop:
        end = min(start + step, start - start % unit + unit, stop)
        yield start, take(node, np.arange(start, end), None, STREAMING)
        start = end


class StoreSource(DatasetSource):
    """A Zarr or HDF5 store, ours or another tool's."""

    def __init__(
        self,
        paths: Sequence[Address],
        *,
        columns: Sequence[str] | None = None,
        sidecar: Address | None = None,
        storage_options: Mapping[str, Any] | None = None,
        tag: str | None = None,
        decode_cf: bool | None = None,
        splits: Splits = None,
        rows: str | None = None,
    ) -> None:
        if rows not in (None, "groups"):
            raise InputError(
                f'rows={rows!r} must be "groups". Without it, the rows lie along the first axis.'
            )
        if rows:
            if sidecar is not None or tag is not None:
                raise InputError('rows="groups" makes new rows, so it goes with neither sidecar= nor tag=.')
            if len(paths) > 1:
                raise InputError(
                    'rows="groups" takes one file. Convert the first, and add the others with append=True.'
                )
            super().__init__(
                View(GroupRows(paths[0], columns, storage_options, decode_cf=decode_cf, splits=splits))
            )
            return
        if sidecar is None and len(paths) > 1:
            splits_of(
                [Path(path) for path in paths], splits
            )  # `open` would leave an unplaced file in no split.
        options = {"verify": True, "storage_options": storage_options, "tag": tag, "splits": splits}
        opened = partial(open_node, paths if len(paths) > 1 else paths[0], columns, sidecar)
        node = opened(options | {"decode_cf": decode_cf})
        # A copy has no place for the date that times count from. A sidecar's marks count in the stored numbers.
        has_times = any(node.table.columns[name].facts.coding for name in node.columns)
        if has_times and decode_cf is None and sidecar is None:
            node = opened(options | {"decode_cf": True})
        super().__init__(Reader(node.showing([*node.columns, *node.marks])))
