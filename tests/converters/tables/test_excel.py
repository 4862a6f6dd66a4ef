import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest

import lumen_store as ls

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
    def book(*changes, merged=(), **sheets):
        workbook, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        workbook.save(path)
        for change in changes:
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
    assert drain(book(Data=rows)).values == VALUES


def test_rows_past_the_stated_size_are_not_lost(book, drain):
    assert drain(book((rb'dimension ref="A1:E3"', b'dimension ref="A1:B2"'), Data=ROWS)).values == VALUES


def test_numbers_typed_as_text_never_change_the_true_ones(book, drain):
    assert drain(book(Data=[["a"], ["1,5"], ["2,25"]])).values == {"a": [1.5, 2.25]}
    paths = book(Data=[["a", "b"], ["1,5", 1.234], ["2,25", 2.345]])
    with pytest.warns(ls.LumenStoreWarning, match="'1,5'"):
        assert drain(paths).values["b"] == [1.234, 2.345]
    assert drain(paths, decimal=",").values == {"a": [1.5, 2.25], "b": [1.234, 2.345]}


def test_a_sheet_is_picked_by_name_or_position(book, drain):
    paths = book(Notes=[["Read me"]], Data=ROWS)
    for sheet in ("data", "3", 3):
        assert drain(paths, sheet=sheet).values == VALUES
    for sheet, message in ((None, "several sheets.*--sheet"), (0, "no sheet 0.*'Notes', 'Data'")):
        with pytest.raises(ls.InputError, match=message):
            drain(paths, sheet=sheet)


def test_a_formula_gives_its_saved_result_or_an_error(book, drain):
    rows = [["a", "b"], [1, 5], [2, "=A3*2"], [3, 7], [4, "=A5*2"]]
    with pytest.raises(ls.InputError, match="formula in B3 has no saved result"):
        drain(book(Data=rows))
    saved = book((rb"A(\d)\*2</f><v ?(/>|></v>)", rb"1</f><v>\1</v>"), Data=rows)
    assert drain(saved).values["b"] == [5, 3, 7, 5]


def test_a_zero_is_no_result_in_a_workbook_that_asks_to_be_calculated(book, drain):
    rows, zero = [["a", "b"], [0, "=A2"]], (rb"<v ?/>|<v></v>", b"<v>0</v>")
    with pytest.raises(ls.InputError, match="formula in B2"):
        drain(book(zero, Data=rows))
    assert drain(book(zero, (b'fullCalcOnLoad="1"', b""), Data=rows)).values == {"a": [0], "b": [0]}


def test_an_error_cell_is_missing(book, drain):
    table = drain(book(Data=[["a", "kind"], [1, "#REF!"], ["#DIV/0!", "oak"], [2, "elm"]]), label="kind")
    assert table.values == {"a": [1, None, 2], "label": [None, "oak", "elm"]}


def test_an_odd_cell_is_named_with_its_sheet_and_row(book, drain):
    with pytest.warns(ls.LumenStoreWarning, match="sheet 'Data': column 'a', row 5: 'many'"):
        drain(book(Data=[[], ["a"], [1], [2], ["many"]]))


def test_text_that_would_become_one_number_stays_text(book, drain):
    rows = [["code", "typed", "price"], ["7.1", 7.1, "7.10"], ["7.10", "7.10", "8.25"]]
    assert drain(book(Data=rows)).values == {
        "code": ["7.1", "7.10"],
        "typed": ["7.1", "7.10"],
        "price": [7.1, 8.25],
    }
    assert drain(book(Data=rows), dtypes={"code": "float64"}).values["code"] == [7.1, 7.1]


def test_elapsed_times_and_line_breaks_come_as_they_are_shown(book, tmp_path):
    took = [timedelta(minutes=5), timedelta(days=2, seconds=1.5), None]
    rows = [["note", "took"], *(["a|b", one] for one in took)]
    ls.convert(book((rb"a\|b", b"a_x000D_\nb"), Data=rows), tmp_path / "t.zarr")
    store = ls.open(tmp_path / "t.zarr")
    assert store["took"][:].tolist() == took
    assert store["note"][0] == "a\r\nb"


def test_a_merged_cell_of_data_is_in_each_of_its_rows(book, drain):
    rows = [["kind", "size", None], [None, "low", "high"], ["oak", 1, 2], [None, 3, 4], [None, 5, 6]]
    paths = book(Data=[[], *([None, *row] for row in rows)], merged=["B2:B3", "C2:D2", "B4:B5"])
    assert drain(paths).values == {"kind": ["oak", "oak", ""], "size low": [1, 3, 5], "size high": [2, 4, 6]}


def test_a_few_lines_of_prose_are_no_second_table(book, drain):
    assert drain(book(About=[["Shop"], [], ["All prices are in euros."]], Data=ROWS)).values == VALUES
    with pytest.raises(ls.InputError, match="several sheets"):
        drain(book(Weights=[["The weight of each"], [1.5]], Data=ROWS))


@pytest.mark.parametrize("far", [b"XFD1000000", b"E1100000"])
def test_a_cell_far_from_the_table_is_refused_before_the_gap_is_filled(book, drain, far):
    with pytest.raises(ls.FormatError, match="far from the table"):
        drain(book((b'r="E3"', b'r="%s"' % far), Data=ROWS))


def test_an_empty_workbook_is_refused(book, drain):
    with pytest.raises(ls.InputError, match="is empty"):
        drain(book())


def test_a_date_before_1900_is_not_taken_for_a_time_of_day(book, drain):
    rows = [
        [],
        [None, "born", "at"],
        [None, datetime(1815, 12, 10, 6), time(6)],
        [None, date(1912, 6, 23), time(7)],
    ]
    assert drain(book(Data=rows)).values == {
        "born": ["1815-12-10T06:00:00", "1912-06-23T00:00:00"],
        "at": ["06:00:00", "07:00:00"],
    }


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
        drain(book((b"</sheetData>", b""), Data=ROWS))
