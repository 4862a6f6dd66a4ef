import gc
import hashlib
import itertools
import json
import threading
import time
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stores import assert_numbered, flat, numbered, plain, served, write

import lumen_store as ls
from lumen_store.loader import prefetch
from lumen_store.storage import codecs, system

ROWS = 600
SHUFFLES = [False, True, "exact"]
pytestmark = pytest.mark.filterwarnings("ignore:memory=.* too small")


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    paths = {}
    for suffix, codec in itertools.product([".zarr", ".h5"], [None, "lz4"]):
        path = tmp_path_factory.mktemp("loader") / f"s{suffix}"
        ls.mark_folds(
            write(paths.setdefault((suffix, codec), path), numbered(ROWS), chunk_rows=8, compression=codec), 5
        )
    return paths


@given(
    st.sampled_from([None, "lz4"]),
    st.sampled_from([None, 0, 1]),
    st.integers(1, 200),
    st.integers(1, 300_000),
    st.sampled_from(SHUFFLES),
    st.booleans(),
)
def test_an_epoch_serves_each_row_once_in_an_order_that_only_the_plan_decides(
    stores, codec, side, size, memory, shuffle, drop
):
    orders = []
    for suffix, access, threads in [(".zarr", "auto", None), (".h5", "direct", 0)]:
        view = ls.open(stores[suffix, codec], access=access)
        view = view if side is None else view.fold(2)[side]
        view = view.select(slice(0, 40 * size))
        loader = ls.DataLoader(
            view, size, shuffle=shuffle, memory=memory, drop_last=drop, threads=threads, row_key="row", seed=0
        )
        batches = list(loader)
        for batch in batches:
            assert_numbered(batch)
            assert np.array_equal(batch["row"], batch["id"])
        orders.append(served(batches))
    rows, whole, rest = view["id"][:].tolist(), *divmod(len(view), size)
    assert orders[0] == orders[1]
    assert list(map(len, orders[0])) == [size] * whole + [rest] * (rest > 0 and not drop)
    assert len(loader) == len(batches)
    assert len(set(flat(orders[0])) & set(rows)) == len(flat(orders[0]))
    assert shuffle or flat(orders[0]) == rows[: len(flat(orders[0]))]


def test_orders_are_pinned(stores):
    """A change here breaks saved states: raise `plan.order.VERSION` with it."""
    view = ls.open(stores[".zarr", "lz4"]).fold(0)[0]
    loaders = [ls.DataLoader(view, 16, shuffle=True, seed=3, memory=memory) for memory in ("40kB", "1GB")]
    digests = [
        hashlib.sha256(str(served(loader)).encode()).hexdigest()[:12] for loader in loaders for _ in range(2)
    ]
    assert digests == ["7e489af888ab", "d35205de9c92", "3f8d32c6ad2c", "c00315c45e09"]
    drawing = ls.DataLoader(
        view, 3, seed=3, transform=lambda _, rng: {"id": rng.bit_generator.random_raw() % 1000}
    )
    assert (drawing.state_dict()["order_version"], served(drawing)[0]) == (2, [860, 267, 811])


def test_a_state_of_an_older_order_is_refused_and_its_epoch_can_start_afresh(stores):
    loader = ls.DataLoader(ls.open(stores[".zarr", None]), 50, shuffle=True)
    old = {"order_version": 1, "data": "0123456789abcdef", "seed": 0, "epoch": 4, "step": 2}
    with pytest.raises(ls.InputError, match="set_epoch"):
        loader.load_state_dict(old)
    loader.set_epoch(old["epoch"])
    assert (loader.state_dict()["epoch"], len(served(loader))) == (4, 12)


@pytest.mark.parametrize(("rows", "size"), [(5, 1), (1, 4)])
def test_no_rank_gets_an_empty_batch(rows, size):
    def ranks(**options):
        view = ls.Dataset.from_arrays({"id": np.arange(rows)})
        return [ls.DataLoader(view, size, rank=rank, world_size=2, **options) for rank in range(2)]

    for loader in ranks():
        with pytest.raises(ls.InputError, match="drop_last=True.*real_key"):
            next(iter(loader))
    assert {len(batch) for loader in ranks(drop_last=True) for batch in served(loader)} <= {size}
    assert sum(batch["real"].sum() for loader in ranks(real_key="real") for batch in loader) == rows


