"""What each cell of text looks like: a whole number, a decimal comma, a date, a word."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables.arrays import FLOAT_EXACT, Arrow, buffers
from lumen_store.converters.tables.messages import Place
from lumen_store.spans import Array

_MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "?", "\\n")
GROUP_MARKS = " \u00a0\u202f'’"
FEW_WORDS = 5

_SIGN = "[-+−]?"
_LEAD = rf"{_SIGN}[1-9]\d{{0,2}}"
_POWER = r"[eE](?:-\d+|\+?0*(?:\d\d?|[12]\d\d|30[0-8]))"  # Larger ones would turn into infinity.
_DAY = r"\d{4}-\d\d-\d\d"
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
    "missing": f"(?i:{'|'.join(map(re.escape, _MISSING_WORDS))})",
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
    **{f"iso_{unit}": rf"{_DAY}[T ]\d\d:\d\d{rest}" for unit, rest in _TIMES.items()},
    **{f"utc_{u}": rf"{_DAY}[T ]\d\d:\d\d{rest}(?:Z|[-+]\d\d(?::?\d\d)?)" for u, rest in _TIMES.items()},
    "date": (
        r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
        rf"|\d\d?[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d\d?, \d{{4}})(?:[ T]\d\d?:\d\d.{{0,20}})?"
    ),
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

_HEAD = 8
_UNIT = re.compile(r"[$€£¥] ?|\s?[%€°]$")


def form_of(cell: str) -> str:
    """Return the name of a cell's form."""
    match = _FORM.fullmatch(cell := cell.strip())
    form = str(match.lastgroup) if match else "word"
    if form == "whole" and len(cell) > 15:
        digits = re.sub(r"[^-\d]", "", cell.replace("−", "-"))
        if len(digits) > 20 or not -(1 << 63) <= (value := int(digits)) < 1 << 64:
            return "huge"
        return "unsigned" if value >= 1 << 63 else "long" if abs(value) > FLOAT_EXACT else form
    return form


@dataclass
class Profile:
    """The forms in a column of text.

    Attributes:
        counts: Cells by form.
        first: The first cell of each form, in the order met: where it is, and its text.
        absent: The distinct cells that stand for no value.
        words: Some of the distinct cells that are no value, enough to tell a few from many.
        units: The currency, percent and degree signs of amounts; "" for any other kind of amount.
        bare: The forms that amounts have without their signs.
        formats: The date formats that fit every date which is not ISO's, if there is one.
    """

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[str, str]] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    formats: list[str] | None = None
    units: set[str] = field(default_factory=set)
    bare: Counter[str] = field(default_factory=Counter)

    def add(self, later: "Profile") -> None:
        """Take in the profile of the next rows."""
        self.counts.update(later.counts)
        for form, cell in later.first.items():
            self.first.setdefault(form, cell)
        self.absent |= later.absent
        self.units |= later.units
        self.bare.update(later.bare)
        if len(self.words) <= FEW_WORDS:
            self.words |= later.words
        if later.formats is not None:
            known = later.formats if self.formats is None else self.formats
            self.formats = [form for form in known if form in later.formats]

    def count(self, forms: set[str]) -> int:
        """Return how many cells have one of `forms`."""
        return sum(self.counts[form] for form in forms)

    def without_units(self) -> "Profile":
        """Return the profile that the column has once the signs of its amounts are gone."""
        counts = self.counts + self.bare
        del counts["amount"]
        return replace(
            self, counts=counts, first={**dict.fromkeys(self.bare, self.first["amount"]), **self.first}
        )

    @property
    def is_text(self) -> bool:
        """Whether no further cell can make this anything but text."""
        words = self.count({"word", "amount"})
        return "code" in self.counts or (words > 1000 and words > 0.9 * self.counts.total())


