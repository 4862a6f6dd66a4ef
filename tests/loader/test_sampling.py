"""Each kind of sampling against a plain model of what it promises."""

import collections
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import assert_numbered, flat, numbered, plain, served, write

import lumen_store as ls
from lumen_store.plan.population import Classes
from lumen_store.plan.randomness import permuted, raw
from lumen_store.storage import system

ROWS = 600
LABELS = np.random.default_rng(0).choice([-1, 0, 1, 2], ROWS, p=[0.05, 0.8, 0.13, 0.02])
WEIGHTS = np.random.default_rng(1).lognormal(0, 2, ROWS) * (np.arange(ROWS) % 7 > 0)
LENGTHS = np.random.default_rng(2).integers(0, 200, ROWS)
SCHEMA = {"label": ls.Column("int8", classes=["common", "scarce", "rare", "absent"])}
pytestmark = pytest.mark.filterwarnings("ignore:memory=.* too small")


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampling")
    words = ls.Ragged.from_list([np.ones(length, "u1") for length in LENGTHS])
    arrays = numbered(ROWS) | {"label": LABELS, "weight": WEIGHTS, "words": words, "length": LENGTHS}
    memory = ls.Dataset.from_arrays(arrays, columns=SCHEMA)
    zarr = ls.open(write(folder / "s.zarr", memory[:], memory.columns, chunk_rows=8, compression="lz4"))
    ls.mark_folds(write(folder / "s.h5", memory[:], memory.columns, chunk_rows=8), 3)
    hdf5 = ls.open(folder / "s.h5", access="read")
    return {
        "memory": memory,
        "zarr": zarr,
        "fold": hdf5.fold(0)[0],
        "shuffled": zarr.select(np.random.default_rng(3).permutation(ROWS)[:400]),
        "joined": ls.concat([zarr.select(slice(300)), memory.select(slice(300, None))]),
        "mapped": zarr.map(dict, batched=True),
    }


VIEWS = st.sampled_from(["memory", "zarr", "fold", "shuffled", "joined", "mapped"])
MEMORIES = st.sampled_from(["30kB", "200kB", "1GB"])


def ids_of(view):
    return view[:]["id"]


def epochs(view, count, size=16, world_size=1, **options):
    """Each epoch as the rows of each rank."""
    ranks = [
        ls.DataLoader(view, size, rank=r, world_size=world_size, seed=0, **options) for r in range(world_size)
    ]
    found = [[served(loader) for loader in ranks] for _ in range(count)]
    assert {len(batches) for epoch in found for batches in epoch} == {len(ranks[0])}
    return [[np.array(flat(batches), int) for batches in epoch] for epoch in found]


@given(
    VIEWS,
    MEMORIES,
    st.integers(1, 3),
    st.integers(3, 900),
    st.lists(st.integers(0, 9), min_size=3, max_size=3),
)
@settings(max_examples=30)
def test_balanced_keeps_its_shares_and_repeats_no_row_before_its_class_is_used_up(
    views, name, memory, world_size, epoch_rows, numbers
):
    view, shares = views[name], np.add(numbers, [0, 0, not any(numbers)])
    names = range(3) if name == "mapped" else SCHEMA["label"].classes
    sampling = ls.Balanced("label", shares=dict(zip(names, shares, strict=False)), epoch_rows=epoch_rows)
    if name == "mapped":  # Undeclared, -1 is a value like any other.
        sampling.shares[-1] = 0
    found = epochs(view, 3, world_size=world_size, sampling=sampling, memory=memory, threads=0)
    stream, shares = np.concatenate(flat(found)), shares / shares.sum()
    assert len(stream) == 3 * epoch_rows
    for label, share in enumerate(shares):
        members, drawn = ids_of(view)[LABELS[ids_of(view)] == label], stream[LABELS[stream] == label]
        for start in range(0, len(drawn), len(members)):
            one_pass = drawn[start : start + len(members)]
            assert len(set(one_pass) & set(members)) == len(one_pass)
        for tenth in flat(np.array_split(rows, 10) for rows in flat(found)):
            assert abs((LABELS[tenth] == label).sum() - share * len(tenth)) < 4
    assert (LABELS[stream] >= 0).all()