def test_epochs_and_seeds_give_different_orders(stores):
    store = ls.open(stores[".zarr", None])
    first, second = (ls.DataLoader(store, 50, shuffle=True, seed=seed) for seed in (0, 1))
    orders = [served(first), served(first), served(second)]
    assert orders[0] != orders[1] != orders[2]
    first.set_epoch(1)
    assert served(first) == orders[1]


def jitter(row, rng):
    return {**row, "x": row["x"] + rng.integers(1000)}


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (2, 3)])
def test_a_loader_resumes_from_every_step(stores, shuffle, rank, world_size):
    def loader():
        view = ls.open(stores[".zarr", "lz4"]).fold(1)[0].select(slice(0, 100 * world_size))
        return ls.DataLoader(
            view, 7, shuffle=shuffle, memory="8kB", transform=jitter, rank=rank, world_size=world_size
        )

    unbroken = loader()
    unbroken.set_epoch(3)
    states, batches = [unbroken.state_dict()], []
    for batch in unbroken:
        batches.append(plain(batch))
        states.append(unbroken.state_dict())
    states.append(unbroken.state_dict())
    following = [plain(batch) for batch in unbroken]
    for step, state in enumerate(states):
        resumed = loader()
        resumed.load_state_dict(json.loads(text := json.dumps(state)))
        assert len(text) < 1000
        assert resumed.state_dict() == state
        if step <= len(batches):
            resumed.set_epoch(3)
            assert [plain(batch) for batch in resumed] == batches[step:]
        assert [plain(batch) for batch in resumed] == following


def test_a_state_from_other_data_or_settings_is_refused(stores, tmp_path):
    store = ls.open(stores[".zarr", None])
    state = ls.DataLoader(store.fold(0)[0], 8).state_dict()
    ls.DataLoader(ls.open(stores[".h5", None]).fold(0)[0], 8).load_state_dict(state)
    other = write(tmp_path / "other.zarr", numbered(ROWS, start=5), chunk_rows=8)
    ls.mark_folds(other, 5)
    for view, options, difference in [
        (store.fold(0)[0], {"seed": 1}, "seed is 0 in the state and 1 here"),
        (store.fold(0)[0], {"shuffle": True, "memory": 9}, "shuffle is .*; memory is"),
        (store.fold(1)[0], {}, "fingerprint"),
        (ls.open(other).fold(0)[0], {}, "fingerprint"),
        (store, {}, "number of rows"),
    ]:
        with pytest.raises(ls.InputError, match=difference):
            ls.DataLoader(view, 8, **options).load_state_dict(state)


@given(
    st.integers(0, 150),
    st.integers(1, 9),
    st.sampled_from(SHUFFLES),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), min_size=1, max_size=3),
)
def test_ranks_serve_each_row_once_in_equal_steps_through_changes_of_world_size(
    stores, rows, size, shuffle, phases
):
    view, state, seen = ls.open(stores[".zarr", "lz4"], columns=["id"]).select(slice(0, rows)), None, []
    for number, (world_size, steps) in enumerate(phases):
        ranks = [
            ls.DataLoader(
                view, size, shuffle=shuffle, memory=2000, rank=r, world_size=world_size, threads=0, seed=0
            )
            for r in range(world_size)
        ]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        if (left := rows - len(seen)) % world_size and (size == 1 or left < world_size):
            for loader in ranks:
                with pytest.raises(ls.InputError, match="set_epoch" if seen else "drop_last"):
                    next(iter(loader))
            return
        taken = [
            served(itertools.islice(loader, None if number == len(phases) - 1 else steps)) for loader in ranks
        ]
        assert len(set(map(len, taken))) == 1
        assert all(flat(taken))
        seen += flat(flat(taken))
        state = ranks[-1].state_dict()
        assert state == ranks[0].state_dict()
        if state["epoch"]:
            break
    assert sorted(seen) == list(range(rows))


def test_with_drop_last_every_rank_takes_only_full_batches(stores):
    store = ls.open(stores[".h5", None])
    taken = [
        served(ls.DataLoader(store, 16, shuffle=True, drop_last=True, rank=r, world_size=7)) for r in range(7)
    ]
    assert [list(map(len, batches)) for batches in taken] == [[16] * 5] * 7
    assert len(set(flat(flat(taken)))) == 560


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, real = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (sizes.append(call[3].sum()), real(*call))[1])
    return sizes


def entropy(batches):
    shares = [np.bincount(batch) / len(batch) for batch in batches[:-1]]
    return np.mean([-(p[p > 0] * np.log2(p[p > 0])).sum() for p in shares])


