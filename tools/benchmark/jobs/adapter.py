"""Batches of `uint8` images to standardized `float32`, channels first."""

import time
from collections.abc import Iterator

import numpy as np

import lumen_store as ls
from benchmark.rows import BATCH, Rows
from benchmark.worker import Metrics

FITTED = 16  # The rows that give the statistics.


def channels_first(images: np.ndarray) -> np.ndarray:
    return images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)


# Each returns `pixels * gain + bias` in a new contiguous array, as the adapter does.


def cast_first(pixels: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    out = pixels.astype(np.float32, order="C")
    out *= gain
    out += bias
    return out


def multiply_first(pixels: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    out = np.multiply(pixels, gain, order="C")
    out += bias
    return out


def in_blocks(pixels: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Make all passes over a block while it is in the processor's cache."""
    out = np.empty(pixels.shape, np.float32)
    step = max((512 << 10) // out[0].nbytes, 1)
    for start in range(0, len(out), step):
        block = out[start : start + step]
        block[...] = pixels[start : start + step]
        block *= gain
        block += bias
    return out


def standardize(rows: Rows, way: str, seconds: float) -> Iterator[Metrics]:
    """Time the adapter, or the function of this module that `way` names."""
    cells, labels = rows.take(np.arange(BATCH))
    batch = {"data": cells, "label": labels}
    pixels = channels_first(cells)
    mean, std = (reduce(pixels[:FITTED], axis=(0, 2, 3), keepdims=True) for reduce in (np.mean, np.std))
    if way == "adapter":
        how = {"standardize": "channel", "channel_axis": 2} if cells.ndim == 4 else {"standardize": "global"}
        image = ls.Field("data", scale=1 / 255, layout="channels_first", **how)
        convert = ls.Adapter(x=image, y=ls.Field("label")).fit(
            ls.Dataset.from_arrays(batch).select(np.arange(FITTED))
        )
    else:
        function = globals()[way]
        gain, bias = (
            x.astype(np.float32) if x.size > 1 else np.float32(x.item()) for x in (1 / std, -mean / std)
        )

        def convert(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {"x": function(channels_first(batch["data"]), gain, bias), "y": batch["label"]}

    x = convert(batch)["x"]
    assert x.dtype == np.float32 and x.flags.c_contiguous and x.shape == pixels.shape
    assert np.allclose(x[-8:], (pixels[-8:] - mean) / std, atol=1e-4), "The values are wrong."
    while True:
        served, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            served += len(convert(batch)["x"])
        yield {"rate": served / elapsed}
