"""Columns that predict the label too well: groups that nobody declared, and those that give it away."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lumen_store.core.schema import Column, element_dtype, is_identifier, is_string, meaning_of
from lumen_store.core.spans import Array, Index
from lumen_store.engine.reading import take
from lumen_store.marks.findings import Finding
from lumen_store.plan.randomness import permutation
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import LinkedRows, straddling

_FEWEST_PAIRS = 30
_FEWEST_GROUPS = 12
_LARGEST_GROUP_SHARE = 0.1
_GROUPED_SHARE = 0.25  # Of the rows, at least.
_GROUP_LEAD = 0.25  # By which rows of one value agree better than those of neighbouring values.
_ERRORS_ABOVE_CHANCE = 4.5  # Standard errors. Chance gets this far about once in 300,000 columns.
_ERRORS_ABOVE_NEIGHBOURS = 2.7
# Iris's petal width, an honest feature, reaches 0.93. A class with one wrong value in a hundred reaches 0.96.
_GIVEAWAY = 0.95
_GIVEAWAY_OF_NUMBER = 0.995
_MOST_CLASSES_OF_NUMBERS = 20
_MOST_MEMBERS = 256
_SAMPLED_ROWS = 20_000
_EXAMPLES = 6


@dataclass(frozen=True, eq=False)
class Label:
    """The rows that have a label, in a random order, with those labels: class numbers, or ranks."""

    name: str
    rows: Index
    values: Array
    is_number: bool

    @classmethod
    def read(cls, rows: LinkedRows, name: str) -> Label:
        """Read a label of one value a row."""
        keys, column = rows.keys(name), rows.source(name).columns[name]
        known = np.flatnonzero(keys.codes >= 0)
        known = known[permutation(len(known), 0)]
        is_numeric = not is_string(column) and all(str(one).isdigit() for one in column.classes or ())
        is_number = is_numeric and np.count_nonzero(keys.counts()) > _MOST_CLASSES_OF_NUMBERS
        if not is_number:
            return cls(name, known, keys.codes[known], is_number=False)
        places = _places(keys)[keys.codes[known]]
        counts = np.bincount(places)
        return cls(name, known, (np.cumsum(counts) - counts / 2)[places], is_number=True)

    def agreements(self, ones: Index, others: Index) -> Array:
        """Return how well the labels at two places agree: 1 if they are equal, and on average 0 by chance."""
        if self.is_number:
            return np.asarray(
                1 - np.square(self.values[ones] - self.values[others]) / (2 * self.values.var())
            )
        by_chance = np.square(np.bincount(self.values) / len(self.values)).sum()
        return np.asarray(1 - (self.values[ones] != self.values[others]) / (1 - by_chance))


@dataclass(frozen=True)
class _Evidence:
    """How well rows that follow each other in a column's order agree in their label.

    Attributes:
        same: The mean agreement of rows with one value; `other`, that of rows with neighbouring values.
        covered: The share of rows whose value another row has.
        in_groups: Many values each have a few rows, and those agree far better than chance.
    """

    same: float
    other: float
    covered: float
    in_groups: bool

    @classmethod
    def of(cls, places: Index, label: Label) -> _Evidence | None:
        """Weigh a column, given the place of each labelled row's value in its order, or -1."""
        order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        if len(order) <= _FEWEST_PAIRS:
            return None
        values, sizes = places[order], np.bincount(places[order])
        agreements, is_same = label.agreements(order[:-1], order[1:]), values[:-1] == values[1:]
        is_small = (sizes > 1) & (sizes <= _LARGEST_GROUP_SHARE * len(order))
        by_value = np.bincount(values[1:][is_same], agreements[is_same], len(sizes))[is_small] / (
            sizes[is_small] - 1
        )
        is_grouping = len(by_value) >= _FEWEST_GROUPS and sizes[is_small].sum() >= _GROUPED_SHARE * len(
            places
        )
        # Values repeat where rows are dense, and there neighbours may agree better than elsewhere.
        steps = agreements[~is_same & (is_small[values[:-1]] | is_small[values[1:]])]
        other = float(steps.mean()) if len(steps) >= _FEWEST_GROUPS - 1 else 0.0
        return cls(
            float(agreements[is_same].mean()) if is_same.any() else 0.0,
            other,
            float(sizes[sizes > 1].sum() / len(places)),
            bool(is_grouping) and _leads(by_value, steps),
        )


def _leads(same: Array, other: Array) -> bool:
    """Say whether some agreements are clearly above chance, and clearly above some others."""
    errors = [one.var() / len(one) for one in (same, other)]
    is_above_chance = same.mean() >= _ERRORS_ABOVE_CHANCE * errors[0] ** 0.5
    lead = same.mean() - max(other.mean(), 0)
    return bool(is_above_chance and lead >= max(_GROUP_LEAD, _ERRORS_ABOVE_NEIGHBOURS * sum(errors) ** 0.5))


