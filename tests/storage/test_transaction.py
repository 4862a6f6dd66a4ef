"""After a failure at any call, the store is exactly the old one or exactly the new one."""

import errno
import os
import random
import shutil
import subprocess
import sys
import warnings
from contextlib import closing

import h5py
import numpy as np
import pytest
import zarr
from support.faults import PowerLoss, intercepted, killed_at
from support.stores import contents, files_of, flip, numbered, plain, write

import lumen_store as ls
from lumen_store.storage import journal
from lumen_store.storage.transaction import Transaction

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

OLD_ROWS = 13  # Two rows a chunk, four chunks a shard: an append finishes a chunk, and then its shard.


def rows(start, count):
    ids = np.arange(start, start + count)
    return {"id": ids, "x": np.outer(ids, [1, 2]).astype("i4")}


OPERATIONS = {
    "create": lambda path: write(path, rows(0, 5)),
    "append": lambda path: write(path, rows(OLD_ROWS, 6), mode="append", attrs={"note": "more"}),
    "add": lambda path: ls.add_column(path, "text", np.array(["a", "", "bc"]), rows=[5, 0, 9]),
    "replace": lambda path: ls.add_column(path, "x", np.arange(OLD_ROWS) / 2, overwrite=True),
    "mark": lambda path: ls.mark_folds(path, 3),
    "overwrite": lambda path: write(path, {"x": np.arange(3.0), "y": np.arange(3)}, mode="overwrite"),
    "convert": lambda path: ls.convert(rows(0, 3), path),
    "convert over": lambda path: ls.convert({"x": np.arange(3.0), "y": np.arange(3)}, path, overwrite=True),
    "convert onto": lambda path: ls.convert(rows(OLD_ROWS, 2), path, append=True),
    "update": lambda path: ls.update(path, [7], {"x": [[-1, -2]]}),
    "delete": lambda path: ls.delete_rows(path, range(2, OLD_ROWS)),
    "rename": lambda path: ls.rename_column(path, "id", "key"),
    "drop": lambda path: ls.drop_column(path, "id"),
    "tag": lambda path: ls.tag(path, "v1"),
    "tagged update": lambda path: ls.update(path, [7], {"x": [[-1, -2]]}),
    "tagged rename": lambda path: ls.rename_column(path, "id", "key"),
    "replaced, drop tag": lambda path: ls.drop_tag(path, "v0"),
    "replaced, compact": ls.compact,
}
CREATING = ("create", "convert")


class Scene:
    def __init__(self, folder, suffix, name):
        self.name, self.run, self.suffix, self.folder = name, OPERATIONS[name], suffix, folder
        (folder / "old").mkdir()
        if name not in CREATING:
            old = write(
                folder / f"old/store{suffix}", rows(0, OLD_ROWS), chunk_rows=2, compression={"x": "zstd"}
            )
        if name.startswith(("tagged", "replaced")):
            ls.tag(old, "v0")
        if name.startswith("replaced"):
            write(old, rows(OLD_ROWS, 1), mode="append")
            ls.drop_column(old, "id")
        path = self.fresh()
        self.old, calls = self.state(path), []
        with intercepted(lambda number, name, real, arguments: (calls.append(name), real(*arguments))):
            self.run(path)
        self.new, self.calls = self.state(path), calls
        assert self.new != self.old

    @staticmethod
    def state(path):
        if not path.exists():
            return None
        with ls.open(path, verify=True) as store:
            versions = {None: store} | {
                tag: ls.open(path, tag=tag, verify=True) for tag in store._node.table.tags
            }
            commit = store._node.table.manifests[0].commit  # A compaction changes nothing else.
            return commit, {
                tag: (dict(one.columns), plain(one[:]), dict(one.attrs)) for tag, one in versions.items()
            }

    def fresh(self):
        shutil.rmtree(self.folder / "now", ignore_errors=True)
        shutil.copytree(self.folder / "old", self.folder / "now")
        return self.folder / f"now/store{self.suffix}"

    def check(self, path, allowed):
        """Readers see one of `allowed`; the next writer keeps it, and clears all that was left."""
        found = self.state(path)
        assert found in allowed
        if found is None:
            self.run(path)
            found = self.new
        else:
            ls.Writer(path, mode="append").__exit__(KeyError)
        assert self.state(path) == found
        assert os.listdir(path.parent) == [path.name]
        assert not (path / "_lumen/pending").exists()
        return found


