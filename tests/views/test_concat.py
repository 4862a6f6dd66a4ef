import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stores import assert_numbered, flat, numbered, served, write

import lumen_store as ls


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Stores of 50 rows each, whose ids run on, in each way that a column can lie."""
    folder = tmp_path_factory.mktemp("parts")
    ways = [(".zarr", None, 8), (".h5", None, 8), (".zarr", None, 4), (".h5", "lz4", 8), (".zarr", None, 8)]
    return [
        write(folder / f"{i}{suffix}", numbered(50, start=50 * i), compression=codec, chunk_rows=chunk_rows)
        for i, (suffix, codec, chunk_rows) in enumerate(ways)
    ]


@pytest.mark.filterwarnings("ignore:memory=.* too small")
@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.sampled_from(["auto", "read", "memory", "map"])),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([False, True, "exact"]),
    st.sampled_from(["5kB", "1GB"]),
)
def test_joined_parts_stream_their_own_rows_under_their_own_key(parts, chosen, shuffle, memory):
    def opened(number, how):
        store = ls.open(parts[number], access="read" if how == "read" else "auto")
        return (
            store.load()
            if how == "memory"
            else store.map(dict, columns=store.columns)
            if how == "map"
            else store
        )

    joined = ls.concat([opened(*one) for one in chosen], key="part")
    batches = list(ls.DataLoader(joined, 16, shuffle=shuffle, memory=memory, row_key="row"))
    for batch in batches:
        assert_numbered(batch)
        assert np.array_equal(batch["row"], batch["id"] % 50)
    expected = [(part, 50 * number + row) for part, (number, _) in enumerate(chosen) for row in range(50)]
    assert sorted(zip(flat(served(batches, "part")), flat(served(batches)), strict=True)) == expected


def test_a_key_is_a_class_column_that_views_can_use(parts):
    first, second, third = map(ls.open, parts[:3])
    inner = ls.concat({"web": first.select([1, 2]), "code": second.select([3])}, key="source")
    assert inner.columns["source"].classes == ("web", "code")
    assert inner.select(columns=["id"]).where("source", "code")[:]["id"].tolist() == [53]
    other = ls.concat({"web": third.select([]), "code": third.select([0])}, key="source")
    outer = ls.concat([other, inner], key="year").select([3, 0, 1])[:]
    assert [outer[name].tolist() for name in ("id", "source", "year")] == [[53, 100, 1], [1, 1, 0], [1, 0, 1]]


def test_a_key_is_added_to_rows_of_unknown_columns():
    joined = ls.concat([ls.Dataset.from_items([{"a": 1}]), ls.Dataset.from_items([{"a": 2}])], key="part")
    assert list(joined) == [{"a": 1, "part": 0}, {"a": 2, "part": 1}]
    with pytest.raises(ls.InputError, match="rows that are dicts"):
        ls.concat([ls.Dataset.from_items([1])], key="part")[0]


def test_a_key_never_hides_a_column(parts):
    with pytest.raises(ls.InputError, match="key='id' is already a column"):
        ls.concat([ls.open(parts[0])], key="id")


def test_one_column_can_be_read_where_a_part_declares_none():
    arrays = {"x": np.arange(3), "y": np.array([0, 0, 1]), "v": ls.Ragged.from_list([[1], [2, 2], [3]])}
    both = ls.concat([ls.Dataset.from_arrays(arrays), ls.Dataset.from_items([{"x": 9, "y": 1, "v": [4, 4]}])])
    assert both["y"][:].tolist() == [0, 0, 1, 1]
    assert both.where("y", 1)["x"][:].tolist() == [2, 9]
    assert both.pack_sequences("v", 3)[:]["v"].tolist() == [[1, 2, 2], [3, 4, 4]]
    for options in (
        {"sampling": ls.Balanced("y")},
        {"sampling": ls.Weighted(np.ones(4))},
        {"bucket_by": "v"},
        {"batcher": ls.Adapter(x=ls.Field("x"))},
    ):
        assert sorted(next(iter(ls.DataLoader(both, 4, **options)))["x"]) == [0, 1, 2, 9]
    assert set(next(iter(ls.DataLoader(both, 4, sampling=ls.Weighted("y"))))["x"]) == {2, 9}
