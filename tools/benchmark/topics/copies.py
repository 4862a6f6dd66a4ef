"""Finding copies. A score is rows a second."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import pictures, timing
from benchmark.machine import CORES
from benchmark.race import Bench, Case, Race, Rival

MANY = 1_000_000
BLOCK = 10_000
HIDDEN = 24  # The dimensions that the cells fill, about as many as real images and embeddings do.


def searched(path: Path, column: str) -> Iterator[float]:
    return timing.repeated(lambda: ls.find_copies(path, column, overwrite=True).rows)


def by_imagehash(folder: Path) -> Iterator[float]:
    """Hash each file, and compare none."""
    import imagehash
    from PIL import Image

    files, threads = sorted(folder.rglob("*.jpg")), ThreadPoolExecutor(CORES)
    return timing.repeated(
        lambda: len(list(threads.map(lambda file: imagehash.phash(Image.open(file)), files)))
    )


def jpeg_copies(bench: Bench) -> Race:
    folder = pictures.jpegs(bench, (500, 375), bench.size(2000, 32))
    ls.convert(folder, path := bench.scratch / "photos.zarr", encoded=True)
    peer = Rival(
        "imagehash's hashing alone", partial(by_imagehash, folder), 1.0, peer=True, environment="imagehash"
    )
    return Race({"Zarr": partial(searched, path, "image")}, [peer], rounds=3)


def _cells(kind: str, count: int, rng: np.random.Generator) -> object:
    fixed, hidden = np.random.default_rng(0), rng.standard_normal((count, HIDDEN), np.float32)
    if kind == "vectors":
        return hidden @ fixed.standard_normal((HIDDEN, 128), np.float32)
    if kind == "images":
        waves = np.cos(np.outer(np.arange(1, 7), np.arange(32) + 0.5) * np.pi / 32).astype(np.float32)
        return np.clip(128 + 16 * waves[:4].T @ hidden.reshape(-1, 4, 6) @ waves, 0, 255).astype(np.uint8)
    words = np.array(
        ["".join(fixed.choice(list("etaoinshrdlucmfw"), fixed.integers(2, 9))) for _ in range(20_000)]
    )
    return [" ".join(row) for row in words[(len(words) ** rng.random((count, 25))).astype(int) - 1].tolist()]


def _write(path: Path, kind: str, count: int) -> None:
    rng = np.random.default_rng(1)
    with ls.Writer(path) as writer:
        for start in range(0, count, BLOCK):
            writer.extend({"cell": _cells(kind, min(BLOCK, count - start), rng)})


def scaling(bench: Bench, kind: str) -> Race:
    """Ten times the rows may take fifteen times as long, and 1 kB each."""
    many = bench.size(MANY)
    large, small = (
        partial(
            searched,
            bench.kept(f"copies-{kind}-{count}.zarr", partial(_write, kind=kind, count=count)),
            "cell",
        )
        for count in (many, many // 10)
    )
    rival = Rival("a tenth of the rows", small, 10 / 15)
    return Race({"Zarr": large}, [rival], most_mb=MANY / 1000 + 512, rounds=1, warm_up=False)


CASES = [
    Case("copies-jpeg", "Finding copies among JPEG files", jpeg_copies, published=True),
    *(
        Case(
            f"copies-{kind}",
            f"Finding copies among a million {kind}",
            partial(scaling, kind=kind),
            optional=True,
        )
        for kind in ("images", "texts", "vectors")
    ),
]
