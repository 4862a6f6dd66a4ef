"""Whole numbers of rows in given proportions."""

import math
from collections.abc import Iterable

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.spans import Array, Index


def checked_fractions(fractions: Iterable[object], given: object) -> Array:
    """Return positive fractions that add up to 1 as an array, or say what is wrong with `given`."""
    try:
        shares = np.array(list(fractions), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"fractions={given!r} must hold numbers.") from error
    if shares.ndim != 1 or not (shares > 0).all() or not math.isclose(shares.sum(), 1, abs_tol=1e-6):
        raise InputError(
            f"fractions={given!r} must be above 0 and add up to 1, but add up to {shares.sum():g}."
        )
    shares /= shares.sum()
    return shares


def quotas(sizes: Index, shares: Array, held: Index | None = None) -> Index:
    """Divide each stratum's rows among the parts; `held` counts the rows that the parts have already.

    Each count is within one of its ideal, and the odd rows go to the parts that are furthest behind.
    """
    counts = np.zeros((len(sizes), len(shares)), np.int64)
    held = counts.copy() if held is None else held
    wanted = np.maximum((held.sum(axis=1) + sizes)[:, None] * shares - held, 0)
    wanted *= (sizes / np.maximum(wanted.sum(axis=1), 1e-9))[:, None]
    counts += np.floor(wanted + 1e-6).astype(np.int64)
    rests = wanted - counts
    behind = (held.sum() + sizes.sum()) * shares - (held + counts).sum(axis=0) - rests.sum(axis=0)
    for stratum in np.flatnonzero(odd := sizes - counts.sum(axis=1)):
        behind += rests[stratum]
        # Rounded, so that the last bits of a sum can't decide between equals.
        takers = np.lexsort((-behind.round(6), rests[stratum] <= 1e-6))[: odd[stratum]]
        counts[stratum, takers] += 1
        behind[takers] -= 1
    return counts
