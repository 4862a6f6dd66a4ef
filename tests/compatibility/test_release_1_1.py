"""The stores, marks, sidecars and adapter of release 1.1 open whole, and go on."""

import json
import tarfile

import numpy as np
import pytest
from compatibility.make_release_1_1 import ARCHIVE, values, visits

import lumen_store as ls


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(ARCHIVE) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["plain", "grouped", "timed", "official"])
def test_marks_are_served_and_extended_and_no_old_row_moves(folder, name, suffix):
    path = folder / (name + suffix)
    store = ls.open(path, verify=True)
    assert values(store) == expected(folder, path.name)
    assert len(store.split("test")) and ls.audit(path).ok
    folds = [mark for mark, record in store.describe()["marks"].items() if record["kind"] == "fold"]
    assert all(store.folds(name=mark) for mark in folds)
    ls.convert(visits(120, 150), path, label="label", append=True)
    ls.mark_split(path, {"train": 0.8, "test": 0.2} if name == "official" else None, extend=True)
    for mark in folds:
        ls.mark_folds(path, name=mark, extend=True)
    grown = ls.open(path)
    assert values(grown.select(slice(120))) == expected(folder, path.name)
    assert (grown["split"][120:] >= 0).all() and ls.audit(path).ok


def test_old_marks_give_the_store_its_links(folder, suffix):
    assert ls.open(folder / f"grouped{suffix}", tag="marked").describe()["links"]["groups"] == ["patient"]
    ls.drop_column(path := folder / f"timed{suffix}", "fold")
    ls.drop_column(path, "split")
    assert ls.open(path).describe()["links"] == {"groups": [], "orders": {"time": "2h"}}


def test_old_folds_that_leak_open_but_are_served_only_on_request(folder, suffix):
    path = folder / f"leaking{suffix}"
    assert values(ls.open(path)) == expected(folder, path.name)
    with pytest.raises(ls.InputError, match=r"mark_folds\(path, name='fold', extend=True, order_by=False\)"):
        ls.open(path).folds()
    ls.mark_folds(path, name="fold", extend=True, order_by=False)
    assert len(ls.open(path).folds()) == 3 and values(ls.open(path)) == expected(folder, path.name)


@pytest.mark.parametrize(
    ("data", "sidecar"), [("lab.h5", "lab-marks.zarr"), ("official.zarr", "official-marks.h5")]
)
def test_sidecars_open(folder, data, sidecar):
    store = ls.open(folder / data, sidecar=folder / sidecar)
    assert values(store) == expected(folder, sidecar) and len(store.folds()) == 3


def test_a_saved_adapter_gives_what_it_gave(folder):
    adapter = ls.Adapter()
    adapter.load_state_dict(json.loads((folder / "adapter.json").read_text()))
    found = adapter(ls.open(folder / "grouped.zarr").split("train")[:])
    assert found.keys() == {"x", "y"}
    assert all(np.allclose(found[name], cells) for name, cells in expected(folder, "adapter").items())
