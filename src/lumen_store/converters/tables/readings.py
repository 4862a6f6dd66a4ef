"""Decide from a column's forms how its text is read, and read it so."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.options import spelled
from lumen_store.converters.tables import forms
from lumen_store.converters.tables.arrays import first_failure
from lumen_store.converters.tables.forms import ABSENT, ISO_DATES, LONG, NUMBERS, WHOLE, Profile
from lumen_store.converters.tables.messages import CellPlace, Remarks, keep_as_text
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.core.spans import DType
from lumen_store.format.split_names import words_of

Role: TypeAlias = Literal["", "pack", "classes"]
"""A pack must be given numbers. Among classes, words beside values are no surprise."""

DAY_NUMBERS = "excel"
"""The `date_format` of dates that are saved as a spreadsheet's numbers of days."""

_DAY_OF_1970 = 25_569
_USUAL_DAYS = range(20_000, 60_000)  # From 1954 to 2064.
_DATE_WORDS = {"date", "datum", "fecha", "datetime", "timestamp", "dob", "birthday", "birthdate"}
MARKS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_UNITS = ("D", "s", "us", "ns")


@dataclass(frozen=True)
class Spelling:
    """How a source spells its values.

    Attributes:
        infers: What its strings may turn out to be without being asked: "numbers", "dates", "durations".
        decimal: The decimal mark, if it is known.
        semicolons: Whether cells are parted as they are where a decimal comma is usual.
        date_format: The format of dates that are not ISO's, if it is known.
        marks: The decimal mark of each column that leaves no doubt about it.
        codes: The columns that look like numbers and are known to be text.
    """

    infers: tuple[str, ...] = ()
    decimal: str | None = "."
    semicolons: bool = False
    date_format: str | None = None
    marks: Sequence[str] = ()
    codes: Collection[str] = ()


@dataclass(frozen=True)
class Reading:
    """How the strings of one column become values of the Arrow type `kind`, with nulls for `absent`."""

    kind: pa.DataType
    absent: tuple[str, ...] = ()
    decimal: str = "."
    date_format: str | None = None
    unit: str = ""

    def read(self, cells: pa.Array, place: CellPlace) -> pa.Array:
        """Return the values of `cells`, or an error that names the first without one."""
        try:
            return self.values(cells)
        except ValueError as error:
            index = first_failure(self.values, cells)
            expected = "date" if pa.types.is_temporal(self.kind) else self.kind
            expected = f"date of the form {self.date_format}" if self.date_format else expected
            problem = f"is not a valid {expected}. Correct it, or {keep_as_text(place.column)}."
            raise place.error(index, cells[index].as_py(), problem) from error

    def values(self, cells: pa.Array) -> pa.Array:
        """Return the values of `cells`, with nulls for the missing ones."""
        if self.absent:
            absent = pc.is_in(cells, pa.array(self.absent, cells.type))
            cells = pc.if_else(absent, pa.scalar(None, cells.type), cells)
        if pa.types.is_duration(self.kind):
            seconds = pc.replace_substring_regex(cells, "[PTS]", "").cast(pa.float64())
            return pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(self.kind)
        if self.date_format == DAY_NUMBERS:
            days = pc.subtract(pc.replace_substring(cells, ",", ".").cast(pa.float64()), _DAY_OF_1970)
            return pc.round(pc.multiply(days, 86_400)).cast(pa.int64()).cast(self.kind)
        if self.date_format:
            encoded = cells.dictionary_encode()
            dates = [datetime.strptime(one.strip(), self.date_format) for one in encoded.dictionary.tolist()]
            dates = [date.astimezone(UTC) if date.tzinfo else date for date in dates]
            return pa.array(dates, pa.timestamp("us")).cast(self.kind).take(encoded.indices)
        if self.unit:
            cells = pc.replace_substring(cells, self.unit, "", max_replacements=1)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        try:
            return cells.cast(self.kind)
        except pa.ArrowInvalid:
            cells = pc.utf8_trim_whitespace(cells)
        if pa.types.is_temporal(self.kind):
            for unpadded in (r"(-)(\d-)", r"(-)(\d(?:$|[ T]))", r"([ T])(\d:)"):
                cells = pc.replace_substring_regex(cells, unpadded, r"\10\2")
        else:
            cells = pc.replace_substring_regex(cells, rf"^\+|[,{forms.GROUP_MARKS}]", "")
        return pc.replace_substring(cells, "−", "-").cast(self.kind)


