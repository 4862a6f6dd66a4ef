"""What each cell of text looks like: a whole number, a decimal comma, a date, a word."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables.arrays import FLOAT_EXACT, buffers, counted
from lumen_store.converters.tables.messages import CellPlace

_MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n")
_SHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
GROUP_MARKS = " \u00a0\u202f'’"
FEW_WORDS = 5
MANY_CELLS = 2000

_SIGN = "[-+−]?"
_LEAD = rf"{_SIGN}[1-9]\d{{0,2}}"
_POWER = r"[eE](?:-\d+|\+?0*(?:\d\d?|[12]\d\d|30[0-8]))"  # Larger ones would turn into infinity.
_DAY = r"\d{4}-(?:\d\d-\d\d|(?:0?[1-9]|1[0-2])-(?:[12]\d|3[01]|0?[1-9]))"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_TIMES = {"s": r"(?::\d\d)?", "us": r":\d\d\.\d{1,6}", "ns": r":\d\d\.\d{7,9}"}


def _decimal(mark: str, group: str) -> str:
    return (
        rf"{_SIGN}(?:\d*[{mark}]\d+|\d+[{mark}])(?:{_POWER})?"
        rf"|{_LEAD}(?:[{group}{GROUP_MARKS}]\d{{3}})+[{mark}]\d+|{_LEAD}(?:[{group}]\d{{3}}){{2,4}}"
    )


# The first that fits decides.
_PATTERNS = {
    "blank": "",
    "missing": f"(?i:{'|'.join(map(re.escape, _MISSING_WORDS + _SHEET_ERRORS))})",
    "dash": "[-–—−]{1,4}",
    "code": rf"{_SIGN}0\d+(?:[.,]\d+)?|\+\d{{8,}}",  # As numbers, these would lose their zeros or their plus.
    "whole": rf"{_SIGN}\d+|{_LEAD}(?:[{GROUP_MARKS[1:]}]\d{{3}})+",
    "spaced": rf"{_LEAD}(?: \d{{3}})+",
    "float": rf"{_SIGN}(?:\d+{_POWER}|(?i:inf|infinity))",
    "point_or_group": rf"{_LEAD}\.\d{{3}}",
    "comma_or_group": rf"{_LEAD},\d{{3}}",
    "point": _decimal(".", ","),
    "comma": _decimal(",", "."),
    "bool": "(?i:true|false)",
    "iso_D": _DAY,
    **{f"iso_{unit}": rf"{_DAY}[T ]\d\d?:\d\d{rest}" for unit, rest in _TIMES.items()},
    **{f"utc_{u}": rf"{_DAY}[T ]\d\d?:\d\d{rest}(?:Z|[-+]\d\d(?::?\d\d)?)" for u, rest in _TIMES.items()},
    "date": (
        r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
        rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?, \d{{4}})(?:[ T]\d\d?:\d\d.{{0,20}})?"
    ),
    "duration": r"-?PT\d+\.\d+S",  # As a workbook's are written out.
    "amount": r"-?[$€£¥(] ?-?\d[\d.,]*\)?|-?\d[\d.,]*(?:[-%€°]| [^\d\s]{1,5})",
}
_FORM = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()), re.ASCII)
_FORMS = [*_PATTERNS, "long", "unsigned", "huge", "word"]

ABSENT = {"blank", "missing"}
LONG = {"long", "unsigned", "huge"}  # Past what float64, int64 and uint64 hold.
WHOLE = {"whole", "spaced", *LONG}
NUMBERS = {*WHOLE, "float", "point_or_group", "comma_or_group", "point", "comma"}
ISO_DATES = {form for form in _FORMS if form.startswith(("iso_", "utc_"))}

_DAYS = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"]
_DAYS += ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
DATE_FORMATS = [day + clock for day in _DAYS for clock in _CLOCKS]

_UNIT = re.compile(r"[$€£¥] ?|\s?[%€°]$")


def form_of(cell: str) -> str:
    """Return the name of a cell's form."""
    cell = cell.strip()
    match = _FORM.fullmatch(cell)
    form = str(match.lastgroup) if match else "word"
    if form == "whole" and len(cell) > 15:
        digits = re.sub(r"[^-\d]", "", cell.replace("−", "-"))
        value = int(digits[:22])  # With more, it is too large all the same.
        if not -(1 << 63) <= value < 1 << 64:
            return "huge"
        return "unsigned" if value >= 1 << 63 else "long" if abs(value) > FLOAT_EXACT else form
    return form


_cached_form = lru_cache(1 << 12)(form_of)


