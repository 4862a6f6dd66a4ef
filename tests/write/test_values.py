import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
import zarr
from support.faults import intercepted
from support.stores import chunk_place, contents, flip, numbered, plain, served, write

import lumen_store as ls

GRADES = ls.Column("int8", classes=["low", "mid", "high"])


@pytest.fixture
def study(path):
    rows = {"x": np.arange(40.0), "grade": np.arange(40) % 3, "guess": np.full(40, np.nan)}
    return write(path, rows, {"x": ls.Column("f8"), "grade": GRADES, "guess": ls.Column("f8")})


def test_an_update_changes_only_its_rows_and_takes_names(study):
    ls.update(study, [5, 0], {"grade": ["high", "mid"], "x": [-7, 99]})
    ls.update(study, np.arange(40) > 37, {"grade": "low"})
    ls.update(study, 1, {"grade": -1})
    store, grades, x = ls.open(study), np.arange(40) % 3, np.arange(40.0)
    grades[[5, 0, 38, 39, 1]], x[[5, 0]] = [2, 1, 0, 0, -1], [-7, 99]
    assert (store["grade"][:].tolist(), store["x"][:].tolist()) == (grades.tolist(), x.tolist())
    assert store.columns["grade"] == GRADES
    assert ls.verify(study).ok


def test_bounds_shrink_with_an_update(study):
    ls.update(study, [0, 39], {"x": 20})
    assert (ls.open(study).bounds("x").min, ls.open(study).bounds("x").max) == (1, 38)


def test_cells_of_any_length_are_updated_across_blocks(path, sizes):
    sizes.rewritten_block_bytes = 64
    rows = numbered(50)
    write(path, rows, chunk_rows=4, compression="lz4")
    ls.update(path, [49, 3, 20], {"text": ["", "é" * 500, "b"], "tokens": [[1] * 90, [], [2]]})
    text, tokens = rows["text"].tolist(), [cell.tolist() for cell in rows["tokens"]]
    text[49], text[3], text[20], tokens[49], tokens[3], tokens[20] = "", "é" * 500, "b", [1] * 90, [], [2]
    assert ls.open(path)["text"][:].tolist() == text
    assert [cell.tolist() for cell in ls.open(path)["tokens"][:]] == tokens


@pytest.mark.parametrize(
    ("rows", "values", "message"),
    [
        ([1, 1], {"x": [0, 0]}, "row 1 more than once"),
        ([40], {"x": [0]}, "out of range"),
        ([1, 2], {"x": [0]}, "each of 2 rows, but got 1"),
        ([1], {"x": [0], "grade": ["hihg"]}, "'hihg' is not -1 or one of the classes"),
        ([1], {"y": [0]}, "no column 'y'"),
        ([True], {"x": [0]}, "mask has 1 values"),
        ([1], [0], "dict by column"),
    ],
)
def test_a_refused_update_changes_nothing(study, rows, values, message):
    before = contents(study)
    with pytest.raises(ls.LumenStoreError, match=message):
        ls.update(study, rows, values)
    assert contents(study) == before


def test_a_view_is_refused_because_its_numbers_are_not_the_stores(study):
    with pytest.raises(ls.InputError, match="row_key"):
        ls.update(ls.open(study).where("grade", "mid"), [0], {"x": [0]})


def test_an_update_writes_no_other_column(tmp_path, suffix):
    def cost(width):
        path, written = (
            write(tmp_path / f"{width}{suffix}", {"x": np.ones((500, width), "u1"), "y": [0] * 500}),
            [],
        )
        with intercepted(
            lambda _, name, real, args: (
                written.append(len(args[2]) * (name == "write") if args[2:] and name == "write" else 0),
                real(*args),
            )
        ):
            ls.update(path, [3], {"y": [1]})
        return sum(written)

    assert cost(40_000) < 1.2 * cost(4000) < 200_000


