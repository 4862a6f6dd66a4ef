"""Prints a checksum of the marks for many seeded requests. `marks-1.json` is its output under release 1.0."""

import json
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np

import lumen_store as ls


def columns(seed):
    rows, draw = [60, 500, 3000, 12_000][seed % 4], np.random.PCG64(seed).random_raw

    def below(count):
        return (draw(rows) % count).astype(np.int64)

    return {
        "few": np.minimum(below(5), below(5)),
        "many": below(max(rows // 40, 3)),
        "real": (below(10**6) / 10**5) ** 3,
        "rounded": below(200) / 10,
        "small": below(rows // 3),
        "large": np.minimum(below(30), below(30)),
    }


def checksums(seed, folder):
    path, table = Path(folder, f"{seed}.zarr"), columns(seed)
    with ls.Writer(path, chunk_rows=8) as writer:
        writer.extend(table)
    requests = [
        {"stratify": stratify, "group": group, "seed": seed}
        for stratify in (None, "few", "many", "real", "rounded")
        for group in (None, "small", "large")
    ]
    calls = [(ls.mark_folds, 2 + seed % 4, options) for options in requests]
    calls += [
        (ls.mark_split, {"train": 0.7, "valid": 0.1, "test": 0.2}, options)
        for options in requests[seed % 2 :: 2]
    ]
    calls += [
        (ls.mark_folds, 3, {"method": method, "group": group})
        for method in ("runs", "ordered")
        for group in (None, "large")
    ]
    for call, parts, options in calls:
        call(path, parts, name="mark", overwrite=True, **options)
        yield zlib.crc32(ls.open(path)["mark"][:].tobytes())
    options = requests[4 * seed % len(requests)]
    ls.mark_folds(path, 4, name="mark", overwrite=True, **options)
    with ls.Writer(path, mode="append") as writer:
        writer.extend(columns(seed + 4))
    ls.mark_folds(path, name="mark", extend=True)
    yield zlib.crc32(ls.open(path)["mark"][:].tobytes())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        print(json.dumps([list(checksums(seed, folder)) for seed in range(8)]))
