import errno
import os
import random
import shutil
import warnings
from functools import partial

import numpy as np
import pytest
from converters.makers import picture
from support.faults import PowerLoss, intercepted, killed_at
from support.stores import contents, numbered, write

import lumen_store as ls
from lumen_store.converters.arrays import packed
from lumen_store.converters.run.aside import AsideStore

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

one_format = pytest.mark.parametrize("suffix", [".zarr"])


@pytest.fixture(autouse=True)
def saving_at_once(sizes):
    sizes.latest_save_seconds = 0


class Counted:
    """Pieces of three rows, which note that they ran."""

    def __init__(self, pieces=6, shift=0):
        self.pieces, self.shift, self.ran = pieces, shift, []

    def describe(self):
        return ls.SourceInfo({"n": ls.Column("i8")}, 4 * self.pieces, attrs={"a": 1})

    def piece(self, number):
        self.ran.append(number)
        rows = np.arange(3 * number, 3 * number + 3) + self.shift
        return [{"n": rows[:1]}, ls.Skipped(f"s{number}", "bad"), {"n": rows[1:]}]

    def batches(self):
        return (partial(self.piece, number) for number in range(self.pieces))


def interrupted(source, path, saves, **options):
    save, left = AsideStore.save, [saves]

    def last_save(self, progress):
        save(self, progress)
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(AsideStore, "save", last_save)
        ls.convert(source, path, **options)
    assert "resume=True" in caught.value.__notes__[0]


def whole(path):
    described = ls.open(path).describe()
    return contents(path, verify=True), {**described, "path": None}


def assert_resumes(source, path, saves, **options):
    unbroken = ls.convert(source(), other := path.with_stem("unbroken"), **options)
    interrupted(source(), path, saves, **options)
    assert not path.exists()
    report = ls.convert(again := source(), path, resume=True, **options)
    assert (whole(path), report.rows, report.skipped) == (whole(other), unbroken.rows, unbroken.skipped)
    assert not list(path.parent.glob("*pending"))
    return again


