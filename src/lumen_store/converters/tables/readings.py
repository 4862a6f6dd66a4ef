"""Decide from a column's forms how its text is read, and read it so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables import forms
from lumen_store.converters.tables.arrays import Arrow, first_failure
from lumen_store.converters.tables.forms import ABSENT, ISO_DATES, LONG, NUMBERS, WHOLE, Profile
from lumen_store.converters.tables.messages import Place, Remarks, keep_as_text, option
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing

MARKS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_UNITS = ("D", "s", "us", "ns")


@dataclass(frozen=True)
class Spelling:
    """How a source spells its values.

    Attributes:
        infers: What its strings may turn out to be without being asked: "numbers", "dates".
        decimal: The decimal mark, if it is known.
        semicolons: Whether cells are parted as they are where a decimal comma is usual.
        date_format: The format of dates that are not ISO's, if it is known.
        marks: The decimal mark of each column that leaves no doubt about it.
    """

    infers: tuple[str, ...] = ()
    decimal: str | None = "."
    semicolons: bool = False
    date_format: str | None = None
    marks: Sequence[str] = ()


@dataclass(frozen=True)
class Reading:
    """How the strings of one column become values of the Arrow type `kind`, with nulls for `absent`."""

    kind: Any
    absent: tuple[str, ...] = ()
    decimal: str = "."
    date_format: str | None = None
    unit: str = ""

    def read(self, cells: Arrow, place: Place) -> Arrow:
        """Return the values of `cells`, or an error that names the first without one."""
        try:
            return self.values(cells)
        except ValueError as error:
            index = first_failure(self.values, cells)
            expected = "date" if pa.types.is_temporal(self.kind) else self.kind
            expected = f"date of the form {self.date_format}" if self.date_format else expected
            problem = f"is not a valid {expected}. Correct it, or {keep_as_text(place.column)}."
            raise place.error(index, cells[index].as_py(), problem) from error

    def values(self, cells: Arrow) -> Arrow:
        """Return the values of `cells`, with nulls for the missing ones."""
        if self.absent:
            absent = pc.is_in(cells, pa.array(self.absent, cells.type))
            cells = pc.if_else(absent, pa.scalar(None, cells.type), cells)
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
        role: "pack" where it must give numbers, and "classes" where words among values are no surprise.
    """

    name: str
    profile: Profile
    spelling: Spelling
    wanted: Any
    role: str
    remarks: Remarks

    def reading(self) -> Reading | None:
        """Return how the column is read."""
        profile, asked, infers = self.profile, self.wanted.kind if self.wanted else "", self.spelling.infers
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
        unit = next(iter(profile.units)) if len(profile.units) == 1 else ""
        if asked and unit:
            self._note(f"is read without its {unit!r}; the numbers are as written.")
            self.profile = profile.without_units()
            return (numbers := self._numbers()) and replace(numbers, unit=unit)
        if asked:
            return self._numbers()
        if 2 * profile.count(ISO_DATES | {"date"}) > filled and "dates" in infers:
            return self._dates()
        if "code" in profile.counts:
            if 2 * profile.count({"code", *NUMBERS}) > filled:
                self._kept({"code"}, "would lose its leading zero or plus as a number")
        elif 2 * profile.count(NUMBERS - {"spaced"}) > filled and "numbers" in infers:
            return self._numbers()
        elif filled and profile.count(NUMBERS) == filled:
            self._kept(NUMBERS, "is a number written as text")
        elif "amount" in profile.counts and 2 * profile.count({"amount", *NUMBERS}) > filled:
            self._kept({"amount"}, "has a unit or a sign that no plain number has", convertible=bool(unit))
        elif "numbers" in infers and set(profile.counts) == {"blank"}:
            return Reading(pa.float64(), self._absent)
        return None

    def _first(self, among: set[str]) -> str:
        return next(cell for form, (cell, _) in self.profile.first.items() if form in among)

    def _note(self, text: str) -> None:
        self.remarks.notes.append(f"Column {self.name!r} {text}")

    def _kept(self, among: set[str], reason: str, *, convertible: bool = True) -> None:
        advice = f" To convert it, pass {option('dtypes', {self.name: 'float64'})}." * convertible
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
            f"correct cells such as {listing(cells)}, or call them missing with {option('missing', cells)}"
        )
        if self.name in cells and self.role != "classes":
            raise InputError(f"{problem} The header comes again among the rows. Delete it there.")
        if self.wanted or self.role == "pack":
            other = (
                "choose another type with dtypes (--dtypes)" if self.wanted else "leave it out of the pack"
            )
            raise InputError(f"{problem} You can {f'{advice}, or ' * bool(good)}{other}.")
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
        if (grouped := f"{MARKS[_OTHER[mark]]}_or_group") in counts:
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
                    f"it with a decimal comma, pass {option('dtypes', {self.name: 'float64'})}."
                )
            return None if doubt else ","
        doubtful = {"point_or_group", "comma_or_group"}.intersection(counts)
        if doubtful and len(set(spelling.marks)) == 1:
            return spelling.marks[0]
        if not doubtful or (doubtful == {"point_or_group"} and not spelling.semicolons):
            return "."
        raise InputError(
            f"{self._first(doubtful)} may have a decimal mark or a thousands separator. Name the decimal "
            f"mark with {option('decimal', ',')} or {option('decimal', '.')}, or {keep_as_text(self.name)}."
        )

    def _dates(self) -> Reading | None:
        profile, given = self.profile, self.spelling.date_format
        iso = ISO_DATES.intersection(profile.counts)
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
        # "May" fits both the short and the long name of a month, with the same result.
        readings = list({form.replace("%B", "%b"): form for form in formats}.values())
        if len(readings) == 1 and given not in formats:
            self._note(f"is read as dates of the form {readings[0]}.")
            return self._formatted(readings[0])
        if given:
            return self._formatted(given)  # Reading then names the first cell that does not fit.
        choices = " or ".join(option("date_format", form) for form in readings or ("%d/%m/%y", "%m/%d/%y"))
        doubt = "may have the day or the month first" if readings else "looks like a date of no known form"
        problem = f"{self._first({'date'})} {doubt}. Name its form, as in {choices}"
        if self.wanted or (readings and "numbers" in self.spelling.infers):
            raise InputError(f"{problem}, or {keep_as_text(self.name)}.")
        self.remarks.notes.append(f"{problem}. The column is kept as text.")
        return None

    def _formatted(self, form: str) -> Reading:
        timed = any(f"%{code}" in form for code in "HIMSXcz")
        kind = pa.timestamp("us" if "%f" in form else "s") if timed else pa.date32()
        return Reading(kind, self._absent, date_format=form)


def _merging(cells: list[str]) -> str:
    """Say which distinct cells a decimal comma would make one number. Of many, only a sample is at hand."""
    values: dict[str, str] = {}
    for cell in cells:
        if (twin := values.setdefault(re.sub(r",0*$|(,\d*[1-9])0+$", r"\1", cell), cell)) != cell:
            return f"{twin!r} and {cell!r} would be one number"
    fractions = {cell.partition(",")[2] for cell in cells if "," in cell}
    uneven = len(set(map(len, fractions))) > 1 and any(digits.endswith("0") for digits in fractions)
    return "only some cells are padded with zeros" if uneven and len(cells) >= forms.MANY_CELLS else ""


def too_long(cell: str, name: str, *, packed: bool = False) -> InputError:
    """Return the error for a whole number that would be rounded on its way into a float."""
    keep = "leave it out of the pack" if packed else keep_as_text(name)
    return InputError(
        f"{cell} is too long for a float, which the column's missing cells or fractions call for. Either "
        f"{keep}, or let it be rounded with {option('dtypes', {name: 'float64'})}."
    )
