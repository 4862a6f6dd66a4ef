"""Stores with tags open whole, and release 1.0's stores take every change."""

import tarfile

import pytest
from compatibility import make_changes, make_stores
from support.stores import contents, plain

import lumen_store as ls


def unpacked(archive, path):
    with tarfile.open(archive) as files:
        files.extractall(path.parent, filter="data")
    return path


@pytest.mark.parametrize("tag", make_changes.VERSIONS)
def test_every_version_is_read(path, tag):
    store = ls.open(unpacked(make_changes.ARCHIVE, path), tag=tag)
    assert {name: cells.tolist() for name, cells in store[:].items()} == make_changes.VERSIONS[tag]
    assert store.columns["label"].classes == ("cat", "dog", "ant")[: 2 if tag == "first" else 3]
    assert ls.verify(path).ok


def test_a_store_of_the_first_release_takes_every_change(path):
    before = contents(unpacked(make_stores.ARCHIVE, path))
    ls.tag(path, "old")
    ls.update(path, [3], {"patch": [make_stores.row(7)["patch"]], "label": "a"})
    ls.rename_column(path, "m/s", "speed")
    ls.compact(path)
    assert contents(path, tag="old") == before
    ls.delete_rows(path, [3], drop_tags=True)
    expected = {name.replace("m/s", "speed"): cells[:3] + cells[4:] for name, cells in before[1].items()}
    assert plain(ls.open(path, verify=True)[:]) == expected
