import itertools
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import flat, plain, served, write

import lumen_store as ls
from lumen_store.core.sizes import SIZES
from lumen_store.storage import system

pytestmark = pytest.mark.filterwarnings("ignore:memory=.* too small", "ignore:Windows of .* hold only")


def model(series, kept, span, step):
    """The rows of every window, in the order of their first rows."""
    windows = []
    for name in set(series):
        own = [row for row, other in enumerate(series) if other == name]
        for is_kept, stretch in itertools.groupby(own, lambda row: bool(kept[row])):
            rows = list(stretch)
            windows += [rows[i : i + span] for i in range(0, len(rows) - span + 1, step)] * is_kept
    return sorted(windows)


LAYOUTS = st.one_of(
    st.lists(st.integers(0, 2), min_size=1, max_size=60),
    st.lists(st.integers(0, 2), min_size=1, max_size=60).map(sorted),
    st.tuples(st.integers(1, 60), st.integers(1, 4)).map(
        lambda sizes: [i % sizes[1] for i in range(sizes[0])]
    ),
)


@settings(max_examples=150)
@given(
    LAYOUTS,
    st.sets(st.integers(0, 59), max_size=8),
    st.tuples(st.integers(1, 4), st.integers(0, 2), st.integers(1, 7)),
    st.sampled_from(["arrays", ".zarr", ".h5", "mapped", "joined", "unsorted"]),
    st.sampled_from([5, 1000]),
)
def test_no_window_leaves_its_series_or_holds_or_skips_a_row_that_is_left_out(
    series, dropped, sizes, how, block
):
    (length, future, step), rows = sizes, np.arange(len(series))
    kept = ~np.isin(rows, list(dropped))
    columns = {
        "id": rows,
        "x": np.stack([rows, -rows], axis=1).astype("f4"),
        "name": [f"s{one}" for one in series],
    }
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(SIZES, "series_block_rows", block)
        data = ls.Dataset.from_arrays(columns)
        if how.startswith("."):
            data = ls.open(
                write(
                    Path(folder, f"s{how}"),
                    columns,
                    chunk_rows=4,
                    compression="lz4" if how == ".h5" else None,
                )
            )
        elif how == "mapped":
            data = data.map(dict)
        elif how == "joined" and len(rows) > 20:
            data = ls.concat([ls.Dataset.from_arrays(data[part]) for part in (slice(20), slice(20, None))])
        elif how == "unsorted":
            data = ls.Dataset.from_arrays(data[::-1]).select(slice(None, None, -1))
        if not kept.any():
            return
        windows = data.select(kept).windows(
            length, future=future, step=step, by="name", order_by="id", every=False
        )
        expected, found = model(series, kept, length + future, step), []
        for batch in ls.DataLoader(windows, 3, shuffle=True, memory="20kB", row_key="row", threads=0):
            whole = {
                name: np.concatenate([batch[name], batch[f"{name}_future"]], 1) if future else batch[name]
                for name in columns
            }
            assert np.array_equal(whole["x"][..., 1], -whole["id"])
            assert whole["name"].tolist() == [[f"s{series[row]}" for row in one] for one in whole["id"]]
            assert how in ("joined", "unsorted") or np.array_equal(batch["row"], whole["id"][:, 0])
            found += whole["id"].tolist()
        assert sorted(found) == expected
        assert how == "unsorted" or windows[:]["id"].tolist() == [one[:length] for one in expected]


@pytest.fixture
def sensors(path):
    """Two interleaved series, in three folds by time."""
    hours = np.arange(600) // 2
    rows = {
        "time": np.datetime64("2026-01-01T00") + hours,
        "sensor": np.arange(600) % 2,
        "x": np.stack([hours, hours * 100.0], axis=1),
    }
    ls.mark_folds(write(path, rows, chunk_rows=16), 3, order_by="time", gap="5h")
    return ls.open(path)


