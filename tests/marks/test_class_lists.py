import numpy as np
import pytest

import lumen_store as ls

NAMES = [f"class {number}" for number in range(11)]


@pytest.fixture(params=[NAMES, None], ids=["classes", "numbers"])
def store(request, tmp_path):
    rng = np.random.default_rng(0)
    shares = 0.5 ** np.arange(1, 12) + 0.01
    cells = [rng.choice(11, rng.integers(0, 5), p=shares / shares.sum()) for _ in range(600)]
    with ls.Writer(
        tmp_path / "a.zarr", {"tags": ls.Column("int16", (None,), classes=request.param)}
    ) as writer:
        writer.extend({"tags": cells})
    return tmp_path / "a.zarr", cells, request.param or list(range(11))


def test_where_gives_the_rows_that_have_any_of_the_classes(store):
    path, cells, names = store
    found = ls.open(path).where("tags", [names[3], names[9]]).row_numbers()
    assert found.tolist() == [row for row, cell in enumerate(cells) if 3 in cell or 9 in cell]


def test_where_none_gives_the_rows_with_no_class():
    cells = ls.Ragged.from_list([[0], [], [1, 0]], dtype="int8")
    tags = ls.Dataset.from_arrays(
        {"tags": cells}, columns={"tags": ls.Column("int8", (None,), classes=["a", "b"])}
    )
    assert tags.where("tags", None).row_numbers().tolist() == [1]


def test_each_fold_gets_its_share_of_every_class(store, tmp_path):
    path, cells, names = store
    report = ls.mark_folds(path, 5, stratify="tags")
    folds = ls.open(path)["fold"][:]
    for number, name in enumerate(names):
        counts = np.bincount(folds[[number in cell for cell in cells]], minlength=5)
        assert np.ptp(counts) <= 2
        assert [one[name] for one in report.strata["tags"].values()] == counts.tolist()
    assert "tags" in ls.audit(path)._repr_html_()
