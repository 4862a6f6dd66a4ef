"""The generator of the committed stores of format 1, and the rows that they must give.

Run once, by the release that defined the format: `python tests/compatibility/make_stores.py`.
Later releases must read those bytes as they are, so never run it over them.
"""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
COLUMNS = {
    **{name: ls.Column(name, (2,)) for name in TYPES.split()},
    "time": ls.Column("datetime64[ms]"),
    "wait": ls.Column("timedelta64[s]"),
    "label": ls.Column("int64", classes=["a", "b", "ç"]),
    "image": ls.Column("uint8", (2, 2, 3), channel_axis=2),
    "nothing": ls.Column("float32", (0,)),
    "m/s": ls.Column("float64"),
    "patient": ls.Column(str),
    "blob": ls.Column(bytes),
    **{f"tokens {codec}": ls.Column("int32", (None,)) for codec in (None, "lz4", "zstd", "gzip")},
    "patch": ls.Column("float32", (None, 2, None)),
}
CODECS = {"int16": "lz4", "float32": "zstd", "image": "gzip", "patient": "zstd", "patch": "lz4"}
CODECS |= {f"tokens {codec}": codec for codec in ("lz4", "zstd", "gzip")}


def row(i):
    return {
        **{name: np.array([i, i % 2]).astype(name) for name in TYPES.split()},
        "time": np.datetime64(i * 1001 if i else "NaT", "ms"),
        "wait": np.timedelta64(-i, "s"),
        "label": np.int64(i % 4 - 1),
        "image": np.arange(i, i + 12, dtype="u1").reshape(2, 2, 3),
        "nothing": np.empty(0, "f4"),
        "m/s": np.float64([np.nan, np.inf, i / 3][i % 3]),
        "patient": f"é{i // 2}",
        "blob": bytes(range(i)),
        **{f"tokens {codec}": np.arange(i % 5 * 30, dtype="i4") for codec in (None, "lz4", "zstd", "gzip")},
        "patch": np.full((i % 3, 2, i % 2 + 1), i, "f4"),
    }


def append(writer, numbers):
    with writer:
        for i in numbers:
            writer.append(row(i))


def make(path):
    append(ls.Writer(path, COLUMNS, compression=CODECS, chunk_rows=4, attrs={"note": ["é", 1]}), range(21))
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, group="patient")
    ls.mark_split(path, {"train": 0.75, "valid": 0.25}, within="train")
    ls.mark_folds(path, 2)
    ls.mark_folds(path, 3, stratify="label", overwrite=True)
    for method in ("runs", "ordered"):
        ls.mark_folds(path, 2, method=method, name=method)
    append(ls.Writer(path, mode="append"), range(21, 26))
    ls.add_column(path, "score", np.arange(26) / 2, sidecar=path.with_stem("sidecar"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "x:xz") as archive:
        for suffix in (".zarr", ".h5"):
            make(Path(folder, "store" + suffix))
        for store in sorted(Path(folder).iterdir()):
            archive.add(store, store.name)
