"""Settle the store's columns from a survey and the options."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.options import spelled
from lumen_store.converters.source import SourceInfo
from lumen_store.converters.tables.arrays import dtype_of
from lumen_store.converters.tables.cells import ColumnRecipe, TablePlan
from lumen_store.converters.tables.choice import Choice
from lumen_store.converters.tables.classes import in_declared_order, number_classes
from lumen_store.converters.tables.forms import ABSENT, FEW_WORDS, LONG, NUMBERS
from lumen_store.converters.tables.messages import Remarks
from lumen_store.converters.tables.readings import MARKS, Judge, Reading, Role, Spelling, too_long
from lumen_store.converters.tables.survey import Survey
from lumen_store.core.classes import OWN_NUMBERS, caseless, own_numbers
from lumen_store.core.errors import InputError
from lumen_store.core.schema import MISSING_CLASS, Column, Meaning, is_variable, listing, with_meaning
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import DType
from lumen_store.storage.codecs import checksum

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

    def settle(self) -> tuple[TablePlan, SourceInfo]:
        """Return how to convert the columns that are not at fault, and what the result holds."""
        choice, summaries = self.choice, self.survey.columns
        self._missing = {name: summaries[name].missing for name in choice.inputs}
        profiles = [summaries[n].profile for n in choice.inputs if choice.dtypes.get(n) not in (str, bytes)]
        numeric = [p for p in profiles if p.count(NUMBERS | ABSENT | {"dash"}) == p.counts.total()]
        self._marks = [mark for p in numeric for mark, form in MARKS.items() if form in p.counts]
        outputs: dict[str, ColumnRecipe | list[ColumnRecipe]] = {}
        columns = {}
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
            if output.endswith(".bytes") and f"{output[:-6]}.path" in choice.outputs:
                advice = f"{spelled('encoded', True)} or {spelled('size')} makes one column of it"
                self._note(f"{output[:-6]!r} holds files. If they are images, {advice}.")
        missing = {output: sum(self._missing[n] for n in names) for output, names in choice.outputs.items()}
        missing = {name: count for name, count in missing.items() if count}
        return TablePlan(outputs), SourceInfo(columns, self.survey.inputs, missing=missing)

    def _note(self, text: str) -> None:
        self.remarks.notes.append(text)

    def _pack(self, output: str, recipes: list[ColumnRecipe]) -> tuple[Column, list[ColumnRecipe]]:
        for recipe in recipes:
            if is_variable(recipe.column) or recipe.column.dtype.kind in "Mm":
                self.faults[recipe.name] = self._no_member(recipe, output)
        recipes = [recipe for recipe in recipes if recipe.name not in self.faults]
        dtype = np.result_type(bool, *{recipe.column.dtype for recipe in recipes})
        names = [recipe.name for recipe in recipes]
        for recipe in recipes:
            summary = self.survey.columns[recipe.name]
            long = [
                summary.long,
                *(cell for form, (cell, _) in summary.profile.first.items() if form in LONG),
            ]
            if any(long) and dtype.kind == "f" and recipe.column.dtype.kind in "iu":
                self.faults[recipe.name] = str(too_long(next(filter(None, long)), output, packed=True))
        self._note(f"{output!r} is made of {listing(names)}.")
        if coded := [recipe.name for recipe in recipes if recipe.column.classes]:
            advice = "For one-hot, keep it apart."
            self._note(f"In {output!r}, {listing(coded)} is only a class's number, or -1. {advice}")
        width = sum(math.prod(size or 0 for size in recipe.column.shape) for recipe in recipes)
        classes = sorted((caseless(one.name), one.column.classes) for one in recipes if one.column.classes)
        meaning = Meaning(tuple(names), f"{checksum(repr(classes).encode()):08x}" if classes else "")
        return with_meaning(Column(dtype, width), meaning), [
            replace(one, column=Column(dtype, one.column.shape)) for one in recipes
        ]

    def _no_member(self, recipe: ColumnRecipe, output: str) -> str:
        name, advice = recipe.name, ["Leave it out of the pack"]
        if self.survey.columns[name].profile.count({"amount", "code", *NUMBERS}):
            advice.append(f"if it holds amounts, pass {spelled('dtypes', {name: 'float64'})}")
        if not recipe.column.shape:
            advice.append(f"if it holds classes, pass {spelled('categorical', [name])}")
        problem = f"{spelled('pack')} joins numbers into {output!r}, but column {name!r} is {recipe.column}"
        return f"{self.where}: {problem}. {'; or '.join(advice)}."

    def _recipe(self, name: str, role: Role) -> ColumnRecipe:
        summary, wanted = self.survey.columns[name], self.choice.dtypes.get(name)
        if name in self.named and wanted is None and _family(summary.dtype) in ("number", None):
            self._missing[name] += summary.negative
            return ColumnRecipe(name, Column(np.int64, summary.shape, classes=self.named[name]))
        categorical = name in self.choice.categorical
        is_label = name == self.choice.label and (wanted is None or wanted is str)
        has_classes = categorical or is_label
        reading = None
        if summary.dtype is str and wanted not in (str, bytes):
            reading = (
                self._reading(name, None, "classes") if has_classes else self._reading(name, wanted, role)
            )
        if reading:
            self._missing[name] += summary.profile.count({"missing", "dash"})
        elif is_label and not categorical and wanted is None:
            self._refuse_stray_cells(name)
        if has_classes and (recipe := self._classes(name, reading, categorical)):
            return replace(recipe, textual=name in self.survey.mixed)
        if has_classes and reading:  # It is a measurement after all.
            reading = self._reading(name, wanted, role)
        return self._without_classes(name, reading)

    def _without_classes(self, name: str, reading: Reading | None) -> ColumnRecipe:
        summary, wanted = self.survey.columns[name], self.choice.dtypes.get(name)
        dtype = dtype_of(reading.kind) if reading else summary.dtype
        textual = wanted is str or (wanted is bytes and summary.dtype is not bytes)
        mixed = name in self.survey.mixed
        if dtype is object and wanted is None:
            self._note(f"Column {name!r} holds lists of text or of objects, and is stored as JSON text.")
        if textual or (wanted is None and dtype in (str, bytes, object)):
            kept = wanted or (bytes if dtype is bytes else str)
            return ColumnRecipe(name, Column(kept), textual=textual or mixed or dtype is object)
        if wanted is None:
            gaps = summary.gaps or (reading and reading.absent)
            wanted = _FLOAT if dtype is None or (dtype.kind in "biu" and gaps) else dtype
            if summary.long and wanted.kind == "f":
                raise too_long(summary.long, name)
        elif dtype is not None and _family(dtype) != _family(wanted):
            raise InputError(f"{summary.first} can't become {wanted}, as {spelled('dtypes')} asks.")
        if "zoned" in summary.traits:
            self._note(f"Column {name!r} has a time zone, and is stored in UTC.")
        return ColumnRecipe(name, Column(wanted, summary.shape), reading, textual=mixed)

    def _reading(self, name: str, wanted: DType | None, role: Role) -> Reading | None:
        survey, summary = self.survey, self.survey.columns[name]
        mixed = name in survey.mixed
        warnings = self.remarks.warnings
        warned = len(warnings)
        spelling = Spelling(("numbers", "dates")) if mixed or "decimal" in summary.traits else survey.spelling
        if role == "pack" and wanted is None and set(summary.profile.counts) <= ABSENT:
            wanted = _FLOAT
        spelling = replace(spelling, date_format=survey.wishes.date_format, marks=self._marks)
        reading = Judge(name, summary.profile, spelling, wanted, role, self.remarks).reading()
        if role == "classes":  # Text is what a class is named by.
            del warnings[warned:]
        elif mixed and reading:
            self._note(f"Column {name!r} has values of several types, and is read as in a CSV file.")
        elif mixed and len(warnings) == warned:
            cells = listing(text[:40] for _, text in summary.profile.first.values() if text)
            warnings.append(f"{self.where}: no type holds column {name!r} ({cells}), so it is kept as text.")
        return reading

    def _refuse_stray_cells(self, name: str) -> None:
        """Refuse a label that is mostly numbers. As text, they would all become classes, and lose their values."""
        profile = self.survey.columns[name].profile
        others = set(profile.counts) - NUMBERS - ABSENT - {"code", "huge"}
        if others and profile.count(NUMBERS) > profile.count(others):
            first = next(cell for form, (cell, _) in profile.first.items() if form in others)
            texts = [text for form, (_, text) in profile.first.items() if form in others]
            cells = list(dict.fromkeys(texts + profile.cells(others)))[:FEW_WORDS]
            raise InputError(
                f"{first} is not a number, as most of the label's values are. Correct such cells, or call them missing "
                f"with {spelled('missing', cells)}. If all values are names of classes, pass "
                f"{spelled('categorical', [name])}."
            )

    def _classes(self, name: str, reading: Reading | None, categorical: bool) -> ColumnRecipe | None:
        """Return a column with classes, or `None` for a label that is a measurement or an array."""
        summary, where = self.survey.columns[name], f"{self.where}: column {name!r}"
        counts = summary.counts
        values: dict[Hashable, Any] = {value: value for value in counts or ()}
        if reading and counts:
            with suppress(ValueError):  # A day that no calendar has is still a name.
                values = dict(zip(counts, reading.values(pa.array(list(counts))).to_pylist(), strict=True))
        dtype = dtype_of(reading.kind) if reading else summary.dtype
        is_number = _family(dtype) == "number"
        fractions = is_number and any(isinstance(value, float) and value % 1 > 0 for value in values.values())
        if summary.lengths or summary.dtype in (object, bytes):
            if categorical:
                raise InputError(f"{where} can't have classes, since its cells are not names or numbers.")
            self._note(f"The label {name!r} does not hold classes, and keeps its values.")
            return None
        # Wells of a plate, such as 1E2 and 10E1, only look like powers of ten.
        has_powers = "float" in summary.profile.counts
        powers = [values[cell] for cell in values if has_powers and re.fullmatch(r"\d+E\d+", str(cell))]
        are_codes = is_number and len(set(powers)) < len(powers)
        if is_number and not (categorical or are_codes):
            return self._own_numbers(name, values if counts is not None else None, dtype)
        if counts is None:
            raise InputError(
                f"{where} has more than {SIZES.most_classes:,} distinct values, the limit for classes."
            )
        if summary.long and summary.dtype.kind == "f":
            raise too_long(summary.long, name)
        totals: Counter[Hashable] = Counter()
        for value, count in counts.items():
            if values[value] is not None:
                values[value] = (
                    value if fractions or are_codes else values[value]
                )  # As names, 1.1 and 1.10 differ.
                totals[values[value]] += count
        ignore_case, intervals = self.survey.wishes.ignore_case, "intervals" in summary.traits
        classes, numbers = number_classes(totals, where, ignore_case, self.remarks.notes, intervals=intervals)
        if summary.order:
            classes, numbers = in_declared_order(classes, numbers, summary.order)
        return self._coded(
            name, classes, {value: numbers.get(values[value], MISSING_CLASS) for value in counts}
        )

    def _own_numbers(
        self, name: str, values: Mapping[Hashable, float | None] | None, dtype: DType
    ) -> ColumnRecipe | None:
        """Return a label whose classes are its values, given the number that each cell stands for, if it can be one."""
        numbers = {cell: one for cell, one in (values or {}).items() if one is not None and one == one}
        are_whole = values is not None and all(one % 1 == 0 for one in numbers.values())
        classes = own_numbers(map(int, numbers.values())) if are_whole else None
        if classes is None:
            self._note(
                f"The label {name!r} keeps its values, and has no classes, since not all are whole numbers from 0 to "
                f"{OWN_NUMBERS - 1}. For classes, pass {spelled('categorical', [name])}."
            )
            return None
        classes = ["False", "True"] if dtype.kind == "b" else classes
        return self._coded(name, classes, {cell: int(one) for cell, one in numbers.items()})

    def _coded(self, name: str, classes: list[str], codes: Mapping[Hashable, int]) -> ColumnRecipe:
        summary = self.survey.columns[name]
        counts = summary.counts or Counter()
        known = sum(
            count for value, count in counts.items() if codes.get(value, MISSING_CLASS) != MISSING_CLASS
        )
        self._missing[name] = summary.rows - known
        return ColumnRecipe(name, Column(np.int64, classes=classes), codes=codes)


def _family(dtype: object) -> object:
    if not isinstance(dtype, np.dtype):
        return dtype
    return "number" if dtype.kind in "biufc" else dtype.kind
