import itertools
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.stores import CODECS, assert_numbered, flat, numbered, plain, served, write

import lumen_store as ls
from lumen_store.engine.rowsets import RowMask

TYPES = [
    "bool",
    "int8",
    "uint64",
    "float16",
    "float64",
    "complex64",
    "datetime64[s]",
    "timedelta64[ms]",
    str,
    bytes,
]


@st.composite
def columns(draw, count):
    dtype = draw(st.sampled_from(TYPES))
    if dtype in (str, bytes):
        return ls.Column(dtype), draw(
            st.lists(st.text() if dtype is str else st.binary(), min_size=count, max_size=count)
        )
    shape = draw(st.lists(st.sampled_from([None, None, 0, 1, 3]), max_size=3))
    shapes = st.tuples(*(st.integers(0, 3) if size is None else st.just(size) for size in shape))
    return ls.Column(dtype, shape), [draw(arrays.arrays(dtype, shapes)) for _ in range(count)]


def unchanged(rows):
    return rows


@settings(max_examples=150)
@given(st.data())
def test_random_schemas_read_back_through_random_chains_of_views(data):
    count = data.draw(st.integers(0, 20))
    drawn = {
        name: data.draw(columns(count)) for name in data.draw(st.sets(st.sampled_from("abc"), min_size=1))
    }
    drawn["id"] = ls.Column("int64"), list(range(count))
    schema, cells = ({name: pair[i] for name, pair in drawn.items()} for i in (0, 1))
    options = {
        "compression": data.draw(st.sampled_from(CODECS)),
        "chunk_rows": data.draw(st.sampled_from([None, 1, 3])),
    }
    with tempfile.TemporaryDirectory() as folder:
        path, cut = (
            Path(folder, "s" + data.draw(st.sampled_from([".zarr", ".h5"]))),
            data.draw(st.integers(0, count)),
        )
        with ls.Writer(path, schema, **options) as writer:
            for i in range(cut):
                writer.append({name: values[i] for name, values in cells.items()})
        write(path, {name: values[cut:] for name, values in cells.items()}, mode="append")
        view, rows = ls.open(path, access=data.draw(st.sampled_from(["auto", "read"]))), np.arange(count)
        assert view.columns == schema
        for step in data.draw(st.lists(st.integers(0, 8), max_size=4)):
            if step < 3:
                mask = arrays.arrays(bool, len(rows))
                numbers = (
                    st.lists(st.integers(-len(rows), len(rows) - 1), max_size=20)
                    if len(rows)
                    else st.just([])
                )
                index = data.draw([st.slices(len(rows)), mask, numbers][step])
                view, rows = view.select(index), rows[index]
            elif step == 3:
                wanted = data.draw(st.lists(st.integers(0, 20)))
                view, rows = view.where("id", wanted), rows[np.isin(rows, wanted)]
            elif step == 4:
                view, rows = (
                    ls.concat([view, ls.open(path).select(slice(0, 7))]),
                    np.append(rows, np.arange(count)[:7]),
                )
            elif step < 7:
                view = view.map(unchanged, batched=step == 5, columns=schema)
            else:
                view = view.load() if step == 7 else pickle.loads(pickle.dumps(view))

        def expected(picked):
            return plain({name: [values[i] for i in picked] for name, values in cells.items()})

        assert plain(view[:]) == expected(rows)
        assert [row["id"] for row in view] == rows.tolist()
        shuffle, memory = (
            data.draw(st.sampled_from([False, True, "exact"])),
            data.draw(st.sampled_from([300, "1GB"])),
        )
        seen = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lumen_store.loader.ordering.FEWEST_RUNS", 0)
            for batch in ls.DataLoader(view, 3, shuffle=shuffle, memory=memory):
                assert plain(batch) == expected(batch["id"])
                seen += batch["id"].tolist()
        assert sorted(seen) == sorted(rows) if shuffle else seen == rows.tolist()


