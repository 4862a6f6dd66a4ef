import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from converters.makers import converted, picture, refused, same_rows, write

import lumen_store as ls


class Pieces:
    def __init__(self, pieces):
        self.pieces = pieces

    def describe(self):
        return {"n": ls.Column("int64")}

    def batches(self):
        return self.pieces


def image_folder(folder):
    for n in range(60):
        picture(folder / str(n % 3) / f"{n}.png", (5, 7 if n == 58 else 6), seed=n)
    write(folder / "1" / "broken.png", b"")
    return {"on_error": "skip"}


def parquet_folder(folder):
    folder.mkdir()
    for n in range(12):
        table = pa.table({"x": np.arange(100) + 100 * n, "kind": [f"k{n % 3}"] * 100})
        pq.write_table(table, folder / f"part-{n}.parquet", row_group_size=50)
    return {"label": "kind"}


@pytest.fixture(autouse=True)
def small_pieces(sizes):
    sizes.piece_rows = 4


def test_pieces_are_written_in_order_whichever_ends_first(path):
    second_done = threading.Event()

    def first():
        assert second_done.wait(30)
        yield {"n": [0]}

    def second():
        yield {"n": [2]}
        second_done.set()

    with ThreadPoolExecutor(2) as pool:
        rows = converted(Pieces([first, {"n": [1]}, second]), path, executor=pool, thread_safe=True)[2]
    assert rows["n"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dest", ["a.zarr", "a-*.zarr"])
def test_a_users_pieces_run_in_the_callers_thread_unless_they_are_called_safe(tmp_path, dest):
    def piece():
        return [{"n": [int(threading.current_thread() is threading.main_thread())]}]

    with ThreadPoolExecutor(2) as pool:
        for safe in (False, True):
            options = {"executor": pool, "thread_safe": safe, "overwrite": True}
            assert (
                converted(Pieces([piece] * 3), tmp_path / dest, **options)[2]["n"].tolist() == [not safe] * 3
            )


def test_few_pieces_are_in_flight(path):
    written, ahead = [], []

    class Cells:
        def __init__(self, n):
            self.n = n

        def __len__(self):
            return 1

        def __array__(self, *_, **__):
            written.append(self.n)
            return np.array([self.n])

    def pieces():
        for n in range(50):
            ahead.append(n - len(set(written)))
            yield partial(list, [{"n": Cells(n)}])

    with ThreadPoolExecutor(2) as pool:
        assert ls.convert(Pieces(pieces()), path, executor=pool, thread_safe=True).rows == 50
    assert max(ahead) == 4


def test_processes_give_the_serial_store_and_their_death_gives_none(tmp_path):
    options = image_folder(tmp_path / "in")
    expected, _, serial = converted(tmp_path / "in", tmp_path / "serial.zarr", **options)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        report, _, rows = converted(tmp_path / "in", tmp_path / "out.zarr", executor=pool, **options)
        same_rows(rows, serial)
        assert report.skipped == expected.skipped
        refused(tmp_path / "in", tmp_path, "broken.png", executor=pool)
        refused(Pieces([partial(os._exit, 1)]), tmp_path, "A worker died", executor=pool)


def test_what_is_not_an_executor_is_refused(tmp_path):
    refused("iris", tmp_path, "executor=4", executor=4)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("make", [image_folder, parquet_folder])
def test_a_killed_dask_worker_costs_only_a_retry(tmp_path, client, monkeypatch, make):
    options = make(tmp_path / "in")
    serial = converted(tmp_path / "in", tmp_path / "serial.zarr", **options)[2]
    submit, submitted, died = client.submit, [], tmp_path / "died"

    def die_once(function, piece):
        if not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return function(piece)

    def submit_one_fatal(function, piece, **keywords):
        submitted.append(piece)
        return submit(partial(die_once, function) if len(submitted) == 6 else function, piece, **keywords)

    monkeypatch.setattr(client, "submit", submit_one_fatal)
    same_rows(converted(tmp_path / "in", tmp_path / "out.zarr", executor=client, **options)[2], serial)
    assert died.exists()
    client.wait_for_workers(2)


def test_the_command_line_converts_on_a_scheduler(tmp_path, client):
    from lumen_store.cli import main

    image_folder(tmp_path / "in")
    arguments = [str(tmp_path / "in"), str(tmp_path / "out.h5"), "--on-error", "skip"]
    with pytest.raises(SystemExit, match="0"):
        main(["convert", *arguments, "--scheduler", client.scheduler.address])
    with ls.open(tmp_path / "out.h5") as dataset:
        assert len(dataset) == 60