def test_ranks_read_their_share_and_mix_as_well_as_one(path, bytes_read):
    rows = 4 * 1024 * 4
    write(path, {"x": np.zeros((rows, 4096), "u1"), "y": np.arange(rows) * 10 // rows}, chunk_rows=4)
    store = ls.open(path, access="read")
    full = entropy(served(ls.DataLoader(store, 64, shuffle="exact"), "y"))
    for memory in ("10MB", "512MB"):
        bytes_read.clear()
        batches = served(
            ls.DataLoader(store, 64, shuffle=True, memory=memory, rank=1, world_size=4, seed=0), "y"
        )
        assert sum(bytes_read) < 1.2 * rows * 4104 / 4
        assert entropy(batches) > 0.99 * full


def test_a_resume_reads_no_more_than_a_window_of_what_it_skips(path, bytes_read):
    store = ls.open(write(path, {"x": np.zeros((4096, 4096), "u1")}, chunk_rows=4, compression="lz4"))
    loader = ls.DataLoader(store, 16, shuffle=True, memory="2MB")
    list(loader)
    whole = sum(bytes_read)
    loader.load_state_dict({**loader.state_dict(), "step": 250})
    bytes_read.clear()
    assert len(list(loader)) == 6
    assert sum(bytes_read) < whole / 10


def test_a_fold_of_runs_reads_only_its_own_bytes_and_an_adapter_only_its_columns(path, bytes_read):
    write(path, {"x": np.zeros((5000, 4096), "u1"), "unused": np.zeros((5000, 3000), "u1")}, chunk_rows=32)
    ls.mark_folds(path, 5, method="runs")
    valid = ls.open(path, access="read").fold(3)[1]
    valid["x"][:]  # The first use of a chunk reads all of it, to check it.
    bytes_read.clear()
    list(ls.DataLoader(valid, 64, shuffle=True, memory="3MB", batcher=ls.Adapter(x=ls.Field("x"))))
    assert sum(bytes_read) < 1.2 * len(valid) * 4096


def test_a_compressed_chunk_is_decoded_once_an_epoch(path, monkeypatch):
    store = ls.open(write(path, {"x": np.zeros((16_384, 1024), "u1")}, chunk_rows=16, compression="zstd"))
    calls, real = itertools.count(), codecs.decode
    monkeypatch.setattr(codecs, "decode", lambda *call: (next(calls), real(*call)))
    list(ls.DataLoader(store, 64, shuffle=True, memory="4MB"))
    assert next(calls) == 1024


def test_a_budget_too_small_to_mix_warns(stores):
    with pytest.warns(ls.LumenStoreWarning, match="too small to mix"):
        list(ls.DataLoader(ls.open(stores[".zarr", "lz4"]), 8, shuffle=True, memory="5kB"))


def test_sorted_mnist_is_mixed_within_a_tenth_of_its_size(data_dir, tmp_path):
    ls.convert(data_dir / "mnist", tmp_path / "mnist.zarr")
    train = ls.open(tmp_path / "mnist.zarr").split("train")
    store = ls.open(write(tmp_path / "sorted.zarr", train[np.argsort(train["label"][:], kind="stable")]))
    streamed, full = (
        entropy(served(ls.DataLoader(store, 64, shuffle=s, memory=4_700_000), "label"))
        for s in (True, "exact")
    )
    assert streamed > 0.99 * full


def test_a_transform_draws_by_seed_epoch_and_row_whatever_the_batching(stores):
    def draws(view, size, epoch=0, **options):
        loader = ls.DataLoader(view, size, transform=jitter, **options)
        loader.set_epoch(epoch)
        return {
            i: x[0] - 7 * i
            for batch in loader
            for i, x in zip(batch["id"].tolist(), batch["x"].tolist(), strict=True)
        }

    store = ls.open(stores[".h5", None]).select(slice(0, 50))
    assert draws(store, 7) == draws(store.select(slice(None, None, -1)), 16, shuffle=True, threads=0)
    assert draws(store, 7, epoch=1) != draws(store, 7) != draws(store, 7, seed=1)
    assert len(set(draws(store, 7).values())) > 40


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("lumen-store")]


def test_leaving_early_or_an_error_leaves_no_thread(stores):
    store = ls.open(stores[".zarr", "lz4"])
    for _ in ls.DataLoader(store, 4, shuffle=True, memory="20kB"):
        assert our_threads()
        break
    assert not our_threads()
    loader = ls.DataLoader(
        store, 4, transform=lambda row, _: {"id": 1 // (int(row["id"]) - 41)}, memory="20kB"
    )
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert (our_threads(), loader.state_dict()["step"]) == ([], 10)


@pytest.mark.parametrize("steps", [1, 20, 45])
def test_leaving_early_frees_the_windows_without_the_garbage_collector(tmp_path, monkeypatch, steps):
    windows, read = [], system.read_ranges

    def watched(size):
        memory = system.aligned_bytes(size)
        windows.append(weakref.ref(memory.base))
        return memory

    def slow(*arguments):
        time.sleep(0.005)  # So that the next window is still being read.
        return read(*arguments)

    store = ls.open(write(tmp_path / "s.zarr", {"x": np.zeros((4000, 1000), "u1")}, chunk_rows=8))
    monkeypatch.setattr(prefetch, "aligned_bytes", watched)
    monkeypatch.setattr(system, "read_ranges", slow)
    gc.disable()
    try:
        for step, _ in enumerate(ls.DataLoader(store, 16, shuffle=True, memory="2MB", threads=2), 1):
            if step == steps:
                break
        assert [window() is None for window in windows] == [True, True]
    finally:
        gc.enable()


def test_an_error_in_a_reading_thread_reaches_the_caller(tmp_path):
    path = write(tmp_path / "s.zarr", numbered(5000), chunk_rows=2)
    (path / "x/c.1.0").unlink()
    with pytest.raises(ls.CorruptStoreError, match="column 'x'.*missing"):
        list(ls.DataLoader(ls.open(path), 16, shuffle=True, memory="100kB"))
    assert not our_threads()


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"shuffle": "yes"}, {"memory": "lots"}, {"rank": 1}, {"seed": -1}, {"threads": 1.5}],
    ids=str,
)
def test_a_bad_argument_is_quoted(options):
    with pytest.raises(ls.InputError, match=f"{next(iter(options))}="):
        ls.DataLoader(ls.Dataset.from_items([1]), **options)


