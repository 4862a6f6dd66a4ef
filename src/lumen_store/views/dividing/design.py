"""What a division must respect: its caller's arguments, and the links of the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Design, LinkChoice
from lumen_store.core.schema import listing
from lumen_store.views.leaks import LinkedRows
from lumen_store.views.times import Gap, checked_gap


def checked_design(
    stratify: str | Sequence[str] | None, group: LinkChoice, order_by: LinkChoice, gap: Gap | None
) -> Design:
    """Check a user's arguments."""
    strata: list[object] = []
    if stratify is not None:
        strata = list(stratify) if isinstance(stratify, list | tuple) else [stratify]
    links = [one for one in (group, order_by) if one is not None and one is not False]
    strays = [one for one in (*strata, *links) if not isinstance(one, str)]
    if strays:
        raise InputError(
            f"Expected the name of one column, but got a {type(strays[0]).__name__}. group and order_by take one "
            "name each, or False; stratify takes one name or a list of them."
        )
    names = tuple(dict.fromkeys(map(str, strata)))
    return Design(names, group, order_by, None if gap is None else checked_gap(gap))


def with_links(design: Design, rows: LinkedRows, address: str) -> Design:
    """Return a design with what it takes over from the store. One that names no group and no order gets all links."""
    links = rows.links
    if links.overlap and not (design.group or design.order_by is False or (design.order_by and design.gap)):
        raise InputError(
            f"{address}: the rows are windows that overlap, so neighbours on two sides would leak. Divide the "
            "series before you cut windows. Or pass group= with a column that says which series a window is from; "
            "or order_by= with a gap= as long as a window; or order_by=False (--no-order) if they don't overlap."
        )
    if not design.names_a_link:
        if design.group is None:
            design = replace(design, group=_widest_group(rows, address))
        if design.order_by is None:
            design = replace(design, order_by=_only_order(rows, address))
    if design.order_by and design.gap is None:
        design = replace(design, gap=links.orders.get(design.order_by))
    if design.gap is not None and not design.order_by:
        raise InputError("gap= is a distance in the column order_by=, and there is no order_by=.")
    return design


def choices(asked: Design, design: Design) -> str:
    """Return, for a refusal, what a design has taken over from the store and how to do without it."""
    words = ""
    if design.group and not asked.group:
        words += (
            f" The store keeps each {design.group!r} together. Name another group=, or pass group=False "
            "(--no-group) if its rows are independent."
        )
    if design.order_by and not asked.order_by:
        words += (
            f" The store is divided along {design.order_by!r}. Pass order_by=False (--no-order) if later rows may "
            "be trained on."
        )
    return words


def _widest_group(rows: LinkedRows, address: str) -> str | None:
    groups = rows.links.groups
    for group in groups:
        _require_column(rows, group, "group", "--no-group", address)
    for group in groups:
        if all(other == group or rows.lies_within(other, group) for other in groups):
            return group
    if groups:
        raise InputError(
            f"{address}: the groups {listing(groups)} cross, so none of them keeps the others together. Name one "
            "with group= (--group) once the store has forgotten the others, by unlink(path, column); or pass "
            "group=False (--no-group)."
        )
    return None


def _only_order(rows: LinkedRows, address: str) -> str | None:
    orders = list(rows.links.orders)
    if len(orders) > 1:
        raise InputError(
            f"{address} has been divided along {listing(orders)}. Name one with order_by= (--order-by), or pass "
            "order_by=False (--no-order)."
        )
    if not orders:
        return None
    _require_column(rows, orders[0], "order_by", "--no-order", address)
    return orders[0]


def _require_column(rows: LinkedRows, column: str, option: str, flag: str, address: str) -> None:
    if not rows.has(column):
        raise InputError(
            f"{address}: the rows are linked by {column!r}, but there is no such column now. Divide them where "
            f"there is one; or pass {option}= with the column that stands for it; or {option}=False ({flag})."
        )
