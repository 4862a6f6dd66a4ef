import os
import pickle
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support.stores import assert_numbered, chunk_place, flat, flip, numbered, plain, served, write

import lumen_store as ls

SIZES = [7, 1, 0, 30, 5, 9, 4, 16, 3, 25]


@pytest.fixture(params=[None, "zstd"])
def pattern(request, tmp_path, suffix):
    for number, size in enumerate(SIZES, 1):
        rows = numbered(size, start=sum(SIZES[: number - 1]))
        schema = ls.Dataset.from_arrays(numbered(3)).columns
        write(tmp_path / f"p[{number}]{suffix}", rows, schema, chunk_rows=4, compression=request.param)
    return tmp_path / f"p[*]{suffix}"


@pytest.fixture
def files(tmp_path):
    for number in range(3):
        with h5py.File(tmp_path / f"f{number}.h5", "w") as file:
            file["x"], file["name"] = np.arange(10) + 10 * number, [f"n{number}"] * 10
    return tmp_path / "f*.h5"


@pytest.mark.filterwarnings("ignore:.*too small to mix")
@pytest.mark.parametrize("access", ["auto", "read"])
def test_a_set_reads_as_one_store_of_its_rows_does(pattern, tmp_path, access):
    whole, one = ls.open(pattern, access=access), ls.open(write(tmp_path / "one.zarr", numbered(100)))
    rows = np.random.default_rng(0).integers(0, 100, 60)
    for index in (slice(None), slice(6, 9), slice(10, 12), slice(0), rows):
        assert plain(whole[index]) == plain(one[index])
    assert (whole.bounds("tokens"), len(whole.path)) == (one.bounds("tokens"), 10)
    assert plain(whole.pack_sequences("tokens", 7)[:]) == plain(one.pack_sequences("tokens", 7)[:])
    for options in (
        {},
        {"shuffle": True},
        {"shuffle": True, "memory": "12kB"},
        {"shuffle": True, "bucket_by": "tokens"},
    ):
        batches = list(ls.DataLoader(pickle.loads(pickle.dumps(whole)), 8, row_key="row", **options))
        for batch in batches:
            assert_numbered(batch)
            assert batch["row"].tolist() == batch["id"].tolist()
        assert sorted(flat(served(batches))) == list(range(100))


def test_a_list_keeps_its_order_and_an_existing_path_wins(files, tmp_path):
    paths = [tmp_path / "f2.h5", str(tmp_path / "f0.h5")]
    assert ls.open(paths)["name"][::10].tolist() == ["n2", "n0"]
    with pytest.raises(ls.InputError, match="named twice"):
        ls.open([*paths, files])
    with pytest.raises(ls.NotFoundError, match="No store matches"):
        ls.open(tmp_path / "g*.h5")
    write(files, {"x": [1]})
    assert len(ls.open(files)) == 1


def test_classes_are_matched_by_name(tmp_path):
    write(
        tmp_path / "1.zarr",
        {"y": [0, 1], "tags": [[1], []]},
        {
            "y": ls.Column("i1", classes=["a", "b"]),
            "tags": ls.Column("i1", (None,), classes=["u", "v"]),
        },
    )
    write(
        tmp_path / "2.h5",
        {"y": [0, 1, -1], "tags": [[0], [1, 0], []]},
        {
            "y": ls.Column("i2", classes=["c", "a"]),
            "tags": ls.Column("i1", (None,), classes=["v", "u"]),
        },
    )
    whole = ls.open(tmp_path / "*")
    assert (whole.columns["y"].classes, whole.bounds("y").max) == (("a", "b", "c"), 2)
    assert whole["y"][:].tolist() == flat(served(ls.DataLoader(whole, 2), "y")) == [0, 1, 2, 0, -1]
    assert [cell.tolist() for cell in whole["tags"][:]] == [[1], [], [1], [0, 1], []]


