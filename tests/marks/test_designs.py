"""Marks by time, by several strata, nested and repeated."""

import datetime
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_multilabel_classification
from support.stores import contents, write

import lumen_store as ls

START = np.datetime64("2026-01-01T00", "s")
HOUR = np.timedelta64(3600, "s")


def spread(marks, values):
    """The most by which two parts differ in their count of any value."""
    return max(
        np.ptp(np.bincount(marks[values == one], minlength=marks.max() + 1)) for one in np.unique(values)
    )


def machines(hours=200, count=3):
    """A table stacked by machine."""
    hour = np.tile(np.arange(hours), count)
    return {
        "time": START + hour * HOUR,
        "machine": np.arange(count).repeat(hours),
        "x": np.arange(hours * count) / 7,
    }


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 25)), min_size=5, max_size=80),
    st.integers(2, 4),
    st.sampled_from([None, 0, 1, 2.5]),
    st.booleans(),
    st.booleans(),
)
def test_no_training_row_is_within_the_gap_and_no_group_straddles_in_any_layout(
    rows, k, gap, grouped, as_split
):
    times, groups = np.array(rows).T
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "s.zarr"), {"t": times, "g": groups, "x": np.arange(len(rows))})
        options = {"order_by": "t", "gap": gap, "group": "g" if grouped else None, "name": "mark"}
        try:
            shares = dict.fromkeys("abcd"[:k], 1 / k)
            report = ls.mark_split(path, shares, **options) if as_split else ls.mark_folds(path, k, **options)
        except ls.InputError as error:
            assert "empty" in str(error) and (gap or grouped or len(set(times)) < k)
            return
        marks = ls.open(path)["mark"][:].copy()
        assert ls.audit(path).ok
    assert set(marks) - {-1} == set(range(k))
    for part in range(1, k):
        assert times[(marks >= 0) & (marks < part)].max() + (gap or 0) < times[marks >= part].min()
    if grouped:
        assert all(len(set(marks[groups == group]) - {-1}) <= 1 for group in groups)
    else:
        starts = [times[marks == part].min() for part in range(1, k)]
        in_gap = np.any([(times >= start - (gap or 0)) & (times < start) for start in starts], axis=0)
        assert np.array_equal(marks < 0, in_gap) and report.in_gap == report.unmarked == in_gap.sum()


@pytest.mark.parametrize(
    "gap",
    [
        "24h",
        "1 day",
        "23h 60min",
        "1D",
        datetime.timedelta(days=1),
        np.timedelta64(1440, "m"),
        pd.Timedelta("1D"),
    ],
)
def test_a_gap_may_be_spelled_in_many_ways(tmp_path, gap):
    report = ls.mark_folds(write(tmp_path / "s.zarr", machines()), 4, order_by="time", gap=gap)
    assert (report.in_gap, report.sizes) == (3 * 72, {0: 78, 1: 78, 2: 78, 3: 150})
    assert "216 rows lie in a gap" in str(report)


def test_a_split_in_time_is_divided_redone_and_extended(path):
    write(path, machines())
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, order_by="time", gap="10h")
    ls.mark_split(path, {"train": 0.5, "valid": 0.5}, within="train", order_by="time", gap="20h")
    report = ls.mark_split(
        path, {"train": 0.8, "valid": 0.2}, within="train", order_by="time", gap="5h", overwrite=True
    )
    assert report.sizes == {"train": 3 * 115, "test": 3 * 40, "valid": 3 * 30}
    ls.mark_folds(path, 2, order_by="time", gap="1h")
    hours = np.array([3, 117, 130, 155, 500, 0])
    write(
        path,
        {
            "time": np.where(hours, START + hours * HOUR, np.datetime64("NaT")),
            "machine": [3] * 6,
            "x": -1.0 - hours,
        },
        mode="append",
    )
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, extend=True)
    ls.mark_split(path, {"train": 0.8, "valid": 0.2}, within="train", extend=True)
    ls.mark_folds(path, extend=True)
    new = ls.open(path)[-6:]
    assert (new["split"].tolist(), new["fold"].tolist()) == ([0, -1, 2, -1, 1, -1], [0, -1, -1, -1, -1, -1])
    assert ls.audit(path).ok


def test_forward_is_refused_on_folds_that_do_not_follow_the_times(path):
    write(path, machines())
    for options, problem in (({"method": "ordered"}, "overlap in 'time'"), ({}, "not ordered")):
        ls.mark_folds(path, 3, overwrite=True, **options)
        with pytest.raises(ls.InputError, match=f"{problem}.*order_by="):
            ls.open(path).select(columns=["x"]).cv(forward=True)
    ls.mark_folds(path, 3, overwrite=True, order_by="time")
    assert len(ls.open(path).folds(forward=True)) == 2