def test_windows_of_a_training_side_do_not_bridge_the_validation_fold(sensors):
    train, valid = (side.windows(8, future=2, by="sensor") for side in sensors.fold(1, forward=False))
    assert (len(train), len(valid)) == (2 * (86 + 91), 2 * 86)
    assert train.columns["x_future"] == ls.Column("float64", (2, 2), channel_axis=1)
    assert not np.ptp(train[:]["fold"], axis=1).any()
    loaded = sensors.fold(1, forward=False)[0].load().windows(8, future=2, by="sensor")
    assert plain(loaded[:]) == plain(train[:]) == plain(pickle.loads(pickle.dumps(train))[:])


def test_the_same_store_twice_is_not_bridged():
    rows = ls.Dataset.from_arrays({"id": np.arange(5)})
    assert ls.concat([rows, rows]).windows(4)[:]["id"][:, 0].tolist() == [0, 1, 0, 1]


def test_windows_work_with_adapters_ranks_and_resume(sensors):
    windows = sensors.fold(2)[0].windows(8, future=2, by="sensor")
    fitted = ls.Adapter(x=ls.Field("x", standardize="channel"), y=ls.Field("x_future")).fit(windows)
    assert np.allclose(fitted(windows[:])["x"].std(axis=(0, 1)), 1)

    def loader(rank):
        return ls.DataLoader(
            windows,
            16,
            shuffle=True,
            batcher=fitted,
            row_key="row",
            memory="30kB",
            seed=0,
            rank=rank,
            world_size=2,
        )

    assert sorted(flat(served(loader(0), "row") + served(loader(1), "row"))) == [
        *range(172),
        *range(200, 372),
    ]
    unbroken, resumed = loader(1), loader(1)
    batches = iter(unbroken)
    next(batches)
    resumed.load_state_dict(unbroken.state_dict())
    assert list(map(plain, resumed)) == list(map(plain, batches))


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("codec", [None, "lz4"])
def test_an_epoch_reads_each_row_about_once(path, monkeypatch, count, codec):
    rows = {
        "x": np.random.default_rng(0).random((200_000, 8), "f4"),
        "by": (np.arange(200_000) % count).astype("i1"),
    }
    store = ls.open(write(path, rows, chunk_rows=128, compression=codec), access="read")
    windows = store.select(columns=["x"]).windows(96, future=24, by="by")
    sizes, read = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (sizes.append(call[3].sum()), read(*call))[1])
    assert sum(len(batch["x"]) for batch in ls.DataLoader(windows, 512, shuffle=True, memory="12MB")) == len(
        windows
    )
    assert sum(sizes) < 1.4 * rows["x"].nbytes


def test_overlapping_windows_cannot_be_divided(sensors):
    windows = sensors.windows(4, by="sensor")
    for view in (windows, windows.select([0, 1]).map(dict), ls.concat([windows]), windows.select([0]).load()):
        for call in (
            view.folds,
            view.cv,
            lambda v=view: v.fold(0),
            lambda v=view: v.split("train"),
            lambda v=view: v.random_split([0.5, 0.5]),
        ):
            with pytest.raises(ls.InputError, match="Select the split or fold first"):
                call()


