"""What calamine doesn't tell of a workbook: formulas with no result, dates before 1900, and a sheet's size."""

import posixpath
import string
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from xml.etree import ElementTree
from zipfile import ZipFile

from lumen_store.core.errors import FormatError, InputError

_LAST_ROW = 1 << 20  # Excel's.
_ALWAYS_READ_CELLS = 1 << 20
_MOST_CELLS_TO_A_FILLED_ONE = 100


@dataclass
class SheetOutline:
    """Where a sheet's filled cells are.

    Attributes:
        most_in_a_row: The filled cells of its fullest row.
        last_column: Its letters.
        uncalculated: The first cell with a formula whose result was not saved.
    """

    cells: int = 0
    most_in_a_row: int = 0
    last_row: int = 0
    last_column: str = ""
    uncalculated: str = ""

    def require_readable(self, name: str) -> None:
        """Refuse a sheet that calamine would misread. It holds the empty cells between the filled ones too."""
        if self.uncalculated:
            raise InputError(
                f"{name}: the formula in {self.uncalculated} has no saved result. "
                "Open the workbook in a spreadsheet, recalculate it, and save it."
            )
        area = max(_column_number(self.last_column), self.most_in_a_row) * self.last_row
        if self.last_row > _LAST_ROW or area > max(
            _ALWAYS_READ_CELLS, _MOST_CELLS_TO_A_FILLED_ONE * self.cells
        ):
            raise FormatError(
                f"{name} reaches to column {self.last_column} and row {self.last_row:,}, and has only {self.cells:,} "
                "filled cells. Delete those that lie far from the table."
            )


def _column_number(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + string.ascii_uppercase.index(letter) + 1
    return number


class Workbook:
    """The XML of an `.xlsx` file."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:] for link in links}
        self._parts = {
            sheet.get("name"): targets[value]
            for sheet in book.iterfind(".//{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        from_1904 = any(one.get("date1904") in ("1", "true") for one in book.iterfind("{*}workbookPr"))
        self._day_zero = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 30)
        # Programs that can't calculate ask for this, and some write 0 in place of each result.
        self._has_stand_ins = any(
            one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr")
        )

    def outline(self, title: str) -> SheetOutline:
        """Return the outline of a sheet."""
        outline = SheetOutline()
        for count, row in enumerate(self._rows(title), 1):
            places = [cell.get("r", "").upper() for cell in row if len(cell)]
            if not places:
                continue
            numbers = {place.lstrip(string.ascii_uppercase) for place in places}
            letters = [place.rstrip(string.digits) for place in places]
            outline.cells += len(places)
            outline.most_in_a_row = max(outline.most_in_a_row, len(places))
            outline.last_row = max(outline.last_row, *(int(one or row.get("r") or count) for one in numbers))
            outline.last_column = max(outline.last_column, *letters, key=lambda one: (len(one), one))
            outline.uncalculated = outline.uncalculated or self._uncalculated(row)
        return outline

    def early_dates(self, title: str, places: Collection[tuple[int, int]]) -> dict[tuple[int, int], datetime]:
        """Return the dates before day zero in some cells, by row and column from 0. calamine gives only their time."""
        dates = {}
        for count, row in enumerate(self._rows(title), 1):
            for position, cell in enumerate(row, 1):
                column = _column_number(cell.get("r", "").upper().rstrip(string.digits)) or position
                place = int(row.get("r") or count) - 1, column - 1
                days = cell.findtext("{*}v", "") if place in places else ""
                if days.startswith("-"):
                    dates[place] = self._day_zero + timedelta(milliseconds=round(float(days) * 86_400_000))
        return dates

    def _rows(self, title: str) -> Iterator[ElementTree.Element]:
        with self._archive.open(self._parts[title]) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    yield element
                    element.clear()

    def _uncalculated(self, row: ElementTree.Element) -> str:
        space = row.tag.removesuffix("row")
        for cell in row:
            if cell.find(f"{space}f") is not None:
                result = cell.findtext(f"{space}v")
                is_unsaved = not result and cell.get("t", "n") == "n"  # Text may rightly be empty.
                if is_unsaved or (self._has_stand_ins and result == "0"):
                    return cell.get("r", "a cell")
        return ""
