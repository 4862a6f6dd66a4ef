"""annbatch on a sharded Zarr array, read by zarrs. It shuffles within windows of chunks."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zarr
from annbatch import Loader

from benchmark.contenders import Epoch, rows_within
from benchmark.rows import BATCH, Batch, Rows

# Several times faster than with the 64 rows a chunk and the LZ4 that annbatch writes by default. The price
# is a coarse shuffle: a window mixes 32 runs of rows, annbatch's default.
CHUNK_BYTES = 1 << 20
WINDOW_CHUNKS = 32
SHARD_BYTES = 256 << 20

zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline", "codec_pipeline.strict": True})


def write(path: Path, rows: Rows) -> None:
    width = rows.cell_bytes // rows.dtype.itemsize
    shard = rows_within(SHARD_BYTES, rows)
    data = zarr.create_array(
        path / "data",
        shape=(rows.count, width),
        dtype=rows.dtype,
        chunks=(rows_within(CHUNK_BYTES, rows), width),
        shards=(shard, width),
        compressors=None,
    )
    for place, cells, _ in rows.blocks(shard):
        data[place] = cells.reshape(-1, width)
    np.save(path / "label.npy", rows.labels(np.arange(rows.count)))


def loader(path: Path, rows: Rows, direct: bool = False) -> Epoch:
    zarr.config.set({"codec_pipeline.direct_io": direct})
    data = zarr.open_array(path / "data", mode="r")
    # annbatch holds labels in memory. An array indexed by row is faster than its data frame.
    label = np.load(path / "label.npy")
    batches = Loader(
        batch_size=BATCH,
        chunk_size=data.chunks[0],
        preload_nchunks=max(WINDOW_CHUNKS, BATCH // data.chunks[0]),
        shuffle=True,
        return_index=True,
        preload_to_gpu=False,
        rng=np.random.default_rng(0),
    ).add_dataset(data)

    def epoch() -> Iterator[Batch]:
        for batch in batches:
            yield batch["X"].reshape(-1, *rows.shape), label[batch["index"]]

    return epoch