def profile_of(cells: Arrow, place: Place, date_format: str | None) -> Profile:
    """Return the profile of strings without nulls."""
    common, sure = _common_form(cells)
    rest = np.flatnonzero(~sure)
    encoded = cells.take(rest).dictionary_encode()
    distinct, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    firsts: dict[str, int] = {}
    profile, dates = Profile(), []
    for code, (cell, count) in enumerate(zip(distinct, np.bincount(codes).tolist(), strict=True)):
        form = form_of(cell)
        profile.counts[form] += count
        firsts.setdefault(form, code)
        if form == "amount":
            sign = _UNIT.search(cell.strip())
            bare = form_of(_UNIT.sub("", cell.strip(), 1))
            profile.units.add(sign[0].strip() if sign and bare in NUMBERS else "")
            profile.bare[bare] += count
        if form in ABSENT:
            profile.absent.add(cell)
        elif form == "date":
            dates.append(cell.strip())
        elif form in ("word", "amount") and len(profile.words) <= FEW_WORDS:
            profile.words.add(cell)
    for form, code in firsts.items():
        profile.first[form] = place.cell(rest[np.argmax(codes == code)], distinct[code]), distinct[code]
    if common:
        profile.counts[common] += len(cells) - len(rest)
    if dates:
        formats = dict.fromkeys([date_format or DATE_FORMATS[0], *DATE_FORMATS])
        profile.formats = [form for form in formats if _all_fit(dates, form)]
    return profile


def _all_fit(dates: list[str], form: str) -> bool:
    try:
        return all(datetime.strptime(date, form) for date in dates)
    except ValueError:
        return False


def _common_form(cells: Arrow) -> tuple[str | None, Array]:
    """Return a form, and cells that Arrow proves to have it, so that `form_of` sees only the others."""
    edges, data = buffers(cells)
    last = data.take(edges[1:] - 1, mode="clip")
    sure = ((last - ord("0") < 10) | (last == ord("Z"))) & (edges[1:] > edges[:-1])
    if not sure.all():
        cells = cells.filter(sure)
    head = [form_of(cell) for cell in cells[:_HEAD].to_pylist()]
    known = ("point", "comma", "point_or_group", "comma_or_group", "long", "whole", *sorted(ISO_DATES))
    form = next((form for form in known if form in head), None)
    try:
        if form is None or not set(head) <= (ISO_DATES if form in ISO_DATES else NUMBERS):
            return None, np.zeros_like(sure)
        proven = _proven(cells, form, head.index(form))
    except pa.ArrowInvalid:
        return None, np.zeros_like(sure)
    proven[:_HEAD] = False  # So that the first cell of each form is a true one.
    if len(proven) == len(sure):
        return form, proven
    sure[sure] = proven
    return form, sure


def _proven(cells: Arrow, form: str, example: int) -> Any:
    edges, data = buffers(cells)

    if form in ISO_DATES:
        unit = form[4:]
        cells.cast(pa.date32() if unit == "D" else pa.timestamp(unit, "UTC" if form[0] == "u" else None))
        return np.diff(edges) == edges[example + 1] - edges[example]
    # Arrow also takes 007, +49 and 0x1F, so those starts are not proven.
    starts = edges[:-1].astype(np.intp)
    signs = data.take(starts)
    starts += signs == ord("-")
    second = data.take(starts + 1, mode="clip")
    padded = (data.take(starts, mode="clip") == ord("0")) & (second >= ord("0")) & (starts + 1 < edges[1:])
    proven = ~padded & (signs != ord("+"))
    if form in WHOLE:
        whole = cells.cast(pa.int64()).to_numpy()
        proven &= ((whole > FLOAT_EXACT) | (whole < -FLOAT_EXACT)) == (form == "long")
        return proven
    mark = "." if form.startswith("point") else ","
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    size = np.abs(cells.cast(pa.float64()).to_numpy())
    proven &= size < FLOAT_EXACT
    if form.endswith("group"):
        proven &= (data.take(edges[1:] - 4, mode="clip") == ord(mark)) & (size >= 1) & (size < 1000)
        proven &= np.diff(edges) > 4
    return proven
