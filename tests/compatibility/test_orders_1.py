"""The orders, random draws and saved loader states of release 1.0 hold."""

import json
import tarfile

import pytest
from compatibility.make_orders import ARCHIVE, RECORD, SETTINGS, draws, orders, rest, views

RECORDED = json.loads(RECORD.read_text())
pytestmark = pytest.mark.filterwarnings("ignore:memory=.* too small")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", RECORDED)
def test_orders_and_saved_states_hold(folder, suffix, name):
    view = views(folder, suffix)[name]
    for settings in SETTINGS:
        state = RECORDED[name][settings]["state"]
        assert RECORDED[name][settings] == {
            "orders": orders(view, settings),
            "state": state,
            "rest": rest(view, settings, state),
            "rest on two ranks": rest(view, settings, state, rank=1, world_size=2),
        }, settings


# These begin in the second of two joined stores, whose rows release 1.0 gave the draws of the first.
@pytest.mark.parametrize("name", [name for name in RECORDED if name != "jumbled concat"])
def test_a_transform_draws_the_same(folder, suffix, name):
    assert draws(views(folder, suffix)[name]) == RECORDED[name]["draws"]