@given(VIEWS, MEMORIES, st.booleans(), st.sampled_from([50, 3000]))
@settings(max_examples=30)
def test_weighted_counts_follow_the_weights(views, name, memory, by_column, epoch_rows):
    ids = ids_of(view := views[name])
    sampling = ls.Weighted("weight" if by_column else WEIGHTS[ids], epoch_rows=epoch_rows)
    (rows,), (later,) = epochs(view, 2, 64, sampling=sampling, memory=memory, threads=0)
    counts, expected = np.bincount(rows, minlength=ROWS)[ids], WEIGHTS[ids] / WEIGHTS[ids].sum() * epoch_rows
    assert counts.sum() == epoch_rows and rows.tolist() != later.tolist()
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 3 + 3 * np.sqrt(expected)).all()
    heaviest = ids[expected.argmax()]
    for tenth in np.array_split(rows, 10):
        assert abs((tenth == heaviest).sum() - expected.max() / 10) < 4 + np.sqrt(expected.max() / 10)


def test_weighted_is_unbiased_over_many_epochs():
    weights = np.array([0, 1, 1.5, 2, 3.9, 4.1, 30, 0.01, 7])
    view = ls.Dataset.from_arrays({"id": np.arange(9)})
    for epoch_rows, count in [(3, 1500), (100_000, 1)]:
        rows = np.concatenate(
            flat(epochs(view, count, 4096, sampling=ls.Weighted(weights, epoch_rows=epoch_rows), threads=0))
        )
        expected = weights / weights.sum() * len(rows)
        assert (np.abs(np.bincount(rows, minlength=9) - expected) <= 3 * np.sqrt(expected)).all()


def test_any_row_may_come_first_and_each_pass_has_a_new_order():
    view = ls.Dataset.from_arrays({"id": np.arange(5), "y": np.zeros(5, int)})
    ((rows,),) = epochs(view, 1, 4096, sampling=ls.Balanced("y", epoch_rows=30_000))
    counts = collections.Counter(map(tuple, rows.reshape(-1, 5).tolist()))
    assert len(counts) == 120 and min(counts.values()) > 25
    firsts = np.concatenate(flat(epochs(view, 500, sampling=ls.Balanced("y", epoch_rows=1), threads=0)))[::5]
    assert np.bincount(firsts).min() > 10


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5))
def test_each_key_permutes_its_own_count(counts):
    keys = np.repeat(raw(len(counts), 0), counts)
    items = permuted(np.concatenate([np.arange(n) for n in counts]), np.repeat(counts, counts), keys)
    assert [sorted(part) for part in np.split(items, np.cumsum(counts)[:-1])] == [
        list(range(n)) for n in counts
    ]


@pytest.mark.parametrize("count", [2, 17, 5000])
def test_the_compact_list_of_classes_is_a_stable_sort(count):
    codes = np.random.default_rng(0).integers(-1, count, 2_200_000).astype(np.int16)
    expected = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
    assert np.array_equal(Classes(codes, np.ones(count)).listed(np.arange(len(expected))), expected)


def test_rows_past_two_to_the_24_are_drawn():
    labels = np.zeros(2**24 + 100, np.int8)
    labels[-3:] = 1
    view = ls.Dataset.from_arrays({"y": labels})
    for sampling in (ls.Balanced("y", shares={0: 0, 1: 1}, epoch_rows=3), ls.Weighted("y", epoch_rows=3)):
        (batch,) = ls.DataLoader(view, 3, sampling=sampling, row_key="row")
        assert sorted(batch["row"] - 2**24) == [97, 98, 99]


def test_each_copy_of_a_rare_row_is_augmented_differently(views):
    loader = ls.DataLoader(
        views["zarr"],
        32,
        sampling=ls.Balanced("label"),
        memory="30kB",
        transform=lambda _, rng: {"draw": rng.random()},
    )
    assert len(set(flat(served(loader, "draw")))) == ROWS


