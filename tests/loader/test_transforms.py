import threading
import time

import numpy as np
import pytest
from support.stores import flat, numbered, plain, served, write

import lumen_store as ls
from lumen_store.adapter.ready import FieldBatcher


@pytest.fixture
def store(path):
    return ls.open(write(path, numbered(40)))


def draw(row, rng):
    return {"id": row["id"], "draw": rng.random()}


def draws(dataset, **options):
    return flat(served(ls.DataLoader(dataset, 7, transform=draw, seed=0, **options), "draw"))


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
            seed=0,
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


def cut(row, rng=None):
    return {"boxes": row["boxes"][:2]}


def boxes(*lengths):
    return ls.Dataset.from_arrays({"boxes": ls.Ragged.from_list([[1] * length for length in lengths])})


@pytest.mark.parametrize("how", ["map", "transform", "workers", "items"])
def test_a_column_that_starts_ragged_is_ragged_in_all_batches_and_epochs(how):
    rows = boxes(1, 2, 3, 4, 2, 2)
    loader = {
        "map": lambda: ls.DataLoader(rows.map(cut), 2),
        "transform": lambda: ls.DataLoader(rows, 2, transform=cut),
        "workers": lambda: ls.DataLoader(
            rows, 2, transform=lambda row, _: {"boxes": row["boxes"][:2]}, workers=1
        ),
        "items": lambda: ls.DataLoader(ls.Dataset.from_items(list(map(cut, rows))), 2),
    }[how]()
    for _ in range(2):
        assert [batch["boxes"].pad(0).tolist() for batch in loader] == [[[1, 0], [1, 1]], *[[[1, 1]] * 2] * 2]


@pytest.mark.parametrize("receiver", ["batch_transform", "batcher"])
def test_a_function_of_whole_batches_gets_one_form(receiver):
    seen = []

    def note(batch, *_):
        seen.append(type(batch["boxes"]))
        return batch

    list(ls.DataLoader(boxes(1, 2, 3, 4), 2, transform=cut, **{receiver: note}))
    assert seen == [ls.Ragged] * 2


def test_cells_that_are_cut_to_one_shape_are_arrays_in_all_batches():
    batches = ls.DataLoader(boxes(3, 4, 2, 2, 2, 5), 2, transform=cut)
    assert [batch["boxes"].shape for batch in batches] == [(2, 2)] * 3


def test_a_column_that_turns_ragged_is_refused_unless_it_is_declared_or_padded():
    rows = boxes(3, 4, 1, 2)
    with pytest.raises(ls.InputError, match="'boxes'.*transform_columns"):
        list(ls.DataLoader(rows, 2, transform=cut))
    declared = {"boxes": ls.Column("int64", (None,))}
    for loader in (
        ls.DataLoader(rows, 2, transform=cut, transform_columns=declared),
        ls.DataLoader(rows.map(cut, columns=declared), 2),
    ):
        assert [type(batch["boxes"]) for batch in loader] == [ls.Ragged] * 2
    padded = ls.DataLoader(rows, 2, transform=cut, batcher=ls.Adapter(x=ls.Field("boxes", pad_value=0)))
    assert [batch["x"].shape for batch in padded] == [(2, 2)] * 2


class Stateful:
    """Notes the rows that it gets, and whether it was entered twice at once."""

    def __init__(self):
        self.ids, self.overlaps, self._inside = [], 0, threading.Lock()

    def __call__(self, rows, rng=None):
        if not self._inside.acquire(blocking=False):
            self.overlaps += 1
            return rows
        time.sleep(0.001)
        self.ids += [row["id"] for row in rows] if isinstance(rows, list) else np.ravel(rows["id"]).tolist()
        self._inside.release()
        return rows


def loader_with(function, how, **options):
    rows = ls.Dataset.from_arrays({"id": np.arange(60)})

    class Own(ls.Dataset):
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            return function(rows[index])

    if how in ("map", "subclass"):
        return ls.DataLoader(rows.map(function) if how == "map" else Own(), 2, threads=4, **options)
    return ls.DataLoader(rows, 2, threads=4, **{how: function}, **options)


USES = ["map", "subclass", "transform", "batch_transform", "batcher", "collate_fn"]


@pytest.mark.parametrize("how", USES)
def test_a_users_function_gets_one_batch_at_a_time_in_order(how):
    list(loader_with(function := Stateful(), how))
    assert (function.overlaps, function.ids) == (0, list(range(60)))


def test_functions_that_share_state_see_the_same_calls_as_without_threads():
    function = Stateful()
    list(loader_with(function, "map", batcher=function))
    assert function.ids == [row for first in range(0, 60, 2) for row in [first, first + 1] * 2]


def test_two_loaders_do_not_enter_one_function_at_once():
    function = Stateful()
    list(zip(loader_with(function, "transform"), loader_with(function, "map"), strict=True))
    assert (function.overlaps, len(function.ids)) == (0, 120)


@pytest.mark.parametrize("how", USES)
def test_thread_safe_lets_threads_share_a_function(how):
    calls, both_inside = iter(range(1000)), threading.Barrier(2, timeout=30)

    def meet(rows, rng=None):
        if next(calls) in (10, 11):
            both_inside.wait()
        return rows

    assert len(list(loader_with(meet, how, thread_safe=True))) == 30


def test_an_adapter_runs_in_parallel_after_a_users_function(monkeypatch):
    calls, both_inside = iter(range(1000)), threading.Barrier(2, timeout=30)
    convert = FieldBatcher.apply

    def meet(*arguments):
        if next(calls) in (10, 11):
            both_inside.wait()
        return convert(*arguments)

    monkeypatch.setattr(FieldBatcher, "apply", meet)
    loader = loader_with(Stateful(), "transform", batcher=ls.Adapter(id=ls.Field("id")))
    assert flat(served(loader)) == list(range(60))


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


def test_a_state_is_refused_on_other_rows_columns_chunks_or_values(path, tmp_path):
    state = ls.DataLoader(ls.open(write(path, numbered(40))).select(slice(20)), 8).state_dict()
    rechunked = ls.open(write(tmp_path / "other.zarr", numbered(40), chunk_rows=2))
    views = [
        ls.open(path).select(slice(20, 40)),
        ls.open(path, columns=["id", "x", "tokens"]).select(slice(20)),
        rechunked.select(slice(20)),
    ]
    ls.add_column(path, "id", np.zeros(40, "i8"), overwrite=True)
    for view in [*views, ls.open(path).select(slice(20))]:
        with pytest.raises(ls.InputError, match="fingerprint"):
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
