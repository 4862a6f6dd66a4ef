"""A store's groups and orders bind every division of it, and each refusal names a call that works."""

import pickle

import h5py
import numpy as np
import pytest
from support.stores import contents, write

import lumen_store as ls
from lumen_store.cli.app import main

PARTS = {"train": 0.8, "test": 0.2}
ROWS = np.arange(240)
VISITS = {"x": ROWS / 7, "patient": ROWS // 4, "site": ROWS // 40, "doctor": ROWS % 7, "day": ROWS}


@pytest.fixture
def visits(tmp_path):
    return write(tmp_path / "visits.zarr", VISITS)


def shared(one, other, column="patient"):
    return set(one[column][:].tolist()) & set(other[column][:].tolist())


def sides(store):
    return store.split("train"), store.split("test")


def test_a_link_outlives_its_mark_and_follows_renames_copies_and_tags(path, tmp_path):
    ls.mark_folds(write(path, VISITS), 4, group="patient")
    ls.drop_column(path, "fold")
    ls.tag(path, "linked")
    ls.rename_column(path, "patient", "person")
    copies = [tmp_path / name for name in ("copy.zarr", "mapped.h5", "written.zarr", "tagged.zarr")]
    ls.convert(path, copies[0])
    ls.convert(ls.open(path).map(dict), copies[1])
    write(copies[2], ls.open(path))
    ls.convert(path, copies[3], tag="linked")
    for store, column in zip([path, *copies], ["person"] * 4 + ["patient"], strict=True):
        ls.mark_folds(store, 5)
        assert not any(shared(*pair, column) for pair in ls.open(store).folds())


def test_unlink_forgets_a_link_and_leaves_the_marks(visits):
    ls.mark_folds(visits, 4, group="patient")
    before = contents(visits)
    with pytest.raises(SystemExit, match="0"):
        main(["unlink", str(visits), "patient"])
    assert contents(visits) == before
    ls.mark_folds(visits, 4, extend=True)
    ls.mark_folds(visits, 4, name="again")
    assert shared(*ls.open(visits).fold(0, name="again")) and ls.audit(visits).ok
    with pytest.raises(ls.InputError, match="links no rows"):
        ls.unlink(visits, "patient")


def test_a_sidecar_has_the_links_of_its_data_until_it_unlinks_them(visits, tmp_path):
    ls.mark_split(visits, PARTS, group="patient")
    side = tmp_path / "side.zarr"
    ls.mark_folds(visits, 4, sidecar=side)
    assert not shared(*ls.open(visits, sidecar=side).fold(0))
    ls.unlink(visits, "patient", sidecar=side)
    ls.mark_folds(visits, 4, sidecar=side, overwrite=True)
    assert shared(*ls.open(visits, sidecar=side).fold(0))
    assert ls.open(visits).describe()["links"]["groups"] == ["patient"]


def test_nested_groups_give_the_widest_and_a_finer_one_may_be_named(visits):
    ls.mark_split(visits, PARTS, group="site")
    ls.mark_folds(visits, 4, group="patient")
    ls.mark_folds(visits, 4, name="plain")
    store = ls.open(visits)
    assert any(shared(*pair, "site") for pair in store.folds())
    assert not any(shared(*pair, "site") for pair in store.folds(name="plain"))
    assert ls.audit(visits).ok
    with pytest.raises(ls.InputError, match="5 groups in .*'site'.*group=False"):
        ls.mark_folds(visits, 6, name="many")


def test_a_group_that_crosses_another_is_refused_until_that_is_unlinked(visits):
    ls.mark_folds(visits, 4, group="patient")
    with pytest.raises(ls.InputError, match=r"'doctor' cross.*unlink\(path, 'patient'\)"):
        ls.mark_folds(visits, 3, group="doctor", name="doctors")
    with pytest.raises(ls.InputError, match=r"unlink\(path, 'patient'\)"):
        ls.open(visits).folds(name="doctor")
    ls.unlink(visits, "patient")
    assert len(ls.open(visits).folds(name="doctor")) == 7
    ls.mark_folds(visits, 3, group="doctor", name="doctors")
    assert not shared(*ls.open(visits).fold(0, name="doctors"), "doctor")


def test_a_group_and_an_order_both_hold_or_the_call_names_the_choices(visits):
    ls.mark_folds(visits, 2, group="patient", name="patients")
    ls.mark_folds(visits, 2, order_by="day", name="days")
    ls.mark_folds(visits, 3)
    for past, future in ls.open(visits).folds():
        assert past["day"][:].max() < future["day"][:].min() and not shared(past, future)
    with pytest.raises(ls.InputError, match="both links can't hold.*group=False.*order_by=False"):
        ls.mark_folds(visits, 8, overwrite=True)
    assert not ls.mark_folds(visits, 8, overwrite=True, group=False).unmarked
    assert not ls.mark_folds(visits, 8, overwrite=True, order_by=False).unmarked
    assert ls.mark_folds(visits, 8, overwrite=True, group="patient", order_by="day").unmarked


def test_later_divisions_take_the_order_and_its_gap(visits):
    ls.mark_split(visits, {"test": 0.2, "train": 0.8}, order_by="day", gap=5)
    ls.mark_split(visits, {"valid": 0.2, "train": 0.8}, within="train")
    ls.mark_folds(visits, 3)
    store = ls.open(visits)
    train, valid = store.split("train"), store.split("valid")
    pairs = [(train, valid), (valid, store.split("test")), *store.folds(), train.random_split([0.5, 0.5])]
    assert [int(b["day"][:].min() - a["day"][:].max()) for a, b in pairs] == [6] * 5
    with pytest.raises(ls.InputError, match="no choice to stratify.*order_by=False"):
        ls.mark_folds(visits, 3, stratify="doctor", name="mixed")
    ls.mark_folds(visits, 3, stratify="doctor", name="mixed", order_by=False)
    assert len(ls.open(visits).folds(name="mixed")) == 3 and ls.audit(visits).ok


def test_folds_by_time_train_on_the_past_unless_told_otherwise(visits):
    ls.mark_folds(visits, 4, order_by="day")
    store = ls.open(visits)
    assert [len(train) for train, _ in store.cv().split()] == [60, 120, 180]
    assert len(store.fold(2)[0]) == 120
    with pytest.raises(ls.InputError, match="forward=False"):
        store.fold(0)
    assert len(store.fold(0, forward=False)[0]) == 180


def test_an_earlier_mark_that_breaks_a_new_link_is_served_only_on_request(visits):
    ls.mark_split(visits, PARTS)
    report = ls.mark_folds(visits, 4, group="patient")
    assert "'split'" in report.warnings[0] and not ls.audit(visits).ok
    with pytest.raises(ls.InputError, match=r"mark_split\(path, name='split', extend=True, group=False\)"):
        ls.open(visits).split("test")
    before = contents(visits)
    with pytest.raises(SystemExit, match="0"):
        main(["split", str(visits), "--extend", "--no-group"])
    assert shared(*sides(ls.open(visits))) and contents(visits) == before and ls.audit(visits).ok


def test_a_copy_without_its_link_needs_a_choice(visits, tmp_path):
    ls.mark_split(visits, PARTS, group="patient")
    ls.convert(ls.open(visits).select(columns=["x", "site", "split"]), copy := tmp_path / "copy.zarr")
    with pytest.raises(ls.InputError, match="no such column now.*group=False"):
        ls.mark_folds(copy, 4)
    ls.mark_folds(copy, 4, group=False)
    ls.mark_folds(copy, 4, group="site", overwrite=True)
    assert "which the store lacks" in ls.audit(copy).notes[0]


@pytest.mark.parametrize(
    "view",
    [
        lambda store: store.select(columns=["x"]).load(),
        lambda store: store.map(lambda row: {"x": row["x"]}),
        lambda store: ls.concat([store.select(slice(102)), store.select(slice(102, None))]),
        lambda store: pickle.loads(pickle.dumps(store)),
    ],
)
def test_random_split_of_any_view_keeps_the_group(visits, view):
    ls.mark_folds(visits, 4, group="patient")

    def patients(**options):
        parts = view(ls.open(visits)).random_split([0.7, 0.3], **options)
        return [{round(row["x"] * 7) // 4 for row in part} for part in parts]

    train, test = patients()
    assert (len(train), len(test), train & test) == (42, 18, set())
    assert set.intersection(*patients(group=False))


def test_random_split_keeps_the_copies_of_a_row_together(visits):
    store = ls.open(visits)
    for view in (
        store.select(ROWS.repeat(2)),
        ls.concat([store, store]),
        store.select([1, 0, 2, 1] * 3).load(),
    ):
        train, test = view.random_split([0.6, 0.4])
        assert len(train) + len(test) == len(view) and not shared(train, test, "day")


def test_folds_by_a_plain_column_leave_the_test_rows_out(visits):
    ls.mark_split(visits, PARTS)
    store = ls.open(visits)
    assert all((side["split"] == "train").all() for pair in store.folds(name="site") for side in pair)
    assert all((store["split"][rows] == 0).all() for pair in store.cv(name="site").split() for rows in pair)
    assert sum(map(len, store.split(["train", "test"]).fold(0, name="site"))) == 240


def test_a_correction_may_not_break_a_link(path):
    ls.mark_split(write(path, VISITS), PARTS, group="patient")
    store, before = ls.open(path), contents(path)
    row, patient = np.flatnonzero(store["split"] == "test")[0], store.split("train")[0]["patient"]
    for change in (
        lambda: ls.update(path, [row], {"patient": patient}),
        lambda: ls.update(path, [row], {"split": "train"}),
        lambda: ls.add_column(path, "patient", ROWS % 4, overwrite=True),
    ):
        with pytest.raises(
            ls.InputError, match="two sides.*give those rows the part where they belong, or -1"
        ):
            change()
        assert contents(path) == before
    ls.update(path, [row], {"patient": patient, "split": "train"})
    ls.update(path, [row + 1], {"patient": patient, "split": -1})
    assert not shared(*sides(ls.open(path)))


def test_appended_rows_may_bring_marks_that_break_no_link(path):
    ls.mark_split(write(path, {"patient": [f"p{row // 2}" for row in range(20)]}), PARTS, group="patient")
    known, before = ls.open(path).split("train")[0]["patient"], contents(path)
    with (
        pytest.raises(ls.InputError, match="without their marks.*extend=True"),
        ls.Writer(path, mode="append") as writer,
    ):
        writer.append({"patient": known, "split": "test"})
    assert contents(path) == before
    write(path, {"patient": [known, "new"], "split": ["train", "test"]}, mode="append")
    write(path, {"patient": [known]}, mode="append")
    ls.mark_split(path, extend=True)
    assert ls.open(path)["split"][-3:].tolist() == [0, 1, 0]


def test_a_split_cannot_be_added_under_older_folds(visits):
    ls.mark_folds(visits, 4)
    parts = {"values": (ROWS >= 200).astype("i1"), "column": ls.Column("int8", classes=["train", "test"])}
    with pytest.raises(ls.InputError, match=r"drop_column\(path, 'fold'\)"):
        ls.add_column(visits, "split", **parts)
    ls.drop_column(visits, "fold")
    ls.add_column(visits, "split", **parts)
    assert ls.mark_folds(visits, 4).unmarked == 40


def test_stores_that_were_marked_apart_are_checked_when_joined(tmp_path):
    paths = [write(tmp_path / f"{seed}.zarr", VISITS) for seed in (0, 1)]
    for seed, path in enumerate(paths):
        ls.mark_folds(path, 4, group="patient", seed=seed)
    for joined in (ls.open(paths), ls.concat(map(ls.open, paths))):
        with pytest.raises(ls.InputError, match="two sides.*sidecar="):
            joined.folds()
    ls.mark_folds(paths, 4, overwrite=True, sidecar=tmp_path / "whole.h5")
    assert not shared(*ls.open(paths, sidecar=tmp_path / "whole.h5").fold(0))


def test_marks_in_a_sidecar_are_checked_against_the_data_as_it_is_now(visits, tmp_path):
    with h5py.File(lab := tmp_path / "lab.h5", "w") as file:
        file["x"], file["patient"] = VISITS["x"], VISITS["patient"]
    for data in (lab, visits):
        ls.mark_folds(data, 4, group="patient", sidecar=f"{data}.side.zarr")
    with h5py.File(lab, "r+") as file:
        file["patient"][1:30] = 0
    ls.update(visits, np.arange(1, 30), {"patient": 0})
    for data in (lab, visits):
        with pytest.raises(ls.InputError, match="two sides"):
            ls.open(data, sidecar=f"{data}.side.zarr").folds()


def test_stored_windows_are_divided_only_by_a_choice(visits, tmp_path):
    ls.convert(ls.open(visits).windows(10), copy := tmp_path / "windows.zarr")
    ls.add_column(copy, "start", ROWS[:231])
    for divide in (
        lambda: ls.mark_folds(copy, 3),
        lambda: ls.mark_folds(copy, 3, order_by="start"),
        lambda: ls.open(copy).random_split([0.5, 0.5]),
    ):
        with pytest.raises(ls.InputError, match="overlap.*gap="):
            divide()
    ls.mark_folds(copy, 3, order_by="start", gap=10)
    train, valid = ls.open(copy).fold(2)
    assert train["day"][:].max() < valid["day"][:].min()
