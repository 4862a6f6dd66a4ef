import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stores import write

import lumen_store as ls
from lumen_store.storage import system

LENGTHS = np.random.default_rng(0).choice([0, 1, 5, 40, 700], 200)
TOKENS = ls.Ragged(np.arange(LENGTHS.sum(), dtype=np.int32), np.append(0, LENGTHS.cumsum()))


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("packing"), {"tokens": TOKENS, "id": np.arange(200)}
    ls.mark_folds(write(folder / "s.zarr", columns, chunk_rows=4), 3)
    zarr, memory = ls.open(folder / "s.zarr"), ls.Dataset.from_arrays(columns)
    hdf5 = ls.open(write(folder / "s.h5", columns, chunk_rows=4, compression="lz4"))
    order = np.random.default_rng(1).integers(0, 200, 150)
    return {
        "zarr": zarr,
        "hdf5": hdf5,
        "fold": ls.open(folder / "s.zarr", access="read").fold(1)[0],
        "shuffled": hdf5.select(order),
        "joined": ls.concat([memory, zarr.select(columns=list(columns)), hdf5]).select(order * 3),
        "mapped": zarr.map(lambda row: {"tokens": row["tokens"][::-1]}),
        "fixed": ls.Dataset.from_arrays({"tokens": TOKENS.values[:700].reshape(-1, 7)}),
        "empty": zarr.select([]),
    }


@pytest.mark.filterwarnings("ignore:memory=.* too small")
@given(
    st.data(),
    st.sampled_from([1, 3, 64, 1000]),
    st.sampled_from([None, -1]),
    st.sampled_from(["20kB", "1GB"]),
)
def test_packed_rows_are_the_joined_cells_cut_up(views, data, length, separator, memory):
    view = views[data.draw(st.sampled_from(list(views)))]
    joined = [token for row in view for token in [*row["tokens"].tolist(), separator] if token is not None]
    expected = np.array(joined[: len(joined) // length * length], np.int32).reshape(-1, length)
    packed = view.pack_sequences("tokens", length, separator=separator)
    assert packed.columns == {"tokens": ls.Column("int32", (length,))}
    assert np.array_equal(packed[:]["tokens"], expected)
    assert np.array_equal(ls.concat([packed, packed])[::-3]["tokens"], np.vstack([expected, expected])[::-3])
    batches = list(ls.DataLoader(packed, 1 + 500 // length, shuffle=True, memory=memory, row_key="row"))
    assert all(np.array_equal(batch["tokens"], expected[batch["row"]]) for batch in batches)
    assert sorted(row for batch in batches for row in batch["row"]) == list(range(len(expected)))


def test_only_the_served_part_of_a_long_cell_is_read(path, monkeypatch):
    write(path, {"tokens": ls.Ragged.from_list([np.arange(2_000_000, dtype="i4"), [1]], dtype="i4")})
    packed = ls.open(path, access="read", verify=False).pack_sequences("tokens", 1024, separator=0)
    packed[0]
    sizes, read = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (sizes.append(call[3].sum()), read(*call))[1])
    assert packed[1000]["tokens"][0] == 1_024_000
    assert sum(sizes) < 20_000


def test_a_packed_view_pickles_adapts_mixes_and_keeps_states_apart(views):
    web, code = (views[name].pack_sequences("tokens", 16, separator=-1) for name in ("zarr", "fold"))
    assert np.array_equal(pickle.loads(pickle.dumps(web))[7]["tokens"], web[7]["tokens"])
    assert (web.bounds("tokens").min, web.bounds("tokens").max) == (-1, LENGTHS.sum() - 1)
    both = ls.concat({"web": web, "code": code}, key="source")
    adapter = ls.Adapter(x=ls.Field("tokens", dtype="int64"), source=ls.Field("source"))
    sampling = ls.Balanced("source", shares={"web": 0.7, "code": 0.3}, epoch_rows=100)
    (batch,) = ls.DataLoader(both, 100, sampling=sampling, batcher=adapter)
    assert (batch["x"].shape, batch["source"].sum()) == ((100, 16), 30)
    with pytest.raises(ls.InputError, match="fingerprint"):
        other = views["zarr"].pack_sequences("tokens", 16, separator=0)
        ls.DataLoader(other).load_state_dict(ls.DataLoader(web).state_dict())


def test_misuse_is_explained(views):
    store, sizes = views["zarr"], iter(range(1000))
    restless = store.map(lambda _: {"tokens": np.zeros(next(sizes), "i4")})
    for call, message in [
        (lambda: ls.Dataset.from_arrays({"text": ["a"]}).pack_sequences("text", 4), "Tokenise"),
        (lambda: store.pack_sequences("id", 4), "cells of one axis"),
        (lambda: store.pack_sequences("tokens", 0), "length=0"),
        (lambda: store.pack_sequences("tokens", 4, separator=2**40), "separator="),
        (lambda: store.pack_sequences("tokens", 4).fold(0), "Select first"),
        (lambda: restless.pack_sequences("tokens", 4)[0], "same result each time"),
    ]:
        with pytest.raises(ls.InputError, match=message):
            call()
