import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from converters.makers import picture
from support.stores import contents, numbered, plain, write

import lumen_store as ls
from lumen_store.converters.datasets.cubes import CubeRows
from lumen_store.converters.run.part_task import PartTask

one_format = pytest.mark.parametrize("suffix", [".zarr"])


@pytest.fixture(autouse=True)
def small_items(sizes):
    sizes.item_bytes = 1000
    sizes.piece_rows = 2


@pytest.fixture
def pattern(tmp_path, suffix):
    return tmp_path / "out" / f"part-*{suffix}"


@pytest.fixture
def photos(tmp_path):
    for n in range(30):
        picture(tmp_path / "in" / str(n % 3) / f"{n}.png", (5, 7 if n == 29 else 6), seed=n)
    (tmp_path / "in/1/broken.png").write_bytes(b"")
    return tmp_path / "in"


class Watched(ThreadPoolExecutor):
    """Runs each task twice at once, notes the size of what comes back, and can lose a task."""

    def __init__(self, lose=None):
        super().__init__(4)
        self.lose, self.tasks, self.returned = lose, 0, []

    def submit(self, function, *arguments):
        self.tasks += 1
        if self.tasks == self.lose:
            raise KeyboardInterrupt
        super().submit(function, *arguments)
        future = super().submit(function, *arguments)
        future.add_done_callback(
            lambda done: done.cancelled() or self.returned.append(len(pickle.dumps(done.result())))
        )
        return future


def assert_same(pattern, single):
    whole, one = ls.open(pattern), ls.open(single)
    assert (dict(whole.columns), plain(whole[:]), whole.attrs) == (
        dict(one.columns),
        plain(one[:]),
        one.attrs,
    )
    assert whole.describe()["marks"] == one.describe()["marks"]
    assert ls.verify(pattern).ok


@one_format
def test_workers_write_the_rows_of_a_serial_conversion_though_a_guess_was_wrong(
    photos, pattern, tmp_path, sizes
):
    sizes.sampled_images = 1
    serial = ls.convert(photos, tmp_path / "one.zarr", on_error="skip", classes={"label": [2, 1, 0]})
    with Watched() as pool:
        report = ls.convert(photos, pattern, on_error="skip", classes={"label": [2, 1, 0]}, executor=pool)
    assert_same(pattern, tmp_path / "one.zarr")
    assert (report.rows, report.skipped) == (30, serial.skipped)
    assert max(pool.returned) < 600
    assert len(os.listdir(pattern.parent)) == len(ls.open(pattern).path) > 8


@pytest.mark.parametrize("mapped", [False, True])
@one_format
def test_a_store_is_divided_among_workers_with_its_marks(pattern, tmp_path, mapped):
    ls.mark_folds(data := write(tmp_path / "data.h5", numbered(200), attrs={"a": 1}), 3, group="id")
    write(data, numbered(50, start=200), mode="append")
    source = ls.open(data).map(lambda row: row) if mapped else data
    ls.convert(source, tmp_path / "one.zarr")
    with Watched() as pool:
        ls.convert(source, pattern, executor=pool, thread_safe=True)
    assert pool.tasks > 2
    assert_same(pattern, tmp_path / "one.zarr")


@one_format
def test_an_array_in_a_file_is_divided_among_workers(pattern, tmp_path):
    np.save(tmp_path / "a.npy", values := np.arange(3003).reshape(-1, 3))
    with Watched() as pool:
        ls.convert(tmp_path / "a.npy", pattern, executor=pool)
    assert (ls.open(pattern)["data"][:].tolist(), pool.tasks > 8) == (values.tolist(), True)


def test_rows_that_are_in_memory_are_written_here(pattern):
    ls.convert(numbered(900), pattern)
    assert plain(ls.open(pattern)[:]) == plain(numbered(900))


def test_a_crash_leaves_a_set_that_is_refused_and_then_finished(photos, pattern, tmp_path):
    convert = partial(ls.convert, photos, pattern, on_error="skip", size=4)
    with Watched(lose=11) as pool, pytest.raises(KeyboardInterrupt):
        convert(executor=pool)
    with pytest.raises(ls.InputError, match="has not finished"):
        ls.open(pattern)
    done = {path: path.stat().st_ino for path in pattern.parent.iterdir()}
    with pytest.raises(ls.ExistsError, match="other options"):
        convert(size=5)
    with Watched() as pool:
        report = convert(executor=pool)
    assert pool.tasks == len(ls.open(pattern).path) - len(done) > 0
    assert done == {path: path.stat().st_ino for path in done}
    assert report.skipped == ls.convert(photos, tmp_path / "one.zarr", on_error="skip", size=4).skipped
    assert_same(pattern, tmp_path / "one.zarr")


