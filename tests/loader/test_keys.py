import numpy as np
import pytest

import lumen_store as ls

ROWS = ls.Dataset.from_arrays({"id": np.arange(6)})
KEYS = {"row_key": "row", "real_key": "real"}


def reverse(batch, rng):
    return {name: cells[::-1] for name, cells in batch.items()}


def sort_in_place(rows):
    rows.sort(key=lambda row: -row["id"])
    return {name: np.array([row[name] for row in rows]) for name in ("id", "row", "real")}


@pytest.mark.parametrize(
    "options",
    [
        {"batch_transform": reverse},
        {"batch_transform": reverse, "batcher": ls.Adapter(id=ls.Field("id"))},
        {"batch_transform": reverse, "transform_columns": {"id": ls.Column("int64")}},
        {"batch_transform": reverse, "collate_fn": ls.collate},
        {"collate_fn": lambda rows: ls.collate(rows[::-1])},
        {"collate_fn": lambda rows: rows[::-1]},
        {"collate_fn": sort_in_place},
    ],
)
def test_keys_follow_rows_that_a_users_function_reorders(options):
    batches = list(map(ls.collate, ls.DataLoader(ROWS, 4, **KEYS, **options)))
    assert batches[0]["id"].tolist() == [3, 2, 1, 0]
    assert all(batch["row"].tolist() == batch["id"].tolist() for batch in batches)
    assert sorted(batches[1]["id"][batches[1]["real"]]) == [4, 5]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_transform": lambda batch, _: {"id": batch["id"][::-1]}},
        {"batch_transform": lambda batch, _: {"row": batch["row"][::-1]}},
        {"collate_fn": lambda rows: {"id": sorted((row["id"] for row in rows), reverse=True)}},
        {"collate_fn": lambda rows: [{"id": row["id"]} for row in reversed(rows)]},
    ],
)
def test_a_function_that_leaves_the_keys_out_is_refused(options):
    with pytest.raises(ls.InputError, match="'row', 'real'.*must return them"):
        list(ls.DataLoader(ROWS, 4, **KEYS, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"collate_fn": lambda rows: rows * 2}, "as many rows"),
        ({"collate_fn": lambda rows: [rows[0]] * 8}, "as many rows"),
        ({"collate_fn": lambda rows: ls.collate(rows[:1])}, "as many rows"),
        ({"batch_transform": lambda batch, _: {k: v * 2 for k, v in batch.items()}}, "not change them"),
    ],
)
def test_keys_that_no_longer_fit_the_rows_are_refused(options, message):
    with pytest.raises(ls.InputError, match=message):
        list(ls.DataLoader(ROWS, 4, **KEYS, **options))


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("options", [{"collate_fn": ls.collate}, {"batch_transform": reverse}])
def test_an_empty_batch_for_a_users_function_is_refused_on_every_rank(options, rank):
    def loader(size, **more):
        return ls.DataLoader(ROWS.select(slice(5)), size, rank=rank, world_size=2, **options, **more)

    with pytest.raises(ls.InputError, match="drop_last.*real_key"):
        next(iter(loader(1)))
    assert [len(list(one)) for one in (loader(1, drop_last=True), loader(1, real_key="r"), loader(2))] == [
        2,
        3,
        2,
    ]
