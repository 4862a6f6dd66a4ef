import re
import zipfile
from datetime import date, datetime

import pandas as pd
import pytest

import lumen_store as ls
from lumen_store.converters.tables import ExcelSource

openpyxl = pytest.importorskip("openpyxl")

ROWS = [
    ["id", "name", "price", "day", "ok"],
    [1, "007", 1.234, date(2024, 1, 31), True],
    [2, 'a, "b"\nc', None, None, False],
]
VALUES = {
    "id": [1, 2],
    "name": ["007", 'a, "b"\nc'],
    "price": [1.234, None],
    "day": ["2024-01-31", None],
    "ok": [True, False],
}


@pytest.fixture
def book(tmp_path):
    def book(change=None, **sheets):
        workbook, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(path)
        if change:
            with zipfile.ZipFile(path) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in members.items():
                    archive.writestr(name, re.sub(*change, data))
        return [path]

    return book


@pytest.mark.parametrize(
    "rows",
    [ROWS, [["Prices"], [], *ROWS], [[], *([None, *row] for row in ROWS)], [*ROWS[:2], [], ROWS[2]]],
    ids=["clean", "title", "margins", "blank row"],
)
def test_a_sheet_is_read_as_its_csv_would_be(book, drain, rows):
    assert drain(ExcelSource(book(Data=rows))).values == VALUES


def test_rows_past_the_stated_size_are_not_lost(book, drain):
    assert (
        drain(ExcelSource(book((rb'dimension ref="A1:E3"', b'dimension ref="A1:B2"'), Data=ROWS))).values
        == VALUES
    )


def test_numbers_typed_as_text_never_change_the_true_ones(book, drain):
    assert drain(ExcelSource(book(Data=[["a"], ["1,5"], ["2,25"]]))).values == {"a": [1.5, 2.25]}
    paths = book(Data=[["a", "b"], ["1,5", 1.234], ["2,25", 2.345]])
    with pytest.warns(ls.LumenStoreWarning, match="'1,5'"):
        assert drain(ExcelSource(paths)).values["b"] == [1.234, 2.345]
    assert drain(ExcelSource(paths, decimal=",")).values == {"a": [1.5, 2.25], "b": [1.234, 2.345]}


def test_a_sheet_is_picked_by_name_or_position(book, drain):
    paths = book(Notes=[["Read me"]], Data=ROWS)
    for sheet in ("data", "3", 3):
        assert drain(ExcelSource(paths, sheet=sheet)).values == VALUES
    for sheet, message in ((None, "several sheets.*--sheet"), (0, "no sheet 0.*'Notes', 'Data'")):
        with pytest.raises(ls.InputError, match=message):
            drain(ExcelSource(paths, sheet=sheet))


def test_a_formula_gives_its_saved_result_or_an_error(book, drain):
    rows = [["a", "b"], [1, 5], [2, "=A3*2"], [3, 7], [4, "=A5*2"]]
    with pytest.raises(ls.InputError, match="formula in B3 has no saved result"):
        drain(ExcelSource(book(Data=rows)))
    saved = book((rb"A(\d)\*2</f><v ?(/>|></v>)", rb"1</f><v>\1</v>"), Data=rows)
    assert drain(ExcelSource(saved)).values["b"] == [5, 3, 7, 5]


def test_an_error_cell_is_named_with_its_sheet_and_row(book, drain):
    with pytest.warns(ls.LumenStoreWarning, match="sheet 'Data': column 'a', row 5: '#DIV/0!'"):
        drain(ExcelSource(book(Data=[[], ["a"], [1], [2], ["#DIV/0!"]])))


def test_a_frame_saved_by_pandas_converts(tmp_path):
    times = [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5)]
    pd.DataFrame({"when": times, "kind": ["b", "a"]}).to_excel(tmp_path / "t.xlsx")
    report = ls.convert(tmp_path / "t.xlsx", tmp_path / "t.zarr", label="kind")
    with ls.open(tmp_path / "t.zarr") as dataset:
        assert {name: cells.tolist() for name, cells in dataset[:].items()} == {
            "when": times,
            "label": [1, 0],
        }
    assert report.kind == "excel"


def test_a_damaged_workbook_is_refused(book, drain):
    with pytest.raises(ls.InputError, match="t.xlsx can't be read"):
        drain(ExcelSource(book((b"</sheetData>", b""), Data=ROWS)))
