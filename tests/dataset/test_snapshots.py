"""Readers keep their snapshot, or raise, whatever writers and other processes do."""

import itertools
import multiprocessing
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from support.stores import CODECS, assert_numbered, numbered, plain, stock_rows, write

import lumen_store as ls
from lumen_store.storage import system


class Store(RuleBasedStateMachine):
    """A store against a dict of lists, with its tags and its open readers."""

    @initialize(suffix=st.sampled_from([".zarr", ".h5"]), codec=st.sampled_from(CODECS))
    def create(self, suffix, codec):
        self.folder = Path(tempfile.mkdtemp())
        self.path, self.codec, self.readers, self.serial = self.folder / f"s{suffix}", codec, [], 0
        self.tags = {}
        self.overwrite(3)

    def teardown(self):
        shutil.rmtree(getattr(self, "folder", ""), ignore_errors=True)

    @property
    def count(self):
        return len(next(iter(self.model.values())))

    @property
    def data_columns(self):
        return [name for name in self.model if name != "fold"]

    def values(self, name, count):
        self.serial += count
        numbers = list(range(self.serial - count, self.serial))
        return [str(n) * (n % 40) for n in numbers] if name in "tu" else numbers

    @precondition(lambda self: not self.tags)
    @rule(count=st.integers(1, 9))
    def overwrite(self, count):
        self.model = {name: self.values(name, count) for name in "xt"}
        self.lives = {name: object() for name in self.model}
        write(self.path, self.model, mode="overwrite", compression=self.codec, chunk_rows=4)

    @rule(count=st.integers(0, 9))
    def append(self, count):
        rows = {name: self.values(name, count) for name in self.data_columns}
        write(self.path, rows, mode="append")
        self.model = {name: cells + rows.get(name, [-1] * count) for name, cells in self.model.items()}

    @rule(name=st.sampled_from("xty"))
    def add(self, name):
        self.model[name], self.lives[name] = self.values(name, self.count), object()
        ls.add_column(self.path, name, self.model[name], overwrite=True, compression=self.codec)

    @precondition(lambda self: self.count > 1)
    @rule(extend=st.booleans())
    def mark(self, extend):
        old = self.model.get("fold", []) if extend and {0, 1} <= set(self.model.get("fold", [])) else []
        ls.mark_folds(self.path, 2, seed=self.serial, extend=bool(old), overwrite=not old)
        self.model["fold"], self.lives["fold"] = ls.open(self.path)["fold"][:].tolist(), object()
        assert set(self.model["fold"]) == {0, 1}
        assert all(before in (-1, after) for before, after in zip(old, self.model["fold"], strict=False))

    @rule(data=st.data())
    def update(self, data):
        name = data.draw(st.sampled_from(self.data_columns))
        rows = data.draw(st.lists(st.integers(0, self.count - 1), min_size=1, max_size=4, unique=True))
        new = dict(zip(rows, self.values(name, len(rows)), strict=True))
        ls.update(self.path, rows, {name: list(new.values())})
        self.model[name] = [new.get(row, cell) for row, cell in enumerate(self.model[name])]
        self.lives[name] = object()

    @precondition(lambda self: self.count > 1)
    @rule(data=st.data())
    def delete(self, data):
        rows = data.draw(st.sets(st.integers(0, self.count - 1), min_size=1, max_size=self.count - 1))
        ls.delete_rows(self.path, list(rows), drop_tags=True)
        self.model = {
            name: [one for row, one in enumerate(cells) if row not in rows]
            for name, cells in self.model.items()
        }
        self.lives, self.tags = {name: object() for name in self.model}, {}

    @rule(names=st.sampled_from(["xy", "yx", "tu", "ut"]))
    def rename(self, names):
        old, new = names
        if old in self.model and new not in self.model:
            ls.rename_column(self.path, old, new)
            self.model = {new if name == old else name: cells for name, cells in self.model.items()}
            self.lives[old], self.lives[new] = object(), object()

    @precondition(lambda self: len(self.data_columns) > 1)
    @rule(data=st.data())
    def drop(self, data):
        ls.drop_column(self.path, name := data.draw(st.sampled_from(list(self.model))))
        del self.model[name], self.lives[name]

    @rule(name=st.sampled_from("abc"))
    def tag_or_drop_the_tag(self, name):
        if self.tags.pop(name, None):
            ls.drop_tag(self.path, name)
        else:
            ls.tag(self.path, name)
            self.tags[name] = dict(self.model)
            self.readers.append((ls.open(self.path, tag=name, access="read"), self.tags[name], None))

    @rule()
    def compact(self):
        ls.compact(self.path)

    @rule(access=st.sampled_from(["auto", "read"]), verify=st.booleans(), touch=st.booleans())
    def reopen(self, access, verify, touch):
        reader = ls.open(self.path, access=access, verify=verify)
        if touch:
            reader[0]
        self.readers.append((reader, dict(self.model), dict(self.lives)))

    @invariant()
    def old_readers_see_their_snapshot_or_raise_for_what_was_replaced(self):
        for reader, model, lives in self.readers[-3:]:
            for name, cells in model.items():
                try:
                    assert reader[name][:].tolist() == cells
                except ls.StoreChangedError:
                    assert not any(model is tagged for tagged in self.tags.values())
                    assert lives is None or self.lives.get(name) is not lives[name]

    @invariant()
    def each_version_equals_its_model(self):
        for tag, model in {None: self.model, **self.tags}.items():
            found = ls.open(self.path, verify=True, tag=tag)[:]
            assert [(name, cells.tolist()) for name, cells in found.items()] == list(model.items())

    @invariant()
    def other_tools_see_the_current_rows(self):
        numbers = {name: cells for name, cells in self.model.items() if name not in "tu"}
        if self.codec in (None, "gzip") or self.path.is_dir():
            assert stock_rows(self.path, numbers) == (numbers, sorted(self.model))


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=25, stateful_step_count=20)


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_readers_are_right_while_another_process_appends_and_marks(path, codec):
    write(path, numbered(10), compression=codec, chunk_rows=8)
    code = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support.stores import ls, numbered, write
