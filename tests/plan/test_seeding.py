"""Rows' generators are seeded in bulk, and draw what NumPy's own seeding gives."""

import pickle

import numpy as np
import pytest

from lumen_store.plan.seeding import row_generators


@pytest.mark.parametrize(("seed", "epoch"), [(0, 0), (7, 3), (1 << 40, 1 << 33), (1 << 200, 1)])
def test_each_row_draws_as_from_its_own_seed_sequence(seed, epoch):
    rows, copies = np.array([[0, 1, 99, (1 << 32) - 1, 1 << 32, 5], [0, 0, 2, 1, 0, 1 << 60]])
    for rng, *key in zip(row_generators(seed, (3, epoch), rows, copies), rows, copies, strict=True):
        expected = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(3, epoch, *key)))
        assert rng.random() == expected.random()
        assert rng.spawn(1)[0].random() == expected.spawn(1)[0].random()
        assert pickle.loads(pickle.dumps(rng)).random() == expected.random()
