import pytest

from lumen_store.core.errors import ColumnNotFoundError, InputError
from lumen_store.core.schema import Column

pytestmark = pytest.mark.usefixtures("block_sizes")

TABLE = "id,pixel0,pixel1,Species,site\n1,0,255,b,x\n2,7,8,a,y\n3,9,10,,x\n"


@pytest.fixture
def labels(read):
    def labels(cells, **options):
        text = "".join(f"{n or 'n'},{cell}\n" for n, cell in enumerate(["k", *cells]))
        return read(text, label="k", **options)

    return labels


def test_label_categorical_and_pack_shape_the_columns(read):
    table = read(TABLE, label="species", categorical=["site"], pack={"x": ["pixel*"]}, dtypes={"x": "uint8"})
    assert table.info.columns == {
        "id": Column("int64"),
        "x": Column("uint8", (2,)),
        "label": Column("int64", classes=["a", "b"]),
        "site": Column("int64", classes=["x", "y"]),
    }
    assert table.values["x"] == [[0, 255], [7, 8], [9, 10]]
    assert table.values["label"] == ["b", "a", None]
    assert table.info.missing == {"label": 1}


def test_columns_choose_and_order_and_keep_what_other_options_name(read):
    assert list(read(TABLE, columns=["site", "id"], label="Species").values) == ["site", "id", "label"]
    assert read(TABLE, columns=["pixel1", "id"], pack={"x": "*"}).values == {
        "x": [[255], [8], [10]],
        "id": [1, 2, 3],
    }


def test_a_column_that_is_left_out_cannot_stop_the_conversion(read):
    assert read("a,b\n1,1\n2,2\n3,oops\n", columns=["a"]).values == {"a": [1, 2, 3]}


def test_a_pack_never_takes_the_label_and_counts_its_missing_cells(read):
    table = read("a,y,b,c\n1,0,,\n2,1,0.5,\n", label="y", pack={"x": "*"})
    assert table.values == {"x": [[1, None, None], [2, 0.5, None]], "label": ["0", "1"]}
    assert table.info.missing == {"x": 3}


@pytest.mark.parametrize(
    ("cells", "classes", "names"),
    [
        (["10", "9", "-1"], ("-1", "9", "10"), ["10", "9", "-1"]),
        (["1.0", "1", "NA", "2"], ("1", "2"), ["1", "1", None, "2"]),
        (["1", "2", "3+"], ("1", "2", "3+"), ["1", "2", "3+"]),
        (["01", "10", "2"], ("01", "2", "10"), ["01", "10", "2"]),
        (["1", "-", "2"], ("-", "1", "2"), ["1", "-", "2"]),
        (["Maße", "Masse"], ("Masse", "Maße"), ["Maße", "Masse"]),
        (["NA", "DE", ""], ("DE", "NA"), ["NA", "DE", None]),
        (["TRUE", "false", "true"], ("False", "True"), ["True", "False", "True"]),
        (["Setosa", "SETOSA", "Setosa"], ("Setosa",), ["Setosa"] * 3),
        (["cafe\u0301 noir", "café  noir", '" café noir"'], ("café noir",), ["café noir"] * 3),
    ],
)
def test_classes_are_sorted_and_spelled_once(labels, cells, classes, names):
    table = labels(cells, categorical=["k"])
    assert (table.info.columns["label"].classes, table.values["label"]) == (classes, names)


def test_classes_that_differ_in_case_are_never_settled_in_silence(labels):
    assert "'Cat' = 'cat'" in labels(["cat", "Cat"]).notes
    with pytest.raises(InputError, match="'a', 'A' differ only in case.*--no-ignore-case"):
        labels(["a", "A"])
    assert labels(["a", "A"], ignore_case=False).values["label"] == ["a", "A"]
    assert labels(["a", "A"], ignore_case=True).values["label"] == ["a", "a"]


def test_a_label_of_measurements_keeps_its_values(labels):
    assert labels(["0.5", "2"]).values["label"] == [0.5, 2]
    assert labels(["0.5", "--"]).values["label"] == [0.5, None]
    assert labels(["5", "2"], dtypes={"label": "int8"}).info.columns["label"] == Column("int8")
    versions = labels(["1.10", "1.1", "NA", "10", "2"], categorical="k")
    assert versions.info.columns["label"].classes == ("1.1", "1.10", "2", "10")
    assert versions.values["label"] == ["1.10", "1.1", None, "10", "2"]


def test_too_many_classes_are_refused(labels, sizes):
    sizes.most_classes = 2
    with pytest.raises(InputError, match="the limit for classes"):
        labels(["a", "b", "c"])


@pytest.mark.parametrize(
    "options",
    [
        {"label": "no"},
        {"categorical": "no"},
        {"pack": {"x": "no"}},
        {"columns": "no"},
        {"dtypes": {"no": str}},
    ],
)
def test_an_unknown_column_is_named_with_those_there_are(read, options):
    with pytest.raises(ColumnNotFoundError, match=f"--{next(iter(options))}.*'no'.*'pixel0'"):
        read(TABLE, **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TABLE, {"pack": {"x": "*"}}, "column 'Species'"),
        (TABLE, {"pack": {"id": "pixel*"}}, "another column has that name"),
        (TABLE, {"label": "pixel*"}, "must name one column"),
        ("label,k\n1,a\n", {"label": "k"}, "another column has that name"),
        (f"a,b\n{2**53 + 1},0.5\n", {"pack": {"x": "*"}}, "row 2.*too long"),
    ],
)
def test_options_that_would_lose_values_are_refused(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)
