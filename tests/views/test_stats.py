import numpy as np
import pytest
from support.stores import write

import lumen_store as ls


@pytest.fixture(autouse=True)
def small_blocks(sizes):
    sizes.stats_block_elements = 200


@pytest.mark.parametrize("axis", [None, (), 0, -1, (0, 1)])
def test_stats_equal_numpys_and_leave_nan_out(path, axis):
    x = np.random.default_rng(0).normal(1e9, 1, (200, 3, 2))
    x[::7, 1] = x[:64, 0, 0] = np.nan
    stats = ls.open(write(path, {"x": x})).stats("x", axis=axis)
    axes = None if axis is None else (0, *(np.array(axis, int, ndmin=1) % 2 + 1))
    for name, function in {"mean": np.nanmean, "std": np.nanstd, "min": np.nanmin, "max": np.nanmax}.items():
        assert getattr(stats, name) == pytest.approx(function(x, axes), rel=1e-6 if name == "std" else 1e-14)
    assert np.array_equal(stats.missing, np.isnan(x).sum(axes))
    assert np.array_equal(stats.count, (~np.isnan(x)).sum(axes))


def test_the_folds_stats_merge_into_each_training_sets(path):
    write(path, {"x": np.random.default_rng(0).normal(size=(300, 4))})
    ls.mark_split(path, {"train": 0.8, "test": 0.2})
    ls.mark_folds(path, 4)
    store = ls.open(path)
    each = store.stats("x", by="fold", axis=())
    assert (list(each), list(store.stats("x", by="split"))) == ([0, 1, 2, 3], ["train", "test"])
    merged, train = sum(each[i] for i in (0, 1, 3)), store.fold(2)[0]["x"][:]
    assert merged.mean == pytest.approx(train.mean(axis=0))
    assert merged.std == pytest.approx(train.std(axis=0))


def test_a_missing_class_is_counted_apart(path):
    store = ls.open(write(path, {"y": [2, -1, 0, 2]}, {"y": ls.Column("i1", classes=list("abcd"))}))
    stats = store.stats("y")
    assert (stats.counts.tolist(), stats.missing, stats.count, stats.min, store.bounds("y").min) == (
        [1, 0, 2, 0],
        1,
        3,
        0,
        0,
    )
    assert store.select([]).stats("y").count == 0


def test_variable_cells_have_stats_on_their_fixed_axes(path):
    cells = [np.random.default_rng(i).normal(size=(2, i % 4, 3)) for i in range(50)]
    store = ls.open(write(path, {"x": cells}, {"x": ls.Column("f8", (2, None, 3))}))
    joined = np.concatenate(cells, axis=1)
    for axis in (None, 1, (0, 1), (1, 2)):
        assert store.stats("x", axis=axis).std == pytest.approx(joined.std(axis))
    with pytest.raises(ls.InputError, match="must include those that vary"):
        store.stats("x", axis=0)
    for bounds in (store.select([0]).bounds("x"), ls.Dataset.from_arrays({"x": cells}).bounds("x")):
        assert (bounds.min, bounds.max, bounds.max_shape, bounds.max_size) == (
            joined.min(),
            joined.max(),
            (2, 3, 3),
            18,
        )
