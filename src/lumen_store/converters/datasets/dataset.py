"""Any `Dataset` as a source."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pickle import PickleBuffer, PicklingError

import cloudpickle
import numpy as np

from lumen_store.converters.datasets.fetched import Fetched
from lumen_store.converters.driver import Driver, Guess, WrongGuess
from lumen_store.converters.options import CHOOSE_COLUMNS, Options
from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.core.errors import (
    FormatError,
    InputError,
    MissingExtraError,
    StorageError,
)
from lumen_store.core.limits import MAX_CELL_BYTES
from lumen_store.core.roles import ROLES, recorded
from lumen_store.core.schema import Batch, Column, cell_bytes, listing
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import ceil_div
from lumen_store.dataset import Dataset
from lumen_store.dataset.base import node_of
from lumen_store.dataset.store import StoreNode
from lumen_store.engine.batch import bytes_of, collate, join_batches
from lumen_store.engine.conform import infer_column
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.output.typed import PassedClasses
from lumen_store.plan.budget import Geometry
from lumen_store.storage.context import STREAMING
from lumen_store.views.copying import Verified, without_withheld_names
from lumen_store.views.memory import Arrays
from lumen_store.views.schemas import schema_of
from lumen_store.write.carrying import Carried

_GUESSED_BLOCKS = 4  # Where rows may be skipped, blocks start with one row and double.
_SENT_SHARE = 0.02  # Of the data. A source that pickles to more holds too much of it.


class DatasetSource(Driver):
    """A dataset whose rows are dicts, with its attributes and the marks that are among its columns."""

    def __init__(self, dataset: Dataset[Batch], options: Options | None = None) -> None:
        self._node = node = node_of(dataset)
        self.is_mapped = not node.is_plain
        self._skips = self.is_mapped and options is not None and options.on_error == "skip"
        # Arrays have no checksums, so only comparing all their rows shows that they are the same.
        self.can_seek = not isinstance(node, Arrays | Fetched) and not self._skips
        self._verified = Verified(node)
        self._passed: PassedClasses | None = None

    def carried(self, columns: Mapping[str, Column]) -> Carried:
        return Carried.of(self._node, columns)

    def rows_in(self, size: int) -> int:
        if not (self.can_seek or self._is_worth_sending()):
            return 0
        together = _rows_together(self._node)[1]
        return max(1, int(size / self._row_bytes / together)) * together

    @property
    def _row_bytes(self) -> float:
        return self._node.geometry(None).row_bytes

    def _is_worth_sending(self) -> bool:
        """Say whether another library's rows are lazy, so that workers can read them where they lie."""
        if not isinstance(self._node, Fetched):
            return False
        arrays: list[PickleBuffer] = []  # Kept aside, so that data in memory is measured without a copy.
        try:
            size = len(cloudpickle.dumps(self, 5, arrays.append))
        except (PicklingError, TypeError):  # It reads from an open file object.
            return False
        size += sum(memoryview(one).nbytes for one in arrays)
        return size < len(self._node) * self._row_bytes * _SENT_SHARE

    def describe(self) -> SourceInfo:
        node = self._node
        # Any pass that checks the rows ahead is made once, and not by each worker.
        self._verified.resolve(None)
        columns = without_withheld_names(
            node, schema_of(node, "The source").columns or self._guessed_columns()
        )
        for name, column in columns.items():
            if (size := cell_bytes(column)) > MAX_CELL_BYTES:
                raise FormatError(
                    f"A cell of {name!r} takes {size:,} bytes; the limit is {MAX_CELL_BYTES:,}. Read parts of it "
                    f"where it is, or pick the other arrays with {CHOOSE_COLUMNS}."
                )
        info = SourceInfo(
            columns, len(node), node.attrs, notes=node.notes if isinstance(node, Fetched) else ()
        )
        if not isinstance(node, StoreNode):
            return replace(info, provenance=_roles_of(node, columns))
        table = node.table
        codings = {name: table.columns[name].facts.coding for name in columns}
        notes = [f"Left out: {name}: {why}" for name, why in table.left_out.items()]
        notes += [f"Copied as stored, without its {how}: {name}" for name, how in codings.items() if how]
        if table.tags:
            notes.append(f"A copy has none of the tags {listing(table.tags)}.")
        return replace(info, provenance={"from": table.provenance}, notes=notes)

    def _guessed_columns(self) -> dict[str, Column]:
        """Return the columns of a map that declares none, going by its first rows."""
        placed = (one for one in self._placed(0, None) if not isinstance(one, Skipped))
        blocks = list(islice(placed, _GUESSED_BLOCKS if self._skips else 1)) or [(0, {})]
        start, first = blocks[0]
        if self._passed is None:
            self._passed = PassedClasses(self._node, first)
            self._passed.forget(self._passed.changed(start, first))
        columns = {
            name: infer_column(name, cells)
            for name, cells in join_batches([batch for _, batch in blocks]).items()
        }
        return columns | self._passed.columns

    def widen(self, guess: Guess) -> None:
        """Take the arguments of a `WrongGuess`: columns that a map changes in later rows."""
        assert self._passed is not None
        self._passed.forget(guess)

    def batches(self) -> Iterator[Batch | Skipped]:
        return (one if isinstance(one, Skipped) else one[1] for one in self._placed(0, None))

    def batches_from(self, start: int, stop: int | None) -> Iterator[Batch]:
        return (one[1] for one in self._placed(start, stop) if not isinstance(one, Skipped))

    def _placed(self, start: int, stop: int | None) -> Iterator[tuple[int, Batch] | Skipped]:
        """Yield each batch with the number of its first row."""
        for block in _surviving(self._verified) if self._skips else _blocks(self._verified, start, stop):
            if isinstance(block, Skipped):
                yield block
                continue
            first, batch = block[0], collate(block[1])
            if not isinstance(batch, Mapping):
                raise InputError(
                    "Each row of a dataset must be a dict by column name. Make it one with `map`."
                )
            if self._passed and (changed := self._passed.changed(first, batch)):
                raise WrongGuess(*changed)
            yield first, dict(batch)