for i in range(25):
    write(sys.argv[1], numbered(5, start=10 + 5 * i), mode="append")
    ls.mark_folds(sys.argv[1], 2, overwrite=True)
"""
    first, lengths = ls.open(path, access="read"), set()
    with subprocess.Popen([sys.executable, "-c", code, path]) as writer:
        while writer.poll() is None:
            for reader in (first, ls.open(path, verify=True), ls.open(path)):
                batch = reader.select(columns=["id", "x", "tokens", "text"])[:]
                assert batch["id"].tolist() == list(range(len(reader)))
                assert_numbered(batch)
                lengths.add(len(reader))
    assert (writer.returncode, len(first), len(ls.open(path))) == (0, 10, 135)
    assert all(length % 5 == 0 for length in lengths)


def test_a_pickle_is_small_and_keeps_its_snapshot(path):
    ls.mark_folds(write(path, {"x": np.zeros(1_000_000, "u1")}), 5)
    loader = ls.DataLoader(ls.open(path).fold(0)[0].random_split([0.5, 0.5])[0], 1000, shuffle=True)
    next(iter(loader))
    data = pickle.dumps(loader)
    write(path, {"x": [1]}, mode="append")
    ls.add_column(path, "later", np.ones(1_000_001, "u1"))
    dataset = pickle.loads(data).dataset
    assert (len(data) < 10_000, len(dataset), list(dataset.columns)) == (True, 400_000, ["x", "fold"])
    ls.mark_folds(path, 4, overwrite=True)
    with pytest.raises(ls.StoreChangedError):
        pickle.loads(data)


def epoch(loader):
    loader.set_epoch(0)
    return [plain(batch) for batch in loader]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["threads", "fork", "spawn", "forkserver"])
def test_every_kind_of_worker_gets_the_same_bytes(path, method, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    ls.mark_folds(write(path, numbered(2000), chunk_rows=4, compression={"x": "lz4"}), 3)
    loaders = [
        ls.DataLoader(ls.open(path).fold(0)[0], 50, shuffle=True, seed=0, memory="80kB") for _ in range(3)
    ]
    expected, running = epoch(loaders[0]), iter(loaders[0])
    next(running)
    pool = (
        ThreadPoolExecutor(2)
        if method == "threads"
        else ProcessPoolExecutor(1, multiprocessing.get_context(method))
    )
    with pool:
        assert [[plain(batch) for batch in one] for one in pool.map(list, loaders[1:])] == [expected] * 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_iterator_goes_on_in_a_child_that_was_forked_while_it_prefetched(path):
    write(path, numbered(3000), chunk_rows=4, compression="lz4")
    loader = ls.DataLoader(ls.open(path), 20, shuffle=True, memory="80kB")
    expected = epoch(loader)
    loader.set_epoch(0)
    running = iter(loader)
    for step in range(3):
        next(running)
        child = multiprocessing.get_context("fork").Process(
            target=lambda step=step: sys.exit([plain(batch) for batch in running] != expected[step + 1 :])
        )
        child.start()
        child.join(30)
        child.kill()
        assert child.exitcode == 0


def test_commits_to_another_column_do_not_restart_a_readers_first_read(path, monkeypatch):
    reader = ls.open(write(path, {"x": np.arange(12_000)}, chunk_rows=1))
    # Fewer reads than the column's index of chunks takes, and more than it takes to open an HDF5 file.
    call, reads_between_commits = ("read_ranges", 1) if path.is_dir() else ("read_at", 100)
    read, reads, commits = getattr(system, call), itertools.count(1), []

    def read_between_commits(*arguments):
        if next(reads) % reads_between_commits == 0 and "zarr.json" not in str(arguments[0]):
            assert len(commits) < 30, "The read starts again after each commit."
            with monkeypatch.context() as writing:
                writing.setattr(system, call, read)
                commits.append(ls.add_column(path, "other", np.zeros(12_000, "u1"), overwrite=True))
        return read(*arguments)

    monkeypatch.setattr(system, call, read_between_commits)
    assert reader["x"][-3:].tolist() == [11_997, 11_998, 11_999]
    assert commits
