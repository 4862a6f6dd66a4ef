import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from support.stores import contents, write

import lumen_store as ls
from lumen_store.views.dividing import dealing, grouping
from lumen_store.views.dividing.strata import Strata

PARTS = {"train": 0.8, "test": 0.2}


def patients(count, start=0):
    ids = np.arange(start, start + count)
    return {"y": ids * 7 % 11 % 3, "patient": [f"p{i * 13 % 37}" for i in ids], "value": np.exp(ids / 50)}


def table(a, b):
    counts = np.zeros((a.max() + 1, b.max() + 1), int)
    np.add.at(counts, (a, b), 1)
    return counts


def sides_of_groups(batch, mark):
    return max(
        len(set(batch[mark][batch["patient"] == name].tolist())) for name in set(batch["patient"].tolist())
    )


@given(
    st.lists(st.integers(0, 5), min_size=7, max_size=200), st.integers(2, 7), st.sampled_from([16, 1 << 20])
)
def test_stratified_folds_differ_by_at_most_one_row_in_size_and_in_each_class(labels, k, block):
    labels, marks = np.array(labels), np.full(len(labels), -1, "i1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dealing, "BLOCK", block)
        dealing.deal(marks, marks < 0, labels, 6, np.full(k, 1 / k), (0,))
    counts = table(labels, marks)
    assert (marks.min(), counts.shape[1]) == (0, k)
    assert max(np.ptp(counts, axis=1).max(), np.ptp(counts.sum(axis=0))) <= 1


def test_folds_are_pinned_and_the_same_in_another_process(path):
    ls.mark_folds(write(path, patients(20)), 3, stratify="y", seed=4)
    code = "import sys, lumen_store as ls; ls.mark_folds(sys.argv[1], 3, stratify='y', seed=4, name='again')"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    ls.mark_folds(path, 3, stratify="y", seed=5, name="other")
    batch = ls.open(path)[:]
    pinned = [1, 0, 2, 1, 2, 0, 2, 1, 0, 2, 1, 1, 0, 0, 2, 1, 0, 0, 1, 2]
    assert batch["fold"].tolist() == batch["again"].tolist() == pinned != batch["other"].tolist()


def test_folds_cover_the_training_rows_and_inherit_the_splits_groups(path):
    write(path, patients(300))
    assert sum(ls.mark_split(path, PARTS, group="patient", stratify="y").sizes.values()) == 300
    report = ls.mark_folds(path, 4, stratify="y")
    batch = ls.open(path)[:]
    assert np.array_equal(batch["fold"] >= 0, batch["split"] == 0)
    assert sides_of_groups(batch, "fold") == sides_of_groups(batch, "split") == 1
    assert [(len(train), len(valid)) for train, valid in ls.open(path).folds()] == [
        (300 - report.unmarked - size, size) for size in report.sizes.values()
    ]
    assert ls.mark_folds(path, 4, within=["train", "test"], name="all").unmarked == 0


def test_grouped_folds_are_as_balanced_as_scikit_learns_and_never_split_a_group():
    scores = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        k, count, classes = rng.integers(2, 7), rng.integers(8, 50), rng.integers(2, 6)
        groups = np.repeat(np.arange(count), rng.geometric(rng.uniform(0.05, 0.4), count))
        leanings = rng.dirichlet(np.full(classes, rng.uniform(0.3, 3)), count).cumsum(axis=1)
        labels = np.unique(
            (rng.random((len(groups), 1)) > leanings[groups]).sum(axis=1), return_inverse=True
        )[1]
        ours, theirs = np.full(len(groups), -1, "i1"), np.empty(len(groups), int)
        grouping.place_groups(
            ours, ours < 0, groups, Strata.of_codes(labels, labels.max() + 1), np.full(k, 1 / k), (seed,)
        )
        with warnings.catch_warnings(action="ignore"):
            for fold, (_, rows) in enumerate(StratifiedGroupKFold(k).split(labels, labels, groups)):
                theirs[rows] = fold
        assert set(ours) == set(range(k))
        assert ((table(groups, ours) > 0).sum(axis=1) == 1).all()
        counts = [table(labels, marks) for marks in (ours, theirs)]
        scores.append(
            [[(c / c.sum(1, keepdims=True)).std(1).mean(), (c.sum(0) / c.sum()).std()] for c in counts]
        )
    ours, theirs = np.mean(scores, axis=0)
    assert (ours <= theirs).all(), (ours, theirs)


def test_many_groups_are_balanced_too(path):
    rng = np.random.default_rng(0)
    write(path, {"g": rng.integers(0, 6000, 30_000), "y": rng.integers(0, 3, 30_000)})
    ls.mark_folds(path, 5, group="g", stratify="y")
    batch = ls.open(path)[:]
    assert np.ptp(table(batch["y"], batch["fold"]), axis=1).max() <= 3
    assert (table(batch["g"], batch["fold"]) > 0).sum(axis=1).max() == 1


def test_a_float_column_is_stratified_by_quantiles(path):
    ls.mark_folds(write(path, patients(500)), 5, stratify="value")
    assert (table(np.arange(500) // 50, ls.open(path)["fold"][:]) == 10).all()


@pytest.mark.parametrize("group", [None, "patient"])
def test_folds_of_runs_keep_chunks_or_groups_whole(path, group):
    ls.mark_folds(write(path, patients(2000), chunk_rows=8), 4, method="runs", group=group, stratify="y")
    batch = ls.open(path)[:]
    assert np.bincount(batch["fold"]).min() > 420
    assert (
        sides_of_groups(batch, "fold") == 1
        if group
        else not np.ptp(batch["fold"].reshape(-1, 8), axis=1).any()
    )


def test_forward_folds_train_only_on_the_past(path):
    write(path, {"t": np.arange(10), "day": [0, 0, 0, 0, 0, 0, 0, 1, 2, 2]})
    ls.mark_folds(path, 3, method="ordered")
    pairs = [[side["t"][:].tolist() for side in pair] for pair in ls.open(path).folds(forward=True)]
    assert pairs == [[[0, 1, 2, 3], [4, 5, 6]], [[0, 1, 2, 3, 4, 5, 6], [7, 8, 9]]]
    assert ls.mark_folds(path, 3, method="ordered", group="day", overwrite=True).sizes == {0: 7, 1: 1, 2: 2}


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        (lambda path: ls.mark_folds(path, 51), "51 folds can't be made of 50 rows"),
        (lambda path: ls.mark_folds(path, 4, group="y"), "4 folds can't be made of 3 groups"),
        (lambda path: ls.mark_folds(path, 1), "k=1"),
        (lambda path: ls.mark_folds(path, within="train"), "no split"),
        (lambda path: ls.mark_folds(path, name="y"), "overwrite=True"),
        (lambda path: ls.mark_folds(path, stratify="label"), "no column 'label'"),
        (lambda path: ls.mark_split(path, {"a": 0.999, "b": 0.001}), "0.001 of 50 rows leaves 'b' empty"),
        (lambda path: ls.mark_split(path, {"a": 80, "b": 20}), "add up to 100"),
    ],
)
def test_an_impossible_request_is_refused_with_its_numbers(path, mark, message):
    before = contents(write(path, patients(50)))
    with pytest.raises(ls.LumenStoreError, match=message):
        mark(path)
    assert contents(path) == before


def test_the_report_warns_of_a_class_that_a_fold_lacks(path):
    report = ls.mark_folds(write(path, {"y": ["rare"] + ["common"] * 9}), 2, stratify="y")
    assert len(report.warnings) == 1
    assert "has no row of the class 'rare'" in str(report)


def test_within_divides_one_part_and_can_be_redone(path):
    ls.mark_split(write(path, patients(100)), PARTS)
    test = ls.open(path).split("test")["value"][:]
    assert ls.mark_split(path, {"train": 0.75, "valid": 0.25}, within="train").sizes == {
        "train": 60,
        "test": 20,
        "valid": 20,
    }
    with pytest.raises(ls.ExistsError, match="has the part 'valid' already"):
        ls.mark_split(path, {"train": 0.5, "valid": 0.5}, within="train")
    report = ls.mark_split(path, {"train": 0.5, "dev": 0.5}, within="train", overwrite=True)
    assert report.sizes == {"train": 40, "test": 20, "dev": 40}
    assert np.array_equal(ls.open(path).split("test")["value"], test)


def test_a_split_that_would_put_test_rows_in_folds_is_refused_with_the_remedy(path):
    ls.mark_folds(write(path, patients(100)))
    for options in ({}, {"overwrite": True}):
        with pytest.raises(ls.InputError, match="'fold' has 20 rows from outside 'train'.*drop_folds=True"):
            ls.mark_split(path, PARTS, **options)
    ls.mark_split(path, PARTS, drop_folds=True)
    assert "fold" not in ls.open(path).columns
    assert ls.mark_folds(path).unmarked == 20
    ls.mark_split(path, {"test": 0.5, "valid": 0.5}, within="test")
    assert ls.verify(path).ok


@pytest.mark.parametrize("group", [None, "patient"])
def test_appended_rows_warn_until_extend_marks_them_and_moves_no_other(path, group):
    ls.mark_split(write(path, patients(100)), PARTS, group=group)
    ls.mark_folds(path, 4, stratify="y")
    before = ls.open(path)[:]
    write(path, patients(100, start=100), mode="append")
    for use in (
        lambda store: store.split("train"),
        lambda store: store.fold(0)[0],
        lambda store: store.folds()[0][0],
    ):
        with pytest.warns(ls.LumenStoreWarning, match="100 rows were appended") as caught:
            assert len(use(ls.open(path))) < 100
        assert caught[0].filename == __file__
    with pytest.raises(ls.InputError, match=r"mark_split\(path, name='split', extend=True\) first"):
        ls.mark_folds(path, extend=True)
    split, folds = ls.mark_split(path, PARTS, extend=True), ls.mark_folds(path, extend=True)
    after = ls.open(path)[:]
    assert all(np.array_equal(after[name][:100], before[name]) for name in ("split", "fold"))
    assert (split.unmarked, folds.unmarked, len(ls.open(path).folds())) == (0, split.sizes["test"], 4)
    if group:
        assert sides_of_groups(after, "fold") == sides_of_groups(after, "split") == 1
    else:
        assert (split.sizes, set(folds.sizes.values())) == ({"train": 160, "test": 40}, {40})


def test_a_divided_split_is_extended_call_by_call(path):
    ls.mark_split(write(path, patients(100)), PARTS)
    ls.mark_split(path, {"train": 0.75, "valid": 0.25}, within="train")
    before = ls.open(path)["split"][:].copy()
    write(path, patients(100), mode="append")
    assert ls.mark_split(path, PARTS, extend=True).sizes["test"] == 40
    report = ls.mark_split(path, {"train": 0.75, "valid": 0.25}, within="train", extend=True)
    assert report.sizes == {"train": 120, "test": 40, "valid": 40}
    assert np.array_equal(ls.open(path)["split"][:100], before)


def test_cv_works_in_scikit_learn(path):
    ls.convert("iris", path)
    ls.mark_split(path, PARTS, stratify="label")
    ls.mark_folds(path, 4, stratify="label")
    train, model = ls.open(path).split("train"), KNeighborsClassifier()
    x, y = train["features"][:], train["label"][:]
    expected = [
        model.fit(a["features"][:], a["label"][:]).score(b["features"][:], b["label"][:])
        for a, b in train.folds()
    ]
    assert cross_val_score(model, x, y, cv=train.cv()).tolist() == expected
    assert GridSearchCV(model, {"n_neighbors": [90, 5]}, cv=train.cv()).fit(x, y).best_params_ == {
        "n_neighbors": 5
    }
    with pytest.raises(ls.InputError, match="X has 120 rows.* 150"):
        cross_val_score(model, x, y, cv=ls.open(path).cv())
