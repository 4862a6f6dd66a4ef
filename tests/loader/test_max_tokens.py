"""Batches that are filled to a number of tokens."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stores import flat, served, write

import lumen_store as ls

pytestmark = pytest.mark.filterwarnings("ignore:memory=.* too small")

LENGTHS = np.random.default_rng(0).integers(0, 100, 300)


def documents(lengths):
    """Each token is its row's number."""
    ids = np.arange(len(lengths))
    return {"id": ids, "tokens": ls.Ragged(np.repeat(ids, lengths), np.append(0, np.cumsum(lengths)))}


def loader(view, **options):
    return ls.DataLoader(
        view, **{"bucket_by": "tokens", "max_tokens": 400, "shuffle": True, "seed": 0, **options}
    )


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("tokens"), documents(LENGTHS)
    zarr = ls.open(write(folder / "s.zarr", columns, chunk_rows=4))
    hdf5 = ls.open(write(folder / "s.h5", columns, chunk_rows=4, compression="lz4"))
    memory = ls.Dataset.from_arrays(columns)
    return {
        "zarr": zarr,
        "hdf5": hdf5,
        "memory": memory,
        "selected": hdf5.select(np.random.default_rng(1).permutation(300)[:200]),
        "joined": ls.concat([zarr.select(slice(100)), memory.select(slice(100, None))]),
        "mapped": zarr.map(dict),
        "empty": zarr.select([]),
    }


OPTIONS = st.fixed_dictionaries(
    {
        "shuffle": st.sampled_from([False, True, "exact"]),
        "memory": st.sampled_from(["60kB", "1GB"]),
        "max_tokens": st.sampled_from([250, 1000, 10**6]),
        "batch_size": st.sampled_from([None, 7]),
    }
)


@given(st.data(), OPTIONS, st.integers(1, 4))
def test_ranks_take_equal_steps_that_fit_and_serve_each_row_once(views, data, options, world_size):
    view = views[data.draw(st.sampled_from(list(views)))]
    loaders = [loader(view, **options, rank=rank, world_size=world_size) for rank in range(world_size)]
    steps = len(loaders[0])
    for _ in range(2):
        ranks = [list(one) for one in loaders]
        assert {len(batches) for batches in ranks} == {steps}
        batches = [batch for batches in ranks for batch in batches]
        assert sorted(row for batch in batches for row in batch["id"]) == sorted(row["id"] for row in view)
        for batch in batches:
            ids = batch["id"]
            assert 0 < len(ids) <= (options["batch_size"] or 300)
            assert len(ids) * LENGTHS[ids].max() <= options["max_tokens"]
            assert np.array_equal(ls.Ragged.from_list(batch["tokens"]).values, np.repeat(ids, LENGTHS[ids]))


