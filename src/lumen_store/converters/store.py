"""Datasets as sources: any `Dataset`, or a store at a path."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lumen_store.converters.carrying import CarriedMarks
from lumen_store.converters.source import SourceInfo
from lumen_store.dataset import Dataset, collate
from lumen_store.dataset.base import node_of
from lumen_store.dataset.conform import infer_column
from lumen_store.dataset.memory import Arrays
from lumen_store.dataset.reading import scan
from lumen_store.errors import InputError
from lumen_store.formats.address import Address
from lumen_store.reader import Reader
from lumen_store.reader import open as open_store
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Batch, listing


class DatasetSource:
    """A dataset whose rows are dicts, with its attributes and the marks that are among its columns."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self._node = node = node_of(dataset)
        self._carried = CarriedMarks(node)
        # Arrays have no checksums, so only comparing all their rows shows that they are the same.
        self.can_seek = not isinstance(node, Arrays)

    @property
    def marks(self) -> dict[str, dict[str, Any]]:
        """The records of the marks that the rows have kept. It is right once all batches have been read."""
        return self._carried.records()

    @property
    def row_bytes(self) -> float:
        return self._node.geometry(None).row_bytes

    def describe(self) -> SourceInfo:
        node = self._node
        columns = node.columns
        if not columns:
            first = next(self.batches(), {})
            columns = {
                name: self._carried.column(name) or infer_column(name, cells) for name, cells in first.items()
            }
        info = SourceInfo(columns, len(node), node.attrs)
        if not isinstance(node, StoreNode):
            return info
        table = node.table
        return replace(
            info,
            provenance={"from": table.provenance},
            notes=[f"Left out: {name}: {why}" for name, why in table.left_out.items()]
            + [f"A copy has none of the tags {listing(table.tags)}."] * bool(table.tags),
        )

    def batches(self) -> Iterator[Batch]:
        return self.batches_from(0, None)

    def batches_from(self, start: int, stop: int | None) -> Iterator[Batch]:
        for first, items in scan(self._node, start=start, stop=stop):
            if not isinstance(batch := collate(items), Mapping):
                raise InputError(
                    "Each row of a dataset must be a dict by column name. Make it one with `map`."
                )
            self._carried.compare(first, batch)
            yield dict(batch)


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
    ) -> None:
        # Verified, or damaged bytes would get new checksums and pass for sound.
        reader = open_store(
            paths if len(paths) > 1 else paths[0],
            columns=columns,
            verify=True,
            sidecar=sidecar,
            storage_options=storage_options,
            tag=tag,
        )
        node = node_of(reader)
        assert isinstance(node, StoreNode)
        super().__init__(Reader(node.showing([*node.columns, *node.marks])))
