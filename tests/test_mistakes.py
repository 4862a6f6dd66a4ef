"""Easy mistakes give an error, and never a quietly wrong result."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support.stores import write

import lumen_store as ls

PETS = ls.Column("i8", classes=["cat", "dog"])
ONE_HOT = ls.Adapter(y=ls.Field("label", one_hot=True))


@pytest.fixture
def pets(tmp_path):
    ids = np.arange(20)
    return ls.open(
        write(tmp_path / "s.zarr", {"x": ids / 2, "label": ids % 2}, {"x": ls.Column("f8"), "label": PETS})
    )


def same(row):
    return row


MISTAKES = {
    "as many rows": lambda ds: ds.map(lambda b: {**b, "label": b["label"][1:]}, batched=True)[:4],
    "no class names here": lambda ds: len(ds.map(same).where("label", "cat")),
    "not a mask": lambda ds: ds.where("label", ds["label"] == 1),
    "needs statistics": lambda ds: ls.DataLoader(ds.map(same), batcher=ONE_HOT),
    "returned None": lambda ds: list(ls.DataLoader(ds, transform=lambda row, rng: None)),
    "must be a function": lambda ds: ls.DataLoader(ds, batcher=ls.Field("x")),
    "needs one dataset": lambda ds: ONE_HOT.fit((ds, ds)),
    "float16 can't hold": lambda ds: ls.Adapter(x=ls.Field("x", dtype="f2")).fit(ds)({"x": np.array([1e6])}),
    "cells or batches": lambda ds: ls.add_column(ds.path, "t", [np.arange(i % 2 * 2) for i in range(20)]),
    "no rows=": lambda ds: ls.add_column(ds.path, "t", np.arange(20), fill=0),
    "not one set": lambda ds: ls.Dataset.from_arrays({"t": {"a", "b"}}, columns={"t": ls.Column(str)}),
    "masked": lambda ds: ls.Dataset.from_arrays({"t": [np.ma.array([1, 2], mask=[0, 1])]}),
    "name of one column": lambda ds: ls.mark_folds(ds.path, stratify=ds["label"][:]),
    "name of a column": lambda ds: ds.stats(["x"]),
    "whole numbers": lambda ds: ds[: len(ds) * 0.8],
    "no sidecar at": lambda ds: ls.open(ds.path, sidecar=ds.path.with_stem("typo")),
    "from_arrays": lambda ds: ls.Dataset.from_items({"x": [1]}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(pets, message):
    with pytest.raises(ls.LumenStoreError, match=message):
        MISTAKES[message](pets)


def test_habits_from_numpy_and_pandas_give_the_right_answer(pets):
    assert (np.mean(pets["label"] == 1), (pets["x"] * 2)[3], "label" in pets, "y" in pets) == (
        0.5,
        3,
        True,
        False,
    )
    assert list(ls.Dataset.from_items(pd.Series([1, 2, 3]).iloc[::-1])) == [3, 2, 1]


@pytest.mark.parametrize("threads", [0, 2])
def test_a_stop_iteration_in_a_users_function_is_an_error_and_not_the_end(pets, threads):
    for option in ("transform", "batcher"):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(ls.DataLoader(pets, 5, threads=threads, **{option: lambda *_: next(iter(()))}))


def test_threads_can_share_a_writer(path):
    with ls.Writer(path) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: writer.append({"a": i, "x": np.full((64, 64), i), "b": i}), range(1000)))
    batch = ls.open(path)[:]
    assert sorted(batch["a"]) == list(range(1000))
    assert batch["a"].tolist() == batch["b"].tolist() == batch["x"][:, 9, 9].tolist()


def test_a_store_and_a_mapped_view_concatenate(pets):
    both = ls.concat([pets, pets.map(same, columns=pets.columns)])
    assert (both.stats("x").count, both.select(columns=["x"])[[1, 23]]["x"].tolist()) == (40, [0.5, 1.5])


def test_a_loaded_dataset_keeps_its_marks_and_needs_no_store(pets):
    ls.mark_split(pets.path, {"train": 0.75, "test": 0.25})
    store = ls.open(pets.path)
    data = pickle.dumps([store.map(same).load(), store.select([0]).load()])
    shutil.rmtree(pets.path)
    mapped, first = pickle.loads(data)
    assert (len(mapped.split("train")), first.bounds("x").max) == (15, 9.5)


def test_a_split_that_is_added_by_hand_after_the_folds_is_refused(pets):
    ls.mark_folds(pets.path, 4)
    with pytest.raises(ls.InputError, match="folds 0 to 3"):
        write(pets.path, {"x": [1.0], "label": [0], "fold": [7]}, mode="append")
    with pytest.raises(ls.InputError, match="5 rows from outside 'train'"):
        ls.add_column(pets.path, "split", ["train"] * 15 + ["test"] * 5)


def test_folds_that_were_added_by_hand_leave_minus_one_out(pets):
    ls.add_column(pets.path, "fold", np.arange(20) % 4 - 1)
    store = ls.open(pets.path)
    assert (list(store.stats("x", by="fold")), [len(train) for train, _ in store.folds()]) == (
        [0, 1, 2],
        [10] * 3,
    )


def test_folds_that_cut_each_class_in_order_cannot_go_forward(pets):
    ls.mark_folds(pets.path, 2, method="ordered", stratify="label")
    with pytest.raises(ls.InputError, match="not ordered"):
        ls.open(pets.path).folds(forward=True)


def test_predictions_do_not_hide_duplicates_from_the_audit(path):
    ls.mark_folds(write(path, {"x": [1, 2, 1, 3]}), 2, method="ordered")
    ls.add_column(path, "score", np.arange(4.0))
    assert [leak.rows for leak in ls.audit(path).leaks] == [[0, 2]]


def test_rows_with_no_label_and_folds_of_the_test_rows_are_noticed(path):
    write(path, {"label": [0, 1, -1] * 10}, {"label": PETS})
    assert "10 of the rows have no class" in ls.mark_split(path, {"train": 0.8, "test": 0.2}).warnings[-1]
    ls.mark_folds(path, 2)
    with pytest.raises(ls.InputError, match="no pair to make. They cover 'train'"):
        ls.open(path).split("test").folds()
