import numpy as np
import pytest

import lumen_store as ls
from lumen_store.core.classes import class_numbers

PATIENTS = ls.Column("int8", classes=[1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ("3", 2),
        (["5", None, -1, 0], [4, -1, -1, 0]),
        (np.array([["1", "2"], ["2", "5"]]), [[0, 1], [1, 4]]),
        (np.array(["4"], np.dtypes.StringDType()), [3]),
        (np.array([0.0, -1.0]), [0, -1]),
        ([], []),
    ],
)
def test_names_and_plain_numbers_are_taken(values, numbers):
    assert class_numbers("patient", PATIENTS, values).tolist() == numbers


def test_numerals_that_are_their_own_numbers_are_taken():
    digits = ls.Column("uint8", classes=range(10))
    assert class_numbers("digit", digits, np.arange(10, dtype="uint8")).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("classes", "values", "said"),
    [
        (PATIENTS.classes, 3, "class '4'.*text '3'"),
        (PATIENTS.classes, np.array([0, 0, 3], "uint8"), "class '4'.*text '3'"),
        (["01", "02"], [1], "class '02'.*text '01'"),
        (["-1", "1"], [1, -1], "text '-1'"),
        (["1", "7", "9", "20"], 3, "class '20'.*text '3'"),
    ],
)
def test_an_integer_that_could_be_a_name_is_refused(classes, values, said):
    with pytest.raises(ls.InputError, match=said):
        class_numbers("c", ls.Column("int8", classes=classes), values)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["1", "6"], "class '6'. Its classes are '1', '2'"),
        ([0, "6"], "class '6'"),
        (5, "give the text '5'"),
        ([-2], "class -2"),
        ([0.5], "class 0.5"),
        ([2**70], "no class 1180"),
    ],
)
def test_an_unknown_class_is_refused(values, said):
    with pytest.raises(ls.InputError, match=said):
        class_numbers("patient", PATIENTS, values)


@pytest.fixture
def visits():
    columns = {"patient": PATIENTS, "site": ls.Column("int8", classes=["S1", "S2"])}
    columns["home"] = ls.Column("int8", classes=["S2", "S3"])
    cells = {"patient": np.arange(5), "site": [0, 1, -1, 1, 0], "home": [0, 0, -1, 1, 1]}
    return ls.Dataset.from_arrays(cells, columns=columns)


def drawn(visits, key):
    shares = dict.fromkeys("1235", 0) | {key: 1}
    return next(iter(ls.DataLoader(visits, sampling=ls.Balanced("patient", shares=shares))))["patient"]


@pytest.mark.parametrize(
    "pick",
    [
        lambda visits, key: visits.where("patient", key)["patient"],
        lambda visits, key: visits.split(key, name="patient")["patient"],
        lambda visits, key: visits.fold(key, name="patient")[1]["patient"],
        lambda visits, key: np.flatnonzero(visits["patient"] == key),
        lambda visits, key: np.flatnonzero(visits["patient"] >= key)[:1],
        drawn,
    ],
)
def test_whatever_takes_a_class_refuses_an_ambiguous_integer_and_takes_its_name(visits, pick):
    with pytest.raises(ls.InputError, match=r"text '3'.*names\(numbers\)"):
        pick(visits, 3)
    assert list(pick(visits, visits.columns["patient"].names(3))) == [3]
    assert list(pick(visits, "4")) == [3]


def test_folds_by_a_column_of_numerals_are_served(visits):
    assert [valid["patient"][0] for _, valid in visits.folds(name="patient")] == [0, 1, 2, 3, 4]


def test_a_column_compares_by_class_name(visits):
    site = visits["site"]
    assert (site != "S2").tolist() == [True, False, True, False, True]
    assert np.equal("S1", site).tolist() == (site == 0).tolist() == [True, False, False, False, True]
    assert (site == ["S1", "S1", None, "S2", 0]).tolist() == [True, False, True, True, True]
    assert (site == visits["home"]).tolist() == [False, True, True, False, False]
    assert not (site == 7).any()
    with pytest.raises(ls.InputError, match="no class 'S9'. Its classes are 'S1', 'S2'"):
        _ = site != "S9"


