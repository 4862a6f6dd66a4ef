"""What ties a store's rows together. Every division of them must respect it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from lumen_store.core.marks import Design, Json, Mark


@dataclass(frozen=True)
class Links:
    """The links of a store. They outlive the marks that declared them, and their own columns.

    Attributes:
        groups: Columns whose equal values stay on one side.
        orders: Columns along which the sides follow each other, each with its gap.
        overlap: Neighbouring rows hold the same data, as stored windows do.
        forgotten: In a sidecar, the links of its data that it has unlinked.
    """

    groups: tuple[str, ...] = ()
    orders: Mapping[str, float | str | None] = field(default_factory=dict)
    overlap: bool = False
    forgotten: tuple[str, ...] = ()

    @classmethod
    def of(cls, marks: Iterable[Mark]) -> Links:
        """Return the links that some marks were made with."""
        links = cls()
        for mark in marks:
            for cut in mark.cuts():
                links = links.with_those_of(cut.design)
        return links

    @classmethod
    def joined(cls, each: Iterable[Links]) -> Links:
        """Return all links of some tables. Where they have a gap along one column, the last counts."""
        groups: list[str] = []
        orders: dict[str, float | str | None] = {}
        overlap = False
        for links in each:
            groups += links.groups
            orders |= {name: gap or orders.get(name) for name, gap in links.orders.items()}
            overlap |= links.overlap
        return cls(tuple(dict.fromkeys(groups)), orders, overlap)

    @classmethod
    def from_json(cls, entry: Json) -> Links:
        """Parse the manifest's entry."""
        groups, forgotten = (tuple(map(str, entry[key])) for key in ("groups", "forgotten"))
        return cls(groups, dict(entry["orders"]), bool(entry["overlap"]), forgotten)

    def to_json(self) -> Json:
        """Return the manifest's entry."""
        return {
            "groups": list(self.groups),
            "orders": dict(self.orders),
            "overlap": self.overlap,
            "forgotten": list(self.forgotten),
        }

    @property
    def columns(self) -> list[str]:
        """The columns that link rows."""
        return list(dict.fromkeys([*self.groups, *self.orders]))

    def with_those_of(self, design: Design) -> Links:
        """Return these links and those that a design names."""
        groups = (design.group,) if design.group else ()
        orders = {design.order_by: design.gap} if design.order_by else {}
        return replace(Links.joined([self, Links(groups, orders)]), forgotten=self.forgotten)

    def without(self, columns: Iterable[str]) -> Links:
        """Return the links along other columns."""
        gone = set(columns)
        groups = tuple(name for name in self.groups if name not in gone)
        orders = {name: gap for name, gap in self.orders.items() if name not in gone}
        return replace(self, groups=groups, orders=orders)

    def renamed(self, old: str, new: str) -> Links:
        """Return them with a column under another name."""
        groups = tuple(dict.fromkeys(new if name == old else name for name in self.groups))
        orders = {new if name == old else name: gap for name, gap in self.orders.items()}
        return replace(self, groups=groups, orders=orders)
