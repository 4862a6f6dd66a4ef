"""Places whole groups in parts, so that sizes and strata come out as even as the groups allow."""

import numpy as np

from lumen_store.marks.dealing import deal, tally
from lumen_store.plan.randomness import permutation, raw
from lumen_store.spans import Array, Index

_PLACED_WITH_CARE = 2048
_EXCHANGED = 256
_EXCHANGES = 200


def place_groups(
    marks: Array, todo: Array, groups: Array, strata: Array, count: int, shares: Array, key: tuple[int, ...]
) -> None:
    """Give a part to each row that `todo` flags, the same for all of a group. No part stays empty."""
    rows = np.flatnonzero(todo)
    _, first, members, sizes = np.unique(
        groups[rows], return_index=True, return_inverse=True, return_counts=True
    )
    parts = np.full(len(sizes), -1, marks.dtype)
    # Large groups go first. The noise makes each seed a different draw.
    weight = sizes * (1 + raw(len(sizes), *key, 3) / 2.0**65)
    careful = np.argsort(-weight, kind="stable")[:_PLACED_WITH_CARE]
    if len(careful) < len(sizes):
        # Many small groups even out by themselves; the careful ones then make up for what is left.
        half = _PLACED_WITH_CARE // 2
        others = np.setdiff1d(np.arange(len(sizes)), careful[:half])
        careful = np.concatenate((careful[:half], others[permutation(len(others), *key, 4)[:half]]))
        small = np.ones(len(sizes), bool)
        small[careful] = False
        kinds, alike = np.unique(
            strata[rows[first]].astype(np.int64) * 64 + np.frexp(sizes)[1], return_inverse=True
        )
        deal(parts, small, alike, len(kinds), shares, (*key, 5))
        marks[rows] = parts[members]

    slots = np.full(len(sizes), -1)
    slots[careful] = np.arange(len(careful))
    owners = slots[members]
    contents = tally(owners, strata[rows], owners >= 0, count, len(careful)).T
    held = tally(marks, strata, marks >= 0, count, len(shares)).T
    parts[careful] = _balance(contents, held, shares, key)
    marks[rows] = parts[members]


def _balance(contents: Index, held: Index, shares: Array, key: tuple[int, ...]) -> Index:
    """Return each group's part: greedily, then by the best moves and swaps while they help.

    The cost is the squared gap between a part's share and its fraction of each stratum and of all rows.
    """
    totals = np.maximum(contents.sum(axis=0) + held.sum(axis=0), 1)

    def fractions(counts: Index) -> Array:
        return np.column_stack((counts / totals, counts.sum(axis=1) / totals.sum() * np.sqrt(len(totals))))

    items, loads = fractions(contents), fractions(held)
    members = (held.sum(axis=1) > 0) * len(items)
    parts = np.empty(len(items), np.int64)
    turn = permutation(len(shares), *key, 6)
    for i, item in enumerate(items):
        # Costs are rounded, so that the last bits of a sum, which differ between machines, decide nothing.
        costs = (((2 * loads + item) * item).sum(axis=1) / shares / (item * item).sum()).round(7)
        if np.count_nonzero(members == 0) >= len(items) - i:
            costs[members > 0] = np.inf
        parts[i] = part = turn[costs[turn].argmin()]
        loads[part] += item
        members[part] += 1

    # An empty item in each part turns moves into swaps.
    some = permutation(len(items), *key, 7)[:_EXCHANGED]
    pool = np.vstack((items[some], np.zeros_like(loads)))
    places, real = np.append(parts[some], np.arange(len(shares))), np.arange(len(pool)) < len(some)
    overlaps = pool @ pool.T
    distances = np.add.outer(overlaps.diagonal(), overlaps.diagonal()) - 2 * overlaps
    for _ in range(_EXCHANGES):
        pulls = (loads @ pool.T)[places]
        change = (2 * (pulls - pulls.diagonal()[:, None]) + distances) / shares[places, None]
        change = ((change + change.T) / overlaps.max()).round(9)
        emptied = np.outer(real & (members[places] == 1), ~real)
        change[(places[:, None] == places) | emptied | emptied.T] = 0
        a, b = divmod(int(change.argmin()), len(pool))
        if change[a, b] >= 0:
            break
        for item, source, target in ((a, places[a], places[b]), (b, places[b], places[a])):
            if real[item]:
                loads[source] -= pool[item]
                loads[target] += pool[item]
                members[[source, target]] += -1, 1
                places[item] = target
    parts[some] = places[real]
    return parts


def order_groups(marks: Array, todo: Array, groups: Array, parts: int) -> None:
    """Cut the groups, in the order in which they first appear, into stretches of about equal rows."""
    rows = np.flatnonzero(todo)
    _, first, members, sizes = np.unique(
        groups[rows], return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(first)
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    steps = np.arange(1, parts)
    cuts = np.searchsorted(middles, steps * len(rows) / parts)
    cuts = (
        np.clip(np.maximum.accumulate(cuts - steps), 0, len(sizes) - parts) + steps
    )  # A group or more in each.
    marks[rows] = np.searchsorted(cuts, np.argsort(order), "right")[members]
