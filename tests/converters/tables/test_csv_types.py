from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lumen_store.converters.tables.forms import form_of, profile_of
from lumen_store.converters.tables.messages import CellPlace
from lumen_store.core.errors import InputError, LumenStoreWarning

LONG = 2**53 + 1
MANY = [str(n) for n in range(30)]


@pytest.fixture
def column(read, block_sizes):
    def column(cells, delimiter="\t", **options):
        return read(
            "".join(f"{n or 'n'}{delimiter}{cell}\n" for n, cell in enumerate(["x", *cells])), **options
        )

    return column


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1", "-2", "+3", "−4"], "int64", [1, -2, 3, -4]),
        ([*MANY, "0.5"], "float64", [*range(30), 0.5]),
        (["1e3", ".5", "2.", "-inf"], "float64", [1000, 0.5, 2, -float("inf")]),
        (["1", "", "NA", "n/a", "NaN", "?", "#N/A"], "float64", [1, *[None] * 6]),
        (["1", "-", "--", "—"], "float64", [1, None, None, None]),
        (["2014-7-1", "2014-10-10", "-"], "datetime64[D]", ["2014-07-01", "2014-10-10", None]),
        (["2014-7-1 9:05", "2014-10-2"], "datetime64[s]", ["2014-07-01T09:05:00", "2014-10-02T00:00:00"]),
        (["", ""], "float64", [None, None]),
        ([LONG, -LONG], "int64", [LONG, -LONG]),
        (["1", 2**64 - 1], "uint64", [1, 2**64 - 1]),
        (["1,5", "2", "1.234,5", "1\u00a0234,5", "1,234"], "float64", [1.5, 2, 1234.5, 1234.5, 1.234]),
        (["1,234.5", "20,000", "1.234"], "float64", [1234.5, 20000, 1.234]),
        (["1,234,567", "12,000"], "float64", [1234567, 12000]),
        (["1.234", "2.500"], "float64", [1.234, 2.5]),
        (["true", "FALSE", "True"], "bool", [True, False, True]),
        (["true", "", "False"], "float64", [1, None, 0]),
        (["2024-01-31", "", "NA"], "datetime64[D]", ["2024-01-31", None, None]),
        (["2024-01-31", "2024-02-01 10:30"], "datetime64[s]", ["2024-01-31T00:00:00", "2024-02-01T10:30:00"]),
        (["2024-01-31T01:02:03.5"], "datetime64[us]", ["2024-01-31T01:02:03.500000"]),
        (["2024-01-31T01:00Z", "2024-01-31T02:00:00+01:00"], "datetime64[s]", ["2024-01-31T01:00:00"] * 2),
        (["01/02/2024", "31/01/2024"], "datetime64[D]", ["2024-02-01", "2024-01-31"]),
        (["1/2/2024", "1/31/2024"], "datetime64[D]", ["2024-01-02", "2024-01-31"]),
        (["01.02.2024"], "datetime64[D]", ["2024-02-01"]),
        (["2024/01/02"], "datetime64[D]", ["2024-01-02"]),
        (["2 May 2024"], "datetime64[D]", ["2024-05-02"]),
        (["1/31/2024 3:04 PM"], "datetime64[s]", ["2024-01-31T15:04:00"]),
    ],
)
def test_a_type_follows_from_all_values(column, cells, dtype, values):
    table = column(cells)
    assert (table.types["x"], table.values["x"]) == (dtype, values)
    assert table.info.missing.get("x", 0) == values.count(None)


@pytest.mark.parametrize(
    "cells",
    [
        [*MANY, "007"],
        [*MANY, "-01"],
        ["+4915112345678", "+4915112345679"],
        ["0x1F", "0x20"],
        ["NA", "null", "DE", "", "None"],
        ["NA", "NA"],
        ["1", str(2**70)],
        ["12e345", "7e999"],
        ["1.5 kg", "2 kg"],
        ["555 123 456", "555 123 457"],
        ["10.0.0.1", "192.168.100.200", "8.8.8.8"],
        ["-", "--"],
        ["1234-56-7", "1234-5-67"],
        ["1/2/24", "3/4/24"],
        ["yes", "no"],
    ],
)
def test_what_a_number_would_change_stays_text(column, cells):
    assert column(cells).values["x"] == cells


