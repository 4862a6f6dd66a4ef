"""The seed of a loader that was given none."""

import itertools
import json

import numpy as np
import pytest
from support.stores import served, write

import lumen_store as ls

_FIRST_IDS = itertools.count(10**6, 100)


@pytest.fixture
def rows():
    """Data that no other test has, so that no loader of theirs is an equal one."""
    return ls.Dataset.from_arrays({"id": next(_FIRST_IDS) + np.arange(40)})


def shuffled(rows, **options):
    return ls.DataLoader(rows, 5, shuffle=True, **options)


def draw(row, rng):
    return {"id": rng.random()}


def test_each_new_equal_loader_takes_the_next_seed(rows):
    shuffled(rows).state_dict()
    served(ls.DataLoader(rows, 7, shuffle=True))
    orders = [served(shuffled(rows)) for _ in range(3)]
    assert orders == [served(shuffled(rows, seed=seed)) for seed in range(3)]
    assert orders[0] != orders[1]


def test_a_store_that_is_opened_anew_and_corrected_between_epochs_is_still_shuffled_anew(tmp_path):
    path, orders = write(tmp_path / "s.zarr", {"id": np.arange(40), "guess": np.zeros(40)}), []
    for epoch in range(2):
        ls.update(path, [0], {"guess": epoch})
        orders.append(served(shuffled(ls.open(path))))
    assert orders[0] != orders[1]
    half = ls.open(path).select(slice(20))
    served(shuffled(ls.open(path).select(slice(20, None))))
    assert served(shuffled(half)) == served(shuffled(half, seed=0))


def test_new_loaders_draw_anew_also_without_shuffling(rows):
    assert served(ls.DataLoader(rows, 5, transform=draw)) != served(ls.DataLoader(rows, 5, transform=draw))


def test_set_epoch_before_the_first_batch_means_seed_0_and_later_keeps_the_seed(rows):
    once, twice = shuffled(rows, seed=0), shuffled(rows, seed=2)
    for epoch in range(2):
        anew = shuffled(rows)
        anew.set_epoch(epoch)
        assert served(anew) == served(once)
    third = shuffled(rows)
    first = served(third)
    third.set_epoch(0)
    assert served(third) == first == served(twice)


def test_a_state_holds_the_seed_and_later_loaders_go_on_from_it(rows):
    unbroken = shuffled(rows, seed=4)
    batches = iter(unbroken)
    next(batches)
    resumed = shuffled(rows)
    resumed.load_state_dict(json.loads(json.dumps(unbroken.state_dict())))
    assert served(resumed) == served(batches)
    assert served(shuffled(rows)) == served(shuffled(rows, seed=5))


def test_a_rank_that_would_repeat_an_only_epoch_is_refused_until_it_names_an_epoch_or_a_seed(rows):
    def rank(**options):
        return shuffled(rows, rank=1, world_size=2, **options)

    next(iter(rank()))
    first = served(rank())
    with pytest.raises(ls.InputError, match="set_epoch.*seed=0"):
        served(rank())
    assert served(rank(seed=0)) == first
    told = rank()
    told.set_epoch(1)
    assert served(told) != first


def test_a_rank_may_start_again_after_a_run_of_several_epochs(rows):
    def run():
        loader = shuffled(rows, rank=0, world_size=2)
        return [served(loader), served(loader)]

    assert run() == run()


@pytest.mark.parametrize("argument", ["transform", "batch_transform"])
def test_a_rank_may_validate_with_new_loaders_unless_they_draw(rows, argument):
    def epoch(function):
        return served(ls.DataLoader(rows, 5, rank=0, world_size=2, **{argument: function}))

    assert epoch(lambda given, _: given) == epoch(lambda given, _: given)
    with pytest.raises(ls.InputError, match="set_epoch"):
        epoch(draw)
