"""Array arithmetic on many (start, length) spans at once."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lumen_store import native

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[np.generic]
RowChoice: TypeAlias = slice | ArrayLike
"""Rows as users pick them: a slice, a mask or numbers."""
Index: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]

# From this length on, a slice assignment costs less than indexing through a temporary array.
_LONG_SPAN = 1 << 15
_UNIT_BYTES = 256


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide whole numbers, rounding up."""
    return -(-dividend // divisor)


def edges_of(lengths: Array) -> Index:
    """Return the n + 1 boundaries of spans laid end to end from zero."""
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges


def expand(starts: Index, lengths: Index) -> Index:
    """Return every integer of every span, span after span."""
    edges = edges_of(lengths)
    numbers = np.repeat(starts - edges[:-1], lengths)
    numbers += np.arange(len(numbers))
    return numbers


def group_edges(breaks: Array) -> Index:
    """Return the boundaries of groups of n items, given the n - 1 flags that say where a new one starts."""
    return np.concatenate(([0], np.flatnonzero(breaks) + 1, [len(breaks) + 1]))


def merge(starts: Index, stops: Index, gap: int = 0) -> tuple[Index, Index, Index]:
    """Join sorted spans that lie at most `gap` apart.

    Returns the joined starts and stops, and the boundaries of the spans that went into each.
    """
    groups = group_edges(starts[1:] - stops[:-1] > gap)
    return starts[groups[:-1]], stops[groups[1:] - 1], groups


def cut(starts: Index, stops: Index, step: int) -> tuple[Index, Index]:
    """Split spans, none of them empty, at every multiple of `step`."""
    first = starts // step
    counts = (stops - 1) // step - first + 1
    if counts.max(initial=1) == 1:
        return starts, stops
    low = expand(first, counts) * step
    return np.maximum(low, np.repeat(starts, counts)), np.minimum(low + step, np.repeat(stops, counts))


def is_sorted(values: Array) -> bool:
    """Say whether no value is smaller than the one before it."""
    return not (values[1:] < values[:-1]).any()


def distinct(rows: Index) -> tuple[Index, Index | None]:
    """Return `rows` in rising order with no repeats, and each one's place in that, unless it is its own."""
    if (rows[1:] > rows[:-1]).all():
        return rows, None
    low, high = rows.min(), rows.max()
    if high - low > 2 * len(rows):
        return np.unique(rows, return_inverse=True)
    present = np.zeros(high - low + 1, bool)  # Dense rows need no sort.
    present[rows := rows - low] = True
    return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[rows]


def by_owner(owners: Index) -> list[tuple[int, slice | Index]]:
    """Return each value among `owners`, with the places that have it."""
    if not len(owners):
        return []
    order = None
    if not is_sorted(owners):
        order = np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")
        owners = owners[order]
    edges = group_edges(owners[1:] != owners[:-1])
    parts = map(slice, edges[:-1].tolist(), edges[1:].tolist())
    return [
        (owner, part if order is None else order[part])
        for owner, part in zip(owners[edges[:-1]].tolist(), parts, strict=True)
    ]


def as_bytes(array: Array) -> Bytes:
    """View a C-contiguous array as flat bytes."""
    return array.reshape(-1).view(np.uint8)


def sliding(buffer: Bytes, size: int) -> Array:
    """View `buffer` so that item i is its `size` bytes from byte i on.

    Indexing this view gathers unevenly spaced items in one call. `np.take` would first copy all of it.
    """
    return np.ndarray((len(buffer) - size + 1,), f"V{size}", buffer, 0, (1,))


def copy_spans(source: Bytes, starts: Index, target: Bytes, places: Index, lengths: Index) -> None:
    """Copy byte spans from `source` to `places` in `target`, where they must not overlap."""
    if native.kernels:
        native.kernels.copy_spans(source, starts, target, places, lengths)
        return
    # A span of 2**k to 2**(k + 1) bytes is covered by its first and its last 2**k. So a few gathers of
    # fixed width copy any lengths, and need no index for each byte.
    powers = np.frexp(np.minimum(lengths, _LONG_SPAN))[1]
    for power in np.flatnonzero(np.bincount(powers)[1:]).tolist():
        width = 1 << power
        chosen = np.flatnonzero(powers == power + 1)
        start, place, length = starts[chosen], places[chosen], lengths[chosen]
        if width == _LONG_SPAN:
            for a, b, n in zip(start.tolist(), place.tolist(), length.tolist(), strict=True):
                target[b : b + n] = source[a : a + n]
            continue
        reads, writes = sliding(source, width), sliding(target, width)
        writes[place] = reads[start]
        rest = length - width
        if rest.any():
            writes[place + rest] = reads[start + rest]


def gather_bytes(source: Bytes, starts: Index, lengths: Index) -> Bytes:
    """Return byte spans laid end to end."""
    edges, unit = edges_of(lengths), _UNIT_BYTES
    if native.kernels or not 4 * unit * len(lengths) < edges[-1] < _LONG_SPAN * len(lengths):
        out = np.empty(edges[-1], np.uint8)
        copy_spans(source, starts, out, edges[:-1], lengths)
        return out
    # One gather of equal units makes the whole result. Only the units where two spans meet are then wrong.
    firsts, is_long = -(-edges // unit), lengths >= unit
    counts, tails = np.diff(firsts), (starts + lengths - unit)[is_long]
    places = np.repeat(starts - edges[:-1], counts)
    places += np.arange(0, edges[-1], unit)
    places[firsts[1:][counts > 0] - 1] = tails[0]  # What follows a span may not be mapped.
    reads = sliding(source, unit)
    out = reads[places].view(np.uint8)[: edges[-1]]
    writes = sliding(out, unit)
    writes[edges[:-1][is_long]] = reads[starts[is_long]]
    writes[edges[1:][is_long] - unit] = reads[tails]
    copy_spans(source, starts[~is_long], out, edges[:-1][~is_long], lengths[~is_long])
    return out


def gather_spans(values: Array, starts: Index, lengths: Index) -> tuple[Array, Index]:
    """Return spans of the flat array `values` laid end to end, and their boundaries."""
    source, size = as_bytes(np.ascontiguousarray(values)), values.itemsize
    return gather_bytes(source, starts * size, lengths * size).view(values.dtype), edges_of(lengths)