@given(st.integers(0, 1 << 30), st.sampled_from([0.001, 0.2, 0.9]))
def test_a_mask_finds_what_numpy_finds(seed, density):
    rng = np.random.default_rng(seed)
    flags = rng.random(rng.integers(1, 40_000)) < density
    mask, ones = RowMask(np.array_split(flags, 7)), np.flatnonzero(flags)
    runs = np.concatenate(
        [np.arange(start, min(start + 9, len(ones))) for start in rng.integers(0, len(ones) + 1, 4)]
    )
    for positions in (runs, rng.permutation(len(ones)), rng.permutation(len(ones))[:5]):
        assert np.array_equal(mask.lookup(positions), ones[positions])
    cuts = np.append(rng.integers(0, len(flags), 9), len(flags))
    assert np.array_equal(mask.count_below(cuts), np.searchsorted(ones, cuts))


@pytest.fixture
def store(path):
    return ls.open(write(path, numbered(30), chunk_rows=4))


@pytest.mark.parametrize(
    "index", [[3, 1, 1, -1], [], slice(None, None, -4), np.arange(30) % 3 == 0, range(2, 9), np.uint8([2])]
)
def test_indices_act_as_in_numpy(store, index):
    assert store[index]["id"].tolist() == np.arange(30)[index].tolist()
    assert_numbered(store[index])


@pytest.mark.parametrize("index", [30, -31, [0, 30], [True, False], 1.5, [1.0], [[1]], (1, 2), None, 2**70])
def test_a_bad_index_is_an_index_error(store, index):
    with pytest.raises(ls.RowIndexError):
        store[index]


def test_get_and_wrap_forgive_a_row_out_of_range(store):
    assert (store.get(30), store.get(-1)["id"], store[3]["text"]) == (None, 29, "row 3 é")
    assert store.take([-31, 30, 61], mode="wrap")["id"].tolist() == [29, 0, 1]


def test_a_batch_belongs_to_its_caller_and_outlives_the_reader(store):
    batch, view = store[:4], store["x"][:4]
    batch["x"][:] = 0
    assert store[1]["x"][0] == 7
    assert not view.flags.writeable
    store.close()
    assert view[1, 0] == 7
    with pytest.raises(ls.InputError, match="closed"):
        store[0]


@pytest.mark.parametrize(
    "index",
    [
        3,
        -1,
        slice(2, 20, 3),
        (slice(None), 2),
        ([5, 1], [0, 3]),
        (..., 1),
        (..., 2, 1),
        (4, ...),
        (),
        np.array([[1, 2], [3, 3]]),
    ],
    ids=str,
)
def test_a_column_is_indexed_as_an_array(store, index):
    assert np.array_equal(store["x"][index], numbered(30)["x"][index])


def test_views_keep_marks_that_they_do_not_show(path):
    ls.mark_folds(write(path, numbered(30)), 3)
    expected = ls.open(path).fold(1)[1]["id"][:].tolist()
    narrow = ls.open(path, columns=["id"])
    mapped = narrow.map(lambda row: {"id": row["id"]})
    for view in (narrow, ls.open(path).select(columns=["id"]), mapped, mapped.load(), narrow.load()):
        assert plain(view.fold(1)[1][:]) == plain({"id": np.array(expected)})


def test_where_takes_class_names_text_and_times(path):
    schema = {
        "label": ls.Column("int8", classes=["cat", "dog"]),
        "t": ls.Column(str),
        "day": ls.Column("M8[D]"),
        "f": ls.Column("f4"),
    }
    rows = {
        "label": [1, -1, 0],
        "t": ["a", "a\0", "b"],
        "day": ["2024-01-01", "NaT", "2024-01-02"],
        "f": [0.1, np.nan, 2],
    }
    store = ls.open(write(path, rows, schema))
    for column, values, row in [
        ("label", "dog", 0),
        ("label", -1, 1),
        ("t", "a", 0),
        ("day", "2024-01-02", 2),
        ("f", 0.1, 0),
        ("f", np.nan, 1),
    ]:
        assert [one["t"] for one in store.where(column, values)] == [rows["t"][row]]
    for column, value in [("label", "bird"), ("label", 2), ("t", 3), ("f", "2")]:
        with pytest.raises(ls.InputError, match=column):
            store.where(column, value)


