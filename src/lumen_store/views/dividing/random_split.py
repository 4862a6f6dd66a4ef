"""`Dataset.random_split`: a split that is not stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.limits import MAX_ROWS
from lumen_store.core.marks import Cut, Design, Split, in_order_of_time
from lumen_store.core.schema import whole_number
from lumen_store.core.spans import Array, edges_of
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.node import Node
from lumen_store.engine.rowsets import Picked, RowMask
from lumen_store.plan.quotas import checked_fractions, quotas
from lumen_store.plan.randomness import Permutation, Use
from lumen_store.views.dividing.assignment import Assigner, Assignment, no_marks
from lumen_store.views.dividing.design import with_links
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import LinkedRows, leaks
from lumen_store.views.selection import Selection

_BLOCK_ROWS = 1 << 20
_NAME = "random_split"


def random_split(
    node: Node, fractions: Mapping[str, float] | Sequence[float], asked: Design, seed: int
) -> list[Node]:
    """Return a view for each fraction."""
    node.require_separate_rows()
    values = fractions.values() if isinstance(fractions, Mapping) else fractions
    shares, seed = checked_fractions(values, fractions), whole_number("seed", seed, 0)
    rows = LinkedRows.of(node)
    design, units = with_links(asked, rows, _NAME), _copies(node)
    for copies in rows.links.copies if design.group is not False else ():
        if (rows.groups([copies]).codes < 0).any():
            raise InputError(
                f"Rows were appended after {copies!r} was found. Call find_copies again, with overwrite=True."
            )
    if design.names_a_link or rows.links.together(design) or units is not None:
        names = list(map(str, fractions if isinstance(fractions, Mapping) else range(len(shares))))
        cut = Cut(len(node), design, fractions=dict(zip(names, shares.tolist(), strict=True)))
        picks = _linked(node, rows, cut, asked, seed, units)
        parts = [Selection(node, picks[name]) for name in names]
    else:
        edges = edges_of(quotas(np.array([len(node)]), shares)[0]).tolist()
        parts = [
            Selection(node, partial(_drawn, len(node), seed, *edges[i : i + 2])) for i in range(len(shares))
        ]
    return [part.as_side(_NAME, Cut(len(node), design)) for part in parts]


def _drawn(count: int, seed: int, low: int, high: int) -> Picked:
    order = Permutation(count, seed, Use.RANDOM_SPLIT)
    tickets = (
        order.stretch(start, min(start + _BLOCK_ROWS, count)) for start in range(0, count, _BLOCK_ROWS)
    )
    return RowMask((block >= low) & (block < high) for block in tickets)


def _linked(
    node: Node, rows: LinkedRows, cut: Cut, asked: Design, seed: int, units: Array | None
) -> dict[str, Picked]:
    names = in_order_of_time(cut.fractions)
    marks, shares = no_marks(len(node), len(names)), np.array([cut.fractions[name] for name in names])
    task = Assignment(marks, marks < 0, shares, cut, asked, (seed, Use.RANDOM_SPLIT), units=units)
    Assigner(node, rows, _NAME, "parts").assign(task)
    rows.put(_NAME, Split(cut), Keys(marks, names))
    if leak := next(leaks(rows, _NAME), None):
        raise InputError(f"{leak}. Leave group= out, or let the store forget that link with `unlink`.")
    return {name: RowMask([marks == number]) for number, name in enumerate(names)}


def _copies(node: Node) -> Array | None:
    """Return numbers that are equal for the copies of a row, if the view has some row twice."""
    view = node.resolve(None)
    stores: dict[object, int] = {}
    origins = np.array([stores.setdefault(one.table.origin, len(stores)) for one in view.segments])

    def identities(start: int, stop: int) -> Array:
        rows = view.rows.lookup(np.arange(start, min(stop, len(node))))
        found: Array = (
            row_numbers_in_store(view.segments, rows) + origins[view.segments.owners(rows)] * MAX_ROWS
        )
        return found

    blocks = (identities(start, start + _BLOCK_ROWS + 1) for start in range(0, len(node), _BLOCK_ROWS))
    if all((block[1:] > block[:-1]).all() for block in blocks):
        return None
    distinct, numbers = np.unique(identities(0, len(node)), return_inverse=True)
    return numbers if len(distinct) < len(node) else None
