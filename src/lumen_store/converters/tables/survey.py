"""The first pass: what all the values of each column are like."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables import arrays
from lumen_store.converters.tables.arrays import FLOAT_EXACT, TableBlock, dtype_of, row_of, unnest
from lumen_store.converters.tables.choice import Wishes
from lumen_store.converters.tables.forms import Profile, profile_of
from lumen_store.converters.tables.messages import CellPlace
from lumen_store.converters.tables.readings import Spelling
from lumen_store.core.classes import class_name
from lumen_store.core.errors import FormatError
from lumen_store.core.limits import MAX_CELL_BYTES, MAX_COLUMNS
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Index


@dataclass
class Summary:
    """What is known of one column.

    Attributes:
        dtype: The type of its innermost values: as `dtype_of` gives it, or `None` if all are null.
        first: Its first cell that has a value.
        lengths: The shortest and the longest list at each depth.
        missing: Its cells, and values in lists, that are null, NaN or empty text.
        gaps: Whether an innermost value is null.
        negative: Its whole numbers below zero.
        long: Its first whole number that a float would round.
        counts: Its distinct values, where classes may be wanted and there are not too many.
        profile: The forms of its text, where that may be more than text.
        order: The categories that it declares in order.
        traits: What else is true of it: "decimal", "zoned", "intervals", or "mixed" if it has several types.
    """

    rows: int = 0
    dtype: Any = None
    first: str = ""
    lengths: list[tuple[int, int]] = field(default_factory=list)
    missing: int = 0
    gaps: bool = False
    negative: int = 0
    long: str | None = None
    counts: Counter[Hashable] | None = field(default_factory=Counter)
    profile: Profile = field(default_factory=Profile)
    order: dict[str, None] = field(default_factory=dict)
    traits: set[str] = field(default_factory=set)

    @property
    def shape(self) -> list[int | None]:
        """That of its cells."""
        return [least if least == most else None for least, most in self.lengths]

    def add(self, later: "Summary") -> None:
        """Take in the summary of the next rows."""
        self.negative += later.negative
        shallow, deep = sorted((self, later), key=lambda summary: len(summary.lengths))
        uneven = len(shallow.lengths) < len(deep.lengths)
        if not self._widen(later) or (uneven and shallow.first and self.dtype is not object):
            self.traits.add("mixed")
        # Where the other part has lists, this part's nulls are empty lists.
        empty = [(0, 0)] if shallow.gaps and uneven else []
        self.gaps = deep.gaps or (shallow.gaps and not empty)
        pairs = zip_longest(deep.lengths, shallow.lengths + empty)
        self.lengths = [(min(a[0], b[0]), max(a[1], b[1])) if b else a for a, b in pairs]
        self.rows += later.rows
        self.missing += later.missing
        self.first, self.long = self.first or later.first, self.long or later.long
        self.order |= later.order
        self.traits |= later.traits
        if self.counts is not None and later.counts is not None:
            self.counts.update(later.counts)
        if later.counts is None or len(self.counts or ()) > SIZES.most_classes:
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
        if (len(kinds) > 1 and not kinds <= set("iuf")) or "zoned" in self.traits ^ later.traits:
            return False
        self.dtype = np.result_type(ours, theirs)
        if kinds == {"i", "u"} and self.dtype.kind == "f" and not self.negative:
            self.dtype = np.dtype(np.uint64)
        return True


@dataclass
class Survey:
    """The summaries of a table's columns. `measure` may run on any thread; `add` takes blocks in order.

    Attributes:
        mixed: The columns that an earlier survey found to have several types. They are measured as text.
        used: The columns to measure, or none for all.
        inputs: The rows, and those that were left out.
    """

    wishes: Wishes
    spelling: Spelling
    mixed: Collection[str]
    used: Collection[str]
    rows: int = 0
    inputs: int = 0
    columns: dict[str, Summary] = field(default_factory=dict)
    _roles: dict[str, tuple[bool, bool]] = field(default_factory=dict)

    def measure(self, block: TableBlock) -> dict[str, Summary]:
        """Return the summaries of one block."""
        names = [name for name in block.columns if name in self.used or not self.used]
        return {name: self._summary(block.columns[name], replace(block.place, column=name)) for name in names}

    def add(self, summaries: Mapping[str, Summary], block: TableBlock) -> None:
        """Take in the next block. A column that a block lacks is null there."""
        self.rows += len(block.place.rows)
        self.inputs += len(block.place.rows) + sum(block.skipped.values())
        for name in {**self.columns, **summaries}:
            known, later = self.columns.setdefault(name, Summary()), summaries.get(name) or Summary()
            if absent := self.rows - known.rows - later.rows:
                known.add(Summary(absent, missing=absent, gaps=True))
            known.add(later)
            if self._needs_forms(name):
                known.profile.add(later.profile)
        require_few_columns(len(self.columns), block.place.source)

    def _role(self, name: str) -> tuple[bool, bool]:
        if name not in self._roles:
            self._roles[name] = self.wishes.may_have_classes(name), self.wishes.may_be_cast(name)
        return self._roles[name]

    def _needs_forms(self, name: str) -> bool:
        return self._role(name)[1] or name not in self.columns or not self.columns[name].profile.is_text

    def _summary(self, array: pa.Array, place: CellPlace) -> Summary:
        array = arrays.as_text(array, place) if place.column in self.mixed else array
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
        traits = {"zoned": getattr(values.type, "tz", None), "decimal": pa.types.is_decimal(array.type)}
        summary.traits = {name for name, holds in traits.items() if holds}
        summary.traits.add(getattr(array.type, "type_name", ""))  # That of the text in `arrays`.
        if getattr(array.type, "ordered", False):
            summary.order = dict.fromkeys(map(class_name, unnest(array.dictionary)[0].to_pylist()))
        has_classes, is_cast = self._role(place.column)
        if dtype is object or "json" in summary.traits or (lengths and dtype in (str, bytes)):
            summary.dtype, summary.missing = object, array.null_count
            return summary
        if dtype is str:
            values = values.fill_null("") if values.null_count else values
            summary.missing = len(values) - int(np.count_nonzero(np.diff(arrays.buffers(values)[0])))
            is_read = self.spelling.infers or is_cast or traits["decimal"] or place.column in self.mixed
            if is_read and self._needs_forms(place.column):
                summary.profile = profile_of(values, place, self.wishes.date_format)
        elif dtype is not bytes:
            _measure_numbers(summary, values, lengths, place)
        if has_classes and not lengths and self.columns.get(place.column, summary).counts is not None:
            summary.counts = Counter(arrays.counted(values.drop_null()))
        return summary


def _shown(array: pa.Array, index: int, place: CellPlace) -> str:
    # Some times have no Python value, and a nested cell can be very large.
    simple = dtype_of(array.type) in (str, np.int64, np.float64)
    return place.cell(index, array[index].as_py()) if simple else f"{place.at(index)}: a {array.type}"


def _measure_numbers(summary: Summary, values: pa.Array, lengths: list[Index], place: CellPlace) -> None:
    if summary.dtype.kind == "f":
        summary.missing += int(np.isnan(values.drop_null().to_numpy()).sum())
    elif summary.dtype.kind in "iu" and len(values):
        numbers = values.fill_null(0).to_numpy()
        summary.negative = int(np.count_nonzero(numbers < 0))
        long = (numbers > FLOAT_EXACT) | (numbers < -FLOAT_EXACT)
        if long.any():
            index = int(long.argmax())
            summary.long = place.cell(row_of(index, lengths), numbers[index])


def require_few_columns(count: int, source: str) -> None:
    """Refuse a table that is wider than a store can be."""
    if count > MAX_COLUMNS:
        raise FormatError(
            f"{source} has {count:,} columns or more; the limit is {MAX_COLUMNS:,}. "
            f"Save it with lists in place of columns, or as a .npy array."
        )