PLANS = {
    "balanced": {"sampling": ls.Balanced("label")},
    "weighted": {"sampling": ls.Weighted("weight", epoch_rows=333)},
    "bucketed": {"bucket_by": "words", "shuffle": True},
    "both": {"bucket_by": "length", "sampling": ls.Balanced("label")},
    "filled": {"real_key": "real", "shuffle": True},
    "filled buckets": {"real_key": "real", "bucket_by": "text"},
}


def jitter(row, rng):
    return {**row, "weight": rng.random()}


@given(VIEWS, MEMORIES, st.sampled_from(list(PLANS)), st.integers(1, 3), st.integers(0, 30))
def test_every_plan_resumes_exactly(views, name, memory, plan, world_size, step):
    def loader():
        options = {"memory": memory, "rank": world_size - 1, "world_size": world_size, "transform": jitter}
        return ls.DataLoader(views[name].select(slice(210)), 16, threads=0, **options, **PLANS[plan])

    unbroken, resumed = loader(), loader()
    unbroken.set_epoch(2)
    batches = iter(unbroken)
    for batch in itertools.islice(batches, min(step, len(unbroken))):
        assert_numbered(batch)
    resumed.load_state_dict(json.loads(json.dumps(unbroken.state_dict())))
    assert list(map(plain, resumed)) == list(map(plain, batches))


@given(
    VIEWS,
    MEMORIES,
    st.sampled_from(list(PLANS)),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), min_size=1, max_size=3),
)
@settings(max_examples=30)
def test_a_change_of_world_size_leaves_the_epochs_rows_as_they_were(views, name, memory, plan, phases):
    def ranks(world_size):
        options = {"memory": memory, "world_size": world_size, "threads": 0, "seed": 0, **PLANS[plan]}
        return [ls.DataLoader(views[name], 16, rank=rank, **options) for rank in range(world_size)]

    def rows(batches):
        return flat(batch["id"][batch.get("real", slice(None))].tolist() for batch in batches)

    expected, state, seen = rows(flat(ranks(phases[0][0]))), None, []
    for world_size, steps in [*phases, (2, None)]:
        loaders = ranks(world_size)
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        if 0 < len(expected) - len(seen) < world_size and "real_key" not in PLANS[plan]:
            with pytest.raises(ls.InputError, match="too few rows"):
                next(iter(loaders[0]))
            return
        taken = [list(itertools.islice(loader, steps)) for loader in loaders]
        assert len(set(map(len, taken))) == 1
        seen, state = seen + rows(flat(taken)), loaders[0].state_dict()
        if state["epoch"]:
            break
    assert sorted(seen) == sorted(expected)
    assert "sampling" in PLANS[plan] or sorted(seen) == sorted(ids_of(views[name]))


def padding(batches):
    lengths = [LENGTHS[batch] for batch in batches]
    return 1 - sum(map(sum, lengths)) / sum(len(one) * one.max(initial=0) for one in lengths)


@pytest.mark.parametrize("name", ["memory", "zarr", "fold", "shuffled", "joined", "mapped"])
@pytest.mark.parametrize("column", ["words", "length"])
def test_buckets_hold_similar_lengths_and_come_in_random_order(views, name, column):
    loader = ls.DataLoader(views[name], 8, shuffle=True, bucket_by=column, seed=0)
    first, second = served(loader), served(loader)
    assert sorted(flat(first)) == sorted(ids_of(views[name]))
    assert padding(first) < 0.04
    assert abs(np.corrcoef([LENGTHS[batch].mean() for batch in first], range(len(first)))[0, 1]) < 0.4
    assert set(map(frozenset, first)) != set(map(frozenset, second))


def test_buckets_stay_tight_after_a_change_of_world_size(views):
    def loader(rank, world_size):
        return ls.DataLoader(
            views["zarr"], 7, shuffle=True, bucket_by="words", rank=rank, world_size=world_size
        )

    first, later = loader(0, 2), loader(1, 3)
    list(itertools.islice(first, 3))
    later.load_state_dict(first.state_dict())
    assert padding(served(later)) < 0.1