def test_memory_is_reused_only_once_its_batch_is_gone(path, sizes):
    sizes.recycled_from_bytes = 0
    store = ls.open(
        write(path, {"x": np.arange(60, dtype="u1").repeat(40_000).reshape(60, -1), "id": np.arange(60)})
    )
    batches = enumerate(ls.DataLoader(store, 2, shuffle="exact", memory="1MB"))
    kept = [(batch["id"][1], batch["x"][1, 5:]) for step, batch in batches if step % 3 == 0]
    assert [set(cells) for _, cells in kept] == [{number} for number, _ in kept]


def test_a_new_batch_size_or_dataset_counts_from_the_next_epoch():
    first, second = (ls.Dataset.from_arrays({"id": np.arange(count)}) for count in (10, 7))
    loader, fresh = ls.DataLoader(first, 2, shuffle=True), ls.DataLoader(second, 3, shuffle=True)
    loader.batch_size = 5
    assert [len(batch) for batch in served(loader)] == [5] * len(loader) == [5, 5]
    loader.dataset, loader.batch_size = second, 3
    fresh.set_epoch(1)
    assert (loader.state_dict(), served(loader)) == (fresh.state_dict(), served(fresh))
    with pytest.raises(ls.InputError, match="batch_size=0"):
        loader.batch_size = 0
    loader.load_state_dict({**loader.state_dict(), "step": 1})
    with pytest.raises(ls.InputError, match="state that was loaded"):
        loader.batch_size = 4
    assert loader.batch_size == 3


def test_each_epoch_logs_its_plan(caplog):
    rows = ls.Dataset.from_arrays({"x": np.arange(10), "unused": np.arange(10)})
    loader = ls.DataLoader(rows, 4, batcher=ls.Adapter(x=ls.Field("x")), seed=7)
    with caplog.at_level("DEBUG", "lumen_store"):
        list(loader), list(loader)
    first, second = caplog.messages
    assert first.startswith("Epoch 0 with seed 7")
    assert second.startswith("Epoch 1 with seed 7")
    assert "read: x;" in first
    assert "gather, adapter" in first


def test_windows_of_wide_interleaved_series_hold_their_own_rows(tmp_path):
    numbers = np.arange(60)
    store = ls.open(
        write(tmp_path / "s.zarr", {"x": np.repeat(numbers[:, None], 40, 1), "series": numbers % 3})
    )
    (batch,) = ls.DataLoader(store.windows(4, future=1, by="series"), 99, shuffle=True)
    joined = np.concatenate((batch["x"], batch["x_future"]), axis=1)
    assert sorted(joined[:, 0, 0]) == list(range(48))
    assert (np.diff(joined, axis=1) == 3).all()
