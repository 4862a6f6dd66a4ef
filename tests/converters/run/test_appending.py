import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from converters.makers import picture
from support.stores import contents, write

import lumen_store as ls


def names(path, column="label"):
    store = ls.open(path)
    return [[*store.columns[column].classes, None][number] for number in store[column][:]]


@pytest.fixture
def first(path):
    ls.convert({"x": [1.0, 2.0], "label": ["mild", "severe"]}, path, label="label")
    return path


SECOND = {"label": ["severe", "healthy", None], "x": [3.0, 4.0, 5.0]}


def as_store(folder):
    ls.convert(pd.DataFrame(SECOND), folder / "second.h5", label="label")
    return folder / "second.h5"


def as_csv(folder):
    pd.DataFrame(SECOND).to_csv(folder / "second.csv", index=False)
    return folder / "second.csv"


TABLES = {
    "dataset": lambda folder: ls.open(as_store(folder)),
    "view": lambda folder: ls.open(as_store(folder)).select([0, 1, 2]),
    "pandas": lambda _: pd.DataFrame(SECOND),
    "categories": lambda _: pd.DataFrame(SECOND).astype({"label": "category"}),
    "polars": lambda _: pl.DataFrame(SECOND, {"label": pl.Categorical, "x": pl.Float64}),
}


@pytest.mark.parametrize("source", [*TABLES.values(), as_store, as_csv], ids=[*TABLES, "store", "csv"])
def test_any_source_is_appended_by_class_name(first, source):
    report = ls.convert(source(first.parent), first, append=True)
    assert names(first) == ["mild", "severe", *SECOND["label"]]
    assert ls.open(first).columns["label"].classes == ("mild", "severe", "healthy")
    assert (report.rows, "New classes in 'label': 'healthy'." in report.notes) == (3, True)


@pytest.mark.parametrize("source", TABLES.values(), ids=TABLES)
def test_a_writer_takes_datasets_and_frames(first, source):
    with ls.Writer(first, mode="append") as writer:
        writer.append({"x": 0, "label": "mild"})
        writer.extend(source(first.parent))
        writer.append({"x": 0, "label": "healthy"})
    assert names(first) == ["mild", "severe", "mild", *SECOND["label"], "healthy"]


def test_a_new_class_disturbs_no_reader(first):
    reader = ls.open(first, access="read")
    pickled = pickle.dumps(reader)
    ls.convert(pd.DataFrame(SECOND), first, append=True)
    for old in (reader, pickle.loads(pickled)):
        assert (old["label"][:].tolist(), old.columns["label"].classes) == ([0, 1], ("mild", "severe"))


def test_columns_that_the_new_rows_lack_are_missing(first):
    ls.add_column(first, "when", np.array([1, 2], "M8[D]"))
    ls.add_column(first, "scores", np.ones((2, 3), "f4"))
    ls.mark_folds(first, 2)
    report = ls.convert({"x": [9.0]}, first, append=True)
    row = ls.open(first)[2]
    assert (row["label"], row["fold"], np.isnat(row["when"]), np.isnan(row["scores"]).all()) == (
        -1,
        -1,
        True,
        True,
    )
    assert "no value in 'label', 'when', 'scores', 'fold'" in str(report)
    ls.mark_folds(first, 2, extend=True)
    assert ls.open(first)[2]["fold"] >= 0
    ls.add_column(first, "count", [1, 2, 3])
    with pytest.raises(ls.InputError, match="lack the column 'count', and int64 has no missing value"):
        ls.convert({"x": [9.0]}, first, append=True)


def test_a_second_table_is_read_as_the_first_was(path, tmp_path):
    (tmp_path / "a.csv").write_text("id,code,patient\n1,A7,10\n2,B2,3\n")
    (tmp_path / "b.csv").write_text("patient,id,code\n3,3,1.10\n1,4,12\n")
    ls.convert(tmp_path / "a.csv", path, categorical=["patient"])
    ls.convert(tmp_path / "b.csv", path, append=True)
    assert ls.open(path)["code"][:].tolist() == ["A7", "B2", "1.10", "12"]
    assert names(path, "patient") == ["10", "3", "3", "1"]


