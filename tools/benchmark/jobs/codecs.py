"""The cost of decompression, and how often the loader pays it."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from unittest import mock

import h5py
import numpy as np
import zarr
from numcodecs import blosc, zstd

from benchmark import system
from benchmark.contenders import lumen
from benchmark.stores import Store
from benchmark.worker import Metrics
from lumen_store.storage import codecs

GROUP_CHUNKS = 100
SAMPLE_BYTES = 1_000_000_000


def _chunk_rows(store: Store) -> int:
    if store.path.is_dir():
        return zarr.open_array(store.path / "data", mode="r").chunks[0]
    with h5py.File(store.path) as file:
        return file["data"].chunks[0]


def _chunks(store: Store) -> Iterator[bytes]:
    """Yield the compressed chunks of the wide column, found without the library under test."""
    if not store.path.is_dir():
        with h5py.File(store.path) as file:
            data = file["data"]
            for start in range(0, len(data), data.chunks[0]):
                yield data.id.read_direct_chunk((start, *[0] * len(store.rows.shape)))[1]
        return
    array = zarr.open_array(store.path / "data", mode="r")
    entries = array.shards[0] // array.chunks[0]
    for file in (store.path / "data").glob("c.*"):
        shard = file.read_bytes()
        # lumen-store starts a shard with the offset and the length of each chunk.
        index = np.frombuffer(shard, "<i8", 2 * entries).reshape(entries, 2)
        yield from (shard[offset : offset + length] for offset, length in index.tolist() if length > 0)


def shuffled(store: Store) -> Iterator[Metrics]:
    """On each core, decode groups of the store's own chunks from memory, and shuffle each group's rows."""
    chunk_rows, cores = _chunk_rows(store), system.cores()
    chunks = list(islice(_chunks(store), SAMPLE_BYTES // (chunk_rows * store.rows.cell_bytes)))
    assert chunks, "No chunk was found."
    groups = [chunks[start : start + GROUP_CHUNKS] for start in range(0, len(chunks), GROUP_CHUNKS)]
    decompress = {"lz4": blosc, "zstd": zstd}[store.options["compression"]].decompress
    buffers = np.zeros((cores, 2, GROUP_CHUNKS * chunk_rows, store.rows.cell_bytes), np.uint8)

    def work(core: int) -> None:
        rng, (decoded, out) = np.random.default_rng(core), buffers[core]
        for group in groups[core::cores]:
            for number, chunk in enumerate(group):
                decompress(chunk, decoded[number * chunk_rows : (number + 1) * chunk_rows])
            count = len(group) * chunk_rows
            decoded.take(rng.permutation(count), axis=0, out=out[:count], mode="clip")

    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(work, range(cores)))
        while True:
            start = time.perf_counter()
            list(pool.map(work, range(cores)))
            yield {"rate": len(chunks) * chunk_rows / (time.perf_counter() - start)}


def count(store: Store) -> Metrics:
    """Count the decodes of the wide column's chunks, known by their size, in one epoch."""
    chunk_rows = _chunk_rows(store)
    sizes, decode = [], codecs.decode

    def counting(codec: str, data: np.ndarray, out: np.ndarray, shuffled_size: int) -> None:
        sizes.append(len(out))
        decode(codec, data, out, shuffled_size)

    with mock.patch.object(codecs, "decode", counting):
        for _ in lumen.loader(store.path, store.rows)():
            pass
    decodes = sizes.count(chunk_rows * store.rows.cell_bytes) / math.ceil(store.rows.count / chunk_rows)
    assert decodes >= 1, "Chunks were decoded without being counted."
    return {"decodes": decodes}
