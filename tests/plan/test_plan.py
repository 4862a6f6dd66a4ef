import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lumen_store.plan import randomness
from lumen_store.plan.budget import parse_bytes
from lumen_store.plan.order import Batching, Grid, SpreadOrder
from lumen_store.plan.quotas import quotas


@given(st.integers(2, 5000), st.integers(0, 99))
def test_a_computed_permutation_is_one(count, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(randomness, "_SORTED_UP_TO", 0)
        order = randomness.Permutation(count, seed, 0)
    assert sorted(order.stretch(0, count)) == list(range(count))
    assert np.array_equal(order.stretch(count // 2, count), order.stretch(0, count)[count // 2 :])


def test_a_long_permutation_is_pinned_and_has_no_pattern():
    items = randomness.Permutation(10**9, 0, 0).stretch(0, 100_000)
    assert items[:3].tolist() == [303816097, 850908442, 928498775]
    # Pairs of neighbours fall evenly on a 16 x 16 grid, by their high and by their low digits.
    for digits in (items * 16 // 10**9, items % 16):
        counts = np.bincount(digits[::2] * 16 + digits[1::2], minlength=256)
        assert 180 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 340


def test_short_permutations_are_uniform():
    counts = collections.Counter(tuple(randomness.permutation(3, seed)) for seed in range(1200))
    assert len(counts) == 6
    assert min(counts.values()) > 160


def test_each_window_has_a_run_from_every_stretch():
    order = SpreadOrder(np.arange(0, 10_001, 10), Grid(10_000, 500, Batching(50), 1), seed=0, epoch=0)
    for start in range(0, 10_000, 500):
        assert np.bincount(order.window([(start, start + 500)]).positions // 200).tolist() == [10] * 50


@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=12),
    st.lists(st.integers(1, 9), min_size=1, max_size=7),
    st.booleans(),
)
def test_quotas_are_within_one_row_of_ideal(sizes, weights, equal):
    sizes, shares = (
        np.array(sizes),
        np.full(len(weights), 1 / len(weights)) if equal else np.divide(weights, sum(weights)),
    )
    counts = quotas(sizes, shares)
    assert np.array_equal(counts.sum(axis=1), sizes)
    assert (np.abs(counts - np.outer(sizes, shares)) < 1).all()
    assert np.abs(counts.sum(axis=0) - sizes.sum() * shares).max() < (1 if equal else 1.5)


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512_000_000), ("1.5 GiB", 3 << 29), ("64k", 64_000), (99, 99), (1e9, 10**9)]
)
def test_memory_is_bytes_or_text(text, size):
    assert parse_bytes(text) == size
