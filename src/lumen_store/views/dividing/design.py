"""What a division must respect: its caller's arguments, and the links of the store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lumen_store.core.errors import InputError
from lumen_store.core.marks import Design, GroupChoice, LinkChoice
from lumen_store.core.schema import listing
from lumen_store.views.leaks import LinkedRows
from lumen_store.views.times import Gap, checked_gap


def checked_design(
    stratify: str | Sequence[str] | None, group: GroupChoice, order_by: LinkChoice, gap: Gap | None
) -> Design:
    """Check a user's arguments."""
    if not isinstance(order_by, str) and order_by is not None and order_by is not False:
        raise InputError(
            f"order_by= takes the name of one column, or False, and not a {type(order_by).__name__}."
        )
    groups = group if group is None or group is False else _names("group", group) or None
    return Design(_names("stratify", stratify), groups, order_by, None if gap is None else checked_gap(gap))


def _names(argument: str, given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    names = given if isinstance(given, list | tuple) else [given]
    for name in names:
        if not isinstance(name, str):
            raise InputError(
                f"{argument}= takes the name of one column, or a list of them, and not a {type(name).__name__}."
            )
    return tuple(dict.fromkeys(map(str, names)))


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
            design = replace(design, group=links.groups or None)
        if design.order_by is None:
            design = replace(design, order_by=_only_order(rows, address))
    for group in links.together(design):
        if group in links.columns:
            _require_column(rows, group, "group", "--no-group", address)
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
            f" The store keeps each {design.group_argument!r} together. Name another group=, or pass group=False "
            "(--no-group) if its rows are independent."
        )
    if design.order_by and not asked.order_by:
        words += (
            f" The store is divided along {design.order_by!r}. Pass order_by=False (--no-order) if later rows may "
            "be trained on."
        )
    return words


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
            f"there is one; or pass {option}= with the column that stands for it; or {option}=False ({flag}). "
            f"unlink(path, {column!r}) forgets the link."
        )
