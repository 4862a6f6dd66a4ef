"""What is compared with what, and the targets. A case runs in the parent process and times nothing itself."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmark.bench import Bench
from benchmark.cases import (
    adapting,
    cached,
    changing,
    cluster,
    cold,
    converting,
    cubes,
    mixing,
    photos,
    reading,
    remote,
    sampling,
    scaling,
    series,
    sparse,
    writing,
)


class Case(NamedTuple):
    run: Callable[[Bench], None]
    about: str
    quick: bool = False  # Whether `--quick` runs it unasked.


CASES = {
    "cached": Case(
        cached.images, "2 GB of images in the cache, against a flat map and all peers", quick=True
    ),
    "cached-wide": Case(cached.wide, "the same for rows of 224 × 224 × 3"),
    "cached-narrow": Case(cached.narrow, "the same for 10 million rows of 16 floats", quick=True),
    "tokens": Case(cached.tokens, "token sequences, against Hugging Face datasets", quick=True),
    "concat": Case(reading.many_stores, "300 stores against one"),
    "lock": Case(reading.python_lock, "workers against torch's, and the share of time in Python's lock"),
    "balanced": Case(sampling.balanced, "Balanced on a 99-to-1 label, against a shuffle and torch's sampler"),
    "balanced-large": Case(
        sampling.balanced_large, "the same beyond RAM, and its memory at 100 million rows"
    ),
    "text": Case(sampling.text, "bucket_by and pack_sequences"),
    "photos": Case(photos.photos, "ImageTransform against torch's loader with Pillow"),
    "windows": Case(series.windows, "windows against NumPy, and marking with 5,000 strata"),
    "cube": Case(cubes.cube, "shuffled rows of a tiled, compressed cube, against its library in order"),
    "patch": Case(cubes.patch, "patches of tiled volumes, against h5py"),
    "sparse": Case(sparse.shuffled, "sparse rows, cached and cold, against annbatch"),
    "cold": Case(cold.fits_ram, "4 GB from the disk, against a sequential read", quick=True),
    "large": Case(cold.large, "1.3 times RAM, against the disk and annbatch; memory, folds, a slow consumer"),
    "large-wide": Case(partial(cold.large, kind="wide"), "the same for wide rows"),
    "compressed": Case(cold.compressed, "LZ4 and zstd, against decoding and shuffling alone"),
    "adapter": Case(adapting.adapter, "standardizing, against NumPy by hand", quick=True),
    "write": Case(writing.write, "extend against a plain write, append against LitData", quick=True),
    "changes": Case(changing.changes, "update, tag and rename at two sizes; delete_rows against a copy"),
    "many-rows": Case(scaling.many_rows, "100 million rows: open, first batch, mark_folds"),
    "handles": Case(scaling.handles, "1,000 columns and 100,000 chunk files, with 256 open files"),
    "plan": Case(scaling.plan, "the order of a billion rows on 512 ranks", quick=True),
    "quality": Case(mixing.quality, "label entropy and accuracy, against a full permutation", quick=True),
    "csv": Case(converting.csv, "converting 2 GB of CSV, against pyarrow"),
    "jsonl": Case(converting.jsonl, "converting 1 GB of JSON Lines, against pyarrow"),
    "images": Case(converting.images, "converting image folders, against Pillow"),
    "cluster": Case(cluster.cluster, "converting to many stores on Dask: the bytes that pass the caller"),
    "s3": Case(remote.s3, "S3 on loopback, with and without 30 ms a request"),
}
