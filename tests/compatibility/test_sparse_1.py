"""The first stores with sparse columns open whole, and can still be changed."""

import tarfile

from compatibility.make_sparse import ARCHIVE, COLUMNS, rows
from support.sparse import assert_is

import lumen_store as ls


def assert_rows(path, count):
    assert ls.verify(path).ok
    store = ls.open(path)
    assert store.columns == COLUMNS
    for name, expected in rows(0, count).items():
        assert_is(store[name][:], expected.toarray())


def test_sparse_rows_are_read_and_appended_to(path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(path.parent, filter="data")
    assert_rows(path, 20)
    with ls.Writer(path, mode="append") as writer:
        writer.extend(rows(20, 30))
    assert_rows(path, 30)
