"""annbatch on a sharded Zarr array, read by zarrs. It shuffles within windows of chunks."""

from pathlib import Path

import numpy as np
import zarr
from annbatch import Loader

from benchmark.race import BATCH
from benchmark.rows import Rows, labels

# Several times faster than with the 64 rows a chunk and the LZ4 that annbatch writes by default. The price
# is a coarse shuffle: a window mixes 32 runs of rows, annbatch's default.
CHUNK_BYTES = 1 << 20
WINDOW_CHUNKS = 32
SHARD_CHUNKS = 256

zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True})


def write(path: Path, rows: Rows) -> None:
    width = rows.cell_bytes // rows.dtype.itemsize
    chunk = 1 << (CHUNK_BYTES // rows.cell_bytes).bit_length() - 1  # A power of two, to divide into batches.
    shard = chunk * SHARD_CHUNKS
    data = zarr.create_array(
        path,
        shape=(rows.count, width),
        dtype=rows.dtype,
        chunks=(chunk, width),
        shards=(shard, width),
        compressors=None,
    )
    for number, block in enumerate(rows.blocks(shard)):
        data[number * shard : (number + 1) * shard] = block["data"].reshape(-1, width)


def loader(path: Path, rows: Rows, direct: bool = False):
    zarr.config.set({"codec_pipeline.direct_io": direct})
    data = zarr.open_array(path, mode="r")
    label = labels(
        np.arange(rows.count)
    )  # It holds labels in memory. An array is faster than its data frame.
    batches = Loader(
        batch_size=BATCH,
        chunk_size=data.chunks[0],
        preload_nchunks=max(WINDOW_CHUNKS, BATCH // data.chunks[0]),
        shuffle=True,
        return_index=True,
        preload_to_gpu=False,
        rng=np.random.default_rng(0),
    ).add_dataset(data)
    return lambda: ({"data": batch["X"], "label": label[batch["index"]]} for batch in batches)
