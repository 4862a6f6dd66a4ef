"""A flipped bit in an uncompressed chunk is never served, with the compiled core or without it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.stores import write

import lumen_store as ls
from lumen_store import native
from lumen_store.storage.checks import Chunks

ROWS, BAD_ROW = 100, 50
MARKER = np.arange(101, 117, dtype="u1")


@pytest.fixture(autouse=True, params=["core", "numpy"])
def either_path(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(native, "kernels", None)


def flip(path):
    (file,) = (
        one for one in [path, *path.rglob("*")] if one.is_file() and MARKER.tobytes() in one.read_bytes()
    )
    with file.open("r+b") as opened:
        opened.seek(file.read_bytes().index(MARKER.tobytes()))
        opened.write(bytes([MARKER[0] ^ 1]))


def store_of(path, width=16, *, ragged=False):
    cells = np.ones((ROWS, width), "u1")
    cells[BAD_ROW, :16] = MARKER
    return write(path, {"x": ls.Ragged.from_list(list(cells)) if ragged else cells}, chunk_rows=8)


READS = {
    "a row": lambda store: store[BAD_ROW],
    "a slice": lambda store: store["x"][BAD_ROW - 1 : BAD_ROW + 1],
    "all": lambda store: store[:],
    "scattered": lambda store: store["x"][[99, BAD_ROW, 3]],
    "a shuffle": lambda store: list(ls.DataLoader(store, 7, shuffle=True)),
    "joined": lambda store: list(ls.DataLoader(ls.concat([store, store]), 7, shuffle=True)),
    "packed": lambda store: store.pack_sequences("x", 5, separator=0)[:],
}


@pytest.mark.parametrize("access", ["auto", "read"])
@pytest.mark.parametrize("kind", ["narrow", "wide", "ragged"])
def test_no_way_of_reading_serves_a_damaged_chunk(path, access, kind):
    flip(store_of(path, 40_000 if kind == "wide" else 16, ragged=kind == "ragged"))
    store = ls.open(path, access=access)
    reads = READS | ({"part": lambda store: store["x"][BAD_ROW, :4]} if kind == "wide" else {})
    for read in reads.values():
        with pytest.raises(ls.CorruptStoreError, match="column 'x'.*checksum mismatch"):
            read(store)


def test_a_set_of_files_names_the_damaged_one(path):
    good = store_of(path.with_stem("good"))
    flip(store_of(path))
    with pytest.raises(ls.CorruptStoreError, match=f"{path.name}: column 'x', rows 48-55"):
        list(ls.DataLoader(ls.open([good, path]), 7, shuffle=True))


@pytest.mark.parametrize("access", ["auto", "read"])
def test_other_chunks_are_served_and_verify_false_serves_all(path, access):
    flip(store_of(path))
    assert ls.open(path, access=access)["x"][[0, 47, 56, 99]].sum() == 64
    assert ls.open(path, access=access, verify=False)["x"][BAD_ROW][0] == MARKER[0] ^ 1


@pytest.mark.parametrize("access", ["auto", "read"])
def test_a_reader_checks_a_chunk_once_unless_told_to_verify(path, access, monkeypatch):
    store_of(path)
    default, verifying = ls.open(path, access=access), ls.open(path, access=access, verify=True)
    assert np.array_equal(default["x"][:], verifying["x"][:])
    flip(path)
    with pytest.raises(ls.CorruptStoreError):
        verifying[BAD_ROW]
    monkeypatch.delattr(Chunks, "first_damaged")
    assert sum(len(batch["x"]) for batch in ls.DataLoader(default, 7, shuffle=True)) == ROWS


def test_a_variable_turns_the_core_off():
    code = "from lumen_store import native; print(native.kernels, native.description)"
    said = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"LUMEN_STORE_NO_NATIVE": "1"}
    )
    assert said.startswith(b"None NumPy, since LUMEN_STORE_NO_NATIVE")
