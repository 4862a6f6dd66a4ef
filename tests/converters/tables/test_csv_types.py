from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lumen_store.converters.tables.forms import form_of, profile_of
from lumen_store.converters.tables.messages import Place
from lumen_store.errors import InputError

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
        [*MANY, *(f"PC {n}" for n in range(10))],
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
        ([*MANY, "#DIV/0!"], "row 32: '#DIV/0!' is not a number.*--missing", {"missing": ["#DIV/0!"]}, None),
        (
            [*MANY, "ca. 5"],
            "row 32: 'ca. 5' is not a number.*--dtypes x=str",
            {"dtypes": {"x": str}},
            "ca. 5",
        ),
        ([*MANY, "0x1F"], "row 32: '0x1F'", {"dtypes": {"x": str}}, "0x1F"),
        (["1.5", "2.5", "3,5"], "row 4: '3,5' is not a number", {"dtypes": {"x": str}}, "3,5"),
        (["", *MANY, LONG], f"row 33: '{LONG}' is too long.*x=str", {"dtypes": {"x": str}}, str(LONG)),
        ([*["0.5"] * 20, LONG], "row 22.*too long.*x=float64", {"dtypes": {"x": "float64"}}, float(LONG)),
        (["1,234", "2,500"], "row 2.*--decimal ,", {"decimal": ","}, 2.5),
        (["1,234", "2,500"], r"row 2.*--decimal \.", {"decimal": "."}, 2500),
        (["01/02/2024"], "row 2.*--date-format %d/%m/%Y", {"date_format": "%d/%m/%Y"}, "2024-02-01"),
        (["2024-01-31", "2024-02-30"], "row 3: '2024-02-30'", {"dtypes": {"x": str}}, "2024-02-30"),
        (["2024-01-30", "2024-01-31", "soon"], "row 4: 'soon'", {"missing": "soon"}, None),
    ],
)
def test_an_odd_cell_is_named_with_the_option_that_reads_it(column, cells, message, options, last):
    with pytest.raises(InputError, match=f"t.csv: column 'x', {message}"):
        column(cells)
    assert column(cells, **options).values["x"][-1] == last


def test_a_doubtful_mark_follows_the_other_columns(read):
    assert read("a;b\n1,5;1.234\n2;12\n").values["b"] == [1234, 12]
    assert read("a;b\n1.5;1.234\n2;12\n").values["b"] == [1.234, 12]
    with pytest.raises(InputError, match="--decimal"):
        read("a;b\n1;1.234\n2;12\n")
    with pytest.raises(InputError, match="column 'b'.*other columns have decimal points"):
        read('a,b\n1.5,"2,14"\n2.5,3\n')


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["007", "12.0"], {"dtypes": {"x": "uint8"}}, [7, 12]),
        (["0", "1"], {"dtypes": {"x": bool}}, [False, True]),
        (["1.50", "NA"], {"dtypes": {"x": str}}, ["1.50", "NA"]),
        (["0.5", ""], {"dtypes": {"x": "float32"}}, [0.5, None]),
        (["-999", "2"], {"missing": "-999"}, [None, 2]),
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
    st.sampled_from(["1", "1.5", "1,5", "1.234", "1,234", str(LONG), "2024-01-02", "2024-01-02T03:04:05Z"]),
    st.lists(
        st.text("-+0019.,ex ", max_size=6) | st.sampled_from([str(LONG), "7", "2024-01-02 03:04", "1e999"]),
        max_size=3,
    ),
)
def test_the_fast_profile_misses_no_form_that_matters(usual, others):
    cells = [usual] * 10 + others
    expected = Counter(map(form_of, cells))
    found = profile_of(pa.array(cells), Place("t", range(len(cells))), None).counts
    # A decimal mark that is beyond doubt also settles the numbers that have none, or a doubtful one.
    if (form := form_of(usual)) in ("point", "comma"):
        for counts in (expected, found):
            counts[form] += sum(counts.pop(other, 0) for other in ("whole", "float", f"{form}_or_group"))
    assert found == expected
