"""The record of a split or of folds: how its column was made. `docs/format.md` describes the JSON."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeVar

T = TypeVar("T")

Json: TypeAlias = dict[str, Any]

LinkChoice: TypeAlias = str | Literal[False] | None
"""A column; `False` for no link of that kind; or `None` for the store's own."""

GroupChoice: TypeAlias = Sequence[str] | LinkChoice
"""The same, or several columns."""

TRAIN = "train"
_HELD_OUT = re.compile(r"test|val|dev|eval|hold|held", re.IGNORECASE)


@dataclass(frozen=True)
class Design:
    """What a division respects."""

    stratify: tuple[str, ...] = ()
    group: tuple[str, ...] | Literal[False] | None = None
    order_by: LinkChoice = None
    gap: float | str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that it names."""
        return [name for name in (*self.stratify, *(self.group or ()), self.order_by) if name]

    @property
    def group_argument(self) -> GroupChoice:
        """The group as a user would give it."""
        return _as_given(self.group) if self.group else self.group

    @property
    def names_a_link(self) -> bool:
        """Whether it has a group or an order of its own."""
        return bool(self.group or self.order_by)


@dataclass(frozen=True)
class Cut:
    """One call that divided rows.

    Attributes:
        rows: How many of the store's first rows it covers.
        method: As in `mark_folds`; or "source" for a split that came with the data.
        binned: The strata of whole numbers that were balanced as numbers.
        starts: With an order, where each later part begins, in that column's own units.
        fractions: A split's shares.
        own: Where it divided a part, the parts that it and the earlier such calls added.
        inherited: It named no group and no order, and took over the store's.
    """

    rows: int
    design: Design = Design()
    method: str = "random"
    seed: int | None = None
    binned: tuple[str, ...] = ()
    starts: tuple[float, ...] | None = None
    fractions: Mapping[str, float] = field(default_factory=dict)
    own: tuple[str, ...] = ()
    inherited: bool = False

    @classmethod
    def from_json(cls, entry: Json) -> Cut:
        """Parse a mark's entry, or that of a division of one of its parts."""
        rows, stratify, starts = entry["rows"], entry.get("stratify"), entry.get("starts")
        group = entry.get("group")
        if type(rows) is not int or rows < 0:
            raise ValueError(f"a mark covers {rows!r} rows")
        design = Design(
            _names(stratify or ()),
            group if group is None or group is False else _names(group),
            _link_choice(entry.get("order_by")),
            entry.get("gap"),
        )
        return cls(
            rows,
            design,
            entry.get("method", "random"),
            entry.get("seed"),
            tuple(entry.get("binned", ())),
            None if starts is None else tuple(starts),
            dict(entry.get("fractions", {})),
            tuple(entry.get("own", ())),
            bool(entry.get("inherited")),
        )

    def to_json(self) -> Json:
        """Return the entry, without what does not apply."""
        design = self.design
        stratify = _as_given(design.stratify) or None
        optional = {
            "seed": self.seed,
            "order_by": design.order_by,
            "gap": design.gap,
            "starts": None if self.starts is None else list(self.starts),
            "binned": list(self.binned) or None,
            "fractions": dict(self.fractions) or None,
            "inherited": self.inherited or None,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {
            "rows": self.rows,
            "method": self.method,
            "stratify": stratify,
            "group": design.group_argument,
        } | given

    def renamed(self, old: str, new: str) -> Cut:
        """Return it with a column under another name."""

        def names_now(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(new if name == old else name for name in names)

        design = Design(
            names_now(self.design.stratify),
            self.design.group and names_now(self.design.group),
            new if self.design.order_by == old else self.design.order_by,
            self.design.gap,
        )
        return replace(self, design=design, binned=names_now(self.binned))


def _names(value: str | Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _as_given(names: tuple[str, ...]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


def _link_choice(value: object) -> LinkChoice:
    if value is None or value is False or isinstance(value, str):
        return value
    raise ValueError(f"{value!r} names no column")


@dataclass(frozen=True)
class Mark(ABC):
    """A split or folds.

    Attributes:
        cut: The call that divided all of its rows.
        seal: Stands for the state of the store in which it was found to break no link.
    """

    cut: Cut
    seal: int | None = field(default=None, kw_only=True)

    @property
    def rows(self) -> int:
        """How many of the store's first rows it covers."""
        return self.cut.rows

    def cuts(self) -> list[Cut]:
        """Return every call that made it."""
        return [self.cut]

    def edited(self, edit: Callable[[Cut], Cut]) -> Self:
        """Return it with each call edited."""
        return replace(self, cut=edit(self.cut))

    def covering(self, rows_now: Callable[[int], int]) -> Self:
        """Return it with other counts of the rows that it covers."""
        return self.edited(lambda cut: replace(cut, rows=rows_now(cut.rows)))

    def without_starts(self) -> Self:
        """Return it without the times at which its parts start. Its rows still show them."""
        return self.edited(lambda cut: replace(cut, starts=None))

    def renamed(self, old: str, new: str) -> Self:
        """Return it with a column that it names under another name."""
        return self.edited(lambda cut: cut.renamed(old, new))

    def roles(self) -> dict[str, str]:
        """Return the columns without which it can't be checked, and the argument that named each."""
        found: dict[str, str] = {}
        for design in (cut.design for cut in self.cuts()):
            found |= dict.fromkeys(design.group or (), "group")
            if design.order_by:
                found[design.order_by] = "order_by"
        return found

    @abstractmethod
    def to_json(self) -> Json:
        """Return how it was made."""

    def to_stored_json(self) -> Json:
        """Return its entry in the manifest."""
        return self.to_json() if self.seal is None else self.to_json() | {"seal": self.seal}


@dataclass(frozen=True)
class Folds(Mark):
    """`k` folds, over the parts `within` of the column `split`, which may also hold outer folds."""

    k: int
    split: str | None = None
    within: tuple[str, ...] = ()

    def renamed(self, old: str, new: str) -> Self:
        return replace(super().renamed(old, new), split=new if self.split == old else self.split)

    def roles(self) -> dict[str, str]:
        return super().roles() | ({self.split: "split"} if self.split else {})

    def to_json(self) -> Json:
        own = {"k": self.k, "split": self.split, "within": list(self.within) or None}
        return {"kind": "fold", **self.cut.to_json(), **own}


@dataclass(frozen=True)
class Split(Mark):
    """Named parts. `divisions` has, for each part that was divided further, those calls, oldest first."""

    divisions: Mapping[str, tuple[Cut, ...]] = field(default_factory=dict)

    @classmethod
    def of_source(cls, rows: int) -> Split:
        """Return the record of a split that came with the data."""
        return cls(Cut(rows, method="source"))

    def cuts(self) -> list[Cut]:
        return [self.cut, *(cut for cuts in self.divisions.values() for cut in cuts)]

    def edited(self, edit: Callable[[Cut], Cut]) -> Self:
        divisions = {part: tuple(map(edit, cuts)) for part, cuts in self.divisions.items()}
        return replace(self, cut=edit(self.cut), divisions=divisions)

    def family(self, part: str, cut: Cut, above: tuple[str, ...] = ()) -> set[str]:
        """Return a part that `cut` made, with the parts that later calls divided off it."""
        calls = () if part in above else self.divisions.get(part, ())
        later = set(calls[-1].own if calls else ()) - set(cut.own if cut in calls else ())
        return {part}.union(*(self.family(one, cut, (*above, part)) for one in later))

    def to_json(self) -> Json:
        divisions = {}
        for part, cuts in self.divisions.items():
            *earlier, latest = (cut.to_json() | {"own": list(cut.own)} for cut in cuts)
            divisions[part] = latest | {"earlier": earlier} if earlier else latest
        return {"kind": "split", **self.cut.to_json(), "divisions": divisions}


def mark_from_json(entry: Json) -> Mark:
    """Parse a mark's entry in the manifest."""
    cut, seal = Cut.from_json(entry), entry.get("seal")
    if entry["kind"] == "fold":
        return Folds(cut, int(entry["k"]), entry.get("split"), tuple(entry.get("within") or ()), seal=seal)
    if entry["kind"] != "split":
        raise ValueError(f"a mark is of the kind {entry['kind']!r}")
    divisions = {
        part: tuple(map(Cut.from_json, [*latest.get("earlier", ()), latest]))
        for part, latest in entry.get("divisions", {}).items()
    }
    return Split(cut, divisions, seal=seal)


def in_order_of_time(parts: Iterable[str]) -> list[str]:
    """Return a split's parts as they follow each other: as given, but with none held out before training ends."""
    names = list(parts)
    trained = [place for place, name in enumerate(names) if name.lower().startswith(TRAIN)]
    end = max(trained, default=0)
    early = [name for name in names[:end] if _HELD_OUT.match(name)]
    return [name for name in names[: end + 1] if name not in early] + early + names[end + 1 :]


def training_part(parts: Sequence[str]) -> str:
    """Return the part of a split that is trained on."""
    return TRAIN if TRAIN in parts else in_order_of_time(parts)[0]


def nesting(marks: Mapping[str, Mark], name: str) -> list[Folds]:
    """Return the folds `name` and those in which they are nested, from the inside out."""
    found: list[Folds] = []
    mark = marks.get(name)
    while isinstance(mark, Folds) and len(found) < len(marks):
        found.append(mark)
        mark = marks.get(mark.split or "")
    return found


class MarkedTable(Protocol):
    """Rows that may be joined to others."""

    @property
    def marks(self) -> Mapping[str, Mark]: ...

    @property
    def columns(self) -> Mapping[str, object]: ...


def joined_marks(tables: Sequence[MarkedTable], rows: Sequence[int]) -> dict[str, Mark]:
    """Return the marks of tables of these lengths, end to end. Some may have a mark's column without its record."""
    joined = {}
    for name in dict.fromkeys(name for table in tables for name in table.marks):
        marks = [table.marks.get(name) for table in tables]
        is_everywhere = all(name in table.marks or name in table.columns for table in tables)
        if is_everywhere and len({type(mark) for mark in marks if mark}) == 1:
            joined[name] = _joined_mark(marks, rows)
    return joined


def _joined_mark(marks: Sequence[Mark | None], rows: Sequence[int]) -> Mark:
    known = [mark for mark in marks if mark]
    whole = [Cut(count) for count in rows]
    tops = [mark.cut if mark else plain for mark, plain in zip(marks, whole, strict=True)]
    first = replace(known[0], cut=_joined_cut(known[0].cut, tops, rows), seal=None)
    if isinstance(first, Folds):
        return replace(first, k=max(mark.k for mark in known if isinstance(mark, Folds)))
    assert isinstance(first, Split)
    divisions = {}
    for part, cuts in first.divisions.items():
        others = [mark.divisions.get(part, ()) if isinstance(mark, Split) else () for mark in marks]
        divisions[part] = tuple(
            _joined_cut(cut, [each[turn] if turn < len(each) else Cut(0) for each in others], rows)
            for turn, cut in enumerate(cuts)
        )
    return replace(first, divisions=divisions)


def _joined_cut(model: Cut, cuts: Sequence[Cut], rows: Sequence[int]) -> Cut:
    """Return a call that is bound by whatever binds one of `cuts`, and covers the rows up to the first unmarked."""
    covered = 0
    for cut, count in zip(cuts, rows, strict=True):
        covered += min(cut.rows, count)
        if cut.rows < count:
            break
    design = replace(
        model.design,
        group=_strictest([cut.design.group for cut in cuts]),
        order_by=_strictest([cut.design.order_by for cut in cuts]),
        gap=next((cut.design.gap for cut in cuts if cut.design.order_by), None),
    )
    return replace(
        model,
        rows=covered,
        design=design,
        method=next((cut.method for cut in cuts if cut.method != "ordered"), "ordered"),
        starts=model.starts if all(cut.starts == model.starts for cut in cuts) else None,
    )


def _strictest(choices: Sequence[T | Literal[False] | None]) -> T | Literal[False] | None:
    if all(choice is False for choice in choices):
        return False
    return next(filter(None, choices), None)