def test_random_split_is_disjoint_complete_and_seeded(store):
    parts = [part["id"][:].tolist() for part in store.random_split([0.5, 0.3, 0.2], seed=1)]
    assert (sorted(flat(parts)), list(map(len, parts))) == (list(range(30)), [15, 9, 6])
    assert store.random_split({"a": 0.5, "b": 0.5}, seed=1)["a"]["id"][:].tolist() == parts[0]
    assert store.random_split([0.5, 0.5], seed=2)[0]["id"][:].tolist() != parts[0]
    with pytest.raises(ls.InputError, match="add up to 1.1"):
        store.random_split([0.5, 0.6])


def test_concat_refuses_columns_that_differ():
    first, second = (
        ls.Dataset.from_arrays({"y": [0]}, columns={"y": ls.Column("i8", classes=names)})
        for names in (["a"], None)
    )
    with pytest.raises(ls.InputError, match="'y' is .*'a'.* in dataset 0"):
        ls.concat([first, second])


class Squares(ls.Dataset):
    columns = ("not", "a schema")

    def __len__(self):
        return 10

    def __getitem__(self, i):
        return i, np.full(2, i * i)


def test_a_users_class_gets_the_views_and_the_loader():
    squares = Squares()
    view = ls.concat([squares.select([9, 1]), squares.map(lambda item: (-item[0], item[1]))]).select(
        slice(0, 5)
    )
    assert [item[0] for item in view] == [9, 1, 0, -1, -2]
    assert (squares.get(10), squares.get(-1)[0], repr(squares)) == (None, 9, "<Squares: 10 rows>")
    numbers, values = next(iter(ls.DataLoader(squares, 10, shuffle=True)))
    assert values[:, 0].tolist() == (numbers**2).tolist() != sorted(numbers**2)
    assert list(ls.DataLoader(squares.load(), 4, batcher=len)) == [4, 4, 2]


def test_a_users_take_serves_whole_batches():
    class Batched(Squares):
        def take(self, rows, *, mode="raise"):
            return {"id": np.asarray(rows)}

    assert served(ls.DataLoader(Batched().select([5, 3, 1]), 2)) == [[5, 3], [1]]


def test_collate_stacks_each_kind():
    batch = ls.collate([{"n": i, "t": "ab"[i], "v": np.ones(i), "b": b"\0", "o": None} for i in range(2)])
    assert (batch["n"].tolist(), batch["t"].tolist(), batch["v"].offsets.tolist()) == (
        [0, 1],
        ["a", "b"],
        [0, 0, 1],
    )
    assert (batch["b"].tolist(), batch["o"].tolist()) == ([b"\0"] * 2, [None] * 2)


def test_a_map_must_keep_its_rows_and_its_declaration(store):
    with pytest.raises(ls.InputError, match="as many rows"):
        store.map(lambda batch: {"id": batch["id"][1:]}, batched=True)[:3]
    with pytest.raises(ls.InputError, match="uint8 can't hold -1"):
        store.map(lambda row: {"id": -row["id"]}, columns={"id": ls.Column("u1")})[:3]


def test_a_chain_of_views_keeps_the_streaming_path(path, monkeypatch):
    from lumen_store.storage import codecs

    store = ls.open(write(path, {"id": np.arange(8192)}, chunk_rows=16, compression="zstd"))
    backwards = store.select(np.arange(4096)[::-1])
    view = (
        ls.concat([backwards, store.select(slice(4096, None))]).map(unchanged).select(np.arange(8192) % 7 > 0)
    )
    calls, real = itertools.count(), codecs.decode
    monkeypatch.setattr(codecs, "decode", lambda *call: (next(calls), real(*call)))
    assert len(set(flat(served(ls.DataLoader(view, 8, shuffle=True, memory=80_000))))) == len(view)
    assert 512 <= next(calls) < 530


def test_arrow_and_dask_read_a_dataset(path):
    import pyarrow as pa

    dask = pytest.importorskip("dask.array")
    cells = [np.arange(6 * i).reshape(i, 2, 3) for i in range(30)]
    store = ls.open(
        write(path, {**numbered(30), "deep": cells, "day": np.arange(30).astype("M8[D]")})
    ).select(slice(1, None))
    table = pa.table(store)
    for name in store.columns:
        assert table[name].to_pylist() == [np.asarray(cell).tolist() for cell in store[name]]
    lazy = dask.from_array(store["x"], chunks=(7, 4))
    assert np.array_equal(lazy.sum(axis=0).compute(), numbered(30)["x"][1:].sum(axis=0))
