"""Finds what is wrong with a division of rows. Marking, changing, serving and auditing all ask here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lumen_store.core.chains import chained
from lumen_store.core.errors import ColumnNotFoundError
from lumen_store.core.links import Links
from lumen_store.core.marks import Cut, Design, Folds, Mark, Split, in_order_of_time, nesting, training_part
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.engine.node import Node
from lumen_store.views.keys import Keys, keys_of
from lumen_store.views.times import Ticks, Times, too_early

_BLOCK_ROWS = 1 << 20


class LinkedRows:
    """Rows with their marks and links. It reads each of those columns once.

    Args:
        source: Returns the rows with a column, or raises `ColumnNotFoundError`.
    """

    def __init__(self, source: Callable[[str], Node], marks: Mapping[str, Mark], links: Links) -> None:
        self.source, self.marks, self.links = source, dict(marks), links
        self._keys: dict[str, Keys] = {}
        self._groups: dict[tuple[str, ...], Keys] = {}
        self._ticks: dict[str, Ticks] = {}

    @classmethod
    def of(cls, node: Node) -> LinkedRows:
        """Return a view's rows, with the columns that it has hidden."""
        return cls(node.with_column, node.marks, node.links)

    def has(self, name: str) -> bool:
        """Say whether there is such a column."""
        try:
            return name in self._keys or name in self.source(name).columns
        except ColumnNotFoundError:
            return False

    def keys(self, name: str) -> Keys:
        """Return a column of one value a row."""
        if name not in self._keys:
            self._keys[name] = keys_of(self.source(name), name)
        return self._keys[name]

    def sides(self, name: str) -> Keys:
        """Return a column of parts or folds, in which a negative number is no side."""
        keys = self.keys(name)
        if isinstance(keys.labels, range):
            return keys
        negative = [code for code, label in enumerate(keys.labels) if isinstance(label, int) and label < 0]
        return Keys(np.where(keys.among(negative), -1, keys.codes), keys.labels) if negative else keys

    def ticks(self, name: str) -> Ticks:
        """Return a column of times."""
        if name not in self._ticks:
            self._ticks[name] = Times.of(self.source(name), name).read()
        return self._ticks[name]

    def groups(self, names: Sequence[str]) -> Keys:
        """Return the sets of rows that some columns link, also through a chain. Missing values link nothing."""
        key = tuple(names)
        if key not in self._groups:
            self._groups[key] = self._group(names[0]) if len(names) == 1 else self._chained(names)
        return self._groups[key]

    def _group(self, name: str) -> Keys:
        if name in self.links.copies:  # A row that has not been searched has -1.
            return self.sides(name)
        keys = self.keys(name)
        if isinstance(next(iter(keys.labels), None), str) and "" in keys.labels:
            return Keys(np.where(keys.codes == keys.labels.index(""), -1, keys.codes), keys.labels)
        return keys

    def _chained(self, names: Sequence[str]) -> Keys:
        ones, others = [], []
        for keys in (self.groups([name]) for name in names):
            members, some_row = np.flatnonzero(keys.codes >= 0), np.empty(len(keys.labels), np.int64)
            some_row[keys.codes[members]] = members
            ones.append(members)
            others.append(some_row[keys.codes[members]])
        count = len(self.keys(names[0]).codes)
        return Keys(chained(count, np.concatenate(ones), np.concatenate(others)), range(count))

    def put(self, name: str, mark: Mark, sides: Keys) -> None:
        """Take in a mark that is not stored yet."""
        self.marks[name] = mark
        self.put_keys(name, sides)

    def put_keys(self, name: str, keys: Keys) -> None:
        """Take in a column that is not stored yet."""
        self._keys[name] = keys
        self._groups = {names: groups for names, groups in self._groups.items() if name not in names}

    def lies_within(self, inner: Sequence[str], outer: str, among: Array) -> bool:
        """Say whether each group of the `inner` columns is in one group of `outer`. Only flagged rows count."""
        return not straddling(self.groups(inner), np.where(among, self.groups([outer]).codes, -1)).any()


@dataclass(frozen=True, eq=False)
class Leak:
    """One way in which a division leaks.

    Attributes:
        mark: The column that divides the rows.
        kind: It breaks a "group", an "order" or its "gap"; or has rows of a "part" that its folds must not cover.
        column: The link, or the split of that part.
        flags: Flags the groups that are on two sides; or else the rows that are out of place.
        sides: Where each row is.
    """

    mark: str
    kind: Literal["group", "order", "gap", "part"]
    column: str
    flags: Array
    sides: Keys
    description: str

    def __str__(self) -> str:
        return f"{self.mark!r} {self.description}"


def leaks(rows: LinkedRows, name: str) -> Iterator[Leak]:
    """Yield the leaks of a mark, or of any column that serves as one. Links whose column is gone are passed over."""
    mark = rows.marks.get(name)
    if mark is None:
        # Folds by a plain column are grouped by that column.
        mark = Split.of_source(0) if name == "split" else Folds(Cut(0, Design(group=(name,))), 0)
    for folds in nesting(rows.marks, name):
        split = folds.split or "split"
        if split != name and rows.has(split) and (leak := outside_their_parts(rows, name, folds, split)):
            yield leak
    for cut in mark.cuts() if rows.links.columns else ():
        yield from _broken_groups(rows, name, mark, cut)
        yield from _broken_orders(rows, name, mark, cut)


