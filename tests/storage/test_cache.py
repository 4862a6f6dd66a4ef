"""The cache, in front of a local path. A bucket's is tested with the bucket."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import lumen_store as ls
from lumen_store.storage import array, disk, system

X = np.random.default_rng(0).integers(1, 256, (2000, 500), np.uint8)


@pytest.fixture
def slow(tmp_path):
    """Another tool's file, which has no checksums of its own."""
    with h5py.File(tmp_path / "slow.h5", "w") as file:
        file["x"] = X
    return tmp_path / "slow.h5"


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each read that did not go to the cache."""
    counts, read = [], system.read_ranges

    def counting(paths, files, offsets, lengths, *others):
        counts.extend([] if "lumen-store-blocks" in paths[0] else lengths.tolist())
        return read(paths, files, offsets, lengths, *others)

    monkeypatch.setattr(system, "read_ranges", counting)
    return counts


def epoch(store, expected=X):
    loader = ls.DataLoader(store, 100, shuffle=True, memory="1MB", row_key="row")
    assert [np.array_equal(batch["x"], expected[batch["row"]]) for batch in loader] == [True] * 20


def copies(folder):
    return list(folder.rglob("*.blocks"))


@pytest.mark.parametrize("access", ["auto", "direct"])
def test_readers_fill_one_cache_together_and_later_ones_fetch_nothing(slow, tmp_path, fetched, access):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(epoch, [ls.open(slow, cache=tmp_path / "cache", access=access) for _ in range(3)]))
    fetched.clear()
    store = ls.open(slow, cache=tmp_path / "cache", access=access)
    for _ in range(2):
        epoch(store)
    assert not fetched


@pytest.mark.parametrize("damage", ["flipped", "zeroed", "cut", "deleted"])
def test_a_damaged_copy_is_fetched_again(slow, tmp_path, damage):
    store = ls.open(slow, cache=tmp_path / "cache")
    store["x"][:]
    (copy,) = copies(tmp_path)
    data = np.fromfile(copy, np.uint8)
    if damage == "deleted":
        shutil.rmtree(tmp_path / "cache")
    else:
        data[::100_000] ^= 1
        {"flipped": data, "zeroed": data * 0, "cut": data[:300_000]}[damage].tofile(copy)
    epoch(store)
    epoch(ls.open(slow, cache=tmp_path / "cache"))


def test_a_full_disk_costs_only_speed(slow, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk, "write", full)
    epoch(ls.open(slow, cache=tmp_path / "cache"))


def test_a_full_cache_keeps_what_it_has_and_drops_only_its_copies_of_other_stores(slow, tmp_path, fetched):
    options = {"cache": tmp_path / "cache", "cache_size": "700kB"}
    epoch(ls.open(shutil.copy(slow, tmp_path / "other.h5"), **options))
    (other,) = copies(tmp_path)
    (notes := other.with_name("notes.blocks")).write_bytes(b"mine")
    epoch(store := ls.open(slow, **options))
    for _ in range(2):
        fetched.clear()
        for start in range(0, 2000, 10):
            assert np.array_equal(store["x"][start : start + 10], X[start : start + 10])
        assert 0.3 * X.nbytes < sum(fetched) < 0.4 * X.nbytes
    assert notes.exists() and not other.exists()
    assert sum(path.stat().st_blocks * 512 for path in copies(tmp_path)) < 720_000


@pytest.mark.parametrize("name", ["s.zarr", "s.h5"])
def test_a_changed_store_is_never_served_from_its_old_copies(tmp_path, name):
    for x in (X, X[::-1]):
        ls.convert({"x": x[:1500]}, tmp_path / name, overwrite=True)
        assert np.array_equal(ls.open(tmp_path / name, cache=tmp_path / "cache")["x"][:], x[:1500])
        ls.convert({"x": x[1500:]}, tmp_path / name, append=True)
        epoch(ls.open(tmp_path / name, cache=tmp_path / "cache"), x)


def test_a_cache_that_cannot_be_is_refused(slow, tmp_path):
    with pytest.raises(ls.StorageError, match="must be a folder"):
        ls.open(slow, cache=slow)
    with pytest.raises(ls.InputError, match="cache_size='much'"):
        ls.open(slow, cache=tmp_path, cache_size="much")
    with pytest.raises(ls.InputError, match="with cache="):
        ls.open(slow, cache_size="1GB")


def test_the_first_pass_over_a_cold_store_bypasses_the_page_cache_and_the_second_fills_it(
    tmp_path, monkeypatch
):
    ls.convert({"x": X}, tmp_path / "s.zarr")
    monkeypatch.setattr(array, "_LARGE_READ", 1)
    monkeypatch.setattr(array, "_FAST_DISK", 0)
    monkeypatch.setattr(system, "is_cached", lambda path, offsets: False)
    monkeypatch.setattr(system, "direct_alignment", lambda path: 512)
    store, read, ways = ls.open(tmp_path / "s.zarr"), system.read_ranges, []
    monkeypatch.setattr(
        system, "read_ranges", lambda *arguments: ways.append(arguments[-1]) or read(*arguments)
    )
    for is_first in (True, False):
        ways.clear()
        epoch(store)
        assert any(ways) == is_first