def test_a_missing_or_foreign_part_is_refused(photos, pattern, tmp_path):
    ls.convert(photos, pattern, on_error="skip", size=4)
    parts = ls.open(pattern).path
    shutil.move(parts[3], tmp_path / "aside")
    with pytest.raises(ls.InputError, match="these are missing: 3"):
        ls.open(pattern)
    with pytest.warns(ls.LumenStoreWarning, match="not finished"):
        assert len(ls.open(parts[:2])) == 4
    with pytest.raises(ls.ExistsError, match="resume=True"):
        ls.convert(photos, pattern, on_error="skip", size=4)
    ls.convert(photos, pattern, on_error="skip", size=4, resume=True)
    assert contents(parts[3]) == contents(tmp_path / "aside")

    ls.convert(photos, other := pattern.with_stem("other-*"), on_error="skip", size=4, compression="lz4")
    shutil.move(ls.open(other).path[0], pattern.with_stem("part-99"))
    with pytest.raises(ls.InputError, match="not parts of one conversion"):
        ls.open(pattern)


def test_overwriting_leaves_no_part_of_the_old_set_and_spares_other_files(pattern):
    ls.convert(numbered(900), pattern)
    ls.convert({"x": np.arange(3)}, pattern, overwrite=True)
    assert (len(ls.open(pattern)), len(os.listdir(pattern.parent))) == (3, 1)
    pattern.with_stem("part-mine").write_text("notes")
    with pytest.raises(ls.ExistsError, match="won't be overwritten"):
        ls.convert({"x": np.arange(3)}, pattern, overwrite=True)


def test_a_set_converts_into_one_store(pattern, tmp_path):
    ls.convert(numbered(900), pattern)
    ls.convert(pattern, tmp_path / "one.zarr")
    assert_same(pattern, tmp_path / "one.zarr")


@one_format
def test_a_cube_in_a_file_is_read_by_the_workers_in_whole_tiles(pattern, tmp_path, monkeypatch, sizes):
    sizes.large_chunk_bytes = 1
    values, fetch, here = np.arange(12 * 90 * 90.0).reshape(12, 90, 90), CubeRows.fetch, []

    def watched(self, rows, names):
        here.extend(rows if threading.current_thread() is threading.main_thread() else [])
        return fetch(self, rows, names)

    monkeypatch.setattr(CubeRows, "fetch", watched)
    for name, sign in (("a.nc", 1), ("b.nc", -1)):
        cube = xr.Dataset({"t": (("time", "y", "x"), sign * values)})
        cube.to_netcdf(tmp_path / name, engine="h5netcdf", encoding={"t": {"chunksizes": (4, 30, 30)}})
    with xr.open_dataset(tmp_path / "a.nc", engine="h5netcdf") as cube, ThreadPoolExecutor(2) as pool:
        ls.convert(cube, pattern, executor=pool)
        assert here == [0, 11]
        ls.convert(cube, pattern, executor=pool, resume=True)
    assert np.array_equal(ls.open(pattern)["t"][:], values)
    assert [len(ls.open(part)) for part in ls.open(pattern).path] == [4, 4, 4]
    with (
        xr.open_dataset(tmp_path / "b.nc", engine="h5netcdf") as cube,
        pytest.raises(ls.InputError, match="other rows"),
    ):
        ls.convert(cube, pattern, resume=True)


@one_format
def test_parquet_files_are_read_only_by_the_workers(pattern, tmp_path):
    values = np.random.default_rng(0).random((4, 400_000))
    for number, part in enumerate(values):
        pq.write_table(pa.table({"x": part}), tmp_path / f"{number}.parquet", row_group_size=200_000)

    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        ls.convert(tmp_path / "0.parquet", pattern, executor=pool)  # Imports read files too.
        before = bytes_read()
        ls.convert(tmp_path / "*.parquet", pattern, executor=pool, overwrite=True)
        assert bytes_read() - before < values.nbytes / 8
    assert np.array_equal(ls.open(pattern)["x"][:], values.ravel())


@one_format
def test_a_late_part_from_a_wrong_guess_is_made_again(photos, pattern, monkeypatch, sizes):
    tasks, call = [], PartTask.__call__

    def after_a_late_try(task):
        if task.note["guesses"] and task.note["number"] == 0:
            call(tasks[0])
        tasks.append(task)
        return call(task)

    monkeypatch.setattr(PartTask, "__call__", after_a_late_try)
    sizes.sampled_images = 1
    report = ls.convert(photos, pattern, on_error="skip")
    assert tasks[-1].note["guesses"] and not tasks[0].note["guesses"]
    assert len(ls.open(pattern)) == report.rows == 30
