import gzip
import json

import pytest

from lumen_store.converters.tables import JsonLinesSource
from lumen_store.errors import InputError

LONG = 2**53 + 1


@pytest.fixture
def column(read, block_sizes):
    def column(cells, **options):
        return read("".join(json.dumps({"x": cell}) + "\n" for cell in cells), JsonLinesSource, **options)

    return column


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        ([1, LONG], "int64", None),
        ([1, 2**64 - 1], "uint64", None),
        ([1, 2.5, None], "float64", None),
        ([True, False], "bool", None),
        (["007", " NA", "1"], "str", None),
        (["2024-01-02", "later", "never"], "str", None),
        (["2024-01-02", "2024-01-03", "never"], "str", None),
        (["2024-01-02", None], "datetime64[D]", None),
        ([None, "a"], "str", ["", "a"]),
        ([[1, 2], [3, 4]], "int64", None),
        ([None, [], [1], [2, 3]], "int64", [[], [], [1], [2, 3]]),
        ([[1], None], "int64", [[1], []]),
        ([[None, 1], [0.5]], "float64", None),
        ([[], [[1, 2]], []], "int64", None),
        ([[], ["a"], None, [{"b": 1}]], "str", ["[]", '["a"]', "", '[{"b": 1}]']),
    ],
)
def test_a_type_follows_from_all_values(column, cells, dtype, values):
    table = column(cells)
    assert (table.types["x"], table.values["x"]) == (dtype, values or cells)


@pytest.mark.parametrize(
    "cells", [[1, 2, "n/a"], [0.5, 1, True], [1, 2, [3]], [0.5, 1, LONG], [None, 1, LONG], [1, 2, 2**70]]
)
def test_values_that_share_no_type_are_named_and_can_be_kept_as_text(column, cells):
    with pytest.raises(InputError, match="t.csv: column 'x', row 3.*--dtypes x=str"):
        column(cells)
    expected = ["" if cell is None else cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
    assert column(cells, dtypes={"x": str}).values["x"] == expected


@pytest.mark.usefixtures("block_sizes")
def test_keys_may_come_late_nest_and_go_missing(read):
    text = '\ufeff{"a": 1, "m": null}\r\n \r\n{"m": {"k": "x"}, "a": 2}\r{"a": 3, "late": 5}'
    table = read(gzip.compress(text.encode()), JsonLinesSource, label="m.k")
    assert table.values == {"a": [1, 2, 3], "label": [None, "x", None], "late": [None, None, 5]}
    assert table.info.missing == {"label": 2, "late": 2}


def test_numbers_written_as_text_are_converted_only_when_asked(column):
    assert "--dtypes x=float64" in column(["1", "2.5"]).notes
    assert column(["1", "2.5", None], dtypes={"x": "float32"}).values["x"] == [1, 2.5, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ('[{"a": 1}]', "row 1.*is a list"),
        ('{"a": 1}\n\n{"a": ', "row 3.*not a JSON object"),
        ('{"a": "\\ud83d"}', "row 1.*half a character"),
        ('{"a.b": 1, "a": {"b": 2}}', "row 1.*'a.b'"),
        ('{"a": "é"}'.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_broken_line_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, JsonLinesSource)