def _places(keys: Keys) -> Index:
    """Return the place of each label in the order of the values, and -1 last. Classes keep their own order."""
    is_text = any(isinstance(one, str | bytes) for one in keys.labels[:1])
    order = np.argsort(np.array(keys.labels, object if is_text else None), kind="stable")
    if is_text and all(str(one).isdigit() for one in keys.labels):
        order = np.argsort([int(str(one)) for one in keys.labels], kind="stable")
    return np.append(np.argsort(order), -1)


@dataclass(frozen=True)
class LabelAudit:
    """Holds columns against a label and the `marks` that divide its rows."""

    rows: LinkedRows
    label: Label
    marks: list[str]

    def can_weigh(self, name: str) -> bool:
        """Say whether a column has one value a row, or a few numbers."""
        column = self.rows.source(name).columns[name]
        if column.dtype is bytes or column.sparse or element_dtype(column).kind == "c":
            return False
        is_few_numbers = len(column.shape) == 1 and 0 < (column.shape[0] or 0) <= _MOST_MEMBERS
        return not column.shape or (is_few_numbers and not is_string(column) and column.dtype.kind in "biuf")

    def findings(self, name: str) -> Iterator[Finding]:
        """Yield what is suspect in a column."""
        column = self.rows.source(name).columns[name]
        if len(self.label.values) and np.ptp(self.label.values):
            yield from (self._of_members if column.shape else self._of_values)(name, column)

    def _of_values(self, name: str, column: Column) -> Iterator[Finding]:
        keys = self.rows.groups([name])
        places = _places(keys)[keys.codes[self.label.rows]]
        evidence = _Evidence.of(places, self.label)
        if evidence is None:
            return
        divided = self._divided_group(name, keys)
        # Ids are often given out class by class, so that neighbouring ones agree too.
        is_grouped_id = (
            is_identifier(name) and evidence.same >= _GIVEAWAY and evidence.covered >= _GROUPED_SHARE
        )
        if divided and (evidence.in_groups or is_grouped_id):
            mark, rows = divided
            seen = (
                f"looks like a group that nobody declared. Rows with one value agree in {self.label.name!r} "
                f"({evidence.same:.2f}, where 0 is chance), those with neighbouring values less "
                f"({evidence.other:.2f}), and its values lie on two sides of {mark!r}"
            )
            groups = [*self.rows.links.groups, name]
            cure = f"Mark again with group={groups if len(groups) > 1 else name!r} and overwrite=True."
            yield Finding(name, rows, kind="hidden group", mark=mark, problem=seen, cure=cure)
        elif not is_identifier(name) and not evidence.in_groups:
            is_ordered = not (is_string(column) or column.classes)
            score = self._alone(
                places, self.label, evidence, is_ordered=is_ordered, is_seen=bool(divided) or not self.marks
            )
            yield from self._giveaway(name, "it", score)

    def _of_members(self, name: str, column: Column) -> Iterator[Finding]:
        label = replace(
            self.label, rows=self.label.rows[:_SAMPLED_ROWS], values=self.label.values[:_SAMPLED_ROWS]
        )
        cells = take(self.rows.source(name), label.rows, (name,))[name]
        members = meaning_of(column).members or range(cells.shape[1])
        for member, values in zip(members, cells.T, strict=False):
            places = np.where(values == values, np.unique(values, return_inverse=True)[1], -1)
            evidence = _Evidence.of(places, label)
            if evidence and not evidence.in_groups:
                score = self._alone(places, label, evidence, is_ordered=True, is_seen=True)
                yield from self._giveaway(name, f"its member {member!r}", score)

    def _alone(
        self, places: Index, label: Label, evidence: _Evidence, *, is_ordered: bool, is_seen: bool
    ) -> float:
        """Return how well a column predicts the label: by looking its value up, or else by the nearest value."""
        if is_seen and evidence.covered >= _GIVEAWAY:
            return evidence.same
        if not is_ordered or np.count_nonzero(places >= 0) < _GIVEAWAY * len(places):
            return 0
        order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
        agreements = np.sort(label.agreements(order[:-1], order[1:]))
        # Even a perfect predictor steps from each class to the next. Among numbers, a few may be far off.
        return float(
            agreements[
                len(agreements) // 100 if label.is_number else len(np.unique(label.values)) - 1 :
            ].mean()
        )

    def _giveaway(self, name: str, subject: str, score: float) -> Iterator[Finding]:
        if score >= (_GIVEAWAY_OF_NUMBER if self.label.is_number else _GIVEAWAY):
            seen = f"gives the label away: {subject} alone predicts it ({score:.3f}, where 0 is chance)"
            cure = f"If it is not known when you predict, leave it out of the inputs, or drop_column(path, {name!r})."
            yield Finding(
                name, sorted(self.label.rows[:_EXAMPLES].tolist()), kind="giveaway", problem=seen, cure=cure
            )

    def _divided_group(self, name: str, keys: Keys) -> tuple[str, list[int]] | None:
        """Return a mark that has one of a column's values on two sides, and that value's rows."""
        for mark in self.marks:
            divided = np.flatnonzero(straddling(keys, self.rows.sides(mark).codes))
            if len(divided):
                return mark, np.flatnonzero(keys.codes == divided[0]).tolist()
        return None
