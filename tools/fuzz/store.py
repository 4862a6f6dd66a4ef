"""Fuzz the parsers of a store: `index` (a shard's), `journal`, or `root` (the root attribute).

pip install atheris
python tools/fuzz/store.py root -max_total_time=600 -timeout=1 -rss_limit_mb=1024

Checksums are made to fit each input, so that the fuzzer gets past them.
"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["lumen_store"]):
    import lumen_store as ls
    from lumen_store.format import manifest
    from lumen_store.format.zarr import shards
    from lumen_store.storage.codecs import checksum
    from lumen_store.storage.journal import Journal, Patch, is_inner_name


class Anything(int):
    """A checksum that equals any other."""

    def __ne__(self, other: object) -> bool:
        return False


def make_store(folder: Path) -> Path:
    store = folder / "s.zarr"
    with ls.Writer(store, compression={"t": "lz4"}, chunk_rows=2) as writer:
        days = np.arange(5).astype("M8[D]")
        writer.extend(
            {"x": np.arange(5.0), "t": list("abcde"), "r": [np.ones((i, 2)) for i in range(5)], "d": days}
        )
    ls.mark_folds(store, 2)
    return store


def read(store: Path) -> None:
    try:
        data = ls.open(store)
        assert all(len(cells) == min(len(data), 9) for cells in data[:9].values())
        data.describe()
    except ls.LumenStoreError:
        pass


def index(store: Path):
    files = [store / "x/c.0", store / "t/values/c.0"]
    originals = [file.read_bytes() for file in files]

    def check(data: bytes) -> None:
        for file, original, chunks in zip(files, originals, (1024, 4096), strict=True):
            entries = data[:48].ljust(16 * chunks, b"\xff")
            head = entries + checksum(entries).to_bytes(4, "little")
            file.write_bytes(head + original[len(head) :])
        read(store)
        try:
            found = shards.ShardIndex(3, checked=False).decode(data[:48], 1000)
        except ValueError:
            return
        assert (found >= 0).all() and (found.sum(axis=1) <= 1000).all()

    return [original[:48] for original in originals], check


def journal(store: Path):
    def check(data: bytes) -> None:
        body = data[2:]
        try:
            found = Journal.decode(
                struct.pack("<8sIQ", b"lumenjn1", checksum(body), int.from_bytes(data[:2])) + body
            )
        except ValueError:
            return
        assert all(map(is_inner_name, (found.stage, *found.moves, *found.removals)))
        assert all(len(patch.old) == len(patch.new) > 0 for patch in found.patches)
        (store / "_lumen/pending").mkdir(exist_ok=True)
        (store / "_lumen/pending/journal").write_bytes(found.encode())
        read(store)

    seed = Journal("ab", (Patch("x/c.0", 17_000, b"\0\0", b"cd"),), ("y",), ("zarr.json", "x")).encode()
    return [seed[12:14][::-1] + seed[20:]], check


def root(store: Path):
    document = json.loads((store / "zarr.json").read_text())
    real = manifest.checksum
    manifest.checksum = lambda known: Anything(real(known))

    def check(data: bytes) -> None:
        (store / "zarr.json").write_bytes(
            b'{"zarr_format":3,"node_type":"group","attributes":{"lumen_store":%s}}' % data
        )
        read(store)

    return [json.dumps(document["attributes"]["lumen_store"], separators=(",", ":")).encode()], check


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as corpus:
        seeds, check = {"index": index, "journal": journal, "root": root}[sys.argv.pop(1)](
            make_store(Path(work))
        )
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