@pytest.mark.parametrize(
    ("hour", "problem"), [(120, "not before a later part"), (95, "within the gap of 10h")]
)
def test_audit_names_a_planted_row_from_the_future_or_the_gap(path, hour, problem):
    ls.mark_folds(write(path, rows := machines()), 2, order_by="time", gap="10h")
    rows["time"][7] = START + hour * HOUR
    planted = ls.open(path).map(lambda row: row | {"time": rows["time"][round(row["x"] * 7)]})
    ls.convert(planted, copy := path.with_stem("copy"))
    (finding,) = ls.audit(copy).leaks
    assert finding.rows == [7] and problem in str(finding)


@pytest.fixture
def visits(path):
    patient = np.arange(300) // 3
    return write(
        path, {"x": np.arange(300.0), "patient": patient, "site": patient % 4 + 1, "day": np.arange(300) % 50}
    )


def test_repeated_folds_keep_the_group_and_differ(visits):
    ls.mark_folds(visits, 5, group="patient")
    ls.mark_folds(visits, 5, name="again", seed=1)
    assert ls.audit(visits).ok
    pairs, store = ls.open(visits).folds(name=["fold", "again"]), ls.open(visits)
    assert [valid["x"][:].tolist() for _, valid in pairs] == [
        rows.tolist() for _, rows in store.cv(name=["fold", "again"]).split()
    ]
    assert len({tuple(valid["x"][:]) for _, valid in pairs}) == 10


def test_a_mark_with_its_own_design_gets_notes_on_other_groups(visits):
    for name, options in {
        "a": {"group": "patient"},
        "b": {"group": "site"},
        "c": {"order_by": "day"},
    }.items():
        ls.mark_folds(visits, 2, name=name, **options)
    report = ls.audit(visits)
    assert (report.ok, len(report.notes)) == (True, 3)
    assert not ls.audit(visits, group="site").ok


@pytest.mark.parametrize("declared", [False, True])
def test_a_copy_through_map_keeps_how_its_marks_were_made(visits, tmp_path, declared):
    ls.mark_split(visits, {"train": 0.8, "test": 0.2}, group="patient")
    ls.mark_folds(visits, 2, name="changed")
    store, copy = ls.open(visits), tmp_path / "copy.zarr"

    def function(batch):
        return batch | {"changed": batch["changed"] + 5}

    ls.convert(store.map(function, batched=True, columns=store.columns if declared else None), copy)
    ls.mark_folds(copy, 5)
    groups = {name: mark["group"] for name, mark in ls.open(copy).describe()["marks"].items()}
    assert groups == {"split": "patient", "fold": "patient"} and ls.audit(copy).ok


def test_any_whole_number_or_class_column_gives_folds_with_no_empty_side(path):
    columns = {"site": ls.Column("int8", classes=["north", "unused", "south"]), "code": ls.Column("int64")}
    store = ls.open(write(path, {"site": [0, 0, 2, 2, 2, -1], "code": [10**12, 1, 1, 7, 7, 7]}, columns))
    assert [(len(train), len(valid)) for train, valid in store.folds(name="site")] == [(3, 2), (2, 3)]
    assert [valid.tolist() for _, valid in store.cv(name="code", forward=True).split()] == [[3, 4, 5], [0]]
    assert (len(store.fold("south", name="site")[1]), len(store.fold(7, name="code")[1])) == (3, 3)
    with pytest.raises(ls.RowIndexError, match="has the folds 1, 7"):
        store.fold(0, name="code")
    with pytest.raises(ls.InputError, match="no pair"):
        store.where("site", "north").folds(name="site")
    ls.mark_folds(path, 3)
    assert len(ls.open(path).fold(0)[0].folds()) == 2