def straddling(groups: Keys, sides: Array) -> Array:
    """Flag the groups that have rows on two sides."""
    # One more place takes the rows that are in no group.
    some_side = np.empty(len(groups.labels) + 1, sides.dtype)
    found = np.zeros(len(some_side), bool)
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(sides), _BLOCK_ROWS)]
    for block in blocks:
        own = sides[block]
        some_side[np.where(own >= 0, groups.codes[block], -1)] = own
    for block in blocks:
        own, members = sides[block], groups.codes[block]
        found[members[(some_side[members] != own) & (own >= 0)]] = True
    return found[:-1]


def group_leak(rows: LinkedRows, name: str, sides: Keys, group: str) -> Leak | None:
    """Return the leak of some sides, if they divide a group."""
    members = rows.groups([group])
    flags = straddling(members, sides.codes)
    if not flags.any():
        return None
    divided = np.flatnonzero(flags)
    examples = listing(members.labels[code] for code in divided[:3])
    description = f"has {len(divided):,} of the groups in {group!r} on two sides, such as {examples}"
    return Leak(name, "group", group, flags, sides, description)


def _broken_groups(rows: LinkedRows, name: str, mark: Mark, cut: Cut) -> Iterator[Leak]:
    own, links = cut.design.group, rows.links
    if own is False:
        return
    groups = () if cut.design.order_by and not own else links.groups
    for group in filter(rows.has, (*groups, *links.copies)):
        leak = group_leak(rows, name, _sides_of_cut(rows.sides(name), mark, cut), group)
        if leak is None:
            continue
        if not own or group in (*own, *links.copies):
            yield leak
        elif all(map(rows.has, own)) and not rows.lies_within(own, group, leak.sides.codes >= 0):
            yield leak  # A finer group may divide this one, but not one that crosses it.


def _broken_orders(rows: LinkedRows, name: str, mark: Mark, cut: Cut) -> Iterator[Leak]:
    design = cut.design
    is_bound_by_all = design.order_by is None and not design.group
    for order in rows.links.orders:
        if not (is_bound_by_all or order == design.order_by) or not rows.has(order):
            continue
        sides, ticks = _sides_of_cut(rows.sides(name), mark, cut), rows.ticks(order)
        if is_bound_by_all and isinstance(mark, Split):  # Its held-out parts may follow in any order.
            late = too_early(np.minimum(sides.codes, 1), ticks, 0, strictly=False)
        else:
            late = too_early(sides.codes, ticks, 0, strictly=not is_bound_by_all)
        if late.any():
            description = f"has {np.count_nonzero(late):,} rows that are not before a later part in {order!r}"
            yield Leak(name, "order", order, late, sides, description)
        if not design.gap or not ticks.times.measures(
            design.gap
        ):  # A copy may have the column in another type.
            continue
        close = too_early(sides.codes, ticks, ticks.times.ticks_in(design.gap), strictly=True) & ~late
        if close.any():
            place = f"within the gap of {design.gap} in {order!r} before a later part"
            yield Leak(name, "gap", order, close, sides, f"has {np.count_nonzero(close):,} rows {place}")


def outside_their_parts(rows: LinkedRows, name: str, folds: Folds, split: str) -> Leak | None:
    """Return the leak of the mark `name`, if it has rows of a split that `folds` must not cover."""
    parts = rows.sides(split)
    names = list(map(str, parts.labels))
    if not names:
        return None
    covered = folds.within or (training_part(names),)
    is_outside = parts.among([code for code, part in enumerate(names) if part not in covered])
    strays = is_outside & (rows.sides(name).codes >= 0)
    if not strays.any():
        return None
    description = f"has {np.count_nonzero(strays):,} rows from outside {listing(covered)} of {split!r}"
    return Leak(name, "part", split, strays, parts, description)


def _sides_of_cut(sides: Keys, mark: Mark, cut: Cut) -> Keys:
    """Return the sides as one call made them, in their order. A part that was divided later counts whole."""
    if not isinstance(mark, Split):
        return sides
    labels, parts = list(map(str, sides.labels)), list(cut.fractions)
    if cut is mark.cut:  # It also stands for the parts that came with the rows.
        added = {part for one in mark.cuts() for part in one.own}
        parts += [part for part in dict.fromkeys([*labels, *mark.divisions]) if part not in {*added, *parts}]
    parts = in_order_of_time(parts)
    codes = np.full(len(labels) + 1, -1, np.min_scalar_type(-1 - len(parts)))
    for number, part in enumerate(parts):
        related = mark.family(part, cut)
        codes[[code for code, label in enumerate(labels) if label in related]] = number
    return Keys(codes[sides.codes], parts)


def cure(leak: Leak, mark: Mark | None) -> str:
    """Return the calls after which a stored division is served."""
    if mark is None and leak.mark != "split":
        return (
            f"Make folds that respect it with mark_folds, or let the store forget the link with "
            f"unlink(path, {leak.column!r}) (`lumen-store unlink`)."
        )
    call = "mark_folds" if isinstance(mark, Folds) else "mark_split"
    again = f"Mark it again with {call}(..., name={leak.mark!r}, overwrite=True) (--overwrite)."
    if leak.kind == "part":
        return again
    option, flag = ("group", "--no-group") if leak.kind == "group" else ("order_by", "--no-order")
    return (
        f"{again} If it is meant to be so, record that with "
        f"{call}(path, name={leak.mark!r}, extend=True, {option}=False) (--extend {flag}), which moves no row."
    )


def refusal_notes(found: Iterable[Leak], marks: Mapping[str, Mark]) -> list[str]:
    """Return what a report says of other marks that a call has shown to leak."""
    return [
        f"The mark {leak}, so it will be refused where it is used. {cure(leak, marks[leak.mark])}"
        for leak in found
    ]
