import numpy as np
import pytest
from support.stores import (
    CODECS,
    assert_numbered,
    bytes_in,
    chunk_place,
    contents,
    files_of,
    flip,
    numbered,
    write,
)

import lumen_store as ls


@pytest.mark.parametrize("codec", CODECS)
def test_deleting_keeps_the_other_rows_in_order(path, codec, monkeypatch):
    monkeypatch.setattr("lumen_store.writer.blocks._BLOCK_BYTES", 200)
    write(path, numbered(300), chunk_rows=8, compression=codec)
    erased = [299, 0, 0, *range(40, 130), *range(150, 200, 3)]
    ls.delete_rows(path, erased)
    assert_numbered(batch := ls.open(path, verify=True)[:])
    assert batch["id"].tolist() == sorted(set(range(300)) - set(erased))
    ls.delete_rows(path, np.ones(len(batch["id"]), bool))
    assert len(ls.open(path)) == 0


def test_no_file_holds_an_erased_value(path):
    secret, when = 0x1122334455667788, np.datetime64("2031-07-09T11:12:13", "ns")
    times = np.array([when - 2, when - 1, when, when + 1])
    rows = {
        "n": [1, 2, secret, 3],
        "note": ["a", "b", "Has-Gout", "c"],
        "who": ["Ann", "Bob", "Zelda", "Ann"],
        "t": times,
    }
    ls.convert({name: cells[:3] for name, cells in rows.items()}, path, categorical=["who"])
    ls.convert({name: cells[3:] for name, cells in rows.items()}, path, append=True)
    ls.mark_folds(path, 2, order_by="t")
    ls.tag(path, "all")
    ls.add_column(path, "copy", rows["n"])
    ls.drop_column(path, "copy")
    ls.update(path, [0], {"n": [0], "note": ["x"]})

    def traces():
        data = b"".join(file.read_bytes() for file in files_of(path.parent))
        numbers = [secret, int(when.astype("i8"))]
        wanted = [
            b"Has-Gout",
            b"Zelda",
            *(np.int64(n).tobytes() for n in numbers),
            *(b"%d" % n for n in numbers),
        ]
        return [one in data for one in wanted]

    assert all(traces())
    with pytest.raises(ls.InputError, match="drop_tags=True"):
        ls.delete_rows(path, [2])
    ls.delete_rows(path, [2], drop_tags=True)
    assert not any(traces())
    store = ls.open(path)
    assert (store.columns["who"].classes, store["who"][:].tolist()) == (
        ("Ann", "Bob", "deleted-2"),
        [0, 1, 0],
    )
    assert store.describe()["tags"] == {}


def test_marks_go_on_after_rows_are_deleted(path):
    write(path, {"t": np.arange(60)})
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, order_by="t")
    ls.mark_split(path, {"train": 0.5, "valid": 0.5}, within="train")
    before = ls.open(path)["split"][:]
    write(path, {"t": [0, 1, 100]}, mode="append")
    ls.delete_rows(path, [0, 1, 48])
    with pytest.warns(ls.LumenStoreWarning, match="3 rows"):
        ls.open(path).split("train")
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, extend=True)
    ls.mark_split(path, {"train": 0.5, "valid": 0.5}, within="train", extend=True)
    store = ls.open(path)
    assert store["split"][:-3].tolist() == np.delete(before, [0, 1, 48]).tolist()
    parts = [[*store.columns["split"].classes, None][one] for one in store["split"][-3:]]
    assert (set(parts[:2]) <= {"train", "valid"}, parts[2]) == (True, "test")


def test_a_sidecars_rows_are_not_deleted(path):
    ls.mark_folds(write(path, numbered(9)), 2, sidecar=(side := path.with_stem("side")))
    for target in (side, ls.open(path, sidecar=side)):
        with pytest.raises(ls.InputError, match="sidecar"):
            ls.delete_rows(target, [0])


def test_damage_stops_a_deletion(path):
    write(path, numbered(9))
    flip(*chunk_place(path, "x", 0)[:2])
    with pytest.raises(ls.CorruptStoreError):
        ls.delete_rows(path, [8])
    assert len(ls.open(path)) == 9


def test_compacting_gives_back_what_nothing_needs_and_disturbs_no_reader(path):
    noise = np.random.default_rng(0).random((4, 50_000))
    write(path, {"id": np.arange(4), "x": noise, "y": noise})
    ls.tag(path, "four")
    write(path, {"id": np.arange(4), "x": noise, "y": noise}, mode="append")
    ls.drop_column(path, "y")
    readers = [ls.open(path, access="read"), ls.open(path, access="read", tag="four")]
    loader = ls.DataLoader(readers[0], 2, shuffle=True)
    before = contents(path), contents(path, tag="four"), bytes_in(path), readers[0][0], readers[1][0]
    assert ls.compact(path) == before[2] - bytes_in(path) > 0.9 * noise.nbytes
    assert (contents(path), contents(path, tag="four")) == before[:2]
    assert (readers[0]["x"][4:] == noise).all()
    assert (readers[1]["y"][:] == noise).all()
    ls.DataLoader(ls.open(path), 2, shuffle=True).load_state_dict(loader.state_dict())
    ls.drop_tag(path, "four")
    ls.compact(path)
    assert bytes_in(path) < 2.1 * noise.nbytes + 200_000


@pytest.mark.parametrize("codec", ["lz4", "zstd", "gzip"])
def test_small_compressed_appends_waste_little(path, codec):
    rng = np.random.default_rng(0)
    for number in range(40):
        rows = {
            "x": rng.random((40, 64), "f4"),
            "y": rng.random((40, 32)),
            "t": [rng.bytes(99) for _ in range(40)],
        }
        write(path, rows, **({"mode": "append"} if number else {"compression": codec}))
    assert ls.verify(path).ok
    assert bytes_in(path) < 1.5 * 1600 * (256 + 256 + 107)


def test_a_short_wide_table_is_stored_tightly(path):
    rows = {f"c{i}": np.arange(200.0) + i for i in range(320)}
    write(path, rows)
    assert bytes_in(path) < 5 * 320 * 200 * 8
    write(path, rows, mode="append")
    assert ls.open(path, verify=True)["c319"][:].tolist() == 2 * rows["c319"].tolist()
