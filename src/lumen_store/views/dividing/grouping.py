"""Places whole groups in parts, so that sizes and strata come out as even as the groups allow."""

import numpy as np

from lumen_store.core.spans import Array, Index
from lumen_store.plan.randomness import permutation, raw
from lumen_store.views.dividing.dealing import deal
from lumen_store.views.dividing.strata import Strata, blocks_of
from lumen_store.views.dividing.traits import Traits

_PLACED_WITH_CARE = 2048
_EXCHANGED = 256
_EXCHANGES = 200


def place_groups(
    marks: Array, todo: Array, groups: Array, strata: Strata, shares: Array, key: tuple[int, ...]
) -> None:
    """Give a part to each row that `todo` flags, the same for all of a group. No part stays empty."""
    rows = np.flatnonzero(todo)
    members, sizes = _numbered(groups[rows])
    strata = strata.with_combinations(len(sizes) // len(shares))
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
        first = np.full(len(sizes), len(marks))
        np.minimum.at(first, members, rows)
        kinds, alike = np.unique(
            strata.kinds()[0][first].astype(np.int64) * 64 + np.frexp(sizes)[1], return_inverse=True
        )
        deal(parts, small, alike, len(kinds), shares, (*key, 5))
        marks[rows] = parts[members]

    slots = np.full(len(sizes), -1, np.int16)
    slots[careful] = np.arange(len(careful))
    found = [np.empty((3, 0))]
    for places in blocks_of(slots[members] >= 0):
        owners, traits = strata.traits(rows[places])
        counted = Traits.of(
            slots[members[places[owners]]].astype(np.int64), traits, np.ones(len(traits)), len(careful)
        )
        found.append(np.stack((counted.owners(), counted.traits, counted.amounts)))
    contents = np.concatenate(found, axis=1)
    held = np.column_stack(
        (strata.counts(marks, len(shares)).T, np.bincount(marks[marks >= 0], minlength=len(shares)))
    )
    parts[careful] = _balance(*_as_fractions(contents, sizes[careful], held), shares, key)
    marks[rows] = parts[members]


def _numbered(groups: Array) -> tuple[Index, Index]:
    """Return each row's group, counted among those that occur, and their sizes."""
    sizes = np.bincount(groups)
    return (np.cumsum(sizes > 0) - 1).astype(groups.dtype)[groups], sizes[sizes > 0]


def _as_fractions(contents: Array, sizes: Index, held: Index) -> tuple[Traits, Array]:
    """Return groups, and what the parts hold, as fractions of each trait. A last trait stands for all rows.

    Args:
        contents: Three rows: groups, traits and their counts.
    """
    width = held.shape[1] - 1
    owners, traits, counts = np.hstack(
        (contents, np.stack((np.arange(len(sizes)), np.full(len(sizes), width), sizes)))
    )
    traits = traits.astype(np.int64)
    totals = np.maximum(np.bincount(traits, counts) + held.sum(axis=0), 1)
    totals[width] = (
        totals[:width].sum()
        / np.sqrt(width)
        * (totals[width] / max(counts[traits < width].sum() + held[:, :width].sum(), 1))
    )
    return Traits.of(owners.astype(np.int64), traits, counts / totals[traits], len(sizes)), held / totals


def _balance(items: Traits, loads: Array, shares: Array, key: tuple[int, ...]) -> Index:
    """Return each group's part: greedily, then by the best moves and swaps while they help.

    The cost is the squared gap between a part's share and its fraction of each trait.
    """
    members = (loads[:, -1] > 0) * len(items)
    parts = np.empty(len(items), np.int64)
    turn = permutation(len(shares), *key, 6)
    for i in range(len(items)):
        traits, item = items[i]
        # Costs are rounded, so that the last bits of a sum, which differ between machines, decide nothing.
        costs = (((2 * loads[:, traits] + item) * item).sum(axis=1) / shares / (item * item).sum()).round(7)
        if np.count_nonzero(members == 0) >= len(items) - i:
            costs[members > 0] = np.inf
        parts[i] = part = turn[costs[turn].argmin()]
        loads[part, traits] += item
        members[part] += 1

    # An empty item in each part turns moves into swaps.
    some = permutation(len(items), *key, 7)[:_EXCHANGED]
    pool = items.take(some)
    places, real = (
        np.append(parts[some], np.arange(len(shares))),
        np.arange(len(some) + len(shares)) < len(some),
    )
    overlaps = np.pad(pool.overlaps(), (0, len(shares)))
    pulls_by_part = np.pad([pool.dot(load) for load in loads], ((0, 0), (0, len(shares))))
    distances = np.add.outer(overlaps.diagonal(), overlaps.diagonal()) - 2 * overlaps
    for _ in range(_EXCHANGES):
        pulls = pulls_by_part[places]
        change = (2 * (pulls - pulls.diagonal()[:, None]) + distances) / shares[places, None]
        change = ((change + change.T) / overlaps.max()).round(9)
        emptied = np.outer(real & (members[places] == 1), ~real)
        change[(places[:, None] == places) | emptied | emptied.T] = 0
        a, b = divmod(int(change.argmin()), len(places))
        if change[a, b] >= 0:
            break
        for moved, source, target in ((a, places[a], places[b]), (b, places[b], places[a])):
            if real[moved]:
                pulls_by_part[source] -= overlaps[moved]
                pulls_by_part[target] += overlaps[moved]
                members[[source, target]] += -1, 1
                places[moved] = target
    parts[some] = places[real]
    return parts


def order_groups(marks: Array, todo: Array, groups: Array, parts: int) -> None:
    """Cut the groups, in the order in which they first appear, into stretches of about equal rows."""
    rows = np.flatnonzero(todo)
    _, first, members, sizes = np.unique(
        groups[rows], return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(first)
    cuts = even_cuts(sizes[order], np.arange(1, parts) * len(rows) / parts)
    marks[rows] = np.searchsorted(cuts, np.argsort(order), "right")[members]


def even_cuts(sizes: Index, ideal: Array) -> Index:
    """Return the first group of each later stretch, given the rows that should come before it. None is empty."""
    cuts, steps = np.searchsorted(np.cumsum(sizes) - sizes / 2, ideal), np.arange(1, len(ideal) + 1)
    found: Index = np.clip(np.maximum.accumulate(cuts - steps), 0, len(sizes) - len(ideal) - 1) + steps
    return found
