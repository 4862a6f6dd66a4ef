import subprocess
import sys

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
def test_deleting_keeps_the_other_rows_in_order(path, codec, sizes):
    sizes.rewritten_block_bytes = 200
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


def holds(folder, text):
    return any(text.encode() in file.read_bytes() for file in files_of(folder))


def test_erasing_leaves_no_name_of_a_file_that_the_rows_came_from(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for number, name in enumerate(["Ann-Smith", "Bob-Jones"]):
        (folder / f"{name}.csv").write_text(f"x,y\n{number},1\n")
        ls.convert(folder / f"{name}.csv", folder / "first.zarr", append=number > 0)
    ls.convert(folder / "first.zarr", path)
    assert holds(path.parent, "Ann-Smith")
    assert holds(path.parent, "Bob-Jones")
    ls.delete_rows(path, [0, 1])
    assert not holds(path.parent, "Ann-Smith")
    assert not holds(path.parent, "Bob-Jones")


def test_erasing_leaves_no_name_of_a_file_in_a_part_of_a_users_source(tmp_path):
    class Visits:
        def describe(self):
            return ls.SourceInfo(
                {"x": ls.Column("i8")}, provenance={"files": ["Ann-Smith.txt"], "from": "lab"}
            )

        def batches(self):
            return [{"x": [1, 2]}, ls.Skipped("Ann-Smith-2.txt", "It is empty.")]

    ls.convert(Visits(), tmp_path / "part-*.zarr")
    (part,) = tmp_path.glob("part-*.zarr")
    assert holds(part, "Ann-Smith-2")
    ls.delete_rows(part, [0])
    assert not holds(part, "Ann-Smith")
    assert ls.open(part).describe()["provenance"]["from"] == "lab"


def test_a_class_goes_from_all_columns_that_share_it_or_from_none(path):
    who, grades = ls.Column("i1", classes=["Ann", "Bob", "Zelda"]), ls.Column("i1", classes=["0", "1", "2"])
    rows = {"who": [0, 1, 2], "guess": [0, 0, 1], "grade": [0, 1, 2]}
    write(path, rows, {"who": who, "guess": who, "grade": grades})
    ls.delete_rows(path, [2])
    columns = ls.open(path).columns
    assert columns["who"].classes == columns["guess"].classes == ("Ann", "Bob", "deleted-2")
    assert columns["grade"] == grades


@pytest.mark.parametrize("flags", [[0, 0, 1, 0], [1, 0], [0, 2, 2, 0]])
def test_a_column_of_numbers_is_not_taken_for_row_numbers(path, flags):
    store = ls.open(write(path, {"flag": flags}))
    with pytest.raises(ls.InputError, match="mask of booleans"):
        ls.delete_rows(store, store["flag"][:])
    ls.delete_rows(store, store["flag"][:] > 0)
    assert ls.open(path)["flag"][:].tolist() == [0] * flags.count(0)


def test_a_dropped_column_is_gone_from_every_byte_once_no_tag_has_it(path):
    write(path, {"x": [1, 2], "home": ["Elm-Street", "a"], "work": ["Oak-Street", "b"]})
    ls.update(path, [1], {"home": "c"})
    ls.drop_column(path, "home")
    assert not holds(path.parent, "Elm-Street")
    ls.tag(path, "v1")
    ls.drop_column(path, "work")
    assert ls.open(path, tag="v1")["work"][0] == "Oak-Street"
    ls.drop_tag(path, "v1")
    assert not holds(path.parent, "Oak-Street")
    assert ls.open(path, verify=True)["x"][:].tolist() == [1, 2]


_KILLED_AFTER_ITS_COMMIT = """
import os, sys, lumen_store as ls
replace = os.replace
def replace_and_die(source, target):
    replace(source, target)
    if os.path.basename(target) in ("journal", "store.h5"):
        os._exit(9)
os.replace = replace_and_die
ls.delete_rows(sys.argv[1], [1])
"""


@pytest.mark.parametrize("again", ["by value", "by number", "only opened"])
def test_a_killed_erasure_finishes_when_run_again_and_erases_no_more(path, again):
    ls.convert({"id": [7, 8, 9], "who": ["Ann", "Zelda", "Bob"]}, path, categorical=["who"])
    assert subprocess.run([sys.executable, "-c", _KILLED_AFTER_ITS_COMMIT, path]).returncode == 9
    if again == "by number":
        with pytest.raises(ls.InputError, match="now finished"):
            ls.delete_rows(path, [1])
    elif again == "by value":
        ls.delete_rows(path, ls.open(path)["id"][:] == 8)
    assert ls.open(path)["id"][:].tolist() == [7, 9]
    assert not holds(path.parent, "Zelda")
    if again == "by number":
        ls.delete_rows(path, [1])
        assert ls.open(path)["id"][:].tolist() == [7]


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


_OVERTAKEN = """
import h5py, lumen_store as ls
real = h5py.File
def opened_after_a_commit(*arguments, **options):
    h5py.File = real
    ls.add_column("store.h5", "y", [3, 4])
    return real(*arguments, **options)
h5py.File = opened_after_a_commit
assert list(ls.open("store.h5").columns) == ["x", "y"]
try:
    ls.open("cut.h5")
except ls.CorruptStoreError as error:
    kept = error
"""


def test_a_process_whose_opening_of_hdf5_failed_or_was_overtaken_exits_cleanly(tmp_path):
    (tmp_path / "cut.h5").write_bytes(write(tmp_path / "store.h5", {"x": [1, 2]}).read_bytes()[:600])
    assert subprocess.run([sys.executable, "-c", _OVERTAKEN], cwd=tmp_path).returncode == 0
