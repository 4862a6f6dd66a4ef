"""Fuzz the libcw driver: any bytes must give the rows that were promised, or one of our errors.

pip install atheris
python tools/fuzz/cw.py -max_total_time=600 -timeout=1 -rss_limit_mb=1024
"""

import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["lumen_store"]):
    from lumen_store.converters.arrays.cw import CwSource
    from lumen_store.core.errors import LumenStoreError


def column(name, flag, *shape):
    sizes = [number for size in shape for number in (size, size)]
    layout = f"<I{len(name)}s5I8xI8x{len(sizes)}I"
    return struct.pack(layout, len(name), name, 0, shape.count(0), len(shape), 0, flag, flag, *sizes)


def seeds():
    yield struct.pack("<2I", 0, 1) + column(b"x", 0, 2)
    yield struct.pack("<2I", 1, 1) + column(b"x", 0x800, 2) + struct.pack("<I2f", 8, 1, 2)
    rows = struct.pack("<Ii2I2d", 28, 7, 1, 1, 0.5, 1.5) + struct.pack("<Ii2I", 12, 8, 0, 3)
    yield struct.pack("<2I", 2, 2) + column(b"id", 0x40, 1) + column(b"patch", 0x1000, 0, 2, 0) + rows


def check(path, data):
    path.write_bytes(data)
    try:
        source = CwSource([path])
        info, rows = source.describe(), 0
        for batch in source.batches():
            (count,) = {len(cells) for cells in batch.values()}
            for name, column in info.columns.items():
                assert batch[name].dtype == column.dtype
                for cell in batch[name]:
                    assert all(size in (None, n) for size, n in zip(column.shape, cell.shape, strict=True))
            rows += count
        assert rows == info.inputs
    except LumenStoreError:
        pass


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], lambda data: check(Path(work, "data.cw"), data))
        atheris.Fuzz()
