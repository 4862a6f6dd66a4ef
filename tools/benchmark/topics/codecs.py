"""Shuffled epochs of compressed stores that are in the page cache."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmark import machine, stores, timing
from benchmark.race import MOST_MB, Bench, Case, Race, Rival, each

GROUP_CHUNKS = 100


def decode_and_take(path: Path, compression: str) -> Iterator[float]:
    """On each core, decode groups of an HDF5 store's chunks from memory, and shuffle each group's rows."""
    import h5py
    from numcodecs import blosc, zstd

    with h5py.File(path) as file:
        data = file["data"]
        shape, dtype = data.chunks, data.dtype
        chunks = [data.id.read_direct_chunk((start, 0, 0))[1] for start in range(0, len(data), shape[0])]
    blosc.use_threads = False
    decompress = {"lz4": blosc.decompress, "zstd": zstd.decompress}[compression]
    buffers = machine.aligned((machine.CORES, 2, GROUP_CHUNKS, *shape), dtype)

    def work(core: int) -> int:
        own = chunks[core :: machine.CORES]
        rng = np.random.default_rng(core)
        decoded, mixed = buffers[core]
        for start in range(0, len(own), GROUP_CHUNKS):
            group = own[start : start + GROUP_CHUNKS]
            for chunk, place in zip(group, decoded, strict=False):
                decompress(chunk, place)
            order = rng.permutation(len(group) * shape[0])
            out = mixed.reshape(-1, *shape[1:])[: len(order)]
            decoded.reshape(-1, *shape[1:]).take(order, axis=0, out=out, mode="clip")
        return len(own) * shape[0]

    return timing.repeated(partial(timing.on_each_core, work))


def compressed(bench: Bench, compression: str) -> Race:
    rows = stores.sized(bench, "image")
    paths = stores.cached(bench, rows, compression)
    limit = Rival("numcodecs and `np.take`", partial(decode_and_take, paths["HDF5"], compression), 1.0)
    return Race(each(paths, stores.shuffled, rows), [limit], MOST_MB, rounds=3)


CASES = [
    Case("lz4", "28 × 28 images, LZ4", partial(compressed, compression="lz4"), published=True),
    Case("zstd", "28 × 28 images, zstd", partial(compressed, compression="zstd"), published=True),
]
