import numpy as np
import pytest

import lumen_store as ls


def convert(tmp_path, cells, **options):
    (tmp_path / "t.csv").write_text(
        "\n".join(["Id;v", *(f"{i};{cell}" for i, cell in enumerate(cells))]), "utf-8"
    )
    return ls.convert(tmp_path / "t.csv", tmp_path / "t.zarr", overwrite=True, **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$46,763.80", "-$5.25", "$ 3"], [46763.8, -5.25, 3]),
        (["1.234,50 €", "", "7€"], [1234.5, np.nan, 7]),
        (["19%", "2.5%", "0"], [19, 2.5, 0]),
        ([f"£{i}" for i in range(300_000)] + ["£1,5", "NA"], [*range(300_000), 1.5, np.nan]),
    ],
    ids=["dollars", "euros", "percent", "late forms"],
)
def test_amounts_with_one_sign_become_numbers_when_asked(tmp_path, cells, values):
    assert "dtypes={'v': 'float64'}" in convert(tmp_path, cells).notes[-1].replace('"', "'")
    convert(tmp_path, cells, dtypes={"v": "float64"})
    assert np.array_equal(ls.open(tmp_path / "t.zarr")["v"], values, equal_nan=True)


@pytest.mark.parametrize("cells", [["$1", "€2"], ["$1", "$(2)"], ["3 kg", "4 g"]])
def test_amounts_of_different_or_unknown_units_are_refused(tmp_path, cells):
    with pytest.raises(ls.InputError, match="is not a number"):
        convert(tmp_path, cells, dtypes={"v": "float64"})


def test_a_pack_says_what_went_into_it_and_takes_an_id_only_by_name(tmp_path):
    assert convert(tmp_path, [5, 6], pack={"x": ["*"]}).notes == ["'x' is made of 'v'."]
    assert convert(tmp_path, [5, 6], pack={"x": ["id", "*"]}).notes == ["'x' is made of 'Id', 'v'."]