rng = np.random.default_rng(0)
TARGETS = {
    "prices": 100_000 + 137 * np.arange(1000) ** 2,
    "mostly zero": np.where(rng.random(1000) < 0.92, 0, rng.lognormal(5, 2, 1000)),
    "tied in the middle": np.where(rng.random(1000) < 0.6, 5, rng.normal(5, 1, 1000)),
    "counts with a long tail": np.where(rng.random(1000) < 0.7, 0, rng.integers(1, 5000, 1000)),
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_number_is_balanced_however_it_is_tied_or_skewed(tmp_path, name):
    values = TARGETS[name]
    ls.mark_folds(path := write(tmp_path / "s.zarr", {"y": values}), 5, stratify="y")
    write(path, {"y": values}, mode="append")
    ls.mark_folds(path, extend=True)
    marks, common = ls.open(path)["fold"][:], np.median(values)
    for own in (marks[:1000], marks[1000:]):
        assert spread(own, values == common) <= 2
        rest = np.argsort(values[values != common], kind="stable")
        assert (
            max(
                np.ptp(np.bincount(part, minlength=5))
                for part in np.array_split(own[values != common][rest], 5)
            )
            <= 4
        )


def test_whole_numbers_that_are_common_stay_classes_and_extend_keeps_the_choice(path):
    assert len(ls.mark_folds(write(path, {"age": np.arange(150) % 30}), 5, stratify="age").counts[0]) == 30
    write(path, {"age": np.arange(100, 400)}, mode="append")
    assert len(ls.mark_folds(path, extend=True).counts[0]) == 330


@pytest.mark.parametrize("rows", [90, 3000])
def test_several_strata_are_each_balanced(path, rows):
    rng = np.random.default_rng(rows)
    columns = {
        name: rng.zipf(1.5, rows) % count for name, count in {"label": 4, "site": 12, "sex": 2}.items()
    }
    report = ls.mark_folds(write(path, columns), 5, stratify=list(columns))
    marks = ls.open(path)["fold"][:]
    assert np.ptp(np.bincount(marks)) <= 1
    assert max(spread(marks, values) for values in columns.values()) <= 2
    assert report.strata["site"][3] == {
        site: ((columns["site"] == site) & (marks == 3)).sum() for site in set(columns["site"])
    }
    assert "By sex:" in str(report)
    sizes = ls.mark_split(path, {"train": 0.9, "test": 0.1}, stratify=list(columns), drop_folds=True).sizes
    assert sizes == {"train": rows * 0.9, "test": rows * 0.1}


def label_gaps(labels, marks, k):
    counts = np.array([labels[marks == fold].sum(axis=0) for fold in range(k)])
    gaps = counts - counts.mean(axis=0)
    return (
        np.abs(gaps).mean(),
        np.abs(gaps / np.maximum(counts.sum(axis=0), 1)).mean(),
        (counts == 0).sum(),
        np.ptp(np.bincount(marks)),
    )


@pytest.mark.parametrize(
    ("rows", "classes", "each", "k"), [(200, 8, 2, 5), (1500, 60, 3, 5), (600, 25, 8, 10), (3000, 300, 2, 4)]
)
def test_multi_label_balance_is_at_least_that_of_iterative_stratification(tmp_path, rows, classes, each, k):
    from iterstrat.ml_stratifiers import MultilabelStratifiedKFold

    labels = make_multilabel_classification(rows, 2, n_classes=classes, n_labels=each, random_state=0)[1]
    report = ls.mark_folds(
        path := write(tmp_path / "s.zarr", {"tags": labels.astype("u1")}), k, stratify="tags"
    )
    ours, theirs = ls.open(path)["fold"][:], np.empty(rows, int)
    for fold, (_, valid) in enumerate(
        MultilabelStratifiedKFold(k, shuffle=True, random_state=0).split(labels, labels)
    ):
        theirs[valid] = fold
    assert (np.array(label_gaps(labels, ours, k)) <= np.array(label_gaps(labels, theirs, k)) + 1e-9).all()
    assert report.counts[0][1] == labels[ours == 0, 1].sum()


def test_multi_label_strata_keep_groups_whole(path):
    labels, groups = (
        make_multilabel_classification(1200, 2, n_classes=6, random_state=0)[1],
        np.arange(1200) // 4,
    )
    ls.mark_folds(write(path, {"tags": labels == 1, "g": groups}), 4, stratify="tags", group="g")
    marks = ls.open(path)["fold"][:]
    assert not np.ptp(marks.reshape(-1, 4), axis=1).any() and label_gaps(labels, marks, 4)[0] < 1


@pytest.mark.parametrize(("within", "group"), [(None, None), ([1, 2, 3, 4], None), (None, "patient")])
def test_nested_folds_are_balanced_inside_each_outer_fold(visits, within, group):
    ls.mark_folds(visits, 5, stratify="site", group=group)
    ls.mark_folds(visits, 4, name="inner", split="fold", within=within, stratify="site")
    rows = ls.open(visits)[:]
    for outer in within or range(5):
        inner, site = (rows[name][rows["fold"] == outer] for name in ("inner", "site"))
        assert np.ptp(np.bincount(inner, minlength=4)) <= (3 if group else 1)
        assert spread(inner, site) <= (6 if group else 2)
    assert (rows["inner"] < 0).sum() == 60 * bool(within)
    assert ls.audit(visits).ok
    ls.mark_folds(visits, 5, seed=1, overwrite=True)
    assert ls.audit(visits).ok == (within is None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": "1h"}, "no order_by"),
        ({"order_by": "time", "gap": 24}, "needs a unit"),
        ({"order_by": "x", "gap": "24h"}, "a plain number"),
        ({"order_by": "time", "gap": "1 month"}, "give those in days"),
        ({"order_by": "time", "gap": "1M"}, "give those in days"),
        ({"order_by": "time", "gap": -1}, "0 or more"),
        ({"order_by": "time", "gap": "9 weeks"}, "leaves one of the folds empty"),
        ({"order_by": "machine"}, "3 different values"),
        ({"order_by": "note"}, "one time or number"),
        ({"order_by": "time", "stratify": "machine"}, "no choice to stratify"),
        ({"stratify": "vector"}, "vectors of 0 and 1"),
        ({"stratify": [1, 2]}, "list of them"),
    ],
)
def test_an_impossible_design_is_refused(tmp_path, options, message):
    before = contents(
        path := write(tmp_path / "s.zarr", machines() | {"note": ["a"] * 600, "vector": np.full((600, 2), 2)})
    )
    with pytest.raises(ls.InputError, match=message):
        ls.mark_folds(path, **options)
    assert contents(path) == before


