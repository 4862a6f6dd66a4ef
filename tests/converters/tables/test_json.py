import gzip
import json
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lumen_store as ls
from lumen_store.converters.tables import json as driver
from lumen_store.core.errors import InputError, LumenStoreWarning

LONG = 2**53 + 1


@pytest.fixture(params=["lines", "array"])
def column(request, read, block_sizes):
    def column(cells, **options):
        records = [{"x": cell} for cell in cells]
        text = (
            "\n".join(map(json.dumps, records)) if request.param == "lines" else json.dumps(records, indent=2)
        )
        return read(text, "json", **options)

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
        (["n/a", 1.8, "", "2"], "float64", [None, 1.8, None, 2]),
        (["a]", "},{", '"'], "str", None),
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
    ("cells", "odd"),
    [
        (["16a", 1, 2], "row 1: '16a'"),
        ([0.5, 1, True], "row 3: 'true'"),
        ([1, 2, [3]], r"row 3: '\[3\]'"),
        ([1, 2, 2**70], str(2**70)),
        (["2024-01-02", "2024-01-03", "never"], "row 3: 'never'"),
    ],
)
def test_values_that_share_no_type_are_text_with_a_warning_that_names_the_odd_one(column, cells, odd):
    expected = [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
    with pytest.warns(LumenStoreWarning, match=odd):
        assert column(cells).values["x"] == expected
    assert column(cells, dtypes={"x": str}).values["x"] == expected


@pytest.mark.parametrize("cells", [[0.5, 1, LONG], [None, 1, LONG]])
def test_a_long_number_is_never_rounded(column, cells):
    with pytest.raises(InputError, match="t.csv: column 'x', row 3.*--dtypes x=str"):
        column(cells)
    assert column(cells, dtypes={"x": str}).values["x"][1:] == ["1", str(LONG)]


def test_arrow_reads_lines_as_python_does(read, monkeypatch, sizes):
    sizes.text_block_bytes = 64
    kinds = [
        0,
        0.25,
        True,
        "7",
        "é",
        "2024-01-02",
        LONG,
        2**64 - 1,
        [],
        [1],
        [0.25, None],
        ["a"],
        [{"b": 1}],
        {"c": 1},
        {},
    ]
    by_arrow, taken = driver._by_arrow, []

    def counting(*arguments):
        taken.append(by_arrow(*arguments))
        return taken[-1]

    def outcome(text, reader):
        monkeypatch.setattr(driver, "_by_arrow", reader)
        with warnings.catch_warnings(action="ignore", category=LumenStoreWarning):
            try:
                table = read(text, "json")
            except InputError as error:
                return str(error)
        return list(table.info.columns.items()), table.values, table.info.missing

    @given(st.sampled_from(kinds), st.lists(st.sampled_from([None, *kinds]), max_size=2))
    def check(usual, others):
        text = "".join(json.dumps({"x": cell, "n": 1}) + "\n" for cell in [usual] * 8 + others + [usual] * 4)
        assert outcome(text, counting) == outcome(text, lambda *_: None)

    check()
    assert any(taken)


def test_one_object_of_columns_is_not_a_row_in_silence(read):
    with pytest.raises(InputError, match="is one object.*put it between"):
        read('{"a": {"0": 1, "1": 2}}', "json")
    assert read('[{"a": {"0": 1, "1": 2}}]', "json").values == {"a.0": [1], "a.1": [2]}


def test_json_takes_an_encoding(read):
    assert read('[{"a": "é"}]'.encode("utf-16"), "json", encoding="utf-16").values == {"a": ["é"]}


@pytest.mark.usefixtures("block_sizes")
def test_keys_may_come_late_nest_and_go_missing(read):
    text = '\ufeff{"a": 1, "m": null}\r\n \r\n{"m": {"k": "x"}, "a": 2}\r{"a": 3, "late": 5}'
    table = read(gzip.compress(text.encode()), "json", label="m.k")
    assert table.values == {"a": [1, 2, 3], "label": [None, "x", None], "late": [None, None, 5]}
    assert table.info.missing == {"label": 2, "late": 2}


def test_numbers_written_as_text_are_converted_only_when_asked(column):
    assert "--dtypes x=float64" in column(["1", "2.5"]).notes
    assert column(["1", "2.5", None], dtypes={"x": "float32"}).values["x"] == [1, 2.5, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("[]", "is empty"),
        ("[[1, 2]]", "row 1.*is a list"),
        ('[{"a": 1}}', "row 1.*no comma or bracket"),
        ('[{"a": "x\ny"}]', "row 1.*control character"),
        ('[{"a": 1}, null]', "row 2.*single value"),
        ('[{"a": 1} {"a": 2}]', "row 1.*Extra data"),
        ('[{"a": 1}, {"a": 2}', "row 2.*no comma or bracket"),
        ('[{"a": 1}]\n[{"a": 2}]', "after the end of the array"),
        ('{"a": 1}\n{"a": ' + "[" * 100_000, "row 2.*recursion"),
        ('{"a": 1}\n\n{"a": ', "row 3.*not a JSON object"),
        ('{"a": "\\ud83d"}', "row 1.*half a character"),
        ('[{"a.b": 1, "a": {"b": 2}}]', "row 1.*'a.b'"),
        ('{"a": "é"}'.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_line_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "json")


@pytest.mark.usefixtures("block_sizes")
def test_an_array_is_cut_only_between_its_items(read):
    @given(st.lists(st.text('\\",[]{}é\n '), min_size=1, max_size=5), st.sampled_from([None, 1]))
    def check(texts, indent):
        rows = [{"x": text, "y": [1, 2]} for text in texts]
        table = read(json.dumps(rows, indent=indent, ensure_ascii=False), "json")
        assert table.values == {"x": texts, "y": [[1, 2]] * len(texts)}

    check()


@pytest.mark.parametrize("odd", ["null", "3", "[]"])
def test_a_late_item_that_is_no_object_is_refused(read, sizes, odd):
    sizes.text_block_bytes = 16
    for late in (f'{odd},{{"a":1}}', f'{{"a":1}},{odd}'):
        with pytest.raises(InputError, match="is not a JSON object"):
            read("[" + '{"a":1},' * 9 + late + "]", "json")


def test_a_row_past_the_limit_is_refused_for_its_size(read, sizes):
    sizes.text_block_bytes, sizes.most_row_bytes = 8, 50
    with pytest.raises(ls.FormatError, match="row 2 is over the limit"):
        read(json.dumps([{"a": ""}, {"a": "x" * 500}]), "json")


@pytest.mark.parametrize("indent", [None, 2])
def test_the_rows_may_lie_under_one_key(read, indent):
    document = {"version": 1, "about": {"by": "me"}, "data": [{"a": 1}, {"a": 2}]}
    table = read(json.dumps(document, indent=indent), "json")
    assert table.values == {"a": [1, 2]}
    assert "'data'" in table.notes
    with pytest.raises(InputError, match="'data', 'more'"):
        read(json.dumps({**document, "more": [{"b": 1}]}, indent=indent), "json")


def test_files_of_one_object_each_are_rows_unless_they_hold_rows(tmp_path, drain):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for number, path in enumerate(paths):
        path.write_text(json.dumps({"n": number, "v": [1, 2]}, indent=2))
    assert drain(paths).values == {"n": [0, 1], "v": [[1, 2], [1, 2]]}
    paths[1].write_text(json.dumps({"results": [{"n": 1}]}))
    with pytest.raises(InputError, match="b.json is one object"):
        drain(paths)
