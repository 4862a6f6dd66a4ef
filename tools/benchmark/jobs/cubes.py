"""Shuffled rows of a climate cube, and patches of volumes."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

import lumen_store as ls
from benchmark import system
from benchmark.worker import Metrics

MAP, MAP_TILE, MAPS_A_BATCH = (180, 360), (4, 90, 90), 32
VOLUME, PATCH = (256, 256, 256), 32


def _field(number: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return smooth values with noise, which compress as measurements do. The first is the row's number."""
    waves = sum(np.sin(axis / 20 + number) for axis in np.indices(shape, np.float32, sparse=True))
    field = np.round(285 + 10 * waves + np.random.default_rng(number).standard_normal(shape, np.float32), 1)
    field.flat[0] = number
    return field


def _library(path: Path) -> Any:
    return (h5py.File(path) if path.suffix == ".h5" else zarr.open_group(path, mode="r"))["data"]


def _write(
    path: Path, shape: tuple[int, ...], tile: tuple[int, ...], hdf5: dict[str, Any], codecs: Any
) -> None:
    if (complete := Path(f"{path}.complete")).exists():
        return
    system.remove(path)

    def fill(array: Any) -> None:
        for first in range(0, shape[0], tile[0]):
            rows = range(shape[0])[first : first + tile[0]]
            array[first : rows.stop] = np.stack([_field(row, shape[1:]) for row in rows])

    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            fill(file.create_dataset("data", shape, "f4", chunks=tile, **hdf5))
    else:
        fill(zarr.create_array(path, name="data", shape=shape, dtype="f4", chunks=tile, compressors=codecs))
    complete.touch()


def write_cube(path: Path, steps: int) -> None:
    """Compress as netCDF and zarr do by default."""
    _write(path, (steps, *MAP), MAP_TILE, {"compression": "gzip", "shuffle": True}, "auto")


def write_volumes(path: Path, count: int, compression: str | None) -> None:
    codecs = compression and zarr.codecs.GzipCodec(level=4)
    _write(path, (count, *VOLUME), (1, PATCH, PATCH, PATCH), {"compression": compression}, codecs)


def shuffled(path: Path) -> Iterator[Metrics]:
    system.warm(path)
    store = ls.open(path)
    loader, numbers = ls.DataLoader(store, MAPS_A_BATCH, shuffle=True), []
    for batch in loader:
        numbers += batch["data"][:, 0, 0].astype(int).tolist()
        assert np.array_equal(batch["data"][-1], _field(numbers[-1], MAP)), "A row has wrong values."
    assert numbers != sorted(numbers) == list(range(len(store))), "The epoch is no shuffle of all rows."
    while True:
        start = time.perf_counter()
        served = sum(len(batch["data"]) for batch in loader)
        yield {"rate": served / (time.perf_counter() - start)}


def in_order(path: Path) -> Iterator[Metrics]:
    """Read whole tiles, so that the library decodes each once: in one process, or in one a core if that is faster."""
    system.warm(path)
    firsts = np.arange(0, _library(path).shape[0], MAPS_A_BATCH)
    with ProcessPoolExecutor(system.cores(), multiprocessing.get_context("spawn")) as pool:

        def rate(processes: int) -> float:
            start = time.perf_counter()
            served = sum(pool.map(_read, [path] * processes, np.array_split(firsts, processes)))
            return served / (time.perf_counter() - start)

        rate(system.cores())  # Starts them.
        processes = max((1, system.cores()), key=rate)
        while True:
            yield {"rate": rate(processes), "processes": processes}


def _read(path: Path, firsts: np.ndarray) -> int:
    array = _library(path)
    return sum(len(array[row : row + MAPS_A_BATCH]) for row in firsts.tolist())


def patches(path: Path, by_library: bool, seconds: float) -> Iterator[Metrics]:
    system.warm(path)
    array, rng = _library(path) if by_library else ls.open(path)["data"], np.random.default_rng(0)

    def anywhere(count: int) -> list[tuple[Any, ...]]:
        corners = rng.integers([array.shape[0], *np.subtract(VOLUME, PATCH)], size=(count, 4)).tolist()
        return [(row, *(slice(at, at + PATCH) for at in corner)) for row, *corner in corners]

    for index in anywhere(20):
        assert np.array_equal(array[index], _library(path)[index]), "A patch has wrong values."
    while True:
        served, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            served += len([array[index].shape for index in anywhere(50)])
        yield {"rate": served / (time.perf_counter() - start)}
