"""Settle the store's columns from a survey and the options."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lumen_store.converters.source import SourceInfo
from lumen_store.converters.tables.arrays import dtype_of
from lumen_store.converters.tables.cells import Plan, Recipe
from lumen_store.converters.tables.classes import MAX_CLASSES, number_classes
from lumen_store.converters.tables.forms import ABSENT, LONG
from lumen_store.converters.tables.messages import Place, option
from lumen_store.converters.tables.options import Choice
from lumen_store.converters.tables.readings import Judge, Reading, Spelling, marks_in, too_long
from lumen_store.converters.tables.survey import Survey
from lumen_store.errors import InputError
from lumen_store.schema import (
    MISSING_CLASS,
    Column,
    dtype_name,
    fixed_shape,
    is_identifier,
    is_variable,
    listing,
)

_FLOAT = np.dtype(np.float64)
_MAX_NOTES = 20


def settle(
    survey: Survey, choice: Choice, where: str, notes: Iterable[str] = (), skipped: int = 0
) -> tuple[Plan, SourceInfo]:
    """Return how to convert the surveyed table, and what the result holds."""
    planner = _Planner(survey, choice, where, list(notes))
    outputs: dict[str, Recipe | list[Recipe]] = {}
    columns = {}
    for output, names in choice.outputs.items():
        if output in choice.packs:
            outputs[output] = recipes = planner.pack(output, names)
            width = sum(int(np.prod(fixed_shape(recipe.column))) for recipe in recipes)
            columns[output] = Column(recipes[0].column.dtype, (width,))
        else:
            outputs[output] = recipe = planner.recipe(names[0])
            columns[output] = recipe.column
    missing = {output: sum(planner.missing[n] for n in names) for output, names in choice.outputs.items()}
    for name in (name.removesuffix(".bytes") for name in columns if name.endswith(".bytes")):
        if f"{name}.path" in columns:
            planner.notes.append(
                f"{name!r} holds files. If they are images, "
                "encoded=True (--encoded) or size= (--size) makes one column of it."
            )
    told = list(dict.fromkeys(planner.notes))
    if len(told) > _MAX_NOTES:
        told[_MAX_NOTES:] = [f"{len(told) - _MAX_NOTES:,} more notes on columns are left out."]
    missing = {name: count for name, count in missing.items() if count}
    return Plan(outputs), SourceInfo(columns, survey.rows + skipped, missing=missing, notes=told)


class _Planner:
    def __init__(self, survey: Survey, choice: Choice, where: str, notes: list[str]) -> None:
        self.survey, self.choice, self.where, self.notes = survey, choice, where, notes
        self.missing: dict[str, int] = {}
        texts = [name for name in choice.inputs if choice.dtypes.get(name) not in (str, bytes)]
        self.marks = marks_in(survey.columns[name].profile for name in texts)

    def pack(self, output: str, names: list[str]) -> list[Recipe]:
        recipes = [self.recipe(name, packed=True) for name in names]
        for recipe in recipes:
            if is_variable(recipe.column) or recipe.column.dtype.kind in "Mm":
                raise InputError(
                    f"{self.where}: pack (--pack) joins numbers into {output!r}, but column {recipe.name!r} "
                    f"is {recipe.column}. Leave it out of the pack; if it holds amounts, pass "
                    f"{option('dtypes', {recipe.name: 'float64'})}; or if it holds classes, "
                    f"{option('categorical', [recipe.name])}."
                )
        dtype = np.result_type(*{recipe.column.dtype for recipe in recipes})
        for name, recipe in zip(names, recipes, strict=True):
            summary = self.survey.columns[name]
            spelled = (cell for form, (cell, _) in summary.profile.first.items() if form in LONG)
            long = summary.long or next(spelled, None)
            if long and dtype.kind == "f" and recipe.column.dtype.kind in "iu":
                raise too_long(long, output)
        self.notes.append(f"{output!r} is made of {listing(names)}.")
        if identifiers := [name for name in names if is_identifier(name)]:
            self.notes.append(
                f"{listing(identifiers)} in {output!r} may only number the rows; a model can learn that."
            )
        if coded := [recipe.name for recipe in recipes if recipe.column.classes]:
            self.notes.append(
                f"In {output!r}, {listing(coded)} is only a class's number, or -1. For one-hot, keep it apart."
            )
        return [replace(recipe, column=Column(dtype, recipe.column.shape)) for recipe in recipes]

    def recipe(self, name: str, *, packed: bool = False) -> Recipe:
        summary, wanted = self.survey.columns[name], self.choice.dtypes.get(name)
        textual = wanted is str or (wanted is bytes and summary.dtype is not bytes)
        self.missing[name] = summary.missing
        categorical = name in self.choice.categorical
        has_classes = categorical or (name == self.choice.label and (wanted is None or wanted is str))
        if summary.conflict and (has_classes or not textual):
            raise InputError(summary.conflict)
        dtype, reading = summary.dtype, None
        if dtype is str and not textual:
            reading = self._reading(name, None if has_classes else wanted, has_classes, packed)
        if reading:
            dtype = dtype_of(reading.kind)
            self.missing[name] += summary.profile.counts["missing"]
        if has_classes and (recipe := self._classes(name, reading, categorical)):
            return recipe
        if dtype is object and wanted is None:
            self.notes.append(
                f"Column {name!r} holds lists of text or of objects, and is stored as JSON text."
            )
        if textual or (wanted is None and dtype in (str, bytes, object)):
            kept = wanted or (bytes if dtype is bytes else str)
            return Recipe(name, Column(kept), textual=textual or dtype is object)
        if wanted is None:
            wanted = self._holder(name, dtype, reading)
        elif dtype is not None and _family(dtype) != _family(wanted):
            raise InputError(
                f"{summary.first} can't become {dtype_name(Column(wanted))}, as dtypes (--dtypes) asks."
            )
        if summary.zoned:
            self.notes.append(f"Column {name!r} has a time zone, and is stored in UTC.")
        shape = [least if least == most else None for least, most in summary.lengths]
        return Recipe(name, Column(wanted, shape), reading)

    def _reading(self, name: str, wanted: Any, has_classes: bool, packed: bool) -> Reading | None:
        summary = self.survey.columns[name]
        spelling = Spelling(("numbers",)) if summary.decimals else self.survey.spelling
        if packed and wanted is None and set(summary.profile.counts) <= ABSENT:
            wanted = _FLOAT
        return Judge(name, summary.profile, spelling, wanted, has_classes, self.marks, self.notes).reading()

    def _holder(self, name: str, dtype: Any, reading: Reading | None) -> Any:
        """Return the type that holds a column's values and its missing ones."""
        summary = self.survey.columns[name]
        if dtype is None or (dtype.kind in "biu" and (summary.gaps or (reading and reading.absent))):
            dtype = _FLOAT
        if summary.long and dtype.kind == "f":
            raise too_long(summary.long, name)
        return dtype

    def _classes(self, name: str, reading: Reading | None, categorical: bool) -> Recipe | None:
        """Return a column with classes, or `None` for a label that is a measurement or an array."""
        summary, where = self.survey.columns[name], f"{self.where}: column {name!r}"
        counts = summary.counts
        values = {value: value for value in counts or ()}
        if reading and counts:
            read = reading.read(
                pa.array(list(counts)), Place(self.where, np.zeros(len(counts), np.int64), name)
            )
            values = dict(zip(counts, read.to_pylist(), strict=True))
        floats = _family(dtype_of(reading.kind) if reading else summary.dtype) == "number" and (
            counts is None or any(isinstance(v, float) and v % 1 > 0 for v in values.values())
        )
        if summary.lengths or summary.dtype in (object, bytes) or (floats and not categorical):
            if categorical:
                raise InputError(
                    f"{where} can't have classes, since its cells are not single names or numbers."
                )
            advice = f" For classes, pass {option('categorical', [name])}." * (floats and not summary.lengths)
            self.notes.append(f"The label {name!r} does not hold classes, and keeps its values.{advice}")
            return None
        if counts is None:
            raise InputError(f"{where} has more than {MAX_CLASSES:,} distinct values, the limit for classes.")
        if summary.long and summary.dtype.kind == "f":
            raise too_long(summary.long, name)
        totals: Counter[Any] = Counter()
        for value, count in counts.items():
            if values[value] is not None:
                # As names, 1.1 and 1.10 differ.
                values[value] = value if floats else values[value]
                totals[values[value]] += count
        classes, numbers = number_classes(totals, where, self.survey.options.ignore_case, self.notes)
        codes = {value: numbers.get(values[value], MISSING_CLASS) for value in counts}
        known = sum(count for value, count in counts.items() if codes[value] != MISSING_CLASS)
        self.missing[name] = summary.rows - known
        return Recipe(name, Column(np.int64, classes=classes), codes=codes)


def _family(dtype: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        return dtype
    return "number" if dtype.kind in "biufc" else dtype.kind
