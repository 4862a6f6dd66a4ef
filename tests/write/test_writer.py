import datetime
import gc
import os

import numpy as np
import pytest
from support.stores import assert_numbered, contents, numbered, write

import lumen_store as ls

MISFITS = [
    ("uint8", 300),
    ("uint8", -1),
    ("uint8", np.int64(256)),
    ("int32", 1.5),
    ("int32", np.nan),
    ("int64", 2**63),
    ("int64", 2.0**63),
    ("uint64", -1),
    ("int64", 2**70),
    ("float32", 1e39),
    ("float32", 2**24 + 1),
    ("float64", 2**53 + 1),
    ("float64", 1j),
    ("bool", 2),
    ("int8", "1"),
    ("float32", None),
    ("M8[s]", 5),
    ("M8[s]", np.datetime64(1500, "ms")),
    ("M8[s]", "yesterday"),
    ("M8[s]", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)),
    ("M8[ns]", np.datetime64("3000-01-01")),
    ("int64", np.timedelta64(1, "s")),
    (str, b"a"),
    (str, 1),
    (str, "\ud800"),
    (bytes, "a"),
    ("int8", [1]),
]
FITS = [
    ("uint8", 255.0, 255),
    ("float32", 0.1, np.float32(0.1)),
    ("float16", np.inf, np.inf),
    ("bool", 1, True),
    ("uint64", 2**64 - 1, 2**64 - 1),
    ("int8", True, 1),
    ("complex64", 2, 2),
    (str, "a\0", "a\0"),
    (bytes, b"\0", b"\0"),
    ("M8[s]", datetime.date(2020, 1, 2), np.datetime64("2020-01-02")),
    ("m8[s]", datetime.timedelta(minutes=1), np.timedelta64(60, "s")),
]


@pytest.mark.parametrize(("dtype", "value"), MISFITS, ids=ascii)
def test_a_value_that_the_type_cannot_hold_refuses_its_whole_call(tmp_path, dtype, value):
    good = dtype() if dtype in (str, bytes) else np.zeros((), dtype)[()]
    with ls.Writer(tmp_path / "s.h5", {"id": ls.Column("i8"), "v": ls.Column(dtype)}) as writer:
        writer.append({"id": 0, "v": good})
        with pytest.raises(ls.InputError, match="column 'v', row 1"):
            writer.append({"id": 1, "v": value})
        with pytest.raises(ls.InputError, match="column 'v', row [12]"):
            writer.extend({"id": [2, 3], "v": [good, value]})
        writer.append({"id": 4, "v": good})
    assert ls.open(tmp_path / "s.h5")["id"][:].tolist() == [0, 4]


@pytest.mark.parametrize(("dtype", "value", "stored"), FITS, ids=ascii)
def test_a_value_that_fits_is_kept(tmp_path, dtype, value, stored):
    with ls.Writer(tmp_path / "s.h5", {"v": ls.Column(dtype)}) as writer:
        writer.append({"v": value})
        writer.extend({"v": [value]})
    assert list(ls.open(tmp_path / "s.h5")["v"]) == [stored] * 2


