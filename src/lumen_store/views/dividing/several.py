"""Deals single rows that each have several traits, so that every trait comes out even.

Rows of one kind are shared out exactly. Those left over are placed one by one, rare traits first, and are then
swapped between parts while that lessens the squared gaps between the counts and their ideals.
"""

from __future__ import annotations

import numpy as np

from lumen_store.core.spans import Array, Index, edges_of
from lumen_store.plan.quotas import quotas
from lumen_store.plan.randomness import as_fractions, permutation, raw
from lumen_store.views.dividing.dealing import deal, tally
from lumen_store.views.dividing.strata import OneOf, Strata, blocks_of
from lumen_store.views.dividing.traits import Traits

_PLACED_WITH_CARE = 50_000
_CANDIDATES = 128
_SWAPS_A_ROUND = 16
_ROUNDS = 1500
_IDLE_SWEEPS = 6
_COMBINATION = 0.5  # How much a combination of classes counts, beside each of them.


def deal_several(marks: Array, todo: Array, strata: Strata, shares: Array, key: tuple[int, ...]) -> None:
    """Give a part to each row that `todo` flags, minding those that `marks` has."""
    (kinds, kind_count), parts = strata.kinds(), len(shares)
    held = np.bincount(marks[marks >= 0], minlength=parts)
    wanted = held + quotas(np.array([np.count_nonzero(todo)]), shares, held[None])[0]
    deal(marks, todo, kinds, kind_count, shares, key)
    totals = strata.counts(marks, parts).sum(axis=1)
    rows = _movable(marks, todo, kinds, kind_count, parts, key)
    rows = _rarest_first(rows, strata, totals)[:_PLACED_WITH_CARE]
    marks[rows] = -1
    owners, traits = strata.traits(rows)
    gaps, amounts = strata.counts(marks, parts).T - np.outer(shares, totals), np.ones(len(owners))
    if all(isinstance(column, OneOf) for column in strata.columns):
        used, own = np.unique(kinds[rows], return_inverse=True)
        placed = tally(marks, kinds, marks >= 0, kind_count, parts)[used].T
        more = _COMBINATION * (placed - np.outer(shares, placed.sum(axis=0) + np.bincount(own)))
        owners, traits = np.append(owners, np.arange(len(rows))), np.append(traits, own + strata.width)
        gaps, amounts = np.hstack((gaps, more)), np.append(amounts, np.full(len(rows), _COMBINATION))
    items = Traits.of(owners, traits, amounts, len(rows))
    free = np.maximum(wanted - np.bincount(marks[marks >= 0], minlength=parts), 0)
    places = _placed_in_turn(items, gaps, free, shares, key)
    _swap(items, places, gaps, key)
    marks[rows] = places


def _movable(
    marks: Array, todo: Array, kinds: Array, kind_count: int, parts: int, key: tuple[int, ...]
) -> Index:
    """Return a few random rows of each kind in each part."""
    rows = np.flatnonzero(todo)
    rows = rows[permutation(len(rows), *key, 8)]
    cells = kinds[rows].astype(np.int64) * parts + marks[rows]
    order = np.argsort(cells, kind="stable")
    ranks = np.arange(len(rows)) - edges_of(np.bincount(cells, minlength=kind_count * parts))[cells[order]]
    return rows[np.sort(order[ranks < 2])]


def _rarest_first(rows: Index, strata: Strata, totals: Index) -> Index:
    rarest = np.full(len(rows), totals.sum())
    for places in blocks_of(np.ones(len(rows), bool)):
        owners, traits = strata.traits(rows[places])
        np.minimum.at(rarest, places[owners], totals[traits])
    return rows[np.argsort(rarest, kind="stable")]


def _placed_in_turn(items: Traits, gaps: Array, free: Index, shares: Array, key: tuple[int, ...]) -> Index:
    """Put each item where its traits are most lacking, in a part that has room. `gaps` follows."""
    places, turn = np.empty(len(items), np.int64), permutation(len(shares), *key, 9)
    for item in range(len(items)):
        traits, amounts = items[item]
        # Rounded, so that the last bits of a sum, which differ between machines, decide nothing.
        costs = ((gaps[:, traits] + amounts / 2) @ amounts / shares).round(6) - 1e-9 * free
        places[item] = part = turn[np.where(free > 0, costs, np.inf)[turn].argmin()]
        gaps[part, traits] += amounts
        free[part] -= 1
    return places


def _swap(items: Traits, places: Index, gaps: Array, key: tuple[int, ...]) -> None:
    parts, idle_sweeps, improved = len(gaps), 0, False
    pairs = [(first, (first + step) % parts) for step in range(1, parts // 2 + 1) for first in range(parts)]
    for number in range(_ROUNDS):
        improved |= _swap_between(*pairs[number % len(pairs)], items, places, gaps, (*key, 10, number))
        if (number + 1) % len(pairs) == 0:
            idle_sweeps, improved = 0 if improved else idle_sweeps + 1, False
            if idle_sweeps == _IDLE_SWEEPS:
                return


def _swap_between(
    first: int, second: int, items: Traits, places: Index, gaps: Array, key: tuple[int, ...]
) -> bool:
    """Make the best swaps among the items that each of two parts would most gladly lose. Say whether any helped."""
    difference, chosen = gaps[first] - gaps[second], []
    if np.abs(difference).max() <= 1 - _COMBINATION:
        return False
    for part, sign in ((first, 1), (second, -1)):
        own = np.flatnonzero(places == part)
        keen = (sign * items.take(own).dot(difference)).round(6) + 3 * as_fractions(raw(len(own), *key, part))
        chosen.append(own[np.argsort(-keen, kind="stable")[:_CANDIDATES]])
    if not (count := len(chosen[0])) or not len(chosen[1]):
        return False
    pool = items.take(np.concatenate(chosen))
    overlaps, pulls = pool.overlaps(), pool.dot(difference)
    distances = (
        np.add.outer(overlaps.diagonal()[:count], overlaps.diagonal()[count:]) - 2 * overlaps[:count, count:]
    )
    for swaps in range(_SWAPS_A_ROUND):
        change = (distances - np.subtract.outer(pulls[:count], pulls[count:])).round(6)
        a, b = divmod(int(change.argmin()), change.shape[1])
        if change[a, b] >= 0:
            return swaps > 0
        for item, source, target in ((chosen[0][a], first, second), (chosen[1][b], second, first)):
            traits, amounts = items[item]
            gaps[source, traits] -= amounts
            gaps[target, traits] += amounts
            places[item] = target
        pulls -= 2 * (overlaps[a] - overlaps[count + b])
        distances[a], distances[:, b] = np.inf, np.inf
    return True