@dataclass
class Profile:
    """The forms in a column of text.

    Attributes:
        counts: Cells by form.
        first: The first cell of each form, in the order met: where it is, and its text.
        spellings: Distinct cells by form: all that stand for no value, a few odd ones, and many of a column
            that has decimal commas.
        units: The currency, percent and degree signs of amounts; "" for any other kind of amount.
        bare: The forms that amounts have without their signs.
        formats: The date formats that fit every date which is not ISO's, if there is one.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[str, str]] = field(default_factory=dict)
    spellings: dict[str, dict[str, None]] = field(default_factory=dict)
    formats: list[str] | None = None
    units: set[str] = field(default_factory=set)
    bare: Counter[str] = field(default_factory=Counter)

    def add(self, later: "Profile") -> None:
        """Take in the profile of the next rows."""
        self.counts.update(later.counts)
        for form, cell in later.first.items():
            self.first.setdefault(form, cell)
        self.units |= later.units
        self.bare.update(later.bare)
        for form, cells in later.spellings.items():
            kept = self.spellings.setdefault(form, {})
            if len(kept) < MANY_CELLS:
                kept |= cells
        if later.formats is not None:
            known = later.formats if self.formats is None else self.formats
            self.formats = [form for form in known if form in later.formats]

    def count(self, forms: set[str]) -> int:
        """Return how many cells have one of `forms`."""
        return sum(self.counts[form] for form in forms)

    def cells(self, forms: set[str]) -> list[str]:
        """Return the spellings that are known of these forms."""
        return [cell for form, cells in self.spellings.items() if form in forms for cell in cells]

    def without_units(self) -> "Profile":
        """Return the profile that the column has once the signs of its amounts are gone."""
        counts = self.counts + self.bare
        del counts["amount"]
        return replace(self, counts=counts, first=dict.fromkeys(self.bare, self.first["amount"]) | self.first)

    @property
    def is_text(self) -> bool:
        """Whether no further cell can make this anything but text."""
        words = self.count({"word", "amount"})
        return "code" in self.counts or (words > 1000 and words > 0.9 * self.counts.total())


def profile_of(cells: pa.Array, place: CellPlace, date_format: str | None) -> Profile:
    """Return the profile of strings without nulls."""
    profile, firsts = Profile(), dict[str, int]()
    for form, text, count, among in _samples(cells):
        profile.counts[form] += count
        if form not in firsts:
            firsts[form] = pc.index(among, text).as_py()
        if form == "amount":
            sign = _UNIT.search(text.strip())
            bare = form_of(_UNIT.sub("", text.strip(), 1))
            profile.units.add(sign[0].strip() if sign and bare in NUMBERS else "")
            profile.bare[bare] += count
        kept = profile.spellings.setdefault(form, {})
        if form in ("blank", "missing", "dash", "date") or (among is cells and len(kept) <= FEW_WORDS):
            kept[text] = None
    for form, index in sorted(firsts.items(), key=lambda item: item[1]):
        profile.first[form] = place.cell(index, cells[index].as_py()), cells[index].as_py()
    if "comma" in firsts:
        profile.spellings["any"] = dict.fromkeys(pc.unique(cells)[:MANY_CELLS].to_pylist())
    if dates := [date.strip() for date in profile.spellings.pop("date", ())]:
        formats = dict.fromkeys([date_format or DATE_FORMATS[0], *DATE_FORMATS])
        profile.formats = [form for form in formats if all_fit(dates, form)]
    return profile


def all_fit(dates: list[str], form: str) -> bool:
    """Say whether a format reads each of some dates."""
    try:
        return all(datetime.strptime(date, form) for date in dates)
    except ValueError:
        return False


def _samples(cells: pa.Array) -> Iterator[tuple[str, str, int, pa.Array]]:
    """Yield forms, each with a text that has it, its count, and an array that has the text in its rows.

    Most forms show in a cell's shape, where each digit but a leading zero is 9, and a column has few shapes.
    """
    edges, data = buffers(cells)
    digits = data - ord("0") < 10
    follows_digit = np.concatenate(([False], digits))
    follows_digit[edges] = False
    is_masked = digits & (follows_digit[:-1] | (data != ord("0")))
    masked = np.maximum(data, is_masked.view(np.uint8) * np.uint8(ord("9")))
    shapes = pa.Array.from_buffers(cells.type, len(cells), [None, pa.py_buffer(edges), pa.py_buffer(masked)])
    others = []
    for shape, count in counted(shapes).items():
        form = _cached_form(shape) if len(shape) < 64 else "word"  # Longer ones are judged as they are.
        if form in LONG:
            largest = pc.max(cells.filter(pc.equal(shapes, shape))).as_py()
            yield form_of(largest), largest, count, cells
        elif form in NUMBERS or form in ISO_DATES or form == "code":
            yield form, shape, count, shapes
        else:
            others.append(shape)
    if others:
        rest = cells.filter(pc.is_in(shapes, pa.array(others, cells.type)))
        yield from ((form_of(cell), cell, count, cells) for cell, count in counted(rest).items())