def test_image_folders_with_other_classes_are_appended(path, tmp_path):
    for file in ("a/train/cat/1", "a/train/dog/2", "b/test/ant/3", "b/test/dog/4"):
        picture(tmp_path / f"{file}.png", (4, 4))
    ls.convert(tmp_path / "a", path, layout="split/class")
    ls.convert(tmp_path / "b", path, layout="split/class", append=True)
    assert names(path) == ["cat", "dog", "ant", "dog"]
    assert len(ls.open(path).split("test")) == 2


def test_numerals_are_not_added_to_named_classes(first, tmp_path):
    before = contents(first)
    (tmp_path / "coded.csv").write_text("x,label\n1,1\n2,0\n")
    with pytest.raises(ls.InputError, match="classes="):
        ls.convert(tmp_path / "coded.csv", first, append=True)
    with pytest.raises(ls.InputError, match="no column 'dx'"):
        ls.convert({"x": [1.0], "dx": ["mild"]}, first, append=True)
    assert contents(first) == before
    ls.convert(tmp_path / "coded.csv", first, append=True, classes={"label": ["severe", "mild"]})
    assert names(first) == ["mild", "severe", "mild", "severe"]


def test_plain_words_in_another_case_are_the_stores_classes(first):
    ls.convert({"x": [1.0], "label": ["Mild"]}, first, append=True)
    with ls.Writer(first, mode="append") as writer:
        writer.extend(pd.DataFrame({"x": [1.0], "label": ["SEVERE"]}))
    assert names(first) == ["mild", "severe", "mild", "severe"]


@pytest.mark.parametrize(("ignore_case", "name"), [(True, "aB3x"), (False, "Ab3X")])
def test_an_id_in_another_case_is_refused_until_the_user_says(path, ignore_case, name):
    ls.convert({"label": ["aB3x"]}, path, label="label")
    with pytest.raises(ls.InputError, match="ignore_case"):
        ls.convert({"label": ["Ab3X"]}, path, label="label", append=True)
    ls.convert({"label": ["Ab3X"]}, path, label="label", append=True, ignore_case=ignore_case)
    assert names(path) == ["aB3x", name]


def test_a_label_keeps_its_values_through_appends(path):
    ls.convert({"y": [1, 2]}, path, label="y")
    ls.convert({"y": [5]}, path, label="y", append=True)
    with ls.Writer(path, mode="append") as writer:
        writer.extend(pd.DataFrame({"label": [9, 7]}))
        with pytest.raises(ls.InputError, match="append=True"):
            writer.extend(pd.DataFrame({"label": [1200]}))
    assert len(ls.open(path).columns["label"].classes) == 10
    ls.convert(pd.DataFrame({"label": [1200]}), path, append=True)
    assert ls.open(path)["label"][:].tolist() == [1, 2, 5, 9, 7, 1200]
    assert ls.open(path).columns["label"].classes is None


def test_a_missing_label_is_nan_once_the_label_has_no_classes(path):
    ls.convert(pd.DataFrame({"y": [1, None]}), path, label="y")
    ls.convert({"y": [1200]}, path, label="y", append=True)
    assert np.array_equal(ls.open(path)["label"][:], [1, np.nan, 1200], equal_nan=True)


def test_a_refused_append_widens_no_column(path):
    ls.convert({"age": [40, 41]}, path)
    before = contents(path)
    with pytest.raises(ls.InputError, match="extra"):
        ls.convert({"age": [0.5], "extra": [1]}, path, append=True, dtypes={"age": "float64"})
    assert (contents(path), ls.open(path).columns["age"].dtype) == (before, np.int64)


def test_an_append_names_no_class_that_its_rows_lack(first, tmp_path):
    ls.convert({"x": [1.0, 2.0], "label": ["shared", "withheld"]}, tmp_path / "other.zarr", label="label")
    with ls.Writer(first, mode="append") as writer:
        writer.extend(ls.open(tmp_path / "other.zarr").head(1))
    assert ls.open(first).columns["label"].classes == ("mild", "severe", "shared")


def test_whole_numbers_in_a_table_are_names(path):
    ls.convert({"p": [1, 2, 3]}, path, categorical=["p"])
    ls.convert({"p": [2]}, path, append=True)
    assert names(path, "p") == ["1", "2", "3", "2"]


def test_a_dataset_that_fails_midway_saves_nothing(path):
    write(path, {"x": np.zeros(2, "u1")})
    writer = ls.Writer(path, mode="append")
    with pytest.raises(ls.InputError, match="can't hold 256"):
        writer.extend(ls.Dataset.from_arrays({"x": np.arange(900)}).map(lambda row: row))
    with pytest.raises(ls.InputError, match="saved nothing"):
        writer.close()
    assert len(ls.open(path)) == 2


