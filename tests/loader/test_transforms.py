import time

import numpy as np
import pytest
from support.stores import flat, numbered, plain, served, write

import lumen_store as ls


@pytest.fixture
def store(path):
    return ls.open(write(path, numbered(40)))


def draw(row, rng):
    return {"id": row["id"], "draw": rng.random()}


def draws(dataset, **options):
    return flat(served(ls.DataLoader(dataset, 7, transform=draw, **options), "draw"))


def test_row_transforms_run_in_order_then_the_batch_transform_then_the_batcher(store):
    loader = ls.DataLoader(
        store,
        8,
        transform=[lambda row, _: {"n": row["id"] + 1}, lambda row, _: {"n": row["n"] * 10}],
        batch_transform=lambda batch, _: {"n": batch["n"] - batch["n"][0]},
        batcher=lambda batch: batch["n"].tolist(),
    )
    assert list(loader) == [list(range(0, 80, 10))] * 5


def test_a_batch_transform_draws_anew_for_each_batch_epoch_and_rank_and_resumes(store):
    def loader(rank=0):
        return ls.DataLoader(
            store,
            4,
            batch_transform=lambda _, rng: {"draw": np.array([rng.random()])},
            rank=rank,
            world_size=2,
        )

    first, resumed = loader(), loader()
    epochs = [flat(served(one, "draw")) for one in (first, first, loader(1))]
    assert len(set(flat(epochs))) == 15
    resumed.load_state_dict({**first.state_dict(), "epoch": 1, "step": 3})
    assert flat(served(resumed, "draw")) == epochs[1][3:]


def test_declared_columns_ready_an_adapter_and_keep_a_column_ragged(store):
    def cut(row, rng):
        return {"head": np.append(row["tokens"], [1, 2])[:2], "odd": row["id"] % 2}

    declared = {"head": ls.Column("int64", (None,)), "odd": ls.Column("int64", classes=["even", "odd"])}
    options = {"transform": cut, "transform_columns": declared}
    assert {type(batch["head"]) for batch in ls.DataLoader(store, 8, **options)} == {ls.Ragged}
    adapter = ls.Adapter(y=ls.Field("odd", one_hot=True))
    assert next(iter(ls.DataLoader(store, 2, batcher=adapter, **options)))["y"].tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ls.InputError, match="transform_columns"):
        list(ls.DataLoader(store, 8, transform=draw, transform_columns=declared))
    with pytest.raises(ls.ColumnNotFoundError, match="columns are 'head', 'odd'"):
        ls.DataLoader(store, 8, batcher=ls.Adapter(x=ls.Field("x")), **options)


def test_a_column_that_is_ragged_in_only_some_batches_warns_once():
    cells = ls.Dataset.from_arrays(
        {"boxes": ls.Ragged.from_list([[1] * n for n in (1, 2, 3, 4, 1, 2, 3, 4)])}
    )
    loader = ls.DataLoader(cells, 2, transform=lambda row, _: {"boxes": row["boxes"][:2]})
    with pytest.warns(ls.LumenStoreWarning, match="'boxes'.*transform_columns") as caught:
        list(loader), list(loader)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": [draw, 3]}, "transform=3"),
        ({"transform": lambda row, rng: None}, "must return the row"),
        ({"batch_transform": lambda batch, rng: None}, "must return the batch"),
        ({"batch_transform": lambda batch, rng: {"id": batch["id"][:1]}, "row_key": "row"}, "as many rows"),
        ({"transform_columns": {"id": ls.Column("int64")}}, "there are none"),
    ],
)
def test_a_misused_transform_is_explained(store, options, message):
    with pytest.raises(ls.InputError, match=message):
        list(ls.DataLoader(store, 8, **options))


def test_each_copy_of_a_row_draws_its_own_numbers_and_the_first_draws_as_if_alone(store, tmp_path):
    other = ls.open(write(tmp_path / "other.zarr", numbered(40)))
    alone = draws(store)
    for view in (
        store.select([*range(40), 3, 3, 0]),
        store.select([*range(40), 3, 3, 0]).load(),
        ls.concat([store, other]),
        ls.concat([store, store, store.select([5, 5])]),
        ls.concat([store, other]).load(),
    ):
        found = draws(view)
        assert (found[:40], len(set(found))) == (alone, len(view))
        assert sorted(draws(view, shuffle=True, threads=0)) == sorted(found)


def test_timings_name_the_slow_stage(store):
    def slow(batch, *_):
        time.sleep(0.02)
        return batch

    for stage, options in {"transform": {"batch_transform": slow}, "batch": {"batcher": slow}}.items():
        loader = ls.DataLoader(store, 8, threads=0, **options)
        assert loader.timings() == dict.fromkeys(["read", "transform", "batch", "wait"], 0)
        list(loader)
        timings = loader.timings()
        assert timings["wait"] >= timings[stage] >= 0.1
        assert timings["read"] > 0


def test_a_subclass_may_name_its_attributes_as_it_likes():
    class Mine(ls.Dataset):
        def __init__(self):
            for name in ("_node", "_stage", "_marks", "_geometry", "columns", "attrs", "take", "bounds"):
                setattr(self, name, "mine")

        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {"id": index}

    assert served(ls.DataLoader(ls.concat([Mine(), Mine().select([5])]), 4)) == [[0, 1, 2, 3], [4, 5, 5]]


def test_a_refused_state_says_what_changed(path, tmp_path):
    state = ls.DataLoader(ls.open(write(path, numbered(40))).select(slice(20)), 8).state_dict()
    rechunked = ls.open(write(tmp_path / "other.zarr", numbered(40), chunk_rows=2))
    views = {
        "other rows are selected": ls.open(path).select(slice(20, 40)),
        "column 'text' is no longer read": ls.open(path, columns=["id", "x", "tokens"]).select(slice(20)),
        "stored in another way|chunk size": rechunked.select(slice(20)),
    }
    ls.add_column(path, "id", np.zeros(40, "i8"), overwrite=True)
    for message, view in {**views, "column 'id' is changed": ls.open(path).select(slice(20))}.items():
        with pytest.raises(ls.InputError, match=message):
            ls.DataLoader(view, 8).load_state_dict(state)


def test_a_window_of_oversized_cells_is_read_in_pieces_that_serve_the_same_batches(path, monkeypatch):
    from lumen_store.storage.context import ReadContext

    sizes = np.where(np.arange(4000) % 100 == 0, 50_000, 1)
    cells = ls.Ragged.from_list([np.full(size, i % 251, "u1") for i, size in enumerate(sizes)])
    write(path, {"big": sizes > 1, "v": cells})
    view = ls.open(path, access="read").where("big", True)
    allocated, allocate = [], ReadContext.allocate
    monkeypatch.setattr(
        ReadContext, "allocate", lambda *call: (allocated.append(call[1]), allocate(*call))[1]
    )
    small = [plain(batch) for batch in ls.DataLoader(view, 2, shuffle=True, memory="1MB")]
    assert 100_000 <= max(allocated) < 500_000
    assert small == [plain(batch) for batch in ls.DataLoader(view, 2, shuffle=True)]