@pytest.fixture(params=OPERATIONS)
def scene(request, tmp_path, suffix, sizes):
    sizes.shard_bytes = 64
    return Scene(tmp_path, suffix, request.param)


# Between them, these make every kind of file change. The others get the two tests that find the most.
THOROUGHLY = ("create", "append", "add", "replace", "overwrite", "tagged rename")
thoroughly = pytest.mark.parametrize("scene", THOROUGHLY, indirect=True)


@pytest.mark.parametrize(
    ("scene", "lasting"),
    [*((name, False) for name in OPERATIONS), *((name, True) for name in THOROUGHLY)],
    indirect=["scene"],
)
def test_a_failed_call_raises_and_changes_nothing_or_commits(scene, lasting):
    for failing in range(len(scene.calls)):

        def hook(number, name, real, arguments, failing=failing):
            if number == failing or (lasting and number > failing):
                if name == "write":
                    real(*arguments[:2], bytes(arguments[2])[: len(arguments[2]) // 2])
                raise OSError(errno.ENOSPC if lasting else errno.EIO, "injected")
            real(*arguments)

        path, expected = scene.fresh(), scene.new
        with intercepted(hook), warnings.catch_warnings(action="ignore", category=ls.LumenStoreWarning):
            try:
                scene.run(path)
            except ls.StorageError as error:
                assert "injected" in str(error)
                expected = scene.old
        scene.check(path, [expected])


@thoroughly
def test_an_interrupt_at_any_call_leaves_the_old_or_the_new_store(scene):
    for failing in range(len(scene.calls)):

        def hook(number, name, real, arguments, failing=failing):
            real(*arguments)
            if number == failing:
                raise KeyboardInterrupt

        path = scene.fresh()
        with intercepted(hook), pytest.raises(KeyboardInterrupt):
            scene.run(path)
        scene.check(path, [scene.old, scene.new])


@thoroughly
def test_a_kill_at_any_call_leaves_the_old_or_the_new_store(scene):
    outcomes = []
    for call in range(len(scene.calls)):
        if scene.calls[call - 1 : call] == ["sync"]:
            continue  # A sync changes nothing that a kill could show.
        path = scene.fresh()
        assert killed_at(call, lambda path=path: scene.run(path))
        outcomes.append(scene.check(path, [scene.old, scene.new]) == scene.new)
        if outcomes[-1] is False:
            sizes = [
                sum(file.stat().st_size for file in files_of(p))
                for p in (path, scene.folder / "old" / path.name)
            ]
            assert sizes[0] == sizes[1]
        stock = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
        assert stock["x"].shape[0] == len(ls.open(path))
        del stock
    assert outcomes == sorted(outcomes)
    assert outcomes[-1]


def test_a_loss_of_power_at_any_moment_leaves_the_old_or_the_new_store(scene):
    path, rng = scene.fresh(), random.Random(0)
    disk, checked = PowerLoss(path.parent), set()
    with intercepted(disk.hook):
        scene.run(path)
    for moment in range(disk.start, len(disk.log) + 1):
        done = moment == len(disk.log)
        for chance in (
            (0, 0.3, 0.5, 0.7) if done else (0, 0.5) if scene.name in THOROUGHLY else (moment % 2 / 2,)
        ):
            image = disk.image(moment, lambda chance=chance: rng.random() < chance)
            if (image, done) not in checked:
                checked.add((image, done))
                disk.restore(image)
                scene.check(path, [scene.new] if done else [scene.old, scene.new])


def test_a_loss_of_power_while_a_store_is_removed_leaves_all_of_it_or_none(path):
    whole, rng = Scene.state(write(path, rows(0, OLD_ROWS))), random.Random(0)
    disk = PowerLoss(path.parent)
    with intercepted(disk.hook), closing(Transaction(path)) as transaction:
        transaction.remove_store()
    moments = range(disk.start, len(disk.log) + 1)
    found = []
    for image in {disk.image(moment, lambda: rng.random() < 0.5) for moment in [*moments] * 3}:
        disk.restore(image)
        found.append(Scene.state(path))
    assert whole in found and None in found
    assert all(state in (whole, None) for state in found)


def crash_with_a_journal(path):
    def hook(number, name, real, arguments):
        real(*arguments)
        if name == "rename" and arguments[1].name == "journal":
            raise KeyboardInterrupt

    with intercepted(hook), pytest.raises(KeyboardInterrupt):
        write(path, rows(10, 5), mode="append")


def test_a_kill_during_recovery_loses_nothing(path):
    for call in range(200):
        write(path, rows(0, 10), mode="overwrite")
        crash_with_a_journal(path)
        killed = killed_at(call, lambda: ls.Writer(path, mode="append").__exit__(KeyError))
        assert ls.open(path, verify=True)[:]["id"].tolist() == list(range(15))
        if not killed:
            break
    assert call > 5


def test_a_journal_is_refused_after_another_tool_has_written(tmp_path):
    path = write(tmp_path / "store.h5", rows(0, 10))
    crash_with_a_journal(path)
    with h5py.File(path, "r+") as file:
        file["mine"] = np.arange(100_000)
    before = path.read_bytes()
    for use in (ls.open, lambda path: ls.mark_folds(path, 2)):
        with pytest.raises(ls.CorruptStoreError, match="another program"):
            use(path)
    assert path.read_bytes() == before


def test_a_journal_with_a_flipped_bit_is_never_applied(path):
    write(path, rows(0, 10))
    crash_with_a_journal(path)
    file = journal.work_folder(path) / "journal"
    flip(file, file.stat().st_size - 1)  # In the new bytes of a patch, which nothing else checks.
    before = [one.read_bytes() for one in files_of(path)]
    for use in (ls.open, lambda path: ls.Writer(path, mode="append")):
        with pytest.raises(ls.CorruptStoreError, match="checksum is wrong"):
            use(path)
    assert [one.read_bytes() for one in files_of(path)] == before


@pytest.mark.parametrize("name", ["../outside", "/etc/x", "a/../../b", "c:\\x"])
def test_a_journal_cannot_name_files_outside_its_store(name):
    for record in (
        journal.Journal("s", (), (name,), ()),
        journal.Journal("s", (journal.Patch(name, 0, b"a", b"b"),), (), ()),
    ):
        with pytest.raises(ValueError, match="aren't the store's"):
            journal.Journal.decode(record.encode())


def test_a_second_writer_is_refused_and_readers_are_not(path):
    write(path, numbered(10))
    with ls.Writer(path, mode="append") as writer:
        writer.extend(numbered(5, start=10))
        with pytest.raises(ls.StoreLockedError, match="another writer"):
            ls.mark_folds(path, 2)
        code = (
            "import sys, lumen_store as ls; print(len(ls.open(sys.argv[1]))); ls.mark_folds(sys.argv[1], 2)"
        )
        other = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
        assert other.stdout == "10\n"
        assert "StoreLockedError" in other.stderr
    assert len(ls.open(path)) == 15


def test_the_cost_of_a_change_does_not_follow_the_size_of_the_store(tmp_path, suffix):
    def cost(count):
        path, written = tmp_path / f"{count}{suffix}", []
        write(path, {"x": np.ones((count, 1024), "u1")})

        def hook(number, name, real, arguments):
            written.append(len(arguments[2]) if name == "write" else 0)
            real(*arguments)

        with intercepted(hook):
            write(path, {"x": np.ones((3, 1024), "u1")}, mode="append")
        return sum(written)

    assert cost(40_000) < 2 * cost(1000) < 500_000


def test_readers_write_nothing(path):
    write(path, numbered(10))
    with intercepted(lambda *call: pytest.fail(f"A reader made the call {call}")):
        assert contents(path) is not None
        assert ls.verify(path).ok
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("name", ["x/c.0.0/c.0", "x", "absent"])
def test_a_journal_that_patches_no_file_is_reported(tmp_path, name):
    path = write(tmp_path / "store.zarr", rows(0, 3))
    (path / "_lumen/pending").mkdir()
    record = journal.Journal("s", (journal.Patch(name, 0, b"a", b"b"),), (), ())
    (path / "_lumen/pending/journal").write_bytes(record.encode())
    with pytest.raises(ls.CorruptStoreError, match="journal"):
        ls.open(path)