def test_missing_unknown_and_misshapen_columns_are_named(path):
    with ls.Writer(
        path,
        {"x": ls.Column("f4", (2,)), "r": ls.Column("i4", (None, 2)), "y": ls.Column("i1", classes=["a"])},
    ) as writer:
        good = {"x": [1, 2], "r": [], "y": "a"}
        for change, message in [
            ({"z": 1}, "unknown 'z'"),
            ({"x": np.ones(1, "f4")}, r"shape \(2,\), not \(1,\)"),
            ({"x": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
            ({"r": [[1, 2, 3]]}, r"shape \(None, 2\), not \(1, 3\)"),
            ({"r": [[1, 2], [3]]}, "uneven"),
            ({"y": 1}, "classes 'a'"),
        ]:
            with pytest.raises(ls.InputError, match=message):
                writer.append(good | change)
        with pytest.raises(ls.InputError, match="missing 'r', 'y'"):
            writer.append({"x": [1, 2]})
        with pytest.raises(ls.InputError, match="same number of rows"):
            writer.extend({"x": [[1, 2]], "r": [], "y": [0]})
        writer.append(good)
    assert (len(ls.open(path)), ls.open(path)[0]["r"].shape) == (1, (0, 2))


def test_rows_and_batches_interleave_and_are_copied_on_arrival(path):
    rows = ls.Dataset.from_arrays(numbered(9000))
    with ls.Writer(path, rows.columns) as writer:
        for row in rows.select(slice(0, 5000)):
            writer.append(row)
            row["x"][:] = row["tokens"][:] = 0
        writer.extend(batch := rows[5000:8999])
        batch["x"][:] = 0
        writer.append(rows[8999])
        assert not path.exists()
    assert ls.open(path)["id"][:].tolist() == list(range(9000))
    assert_numbered(ls.open(path, verify=True)[:])


def test_arrays_in_any_memory_order_are_stored_by_value(path):
    x = np.arange(24).reshape(4, 6)
    store = ls.open(write(path, {"f": np.asfortranarray(x), "big": x.astype(">i4"), "strided": x[::-1, ::2]}))
    assert [cells.tolist() for cells in store[:].values()] == [x.tolist(), x.tolist(), x[::-1, ::2].tolist()]


def test_an_error_in_the_block_or_a_forgotten_close_saves_nothing(path):
    with pytest.raises(ZeroDivisionError), ls.Writer(path) as writer:
        writer.append({"x": 1})
        writer.append({"x": 1 // 0})
    with pytest.raises(ls.InputError, match="saved nothing"):
        writer.close()
    with pytest.warns(ls.LumenStoreWarning, match="never closed"):
        ls.Writer(path).append({"x": 1})
        gc.collect()
    assert not os.listdir(path.parent)


def test_overwrite_replaces_a_store_and_nothing_else(path):
    write(path, numbered(3))
    with pytest.raises(FileExistsError):
        ls.Writer(path)
    assert ls.open(write(path, {"other": [1]}, mode="overwrite"))[0] == {"other": 1}
    folder, file = path.with_stem("folder"), path.with_stem("file")
    folder.mkdir()
    for mine in (folder / "thesis.txt", file):
        mine.write_text("mine")
    for target in (folder, file):
        with pytest.raises(ls.ExistsError, match="won't be overwritten"):
            ls.Writer(target, mode="overwrite")
    assert (folder / "thesis.txt").read_text() == file.read_text() == "mine"


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"id": ls.Column("i4")}},
        {"compression": "zstd"},
        {"chunk_rows": 3},
        {"attrs": {"a": np.nan}},
    ],
    ids=str,
)
def test_an_append_that_contradicts_the_store_is_refused(path, options):
    before = contents(write(path, {"id": [1]}))
    with pytest.raises(ls.InputError):
        ls.Writer(path, mode="append", **options)
    assert contents(write(path, {"id": []}, mode="append")) == before


def test_add_column_takes_an_array_batches_or_a_list_of_cells(path):
    write(path, numbered(6))
    x = np.arange(12).reshape(6, 2)
    for number, values in enumerate([x, iter(np.split(x, 3)), np.split(x, 2), list(x), x.tolist()]):
        ls.add_column(path, f"c{number}", values)
        assert np.array_equal(ls.open(path)[f"c{number}"], x)
    before = contents(path)
    for values in (x[:5], [x, x], iter([])):
        with pytest.raises(ls.InputError, match="each of 6 rows"):
            ls.add_column(path, "wrong", values)
    with pytest.raises(ls.ExistsError, match="overwrite=True"):
        ls.add_column(path, "x", x)
    assert contents(path) == before


def test_add_column_scatters_values_to_their_rows(path):
    write(path, numbered(4))
    ls.add_column(path, "score", iter([np.array([0.5]), np.array([2.0])]), rows=[3, 0])
    ls.add_column(path, "pair", [[1, 2]], rows=[2], fill=-1)
    ls.add_column(path, "note", ["b", "a"], rows=[2, 1])
    batch = ls.open(path)[:]
    assert np.array_equal(batch["score"], [2, np.nan, np.nan, 0.5], equal_nan=True)
    assert (batch["pair"][1:3].tolist(), batch["note"].tolist()) == ([[-1, -1], [1, 2]], ["", "a", "b", ""])
    for options, message in [({"rows": [1, 1]}, "more than once"), ({"rows": [1, 2]}, "Pass fill=")]:
        with pytest.raises(ls.InputError, match=message):
            ls.add_column(path, "wrong", [1, 2], **options)
