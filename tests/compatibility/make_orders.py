"""The generator of the orders, random draws and loader states of release 1.0.

Run once, by that release: `python tests/compatibility/make_orders.py`. The stores are kept too, since a
state names the checksums of its data, and another version of a codec may write other bytes.
"""

import hashlib
import itertools
import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("orders-1.tar.xz")
RECORD = Path(__file__).with_name("orders-1.json")
ROWS = 24_000


def make_stores(folder, suffix):
    ids = np.arange(ROWS, dtype="i4")
    fixed = {"id": ids, "x": np.zeros((ROWS, 60), "u1")}
    lengths = np.where(ids % 1000 == 0, 900, ids % 7)
    variable = {"id": ids, "tokens": ls.Ragged(np.ones(lengths.sum(), "i2"), np.append(0, lengths.cumsum()))}
    for name, columns, codec in [("raw", fixed, None), ("lz4", fixed, "lz4"), ("variable", variable, None)]:
        with ls.Writer(folder / f"{name}{suffix}", chunk_rows=16, compression=codec) as writer:
            writer.extend(columns)
        ls.mark_folds(folder / f"{name}{suffix}", 4)


class Counter(ls.Dataset):
    def __len__(self):
        return 3000

    def __getitem__(self, index):
        return {"id": index}


def views(folder, suffix):
    raw, lz4, variable = (ls.open(folder / f"{name}{suffix}") for name in ("raw", "lz4", "variable"))
    jumbled = np.arange(ROWS) * 7919 % ROWS
    joined = ls.concat([raw.select(slice(0, 9000)), lz4.select(slice(9000, None))])
    return {
        "raw": raw,
        "lz4": lz4,
        "variable": variable,
        "one column": raw.select(columns=["id"]),
        "training fold": raw.fold(1)[0],
        "validation fold": lz4.fold(1)[1],
        "variable fold": variable.fold(0)[0],
        "part of a fold": raw.fold(2)[0].random_split([0.7, 0.3], seed=4)[0],
        "jumbled": lz4.select(jumbled[:20_000]),
        "concat": joined,
        "fold of a concat": joined.fold(3)[0],
        "jumbled concat": ls.concat([raw.select(jumbled[:9000]), lz4.select(jumbled[9000:])]).select(
            slice(None, None, -1)
        ),
        "mapped": raw.map(lambda batch: {"id": batch["id"]}, batched=True).fold(0)[0],
        "loaded": raw.fold(0)[1].load(),
        "a user's class": Counter(),
    }


SETTINGS = {
    "as stored": {"shuffle": False, "memory": "300kB"},
    "exact": {"shuffle": "exact", "memory": "300kB"},
    "one window": {"shuffle": True},
    "small windows": {"shuffle": True, "memory": "500kB"},
    "large windows": {"shuffle": True, "memory": "2MB", "drop_last": True},
    "three ranks": {"shuffle": True, "memory": "1MB", "rank": 2, "world_size": 3},
}


def loader_of(view, settings, **changes):
    return ls.DataLoader(view, 50, seed=5, row_key="row", **{**SETTINGS[settings], **changes})


def digest(batches, *names):
    hashed = hashlib.sha256()
    for batch in batches:
        hashed.update(json.dumps([batch[name].tolist() for name in names or ("id", "row")]).encode())
    return hashed.hexdigest()[:16]


def orders(view, settings):
    loader = loader_of(view, settings)
    return [digest(loader), digest(loader)]


def rest(view, settings, state, **changes):
    loader = loader_of(view, settings, **changes)
    loader.load_state_dict(state)
    return digest(loader)


def draws(view):
    loader = ls.DataLoader(
        view.select(slice(0, 200)), 50, shuffle=True, transform=lambda _, rng: {"draw": rng.integers(1 << 30)}
    )
    return [digest(loader, "draw"), digest(loader, "draw")]


def record(view, settings):
    loader = loader_of(view, settings)
    loader.set_epoch(2)
    for _ in itertools.islice(loader, 13):
        state = loader.state_dict()
    return {
        "orders": orders(view, settings),
        "state": state,
        "rest": rest(view, settings, state),
        "rest on two ranks": rest(view, settings, state, rank=1, world_size=2),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ls.LumenStoreWarning)
    with tempfile.TemporaryDirectory() as name, tarfile.open(ARCHIVE, "x:xz") as archive:
        folder = Path(name)
        for suffix in (".zarr", ".h5"):
            make_stores(folder, suffix)
        for store in sorted(folder.iterdir()):
            archive.add(store, store.name)
        recorded = {
            name: {"draws": draws(view), **{settings: record(view, settings) for settings in SETTINGS}}
            for name, view in views(folder, ".zarr").items()
        }
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in recorded.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