HALVES, PARTS = {"train": 0.5, "valid": 0.5}, {"train": 0.8, "test": 0.2}


def test_nested_folds_go_with_their_outer_folds_when_the_split_changes(visits):
    ls.mark_split(visits, PARTS)
    ls.mark_folds(visits, 3)
    ls.mark_folds(visits, 3, name="inner", split="fold")
    ls.mark_split(visits, PARTS, seed=3, overwrite=True, drop_folds=True)
    assert list(ls.open(visits).describe()["marks"]) == ["split"]


@pytest.mark.parametrize("options", [{"order_by": "t", "gap": 3}, {"group": "g"}])
def test_a_part_that_was_divided_twice_is_extended_call_by_call(path, options):
    write(path, {"t": np.arange(400), "g": np.arange(400) // 10, "x": np.arange(400)})
    calls = [(PARTS, None), (HALVES, "train"), ({"train": 0.5, "tune": 0.5}, "train")]
    for fractions, within in calls:
        ls.mark_split(path, fractions, within=within, **options)
    write(
        path,
        {
            name: cells[::3] + 400 * (name == "x")
            for name, cells in ls.open(path)[:].items()
            if name != "split"
        },
        mode="append",
    )
    for fractions, within in calls:
        ls.mark_split(path, fractions, within=within, extend=True)
    marks = ls.open(path)["split"][:]
    assert np.array_equal(marks[400:], marks[:400:3]) and ls.audit(path).ok


def test_a_division_by_time_inside_a_grouped_split_is_extended_by_time(path):
    write(path, {"t": np.arange(400) // 20, "g": np.arange(400) % 20})
    ls.mark_split(path, PARTS, group="g")
    ls.mark_split(path, HALVES, within="train", order_by="t", gap=2)
    write(path, {"t": [3] * 20, "g": np.arange(20)}, mode="append")
    ls.mark_split(path, PARTS, extend=True)
    ls.mark_split(path, HALVES, within="train", extend=True)
    assert np.bincount(ls.open(path)["split"][400:]).tolist() == [16, 4]


def test_joined_stores_whose_folds_overlap_in_time_are_refused(tmp_path):
    paths = [write(tmp_path / f"{start}.zarr", {"t": np.arange(start, start + 40)}) for start in (0, 30)]
    for path in paths:
        ls.mark_folds(path, 4, order_by="t")
    with pytest.raises(ls.InputError, match="not before a later part in 't'"):
        ls.concat(map(ls.open, paths)).folds(forward=True)


def test_a_copy_with_other_names_units_and_rows_is_extended_rightly(path, tmp_path):
    ls.mark_split(write(path, machines(count=1)), PARTS, order_by="time", gap="2h")
    ls.mark_split(path, HALVES, within="train", order_by="time", gap="2h")
    view, copy = ls.open(path).select(slice(None, None, 2)), tmp_path / "copy.zarr"
    ls.convert(
        view.map(lambda b: {"time": b["time"].astype("M8[m]"), "split": b["split"]}, batched=True), copy
    )
    ls.rename_column(copy, "split", "part")
    write(copy, {"time": (START + np.array([1, 101, 181]) * HOUR).astype("M8[m]")}, mode="append")
    ls.mark_split(copy, PARTS, name="part", extend=True, gap=datetime.timedelta(minutes=120))
    ls.mark_split(copy, HALVES, name="part", within="train", extend=True, gap="120min")
    assert [ls.open(copy).columns["part"].classes[code] for code in ls.open(copy)["part"][-3:]] == [
        "train",
        "valid",
        "test",
    ]


def test_ordered_folds_that_overlap_in_a_date_of_birth_pass_the_audit(path):
    write(path, {"birth_date": machines()["time"], "x": np.arange(600)})
    ls.mark_folds(path, 3, method="ordered")
    assert ls.audit(path).ok and len(ls.open(path).folds()) == 3