def _roles_of(node: Node, columns: Mapping[str, Column]) -> dict[str, object]:
    """Return the provenance of a view's copy: its masks and boxes. The rest may name withheld rows' files."""
    stores = [one.table.table for one in node.resolve(None).segments if isinstance(one.table, StoreNode)]
    roles: dict[str, object] = {}
    for role in ROLES:
        names = {name for store in stores for name in recorded(store.provenance, role)}
        if kept := [name for name in columns if name in names]:
            roles[role] = kept
    return roles


def _rows_together(node: Node) -> tuple[int, int]:
    """Return how many rows are decoded together, and how many of those to hold at once. 0 and 1 for few."""
    geometry = node.geometry(None) if node.is_plain else Geometry()
    unit, size = geometry.chunk_rows, geometry.chunk_rows * geometry.row_bytes
    if not geometry.whole_chunks or size < SIZES.large_chunk_bytes:
        return 0, 1
    return unit, ceil_div(unit, math.ceil(size / SIZES.most_block_bytes))


def _surviving(node: Node) -> Iterator[tuple[int, object] | Skipped]:
    """Do as `scan` does, without the rows for which a map raises. A block in which one does is read row by row."""
    size, start, failures = 1, 0, 0
    while start < len(node):
        rows = np.arange(start, min(start + size, len(node)))
        try:
            block = take(node, rows, None, STREAMING)
        except (MemoryError, MissingExtraError, StorageError):
            raise
        except Exception as error:
            size = 1
            if len(rows) > 1:
                continue
            failures += 1
            if failures == len(node):
                error.add_note("Every row fails, so none can be kept.")
                raise
            yield Skipped(f"row {start:,}", f"{type(error).__name__}: {error}")
        else:
            yield start, block
            size = max(1, min(2 * size, SIZES.batch_bytes * size // max(bytes_of(block), 1)))
        start += len(rows)


def _blocks(node: Node, start: int, stop: int | None) -> Iterator[tuple[int, object]]:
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
