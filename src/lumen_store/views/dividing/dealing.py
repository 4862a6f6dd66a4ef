"""Deals single rows to parts, stratum by stratum, to exact quotas and in linear time."""

import math

import numpy as np

from lumen_store.core.spans import Array, Index, edges_of, expand
from lumen_store.plan.quotas import quotas
from lumen_store.plan.randomness import GOLDEN, permutation, raw

BLOCK = 1 << 20


def tally(marks: Array, strata: Array, chosen: Array, count: int, parts: int) -> Index:
    """Count the chosen rows by stratum and part."""
    counts = np.zeros(count * parts, np.int64)
    for start in range(0, len(marks), BLOCK):
        rows = start + np.flatnonzero(chosen[start : start + BLOCK])
        counts += np.bincount(
            strata[rows].astype(np.int64) * parts + (marks[rows] if parts > 1 else 0), minlength=len(counts)
        )
    return counts.reshape(count, parts)


def deal(
    marks: Array, todo: Array, strata: Array, count: int, shares: Array, key: tuple[int, ...] | None
) -> None:
    """Give a part to each row that `todo` flags, minding those that `marks` has. With no `key`, in row order."""
    sizes = tally(marks, strata, todo, count, 1)[:, 0]
    held = tally(marks, strata, marks >= 0, count, len(shares))
    # The odd rows of each stratum go round the parts, so the strata's order is part of the draw.
    turns = np.arange(count) if key is None else permutation(count, *key, 0)
    shared = np.empty_like(held)
    shared[turns] = quotas(sizes[turns], shares, held[turns])
    ends, firsts = np.cumsum(shared.reshape(-1)), edges_of(sizes)[:-1]

    # A stratum's i-th row draws ticket (i * step + offset) mod its size. That is one to one, which keeps the
    # quotas; and spreads every stretch of rows over all parts, so that shuffling within blocks is enough.
    steps, offsets = np.ones(count, np.int64), np.zeros(count, np.int64)
    if key is not None:
        steps = np.array([_step(size) for size in sizes.tolist()], np.int64)
        offsets = (raw(count, *key, 1) >> 1).astype(np.int64) % np.maximum(sizes, 1)
    for start in range(0, len(marks), BLOCK):
        rows = start + np.flatnonzero(todo[start : start + BLOCK])
        if key is not None:
            rows = rows[permutation(len(rows), *key, 2, start)]
        rows = rows[np.argsort(strata[rows], kind="stable")]
        here = np.bincount(strata[rows], minlength=count)
        tickets = expand(np.zeros_like(here), here) * np.repeat(steps, here) + np.repeat(offsets, here)
        tickets = tickets % np.repeat(sizes, here) + np.repeat(firsts, here)
        marks[rows] = np.searchsorted(ends, tickets, "right") % len(shares)
        offsets = (offsets + here * steps) % np.maximum(sizes, 1)


def _step(size: int) -> int:
    step = max(1, round(size * GOLDEN))
    while math.gcd(step, max(size, 1)) != 1:
        step += 1
    return step