def test_drop_last_does_not_always_drop_the_longest_rows(views):
    loader = ls.DataLoader(views["memory"], 64, shuffle=True, bucket_by="words", drop_last=True)
    assert len({row for _ in range(4) for row in flat(served(loader))}) == ROWS


@given(
    st.integers(1, 60), st.integers(1, 9), st.integers(1, 5), st.sampled_from([False, True]), st.booleans()
)
def test_real_key_fills_every_batch_and_counts_each_row_once(views, rows, size, world_size, shuffle, adapted):
    options = {"batcher": ls.Adapter(id=ls.Field("id"))} if adapted else {}
    view = views["zarr"].select(slice(rows))
    ranks = [
        ls.DataLoader(
            view, size, shuffle=shuffle, seed=0, real_key="real", rank=r, world_size=world_size, **options
        )
        for r in range(world_size)
    ]
    gathered = flat(zip(*ranks, strict=True))
    assert [len(batch["id"]) for batch in gathered] == [size] * (len(ranks[0]) * world_size)
    real, ids = (np.concatenate([batch[name] for batch in gathered]) for name in ("real", "id"))
    assert real.tolist() == [True] * rows + [False] * (-rows % (size * world_size))
    assert sorted(ids[real]) == list(range(rows)) and ids.max() < rows


@pytest.mark.parametrize("codec", [None, "lz4"])
def test_a_small_dataset_mixed_with_a_huge_one_reads_about_what_it_serves(
    tmp_path, suffix, codec, monkeypatch
):
    rng, parts = np.random.default_rng(0), {}
    for name, rows in {"small": 100, "huge": 30_000}.items():
        cells = {"x": rng.integers(0, 256, (rows, 1024), "u1")}
        parts[name] = ls.open(
            write(tmp_path / f"{name}{suffix}", cells, chunk_rows=8, compression=codec), access="read"
        )
        parts[name][:]  # The first use of a chunk reads all of it, to check it.
    sizes, read = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (sizes.append(call[3].sum()), read(*call))[1])
    sampling = ls.Balanced("source", epoch_rows=2000)
    loader = ls.DataLoader(ls.concat(parts, key="source"), 50, sampling=sampling, memory="4MB")
    assert np.bincount(flat(served(loader, "source"))).tolist() == [1000, 1000]
    assert sum(sizes) < 1.2 * 2000 * 1024


def test_a_pickled_loader_leaves_its_index_behind(tmp_path):
    store = ls.open(write(tmp_path / "s.zarr", {"id": np.arange(100_000), "y": np.arange(100_000) % 3}))
    loader = ls.DataLoader(store, 4096, sampling=ls.Balanced("y"), seed=0)
    assert len(data := pickle.dumps(loader)) < 5000
    assert served(pickle.loads(data)) == served(loader)


def test_a_state_of_another_plan_is_refused(views):
    plans = [{"shuffle": True}, {"sampling": ls.Balanced("label", epoch_rows=9)}, *PLANS.values()]
    plans += [{"sampling": ls.Weighted(weights)} for weights in (WEIGHTS, WEIGHTS[::-1])]
    loaders = [ls.DataLoader(views["zarr"], 8, **plan) for plan in plans]
    for first, second in itertools.permutations(loaders, 2):
        with pytest.raises(ls.InputError, match="(sampling|bucket_by|real_key) is"):
            second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"sampling": ls.Weighted([1, -2])}, "-2 at position 1"),
        (lambda: {"sampling": ls.Weighted([1, np.nan])}, "nan at position 1"),
        (lambda: {"sampling": ls.Weighted(np.zeros(ROWS))}, "no weight above 0"),
        (lambda: {"sampling": ls.Weighted([1, 2])}, "2 weights, but the dataset has 600"),
        (lambda: {"sampling": ls.Weighted(3)}, "one number for each row"),
        (lambda: {"sampling": ls.Weighted("label")}, "Column 'label' has -1 at position"),
        (lambda: {"sampling": ls.Weighted("text")}, "one number for each row"),
        (lambda: {"sampling": ls.Balanced("label", shares={"cat": 1})}, "'cat'.*classes are 'common'"),
        (lambda: {"sampling": ls.Balanced("label", shares={0: 1, "common": 1})}, "twice"),
        (lambda: {"sampling": ls.Balanced("label", shares={"absent": 1})}, "no row .* has that class"),
        (lambda: {"sampling": ls.Balanced("label", shares={"rare": 1})}, "Add 'common', 'scarce'"),
        (lambda: {"sampling": ls.Balanced("label", shares={"rare": -1})}, "0 or more"),
        (lambda: {"sampling": ls.Balanced("label", epoch_rows=0)}, "epoch_rows=0"),
        (lambda: {"sampling": ls.Balanced("x")}, "one value a row"),
        (lambda: {"sampling": ls.Balanced("label"), "real_key": "real"}, "real_key counts"),
        (lambda: {"sampling": "label"}, "must be Balanced"),
        (lambda: {"bucket_by": "x"}, "varied length"),
        (lambda: {"real_key": "id"}, "real_key='id' is the name of a column"),
    ],
)
def test_a_bad_plan_is_explained(views, options, message):
    with pytest.raises(ls.InputError, match=message):
        next(iter(ls.DataLoader(views["zarr"], 8, **options())))


