"""Updates, tags, renames and deletions, and the copy that a deletion is compared with."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import system
from benchmark.worker import Metrics


def make(path: Path, rows: int, cell_bytes: int) -> Metrics:
    columns = {"image": ls.Column("uint8", (cell_bytes,)), "label": ls.Column("int64", classes=range(10))}
    block = np.random.default_rng(0).integers(0, 256, (200, cell_bytes), np.uint8)
    with ls.Writer(path, columns, mode="overwrite") as writer:
        for _ in range(rows // len(block)):
            writer.extend({"image": block, "label": np.arange(len(block)) % 10})
    return {}


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def edit(path: Path) -> Metrics:
    os.sync()
    times: dict[str, list[float]] = {"update": [], "tag": [], "rename": []}
    for _ in range(15):
        times["update"].append(_seconds(ls.update, path, np.arange(20) * 900, {"label": "7"}))
        times["tag"].append(_seconds(ls.tag, path, "now"))
        times["rename"].append(_seconds(ls.rename_column, path, "image", "pixels"))
        ls.rename_column(path, "pixels", "image")
        ls.drop_tag(path, "now")
    assert ls.open(path)["label"][900] == 7
    return {name: statistics.median(values) for name, values in times.items()}


def delete(path: Path) -> Metrics:
    rows = len(ls.open(path))
    system.evict(path)
    system.reset_peak()
    seconds = _seconds(ls.delete_rows, path, np.arange(20) * 900)
    assert len(ls.open(path)) == rows - 20
    return {"rate": rows / seconds, "peak_mb": system.peak_mb()}


def copy(path: Path) -> Metrics:
    """Copy the store from the disk and sync it, then remove one of the two, as a deletion does."""
    target, rows = path.with_stem("copy"), len(ls.open(path))
    system.evict(path)
    start = time.perf_counter()
    shutil.copytree(path, target) if path.is_dir() else shutil.copyfile(path, target)
    for file in system.files(target):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
    system.remove(target)
    return {"rate": rows / (time.perf_counter() - start)}
