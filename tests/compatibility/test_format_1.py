"""Stores that the first release wrote open whole, and can still be changed."""

import tarfile

import pytest
from compatibility.make_stores import ARCHIVE, COLUMNS, append, row
from support.stores import plain

import lumen_store as ls

MARKS = {
    "split": "220011000000110000220.....",
    "fold": "..11..221122..0000..2.....",
    "runs": "..00..001111..0011..0.....",
    "ordered": "..00..000011..1111..1.....",
}


@pytest.fixture
def old(path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(path.parent, filter="data")
    return path


def assert_rows(path, count):
    assert ls.verify(path).ok
    expected = {name: [row(i)[name] for i in range(count)] for name in COLUMNS}
    assert plain(ls.open(path, columns=COLUMNS)[:]) == plain(expected)


def test_every_column_mark_and_attribute_is_read(old):
    assert_rows(old, 26)
    store = ls.open(old, sidecar=old.with_stem("sidecar"))
    assert {name: store.columns[name] for name in COLUMNS} == COLUMNS
    assert (store.attrs, store[25]["score"], store.bounds("patch").max_shape) == (
        {"note": ["é", 1]},
        12.5,
        (2, 2, 2),
    )
    assert {name: "".join("." if mark < 0 else str(mark) for mark in store[name]) for name in MARKS} == MARKS
    with pytest.warns(ls.LumenStoreWarning, match="5 rows were appended"):
        assert len(store.folds()) == 3


def test_rows_can_be_appended_and_marks_extended(old):
    append(ls.Writer(old, mode="append"), range(26, 40))
    ls.mark_split(old, {"train": 0.8, "test": 0.2}, extend=True)
    ls.mark_split(old, {"train": 0.75, "valid": 0.25}, within="train", extend=True)
    ls.mark_folds(old, extend=True)
    assert_rows(old, 40)
    assert not ls.audit(old).straddling