@pytest.mark.parametrize("saves", [1, 7, 8, 12])
def test_only_the_last_piece_is_done_again(path, saves):
    assert assert_resumes(Counted, path, saves, compression="zstd").ran == list(range((saves - 1) // 2, 6))


@one_format
def test_a_mapped_store_goes_on_at_its_last_block_and_keeps_its_marks(path, tmp_path):
    ls.mark_folds(data := write(tmp_path / "data.zarr", numbered(600)), 3)
    seen = []

    def source():
        seen.clear()
        return ls.open(data).map(lambda row: (seen.append(int(row["id"])), row)[1])

    assert_resumes(source, path, 4)
    assert len(seen) < 600 == seen[-1] + 1
    assert len(ls.open(path).folds()) == 3


@one_format
def test_images_whose_size_was_guessed_wrongly_resume(path, tmp_path, sizes):
    sizes.piece_rows = 4
    sizes.sampled_images = 1
    for n in range(24):
        picture(tmp_path / "in" / str(n // 12) / f"{n}.png", (5, 7 if n == 5 else 6), seed=n)
    assert_resumes(lambda: tmp_path / "in", path, 4)
    assert ls.open(path).columns["image"].shape[:2] == (None, None)


@one_format
def test_arrays_go_on_without_reading_their_start_again(path, tmp_path, monkeypatch, sizes):
    sizes.batch_bytes = 80
    np.save(file := tmp_path / "a.npy", np.arange(85))
    assert_resumes(lambda: file, path, 7)
    asked, read = [], packed.read_exactly
    interrupted(file, other := path.with_stem("other"), 7)
    monkeypatch.setattr(
        packed, "read_exactly", lambda *arguments: (asked.append(arguments[1]), read(*arguments))[1]
    )
    ls.convert(file, other, resume=True)
    assert asked[1:] == [80, 80, 40]


@one_format
def test_another_source_or_option_is_refused_and_loses_nothing(path, tmp_path):
    interrupted(Counted(), path, 7, compression="lz4")
    for source, options, reason in [
        (Counted(), {}, "the option compression= is not the same"),
        (Counted(), {"compression": "lz4", "classes": {"n": range(18)}}, "the option classes="),
        (Counted(7), {"compression": "lz4"}, "what the source holds"),
        (Counted(shift=1), {"compression": "lz4"}, "other values in column 'n'"),
        ({"n": np.arange(18)}, {"compression": "lz4"}, "the source is not the same"),
    ]:
        with pytest.raises(ls.InputError, match=reason):
            ls.convert(source, path, resume=True, **options)
    ls.convert(source := Counted(), path, resume=True, compression="lz4")
    assert source.ran == [3, 4, 5]


@one_format
def test_a_changed_file_or_array_is_refused(path, tmp_path):
    (file := tmp_path / "a.csv").write_text("x\n1\n2\n")
    interrupted(file, path, 1)
    file.write_text("x\n1\n3\n")
    with pytest.raises(ls.InputError, match="the source is not the same"):
        ls.convert(file, path, resume=True)
    with pytest.warns(ls.LumenStoreWarning, match="starts again"):
        interrupted({"x": (values := np.arange(1000))}, path, 1)
    values[1] = 7
    with pytest.raises(ls.InputError, match="other values"):
        ls.convert({"x": values}, path, resume=True)


def test_an_append_goes_on_at_its_last_piece(path):
    ls.convert({"n": [-1]}, path)
    interrupted(Counted(), path, 7, append=True, resume=True)
    assert len(ls.open(path)) == 1
    report = ls.convert(source := Counted(), path, append=True, resume=True)
    assert (source.ran, report.rows, len(report.skipped)) == ([3, 4, 5], 18, 6)
    assert contents(path, verify=True) == contents(write(path.with_stem("other"), {"n": np.arange(-1, 18)}))
    assert not list(path.parent.glob("*lumen*"))


class Notes:
    def describe(self):
        pet = ls.Column("int8", classes=["eel", "dog"])
        return {"pet": pet, "town": ls.Column(str), "text": ls.Column(str), "list": ls.Column("f4", (None,))}

    def batches(self):
        for n in range(4):
            yield partial(list, [{"pet": [n % 2], "town": [str(n)], "text": ["é" * n], "list": [[0.5] * n]}])


def test_a_resumed_append_matches_classes_and_keeps_text_as_an_unbroken_one_does(tmp_path):
    first = {"pet": ["cat", "dog"], "town": ["3", "x"], "text": ["a", ""], "list": [[1.5], [2.5, 3.5]]}
    path, other = tmp_path / "a.zarr", tmp_path / "b.zarr"
    for store in (path, other):
        ls.convert(first, store, categorical=["pet", "town"])
    ls.convert(Notes(), other, append=True)
    interrupted(Notes(), path, 3, append=True, resume=True)
    ls.convert(Notes(), path, append=True, resume=True)
    assert (contents(path), ls.open(path).columns) == (contents(other), ls.open(other).columns)
    assert ls.open(path).columns["pet"].classes == ("cat", "dog", "eel")


def test_an_append_that_was_committed_is_not_made_twice(tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    ls.convert({"n": [-1]}, path := tmp_path / "a.zarr")
    interrupted(Counted(), path, 7, append=True, resume=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AsideStore, "forget", killed)
        ls.convert(Counted(), path, append=True, resume=True)
    with pytest.raises(ls.InputError, match="may have these rows already"):
        ls.convert(Counted(), path, append=True, resume=True)
    assert len(ls.open(path)) == 19


def test_an_append_without_resume_starts_again_and_clears_what_was_saved(tmp_path):
    ls.convert({"n": [-1]}, path := tmp_path / "a.zarr")
    interrupted(Counted(), path, 7, append=True, resume=True)
    with pytest.raises(ls.InputError, match="other values"):
        ls.convert(Counted(shift=1), path, append=True, resume=True)
    with pytest.warns(ls.LumenStoreWarning, match="starts again"):
        ls.convert(Counted(shift=1), path, append=True)
    assert ls.open(path)["n"][:].tolist() == [-1, *range(1, 19)]
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_appended_images_whose_size_was_guessed_wrongly_resume(tmp_path, sizes):
    sizes.piece_rows, sizes.sampled_images = 4, 1
    for folder in ("old", "new"):
        for n in range(24):
            picture(
                tmp_path / folder / str(n // 12) / f"{n}.png",
                (5, 7 if n in (0, 5) and folder == "old" else 6),
                seed=n,
            )
    picture(tmp_path / "new/0/5.png", (5, 7))
    path, other = tmp_path / "a.zarr", tmp_path / "b.zarr"
    for store in (path, other):
        ls.convert(tmp_path / "old", store)
    ls.convert(tmp_path / "new", other, append=True)
    interrupted(tmp_path / "new", path, 4, append=True, resume=True)
    ls.convert(tmp_path / "new", path, append=True, resume=True)
    assert contents(path) == contents(other) and len(ls.open(path)) == 48


@pytest.fixture(params=["new", "over"])
def scene(request, tmp_path, suffix):
    """Returns a fresh destination, the conversion, and what checks the place after a crash."""
    path = tmp_path / "now" / f"store{suffix}"
    run = partial(ls.convert, Counted(1), path, overwrite=True, resume=True)

    def fresh():
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        return contents(write(path, {"old": [1]})) if request.param == "over" else None

    old, calls = fresh(), []
    with intercepted(lambda number, name, real, arguments: (calls.append(name), real(*arguments))):
        run()
    new = contents(path)

    def check():
        assert contents(path) in (old, new)
        run()
        assert (contents(path, verify=True), os.listdir(path.parent)) == (new, [path.name])

    return path, fresh, run, check, len(calls)


def test_a_kill_or_a_full_disk_at_any_third_call_can_be_resumed(scene):
    _, fresh, run, check, calls = scene
    for call in range(0, calls, 3):
        fresh()
        if call % 2:
            assert killed_at(call, run)
        else:

            def hook(number, name, real, arguments, call=call):
                if number >= call and name in ("write", "sync", "make_folder"):
                    raise OSError(errno.ENOSPC, "injected")
                real(*arguments)

            with intercepted(hook), warnings.catch_warnings(action="ignore"):
                try:
                    run()
                except ls.StorageError as error:
                    assert "injected" in str(error)
        check()


def test_a_loss_of_power_at_any_moment_can_be_resumed(scene):
    path, fresh, run, check, _ = scene
    fresh()
    disk, rng = PowerLoss(path.parent), random.Random(0)
    with intercepted(disk.hook):
        run()
    for moment in range(disk.start, len(disk.log) + 1, 3):
        disk.restore(disk.image(moment, lambda: rng.random() < 0.5))
        check()
