import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lumen_store as ls
from lumen_store.core.spans import gather_spans


@given(
    st.integers(1, 3).flatmap(
        lambda rank: st.lists(st.tuples(*[st.integers(0, 4)] * rank), min_size=1, max_size=6)
    )
)
def test_pad_and_indexing_equal_a_loop(shapes):
    cells = [np.arange(1, np.prod(shape) + 1, dtype="i2").reshape(shape) for shape in shapes]
    ragged, expected = ls.Ragged.from_list(cells), np.full((len(cells), *np.max(shapes, axis=0)), -1)
    for row, cell in zip(expected, cells, strict=True):
        row[tuple(map(slice, cell.shape))] = cell
    assert np.array_equal(ragged.pad(-1), expected)
    for index in (slice(1, None), slice(None, None, -2), [0, -1, 0], []):
        picked = np.arange(len(cells))[index]
        assert [cell.tolist() for cell in ragged[index]] == [cells[i].tolist() for i in picked]


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 70) | st.integers(0, 40_000)), max_size=8))
def test_gathered_spans_equal_slices(spans):
    values, (starts, lengths) = np.arange(41_000, dtype="u2"), np.array(spans, np.int64).reshape(-1, 2).T
    assert gather_spans(values, starts, lengths)[0].tolist() == [i for a, n in spans for i in range(a, a + n)]


def test_a_pad_value_must_fit():
    with pytest.raises(ls.InputError, match="does not fit uint8"):
        ls.Ragged.from_list([[1], []], dtype="u1").pad(-1)
