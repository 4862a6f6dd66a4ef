"""Sets of rows that pairs link, directly or through others."""

import numpy as np

from lumen_store.core.spans import Index


def chained(count: int, ones: Index, others: Index) -> Index:
    """Return, for each of `count` rows, the first row that the pairs (`ones`, `others`) link it to."""
    firsts = np.arange(count)
    while len(ones):
        ones, others = firsts[ones], firsts[others]
        apart = ones != others
        ones, others = ones[apart], others[apart]
        np.minimum.at(firsts, np.maximum(ones, others), np.minimum(ones, others))
        while not np.array_equal(further := firsts[firsts], firsts):
            firsts = further
    return firsts


def sets_of(numbers: Index) -> list[list[int]]:
    """Return the rows of each number that two or more rows have, in the order of their first rows."""
    _, members, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(sizes[members] > 1)
    rows = rows[np.argsort(members[rows], kind="stable")]
    ends = np.cumsum(sizes[sizes > 1])
    return sorted(part.tolist() for part in np.split(rows, ends)[:-1])
