import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.stores import write

import lumen_store as ls
from lumen_store.storage import linux, system


def test_all_threads_together_keep_to_the_allowance_of_open_files(tmp_path, monkeypatch):
    store = ls.open(write(tmp_path / "s.zarr", {"x": np.arange(20_000)}, chunk_rows=1), access="read")
    store[0]
    lock, open_now, peaks, read_ranges = threading.Lock(), [0], [], system.read_ranges

    def counted(paths, *arguments):
        with lock:
            open_now[0] += len(paths)
            peaks.append(open_now[0])
        time.sleep(0.002)
        with lock:
            open_now[0] -= len(paths)
        return read_ranges(paths, *arguments)

    monkeypatch.setattr(system, "files_at_once", lambda: 8)
    monkeypatch.setattr(system, "read_ranges", counted)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda start: store[start::500]["x"].tolist(), range(6)))
    assert results == [list(range(start, 20_000, 500)) for start in range(6)]
    assert max(peaks) == 8


def test_the_default_threads_follow_the_affinity_and_a_containers_quota(tmp_path, monkeypatch):
    for name, text in {
        "proc/self/cgroup": "0::/job\n",
        "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    quotas = linux.container_cores(tmp_path)
    monkeypatch.setattr(linux, "container_cores", lambda: quotas)
    for allowed, expected in [(64, 3), (2, 2)]:
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, allowed=allowed: range(allowed))
        assert system.cores() == expected
