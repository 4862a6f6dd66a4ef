"""Every way of reading gives what NumPy gives."""

import errno
import os
import subprocess
import sys
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import CODECS, assert_numbered, numbered, write

import lumen_store as ls
from lumen_store.core.sizes import SIZES
from lumen_store.dataset.base import node_of
from lumen_store.engine.reading import take
from lumen_store.storage import codecs, mapped, system
from lumen_store.storage.context import ReadContext

ROWS = 2500


@pytest.fixture(scope="module", params=[(s, c) for s in (".zarr", ".h5") for c in CODECS], ids=str)
def store(request, tmp_path_factory):
    suffix, codec = request.param
    path = tmp_path_factory.mktemp("engine") / f"store{suffix}"
    with mock.patch.object(SIZES, "shard_bytes", 1 << 16):
        return write(path, numbered(ROWS, width=131), chunk_rows=8, compression=codec)


picks = st.lists(st.tuples(st.integers(0, ROWS - 1), st.integers(0, 300), st.integers(1, 4)), max_size=6)


@settings(max_examples=25)
@given(picks, st.sampled_from(["auto", "mmap", "read", "direct"]), st.booleans(), st.booleans())
def test_any_rows_read_back_under_any_access(store, picks, access, verify, ordered):
    rows = [row for start, count, step in picks for row in range(start, min(start + count, ROWS), step)]
    rows = np.array(sorted(set(rows)) if ordered else rows, np.int64)
    reader = ls.open(store, access=access, verify=verify)
    for batch in (reader[rows], take(node_of(reader), rows, None, ReadContext(slab_bytes=5000))):
        assert batch["id"].tolist() == rows.tolist()
        assert np.array_equal(batch["x"], rows[:, None] * 7 + np.arange(131))
        assert_numbered(batch)


@pytest.mark.parametrize("access", ["read", "direct"])
def test_a_read_may_span_more_files_than_are_opened_at_once(store, access, monkeypatch):
    monkeypatch.setattr(system, "files_at_once", lambda: 3)
    rows = np.random.default_rng(0).permutation(ROWS)[:400]
    batch = ls.open(store, access=access)[rows]
    assert np.array_equal(batch["x"], rows[:, None] * 7 + np.arange(131))
    assert_numbered(batch)


@pytest.mark.parametrize("access", ["auto", "read", "direct"])
def test_wide_rows_come_in_the_order_asked(path, access):
    x = np.random.default_rng(0).integers(0, 255, (21, 40_001), "u1")
    rows = [20, 3, 3, 4, 5, 0, 19, 7, 6]
    assert np.array_equal(ls.open(write(path, {"x": x}), access=access)[rows]["x"], x[rows])


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_other_systems_read_the_same(path, platform):
    write(path, numbered(300, width=3000), chunk_rows=2)
    rows = np.arange(0, 300, 3)
    readers = [ls.open(path, access=access) for access in ("mmap", "read", "direct")]
    with mock.patch.object(system, "sys", mock.Mock(platform=platform)):
        for reader in readers:
            assert np.array_equal(reader[rows]["x"], numbered(300, width=3000)["x"][rows])


@pytest.mark.parametrize("missing", ["batches", "direct", "maps"])
def test_reads_go_on_without_a_feature_of_the_system(path, missing, monkeypatch):
    write(path, numbered(300, width=3000), chunk_rows=2)
    real = os.open

    def no_direct(name, flags, *rest, **more):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "no direct reads")
        return real(name, flags, *rest, **more)

    if missing == "batches":
        monkeypatch.setattr(system.linux, "_CALLS", None)
    elif missing == "direct":
        monkeypatch.setattr(os, "open", no_direct)
    else:
        monkeypatch.setattr(SIZES, "most_maps", 0)
    for access in ("auto", "direct"):
        assert_numbered(ls.open(path, access=access)[::3])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has asynchronous reads")
@pytest.mark.parametrize("access", ["read", "direct"])
def test_scattered_rows_are_read_asynchronously_and_not_one_by_one(path, access, monkeypatch):
    x = np.random.default_rng(0).integers(0, 255, (200, 8192), "u1")
    column = ls.open(write(path, {"x": x}), access=access, verify=False)["x"]
    column[0]  # Loads the layout.
    lengths, real = [], system.read_at
    monkeypatch.setattr(system, "read_at", lambda *call: (lengths.append(len(call[1])), real(*call))[1])
    assert np.array_equal(column[::4], x[::4])
    assert lengths == []


def test_auto_reads_past_the_cache_only_what_will_not_fit(path, monkeypatch):
    write(path, {"x": np.ones((4000, 1000), "u1"), "y": np.arange(4000)})
    seen, real = [], system.read_ranges
    monkeypatch.setattr(system, "read_ranges", lambda *call: (seen.append(call[-1]), real(*call))[1])
    monkeypatch.setattr(system, "direct_alignment", lambda _: 4096)
    for memory, column, direct in [(1 << 30, "x", False), (1 << 20, "x", True), (1 << 20, "y", False)]:
        monkeypatch.setattr(system, "memory_limit", lambda memory=memory: memory)
        seen.clear()
        ls.open(path)[column][::2]
        assert any(seen) == direct


