"""What ties a store's rows together. Every division of them must respect it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from lumen_store.core.marks import Design, Json, Mark


@dataclass(frozen=True)
class Search:
    """How a column of copies was found: in which `column`, and with which `similarity`, if one was given."""

    column: str
    similarity: float | None


@dataclass(frozen=True)
class Links:
    """The links of a store. They outlive the marks that declared them, and their own columns.

    Attributes:
        groups: Columns whose equal values stay on one side.
        orders: Columns along which the sides follow each other, each with its gap.
        overlap: Neighbouring rows hold the same data, as stored windows do.
        forgotten: In a sidecar, the links of its data that it has unlinked.
        copies: Columns that number sets of copies. They bind also a mark that names a link of its own.
    """

    groups: tuple[str, ...] = ()
    orders: Mapping[str, float | str | None] = field(default_factory=dict)
    overlap: bool = False
    forgotten: tuple[str, ...] = ()
    copies: Mapping[str, Search] = field(default_factory=dict)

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
        copies: dict[str, Search] = {}
        overlap = False
        for links in each:
            groups += links.groups
            orders |= {name: gap or orders.get(name) for name, gap in links.orders.items()}
            copies |= links.copies
            overlap |= links.overlap
        return cls(tuple(dict.fromkeys(groups)), orders, overlap, copies=copies)

    @classmethod
    def from_json(cls, entry: Json) -> Links:
        """Parse the manifest's entry."""
        groups, forgotten = (tuple(map(str, entry[key])) for key in ("groups", "forgotten"))
        copies = {name: Search(**search) for name, search in entry["copies"].items()}
        return cls(groups, dict(entry["orders"]), bool(entry["overlap"]), forgotten, copies)

    def to_json(self) -> Json:
        """Return the manifest's entry."""
        return {
            "groups": list(self.groups),
            "orders": dict(self.orders),
            "overlap": self.overlap,
            "forgotten": list(self.forgotten),
            "copies": {name: asdict(search) for name, search in self.copies.items()},
        }

    @property
    def columns(self) -> list[str]:
        """The columns that link rows."""
        return list(dict.fromkeys([*self.groups, *self.copies, *self.orders]))

    def with_those_of(self, design: Design) -> Links:
        """Return these links and those that a design names."""
        groups = tuple(name for name in design.group or () if name not in self.copies)
        orders = {design.order_by: design.gap} if design.order_by else {}
        return replace(Links.joined([self, Links(groups, orders)]), forgotten=self.forgotten)

    def without(self, columns: Iterable[str]) -> Links:
        """Return the links along other columns."""
        gone = set(columns)
        groups = tuple(name for name in self.groups if name not in gone)
        orders = {name: gap for name, gap in self.orders.items() if name not in gone}
        copies = {name: search for name, search in self.copies.items() if name not in gone}
        return replace(self, groups=groups, orders=orders, copies=copies)

    def renamed(self, old: str, new: str) -> Links:
        """Return them with a column under another name."""

        def now(name: str) -> str:
            return new if name == old else name

        return replace(
            self,
            groups=tuple(dict.fromkeys(map(now, self.groups))),
            orders={now(name): gap for name, gap in self.orders.items()},
            copies={
                now(name): replace(search, column=now(search.column)) for name, search in self.copies.items()
            },
        )

    def together(self, design: Design) -> tuple[str, ...]:
        """Return the columns whose groups a design keeps together: its own, and the copies."""
        return () if design.group is False else tuple(dict.fromkeys([*(design.group or ()), *self.copies]))
