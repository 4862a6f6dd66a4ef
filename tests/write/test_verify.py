import random
import re

import numpy as np
import pytest
from support.stores import chunk_place, contents, files_of, flip, numbered, write

import lumen_store as ls


@pytest.mark.parametrize("codec", [None, "lz4"])
def test_a_flipped_bit_is_named_by_column_and_rows(path, codec):
    write(path, numbered(30), chunk_rows=4, compression=codec)
    for chunk in (2, 3, 7):
        flip(*chunk_place(path, "x", chunk)[:2])
    report = ls.verify(path)
    assert [(one.column, one.rows) for one in report.damage] == [("x", range(8, 16)), ("x", range(28, 30))]
    assert "column 'x', rows 8-15: checksum mismatch" in str(report)
    store = ls.open(path, verify=codec is None)
    with pytest.raises(ls.CorruptStoreError, match="column 'x', rows 8-11: checksum mismatch"):
        store[9]
    assert store[20]["x"][0] == 140
    with pytest.raises(ls.CorruptStoreError, match="rows 28-29"):
        ls.Writer(path, mode="append")


def test_damage_to_variable_cells_is_given_in_rows(path):
    write(path, {"t": ["x" * 100] * 30}, chunk_rows=2)
    flip(*chunk_place(path, "t", 1, "values")[:2])
    assert [one.rows for one in ls.verify(path).damage] == [range(5, 11)]


def test_wild_offsets_raise_and_never_leave_the_map(path):
    file, offset, _ = chunk_place(write(path, numbered(30), chunk_rows=4), "tokens", 1, "offsets")
    flip(file, offset + 5)
    with pytest.raises(ls.CorruptStoreError, match="offsets"):
        ls.open(path)[:]


@pytest.mark.parametrize("access", ["mmap", "read", "direct"])
def test_a_truncated_file_is_an_error_and_not_zeros_or_a_crash(path, access):
    write(path, {"x": np.ones((4000, 100))})
    early = ls.open(path, access=access)
    file, offset, _ = chunk_place(path, "x", 3)
    file.write_bytes(file.read_bytes()[: offset + 10])
    for read in (lambda: early[-1], lambda: ls.open(path, access=access)[-1]):
        with pytest.raises(ls.CorruptStoreError, match=re.escape(path.name)):
            read()


def damaged_versions(data, rng):
    yield None
    for size in {0, 1, len(data) // 2, len(data) - 1}:
        yield data[:size]
    filled = [i for i, byte in enumerate(data) if byte not in (0, 255)]
    count = 300 if data.startswith(b"\x89HDF") else 8
    for i in {*rng.sample(filled, min(count, len(filled))), *rng.sample(range(len(data)), count // 4)}:
        yield data[:i] + bytes([data[i] ^ 1 << rng.randrange(8)]) + data[i + 1 :]


def test_damage_to_any_file_is_reported_or_harmless(path):
    rows = numbered(11)
    write(
        path,
        {"x": rows["x"], "text": rows["text"]},
        chunk_rows=4,
        compression={"text": "zstd"},
        attrs={"a": 1},
    )
    ls.mark_split(path, {"train": 0.5, "test": 0.5})
    expected, rng, reported = contents(path), random.Random(0), 0
    for file in files_of(path):
        data = file.read_bytes()
        for version in damaged_versions(data, rng):
            file.unlink() if version is None else file.write_bytes(version)
            try:
                ok = ls.verify(path).ok
            except (ls.FormatError, ls.NotFoundError):
                ok = False
            try:
                assert contents(path, verify=True) in (expected, None)
            except ls.LumenStoreError:
                assert not ok
            reported += not ok
        file.write_bytes(data)
    assert reported > 100
