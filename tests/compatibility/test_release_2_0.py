"""The stores, links, sidecar and adapter of release 2.0 open whole."""

import json
import tarfile

import numpy as np
import pytest
from compatibility.make_release_2_0 import ARCHIVE, contents

import lumen_store as ls


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(ARCHIVE) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["grouped", "timed", "copied"])
def test_stores_keep_their_cells_folds_and_links(folder, name, suffix):
    store = ls.open(folder / (name + suffix), verify=True)
    assert contents(store) == expected(folder, name + suffix)


def test_a_sidecar_opens(folder):
    store = ls.open(folder / "lab.h5", sidecar=folder / "lab-marks.zarr")
    assert contents(store) == expected(folder, "lab-marks.zarr")


def test_an_adapter_gives_what_it_gave(folder):
    adapter = ls.Adapter()
    adapter.load_state_dict(json.loads((folder / "adapter.json").read_text()))
    batch = adapter(ls.open(folder / "grouped.zarr", tag="marked").split("train")[:])
    for name, cells in expected(folder, "adapter").items():
        np.testing.assert_allclose(batch[name], cells, rtol=1e-6)