@pytest.mark.parametrize("memory", ["1GB", "200kB"])
@pytest.mark.parametrize(
    ("period", "weights", "epoch_rows"),
    [(4, np.tile([1, 1, 2, 8], 3000), None), (10, np.where(np.arange(30_000) < 10, 10, 1), 1000)],
)
def test_no_sample_locks_on_to_a_pattern_in_the_rows(period, weights, epoch_rows, memory):
    ids = np.arange(len(weights))
    view = ls.Dataset.from_arrays({"id": ids, "y": ids % 3 == 0})
    for sampling, chances in [
        (ls.Weighted(weights, epoch_rows=epoch_rows), weights),
        (ls.Balanced("y", epoch_rows=epoch_rows), np.where(ids % 3, 1, 2)),
    ]:
        for (rows,) in epochs(view, 4, 100, sampling=sampling, memory=memory, threads=0):
            expected = np.bincount(ids % period, chances) / chances.sum() * len(rows)
            counts = np.bincount(rows % period, minlength=period)
            assert (np.abs(counts - expected) < 4 * np.sqrt(expected)).all()


def test_each_copy_of_a_weighted_row_is_augmented_differently(views):
    loader = ls.DataLoader(views["memory"], 32, sampling=ls.Weighted(1 + LENGTHS / 200), transform=jitter)
    assert len(set(flat(served(loader, "weight")))) == ROWS


def test_weights_are_copied(views):
    sampling = ls.Weighted(weights := (np.arange(ROWS) == 5) * 1.0)
    weights[:] = 1
    assert set(flat(served(ls.DataLoader(views["memory"], 32, sampling=sampling)))) == {5}


def test_shares_hold_in_every_tenth_also_where_classes_fall_into_different_buckets():
    rare = np.random.default_rng(0).random(20_000) < 0.05
    view = ls.Dataset.from_arrays({"id": rare, "length": np.where(rare, 500, 20)})
    for (rows,) in epochs(view, 10, 256, sampling=ls.Balanced("id"), bucket_by="length", threads=0):
        assert all(abs(tenth.sum() - 1000) < 1.5 * 256 for tenth in np.array_split(rows, 10))


@pytest.mark.parametrize(
    "plan", [{"bucket_by": "n"}, {"sampling": ls.Balanced("n")}, {"sampling": ls.Weighted("n")}]
)
def test_a_state_is_refused_once_the_column_that_orders_it_has_changed(path, plan):
    def loader():
        return ls.DataLoader(ls.open(path), 8, batcher=ls.Adapter(x=ls.Field("x")), **plan)

    numbers = np.arange(100) % 5
    write(path, {"x": np.arange(100), "n": numbers, "other": numbers})
    state, numbers[37] = loader().state_dict(), 4
    ls.add_column(path, "other", numbers, overwrite=True)
    loader().load_state_dict(state)
    ls.add_column(path, "n", numbers, overwrite=True)
    with pytest.raises(ls.InputError, match=f"{next(iter(plan))} is"):
        loader().load_state_dict(state)
