"""Fuzz the IDX driver: any bytes must give the rows that were promised, or one of our errors.

pip install atheris
python tools/fuzz/idx.py -max_total_time=600 -timeout=1 -rss_limit_mb=1024
"""

import gzip
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lumen_store"]):
    from lumen_store.converters.arrays.idx import IdxSource
    from lumen_store.core.errors import LumenStoreError

FAMILIES = ("train", "emnist-letters-train", "emnist-balanced-test", "qmnist-test")
IMAGES = b"\0\0\x08\x03" + struct.pack(">3I", 2, 2, 3) + bytes(range(12))


def seeds():
    """The first byte of an input picks how the rest is used: see `check`."""
    yield b"\0" + IMAGES
    yield b"\0" + gzip.compress(IMAGES)
    yield b"\1\0\0\x0e\x01" + struct.pack(">I2d", 2, 0.5, 1.5)
    yield b"\6\0\0\x08\x01" + struct.pack(">I2B", 2, 1, 26)
    yield b"\x0e\0\0\x0c\x02" + struct.pack(">2I4i", 2, 2, 7, 0, 1, 0)


def check(folder, data):
    flags, content = int.from_bytes(data[:1]), data[1:]
    family = FAMILIES[flags >> 2 & 3]
    paths = [folder / f"{family}-labels-idx1-ubyte"]
    paths[0].write_bytes(gzip.compress(content, 1) if flags & 1 else content)
    if flags & 2:
        paths.append(folder / f"{family}-images-idx3-ubyte")
        paths[1].write_bytes(IMAGES)
    try:
        source = IdxSource(paths)
        info, rows = source.describe(), 0
        for batch in source.batches():
            assert set(batch) == set(info.columns)
            count = len(batch["label"])
            for name, column in info.columns.items():
                assert (batch[name].shape, batch[name].dtype) == ((count, *column.shape), column.dtype)
                assert column.classes is None or 0 <= batch[name].min() <= batch[name].max() < len(
                    column.classes
                )
            rows += count
        assert rows == info.inputs
    except LumenStoreError:
        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], lambda data: check(Path(work), data))
        atheris.Fuzz()