def test_text_that_is_nearly_numbers_gets_a_note(column):
    assert "row 2: '1.5 kg' has a unit" in column(["1.5 kg", "2 kg"]).notes
    assert "row 3: '007' would lose its leading zero" in column(["1", "007"]).notes


@pytest.mark.parametrize(
    ("cells", "message", "options", "last"),
    [
        (["", *MANY, LONG], f"row 33: '{LONG}' is too long.*x=str", {"dtypes": {"x": str}}, str(LONG)),
        ([*["0.5"] * 20, LONG], "row 22.*too long.*x=float64", {"dtypes": {"x": "float64"}}, float(LONG)),
        (["1,234", "2,500"], "row 2.*--decimal ,", {"decimal": ","}, 2.5),
        (["1,234", "2,500"], r"row 2.*--decimal \.", {"decimal": "."}, 2500),
        (["01/02/2024"], "row 2.*--date-format %d/%m/%Y", {"date_format": "%d/%m/%Y"}, "2024-02-01"),
        (["2024-01-31", "2024-02-30"], "row 3: '2024-02-30'", {"dtypes": {"x": str}}, "2024-02-30"),
    ],
)
def test_an_odd_cell_is_named_with_the_option_that_reads_it(column, cells, message, options, last):
    with pytest.raises(InputError, match=f"t.csv: column 'x', {message}"):
        column(cells)
    assert column(cells, **options).values["x"][-1] == last


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "16a"],
        ["#####", *MANY],
        [*MANY, "0x1F"],
        ["1.5", "2.5", "3,5"],
        ["2024-01-30", "2024-01-31", "soon"],
    ],
)
def test_odd_cells_make_text_with_a_warning_whose_advice_works(column, cells):
    odd = cells[0] if cells[0][0] == "#" else cells[-1]
    with pytest.warns(
        LumenStoreWarning, match=f"row {cells.index(odd) + 2}: '{odd}' is not.*missing=.\"{odd}\""
    ):
        assert column(cells).values["x"] == cells
    table = column(cells, missing=[odd])
    assert table.types["x"] != "str"
    assert table.values["x"][cells.index(odd)] is None


@pytest.mark.parametrize("options", [{"dtypes": {"x": "float64"}}, {"pack": {"both": "*"}}])
def test_odd_cells_are_an_error_where_numbers_are_asked_for(column, options):
    with pytest.raises(InputError, match="row 4: '16a' is not a number"):
        column(["1", "2", "16a"], **options)


@pytest.mark.usefixtures("block_sizes")
@pytest.mark.parametrize("dtypes", [{"a": "int8", "b": "int8"}, {"a": "int8"}])
def test_one_error_names_every_column_at_fault(read, dtypes):
    text = "a,b,c,d\n300,1,2024-01-01,1\n1,2,2024-01-02,1\n2,x,2024-02-30,1\n"
    with pytest.raises(InputError, match=f"{len(dtypes) + 1} columns") as caught:
        read(text, dtypes=dtypes, columns=[*dtypes, "c", "d"])
    assert all(f"column '{name}'" in str(caught.value) for name in [*dtypes, "c"])


@pytest.mark.parametrize("delimiter", "\t;")
@pytest.mark.parametrize("cells", [["3,10", "3,1", "7"], ["3,00", "1,5", "3,0"]])
def test_lists_that_a_decimal_comma_would_merge_stay_text(column, cells, delimiter):
    with pytest.warns(LumenStoreWarning, match="would be one number.*x=float64"):
        assert column(cells, delimiter).values["x"] == cells
    assert len(set(column(cells, delimiter, decimal=",").values["x"])) == 2


def test_decimal_commas_typed_by_hand_follow_the_other_columns(read):
    assert read("a;b\n1,5;3,10\n2;3,1\n").values["b"] == [3.1, 3.1]


