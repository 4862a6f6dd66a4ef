import os
import random
import signal
import subprocess
import sys
import threading
import time

import cloudpickle
import numpy as np
import pytest
from support.stores import numbered, plain, write

import lumen_store as ls


def test_workers_give_the_batches_that_threads_give(tmp_path):
    view = ls.open(write(tmp_path / "s.zarr", numbered(100))).map(lambda row: {**row, "pid": os.getpid()})
    options = {
        "shuffle": True,
        "seed": 0,
        "row_key": "row",
        "transform": lambda row, rng: {**row, "x": row["x"] + rng.integers(99)},
        "batch_transform": lambda batch, rng: {**batch, "id": batch["id"] + rng.integers(99)},
    }
    threaded, in_workers = (ls.DataLoader(view, 16, workers=count, **options) for count in (0, 2))
    for _ in range(2):
        expected, batches = list(threaded), list(in_workers)
        assert {pid for batch in expected for pid in batch.pop("pid")} == {os.getpid()}
        assert os.getpid() not in {pid for batch in batches for pid in batch.pop("pid")}
        assert list(map(plain, batches)) == list(map(plain, expected))
        assert batches[0]["x"].flags.writeable


def test_an_error_or_a_death_in_a_worker_reaches_the_loop_and_the_next_epoch_works():
    fault = {"kind": "error"}

    def transform(row, rng):
        if row["id"] == 20 and fault:
            os.kill(os.getpid(), signal.SIGKILL) if fault["kind"] == "death" else 1 / 0
        return row

    loader = ls.DataLoader(ls.Dataset.from_arrays({"id": np.arange(40)}), 4, transform=transform, workers=1)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    fault["kind"] = "death"
    with pytest.raises(ls.StorageError, match="worker process died"):
        list(loader)
    fault.clear()
    assert len(list(loader)) == 10


def test_a_transform_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    loader = ls.DataLoader(ls.Dataset.from_items([1]), transform=lambda row, _: lock and row, workers=1)
    with pytest.raises(ls.InputError, match="workers= needs"):
        list(loader)


def test_global_generators_draw_anew_for_each_batch_and_alike_for_one_seed():
    torch = pytest.importorskip("torch")

    imported = random.random, np.random.random

    def draw(_):
        return {"draws": [imported[0](), imported[1](), torch.rand((), dtype=torch.float64).item()]}

    def epochs(workers):
        loader = ls.DataLoader(ls.Dataset.from_items(range(12)).map(draw), 3, workers=workers, seed=1)
        return np.array([batch["draws"] for _ in range(2) for batch in loader]).ravel().tolist()

    draws = epochs(2)
    assert len(set(draws)) == 72
    assert draws == epochs(1)


class Pipeline:
    """Has its own generator, as albumentations' pipelines do, and seldom changes a row."""

    def __init__(self, make):
        self.make = make
        self.set_random_seed(0)

    def set_random_seed(self, seed):
        self.generator = self.make(seed)

    def __call__(self, row, rng):
        return {"id": -1} if self.generator.random() < 1e-9 else row


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_function_with_a_generator_of_its_own_is_refused_unless_rng_seeds_it(make):
    rows, pipeline = ls.Dataset.from_arrays({"id": np.arange(8)}), Pipeline(make)

    def seeded(row, rng):
        pipeline.set_random_seed(int(rng.integers(2**32)))
        return pipeline(row, rng)

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        with pytest.raises(ls.InputError, match="`rng`"):
            next(iter(ls.DataLoader(rows, 4, transform=pipeline, workers=1)))
        assert len(list(ls.DataLoader(rows, 4, transform=seeded, workers=1))) == 2
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def test_a_function_whose_results_differ_from_call_to_call_is_refused():
    calls = []
    loader = ls.DataLoader(
        ls.Dataset.from_items([1]), batcher=lambda _: calls.append(0) or len(calls), workers=1
    )
    with pytest.raises(ls.InputError, match="two results"):
        list(loader)


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_a_loader_works_in_a_thread_that_outlives_the_main_one():
    code = """
import threading, numpy as np, lumen_store as ls
loader = ls.DataLoader(ls.Dataset.from_arrays({"id": np.arange(1000)}), 10)
threading.Thread(target=lambda: (threading.main_thread().join(), print(len(list(loader))))).start()
"""
    assert python(code) == "100"


@pytest.mark.parametrize(("workers", "interrupts"), [(0, 2500), (1, 40)])
def test_every_interrupt_ends_the_loop(workers, interrupts):
    code = f"""
import faulthandler, random, signal, numpy as np, lumen_store as ls
faulthandler.dump_traceback_later(100, exit=True)
signal.signal(signal.SIGALRM, signal.default_int_handler)
rows, moments = ls.Dataset.from_arrays({{"id": np.arange(100_000)}}), random.Random(0)
loader = ls.DataLoader(rows, 4, batcher=lambda batch: batch, threads=3, workers={workers})
next(iter(loader))
for _ in range({interrupts}):
    batches = iter(loader)
    try:
        signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-4, 3e-3) * (1 + 10 * {workers}))
        for batch in batches:
            pass
        raise SystemExit("An interrupt was lost.")
    except KeyboardInterrupt:
        batches.close()
print(next(iter(loader))["id"])
"""
    assert python(code) == "[0 1 2 3]"


def test_an_error_that_cannot_be_unpickled_arrives_as_text():
    class Odd(Exception):
        def __init__(self, row, why):
            super().__init__(f"row {row}: {why}")

    def transform(row, rng):
        raise Odd(row, "too dark")

    with pytest.raises(ls.LumenStoreError, match="(?s)in transform.*Odd: row 1: too dark"):
        list(ls.DataLoader(ls.Dataset.from_items([1]), transform=transform, workers=1))


def test_an_adapter_matches_the_classes_of_a_batch_from_a_worker_by_name():
    def pets(classes):
        return ls.Dataset.from_arrays({"pet": [0, 1]}, columns={"pet": ls.Column("int64", classes=classes)})

    fitted = ls.Adapter(y=ls.Field("pet")).fit(pets(["cat", "dog"]))
    (batch,) = ls.DataLoader(pets(["dog", "cat"]), 2, transform=lambda row, rng: row, workers=1)
    assert batch["pet"].tolist() == [0, 1]
    assert batch["pet"].flags.writeable
    assert fitted(batch)["y"].tolist() == [1, 0]


def test_an_iterator_that_is_closed_leaves_another_its_workers(monkeypatch):
    def slow(batch, rng):
        time.sleep(0.2)
        return batch

    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's Python.
    monkeypatch.setattr("lumen_store.loader.workers._POLL_SECONDS", 0.01)
    monkeypatch.setattr("lumen_store.loader.workers._PATIENCE_SECONDS", 0.01)
    loader = ls.DataLoader(ls.Dataset.from_arrays({"id": np.arange(8)}), batch_transform=slow, workers=1)
    epoch = iter(loader)
    first = next(epoch)
    next(iter(loader))
    assert [batch["id"].item() for batch in (first, *epoch)] == list(range(8))