def test_all_batches_but_one_have_as_many_rows_as_fit(views):
    batches = served(loader(views["zarr"]))
    assert sum(len(ids) != 400 // max(LENGTHS[ids].max(), 1) for ids in batches) <= 1


@pytest.mark.parametrize("count", [1000, 30_000])
def test_nine_tenths_are_real_tokens(count):
    lengths = np.random.default_rng(0).lognormal(5.5, 0.6, count).clip(1, 2048).astype(int)
    batches = loader(ls.Dataset.from_arrays({"n": lengths}), bucket_by="n", max_tokens=8192)
    assert lengths.sum() / (len(batches) * 8192) >= 0.9


def test_each_epoch_mixes_rows_and_lengths_anew():
    lengths = np.random.default_rng(0).integers(10, 100, 20_000)
    batches = loader(ls.Dataset.from_arrays(documents(lengths)))
    first, second = served(batches), served(batches)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 50
    assert abs(np.corrcoef(np.arange(len(first)), [len(ids) for ids in first])[0, 1]) < 0.05


@given(OPTIONS, st.booleans(), st.lists(st.tuples(st.integers(1, 3), st.integers(0, 6)), max_size=3))
def test_an_epoch_goes_on_under_any_world_size(views, options, drop_last, phases):
    def ranks(world_size, state):
        made = [
            loader(views["hdf5"], **options, drop_last=drop_last, rank=rank, world_size=world_size)
            for rank in range(world_size)
        ]
        for one in made:
            one.load_state_dict(json.loads(json.dumps(state or one.state_dict())))
        return made

    state, seen = None, []
    for world_size, steps in phases:
        unbroken, stopped = list(map(served, ranks(world_size, state))), ranks(world_size, state)
        steps = min(steps, max(len(unbroken[0]) - 2, 0))
        for one in stopped:
            seen += flat(batch["id"].tolist() for _, batch in zip(range(steps), one, strict=False))
        state = stopped[0].state_dict()
        assert list(map(served, ranks(world_size, state))) == [batches[steps:] for batches in unbroken]
    seen += [row for one in ranks(1, state) for row in flat(served(one))]
    assert len(seen) == len(set(seen))
    assert drop_last or len(seen) == 300


def test_drop_last_leaves_out_only_batches_that_not_all_ranks_have(views):
    whole = served(loader(views["memory"]))
    ranks = [served(loader(views["memory"], drop_last=True, rank=rank, world_size=7)) for rank in range(7)]
    assert len(whole) % 7
    assert flat(ranks) == whole[: len(whole) // 7 * 7]


def test_workers_adapters_keys_and_pickles_give_the_same_batches(views):
    expected = served(loader(views["zarr"]))
    padded = ls.Adapter(id=ls.Field("id", dtype="int64"), x=ls.Field("tokens", pad_value=-1))
    assert all(batch["x"].size <= 400 for batch in loader(views["zarr"], batcher=padded))
    for options in ({"batcher": padded}, {"threads": 0}, {"workers": 1, "transform": lambda row, rng: row}):
        assert served(loader(views["zarr"], **options)) == expected
    assert served(loader(views["zarr"], row_key="row"), "row") == expected
    assert served(pickle.loads(pickle.dumps(loader(views["zarr"])))) == expected


def test_batches_whose_sizes_average_the_first_are_not_cut_alike():
    lengths = np.repeat([20, 15, 12], [3, 4, 5])
    batches = loader(ls.Dataset.from_arrays({"n": lengths}), bucket_by="n", max_tokens=60)
    for _ in range(12):
        assert sorted(served(batches, "n")) == [[12] * 5, [15] * 4, [20] * 3]


def test_a_batch_size_limits_the_rows_from_when_it_is_set(views):
    batches = loader(views["memory"])
    assert batches.batch_size is None
    assert "up to 400 tokens" in repr(batches)
    batches.batch_size = 2
    assert [len(ids) for ids in served(batches)] == [2] * len(batches)


def test_misuse_names_the_call_that_works(views):
    view, row = views["zarr"], LENGTHS.argmax()
    with pytest.raises(ls.InputError, match=f"'tokens', row {row}: its length is 99.*Raise max_tokens"):
        loader(view.select(slice(1, None)), max_tokens=98)
    assert len(flat(served(loader(view, max_tokens=99)))) == 300
    for options, message in [
        ({"bucket_by": None}, "bucket_by="),
        ({"max_tokens": 0}, "max_tokens=0"),
        ({"real_key": "real"}, "leave real_key out"),
        ({"sampling": ls.Weighted("id")}, "Pass batch_size"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            loader(view, **options)
    with pytest.raises(ls.InputError, match="row 1: its length is nan"):
        loader(ls.Dataset.from_arrays({"tokens": [1, np.nan]}))
    with pytest.raises(ls.InputError, match="several axes"):
        loader(ls.Dataset.from_arrays({"tokens": ls.Ragged.from_list([np.ones((1, 9)), np.ones((9, 1))])}))
    with pytest.raises(ls.InputError, match="max_tokens is 400"):
        loader(view, max_tokens=500).load_state_dict(loader(view).state_dict())
    with pytest.raises(ls.InputError, match="drop_last=True"):
        list(loader(view.select([0, 1]), world_size=3))
    assert not list(loader(view.select([0, 1]), world_size=3, drop_last=True))