@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        (["high", "low", ""], {}, ["high", "low", None]),
        (["high", "low", "low"], {"categorical": ["g"]}, ["high", "low", "low"]),
        ([2, 0, -1], {}, ["high", "low", None]),
    ],
)
def test_classes_fixes_the_names_and_their_order(path, given, options, expected):
    ls.convert({"g": given}, path, classes={"g": ["low", "mid", "high"]}, **options)
    assert (ls.open(path).columns["g"].classes, names(path, "g")) == (("low", "mid", "high"), expected)


def test_a_value_outside_the_given_classes_is_refused(path):
    with pytest.raises(ls.InputError, match="'hihg', which are not among the classes"):
        ls.convert({"g": ["low", "hihg"]}, path, classes={"g": ["low", "high"]})
    ls.convert({"g": [5, 3]}, path, classes={"g": [5, 4, 3]})
    assert ls.open(path)["g"][:].tolist() == [0, 2]


def delivered(path, text, **options):
    file = path.with_name(f"{len(list(path.parent.iterdir()))}.csv")
    file.write_text(text)
    return ls.convert(file, path, append=path.exists(), **options)


def test_a_pack_keeps_the_order_of_the_first_delivery(path):
    delivered(path, "lab_crp,lab_plt\n1.5,200\n", pack={"x": "lab_*"})
    delivered(path, "lab_plt;lab_crp\n250;3,5\n", pack={"x": "lab_*"})
    assert ls.open(path)["x"][:].tolist() == [[1.5, 200], [3.5, 250]]
    with pytest.raises(ls.InputError, match="made of 'lab_crp', 'lab_plt'.*'lab_plt', 'lab_hb'"):
        delivered(path, "lab_plt,lab_hb\n250,3.5\n", pack={"x": "lab_*"})


def test_the_texts_for_missing_values_are_remembered(path):
    delivered(path, "a,b\n1.5,x\n-999,y\n", missing="-999")
    delivered(path, "a,b\n-999,z\n2.5,z\n")
    assert np.isnan(ls.open(path)["a"][:]).tolist() == [False, True, True, False]


@pytest.mark.parametrize("cell", ["", "2.5", "<0.5"])
@pytest.mark.filterwarnings("ignore:.*<0.5:lumen_store.LumenStoreWarning")
def test_a_cell_that_the_store_cannot_hold_is_named_by_its_line(path, cell):
    delivered(path, "a,b\n1,x\n2,y\n")
    with pytest.raises(ls.InputError, match="csv: column 'a', row 3"):
        delivered(path, f"a,b\n3,x\n{cell},y\n4,y\n5,y\n")
    assert len(ls.open(path)) == 2


def test_dtypes_widens_a_stored_column_and_leaves_its_tags(path):
    delivered(path, "a,b\n1,x\n2,y\n")
    ls.tag(path, "first")
    delivered(path, "a,b\n,x\n2.5,y\n", dtypes={"a": "float64"})
    assert np.array_equal(ls.open(path)["a"][:], [1, 2, np.nan, 2.5], equal_nan=True)
    assert ls.open(path, tag="first")["a"][:].dtype == np.int64
    assert ls.verify(path).ok and "a" in ls.audit(path).columns


def test_a_delivery_that_comes_twice_is_refused(path):
    delivered(path, "a,b\n1,x\n2,y\n")
    ls.convert(path.with_name("0.csv"), path.with_name("again.zarr"))
    ls.convert(path.with_name("again.zarr"), path, append=True)
    assert len(ls.open(path)) == 4
    with pytest.raises(ls.InputError, match="already has the rows of 0.csv.*store of its own"):
        ls.convert(path.with_name("0.csv"), path, append=True)


def test_a_conversion_that_saves_its_progress_keeps_classes_named_by_numerals(path, sizes):
    sizes.latest_save_seconds = 0

    class Grades:
        def describe(self):
            return {"label": ls.Column("int8", classes=[1, 2, 3])}

        def batches(self):
            return [lambda: [{"label": [1, 2]}]] * 3

    ls.convert(Grades(), path)
    assert names(path) == ["2", "3"] * 3