def test_a_doubtful_mark_follows_the_other_columns(read):
    assert read("a;b\n1,5;1.234\n2;12\n").values["b"] == [1234, 12]
    assert read("a;b\n1.5;1.234\n2;12\n").values["b"] == [1.234, 12]
    with pytest.raises(InputError, match="--decimal"):
        read("a;b\n1;1.234\n2;12\n")
    with pytest.warns(LumenStoreWarning, match="column 'b'.*other columns have decimal points"):
        read('a,b\n1.5,"2,14"\n2.5,3\n')


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["007", "12.0"], {"dtypes": {"x": "uint8"}}, [7, 12]),
        (["0", "1"], {"dtypes": {"x": bool}}, [False, True]),
        (["1.50", "NA"], {"dtypes": {"x": str}}, ["1.50", "NA"]),
        (["0.5", ""], {"dtypes": {"x": "float32"}}, [0.5, None]),
        (["-999", "2"], {"missing": "-999"}, [None, 2]),
        (["2014-7-1", "2014-10-02"], {"date_format": "%Y-%d-%m"}, ["2014-01-07", "2014-02-10"]),
        (["1/2/24"], {"date_format": "%d/%m/%y"}, ["2024-02-01"]),
        (["20240131"], {"date_format": "%Y%m%d", "dtypes": {"x": "datetime64[D]"}}, ["2024-01-31"]),
    ],
)
def test_options_override_the_type(column, cells, options, values):
    assert column(cells, **options).values["x"] == values


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        (["1", "300"], "uint8"),
        (["1", "-1"], "uint64"),
        (["1", "1.5"], "int32"),
        (["1", ""], "int32"),
        (["1", "2"], "bool"),
        (["1", "1e300"], "float32"),
        (["1", "a"], "float32"),
        (["2024-01-01", "2024-01-01 10:00"], "datetime64[D]"),
    ],
)
def test_a_value_that_the_asked_type_cannot_hold_is_refused(column, cells, dtype):
    with pytest.raises(InputError, match="column 'x', row 3"):
        column(cells, dtypes={"x": dtype})


@given(
    st.lists(
        st.text("-+00159.,e$ ", max_size=7)
        | st.sampled_from(
            ["1.5", "1,234", "1e999", "1e300", "2024-01-02 03:04", "2024-1-31", "2024-13-1", "NA"]
        ),
        min_size=1,
    )
)
def test_the_shapes_of_cells_have_the_forms_of_the_cells(cells):
    forms = list(map(form_of, cells))
    profile = profile_of(pa.array(["9", *cells])[1:], CellPlace("t", range(len(cells))), None)
    assert profile.counts == Counter(forms)
    assert [(form, cell) for form, (_, cell) in profile.first.items()] == [
        (form, cells[forms.index(form)]) for form in dict.fromkeys(forms)
    ]


@pytest.mark.parametrize(("form", "cell"), [("%Y-%m", "2024-03"), ("%b %Y", "Mar 2024")])
def test_a_date_format_applies_to_the_words_that_it_fits(read, form, cell):
    table = read(f"month,town,n\n{cell},Ulm,1\n,Bonn,2\n", date_format=form)
    assert table.values == {"month": ["2024-03-01", None], "town": ["Ulm", "Bonn"], "n": [1, 2]}


def test_a_spreadsheets_numbers_for_dates_are_refused_with_both_ways_to_read_them(read):
    text = "StartDate,update\n45322,45322\n45323.5,45323\n"
    with pytest.raises(InputError, match="'StartDate', row 2.*--date-format excel.*StartDate=float64"):
        read(text)
    dates = read(text, dtypes={"StartDate": "datetime64[s]"}, date_format="excel")
    assert dates.values == {
        "StartDate": ["2024-01-31T00:00:00", "2024-02-01T12:00:00"],
        "update": [45322, 45323],
    }
    assert read(text, dtypes={"StartDate": "float64"}).values["StartDate"] == [45322, 45323.5]
    assert read("date,n\n20240131,1\n").values["date"] == [20240131]


def test_codes_that_spell_one_power_of_ten_are_two_classes(read):
    assert read("x,well\n1,1E2\n2,10E1\n", label="well").values["label"] == ["1E2", "10E1"]


def test_a_spreadsheets_error_among_numbers_is_missing(read):
    assert read("a,b\n1,2\n#DIV/0!,3\n4,#VALUE!\n").values == {"a": [1, None, 4], "b": [2, 3, None]}
