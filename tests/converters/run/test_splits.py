"""Files that are named for splits keep them, whatever their format."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lumen_store as ls

FORMATS = [".csv", ".jsonl", ".parquet", ".npz", ".h5", ".zarr", ".tar"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(names, suffix=".csv"):
    """Write a file of two rows for each name. Their `x` is the file's position."""
    paths = [Path("in", name + suffix) for name in names.split()]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, [number] * 2)
    return paths


def save(path, values):
    if path.suffix == ".csv":
        path.write_text("x\n" + "".join(f"{value}\n" for value in values))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps({"x": value}) + "\n" for value in values))
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({"x": values}), path)
    elif path.suffix == ".npz":
        np.savez(path, x=values)
    elif path.suffix == ".zarr":
        ls.convert({"x": values}, path)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["x"] = values
    else:
        with tarfile.open(path, "w") as archive:
            for row, value in enumerate(values):
                for ending in ("x.txt", "bin"):
                    member = tarfile.TarInfo(f"{row}.{ending}")
                    member.size = 1
                    archive.addfile(member, io.BytesIO(b"%d" % value))


def parts_of(dataset):
    """Return the split of each file."""
    if "split" not in dataset.columns:
        return None
    names = [*dataset.columns["split"].classes, None]
    found = {int(x): names[part] for x, part in zip(dataset["x"][:], dataset["split"][:], strict=True)}
    return [found[number] for number in sorted(found)]


def converted(paths, **options):
    kind = "webdataset" if paths[0].suffix == ".tar" else None
    return ls.open(ls.convert(paths, "out.zarr", overwrite=True, kind=kind, **options).path)


@pytest.mark.parametrize("suffix", FORMATS)
def test_held_out_files_of_any_format_are_never_in_a_fold(suffix):
    assert parts_of(converted(files("a_train b_evaluation c_test", suffix))) == [
        "train",
        "evaluation",
        "test",
    ]
    ls.mark_folds("out.zarr", 2)
    assert {int(x) for side in ls.open("out.zarr").fold(0) for x in side["x"][:]} == {0}


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        ("dev/a_train dev/a_test", ["train", "test"]),
        ("train/a/0 test/a/0", ["train", "test"]),
        ("train/0 train/1 held-out", ["train", "train", "holdout"]),
        ("TrainData TestData", ["train", "test"]),
        ("Xtrain2 valset", ["train", "val"]),
        ("blood_test_train blood_test_test", ["train", "test"]),
        ("test_run_1 test_run_2", None),
        ("latest contest", None),
    ],
)
def test_a_split_is_a_word_that_tells_files_apart(names, parts):
    assert parts_of(converted(files(names))) == parts


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_of_no_split_among_splits_must_be_placed(suffix):
    paths = files("train test extra", suffix)
    with pytest.raises(ls.InputError, match=r'extra.*splits={"train": "\*"}.*splits=False'):
        converted(paths)
    assert parts_of(converted(paths, splits={"train": "*"})) == ["train", "test", "train"]
    assert parts_of(converted(paths, splits={"late": ["ex*"]})) == ["train", "test", "late"]
    assert parts_of(converted(paths, splits=False)) is None


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ({"test": "c*"}, "the files are"),
        ({"train": "a*", "test": "*.csv"}, "in both"),
        (True, "must be False"),
    ],
)
def test_a_mistake_in_splits_is_named(splits, message):
    with pytest.raises(ls.InputError, match=message):
        converted(files("a b"), splits=splits)


@pytest.mark.parametrize(
    "names", ["full/train full/test small/train small/test", "fold0_train fold0_test fold1_train fold1_test"]
)
def test_files_that_are_divided_in_several_ways_are_joined_only_on_request(names):
    paths = files(names)
    with pytest.raises(ls.InputError, match='splits of their own.*splits={"train": "\\*"}'):
        converted(paths)
    assert parts_of(converted(paths[:2])) == ["train", "test"]
    assert parts_of(converted(paths, splits={"train": "*"})) == ["train", "test"] * 2


def test_a_table_with_a_split_of_its_own_must_say_which_counts():
    paths = files("train test")
    for number, path in enumerate(paths):
        path.write_text(f"x,split\n{number},{('train', 'val')[number]}\n")
    with pytest.raises(ls.InputError, match="columns=.*categorical=.*splits=False"):
        converted(paths)
    assert parts_of(converted(paths, columns=["x"])) == ["train", "test"]
    assert parts_of(converted(paths, categorical=["split"], splits=False)) == ["train", "val"]


def test_parquet_that_is_partitioned_by_split_keeps_it():
    assert parts_of(converted(files("split=train/0 split=test/0", ".parquet"))) == ["train", "test"]


def test_a_held_out_file_is_not_appended_to_rows_that_have_no_split():
    train, more, test = files("train train_2 test")
    converted([train])
    ls.convert(more, "out.zarr", append=True)
    with pytest.raises(ls.InputError, match="different splits.*splits=False"):
        ls.convert(test, "out.zarr", append=True)
    assert ls.convert(test, "out.zarr", append=True, splits=False).rows == 2


def test_an_appended_file_goes_to_the_split_that_it_is_given():
    *first, late = files("train test late")
    converted(first)
    ls.convert(late, "out.zarr", append=True, splits={"test": "*"})
    assert parts_of(ls.open("out.zarr")) == ["train", "test", "test"]


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_stores_that_are_opened_together_keep_the_splits_of_their_names(suffix):
    files("train test other", suffix)
    pattern = f"in/*{suffix}"
    assert parts_of(pickle.loads(pickle.dumps(ls.open(pattern)))) == ["train", "test", None]
    assert ls.open(pattern, columns=["x"]).split("test")["x"][:].tolist() == [1, 1]
    assert list(ls.open(pattern, columns=["split", "x"]).columns) == ["split", "x"]
    ls.mark_folds(pattern, 2, sidecar="marks.zarr")
    assert [side["x"][:].tolist() for side in ls.open(pattern, sidecar="marks.zarr").fold(0)] == [[0], [0]]


def test_groups_that_are_named_for_splits_keep_them():
    with h5py.File("a.h5", "w") as file:
        for number, name in enumerate(["train/s0", "train/s1", "test/s0"]):
            file[f"{name}/x"] = number
    assert parts_of(converted([Path("a.h5")], rows="groups")) == ["train", "train", "test"]
