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

from benchmark.contenders import lumen
from benchmark.stores import Store
from benchmark.worker import Metrics
from lumen_store.storage import codecs

THREADS = 2
SAMPLE_BYTES = 500_000_000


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


def bare(store: Store) -> Metrics:
    """Decode the store's own chunks from memory, each thread into one buffer that stays in its cache."""
    chunk_rows = _chunk_rows(store)
    size = chunk_rows * store.rows.cell_bytes
    chunks = list(islice(_chunks(store), SAMPLE_BYTES // size))
    assert chunks, "No chunk was found."
    decompress = {"lz4": blosc, "zstd": zstd}[store.options["compression"]].decompress

    def decode(part: list[bytes]) -> None:
        out = np.empty(size, np.uint8)
        for chunk in part:
            decompress(chunk, out)

    with ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        list(pool.map(decode, [chunks[i::THREADS] for i in range(THREADS)]))
        return {"rate": len(chunks) * chunk_rows / (time.perf_counter() - start)}


def count(store: Store) -> Metrics:
    """Count the decodes of the wide column's chunks, known by their size, in one epoch."""
    chunk_rows = _chunk_rows(store)
    sizes, decode = [], codecs.decode

    def counting(codec: str, data: np.ndarray, out: np.ndarray) -> None:
        sizes.append(len(out))
        decode(codec, data, out)

    with mock.patch.object(codecs, "decode", counting):
        for _ in lumen.loader(store.path, store.rows)():
            pass
    decodes = sizes.count(chunk_rows * store.rows.cell_bytes) / math.ceil(store.rows.count / chunk_rows)
    assert decodes >= 1, "Chunks were decoded without being counted."
    return {"decodes": decodes}
