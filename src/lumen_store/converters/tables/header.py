"""Tell names of columns from data, by how a row differs from the rows below it."""

import re
from collections import Counter
from itertools import pairwise

from lumen_store.converters.tables.forms import ABSENT, ISO_DATES, NUMBERS, WHOLE, form_of

_KINDS = dict.fromkeys([*NUMBERS, "code"], "number") | dict.fromkeys([*ISO_DATES, "date"], "date")
_KINDS |= dict.fromkeys([*ABSENT, "dash"], "absent")
_UNIT_SIGN = re.compile(r"[%°²³µ^]|\w/\w|^\[.*\]$|^\(.*\)$")


def kind_of(cell: str) -> str:
    """Return "number", "amount", "date", "bool", "absent" or "word"."""
    form = form_of(cell)
    return _KINDS.get(form, form)


def kinds_of(body: list[list[str]]) -> dict[int, str]:
    """Return the kind that most cells of a column have, by position, where that is not words."""
    kinds = {}
    for position, column in enumerate(zip(*body, strict=True)):
        counts = Counter(kind_of(cell).replace("amount", "number") for cell in column if cell)
        del counts["absent"]
        kinds[position] = max(counts, key=lambda kind: (counts[kind], kind != "word"), default="word")
    return {position: kind for position, kind in kinds.items() if kind != "word"}


def is_header(cells: list[str], body: list[list[str]]) -> bool | None:
    """Say whether `cells` name the columns of `body`, or return `None` where that is in doubt."""
    found = list(map(kind_of, cells))
    if not body or len(body[0]) != len(cells):
        return "word" in found and (bool(body) or not {"number", "amount"} & set(found))
    kinds = kinds_of(body)
    typed = [i for i in kinds if found[i] != "absent"]
    # "2023 votes" and "5%" are names, except above other amounts.
    values = [i for i in typed if found[i] == kinds[i] or found[i] == "amount" == kind_of(body[0][i])]
    if not values:
        if any(cells[i][0].isalpha() or found[i] != "word" for i in typed):
            return True
        marks = [cells[i] for i in kinds if cells[i]]  # Such as ? or <0.5.
        if _recurs(cells, body, 1 if marks or (kinds and cells[0]) else 2):
            return None if typed else False
        return None if marks and not typed else True
    top, below = [cells[i] for i in values], [[row[i] for i in values] for row in body]
    named = [i for i in typed if i not in values and cells[i][0].isalpha()]
    if _is_series(top) and not all(map(_is_series, below)):
        fractions = not any(form_of(cell) in WHOLE for cell in below[0])
        has_years = any(_is_year(cell) for row in below for cell in row)
        years = all(map(_is_year, top)) and (fractions or not has_years)
        # One year alone may be a price, unless the values below it are of another size.
        stands_out = fractions and not any(re.match(r"\d{3}", cell) for row in below for cell in row)
        counts = len(top) > 1 and top[0] == "0" and (fractions or len(top) > 3)
        usual = counts or (years and (len(top) > 1 or stands_out))
        return len(values) < len(typed) or not cells[0] or usual or None
    if len(values) == len(typed):
        return False
    mostly_names = len(named) >= max(len(values), 2) and named[0] < values[0]
    return (mostly_names and not _recurs(cells, body, 1)) or None


def is_second_header(upper: list[str], below: list[list[str]], missing: list[str]) -> bool:
    """Say whether the first row below a header holds more names, such as units, over columns of values."""
    if not below or len(below[0]) != len(upper):
        return False
    lower, *body = [row for row in below if len(row) == len(upper)]

    def is_name(i: int) -> bool:
        column = [row[i] for row in body]
        if _is_year(lower[i]):
            return not all(upper[1:]) and not any(map(_is_year, column))
        worded = kind_of(lower[i]) == "word" and lower[i][0] not in "#<>."
        return worded and "word" not in map(kind_of, column)

    typed = [i for i in kinds_of(body) if kind_of(lower[i]) != "absent" and lower[i] not in missing]
    filled = sum(kind_of(cell) != "absent" for cell in lower)
    is_alone = len(typed) == filled == 1 < len(lower)  # As the one unit in a row is.
    return (len(typed) > 1 or is_alone) and all(map(is_name, typed)) and not _recurs(lower, body, 1)


def must_be_names(upper: list[str], below: list[list[str]]) -> bool:
    """Say whether a second header can't be data: the first is incomplete without it, or it is spelled as units."""
    lower, *body = [row for row in below if len(row) == len(upper)]
    words = {i: lower[i] for i in kinds_of(body) if kind_of(lower[i]) != "absent"}
    if len(set(words.values())) < 2:  # As the one word for a missing value would be.
        return False
    # The first column is often an index, which has no name.
    completes = any(not upper[i] or upper.count(upper[i]) > 1 for i in words if i)
    return completes or any(map(_UNIT_SIGN.search, words.values()))


def joined(upper: list[str], lower: list[str]) -> list[str]:
    """Return one name for each column. An upper name spans the empty cells after it, as a merged cell does."""
    names, span = [], ""
    for up, low in zip(upper, lower, strict=True):
        span = up or span
        names.append(f"{span} {low}".strip() if low.strip("-–—−") else up)
    return names


def _recurs(cells: list[str], body: list[list[str]], times: int) -> bool:
    """Say whether a cell comes up again in its column, or differs from all the others there only in digits."""
    others = [row for row in body if row != cells]
    for cell, *column in zip(cells, *others, strict=True):
        shapes = {re.sub(r"\d+", "0", text) for text in (cell, *column)}
        is_alike = len(shapes) == 1 and len(column) > 1 and kind_of(cell) == "word"
        if cell and (column.count(cell) >= times or is_alike):
            return True
    return False


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _is_series(cells: list[str]) -> bool:
    """Say whether cells run as names do: years, wavelengths, or pandas' 0, 1, 2."""
    if not all(re.fullmatch(r"\d+(\.\d+)?", cell) for cell in cells):
        return False
    steps, years = {b - a for a, b in pairwise(map(float, cells))}, all(map(_is_year, cells))
    even = len(steps) == 1 and (len(cells) > 2 or cells == ["0", "1"])
    return (years and steps == {-1}) or (min(steps, default=1) > 0 and (even or len(cells) >= 10 or years))
