"""Each row's nearest others, found without comparing all pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.plan.randomness import raw

NEIGHBOURS = 8
"""How many are kept. The last ones show how near unrelated rows come, also beside a few copies."""

ROUNDS = 8
"""How many times the rows are cut into leaves. A copy shares its original's leaf in about half."""

_LEAF_ROWS = 384
_PIVOTS = 12
_BLOCK_ROWS = 1 << 15


class Neighbours:
    """For each row, the nearest `rows` so far and their `distances`, rising. An empty place has -1 and infinity."""

    def __init__(self, count: int) -> None:
        self.rows = np.full((count, NEIGHBOURS), -1, np.int32 if count < 2**31 else np.int64)
        self.distances = np.full((count, NEIGHBOURS), np.inf, np.float32)

    def offer(self, rows: Index, others: Index, distances: Array) -> None:
        """Take in some candidates, a row of them for each of `rows`, which are distinct."""
        known = self.rows[rows]
        is_known = (others[:, :, None] == known[:, None, :]).any(axis=2)
        every = np.hstack((known, others))
        lengths = np.hstack((self.distances[rows], np.where(is_known, np.inf, distances)))
        nearest = np.argsort(lengths, axis=1, kind="stable")[:, :NEIGHBOURS]
        self.distances[rows] = lengths = np.take_along_axis(lengths, nearest, 1)
        self.rows[rows] = np.where(lengths < np.inf, np.take_along_axis(every, nearest, 1), -1)


def nearest_vectors(vectors: Array, advance: Callable[[float], None]) -> Neighbours:
    """Return the neighbours by Euclidean distance, from comparisons within the leaves of random trees."""
    found = Neighbours(len(vectors))
    rounds = ROUNDS if len(vectors) > _LEAF_ROWS else 1
    for turn in range(rounds):
        for rows in _leaves(vectors, turn):
            _compare_all(vectors, rows, found)
        advance(1 / rounds)
    return found


def _leaves(vectors: Array, turn: int) -> Iterator[Index]:
    """Cut the rows by their nearest of a few pivots, again and again."""
    pending, drawn = [np.arange(len(vectors))], 0
    while pending:
        rows = pending.pop()
        if len(rows) <= _LEAF_ROWS:
            yield rows
            continue
        drawn += 1
        count = min(_PIVOTS, 2 * len(rows) // _LEAF_ROWS)
        pivots = vectors[rows[raw(count, turn, drawn) % np.uint64(len(rows))]]
        centre = pivots.mean(axis=0, dtype=np.float32)
        pivots = pivots - centre
        # Pivots of one length divide by direction. Otherwise the most central one would take most rows.
        pivots /= np.maximum(np.linalg.norm(pivots, axis=1, keepdims=True), np.finfo(np.float32).tiny)
        blocks = np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS))
        owners = np.concatenate([((vectors[block] - centre) @ pivots.T).argmax(axis=1) for block in blocks])
        parts = [rows[owners == owner] for owner in range(count)]
        is_stuck = max(map(len, parts)) > 0.95 * len(rows)  # Their vectors are alike.
        pending += np.array_split(rows[np.argsort(owners, kind="stable")], 2) if is_stuck else parts


def _compare_all(vectors: Array, rows: Index, found: Neighbours) -> None:
    if len(rows) < 2:
        return
    own = vectors[rows].astype(np.float32)
    own -= own.mean(axis=0)
    squares = np.einsum("ij,ij->i", own, own)
    closeness = own @ own.T - squares / 2
    np.fill_diagonal(closeness, -np.inf)
    count = min(NEIGHBOURS, len(rows) - 1)
    nearest = np.argpartition(closeness, -count, axis=1)[:, -count:]
    distances = np.sqrt(np.maximum(squares[:, None] - 2 * np.take_along_axis(closeness, nearest, 1), 0))
    found.offer(rows, rows[nearest], distances)


def nearest_sketches(sketches: Array, advance: Callable[[float], None]) -> Neighbours:
    """Return the neighbours by the share of places in which MinHash sketches differ.

    Rows are compared where they agree in a band of three places.
    """
    found, bands = Neighbours(len(sketches)), sketches.shape[1] // 3
    for band in range(bands):
        # A band's places lie apart, since a short text fills neighbouring places alike.
        places = sketches[:, band : 3 * bands : bands].astype(np.uint64)
        keys = places[:, 0] << 48 | places[:, 1] << 32 | places[:, 2] << 16
        # Within a large bucket, rows that also agree in the next band come side by side.
        order = np.argsort(keys | sketches[:, (band + 1) % bands], kind="stable")
        pairs = np.flatnonzero(np.diff(keys[order]) == 0)
        for block in np.split(pairs, range(_BLOCK_ROWS, len(pairs), _BLOCK_ROWS)):
            ones, others = order[block], order[block + 1]
            distances = (sketches[ones] != sketches[others]).mean(axis=1, dtype=np.float32)[:, None]
            found.offer(ones, others[:, None], distances)
            found.offer(others, ones[:, None], distances)
        advance(1 / bands)
    return found