def test_misuse_is_explained(sensors):
    stacked = ls.Dataset.from_arrays({"t": [1, 2, 3, 1, 2, 3], "s": [0] * 6, "t_future": [0] * 6})
    for call, message in [
        (lambda: sensors.windows(4), "repeat the value before.*by="),
        (lambda: stacked.windows(2, order_by="t"), "goes back at row 3.*by="),
        (lambda: stacked.windows(2, by="s", order_by="t"), "within s 0"),
        (lambda: stacked.windows(2, future=1), "'t_future', which the view has"),
        (lambda: stacked.select([0, 0, 1]).windows(2), "some rows twice"),
        (lambda: stacked.select([2, 1]).windows(2), "order_by="),
        (lambda: stacked.windows(0), "length=0"),
        (lambda: ls.Dataset.from_arrays({"v": [[1], [1, 2]]}).windows(2), "Leave out 'v'"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            call()
    with pytest.warns(ls.LumenStoreWarning, match="hold only 0 of"):
        assert len(stacked.select([0, 2, 4]).windows(2)[:]["t"]) == 0


def assert_consecutive(windows, count):
    assert len(windows) == count and (np.diff(windows[:]["t"]) == 1).all()


def test_a_left_out_stretch_of_time_is_not_bridged_wherever_it_is_stored(path):
    ls.mark_folds(write(path, {"t": np.r_[0:10, 20:30, 10:20]}), 3, order_by="t")
    assert_consecutive(ls.open(path).fold(1, forward=False)[0].windows(3), 16)
    stacked = ls.Dataset.from_arrays({"t": np.tile(np.arange(10), 2), "machine": np.arange(20) // 10})
    assert_consecutive(stacked.where("machine", 1).windows(3, order_by="t"), 8)


def test_loaded_views_do_not_bridge_what_they_left_out():
    rows = ls.Dataset.from_arrays({"t": np.arange(30)})
    assert_consecutive(
        ls.concat([rows.select(slice(10)).load(), rows.select(slice(20, 30)).load()]).windows(3), 16
    )
    backwards = rows.select(slice(None, None, -1)).load()
    assert_consecutive(backwards.select(np.argsort(backwards["t"][:])).load().windows(3, order_by="t"), 28)
    holed = rows.select(np.arange(30) != 10).load()
    assert_consecutive(holed.windows(3, order_by="t"), 25)


def test_a_map_meets_no_row_that_the_view_leaves_out():
    rows = ls.Dataset.from_arrays({"t": np.arange(10), "series": [0] * 10}).select(slice(1, None))
    assert_consecutive(
        rows.map(lambda row: {**row, "y": 1 / int(row["t"])}).windows(3, by="series", order_by="t"), 7
    )


def test_a_copy_without_its_column_of_times_still_gives_windows(sensors, tmp_path):
    ls.convert(sensors.select(columns=["x", "fold"]), tmp_path / "copy.zarr")
    assert len(ls.open(tmp_path / "copy.zarr").fold(2)[1].windows(5)) == 196


def test_a_window_ends_at_a_hole_in_time_unless_rows_count_as_consecutive():
    hours = np.r_[0:10, 14:20]
    rows = ls.Dataset.from_arrays({"t": hours, "time": np.datetime64("2026-01-01T00", "s") + hours * 3600})
    rows = rows.select(columns=["t"])
    with pytest.raises(ls.InputError, match="by '5h' at row 10.*every='1h'.*every=False"):
        rows.windows(3)
    assert_consecutive(rows.windows(3, every="1h"), 12)
    assert_consecutive(pickle.loads(pickle.dumps(rows.windows(3, order_by="t", every=1))), 12)
    assert len(rows.windows(3, every=False)) == len(rows.windows(3, order_by=False)) == 14


@pytest.mark.parametrize(
    "times",
    [
        np.arange(24).astype("M8[M]").astype("M8[s]"),
        np.arange(24).astype("M8[Y]"),
        np.arange(24, dtype="f4") / 10,
    ],
)
def test_months_years_and_rounded_floats_are_even_steps(times):
    assert len(ls.Dataset.from_arrays({"when": times}).windows(3, order_by="when")) == 22


def test_windows_follow_the_stores_group_and_are_refused_on_random_folds(path):
    write(path, {"t": np.arange(200), "machine": np.arange(200) // 50})
    ls.mark_folds(path, 2)
    with pytest.raises(ls.InputError, match="at random.*group="):
        ls.open(path).fold(0)[0].windows(10)
    ls.mark_folds(path, 2, group="machine", overwrite=True)
    assert (len(ls.open(path).windows(10)), len(ls.open(path).windows(10, by=False))) == (4 * 41, 191)
