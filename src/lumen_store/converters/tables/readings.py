"""Decide from a column's forms how its text is read, and read it so."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.converters.tables.arrays import Arrow, first_failure
from lumen_store.converters.tables.forms import (
    ABSENT,
    FEW_WORDS,
    GROUP_MARKS,
    ISO_DATES,
    LONG,
    NUMBERS,
    WHOLE,
    Profile,
)
from lumen_store.converters.tables.messages import Place, keep_as_text, option
from lumen_store.errors import InputError

_MARKS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
_UNITS = ("D", "s", "us", "ns")


@dataclass(frozen=True)
class Spelling:
    """How a source spells its values.

    Attributes:
        infers: What its strings may turn out to be without being asked: "numbers", "dates".
        decimal: The decimal mark, if it is known.
        date_format: The format of dates that are not ISO's, if it is known.
        semicolons: Whether cells are parted as they are where a decimal comma is usual.
    """

    infers: tuple[str, ...] = ()
    decimal: str | None = "."
    date_format: str | None = None
    semicolons: bool = False

    @property
    def has_options(self) -> bool:
        """Whether the source takes `missing` and `date_format`, so that a message may name them."""
        return "numbers" in self.infers


@dataclass(frozen=True)
class Reading:
    """How the strings of one column become values of the Arrow type `kind`, with nulls for `absent`."""

    kind: Any
    absent: tuple[str, ...] = ()
    decimal: str = "."
    date_format: str | None = None
    unit: str = ""

    def read(self, cells: Arrow, place: Place) -> Arrow:
        """Return the values of `cells`, with nulls for the missing ones."""
        try:
            return self._values(cells)
        except ValueError as error:
            index = first_failure(self._values, cells)
            expected = "date" if pa.types.is_temporal(self.kind) else self.kind
            expected = f"date of the form {self.date_format}" if self.date_format else expected
            problem = f"is not a valid {expected}. Correct it, or {keep_as_text(place.column)}."
            raise place.error(index, cells[index].as_py(), problem) from error

    def _values(self, cells: Arrow) -> Arrow:
        if self.absent:
            absent = pc.is_in(cells, pa.array(self.absent, cells.type))
            cells = pc.if_else(absent, pa.scalar(None, cells.type), cells)
        if self.date_format:
            encoded = cells.dictionary_encode()
            dates = [
                datetime.strptime(cell.strip(), self.date_format) for cell in encoded.dictionary.tolist()
            ]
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
        if not pa.types.is_temporal(self.kind):
            cells = pc.replace_substring_regex(cells, rf"^\+|[,{GROUP_MARKS}]", "")
        return pc.replace_substring(cells, "−", "-").cast(self.kind)


def marks_in(profiles: Iterable[Profile]) -> set[str]:
    """Return the decimal marks that these columns of numbers leave no doubt about."""
    numeric = [p for p in profiles if p.count(NUMBERS | ABSENT) == p.counts.total()]
    return {mark for mark, form in _MARKS.items() if any(form in p.counts for p in numeric)}


@dataclass
class Judge:
    """Finds the reading of one column, or `None` for text, and adds what a user should know to `notes`.

    Attributes:
        wanted: The type that was asked for.
        lenient: Whether a mix of values and words is text, as it is among class names.
        marks: The decimal marks in the whole table.
    """

    name: str
    profile: Profile
    spelling: Spelling
    wanted: Any
    lenient: bool
    marks: set[str]
    notes: list[str]

    def reading(self) -> Reading | None:
        """Return how the column is read."""
        profile, asked = self.profile, self.wanted.kind if self.wanted else ""
        filled = profile.counts.total() - profile.count(ABSENT)
        if asked == "M":
            return self._dates()
        if filled and profile.counts["bool"] == filled and (asked or "numbers" in self.spelling.infers):
            return Reading(pa.bool_(), self._absent)
        unit = next(iter(profile.units)) if len(profile.units) == 1 else ""
        if asked and unit:
            self.notes.append(
                f"Column {self.name!r} is read without its {unit!r}; the numbers are as written."
            )
            numbers = replace(self, profile=profile.without_units())._numbers()
            return numbers and replace(numbers, unit=unit)
        if asked:
            return self._numbers()
        if 2 * profile.count(ISO_DATES | {"date"}) > filled and "dates" in self.spelling.infers:
            return self._dates()
        if "code" in profile.counts:
            if 2 * profile.count({"code", *NUMBERS}) <= filled or self.lenient:
                return None
            return self._kept({"code"}, "would lose its leading zero or plus as a number", "float64")
        if 2 * profile.count(NUMBERS - {"spaced"}) > filled and "numbers" in self.spelling.infers:
            return self._numbers()
        if 2 * profile.count({"amount", *NUMBERS}) > filled and not self.lenient:
            if profile.count(NUMBERS) == filled:
                return self._kept(NUMBERS, "is a number written as text", "float64")
            if "spaced" not in profile.counts or "amount" in profile.counts:
                return self._kept(
                    {"amount", "word"},
                    "has a unit or a sign that no plain number has",
                    "float64" if unit else None,
                )
        if "numbers" in self.spelling.infers and set(profile.counts) == {"blank"}:
            return Reading(pa.float64(), self._absent)
        return None

    @property
    def _absent(self) -> tuple[str, ...]:
        return tuple(self.profile.absent)

    def _first(self, forms: set[str]) -> tuple[str, str]:
        return next(cell for form, cell in self.profile.first.items() if form in forms)

    def _kept(self, forms: set[str], reason: str, dtype: str | None = None) -> Reading | None:
        advice = f" To convert it, pass {option('dtypes', {self.name: dtype})}." if dtype else ""
        self.notes.append(f"{self._first(forms)[0]} {reason}, so the column is kept as text.{advice}")
        return None

    def _all_are(self, forms: set[str], what: str) -> bool:
        """Say whether every cell is missing or has one of `forms`, and refuse a few exceptions."""
        profile = self.profile
        if not (others := set(profile.counts) - forms - ABSENT):
            return True
        good, odd = profile.count(forms), profile.count(others)
        few = 9 * odd <= good or (odd < good and len(profile.words) <= FEW_WORDS)
        if self.wanted or (few and self.spelling.has_options and not self.lenient):
            cell, text = self._first(others)
            missing = f"call it missing with {option('missing', [text])}, " * self.spelling.has_options
            raise InputError(
                f"{cell} is not {what} ({good:,} of the column's {good + odd:,} values are). "
                f"Correct it, {missing}or {keep_as_text(self.name)}. If the row holds units, totals or a "
                "second header, delete it."
            )
        if not self.lenient:
            self._kept(others, f"is not {what}")
        return False

    def _numbers(self) -> Reading | None:
        counts = self.profile.counts
        mark = self._decimal()
        forms = NUMBERS - {_MARKS[_OTHER[mark]]} | ({"code"} if self.wanted else set())
        if not self._all_are(forms, "a number"):
            return None
        if mark == "," and self.profile.count({"comma", "comma_or_group"}):
            self.notes.append(f"Column {self.name!r} is read with a decimal comma.")
        if (grouped := f"{_MARKS[_OTHER[mark]]}_or_group") in counts:
            self.notes.append(f"{self._first({grouped})[0]} is read with {_OTHER[mark]!r} between thousands.")
        whole = set(counts) <= WHOLE | ABSENT | {"code", grouped}
        if self.wanted and self.wanted.kind in "fc":
            return Reading(pa.float64(), self._absent, mark)
        if self.profile.count(LONG) and (not whole or (self._absent and not self.lenient)):
            raise too_long(self._first(LONG)[0], self.name)
        if "huge" in counts and not self.wanted:
            return self._kept({"huge"}, "is too long for 64 bits", "float64")
        kind = pa.float64() if not whole else pa.uint64() if "unsigned" in counts else pa.int64()
        return Reading(kind, self._absent, mark)

    def _decimal(self) -> str:
        counts, spelling = self.profile.counts, self.spelling
        if spelling.decimal:
            return spelling.decimal
        if counts["point"] >= max(counts["comma"], 1):
            return "."
        if counts["comma"]:
            # Beside decimal points, "2,14" may as well be a list.
            if spelling.semicolons or self.wanted or "." not in self.marks or counts["point"]:
                return ","
            raise InputError(
                f"{self._first({'comma'})[0]} has a comma, but other columns have decimal points. Read it as "
                f"a number with {option('dtypes', {self.name: 'float64'})}, or {keep_as_text(self.name)}."
            )
        doubtful = {"point_or_group", "comma_or_group"}.intersection(counts)
        if doubtful and len(self.marks) == 1:
            return next(iter(self.marks))
        if not doubtful or (doubtful == {"point_or_group"} and not spelling.semicolons):
            return "."
        raise InputError(
            f"{self._first(doubtful)[0]} may have a decimal mark or a thousands separator. Name the decimal "
            f"mark with {option('decimal', ',')} or {option('decimal', '.')}, or {keep_as_text(self.name)}."
        )

    def _dates(self) -> Reading | None:
        profile, given = self.profile, self.spelling.date_format
        iso = ISO_DATES.intersection(profile.counts)
        if self.wanted and given and not iso:
            return self._formatted(given)
        if profile.counts["date"] > profile.count(iso):
            return self._spelled_dates() if self._all_are({"date"}, "a date of the column's form") else None
        zoned = {form for form in iso if form.startswith("utc")}
        zoned = zoned if 2 * profile.count(zoned) > profile.count(iso) else set()
        iso = zoned or {form for form in iso if form.startswith("iso")}
        if not self._all_are(iso, f"an ISO date {'with' if zoned else 'without'} a time zone"):
            return None
        if zoned:
            self.notes.append(f"Column {self.name!r} has time zones, and is stored in UTC.")
        unit = max((form[4:] for form in iso), key=_UNITS.index, default="D")
        kind = pa.date32() if unit == "D" else pa.timestamp(unit, "UTC" if zoned else None)
        return Reading(kind, self._absent)

    def _spelled_dates(self) -> Reading | None:
        formats, given = self.profile.formats or [], self.spelling.date_format
        if given and given in formats:
            return self._formatted(given)
        # "May" fits both the short and the long name of a month, with the same result.
        readings = list({form.replace("%B", "%b"): form for form in formats}.values())
        if len(readings) == 1:
            self.notes.append(f"Column {self.name!r} is read as dates of the form {readings[0]}.")
            return self._formatted(readings[0])
        if given:
            return self._formatted(given)  # Reading then names the first cell that does not fit.
        cell = self._first({"date"})[0]
        if not self.spelling.has_options:
            problem = f"{cell} is a date whose form is not certain. Write it as ISO does, like 2024-01-31."
        elif readings:
            choices = " or ".join(option("date_format", form) for form in readings)
            raise InputError(
                f"{cell} may have the day or the month first. Pass {choices}, or {keep_as_text(self.name)}."
            )
        else:
            example = f"{option('date_format', '%d/%m/%y')} or {option('date_format', '%m/%d/%y')}"
            problem = f"{cell} looks like a date, but no known form fits them all. Name one, like {example}."
        if self.wanted:
            raise InputError(problem)
        self.notes.append(f"{problem} The column is kept as text.")
        return None

    def _formatted(self, form: str) -> Reading:
        timed = any(f"%{code}" in form for code in "HIMSXcz")
        kind = pa.timestamp("us" if "%f" in form else "s") if timed else pa.date32()
        return Reading(kind, self._absent, date_format=form)


def too_long(cell: str, name: str) -> InputError:
    """Return the error for a whole number that would be rounded on its way into a float."""
    return InputError(
        f"{cell} is too long for a float, which the column's missing cells or fractions call for. Either "
        f"{keep_as_text(name)}, or let it be rounded with {option('dtypes', {name: 'float64'})}."
    )
