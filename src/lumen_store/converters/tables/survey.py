"""The first pass: what all the values of each column are like."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables.arrays import FLOAT_EXACT, Arrow, buffers, dtype_of, row_of, unnest
from lumen_store.converters.tables.classes import MAX_CLASSES
from lumen_store.converters.tables.forms import Profile, profile_of
from lumen_store.converters.tables.messages import Place, keep_as_text
from lumen_store.converters.tables.options import Options
from lumen_store.converters.tables.readings import Spelling
from lumen_store.errors import FormatError
from lumen_store.limits import MAX_CELL_BYTES, MAX_COLUMNS
from lumen_store.spans import Index


@dataclass
class Summary:
    """What is known of one column.

    Attributes:
        dtype: The type of its innermost values: as `dtype_of` gives it, or `None` if all are null.
        first: Its first cell that has a value.
        lengths: The shortest and the longest list at each depth.
        missing: Its cells, and values in lists, that are null, NaN or empty text.
        gaps: Whether an innermost value is null.
        negative: Whether it has a whole number below zero.
        long: Its first whole number that a float would round.
        counts: Its distinct values, where classes may be wanted and there are not too many.
        profile: The forms of its text, where that may be more than text.
        decimals: Whether its text stands for exact decimal numbers.
        zoned: Whether it has times with a zone.
        conflict: Why its values can share no type but text.
    """

    rows: int = 0
    dtype: Any = None
    first: str = ""
    lengths: list[tuple[int, int]] = field(default_factory=list)
    missing: int = 0
    gaps: bool = False
    negative: bool = False
    long: str | None = None
    counts: Counter[Any] | None = field(default_factory=Counter)
    profile: Profile = field(default_factory=Profile)
    decimals: bool = False
    zoned: bool = False
    conflict: str | None = None

    def add(self, later: "Summary", name: str) -> None:
        """Take in the summary of the next rows."""
        self.conflict = self.conflict or later.conflict
        self.negative |= later.negative
        shallow, deep = sorted((self, later), key=lambda summary: len(summary.lengths))
        uneven = len(shallow.lengths) < len(deep.lengths)
        if not self._widen(later) or (uneven and shallow.first and self.dtype is not object):
            self.conflict = self.conflict or (
                f"{later.first} is not of the same kind as the column's first value ({self.first}). "
                f"Correct it, or {keep_as_text(name)}."
            )
        # Where the other part has lists, this part's nulls are empty lists.
        empty = [(0, 0)] * (shallow.gaps and uneven)
        self.gaps = deep.gaps or (shallow.gaps and not empty)
        pairs = zip_longest(deep.lengths, shallow.lengths + empty)
        self.lengths = [(min(a[0], b[0]), max(a[1], b[1])) if b else a for a, b in pairs]
        self.rows += later.rows
        self.missing += later.missing
        self.first, self.long = self.first or later.first, self.long or later.long
        self.decimals |= later.decimals
        self.zoned |= later.zoned
        if self.counts is not None and later.counts is not None:
            self.counts.update(later.counts)
        if later.counts is None or len(self.counts or ()) > MAX_CLASSES:
            self.counts = None

    def _widen(self, later: "Summary") -> bool:
        ours, theirs = self.dtype, later.dtype
        if ours is None or theirs is None:
            self.dtype = theirs if ours is None else ours
            return True
        if not (isinstance(ours, np.dtype) and isinstance(theirs, np.dtype)):
            if object in (ours, theirs):
                self.dtype = object
            return ours is theirs
        kinds = {ours.kind, theirs.kind}
        if (len(kinds) > 1 and not kinds <= set("iuf")) or self.zoned != later.zoned:
            return False
        self.dtype = np.result_type(ours, theirs)
        if kinds == {"i", "u"} and self.dtype.kind == "f" and not self.negative:
            self.dtype = np.dtype(np.uint64)
        return True


class Survey:
    """The summaries of a table's columns. `measure` may run on any thread; `add` takes blocks in order."""

    def __init__(self, options: Options, spelling: Spelling) -> None:
        self.options, self.spelling = options, spelling
        self.rows = 0
        self.columns: dict[str, Summary] = {}
        self._roles: dict[str, tuple[bool, bool]] = {}

    def measure(self, columns: Mapping[str, Arrow], place: Place) -> dict[str, Summary]:
        """Return the summaries of one block."""
        return {name: self._summary(array, replace(place, column=name)) for name, array in columns.items()}

    def add(self, summaries: Mapping[str, Summary], place: Place) -> None:
        """Take in the next block. A column that a block lacks is null there."""
        total = self.rows + len(place.rows)
        for name in {**self.columns, **summaries}:
            known, block = self.columns.setdefault(name, Summary()), summaries.get(name, Summary())
            if absent := total - known.rows - block.rows:
                known.add(Summary(absent, missing=absent, gaps=True), name)
            known.add(block, name)
            if self._needs_forms(name):
                known.profile.add(block.profile)
        self.rows = total
        require_few_columns(len(self.columns), place.source)

    def _role(self, name: str) -> tuple[bool, bool]:
        if name not in self._roles:
            self._roles[name] = self.options.may_have_classes(name), self.options.may_be_cast(name)
        return self._roles[name]

    def _needs_forms(self, name: str) -> bool:
        return self._role(name)[1] or name not in self.columns or not self.columns[name].profile.is_text

    def _summary(self, array: Arrow, place: Place) -> Summary:
        values, lengths = unnest(array)
        summary = Summary(len(array), missing=values.null_count, gaps=values.null_count > 0)
        summary.lengths = [(int(n.min(initial=MAX_CELL_BYTES)), int(n.max(initial=0))) for n in lengths]
        summary.missing += array.null_count if lengths else 0
        if values.null_count < len(values):
            index = row_of(pc.index(values.is_valid(), True).as_py() if values.null_count else 0, lengths)
            summary.first = _shown(array, index, place)
        if pa.types.is_null(values.type):
            return summary
        summary.dtype = dtype = dtype_of(values.type)
        summary.zoned = getattr(values.type, "tz", None) is not None
        has_classes, is_cast = self._role(place.column)
        if dtype is object or (lengths and dtype in (str, bytes)):
            summary.dtype, summary.missing = object, array.null_count
            return summary
        if dtype is str:
            summary.decimals = pa.types.is_decimal(array.type)
            values = values.fill_null("") if values.null_count else values
            summary.missing = len(values) - int(np.count_nonzero(np.diff(buffers(values)[0])))
            if (self.spelling.infers or is_cast or summary.decimals) and self._needs_forms(place.column):
                summary.profile = profile_of(values, place, self.spelling.date_format)
        elif dtype is not bytes:
            _measure_numbers(summary, values, lengths, place)
        if has_classes and not lengths and self.columns.get(place.column, summary).counts is not None:
            distinct, counts = pc.value_counts(values.drop_null()).flatten()
            summary.counts = Counter(dict(zip(distinct.to_pylist(), counts.to_pylist(), strict=True)))
        return summary


def _shown(array: Arrow, index: int, place: Place) -> str:
    # Some times have no Python value, and a nested cell can be very large.
    simple = (
        dtype_of(array.type) is str or pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    )
    return place.cell(index, array[index].as_py()) if simple else f"{place.at(index)}: a {array.type}"


def _measure_numbers(summary: Summary, values: Arrow, lengths: list[Index], place: Place) -> None:
    if summary.dtype.kind == "f":
        summary.missing += int(np.isnan(values.drop_null().to_numpy()).sum())
    elif summary.dtype.kind in "iu" and len(values):
        numbers = values.fill_null(0).to_numpy()
        summary.negative = bool(numbers.min() < 0)
        if (long := (numbers > FLOAT_EXACT) | (numbers < -FLOAT_EXACT)).any():
            index = int(long.argmax())
            summary.long = place.cell(row_of(index, lengths), numbers[index])


def require_few_columns(count: int, source: str) -> None:
    """Refuse a table that is wider than a store can be."""
    if count > MAX_COLUMNS:
        raise FormatError(
            f"{source} has {count:,} columns or more; the limit is {MAX_COLUMNS:,}. "
            f"Save it with lists in place of columns, or as a .npy array."
        )
