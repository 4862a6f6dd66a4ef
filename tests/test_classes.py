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
