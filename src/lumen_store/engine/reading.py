"""From a resolved view's rows to batches: read into a buffer, gather from it, and apply the steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lumen_store.core.errors import CorruptStoreError
from lumen_store.core.origins import with_origins
from lumen_store.core.ragged import interleaving
from lumen_store.core.schema import Cells, Column, cell_bytes, is_variable, listing
from lumen_store.core.spans import Index, by_owner, is_sorted
from lumen_store.engine.batch import Values, bytes_of, interleave_batches
from lumen_store.engine.conform import handed_out
from lumen_store.engine.node import Node
from lumen_store.engine.resolved import Held, Names, Resolved, Segments, Step
from lumen_store.storage.context import DEFAULT, ONE_THREAD, STREAMING, ReadContext
from lumen_store.storage.mapped import take_rows
from lumen_store.storage.sources import TABLE_SHIFT, InMemory, join_sources

_FIRST_SCAN_ROWS = 16
_MOST_SCAN_ROWS = 1 << 20
_PROBED_ROWS = 16
_LOCATED_COLUMNS = 6  # Each takes an index of its own.


@dataclass(frozen=True, eq=False)
class Buffer:
    """Rows that are ready to be gathered.

    Attributes:
        rows: Their numbers through the view's tables.
        columns: For each group of segments that has any of them, its columns.
        groups: Each row's group, where there are several.
        slots: Each row's place among those of its group, where there are several.
        streaming: They were readied to be read in runs, and not through maps.
        row_numbers: Each row's number in its store, where a loader needs it; likewise `copy_numbers`.
    """

    rows: Index
    columns: dict[int, dict[str, Held]]
    groups: Index | None = None
    slots: Index | None = None
    streaming: bool = False
    row_numbers: Index | None = None
    copy_numbers: Index | None = None


@dataclass(frozen=True, eq=False)
class Gathered:
    """A batch as it is stored: for each group of segments, its rows and their places in the batch."""

    rows: Index
    batches: dict[int, dict[str, Values]]
    places: list[slice | Index]


@dataclass(frozen=True)
class Steps:
    """What makes a view's batch of a gathered one. It refers to no table, so it can go to another process.

    Attributes:
        origins: For each group, the columns that its arrays must be known by.
    """

    by_group: Sequence[tuple[Step, ...]]
    shared: tuple[Step, ...]
    origins: Sequence[Mapping[str, Column]] = ({},)

    @classmethod
    def of(cls, view: Resolved) -> Steps:
        """Return a view's steps."""
        return cls(view.segments.steps, view.steps, view.segments.origins)

    def apply(self, gathered: Gathered) -> object:
        """Return the batch."""
        parts = [
            _applied(self.by_group[group], with_origins(batch, self.origins[group]), gathered.rows[places])
            for (group, batch), places in zip(gathered.batches.items(), gathered.places, strict=True)
        ]
        return _applied(self.shared, interleave_batches(parts, gathered.places), gathered.rows)


def _applied(steps: Iterable[Step], batch: object, rows: Index) -> object:
    for step in steps:
        batch = step.apply(batch, rows)
    return batch


def by_segment(segments: Segments, rows: Index) -> list[tuple[int, slice | Index, Index]]:
    """Return each segment that has some of `rows`, with their places and their numbers in its table."""
    if len(segments) == 1 or not len(rows):
        return [(0, slice(None), rows)]
    if is_sorted(rows):
        edges = np.searchsorted(rows, segments.edges)
        counts, bounds = np.diff(edges), edges.tolist()
        groups: Iterable[tuple[int, slice | Index]] = [
            (i, slice(*bounds[i : i + 2])) for i in np.flatnonzero(counts).tolist()
        ]
        own = rows - np.repeat(segments.edges[:-1], counts)
    else:
        owners = segments.owners(rows)
        groups = by_owner(owners)
        own = rows - segments.edges[owners]
    return [(number, places, own[places]) for number, places in groups]


def read(segments: Segments, rows: Index, context: ReadContext, *, ahead: bool) -> Buffer:
    """Ready rows to be gathered. With `ahead`, read now what is cheaper to read in runs than batch by batch."""
    if len(segments.steps) == 1 or not len(rows):
        return Buffer(rows, {0: _read_group(segments, rows, context, ahead)}, streaming=context.streaming)
    groups = segments.groups[segments.owners(rows)]
    slots = np.empty_like(rows)
    columns = {}
    for group, places in by_owner(groups):
        own = rows[places]
        slots[places] = np.arange(len(own))
        columns[group] = _read_group(segments, own, context, ahead)
    return Buffer(rows, columns, groups, slots, context.streaming)


def _read_group(segments: Segments, rows: Index, context: ReadContext, ahead: bool) -> dict[str, Held]:
    found = by_segment(segments, rows)
    tables = [
        segments[number].table.hold(own, segments[number].columns, context, ahead=ahead)
        for number, _, own in found
    ]
    if len(tables) == 1:
        return tables[0]
    joined = {}
    address = listing(dict.fromkeys(one.address for table in tables for one in table.values()), most=3)
    # Columns that were read alike share their slots. `each` is kept, so that its ids stay its own.
    shared: dict[tuple[int, ...], tuple[Index, list[Held]]] = {}
    for name, first in tables[0].items():
        each = [table[name] for table in tables]
        if ahead and first.column and is_variable(first.column):
            each = [_in_memory(one, context) for one in each]
        key = tuple(id(one.slots) for one in each)
        if key not in shared:
            shared[key] = _joined_slots(each, found), each
        source = join_sources([one.source for one in each], context, lasting=ahead)
        joined[name] = Held(source, shared[key][0], first.column, address)
    return joined


