import numpy as np
import pytest

import lumen_store as ls
from lumen_store.classes import class_numbers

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
def test_names_and_plain_numbers_need_no_warning(values, numbers):
    assert class_numbers("patient", PATIENTS, values).tolist() == numbers


def test_numerals_that_are_their_own_numbers_need_no_warning():
    digits = ls.Column("uint8", classes=range(10))
    assert class_numbers("digit", digits, np.arange(10, dtype="uint8")).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("classes", "values", "said"),
    [
        (PATIENTS.classes, 3, "'3' or '4'"),
        (PATIENTS.classes, np.array([0, 0, 3], "uint8"), "'3' or '4'"),
        (["01", "02"], [1], "'01' or '02'"),
        (["-1", "1"], [1, -1], "'-1' or None"),
    ],
)
def test_an_integer_that_spells_another_class_stays_a_number_and_warns(classes, values, said):
    with pytest.warns(ls.LumenStoreWarning, match=said):
        assert np.array_equal(class_numbers("c", ls.Column("int8", classes=classes), values), values)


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
def test_whatever_takes_a_class_warns_of_an_ambiguous_integer_and_not_of_a_name(visits, pick):
    with pytest.warns(ls.LumenStoreWarning, match="'3' or '4'") as caught:
        assert list(pick(visits, 3)) == [3]
    assert len(caught) == 1
    assert list(pick(visits, "4")) == [3]


def test_folds_by_a_column_of_numerals_need_no_warning(visits):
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