def test_a_containers_limit_counts(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/jobs/one\n4:memory:/old\n3:cpu:/other\n",
        "sys/fs/cgroup/jobs/one/memory.max": "max\n",
        "sys/fs/cgroup/jobs/memory.max": "2000\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "3000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.linux.container_limits(tmp_path) == [2000, 3000]


def test_a_thousand_columns_need_few_descriptors(path):
    code = """
import resource, sys, numpy as np, lumen_store as ls
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
with ls.Writer(sys.argv[1]) as writer:
    writer.extend({f"c{i}": np.arange(50) + i for i in range(1000)})
for access in ("mmap", "read"):
    batch = next(iter(ls.DataLoader(ls.open(sys.argv[1], access=access), 50, shuffle=True)))
    print(int(batch["c999"].sum() - batch["c0"].sum()))
"""
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert result.stdout.split() == ["49950"] * 2, result.stderr


@pytest.mark.parametrize("codec", ["blosc", "zstd", "gzip", "zlib"])
def test_a_chunk_of_the_wrong_size_or_cut_short_is_refused(codec):
    data = np.arange(4096, dtype="u2").view("u1")
    stored = np.frombuffer(codecs.encode(codec, data, 2), "u1")
    codecs.decode(codec, stored, out := np.empty_like(data))
    assert np.array_equal(out, data)
    for broken, size in [
        (stored, len(data) + 2),
        (stored, len(data) - 2),
        (stored[:-9], len(data)),
        (stored[:3], 9),
    ]:
        with pytest.raises(ValueError, match="size|broken|frame"):
            codecs.decode(codec, broken, np.empty(size, "u1"))


def test_a_zstd_frame_with_no_size_must_fill_its_chunk():
    # The magic, a header with no size, and one raw last block.
    frame = np.frombuffer(b"\x28\xb5\x2f\xfd\x00\x00" + (5 << 3 | 1).to_bytes(3, "little") + b"hello", "u1")
    codecs.decode("zstd", frame, out := np.empty(5, "u1"))
    assert out.tobytes() == b"hello"
    for size in (4, 6):
        with pytest.raises(ValueError, match="size|broken"):
            codecs.decode("zstd", frame, np.empty(size, "u1"))


def test_a_bomb_is_not_unpacked():
    with pytest.raises(ValueError, match="wrong size"):
        codecs.decode("zlib", np.frombuffer(zlib.compress(bytes(50 << 20)), "u1"), np.empty(100, "u1"))


def test_the_checksum_is_crc32c():
    assert codecs.checksum(b"123456789") == 0xE3069283


@pytest.mark.parametrize("row_bytes", [24, 3072, 40_001, 40_960])
@pytest.mark.parametrize("count", [3, 3000])
def test_each_way_to_gather_from_a_map_gives_the_rows(path, row_bytes, count):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 256, (1100, row_bytes), np.uint8)
    store = ls.open(write(path, {"x": cells, "y": np.arange(1100)}, chunk_rows=1), access="mmap")
    rows = rng.integers(0, 1100, count)
    assert np.array_equal(store[rows]["x"], cells[rows])


@pytest.mark.parametrize("size", [3072, 150_528])
@pytest.mark.parametrize("place", [1, 2], ids=["between the maps", "after them"])
def test_rows_are_the_same_wherever_their_batch_lies(size, place):
    memory = np.random.default_rng(0).integers(0, 256, (4, 40, size), np.uint8)
    sources = memory[0], memory[3 - place]
    joined, _ = mapped.MappedArray.joined([mapped.MappedArray.around(one, 8) for one in sources])
    allocator = mock.Mock(allocate=lambda count: memory[place].reshape(-1)[:count])
    rows = np.random.default_rng(0).permutation(80)[:40]
    taken = joined.take_at(joined.places(rows), ReadContext(memory=allocator))
    assert np.shares_memory(taken, memory[place])
    assert np.array_equal(taken, np.concatenate(sources)[rows])
    joined.copy(np.array([55, 30]), np.array([75, 50]), memory[place].reshape(-1))
    assert np.array_equal(memory[place], np.concatenate(sources)[np.r_[55:75, 30:50]])


def test_wide_rows_are_the_same_through_appended_shards(path, sizes):
    sizes.shard_bytes = 1 << 19
    rows = np.random.default_rng(0).integers(0, 256, (30, 224, 224, 3), np.uint8)
    for half in (rows[:15], rows[15:]):
        write(path, {"x": half, "y": half[:, 0]}, mode="append" if path.exists() else "create")
    order = np.random.default_rng(0).permutation(30)
    assert np.array_equal(ls.open(path, access="mmap")["x"][order], rows[order])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells what is cached")
def test_cached_bytes_are_found_without_the_flags_that_condas_python_lacks(tmp_path, monkeypatch):
    monkeypatch.delattr("os.RWF_NOWAIT", raising=False)
    (file := tmp_path / "bytes").write_bytes(bytes(10_000))
    assert system.is_cached(str(file), [0, 9_999])
    assert not system.is_cached(str(file), [0, 10_000])
