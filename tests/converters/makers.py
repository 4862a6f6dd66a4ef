"""Source files for the tests, written without the drivers' help."""

import gzip
import struct

import numpy as np
import pytest
from PIL import Image

import lumen_store as ls

IDX_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def idx_bytes(array):
    header = struct.pack(f">2xBB{array.ndim}I", IDX_CODES[array.dtype.name], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def mnist_like(folder):
    """Write four gzipped files, and return the images and labels of 20 training and 10 test rows."""
    images = np.random.default_rng(0).integers(0, 256, (30, 4, 3), dtype=np.uint8)
    labels = np.arange(30, dtype=np.uint8) % 10
    for name, rows in (("train", slice(20)), ("t10k", slice(20, 30))):
        write(folder / f"{name}-images-idx3-ubyte.gz", gzip.compress(idx_bytes(images[rows])))
        write(folder / f"{name}-labels-idx1-ubyte.gz", gzip.compress(idx_bytes(labels[rows])))
    return images, labels


def picture(path, shape=(4, 6), *, seed=0, dtype=np.uint8, **saving):
    """Write random pixels as an image, and return them."""
    pixels = np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype=dtype)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **saving)
    return pixels


def converted(source, dest, **options):
    """Return the report, the columns and all rows of a conversion."""
    report = ls.convert(source, dest, **options)
    with ls.open(dest) as dataset:
        assert len(dataset) == report.rows
        return report, dict(dataset.columns), dataset[:]


def refused(source, folder, match, **options):
    """Check that a conversion fails with one of our errors, and leaves nothing in `folder`."""
    before = set(folder.iterdir())
    with pytest.raises(ls.LumenStoreError, match=match):
        ls.convert(source, folder / "refused.zarr", **options)
    assert set(folder.iterdir()) == before


def same_rows(first, second):
    """Check that two batches are equal, cell for cell."""
    assert list(first) == list(second)
    for name, cells in first.items():
        assert cells.dtype == second[name].dtype
        if isinstance(cells, ls.Ragged):
            np.testing.assert_array_equal(cells.shapes, second[name].shapes)
            np.testing.assert_array_equal(cells.values, second[name].values)
        else:
            np.testing.assert_array_equal(cells, second[name])