@dataclass
class Judge:
    """Finds the reading of one column, or `None` for text, and adds what a user should know to `remarks`.

    Attributes:
        wanted: The type that was asked for.
    """

    name: str
    profile: Profile
    spelling: Spelling
    wanted: DType | None
    role: Role
    remarks: Remarks

    def reading(self) -> Reading | None:
        """Return how the column is read."""
        profile, infers = self.profile, self.spelling.infers
        asked = self.wanted.kind if self.wanted else ""
        is_measured = self.role != "classes" or profile.count({"point", "comma"})
        takes_dashes = (asked or "numbers" in infers) and is_measured and "bool" not in profile.counts
        has_values = profile.count(ABSENT | {"dash"}) < profile.counts.total()
        self._absent_forms = ABSENT | {"dash"} if takes_dashes and (asked or has_values) else ABSENT
        self._absent = tuple(profile.cells(self._absent_forms))
        filled = profile.counts.total() - profile.count(self._absent_forms)
        if asked == "M":
            return self._dates()
        if filled and profile.counts["bool"] == filled and (asked or "numbers" in infers):
            return Reading(pa.bool_(), self._absent)
        if filled and profile.counts["duration"] == filled and "durations" in infers:
            return Reading(pa.duration("us"), self._absent)
        if not asked:
            return self._inferred(filled)
        if not self._unit:
            return self._numbers()
        self._note(f"is read without its {self._unit!r}; the numbers are as written.")
        self.profile = profile.without_units()
        numbers = self._numbers()
        return numbers and replace(numbers, unit=self._unit)

    @property
    def _unit(self) -> str:
        """The sign that all of its amounts share, if there is one."""
        return next(iter(self.profile.units)) if len(self.profile.units) == 1 else ""

    def _inferred(self, filled: int) -> Reading | None:
        """Return the reading of a column for which no type is asked, and of whose cells `filled` have a value."""
        profile, infers, form = self.profile, self.spelling.infers, self.spelling.date_format
        if 2 * profile.count(ISO_DATES | {"date"}) > filled and "dates" in infers:
            return self._dates()
        words = [cell.strip() for cell in profile.cells({"word"})]
        if form and words and profile.counts["word"] == filled and forms.all_fit(words, form):
            return self._formatted(form)
        if self.name in self.spelling.codes:
            self._kept(
                set(profile.counts) - ABSENT, "is among text such as 7.1 and 7.10, which would be one number"
            )
        elif "code" in profile.counts:
            if 2 * profile.count({"code", *NUMBERS}) > filled:
                self._kept({"code"}, "would lose its leading zero or plus as a number")
        elif 2 * profile.count(NUMBERS - {"spaced"}) > filled and "numbers" in infers:
            self._require_no_day_numbers()
            return self._numbers()
        elif filled and profile.count(NUMBERS) == filled:
            self._kept(NUMBERS, "is a number written as text")
        elif "amount" in profile.counts and 2 * profile.count({"amount", *NUMBERS}) > filled:
            self._kept(
                {"amount"}, "has a unit or a sign that no plain number has", convertible=bool(self._unit)
            )
        elif "numbers" in infers and set(profile.counts) == {"blank"}:
            return Reading(pa.float64(), self._absent)
        return None

    def _require_no_day_numbers(self) -> None:
        """Refuse a column that is named for dates, and whose numbers are those that a spreadsheet has for them."""
        days = [
            re.split("[.,]", text)[0] for form, (_, text) in self.profile.first.items() if form in NUMBERS
        ]
        is_named = _DATE_WORDS.intersection(words_of(self.name)) or self.name.lower() in ("day", "when")
        if is_named and all(day.isdigit() and int(day[:9]) in _USUAL_DAYS for day in days):
            plain = "int64" if set(self.profile.counts) == {"whole"} else "float64"
            as_dates = (
                f"{spelled('dtypes', {self.name: 'datetime64[s]'})} and {spelled('date_format', DAY_NUMBERS)}"
            )
            raise InputError(
                f"{self._first(NUMBERS)} may be a spreadsheet's number for a date. If so, pass {as_dates}. "
                f"To keep the numbers, pass {spelled('dtypes', {self.name: plain})}."
            )

    def _first(self, among: set[str]) -> str:
        return next(cell for form, (cell, _) in self.profile.first.items() if form in among)

    def _note(self, text: str) -> None:
        self.remarks.notes.append(f"Column {self.name!r} {text}")

    def _kept(self, among: set[str], reason: str, *, convertible: bool = True) -> None:
        advice = f" To convert it, pass {spelled('dtypes', {self.name: 'float64'})}." if convertible else ""
        if self.role != "classes":
            self.remarks.notes.append(
                f"{self._first(among)} {reason}, so the column is kept as text.{advice}"
            )

    def _all_are(self, among: set[str], what: str) -> bool:
        """Say whether every cell is missing or has one of these forms. Others are a fault if a type is asked."""
        profile = self.profile
        if not (others := set(profile.counts) - among - self._absent_forms):
            if "dash" in profile.counts:
                self._note(f"has the dash {listing(profile.cells({'dash'}))}, which is read as missing.")
            return True
        good, odd = profile.count(among), profile.count(others)
        firsts = [text for form, (_, text) in profile.first.items() if form in others]
        cells = list(dict.fromkeys(firsts + profile.cells(others)))[: forms.FEW_WORDS]
        problem = f"{self._first(others)} is not {what} ({good:,} of the column's {good + odd:,} values are)."
        advice = (
            f"correct cells such as {listing(cells)}, or call them missing with {spelled('missing', cells)}"
        )
        if self.name in cells and self.role != "classes":
            raise InputError(f"{problem} The header comes again among the rows. Delete it there.")
        if self.wanted or self.role == "pack":
            other = (
                f"choose another type with {spelled('dtypes')}" if self.wanted else "leave it out of the pack"
            )
            raise InputError(
                f"{problem} You can {advice}, or {other}." if good else f"{problem} You can {other}."
            )
        if self.role != "classes" or profile.count({"point", "comma"}):
            self.remarks.warnings.append(f"{problem} The column is kept as text. To convert it, {advice}.")
        return False

    def _numbers(self) -> Reading | None:
        counts = self.profile.counts
        mark = self._decimal()
        if mark is None or not self._all_are(NUMBERS - {MARKS[_OTHER[mark]]} | {"code"}, "a number"):
            return None
        if mark == "," and self.profile.count({"comma", "comma_or_group"}):
            self._note("is read with a decimal comma.")
        grouped = f"{MARKS[_OTHER[mark]]}_or_group"
        if grouped in counts:
            self.remarks.notes.append(
                f"{self._first({grouped})} is read with {_OTHER[mark]!r} between thousands."
            )
        whole = set(counts) <= WHOLE | self._absent_forms | {"code", grouped}
        if self.wanted and self.wanted.kind in "fc":
            return Reading(pa.float64(), self._absent, mark)
        if self.profile.count(LONG) and (not whole or (self._absent and self.role != "classes")):
            raise too_long(self._first(LONG), self.name)
        if "huge" in counts and not self.wanted:
            self._kept({"huge"}, "is too long for 64 bits")
            return None
        kind = pa.float64() if not whole else pa.uint64() if "unsigned" in counts else pa.int64()
        return Reading(kind, self._absent, mark)

    def _decimal(self) -> str | None:
        """Return the decimal mark, or `None` where commas part the items of lists."""
        counts, spelling = self.profile.counts, self.spelling
        if spelling.decimal or counts["point"] >= max(counts["comma"], 1):
            return spelling.decimal or "."
        if counts["comma"]:
            if self.wanted or (spelling.semicolons and spelling.marks.count(",") > 1):
                return ","
            doubt = _merging(self.profile.cells({"any"}))
            if not doubt and "." in spelling.marks and not spelling.semicolons and not counts["point"]:
                doubt = "other columns have decimal points"
            if doubt:
                self.remarks.warnings.append(
                    f"{self._first({'comma'})} may be a list, since {doubt}. The column is kept as text. To read "
                    f"it with a decimal comma, pass {spelled('dtypes', {self.name: 'float64'})}."
                )
            return None if doubt else ","
        doubtful = {"point_or_group", "comma_or_group"}.intersection(counts)
        if doubtful and len(set(spelling.marks)) == 1:
            return spelling.marks[0]
        if not doubtful or (doubtful == {"point_or_group"} and not spelling.semicolons):
            return "."
        raise InputError(
            f"{self._first(doubtful)} may have a decimal mark or a thousands separator. Name the decimal "
            f"mark with {spelled('decimal', ',')} or {spelled('decimal', '.')}, or {keep_as_text(self.name)}."
        )

    def _dates(self) -> Reading | None:
        profile, given = self.profile, self.spelling.date_format
        iso = ISO_DATES.intersection(profile.counts)
        given = None if given == DAY_NUMBERS and not profile.count(NUMBERS) else given
        if given and (given.startswith("%Y-%d") if iso else self.wanted):
            return self._formatted(given)
        if profile.counts["date"] > profile.count(iso):
            return self._spelled_dates() if self._all_are({"date"}, "a date of the column's form") else None
        zoned = {form for form in iso if form.startswith("utc")}
        zoned = zoned if 2 * profile.count(zoned) > profile.count(iso) else set()
        iso = zoned or {form for form in iso if form.startswith("iso")}
        if not self._all_are(iso, f"an ISO date {'with' if zoned else 'without'} a time zone"):
            return None
        if zoned:
            self._note("has time zones, and is stored in UTC.")
        unit = max((form[4:] for form in iso), key=_UNITS.index, default="D")
        kind = pa.date32() if unit == "D" else pa.timestamp(unit, "UTC" if zoned else None)
        return Reading(kind, self._absent)

    def _spelled_dates(self) -> Reading | None:
        formats, given = self.profile.formats or [], self.spelling.date_format
        given = None if given == DAY_NUMBERS else given
        # "May" fits both the short and the long name of a month, with the same result.
        readings = list({form.replace("%B", "%b"): form for form in formats}.values())
        if len(readings) == 1 and given not in formats:
            self._note(f"is read as dates of the form {readings[0]}.")
            return self._formatted(readings[0])
        if given:
            return self._formatted(given)  # Reading then names the first cell that does not fit.
        choices = " or ".join(spelled("date_format", form) for form in readings or ("%d/%m/%y", "%m/%d/%y"))
        doubt = "may have the day or the month first" if readings else "looks like a date of no known form"
        problem = f"{self._first({'date'})} {doubt}. Name its form, as in {choices}"
        if self.wanted or (readings and "numbers" in self.spelling.infers):
            raise InputError(f"{problem}, or {keep_as_text(self.name)}.")
        self.remarks.notes.append(f"{problem}. The column is kept as text.")
        return None

    def _formatted(self, form: str) -> Reading:
        timed = form == DAY_NUMBERS or any(f"%{code}" in form for code in "HIMSXcz")
        kind = pa.timestamp("us" if "%f" in form else "s") if timed else pa.date32()
        return Reading(kind, self._absent, date_format=form)


def _merging(cells: list[str]) -> str:
    """Say which distinct cells a decimal comma would make one number. Of many, only a sample is at hand."""
    values: dict[str, str] = {}
    for cell in cells:
        twin = values.setdefault(re.sub(r",0*$|(,\d*[1-9])0+$", r"\1", cell), cell)
        if twin != cell:
            return f"{twin!r} and {cell!r} would be one number"
    fractions = {cell.partition(",")[2] for cell in cells if "," in cell}
    uneven = len(set(map(len, fractions))) > 1 and any(digits.endswith("0") for digits in fractions)
    return "only some cells are padded with zeros" if uneven and len(cells) >= forms.MANY_CELLS else ""


def too_long(cell: str, name: str, *, packed: bool = False) -> InputError:
    """Return the error for a whole number that would be rounded on its way into a float."""
    keep = "leave it out of the pack" if packed else keep_as_text(name)
    return InputError(
        f"{cell} is too long for a float, which the column's missing cells or fractions call for. Either "
        f"{keep}, or let it be rounded with {spelled('dtypes', {name: 'float64'})}."
    )