def test_files_whose_columns_differ_are_refused_by_name(files, tmp_path):
    with h5py.File(tmp_path / "f1.h5", "r+") as file:
        file["extra"] = np.zeros(10)
    with pytest.raises(ls.FormatError, match=r"f0.h5 lacks the column 'extra', which .*f1.h5 has"):
        ls.open(files)
    assert not ls.verify(files).ok
    assert len(ls.open(files, columns=["x"])) == 30
    with h5py.File(tmp_path / "f3.h5", "w") as file:
        file["x"] = np.zeros((10, 2), int)
    with pytest.raises(ls.FormatError, match=r"'x' is Column\('int64', \(2,\)\) in .*f3.h5"):
        ls.open(files, columns=["x"])


def test_marks_and_updates_go_to_a_sidecar(files, tmp_path):
    side = tmp_path / "f-marks.h5"  # The pattern matches it too.
    for change in (
        lambda: ls.mark_folds(files, 3),
        lambda: ls.delete_rows(files, [0]),
        lambda: ls.tag(files, "v"),
    ):
        with pytest.raises(ls.InputError, match="read-only.*sidecar"):
            change()
    ls.mark_folds(files, 3, group="name", sidecar=side)
    ls.update(files, [25], {"x": [-1]}, sidecar=side)
    whole = ls.open(files, sidecar=side)
    assert sorted(valid["name"][0] for _, valid in whole.folds()) == ["n0", "n1", "n2"]
    assert (whole["x"][24:27].tolist(), len(ls.open(files))) == ([24, -1, 26], 30)
    assert ls.audit(files, sidecar=side).ok


def swap(folder):
    for old, new in (("f1", "t"), ("f2", "f1"), ("t", "f2")):
        os.rename(folder / f"{old}.h5", folder / f"{new}.h5")


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: os.remove(folder / "f1.h5"), "3 files then, 2 now"),
        (lambda folder: os.link(folder / "f1.h5", folder / "f9.h5"), "3 files then, 4 now"),
        (swap, "f1.h5 is in the place of another file"),
    ],
)
def test_a_sidecar_notices_other_files(files, tmp_path, change, message, ours):
    for number in range(3 * ours):
        os.remove(tmp_path / f"f{number}.h5")
        write(tmp_path / f"f{number}.h5", {"x": np.zeros(10)})
    ls.mark_folds(files, 2, sidecar=tmp_path / "side.zarr")
    change(tmp_path)
    with pytest.raises(ls.InputError, match=message):
        ls.open(files, sidecar=tmp_path / "side.zarr")


def test_groups_that_were_marked_file_by_file_fail_the_audit(tmp_path):
    for seed in range(4):
        path = write(tmp_path / f"{seed}.zarr", {"who": np.arange(12), "x": np.arange(12) + 12 * seed})
        ls.mark_folds(path, 2, group="who", seed=seed)
    assert ls.audit(tmp_path / "*.zarr").straddling


def test_verify_names_the_damaged_file(pattern, suffix):
    assert ls.verify(pattern).ok
    flip(*chunk_place(file := pattern.with_name(f"p[4]{suffix}"), "x", 1)[:2])
    [damage] = ls.verify(pattern).damage
    assert (damage.file, damage.column, damage.rows) == (str(file), "x", range(4, 8))


def test_more_files_than_may_be_open_or_mapped_are_streamed(tmp_path):
    for number in range(300):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file["x"] = np.arange(3) + 3 * number
    code = (
        "import sys, lumen_store as ls, lumen_store.storage.mapped as m; m.SIZES.most_maps = 100; "
        "rows = [r for b in ls.DataLoader(ls.open(sys.argv[1]), 64, shuffle=True) for r in b['x'].tolist()]; "
        "assert sorted(rows) == list(range(900)) and len(m._alive) <= 100"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "*.h5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
        check=True,
    )


def test_volumes_too_large_to_read_whole_are_marked_and_read_in_part(tmp_path):
    for number in (1, 2):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            scans = file.create_dataset("ct", (2, 1024, 1024, 1024), "u2", chunks=(1, 64, 64, 64))
            scans[1, 2, 5, 5] = number
    for path in (tmp_path / "1.h5", tmp_path / "*.h5"):
        ls.mark_folds(path, 2, sidecar=(sidecar := tmp_path / f"{path.stem == '1'}.zarr"))
        volumes = ls.open(path, sidecar=sidecar)["ct"]
    assert volumes[[3, 0, 1], 2:4, 5, 5].tolist() == [[2, 0], [0, 0], [1, 0]]