@pytest.mark.parametrize(
    ("options", "chunk_rows"), [({}, 512), ({"compression": "zstd"}, 8), ({"chunk_rows": 2}, 2)]
)
def test_an_update_lengthens_the_tiny_chunks_beside_wide_rows(path, options, chunk_rows):
    rows = {"image": np.zeros((21, 150_000), np.uint8), "label": np.arange(21)}
    write(path, rows, {"image": ls.Column("uint8", (150_000,)), "label": ls.Column("int64")}, **options)
    ls.tag(path, "before")
    ls.update(path, [20], {"label": [-1]})
    ls.convert(rows, path, append=True)
    stock = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    assert stock["label"].chunks == (chunk_rows,)
    assert ls.open(path)["label"][:].tolist() == [*range(20), -1, *range(21)]
    assert ls.open(path, tag="before")["label"][:].tolist() == list(range(21))
    assert ls.verify(path).ok


def test_an_update_never_seals_damage_under_a_new_checksum(study):
    flip(*chunk_place(study, "x", 0)[:2])
    with pytest.raises(ls.CorruptStoreError):
        ls.update(study, [30], {"x": [0]})


def test_an_update_outdates_only_those_who_read_its_column(study):
    reader = ls.open(study, access="read")
    loaders = {
        name: ls.DataLoader(reader, 4, shuffle=True, batcher=ls.Adapter(v=ls.Field(name)))
        for name in ("x", "guess")
    }
    states = {name: (next(iter(one)), one.state_dict())[1] for name, one in loaders.items()}
    pickled = pickle.dumps(reader)
    ls.update(study, [0], {"guess": [0.5]})
    for old in (reader, pickle.loads(pickled)):
        assert old["x"][:].tolist() == list(range(40))
        with pytest.raises(ls.StoreChangedError, match="'guess'"):
            old[0]
    fresh = {
        name: ls.DataLoader(ls.open(study), 4, shuffle=True, batcher=ls.Adapter(v=ls.Field(name)))
        for name in loaders
    }
    fresh["x"].load_state_dict(states["x"])
    assert len(served(fresh["x"], "v")) == 9
    with pytest.raises(ls.InputError, match="fingerprint of the data"):
        fresh["guess"].load_state_dict(states["guess"])