def _in_memory(held: Held, context: ReadContext) -> Held:
    if isinstance(held.source, InMemory) or held.slots is None:
        return held
    return replace(held, source=InMemory(held.source.take(held.slots, context)), slots=None)


def _joined_slots(tables: Sequence[Held], found: Sequence[tuple[int, slice | Index, Index]]) -> Index:
    counts = [len(own) for _, _, own in found]
    each = [
        np.arange(n) if held.slots is None else held.slots for held, n in zip(tables, counts, strict=True)
    ]
    slots = np.concatenate(each)
    slots += np.repeat(np.arange(len(tables)) << TABLE_SHIFT, counts)
    order = interleaving([places for _, places, _ in found])
    return slots if order is None else slots[order]


def reordered(buffer: Buffer, order: Index, context: ReadContext) -> Buffer:
    """Return a buffer whose rows are those at the places `order`. Only indexes move, in one pass each."""
    moved = {id(None): order}

    def move(index: Index | None) -> Index:
        if index is not None and id(index) not in moved:
            moved[id(index)] = take_rows(np.ascontiguousarray(index), order, ONE_THREAD)
        return moved[id(index)]

    indexes = {name: move(index) for name, index in vars(buffer).items() if isinstance(index, np.ndarray)}
    if buffer.groups is not None:
        return Buffer(columns=buffer.columns, streaming=buffer.streaming, **indexes)
    columns = {}
    for name, held in buffer.columns[0].items():
        source, slots = held.source, move(held.slots)
        if len(buffer.columns[0]) <= _LOCATED_COLUMNS:
            source, slots = source.located(slots, context)
        columns[name] = replace(held, source=source, slots=slots)
    return Buffer(columns={0: columns}, streaming=buffer.streaming, **indexes)


def gather(buffer: Buffer, start: int, stop: int, context: ReadContext) -> Gathered:
    """Copy out a stretch of a buffer's rows, with one call of `RowSource.take` for each column."""
    rows = buffer.rows[start:stop]
    if buffer.groups is None or buffer.slots is None or not len(rows):
        group, columns = next(iter(buffer.columns.items()))
        return Gathered(rows, {group: _gathered(columns, slice(start, stop), context)}, [slice(None)])
    groups, slots = by_owner(buffer.groups[start:stop]), buffer.slots[start:stop]
    batches = {group: _gathered(buffer.columns[group], slots[mine], context) for group, mine in groups}
    return Gathered(rows, batches, [mine for _, mine in groups])


def _gathered(columns: dict[str, Held], places: slice | Index, context: ReadContext) -> dict[str, Values]:
    batch = {}
    for name, held in columns.items():
        if held.slots is not None:
            slots = held.slots[places]
        else:
            slots = np.arange(places.start, places.stop) if isinstance(places, slice) else places
        batch[name] = _handed_out(name, held, held.source.take(slots, context))
    return batch


def _handed_out(name: str, held: Held, cells: Cells) -> Values:
    try:
        return handed_out(held.column, cells) if held.column else cells
    except UnicodeDecodeError as error:
        raise CorruptStoreError(
            f"{held.address}: column {name!r} holds bytes that aren't text. "
            "Run `lumen-store verify` to list all damage."
        ) from error


def is_cached(segments: Segments, rows: Index) -> bool:
    """Say whether a sample of the rows can be had out of order with no wait for the disk."""
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PROBED_ROWS)).astype(np.int64)]
    found = by_segment(segments, sample)
    return all(segments[number].table.is_cached(own, segments[number].columns) for number, _, own in found)


def surplus_bytes(segments: Segments, rows: Index, context: ReadContext) -> Index | None:
    """Return by how much each row is larger than the mean that the geometry assumes; `None` if no cell varies."""
    surplus = None
    for number, places, own in by_segment(segments, rows):
        if found := segments[number].table.variable_bytes(own, segments[number].columns, context):
            surplus = np.zeros(len(rows), np.int64) if surplus is None else surplus
            surplus[places] = found[0] - int(found[1])
    return surplus


def take(node: Node, positions: Index, columns: Names = None, context: ReadContext = DEFAULT) -> Any:
    """Return a batch. It may have more columns than were asked for."""
    view = node.resolve(columns)
    buffer = read(view.segments, view.rows.lookup(positions), context, ahead=False)
    return Steps.of(view).apply(gather(buffer, 0, len(positions), context))


def scan(
    node: Node,
    columns: Iterable[str] | None = None,
    block_bytes: int = 16 << 20,
    *,
    start: int = 0,
    stop: int | None = None,
) -> Iterator[tuple[int, Any]]:
    """Yield (first row, batch) over all rows, or some. The blocks depend on no row outside the view."""
    names = None if columns is None else tuple(columns)
    wanted = [node.columns[name] for name in names or node.columns if name in node.columns]
    fixed = node.is_plain and wanted and not any(map(is_variable, wanted))
    fitting = block_bytes // max(sum(map(cell_bytes, wanted)), 1) if fixed else _FIRST_SCAN_ROWS
    stop = len(node) if stop is None else stop
    while start < stop:
        # Powers of two that divide the start keep blocks on the boundaries of chunks.
        size = min(1 << max(fitting.bit_length() - 1, 0), start & -start or _MOST_SCAN_ROWS, _MOST_SCAN_ROWS)
        batch = take(node, np.arange(start, min(start + size, stop)), names, STREAMING)
        fitting = fitting if fixed else block_bytes * size // max(bytes_of(batch), 1)
        yield start, batch
        start += size
