"""What a mark's record promises, and the groups that its sides break up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lumen_store.dataset.keys import Keys, read_keys
from lumen_store.dataset.node import Node
from lumen_store.spans import Array

Record = Mapping[str, Any]

_BLOCK_ROWS = 1 << 20


def designs(mark: Record) -> list[Record]:
    """Return a mark's record, and those of the divisions of its parts."""
    return [mark, *(one for part in mark.get("divisions", {}) for one in divisions_of(mark, part))]


def divisions_of(mark: Record, part: str) -> list[Record]:
    """Return the records of the calls that divided a part, oldest first. Each one's "own" parts include the earlier."""
    latest = mark.get("divisions", {}).get(part)
    return [*latest.get("earlier", ()), latest] if latest else []


def family(part: str, design: Record, mark: Record, above: tuple[str, ...] = ()) -> set[str]:
    """Return a part that the call `design` made, with the parts that later calls divided off it."""
    calls = [] if part in above else divisions_of(mark, part)
    later = set(calls[-1]["own"] if calls else ()) - set(design["own"] if design in calls else ())
    return {part}.union(*(family(one, design, mark, (*above, part)) for one in later))


def outermost(marks: Mapping[str, Record], name: str) -> Record:
    """Return the record of the folds in which some are nested, or their own."""
    mark = marks[name]
    for _ in marks:
        mark = outer if "k" in (outer := marks.get(mark.get("split") or "", {})) else mark
    return mark


def has_own_design(mark: Record) -> bool:
    """Say whether a mark was made with a group or an order of its own."""
    return bool(mark.get("group") or mark.get("order_by"))


def named(marks: Mapping[str, Record], key: str) -> dict[str, str]:
    """Return each column that is some mark's "group" or "order_by", with the first such mark."""
    found: dict[str, str] = {}
    for name, mark in marks.items():
        for column in filter(None, (design.get(key) for design in designs(mark))):
            found.setdefault(column, name)
    return found


def read_sides(data: Node, name: str) -> Keys:
    """Read a mark's column, in which -1 is no side also where the store has no record of it."""
    sides = read_keys(data, name)
    if -1 in sides.labels:
        sides.codes[sides.codes == sides.labels.index(-1)] = -1
    return sides


def straddling_groups(groups: Keys, sides: Array) -> int:
    """Return how many groups have rows on two sides."""
    one_side, straddles = np.full(len(groups.labels), -1, sides.dtype), np.zeros(len(groups.labels), bool)
    for start in range(0, len(sides), _BLOCK_ROWS):
        members, own = groups.codes[start : start + _BLOCK_ROWS], sides[start : start + _BLOCK_ROWS]
        members, own = members[(members >= 0) & (own >= 0)], own[(members >= 0) & (own >= 0)]
        one_side[members] = np.where(one_side[members] < 0, own, one_side[members])
        straddles[members[one_side[members] != own]] = True
    return int(straddles.sum())


def forgotten_groups(data: Node, marks: Mapping[str, Record], new: str, sides: Array) -> Iterator[str]:
    """Yield a warning for each group that the mark `new` and another don't both keep. It has those `sides`."""
    for group, keeper in named(marks, "group").items():
        others = [name for name in marks if not has_own_design(marks[name]) and name != keeper]
        careless = (
            others if group in named({new: marks[new]}, "group") else [name for name in others if name == new]
        )
        groups = read_keys(data, group) if careless and group in data.columns else None
        for name in careless if groups else ():
            assert groups is not None
            if count := straddling_groups(groups, sides if name == new else read_sides(data, name).codes):
                yield (
                    f"{keeper!r} keeps each {group!r} together, but {name!r} has {count:,} of them on two sides. "
                    f"Mark {name!r} again with group={group!r} (--group) and overwrite=True."
                )
