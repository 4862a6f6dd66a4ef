"""A folder of images by class: made, decoded by Pillow alone, and converted."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from PIL import Image

import lumen_store as ls
from benchmark import system
from benchmark.rows import Rows
from benchmark.worker import Metrics


def write(rows: Rows, folder: Path, suffix: str) -> None:
    if folder.exists():
        return
    draft = folder.with_suffix(".partial")
    for number, row in enumerate(rows.items()):
        file = draft / str(row["label"]) / f"{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(row["data"]).save(file, quality=90)
    draft.rename(folder)


def _pixels(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(image)


def _decode_all(files: list[Path]) -> int:
    return sum(_pixels(file).size for file in files)


def decode(folder: Path, processes: bool) -> Metrics:
    """Decode each file to an array on all cores, and keep nothing."""
    system.warm(folder)
    cores = system.cores()
    fork = multiprocessing.get_context("fork")
    start = time.perf_counter()
    files = list(folder.glob("*/*"))
    with ProcessPoolExecutor(cores, fork) if processes else ThreadPoolExecutor(cores) as pool:
        sum(pool.map(_decode_all, [files[i::cores] for i in range(cores)]))
    return {"rate": len(files) / (time.perf_counter() - start)}


def convert(rows: Rows, folder: Path, path: Path, processes: bool = False) -> Metrics:
    # One row first, since the library puts off imports until their first use.
    system.remove(path)
    ls.convert({"image": rows.take(np.arange(1))[0]}, path)
    system.remove(path)
    system.warm(folder)
    start = time.perf_counter()
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(system.cores(), fork) if processes else nullcontext() as pool:
        ls.convert(folder, path, executor=pool)
    seconds = time.perf_counter() - start
    with ls.open(path) as dataset:
        assert len(dataset) == rows.count
        for row in map(dataset.get, range(0, rows.count, 97)):
            file = folder / str(row["path"])
            assert np.array_equal(row["image"], _pixels(file)), f"{file.name} has the wrong pixels."
            assert dataset.columns["label"].classes[row["label"]] == file.parent.name
    system.remove(path)
    return {"rate": rows.count / seconds}