def test_isin_finds_classes_by_name(visits):
    site = visits["site"]
    assert np.isin(site, ["S2", None]).tolist() == [False, True, True, True, False]
    assert np.isin(site, {"S2"}, invert=True).tolist() == [True, False, True, False, True]
    assert np.isin(["S2", "S1"], test_elements=visits.head(1)["site"]).tolist() == [False, True]
    for homes in (visits.head(2)["home"], visits.head(2)["home"][:]):
        assert np.isin(site, homes).tolist() == [False, True, False, True, False]
    with pytest.raises(ls.InputError, match="text '3'"):
        np.isin(visits["patient"], [3])
    assert (np.mean(visits["patient"]), np.concatenate([site, site]).shape) == (2, (10,))


def test_where_takes_the_classes_of_another_column_by_name(visits):
    assert visits.where("site", visits.select([0, 4])["home"][:])["patient"][:].tolist() == [1, 3]


def test_numerals_compare_as_numbers_in_any_order_of_classes():
    year = ls.Column("int8", classes=[2020, 2022, 2019])
    years = ls.Dataset.from_arrays({"year": [0, 1, 2, -1]}, columns={"year": year})["year"]
    assert (years >= "2020").tolist() == [True, True, False, False]
    with pytest.raises(ls.InputError, match="text '2020'"):
        _ = years >= 2020


def test_names_gives_what_every_change_takes(path):
    with ls.Writer(path, {"patient": PATIENTS}) as writer:
        writer.extend({"patient": [0, 1]})
    with ls.Writer(path, mode="append") as writer:
        for add, cell in ((writer.append, 3), (writer.extend, [3]), (writer.extend, ["1", 3])):
            with pytest.raises(ls.InputError, match="text '3'"):
                add({"patient": cell})
        writer.append({"patient": PATIENTS.names(3)})
        writer.extend({"patient": PATIENTS.names([2, -1])})
    assert ls.open(path)["patient"][:].tolist() == [0, 1, 3, 2, -1]
    for numbers in ([5], [-2], [0.5]):
        with pytest.raises(ls.InputError):
            PATIENTS.names(numbers)


@pytest.mark.parametrize(
    ("values", "stored", "classes"),
    [
        ([4, 0, 2], [4, 0, 2], 5),
        ([3.0, None, 1.0], [3, -1, 1], 4),
        ([999], [999], 1000),
        ([True, True], [1, 1], 2),
        ([1000, 3], [1000, 3], 0),
        ([-1, 1], [-1, 1], 0),
    ],
)
def test_a_label_of_whole_numbers_keeps_its_values(tmp_path, values, stored, classes):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"1,{'' if one is None else one}\n" for one in values))
    label = ls.convert(tmp_path / "a.csv", tmp_path / "a.zarr", label="y").columns["label"]
    assert (ls.open(tmp_path / "a.zarr")["label"][:].tolist(), len(label.classes or ())) == (stored, classes)


def test_a_label_named_as_categorical_is_numbered_from_zero(path):
    ls.convert({"y": [5000, 10]}, path, label="y", categorical=["y"])
    assert (ls.open(path)["label"][:].tolist(), ls.open(path).columns["label"].classes) == (
        [1, 0],
        ("10", "5000"),
    )


def test_numbers_that_a_label_lacks_are_passed_over(path):
    ls.convert({"y": [2, 5, 5, 5]}, path, label="y")
    store = ls.open(path)
    assert len(store.where("label", [2, 3, 70])) == 1
    (batch,) = ls.DataLoader(store, 8, sampling=ls.Balanced("label", epoch_rows=8))
    assert sorted(batch["label"].tolist()) == [2] * 4 + [5] * 4


@pytest.mark.parametrize("number", ["7", "7.25"])
def test_a_stray_cell_in_a_label_of_numbers_is_refused(tmp_path, number):
    source = tmp_path / "a.csv"
    source.write_text(f"x,y\n1,3\n2,{number}\n3,error\n")
    with pytest.raises(ls.InputError, match=r"row 4: 'error'.*missing=.*categorical="):
        ls.convert(source, tmp_path / "a.zarr", label="y")
    ls.convert(source, tmp_path / "a.zarr", label="y", missing=["error"])
    assert ls.open(tmp_path / "a.zarr")["label"][:2].tolist() == [3, float(number)]
    report = ls.convert(source, tmp_path / "b.zarr", label="y", categorical=["y"])
    assert report.columns["label"].classes == ("3", number, "error")


def test_ids_that_differ_in_case_are_refused_until_the_user_says(path):
    users = {"user": ["aB3x", "Ab3X"]}
    with pytest.raises(ls.InputError, match="ignore_case"):
        ls.convert(users, path, categorical=["user"])
    assert len(ls.convert(users, path, categorical=["user"], ignore_case=False).columns["user"].classes) == 2
