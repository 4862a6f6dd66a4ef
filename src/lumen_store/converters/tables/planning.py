"""Settle the store's columns from a survey and the options."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.source import SourceInfo
from lumen_store.converters.tables.arrays import dtype_of
from lumen_store.converters.tables.cells import Plan, Recipe
from lumen_store.converters.tables.classes import MAX_CLASSES, number_classes
from lumen_store.converters.tables.forms import ABSENT, LONG, NUMBERS
from lumen_store.converters.tables.messages import Remarks, option
from lumen_store.converters.tables.options import Choice
from lumen_store.converters.tables.readings import MARKS, Judge, Reading, Spelling, too_long
from lumen_store.converters.tables.survey import Survey
from lumen_store.errors import InputError
from lumen_store.schema import MISSING_CLASS, Column, is_identifier, is_variable, listing

_FLOAT = np.dtype(np.float64)


@dataclass
class Planner:
    """Makes a recipe for each column, or finds its fault. `named` has the classes that a source numbers."""

    survey: Survey
    choice: Choice
    where: str
    remarks: Remarks
    named: Mapping[str, list[str]]
    faults: dict[str, str] = field(default_factory=dict)

    def settle(self) -> tuple[Plan, SourceInfo]:
        """Return how to convert the columns that are not at fault, and what the result holds."""
        choice, summaries, self._note = self.choice, self.survey.columns, self.remarks.notes.append
        self._missing = {name: summaries[name].missing for name in choice.inputs}
        profiles = [summaries[n].profile for n in choice.inputs if choice.dtypes.get(n) not in (str, bytes)]
        numeric = [p for p in profiles if p.count(NUMBERS | ABSENT | {"dash"}) == p.counts.total()]
        self._marks = [mark for p in numeric for mark, form in MARKS.items() if form in p.counts]
        outputs: dict[str, Recipe | list[Recipe]] = {}
        columns, orders = {}, {}
        for output, names in choice.outputs.items():
            recipes = []
            for name in names:
                try:
                    recipes.append(self._recipe(name, "pack" if output in choice.packs else ""))
                except InputError as error:
                    self.faults[name] = str(error)
            if recipes and output in choice.packs:
                columns[output], outputs[output] = self._pack(output, recipes)
            elif recipes:
                columns[output], outputs[output] = recipes[0].column, recipes[0]
                if (order := list(summaries[names[0]].order)) and columns[output].classes:
                    orders[output] = order
                elif order:
                    self._note(f"The categories of {output!r} have an order, which classes= can keep.")
            if output.endswith(".bytes") and f"{output[:-6]}.path" in choice.outputs:
                advice = "encoded=True (--encoded) or size= (--size) makes one column of it"
                self._note(f"{output[:-6]!r} holds files. If they are images, {advice}.")
        missing = {output: sum(self._missing[n] for n in names) for output, names in choice.outputs.items()}
        missing = {name: count for name, count in missing.items() if count}
        return Plan(outputs), SourceInfo(columns, self.survey.inputs, missing=missing, class_orders=orders)

    def _pack(self, output: str, recipes: list[Recipe]) -> tuple[Column, list[Recipe]]:
        for recipe in recipes:
            if is_variable(recipe.column) or recipe.column.dtype.kind in "Mm":
                self.faults[recipe.name] = self._no_member(recipe, output)
        recipes = [recipe for recipe in recipes if recipe.name not in self.faults]
        dtype, names = np.result_type(bool, *{r.column.dtype for r in recipes}), [r.name for r in recipes]
        for recipe in recipes:
            summary = self.survey.columns[recipe.name]
            long = [
                summary.long,
                *(cell for form, (cell, _) in summary.profile.first.items() if form in LONG),
            ]
            if any(long) and dtype.kind == "f" and recipe.column.dtype.kind in "iu":
                self.faults[recipe.name] = str(too_long(next(filter(None, long)), output, packed=True))
        self._note(f"{output!r} is made of {listing(names)}.")
        if ids := list(filter(is_identifier, names)):
            self._note(f"{listing(ids)} in {output!r} may only number the rows; a model can learn that.")
        if coded := [recipe.name for recipe in recipes if recipe.column.classes]:
            advice = "For one-hot, keep it apart."
            self._note(f"In {output!r}, {listing(coded)} is only a class's number, or -1. {advice}")
        width = sum(math.prod(size or 0 for size in recipe.column.shape) for recipe in recipes)
        return Column(dtype, width), [replace(one, column=Column(dtype, one.column.shape)) for one in recipes]

    def _no_member(self, recipe: Recipe, output: str) -> str:
        name, advice = recipe.name, ["Leave it out of the pack"]
        if self.survey.columns[name].profile.count({"amount", "code", *NUMBERS}):
            advice.append(f"if it holds amounts, pass {option('dtypes', {name: 'float64'})}")
        if not recipe.column.shape:
            advice.append(f"if it holds classes, pass {option('categorical', [name])}")
        problem = f"pack (--pack) joins numbers into {output!r}, but column {name!r} is {recipe.column}"
        return f"{self.where}: {problem}. {'; or '.join(advice)}."

    def _recipe(self, name: str, role: str = "") -> Recipe:
        summary, wanted = self.survey.columns[name], self.choice.dtypes.get(name)
        shape = [least if least == most else None for least, most in summary.lengths]
        if name in self.named and wanted is None and _family(summary.dtype) in ("number", None):
            self._missing[name] += summary.negative
            return Recipe(name, Column(np.int64, shape, classes=self.named[name]))
        textual = wanted is str or (wanted is bytes and summary.dtype is not bytes)
        mixed, categorical = name in self.survey.mixed, name in self.choice.categorical
        has_classes = categorical or (name == self.choice.label and (wanted is None or wanted is str))
        dtype, reading = summary.dtype, None
        if dtype is str and not textual:
            reading = self._reading(name, None if has_classes else wanted, "classes" if has_classes else role)
        if reading:
            dtype = dtype_of(reading.kind)
            self._missing[name] += summary.profile.count({"missing", "dash"})
        if has_classes and (recipe := self._classes(name, reading, categorical)):
            return replace(recipe, textual=mixed)
        if dtype is object and wanted is None:
            self._note(f"Column {name!r} holds lists of text or of objects, and is stored as JSON text.")
        if textual or (wanted is None and dtype in (str, bytes, object)):
            kept = wanted or (bytes if dtype is bytes else str)
            return Recipe(name, Column(kept), textual=textual or mixed or dtype is object)
        if wanted is None:
            gaps = summary.gaps or (reading and reading.absent)
            wanted = _FLOAT if dtype is None or (dtype.kind in "biu" and gaps) else dtype
            if summary.long and wanted.kind == "f":
                raise too_long(summary.long, name)
        elif dtype is not None and _family(dtype) != _family(wanted):
            raise InputError(f"{summary.first} can't become {wanted}, as dtypes (--dtypes) asks.")
        if "zoned" in summary.traits:
            self._note(f"Column {name!r} has a time zone, and is stored in UTC.")
        return Recipe(name, Column(wanted, shape), reading, textual=mixed)

    def _reading(self, name: str, wanted: Any, role: str) -> Reading | None:
        survey, summary, warnings = self.survey, self.survey.columns[name], self.remarks.warnings
        mixed, warned = name in survey.mixed, len(warnings)
        spelling = Spelling(("numbers", "dates")) if mixed or "decimal" in summary.traits else survey.spelling
        if role == "pack" and wanted is None and set(summary.profile.counts) <= ABSENT:
            wanted = _FLOAT
        spelling = replace(spelling, date_format=survey.options.date_format, marks=self._marks)
        reading = Judge(name, summary.profile, spelling, wanted, role, self.remarks).reading()
        if mixed and reading:
            self._note(f"Column {name!r} has values of several types, and is read as in a CSV file.")
        elif mixed and len(warnings) == warned:
            cells = listing(text[:40] for _, text in summary.profile.first.values() if text)
            warnings.append(f"{self.where}: no type holds column {name!r} ({cells}), so it is kept as text.")
        return reading

    def _classes(self, name: str, reading: Reading | None, categorical: bool) -> Recipe | None:
        """Return a column with classes, or `None` for a label that is a measurement or an array."""
        summary, where = self.survey.columns[name], f"{self.where}: column {name!r}"
        counts = summary.counts
        values = {value: value for value in counts or ()}
        if reading and counts:
            with suppress(ValueError):  # A day that no calendar has is still a name.
                values = dict(zip(counts, reading.values(pa.array(list(counts))).to_pylist(), strict=True))
        floats = _family(dtype_of(reading.kind) if reading else summary.dtype) == "number" and (
            counts is None or any(isinstance(v, float) and v % 1 > 0 for v in values.values())
        )
        if summary.lengths or summary.dtype in (object, bytes) or (floats and not categorical):
            if categorical:
                raise InputError(f"{where} can't have classes, since its cells are not names or numbers.")
            advice = f" For classes, pass {option('categorical', [name])}." * (floats and not summary.lengths)
            self._note(f"The label {name!r} does not hold classes, and keeps its values.{advice}")
            return None
        if counts is None:
            raise InputError(f"{where} has more than {MAX_CLASSES:,} distinct values, the limit for classes.")
        if summary.long and summary.dtype.kind == "f":
            raise too_long(summary.long, name)
        totals: Counter[Any] = Counter()
        for value, count in counts.items():
            if values[value] is not None:
                values[value] = value if floats else values[value]  # As names, 1.1 and 1.10 differ.
                totals[values[value]] += count
        ignore_case, intervals = self.survey.options.ignore_case, "intervals" in summary.traits
        classes, numbers = number_classes(totals, where, ignore_case, self.remarks.notes, intervals=intervals)
        codes = {value: numbers.get(values[value], MISSING_CLASS) for value in counts}
        known = sum(count for value, count in counts.items() if codes[value] != MISSING_CLASS)
        self._missing[name] = summary.rows - known
        return Recipe(name, Column(np.int64, classes=classes), codes=codes)


def _family(dtype: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        return dtype
    return "number" if dtype.kind in "biufc" else dtype.kind