def fold_job(path, sidecar, fold, barrier):
    reader = ls.open(path, sidecar=sidecar)
    batches = list(ls.DataLoader(reader.fold(fold)[1].select(columns=["x"]), 3, row_key="row"))
    barrier.wait()
    ls.update(
        reader,
        np.concatenate([one["row"] for one in batches]),
        {"guess": np.concatenate([one["x"] * 2 for one in batches])},
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("aside", [False, True])
def test_five_fold_jobs_that_write_at_once_all_succeed(study, aside):
    sidecar = study.with_stem("side") if aside else None
    ls.mark_folds(study, 5, sidecar=sidecar)
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager, ProcessPoolExecutor(5, context) as pool:
        barrier = manager.Barrier(5)
        for job in [pool.submit(fold_job, study, sidecar, fold, barrier) for fold in range(5)]:
            job.result()
    assert ls.open(study, sidecar=sidecar)["guess"][:].tolist() == list(range(0, 80, 2))
    assert np.isnan(ls.open(study)["guess"][:]).all() == aside


def test_an_update_waits_only_as_long_as_it_may(study):
    with ls.Writer(study, mode="append"), pytest.raises(ls.StoreLockedError):
        ls.update(study, [0], {"x": [1]}, wait=0.05)


@pytest.mark.parametrize(
    "change", [lambda at: ls.update(at, [9], {"x": [0]}), lambda at: ls.delete_rows(at, [9])]
)
def test_numbers_from_before_a_renumbering_are_refused(study, change, monkeypatch):
    reader = ls.open(study)
    ls.delete_rows(study, [0])
    with pytest.raises(ls.StoreChangedError, match="renumbered"):
        change(reader)

    writer, waiting = ls.Writer(study, mode="overwrite"), threading.Lock()
    writer.extend({"x": np.arange(99.0)})
    monkeypatch.setattr("time.sleep", lambda _: waiting.acquire(False) and writer.close())
    with pytest.raises(ls.StoreChangedError, match="renumbered"):
        change(study)
    assert ls.open(study)["x"][:].tolist() == list(range(99))


def test_a_readers_mask_still_holds_after_an_append(study):
    reader = ls.open(study)
    ls.convert({"x": [40.0], "grade": ["low"]}, study, append=True)
    ls.update(reader, reader["x"][:] == 39, {"x": 0})
    assert ls.open(study)["x"][-3:].tolist() == [38, 0, 40]


def test_another_tools_file_is_updated_through_a_sidecar(tmp_path):
    with h5py.File(data := tmp_path / "data.h5", "w") as file:
        file["y"], file["name"] = np.arange(9), [f"n{i}" for i in range(9)]
    before, side = data.read_bytes(), tmp_path / "side.zarr"
    with pytest.raises(ls.FormatError, match="sidecar"):
        ls.update(data, [0], {"y": [5]})
    ls.update(data, [0], {"y": [5], "name": ["first"]}, sidecar=side)
    ls.update(data, [8], {"y": [6]}, sidecar=side)
    assert ls.open(data, sidecar=side)["y"][:].tolist() == [5, *range(1, 8), 6]
    assert ls.open(data, sidecar=side)["name"][:2].tolist() == ["first", "n1"]
    assert data.read_bytes() == before


def test_a_sidecar_outlives_changes_to_columns_and_not_to_rows(study):
    ls.mark_folds(study, 2, sidecar=(side := study.with_stem("side")))
    ls.update(study, [0], {"x": [7]})
    ls.rename_column(study, "grade", "level")
    assert len(ls.open(study, sidecar=side).fold(0)[1]) == 20
    ls.delete_rows(study, [3])
    write(study, {"x": [0], "level": [0], "guess": [0]}, mode="append")
    with pytest.raises(ls.InputError, match="made for other data"):
        ls.open(study, sidecar=side)


def test_updates_that_would_make_folds_leak_are_refused(path):
    write(path, {"patient": np.arange(20) // 2})
    ls.mark_folds(path, 2, group="patient")
    store = ls.open(path)
    other = store.fold(int(store["fold"][0]))[0]["patient"][0]
    with pytest.raises(ls.InputError, match="two sides"):
        ls.update(path, [0], {"patient": [other]})
    ls.update(path, [0], {"fold": [-1]})
    with pytest.raises(ls.InputError, match="folds 0 to 1"):
        ls.update(path, [0], {"fold": [2]})
    assert sum(map(len, ls.open(path).fold(0))) == 19


def test_a_number_that_spells_another_class_is_refused(path):
    write(path, {"p": ["1", "2"]}, {"p": ls.Column("i8", classes=["1", "2"])})
    with pytest.raises(ls.InputError, match="names"):
        ls.update(path, [1], {"p": [1]})
    with pytest.raises(ls.InputError, match="names"):
        ls.add_column(path, "p", [1, 1], overwrite=True)
    ls.update(path, [0, 1], {"p": ["2", "1"]})
    assert plain(ls.open(path)[:]) == plain({"p": np.array([1, 0])})


def test_what_other_tools_have_added_survives_rewriting(study):
    def opened(mode):
        return zarr.open_group(study, mode=mode) if study.is_dir() else h5py.File(study, mode)

    root = opened("r+")
    root.attrs["by"], root["x"].attrs["unit"], root["mine"] = "lab", "mm", np.arange(3)
    del root
    ls.update(study, [0], {"x": [1]})
    ls.compact(study)
    ls.delete_rows(study, [5])
    ls.rename_column(study, "x", "y")
    root = opened("r")
    assert (root.attrs["by"], root["y"].attrs["unit"], root["mine"][:].tolist()) == ("lab", "mm", [0, 1, 2])
    del root
    with pytest.raises(ls.ExistsError, match="in the way"):
        ls.rename_column(study, "y", "mine")


def test_overwriting_some_rows_keeps_the_others_unless_they_are_filled(study):
    ls.add_column(study, "x", [-1, -2], rows=[39, 0], overwrite=True)
    assert ls.open(study)["x"][:].tolist() == [-2, *range(1, 39), -1]
    with pytest.raises(ls.InputError, match="fill="):
        ls.add_column(study, "x", [1], rows=[0], column=ls.Column("int8"), overwrite=True)
    ls.add_column(study, "x", [1], rows=[0], column=ls.Column("int8"), fill=0, overwrite=True)
    assert ls.open(study)["x"][:].tolist() == [1] + [0] * 39


def test_overwriting_keeps_the_classes_unless_others_are_declared(study):
    ls.add_column(study, "grade", np.ones(40, int), overwrite=True)
    ls.add_column(study, "grade", ["high"], rows=[1], overwrite=True)
    assert (ls.open(study).columns["grade"], ls.open(study)["grade"][:3].tolist()) == (GRADES, [1, 2, 1])
    with pytest.raises(ls.InputError, match="column=Column"):
        ls.add_column(study, "grade", np.full(40, 0.5), overwrite=True)
    ls.add_column(study, "grade", np.full(40, 0.5), column=ls.Column("f4"), overwrite=True)
    assert ls.open(study).columns["grade"] == ls.Column("f4")


@pytest.mark.parametrize("change", ["update", "add_column"])
@pytest.mark.parametrize("ours", [True, False])
def test_a_sidecar_never_hides_what_the_owner_corrects_later(tmp_path, change, ours):
    data, side = tmp_path / "data.h5", tmp_path / "side.zarr"
    if ours:
        write(data, {"x": np.arange(99.0), "y": np.zeros(99, int)})
    else:
        with h5py.File(data, "w") as file:
            file["x"], file["y"] = np.arange(99.0), np.zeros(99, int)

    def owner_sets(row):
        if ours:
            ls.update(data, [row], {"y": 2})
        else:
            with h5py.File(data, "r+") as file:
                file["y"][row] = 2

    ls.add_column(data, "note", np.zeros(99), sidecar=side)
    owner_sets(1)
    if change == "update":
        ls.update(data, [0], {"y": [1]}, sidecar=side)
    else:
        ls.add_column(data, "y", [1], rows=[0], overwrite=True, sidecar=side)
    assert ls.open(data, sidecar=side)["y"][:3].tolist() == [1, 2, 0]
    owner_sets(2)
    with pytest.raises(ls.StoreChangedError, match="rename_column"):
        ls.open(data, sidecar=side)
    ls.rename_column(side, "y", "my_y")
    assert ls.open(data, sidecar=side)["my_y"][:3].tolist() == [1, 2, 0]
    ls.update(data, [0], {"y": [1]}, sidecar=side)
    assert ls.open(data, sidecar=side)["y"][:3].tolist() == [1, 2, 2]


def test_a_sidecars_corrections_fit_a_copy_in_another_form(study):
    ls.update(study, [0], {"x": [-1]}, sidecar=(side := study.with_stem("side")))
    ls.convert(study, copy := study.with_stem("copy"), compression="zstd")
    assert ls.open(copy, sidecar=side)["x"][:2].tolist() == [-1, 1]


def test_a_sidecar_never_hides_a_column_that_the_owner_adds(study):
    ls.add_column(study, "score", np.zeros(40), sidecar=(side := study.with_stem("side")))
    ls.add_column(study, "score", np.ones(40))
    with pytest.raises(ls.StoreChangedError, match="'score'"):
        ls.open(study, sidecar=side)


def test_a_changed_column_is_not_taken_for_a_prediction_by_the_audit(path):
    ls.mark_folds(write(path, {"x": np.arange(20.0), "site": [0] * 20}), 2)
    ls.update(path, [0], {"x": [-1]})
    ls.rename_column(path, "x", "y")
    ls.delete_rows(path, [1])
    assert ls.audit(path).ok


def test_a_failed_look_up_changes_no_row(path):
    write(path, {"x": np.arange(4)})
    with pytest.raises(ls.RowIndexError, match="-1 is no row"):
        ls.update(path, np.array([1, -1]), {"x": 9})
    with pytest.raises(ls.RowIndexError, match="-1 is no row"):
        ls.delete_rows(path, -1)
    with pytest.raises(ls.RowIndexError, match="-1 is no row"):
        ls.add_column(path, "y", [0.5, 0.5], rows=[1, -1])
    with pytest.warns(ls.LumenStoreWarning, match="nothing was erased"):
        ls.delete_rows(path, np.zeros(4, bool))
    assert ls.open(path)["x"][:].tolist() == [0, 1, 2, 3]
